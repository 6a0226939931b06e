//! What stopping a workload would throw away, and how long stopping it takes.

use crate::ledger::{Clock, Posting, Seat, View};
use crate::model::{Cost, Dimension, Gpus, OnStop, Span, Stop, Time};
use crate::world::{Amount, CARD, Form, Work, exact, narrow, times};

impl Clock {
    pub fn unsaved(&self, at: Time) -> Span {
        self.unsaved_since
            .map_or(Span::ZERO, |since| (at - since).max(Span::ZERO))
    }

    /// The time that a stop would throw away. Between events it never falls, which the search's
    /// bounds rely on.
    pub fn loss(&self, at: Time) -> Span {
        let unsaved = self.unsaved(at);
        self.save.map_or(unsaved, |save| save.min(unsaved)) + self.restore
    }

    /// From then on saving on request loses less than stopping at once, so the cost stops rising.
    pub fn levels_off(&self) -> Option<Time> {
        Some(self.unsaved_since? + self.save?)
    }

    /// The time that a stop threw away: what the run had not saved, and what it spent saving on
    /// request.
    pub fn lost_by(&self, stop: &Stop) -> Span {
        match stop.asked {
            Some(asked) if !stop.save_timed_out => self.unsaved(stop.since) + (stop.since - asked),
            _ => self.unsaved(stop.since),
        }
    }
}

impl Posting {
    pub fn cost(&self, at: Time) -> Cost {
        self.weight.during(self.clock.loss(at))
    }
}

/// The GPUs that work counts as. Work with none counts as its larger share of a node's CPU or
/// memory, times the node's GPUs.
pub fn weight(view: &View, form: &Form, seats: &[Seat]) -> Gpus {
    let gpus = |seat: &Seat| {
        view.condition_of(seat.node)
            .gpus_of(&form.sets[seat.set], seat.pods)
    };
    let gpus: Amount = seats.iter().map(gpus).sum();
    if gpus > 0 {
        return exact(gpus);
    }
    let thousandths = |seat: &Seat| {
        let (node, share) = (view.node(seat.node), form.sets[seat.set].share);
        let part = |dimension: Dimension| {
            let whole = Amount::from(*node.spec.allocatable.get(dimension.name())?);
            times(share[dimension] * 1000, node.gpus.max(CARD)).checked_div(whole * CARD)
        };
        let larger = part(Dimension::Cpu).max(part(Dimension::Memory));
        times(larger.unwrap_or(0), seat.pods.into())
    };
    Gpus::thousandths(narrow(seats.iter().map(thousandths).sum()))
}

pub fn clock(view: &View, work: &Work) -> Clock {
    let saved = &work.standing.saved;
    let restore = work.declared.restore_time.or(saved.restore_time);
    let mut clock = Clock {
        started: work.run().and_then(|run| run.started),
        restore: capped(view, restore.unwrap_or(view.settings.restore_time)),
        wear: wear(view, work),
        ..Clock::default()
    };
    if clock.started.is_some() && !work.is_stateless() {
        let last_saved = last_checkpoint(view, work).map(|(at, _)| at);
        let began = clock.started.map(|at| at - carried(work, last_saved));
        clock.unsaved_since = began.max(last_saved);
    }
    if let Some(copying) = freeze_time(view, work) {
        clock.restore = copying;
    }
    let on_request = save_time(view, work).filter(|_| !saved.distrusted);
    clock.save = on_request.or(unasked_save_time(view, work));
    clock
}

/// The most unsaved work that a run can have brought with it. A freeze keeps work, but saves none.
fn carried(work: &Work, last_saved: Option<Time>) -> Span {
    let frozen = work.standing.last_stop.as_ref();
    frozen
        .filter(|_| work.ways.is_thawed)
        .map_or(Span::ZERO, |stop| {
            let since_saving = last_saved.map_or(stop.progress, |at| stop.at - at);
            since_saving.min(stop.progress).max(Span::ZERO)
        })
}

/// The cheapest run would otherwise be chosen every time. Each interruption adds to the least that
/// its next run lasts, and once that is at its cap, to its price as a victim.
fn wear(view: &View, work: &Work) -> Span {
    let cap = view.settings.min_runtime_cap;
    if cap == Span::ZERO {
        return Span::ZERO;
    }
    (view.settings.min_runtime_step * work.standing.interruptions - cap).max(Span::ZERO)
}

/// Nobody gains by overstating a time.
fn capped(view: &View, declared: Span) -> Span {
    declared.min(view.settings.declared_time_cap)
}

/// How long it takes to save on request. Work that is to be frozen has no need to.
pub fn save_time(view: &View, work: &Work) -> Option<Span> {
    let takes = work.declared.checkpoint_time;
    let takes = takes.filter(|_| freeze_time(view, work).is_none());
    takes.map(|time| capped(view, time))
}

/// How long it takes to keep its work as it is stopped, where that counts.
pub fn unasked_save_time(view: &View, work: &Work) -> Option<Span> {
    let is_believed =
        || !work.standing.saved.distrusted && required_contents(view, work).is_empty();
    match work.ways.on_stop? {
        OnStop::Saves(takes) => is_believed().then(|| capped(view, takes)),
        OnStop::Freezes(_) => freeze_time(view, work),
    }
}

fn freeze_time(view: &View, work: &Work) -> Option<Span> {
    match work.ways.on_stop? {
        OnStop::Freezes(copying) => Some(capped(view, copying)),
        OnStop::Saves(_) => None,
    }
}

/// The last checkpoint that counts, and whether it was reported rather than annotated.
pub fn last_checkpoint(view: &View, work: &Work) -> Option<(Time, bool)> {
    if work.standing.saved.distrusted {
        return None;
    }
    last_claimed_checkpoint(view, work)
}

/// [`last_checkpoint`], even where the workload's word is no longer trusted.
pub fn last_claimed_checkpoint(view: &View, work: &Work) -> Option<(Time, bool)> {
    let needs_contents = !required_contents(view, work).is_empty();
    let annotated = work.spec.declared.last_checkpoint;
    let annotated = annotated.filter(|at| !needs_contents && view.reached(*at));
    let reported = work.standing.saved.last.as_ref().map(|one| (one.at, true));
    annotated.map(|at| (at, false)).max(reported)
}

/// What its project wants in a checkpoint for that to count.
pub fn required_contents<'a>(view: &View<'a>, work: &Work) -> &'a [String] {
    view.project(work).map_or(&[], |one| &one.required_contents)
}

/// How long a run gets to save on request, if it can be asked.
pub fn save_allowance(view: &View, work: &Work) -> Option<Span> {
    if work.is_stateless() {
        return None;
    }
    Some(save_time(view, work)? * 2 + view.settings.save_margin)
}

/// How long a run's pods get to be gone. A freeze that fails is followed by the usual stop.
pub fn stop_allowance(view: &View, work: &Work) -> Span {
    freeze_time(view, work).unwrap_or_default() * 2
        + capped(view, work.spec.grace)
        + view.settings.stop_margin
}

/// From the decision to stop a run until its room is free, at the most.
pub fn exit_allowance(view: &View, work: &Work) -> Span {
    save_allowance(view, work).unwrap_or_default() + stop_allowance(view, work)
}

/// The longest that any [`exit_allowance`] can be.
pub fn longest_exit(view: &View) -> Span {
    let settings = view.settings;
    settings.declared_time_cap * 3 + settings.save_margin + settings.stop_margin
}

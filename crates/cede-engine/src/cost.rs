//! What stopping a workload would throw away.

use crate::engine::Engine;
use crate::model::{CPU, Cost, Dimension, MEMORY, Span, Time};
use crate::state::amounts::{Amount, narrow, times};
use crate::state::entry::{Entry, Seat};
use crate::state::forms::Form;
use crate::state::work::Work;

/// The times that a run's cost is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    pub started: Option<Time>,
    /// The later of its start and its last checkpoint that counts. `None` while it has nothing to
    /// lose.
    pub unsaved_since: Option<Time>,
    /// How long it takes to save on request, if its word on that counts.
    pub save: Option<Span>,
    pub restore: Span,
}

impl Clock {
    pub fn unsaved(&self, at: Time) -> Span {
        self.unsaved_since
            .map_or(Span::ZERO, |since| (at - since).max(Span::ZERO))
    }

    /// Whether its cost is still rising.
    pub fn rises(&self, at: Time) -> bool {
        self.unsaved_since.is_some() && self.save.is_none_or(|save| self.unsaved(at) < save)
    }
}

impl Entry {
    pub fn cost(&self, at: Time) -> Cost {
        let unsaved = self.clock.unsaved(at);
        Cost::of(
            self.weight,
            self.clock.save.map_or(unsaved, |save| save.min(unsaved)) + self.clock.restore,
        )
    }
}

impl Engine {
    /// Thousandths of a GPU. Work with none counts as its larger share of a node's CPU or memory,
    /// times the node's GPUs.
    pub(crate) fn weight(&self, form: &Form, seats: &[Seat]) -> u64 {
        let sum = |each: &dyn Fn(&Seat) -> Amount| {
            seats
                .iter()
                .map(|seat| times(each(seat), seat.pods.into()))
                .sum()
        };
        let gpus: Amount = sum(&|seat| form.sets[seat.set].share.gpus());
        if gpus > 0 {
            return narrow(times(gpus, 1000));
        }
        narrow(sum(&|seat| {
            let (node, share) = (&self.nodes[seat.node], form.sets[seat.set].share);
            let part = |dimension, name| {
                times(share[dimension] * 1000, node.gpus.max(1))
                    .checked_div(node.allocatable(name))
                    .unwrap_or(0)
            };
            part(Dimension::Cpu, CPU).max(part(Dimension::Memory, MEMORY))
        }))
    }

    pub(crate) fn clock(&self, work: &Work, now: Time) -> Clock {
        let cap = self.settings.declared_time_cap;
        let started = work.run().and_then(|run| run.started);
        let saved = self.last_checkpoint(work, now).map(|(at, _)| at);
        let restore = work
            .declared
            .restore_time
            .or(work.standing.saved.restore_time);
        Clock {
            started,
            unsaved_since: started
                .filter(|_| !work.is_stateless())
                .map(|at| saved.map_or(at, |saved| saved.max(at))),
            save: work
                .declared
                .checkpoint_time
                .filter(|_| !work.standing.saved.distrusted)
                .map(|time| time.min(cap)),
            restore: restore.unwrap_or(self.settings.restore_time).min(cap),
        }
    }

    /// The last that counts, and whether it was reported rather than annotated.
    pub(crate) fn last_checkpoint(&self, work: &Work, now: Time) -> Option<(Time, bool)> {
        self.last_claimed_checkpoint(work, now)
            .filter(|_| !work.standing.saved.distrusted)
    }

    /// That, even where the workload's word is no longer trusted.
    pub(crate) fn last_claimed_checkpoint(&self, work: &Work, now: Time) -> Option<(Time, bool)> {
        let project = self.accounts[work.account].spec.as_ref();
        let needs_contents = project.is_some_and(|project| !project.required_contents.is_empty());
        let annotated = work
            .spec
            .declared
            .last_checkpoint
            .filter(|at| !needs_contents && *at <= now);
        annotated.map(|at| (at, false)).max(
            work.standing
                .saved
                .last
                .as_ref()
                .map(|saved| (saved.at, true)),
        )
    }

    /// How long it gets to save on request, if it can be asked.
    pub(crate) fn save_allowance(&self, work: &Work) -> Option<Span> {
        let time = work
            .declared
            .checkpoint_time
            .filter(|_| !work.is_stateless())?;
        Some(time.min(self.settings.declared_time_cap) * 2 + self.settings.save_margin)
    }

    /// How long its pods get to be gone.
    pub(crate) fn stop_allowance(&self, work: &Work) -> Span {
        work.spec.grace.min(self.settings.declared_time_cap) + self.settings.stop_margin
    }

    /// From the decision to stop it until its room is free, at the most.
    pub(crate) fn exit_allowance(&self, work: &Work) -> Span {
        self.save_allowance(work).unwrap_or_default() + self.stop_allowance(work)
    }

    /// The longest that any workload's [`Self::exit_allowance`] can be.
    pub(crate) fn longest_exit(&self) -> Span {
        self.settings.declared_time_cap * 3 + self.settings.save_margin + self.settings.stop_margin
    }

    /// Whether saving on request loses less than stopping at once.
    pub(crate) fn is_worth_asking(&self, index: usize, now: Time) -> bool {
        let (work, clock) = (&self.works[index], &self.entries[index].clock);
        let takes = work
            .declared
            .checkpoint_time
            .map(|time| time.min(self.settings.declared_time_cap));
        takes.is_some_and(|takes| takes < clock.unsaved(now))
    }
}

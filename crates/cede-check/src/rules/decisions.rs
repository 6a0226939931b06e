//! Each preemption is allowed, needed, and worth its cost.

use std::collections::BTreeSet;

use cede_engine::{
    Cause, Cost, Decision, Dimension, Grounds, HoldKind, Ruling, Shield, Slot, Span, Standing,
    Step, Target, Victim, VictimRule, is_gpu, listed,
};

use super::moves::{self, Move};
use super::{ordered_stops, starts, waiting};
use crate::cards::gpu_time;
use crate::place::Place;
use crate::placement::{Room, When};
use crate::state::{Gone, State};
use crate::tiers::{Level, Tier, plain_candidates, untouchable};
use crate::tracked::{Tracked, stop_of, wanted};
use crate::violation::{Findings, Rule};
use crate::waiter::{Waiter, keeps_room};
use crate::{cost, pod_rules, protections};

/// One ruling of kind `Take`, with all that it names looked up.
struct Take<'a> {
    state: &'a State<'a>,
    waiter: Waiter<'a>,
    slots: &'a [Slot],
    victims: Vec<(&'a Tracked, &'a Victim, &'a Target)>,
    /// Those of the victims that are moved.
    moves: Vec<Move<'a>>,
    /// The holders that lose their room to the waiter.
    outranked: Vec<&'a Tracked>,
}

pub fn decision_in(ruling: &Ruling) -> Option<&Decision> {
    ruling.timeline.iter().find_map(|entry| match &entry.step {
        Step::Decided(decision) => Some(&**decision),
        _ => None,
    })
}

pub fn take(
    state: &State,
    work: &Tracked,
    new: &Standing,
    ruling: &Ruling,
    finished: bool,
    found: &mut Findings,
) {
    let slots = new.hold.as_ref().map_or(&[][..], |hold| &hold.slots);
    found.unless_any_passes(Waiter::given(state, work, slots), |waiter, found| {
        starts::has_headroom(state, &waiter, found);
        let place = waiter.place(state);
        let Some(take) = Take::new(state, waiter, new, ruling) else {
            let fault = "has a decision that its standing does not bear out";
            return found.add(Rule::Consistent, work.id(), fault);
        };
        take.is_right(ruling, &place, found);
        // Room that needs no victims needs no search, so it may be taken ahead of a backlog.
        if finished || !take.victims.is_empty() {
            waiting::nobody_overdue_is_passed(state, &place, found);
        }
    });
}

impl<'a> Take<'a> {
    fn new(
        state: &'a State<'a>,
        waiter: Waiter<'a>,
        new: &'a Standing,
        ruling: &'a Ruling,
    ) -> Option<Self> {
        let (work, slots) = (waiter.work, &new.hold.as_ref()?.slots);
        let mut victims = Vec::new();
        if new.preemption.is_some() || decision_in(ruling).is_some() {
            let (targets, decision) = (&new.preemption.as_ref()?.victims, decision_in(ruling)?);
            let nodes: BTreeSet<_> = slots.iter().map(|slot| &slot.node).collect();
            if decision.preemptor != *work.id()
                || nodes != decision.nodes.iter().collect()
                || targets.len() != decision.victims.len()
            {
                return None;
            }
            for record in &decision.victims {
                let victim = state.cluster.work.get(&record.workload)?;
                let target = targets.iter().find(|one| one.workload == record.workload)?;
                victims.push((victim, record, target));
            }
        }
        let (mut moves, mut outranked) = (Vec::new(), Vec::new());
        for (id, new) in ruling.standings.iter().filter(|(id, _)| id != work.id()) {
            let other = state.cluster.work.get(id)?;
            match (other.run(), &new.hold) {
                (None, _) => outranked.push(other),
                (Some(_), Some(hold)) if victims.iter().any(|(one, ..)| one.id() == id) => {
                    moves.push((other, &hold.slots[..]));
                }
                (Some(_), _) => return None,
            }
        }
        Some(Self {
            state,
            waiter: waiter.on_cards_of(state, slots),
            slots,
            victims,
            moves,
            outranked,
        })
    }

    fn is_right(&self, ruling: &Ruling, place: &Place<'a>, found: &mut Findings) {
        let (state, work) = (self.state, self.waiter.work);
        if work.hold(HoldKind::Freeing).is_some() || work.standing.preemption.is_some() {
            let fault = "takes room while room is being freed for it";
            found.add(Rule::OneInFlight, work.id(), fault);
        }
        starts::may_be_given(state, work, self.slots, found);
        self.makes_room(found);
        self.outranks_fairly(place, found);
        self.victims_may_go(found);
        self.everyone_is_needed(found);
        if state.cluster.settings.victims == VictimRule::LeastCost {
            self.costs_are_right(found);
            let top = self.last_level_opened(found);
            if let Some(decision) = decision_in(ruling) {
                if let Some(top) = top {
                    self.no_earlier_level_would_do(decision, top, found);
                }
                self.protections_hold(found);
                self.patience_is_spent(decision, found);
            }
        }
    }

    /// The waiter as it counts on its slots.
    fn asking(&self) -> Waiter<'a> {
        let outfits = self.waiter.outfits.clone();
        Waiter::asking_among(self.state, self.waiter.work, self.slots, outfits)
    }

    /// The victims that are not idle.
    fn busy(&self) -> impl Iterator<Item = &(&'a Tracked, &'a Victim, &'a Target)> {
        let victims = self.victims.iter();
        victims.filter(|(_, record, _)| record.cause != Cause::Idle)
    }

    fn is_moved(&self, run: &Tracked) -> bool {
        self.moves.iter().any(|(moved, _)| moved.id() == run.id())
    }

    /// The busy victims that go only because the waiter may stop them.
    fn by_right(&self) -> impl Iterator<Item = &(&'a Tracked, &'a Victim, &'a Target)> {
        let may_move = |run| self.is_moved(run) && moves::loses_little(self.state, run);
        self.busy().filter(move |(victim, ..)| !may_move(victim))
    }

    /// The victims and the outranked holders.
    fn gone(&self) -> Gone<'a> {
        let victims = self.victims.iter().map(|(victim, ..)| victim);
        victims.chain(&self.outranked).map(|one| one.id()).collect()
    }

    /// The resources that the held nodes and the destinations are short of once `gone` have left.
    fn short(&self, gone: &Gone) -> BTreeSet<String> {
        let room = Room::new(self.state, &self.waiter, When::Later).without(gone);
        let lacks = room.lacks(self.slots).into_iter();
        let lacks = lacks.map(|(.., resource)| resource.to_owned());
        lacks
            .chain(moves::short(
                self.state,
                self.waiter.work,
                &self.moves,
                gone,
            ))
            .collect()
    }

    /// The resources that the waiter lacks because of a limit.
    fn short_under_limits(&self) -> impl Iterator<Item = &'a str> {
        let (state, work) = (self.state, self.waiter.work);
        let asking = self.asking();
        let passed = asking.limits_passed(state, |other| keeps_room(state.stay(other)));
        let asked = work.spec.pod_sets.iter().flat_map(|set| wanted(&set.shape));
        asked.map(|(resource, _)| resource).filter(move |resource| {
            passed.iter().any(|(_, dimension)| match dimension {
                Dimension::Workloads => true,
                Dimension::GpuMemory => is_gpu(resource),
                _ => Dimension::of(resource) == Some(*dimension),
            })
        })
    }

    fn stays_despite(&self, gone: &Gone, other: &Tracked) -> bool {
        keeps_room(self.state.stay(other)) && (!gone.contains(other.id()) || self.is_moved(other))
    }

    fn makes_room(&self, found: &mut Findings) {
        let (state, work, gone) = (self.state, self.waiter.work, self.gone());
        let room = Room::new(state, &self.waiter, When::Later).without(&gone);
        starts::report_lacks(work, room.lacks(self.slots), found);
        for resource in moves::short(state, work, &self.moves, &gone) {
            let fault = format!("moves work to where there is too little {resource}");
            found.add(Rule::MakesRoom, work.id(), fault);
        }
        for one in &self.moves {
            moves::is_lawful(state, *one, found);
        }
        let asking = self.asking();
        starts::is_inside_if_it_must_be(&asking, found);
        let limit = asking.past_limit(state, |other| self.stays_despite(&gone, other));
        starts::report_limit(work, limit, found);
    }

    /// Room that is being freed goes only to work ahead in line, never to the holder's victims, and
    /// only once those victims are all stopping.
    fn outranks_fairly(&self, place: &Place<'a>, found: &mut Findings) {
        let (state, work) = (self.state, self.waiter.work);
        for holder in &self.outranked {
            let would_be_spared = |target: &Target| {
                let victim = state.cluster.work.get(&target.workload);
                victim.is_some_and(|victim| {
                    state
                        .cluster
                        .chosen_by(victim)
                        .is_some_and(|(by, _)| by.id() == holder.id())
                        && stop_of(&victim.standing).is_none()
                })
            };
            let why = if holder.hold(HoldKind::Freeing).is_none() || !holder.preemptible() {
                "cannot take such a hold"
            } else if Waiter::holding(state, holder)
                .place(state)
                .is_ahead_of(place, state)
            {
                "is behind it in line"
            } else if work.was_stopped_for(holder) {
                "is its victim"
            } else if holder.targets().iter().any(would_be_spared) {
                "would spare its victims"
            } else {
                continue;
            };
            let fault = format!("is outranked by {}, which {why}", work.id());
            found.add(Rule::HeldRoom, holder.id(), fault);
        }
    }

    fn victims_may_go(&self, found: &mut Findings) {
        let (state, id) = (self.state, self.waiter.work.id());
        for (victim, record, _) in &self.victims {
            if victim.run().is_some() && !state.stays(victim) {
                let fault = format!("is chosen by {id} on its way out");
                found.add(Rule::OneInFlight, victim.id(), fault);
            }
            if record.cause == Cause::Idle {
                // keepReplicas holds against idleness only, so victims of other causes do not count.
                let idle = self
                    .victims
                    .iter()
                    .filter(|(_, one, _)| one.cause == Cause::Idle);
                let idle = Gone::from_iter(idle.map(|(one, ..)| one.id()));
                ordered_stops::is_idle(state, victim, &idle, found);
                if !self.short(&Gone::new()).iter().any(|one| is_gpu(one)) {
                    let fault = format!("is stopped as idle for {id}, which lacks no GPUs");
                    found.add(Rule::Idle, victim.id(), fault);
                }
            } else if let Some(why) = untouchable(state, victim) {
                let fault = format!("is a victim of {id}, and {why}");
                found.add(Rule::Victim, victim.id(), fault);
            }
        }
        if (self.busy().next().is_some() || !self.outranked.is_empty())
            && let Some(why) = self.waiter.disarmed(state)
        {
            found.add(Rule::MayPreempt, id, format!("preempts although {why}"));
        }
    }

    fn everyone_is_needed(&self, found: &mut Findings) {
        let (state, work) = (self.state, self.waiter.work);
        if pod_rules::bear_on(state.cluster, work) {
            return;
        }
        let asking = self.asking();
        for spared in self.gone() {
            let mut rest = self.gone();
            rest.remove(spared);
            let limit = asking.past_limit(state, |other| self.stays_despite(&rest, other));
            if limit.is_none() && self.short(&rest).is_empty() {
                let fault = format!("need not give way to {}", work.id());
                found.add(Rule::VictimNeeded, spared, fault);
            }
        }
    }

    /// Finds an order in which each victim may be taken when its turn comes, from the last back to
    /// the first: putting one back only makes the others more borrowed, so no choice is ever
    /// wrong.
    fn last_level_opened(&self, found: &mut Findings) -> Option<Level> {
        let (state, work) = (self.state, self.waiter.work);
        let busy = self.by_right().map(|(victim, ..)| *victim);
        let mut gone: Vec<_> = busy.chain(self.outranked.iter().copied()).collect();
        let short = self.short(&Gone::new());
        let mut lacking: BTreeSet<&str> = short.iter().map(String::as_str).collect();
        lacking.extend(self.short_under_limits());
        if pod_rules::bear_on(state.cluster, work) {
            let sets = gone.iter().flat_map(|victim| &victim.spec.pod_sets);
            lacking.extend(
                sets.flat_map(|set| wanted(&set.shape))
                    .map(|(name, _)| name),
            );
        }
        let level =
            |victim: &Tracked, gone: &[&Tracked]| self.waiter.level(state, victim, &lacking, gone);
        while let Some(last) = gone.iter().position(|one| level(one, &gone).is_some()) {
            gone.swap_remove(last);
        }
        for victim in gone {
            let fault = format!("is in no tier that {} may stop", work.id());
            found.add(Rule::Victim, victim.id(), fault);
        }
        let mut top = None;
        for (victim, record, _) in self.by_right() {
            let is_reclaimed = self.waiter.reclaims(state, &victim.spec.project).is_some();
            if is_reclaimed != (record.cause == Cause::Quota) {
                let fault = format!("is stopped with the wrong cause, {}", record.cause);
                found.add(Rule::Victim, victim.id(), fault);
            }
            let mut level = level(victim, &[]);
            let mut overridden = record.overridden.iter();
            if overridden.any(|shield| !matches!(shield, Shield::MaxCheckpointAge { .. })) {
                level = Some(Level::lowest(Tier::Overridden));
            }
            top = top.max(level);
        }
        top
    }

    fn no_earlier_level_would_do(&self, decision: &Decision, mut top: Level, found: &mut Findings) {
        let (state, id) = (self.state, self.waiter.work.id());
        if let Grounds::Sparing { instead, .. } = decision.grounds {
            let (cost, above) = (decision.predicted(), state.cluster.settings.spare_above);
            let is_dear = above.is_some_and(|above| instead > above);
            if !is_dear || cost.0 > instead.0 / 2 || !self.waiter.is_overdue(state) {
                found.add(
                    Rule::Tiers,
                    id,
                    format!("destroys {cost} to spare {instead}"),
                );
            }
            // Sparing opens higher priorities, but no later tier.
            top = Level::lowest(top.tier);
        }
        if decision.exact
            && self.waiter.needs_only_room(state)
            && let Some(earlier) =
                self.waiter
                    .plain_victims(state, &plain_candidates(state), Some(top))
        {
            let earlier: Vec<_> = earlier.into_iter().map(Tracked::id).collect();
            let fault = format!("opens {top:?}, and {} would do", listed(&earlier));
            found.add(Rule::Tiers, id, fault);
        }
    }

    fn protections_hold(&self, found: &mut Findings) {
        let overdue = self.waiter.is_overdue(self.state);
        let overrides = |record: &Victim, shield: &Shield| {
            let mut overridden = record.overridden.iter();
            overdue
                && record.cause == Cause::Quota
                && overridden.any(|one| one.name() == shield.name())
        };
        let gone = self.gone();
        for (victim, record, target) in self.busy() {
            let mut own = protections::own_shields(self.state, victim);
            own.retain(|shield| match shield {
                Shield::MaxCheckpointAge { .. } => !overdue && !target.ask,
                _ => !overrides(record, shield),
            });
            let mut shared = protections::broken_minimums(self.state, victim, &gone);
            shared.retain(|shield| !self.busy().any(|(_, record, _)| overrides(record, shield)));
            for shield in own.iter().chain(&shared) {
                let fault = format!("is a victim despite {shield}");
                found.add(Rule::Protection, victim.id(), fault);
            }
        }
    }

    fn patience_is_spent(&self, decision: &Decision, found: &mut Findings) {
        let (state, work) = (self.state, self.waiter.work);
        let waited = state.waited(work);
        let longest = state.now - work.wait_restarted.unwrap_or(work.spec.submitted);
        if decision.waited != waited || waited > longest.max(Span::ZERO) {
            let fault = format!("claims to have waited {}", decision.waited);
            found.add(Rule::Patience, work.id(), fault);
        }
        let grown = self.busy().filter(|(victim, ..)| {
            let started = victim.run().and_then(|run| run.started);
            started.is_some_and(|at| state.now - at >= state.cluster.settings.young)
        });
        let cost: Cost = grown.map(|(_, record, _)| record.predicted).sum();
        let patience = cost::patience(state.cluster, work, self.waiter.is_entitled(state.cluster));
        let weight = cost::weight(state.cluster, work, self.slots);
        let rate = weight.saturating_mul(patience.urgency.into());
        let worth = gpu_time(rate, waited + patience.head_start);
        if cost > worth && waited < patience.max_wait {
            let fault = format!("destroys {cost} after a wait that is worth {worth}");
            found.add(Rule::Patience, work.id(), fault);
        }
    }

    fn costs_are_right(&self, found: &mut Findings) {
        for (victim, record, _) in &self.victims {
            let cost = match record.cause {
                Cause::Idle => Cost::ZERO,
                _ => cost::stop_cost(self.state, victim),
            };
            if record.predicted != cost {
                let fault = format!("is said to cost {:?}, not {cost:?}", record.predicted);
                found.add(Rule::Cost, victim.id(), fault);
            }
        }
    }
}

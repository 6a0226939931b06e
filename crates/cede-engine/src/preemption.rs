//! Decides a preemption, keeps its victims tied to it, and ends it.

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::model::{
    Alternative, Cause, Cost, Decision, Grounds, Hold, HoldKind, Outcome, Preemption, PreemptionId,
    Shield, Shielded, Span, Step, StopCause, Target, Time, Victim, WorkloadId,
};
use crate::state::amounts::narrow;
use crate::victims::Choice;

/// What goes on the record beside the victims.
pub struct Reasoning {
    pub waited: Span,
    pub grounds: Grounds,
    pub alternatives: Vec<Alternative>,
    pub respected: Vec<Shielded>,
}

/// FNV-1a, in Crockford's base 32.
fn preemption_id(subject: &WorkloadId, numbers: [i64; 3]) -> PreemptionId {
    let bytes = subject
        .as_str()
        .bytes()
        .chain(numbers.into_iter().flat_map(i64::to_le_bytes));
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    });
    let digit = |place: u32| {
        char::from(b"0123456789abcdefghjkmnpqrstvwxyz"[(hash >> (4 + 5 * place)) as usize % 32])
    };
    PreemptionId((0..12).map(digit).collect())
}

impl Engine {
    /// Holds the chosen room for a waiter, and sets its victims going.
    pub(crate) fn preempt(
        &mut self,
        index: usize,
        choice: &Choice,
        reasoning: Reasoning,
        now: Time,
    ) {
        for outranked in choice.chosen.iter().filter(|one| one.cause.is_none()) {
            self.drop_hold(outranked.work, Outcome::Outranked, now);
        }
        let slots = self.slots(&choice.seats);
        let work = &self.works[index];
        let (mut targets, mut victims) = (Vec::new(), Vec::new());
        for (chosen, cause) in choice
            .chosen
            .iter()
            .filter_map(|one| Some((one, one.cause?)))
        {
            let victim = &self.works[chosen.work];
            let too_old = self
                .shields(chosen.work, now)
                .iter()
                .any(|one| matches!(one, Shield::MaxCheckpointAge { .. }));
            let heeded = self.settings.victims == crate::model::VictimRule::LeastCost;
            let ask = heeded
                && self.save_allowance(victim).is_some()
                && (too_old || self.is_worth_asking(chosen.work, now));
            let admitted = victim.run().map_or(now, |run| run.admitted);
            targets.push(Target {
                workload: victim.id().clone(),
                admitted,
                cause,
                ask,
            });
            victims.push(Victim {
                overridden: chosen.breaches.clone(),
                ..self.victim(chosen.work, cause, chosen.cost)
            });
        }
        let id = preemption_id(
            work.id(),
            [
                work.spec.submitted.0,
                work.standing.preemptions.into(),
                now.0,
            ],
        );
        let preemption = (!targets.is_empty()).then(|| Preemption {
            id: id.clone(),
            decided: now,
            victims: targets,
        });
        if preemption.is_some() {
            let Reasoning {
                waited,
                grounds,
                alternatives,
                respected,
            } = reasoning;
            let decision = Decision {
                preemptor: work.id().clone(),
                project: work.spec.project.clone(),
                class: work.class_name().into(),
                gpus: narrow(work.form.share.gpus()),
                nodes: slots
                    .iter()
                    .map(|slot| slot.node.clone())
                    .collect::<BTreeSet<_>>()
                    .into_iter()
                    .collect(),
                waited,
                victims,
                grounds,
                alternatives,
                respected,
                exact: choice.exact,
            };
            self.record(&id, now, Step::Decided(Box::new(decision)));
            self.out
                .tentative
                .extend((!self.out.retracted.contains(&index)).then_some(index));
        }
        self.due.starvation |= self.starving == Some(index);
        self.edit(index, now, |standing| {
            standing.preemptions = standing
                .preemptions
                .saturating_add(preemption.is_some().into());
            (standing.hold, standing.preemption) = (
                Some(Hold {
                    slots,
                    kind: HoldKind::Freeing,
                    deadline: now,
                }),
                preemption,
            );
        });
        self.link_victims(index, now);
        let deadline = self
            .hold_deadline(index, now)
            .unwrap_or(now + self.settings.stop_margin);
        self.works[index]
            .standing
            .hold
            .iter_mut()
            .for_each(|hold| hold.deadline = deadline);
    }

    fn victim(&self, index: usize, cause: Cause, predicted: Cost) -> Victim {
        let work = &self.works[index];
        Victim {
            workload: work.id().clone(),
            project: work.spec.project.clone(),
            owner: work.declared.owner.clone(),
            class: work.class_name().into(),
            gpus: narrow(self.entries[index].share.gpus()),
            cause,
            predicted,
            overridden: Vec::new(),
        }
    }

    /// Stops a run because a rule says so, with no workload waiting for its room.
    pub(crate) fn order_out(&mut self, index: usize, by: WorkloadId, cause: Cause, now: Time) {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        let id = preemption_id(
            work.id(),
            [
                work.spec.submitted.0,
                -i64::from(work.standing.starts),
                now.0,
            ],
        );
        let predicted = if cause == Cause::Idle {
            Cost::ZERO
        } else {
            entry.cost(now)
        };
        let overridden = if cause == Cause::Reservation {
            self.shields(index, now)
        } else {
            Vec::new()
        };
        let decision = Decision {
            project: by.parts().map_or("", |(project, ..)| project).into(),
            preemptor: by.clone(),
            class: String::new(),
            gpus: 0,
            nodes: self.nodes_of(index),
            waited: Span::ZERO,
            victims: vec![Victim {
                overridden,
                ..self.victim(index, cause, predicted)
            }],
            grounds: Grounds::Rule,
            alternatives: Vec::new(),
            respected: Vec::new(),
            exact: true,
        };
        self.record(&id, now, Step::Decided(Box::new(decision)));
        self.set_leave(
            index,
            Some(StopCause::Preempted {
                preemption: id,
                by,
                cause,
            }),
            now,
        );
    }

    /// The victims of its preemption that still have the run for which they were chosen.
    pub(crate) fn remaining_victims(&self, index: usize) -> Vec<usize> {
        let Some(preemption) = &self.works[index].standing.preemption else {
            return Vec::new();
        };
        let remains = |target: &Target| {
            let victim = *self.by_id.get(&target.workload)?;
            let standing = &self.works[victim].standing;
            let last = standing.last_stop.as_ref().map(|stop| &stop.why);
            let done = matches!(last, Some(StopCause::Preempted { preemption: id, .. }) if *id == preemption.id);
            (standing.run.as_ref()?.admitted == target.admitted && !done).then_some(victim)
        };
        preemption.victims.iter().filter_map(remains).collect()
    }

    pub(crate) fn victims_have_left(&self, index: usize) -> bool {
        self.remaining_victims(index).is_empty()
    }

    /// A victim's own standing does not say that it has been chosen, so this also runs after a
    /// restart.
    pub(crate) fn link_victims(&mut self, index: usize, now: Time) {
        for victim in self.remaining_victims(index) {
            if self.works[victim].target_of.is_none() {
                self.works[victim].target_of = Some(index);
                self.due.works.insert(victim);
                self.refresh(victim, now);
            }
        }
    }

    /// Spares the victims that are not yet stopping.
    pub(crate) fn end_preemption(&mut self, index: usize, outcome: Outcome, now: Time) {
        let Some(id) = self.works[index]
            .standing
            .preemption
            .as_ref()
            .map(|preemption| preemption.id.clone())
        else {
            return;
        };
        for victim in self.remaining_victims(index) {
            let work = &mut self.works[victim];
            work.target_of.take_if(|preemptor| *preemptor == index);
            if work.run().is_some_and(|run| run.stop.is_none()) {
                let victim = work.id().clone();
                self.record(&id, now, Step::Spared { victim });
            }
            self.due.works.insert(victim);
            self.refresh(victim, now);
        }
        self.record(&id, now, Step::Ended { outcome });
        if self.out.tentative.remove(&index) {
            self.out.retracted.insert(index);
            self.out
                .plan
                .timeline
                .retain(|entry| entry.preemption != id);
        }
        self.edit(index, now, |standing| standing.preemption = None);
    }
}

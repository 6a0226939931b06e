//! Each preemption is allowed, needed, and worth its cost.

use std::collections::BTreeSet;

use cede_engine::{
    Cause, Cost, Decision, Grounds, Hold, HoldKind, Preemption, Shield, Slot, Victim, VictimRule,
    is_gpu, listed,
};

use super::ordered_stops;
use crate::pass::{Moment, Pass};
use crate::tiers::{Level, Tier, Waiter, untouchable};
use crate::tracked::{Tracked, wanted};
use crate::violation::{Findings, Rule};
use crate::{cost, pod_rules, protections, quota};

/// One decision, with all that it names looked up.
struct Case<'a> {
    pass: &'a Pass<'a>,
    index: usize,
    decision: &'a Decision,
    preemptor: &'a Tracked,
    preemption: &'a Preemption,
    hold: &'a Hold,
    victims: Vec<(&'a Tracked, &'a Victim)>,
}

pub fn check(pass: &Pass, found: &mut Findings) {
    for (index, (_, decision)) in pass.decisions.iter().enumerate() {
        match Case::new(pass, index) {
            None if !pass.cluster.work.contains_key(&decision.preemptor) => {
                ordered_stops::decision(pass, decision, found)
            }
            Some(case) => case.check(found),
            None => found.add(
                Rule::Consistent,
                &decision.preemptor,
                "has a decision that its standing does not bear out",
            ),
        }
    }
}

impl<'a> Case<'a> {
    fn new(pass: &'a Pass<'a>, index: usize) -> Option<Self> {
        let (id, decision) = pass.decisions[index];
        let preemptor = pass.cluster.work.get(&decision.preemptor)?;
        let preemption = preemptor
            .standing
            .preemption
            .as_ref()
            .filter(|preemption| preemption.id == *id)?;
        let hold = preemptor.hold(HoldKind::Freeing)?;
        let named: BTreeSet<_> = decision
            .victims
            .iter()
            .map(|victim| &victim.workload)
            .collect();
        let targeted: BTreeSet<_> = preemption
            .victims
            .iter()
            .map(|target| &target.workload)
            .collect();
        let nodes: BTreeSet<_> = hold.slots.iter().map(|slot| &slot.node).collect();
        let agree =
            named == targeted && nodes == decision.nodes.iter().collect() && !named.is_empty();
        let victims = decision
            .victims
            .iter()
            .map(|victim| Some((pass.cluster.work.get(&victim.workload)?, victim)));
        let victims = victims.collect::<Option<_>>().filter(|_| agree)?;
        Some(Self {
            pass,
            index,
            decision,
            preemptor,
            preemption,
            hold,
            victims,
        })
    }

    fn check(&self, found: &mut Findings) {
        let id = self.preemptor.id();
        for (victim, record) in &self.victims {
            if record.cause == Cause::Idle {
                ordered_stops::was_idle(self.pass, victim, record, found);
                if !self.short(&[]).into_iter().any(is_gpu) {
                    found.add(
                        Rule::Idle,
                        victim.id(),
                        format!("is stopped as idle for {id}, which lacks no GPUs"),
                    );
                }
            } else if self.preemptor.spec.guest {
                return found.add(
                    Rule::Victim,
                    victim.id(),
                    format!("is not idle, and {id} is in no project"),
                );
            } else if let Some(why) = untouchable(self.pass, victim) {
                return found.add(
                    Rule::Victim,
                    victim.id(),
                    format!("is a victim of {id}, and {why}"),
                );
            }
        }
        self.every_victim_is_needed(found);
        match self.pass.cluster.settings.victims {
            VictimRule::Nobody => found.add(
                Rule::MayPreempt,
                id,
                "preempts while preemption is turned off",
            ),
            VictimRule::NewestFirst => {}
            VictimRule::LeastCost => self.costs_are_right(found),
        }
        // The decision must be right at some moment of the plan. If it is right at none, the last
        // is reported.
        let is_right = |own: Moment, moment: Moment| {
            let mut found = Findings::default();
            self.check_at(own, moment, &mut found);
            found.into_result().is_ok()
        };
        let mut moments = (0..=self.pass.grants.len()).rev().map(|grants| Moment {
            grants,
            ..self.latest_moment()
        });
        let is_ever_right = moments.any(|late| {
            // Other projects' holds may have come before it, and its own project's after.
            let early = Moment {
                unordered: false,
                ..late
            };
            is_right(late, late) || is_right(early, early) || is_right(early, late)
        });
        if !is_ever_right {
            self.check_at(self.latest_moment(), self.latest_moment(), found);
        }
    }

    /// The victims that are not idle.
    fn busy(&self) -> impl Iterator<Item = &(&'a Tracked, &'a Victim)> {
        self.victims
            .iter()
            .filter(|(_, record)| record.cause != Cause::Idle)
    }

    const fn latest_moment(&self) -> Moment {
        Moment {
            decisions: self.index,
            ..Moment::END
        }
    }

    /// `own` is the moment as far as the preemptor's quota goes.
    fn check_at(&self, own: Moment, moment: Moment, found: &mut Findings) {
        if self.busy().next().is_none() {
            return;
        }
        let inside_quota = quota::inside_at(self.pass, self.preemptor, own);
        // With a reservation open, the policy does not say on which side of the quota its project's
        // work falls.
        let reserves = self.pass.cluster.reservations.values().any(|reserved| {
            reserved.is_open(self.pass.now) && reserved.spec.project == self.preemptor.spec.project
        });
        let inside_quota = if reserves {
            self.busy().any(|(_, record)| record.cause == Cause::Quota)
                || inside_quota
                    && self
                        .busy()
                        .all(|(victim, _)| victim.spec.project == self.preemptor.spec.project)
        } else {
            inside_quota
        };
        let waiter = Waiter {
            work: self.preemptor,
            inside_quota,
        };
        if let Some(why) = waiter.disarmed(self.pass) {
            found.add(
                Rule::MayPreempt,
                self.preemptor.id(),
                format!("preempts although {why}"),
            );
        }
        if self.pass.cluster.settings.victims != VictimRule::LeastCost {
            return;
        }
        for (victim, record) in self.busy() {
            let reclaimed =
                waiter.inside_quota && victim.spec.project != self.preemptor.spec.project;
            if reclaimed != (record.cause == Cause::Quota) {
                found.add(
                    Rule::Victim,
                    victim.id(),
                    format!("is stopped with the wrong cause, {}", record.cause),
                );
            }
        }
        if let Some(top) = self.last_level_opened(waiter, moment, found) {
            self.no_earlier_level_would_do(waiter, top, found);
        }
        self.protections_hold(waiter, found);
        self.patience_is_spent(waiter, found);
    }

    /// The resources that the held nodes are short of once `gone` have left, were every other hold
    /// and every reservation to stand.
    fn short(&self, gone: &[&Tracked]) -> BTreeSet<&'a str> {
        let mut short = BTreeSet::new();
        for (slot, shape) in self.preemptor.shaped(&self.hold.slots) {
            for (resource, _) in wanted(shape) {
                let on_node =
                    |work: &Tracked, slots: &[_]| work.amount_on(slots, &slot.node, resource);
                let freed: i128 = gone
                    .iter()
                    .map(|victim| on_node(victim, &victim.occupied))
                    .sum();
                let others = self.pass.cluster.on_node(&slot.node);
                let starving: i128 = others
                    .filter_map(|other| {
                        Some(on_node(other, &other.hold(HoldKind::Starving)?.slots))
                    })
                    .sum();
                let left = self
                    .pass
                    .left_in_the_end(&slot.node, resource, self.latest_moment());
                let others = self
                    .pass
                    .cluster
                    .standing_reservations(self.pass.now)
                    .filter(|one| !one.admits(self.preemptor));
                let reserved: i128 = others
                    .filter(|_| is_gpu(resource))
                    .map(|one| one.room_on(&slot.node))
                    .sum();
                if left + freed - starving - reserved < on_node(self.preemptor, &self.hold.slots) {
                    short.insert(resource);
                }
            }
        }
        short
    }

    fn every_victim_is_needed(&self, found: &mut Findings) {
        if pod_rules::bear_on(self.pass.cluster, self.preemptor) {
            return;
        }
        for (spared, _) in &self.victims {
            let rest: Vec<_> = self
                .victims
                .iter()
                .map(|(work, _)| *work)
                .filter(|v| v.id() != spared.id())
                .collect();
            let counts = |other: &Tracked| rest.iter().all(|victim| victim.id() != other.id());
            let for_limit = spared.spec.project == self.preemptor.spec.project
                && quota::past_limit(self.pass, self.preemptor, self.preemptor.share, counts)
                    .is_some();
            if !for_limit && self.short(&rest).is_empty() {
                found.add(
                    Rule::VictimNeeded,
                    spared.id(),
                    format!("need not stop for {}", self.preemptor.id()),
                );
            }
        }
    }

    /// Finds an order in which each victim may be taken when its turn comes, from the last back to
    /// the first: putting one back only makes the others more borrowed, so no choice is ever
    /// wrong.
    fn last_level_opened(
        &self,
        waiter: Waiter,
        moment: Moment,
        found: &mut Findings,
    ) -> Option<Level> {
        let mut lacking = self.short(&[]);
        if pod_rules::bear_on(self.pass.cluster, self.preemptor) {
            let shapes = self
                .victims
                .iter()
                .flat_map(|(victim, _)| &victim.spec.pod_sets);
            lacking.extend(
                shapes
                    .flat_map(|set| wanted(&set.shape))
                    .map(|(resource, _)| resource),
            );
        }
        let level = |victim: &Tracked, gone: &[&Tracked]| {
            waiter.level(self.pass, victim, &lacking, |other| {
                let there =
                    self.pass.has_room_at(other, moment) && !self.pass.is_going_at(other, moment);
                there && gone.iter().all(|victim| victim.id() != other.id())
            })
        };
        let mut gone: Vec<_> = self.busy().map(|(work, _)| *work).collect();
        while let Some(last) = gone
            .iter()
            .position(|victim| level(victim, &gone).is_some())
        {
            gone.swap_remove(last);
        }
        for victim in &gone {
            found.add(
                Rule::Victim,
                victim.id(),
                format!("is in no tier that {} may stop", self.preemptor.id()),
            );
        }
        let levels = self.busy().filter_map(|(victim, record)| {
            let level = level(victim, &[])?;
            let overridden = record
                .overridden
                .iter()
                .any(|shield| !matches!(shield, Shield::MaxCheckpointAge { .. }));
            Some(if overridden {
                Level {
                    tier: Tier::Overridden,
                    priority: i32::MIN,
                    own_project: false,
                }
            } else {
                level
            })
        });
        levels.max()
    }

    fn no_earlier_level_would_do(&self, waiter: Waiter, mut top: Level, found: &mut Findings) {
        if let Grounds::Sparing { after, instead } = self.decision.grounds {
            let cost: Cost = self
                .victims
                .iter()
                .map(|(_, victim)| victim.predicted)
                .sum();
            let dear = self
                .pass
                .cluster
                .settings
                .spare_above
                .is_some_and(|above| instead > above);
            if !dear || cost.0 > instead.0 / 2 || self.decision.waited < after {
                found.add(
                    Rule::Tiers,
                    self.preemptor.id(),
                    format!("destroys {cost} to spare {instead}"),
                );
            }
            // It may open higher priorities, but no later tier.
            top = Level {
                priority: i32::MIN,
                own_project: false,
                ..top
            };
        }
        if !self.decision.exact || !quota::needs_only_room(self.pass, self.preemptor) {
            return;
        }
        // A starving hold that this plan ends may have stood when the victims were chosen.
        let held = self
            .pass
            .before
            .iter()
            .filter(|(id, _)| *id != self.preemptor.id());
        let held = held
            .filter_map(|(_, was)| was.hold.as_ref())
            .filter(|hold| hold.kind == HoldKind::Starving);
        let was_held = |slot: &Slot| {
            held.clone()
                .flat_map(|hold| &hold.slots)
                .any(|held| held.node == slot.node)
        };
        let earlier = waiter.plain_victims(self.pass, self.latest_moment(), Some(top));
        if let Some(earlier) =
            earlier.filter(|all| !all.iter().flat_map(|one| &one.occupied).any(was_held))
        {
            let earlier: Vec<_> = earlier.into_iter().map(Tracked::id).collect();
            found.add(
                Rule::Tiers,
                self.preemptor.id(),
                format!("opens {top:?}, and {} would do", listed(&earlier)),
            );
        }
    }

    fn protections_hold(&self, waiter: Waiter, found: &mut Findings) {
        let overdue = self.decision.waited
            >= cost::patience(self.pass.cluster, waiter.work, waiter.inside_quota).max_wait;
        let overrides = |record: &Victim, shield: &Shield| {
            overdue
                && record.cause == Cause::Quota
                && record
                    .overridden
                    .iter()
                    .any(|one| one.name() == shield.name())
        };
        let after = Moment {
            decisions: self.index + 1,
            ..Moment::END
        };
        for (victim, record) in self.busy() {
            let asked = self
                .preemption
                .victims
                .iter()
                .any(|target| target.workload == *victim.id() && target.ask);
            let mut own = protections::own_shields(self.pass, victim);
            own.retain(|shield| match shield {
                Shield::MaxCheckpointAge { .. } => !overdue && !asked,
                _ => !overrides(record, shield),
            });
            let mut shared = protections::broken_minimums(self.pass, victim, after);
            shared.retain(|shield| {
                !self
                    .victims
                    .iter()
                    .any(|(_, record)| overrides(record, shield))
            });
            for shield in own.iter().chain(&shared) {
                found.add(
                    Rule::Protection,
                    victim.id(),
                    format!("is a victim despite {shield}"),
                );
            }
        }
    }

    fn patience_is_spent(&self, waiter: Waiter, found: &mut Findings) {
        let (pass, work, waited) = (self.pass, self.preemptor, self.decision.waited);
        let longest = pass.now - work.wait_restarted.unwrap_or(work.spec.submitted);
        if waited > longest.max(cede_engine::Span::ZERO) {
            found.add(
                Rule::Patience,
                work.id(),
                format!("claims to have waited {waited}, not at most {longest}"),
            );
        }
        let patience = cost::patience(pass.cluster, work, waiter.inside_quota);
        let grown = |victim: &Tracked| {
            victim
                .run()
                .and_then(|run| run.started)
                .is_some_and(|at| pass.now - at >= pass.cluster.settings.young)
        };
        let cost: Cost = self
            .victims
            .iter()
            .filter(|(victim, _)| grown(victim))
            .map(|(_, v)| v.predicted)
            .sum();
        let weight =
            cost::waiting_weight(pass.cluster, work).saturating_mul(patience.urgency.into());
        let worth = Cost::of(weight, waited + patience.head_start);
        if cost > worth && waited < patience.max_wait {
            found.add(
                Rule::Patience,
                work.id(),
                format!("destroys {cost} after a wait that is worth {worth}"),
            );
        }
    }

    fn costs_are_right(&self, found: &mut Findings) {
        for (victim, record) in &self.victims {
            let cost = if record.cause == Cause::Idle {
                Cost::ZERO..=Cost::ZERO
            } else {
                cost::stop_cost(self.pass, victim)
            };
            if !cost.contains(&record.predicted) {
                found.add(
                    Rule::Cost,
                    victim.id(),
                    format!("is said to cost {:?}, not {cost:?}", record.predicted),
                );
            }
        }
    }
}

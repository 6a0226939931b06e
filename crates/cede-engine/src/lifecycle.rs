//! Moves each workload on from what is seen of it: adopted, started, running, withdrawn.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{
    Action, Avoidance, Cost, Outcome, PodState, Run, Slot, Span, Step, StopCause, Time,
};
use crate::state::entry::{Seat, Stay};
use crate::state::timers::{Timer, soonest};
use crate::state::work::{Withdrawal, Work};

impl Engine {
    /// Makes the ledger whole before anything is decided from it.
    pub(crate) fn take_stock(&mut self, now: Time) {
        for index in self.due.works.iter().copied().collect::<Vec<_>>() {
            let work = &self.works[index];
            let adopts = work.run().is_none() && !work.presence.pods.is_empty();
            if adopts {
                self.adopt(index, now);
            }
            self.link_victims(index, now);
            if self.entries[index].stay.runs() && !adopts {
                self.refresh(index, now);
            }
        }
    }

    /// Looks at every workload that is due, until none is.
    pub(crate) fn advance(&mut self, now: Time) {
        while !self.due.works.is_empty() {
            let mut holders = Vec::new();
            while !self.due.works.is_empty() {
                let due = std::mem::take(&mut self.due.works).into_iter();
                let (mut runs, waiters): (Vec<_>, Vec<_>) =
                    due.partition(|work| self.entries[*work].stay.runs());
                // By id, so that nothing depends on the order in which workloads were heard of.
                runs.sort_by_cached_key(|work| self.works[*work].id().as_str());
                for index in waiters.into_iter().chain(runs) {
                    self.heed_maintenance(index, now);
                    if self.works[index].run().is_some() {
                        self.advance_run(index, now);
                    } else {
                        self.advance_waiter(index, now);
                        holders.extend(self.works[index].standing.hold.is_some().then_some(index));
                    }
                    self.set_timer(index, now);
                }
            }
            self.ask_in_turn(now);
            // Room goes first to those whose own victims gave it up.
            holders.sort_by_key(|work| {
                (
                    self.works[*work].standing.preemption.is_none(),
                    self.works[*work].id(),
                )
            });
            holders.dedup();
            holders
                .into_iter()
                .for_each(|work| self.keep_hold(work, now));
        }
    }

    fn set_timer(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let of_run = work.run().map_or([None; 4], |run| match &run.stop {
            Some(stop) => [Some(stop.deadline), None, None, None],
            None => [
                run.save.as_ref().map(|save| save.deadline),
                self.bind_deadline(work),
                work.presence
                    .pods
                    .is_empty()
                    .then_some(run.admitted + Span(1)),
                work.watch.as_ref().and_then(|watch| watch.due),
            ],
        });
        let held = work.standing.hold.as_ref().map(|hold| hold.deadline);
        let avoided = work.standing.avoids.as_ref().map(|avoided| avoided.until);
        let waits = work.line.is_some() && work.standing.blocked_since.is_none();
        let wary = self.wary_until(index, now).filter(|_| waits);
        let kept_out = held
            .iter()
            .flat_map(|_| &self.reservations)
            .map(|one| Some(self.keeps_out_from(one, work)));
        let times = of_run
            .into_iter()
            .chain([held, avoided, wary])
            .chain(kept_out)
            .chain(self.maintenance_times(work));
        let next = soonest(now, times);
        self.timers.set(Timer::Work(index), next);
    }

    fn advance_waiter(&mut self, index: usize, now: Time) {
        self.works[index].withdrawal = None;
        self.forget_failed_start(index, now);
        let was_wary = self.works[index]
            .line
            .is_some_and(|(line, _)| self.lines[line].is_wary());
        if was_wary && self.wary_until(index, now).is_none() {
            self.requeue(index, now);
        }
        let Work { spec, standing, .. } = &self.works[index];
        let waits_on_owner = spec.suspended_by_owner || standing.parked;
        if waits_on_owner
            && (standing.blocked_since.is_none()
                || standing.blocked_since != standing.waiting_since)
        {
            self.edit(index, now, |standing| {
                (standing.waiting_since, standing.blocked_since) = (Some(now), Some(now))
            });
        }
        let standing = &self.works[index].standing;
        if standing.hold.is_none() && standing.preemption.is_some() {
            self.end_preemption(index, Outcome::RoomLost, now);
        }
    }

    fn forget_failed_start(&mut self, index: usize, now: Time) {
        if self.works[index]
            .standing
            .avoids
            .as_ref()
            .is_some_and(|avoided| avoided.until <= now)
        {
            self.edit(index, now, |standing| standing.avoids = None);
            self.due.growth |= self.due.growing.contains(&index);
        }
    }

    fn advance_run(&mut self, index: usize, now: Time) {
        self.forget_failed_start(index, now);
        if self.works[index]
            .run()
            .is_some_and(|run| run.stop.is_none())
        {
            self.note_running(index, now);
            self.trim_slots(index, now);
            let told = self.works[index].withdrawal.take().map(|told| *told);
            if let Some(withdrawal) = self.grounds_to_withdraw(index, now).or(told) {
                self.withdraw(index, withdrawal, now);
            }
        }
        if self.works[index]
            .run()
            .is_some_and(|run| run.stop.is_none())
        {
            self.drop_lapsed_leave(index, now);
            let work = &self.works[index];
            if work.spec.suspended_by_owner && work.run().is_some_and(|run| run.leave.is_none()) {
                self.set_leave(index, Some(StopCause::Owner), now);
            }
            self.watch(index, now);
            self.suspend_for_budget(index, now);
            self.leave_for_maintenance(index, now);
            self.see_out(index, now);
        }
        let work = &self.works[index];
        if work.run().is_some_and(|run| run.stop.is_some())
            && work.presence.pods.is_empty()
            && !work.presence.active
        {
            self.release(index, now);
        }
        if self.entries[index].stay == Stay::Staying
            && !self.missing_pods(index).iter().all(|pods| *pods == 0)
        {
            self.due.growth |= self.due.growing.insert(index);
        }
    }

    /// Pods that cede did not start make a run as they stand.
    fn adopt(&mut self, index: usize, now: Time) {
        self.end_preemption(index, Outcome::PlacedElsewhere, now);
        let pods = &self.works[index].presence.pods;
        let since = pods
            .iter()
            .map(|pod| pod.since)
            .min()
            .unwrap_or(now)
            .min(now);
        let leaving = pods.iter().all(|pod| pod.state == PodState::Leaving);
        let staying = pods
            .iter()
            .filter(|pod| leaving || pod.state != PodState::Leaving);
        let seats: Vec<_> = staying
            .map(|pod| Seat {
                set: pod.set,
                node: self.nodes.intern(&pod.node),
                pods: 1,
            })
            .collect();
        self.begin_run(index, self.slots(&seats), since, now);
        if leaving {
            self.stop(
                index,
                StopCause::Withdrawn {
                    why: "its pods were terminating".into(),
                },
                now,
            );
        }
    }

    pub(crate) fn start(&mut self, index: usize, seats: &[Seat], now: Time) {
        let (work, slots) = (&self.works[index], self.slots(seats));
        let (workload, resumed) = (work.id().clone(), work.standing.last_stop.is_some());
        if work
            .standing
            .hold
            .as_ref()
            .is_none_or(|hold| hold.slots != slots)
            || !self.victims_have_left(index)
        {
            self.end_preemption(index, Outcome::PlacedElsewhere, now);
        }
        self.works[index].watch = None;
        self.begin_run(index, slots.clone(), now, now);
        self.act(Action::Start {
            workload,
            slots,
            resumed,
        });
    }

    fn begin_run(&mut self, index: usize, slots: Vec<Slot>, admitted: Time, now: Time) {
        let work = &self.works[index];
        let run = Run {
            slots,
            admitted,
            started: None,
            class: work.class_name().into(),
            priority: work.priority(),
            preemptible: work.preemptible(),
            min_members: work.declared.min_members,
            leave: None,
            save: None,
            stop: None,
            restored: false,
        };
        self.due.starvation |= self.starving == Some(index);
        self.edit(index, now, |standing| {
            standing.starts = standing.starts.saturating_add(1);
            (standing.run, standing.hold) = (Some(run), None);
            (standing.waiting_since, standing.blocked_since) = (None, None);
        });
    }

    fn note_running(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let Some(run) = work.run().filter(|run| run.started.is_none()) else {
            return;
        };
        let running = work
            .presence
            .pods
            .iter()
            .filter(|pod| pod.state == PodState::Running);
        let Some(since) = running.map(|pod| pod.since).min() else {
            return;
        };
        let started = since.max(run.admitted).min(now);
        self.edit(index, now, |standing| {
            standing
                .run
                .iter_mut()
                .for_each(|run| run.started = Some(started))
        });
        self.end_preemption(index, Outcome::PreemptorRunning, now);
        let (work, entry) = (&self.works[index], &self.entries[index]);
        if let Some(StopCause::Preempted { preemption, .. }) =
            work.standing.last_stop.as_ref().map(|stop| &stop.why)
        {
            let restore_cost = Cost::of(entry.weight, entry.clock.restore);
            self.record(
                &preemption.clone(),
                now,
                Step::VictimResumed {
                    victim: work.id().clone(),
                    restore_cost,
                },
            );
        }
    }

    /// A Job that nears its completions gives up the slots that it has no pods for.
    fn trim_slots(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let pods_of = |set: usize| {
            work.standing
                .slots()
                .iter()
                .filter(|slot| slot.set == set)
                .map(|slot| u64::from(slot.pods))
                .sum::<u64>()
        };
        let extra = |set: usize| pods_of(set).saturating_sub(work.spec.pod_sets[set].count.into());
        if work.spec.fault.is_some() || (0..work.spec.pod_sets.len()).all(|set| extra(set) == 0) {
            return;
        }
        let mut extra: BTreeMap<usize, u64> = (0..work.spec.pod_sets.len())
            .map(|set| (set, extra(set)))
            .collect();
        let mut slots = work.standing.slots().to_vec();
        for slot in slots.iter_mut().rev() {
            let there = work
                .presence
                .pods
                .iter()
                .filter(|pod| pod.set == slot.set && pod.node == slot.node);
            let there = there.filter(|pod| pod.state != PodState::Leaving).count() as u32;
            let extra = extra.entry(slot.set).or_default();
            let given_up = u64::from(slot.pods.saturating_sub(there)).min(*extra);
            (slot.pods, *extra) = (slot.pods - given_up as u32, *extra - given_up);
        }
        slots.retain(|slot| slot.pods > 0);
        if slots != work.standing.slots() {
            self.edit(index, now, |standing| {
                standing
                    .run
                    .iter_mut()
                    .for_each(|run| run.slots.clone_from(&slots))
            });
        }
    }

    fn withdraw(&mut self, index: usize, withdrawal: Withdrawal, now: Time) {
        let Withdrawal {
            nodes,
            why,
            may_save,
        } = withdrawal;
        if may_save && self.works[index].is_going() {
            return;
        }
        if let Some(nodes) = nodes {
            self.avoid(index, nodes, why.clone(), now);
        }
        self.end_preemption(index, Outcome::FailedToBind, now);
        if may_save {
            self.set_leave(index, Some(StopCause::Withdrawn { why }), now);
        } else {
            self.stop(index, StopCause::Withdrawn { why }, now);
        }
    }

    /// Keeps it off these nodes for a while, or with none named, off all.
    pub(crate) fn avoid(&mut self, index: usize, mut nodes: Vec<String>, why: String, now: Time) {
        let until = now + self.settings.set_aside;
        self.edit(index, now, |standing| {
            if let Some(earlier) = standing.avoids.take().filter(|_| !nodes.is_empty()) {
                nodes.extend(earlier.nodes);
                nodes.sort();
                nodes.dedup();
            }
            standing.avoids = Some(Avoidance { nodes, until, why });
        });
    }

    /// Its owner has resumed it.
    pub(crate) fn restart_wait(&mut self, index: usize, now: Time) {
        let runs = self.works[index].run().is_some();
        self.edit(index, now, |standing| {
            standing.parked = false;
            (standing.waiting_since, standing.blocked_since) = ((!runs).then_some(now), None);
        });
    }
}

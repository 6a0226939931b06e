//! Sees a run out: asked to save, saved or timed out, stopping, released.

use crate::engine::Engine;
use crate::model::{
    Action, Cause, Cost, LastStop, Outcome, PreemptionId, SaveRequest, Shield, Span, Step, Stop,
    StopCause, Time, WithdrawalCause, WithdrawnRun,
};
use crate::state::amounts::narrow;
use crate::state::changes::Change;

const fn preemption_of(why: &StopCause) -> Option<&PreemptionId> {
    match why {
        StopCause::Preempted { preemption, .. } => Some(preemption),
        StopCause::Owner | StopCause::Withdrawn { .. } => None,
    }
}

/// Why a run is to stop.
struct Notice {
    why: StopCause,
    ask: bool,
    since: Time,
}

impl Engine {
    fn notice_for(&self, index: usize, now: Time) -> Option<Notice> {
        let work = &self.works[index];
        let chosen = work
            .target_of
            .map(|preemptor| &self.works[preemptor])
            .and_then(|preemptor| {
                let preemption = preemptor.standing.preemption.as_ref()?;
                let target = preemption
                    .victims
                    .iter()
                    .find(|target| target.workload == *work.id())?;
                let (id, by) = (preemption.id.clone(), preemptor.id().clone());
                let why = StopCause::Preempted {
                    preemption: id,
                    by,
                    cause: target.cause,
                };
                Some(Notice {
                    why,
                    ask: target.ask,
                    since: preemption.decided,
                })
            });
        chosen.or_else(|| {
            let why = work.run()?.leave.clone()?;
            Some(Notice {
                why,
                ask: self.is_worth_asking(index, now),
                since: Time::default(),
            })
        })
    }

    pub(crate) fn set_leave(&mut self, index: usize, why: Option<StopCause>, now: Time) {
        self.edit(index, now, |standing| {
            standing
                .run
                .iter_mut()
                .for_each(|run| run.leave.clone_from(&why))
        });
    }

    /// Calls off a stop whose cause has gone before the workload has.
    pub(crate) fn drop_lapsed_leave(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let Some(why) = work.run().and_then(|run| run.leave.clone()) else {
            return;
        };
        let project = self.accounts[work.account].spec.as_ref();
        let stands = match &why {
            StopCause::Owner => work.spec.suspended_by_owner,
            StopCause::Preempted {
                cause: Cause::Idle, ..
            } => project
                .and_then(|project| project.idle.as_ref())
                .is_some_and(|rule| !rule.report_only),
            StopCause::Preempted {
                cause: Cause::Budget,
                ..
            } => self.must_suspend_for_budget(index),
            StopCause::Preempted {
                cause: Cause::Reservation,
                by,
                ..
            } => {
                self.is_still_in_the_way(index, by, now)
                    || self.is_in_the_way_of_maintenance(index, by, now)
            }
            StopCause::Preempted { .. } | StopCause::Withdrawn { .. } => true,
        };
        if !stands {
            self.record_spared(index, &why, Outcome::PreemptorGone, now);
            self.set_leave(index, None, now);
        }
    }

    fn record_spared(&mut self, index: usize, why: &StopCause, outcome: Outcome, now: Time) {
        let work = &self.works[index];
        let alone = work
            .run()
            .is_some_and(|run| run.leave.as_ref() == Some(why));
        if let Some(preemption) = preemption_of(why) {
            self.record(
                preemption,
                now,
                Step::Spared {
                    victim: work.id().clone(),
                },
            );
            if alone {
                self.record(preemption, now, Step::Ended { outcome });
            }
        }
    }

    /// Victims stop only once every line has been served, since their preemptor may yet find other
    /// room. Returns whether there were any.
    pub(crate) fn stop_victims(&mut self, now: Time) -> bool {
        self.out.tentative.clear();
        let mut victims = Vec::from_iter(std::mem::take(&mut self.due.stops));
        victims.retain(|victim| {
            self.works[*victim]
                .run()
                .is_some_and(|run| run.stop.is_none())
        });
        victims.sort_by_cached_key(|victim| self.works[*victim].id());
        victims
            .iter()
            .for_each(|victim| self.take_step(*victim, true, now));
        self.advance(now);
        !victims.is_empty()
    }

    /// Takes the next step for a run that is not yet stopping.
    pub(crate) fn see_out(&mut self, index: usize, now: Time) {
        let may_stop = self.works[index]
            .target_of
            .is_none_or(|preemptor| self.out.retracted.contains(&preemptor));
        self.take_step(index, may_stop, now);
    }

    fn take_step(&mut self, index: usize, may_stop: bool, now: Time) {
        let work = &self.works[index];
        let id = work.id().clone();
        let request = work.run().and_then(|run| run.save.clone());
        match (self.notice_for(index, now), request) {
            (None, None) => {}
            (None, Some(_)) => self.spare(index, now),
            (Some(notice), None) if notice.ask && self.save_allowance(work).is_some() => {
                self.to_ask.insert((notice.since, id));
            }
            (Some(_), Some(request))
                if now < request.deadline && !self.has_saved_since(index, request.asked, now) => {}
            (Some(_), _) if !may_stop => _ = self.due.stops.insert(index),
            (Some(notice), None) => self.stop(index, notice.why, now),
            (Some(Notice { why, .. }), Some(request)) => {
                let saved = self.has_saved_since(index, request.asked, now);
                if let Some(preemption) = preemption_of(&why) {
                    self.record(
                        preemption,
                        now,
                        if saved {
                            Step::Saved { victim: id }
                        } else {
                            Step::SaveTimedOut { victim: id }
                        },
                    );
                }
                self.stop(index, why, now);
            }
        }
    }

    fn has_saved_since(&self, index: usize, asked: Time, now: Time) -> bool {
        self.last_claimed_checkpoint(&self.works[index], now)
            .is_some_and(|(at, _)| at >= asked)
    }

    fn spare(&mut self, index: usize, now: Time) {
        let workload = self.works[index].id().clone();
        self.edit(index, now, |standing| {
            standing.run.iter_mut().for_each(|run| run.save = None)
        });
        if !self.unask(index) {
            self.act(Action::Spare { workload });
        }
    }

    /// Takes back a request to save that no driver has heard yet. Returns whether there was one.
    fn unask(&mut self, index: usize) -> bool {
        let (actions, id) = (&mut self.out.plan.actions, self.works[index].id());
        let asked = actions.iter().rposition(
            |action| matches!(action, Action::AskToSave { workload, .. } if workload == id),
        );
        asked.map(|at| actions.remove(at)).is_some()
    }

    /// Those that save at once share storage bandwidth, so only so many are asked at a time.
    pub(crate) fn ask_in_turn(&mut self, now: Time) {
        while self.savers < self.settings.concurrent_saves.max(1)
            && let Some((_, workload)) = self.to_ask.pop_first()
        {
            let Some(&index) = self.by_id.get(&workload) else {
                continue;
            };
            let work = &self.works[index];
            let unasked = work
                .run()
                .is_some_and(|run| run.save.is_none() && run.stop.is_none());
            let notice = self.notice_for(index, now).filter(|_| unasked);
            let Some((notice, allowance)) = notice.zip(self.save_allowance(work)) else {
                continue;
            };
            // Past maxCheckpointAge it is spared until it has saved, or until its preemptor's max
            // wait.
            let too_old = || {
                self.shields(index, now)
                    .iter()
                    .any(|one| matches!(one, Shield::MaxCheckpointAge { .. }))
            };
            let preemptor = work
                .target_of
                .filter(|_| too_old() && !self.entries[index].idle);
            let max_wait = preemptor.map(|one| {
                self.wait_of(one, self.is_inside_quota(one, now), now)
                    .deadline
            });
            let deadline = max_wait.unwrap_or(now).max(now + allowance.max(Span(1)));
            let request = SaveRequest {
                asked: now,
                deadline,
            };
            self.edit(index, now, |standing| {
                standing
                    .run
                    .iter_mut()
                    .for_each(|run| run.save = Some(request.clone()))
            });
            if let Some(preemption) = preemption_of(&notice.why) {
                self.record(
                    preemption,
                    now,
                    Step::CheckpointRequested {
                        victim: workload.clone(),
                        deadline,
                    },
                );
            }
            self.act(Action::AskToSave { workload, deadline });
        }
    }

    pub(crate) fn stop(&mut self, index: usize, why: StopCause, now: Time) {
        if let Some(other) = self
            .notice_for(index, now)
            .filter(|notice| notice.why != why)
        {
            self.record_spared(index, &other.why, Outcome::Cleared, now);
        }
        self.end_preemption(index, Outcome::PreemptorGone, now);
        self.end_watch(index, now);
        let work = &self.works[index];
        let workload = work.id().clone();
        let asked = work
            .run()
            .and_then(|run| run.save.as_ref())
            .map(|request| request.asked);
        let stop = Stop {
            why: why.clone(),
            since: now,
            deadline: now + self.stop_allowance(work).max(Span(1)),
            asked,
            save_timed_out: asked.is_some_and(|asked| !self.has_saved_since(index, asked, now)),
        };
        self.withdrawn.extend(self.withdrawn_run(index, &stop));
        self.edit(index, now, |standing| {
            if let StopCause::Preempted { cause, .. } = &why {
                standing.interruptions = standing.interruptions.saturating_add(1);
                standing.parked |= *cause == Cause::Idle;
            }
            if let Some(run) = &mut standing.run {
                (run.stop, run.save) = (Some(stop), None);
            }
        });
        if let Some(preemption) = preemption_of(&why) {
            self.record(
                preemption,
                now,
                Step::Stopping {
                    victim: workload.clone(),
                },
            );
        }
        if asked.is_some() {
            self.unask(index);
        }
        if self.due.growing.contains(&index) {
            let grows = |action: &Action| matches!(action, Action::Grow { workload: id, .. } if *id == workload);
            self.out.plan.actions.retain(|action| !grows(action));
        }
        // Room whose victims are all stopping may be taken by work ahead of its holder.
        let earlier = |by: &usize| {
            self.works[*by]
                .standing
                .preemption
                .as_ref()
                .is_some_and(|one| one.decided < now)
        };
        if let Some(preemptor) = self.works[index].target_of.filter(earlier) {
            self.entries[preemptor]
                .seats
                .iter()
                .for_each(|seat| self.changes.push(Change::Node(seat.node)));
        }
        self.act(Action::Stop { workload, why });
    }

    /// The time that a stop throws away: what the run had not saved, and what it spent saving on
    /// request.
    fn time_lost(&self, index: usize, stop: &Stop) -> Span {
        let saving = stop
            .asked
            .filter(|_| !stop.save_timed_out)
            .map_or(Span::ZERO, |asked| stop.since - asked);
        self.entries[index].clock.unsaved(stop.since) + saving
    }

    /// What goes on the record if this stop is a withdrawal. It is not left to the release, which
    /// never comes for pods on a node that stays lost.
    fn withdrawn_run(&self, index: usize, stop: &Stop) -> Option<WithdrawnRun> {
        let StopCause::Withdrawn { why } = &stop.why else {
            return None;
        };
        let (work, entry, cause) = (
            &self.works[index],
            &self.entries[index],
            WithdrawalCause::from_words(why),
        );
        let run = work.run()?;
        if run.started.is_none() || cause == WithdrawalCause::Cancelled {
            return None;
        }
        let node = match (cause.node(), &self.nodes_of(index)[..]) {
            (Some(named), _) => Some(named.to_owned()),
            (None, [only]) => Some(only.clone()),
            (None, _) => None,
        };
        Some(WithdrawnRun {
            workload: work.id().clone(),
            project: work.spec.project.clone(),
            admitted: run.admitted,
            stopped: stop.since,
            cause,
            node,
            gpus: narrow(entry.share.gpus()),
            lost: Cost::of(
                entry.weight,
                self.time_lost(index, stop) + entry.clock.restore,
            ),
        })
    }

    /// Its pods are gone, so its room is free and it waits again.
    pub(crate) fn release(&mut self, index: usize, now: Time) {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        let Some(stop) = work.run().and_then(|run| run.stop.clone()) else {
            return;
        };
        let lost = self.time_lost(index, &stop);
        let ran = entry
            .clock
            .started
            .map_or(Span::ZERO, |started| stop.since - started);
        let before = work
            .standing
            .last_stop
            .as_ref()
            .map_or(Span::ZERO, |last| last.progress);
        self.record_released(index, Cost::of(entry.weight, lost), now);
        self.due.works.extend(self.works[index].target_of.take());
        self.edit(index, now, |standing| {
            let progress = before + (ran - lost).max(Span::ZERO);
            standing.last_stop = Some(LastStop {
                why: stop.why,
                at: now,
                progress,
            });
            (standing.run, standing.waiting_since, standing.blocked_since) =
                (None, Some(now), None);
        });
    }

    fn record_released(&mut self, index: usize, lost: Cost, now: Time) {
        let work = &self.works[index];
        let Some((run, stop)) = work.run().and_then(|run| Some((run, run.stop.as_ref()?))) else {
            return;
        };
        let Some(preemption) = preemption_of(&stop.why).cloned() else {
            return;
        };
        let alone = run.leave.as_ref() == Some(&stop.why);
        self.record(
            &preemption,
            now,
            Step::Released {
                victim: work.id().clone(),
                lost,
            },
        );
        if alone {
            self.record(
                &preemption,
                now,
                Step::Ended {
                    outcome: Outcome::Cleared,
                },
            );
        }
    }

    /// Ends a workload's part in every preemption, before it is forgotten.
    pub(crate) fn close_records(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let ran = work.run().is_some()
            || work.spec.guest
                && work.standing.preemption.is_some()
                && self.victims_have_left(index);
        if work.run().is_some_and(|run| run.stop.is_some()) {
            self.record_released(index, Cost::ZERO, now);
        } else if let Some(notice) = self.notice_for(index, now) {
            self.record_spared(index, &notice.why, Outcome::Cleared, now);
        }
        self.due.works.extend(self.works[index].target_of.take());
        self.due.starvation |= self.starving == Some(index);
        self.end_preemption(
            index,
            if ran {
                Outcome::PreemptorRunning
            } else {
                Outcome::PreemptorGone
            },
            now,
        );
    }
}

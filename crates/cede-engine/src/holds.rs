//! Room that is being freed for a waiter: how long it is kept, who may take it, and when the waiter
//! starts in it.

use crate::engine::Engine;
use crate::model::{HoldKind, Outcome, Span, StopCause, Time};
use crate::placement::room::{Horizon, Outlook, Want};
use crate::state::amounts::{Amount, Res};
use crate::state::entry::{Seats, Stay};

impl Engine {
    pub(crate) fn drop_hold(&mut self, index: usize, outcome: Outcome, now: Time) {
        self.end_preemption(index, outcome, now);
        self.due.starvation |= self.works[index].hold(HoldKind::Starving).is_some();
        self.edit(index, now, |standing| standing.hold = None);
    }

    /// Looks at the cluster as it would be without a workload's hold.
    pub(crate) fn without_hold<T>(&mut self, index: usize, look: impl FnOnce(&Self) -> T) -> T {
        let account = self.works[index].account;
        self.post(index, -1);
        self.count_reserved(account);
        let seen = look(self);
        self.post(index, 1);
        self.count_reserved(account);
        seen
    }

    pub(crate) fn keep_hold(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let Some(hold) = &work.standing.hold else {
            return;
        };
        let (kind, deadline, guest) = (hold.kind, hold.deadline, work.spec.guest);
        let seats = self.entries[index].seats.clone();
        let pods = |set: usize| {
            seats
                .iter()
                .filter(|seat| seat.set == set)
                .map(|seat| u64::from(seat.pods))
                .sum::<u64>()
        };
        let as_asked = work
            .form
            .sets
            .iter()
            .zip(0..)
            .all(|(set, at)| pods(at) == u64::from(set.fewest));
        if work.line.is_none() || !as_asked {
            return self.drop_hold(index, Outcome::PreemptorGone, now);
        }
        if kind == HoldKind::Starving {
            return self.keep_starving_hold(index, now);
        }
        let victims = self.remaining_victims(index);
        let (will_fit, fits) = self.without_hold(index, |engine| {
            let want = Want {
                yields: false,
                ..engine.want(index, engine.claim(&engine.works[index], now), now)
            };
            let will_fit = want.claim.bound.is_none()
                && engine.has_room(&want, &seats, Horizon::Later)
                && engine.pod_rules_allow(&want, &seats, Horizon::Unheld);
            (will_fit, will_fit && engine.can_move_in(&want, &seats))
        });
        if !will_fit {
            let stuck = victims
                .iter()
                .any(|victim| self.entries[*victim].stay == Stay::Stuck);
            return self.drop_hold(
                index,
                if stuck {
                    Outcome::VictimStuck
                } else {
                    Outcome::RoomLost
                },
                now,
            );
        }
        if fits && victims.is_empty() && !guest {
            return self.start(index, &seats, now);
        }
        self.lines.serve_again(self.works[index].line);
        if deadline > now {
            return;
        }
        match self
            .hold_deadline(index, now)
            .filter(|_| !guest || !victims.is_empty())
        {
            Some(later) => self.edit(index, now, |standing| {
                standing
                    .hold
                    .iter_mut()
                    .for_each(|hold| hold.deadline = later)
            }),
            None if guest => {
                self.drop_hold(index, Outcome::FailedToBind, now);
                self.avoid(
                    index,
                    Vec::new(),
                    "it did not take the room that was freed for it".into(),
                    now,
                );
            }
            None if fits => self.start(index, &seats, now),
            None => self.drop_hold(index, Outcome::RoomLost, now),
        }
    }

    pub(crate) fn has_room(&self, want: &Want, seats: &Seats, horizon: Horizon) -> bool {
        let outlook = Outlook::at(horizon);
        seats.iter().all(|seat| {
            let set = &want.form.sets[seat.set];
            let fits = |(res, _): &(Res, Amount)| {
                self.free(want, seat.node, *res, &outlook) >= needed(want, seats, seat.node, *res)
            };
            self.allows(want, set, seat.node, &outlook) && set.requests.iter().all(fits)
        })
    }

    /// One whose own victims have left does not wait for others who hold room beside it.
    fn can_move_in(&self, want: &Want, seats: &Seats) -> bool {
        let account = &self.accounts[want.work.account];
        let [going, _] = self.going_beside(want.work);
        let running = account.staying() - account.held + going + want.claim.share;
        let under_limit = self
            .limits_on(want.work, &want.claim.share)
            .all(|(one, limit)| running[one] <= limit);
        let is_vacant = |node: usize, res: Res| {
            let cell = self.nodes[node].cell(res, &self.catalogue);
            cell.capacity - cell.used >= needed(want, seats, node, res)
        };
        let vacant = seats.iter().all(|seat| {
            want.form.sets[seat.set]
                .requests
                .iter()
                .all(|(res, _)| is_vacant(seat.node, *res))
        });
        let had_victims = want.work.standing.preemption.is_some();
        under_limit
            && vacant
            && (had_victims || self.has_room(want, seats, Horizon::Now))
            && self.pod_rules_allow(want, seats, Horizon::Present)
    }

    /// When all that a holder waits for should have left. `None` if nothing is leaving.
    pub(crate) fn hold_deadline(&self, index: usize, now: Time) -> Option<Time> {
        let (work, seats) = (&self.works[index], &self.entries[index].seats);
        let beside = seats
            .iter()
            .flat_map(|seat| &self.nodes[seat.node].tenants)
            .map(|tenant| tenant.work);
        let account = &self.accounts[work.account];
        let limited = account.limit.iter().any(Option::is_some) && !account.going.is_empty();
        let own = account
            .placed
            .iter()
            .copied()
            .take(if limited { usize::MAX } else { 0 });
        let leaving = beside.chain(own).chain(self.remaining_victims(index));
        let gone_by = leaving
            .filter(|other| self.entries[*other].stay == Stay::Leaving)
            .filter_map(|other| {
                let other = &self.works[other];
                let run = other.run()?;
                Some(match (&run.stop, &run.save) {
                    (Some(stop), _) => stop.deadline,
                    (None, Some(save)) => save.deadline + self.stop_allowance(other),
                    (None, None) => now + self.exit_allowance(other),
                })
            });
        let outside = seats.iter().flat_map(|seat| &self.nodes[seat.node].outside);
        let last = gone_by
            .chain(outside.filter_map(|key| self.outside.get(key)?.pod.gone_by))
            .max()
            .filter(|at| *at > now)?;
        Some(
            last + if work.spec.guest {
                self.settings.bind_deadline
            } else {
                Span::ZERO
            },
        )
    }

    /// From when a waiter that could stop the holder, were it running, may take its room instead.
    pub(crate) fn may_outrank_from(&self, want: &Want, holder: usize) -> Option<Time> {
        let preemption = self.works[holder].standing.preemption.as_ref();
        let last_stop = want.work.standing.last_stop.as_ref().map(|stop| &stop.why);
        let its_victim = matches!(last_stop, Some(StopCause::Preempted { preemption: id, .. }) if preemption.is_some_and(|one| one.id == *id));
        // Victims that have not stopped would be spared, and the room with them.
        let all_stopping = || {
            self.remaining_victims(holder)
                .iter()
                .all(|one| self.works[*one].run().is_some_and(|run| run.stop.is_some()))
        };
        (!its_victim
            && self.place_in_line(want.index, &want.claim)
                < self.place_in_line(holder, &self.holders_claim(holder)))
        .then_some(())?;
        match preemption {
            // A plan does not undo its own decisions.
            Some(preemption) if preemption.decided >= want.now => {
                Some(preemption.decided + Span(1))
            }
            _ => all_stopping().then_some(want.now),
        }
    }
}

fn needed(want: &Want, seats: &Seats, node: usize, res: Res) -> Amount {
    let here = seats.iter().filter(|seat| seat.node == node);
    here.map(|seat| want.form.sets[seat.set].requested(res) * Amount::from(seat.pods))
        .sum()
}

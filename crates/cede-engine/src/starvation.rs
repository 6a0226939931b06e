//! Later work may pass earlier work that does not fit, but not for ever.

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::model::{Dimension, Hold, HoldKind, Outcome, Span, Time, VictimRule};
use crate::placement::room::{Horizon, Outlook};
use crate::quota::{Claim, Usage};
use crate::state::changes::Change;
use crate::state::entry::{Seats, Stay};
use crate::state::timers::Timer;

impl Engine {
    /// Gives named nodes to the first waiter that has waited long and would fit once current Jobs
    /// end. A hold that has reached its deadline is planned again, and stays where it is only
    /// if those nodes are still the emptiest.
    pub(crate) fn hold_for_starving(&mut self, now: Time) {
        let timed = self
            .timers
            .get(&Timer::Starvation)
            .is_some_and(|at| at <= now);
        if !std::mem::take(&mut self.due.starvation) && !timed {
            return;
        }
        self.timers.set(Timer::Starvation, None);
        let hold = self
            .starving
            .and_then(|holder| self.works[holder].standing.hold.as_ref());
        let Some(after) = self
            .settings
            .hold_after
            .filter(|_| hold.is_none_or(|hold| hold.deadline <= now))
        else {
            return;
        };
        let chosen = self.first_starving(after, now);
        if let Some(holder) = self
            .starving
            .filter(|holder| chosen.as_ref().is_none_or(|(index, _)| index != holder))
        {
            self.drop_hold(holder, Outcome::RoomLost, now);
        }
        if let Some((index, seats)) = chosen {
            let hold = Hold {
                slots: self.slots(&seats),
                kind: HoldKind::Starving,
                deadline: now + after.max(Span::secs(1)),
            };
            self.edit(index, now, |standing| standing.hold = Some(hold));
        }
        self.advance(now);
    }

    fn first_starving(&mut self, after: Span, now: Time) -> Option<(usize, Seats)> {
        let (mut starving, mut next) = (Vec::new(), None);
        for (_, line) in self.lines.iter() {
            // Of a long queue, most have not waited long, and their line can tell.
            let due = line.plainly_waits_since().map(|since| since + after);
            if let Some(due) = due.filter(|due| *due > now && self.lines_take_turns()) {
                next = Some(next.map_or(due, |next: Time| next.min(due)));
                continue;
            }
            let waited = |index: &usize| self.waited(*index, now);
            let Some(eldest) = line
                .eldest()
                .filter(|work| self.entries[*work].stay != Stay::Freeing)
            else {
                continue;
            };
            if line.is_wary()
                && self
                    .headroom_for(eldest, &self.claim(&self.works[eldest], now), now)
                    .is_some()
            {
                continue;
            }
            match line
                .head()
                .into_iter()
                .chain([eldest])
                .find(|work| waited(work) >= after)
            {
                Some(index) if !self.works[index].spec.guest => {
                    let claim = self.claim(&self.works[index], now);
                    starving.extend(
                        claim
                            .bound
                            .is_none()
                            .then(|| (self.place_in_line(index, &claim), index)),
                    );
                }
                None if !line.blocked => {
                    next = next
                        .into_iter()
                        .chain([now + (after - waited(&eldest))])
                        .min()
                }
                _ => {}
            }
        }
        self.timers.set(Timer::Starvation, next);
        starving.sort_unstable();
        let mut hopeless = BTreeSet::new();
        let chosen = starving.iter().find_map(|(_, index)| {
            let work = &self.works[*index];
            let plain = !work.avoids_any_node() && self.reservations.is_empty();
            if plain && hopeless.contains(&work.form.id) {
                return None;
            }
            let want = self.want(*index, self.claim(work, now), now);
            let seats = self.place(&want, &Outlook::at(Horizon::JobsEnded));
            hopeless.extend(
                (seats.is_none() && plain && want.claim.largest_card.is_none())
                    .then_some(work.form.id),
            );
            Some((*index, seats?))
        });
        self.lines.some_starve_in_vain = chosen.is_none() && !starving.is_empty();
        chosen
    }

    pub(crate) fn keep_starving_hold(&mut self, index: usize, now: Time) {
        let want = self.want(index, self.claim(&self.works[index], now), now);
        let stands = self.settings.hold_after.is_some()
            && self.starving == Some(index)
            && want.claim.bound.is_none()
            && self.has_room(&want, &self.entries[index].seats, Horizon::JobsEnded);
        if !stands {
            self.drop_hold(index, Outcome::RoomLost, now);
        } else if self.works[index]
            .standing
            .hold
            .as_ref()
            .is_some_and(|hold| hold.deadline <= now)
        {
            self.due.starvation = true;
        }
    }

    /// Who may start in held room depends on where the holder stands with its own project.
    pub(crate) fn note_holders_place(&mut self, now: Time) {
        let Some(holder) = self.starving else { return };
        let claim = self.claim(&self.works[holder], now);
        let standing = (holder, claim.inside, claim.reserved);
        if self
            .lines
            .holder
            .replace(standing)
            .is_some_and(|known| known.0 == holder && known != standing)
        {
            self.entries[holder]
                .seats
                .iter()
                .for_each(|seat| self.changes.push(Change::Node(seat.node)));
            self.changes.freed = true;
        }
    }

    /// Only work ahead of the holder in line, or work that it may stop, starts in held room.
    pub(crate) fn yields_to_starving(&self, index: usize, claim: &Claim, now: Time) -> bool {
        let Some(holder) = self.starving.filter(|holder| *holder != index) else {
            return false;
        };
        let (work, held) = (&self.works[index], self.claim(&self.works[holder], now));
        if self.place_in_line(index, claim) < self.place_in_line(holder, &held) {
            return false;
        }
        let account = &self.accounts[work.account];
        let unprotected = account
            .spec
            .as_ref()
            .is_some_and(|project| project.protection == Default::default());
        let lower = work.priority() < self.works[holder].priority();
        let borrows = || {
            let usage = Usage {
                account,
                own: &claim.share,
                total: account.usage(work.priority().into()) + claim.share,
            };
            !claim.inside
                && (held.inside || lower)
                && usage.borrows(Some(Dimension::Gpus), !held.inside)
        };
        // A holder that its project's limit keeps back would lose its hold.
        let both = account.usage(i64::MIN) + held.share + claim.share;
        let under_limit = || {
            both.0
                .iter()
                .zip(account.limit)
                .all(|(used, limit)| limit.is_none_or(|most| *used <= most))
        };
        let may_stop = self.settings.victims == VictimRule::LeastCost
            && self.is_armed(holder, &held)
            && work.preemptible()
            // A service does not end, so the hold would be given up as hopeless.
            && work.spec.replica_of.is_none()
            && unprotected
            && if work.account == self.works[holder].account { lower && under_limit() } else { borrows() };
        !may_stop
    }
}

//! Which changes can give a waiting line a better answer than it has.

use super::answer::Answer;
use super::lines::Line;
use super::verdict::Verdict;
use crate::engine::Engine;
use crate::model::{Dimension, Time, VictimRule};
use crate::quota::Usage;
use crate::state::changes::Change;
use crate::state::entry::{Entry, Stay};
use crate::victims::Terms;
use crate::victims::reach::Reach;

impl Engine {
    /// Whether its project's usage has changed where the line stands with it.
    pub(super) fn stands_differently(&self, index: usize, now: Time) -> bool {
        let line = &self.lines[index];
        // Most projects bound a waiter only by their quota, and then the line itself knows enough.
        let account = &self.accounts[line.account()];
        let unlimited = account.limit.iter().all(Option::is_none);
        let unbounded = unlimited && !account.rations(Dimension::GpuMemory) && !account.spent;
        if unbounded && line.is_plain() && self.settings.victims == VictimRule::LeastCost {
            let own = line.form.share;
            let inside = Usage {
                account,
                own: &own,
                total: account.usage(line.priority().into()) + own,
            }
            .inside();
            match (&line.queued, &line.answer) {
                // One that has fallen back is put in its place when its turn comes.
                (Some(place), _) => return inside && place.borrows,
                (None, Some(answer)) if answer.claim.bound.is_none() => {
                    return (inside, account.displaced_by(own, line.priority()))
                        != (answer.claim.inside, answer.claim.displaces);
                }
                _ => {}
            }
        }
        let Some((head, answer)) = line.head().zip(line.answer.as_ref()) else {
            return true;
        };
        let baseline = self.settings.victims == VictimRule::NewestFirst && answer.claim.inside;
        let holds = self.entries[head].stay == Stay::Freeing;
        if holds {
            !unlimited
        } else {
            baseline || self.claim(&self.works[head], now) != answer.claim
        }
    }

    /// Whether any change that the line has not seen could give it a better answer.
    pub(super) fn is_touched(&self, line: &Line) -> bool {
        let Some(answer) = &line.answer else {
            return true;
        };
        self.changes.since(line.seen).is_none_or(|changes| {
            changes
                .iter()
                .any(|change| self.bears_on(change, line, answer))
        })
    }

    pub(super) fn bears_on(&self, change: &Change, line: &Line, answer: &Answer) -> bool {
        let Some(work) = line
            .head()
            .map(|head| &self.works[head])
            .filter(|work| work.standing.preemption.is_none())
        else {
            return false;
        };
        let may_stop = |priority: i64| {
            answer.terms.armed && (answer.terms.reclaims || priority < work.priority().into())
        };
        match *change {
            _ if answer.claim.hopeless => false,
            Change::Node(_)
                if line.form.has_pod_rules
                    || answer.claim.bound.is_some()
                    || answer.claim.over_limit_now =>
            {
                true
            }
            Change::Node(node) => {
                // Work may have gone idle since the terms were set.
                let reach = Reach::new(
                    self,
                    work,
                    Terms {
                        takes_idle: true,
                        ..answer.terms
                    },
                );
                answer.nodes.contains(&node) || reach.could_host(self, &work.form, node)
            }
            Change::Taken(node) => {
                matches!(answer.verdict, Verdict::Patient { .. }) && answer.nodes.contains(&node)
            }
            Change::Saved(other) => {
                let entry = &self.entries[other];
                !matches!(answer.verdict, Verdict::NoRoom | Verdict::Undecided)
                    && may_stop(entry.priority.into())
                    && if entry.account == work.account {
                        entry.priority < work.priority()
                    } else {
                        !self.is_plainly_inside(entry)
                    }
            }
            Change::Borrowing {
                account,
                priority,
                excess,
                largest,
            } => {
                // A borrower takes only work that is wholly above the quota.
                let needed =
                    answer
                        .claim
                        .share
                        .gpus()
                        .max(if answer.terms.reclaims { 1 } else { largest });
                account != work.account && may_stop(priority) && excess < needed
            }
        }
    }

    fn is_plainly_inside(&self, entry: &Entry) -> bool {
        let account = &self.accounts[entry.account];
        Usage {
            account,
            own: &entry.share,
            total: account.usage(entry.priority.into()),
        }
        .inside()
    }
}

//! Who may stand in line, and in what order.

use std::cmp::Reverse;

use crate::engine::Engine;
use crate::model::{
    Cause, Dimension, Reason, SYSTEM_PRIORITY, StopCause, Time, VictimRule, WorkloadId, listed,
};
use crate::quota::{Claim, Usage};
use crate::state::amounts::Share;
use crate::state::work::Work;

/// Work on its own reservation; then work inside its quota; then higher priority; then first
/// submitted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    unreserved: bool,
    pub borrows: bool,
    priority: Reverse<i32>,
    submitted: (Time, u64),
    id: WorkloadId,
}

/// Until it next starts, one that was stopped by reclaim stops nobody unless it is inside its
/// quota.
pub fn was_reclaimed(work: &Work) -> bool {
    matches!(
        work.standing.last_stop.as_ref().map(|stop| &stop.why),
        Some(StopCause::Preempted {
            cause: Cause::Quota,
            ..
        })
    )
}

impl Engine {
    pub(crate) fn place_in_line(&self, index: usize, claim: &Claim) -> Place {
        let work = &self.works[index];
        Place {
            unreserved: !claim.reserved,
            borrows: !claim.inside,
            priority: Reverse(work.priority()),
            submitted: (work.spec.submitted, work.spec.sequence),
            id: work.id().clone(),
        }
    }

    /// Whether it may stop work for priority or quota.
    pub(crate) fn is_armed(&self, index: usize, claim: &Claim) -> bool {
        let work = &self.works[index];
        self.settings.victims != VictimRule::Nobody
            && work.class.is_some_and(|class| class.preempts)
            && !work.spec.guest
            && (claim.inside || !was_reclaimed(work))
    }

    /// Why it is given no room until a person acts.
    pub(crate) fn ineligible(&self, work: &Work) -> Option<Reason> {
        let Work { spec, standing, .. } = work;
        let invalid = |fault: String| Some(Reason::InvalidWorkload { fault });
        if standing.parked {
            return Some(Reason::Parked {
                returns_when_busy: spec.replica_of.as_ref().is_some_and(|one| one.scalable),
            });
        } else if spec.suspended_by_owner {
            return Some(Reason::SuspendedByOwner);
        } else if spec.guest {
            return spec.fault.clone().and_then(invalid);
        }
        let account = &self.accounts[work.account];
        let Some(project) = &account.spec else {
            return Some(Reason::NoProject {
                project: spec.project.clone(),
                fault: account.fault.clone(),
            });
        };
        let class = || work.declared.class.clone().unwrap_or_default();
        let Some(value) = work.class.map(|class| class.value) else {
            return Some(Reason::UnknownPriorityClass { class: class() });
        };
        let max = project.max_priority.unwrap_or(SYSTEM_PRIORITY - 1);
        if value > max {
            return Some(Reason::PriorityNotAllowed {
                class: class(),
                value,
                project: spec.project.clone(),
                max,
            });
        }
        let missing: Vec<_> = project
            .submission
            .missing(&spec.declared)
            .into_iter()
            .map(|one| one.key())
            .collect();
        match &spec.fault {
            Some(fault) => invalid(fault.clone()),
            None if !missing.is_empty() => invalid(format!(
                "project {} requires it to declare {}.",
                spec.project,
                listed(&missing)
            )),
            None if work.form.pods() == 0 => {
                invalid("it asks for no pods; give it a parallelism of 1 or more.".into())
            }
            None => None,
        }
    }

    /// The first `count` of the workloads that wait and could start, in the order in which they are
    /// served.
    pub fn line(&self, count: usize, now: Time) -> Vec<WorkloadId> {
        let mut places = Vec::new();
        for (_, line) in self.lines.iter() {
            let Some(claim) = line.head().and_then(|head| self.claim_in_line(head, now)) else {
                continue;
            };
            places.extend(
                line.members
                    .iter()
                    .take(count)
                    .map(|(.., work)| self.place_in_line(*work, &claim)),
            );
        }
        if places.len() > count {
            places.select_nth_unstable(count);
            places.truncate(count);
        }
        places.sort_unstable();
        places.into_iter().map(|place| place.id).collect()
    }

    /// From 1.
    pub(crate) fn position(&self, index: usize, now: Time) -> Option<usize> {
        self.works[index].line?;
        let own = self.place_in_line(index, &self.claim_in_line(index, now)?);
        let ahead = self.lines.iter().filter_map(|(_, line)| {
            let claim = self.claim_in_line(line.head()?, now)?;
            Some(
                line.members
                    .iter()
                    .take_while(|(.., work)| self.place_in_line(*work, &claim) < own)
                    .count(),
            )
        });
        Some(1 + ahead.sum::<usize>())
    }

    /// As far as its place depends on it. `None` for a guest.
    pub(crate) fn claim_in_line(&self, index: usize, now: Time) -> Option<Claim> {
        let work = &self.works[index];
        (!work.spec.guest).then(|| match self.entries[index].stay.counts() {
            true => self.holders_claim(index),
            false => self.claim(work, now),
        })
    }

    /// Its hold must not cost it its place, whether that fills its reservation or leaves it unused.
    pub(crate) fn holders_claim(&self, index: usize) -> Claim {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        let (account, covered) = (
            &self.accounts[work.account],
            self.reserved_for(work).min(entry.share.gpus()),
        );
        let total = account.usage(entry.rank) - Share::only(Dimension::Gpus, covered);
        let inside = Usage {
            account,
            own: &entry.share,
            total,
        }
        .inside();
        Claim {
            inside,
            reserved: self.holds_reserved_room(index),
            ..Claim::default()
        }
    }
}

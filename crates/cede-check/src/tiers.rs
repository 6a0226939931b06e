//! Who may be a victim of whom, and in which order candidates open.

use std::collections::BTreeSet;

use cede_engine::{Cause, SYSTEM_PRIORITY, StopCause};

use crate::pass::{Moment, Pass};
use crate::placement::{GivenBack, plain_fit};
use crate::protections::own_shields;
use crate::quota::{self, Usage};
use crate::share::Share;
use crate::tracked::{Tracked, wanted};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Borrowed,
    Own,
    /// Borrowed and protected: it goes last.
    Overridden,
}

/// Candidates open in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub tier: Tier,
    pub priority: i32,
    pub own_project: bool,
}

#[derive(Clone, Copy)]
pub struct Waiter<'a> {
    pub work: &'a Tracked,
    pub inside_quota: bool,
}

impl Waiter<'_> {
    /// Why it may stop nobody.
    pub fn disarmed(self, pass: &Pass) -> Option<&'static str> {
        let last_stop = self.work.standing.last_stop.as_ref().map(|stop| &stop.why);
        if !pass
            .cluster
            .class_of(self.work)
            .is_some_and(|class| class.preempts)
        {
            Some("its class has preemptionPolicy: Never")
        } else if !self.inside_quota
            && matches!(
                last_stop,
                Some(StopCause::Preempted {
                    cause: Cause::Quota,
                    ..
                })
            )
        {
            Some("it was stopped by reclaim and would borrow again")
        } else {
            None
        }
    }

    /// The level at which it may stop `victim` for one of the `lacking` resources, while the
    /// workloads that `counts` accepts use the victim's quota.
    pub fn level(
        self,
        pass: &Pass,
        victim: &Tracked,
        lacking: &BTreeSet<&str>,
        counts: impl Fn(&Tracked) -> bool,
    ) -> Option<Level> {
        let priority = pass.cluster.priority(victim);
        let lower = priority < pass.cluster.priority(self.work);
        let own_project = victim.spec.project == self.work.spec.project;
        let waiter: Share = if own_project {
            quota::most_request(pass, self.work)
        } else {
            Share::default()
        };
        let usage = quota::usage(pass, victim, victim.share, |other| {
            other.id() != self.work.id() && counts(other)
        })?;
        let usage: Usage = usage.with(waiter + quota::reserved(pass, victim, &counts));
        let mut wanted = lacking.iter().filter(|resource| victim.requests(resource));
        let tier = match (own_project, self.inside_quota, lower) {
            (true, _, true) if wanted.any(|resource| usage.borrows(resource)) => Tier::Borrowed,
            (true, _, true) => Tier::Own,
            (false, true, _) if wanted.any(|resource| usage.borrows(resource)) => Tier::Borrowed,
            (false, false, true) if wanted.any(|resource| usage.wholly_borrows(resource)) => {
                Tier::Borrowed
            }
            _ => return None,
        };
        Some(Level {
            tier,
            priority,
            own_project,
        })
    }

    /// Unprotected Jobs below that level which plainly may all be stopped and make room, if there
    /// are any. `moment` says which decisions have already chosen their victims.
    pub fn plain_victims<'a>(
        self,
        pass: &Pass<'a>,
        moment: Moment,
        below: Option<Level>,
    ) -> Option<Vec<&'a Tracked>> {
        let work = pass.cluster.work.get(self.work.id())?;
        let untouched = |other: &Tracked| {
            pass.has_room_at(other, Moment::START) && !pass.is_going_at(other, moment)
        };
        let mut candidates: Vec<_> = pass
            .cluster
            .placed()
            .filter(|c| untouched(c) && is_plain_candidate(pass, c))
            .collect();
        candidates.sort_by_key(|candidate| pass.cluster.priority(candidate));
        let mut chosen: GivenBack = Vec::new();
        let mut gone = BTreeSet::new();
        for candidate in candidates {
            let lacking = lacking_where(pass, work, candidate);
            let counts = |other: &Tracked| untouched(other) && !gone.contains(other.id());
            let level = self.level(pass, candidate, &lacking, counts);
            if !lacking.is_empty()
                && level.is_some_and(|level| below.is_none_or(|below| level < below))
            {
                chosen.push((candidate, &candidate.occupied));
                gone.insert(candidate.id());
            }
        }
        let nodes = plain_fit(pass, work, &chosen)?;
        let victims = chosen
            .into_iter()
            .filter(|(_, slots)| slots.iter().any(|slot| nodes.contains(&&*slot.node)));
        Some(victims.map(|(victim, _)| victim).collect())
    }
}

/// Why nobody may ever stop it.
pub fn untouchable(pass: &Pass, work: &Tracked) -> Option<&'static str> {
    // One with no pods yet loses its run in the plan that stops it.
    match work.run().or(pass.was(work).run.as_ref()) {
        None => Some("does not run"),
        Some(run) if !run.preemptible => Some("is not preemptible"),
        Some(run) if run.priority >= SYSTEM_PRIORITY => Some("is system-critical"),
        _ if work.spec.fault.is_some() => Some("cannot be read"),
        _ if !pass.cluster.projects.contains_key(&work.spec.project) => Some("has no project"),
        _ => None,
    }
}

fn is_plain_candidate(pass: &Pass, work: &Tracked) -> bool {
    untouchable(pass, work).is_none()
        && work.run().is_some_and(|run| run.started.is_some())
        && pass
            .cluster
            .standing_reservations(pass.now)
            .all(|reserved| reserved.spec.project != work.spec.project)
        && work.spec.replica_of.is_none()
        && work.spec.pod_sets.iter().all(|set| set.budgets.is_empty())
        && pass.grants.iter().all(|grant| grant.work.id() != work.id())
        && own_shields(pass, work).is_empty()
}

/// The resources of which a node of the candidate's has too little for even one of the waiter's
/// pods, whatever is held there or has just started.
fn lacking_where<'a>(pass: &Pass, waiter: &'a Tracked, candidate: &Tracked) -> BTreeSet<&'a str> {
    let short = |(resource, amount): &(&str, i128)| {
        candidate
            .occupied
            .iter()
            .all(|slot| pass.left_in_the_end(&slot.node, resource, Moment::START) < *amount)
    };
    let requests = waiter
        .spec
        .pod_sets
        .iter()
        .flat_map(|set| wanted(&set.shape));
    requests
        .filter(short)
        .map(|(resource, _)| resource)
        .filter(|resource| candidate.requests(resource))
        .collect()
}

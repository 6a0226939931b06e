//! Who may be a victim of whom, and in which order candidates open.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Dimension, SYSTEM_PRIORITY, Slot};

use crate::accounts::Account;
use crate::cluster::Cluster;
use crate::placement::{Room, When};
use crate::protections::own_shields;
use crate::quota::Usage;
use crate::state::{Gone, State};
use crate::tracked::{Tracked, wanted};
use crate::waiter::Waiter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Borrowed,
    /// Borrowed outside a tenant whose quota the waiter would pass, inside a nearer one as it is.
    BorrowedAfar,
    Own,
    /// Work that is borrowed and protected goes last.
    Overridden,
}

/// Candidates open in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub tier: Tier,
    pub priority: i32,
    pub own_project: bool,
}

impl Level {
    pub const fn lowest(tier: Tier) -> Self {
        Self {
            tier,
            priority: i32::MIN,
            own_project: false,
        }
    }
}

impl<'a> Waiter<'a> {
    pub fn has_priority_over(&self, state: &State, other: &Tracked) -> bool {
        let cluster = state.cluster;
        cluster.priority(other) < cluster.priority(self.work) && !self.is_chastened(state)
    }

    /// Another project, and the tenants above it that the waiter is not in.
    pub fn accounts_apart(
        &self,
        state: &State<'a>,
        project: &str,
    ) -> impl Iterator<Item = &'a Account> + use<'a> {
        let (own, path) = (
            &self.work.spec.project,
            state.cluster.accounts.path(project),
        );
        path.take_while(|account| !account.has(own))
    }

    /// The tier in which the waiter takes back what a project borrows, if it is inside a quota that
    /// the project has no part in.
    pub fn reclaims(&self, state: &State, project: &str) -> Option<Tier> {
        let path = state.cluster.accounts.path(&self.work.spec.project);
        let apart = path.take_while(|account| !account.has(project)).count();
        match &self.inside.0[..apart] {
            [.., true] => Some(Tier::Borrowed),
            nearer => nearer.contains(&true).then_some(Tier::BorrowedAfar),
        }
    }

    /// The level at which the waiter may stop `victim` for one of the `lacking` resources, once
    /// the victims in `earlier` have gone.
    pub fn level(
        &self,
        state: &State<'a>,
        victim: &Tracked,
        lacking: &BTreeSet<&str>,
        earlier: &[&Tracked],
    ) -> Option<Level> {
        let priority = state.cluster.priority(victim);
        let project = &victim.spec.project;
        let (own_project, reclaims) = (
            *project == self.work.spec.project,
            self.reclaims(state, project),
        );
        if reclaims.is_none() && !self.has_priority_over(state, victim) {
            return None;
        }
        let usage = |account: &'a Account| {
            let mut others = state.filled_or_reserved(account, priority.into());
            others.remove(&victim.load);
            for other in earlier.iter().filter(|other| other.id() != victim.id()) {
                if account.has(&other.spec.project) && state.rank(other) >= priority.into() {
                    others.remove(&other.load);
                }
            }
            if own_project {
                others.add(&self.load);
            }
            let assured = state.assured_below(account, priority.into());
            Usage::new(account, &victim.load, &others, &assured)
        };
        let mut usages = vec![usage(state.cluster.accounts.path(project).next()?)];
        usages.extend(self.accounts_apart(state, project).skip(1).map(usage));
        let wholly = !own_project && reclaims.is_none();
        let borrows = |resource: &&str| {
            let borrows_at = |usage: &Usage| usage.borrows(Dimension::of(resource), wholly);
            victim.requests(resource) && usages.iter().all(borrows_at)
        };
        let tier = if lacking.iter().any(borrows) {
            reclaims.unwrap_or(Tier::Borrowed)
        } else if own_project {
            Tier::Own
        } else {
            return None;
        };
        Some(Level {
            tier,
            priority,
            own_project,
        })
    }

    /// The candidates below that level which plainly may all be stopped and make room, if
    /// there are any. `candidates` go from the lowest priority up.
    pub fn plain_victims(
        &self,
        state: &'a State<'a>,
        candidates: &[&'a Tracked],
        below: Option<Level>,
    ) -> Option<Vec<&'a Tracked>> {
        let waiter = self.on_cards_inside_quota().wary();
        let room = Room::new(state, &waiter, When::Later);
        let asked = self.work.spec.pod_sets.iter();
        let asked: Vec<_> = asked.flat_map(|set| wanted(&set.shape)).collect();
        let everything = asked.iter().map(|(resource, _)| *resource).collect();
        // Victims bear on one another only beneath the same topmost account.
        let mut by_tree: BTreeMap<_, Vec<&Tracked>> = BTreeMap::new();
        let priority = state.cluster.priority(self.work);
        let is_entitled = self.is_entitled(state.cluster);
        let is_in_reach = |one: &&&Tracked| is_entitled || state.cluster.priority(one) < priority;
        for candidate in candidates.iter().take_while(is_in_reach) {
            let top = state.cluster.accounts.path(&candidate.spec.project).last();
            let chosen = by_tree.entry(top.map(|account| &account.id)).or_default();
            let opens = |lacking: &BTreeSet<&str>| {
                let level = self.level(state, candidate, lacking, chosen);
                level.is_some_and(|level| below.is_none_or(|below| level < below))
            };
            if !opens(&everything) {
                continue;
            }
            // A resource is lacking if no node of the candidate's has enough for one pod.
            let lacking = asked.iter().filter(|(resource, amount)| {
                let is_short = |slot: &Slot| room.free(&slot.node, resource) < *amount;
                candidate.requests(resource) && candidate.occupied.iter().all(is_short)
            });
            let lacking: BTreeSet<_> = lacking.map(|(resource, _)| *resource).collect();
            if !lacking.is_empty() && opens(&lacking) {
                chosen.push(candidate);
            }
        }
        let mut chosen: Vec<_> = by_tree.into_values().flatten().collect();
        let gone: Gone = chosen.iter().map(|victim| victim.id()).collect();
        let slots = room.without(&gone).plain_fit()?;
        let is_used = |taken: &Slot| slots.iter().any(|slot| slot.node == taken.node);
        chosen.retain(|victim| victim.occupied.iter().any(is_used));
        Some(chosen)
    }
}

/// Whether nothing could stop the workload, were it running.
pub fn is_fixed(cluster: &Cluster, work: &Tracked) -> bool {
    !work.preemptible()
        || cluster.priority(work) >= SYSTEM_PRIORITY
        || work.spec.guest
        || work.spec.fault.is_some()
        || !cluster.projects.contains_key(&work.spec.project)
}

/// Why nobody may stop the workload.
pub fn untouchable(state: &State, work: &Tracked) -> Option<&'static str> {
    match work.run() {
        None => Some("does not run"),
        Some(_) if is_fixed(state.cluster, work) => Some("is never a victim"),
        Some(run) if run.admitted >= state.now && work.presence.pods.is_empty() => {
            Some("has a start that no driver has heard of")
        }
        Some(_) => None,
    }
}

/// The running Jobs that no protection or reservation bears on, from the lowest priority up.
pub fn plain_candidates<'a>(state: &State<'a>) -> Vec<&'a Tracked> {
    let is_plain = |work: &&Tracked| {
        let mut reservations = state.cluster.standing_reservations(state.now);
        state.stays(work)
            && untouchable(state, work).is_none()
            && work.run().is_some_and(|run| run.started.is_some())
            && !reservations.any(|reserved| reserved.admits(work))
            && work.spec.replica_of.is_none()
            && work.spec.pod_sets.iter().all(|set| set.budgets.is_empty())
            && own_shields(state, work).is_empty()
    };
    let mut candidates: Vec<_> = state.cluster.placed().filter(is_plain).collect();
    candidates.sort_by_key(|candidate| state.cluster.priority(candidate));
    candidates
}

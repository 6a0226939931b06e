//! Who may be a victim of whom, and in which order candidates open.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Dimension, SYSTEM_PRIORITY, Slot};

use crate::cluster::Cluster;
use crate::placement::{Room, When};
use crate::protections::own_shields;
use crate::quota::Usage;
use crate::share::Share;
use crate::state::{Gone, State};
use crate::tracked::{Tracked, wanted};
use crate::waiter::Waiter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Borrowed,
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
        let lower = priority < state.cluster.priority(self.work);
        let own_project = victim.spec.project == self.work.spec.project;
        if !lower && (own_project || !self.inside) {
            return None;
        }
        let project = state.cluster.projects.get(&victim.spec.project)?;
        let gone = earlier.iter().filter(|other| {
            other.id() != victim.id()
                && other.spec.project == project.name
                && state.rank(other) >= priority.into()
        });
        let gone: Share = gone.map(|other| other.share).sum();
        let mut others = state.filled_or_reserved(project, priority.into()) - victim.share - gone;
        if own_project {
            others = others + self.share;
        }
        let usage = Usage {
            project,
            own: victim.share,
            others,
        };
        let wholly = !own_project && !self.inside;
        let borrows = |resource: &&str| {
            victim.requests(resource) && usage.borrows(Dimension::of(resource), wholly)
        };
        let tier = if lacking.iter().any(borrows) {
            Tier::Borrowed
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
        let waiter = self.on_cards_inside_quota();
        let room = Room::new(state, &waiter, When::Later);
        let asked = self.work.spec.pod_sets.iter();
        let asked: Vec<_> = asked.flat_map(|set| wanted(&set.shape)).collect();
        let everything = asked.iter().map(|(resource, _)| *resource).collect();
        let mut by_project: BTreeMap<&str, Vec<&Tracked>> = BTreeMap::new();
        let priority = state.cluster.priority(self.work);
        let is_in_reach = |one: &&&Tracked| self.inside || state.cluster.priority(one) < priority;
        for candidate in candidates.iter().take_while(is_in_reach) {
            let chosen = by_project.entry(&candidate.spec.project).or_default();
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
        let mut chosen: Vec<_> = by_project.into_values().flatten().collect();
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

//! What each node is used for, as far as an autoscaler must care.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Engine, ReservationPhase, Slot, Time, WorkloadId};

use super::fence::KeptFor;
use crate::driver::tickets::Ticket;
use crate::translate::Groups;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// A gang runs there.
    Run,
    Hold,
    /// A pod of cede's is about to be bound there.
    Start,
}

/// Each setter adds to `changed` the nodes whose use is different.
#[derive(Default)]
pub(super) struct Uses {
    by_workload: BTreeMap<WorkloadId, BTreeSet<(String, Use)>>,
    users: Groups<(String, Use), WorkloadId>,
    /// The nodes with reserved room, each with the first project whose window is open there.
    reserved: BTreeMap<String, Option<String>>,
    /// The nodes that are set aside, or being cleared for maintenance.
    shut: BTreeSet<String>,
}

fn uses_of(id: &WorkloadId, ticket: &Ticket, engine: &Engine) -> BTreeSet<(String, Use)> {
    let (standing, mut uses) = (&ticket.standing, BTreeSet::new());
    let mut add =
        |slots: &[Slot], how| uses.extend(slots.iter().map(|slot| (slot.node.clone(), how)));
    if let Some(hold) = &standing.hold {
        add(&hold.slots, Use::Hold);
    }
    // One replica of a service loses nothing by being moved.
    let workload = engine.workload(id);
    let is_gang = workload.is_some_and(|one| one.replica_of.is_none() || one.pod_sets.len() > 1);
    if is_gang && let Some(run) = &standing.run {
        add(&run.slots, Use::Run);
    }
    let slots = standing.slots();
    if ticket.bound_pods < slots.iter().map(|slot| slot.pods as usize).sum() {
        add(slots, Use::Start);
    }
    uses
}

impl Uses {
    pub fn set_workload(
        &mut self,
        id: &WorkloadId,
        ticket: Option<&Ticket>,
        engine: &Engine,
        changed: &mut BTreeSet<String>,
    ) {
        let live = ticket.filter(|ticket| ticket.live);
        let new = live
            .map(|ticket| uses_of(id, ticket, engine))
            .unwrap_or_default();
        let old = self.by_workload.remove(id).unwrap_or_default();
        for ended in old.difference(&new) {
            self.users.remove(ended, id);
            changed.insert(ended.0.clone());
        }
        for begun in new.difference(&old) {
            self.users.insert(begun.clone(), id.clone());
            changed.insert(begun.0.clone());
        }
        if !new.is_empty() {
            self.by_workload.insert(id.clone(), new);
        }
    }

    /// Windows open and close with no event, so these are read whole.
    pub fn set_windows(&mut self, engine: &Engine, now: Time, changed: &mut BTreeSet<String>) {
        let mut shut = engine.set_aside_nodes(now);
        let mut reserved: BTreeMap<String, Option<String>> = BTreeMap::new();
        for reservation in engine.reservations(now) {
            let (phase, nodes) = (reservation.phase, reservation.room.into_keys());
            let is_open = matches!(phase, ReservationPhase::Clearing | ReservationPhase::Active);
            // A booking for maintenance is no project's, and has no use for its nodes.
            if reservation.project.is_empty() {
                if phase == ReservationPhase::Clearing {
                    shut.extend(nodes);
                }
            } else if is_open || phase == ReservationPhase::Upcoming {
                for node in nodes {
                    let project = reserved.entry(node).or_default();
                    if is_open && project.is_none() {
                        *project = Some(reservation.project.clone());
                    }
                }
            }
        }
        changed.extend(shut.symmetric_difference(&self.shut).cloned());
        let nodes = reserved.keys().chain(self.reserved.keys());
        changed.extend(
            nodes
                .filter(|node| reserved.get(*node) != self.reserved.get(*node))
                .cloned(),
        );
        (self.reserved, self.shut) = (reserved, shut);
    }

    fn last_user(&self, node: &str, how: Use) -> Option<&WorkloadId> {
        self.users.get(&(node.into(), how)).next_back()
    }

    pub fn is_kept(&self, node: &str) -> bool {
        let is_used = |how| self.last_user(node, how).is_some();
        self.reserved.contains_key(node) || is_used(Use::Run) || is_used(Use::Hold)
    }

    pub fn is_starting(&self, node: &str) -> bool {
        self.last_user(node, Use::Start).is_some()
    }

    /// `None` if its free room is for everyone.
    pub fn kept_for(&self, node: &str) -> Option<KeptFor> {
        if self.shut.contains(node) {
            return Some(KeptFor::Nobody);
        }
        match self.last_user(node, Use::Hold) {
            Some(holder) => Some(KeptFor::Workload(holder.clone())),
            None => self.reserved.get(node)?.clone().map(KeptFor::Project),
        }
    }
}

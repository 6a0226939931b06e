//! Nodes booked for maintenance: who is kept off them, and who is stopped in time for the window.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::engine::Engine;
use crate::model::{
    Cause, Reservation, ReservationPhase, ReservationView, StopCause, Time, VictimRule, WorkloadId,
    listed,
};
use crate::state::amounts::narrow;
use crate::state::entry::Stay;
use crate::state::work::Work;

/// It is never refused and its nodes are as written, so nothing is stored for it beside its spec.
#[derive(Debug, PartialEq, Eq)]
pub struct Maintenance {
    pub spec: Reservation,
    pub nodes: BTreeSet<String>,
}

impl Maintenance {
    /// `None` for a reservation of GPUs.
    pub fn of(spec: &Reservation) -> Option<Self> {
        let nodes = spec.maintained_nodes()?.iter().cloned().collect();
        Some(Self {
            spec: spec.clone(),
            nodes,
        })
    }

    pub fn is_over(&self, at: Time) -> bool {
        self.spec.end.is_some_and(|end| end <= at)
    }

    pub fn is_open(&self, at: Time) -> bool {
        self.spec.start <= at && !self.is_over(at)
    }

    /// Whether its window meets what is left of a reservation's.
    pub fn overlaps(&self, reservation: &Reservation, now: Time) -> bool {
        !self.is_over(reservation.start.max(now))
            && reservation.end.is_none_or(|end| self.spec.start < end)
    }

    /// What its victims' records name as their preemptor. It has two parts, so it is no workload's
    /// and no project's.
    fn id(&self) -> WorkloadId {
        format!("maintenance/{}", self.spec.name).as_str().into()
    }

    /// A DaemonSet's pod has nowhere else to go, and a drain leaves it too.
    fn admits(&self, work: &Work) -> bool {
        let is_daemon = work
            .id()
            .parts()
            .is_some_and(|(_, kind, _)| kind == "daemonset");
        is_daemon || self.spec.lets_in(work.id())
    }

    fn is_used_by(&self, work: &Work) -> bool {
        work.standing
            .slots()
            .iter()
            .any(|slot| self.nodes.contains(&slot.node))
    }
}

impl Engine {
    /// Adds, replaces or removes the maintenance of this name.
    pub(crate) fn set_maintenance(&mut self, name: &str, maintenance: Option<Maintenance>) {
        if self.maintenance.get(name).map(Arc::as_ref) == maintenance.as_ref() {
            return;
        }
        match maintenance {
            Some(maintenance) => self.maintenance.insert(name.into(), Arc::new(maintenance)),
            None => self.maintenance.remove(name),
        };
        self.due.works.extend(self.by_id.values());
        self.reconsider_everything();
    }

    /// The maintenance that is booked on a node and is not over.
    pub(crate) fn maintenance_on(
        &self,
        node: usize,
        at: Time,
    ) -> impl Iterator<Item = &Maintenance> {
        let name = &self.nodes[node].spec.name;
        self.maintenance
            .values()
            .map(Arc::as_ref)
            .filter(move |one| one.nodes.contains(name) && !one.is_over(at))
    }

    /// The maintenance that takes a node during what is left of a reservation's window.
    pub(crate) fn maintenance_during<'a>(
        &'a self,
        reservation: &'a Reservation,
        node: usize,
        now: Time,
    ) -> impl Iterator<Item = &'a Maintenance> {
        self.maintenance_on(node, now)
            .filter(move |maintenance| maintenance.overlaps(reservation, now))
    }

    /// From then on the workload would have to be stopped as soon as it started on the nodes.
    fn clears_from(&self, maintenance: &Maintenance, work: &Work) -> Time {
        maintenance.spec.start - self.exit_allowance(work)
    }

    /// Work that could not be stopped in time is kept off from the moment of booking.
    fn keeps_off(&self, maintenance: &Maintenance, work: &Work, now: Time) -> bool {
        let can_be_stopped = self.may_be_cleared(work) && !work.spec.guest;
        let is_due = !can_be_stopped || now >= self.clears_from(maintenance, work);
        is_due && !maintenance.is_over(now) && !maintenance.admits(work)
    }

    /// Works out which nodes a workload is kept off just now.
    pub(crate) fn heed_maintenance(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        let kept_off: Vec<_> = self
            .maintenance
            .values()
            .filter(|one| self.keeps_off(one, work, now))
            .cloned()
            .collect();
        if kept_off.len() == work.kept_off.len()
            && kept_off
                .iter()
                .zip(&work.kept_off)
                .all(|(a, b)| Arc::ptr_eq(a, b))
        {
            return;
        }
        self.works[index].kept_off = kept_off;
        self.due.growth |= self.due.growing.contains(&index);
        self.due.starvation = true;
        self.requeue(index, now);
    }

    /// The times at which maintenance begins or ceases to bear on a workload.
    pub(crate) fn maintenance_times(&self, work: &Work) -> impl Iterator<Item = Option<Time>> {
        self.maintenance
            .values()
            .flat_map(move |one| [Some(self.clears_from(one, work)), one.spec.end])
    }

    /// The maintenance that needs a run to leave by now.
    fn maintenance_against<'a>(
        &self,
        work: &'a Work,
        now: Time,
    ) -> impl Iterator<Item = &'a Arc<Maintenance>> {
        work.kept_off
            .iter()
            .filter(move |one| one.is_used_by(work) && now >= self.clears_from(one, work))
    }

    /// Stops a run on booked nodes, one save-and-stop deadline before the window.
    pub(crate) fn leave_for_maintenance(&mut self, index: usize, now: Time) {
        let Some(by) = self
            .maintenance_against(&self.works[index], now)
            .next()
            .map(|one| one.id())
        else {
            return;
        };
        if self.entries[index].stoppable && self.settings.victims != VictimRule::Nobody {
            self.order_out(index, by, Cause::Reservation, now);
        }
    }

    /// Whether the maintenance for which a run was ordered out still needs it to leave.
    pub(crate) fn is_in_the_way_of_maintenance(
        &self,
        index: usize,
        by: &WorkloadId,
        now: Time,
    ) -> bool {
        self.maintenance_against(&self.works[index], now)
            .any(|one| one.id() == *by)
    }

    pub(crate) fn maintenance_view(&self, maintenance: &Maintenance, now: Time) -> ReservationView {
        let Maintenance { spec, nodes } = maintenance;
        let (mut room, mut missing) = (BTreeMap::new(), Vec::new());
        let (mut unstoppable, mut is_clearing) = (BTreeSet::new(), false);
        for name in nodes.iter().filter(|_| !maintenance.is_over(now)) {
            let Some(node) = self
                .nodes
                .find(name)
                .map(|node| &self.nodes[node])
                .filter(|node| node.exists)
            else {
                missing.push(name);
                continue;
            };
            room.insert(name.clone(), narrow(node.installed_gpus()));
            unstoppable.extend(
                node.outside
                    .iter()
                    .filter(|key| self.outside_gpus(key) > 0)
                    .cloned(),
            );
            for tenant in &node.tenants {
                let work = &self.works[tenant.work];
                let Some(run) = work.run().filter(|_| !maintenance.admits(work)) else {
                    continue;
                };
                is_clearing |= matches!(&run.leave, Some(StopCause::Preempted { by, .. }) if *by == maintenance.id());
                let stays = match self.entries[tenant.work].stay {
                    Stay::Staying => {
                        !self.may_be_cleared(work) || self.settings.victims == VictimRule::Nobody
                    }
                    stay => stay == Stay::Stuck,
                };
                if stays {
                    unstoppable.insert(work.id().to_string());
                }
            }
        }
        let phase = if maintenance.is_over(now) {
            ReservationPhase::Ended
        } else if maintenance.is_open(now) {
            ReservationPhase::Active
        } else if is_clearing {
            ReservationPhase::Clearing
        } else {
            ReservationPhase::Upcoming
        };
        let mut faults = Vec::new();
        if !unstoppable.is_empty() {
            let work = listed(&Vec::from_iter(unstoppable));
            faults.push(format!(
                "work that cannot be stopped ({work}) is on its nodes; end that work, or drain them"
            ));
        }
        if !missing.is_empty() {
            faults.push(format!("the cluster has no node {}", listed(&missing)));
        }
        ReservationView {
            name: spec.name.clone(),
            project: String::new(),
            phase,
            gpus: room.values().fold(0, |sum, gpus| gpus.saturating_add(sum)),
            start: spec.start,
            end: spec.end,
            room,
            used: 0,
            shortfall: 0,
            message: (!faults.is_empty()).then(|| faults.join("; ")),
        }
    }
}

//! Who counts each claim: one of the workloads that name it, or else an outside pod.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{
    Event, Fact, HoldKind, OutsidePod, PodShape, Resources, Slot, Span, Standing, StopCause, Time,
    WorkloadId, is_gpu,
};

use super::guards::Guard;
use super::{Asked, Claim, Devices, Outcome};
use crate::translate::changes::Regrouped;
use crate::translate::pod::Pod;
use crate::translate::{Cluster, Key, Unit};

/// How long after its last pod's end a claim should have been deallocated.
const DEALLOCATION: Span = Span::secs(30);

/// What a workload makes of its pods' claims.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Claiming {
    /// Every claim and template that its pods name or have.
    pub(in crate::translate) read: BTreeSet<Key>,
    /// The claims for GPUs that other workloads may name too, each with a pod set that names it.
    pub(in crate::translate) shared: BTreeMap<Key, usize>,
    /// The claims whose allocated devices are in its requests.
    pub(in crate::translate) counted: BTreeSet<Key>,
    /// By pod set, the devices that would do for any of its pods. They are in its requests, unless
    /// it is among the values of `apart_from`.
    pub(in crate::translate) chosen: BTreeMap<usize, Resources>,
    /// By each pod set that stands only for devices, the set of the pods that have them.
    pub apart_from: BTreeMap<usize, usize>,
    /// Of each pod set whose pods have yet to get their devices.
    pub(in crate::translate) asked: Vec<Asked>,
    /// What a pod has that is more than its run was admitted for.
    pub(in crate::translate) overrun: Option<Outcome>,
    /// By name, its gated pods whose claims cannot be evaluated, each with why.
    pub(in crate::translate) kept_at_gate: BTreeMap<String, String>,
    pub(in crate::translate) has_choices: bool,
    /// Something other than a shared claim keeps it from starting.
    pub(in crate::translate) is_blocked: bool,
    /// Why a claim of its passes uncounted.
    pub warning: Option<String>,
}

/// What bears on claims of all that the engine has decided about a workload.
#[derive(Default, PartialEq, Eq)]
pub(super) struct Decided {
    /// Of its run, or of the room that is being freed for it.
    slots: Vec<Slot>,
    /// When its run was admitted.
    admitted: Option<Time>,
    /// Of its run.
    guard: Option<Guard>,
    /// It has been ordered out, and may still be saving.
    is_to_leave: bool,
    is_stopping: bool,
    is_preempted: bool,
    is_parked: bool,
}

impl Decided {
    fn of(standing: &Standing) -> Self {
        let (run, hold) = (standing.run.as_ref(), standing.hold.as_ref());
        let freeing = hold.filter(|hold| hold.kind == HoldKind::Freeing);
        let slots = (run.map(|run| &run.slots)).or(freeing.map(|hold| &hold.slots));
        let stop = run.and_then(|run| run.stop.as_ref());
        let is_for_room = |why: &StopCause| matches!(why, StopCause::Preempted { .. });
        Self {
            slots: slots.cloned().unwrap_or_default(),
            admitted: run.map(|run| run.admitted),
            guard: run.map(|run| Guard::new(run.preemptible, run.priority)),
            is_to_leave: run.is_some_and(|run| run.leave.is_some()),
            is_stopping: stop.is_some(),
            is_preempted: stop.is_some_and(|stop| is_for_room(&stop.why) || stop.why.is_move()),
            is_parked: standing.parked,
        }
    }

    const fn runs(&self) -> bool {
        self.admitted.is_some()
    }

    pub(super) const fn stays(&self) -> bool {
        self.runs() && !self.is_stopping
    }

    /// Whether its room is where the claim's devices are, if the claim has any yet.
    fn has_room_for(&self, claim: &Claim) -> bool {
        let allocation = claim.allocation.as_ref();
        allocation.is_none_or(|one| self.slots.iter().any(|slot| slot.node == one.node))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) struct Holder {
    /// `None` if it is no workload of cede's.
    pub workload: Option<WorkloadId>,
    /// Where others may join it. `None` until it starts, and once it is to stop.
    pub node: Option<String>,
    /// The sharers that are better protected. They do not join it, since they would stop with it.
    pub outranked_by: BTreeSet<WorkloadId>,
}

impl Devices {
    /// The room that the engine has given to one pod set.
    pub fn slots_given(&self, id: &WorkloadId, set: usize) -> impl Iterator<Item = &Slot> {
        let slots = self.decided.get(id).into_iter().flat_map(|one| &one.slots);
        slots.filter(move |slot| slot.set == set)
    }

    pub fn runs(&self, id: &WorkloadId) -> bool {
        self.decided.get(id).is_some_and(Decided::runs)
    }

    pub fn is_stopping(&self, id: &WorkloadId) -> bool {
        self.decided.get(id).is_some_and(|one| one.is_stopping)
    }

    pub fn last_chosen(&self, id: &WorkloadId, set: usize) -> Option<&Resources> {
        self.claimers.get(id)?.chosen.get(&set)
    }

    /// Lists a workload as it now is. `None` is one that is gone, or claims nothing.
    pub fn set_claimer(&mut self, id: &WorkloadId, claiming: Option<&Claiming>) {
        let old = self.claimers.remove(id);
        self.is_taken_stale |= old.is_some() || claiming.is_some();
        for claim in old.into_iter().flat_map(|old| old.read) {
            self.readers.remove(&claim, id);
            self.stale.insert(claim);
        }
        self.choosers.remove(id);
        let Some(claiming) = claiming else {
            self.decided.remove(id);
            self.admissions.remove(id);
            return;
        };
        for claim in &claiming.read {
            self.readers.insert(claim.clone(), id.clone());
            self.stale.insert(claim.clone());
        }
        if claiming.overrun.is_some() {
            self.overrunning.insert(id.clone());
        }
        if claiming.has_choices {
            self.choosers.insert(id.clone());
        }
        self.claimers.insert(id.clone(), claiming.clone());
        self.note_admission(id);
    }
}

impl Cluster {
    /// Says what time it is, since no object says when a claim's last pod went.
    pub(crate) const fn set_time(&mut self, now: Time) {
        self.devices.now = now;
    }

    /// Says what the engine has decided about a workload, which may be one that is yet to be
    /// grouped. A workload that has been given room keeps to the devices for which it was.
    pub(crate) fn note_standing(&mut self, id: &WorkloadId, standing: &Standing) {
        if self.units.contains_key(id) && !self.devices.claimers.contains_key(id) {
            return;
        }
        let decided = Decided::of(standing);
        let known = self.devices.decided.get(id);
        if known == Some(&decided) {
            return;
        } else if known.and_then(|known| known.admitted) != decided.admitted {
            self.devices.admissions.remove(id);
        }
        self.devices.decided.insert(id.clone(), decided);
        self.devices.note_admission(id);
        self.touch_workload(id);
    }

    /// Marks the workloads that must be grouped again for what others have or were given.
    pub(in crate::translate) fn settle_claims(&mut self) {
        for key in self.devices.stale.clone() {
            let sharers = self.sharers(&key);
            let holder = self.holder(&key, &sharers);
            if let Some(id) = holder.as_ref().and_then(|holder| holder.workload.as_ref()) {
                let stops = self.stops_with(id, &key, &sharers);
                self.devices.must_leave.extend(stops);
            }
            if self.devices.holders.get(&key) != holder.as_ref() {
                self.touch_readers_of(&key);
                match holder {
                    Some(holder) => self.devices.holders.insert(key, holder),
                    None => self.devices.holders.remove(&key),
                };
            }
        }
        // These are among what is taken.
        self.review_outside_claims();
        if !self.devices.choosers.is_empty() && std::mem::take(&mut self.devices.is_taken_stale) {
            let taken = self.taken();
            if self.devices.taken != taken {
                self.devices.taken = taken;
                self.touch_choosers();
            }
        }
    }

    pub(super) fn touch_choosers(&mut self) {
        let devices = &self.devices;
        let waits = |id: &&WorkloadId| devices.decided.get(*id).is_none_or(|one| !one.runs());
        for id in Vec::from_iter(devices.choosers.iter().filter(waits).cloned()) {
            self.touch_workload(&id);
        }
    }

    fn sharers(&self, claim: &Key) -> Vec<(&Unit, &Claiming)> {
        let readers = self.devices.readers.get(claim);
        let readers = readers.filter_map(|id| self.unit(id).zip(self.devices.claimers.get(id)));
        readers
            .filter(|(_, claiming)| claiming.shared.contains_key(claim))
            .collect()
    }

    /// `None` where a workload has the claim to itself.
    fn holder(&self, key: &Key, sharers: &[(&Unit, &Claiming)]) -> Option<Holder> {
        let claim = self
            .devices
            .claims
            .get(key)
            .filter(|_| !sharers.is_empty())?;
        if let Some(allocation) = &claim.allocation
            && self.stays_outside(claim)
        {
            return Some(Holder {
                workload: None,
                node: Some(allocation.node.clone()),
                outranked_by: BTreeSet::new(),
            });
        } else if sharers.len() == 1 {
            return None;
        }
        let holder = self.devices.holders.get(key);
        let present = holder.and_then(|holder| holder.workload.as_ref());
        let undecided = Decided::default();
        let decided =
            |unit: &Unit| (self.devices.decided.get(&unit.workload.id)).unwrap_or(&undecided);
        let guards = BTreeMap::from_iter(sharers.iter().map(|(unit, _)| {
            let of_waiter = || self.devices.guards.of(&unit.workload);
            (
                &unit.workload.id,
                decided(unit).guard.unwrap_or_else(of_waiter),
            )
        }));
        let guard = |unit: &Unit| guards[&unit.workload.id];
        let (unit, claiming) = sharers.iter().min_by_key(|(unit, claiming)| {
            let (workload, decided) = (&unit.workload, decided(unit));
            let is_present = present == Some(&workload.id);
            // A sharer's pod may be bound before that of the holder which it follows.
            let is_arriving = is_present && decided.stays() && decided.has_room_for(claim);
            let has_pods = is_arriving || !unit.presence.pods.is_empty();
            let has_room = (has_pods, !decided.slots.is_empty());
            let keeps_it = (has_room != (false, false)).then(|| (guard(unit), is_present));
            let is_out_of_line =
                claiming.is_blocked || decided.is_parked || workload.suspended_by_owner;
            let age = (workload.submitted, workload.sequence);
            let turn = (is_out_of_line, Reverse(guard(unit)), age);
            (Reverse((has_room, keeps_it)), turn)
        })?;
        let (decided, own) = (decided(unit), guard(unit));
        let better = sharers.iter().filter(|(other, _)| guard(other) > own);
        let names_it = |set: usize| claiming.shared.get(key) == Some(&set);
        let pods = unit.presence.pods.iter().map(|pod| (pod.set, &pod.node));
        let slots = decided.slots.iter().filter(|_| decided.runs());
        let mut places = pods.chain(slots.map(|slot| (slot.set, &slot.node)));
        let is_going = decided.is_to_leave || decided.is_stopping;
        let place = places.find(|(set, _)| names_it(*set) && !is_going);
        Some(Holder {
            workload: Some(unit.workload.id.clone()),
            node: place.map(|(_, node)| node.clone()),
            outranked_by: better.map(|(one, _)| one.workload.id.clone()).collect(),
        })
    }

    /// A claim's devices are freed only when its last pod ends, so the others go with a victim.
    fn stops_with(
        &self,
        holder: &WorkloadId,
        claim: &Key,
        sharers: &[(&Unit, &Claiming)],
    ) -> Vec<(WorkloadId, String)> {
        let decided = &self.devices.decided;
        if !decided.get(holder).is_some_and(|one| one.is_preempted) {
            return Vec::new();
        }
        let ids = sharers.iter().map(|(unit, _)| &unit.workload.id);
        ids.filter(|id| (decided.get(*id)).is_some_and(Decided::stays))
            .map(|id| {
                (
                    id.clone(),
                    format!("it shares {claim} with {holder}, which was preempted"),
                )
            })
            .collect()
    }

    /// Tells the engine of the sharers that go with a victim. It hears facts before it hears of new
    /// workloads, as all are after a restart, so those wait for the next look.
    pub(in crate::translate) fn order_sharers_out(&mut self, before: &Regrouped) {
        for (workload, why) in std::mem::take(&mut self.devices.must_leave) {
            if matches!(before.get(&workload), Some(None)) {
                self.devices.must_leave.insert(workload, why);
            } else {
                self.facts.push(Fact::MustLeave { workload, why });
            }
        }
    }

    fn pods_holding<'a>(&'a self, claim: &'a Claim) -> impl Iterator<Item = &'a Pod> {
        claim.pods.iter().filter_map(|(key, uid)| {
            let pod = self.objects.pods.get(key)?.as_ref();
            (pod.meta().handle.may_have(uid) && !pod.finished()).then_some(pod)
        })
    }

    fn is_member(&self, pod: &Pod) -> bool {
        self.membership.contains_key(pod.meta().key())
    }

    /// Whether something that cede never stops keeps it allocated.
    fn stays_outside(&self, claim: &Claim) -> bool {
        let mut pods = self.pods_holding(claim);
        !claim.goes_with_pods || pods.any(|pod| !self.is_member(pod) && !pod.leaving())
    }

    /// `events` gains the news of the allocated claims that no workload counts.
    pub(in crate::translate) fn report_outside_claims(&mut self, events: &mut Vec<Event>) {
        self.review_outside_claims();
        for (key, told) in std::mem::take(&mut self.devices.told_outside) {
            let pod = self.devices.outside.get(&key);
            if pod != told.as_ref() {
                let gone = told.map(|told| Event::OutsideGone(told.key));
                events.extend(pod.cloned().map(Event::Outside).or(gone));
            }
        }
    }

    fn review_outside_claims(&mut self) {
        for key in std::mem::take(&mut self.devices.stale) {
            let pod = self.as_outside_pod(&key);
            let devices = &mut self.devices;
            if devices.outside.get(&key) == pod.as_ref() {
                continue;
            }
            devices.is_taken_stale = true;
            let old = match pod {
                Some(pod) => devices.outside.insert(key.clone(), pod),
                None => devices.outside.remove(&key),
            };
            devices.told_outside.entry(key).or_insert(old);
        }
    }

    fn as_outside_pod(&self, key: &Key) -> Option<OutsidePod> {
        let devices = &self.devices;
        let (claim, (node, requests)) = (devices.claims.get(key)?, devices.allocated(key)?);
        let mut readers = (devices.readers.get(key)).filter_map(|id| devices.claimers.get(id));
        if requests.is_empty() || readers.any(|one| one.counted.contains(key)) {
            return None;
        }
        let pods = Vec::from_iter(self.pods_holding(claim));
        // News of an allocation may come before the news of the pod that ties it to its workload.
        let claimer = |pod: &&Pod| devices.claimers.get(self.membership.get(pod.meta().key())?);
        let counts_all = |one: &Claiming| one.warning.is_none() && !one.shared.contains_key(key);
        if pods.iter().filter_map(claimer).any(counts_all) {
            return None;
        }
        let is_charged = |pod: &&Pod| !self.is_member(pod) && !pod.is_critical();
        let is_charged = self.is_in_project(&key.namespace) && pods.iter().any(is_charged);
        let last_deadline = pods.iter().filter_map(|pod| pod.meta().deleted).max();
        // A dump may leave out the pods.
        let goes = claim.goes_with_pods
            && pods.iter().all(|pod| pod.leaving())
            && (self.complete || claim.pods.iter().all(|(pod, _)| self.has(pod)));
        let gone_by = (last_deadline.map(|at| at + DEALLOCATION))
            .or_else(|| devices.outside.get(key)?.gone_by)
            .unwrap_or(devices.now + DEALLOCATION);
        let namespace = key.namespace.clone();
        Some(OutsidePod {
            key: format!("{namespace}/resourceclaim/{}", key.name),
            node: node.clone(),
            project: is_charged.then(|| namespace.clone()),
            shape: PodShape {
                requests,
                ..PodShape::default()
            },
            gone_by: goes.then_some(gone_by),
        })
    }

    /// By node, the GPUs that claims have or have been promised.
    fn taken(&self) -> BTreeMap<String, Resources> {
        let mut taken: BTreeMap<String, Resources> = BTreeMap::new();
        let mut add = |node: &String, requests: &Resources, pods: u32| {
            for (resource, count) in requests.iter().filter(|(resource, _)| is_gpu(resource)) {
                let on_node = taken.entry(node.clone()).or_default();
                let sum = on_node.entry(resource.clone()).or_default();
                *sum = sum.saturating_add(count.saturating_mul(pods.into()));
            }
        };
        for pod in self.devices.outside.values().chain(self.outside.values()) {
            add(&pod.node, &pod.shape.requests, 1);
        }
        for (id, claiming) in &self.devices.claimers {
            let mut seats: BTreeMap<(usize, &String), u32> = BTreeMap::new();
            for pod in self.unit(id).iter().flat_map(|unit| &unit.presence.pods) {
                *seats.entry((pod.set, &pod.node)).or_default() += 1;
            }
            for slot in self
                .devices
                .decided
                .get(id)
                .iter()
                .flat_map(|one| &one.slots)
            {
                let pods = seats.entry((slot.set, &slot.node)).or_default();
                *pods = slot.pods.max(*pods);
            }
            for ((set, node), pods) in seats {
                if let Some(requests) = claiming.chosen.get(&set)
                    && !claiming.apart_from.values().any(|of_pods| *of_pods == set)
                {
                    add(node, requests, pods);
                }
            }
        }
        taken
    }
}

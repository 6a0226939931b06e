//! One workload, as the checker knows it.

use std::collections::BTreeMap;

use cede_engine::{
    Checkpoint, Declarations, Hold, HoldKind, Labels, PodSet, PodShape, PodState, Presence, Run,
    Service, Slot, Standing, Stop, Submission, Target, Time, Workload, WorkloadId,
};

use crate::cards::{devices, gpus_of_pod};
use crate::cluster::Cluster;
use crate::idle::Readings;
use crate::share::Load;

/// What waiters share when the first submitted may stand for them all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    project: String,
    /// Where users have limits or take turns.
    submitter: Option<String>,
    labels: Labels,
    class: Option<String>,
    preemptible: bool,
    min_members: Option<u32>,
    gpu_models: Vec<String>,
    topology: Option<String>,
    service: Option<Service>,
    pod_sets: Vec<PodSet>,
    interrupted: bool,
    displaced: bool,
    /// A waiter with a hold, or with nodes to avoid, is like no other.
    alone: Option<WorkloadId>,
}

/// Orders workloads by submission.
pub type Seniority = (Time, u64, WorkloadId);

#[derive(Clone, Debug, Default)]
pub struct Tracked {
    /// The workload, with its project's defaults filled in.
    pub spec: Workload,
    /// What the workload itself declares.
    pub declared: Declarations,
    pub lacks_required: bool,
    /// It is no workload, but the [`Self::arrival`] of one.
    pub is_arrival: bool,
    /// The owner has resumed the workload since it was last parked.
    pub resumed: bool,
    pub readings: BTreeMap<String, Readings>,
    pub standing: Standing,
    pub presence: Presence,
    pub has_gated_pods: bool,
    /// The last checkpoint that the engine accepted.
    pub saved: Option<Checkpoint>,
    pub distrusted: bool,
    /// The last stop or owner's resume that the checker saw: time waited starts no earlier.
    pub wait_restarted: Option<Time>,
    /// The run's slots, and any pods seen beyond them.
    pub occupied: Vec<Slot>,
    /// What [`Self::taken`] counts for at the workload's accounts.
    pub load: Load,
}

impl Tracked {
    pub const fn id(&self) -> &WorkloadId {
        &self.spec.id
    }

    pub const fn run(&self) -> Option<&Run> {
        self.standing.run.as_ref()
    }

    /// A hold beside a run is its [`Self::arrival`]'s.
    fn own_hold(&self) -> Option<&Hold> {
        self.standing.hold.as_ref().filter(|_| self.run().is_none())
    }

    pub fn hold(&self, kind: HoldKind) -> Option<&Hold> {
        self.own_hold().filter(|hold| hold.kind == kind)
    }

    pub fn held(&self) -> &[Slot] {
        self.own_hold().map_or(&[], |hold| &hold.slots)
    }

    /// Where the run is being moved to.
    pub fn destination(&self) -> Option<&[Slot]> {
        let hold = self.run().and(self.standing.hold.as_ref())?;
        Some(&hold.slots)
    }

    pub fn arrival_id(&self) -> WorkloadId {
        format!("{} (arriving)", self.id()).as_str().into()
    }

    /// A run that is being moved is in two places. At its destination it counts as this waiter,
    /// for which room is being freed.
    pub fn arrival(&self) -> Option<Self> {
        self.destination()?;
        let mut arrival = Self {
            is_arrival: true,
            spec: self.spec.clone(),
            declared: self.declared.clone(),
            ..Self::default()
        };
        arrival.spec.id = self.arrival_id();
        arrival.standing.hold.clone_from(&self.standing.hold);
        arrival.standing.avoids.clone_from(&self.standing.avoids);
        Some(arrival)
    }

    /// Its last stop was a move, and it has not started since.
    pub fn is_displaced(&self) -> bool {
        let last_stop = self.standing.last_stop.as_ref();
        last_stop.is_some_and(|stop| stop.why.is_move())
    }

    /// The room that is being freed for the workload, or else the room that it occupies.
    pub fn taken(&self) -> &[Slot] {
        self.hold(HoldKind::Freeing)
            .map_or(&self.occupied, |hold| &hold.slots)
    }

    /// The victims of the workload's preemption in flight.
    pub fn targets(&self) -> &[Target] {
        let preemption = self.standing.preemption.as_ref();
        preemption.map_or(&[], |preemption| &preemption.victims)
    }

    /// Whether the workload's last stop was for the preemption that `preemptor` has in flight.
    pub fn was_stopped_for(&self, preemptor: &Self) -> bool {
        let (Some(stop), Some(in_flight)) =
            (&self.standing.last_stop, &preemptor.standing.preemption)
        else {
            return false;
        };
        stop.why.preemption().as_ref() == Some(&in_flight.id)
    }

    /// Whether the two are different replicas of one service.
    pub fn is_sibling_of(&self, other: &Self) -> bool {
        match (&self.spec.replica_of, &other.spec.replica_of) {
            (Some(own), Some(its)) => own.id == its.id && self.id() != other.id(),
            _ => false,
        }
    }

    pub fn preemptible(&self) -> bool {
        self.run()
            .map_or(self.spec.declared.preemptible != Some(false), |run| {
                run.preemptible
            })
    }

    pub fn seniority(&self) -> Seniority {
        (self.spec.submitted, self.spec.sequence, self.id().clone())
    }

    pub const fn is_in_line(&self) -> bool {
        let kept_out = self.spec.suspended_by_owner || self.standing.parked || self.lacks_required;
        self.run().is_none()
            && !self.is_arrival
            && !kept_out
            && self.spec.fault.is_none()
            && !self.spec.guest
    }

    pub fn fill_in(&mut self, submission: &Submission) {
        let (own, defaults) = (self.declared.clone(), submission.defaults.clone());
        self.lacks_required = !submission.missing(&own).is_empty();
        self.spec.declared = Declarations {
            class: own.class.or(defaults.class).or(own.pod_class.clone()),
            preemptible: own.preemptible.or(defaults.preemptible),
            min_members: own.min_members.or(defaults.min_members),
            gpu_models: if own.gpu_models.is_empty() {
                defaults.gpu_models
            } else {
                own.gpu_models
            },
            topology: own.topology.or(defaults.topology),
            checkpoint_time: own.checkpoint_time.or(defaults.checkpoint_time),
            restore_time: own.restore_time.or(defaults.restore_time),
            ..own
        };
    }

    pub fn likeness(&self, counts_users: bool) -> Likeness {
        let Workload {
            project,
            labels,
            declared,
            pod_sets,
            replica_of,
            ..
        } = &self.spec;
        let is_alone = self.standing.hold.is_some() || self.standing.avoids.is_some();
        Likeness {
            project: project.clone(),
            submitter: counts_users.then(|| self.spec.submitter.clone()),
            labels: labels.clone(),
            class: declared.class.clone(),
            preemptible: self.preemptible(),
            min_members: declared.min_members,
            gpu_models: declared.gpu_models.clone(),
            topology: declared.topology.clone(),
            service: replica_of.clone(),
            pod_sets: pod_sets.clone(),
            interrupted: self.standing.interruptions > 0,
            displaced: self.is_displaced(),
            alone: is_alone.then(|| self.id().clone()),
        }
    }

    /// The fewest pods of a set that the workload may start with.
    pub fn fewest(&self, set: &PodSet) -> u32 {
        match self.spec.declared.min_members {
            Some(least) if self.spec.replica_of.is_none() && self.spec.pod_sets.len() == 1 => {
                least.max(1).min(set.count)
            }
            _ => set.count,
        }
    }

    /// Those that any of its pods asks for, with repeats.
    pub fn gpu_resources(&self) -> impl Iterator<Item = &str> {
        let sets = self.spec.pod_sets.iter();
        sets.flat_map(|set| devices(&set.shape).map(|(resource, _)| resource))
    }

    pub fn shaped<'a>(
        &'a self,
        slots: &'a [Slot],
    ) -> impl Iterator<Item = (&'a Slot, &'a PodShape)> {
        slots
            .iter()
            .filter_map(|slot| Some((slot, &self.spec.pod_sets.get(slot.set)?.shape)))
    }

    pub fn load_of(&self, slots: &[Slot], cluster: &Cluster) -> Load {
        let mut load = Load::default();
        for (slot, shape) in self.shaped(slots) {
            load.add(&cluster.load_on(shape, slot.pods, &slot.node));
        }
        load
    }

    /// The GPUs that it has taken on a node, where a part of a card counts as its share.
    pub fn gpus_on(&self, cluster: &Cluster, node: &str) -> i128 {
        let outfit = cluster.outfit_of(node);
        let here = self
            .shaped(self.taken())
            .filter(|(slot, _)| slot.node == node);
        here.map(|(slot, shape)| gpus_of_pod(shape, outfit).saturating_mul(slot.pods.into()))
            .sum()
    }

    /// The GPU devices that it occupies on a node.
    pub fn devices_on(&self, node: &str) -> i128 {
        let here = self
            .shaped(&self.occupied)
            .filter(|(slot, _)| slot.node == node);
        here.flat_map(|(slot, shape)| {
            devices(shape).map(|(_, count)| count * i128::from(slot.pods))
        })
        .sum()
    }

    pub fn amount_on(&self, slots: &[Slot], node: &str, resource: &str) -> i128 {
        let here = self.shaped(slots).filter(|(slot, _)| slot.node == node);
        here.map(|(slot, shape)| requested(shape, resource) * i128::from(slot.pods))
            .sum()
    }

    pub fn requests(&self, resource: &str) -> bool {
        self.spec
            .pod_sets
            .iter()
            .any(|set| requested(&set.shape, resource) > 0)
    }

    /// The running pods, among the sets that `counts` accepts.
    pub fn ready_pods(&self, counts: impl Fn(&PodSet) -> bool) -> usize {
        let running = self
            .presence
            .pods
            .iter()
            .filter(|pod| pod.state == PodState::Running);
        running
            .filter(|pod| self.spec.pod_sets.get(pod.set).is_some_and(&counts))
            .count()
    }

    pub fn avoids(&self, node: &str, now: Time) -> bool {
        let Some(avoid) = &self.standing.avoids else {
            return false;
        };
        now < avoid.until && (avoid.nodes.is_empty() || avoid.nodes.iter().any(|n| n == node))
    }

    /// Works out the derived fields again.
    pub fn refresh(&mut self, cluster: &Cluster) {
        let mut seen: BTreeMap<(usize, &str), (u32, u32)> = BTreeMap::new();
        for slot in self.run().map_or(&[][..], |run| &run.slots) {
            let granted = &mut seen.entry((slot.set, &slot.node)).or_default().0;
            *granted = granted.saturating_add(slot.pods);
        }
        for pod in &self.presence.pods {
            seen.entry((pod.set, &pod.node)).or_default().1 += 1;
        }
        let slot = |((set, node), (granted, pods)): ((usize, &str), (u32, u32))| Slot {
            set,
            node: node.to_owned(),
            pods: granted.max(pods),
        };
        self.occupied = seen.into_iter().map(slot).collect();
        self.load = self.load_of(self.taken(), cluster);
    }
}

pub fn stop_of(standing: &Standing) -> Option<&Stop> {
    standing.run.as_ref()?.stop.as_ref()
}

pub fn requested(shape: &PodShape, resource: &str) -> i128 {
    shape.requests.get(resource).copied().map_or(0, i128::from)
}

/// The resources that a pod asks for any of.
pub fn wanted(shape: &PodShape) -> impl Iterator<Item = (&str, i128)> {
    shape
        .requests
        .iter()
        .filter(|(_, amount)| **amount > 0)
        .map(|(name, amount)| (name.as_str(), i128::from(*amount)))
}

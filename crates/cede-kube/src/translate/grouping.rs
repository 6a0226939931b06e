//! Groups pods into workloads.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::{Declared, WorkloadKind, keys, parse_time};
use cede_engine::{PodSet, Presence, Resources, Service, Time, Workload, WorkloadId};

use super::blueprint::Blueprint;
use super::budgets::budget_name;
use super::meta::{Key, Meta, in_namespace};
use super::objects::Objects;
use super::owners::{Gang, KAIWO, Owner, Role, is_job, is_service};
use super::pod::Pod;
use super::requests::raise;
use super::unit::{Control, Unit};

/// What is kept about one root between one look and the next.
#[derive(Default)]
pub(super) struct Memory {
    pub ids: Vec<WorkloadId>,
    /// By pod set: the most that its real pods have asked for, which admission plugins can raise above the template.
    requested: BTreeMap<usize, Resources>,
    replicas: BTreeMap<u32, Replica>,
}

struct Replica {
    pod: Pod,
    /// Rises when its pod is lost without cede having stopped it.
    generation: u32,
}

pub(super) struct Grouping<'a> {
    pub objects: &'a Objects,
    pub kinds: &'a [WorkloadKind],
    /// The workloads that cede is stopping.
    pub stopping: &'a BTreeSet<WorkloadId>,
    /// Bare Pods that cede is to create again.
    pub saved: &'a BTreeMap<Key, Pod>,
    /// The objects are a live cluster's, so one that is missing does not exist.
    pub complete: bool,
}

/// What one root comes to.
#[derive(Default)]
pub(super) struct Group<'a> {
    pub units: Vec<Unit>,
    /// Pods that belong to no workload.
    pub loose: Vec<&'a Pod>,
}

impl<'a> Grouping<'a> {
    pub fn group(&self, root: &Key, memory: &mut Memory) -> Group<'a> {
        let pods = self.objects.pods_of(root);
        let loose = |pods| Group { units: Vec::new(), loose: pods };
        if let Some(owner) = self.objects.owners.get(root) {
            return match &owner.role {
                _ if self.awaits_owner(&owner.meta) => loose(pods),
                Role::Gang(gang) if gang.sets.iter().any(|set| set.template.is_critical()) => loose(pods),
                Role::Gang(gang) => self.gang(owner, gang, pods, memory),
                Role::Service if owner.meta.deleted.is_none() => self.service(owner, pods, memory),
                Role::Service | Role::Link => loose(pods),
            };
        }
        let saved = self.saved.get(root);
        let same = |pod: &&Pod| saved.is_some_and(|saved| saved.meta().submitted() == pod.meta().submitted());
        match (pods.first().copied(), saved) {
            (Some(pod), _) if same(&pod) => Group { units: vec![self.single(pod, Some(pod))], loose: Vec::new() },
            (None, Some(saved)) => Group { units: vec![self.single(saved, None)], loose: Vec::new() },
            (Some(pod), _) if !self.awaits_owner(pod.meta()) => {
                self.alone(pod).map_or_else(|| loose(pods), |unit| Group { units: vec![unit], loose: Vec::new() })
            }
            _ => loose(pods),
        }
    }

    /// The pod as a workload of its own, unless it is not cede's to place or is leaving by itself.
    fn alone(&self, pod: &Pod) -> Option<Unit> {
        let unit = self.is_ours(pod).then(|| self.single(pod, Some(pod)))?;
        (!pod.leaving() || self.stopping.contains(&unit.workload.id)).then_some(unit)
    }

    /// One that was made before cede came and is not on a node is its scheduler's to place.
    fn is_ours(&self, pod: &Pod) -> bool {
        !pod.is_critical() && (pod.gated || pod.node().is_some() || !self.complete)
    }

    /// Whether its controller is of a kind that makes workloads, and has not been seen yet or is gone.
    fn awaits_owner(&self, meta: &Meta) -> bool {
        let top = self.objects.chain(meta).last().map_or(meta, |owner| &owner.meta);
        let known = |key: &Key| {
            let links = || self.kinds.iter().flat_map(|kind| &kind.through);
            is_job(key)
                || is_service(key)
                || self.kinds.iter().any(|kind| kind.is(&key.group, &key.kind))
                || links().any(|link| link.kind == key.kind)
        };
        self.complete && top.controller.as_ref().is_some_and(|reference| known(&reference.key))
    }

    /// All but its pod sets and pods. `own` is its root, and `below` its pods' or templates' metadata.
    fn unit(&self, own: &Meta, below: &[&Blueprint], control: Control) -> Unit {
        let mut above: Vec<&Meta> = self.objects.chain(own).map(|owner| &owner.meta).collect();
        above.reverse();
        let layers = || above.iter().copied().chain([own]).chain(below.iter().map(|pod| &pod.meta));
        let Declared { mut declarations, faults } =
            Declared::read(&layers().map(Meta::layer).collect::<Vec<_>>(), Declared::ANY_TIME);
        declarations.pod_class = below.iter().find_map(|pod| pod.class()).map(Into::into);
        // Kaiwo gives the one Job or Deployment that it makes its own name.
        let kaiwo = own.controller.as_ref().filter(|one| one.key.group == KAIWO && one.key.name == own.key().name);
        let owner = kaiwo.unwrap_or(&own.handle).clone();
        let namespace = &own.key().namespace;
        let claims = below.iter().flat_map(|pod| &pod.claims).filter(|_| self.complete);
        let fault = (faults.iter().map(ToString::to_string))
            .chain(below.iter().filter_map(|pod| pod.requests.overflow.clone()))
            .chain(claims.filter_map(|claim| self.objects.volumes.obstacle(namespace, claim)))
            .next();
        let (submitted, sequence) = own.submitted();
        let workload = Workload {
            id: WorkloadId::new(namespace, &owner.key.kind.to_lowercase(), &owner.key.name),
            project: namespace.clone(),
            submitter: layers().find_map(|meta| meta.annotation(keys::SUBMITTED_BY)).unwrap_or_default().into(),
            labels: above.first().unwrap_or(&own).labels.clone(),
            submitted,
            sequence,
            declared: declarations,
            grace: below.iter().map(|pod| pod.grace()).max().unwrap_or_default(),
            suspended_by_owner: own.annotation(keys::OWNER_SUSPENDED) == Some("true"),
            fault,
            ..Workload::default()
        };
        let resumed = own.annotation(keys::RESUMED_AT).and_then(|at| parse_time(at).ok());
        let (presence, identity) = (Presence::default(), own.handle.uid.clone());
        Unit {
            workload,
            presence,
            owner,
            root: own.handle.clone(),
            control,
            pods: Vec::new(),
            replica: None,
            stamped: own.annotation(keys::SUBMITTED_AT).is_some(),
            resumed,
            ended: None,
            identity,
        }
    }

    fn pod_set(&self, namespace: &str, count: u32, pod: &Blueprint) -> PodSet {
        let budgets =
            in_namespace(&self.objects.budgets, namespace).filter(|(_, budget)| budget.covers(&pod.meta.labels));
        PodSet {
            count,
            shape: pod.shape(namespace, self.objects),
            budgets: budgets.map(|(key, _)| budget_name(key)).collect(),
        }
    }

    fn gang(&self, owner: &Owner, gang: &Gang, pods: Vec<&'a Pod>, memory: &mut Memory) -> Group<'a> {
        let meta = &owner.meta;
        let control = Control::Suspend { field: gang.suspend_field.clone(), suspended: gang.suspended };
        let mut unit = self.unit(meta, &gang.sets.iter().map(|set| &set.template).collect::<Vec<_>>(), control);
        if gang.finished || meta.deleted.is_some() {
            unit.ended = Some(gang.finished_at.unwrap_or(Time(i64::MAX)));
            return Group {
                units: if gang.finished && meta.deleted.is_none() { vec![unit] } else { Vec::new() },
                loose: pods,
            };
        }
        // Without cede's stamp, its `suspend` is its owner's own, unless it was written for Kueue.
        let unstamped = !unit.stamped && !meta.labels.contains_key(keys::KUEUE_QUEUE);
        unit.workload.suspended_by_owner |= self.complete && unstamped && gang.suspended;
        let (mut units, mut loose) = (Vec::new(), Vec::new());
        for pod in pods {
            // Such as the pod that submits a RayJob's program, which would otherwise stay at the gate.
            let Some(set) = gang.set_of(&pod.blueprint) else {
                match self.alone(pod) {
                    Some(unit) => units.push(unit),
                    None => loose.push(pod),
                }
                continue;
            };
            if pod.blueprint.requests != gang.sets[set].template.requests {
                raise(memory.requested.entry(set).or_default(), &pod.blueprint.requests.amounts);
            }
            let saved = Declared::read(&[pod.meta().layer()], Declared::ANY_TIME).declarations.last_checkpoint;
            unit.workload.declared.last_checkpoint = unit.workload.declared.last_checkpoint.or(saved);
            unit.pods.push(pod.member(set));
            unit.presence.pods.extend(pod.present(set));
        }
        unit.presence.active = gang.active;
        for (at, set) in gang.sets.iter().enumerate() {
            let has = unit.pods.iter().filter(|pod| pod.set == at).count() as u32;
            let count = if gang.draining { has.min(set.count).max(1) } else { set.count };
            let mut set = self.pod_set(&meta.key().namespace, count, &set.template);
            memory.requested.get(&at).into_iter().for_each(|requested| raise(&mut set.shape.requests, requested));
            unit.workload.pod_sets.push(set);
        }
        units.push(unit);
        Group { units, loose }
    }

    /// A pod with no controller that cede knows. `present` is the pod itself, unless only its manifest is left.
    fn single(&self, pod: &Pod, present: Option<&Pod>) -> Unit {
        let meta = pod.meta();
        let control = if meta.controller.is_none() { Control::Recreate } else { Control::Evict };
        let mut unit = self.unit(meta, &[&pod.blueprint], control);
        unit.workload.pod_sets.push(self.pod_set(&meta.key().namespace, 1, &pod.blueprint));
        unit.pods.extend(present.map(|pod| pod.member(0)));
        unit.presence.pods.extend(present.and_then(|pod| pod.present(0)));
        unit.identity = format!("{:?}", meta.submitted());
        unit
    }

    /// A pod outside every project that finds no GPUs.
    pub fn guest(&self, pod: &Pod) -> Unit {
        let mut unit = self.single(pod, None);
        unit.workload = Workload { project: String::new(), declared: Default::default(), guest: true, ..unit.workload };
        unit
    }

    fn service(&self, owner: &Owner, pods: Vec<&'a Pod>, memory: &mut Memory) -> Group<'a> {
        let whole = self.unit(&owner.meta, &[], Control::Evict).workload.id;
        let (mut pods, mut loose): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| self.is_ours(pod));
        let remembered: BTreeMap<_, _> = memory
            .replicas
            .iter()
            .map(|(number, one)| (one.pod.meta().handle.clone().key, (*number, one.pod.meta().handle.uid.clone())))
            .collect();
        let number_of = |pod: &Pod| {
            let known = remembered
                .get(pod.meta().key())
                .filter(|(_, uid)| *uid == pod.meta().handle.uid)
                .map(|(number, _)| *number);
            known.or_else(|| pod.meta().annotation(keys::REPLICA)?.parse().ok())
        };
        pods.sort_by_key(|pod| (number_of(pod).is_none(), pod.meta().submitted(), pod.meta().key().name.len()));

        // For each number, the pod that stays and those that cede is stopping.
        let mut members: BTreeMap<u32, (Option<&Pod>, Vec<&Pod>)> = BTreeMap::new();
        let mut vacant = 0;
        for pod in pods {
            let number = number_of(pod);
            if pod.leaving() {
                match number.filter(|number| self.stopping.contains(&whole.replica(*number))) {
                    Some(number) => members.entry(number).or_default().1.push(pod),
                    None => loose.push(pod),
                }
                continue;
            }
            let is_taken = |number: &u32| members.get(number).is_some_and(|(staying, _)| staying.is_some());
            let number = number.filter(|number| !is_taken(number)).unwrap_or_else(|| {
                vacant = (vacant..u32::MAX).find(|number| !is_taken(number)).unwrap_or(u32::MAX);
                vacant
            });
            members.entry(number).or_default().0 = Some(pod);
        }
        for number in memory.replicas.keys().filter(|number| self.stopping.contains(&whole.replica(**number))) {
            members.entry(*number).or_default();
        }

        let scalable = matches!(owner.meta.key().kind.as_str(), "Deployment" | "ReplicaSet");
        let service = Service { id: whole.clone(), stateless: owner.meta.key().kind != "StatefulSet", scalable };
        let mut earlier = std::mem::take(&mut memory.replicas);
        let mut units = Vec::new();
        for (number, (staying, leaving)) in members {
            let (id, last) = (whole.replica(number), earlier.remove(&number));
            let Some(pod) = staying.or(leaving.first().copied()).or(last.as_ref().map(|last| &last.pod)) else {
                continue;
            };
            let lost = |last: &&Replica| {
                last.pod.meta().handle != pod.meta().handle && last.pod.node().is_some() && !last.pod.leaving()
            };
            let lost = last.as_ref().filter(lost).is_some() && !self.stopping.contains(&id);
            let generation = last.as_ref().map_or(0, |last| last.generation) + u32::from(lost);
            let mut unit = self.unit(&owner.meta, &[&pod.blueprint], Control::Evict);
            let all = || staying.into_iter().chain(leaving.iter().copied());
            unit.workload.pod_sets.push(self.pod_set(&owner.meta.key().namespace, 1, &pod.blueprint));
            unit.workload.submitted = unit.workload.submitted.max(pod.meta().submitted().0);
            (unit.workload.id, unit.workload.replica_of, unit.replica) =
                (id, Some(service.clone()), Some((number, generation)));
            unit.workload.sequence = number.into();
            unit.pods = all().map(|pod| pod.member(0)).collect();
            unit.presence.pods = all().filter_map(|pod| pod.present(0)).collect();
            units.push(unit);
            memory.replicas.insert(number, Replica { pod: pod.clone(), generation });
        }
        Group { units, loose }
    }
}

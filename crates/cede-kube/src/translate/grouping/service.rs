//! A Deployment, or a kind like it: each pod is one numbered replica, and a replacement takes over
//! the number.

use std::collections::BTreeMap;

use cede_api::keys;
use cede_engine::{Service, WorkloadId};

use super::{Group, Grouping, Memory};
use crate::translate::owners::Owner;
use crate::translate::pod::Pod;
use crate::translate::unit::Control;

/// One replica as it was last seen.
pub(super) struct Replica {
    pod: Pod,
    /// cede has stopped that pod. The pod itself need not show it: news of its deletion and of its
    /// end can come together, and its replacement can come after the stop is over.
    stopped: bool,
    /// Rises when its pod is lost without cede having stopped it.
    generation: u32,
}

#[derive(Default)]
struct Members<'a> {
    staying: Option<&'a Pod>,
    /// Those that cede is stopping.
    leaving: Vec<&'a Pod>,
}

impl<'a> Grouping<'a> {
    pub(super) fn service(
        &self,
        owner: &Owner,
        pods: Vec<&'a Pod>,
        memory: &mut Memory,
    ) -> Group<'a> {
        let whole = self
            .begin(&owner.meta, &[], Control::Evict)
            .unit
            .workload
            .id;
        let (pods, loose) = pods.into_iter().partition(|pod| self.is_ours(pod));
        let mut group = Group::of_none(loose);
        let members = self.number(&whole, pods, memory, &mut group.loose);

        let kind = owner.meta.key().kind.as_str();
        let scalable = matches!(kind, "Deployment" | "ReplicaSet");
        let service = Service {
            id: whole.clone(),
            stateless: kind != "StatefulSet",
            scalable,
        };
        let mut earlier = std::mem::take(&mut memory.replicas);
        for (number, Members { staying, leaving }) in members {
            let (id, last) = (whole.replica(number), earlier.remove(&number));
            let Some(pod) = staying
                .or(leaving.first().copied())
                .or(last.as_ref().map(|last| &last.pod))
            else {
                continue;
            };
            let mut replica = Replica {
                pod: pod.clone(),
                stopped: self.is_stopping(&id),
                generation: 0,
            };
            if let Some(last) = &last {
                let is_same = last.pod.meta().handle == pod.meta().handle;
                let was_lost =
                    !is_same && last.pod.is_placed() && !last.stopped && !replica.stopped;
                replica.generation = last.generation + u32::from(was_lost);
                replica.stopped |= is_same && last.stopped;
            }
            // A replacement that waits at the gate is not the pod that was stopped.
            replica.stopped &= pod.node().is_some();

            let mut tracked = self.begin(&owner.meta, &[&pod.blueprint], Control::Evict);
            let unit = &mut tracked.unit;
            unit.replica = Some((number, replica.generation));
            unit.workload.id = id;
            unit.workload.replica_of = Some(service.clone());
            unit.workload.submitted = unit.workload.submitted.max(pod.meta().submitted().0);
            unit.workload.sequence = number.into();
            staying
                .into_iter()
                .chain(leaving)
                .for_each(|pod| tracked.add_pod(pod, 0));
            self.finish(&mut tracked, &[self.part_of(pod)]);
            group.units.push(tracked);
            memory.replicas.insert(number, replica);
        }
        group
    }

    /// Gives each pod its number. Those that are leaving by themselves get none, and are added to
    /// `loose`.
    fn number(
        &self,
        whole: &WorkloadId,
        mut pods: Vec<&'a Pod>,
        memory: &Memory,
        loose: &mut Vec<&'a Pod>,
    ) -> BTreeMap<u32, Members<'a>> {
        let identity = |pod: &Pod| (pod.meta().key().name.clone(), pod.meta().handle.uid.clone());
        let remembered: BTreeMap<_, _> = memory
            .replicas
            .iter()
            .map(|(number, one)| (identity(&one.pod), *number))
            .collect();
        let number_of = |pod: &Pod| {
            remembered
                .get(&identity(pod))
                .copied()
                .or_else(|| pod.meta().annotation(keys::REPLICA)?.parse().ok())
        };
        pods.sort_by_cached_key(|pod| {
            (
                number_of(pod).is_none(),
                pod.meta().submitted(),
                pod.meta().key().name.len(),
            )
        });

        let mut members: BTreeMap<u32, Members> = BTreeMap::new();
        let mut vacant = 0;
        for pod in pods {
            let number = number_of(pod);
            if pod.leaving() {
                match number.filter(|number| self.is_stopping(&whole.replica(*number))) {
                    Some(number) => members.entry(number).or_default().leaving.push(pod),
                    None => loose.push(pod),
                }
                continue;
            }
            let is_taken = |number: &u32| {
                members
                    .get(number)
                    .is_some_and(|members| members.staying.is_some())
            };
            let number = number
                .filter(|number| !is_taken(number))
                .unwrap_or_else(|| {
                    vacant = (vacant..u32::MAX)
                        .find(|number| !is_taken(number))
                        .unwrap_or(u32::MAX);
                    vacant
                });
            members.entry(number).or_default().staying = Some(pod);
        }
        for number in memory
            .replicas
            .keys()
            .filter(|number| self.is_stopping(&whole.replica(**number)))
        {
            members.entry(*number).or_default();
        }
        members
    }
}

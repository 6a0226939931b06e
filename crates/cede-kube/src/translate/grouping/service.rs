//! A Deployment, or a kind like it: each pod is one numbered replica, and a replacement takes over
//! the number.

use std::collections::BTreeMap;

use cede_api::keys;
use cede_engine::{Service, WorkloadId};

use super::{Group, Grouping, Memory, Portion};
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
    /// The pods that cede is stopping.
    leaving: Vec<&'a Pod>,
}

impl Memory {
    /// The replica that was last seen as this very pod.
    pub(super) fn remembered_number(&self, pod: &Pod) -> Option<u32> {
        let number = self.roster.number_of(pod.name())?;
        let last = &self.replicas.get(&number)?.pod;
        (last.meta().handle == pod.meta().handle).then_some(number)
    }

    pub(super) fn number_of(&self, pod: &Pod) -> Option<u32> {
        let annotated = || pod.meta().annotation(keys::REPLICA)?.parse().ok();
        self.remembered_number(pod).or_else(annotated)
    }
}

impl<'a> Grouping<'a> {
    pub(super) fn service(
        &self,
        owner: &Owner,
        pods: Vec<&'a Pod>,
        portion: Option<&Portion>,
        memory: &mut Memory,
    ) -> Group<'a> {
        let whole = self
            .begin(&owner.meta, &[], Control::Evict)
            .unit
            .workload
            .id;
        let (pods, loose) = pods.into_iter().partition(|pod| self.is_ours(pod));
        let mut group = Group::of_none(loose);
        let mut members = self.number(&whole, pods, portion, memory, &mut group.loose);
        let loose: Vec<_> = group
            .loose
            .iter()
            .map(|pod| (pod.name(), memory.number_of(pod)))
            .collect();
        memory.roster.forget(portion);
        for (pod, number) in loose {
            if let Some(number) = number {
                memory.roster.add(pod, number);
            }
        }
        let mut earlier = match portion {
            Some(portion) => {
                let numbers = portion.replicas.iter();
                numbers
                    .filter_map(|number| memory.replicas.remove_entry(number))
                    .collect()
            }
            None => std::mem::take(&mut memory.replicas),
        };
        // A replica that cede is stopping outlasts its pod.
        for number in earlier.keys() {
            if self.is_stopping(&whole.replica(*number)) {
                members.entry(*number).or_default();
            }
        }

        let kind = owner.meta.key().kind.as_str();
        let scalable = matches!(kind, "Deployment" | "ReplicaSet");
        let service = Service {
            id: whole.clone(),
            stateless: kind != "StatefulSet",
            scalable,
        };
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
            for pod in staying.into_iter().chain(leaving) {
                tracked.add_pod(pod, 0);
                memory.roster.add(pod.name(), number);
            }
            if staying.is_some() {
                memory.roster.take(number);
            }
            self.finish(&mut tracked, &[self.part_of(pod)]);
            group.units.push(tracked);
            memory.replicas.insert(number, replica);
        }
        memory.service = Some(whole);
        group
    }

    /// Gives each pod its number. Those that are leaving by themselves get none, and are added to
    /// `loose`.
    fn number(
        &self,
        whole: &WorkloadId,
        mut pods: Vec<&'a Pod>,
        portion: Option<&Portion>,
        memory: &Memory,
        loose: &mut Vec<&'a Pod>,
    ) -> BTreeMap<u32, Members<'a>> {
        pods.sort_by_cached_key(|pod| {
            (
                memory.number_of(pod).is_none(),
                pod.meta().submitted(),
                pod.name().len(),
            )
        });
        let is_vacant = |members: &BTreeMap<u32, Members>, number: u32| {
            members
                .get(&number)
                .is_none_or(|members| members.staying.is_none())
        };
        let mut members: BTreeMap<u32, Members> = BTreeMap::new();
        let mut unnumbered = Vec::new();
        for pod in pods {
            match memory.number_of(pod) {
                Some(number) if pod.leaving() && self.is_stopping(&whole.replica(number)) => {
                    members.entry(number).or_default().leaving.push(pod);
                }
                _ if pod.leaving() => loose.push(pod),
                Some(number) if is_vacant(&members, number) => {
                    members.entry(number).or_default().staying = Some(pod);
                }
                _ => unnumbered.push(pod),
            }
        }
        // A portion holds as many of the lowest vacant numbers as its pods may need.
        let mut numbers: Box<dyn Iterator<Item = u32>> = match portion {
            Some(portion) => Box::new(portion.replicas.iter().copied()),
            None => Box::new(0..u32::MAX),
        };
        for pod in unnumbered {
            let number = numbers.find(|number| is_vacant(&members, *number));
            members
                .entry(number.unwrap_or(u32::MAX))
                .or_default()
                .staying = Some(pod);
        }
        members
    }
}

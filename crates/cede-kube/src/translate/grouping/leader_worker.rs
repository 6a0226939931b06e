//! A LeaderWorkerSet: a service whose replicas are gangs.

use std::borrow::Cow;
use std::collections::BTreeMap;

use cede_engine::Service;

use super::assembly::Part;
use super::{Group, Grouping, Memory, Portion};
use crate::translate::operators::leader_worker::{LEADER, WORKERS, place_of, shared_labels};
use crate::translate::owners::{Gang, Owner};
use crate::translate::pod::Pod;
use crate::translate::requests::raise;
use crate::translate::unit::Control;

impl<'a> Grouping<'a> {
    pub(super) fn leader_worker(
        &self,
        owner: &Owner,
        gang: &Gang,
        pods: Vec<&'a Pod>,
        portion: Option<&Portion>,
        memory: &mut Memory,
    ) -> Group<'a> {
        let root = owner.meta.key();
        let blank = self.begin(
            &owner.meta,
            &[&gang.sets[LEADER].template, &gang.sets[WORKERS].template],
            Control::Evict,
        );
        let whole = &blank.unit.workload.id;
        let mut group = Group::default();
        let mut earlier = match portion {
            Some(portion) => {
                let numbers = portion.replicas.iter();
                numbers
                    .filter_map(|number| memory.groups.take(number))
                    .collect()
            }
            None => std::mem::take(&mut memory.groups),
        };
        earlier.retain(|number| self.is_stopping(&whole.replica(*number)));
        let mut members: BTreeMap<u32, Vec<(&Pod, usize)>> = earlier
            .into_iter()
            .map(|number| (number, Vec::new()))
            .collect();
        memory.roster.forget(portion);
        for pod in pods {
            let Some((number, set)) = place_of(pod.meta()) else {
                group.loose.push(pod);
                continue;
            };
            memory.roster.add(pod.name(), number);
            if self.is_ours(pod) && self.stays_a_member(pod, &whole.replica(number)) {
                members.entry(number).or_default().push((pod, set));
            } else {
                group.loose.push(pod);
            }
        }
        memory.groups.extend(members.keys());
        memory.service = Some(whole.clone());

        for (number, pods) in members {
            let staying = |set: usize| {
                pods.iter()
                    .find(|(pod, at)| *at == set && !pod.leaving())
                    .map(|(pod, _)| *pod)
            };
            // The workers may be made only once the leader is ready, so their room is found from
            // their template.
            let part = |set: usize| {
                let mut pod = staying(set).map_or_else(
                    || self.admitted(root, gang, set),
                    |pod| self.part_of(pod).pod,
                );
                if let (None, Some(leader)) = (staying(set), staying(LEADER)) {
                    Cow::to_mut(&mut pod)
                        .meta
                        .labels
                        .extend(shared_labels(leader.meta()));
                }
                // Labels alone make a pod a member, so the pods of a set need not be alike.
                for (member, _) in pods.iter().filter(|(_, at)| *at == set) {
                    if member.blueprint.requests != pod.requests {
                        raise(
                            &mut pod.to_mut().requests.amounts,
                            &member.blueprint.requests.amounts,
                        );
                    }
                }
                Part {
                    pod,
                    count: gang.sets[set].count,
                    at_once: false,
                }
            };
            let mut tracked = blank.clone();
            tracked.handling.is_untried = self.cluster.is_untried(root, gang);
            let unit = &mut tracked.unit;
            unit.replica = Some((number, 0));
            unit.workload.id = whole.replica(number);
            unit.workload.replica_of = Some(Service {
                id: whole.clone(),
                stateless: false,
                scalable: false,
            });
            unit.workload.sequence = number.into();
            if let Some(leader) = staying(LEADER) {
                unit.workload.submitted = unit.workload.submitted.max(leader.meta().submitted().0);
            }
            pods.iter()
                .for_each(|(pod, set)| tracked.add_pod(pod, *set));
            self.finish(&mut tracked, &[part(LEADER), part(WORKERS)]);
            group.units.push(tracked);
        }
        group
    }
}

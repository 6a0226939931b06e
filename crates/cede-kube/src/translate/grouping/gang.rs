//! A Job, or a kind like it, whose pods start and stop together.

use cede_api::{Declared, keys};
use cede_engine::Time;

use super::assembly::Part;
use super::{Group, Grouping, Memory};
use crate::translate::operators;
use crate::translate::owners::{Gang, Owner, is_job};
use crate::translate::pod::Pod;
use crate::translate::requests::raise;
use crate::translate::unit::Control;

impl<'a> Grouping<'a> {
    pub(super) fn gang(
        &self,
        owner: &Owner,
        gang: &Gang,
        pods: Vec<&'a Pod>,
        memory: &mut Memory,
    ) -> Group<'a> {
        let (meta, root) = (&owner.meta, owner.meta.key());
        // A controller no longer acts on an object that is being deleted, though a finalizer may
        // keep it for ever.
        let is_deleted = meta.deleted.is_some();
        let control = if is_deleted {
            Control::Evict
        } else {
            Control::Suspend {
                field: gang.suspend_field.clone(),
                suspended: gang.suspended,
            }
        };
        let mut tracked = self.begin(
            meta,
            &gang
                .sets
                .iter()
                .map(|set| &set.template)
                .collect::<Vec<_>>(),
            control,
        );
        if gang.finished {
            // A Job's controller ends its pods. An operator may leave them running, and they must
            // stay stoppable.
            let mut group = if is_job(root) {
                Group::of_none(pods)
            } else {
                self.each_alone(pods)
            };
            if !is_deleted {
                tracked.unit.ended = Some(gang.finished_at.unwrap_or(Time(i64::MAX)));
                group.units.push(tracked);
            }
            return group;
        }
        if is_deleted
            && !pods.iter().any(|pod| pod.is_placed())
            && !self.is_stopping(&tracked.unit.workload.id)
        {
            return Group::of_none(pods);
        }
        // Without cede's stamp, its `suspend` is its owner's own, unless it was written for Kueue.
        let unstamped = !tracked.unit.stamped && !meta.labels.contains_key(keys::KUEUE_QUEUE);
        tracked.unit.workload.suspended_by_owner |=
            self.cluster.complete && unstamped && gang.suspended;
        tracked.unit.presence.active = gang.active && !is_deleted;
        tracked.handling.is_untried = self.cluster.is_untried(root, gang);
        tracked.handling.has_shortcut = gang.has_shortcut;
        tracked.handling.is_lost_when_stopped = is_deleted;

        let mut parts: Vec<_> = (gang.sets.iter().enumerate())
            .map(|(at, set)| Part {
                pod: self.admitted(root, gang, at),
                count: set.count,
                at_once: set.at_once,
            })
            .collect();
        // Pods of no set, such as the one that submits a RayJob's program. They become workloads of
        // their own, or they would stay at the gate.
        let mut strays = Vec::new();
        for pod in pods {
            let Some(set) = gang.set_of(&pod.blueprint) else {
                strays.push(pod);
                continue;
            };
            if pod.blueprint.requests != parts[set].pod.requests {
                raise(
                    memory.requested.entry(set).or_default(),
                    &pod.blueprint.requests.amounts,
                );
            }
            let declared = &mut tracked.unit.workload.declared;
            let saved = || {
                Declared::read(&[pod.meta().layer()], Declared::ANY_TIME)
                    .declarations
                    .last_checkpoint
            };
            declared.last_checkpoint = declared.last_checkpoint.or_else(saved);
            tracked.add_pod(pod, set);
        }

        // Between its last pod's end and its controller's word that it has finished, it keeps the
        // room that it had.
        let counts = operators::counts(root, gang, self.objects);
        if counts.iter().any(|count| *count > 0)
            || gang.suspended
            || is_job(root)
            || memory.counts.len() != counts.len()
        {
            memory.counts = counts;
        }
        for (set, part) in parts.iter_mut().enumerate() {
            part.count = memory.counts[set];
            if gang.draining || is_deleted {
                let has = tracked
                    .unit
                    .pods
                    .iter()
                    .filter(|pod| pod.set == set)
                    .count() as u32;
                part.count = has.min(part.count).max(gang.draining.into());
            }
            if let Some(requested) = memory.requested.get(&set) {
                raise(&mut part.pod.to_mut().requests.amounts, requested);
            }
        }
        self.finish(&mut tracked, &parts);
        let mut group = self.each_alone(strays);
        group.units.push(tracked);
        group
    }
}

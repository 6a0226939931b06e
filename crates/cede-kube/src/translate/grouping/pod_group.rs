//! Kueue's pod groups: plain pods that share a label, and start and stop together.

use std::collections::BTreeMap;

use cede_api::keys;
use cede_engine::{Labels, WorkloadId};

use super::assembly::{Part, is_suspended_by_owner, resumed_at, suspension_among};
use super::single::control_of;
use super::{Group, Grouping};
use crate::translate::meta::{Handle, Key, Meta, in_namespace};
use crate::translate::pod::Pod;
use crate::translate::unit::Control;

/// No object has this kind. It is the root of a group's pods.
const GROUP_AND_KIND: (&str, &str) = (cede_api::GROUP, "PodGroup");

pub(in crate::translate) fn is_pod_group(key: &Key) -> bool {
    key.sort() == GROUP_AND_KIND
}

pub(super) fn key_of(pod: &Meta) -> Option<Key> {
    let name = pod
        .labels
        .get(keys::KUEUE_POD_GROUP)
        .filter(|name| !name.is_empty())?;
    Some(Key::new(
        GROUP_AND_KIND.0,
        GROUP_AND_KIND.1,
        &pod.key().namespace,
        name,
    ))
}

/// How many pods a member's annotations say that its group has.
pub(crate) fn size_of(annotations: &Labels) -> Result<usize, String> {
    let size = annotations
        .get(keys::KUEUE_POD_GROUP_SIZE)
        .and_then(|size| size.trim().parse().ok());
    size.filter(|size| *size > 0).ok_or_else(|| {
        format!(
            r#"{}: each pod of a group needs this annotation; write how many they are, like "4""#,
            keys::KUEUE_POD_GROUP_SIZE
        )
    })
}

/// The set that cede wrote on a pod when it sent it to a node.
fn numbered_set(pod: &Pod) -> Option<usize> {
    pod.meta()
        .annotation(keys::POD_SET)?
        .parse::<u16>()
        .ok()
        .map(Into::into)
}

/// Each pod's set. Like pods share one, and a set keeps its number while other pods come and go.
fn sets_of(pods: &[&Pod]) -> Vec<usize> {
    let mut first_of_set: BTreeMap<usize, &Pod> = BTreeMap::new();
    for pod in pods {
        if let Some(set) = numbered_set(pod) {
            first_of_set.entry(set).or_insert(pod);
        }
    }
    let topology = |pod: &Pod| {
        pod.meta()
            .annotation(keys::KUEUE_TOPOLOGY)
            .map(String::from)
    };
    let mut sets = Vec::new();
    for pod in pods {
        let is_like = |other: &Pod| {
            other.blueprint.is_like(&pod.blueprint) && topology(other) == topology(pod)
        };
        let of_like = || {
            first_of_set
                .iter()
                .find(|(_, other)| is_like(other))
                .map(|(set, _)| *set)
        };
        let vacant = || {
            (0..)
                .find(|set| !first_of_set.contains_key(set))
                .unwrap_or_default()
        };
        let set = numbered_set(pod).or_else(of_like).unwrap_or_else(vacant);
        first_of_set.entry(set).or_insert(pod);
        sets.push(set);
    }
    sets
}

impl<'a> Grouping<'a> {
    pub(super) fn pod_group(&self, root: &Key) -> Group<'a> {
        let id = WorkloadId::new(&root.namespace, &root.kind.to_lowercase(), &root.name);
        let is_saved = |pod: &Pod| self.cluster.saved.contains_key(pod.meta().key());
        let (mut present, mut succeeded, mut loose) = (Vec::new(), Vec::new(), Vec::new());
        for pod in self.objects.all_pods_of(root) {
            if pod.finished() {
                if pod.succeeded() && !is_saved(pod) {
                    succeeded.push(pod);
                }
            } else if self.is_ours(pod) && (self.stays_a_member(pod, &id) || is_saved(pod)) {
                present.push(pod);
            } else {
                loose.push(pod);
            }
        }
        let is_absent = |key: &Key| self.objects.pods.get(key).is_none_or(|pod| pod.finished());
        let saved = in_namespace(&self.cluster.saved, &root.namespace);
        let absent = saved
            .filter(|(key, pod)| pod.group.as_ref() == Some(root) && is_absent(key))
            .map(|(_, pod)| pod);
        let to_run: Vec<&Pod> = present.iter().copied().chain(absent).collect();
        let Some(first) = to_run
            .iter()
            .copied()
            .min_by_key(|pod| pod.meta().submitted())
        else {
            return Group::of_none(loose);
        };

        let all: Vec<&Pod> = to_run.iter().chain(&succeeded).copied().collect();
        let sets = sets_of(&all);
        let mut parts: Vec<_> = (0..=sets.iter().copied().max().unwrap_or(0))
            .map(|set| {
                sets.iter()
                    .position(|one| *one == set)
                    .map_or(first, |at| all[at])
            })
            .map(|pod| Part {
                count: 0,
                at_once: true,
                ..self.part_of(pod)
            })
            .collect();
        sets.iter()
            .take(to_run.len())
            .for_each(|set| parts[*set].count += 1);

        let all_bare = to_run
            .iter()
            .all(|pod| control_of(pod) == Control::Recreate);
        let control = if all_bare {
            Control::Recreate
        } else {
            Control::Evict
        };
        let mut tracked = self.begin(
            first.meta(),
            &parts.iter().map(|part| &*part.pod).collect::<Vec<_>>(),
            control,
        );
        tracked.handling.is_pod_group = true;
        tracked.handling.suspension = suspension_among(to_run.iter().map(|pod| pod.meta()));
        let unit = &mut tracked.unit;
        unit.workload.id = id;
        unit.root = Handle {
            key: root.clone(),
            ..Handle::default()
        };
        unit.identity = root.name.clone();
        unit.workload.suspended_by_owner =
            to_run.iter().any(|pod| is_suspended_by_owner(pod.meta()));
        unit.resumed = to_run.iter().filter_map(|pod| resumed_at(pod.meta())).max();
        // Once it has started, pods that have finished and been deleted are not waited for.
        if !all
            .iter()
            .any(|pod| pod.node().is_some() || numbered_set(pod).is_some())
        {
            let incomplete = match size_of(&first.meta().annotations) {
                Ok(size) if all.len() >= size => None,
                Ok(size) => Some(format!(
                    "only {} of the {size} pods of its group exist; create the rest.",
                    all.len()
                )),
                Err(fault) => Some(fault),
            };
            unit.workload.fault = unit.workload.fault.take().or(incomplete);
        }
        present
            .iter()
            .zip(&sets)
            .for_each(|(pod, set)| tracked.add_pod(pod, *set));
        to_run
            .iter()
            .for_each(|pod| self.weigh_loss(&mut tracked, pod));
        self.finish(&mut tracked, &parts);
        Group {
            units: vec![tracked],
            loose,
        }
    }
}

//! Sends a workload's gated pods to the slots that have no pod.

use std::collections::BTreeMap;

use cede_api::keys;
use cede_engine::StopCause;
use serde_json::{Value, json};

use super::errands::{Errand, Pinning};
use super::tickets::Ticket;
use crate::kinds::Kind;
use crate::pin::{confine, lift_gate};
use crate::translate::{Member, Tracked};

pub(super) fn pinned_now(mut annotations: Value) -> Value {
    annotations[keys::PINNED_AT] = json!(format!("{:.3}", jiff::Timestamp::now()));
    annotations
}

impl Ticket {
    pub(super) fn pins(&self, tracked: &Tracked) -> Option<Errand> {
        let unit = &tracked.unit;
        let node_of = |pod: &'_ Member| {
            pod.node
                .clone()
                .or_else(|| self.expected.pinned.get(&pod.uid).cloned())
        };
        let has_begun = self.standing.run.as_ref()?.started.is_some()
            || unit.pods.iter().any(|pod| node_of(pod).is_some());
        if !has_begun && !self.has_pods_to_start(tracked) {
            return None;
        }
        // By pod set and node, how many more pods there is room for.
        let mut vacant: BTreeMap<usize, BTreeMap<&str, u32>> = BTreeMap::new();
        for slot in self.standing.slots() {
            *vacant
                .entry(slot.set)
                .or_default()
                .entry(&slot.node)
                .or_default() += slot.pods;
        }
        for pod in &unit.pods {
            if let Some(node) = node_of(pod)
                && let Some(nodes) = vacant.get_mut(&pod.set)
                && let Some(pods) = nodes.get_mut(node.as_str())
            {
                *pods = pods.saturating_sub(1);
            }
        }
        for nodes in vacant.values_mut() {
            nodes.retain(|_, pods| *pods > 0);
        }
        let mut pins = Vec::new();
        for pod in unit
            .pods
            .iter()
            .filter(|pod| pod.gated && !pod.leaving && node_of(pod).is_none())
            .filter(|pod| !tracked.handling.keeps_at_gate(pod))
        {
            let Some(mut first) = vacant.get_mut(&pod.set).and_then(BTreeMap::first_entry) else {
                continue;
            };
            let node = *first.key();
            *first.get_mut() -= 1;
            if *first.get() == 0 {
                first.remove();
            }
            let mut spec = pod.pinnable.clone();
            confine(&mut spec, node);
            lift_gate(&mut spec);
            pins.push(Pinning {
                path: Kind::pod().path(&unit.root.key.namespace, &pod.name),
                uid: pod.uid.clone(),
                node: node.to_owned(),
                patch: json!({"metadata": {"uid": pod.uid, "annotations": pinned_now(self.annotations(tracked, pod.set))}, "spec": spec}),
            });
        }
        (!pins.is_empty()).then_some(Errand::Pin(pins))
    }

    /// A gang runs whole or not at all. If some of its pods are never created, none leaves the
    /// gate, and the engine withdraws it at the bind deadline.
    fn has_pods_to_start(&self, Tracked { unit, handling }: &Tracked) -> bool {
        handling
            .starts_with
            .iter()
            .enumerate()
            .all(|(set, needed)| {
                let slots: u32 = self
                    .standing
                    .slots()
                    .iter()
                    .filter(|slot| slot.set == set)
                    .map(|slot| slot.pods)
                    .sum();
                let waiting = unit
                    .pods
                    .iter()
                    .filter(|pod| pod.set == set && pod.gated && !pod.leaving)
                    .count();
                waiting >= slots.min(*needed) as usize
            })
    }

    /// What a pin writes on a pod of this set, but for its time.
    pub(super) fn annotations(&self, Tracked { unit, handling }: &Tracked, set: usize) -> Value {
        let mut annotations = json!({
            keys::WORKLOAD: unit.workload.id.whole(),
            keys::REPLICA: unit.replica.map(|(number, _)| number.to_string()),
        });
        let was_withdrawn = self.standing.last_stop.as_ref().is_some_and(|stop| {
            matches!(stop.why, StopCause::Withdrawn { .. }) && !stop.why.is_move()
        });
        let left = match &self.standing.avoids {
            Some(avoided) if was_withdrawn => Some(avoided.nodes.join(",")),
            _ => None,
        };
        let set = handling.split_from.get(&set).unwrap_or(&set);
        let set = handling.is_pod_group.then(|| set.to_string());
        for (key, value) in [
            (keys::INHERITED, handling.inherited.clone()),
            (keys::POD_SET, set),
            (keys::MOVED_FROM, left),
        ] {
            if let Some(value) = value {
                annotations[key] = json!(value);
            }
        }
        annotations
    }
}

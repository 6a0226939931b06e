//! Counts the devices of a pod set whose pods were allocated different ones.
//!
//! The engine counts every pod of a set alike. Taking the odd pods out of their set would cost the
//! run their slots, and their replacements would have to wait for room. So the pods stay, and their
//! devices leave: each allocation is reported as a pod of a further set, which asks for no pods.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{PodSet, PodShape, Resources};

use crate::translate::devices::{Claiming, Devices};
use crate::translate::pod::Pod;
use crate::translate::unit::Unit;

/// Pods, each with the devices that it has been allocated.
pub(super) type Holdings<'a> = Vec<(&'a Pod, Resources)>;

/// Whether a set's devices differ and can leave it. They cannot while the run may get another pod
/// of the set, since the set's requests are all that keeps devices for that.
pub(super) fn are_to_count_apart(
    devices: &Devices,
    unit: &Unit,
    set: usize,
    holdings: &Holdings,
) -> bool {
    let id = &unit.workload.id;
    if BTreeSet::from_iter(holdings.iter().map(|(_, held)| held)).len() < 2 {
        return false;
    } else if devices.is_stopping(id) {
        return true;
    }
    let has_devices = |node: &String| {
        let pods = holdings.iter().filter(|(pod, _)| pod.node() == Some(node));
        pods.count()
    };
    let members = unit.pods.iter().filter(|pod| pod.set == set).count();
    let mut slots = devices.slots_given(id, set);
    devices.runs(id)
        && members == holdings.len()
        && unit.workload.pod_sets[set].count as usize <= members
        && slots.all(|slot| has_devices(&slot.node) >= slot.pods as usize)
}

/// Call it once all other sets are there, since slots name those by their places.
pub(super) fn count_apart(
    unit: &mut Unit,
    claiming: &mut Claiming,
    set: usize,
    holdings: Holdings,
) {
    let mut pods_with: BTreeMap<Resources, Vec<&Pod>> = BTreeMap::new();
    for (pod, held) in holdings {
        pods_with.entry(held).or_default().push(pod);
    }
    for (requests, pods) in pods_with {
        let further = unit.workload.pod_sets.len();
        let present = pods.iter().filter_map(|pod| pod.present(further));
        unit.presence.pods.extend(present);
        claiming.apart_from.insert(further, set);
        claiming.chosen.insert(further, requests.clone());
        let shape = PodShape {
            requests,
            namespace: unit.root.key.namespace.clone(),
            ..PodShape::default()
        };
        unit.workload.pod_sets.push(PodSet {
            shape,
            ..PodSet::default()
        });
    }
}

//! Which objects lack their controller just now.
//!
//! Each kind has a watch of its own, so a Job's pod can be seen before the Job and outlives its
//! deletion. For that time it looks like a workload of its own, and the shadow must not start it or
//! stop anybody for it.

use std::collections::BTreeMap;

use crate::json::controller;
use crate::translate::{Cluster, Key};
use crate::watch::{Sighting, Watches};

/// The controller of each object that has one.
#[derive(Default)]
pub(super) struct Controllers(BTreeMap<Key, Key>);

impl Controllers {
    pub fn note(&mut self, sighting: &Sighting) {
        match sighting {
            Sighting::Seen(object) => {
                let key = Key::of(object);
                let Some(reference) = controller(object) else {
                    self.0.remove(&key);
                    return;
                };
                let owner = Key::referred_to(reference, &key.namespace);
                self.0.insert(key, owner);
            }
            Sighting::Deleted(object) => drop(self.0.remove(&Key::of(object))),
            Sighting::Listing(_) | Sighting::Listed(_) => {}
        }
    }

    /// Drops the objects whose deletion a watch missed.
    pub fn tidy(&mut self, cluster: &Cluster) {
        self.0.retain(|key, _| cluster.has(key));
    }

    /// Whether the object's controller is of a kind that is being read, and is not there.
    pub fn is_awaited_by(&self, key: &Key, cluster: &Cluster, watches: &Watches) -> bool {
        let Some(owner) = self.0.get(key) else {
            return false;
        };
        // The core kinds make no workloads, and a Node that controls a pod has no namespace.
        !owner.group.is_empty() && !cluster.has(owner) && watches.reads(&owner.group, &owner.kind)
    }
}

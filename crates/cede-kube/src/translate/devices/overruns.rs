//! Runs that got more than they were admitted for. cede chooses only the node, so kube-scheduler may
//! take another of a request's choices there.

use cede_engine::{Event, Resources, WorkloadId};

use super::{Devices, Request};
use crate::translate::{Cluster, Key};

/// What one pod's requests for devices come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) struct Outcome {
    pub requests: Vec<Request>,
    pub devices: Resources,
}

impl Devices {
    /// What the workload's last grouping took one of its pods to be admitted for.
    pub fn admitted(&self, id: &WorkloadId, set: usize) -> Option<&Outcome> {
        self.claimers.get(id)?.admitted.get(&set)
    }

    /// What such requests came to when a workload of this root was last withdrawn for them.
    pub fn real_size(&self, root: &Key, requests: &[Request]) -> Option<&Resources> {
        self.real_sizes.get(root)?.get(requests)
    }
}

impl Cluster {
    /// `events` gains the withdrawal of each run that has more than quotas and limits were asked
    /// about.
    pub(in crate::translate) fn withdraw_overruns(&mut self, events: &mut Vec<Event>) {
        let mut sizes = std::mem::take(&mut self.devices.real_sizes);
        sizes.retain(|root, _| {
            self.has(root) || self.saved.contains_key(root) || self.memories.contains_key(root)
        });
        for id in std::mem::take(&mut self.devices.overrunning) {
            let devices = &self.devices;
            let overrun = (devices.claimers.get(&id)).and_then(|one| one.overrun.as_ref());
            if let Some((unit, overrun)) = self.unit(&id).zip(overrun)
                && devices.decided.get(&id).is_some_and(|one| one.stays())
            {
                let of_root = sizes.entry(unit.root.key.clone()).or_default();
                of_root.insert(overrun.requests.clone(), overrun.devices.clone());
                events.push(Event::Withdraw {
                    workload: id,
                    node: None,
                    why: "its claim was allocated more than it was admitted for".into(),
                });
            }
        }
        self.devices.real_sizes = sizes;
    }
}

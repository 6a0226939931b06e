//! Runs that got more than they were admitted for. cede chooses only the node, so kube-scheduler may
//! take another of a request's choices there.

use cede_engine::{Event, Resources, WorkloadId};
use serde::{Deserialize, Serialize};

use super::{Devices, Request};
use crate::translate::{Cluster, Key};

/// What one pod's requests for devices come to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) struct Outcome {
    pub requests: Vec<Request>,
    pub devices: Resources,
}

/// The devices that each pod of one set asks the engine for. A run's are stored in its Ticket, so
/// this is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Asked {
    pub(in crate::translate) set: usize,
    /// The claims and templates that the devices are for. They change when a shared claim is handed
    /// over, which is no overrun.
    pub(in crate::translate) claims: Vec<String>,
    pub(in crate::translate) devices: Resources,
}

impl Devices {
    /// What each pod of a run's set was admitted for, if that was for these claims.
    pub fn admitted(&self, id: &WorkloadId, set: usize, claims: &[String]) -> Option<&Resources> {
        let mut all = self.admissions.get(id)?.iter();
        let asked = all.find(|one| one.set == set && one.claims == claims);
        asked.map(|one| &one.devices)
    }

    /// Takes a run to be admitted for what it asks now, unless it has been for the same claims.
    pub(super) fn note_admission(&mut self, id: &WorkloadId) {
        let runs = self.decided.get(id).is_some_and(|one| one.stays());
        let Some(claiming) = self.claimers.get(id).filter(|_| runs) else {
            return;
        };
        for asked in &claiming.asked {
            if self.admitted(id, asked.set, &asked.claims).is_none() {
                let all = self.admissions.entry(id.clone()).or_default();
                all.retain(|one| one.set != asked.set);
                all.push(asked.clone());
            }
        }
    }

    /// What such requests came to when a workload of this root was last withdrawn for them.
    pub fn real_size(&self, root: &Key, requests: &[Request]) -> Option<&Resources> {
        self.real_sizes.get(root)?.get(requests)
    }
}

impl Cluster {
    /// What a workload's run was admitted for, to be stored with its standing.
    pub(crate) fn admitted_devices(&self, id: &WorkloadId) -> &[Asked] {
        self.devices.admissions.get(id).map_or(&[], Vec::as_slice)
    }

    /// Hands those back after a restart. It follows [`Self::note_standing`].
    pub(crate) fn restore_admitted_devices(&mut self, id: &WorkloadId, admitted: Vec<Asked>) {
        if !admitted.is_empty() {
            self.devices.admissions.insert(id.clone(), admitted);
        }
    }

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

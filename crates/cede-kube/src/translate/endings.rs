//! How workloads came to their ends. An object can be deleted in the moment that it finishes, so
//! that is noted at once.

use std::collections::BTreeMap;

use cede_runtime::Exit;

use super::{Cluster, Key};

/// How each root's workload ended.
#[derive(Default)]
pub(super) struct Endings {
    since_last_look: BTreeMap<Key, Exit>,
    at_last_look: BTreeMap<Key, Exit>,
}

impl Endings {
    pub fn look(&mut self) {
        self.at_last_look = std::mem::take(&mut self.since_last_look);
    }
}

impl Cluster {
    /// Call it when a pod or an owner has changed.
    pub(super) fn note_ending(&mut self, changed: &Key) {
        let root = self.objects.root(changed);
        let failed = match self.objects.owners.get(&root) {
            Some(owner) => owner
                .gang()
                .filter(|gang| gang.finished)
                .map(|gang| gang.failed),
            None => {
                let pods = self.objects.all_pods_of(&root);
                let ran_to_the_end =
                    !pods.is_empty() && pods.iter().all(|pod| pod.finished() && !pod.leaving());
                ran_to_the_end.then(|| pods.iter().any(|pod| !pod.succeeded()))
            }
        };
        if let Some(failed) = failed {
            let exit = if failed {
                self.failure_of(&root)
            } else {
                Exit::Succeeded
            };
            self.endings.since_last_look.insert(root, exit);
        }
    }

    /// With the exit code of its last pod that has one. A pod may have been deleted, or not be
    /// known to have failed yet.
    fn failure_of(&self, root: &Key) -> Exit {
        let pods = self.objects.all_pods_of(root);
        let codes = pods
            .iter()
            .filter_map(|pod| Some((pod.meta().submitted(), pod.failed_with?)));
        codes
            .max()
            .map_or(Exit::Failed, |(_, code)| Exit::FailedWith(code, None))
    }

    /// How a workload ended that the last changes showed as ended or gone.
    pub(crate) fn exit_of(&self, root: &Key) -> Exit {
        self.endings
            .at_last_look
            .get(root)
            .copied()
            .unwrap_or(Exit::Deleted)
    }
}

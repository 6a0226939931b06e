//! Deletes the pods that were stopped on a lost node, so that their work can resume.

use cede_engine::{Span, Time};

use super::KubeDriver;
use super::chores::{Chore, Request, Topic};
use crate::kinds::Kind;
use crate::translate::{Cluster, FENCED, Terminating};

/// While a pod has this, its Job counts how it ends.
pub(super) const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

/// Whether a node has been failing for this long. One that has been fenced has, whatever the wait.
fn has_failed_for(cluster: &Cluster, node: &str, wait: Option<Span>, now: Time) -> bool {
    let is_over = |since: Time| since == FENCED || wait.is_some_and(|wait| now >= since + wait);
    cluster
        .failing_nodes
        .get(node)
        .copied()
        .is_some_and(is_over)
}

impl KubeDriver {
    /// No kubelet will confirm that these pods have ended, and their work cannot resume while they
    /// exist.
    pub(super) fn delete_lost_pods(&mut self, cluster: &Cluster, now: Time) {
        let wait = cluster.lost_nodes().force_after();
        let mut chores = Vec::new();
        for Terminating { key, uid, node } in cluster.terminating() {
            if has_failed_for(cluster, &node, wait, now) {
                let path = Kind::pod().path(&key.namespace, &key.name);
                let requests = vec![
                    Request::RemoveFinalizer {
                        path: path.clone(),
                        uid: uid.clone(),
                        finalizer: JOB_TRACKING,
                    },
                    Request::Delete {
                        path: path.clone(),
                        uid,
                        by_force: true,
                    },
                ];
                chores.push((
                    path,
                    Chore {
                        what: "delete a pod of a lost node",
                        urgent: true,
                        requests,
                    },
                ));
            }
        }
        self.chores
            .replace(Topic::LostPods, chores, &mut self.agenda);
    }
}

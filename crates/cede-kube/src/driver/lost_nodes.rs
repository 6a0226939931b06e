//! Deletes the pods that were stopped on a lost node, so that their work can resume.

use cede_engine::{Engine, Time};

use super::KubeDriver;
use super::chores::{Chore, Request, Topic};
use crate::kinds::Kind;
use crate::translate::{Cluster, Terminating};

/// While a pod has this, its Job counts how it ends.
pub(super) const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

impl KubeDriver {
    /// Copies from the engine when each failing node is given up, so that ticks need no plan.
    pub(super) fn follow_lost_nodes(&mut self, engine: &Engine) {
        let cluster = self.index.lock();
        let with_time = |node: &String| Some((node.clone(), engine.given_up_at(node)?));
        self.given_up = Some(cluster.failing_nodes.keys().filter_map(with_time).collect());
    }

    /// No kubelet will confirm that these pods have ended, and their work cannot resume while they
    /// exist.
    pub(super) fn delete_lost_pods(&mut self, cluster: &Cluster, now: Time) {
        let is_given_up = |node: &String| {
            let at = self.given_up.as_ref().and_then(|all| all.get(node));
            at.is_some_and(|at| now >= *at)
        };
        let mut chores = Vec::new();
        for Terminating { key, uid, node } in cluster.terminating() {
            if is_given_up(&node) {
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

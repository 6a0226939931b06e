//! Work on a node that has stopped answering is stopped, and later its pods are deleted so that it
//! can resume.

use cede_api::LostNodesSpec;
use cede_engine::{Event, Span, Time};

use super::KubeDriver;
use super::chores::{Chore, Request, Topic};
use crate::kinds::Kind;
use crate::translate::{Cluster, FENCED, Terminating, tolerates_failing_nodes};

/// While a pod has this, its Job counts how it ends.
pub(super) const JOB_TRACKING: &str = "batch.kubernetes.io/job-tracking";

fn lost_nodes(cluster: &Cluster) -> LostNodesSpec {
    cluster
        .configuration
        .in_force
        .lost_nodes
        .clone()
        .unwrap_or_default()
}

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
    pub(super) fn withdraw_from_lost_nodes(&self, cluster: &Cluster, now: Time) -> Vec<Event> {
        let mut events = Vec::new();
        if cluster.failing_nodes.is_empty() {
            return events;
        }
        let wait = Some(lost_nodes(cluster).stop_after());
        for (id, ticket) in self.tickets.iter().filter(|(_, ticket)| ticket.live) {
            let Some(slot) = ticket
                .standing
                .slots()
                .iter()
                .find(|slot| has_failed_for(cluster, &slot.node, wait, now))
            else {
                continue;
            };
            // The node's taint keeps other work off it, and only for as long as it is lost.
            let mut sets = cluster
                .unit(id)
                .into_iter()
                .flat_map(|unit| &unit.workload.pod_sets);
            let would_return = sets.any(|set| tolerates_failing_nodes(&set.shape));
            let why = format!("node {} is lost", slot.node);
            events.push(Event::Withdraw {
                workload: id.clone(),
                node: would_return.then(|| slot.node.clone()),
                why,
            });
        }
        events
    }

    /// No kubelet will confirm that these pods have ended, and their work cannot resume while they
    /// exist.
    pub(super) fn delete_lost_pods(&mut self, cluster: &Cluster, now: Time) {
        let wait = lost_nodes(cluster).force_after();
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

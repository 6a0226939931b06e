//! Pins that the webhook applies to a new pod, which spares the write that would lift its gate.
//!
//! A pin is ready only for a Job of one pod that had a shortcut, and only once its Ticket is
//! stored, so a new leader knows of it as of any other. It serves one pod. If that one is never
//! stored, the next meets the gate.

use std::collections::BTreeMap;

use cede_engine::WorkloadId;
use serde_json::Value;

use super::pins::pinned_now;
use super::tickets::Ticket;
use crate::Term;
use crate::json::{controller, text};
use crate::pin::{confine, lift_gate};
use crate::translate::{Admitted, Cluster, Tracked};

struct ReadyPin {
    job_uid: String,
    /// What the engine has counted.
    expected: Admitted,
    node: String,
    annotations: Value,
}

#[derive(Default)]
pub(crate) struct ReadyPins {
    /// `None` in a replica that has never led.
    term: Option<Term>,
    by_workload: BTreeMap<WorkloadId, ReadyPin>,
}

impl ReadyPins {
    pub(super) fn during(term: Term) -> Self {
        Self {
            term: Some(term),
            by_workload: BTreeMap::new(),
        }
    }

    /// Makes a workload's pin ready, or takes it back. Call it before each of its steps.
    pub(super) fn review(&mut self, ticket: &mut Ticket, tracked: &Tracked, cluster: &Cluster) {
        let id = &tracked.unit.workload.id;
        let Some(node) = ticket.node_of_awaited_pod(tracked).cloned() else {
            return self.take_back(id);
        };
        if !ticket.had_ready_pin
            && ticket.is_durable()
            && let Some(expected) = cluster.tried_pod(&tracked.unit.root.key)
        {
            ticket.had_ready_pin = true;
            let pin = ReadyPin {
                job_uid: tracked.unit.root.uid.clone(),
                expected,
                node,
                annotations: ticket.annotations(tracked, 0),
            };
            self.by_workload.insert(id.clone(), pin);
        }
    }

    pub(super) fn take_back(&mut self, id: &WorkloadId) {
        self.by_workload.remove(id);
    }

    /// Sends a new, gated pod to its node, if a pin is ready for it.
    pub fn apply(&mut self, pod: &mut Value, namespace: &str) {
        let Some(owner) = controller(pod) else { return };
        let id = WorkloadId::new(namespace, "job", text(&owner["name"]));
        let is_for_it = |pin: &ReadyPin| owner["uid"] == pin.job_uid && pin.expected.is_like(pod);
        let leads = self.term.as_ref().is_some_and(Term::holds);
        if let Some(pin) = self
            .by_workload
            .remove(&id)
            .filter(|pin| leads && is_for_it(pin))
        {
            confine(&mut pod["spec"], &pin.node);
            lift_gate(&mut pod["spec"]);
            json_patch::merge(
                &mut pod["metadata"]["annotations"],
                &pinned_now(pin.annotations),
            );
        }
    }
}

impl Ticket {
    /// Where the only pod of a Job with a shortcut is to go, while it has yet to be seen.
    fn node_of_awaited_pod(&self, Tracked { unit, handling }: &Tracked) -> Option<&String> {
        let run = self.standing.run.as_ref()?;
        let is_awaited = unit.pods.is_empty() && run.started.is_none() && run.stop.is_none();
        let is_alone = matches!(&unit.workload.pod_sets[..], [set] if set.count == 1);
        // What a pod claims is counted only once the pod is seen.
        let is_plain = handling.has_shortcut && handling.claiming.is_none();
        let slot = run
            .slots
            .first()
            .filter(|_| is_awaited && is_alone && is_plain)?;
        Some(&slot.node)
    }
}

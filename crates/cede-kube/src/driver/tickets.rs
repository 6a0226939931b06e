//! Each workload's Ticket: what it should show and store, and what it does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cede_api::text::plain;
use cede_api::{API_VERSION, TicketSpec, TicketStatus, TicketStatusV2, from_value};
use cede_engine::{
    Engine, Plan, Precedence, PreemptionId, Shield, Standing, Step, Stop, StopCause, Time,
    WorkloadId,
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::KubeDriver;
use super::agenda::Subject;
use super::errands::Errand;
use super::order::destination;
use crate::json::text;
use crate::kinds::Kind;
use crate::pseudonyms::{self, Bearers, readers_of};
use crate::translate::{Aftermath, Asked, Cluster, Tracked, ticket_name, ticket_subject};

/// How many waiters show their place. It is few, so that one start does not rewrite every Ticket behind it.
pub const PLACES_SHOWN: usize = 20;
pub const FINISHED: &str = "Finished";
/// The reason of a run with a pod that stays at the gate, which is that of a waiter with the same fault.
pub const POD_IS_INVALID: &str = "InvalidWorkload";

#[derive(Default)]
pub struct Ticket {
    pub spec: TicketSpec,
    /// Shared with what is stored, while that is the same.
    pub status: Arc<TicketStatusV2>,
    pub standing: Standing,
    pub stored: Option<Stored>,
    /// The engine knows the workload.
    pub live: bool,
    /// The engine was last told that a pod of it waits at the gate.
    pub told_gated: bool,
    /// The engine was last told of devices in pod sets of their own.
    pub told_sets_of_devices: bool,
    /// Its owner has heard that a claim of its passes uncounted.
    pub warned_of_claim: bool,
    /// Why a later pod of its run stays at the gate.
    pub why_a_pod_waits: Option<String>,
    /// What the engine was last told of what a stop would leave of it.
    pub told_aftermath: Aftermath,
    /// The time of the request, or else of the run, whose doubted ending the engine has heard of.
    pub told_ending: Option<Time>,
    /// The time of the request that it may hear, now that this is stored and its pods are marked.
    pub may_hear: Option<Time>,
    /// A pod of it has exited under a mark, and still shows as running.
    pub has_exited_pod: bool,
    /// The uids of the pods that have ended cleanly on the SIGTERM of the stop that is under way.
    pub saved_on_sigterm: BTreeSet<String>,
    /// A plan has seen it since it last changed, so its standing says what its pods should do.
    pub planned: bool,
    /// Its workload is gone. A replica's standing is kept for its replacement until then.
    pub drop_at: Option<Instant>,
    /// Why the standing that was stored could not be read.
    pub fault: Option<String>,
    pub expected: Expected,
    /// Stored beside the standing, first by a preemptor and then by each of those victims.
    pub overrides: Overrides,
    /// A pin has been made ready for its pod, which happens once.
    pub had_ready_pin: bool,
    /// How many of its pods kube-scheduler has bound.
    pub bound_pods: usize,
    /// Its Notebook was last seen stopped.
    pub notebook_stopped: bool,
    /// The uid that its Kueue Workload is for, and whether that was last written as admitted.
    pub told_kaiwo: Option<(String, bool)>,
}

/// By preemption, the victims whose PodDisruptionBudgets the engine overrode.
pub type Overrides = BTreeMap<PreemptionId, BTreeSet<WorkloadId>>;

fn renamed(overrides: &Overrides, new_id: impl Fn(&WorkloadId) -> WorkloadId) -> Overrides {
    let all = overrides.iter();
    all.map(|(preemption, victims)| (preemption.clone(), victims.iter().map(&new_id).collect()))
        .collect()
}

/// The field of a stored standing that holds them.
const OVERRIDES: &str = "budgetsOverridden";
/// The field of a stored standing that holds the claimed devices for which its run was admitted.
const ADMITTED_DEVICES: &str = "admittedDevices";

pub struct Stored {
    pub uid: String,
    pub version: String,
    pub content: (TicketSpec, Arc<TicketStatusV2>),
}

/// Writes that have been made, and that the watches may not show yet.
#[derive(Default)]
pub struct Expected {
    pub suspended: Option<(bool, Instant)>,
    /// Nodes by the uid of the pod.
    pub pinned: BTreeMap<String, String>,
    /// By the uid of the pod, the time in the mark that this leader last wrote. `None` took it off.
    pub marked: BTreeMap<String, Option<Time>>,
    pub evicted: BTreeSet<String>,
    /// The pods whose manifests have been read for this stop.
    pub read: BTreeSet<String>,
    pub created: Option<Instant>,
    pub notebook_stopped: Option<Instant>,
}

impl Ticket {
    pub fn stop(&self) -> Option<&Stop> {
        self.standing.run.as_ref()?.stop.as_ref()
    }

    pub fn admitted_devices(&self) -> Vec<Asked> {
        from_value(&self.status.standing[ADMITTED_DEVICES], ADMITTED_DEVICES).unwrap_or_default()
    }

    /// Whether all that enforcement needs is stored.
    pub fn is_durable(&self) -> bool {
        match &self.stored {
            Some(Stored {
                content: (spec, status),
                ..
            }) => {
                *spec == self.spec
                    && (status.standing == self.status.standing || self.has_only_started(status))
            }
            None => self.standing == Standing::default() && self.spec.saved_pod.is_none(),
        }
    }

    /// When a run started is read from its pods again after a restart, so storing that can wait.
    fn has_only_started(&self, stored: &TicketStatus) -> bool {
        let Ok(mut before) = self.status.stored() else {
            return false;
        };
        before
            .run
            .as_mut()
            .is_some_and(|run| run.started.take().is_some())
            && stored.stored().is_ok_and(|stored| stored == before)
    }

    pub fn is_current(&self) -> bool {
        self.stored
            .as_ref()
            .is_some_and(|stored| stored.content.0 == self.spec && stored.content.1 == self.status)
    }

    pub fn store(&self, Tracked { unit, handling }: &Tracked) -> Errand {
        let owner = &unit.owner;
        let reference = json!([{"apiVersion": owner.api_version, "kind": owner.key.kind, "name": owner.key.name, "uid": owner.uid}]);
        let object = json!({
            "apiVersion": API_VERSION, "kind": "Ticket",
            "metadata": {
                "name": ticket_name(&unit.workload.id),
                "resourceVersion": self.stored.as_ref().map(|stored| &stored.version),
                // A Ticket must outlive a bare Pod that cede deletes, and any one pod of a group.
                "ownerReferences": (self.spec.saved_pod.is_none() && !handling.is_pod_group).then_some(reference),
            },
            "spec": self.spec, "status": self.status,
        });
        Errand::StoreTicket {
            namespace: owner.key.namespace.clone(),
            object,
            content: Box::new((self.spec.clone(), self.status.clone())),
        }
    }

    pub fn delete(id: &WorkloadId) -> Errand {
        Errand::DeleteTicket {
            path: Kind::own("Ticket").path(id.parts().unwrap_or_default().0, &ticket_name(id)),
        }
    }
}

impl KubeDriver {
    /// A Ticket on the watch. Once cede has begun, it knows better than any echo of its own writes.
    pub(super) fn see_ticket(&mut self, object: &Value, exists: bool) {
        let (id, meta) = (ticket_subject(object), &object["metadata"]);
        if meta["name"] != ticket_name(&id)
            || id
                .parts()
                .is_none_or(|(namespace, ..)| meta["namespace"] != namespace)
        {
            return;
        }
        if !exists {
            if let Some(ticket) = self.tickets.get_mut(&id) {
                ticket.stored.take_if(|stored| meta["uid"] == stored.uid);
                self.agenda.push(Subject::Workload(id));
            }
            return;
        }
        if self.begun {
            return;
        }
        let spec: TicketSpec = from_value(&object["spec"], "spec").unwrap_or_default();
        let status = from_value::<TicketStatusV2>(&object["status"], "status");
        let standing = status
            .as_ref()
            .map_err(Clone::clone)
            .and_then(|status| status.stored());
        let fault = standing.as_ref().err().map(ToString::to_string);
        if let Some(fault) = &fault {
            tracing::warn!(workload = %id, fault, "its Ticket cannot be read, so it is taken as it runs");
        }
        let (status, standing) = (
            Arc::new(status.unwrap_or_default()),
            standing.unwrap_or_default(),
        );
        let stored = Stored {
            uid: text(&meta["uid"]).into(),
            version: text(&meta["resourceVersion"]).into(),
            content: (spec.clone(), status.clone()),
        };
        let overrides = from_value(&status.standing[OVERRIDES], OVERRIDES).unwrap_or_default();
        self.tickets.insert(
            id,
            Box::new(Ticket {
                spec,
                status,
                standing,
                fault,
                overrides,
                stored: Some(stored),
                ..Ticket::default()
            }),
        );
    }

    /// Puts the real ids in the standings that have been read. Call it once every Ticket is known.
    pub(super) fn read_pseudonyms(&mut self, cluster: &Cluster) {
        let identities = self
            .tickets
            .iter()
            .map(|(id, one)| (id.clone(), &*one.spec.identity));
        let bearers = Bearers::among(cluster, identities);
        for ticket in self.tickets.values_mut() {
            ticket.standing.rename(|id| bearers.of(id));
            ticket.overrides = renamed(&ticket.overrides, |id| bearers.of(id));
        }
    }

    /// `id` as the Ticket of `holder` stores it.
    pub(super) fn stored_id(
        &self,
        holder: &WorkloadId,
        id: &WorkloadId,
        cluster: &Cluster,
    ) -> WorkloadId {
        let of_reservation = || pseudonyms::reservations(cluster).find(|(one, _)| one == id);
        let identity = match self.tickets.get(id) {
            Some(ticket) => Some(&*ticket.spec.identity),
            None => of_reservation().map(|(_, uid)| uid),
        };
        pseudonyms::stored_by(holder, id, identity)
    }

    /// Gives each new preemptor's Ticket the budgets that its preemption overrides, to be stored
    /// with the decision.
    pub(super) fn take_overrides(&mut self, plan: &Plan) {
        for entry in &plan.timeline {
            let Step::Decided(decision) = &entry.step else {
                continue;
            };
            let Some(preemptor) = self.tickets.get_mut(&decision.preemptor) else {
                continue;
            };
            for victim in &decision.victims {
                if victim
                    .overridden
                    .iter()
                    .any(|shield| matches!(shield, Shield::DisruptionBudget { .. }))
                {
                    preemptor
                        .overrides
                        .entry(entry.preemption.clone())
                        .or_default()
                        .insert(victim.workload.clone());
                }
            }
        }
    }

    /// Copies a workload's state from the engine.
    pub(super) fn show(&mut self, engine: &Engine, id: &WorkloadId, now: Time) {
        let Some((standing, view)) = engine.standing(id).zip(engine.view_v2(id, now)) else {
            return;
        };
        let overrides = self.overrides_of(id, standing);
        let mut cluster = self.index.lock();
        let stored_id = |other: &WorkloadId| self.stored_id(id, other, &cluster);
        let (mut stored, stored_overrides) = (standing.clone(), renamed(&overrides, stored_id));
        stored.rename(stored_id);
        let Some(ticket) = self.tickets.get_mut(id).filter(|ticket| ticket.live) else {
            return;
        };
        let readers = readers_of(id);
        let waits =
            (engine.last_reason_v2(id)).map(|reason| engine.reason_to(readers, reason, now));
        let precedence = Precedence::of(standing, waits.as_deref(), view.priority);
        let stop = standing.run.as_ref().and_then(|run| run.stop.as_ref());
        let (reason, message) = match (waits, stop.map(|stop| readers.stop_cause(&stop.why))) {
            (Some(reason), _) => (Some(reason.name().to_owned()), Some(reason.to_string())),
            (None, Some(why)) if why.is_move() => (None, Some(format!("It is being {why}."))),
            (None, Some(_)) => {
                let why = engine.stop_to(readers, id, now);
                (None, why.map(|why| format!("It is being stopped: {why}.")))
            }
            (None, None) if ticket.why_a_pod_waits.is_some() => {
                (Some(POD_IS_INVALID.into()), ticket.why_a_pod_waits.clone())
            }
            (None, None) => {
                let node = destination(standing);
                (None, node.map(|node| format!("It is to move to {node}.")))
            }
        };
        let mut status = TicketStatus {
            reason,
            message: message.as_deref().map(plain),
            owner: plain(&view.rounded.owner),
            priority: plain(&view.rounded.class),
            place_in_line: self
                .placed
                .iter()
                .zip(1..)
                .find(|(other, _)| *other == id && standing.run.is_none())
                .map(|(_, place)| place),
            nodes: view.rounded.nodes,
            ..TicketStatus::storing(&stored)
        };
        if !overrides.is_empty() {
            status.standing[OVERRIDES] = json!(stored_overrides);
        }
        cluster.note_standing(id, standing);
        let admitted = cluster.admitted_devices(id);
        if !admitted.is_empty() {
            status.standing[ADMITTED_DEVICES] = json!(admitted);
        }
        let status = TicketStatusV2::new(status, view.exact_gpus, view.submitter);
        if *ticket.status != status {
            ticket.status = Arc::new(status);
        }
        ticket.standing.clone_from(standing);
        if stop.is_none() {
            ticket.saved_on_sigterm.clear();
        }
        self.autoscaler.note_standing(id);
        ticket.planned = true;
        ticket.overrides = overrides;
        cluster.set_stopping(id, stop.is_some());
        cluster.set_precedence(id, precedence);
        self.agenda.push(Subject::Workload(id.clone()));
    }

    /// The overrides to store for a workload: as a preemptor, and as a victim. A victim keeps its
    /// own copy, since its preemptor may be gone before it is.
    fn overrides_of(&self, id: &WorkloadId, standing: &Standing) -> Overrides {
        let stored_by = |holder: &WorkloadId, preemption: &PreemptionId| {
            self.tickets.get(holder)?.overrides.get(preemption)
        };
        let mut overrides = Overrides::new();
        if let Some(own) = &standing.preemption {
            overrides
                .extend(stored_by(id, &own.id).map(|victims| (own.id.clone(), victims.clone())));
        }
        if let Some(StopCause::Preempted { preemption, by, .. }) = standing
            .run
            .as_ref()
            .and_then(|run| Some(&run.stop.as_ref()?.why))
            && [id, by].into_iter().any(|holder| {
                stored_by(holder, preemption).is_some_and(|victims| victims.contains(id))
            })
        {
            overrides.insert(preemption.clone(), BTreeSet::from([id.clone()]));
        }
        overrides
    }
}

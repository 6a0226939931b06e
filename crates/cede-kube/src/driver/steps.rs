//! The next step that brings one workload's objects into line with its standing.

use std::collections::BTreeMap;
use std::time::Duration;

use cede_api::keys;
use cede_engine::{Cause, StopCause, Time, WorkloadId};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::KubeDriver;
use super::agenda::Subject;
use super::errands::{Errand, Outcome};
use super::tickets::{Stored, Ticket};
use crate::json::place;
use crate::kinds::Kind;
use crate::pin::{confine, lift_gate};
use crate::translate::{Cluster, Control, Key, Member, Unit};

/// A write that the watches have not shown by then is made again.
const ECHO: Duration = Duration::from_secs(10);

impl KubeDriver {
    pub(super) fn next_step(&mut self, cluster: &mut Cluster, id: &WorkloadId, urgent: bool) -> Option<Errand> {
        let ticket = self.tickets.get(id)?;
        if let Some(at) = ticket.drop_at {
            if at > Instant::now() {
                return None;
            } else if ticket.stored.is_none() {
                self.tickets.remove(id);
                return None;
            }
            return Some(Ticket::delete(id));
        }
        let waits_for_preemptor = self.awaits_preemptor(ticket);
        let ticket = self.tickets.get_mut(id)?;
        let unit = cluster.unit(id).filter(|unit| !unit.workload.guest && (ticket.planned || unit.ended.is_some()))?;
        if waits_for_preemptor {
            return None;
        }
        let is_back = |saved: &Value| unit.pods.iter().any(|pod| saved["metadata"]["uid"] != pod.uid);
        let restored = ticket.spec.saved_pod.take_if(|saved| is_back(saved));
        let step = match ticket.is_durable() {
            false if unit.ended.is_none() => Some(ticket.store(unit)),
            _ => ticket.match_world(unit, cluster.kinds()),
        };
        let step = step.or_else(|| match (ticket.is_current(), urgent) {
            (true, _) => None,
            (false, true) => {
                self.agenda.put_off(Subject::Workload(id.clone()));
                None
            }
            (false, false) => Some(ticket.store(unit)),
        });
        restored.into_iter().for_each(|saved| cluster.set_saved(Key::of(&saved), None));
        step
    }

    /// A victim is not touched until the hold of its preemptor would outlast a restart.
    fn awaits_preemptor(&self, ticket: &Ticket) -> bool {
        let Some(StopCause::Preempted { by, .. }) =
            ticket.standing.run.as_ref().and_then(|run| Some(&run.stop.as_ref()?.why))
        else {
            return false;
        };
        let unstored = |preemptor: &Ticket| {
            preemptor.stored.as_ref().is_none_or(|stored| stored.content.1.standing["preemption"].is_null())
        };
        let is_guest = || by.parts().is_some_and(|(namespace, ..)| !self.statuses.is_project(namespace));
        self.tickets
            .get(by)
            .is_some_and(|preemptor| preemptor.live && preemptor.standing.preemption.is_some() && unstored(preemptor))
            && !is_guest()
    }

    pub(super) fn settle(&mut self, subject: Subject, outcome: Outcome) {
        let id = match subject {
            Subject::Workload(id) => id,
            Subject::Object(kind, name) => return self.statuses.settle(kind, &name, outcome),
            Subject::Notes(_) => return,
        };
        let Some(ticket) = self.tickets.get_mut(&id) else { return };
        match outcome {
            Outcome::Stored { uid, version, content } => {
                ticket.stored = Some(Stored { uid, version, content: *content });
                let victims = ticket.standing.preemption.iter().flat_map(|preemption| &preemption.victims);
                victims.for_each(|victim| self.agenda.push(Subject::Workload(victim.workload.clone())));
            }
            Outcome::TicketDeleted => ticket.stored = None,
            Outcome::Suspended(suspended) => ticket.expected.suspended = Some((suspended, Instant::now())),
            Outcome::Pinned(pods) => ticket.expected.pinned.extend(pods),
            Outcome::Evicted(uid) => drop(ticket.expected.evicted.insert(uid)),
            Outcome::Created => ticket.expected.created = Some(Instant::now()),
            Outcome::Manifest(manifest) => {
                self.index.lock().set_saved(Key::of(&manifest), Some(&manifest));
                ticket.spec.saved_pod = Some(manifest);
            }
            // Its namespace is gone or going.
            Outcome::Failed { what: "create its pod again", failure }
                if failure.code() == 404 || failure.to_string().contains("being terminated") =>
            {
                ticket
                    .spec
                    .saved_pod
                    .take()
                    .into_iter()
                    .for_each(|saved| self.index.lock().set_saved(Key::of(&saved), None));
            }
            _ => {}
        }
    }
}

impl Ticket {
    fn match_world(&mut self, unit: &Unit, described: &[cede_api::WorkloadKind]) -> Option<Errand> {
        if unit.ended.is_some() {
            return None;
        }
        let expected = &mut self.expected;
        expected.pinned.retain(|uid, _| unit.pods.iter().any(|pod| pod.uid == *uid && pod.gated));
        if expected.pinned.is_empty() {
            // An emptied tree keeps its node.
            expected.pinned.clear();
        }
        expected.evicted.retain(|uid| unit.pods.iter().any(|pod| pod.uid == *uid));
        expected.created.take_if(|at| !unit.pods.is_empty() || at.elapsed() > ECHO);
        let runs = !self.standing.slots().is_empty();
        match &unit.control {
            Control::Suspend { field, suspended } => {
                expected.suspended.take_if(|(written, at)| written == suspended || at.elapsed() > ECHO);
                if expected.suspended.map_or(*suspended, |(written, _)| written) == runs {
                    return Some(suspension(unit, described, field, !runs));
                }
            }
            Control::Evict | Control::Recreate => {
                let namespace = &unit.root.key.namespace;
                let stopping = self.standing.run.is_some() && !runs;
                let placed = |pod: &&Member| pod.node.is_some() && !pod.leaving && !expected.evicted.contains(&pod.uid);
                if let Some(pod) = unit.pods.iter().find(placed).filter(|_| stopping) {
                    return Some(match (&unit.control, &self.spec.saved_pod) {
                        (Control::Recreate, None) => {
                            Errand::ReadManifest { path: Kind::pod().path(namespace, &pod.name), uid: pod.uid.clone() }
                        }
                        _ => self.eviction(unit, pod),
                    });
                }
                if let Some(manifest) =
                    self.spec.saved_pod.clone().filter(|_| unit.pods.is_empty() && expected.created.is_none())
                {
                    return Some(Errand::CreatePod { path: Kind::pod().path(namespace, ""), manifest });
                }
            }
        }
        self.pins(unit)
    }

    fn eviction(&self, unit: &Unit, pod: &Member) -> Errand {
        let now: Time = jiff::Timestamp::now().into();
        let regardless = self.overrides_budget
            || self.standing.run.as_ref().and_then(|run| run.stop.as_ref()).is_some_and(|stop| match stop.why {
                StopCause::Preempted { cause: Cause::Priority, .. } => false,
                // Which protections were overridden is not stored, and no budget keeps what was borrowed for long.
                StopCause::Preempted { cause: Cause::Quota, .. } => now >= stop.deadline,
                _ => true,
            });
        let eviction = json!({
            "apiVersion": "policy/v1", "kind": "Eviction",
            "metadata": {"name": pod.name, "annotations": {keys::WORKLOAD: unit.workload.id}},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        });
        Errand::Evict {
            path: Kind::pod().path(&unit.root.key.namespace, &pod.name),
            uid: pod.uid.clone(),
            eviction,
            regardless,
        }
    }

    /// Sends gated pods to the slots that have no pod.
    fn pins(&self, unit: &Unit) -> Option<Errand> {
        let mut vacant: BTreeMap<(usize, &str), u32> = BTreeMap::new();
        self.standing.slots().iter().for_each(|slot| *vacant.entry((slot.set, &slot.node)).or_default() += slot.pods);
        let node_of = |pod: &'_ Member| pod.node.clone().or_else(|| self.expected.pinned.get(&pod.uid).cloned());
        for pod in &unit.pods {
            let node = node_of(pod);
            let there = vacant.iter_mut().find(|((set, name), _)| *set == pod.set && Some(*name) == node.as_deref());
            there.into_iter().for_each(|(_, pods)| *pods = pods.saturating_sub(1));
        }
        let mut pins = Vec::new();
        for pod in unit.pods.iter().filter(|pod| pod.gated && !pod.leaving && node_of(pod).is_none()) {
            let Some(((_, node), pods)) = vacant.iter_mut().find(|((set, _), pods)| *set == pod.set && **pods > 0)
            else {
                continue;
            };
            *pods -= 1;
            let mut spec = pod.pinnable.clone();
            confine(&mut spec, node);
            lift_gate(&mut spec);
            let annotations = json!({
                keys::PINNED_AT: format!("{:.3}", jiff::Timestamp::now()),
                keys::WORKLOAD: unit.workload.id.whole(),
                keys::REPLICA: unit.replica.map(|(number, _)| number.to_string()),
            });
            let patch = json!({"metadata": {"uid": pod.uid, "annotations": annotations}, "spec": spec});
            pins.push((
                Kind::pod().path(&unit.root.key.namespace, &pod.name),
                pod.uid.clone(),
                (*node).to_owned(),
                patch,
            ));
        }
        (!pins.is_empty()).then_some(Errand::Pin(pins))
    }
}

fn suspension(unit: &Unit, described: &[cede_api::WorkloadKind], field: &str, suspended: bool) -> Errand {
    let Key { namespace, group, kind, name } = &unit.root.key;
    let kind = described
        .iter()
        .find(|one| one.is(group, kind))
        .map_or_else(|| Kind::of(&unit.root.api_version, kind), Kind::described);
    let mut patch = json!({"metadata": {"uid": unit.root.uid}});
    *place(&mut patch, field) = json!(suspended);
    // On one from before cede came, the stamp says that this suspension is not its owner's.
    if suspended && !unit.stamped {
        let submitted = format!("{:.3}", unit.workload.submitted.timestamp());
        let by_owner = unit.workload.suspended_by_owner.then_some("true");
        patch["metadata"]["annotations"] = json!({keys::SUBMITTED_AT: submitted, keys::OWNER_SUSPENDED: by_owner});
    }
    Errand::Suspend { path: kind.path(namespace, name), patch, suspended }
}

//! What cede would do now, given a cluster's objects. Nothing is written.

use std::collections::BTreeMap;

use cede_api::manifest::{Document, ManifestError};
use cede_api::{TicketStatus, from_value};
use cede_engine::{Action, Engine, Event, Standing, Step, Time, WorkloadId};
use serde::Serialize;
use serde_json::Value;

use crate::kinds::Kind;
use crate::translate::{Cluster, Key, ticket_subject};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Outlook {
    pub start: Vec<Start>,
    pub preempt: Vec<Preempt>,
    pub wait: Vec<Wait>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Start {
    pub workload: WorkloadId,
    /// One for each pod.
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Preempt {
    pub workload: WorkloadId,
    #[serde(rename = "for")]
    pub preemptor: WorkloadId,
    pub cause: String,
    pub cost_gpu_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Wait {
    pub workload: WorkloadId,
    pub reason: String,
    pub message: String,
}

/// Kinds that have no namespace. An object of another kind that names none is in `default`.
const CLUSTER_SCOPED: [&str; 8] =
    ["Node", "Namespace", "PersistentVolume", "StorageClass", "PriorityClass", "Project", "Reservation", "Settings"];

/// The plan for a dump. `now` also stands in for times that it leaves out.
pub fn plan(documents: &[Document], now: Time) -> Result<Outlook, ManifestError> {
    let mut cluster = Cluster::new(false);
    let mut standings = BTreeMap::new();
    let mut seen: BTreeMap<Key, &Document> = BTreeMap::new();
    // The Settings say how other kinds are read.
    let (settings, rest): (Vec<_>, Vec<_>) = documents.iter().partition(|document| document.kind() == "Settings");
    for document in settings.into_iter().chain(rest) {
        let object = completed(document, now)?;
        if let Some(first) = seen.insert(Key::of(&object), document).filter(|first| first.value != document.value) {
            return Err(document.error(format!("it is given twice, first at {}; remove one", first.place)));
        }
        if document.kind() == "Ticket" {
            let status: TicketStatus =
                from_value(&object["status"], "status").map_err(|fault| document.error(fault))?;
            standings.insert(ticket_subject(&object), status.stored().map_err(|fault| document.error(fault))?);
        }
        cluster.apply(&object).map_err(|fault| document.error(fault))?;
        for pod in missing_pods(&object, documents) {
            cluster.apply(&pod).map_err(|fault| document.error(fault))?;
        }
    }
    let faulty = cluster.changes();
    if let Some((unit, fault)) =
        cluster.units().find_map(|unit| Some((unit, unit.workload.fault.as_ref().filter(|_| unit.ended.is_none())?)))
        && let Some(document) = seen.get(&unit.root.key)
    {
        return Err(document.error(fault));
    }
    Ok(decide(&cluster, faulty.events.into_iter().chain(faulty.later).collect(), standings, now))
}

fn completed(document: &Document, now: Time) -> Result<Value, ManifestError> {
    let mut object = document.value.clone();
    if document.name().is_empty() {
        return Err(document.error("metadata.name: it is missing; give the object a name"));
    }
    let known = Kind::workloads(&[]).into_iter().chain(CLUSTER_SCOPED.map(|name| Kind::of("v1", name)));
    let mut known = known.filter(|kind| kind.group() == document.group() && kind.name != document.kind());
    let written = document.kind().to_lowercase();
    if let Some(meant) = known.find(|kind| written == kind.name.to_lowercase() || written == kind.plural) {
        return Err(document.error(format!("kind: there is no such kind; did you mean {}?", meant.name)));
    }
    let namespace = document.namespace().unwrap_or("default");
    object["metadata"]["namespace"] =
        if CLUSTER_SCOPED.contains(&document.kind()) { Value::Null } else { namespace.into() };
    if object["metadata"]["creationTimestamp"].is_null() {
        object["metadata"]["creationTimestamp"] = now.to_string().into();
    }
    Ok(object)
}

/// The pods of a Deployment or a StatefulSet that the dump has nothing below.
fn missing_pods(object: &Value, documents: &[Document]) -> Vec<Value> {
    let (kind, meta) = (&object["kind"], &object["metadata"]);
    let Some(selector) =
        object["spec"]["selector"]["matchLabels"].as_object().filter(|_| kind == "Deployment" || kind == "StatefulSet")
    else {
        return Vec::new();
    };
    let is_below = |other: &Document| {
        let owned = crate::json::controller(&other.value)
            .is_some_and(|owner| owner["name"] == meta["name"] && owner["kind"] == *kind);
        let selected = other.kind() == "Pod"
            && selector.iter().all(|(key, value)| other.value["metadata"]["labels"][key] == *value);
        other.namespace().unwrap_or("default") == meta["namespace"] && (owned && other.kind() == "Pod" || selected)
    };
    let replicas =
        if documents.iter().any(is_below) { 0 } else { object["spec"]["replicas"].as_u64().unwrap_or(1).min(10_000) };
    let pod = |number: u64| {
        let owner = serde_json::json!({"apiVersion": object["apiVersion"], "kind": kind, "name": meta["name"], "controller": true});
        let name = format!("{}-{number}", crate::json::text(&meta["name"]));
        let mut pod = serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": meta["namespace"], "ownerReferences": [owner]}});
        json_patch::merge(
            &mut pod,
            &Some(object["spec"]["template"].clone()).filter(Value::is_object).unwrap_or_else(|| serde_json::json!({})),
        );
        pod
    };
    (0..replicas).map(pod).collect()
}

/// Follows a live cluster, and plans for it afresh each time it is asked.
#[derive(Default)]
pub struct Observer {
    pub cluster: Cluster,
    /// All but the workloads.
    engine: Engine,
}

impl Observer {
    /// Pods that wait were made without cede, so they are read as in a dump.
    pub fn new() -> Self {
        Self { cluster: Cluster::new(false), engine: Engine::default() }
    }

    pub fn plan(&mut self, now: Time) -> Outlook {
        let changes = self.cluster.changes();
        changes.events.into_iter().chain(changes.later).for_each(|event| self.engine.apply(now, event));
        decide_with(self.engine.clone(), &self.cluster, BTreeMap::new(), now)
    }
}

fn decide(cluster: &Cluster, events: Vec<Event>, standings: BTreeMap<WorkloadId, Standing>, now: Time) -> Outlook {
    let mut engine = Engine::default();
    events.into_iter().for_each(|event| engine.apply(now, event));
    decide_with(engine, cluster, standings, now)
}

fn decide_with(
    mut engine: Engine,
    cluster: &Cluster,
    mut standings: BTreeMap<WorkloadId, Standing>,
    now: Time,
) -> Outlook {
    cluster.configuration.stored().for_each(|event| engine.apply(now, event));
    let units = || cluster.units().filter(|unit| unit.ended.is_none());
    for unit in units() {
        let id = &unit.workload.id;
        engine.apply(now, Event::Workload(unit.workload.clone()));
        standings.remove(id).into_iter().for_each(|standing| engine.apply(now, Event::Restore(id.clone(), standing)));
        engine.apply(now, Event::Presence(id.clone(), unit.presence.clone()));
    }
    let plan = engine.plan(now);
    let mut outlook = Outlook::default();
    for workload in plan.actions.iter().filter(|action| matches!(action, Action::Start { .. })).map(Action::workload) {
        let slots = engine.standing(workload).map_or(&[][..], Standing::slots);
        let nodes = slots.iter().flat_map(|slot| std::iter::repeat_n(slot.node.clone(), slot.pods as usize)).collect();
        outlook.start.push(Start { workload: workload.whole(), nodes });
    }
    for decision in plan
        .timeline
        .iter()
        .filter_map(|entry| if let Step::Decided(decision) = &entry.step { Some(decision) } else { None })
    {
        outlook.preempt.extend(decision.victims.iter().map(|victim| Preempt {
            workload: victim.workload.whole(),
            preemptor: decision.preemptor.whole(),
            cause: victim.cause.to_string(),
            cost_gpu_seconds: victim.predicted.gpu_seconds(),
        }));
    }
    engine.new_reasons(now);
    while engine.owes_reasons() {
        engine.new_reasons(now);
    }
    let in_line = engine.line(usize::MAX, now);
    let mut seen = std::collections::BTreeSet::new();
    for id in in_line.iter().chain(units().map(|unit| &unit.workload.id)).filter(|id| seen.insert(*id)) {
        let wait = |reason: &cede_engine::Reason| Wait {
            workload: id.whole(),
            reason: reason.name().into(),
            message: reason.to_string(),
        };
        outlook.wait.extend(engine.last_reason(id).map(wait));
    }
    outlook
}

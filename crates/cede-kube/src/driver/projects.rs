//! What follows from Projects, Reservations and Settings: namespaces, members' bindings, and
//! statuses.

use std::collections::BTreeMap;

use cede_api::{ProjectSpecV2, ProjectStatus, ReservationStatus, from_value};
use cede_engine::{Engine, Event, Plan, Time};
use cede_runtime::Kind as Written;
use serde_json::{Value, json};

use super::agenda::{Agenda, Subject};
use super::errands::{Errand, Outcome};
use crate::install::roles::MEMBER;
use crate::json::object_or_empty;
use crate::kinds::Kind;
use crate::translate::Cluster;

pub(crate) const MEMBERS_BINDING: &str = "cede-members";
const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Default)]
struct Record {
    uid: String,
    /// The status that it should have, and the one that it has.
    wanted: Value,
    written: Value,
    /// Its members' binding as last applied. `None` until it has been.
    binding: Option<Option<Value>>,
    /// Its namespace has been written, and the watch has yet to show that.
    labelled: bool,
}

#[derive(Default)]
pub struct Statuses {
    records: BTreeMap<(Written, String), Record>,
    /// Something that a status shows may have changed.
    pub stale: bool,
    pub begun: bool,
}

impl Statuses {
    pub fn is_project(&self, name: &str) -> bool {
        self.records.contains_key(&(Written::Project, name.into()))
    }

    /// Takes in news of the cluster.
    pub fn notice(&mut self, events: &[Event], cluster: &Cluster, agenda: &mut Agenda) {
        self.stale |= !events.is_empty();
        for event in events {
            if let Event::Project(cede_engine::Project { name, .. })
            | Event::ProjectBroken { name, .. }
            | Event::ProjectGone(name) = event
            {
                self.record(cluster, Written::Project, name);
                agenda.push(Subject::Object(Written::Project, name.clone()));
            }
        }
    }

    fn record(&mut self, cluster: &Cluster, kind: Written, name: &str) -> &mut Record {
        let record = self.records.entry((kind, name.into())).or_default();
        if let Some(object) = cluster
            .configuration
            .of(kind)
            .get(name)
            .filter(|object| object.uid != record.uid)
        {
            let status = object_or_empty(&object.status);
            *record = Record {
                uid: object.uid.clone(),
                wanted: status.clone(),
                written: status,
                ..Record::default()
            };
        }
        record
    }

    /// Meters and bookings are durable state, so they do not wait for the rest of the status.
    pub fn take_plan(&mut self, plan: &Plan, cluster: &Cluster, agenda: &mut Agenda) {
        let meters = plan
            .meters
            .iter()
            .map(|(name, meter)| (Written::Project, name, "meter", json!(meter)));
        let bookings = plan
            .bookings
            .iter()
            .map(|(name, booking)| (Written::Reservation, name, "booking", json!(booking)));
        for (kind, name, field, value) in meters
            .chain(bookings)
            .filter(|(kind, name, ..)| cluster.configuration.of(*kind).contains_key(*name))
        {
            self.record(cluster, kind, name).wanted[field] = value;
            // A start that the meter misses is made up from its Ticket.
            if kind == Written::Reservation
                || self.records[&(kind, name.clone())].written[field]["gpus"].as_u64()
                    > self.records[&(kind, name.clone())].wanted[field]["gpus"].as_u64()
            {
                agenda.push(Subject::Object(kind, name.clone()));
            }
        }
    }

    pub fn refresh(&mut self, engine: &Engine, now: Time, cluster: &Cluster, agenda: &mut Agenda) {
        self.stale = false;
        let projects = engine.projects(now).into_iter().map(|view| {
            (
                Written::Project,
                view.name.clone(),
                json!(ProjectStatus::from(view)),
            )
        });
        let reservations = engine.reservations(now).into_iter().map(|view| {
            (
                Written::Reservation,
                view.name.clone(),
                json!(ReservationStatus::from(view)),
            )
        });
        let faulty = cluster
            .configuration
            .reservations
            .iter()
            .filter_map(|(name, object)| Some((name, object.fault.as_ref()?)));
        let faulty = faulty.map(|(name, fault)| {
            (
                Written::Reservation,
                name.clone(),
                json!({"message": format!("It cannot be read: {fault}")}),
            )
        });
        let settings = cluster.configuration.settings.iter().map(|(name, object)| {
            (
                Written::Settings,
                name.clone(),
                json!({"warnings": Vec::from_iter(&object.fault)}),
            )
        });
        for (kind, name, status) in projects.chain(reservations).chain(faulty).chain(settings) {
            if !cluster.configuration.of(kind).contains_key(&name) {
                continue;
            }
            let record = self.record(cluster, kind, &name);
            let hours = record.wanted["monthlyGpuHours"].clone();
            let mut wanted = record.wanted.clone();
            json_patch::merge(&mut wanted, &status);
            // A status is not written again only because the month's GPU hours have risen.
            let mut but_for_hours = wanted.clone();
            if let Some(field) = but_for_hours.get_mut("monthlyGpuHours") {
                *field = hours;
            }
            if but_for_hours != record.written {
                record.wanted = wanted;
            }
            record.labelled = false;
            if record.wanted != record.written
                || kind == Written::Project && cluster.project_label(&name).flatten().is_none()
            {
                agenda.put_off(Subject::Object(kind, name));
            }
        }
    }

    pub fn next_step(&mut self, cluster: &Cluster, kind: Written, name: &str) -> Option<Errand> {
        let path = Kind::of(&format!("{RBAC}/v1"), "RoleBinding").path(name, MEMBERS_BINDING);
        let Some(object) = cluster.configuration.of(kind).get(name) else {
            let record = self.records.get(&(kind, name.into()))?;
            if kind == Written::Project && record.binding != Some(None) {
                return Some(Errand::Members {
                    path,
                    binding: None,
                });
            }
            self.records.remove(&(kind, name.into()));
            return None;
        };
        let record = self.record(cluster, kind, name);
        if kind == Written::Project {
            let label = cluster.project_label(name);
            if label.flatten().is_none() && !record.labelled {
                return Some(Errand::Namespace {
                    name: name.into(),
                    exists: label.is_some(),
                });
            }
            let binding = from_value::<ProjectSpecV2>(&object.spec, "spec")
                .ok()
                .map(|spec| binding(&spec));
            if binding.is_some() && record.binding != binding {
                return Some(Errand::Members {
                    path,
                    binding: binding.flatten(),
                });
            }
        }
        // A merge patch keeps what it does not name, so nodes that have left a booking are named.
        let mut status = record.wanted.clone();
        for node in record.written["booking"]["room"]
            .as_object()
            .into_iter()
            .flat_map(|room| room.keys())
        {
            if let Some(room) = status["booking"]["room"].as_object_mut() {
                room.entry(node).or_insert(Value::Null);
            }
        }
        (record.wanted != record.written).then(|| Errand::Status {
            path: format!("{}/status", Kind::own(kind.name()).path("", name)),
            status,
        })
    }

    pub fn settle(&mut self, kind: Written, name: &str, outcome: Outcome) {
        let Some(record) = self.records.get_mut(&(kind, name.into())) else {
            return;
        };
        match outcome {
            Outcome::Status(status) => json_patch::merge(&mut record.written, &status),
            Outcome::Namespace => (record.labelled, record.binding) = (true, None),
            Outcome::Members(binding) => record.binding = Some(binding),
            _ => {}
        }
    }
}

/// `None` for a project with no members.
fn binding(spec: &ProjectSpecV2) -> Option<Value> {
    let subject = |member: &cede_api::Member| match (&member.user, &member.group) {
        (Some(user), _) => json!({"apiGroup": RBAC, "kind": "User", "name": user}),
        (None, group) => json!({"apiGroup": RBAC, "kind": "Group", "name": group}),
    };
    let subjects: Vec<_> = spec.members.iter().flatten().map(subject).collect();
    (!subjects.is_empty()).then(|| {
        json!({
            "apiVersion": format!("{RBAC}/v1"), "kind": "RoleBinding", "metadata": {"name": MEMBERS_BINDING},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": MEMBER}, "subjects": subjects,
        })
    })
}

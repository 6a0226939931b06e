//! What follows from Projects, Tenants, Reservations and Settings: namespaces, bindings and statuses.

use std::collections::BTreeMap;

use cede_api::{AccountStatus, Member, ProjectSpecV2, ReservationStatus, from_value};
use cede_engine::{AccountKind, Engine, Event, Fact, MeterV2, Plan, Time};
use cede_runtime::{KindV2 as Written, viewers_by_project};
use serde::Deserialize;
use serde_json::{Value, json};

use super::agenda::{Agenda, Subject};
use super::bindings::{Audience, Binding};
use super::errands::{Errand, Outcome};
use crate::json::object_or_empty;
use crate::kinds::Kind;
use crate::translate::Cluster;

#[derive(Default)]
struct Record {
    uid: String,
    /// The status that it should have, and the one that it has.
    wanted: Value,
    written: Value,
    /// The subjects of each of its bindings that has been applied.
    bound: BTreeMap<Audience, Vec<Member>>,
    /// Its namespace has been written, and the watch has yet to show that.
    labelled: bool,
}

impl Record {
    fn bind(&self, project: &str, audience: Audience, subjects: Vec<Member>) -> Option<Errand> {
        (self.bound.get(&audience) != Some(&subjects)).then(|| {
            Errand::Bind(Binding {
                project: project.into(),
                audience,
                subjects,
            })
        })
    }

    fn write_status(&self, kind: Written, name: &str) -> Option<Errand> {
        // A merge patch keeps what it does not name, so nodes that have left a booking are named.
        let mut status = self.wanted.clone();
        for node in self.written["booking"]["room"]
            .as_object()
            .into_iter()
            .flat_map(|room| room.keys())
        {
            if let Some(room) = status["booking"]["room"].as_object_mut() {
                room.entry(node).or_insert(Value::Null);
            }
        }
        (self.wanted != self.written).then(|| Errand::Status {
            path: format!("{}/status", Kind::own(kind.name()).path("", name)),
            status,
        })
    }
}

#[derive(Default)]
pub struct Statuses {
    /// Of each project that has any.
    viewers: BTreeMap<String, Vec<Member>>,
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
    pub fn notice(
        &mut self,
        facts: &[Fact],
        events: &[Event],
        cluster: &Cluster,
        agenda: &mut Agenda,
    ) {
        self.stale |= !events.is_empty() || !facts.is_empty();
        let tenants = Vec::from_iter(facts.iter().filter_map(|fact| match fact {
            Fact::Tenant(tenant) => Some(&tenant.name),
            Fact::TenantBroken { name, .. } | Fact::TenantGone(name) => Some(name),
            _ => None,
        }));
        if !tenants.is_empty() {
            self.follow_tree(cluster, agenda);
        }
        for name in tenants {
            agenda.put_off(Subject::Object(Written::Tenant, name.clone()));
        }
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
            .of_v2(kind)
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

    /// Has the bindings of the projects whose viewers have changed written again.
    fn follow_tree(&mut self, cluster: &Cluster, agenda: &mut Agenda) {
        let tenants = cluster.configuration.tenants.iter();
        let viewers = viewers_by_project(tenants.map(|(name, one)| (name, &one.spec)));
        for project in viewers.keys().chain(self.viewers.keys()) {
            if viewers.get(project) != self.viewers.get(project) {
                agenda.push(Subject::Object(Written::Project, project.clone()));
            }
        }
        self.viewers = viewers;
    }

    /// The tenants that the last plan found to have used 80% of their budgets, each with words for
    /// that. No notice can name a tenant, so this compares meters: call it before [`Self::take_plan`].
    pub fn tenants_with_low_budgets<'e>(
        &mut self,
        engine: &'e Engine,
        cluster: &Cluster,
    ) -> Vec<(&'e String, String)> {
        let month = |meter: &MeterV2| engine.settings().month_of(meter.as_of);
        let mut low = Vec::new();
        for (account, meter) in engine.changed_meters() {
            let name = &account.name;
            if account.kind != AccountKind::Tenant || !meter.warned {
                continue;
            }
            let known = &self.record(cluster, Written::Tenant, name).wanted["meter"];
            let known = MeterV2::deserialize(known).unwrap_or_default();
            if !(known.warned && month(&known) == month(meter))
                && let Some(tenant) = engine.tenants().find(|one| one.name == *name)
                && let Some(budget) = tenant.monthly_budget
            {
                let used = meter.used;
                low.push((
                    name,
                    format!("Tenant {name} has used {used} of this month's {budget}."),
                ));
            }
        }
        low
    }

    /// Meters and bookings are durable state, so they do not wait for the rest of the status.
    pub fn take_plan(
        &mut self,
        engine: &Engine,
        plan: &Plan,
        cluster: &Cluster,
        agenda: &mut Agenda,
    ) {
        let exists = |kind, name| cluster.configuration.of_v2(kind).contains_key(name);
        for (account, meter) in engine.changed_meters() {
            let (kind, name) = (account.kind.into(), &account.name);
            if !exists(kind, name) {
                continue;
            }
            let record = self.record(cluster, kind, name);
            record.wanted["meter"] = json!(meter);
            // A start that the meter misses is made up from its Ticket.
            let stored = MeterV2::deserialize(&record.written["meter"]).unwrap_or_default();
            if stored.gpus > meter.gpus || stored.borrowed_gpus > meter.borrowed_gpus {
                agenda.push(Subject::Object(kind, name.clone()));
            }
        }
        for (name, booking) in &plan.bookings {
            if exists(Written::Reservation, name) {
                self.record(cluster, Written::Reservation, name).wanted["booking"] = json!(booking);
                agenda.push(Subject::Object(Written::Reservation, name.clone()));
            }
        }
    }

    pub fn refresh(&mut self, engine: &Engine, now: Time, cluster: &Cluster, agenda: &mut Agenda) {
        self.stale = false;
        let accounts = [AccountKind::Project, AccountKind::Tenant]
            .into_iter()
            .flat_map(|kind| {
                let views = engine.accounts(kind, now).into_iter();
                views.map(move |view| {
                    (
                        kind.into(),
                        view.name.clone(),
                        json!(AccountStatus::from(view)),
                    )
                })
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
                json!({"message": cede_api::text::plain(&format!("It cannot be read: {fault}"))}),
            )
        });
        let settings = cluster.configuration.settings.iter().map(|(name, object)| {
            (
                Written::Settings,
                name.clone(),
                json!({"warnings": Vec::from_iter(&object.fault)}),
            )
        });
        for (kind, name, status) in accounts.chain(reservations).chain(faulty).chain(settings) {
            if !cluster.configuration.of_v2(kind).contains_key(&name) {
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
        let Some(object) = cluster.configuration.of_v2(kind).get(name) else {
            let record = self.records.get(&(kind, name.into()))?;
            let unbind = |audience| record.bind(name, audience, Vec::new());
            if kind == Written::Project
                && let Some(errand) = unbind(Audience::Members).or(unbind(Audience::Viewers))
            {
                return Some(errand);
            }
            self.records.remove(&(kind, name.into()));
            return None;
        };
        let viewers = self.viewers.get(name).cloned().unwrap_or_default();
        let record = self.record(cluster, kind, name);
        if kind != Written::Project {
            return record.write_status(kind, name);
        }
        let label = cluster.project_label(name);
        if label.flatten().is_none() && !record.labelled {
            return Some(Errand::Namespace {
                name: name.into(),
                exists: label.is_some(),
            });
        }
        let spec = from_value::<ProjectSpecV2>(&object.spec, "spec").ok();
        // The viewers come last, so that a server which may not bind them still stores the meter.
        spec.and_then(|spec| record.bind(name, Audience::Members, spec.members.unwrap_or_default()))
            .or_else(|| record.write_status(kind, name))
            .or_else(|| record.bind(name, Audience::Viewers, viewers))
    }

    pub fn settle(&mut self, kind: Written, name: &str, outcome: Outcome) {
        let Some(record) = self.records.get_mut(&(kind, name.into())) else {
            return;
        };
        match outcome {
            Outcome::Status(status) => json_patch::merge(&mut record.written, &status),
            Outcome::Namespace => (record.labelled, record.bound) = (true, BTreeMap::new()),
            Outcome::Bound(binding) => _ = record.bound.insert(binding.audience, binding.subjects),
            _ => {}
        }
    }
}

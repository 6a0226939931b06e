//! What the engine hears of an object that an administrator wrote.

use std::collections::BTreeSet;

use cede_api::{
    AnyReservationSpec, FieldError, ProjectSpecV2, SettingsSpecV2, TenantSpec, from_value,
};
use cede_engine::{Engine, Event, Fact, Reservation, Settings, Tenant, Time};
use serde_json::Value;

use crate::KindV2;

/// An object in the engine's terms. The engine should hear the facts first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct CheckedV2 {
    pub facts: Vec<Fact>,
    pub event: Option<Event>,
}

impl CheckedV2 {
    /// A spec, if it is valid. Of two reservations or tenants that conflict, the one that was
    /// `created` earlier stands.
    pub fn new(kind: KindV2, name: &str, spec: &Value, created: Time) -> Result<Self, FieldError> {
        Ok(match kind {
            KindV2::Settings => {
                let spec: SettingsSpecV2 = from_value(spec, "spec")?;
                Self::event(Event::Settings(spec.to_settings()?)).with(spec.facts())
            }
            KindV2::Project => {
                let spec: ProjectSpecV2 = from_value(spec, "spec")?;
                Self::event(Event::Project(spec.to_project(name)?)).with(spec.facts(name)?)
            }
            KindV2::Tenant => {
                let spec: TenantSpec = from_value(spec, "spec")?;
                Self::fact(Fact::Tenant(spec.to_tenant(name, created)?.into()))
            }
            KindV2::Reservation => {
                let spec = AnyReservationSpec::read(spec)?;
                Self::event(Event::Reservation(spec.to_reservation(name, created)?))
            }
        })
    }

    /// An object that is stored and is not valid. Its last good form stays in force.
    pub fn broken(kind: KindV2, name: &str, fault: &FieldError) -> Self {
        let (name, fault) = (name.into(), fault.to_string());
        match kind {
            KindV2::Project => Self::event(Event::ProjectBroken { name, fault }),
            KindV2::Tenant => Self::fact(Fact::TenantBroken { name, fault }),
            KindV2::Settings | KindV2::Reservation => Self::default(),
        }
    }

    /// An object that has been deleted.
    pub fn gone(kind: KindV2, name: &str) -> Self {
        match kind {
            KindV2::Settings => Self::event(Event::Settings(Settings::default()))
                .with(SettingsSpecV2::default().facts()),
            KindV2::Project => Self::event(Event::ProjectGone(name.into())),
            KindV2::Tenant => Self::fact(Fact::TenantGone(name.into())),
            KindV2::Reservation => Self::event(Event::ReservationGone(name.into())),
        }
    }

    /// Whether the engine has taken in a spec that [`Self::new`] read.
    pub fn is_in(&self, engine: &Engine, now: Time) -> bool {
        let has_event = match &self.event {
            Some(Event::Settings(settings)) => engine.settings() == settings,
            Some(Event::Project(project)) => engine.project(&project.name) == Some(project),
            Some(Event::Reservation(asked)) => has_reservation(engine, asked, now),
            _ => true,
        };
        has_event && self.terms_are_in(engine)
    }

    /// The part of [`Self::is_in`] that is about a tenant, or about a project's share of GPUs.
    pub fn terms_are_in(&self, engine: &Engine) -> bool {
        self.facts.iter().all(|fact| match fact {
            Fact::Sharing { project, terms } => engine.sharing(project) == Some(terms),
            Fact::Tenant(written) => has_tenant(engine, written),
            _ => true,
        })
    }

    pub(crate) fn event(event: Event) -> Self {
        Self {
            facts: Vec::new(),
            event: Some(event),
        }
    }

    fn fact(fact: Fact) -> Self {
        Self::default().with(vec![fact])
    }

    fn with(self, facts: Vec<Fact>) -> Self {
        Self { facts, ..self }
    }
}

/// Only the store knows when it was created.
fn has_tenant(engine: &Engine, written: &Tenant) -> bool {
    let seen = engine.tenants().find(|seen| seen.name == written.name);
    seen.is_some_and(|seen| {
        let mut seen = seen.clone();
        seen.created = written.created;
        seen == *written
    })
}

fn has_reservation(engine: &Engine, asked: &Reservation, now: Time) -> bool {
    engine.reservations(now).iter().any(|seen| {
        let has_its_room = match asked.maintained_nodes() {
            Some(nodes) => {
                let present: BTreeSet<_> =
                    nodes.iter().filter(|node| engine.has_node(node)).collect();
                seen.is_maintenance() && seen.room.keys().eq(present)
            }
            None => seen.gpus == asked.gpus,
        };
        (&seen.name, seen.end) == (&asked.name, asked.end) && has_its_room
    })
}

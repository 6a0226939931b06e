//! What administrators write: Projects, Tenants, Reservations, Settings and priority classes.

use std::collections::BTreeMap;

use cede_api::{AnyReservationSpec, FieldError, ProjectSpecV2, SettingsSpecV2, from_value, keys};
use cede_engine::{AccountId, Event, Fact, Labels, PriorityClass};
use cede_runtime::{CheckedV2, KindV2, check_tree};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Cluster;
use super::meta::{Key, Meta, field};
use crate::json::object_or_empty;

/// One of cede's own objects, as last seen.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Written {
    pub uid: String,
    pub spec: Value,
    pub status: Value,
    /// Why it is not in force.
    pub fault: Option<String>,
}

#[derive(Default)]
pub struct Configuration {
    pub projects: BTreeMap<String, Written>,
    pub tenants: BTreeMap<String, Written>,
    pub reservations: BTreeMap<String, Written>,
    pub settings: BTreeMap<String, Written>,
    /// Kaiwo's annotations, by namespace.
    pub(super) kaiwo: BTreeMap<String, Labels>,
    /// The last Settings that could be read, as written and in the engine's terms.
    pub(crate) in_force: SettingsSpecV2,
    pub(crate) engine_settings: cede_engine::Settings,
    /// What they have said that no event can, since the facts were last taken.
    pub(super) facts: Vec<Fact>,
    /// The accounts whose objects have appeared since then.
    pub(super) newly_seen: Vec<AccountId>,
}

impl Written {
    pub(super) fn of(object: &Value, meta: &Meta) -> Self {
        Self {
            uid: meta.handle.uid.clone(),
            spec: object["spec"].clone(),
            status: object["status"].clone(),
            fault: None,
        }
    }

    /// Durable state in its status, unless there is none that can be read.
    pub(crate) fn stored<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        field(&self.status, name).ok().flatten()
    }
}

impl Configuration {
    pub const fn of_v2(&self, kind: KindV2) -> &BTreeMap<String, Written> {
        match kind {
            KindV2::Project => &self.projects,
            KindV2::Tenant => &self.tenants,
            KindV2::Reservation => &self.reservations,
            _ => &self.settings,
        }
    }

    /// The bookings in their statuses.
    pub(crate) fn stored_bookings(&self) -> impl Iterator<Item = Event> {
        self.reservations.iter().filter_map(|(name, one)| {
            Some(Event::RestoreBooking(name.clone(), one.stored("booking")?))
        })
    }

    /// Each account's stored meter is among these once, when its object is first seen. Tenants may
    /// be seen late, where the server was upgraded before its role.
    pub(super) fn take_facts(&mut self) -> Vec<Fact> {
        let mut facts = std::mem::take(&mut self.facts);
        for account in std::mem::take(&mut self.newly_seen) {
            let written = self.of_v2(account.kind.into()).get(&account.name);
            let meter = written.and_then(|written| written.stored("meter"));
            facts.extend(meter.map(|meter| Fact::RestoreMeter(account, meter)));
        }
        facts
    }

    /// A Tenant that no longer parses keeps its last good form.
    pub(super) fn tenant(&mut self, meta: &Meta) -> Result<(), FieldError> {
        let (kind, name) = (KindV2::Tenant, &meta.key().name);
        let Some(written) = self.tenants.get_mut(name) else {
            return Ok(());
        };
        let read = CheckedV2::new(kind, name, &object_or_empty(&written.spec), meta.created);
        let fault = read.as_ref().err().cloned();
        written.fault = fault.as_ref().map(ToString::to_string);
        let told = read.unwrap_or_else(|fault| CheckedV2::broken(kind, name, &fault));
        self.facts.extend(told.facts);
        fault.map_or(Ok(()), Err)
    }

    /// Holds a Tenant against the others, as the webhook would.
    fn check_tree(&self, name: &str) -> Result<(), FieldError> {
        let Some(written) = self.tenants.get(name) else {
            return Ok(());
        };
        let all = self.tenants.iter().map(|(name, one)| (name, &one.spec));
        check_tree(name, &written.spec, all)
    }

    pub(super) fn project(
        &mut self,
        name: &str,
        events: &mut Vec<Event>,
    ) -> Result<(), FieldError> {
        let Some(written) = self.projects.get_mut(name) else {
            return Ok(());
        };
        let read = from_value::<ProjectSpecV2>(&written.spec, "spec")
            .and_then(|spec| Ok((spec.to_project(name)?, spec.facts(name)?, spec)));
        let mut fault = read.as_ref().err().cloned();
        if let Ok((mut project, facts, spec)) = read {
            match self
                .kaiwo
                .get(name)
                .map(|annotations| spec.idle_rule_with(annotations))
            {
                Some(Ok(rule)) => project.idle = rule,
                Some(Err(error)) => fault = Some(error),
                None => {}
            }
            self.facts.extend(facts);
            events.push(Event::Project(project));
        }
        written.fault = fault.as_ref().map(ToString::to_string);
        events.extend(written.fault.clone().map(|fault| Event::ProjectBroken {
            name: name.into(),
            fault,
        }));
        fault.map_or(Ok(()), Err)
    }

    /// A Reservation that no longer parses keeps its last good form.
    pub(super) fn reservation(
        &mut self,
        meta: &Meta,
        events: &mut Vec<Event>,
    ) -> Result<(), FieldError> {
        let name = &meta.key().name;
        let Some(written) = self.reservations.get_mut(name) else {
            return Ok(());
        };
        let read = AnyReservationSpec::read(&written.spec)
            .and_then(|spec| spec.to_reservation(name, meta.submitted().0));
        written.fault = read.as_ref().err().map(ToString::to_string);
        events.push(Event::Reservation(read?));
        Ok(())
    }

    pub(super) fn put_in_force(&mut self, spec: SettingsSpecV2) -> Result<(), FieldError> {
        self.engine_settings = spec.to_settings()?;
        let told = self.in_force.facts();
        let facts = spec.facts().into_iter();
        self.facts.extend(facts.filter(|fact| !told.contains(fact)));
        self.in_force = spec;
        Ok(())
    }

    /// The Settings in force: of several objects the first by name, and of one that does not parse,
    /// none.
    pub(super) fn settings_in_force(&mut self) -> Result<SettingsSpecV2, FieldError> {
        let Some((first, _)) = self
            .settings
            .first_key_value()
            .map(|(name, written)| (name.clone(), written))
        else {
            return Ok(SettingsSpecV2::default());
        };
        let read = from_value::<SettingsSpecV2>(&self.settings[&first].spec, "spec")
            .and_then(|spec| spec.to_settings().map(|_| spec));
        for (name, written) in &mut self.settings {
            let shadowed = (*name != first).then(|| {
                format!("only one Settings object counts, and that is {first}; delete this one")
            });
            written.fault = shadowed.or_else(|| read.as_ref().err().map(ToString::to_string));
        }
        read
    }
}

impl Cluster {
    /// [`Self::apply`], for an object from a file. One that no cluster has stored, and so has no
    /// uid, is refused where the webhook would refuse it.
    pub(crate) fn apply_written(&mut self, object: &Value) -> Result<(), FieldError> {
        self.apply(object)?;
        let key = Key::of(object);
        if key.sort() == (cede_api::GROUP, "Tenant") && object["metadata"]["uid"].is_null() {
            self.configuration.check_tree(&key.name)?;
        }
        Ok(())
    }
}

pub(super) fn class(object: &Value, name: &str) -> Result<Option<PriorityClass>, FieldError> {
    let value = field(object, "value")?
        .ok_or_else(|| FieldError::new("value", "it is missing; write a number, like 100"))?;
    let (preempts, global_default) = (
        object["preemptionPolicy"] != "Never",
        field(object, "globalDefault")?.unwrap_or(false),
    );
    Ok(
        (name != keys::NATIVE_CLASS && name != keys::PLACEHOLDER_CLASS).then(|| PriorityClass {
            name: name.into(),
            value,
            preempts,
            global_default,
        }),
    )
}

#[cfg(test)]
mod tests {
    use cede_engine::{Fact, Span};
    use serde_json::{Value, json};

    use crate::translate::{Cluster, Key};

    fn object(kind: &str, spec: &Value) -> Value {
        json!({"apiVersion": "cede.dev/v1alpha1", "kind": kind, "metadata": {"name": "a"}, "spec": spec})
    }

    #[test]
    fn the_settings_of_moves_are_told_as_they_are_set_and_removed_but_not_when_broken() {
        let mut cluster = Cluster::default();
        cluster.take_facts();
        let mut facts_after = |kind, spec| {
            let is_valid = cluster.apply(&object(kind, &spec)).is_ok();
            let mut facts = cluster.take_facts();
            facts.retain(|fact| !matches!(fact, Fact::Sharing { .. }));
            (is_valid, facts)
        };
        let refusal = |refuses| {
            vec![Fact::RefusesMoves {
                project: "a".into(),
                refuses,
            }]
        };
        let moves = |moves: Value| json!({"protection": {"moves": moves}});
        assert_eq!(
            facts_after("Project", moves(json!(false))),
            (true, refusal(true))
        );
        assert_eq!(facts_after("Project", moves(json!("no"))), (false, vec![]));
        assert_eq!(facts_after("Project", json!({})), (true, refusal(false)));

        let off = vec![Fact::MoveMaxLoss(Span::ZERO)];
        assert_eq!(
            facts_after("Settings", json!({"moveMaxLoss": 0})),
            (true, off)
        );
        assert_eq!(
            facts_after("Settings", json!({"moveMaxLoss": 5})),
            (false, vec![])
        );
        cluster.delete(&Key::of(&object("Settings", &Value::Null)));
        assert_eq!(
            cluster.take_facts(),
            [Fact::MoveMaxLoss(Fact::DEFAULT_MOVE_MAX_LOSS)]
        );
    }
}

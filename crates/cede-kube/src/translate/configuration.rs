//! What administrators write: Projects, Reservations, Settings and priority classes.

use std::collections::BTreeMap;

use cede_api::{AnyReservationSpec, FieldError, ProjectSpecV2, SettingsSpecV2, from_value, keys};
use cede_engine::{Event, Fact, Labels, PriorityClass};
use serde_json::Value;

use super::meta::{Meta, field};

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
    pub reservations: BTreeMap<String, Written>,
    pub settings: BTreeMap<String, Written>,
    /// Kaiwo's annotations, by namespace.
    pub(super) kaiwo: BTreeMap<String, Labels>,
    /// The last Settings that could be read, as written and in the engine's terms.
    pub(crate) in_force: SettingsSpecV2,
    pub(crate) engine_settings: cede_engine::Settings,
    /// What Projects and Settings have said of moves since the facts were last taken.
    pub(super) facts: Vec<Fact>,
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
}

impl Configuration {
    pub const fn of(&self, kind: cede_runtime::Kind) -> &BTreeMap<String, Written> {
        match kind {
            cede_runtime::Kind::Project => &self.projects,
            cede_runtime::Kind::Reservation => &self.reservations,
            cede_runtime::Kind::Settings => &self.settings,
        }
    }

    /// The meters and bookings in their statuses.
    pub fn stored(&self) -> impl Iterator<Item = Event> {
        fn read<T: serde::de::DeserializeOwned>(written: &Written, name: &str) -> Option<T> {
            field(&written.status, name).ok().flatten()
        }
        let meters = self
            .projects
            .iter()
            .filter_map(|(name, one)| Some(Event::RestoreMeter(name.clone(), read(one, "meter")?)));
        meters.chain(self.reservations.iter().filter_map(|(name, one)| {
            Some(Event::RestoreBooking(name.clone(), read(one, "booking")?))
        }))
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
            .and_then(|spec| Ok((spec.to_project(name)?, spec)));
        let mut fault = read.as_ref().err().cloned();
        if let Ok((mut project, spec)) = read {
            match self
                .kaiwo
                .get(name)
                .map(|annotations| spec.idle_rule_with(annotations))
            {
                Some(Ok(rule)) => project.idle = rule,
                Some(Err(error)) => fault = Some(error),
                None => {}
            }
            self.facts.push(spec.moves_fact(name));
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
        if spec.moves_fact() != self.in_force.moves_fact() {
            self.facts.push(spec.moves_fact());
        }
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
            (is_valid, cluster.take_facts())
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

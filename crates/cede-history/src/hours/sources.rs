//! The sources that go on, so that what each has added to the streams can be taken back.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::Time;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::levels::{ROWS_PER_STATEMENT, Steps, placeholders};
use super::pass::{Change, Stream};
use crate::store::{from_json, json};

/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub parts: Vec<Part>,
    pub ends_by: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    pub stream: Stream,
    pub units: i64,
    pub since: Time,
}

/// The sources that one transaction has loaded, and its changes to them and to the streams.
#[derive(Default)]
pub struct Sources {
    pub loaded: BTreeMap<String, Source>,
    changed: BTreeSet<String>,
    pub steps: Steps,
}

impl Sources {
    pub async fn load_all(&mut self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let query = sqlx::query_as("SELECT name, source FROM usage_sources");
        self.take_in(query.fetch_all(connection).await?)
    }

    pub async fn load(
        &mut self,
        connection: &mut AnyConnection,
        names: &[&str],
    ) -> sqlx::Result<()> {
        for names in names.chunks(ROWS_PER_STATEMENT) {
            let query = sqlx::query_as(AssertSqlSafe(format!(
                "SELECT name, source FROM usage_sources WHERE name IN {}",
                placeholders(1, names.len())
            )));
            let query = names.iter().fold(query, |query, name| query.bind(*name));
            self.take_in(query.fetch_all(&mut *connection).await?)?;
        }
        Ok(())
    }

    fn take_in(&mut self, rows: Vec<(String, String)>) -> sqlx::Result<()> {
        for (name, source) in rows {
            if !self.changed.contains(&name) {
                self.loaded.insert(name, from_json(&source)?);
            }
        }
        Ok(())
    }

    /// The source must have been loaded. If it is new, it counts from `began`, and otherwise it
    /// changes `now`.
    pub fn apply(&mut self, change: &Change, began: Time, now: Time) {
        let is_known = self.loaded.contains_key(&change.source);
        if !is_known || change.ended.is_none() {
            let at = if is_known { now } else { began };
            self.set(&change.source, &change.adds, change.ends_by, at);
        }
        if let Some(ended) = change.ended {
            self.end(&change.source, ended);
        }
    }

    pub fn end(&mut self, name: &str, at: Time) {
        self.set(name, &[], None, at);
    }

    pub fn set(&mut self, name: &str, adds: &[(Stream, i64)], ends_by: Option<Time>, at: Time) {
        let old = self.loaded.remove(name).unwrap_or_default();
        let is_part = |part: &Part, (stream, units): &(Stream, i64)| {
            (&part.stream, part.units) == (stream, *units)
        };
        let (mut parts, gone): (Vec<_>, Vec<_>) =
            (old.parts.iter().cloned()).partition(|part| adds.iter().any(|add| is_part(part, add)));
        for part in gone {
            // No stream gives back more than the source has added to it.
            (self.steps).add(&part.stream, at.max(part.since), -part.units);
        }
        for add in adds {
            if !old.parts.iter().any(|part| is_part(part, add)) {
                let (stream, units) = add.clone();
                self.steps.add(&stream, at, units);
                parts.push(Part {
                    stream,
                    units,
                    since: at,
                });
            }
        }
        let new = Source { parts, ends_by };
        if new != old {
            self.changed.insert(name.into());
        }
        if !new.parts.is_empty() {
            self.loaded.insert(name.into(), new);
        }
    }

    pub async fn store(&mut self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let changed = std::mem::take(&mut self.changed);
        let (going_on, ended): (Vec<_>, Vec<_>) =
            (changed.iter()).partition(|name| self.loaded.contains_key(*name));
        for names in ended.chunks(ROWS_PER_STATEMENT) {
            let query = sqlx::query(AssertSqlSafe(format!(
                "DELETE FROM usage_sources WHERE name IN {}",
                placeholders(1, names.len())
            )));
            let query = names.iter().fold(query, |query, name| query.bind(*name));
            query.execute(&mut *connection).await?;
        }
        for names in going_on.chunks(ROWS_PER_STATEMENT) {
            let mut query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO usage_sources (name, source) VALUES {}
                 ON CONFLICT (name) DO UPDATE SET source = excluded.source",
                placeholders(names.len(), 2)
            )));
            for name in names {
                query = query.bind(*name).bind(json(&self.loaded[*name])?);
            }
            query.execute(&mut *connection).await?;
        }
        self.steps.store(connection).await
    }
}

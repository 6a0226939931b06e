//! Who changed what. The database refuses to alter or remove an entry.
//! These types are a stored format and the API's JSON: add, and never rename.

use std::collections::BTreeSet;
use std::fmt;

use cede_engine::{Time, WorkloadId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::AnyConnection;

use crate::page::rows_to_fetch;
use crate::store::{from_json, json, text};
use crate::{Cursor, Error, Found, History};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct AuditEntry {
    /// Unique. It orders the entries of one millisecond.
    pub id: String,
    pub at: Time,
    /// Who made the change, or authorised the override.
    pub user: String,
    pub action: AuditAction,
    /// `Project`, `Reservation`, `Settings` or `Workload`.
    pub kind: String,
    pub name: String,
    pub project: Option<String>,
    pub changes: Vec<FieldChange>,
    /// The workload that an override lets into the reservation, or whose override an update withdraws.
    pub workload: Option<WorkloadId>,
    /// The risk that an override accepts.
    pub risk: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AuditAction {
    Create,
    Update,
    Delete,
    Override,
    Suspend,
    Resume,
}

impl fmt::Display for AuditAction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct FieldChange {
    /// Such as `spec.quota.gpus`.
    pub field: String,
    /// Null if it was not set. So is `after`.
    pub before: Value,
    pub after: Value,
}

impl FieldChange {
    /// The fields at or under `field` that differ. A list counts as one field.
    pub fn between(field: &str, before: &Value, after: &Value) -> Vec<Self> {
        if before == after {
            return Vec::new();
        }
        if ![before, after]
            .iter()
            .all(|value| value.is_object() || value.is_null())
        {
            return vec![Self {
                field: field.into(),
                before: before.clone(),
                after: after.clone(),
            }];
        }
        let keys: BTreeSet<&String> = [before, after]
            .into_iter()
            .filter_map(Value::as_object)
            .flat_map(|fields| fields.keys())
            .collect();
        keys.into_iter()
            .flat_map(|key| Self::between(&format!("{field}.{key}"), &before[key], &after[key]))
            .collect()
    }
}

impl fmt::Display for FieldChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.before, &self.after) {
            (Value::Null, after) => write!(f, "{} = {after}", self.field),
            (before, Value::Null) => write!(f, "{} was {before}", self.field),
            (before, after) => write!(f, "{}: {before} -> {after}", self.field),
        }
    }
}

impl AuditEntry {
    /// What changed, in a line.
    pub fn detail(&self) -> String {
        match (&self.workload, &self.risk) {
            (Some(workload), Some(risk)) => format!("lets {workload} in; accepted risk: {risk}"),
            _ => self
                .changes
                .iter()
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join("; "),
        }
    }
}

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct AuditFilter {
    pub user: Option<String>,
    pub action: Option<AuditAction>,
    /// In any letter case.
    pub kind: Option<String>,
    pub name: Option<String>,
    pub project: Option<String>,
    pub since: Option<Time>,
    pub until: Option<Time>,
    pub after: Option<Cursor>,
}

pub async fn insert(connection: &mut AnyConnection, entry: &AuditEntry) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO audit (id, happened, actor, action, kind, name, project, entry)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT DO NOTHING",
    )
    .bind(&entry.id)
    .bind(entry.at.0)
    .bind(text(&entry.user))
    .bind(entry.action.to_string())
    .bind(&entry.kind)
    .bind(text(&entry.name))
    .bind(text(entry.project.as_deref().unwrap_or_default()))
    .bind(json(entry)?)
    .execute(connection)
    .await
    .map(drop)
}

const SEARCH: &str = "
    SELECT entry FROM audit
    WHERE happened >= $1 AND happened < $2 AND (happened, id) < ($3, $4)
      AND ($5 IS NULL OR actor = $5) AND ($6 IS NULL OR action = $6) AND ($7 IS NULL OR LOWER(kind) = LOWER($7))
      AND ($8 IS NULL OR name = $8) AND ($9 IS NULL OR project = $9)
    ORDER BY happened DESC, id DESC LIMIT $10";

impl History {
    pub async fn audit(
        &self,
        filter: &AuditFilter,
        limit: usize,
    ) -> Result<Found<AuditEntry>, Error> {
        let rows: Vec<String> = sqlx::query_scalar(SEARCH)
            .bind(filter.since.map_or(i64::MIN, |since| since.0))
            .bind(filter.until.map_or(i64::MAX, |until| until.0))
            .bind(filter.after.as_ref().map_or(i64::MAX, |after| after.at))
            .bind(
                filter
                    .after
                    .as_ref()
                    .map_or_else(String::new, |after| text(&after.id)),
            )
            .bind(filter.user.as_deref().map(text))
            .bind(filter.action.map(|action| action.to_string()))
            .bind(filter.kind.as_deref().map(text))
            .bind(filter.name.as_deref().map(text))
            .bind(filter.project.as_deref().map(text))
            .bind(rows_to_fetch(limit))
            .fetch_all(self.pool().await?)
            .await?;
        let entries: Vec<AuditEntry> = rows
            .iter()
            .map(|row| from_json(row))
            .collect::<Result<_, _>>()?;
        Ok(Found::page(entries, limit, |entry| {
            Cursor::new(entry.at.0, &entry.id)
        }))
    }
}

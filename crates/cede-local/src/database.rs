//! The rows of `machine.db`. Every write is on the disk before it returns.

use std::path::Path;

use cede_engine::{Standing, Time, WorkloadId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::sqlite::{
    SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow, SqliteSynchronous,
};
use sqlx::{Row, SqlitePool};

use crate::job::{Ending, Job, JobStatus};

pub const FILE: &str = "machine.db";

#[derive(Clone, Debug)]
pub struct JobRow {
    pub number: i64,
    pub submitted: Time,
    pub job: Job,
    pub standing: Standing,
    /// The cards of the job's present run.
    pub cards: Vec<String>,
    pub suspended: bool,
    pub cancelled: bool,
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub struct ObjectRow {
    pub name: String,
    pub version: i64,
    pub created: Time,
    pub spec: Value,
    pub state: Option<Value>,
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::json!(value).to_string()
}

pub fn parsed<T: DeserializeOwned>(row: &SqliteRow, column: &str) -> sqlx::Result<T> {
    let text: Option<&str> = row.try_get(column)?;
    serde_json::from_str(text.unwrap_or("null")).map_err(|error| sqlx::Error::Decode(error.into()))
}

impl JobRow {
    fn read(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            number: row.try_get("number")?,
            submitted: Time(row.try_get("submitted")?),
            job: parsed(row, "job")?,
            standing: parsed(row, "standing")?,
            cards: parsed(row, "cards")?,
            suspended: row.try_get("suspended")?,
            cancelled: row.try_get("cancelled")?,
            ending: parsed(row, "ending")?,
        })
    }

    pub fn status(&self) -> JobStatus {
        JobStatus {
            workload: self.job.submission.id(),
            number: self.number,
            cards: self.cards.clone(),
            ending: self.ending.clone(),
        }
    }
}

impl ObjectRow {
    fn read(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            name: row.try_get("name")?,
            version: row.try_get("version")?,
            created: Time(row.try_get("created")?),
            spec: parsed(row, "spec")?,
            state: parsed(row, "state")?,
        })
    }
}

#[derive(Clone)]
pub struct Database(pub SqlitePool);

impl Database {
    pub async fn open(directory: &Path) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let options = SqliteConnectOptions::new()
            .filename(directory.join(FILE))
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full);
        let pool = SqlitePoolOptions::new()
            .max_connections(1)
            .idle_timeout(None)
            .max_lifetime(None)
            .connect_with(options)
            .await?;
        let sql = sqlx::SqlStr::from_static(include_str!("../migrations/0001_machine.sql"));
        let first = sqlx::migrate::Migration::new(
            1,
            "machine".into(),
            sqlx::migrate::MigrationType::Simple,
            sql,
            false,
        );
        sqlx::migrate::Migrator::with_migrations(vec![first])
            .run(&pool)
            .await?;
        Ok(Self(pool))
    }

    pub async fn live_jobs(&self) -> sqlx::Result<Vec<JobRow>> {
        sqlx::query("SELECT * FROM jobs WHERE ending IS NULL ORDER BY number")
            .fetch_all(&self.0)
            .await?
            .iter()
            .map(JobRow::read)
            .collect()
    }

    /// The last job to have had the id.
    pub async fn job(&self, id: &WorkloadId) -> sqlx::Result<Option<JobRow>> {
        let query = sqlx::query("SELECT * FROM jobs WHERE id = $1 ORDER BY number DESC LIMIT 1")
            .bind(id.as_str());
        query
            .fetch_optional(&self.0)
            .await?
            .as_ref()
            .map(JobRow::read)
            .transpose()
    }

    pub async fn objects(&self, kind: &str) -> sqlx::Result<Vec<ObjectRow>> {
        let rows = sqlx::query("SELECT * FROM objects WHERE kind = $1 ORDER BY name")
            .bind(kind)
            .fetch_all(&self.0)
            .await?;
        rows.iter().map(ObjectRow::read).collect()
    }

    pub async fn object(&self, kind: &str, name: &str) -> sqlx::Result<Option<ObjectRow>> {
        let query = sqlx::query("SELECT * FROM objects WHERE kind = $1 AND name = $2")
            .bind(kind)
            .bind(name);
        let row = query.fetch_optional(&self.0).await?;
        row.as_ref().map(ObjectRow::read).transpose()
    }
}

//! The rows of `machine.db`. Every write is on the disk before it returns.

use std::path::Path;

use cede_engine::{Standing, Suspension, Time, WorkloadId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::migrate::{Migration, MigrationType, Migrator};
use sqlx::query::Query;
use sqlx::sqlite::{
    SqliteArguments, SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow,
    SqliteSynchronous,
};
use sqlx::{Row, Sqlite, SqlitePool};

use crate::course::{Course, Ending};
use crate::job::{Dependency, Job, JobStatus};
use crate::shell::Shell;

type Statement = Query<'static, Sqlite, SqliteArguments>;

pub const FILE: &str = "machine.db";

/// A released migration never changes, not even its comments: its checksum is in every database.
const MIGRATIONS: [(&str, &str); 3] = [
    ("machine", include_str!("../migrations/0001_machine.sql")),
    ("jobs", include_str!("../migrations/0002_jobs.sql")),
    (
        "suspensions",
        include_str!("../migrations/0003_suspensions.sql"),
    ),
];

#[derive(Clone, Debug, Default)]
pub struct JobRow {
    pub number: i64,
    pub submitted: Time,
    pub job: Job,
    /// Shared by an array's jobs. `None` once the job has been submitted again.
    pub family: Option<i64>,
    pub shell: Option<i64>,
    pub standing: Standing,
    pub course: Course,
    /// The cards of the job's present run.
    pub cards: Vec<String>,
    pub suspended: bool,
    /// The last one, where its user is known.
    pub suspension: Option<Suspension>,
    pub cancelled: bool,
    pub ending: Option<Ending>,
    pub is_log_removed: bool,
}

/// How far the jobs of a dependency have come.
#[derive(Clone, Debug)]
pub struct Progress {
    pub has_ended: bool,
    /// The first that has ended and not succeeded.
    pub failed: Option<WorkloadId>,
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

/// Makes or replaces an object of a kind that has no versions, such as a priority class.
pub fn put_object(kind: &str, name: &str, created: Time, spec: &impl Serialize) -> Statement {
    let sql = "INSERT OR REPLACE INTO objects (kind, name, version, created, spec) VALUES ($1, $2, 1, $3, $4)";
    sqlx::query(sql)
        .bind(kind)
        .bind(name)
        .bind(created.0)
        .bind(json(spec))
}

pub fn delete_object(kind: &str, name: &str) -> Statement {
    sqlx::query("DELETE FROM objects WHERE kind = $1 AND name = $2")
        .bind(kind)
        .bind(name)
}

impl JobRow {
    fn read(row: &SqliteRow) -> sqlx::Result<Self> {
        Ok(Self {
            number: row.try_get("number")?,
            submitted: Time(row.try_get("submitted")?),
            job: parsed(row, "job")?,
            family: row.try_get("family")?,
            shell: row.try_get("shell")?,
            standing: parsed(row, "standing")?,
            course: parsed(row, "course")?,
            cards: parsed(row, "cards")?,
            suspended: row.try_get("suspended")?,
            suspension: parsed(row, "suspension")?,
            cancelled: row.try_get("cancelled")?,
            ending: parsed(row, "ending")?,
            is_log_removed: row.try_get("log_removed")?,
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

/// The condition for [`Database::family`]. An array's stem gains a user's suffix if it is submitted
/// again beside a namesake, so only the index is compared.
macro_rules! in_family {
    () => {
        "family = $1 AND (instr($2, ':') = 0 OR id = stem || substr($2, instr($2, ':')))"
    };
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
        let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
            let sql = sqlx::SqlStr::from_static(sql);
            Migration::new(version, name.into(), MigrationType::Simple, sql, false)
        };
        let migrations = (1..).zip(MIGRATIONS).map(migration).collect();
        Migrator::with_migrations(migrations).run(&pool).await?;
        Ok(Self(pool))
    }

    async fn jobs(&self, query: Statement) -> sqlx::Result<Vec<JobRow>> {
        let rows = query.fetch_all(&self.0).await?;
        rows.iter().map(JobRow::read).collect()
    }

    pub async fn live_jobs(&self) -> sqlx::Result<Vec<JobRow>> {
        let sql = "SELECT * FROM jobs WHERE ended IS NULL ORDER BY number";
        self.jobs(sqlx::query(sql)).await
    }

    /// From `since` up to but not including `until`, the last to end first.
    pub async fn ended_jobs(&self, since: Time, until: Time) -> sqlx::Result<Vec<JobRow>> {
        let sql =
            "SELECT * FROM jobs WHERE ended >= $1 AND ended < $2 ORDER BY ended DESC, number DESC";
        self.jobs(sqlx::query(sql).bind(since.0).bind(until.0))
            .await
    }

    /// The last job to have had the id.
    pub async fn job(&self, id: &WorkloadId) -> sqlx::Result<Option<JobRow>> {
        let sql = "SELECT * FROM jobs WHERE id = $1 ORDER BY number DESC LIMIT 1";
        Ok(self.jobs(sqlx::query(sql).bind(id.as_str())).await?.pop())
    }

    pub async fn numbered(&self, numbers: &[i64]) -> sqlx::Result<Vec<JobRow>> {
        let sql =
            "SELECT * FROM jobs WHERE number IN (SELECT value FROM json_each($1)) ORDER BY number";
        self.jobs(sqlx::query(sql).bind(json(&numbers))).await
    }

    /// All of a family's jobs, or the one of an array that `id` names.
    pub async fn family(&self, family: i64, id: &WorkloadId) -> sqlx::Result<Vec<JobRow>> {
        let sql = concat!(
            "SELECT * FROM jobs WHERE ",
            in_family!(),
            " ORDER BY number"
        );
        self.jobs(sqlx::query(sql).bind(family).bind(id.as_str()))
            .await
    }

    pub async fn progress(&self, dependency: &Dependency) -> sqlx::Result<Progress> {
        let sql = concat!(
            "SELECT count(*) = count(ending), min(id) FILTER (WHERE ending IS NOT NULL AND ending ->> '$.exit_code' IS NOT 0)
             FROM jobs WHERE ",
            in_family!()
        );
        let query = sqlx::query_as::<_, (bool, Option<String>)>(sql);
        let query = query.bind(dependency.family).bind(dependency.id.as_str());
        let (has_ended, failed) = query.fetch_one(&self.0).await?;
        let failed = failed.map(|id| id.as_str().into());
        Ok(Progress { has_ended, failed })
    }

    /// `None` once it has been forgotten.
    pub async fn shell(&self, number: Option<i64>) -> sqlx::Result<Option<Shell>> {
        let query = sqlx::query("SELECT shell FROM shells WHERE number = $1").bind(number);
        let row = query.fetch_optional(&self.0).await?;
        row.map(|row| parsed(&row, "shell")).transpose()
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

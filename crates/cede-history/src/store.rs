//! Opening the database, and writing to it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cede_engine::{
    Closure, Entry, Gpus, IdleSpell, PreemptionId, Remark, Time, WithdrawnRun, WorkloadId,
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{MigrateError, Migration, MigrationType, Migrator};
use sqlx::postgres::PgConnectOptions;
use sqlx::{AnyConnection, AnyPool, Executor, SqlSafeStr};
use tokio::sync::OnceCell;

use crate::{
    AuditEntry, EndedJob, Habits, JobEnding, UsagePass, VictimGpus, audit, closures, hours, idle,
    jobs, preemptions, usage, withdrawals,
};

const LONGEST_WAIT: Duration = Duration::from_secs(3);
const ESCAPED_IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/');

#[derive(Clone, Copy, Debug)]
enum Dialect {
    Sqlite,
    Postgres,
}

impl Dialect {
    /// The migrations, in order. A released migration never changes, not even its comments: its
    /// checksum is in
    /// every database.
    fn migrator(self) -> Migrator {
        let append_only = match self {
            Self::Sqlite => include_str!("../migrations/0004_append_only.sqlite.sql"),
            Self::Postgres => include_str!("../migrations/0004_append_only.postgres.sql"),
        };
        let migrations = [
            (
                "preemptions",
                include_str!("../migrations/0001_preemptions.sql"),
            ),
            ("usage", include_str!("../migrations/0002_usage.sql")),
            ("audit", include_str!("../migrations/0003_audit.sql")),
            ("append only", append_only),
            ("jobs", include_str!("../migrations/0005_jobs.sql")),
            (
                "withdrawals",
                include_str!("../migrations/0006_withdrawals.sql"),
            ),
            ("fates", include_str!("../migrations/0007_fates.sql")),
            ("hours", include_str!("../migrations/0008_hours.sql")),
            ("sessions", include_str!("../migrations/0009_sessions.sql")),
        ];
        let migration = |(version, (name, sql)): (i64, (&'static str, &'static str))| {
            Migration::new(
                version,
                name.into(),
                MigrationType::Simple,
                sql.into_sql_str(),
                false,
            )
        };
        Migrator::with_migrations((1..).zip(migrations).map(migration).collect())
    }

    /// The SQL that each new connection runs first.
    const fn connection_setup(self) -> &'static str {
        match self {
            Self::Sqlite => "PRAGMA journal_mode = WAL",
            Self::Postgres => "SET statement_timeout = '30s'",
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot create the data directory {}", path.display())]
    Directory {
        path: PathBuf,
        source: std::io::Error,
    },
    /// The message leaves out the URL, which may hold a password.
    #[error(
        "the database's URL is not understood; write it like postgres://USER:PASSWORD@HOST:5432/DATABASE"
    )]
    Url,
    #[error(
        "{place} was written by a newer release of cede (schema {found}): run that release, or start an empty history"
    )]
    Newer { place: Arc<str>, found: i64 },
    #[error("cannot prepare {place}: {fault}")]
    Unprepared {
        place: Arc<str>,
        fault: MigrateError,
    },
    #[error("{0}")]
    Database(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(fault: sqlx::Error) -> Self {
        Self::Database(fault)
    }
}

/// Something to remember. Storing one twice changes nothing.
///
/// A driver may keep a memo with its own state until it is stored here, so add fields with defaults
/// and rename none. Those of usage cannot be serialised, since a restart takes a census in any case.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Memo {
    Step(Entry),
    /// From `since` on, the project uses `gpus`, for no known user and of no known model.
    #[serde(skip)]
    Usage {
        project: String,
        since: Time,
        gpus: u64,
    },
    /// What changed in the GPUs that runs and reservations have.
    #[serde(skip)]
    Pass(UsagePass),
    #[serde(skip)]
    VictimGpus(VictimGpus),
    /// With the exact GPUs of its run.
    #[serde(skip)]
    Idle(IdleSpell, Gpus),
    Job(EndedJob),
    /// A preemption's victim ended before it ran again.
    NeverResumed {
        preemption: PreemptionId,
        victim: WorkloadId,
        ended: Time,
        ending: JobEnding,
    },
    Withdrawn(WithdrawnRun),
    /// From `since` on, the nodes that are closed for this cause have `gpus`.
    #[serde(skip)]
    Closed {
        closure: Closure,
        since: Time,
        gpus: u64,
    },
    Audit(AuditEntry),
    /// What became of a victim, beyond being stopped.
    Remark(Remark),
    /// How a victim saved its work at the time of its stop.
    Habits {
        preemption: PreemptionId,
        victim: WorkloadId,
        habits: Habits,
    },
}

/// The history database. Clones share their connections.
///
/// A database that cannot be reached at first is no error, since scheduling goes on without it:
/// each use
/// tries again.
#[derive(Clone, Debug)]
pub struct History {
    /// Where the database is, as messages name it.
    place: Arc<str>,
    dialect: Dialect,
    pool: AnyPool,
    migrated: Arc<OnceCell<()>>,
}

impl History {
    /// Opens or creates the SQLite file `history.db` in `directory`.
    pub async fn open(directory: &Path) -> Result<Self, Error> {
        let created = tokio::fs::create_dir_all(directory)
            .await
            .and_then(|()| std::path::absolute(directory));
        let path = created
            .map_err(|source| Error::Directory {
                path: directory.into(),
                source,
            })?
            .join("history.db");
        let escaped = percent_encode(path.as_os_str().as_encoded_bytes(), ESCAPED_IN_PATHS);
        Self::start(
            Dialect::Sqlite,
            &format!("sqlite://{escaped}?mode=rwc"),
            path.display().to_string(),
        )
        .await
    }

    /// Uses the PostgreSQL database at `url`, which several replicas may share.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        if !is_postgres {
            return Err(Error::Url);
        }
        let options: PgConnectOptions = url.parse().map_err(|_| Error::Url)?;
        let place = format!(
            "the database at {}:{}",
            options.get_host(),
            options.get_port()
        );
        Self::start(Dialect::Postgres, url, place).await
    }

    async fn start(dialect: Dialect, url: &str, place: String) -> Result<Self, Error> {
        sqlx::any::install_default_drivers();
        let pool = AnyPoolOptions::new()
            .max_connections(4)
            .acquire_timeout(LONGEST_WAIT)
            .after_connect(move |connection, _| {
                Box::pin(async move {
                    connection
                        .execute(dialect.connection_setup())
                        .await
                        .map(drop)
                })
            })
            .connect_lazy_with(url.parse::<AnyConnectOptions>().map_err(|_| Error::Url)?);
        let history = Self {
            place: place.into(),
            dialect,
            pool,
            migrated: Arc::default(),
        };
        match history.pool().await {
            Ok(_) => {}
            Err(newer @ Error::Newer { .. }) => return Err(newer),
            Err(fault) => {
                tracing::warn!(%fault, "the history is unavailable; scheduling goes on without it")
            }
        }
        Ok(history)
    }

    pub(crate) async fn pool(&self) -> Result<&AnyPool, Error> {
        let migrate = || async {
            // Detached, so that a migration that fails gives up its lock with its connection.
            let mut connection = self.pool.acquire().await?.detach();
            self.dialect
                .migrator()
                .run_direct(None, &mut connection, false)
                .await
        };
        self.migrated
            .get_or_try_init(migrate)
            .await
            .map(|()| &self.pool)
            .map_err(|fault| match fault {
                MigrateError::VersionMissing(found) => Error::Newer {
                    place: self.place.clone(),
                    found,
                },
                fault => Error::Unprepared {
                    place: self.place.clone(),
                    fault,
                },
            })
    }

    /// Stores all of `memos` or none.
    pub async fn store(&self, memos: &[Memo]) -> Result<(), Error> {
        let mut transaction = self.pool().await?.begin().await?;
        let (mut steps, mut remarks, mut passes) = (Vec::new(), Vec::new(), Vec::new());
        for memo in memos {
            match memo {
                Memo::Step(entry) => steps.push(entry),
                Memo::Usage {
                    project,
                    since,
                    gpus,
                } => usage::insert(&mut transaction, project, *since, *gpus).await?,
                Memo::Pass(pass) => passes.push(pass),
                Memo::VictimGpus(victim) => {
                    hours::victims::insert(&mut transaction, victim).await?
                }
                Memo::Idle(spell, gpus) => idle::insert(&mut transaction, spell, *gpus).await?,
                Memo::Job(job) => jobs::insert(&mut transaction, job).await?,
                Memo::NeverResumed {
                    preemption,
                    victim,
                    ended,
                    ending,
                } => {
                    preemptions::unresumed::insert(
                        &mut transaction,
                        preemption,
                        victim,
                        *ended,
                        *ending,
                    )
                    .await?;
                }
                Memo::Withdrawn(run) => withdrawals::insert(&mut transaction, run).await?,
                Memo::Closed {
                    closure,
                    since,
                    gpus,
                } => closures::insert(&mut transaction, *closure, *since, *gpus).await?,
                Memo::Audit(entry) => audit::insert(&mut transaction, entry).await?,
                Memo::Remark(remark) => remarks.push(remark),
                Memo::Habits {
                    preemption,
                    victim,
                    habits,
                } => {
                    preemptions::habits::insert(&mut transaction, preemption, victim, *habits)
                        .await?;
                }
            }
        }
        preemptions::insert(&mut transaction, &steps, &remarks).await?;
        hours::writer::insert(&mut transaction, &passes).await?;
        Ok(transaction.commit().await?)
    }

    /// Every project that has a history, deleted ones included.
    pub async fn projects(&self) -> Result<BTreeSet<String>, Error> {
        Ok(sqlx::query_scalar("SELECT name FROM projects")
            .fetch_all(self.pool().await?)
            .await?
            .into_iter()
            .collect())
    }
}

pub async fn note_project(connection: &mut AnyConnection, project: &str) -> sqlx::Result<()> {
    // Maintenance belongs to no project.
    if project.is_empty() {
        return Ok(());
    }
    let insert = sqlx::query("INSERT INTO projects (name) VALUES ($1) ON CONFLICT DO NOTHING");
    insert
        .bind(text(project))
        .execute(connection)
        .await
        .map(drop)
}

/// PostgreSQL refuses a NUL in text, and one refused fact would hold up all that follow it.
pub fn text(written: &str) -> String {
    written.replace('\0', "\u{fffd}")
}

pub fn json(value: &impl Serialize) -> sqlx::Result<String> {
    serde_json::to_string(value).map_err(|fault| sqlx::Error::Encode(fault.into()))
}

pub fn from_json<T: DeserializeOwned>(stored: &str) -> sqlx::Result<T> {
    serde_json::from_str(stored).map_err(|fault| sqlx::Error::Decode(fault.into()))
}

pub fn signed(count: u64) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

/// Capped so that one absurd amount cannot overflow every total that it is in. As a cost, about
/// 9,000 GPU-years.
pub fn summable(amount: u64) -> i64 {
    amount.min(1 << 48).cast_signed()
}

//! Jobs that have ended, in the terms of a trace that the simulator replays.

use std::collections::BTreeMap;
use std::fmt;

use cede_engine::{Time, WorkloadId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::page::rows_to_fetch;
use crate::preemptions::fates;
use crate::store::{from_json, json, note_project, text};
use crate::{Cursor, Error, Found, History, Scope};

/// A Job that was started, and has finished or been deleted. Lengths of time are in seconds.
// A stored format and the API's JSON: add, and never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PastJob {
    pub name: WorkloadId,
    pub project: String,
    pub owner: String,
    pub submit_time: Time,
    pub ended: Time,
    /// How long it ran in all, less the work that it lost to stops and restores.
    pub duration: f64,
    pub gpus: u64,
    /// Its class.
    pub priority: String,
    pub priority_value: Option<i32>,
    pub preemptible: bool,
    pub interruptions: u32,
    pub checkpoint_interval: Option<f64>,
    pub checkpoint_time: Option<f64>,
    pub restore_time: Option<f64>,
    pub expected_runtime: Option<f64>,
}

/// A past Job, and how it ended.
// A stored format and the API's JSON: add, and never rename.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PastJob")]
#[non_exhaustive]
pub struct EndedJob {
    #[serde(flatten)]
    pub job: PastJob,
    #[serde(default)]
    pub ending: JobEnding,
    /// How many of its interruptions had each fate, such as `Moved`. This is worked out from the
    /// preemptions when the Job is read.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub fates: BTreeMap<String, u64>,
    /// The authenticated user who submitted it, where that was recorded.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub submitter: String,
    /// Where it is known. Of several pods, that of the last one that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// On one machine, the limit of its own at which it failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit_reached: Option<RunLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum RunLimit {
    Time,
    Memory,
}

impl EndedJob {
    pub const fn new(job: PastJob, ending: JobEnding) -> Self {
        Self {
            job,
            ending,
            fates: BTreeMap::new(),
            submitter: String::new(),
            exit_code: None,
            limit_reached: None,
        }
    }
}

/// To cancel a job on one machine is to delete it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum JobEnding {
    Succeeded,
    Failed,
    /// It succeeded or failed, and cede was not told which.
    Finished,
    DeletedWhileRunning,
    /// It was being stopped by a preemption, or had been and had not run since.
    DeletedWhilePreempted,
    /// It had been suspended by its owner or withdrawn, and had not run since.
    DeletedWhileWaiting,
    /// On one machine: it was cancelled before its first start, or its dependency failed.
    NeverRan,
    /// It finished or was deleted, and cede was not told which or did not yet record that.
    #[default]
    #[serde(other)]
    Unknown,
}

impl fmt::Display for JobEnding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Finished => "finished",
            Self::DeletedWhileRunning => "deleted while running",
            Self::DeletedWhilePreempted => "deleted while preempted",
            Self::DeletedWhileWaiting => "deleted while waiting",
            Self::NeverRan => "never ran",
            Self::Unknown => "unknown",
        })
    }
}

pub async fn insert(connection: &mut AnyConnection, ended: &EndedJob) -> sqlx::Result<()> {
    let job = &ended.job;
    note_project(connection, &job.project).await?;
    sqlx::query(
        "INSERT INTO jobs (id, ended, project, job) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
    )
    .bind(text(&format!("{}.{}", job.submit_time.0, job.name)))
    .bind(job.ended.0)
    .bind(text(&job.project))
    .bind(json(ended)?)
    .execute(connection)
    .await
    .map(drop)
}

/// Which ended Jobs to find. All that is given must hold.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct JobFilter {
    /// A part of its name in any case, or with a slash, a part of its id.
    pub search: Option<String>,
    /// Its id, or that of its array.
    pub workload: Option<WorkloadId>,
    /// Its owner or its submitter.
    pub user: Option<String>,
}

/// A row's id without the time of submission, which leaves a full stop and the Job's id.
const DOTTED_ID: &str = "LTRIM(id, '-0123456789')";

impl JobFilter {
    /// SQL that holds for the Jobs that pass, with the parameters to bind after `bound_before` others.
    fn condition(&self, bound_before: usize) -> sqlx::Result<(String, Vec<String>)> {
        let (mut conditions, mut parameters) = (vec!["TRUE".to_owned()], Vec::new());
        let mut bind = |value: String| {
            parameters.push(text(&value));
            format!("${}", bound_before + parameters.len())
        };
        if let Some(search) = &self.search {
            let before = if search.contains('/') { "%.%" } else { "%/%/%" };
            let literal = search
                .replace('!', "!!")
                .replace('%', "!%")
                .replace('_', "!_");
            let pattern = bind(format!("{before}{}%", literal.to_ascii_lowercase()));
            conditions.push(format!("LOWER(id) LIKE {pattern} ESCAPE '!'"));
        }
        if let Some(id) = &self.workload {
            let [own, of_array] = ["", ":"].map(|mark| bind(format!(".{}{mark}", id.as_str())));
            conditions.push(format!(
                "({DOTTED_ID} = {own} OR SUBSTR({DOTTED_ID}, 1, LENGTH({of_array})) = {of_array})"
            ));
        }
        if let Some(user) = &self.user {
            // Both databases can look for exact text this way. A value's own quotes are escaped in
            // JSON, so no value can pass for a field.
            let user = json(user)?;
            let has = |field| {
                format!(
                    "REPLACE(job, {}, '') <> job",
                    bind(format!(r#""{field}":{user}"#))
                )
            };
            conditions.push(format!(
                "({})",
                ["owner", "submitter"].map(has).join(" OR ")
            ));
        }
        Ok((conditions.join(" AND "), parameters))
    }
}

impl History {
    /// The Jobs that ended from `since` up to but not including `until`.
    pub async fn ended_jobs(
        &self,
        period: (Time, Time),
        after: Option<&Cursor>,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<EndedJob>, Error> {
        let all = JobFilter::default();
        self.find_ended_jobs(&all, period, after, scope, limit)
            .await
    }

    /// Those of [`Self::ended_jobs`] that pass a filter.
    pub async fn find_ended_jobs(
        &self,
        filter: &JobFilter,
        (since, until): (Time, Time),
        after: Option<&Cursor>,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<EndedJob>, Error> {
        let (passes, parameters) = filter.condition(5)?;
        let sql = format!(
            "SELECT ended, id, job FROM jobs WHERE ended >= $1 AND ended < $2 AND (ended, id) < ($3, $4) AND {} AND {passes}
             ORDER BY ended DESC, id DESC LIMIT $5",
            scope.condition("project", 5 + parameters.len())
        );
        let query = sqlx::query_as::<_, (i64, String, String)>(sqlx::AssertSqlSafe(sql))
            .bind(since.0)
            .bind(until.0)
            .bind(after.map_or(i64::MAX, |after| after.at))
            .bind(after.map_or_else(String::new, |after| text(&after.id)))
            .bind(rows_to_fetch(limit));
        let rows = (parameters.into_iter().chain(scope.parameters()))
            .fold(query, |query, parameter| query.bind(parameter))
            .fetch_all(self.pool().await?);
        let page = Found::page(rows.await?, limit, |(at, id, _)| Cursor::new(*at, id));
        let mut items = Vec::new();
        for (.., stored) in &page.items {
            let mut ended: EndedJob = from_json(stored)?;
            if ended.job.interruptions > 0 {
                ended.fates = fates::counts_of_job(self.pool().await?, &ended.job).await?;
            }
            items.push(ended);
        }
        Ok(Found {
            items,
            next: page.next,
        })
    }
}

//! GPUs in use over time, by project. These types are the API's JSON: add, and never rename.

use cede_engine::{Cost, Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AnyPool};

use crate::store::{note_project, signed, text};
use crate::{Error, History, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    pub since: Time,
    pub until: Time,
    /// The length of each step. The last ends at `until`, and may be shorter.
    pub step_milliseconds: i64,
    /// By name. One that used nothing is left out.
    pub projects: Vec<ProjectUsage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectUsage {
    pub project: String,
    pub gpu_seconds: u64,
    /// The mean in each step.
    pub gpus: Vec<f64>,
}

/// A row of `usage`: since when, how many GPUs, and the GPU-milliseconds used before then.
type Level = (i64, i64, i64);

fn total_at(level: Option<&Level>, at: Time) -> i64 {
    level.map_or(0, |(since, gpus, total)| {
        total.saturating_add(gpus.saturating_mul(at.0.saturating_sub(*since)))
    })
}

const LEVEL_AT: &str = "SELECT since, gpus, total FROM usage WHERE project = $1 AND since <= $2 ORDER BY since DESC LIMIT 1";

const LAST_OF_EACH_STEP: &str = "
    SELECT since, gpus, total FROM usage WHERE project = $1 AND since IN (
        SELECT MAX(since) FROM usage WHERE project = $1 AND since > $2 AND since <= $3 GROUP BY (since - $2 - 1) / $4)
    ORDER BY since";

pub async fn insert(
    connection: &mut AnyConnection,
    project: &str,
    since: Time,
    gpus: u64,
) -> sqlx::Result<()> {
    note_project(connection, project).await?;
    let before: Option<Level> = sqlx::query_as(LEVEL_AT)
        .bind(text(project))
        .bind(since.0)
        .fetch_optional(&mut *connection)
        .await?;
    if before.map_or(0, |(_, gpus, _)| gpus) == signed(gpus) {
        return Ok(());
    }
    let insert = sqlx::query(
        "INSERT INTO usage (project, since, gpus, total) VALUES ($1, $2, $3, $4)
         ON CONFLICT (project, since) DO UPDATE SET gpus = excluded.gpus",
    );
    let total = total_at(before.as_ref(), since);
    insert
        .bind(text(project))
        .bind(since.0)
        .bind(signed(gpus))
        .bind(total)
        .execute(connection)
        .await
        .map(drop)
}

async fn of_project(
    pool: &AnyPool,
    project: String,
    edges: &[Time],
    step: Span,
) -> sqlx::Result<ProjectUsage> {
    let (since, until) = (edges[0], edges[edges.len() - 1]);
    let mut levels: Vec<Level> = sqlx::query_as(LEVEL_AT)
        .bind(&project)
        .bind(since.0)
        .fetch_all(pool)
        .await?;
    let changes = sqlx::query_as::<_, Level>(LAST_OF_EACH_STEP)
        .bind(&project)
        .bind(since.0)
        .bind(until.0)
        .bind(step.0);
    levels.extend(changes.fetch_all(pool).await?);
    let total = |at: Time| {
        total_at(
            levels[..levels.partition_point(|level| level.0 <= at.0)].last(),
            at,
        )
    };
    let used = |from: Time, to: Time| total(to).saturating_sub(total(from)).max(0);
    let mean = |edge: &[Time]| {
        (used(edge[0], edge[1]) as f64 / (edge[1] - edge[0]).0 as f64 * 1000.0).round() / 1000.0
    };
    let gpu_seconds = Cost(used(since, until).unsigned_abs()).gpu_seconds();
    Ok(ProjectUsage {
        project,
        gpu_seconds,
        gpus: edges.windows(2).map(mean).collect(),
    })
}

impl History {
    /// A project's GPU time from `since` to `until`.
    pub(crate) async fn used(
        &self,
        project: &str,
        since: Time,
        until: Time,
    ) -> Result<Cost, Error> {
        let pool = self.pool().await?;
        let level_at = |at: Time| {
            sqlx::query_as::<_, Level>(LEVEL_AT)
                .bind(text(project))
                .bind(at.0)
                .fetch_optional(pool)
        };
        let (first, last) = (level_at(since).await?, level_at(until).await?);
        let used = total_at(last.as_ref(), until).saturating_sub(total_at(first.as_ref(), since));
        Ok(Cost(used.max(0).unsigned_abs()))
    }

    /// The period in at most `steps` equal steps.
    pub async fn usage(
        &self,
        since: Time,
        until: Time,
        steps: u16,
        scope: &Scope,
    ) -> Result<Usage, Error> {
        let length = (until - since).0.max(1).unsigned_abs();
        let step = Span(signed(length.div_ceil(steps.max(1).into())));
        let mut edges: Vec<Time> = (0..steps)
            .map(|n| since + step * n.into())
            .take_while(|at| *at < until)
            .collect();
        edges.push(until);
        let mut projects = Vec::new();
        for project in self
            .projects()
            .await?
            .into_iter()
            .filter(|project| scope.includes(project))
        {
            projects.push(of_project(self.pool().await?, project, &edges, step).await?);
        }
        projects.retain(|usage| usage.gpu_seconds > 0);
        Ok(Usage {
            since,
            until,
            step_milliseconds: step.0,
            projects,
        })
    }
}

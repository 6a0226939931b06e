//! GPUs in use over time, by project. These types are the API's JSON: add, and never rename.

use cede_engine::{Cost, OTHER, Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe};

use crate::hours::levels::{Level, UNITS_PER_GPU};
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

impl Usage {
    /// Replaces the projects outside `scope` with their sum, which is named [`OTHER`] and comes last.
    pub fn sum_up_others(&mut self, scope: &Scope) {
        let others = self
            .projects
            .extract_if(.., |one| !scope.includes(&one.project));
        let sum = others.reduce(|mut sum, one| {
            sum.gpu_seconds = sum.gpu_seconds.saturating_add(one.gpu_seconds);
            for (sum, more) in sum.gpus.iter_mut().zip(one.gpus) {
                *sum = in_thousandths(*sum + more);
            }
            sum
        });
        let project = OTHER.into();
        self.projects
            .extend(sum.map(|sum| ProjectUsage { project, ..sum }));
    }
}

fn in_thousandths(gpus: f64) -> f64 {
    (gpus * 1000.0).round() / 1000.0
}

/// Where a project's GPUs in use are kept. Its usage is the sum of both.
#[derive(Clone, Copy)]
enum Table {
    /// In whole cards, as releases that knew no users or models wrote it.
    Unitemised,
    Levels,
}

impl Table {
    /// Selects the levels of project `$1` that meet `condition`, in which `ITS_ROWS` stands for
    /// all of them.
    fn select(self, condition: &str) -> AssertSqlSafe<String> {
        let rows = match self {
            Self::Unitemised => "usage WHERE project = $1",
            Self::Levels => {
                "usage_levels WHERE stream =
                 (SELECT id FROM usage_streams WHERE project = $1 AND submitter = '' AND measure = 'project')"
            }
        };
        let condition = condition.replace("ITS_ROWS", rows);
        AssertSqlSafe(format!(
            "SELECT since, gpus, total FROM {rows} AND {condition}"
        ))
    }

    fn level(self, (since, gpus, total): Row) -> Level {
        let units = match self {
            Self::Unitemised => gpus.saturating_mul(UNITS_PER_GPU),
            Self::Levels => gpus,
        };
        Level {
            since: Time(since),
            units,
            total,
        }
    }
}

type Row = (i64, i64, i64);

const LEVEL_AT: &str = "since <= $2 ORDER BY since DESC LIMIT 1";

const LAST_OF_EACH_STEP: &str = "
    since IN (SELECT MAX(since) FROM ITS_ROWS AND since > $2 AND since <= $3 GROUP BY (since - $2 - 1) / $4)
    ORDER BY since";

async fn level_at(
    connection: &mut AnyConnection,
    table: Table,
    project: &str,
    at: Time,
) -> sqlx::Result<Level> {
    let query = sqlx::query_as(table.select(LEVEL_AT))
        .bind(text(project))
        .bind(at.0);
    let row = query.fetch_optional(connection).await?;
    Ok(row.map(|row| table.level(row)).unwrap_or_default())
}

pub async fn insert(
    connection: &mut AnyConnection,
    project: &str,
    since: Time,
    gpus: u64,
) -> sqlx::Result<()> {
    note_project(connection, project).await?;
    let before = level_at(connection, Table::Unitemised, project, since).await?;
    if before.units / UNITS_PER_GPU == signed(gpus) {
        return Ok(());
    }
    let insert = sqlx::query(
        "INSERT INTO usage (project, since, gpus, total) VALUES ($1, $2, $3, $4)
         ON CONFLICT (project, since) DO UPDATE SET gpus = excluded.gpus",
    );
    insert
        .bind(text(project))
        .bind(since.0)
        .bind(signed(gpus))
        .bind(before.total_at(since))
        .execute(connection)
        .await
        .map(drop)
}

/// A project's GPU-milliseconds between each of `edges` and the next, which are `step` apart.
async fn in_steps(
    pool: &AnyPool,
    project: &str,
    edges: &[Time],
    step: Span,
) -> sqlx::Result<Vec<u64>> {
    let (since, until) = (edges[0], edges[edges.len() - 1]);
    let (mut connection, mut used) = (pool.acquire().await?, vec![0_u64; edges.len() - 1]);
    for table in [Table::Unitemised, Table::Levels] {
        let mut levels = vec![level_at(&mut connection, table, project, since).await?];
        let changes = sqlx::query_as(table.select(LAST_OF_EACH_STEP))
            .bind(text(project))
            .bind(since.0)
            .bind(until.0)
            .bind(step.0);
        let rows = changes.fetch_all(&mut *connection).await?;
        levels.extend(rows.into_iter().map(|row| table.level(row)));
        let total = |at: Time| {
            let changes_by_then = levels[1..].partition_point(|level| level.since <= at);
            levels[changes_by_then].total_at(at)
        };
        for (used, edge) in used.iter_mut().zip(edges.windows(2)) {
            let more = total(edge[1]).saturating_sub(total(edge[0])).max(0);
            *used = used.saturating_add(more.unsigned_abs());
        }
    }
    Ok(used)
}

async fn of_project(
    pool: &AnyPool,
    project: String,
    edges: &[Time],
    step: Span,
) -> sqlx::Result<ProjectUsage> {
    let used = in_steps(pool, &project, edges, step).await?;
    let mean =
        |(used, edge): (&u64, &[Time])| in_thousandths(*used as f64 / (edge[1] - edge[0]).0 as f64);
    Ok(ProjectUsage {
        project,
        gpu_seconds: used.iter().copied().map(Cost).sum::<Cost>().gpu_seconds(),
        gpus: used.iter().zip(edges.windows(2)).map(mean).collect(),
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
        let step = (until - since).max(Span(1));
        let used = in_steps(self.pool().await?, project, &[since, until], step).await?;
        Ok(used.into_iter().map(Cost).sum())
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

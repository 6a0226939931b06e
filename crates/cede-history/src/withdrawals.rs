//! Runs that were moved off their nodes, and what that cost. These types are the API's JSON: add,
//! and never rename.

use std::collections::BTreeMap;

use cede_engine::{Cost, Gpus, Time, WithdrawnRun};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::store::{note_project, summable, text};
use crate::{Error, History, Scope};

/// The runs of one project that were moved for one cause.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Withdrawals {
    pub project: String,
    /// `Drain`, `LostNode`, `FailedCard`, `Maintenance` or `Other`. Stops for maintenance are
    /// preemptions as well, and so are also among the project's interruptions.
    pub cause: String,
    pub stops: u64,
    /// That those runs had, added up and then rounded up.
    pub gpus: u64,
    #[serde(default)]
    pub exact_gpus: Gpus,
    /// Their unsaved work, and their time to save and to restore.
    pub lost_gpu_seconds: u64,
    /// Those that the runs left, by name, where that is known.
    pub nodes: Vec<String>,
}

pub async fn insert(connection: &mut AnyConnection, run: &WithdrawnRun) -> sqlx::Result<()> {
    note_project(connection, &run.project).await?;
    sqlx::query(
        "INSERT INTO withdrawals (workload, admitted, stopped, project, cause, why, node, gpus, lost, exact_gpus)
         VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10) ON CONFLICT DO NOTHING",
    )
    .bind(text(run.workload.as_str()))
    .bind(run.admitted.0)
    .bind(run.stopped.0)
    .bind(text(&run.project))
    .bind(run.cause.name())
    .bind(text(&run.cause.to_string()))
    .bind(text(run.node.as_deref().unwrap_or_default()))
    .bind(summable(run.gpus))
    .bind(summable(run.lost.0))
    .bind(run.exact_gpus.as_f64())
    .execute(connection)
    .await
    .map(drop)
}

const WITHDRAWN: &str = "
    SELECT project, cause, node, COUNT(*), SUM(COALESCE(exact_gpus, CAST(gpus AS DOUBLE PRECISION))),
           CAST(SUM(lost) AS BIGINT)
    FROM withdrawals WHERE stopped >= $1 AND stopped < $2 GROUP BY project, cause, node";

type ByNode = (String, String, String, i64, f64, i64);

/// Adds up stops by project and cause. Costs are rounded to seconds only at the end.
#[derive(Default)]
struct Tally(BTreeMap<(String, String), (Withdrawals, Cost)>);

impl Tally {
    fn add(&mut self, more: Withdrawals, lost: Cost) {
        let (sum, cost) = self.0.entry((more.project, more.cause)).or_default();
        sum.stops = sum.stops.saturating_add(more.stops);
        sum.exact_gpus += more.exact_gpus;
        sum.nodes.extend(more.nodes);
        *cost = *cost + lost;
    }

    fn into_rows(self, scope: &Scope) -> Vec<Withdrawals> {
        let mut rows = Vec::new();
        for ((project, cause), (mut sum, cost)) in self.0 {
            if scope.includes(&project) {
                sum.nodes.sort();
                sum.nodes.dedup();
                rows.push(Withdrawals {
                    project,
                    cause,
                    gpus: sum.exact_gpus.rounded_up(),
                    lost_gpu_seconds: cost.gpu_seconds(),
                    ..sum
                });
            }
        }
        rows
    }
}

impl History {
    /// By project and cause, of the runs stopped from `since` up to but not including `until`.
    pub(crate) async fn withdrawals(
        &self,
        since: Time,
        until: Time,
        scope: &Scope,
    ) -> Result<Vec<Withdrawals>, Error> {
        let query = sqlx::query_as::<_, ByNode>(WITHDRAWN)
            .bind(since.0)
            .bind(until.0);
        let mut tally = Tally::default();
        for (project, cause, node, stops, gpus, lost) in query.fetch_all(self.pool().await?).await?
        {
            let nodes = if node.is_empty() {
                Vec::new()
            } else {
                vec![node]
            };
            let (stops, exact_gpus) = (stops.unsigned_abs(), Gpus::from_f64(gpus));
            tally.add(
                Withdrawals {
                    project,
                    cause,
                    stops,
                    exact_gpus,
                    nodes,
                    ..Withdrawals::default()
                },
                Cost(lost.unsigned_abs()),
            );
        }
        for stop in self.maintenance_stops(since, until).await? {
            let (project, cause) = (stop.project, "Maintenance".to_owned());
            let more = Withdrawals {
                project,
                cause,
                stops: 1,
                exact_gpus: stop.gpus,
                nodes: stop.nodes,
                ..Withdrawals::default()
            };
            tally.add(more, stop.lost);
        }
        Ok(tally.into_rows(scope))
    }
}

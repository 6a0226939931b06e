//! What preemption cost each project. These types are the API's JSON: add, and never rename.

use std::collections::BTreeMap;

use cede_engine::{Cost, Span, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::fold::seconds;
use crate::{Error, History, Scope};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    pub since: Time,
    pub until: Time,
    /// By name. One that neither preempted nor was interrupted is left out.
    pub projects: Vec<ProjectReport>,
}

/// An interruption counts in the period in which the victim was stopped.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProjectReport {
    pub project: String,
    pub interruptions: u64,
    pub interruptions_per_day: f64,
    pub workloads_interrupted: u64,
    /// Of any one workload.
    pub most_interruptions: u64,
    pub predicted_gpu_seconds: u64,
    pub lost_gpu_seconds: u64,
    /// Interruptions after which the workload ran again. The times to resume are over these.
    pub resumed: u64,
    pub mean_time_to_resume_seconds: Option<f64>,
    pub max_time_to_resume_seconds: Option<f64>,
    /// Preemptions decided for its own workloads.
    pub preemptions_caused: u64,
}

const INTERRUPTIONS: &str = "
    SELECT project, CAST(SUM(stops) AS BIGINT), COUNT(*), MAX(stops), CAST(SUM(predicted) AS BIGINT),
           CAST(SUM(lost) AS BIGINT), CAST(SUM(resumed) AS BIGINT), CAST(SUM(away) AS BIGINT), MAX(longest)
    FROM (SELECT project, COUNT(*) AS stops, SUM(predicted) AS predicted, COALESCE(SUM(lost), 0) AS lost,
                 COUNT(time_to_resume) AS resumed, SUM(time_to_resume) AS away, MAX(time_to_resume) AS longest
          FROM preemption_victims WHERE stopped >= $1 AND stopped < $2 GROUP BY project, whole) AS by_workload
    GROUP BY project";

type Interruptions = (
    String,
    i64,
    i64,
    i64,
    i64,
    i64,
    i64,
    Option<i64>,
    Option<i64>,
);

/// No project causes the stops for maintenance.
const CAUSED: &str = "SELECT project, COUNT(*) FROM preemptions WHERE decided >= $1 AND decided < $2 AND project <> '' GROUP BY project";

fn totals(row: Interruptions, period: Span) -> ProjectReport {
    let (project, stops, workloads, most, predicted, lost, resumed, away, longest) = row;
    let days = seconds(period) / seconds(Span::hours(24));
    ProjectReport {
        project,
        interruptions: stops.unsigned_abs(),
        interruptions_per_day: (stops as f64 / days * 1000.0).round() / 1000.0,
        workloads_interrupted: workloads.unsigned_abs(),
        most_interruptions: most.unsigned_abs(),
        predicted_gpu_seconds: Cost(predicted.unsigned_abs()).gpu_seconds(),
        lost_gpu_seconds: Cost(lost.unsigned_abs()).gpu_seconds(),
        resumed: resumed.unsigned_abs(),
        mean_time_to_resume_seconds: away
            .and_then(|away| away.checked_div(resumed))
            .map(Span)
            .map(seconds),
        max_time_to_resume_seconds: longest.map(Span).map(seconds),
        preemptions_caused: 0,
    }
}

impl History {
    /// From `since` up to but not including `until`.
    pub async fn report(&self, since: Time, until: Time, scope: &Scope) -> Result<Report, Error> {
        let pool = self.pool().await?;
        let stopped: Vec<Interruptions> = sqlx::query_as(INTERRUPTIONS)
            .bind(since.0)
            .bind(until.0)
            .fetch_all(pool)
            .await?;
        let caused: Vec<(String, i64)> = sqlx::query_as(CAUSED)
            .bind(since.0)
            .bind(until.0)
            .fetch_all(pool)
            .await?;
        let mut projects: BTreeMap<String, ProjectReport> = stopped
            .into_iter()
            .map(|row| (row.0.clone(), totals(row, until - since)))
            .collect();
        for (project, count) in caused {
            let report = projects.entry(project.clone()).or_insert(ProjectReport {
                project,
                ..Default::default()
            });
            report.preemptions_caused = count.unsigned_abs();
        }
        let projects = projects
            .into_values()
            .filter(|report| scope.includes(&report.project))
            .collect();
        Ok(Report {
            since,
            until,
            projects,
        })
    }
}

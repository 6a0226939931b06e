//! All that `cede report` shows. The API's JSON: add, and never rename.

use cede_engine::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Advice, ClosedGpus, Error, History, ProjectMoves, Report, Scope, Withdrawals};

/// What preemption, drains, maintenance and faults cost in a period, and what would cut that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Report")]
#[non_exhaustive]
pub struct FullReport {
    #[serde(flatten)]
    pub preemptions: Report,
    /// By project and cause.
    #[serde(default)]
    pub withdrawals: Vec<Withdrawals>,
    /// Of the whole cluster.
    #[serde(default)]
    pub closed: Vec<ClosedGpus>,
    /// By project. One that had no work moved is left out.
    #[serde(default)]
    pub moves: Vec<ProjectMoves>,
    /// By project, and for each the largest gain first. One with nothing to gain is left out.
    #[serde(default)]
    pub advice: Vec<Advice>,
}

impl History {
    /// From `since` up to but not including `until`. Nodes that are closed count only until `now`.
    pub async fn full_report(
        &self,
        since: Time,
        until: Time,
        now: Time,
        scope: &Scope,
    ) -> Result<FullReport, Error> {
        // Totals of the cluster are for those who belong to some project.
        let is_stranger = matches!(scope, Scope::Projects(projects) if projects.is_empty());
        let closed = if is_stranger || since > now {
            Vec::new()
        } else {
            self.closed_gpus(since, until.min(now)).await?
        };
        Ok(FullReport {
            preemptions: self.report(since, until, scope).await?,
            withdrawals: self.withdrawals(since, until, scope).await?,
            closed,
            moves: self.moves_by_project(since, until, scope).await?,
            advice: self.advice(since, until, now, scope).await?,
        })
    }
}

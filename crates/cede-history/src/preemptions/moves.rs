//! What moves cost each project. This type is the API's JSON: add, and never rename.

use cede_engine::{Cost, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MOVE;
use crate::{Error, History, Scope};

/// The stops in which one project's work was moved to make room. They are also among the project's
/// interruptions and its work lost.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ProjectMoves {
    pub project: String,
    pub moves: u64,
    pub lost_gpu_seconds: u64,
}

const MOVES: &str = "
    SELECT project, COUNT(*), CAST(COALESCE(SUM(lost), 0) AS BIGINT) FROM preemption_victims
    WHERE stopped >= $1 AND stopped < $2 AND cause = $3 GROUP BY project";

impl History {
    /// By project, of the victims stopped from `since` up to but not including `until`.
    pub(crate) async fn moves_by_project(
        &self,
        since: Time,
        until: Time,
        scope: &Scope,
    ) -> Result<Vec<ProjectMoves>, Error> {
        let query = sqlx::query_as::<_, (String, i64, i64)>(MOVES)
            .bind(since.0)
            .bind(until.0)
            .bind(MOVE);
        let mut rows = query.fetch_all(self.pool().await?).await?;
        rows.retain(|(project, ..)| scope.includes(project));
        rows.sort();
        let totals = |(project, moves, lost): (String, i64, i64)| ProjectMoves {
            project,
            moves: moves.unsigned_abs(),
            lost_gpu_seconds: Cost(lost.unsigned_abs()).gpu_seconds(),
        };
        Ok(rows.into_iter().map(totals).collect())
    }
}

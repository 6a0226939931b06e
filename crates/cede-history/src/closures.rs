//! GPU time on nodes that were cordoned, down or under maintenance. The API's JSON: add, and never
//! rename.

use cede_engine::{Closure, Cost, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::store::signed;
use crate::{Error, History};

/// The cards of the nodes that were closed for one cause, whether or not work still ran on them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ClosedGpus {
    pub cause: Closure,
    /// Within the period.
    pub gpu_seconds: u64,
    /// At the end of the period, or now if it has not ended.
    pub gpus: u64,
}

pub async fn insert(
    connection: &mut AnyConnection,
    closure: Closure,
    since: Time,
    gpus: u64,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO closed_gpus (closure, since, gpus) VALUES ($1, $2, $3)
         ON CONFLICT (closure, since) DO UPDATE SET gpus = excluded.gpus",
    )
    .bind(closure.name())
    .bind(since.0)
    .bind(signed(gpus))
    .execute(connection)
    .await
    .map(drop)
}

/// The changes within a period, and the last one before it.
const CHANGES: &str = "
    SELECT since, gpus FROM closed_gpus
    WHERE closure = $1 AND since <= $3
      AND since >= COALESCE((SELECT MAX(since) FROM closed_gpus WHERE closure = $1 AND since <= $2), $2)
    ORDER BY since";

impl History {
    /// A cause for which no card was closed in the period is left out.
    pub(crate) async fn closed_gpus(
        &self,
        since: Time,
        until: Time,
    ) -> Result<Vec<ClosedGpus>, Error> {
        let mut closed = Vec::new();
        for &cause in Closure::ALL {
            let query = sqlx::query_as::<_, (i64, i64)>(CHANGES)
                .bind(cause.name())
                .bind(since.0)
                .bind(until.0);
            let changes = query.fetch_all(self.pool().await?).await?;
            let mut time = Cost::ZERO;
            for (index, (from, gpus)) in changes.iter().enumerate() {
                let to = changes
                    .get(index + 1)
                    .map_or(until, |(next, _)| Time(*next));
                let lasted = to - Time(*from).max(since).min(to);
                time = time + Cost::of(gpus.unsigned_abs().saturating_mul(1000), lasted);
            }
            if changes.iter().any(|(_, gpus)| *gpus > 0) {
                let gpus = changes.last().map_or(0, |(_, gpus)| gpus.unsigned_abs());
                closed.push(ClosedGpus {
                    cause,
                    gpu_seconds: time.gpu_seconds(),
                    gpus,
                });
            }
        }
        Ok(closed)
    }
}

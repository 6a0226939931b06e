//! How victims saved their work when they were stopped. A timeline does not tell work that could not
//! be asked to save from work that was not worth asking, and advice must.

use std::collections::BTreeMap;

use cede_engine::{PreemptionId, Span, Time, WorkloadId};
use serde::{Deserialize, Serialize};
use sqlx::{AnyConnection, AnyPool};

use crate::store::text;

/// How a workload saves its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Habits {
    /// What it declares that a save on request takes. `None` if it cannot be asked.
    pub save_time: Option<Span>,
    /// Between the checkpoints that it makes unasked, where that is declared or has been seen.
    pub interval: Option<Span>,
}

impl Habits {
    pub const fn new(save_time: Option<Span>, interval: Option<Span>) -> Self {
        Self {
            save_time,
            interval,
        }
    }
}

pub async fn insert(
    connection: &mut AnyConnection,
    preemption: &PreemptionId,
    victim: &WorkloadId,
    habits: Habits,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO victim_habits (preemption, victim, save_time, save_interval) VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING",
    )
    .bind(text(&preemption.0))
    .bind(text(victim.as_str()))
    .bind(habits.save_time.map(|span| span.0))
    .bind(habits.interval.map(|span| span.0))
    .execute(connection)
    .await
    .map(drop)
}

/// Those of the victims that were stopped from `since` up to but not including `until`.
pub async fn of_period(
    pool: &AnyPool,
    since: Time,
    until: Time,
) -> sqlx::Result<BTreeMap<(PreemptionId, WorkloadId), Habits>> {
    let query = sqlx::query_as::<_, (String, String, Option<i64>, Option<i64>)>(
        "SELECT h.preemption, h.victim, h.save_time, h.save_interval
         FROM preemption_victims v JOIN victim_habits h ON h.preemption = v.preemption AND h.victim = v.workload
         WHERE v.stopped >= $1 AND v.stopped < $2",
    );
    let rows = query.bind(since.0).bind(until.0).fetch_all(pool).await?;
    let mut found = BTreeMap::new();
    for (preemption, victim, save_time, interval) in rows {
        found.insert(
            (PreemptionId(preemption), WorkloadId::from(victim.as_str())),
            Habits::new(save_time.map(Span), interval.map(Span)),
        );
    }
    Ok(found)
}

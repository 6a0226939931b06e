//! What became of victims beyond being stopped. The engine's timeline has no step for that, so its
//! remarks are stored beside it.

use std::collections::BTreeMap;

use cede_engine::{Fate, PreemptionId, Remark, Time, WorkloadId};
use sqlx::{AnyConnection, AnyPool};

use crate::PastJob;
use crate::store::{json, text};

/// The cause of a victim that was moved to make room. Such a victim may be of any priority or
/// project, so the cause that the engine gives it says nothing.
pub const MOVE: &str = "Move";

/// A fate's name for scripts, such as `Moved`: the tag that it is stored with.
pub fn fate_name(fate: &Fate) -> String {
    let stored = serde_json::to_value(fate).unwrap_or_default();
    stored["kind"].as_str().unwrap_or_default().into()
}

pub async fn insert(connection: &mut AnyConnection, remark: &Remark) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO victim_fates (preemption, victim, kind, happened, fate) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
    )
    .bind(text(&remark.preemption.0))
    .bind(text(remark.victim.as_str()))
    .bind(fate_name(&remark.fate))
    .bind(remark.at.0)
    .bind(json(&remark.fate)?)
    .execute(connection)
    .await
    .map(drop)
}

/// A preemption, a victim, a time and a fate.
type Row = (String, String, i64, String);

fn remark((preemption, victim, at, fate): Row) -> Option<Remark> {
    match serde_json::from_str(&fate) {
        Ok(fate) => Some(Remark::new(
            PreemptionId(preemption),
            Time(at),
            WorkloadId::from(victim.as_str()),
            fate,
        )),
        Err(fault) => {
            tracing::warn!(preemption, %fault, "leaving out a fate that this release cannot read");
            None
        }
    }
}

/// In the order in which they were made.
pub async fn of_preemption(
    connection: &mut AnyConnection,
    id: &PreemptionId,
) -> sqlx::Result<Vec<Remark>> {
    let query = sqlx::query_as::<_, Row>(
        "SELECT preemption, victim, happened, fate FROM victim_fates WHERE preemption = $1
         ORDER BY happened, victim, kind",
    );
    let rows = query.bind(text(&id.0)).fetch_all(connection).await?;
    Ok(rows.into_iter().filter_map(remark).collect())
}

/// Those of the victims that were stopped from `since` up to but not including `until`.
pub async fn of_period(
    pool: &AnyPool,
    since: Time,
    until: Time,
) -> sqlx::Result<BTreeMap<PreemptionId, Vec<Remark>>> {
    let query = sqlx::query_as::<_, Row>(
        "SELECT f.preemption, f.victim, f.happened, f.fate
         FROM preemption_victims v JOIN victim_fates f ON f.preemption = v.preemption AND f.victim = v.workload
         WHERE v.stopped >= $1 AND v.stopped < $2",
    );
    let rows = query.bind(since.0).bind(until.0).fetch_all(pool).await?;
    let mut found: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for remark in rows.into_iter().filter_map(remark) {
        let id = remark.preemption.clone();
        found.entry(id).or_default().push(remark);
    }
    Ok(found)
}

/// How many of a Job's stops had each fate. The times keep it apart from other Jobs of its name.
pub async fn counts_of_job(pool: &AnyPool, job: &PastJob) -> sqlx::Result<BTreeMap<String, u64>> {
    let query = sqlx::query_as::<_, (String, i64)>(
        "SELECT f.kind, COUNT(*)
         FROM victim_fates f JOIN preemption_victims v ON v.preemption = f.preemption AND v.workload = f.victim
         WHERE f.victim = $1 AND v.stopped >= $2 AND v.stopped <= $3 GROUP BY f.kind",
    )
    .bind(text(job.name.as_str()))
    .bind(job.submit_time.0)
    .bind(job.ended.0);
    let counts = query.fetch_all(pool).await?.into_iter();
    Ok(counts
        .map(|(kind, count)| (kind, count.unsigned_abs()))
        .collect())
}

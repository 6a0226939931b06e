//! Victims that ended before they ran again. The engine's timeline has no step for that, so it is
//! stored beside it.

use cede_engine::{PreemptionId, Time, WorkloadId};
use sqlx::AnyConnection;

use crate::store::{from_json, json, text};
use crate::{JobEnding, Moment, Record};

/// The name of the step, which is also its victim's last state.
pub const NEVER_RESUMED: &str = "NeverResumed";

pub async fn insert(
    connection: &mut AnyConnection,
    preemption: &PreemptionId,
    victim: &WorkloadId,
    ended: Time,
    ending: JobEnding,
) -> sqlx::Result<()> {
    sqlx::query(
        "INSERT INTO unresumed_victims (preemption, workload, ended, ending) VALUES ($1, $2, $3, $4)
         ON CONFLICT DO NOTHING",
    )
    .bind(text(&preemption.0))
    .bind(text(victim.as_str()))
    .bind(ended.0)
    .bind(json(&ending)?)
    .execute(connection)
    .await
    .map(drop)
}

/// Says which of the record's victims never resumed, and why.
pub async fn add_to(connection: &mut AnyConnection, record: &mut Record) -> sqlx::Result<()> {
    let rows: Vec<(String, i64, String)> =
        sqlx::query_as("SELECT workload, ended, ending FROM unresumed_victims WHERE preemption = $1 ORDER BY workload")
            .bind(text(&record.id.0))
            .fetch_all(connection)
            .await?;
    for (workload, ended, ending) in rows {
        // A reader sees only some victims.
        let Some(victim) = record
            .victims
            .iter_mut()
            .find(|victim| victim.workload.as_str() == workload)
        else {
            continue;
        };
        let why = match from_json(&ending)? {
            JobEnding::Succeeded => "it succeeded",
            JobEnding::Failed => "it failed",
            JobEnding::Finished | JobEnding::Unknown => "it ended",
            JobEnding::DeletedWhileRunning
            | JobEnding::DeletedWhilePreempted
            | JobEnding::DeletedWhileWaiting
            | JobEnding::NeverRan => "it was deleted",
        };
        victim.state = NEVER_RESUMED.into();
        record.timeline.push(Moment {
            at: Time(ended),
            step: NEVER_RESUMED.into(),
            victim: Some(victim.workload.clone()),
            message: format!("{workload} never resumed: {why} first"),
        });
    }
    record.timeline.sort_by_key(|moment| moment.at);
    Ok(())
}

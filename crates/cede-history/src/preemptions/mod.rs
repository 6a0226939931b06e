//! Preemptions. The engine's timeline entries are stored as they come, and folded into one record
//! each.

pub mod fates;
mod fold;
pub mod habits;
mod losses;
mod maintenance;
mod moves;
mod purpose;
mod record;
mod report;
mod search;
pub mod unresumed;
mod words;

use std::collections::BTreeSet;

use cede_engine::{Entry, PreemptionId, Remark, Time};
use sqlx::AnyConnection;

pub use self::fates::{MOVE, fate_name};
use self::fold::Story;
pub use self::habits::Habits;
pub use self::losses::Loss;
pub use self::moves::ProjectMoves;
pub use self::record::{FullRecord, Moment, Note, Record, VictimFate, VictimLoss, VictimRecord};
pub use self::report::{ProjectReport, Report};
pub use self::search::Filter;
pub use self::unresumed::NEVER_RESUMED;
use crate::store::{json, note_project, summable, text};

/// A step or a remark that is already stored keeps its first form.
pub async fn insert(
    connection: &mut AnyConnection,
    entries: &[&Entry],
    remarks: &[&Remark],
) -> sqlx::Result<()> {
    for entry in entries {
        insert_entry(connection, entry).await?;
    }
    for remark in remarks {
        fates::insert(connection, remark).await?;
    }
    let mut touched = BTreeSet::from_iter(entries.iter().map(|entry| &entry.preemption));
    touched.extend(remarks.iter().map(|remark| &remark.preemption));
    for id in touched {
        let entries = entries_of(connection, id).await?;
        let remarks = fates::of_preemption(connection, id).await?;
        if let Some(story) = Story::of(&entries, &remarks) {
            summarise(connection, &story).await?;
        }
    }
    Ok(())
}

async fn insert_entry(connection: &mut AnyConnection, entry: &Entry) -> sqlx::Result<()> {
    let key = fold::key(&entry.step);
    let step = json(&entry.step)?;
    sqlx::query(
        "INSERT INTO preemption_entries (preemption, kind, victim, happened, step) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING",
    )
    .bind(&entry.preemption.0)
    .bind(key.kind)
    .bind(key.victim.map_or("", |victim| victim.as_str()))
    .bind(entry.at.0)
    .bind(step)
    .execute(connection)
    .await?;
    Ok(())
}

async fn entries_of(connection: &mut AnyConnection, id: &PreemptionId) -> sqlx::Result<Vec<Entry>> {
    let rows: Vec<(i64, String)> =
        sqlx::query_as("SELECT happened, step FROM preemption_entries WHERE preemption = $1")
            .bind(text(&id.0))
            .fetch_all(connection)
            .await?;
    Ok(rows
        .iter()
        .filter_map(|(at, step)| entry(id, *at, step))
        .collect())
}

fn entry(id: &PreemptionId, at: i64, step: &str) -> Option<Entry> {
    match serde_json::from_str(step) {
        Ok(step) => Some(Entry {
            preemption: id.clone(),
            at: Time(at),
            step,
        }),
        Err(fault) => {
            tracing::warn!(preemption = %id, %fault, "leaving out a step that this release cannot read");
            None
        }
    }
}

/// Brings the tables that filters and totals use up to date with a preemption's entries.
async fn summarise(connection: &mut AnyConnection, story: &Story<'_>) -> sqlx::Result<()> {
    let id = &story.decided.preemption.0;
    for project in story
        .decision
        .victims
        .iter()
        .map(|victim| &victim.project)
        .chain([&story.decision.project])
    {
        note_project(connection, project).await?;
    }
    sqlx::query(
        "INSERT INTO preemptions (id, decided, preemptor, project) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING",
    )
    .bind(id)
    .bind(story.decided.at.0)
    .bind(story.decision.preemptor.whole().as_str())
    .bind(&story.decision.project)
    .execute(&mut *connection)
    .await?;
    for victim in &story.decision.victims {
        let course = story.course(&victim.workload);
        sqlx::query(
            "INSERT INTO preemption_victims
                 (preemption, workload, whole, project, cause, predicted, stopped, lost, time_to_resume)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)
             ON CONFLICT (preemption, workload) DO UPDATE
             SET cause = excluded.cause, stopped = excluded.stopped, lost = excluded.lost,
                 time_to_resume = excluded.time_to_resume",
        )
        .bind(id)
        .bind(victim.workload.as_str())
        .bind(victim.workload.whole().as_str())
        .bind(&victim.project)
        .bind(story.cause(victim))
        .bind(summable(victim.predicted.0))
        .bind(course.stopped.map(|at| at.0))
        .bind(course.lost().map(|lost| summable(lost.0)))
        .bind(course.time_to_resume().map(|span| span.0))
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}

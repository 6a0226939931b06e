//! The routes that a workload calls for itself.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::response::NoContent;
use cede_engine::Time;
use cede_runtime::Report;

use crate::App;
use crate::caller::Speaker;
use crate::input::{Body, Example, Params};
use crate::problem::Problem;
use crate::wire::{CheckpointReport, CheckpointRequest, Poll, PollQuery, RestoreReport};

const LONGEST_POLL_SECONDS: u64 = 60;

// A checkpoint's contents are stored with the workload's standing, so they stay small.
const MOST_CONTENTS: usize = 32;
const LONGEST_CONTENT: usize = 63;

/// Standings are stored as JSON, whose readers may hold no larger number exactly.
const LAST_STEP: u64 = (1 << 53) - 1;

impl Example for CheckpointReport {
    const EXAMPLE: &str = r#"{"step": 1200, "contents": ["model", "optimizer"], "finished": true}"#;
}

impl Example for RestoreReport {
    const EXAMPLE: &str = r#"{"step": 1200}"#;
}

pub async fn poll(
    Speaker(workload): Speaker,
    State(app): State<App>,
    Params(query): Params<PollQuery>,
) -> Result<Json<Poll>, Problem> {
    let wait = Duration::from_secs(query.wait.unwrap_or(0).min(LONGEST_POLL_SECONDS));
    let open = app
        .runtime
        .checkpoint_request(&workload, query.seen.map(Time), wait)
        .await?;
    let request = open.map(|open| CheckpointRequest {
        id: open.asked.0,
        asked: open.asked,
        deadline: open.deadline,
        seconds_left: (open.deadline - app.runtime.now()).0.max(0) as f64 / 1000.0,
    });
    Ok(Json(Poll { request }))
}

pub async fn checkpoint(
    Speaker(workload): Speaker,
    State(app): State<App>,
    Body(report): Body<CheckpointReport>,
) -> Result<NoContent, Problem> {
    let CheckpointReport {
        step,
        contents,
        finished,
        time,
    } = report;
    let report = Report::Checkpoint {
        at: time,
        step: checked_step(step)?,
        contents: checked_contents(contents)?,
        finished,
    };
    app.runtime.report(workload, report).await?;
    Ok(NoContent)
}

pub async fn restore(
    Speaker(workload): Speaker,
    State(app): State<App>,
    Body(report): Body<RestoreReport>,
) -> Result<NoContent, Problem> {
    app.runtime
        .report(
            workload,
            Report::Restore {
                step: checked_step(report.step)?,
            },
        )
        .await?;
    Ok(NoContent)
}

fn checked_step(step: u64) -> Result<u64, Problem> {
    if step > LAST_STEP {
        return Err(Problem::malformed(format!(
            "step: {step} is too large; give 0 to {LAST_STEP}"
        )));
    }
    Ok(step)
}

fn checked_contents(contents: Vec<String>) -> Result<Vec<String>, Problem> {
    let is_name = |name: &String| {
        (1..=LONGEST_CONTENT).contains(&name.len()) && !name.contains(char::is_control)
    };
    if contents.len() > MOST_CONTENTS || !contents.iter().all(is_name) {
        return Err(Problem::malformed(format!(
            "contents: give at most {MOST_CONTENTS} names of 1 to {LONGEST_CONTENT} bytes, such as \"optimizer\""
        )));
    }
    Ok(contents)
}

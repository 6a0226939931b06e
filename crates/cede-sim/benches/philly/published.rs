//! Checks the simulator against the results that were published for this trace.

use std::path::Path;

use cede_sim::{MAX_NODES, PolicyV2};
use serde::Deserialize;

use crate::redraw::Draw;
use crate::{Case, Inputs, Result};

/// Truncated to seconds.
#[derive(Deserialize)]
struct Published {
    project: String,
    mean_completion_seconds: u64,
    mean_wait_seconds: u64,
}

pub fn compare(inputs: &Inputs, published: &Path) -> Result<()> {
    // A pool this large leaves the quotas as they are.
    let case = Case {
        nodes: MAX_NODES,
        gangs: false,
        faults: false,
    };
    let summary = inputs.summarise(case, Draw::File, PolicyV2::PartitionedFifo, false)?;
    let mut reader = csv::Reader::from_path(published)
        .map_err(|error| format!("{}: {error}", published.display()))?;
    println!(
        "| project | mean completion (s) | published | mean wait (s) | published | |\n|---|--:|--:|--:|--:|---|"
    );
    let mut matches = 0;
    for row in reader.deserialize() {
        let Published {
            project,
            mean_completion_seconds,
            mean_wait_seconds,
        } = row?;
        let group = summary
            .by_project
            .get(&project)
            .ok_or_else(|| format!("{project} has no jobs"))?;
        let [completion, wait] = [group.mean_completion_seconds, group.mean_wait_seconds]
            .map(|s| s.unwrap_or(0.0) as u64);
        let same = (completion, wait) == (mean_completion_seconds, mean_wait_seconds);
        matches += usize::from(same);
        let verdict = if same { "same" } else { "DIFFERENT" };
        println!(
            "| {project} | {completion} | {mean_completion_seconds} | {wait} | {mean_wait_seconds} | {verdict} |"
        );
    }
    let verdict = format!(
        "{matches} of {} projects match to the second",
        summary.by_project.len()
    );
    if matches != summary.by_project.len() {
        return Err(verdict.into());
    }
    println!("\n{verdict}");
    Ok(())
}

//! The output of Slurm's `sacct --parsable2`.

use std::collections::BTreeSet;

use cede_engine::{Span, listed};

use super::amounts::{self, Marks};
use super::header::Layout;
use super::projects::Projects;
use super::table::{Row, Table};
use super::times::Times;
use super::{Class, Fault, Job, TraceError, quoted};

pub const LAYOUT: Layout = Layout {
    required: &["Account", "Submit", "AllocTRES"],
    optional: &[
        "JobID",
        "JobIDRaw",
        "Elapsed",
        "ElapsedRaw",
        "QOS",
        "Timelimit",
        "State",
    ],
    further: &["user"],
    typed: false,
    fix: "run sacct --parsable2 --allusers --starttime=now-90days --format=JobID,Account,User,Submit,Elapsed,AllocTRES,QOS,Timelimit,State",
};

pub fn read(
    table: &Table,
    times: &Times,
    projects: &Projects,
    notes: &mut Vec<String>,
) -> Result<Vec<Job>, TraceError> {
    let either = |columns: [&'static str; 2]| {
        let present = columns.into_iter().find(|column| table.has(column));
        present.ok_or_else(|| table.header_error(&format!("there is no {} column", columns[0])))
    };
    let (id, elapsed) = (
        either(["JobID", "JobIDRaw"])?,
        either(["Elapsed", "ElapsedRaw"])?,
    );
    let mut jobs = Vec::new();
    let mut tally = Tally::default();
    table.each_row(|row| {
        let is_step = row.text(id).contains('.');
        if is_step {
            return Ok(());
        }
        let Some(gpus) = tally.gpus_of(row)? else {
            return Ok(());
        };
        jobs.push(Job {
            name: row.name(id)?,
            project: projects.named_in(row, "Account")?,
            submitted: times.read(row, "Submit")?,
            duration: row.required(elapsed, length)?,
            gpus,
            class: tally.class_of(row),
            // A time limit's other values are words: UNLIMITED, Partition_Limit and INVALID.
            expected_runtime: amounts::clock(row.text("Timelimit"))
                .and_then(|limit| amounts::of_seconds(limit).ok()),
            line: row.line,
            ..Job::default()
        });
        tally.running += usize::from(matches!(row.text("State"), "RUNNING" | "SUSPENDED"));
        Ok(())
    })?;
    tally.explain(notes);
    Ok(jobs)
}

/// What was left out or assumed on the way.
#[derive(Default)]
struct Tally {
    without_gpus: usize,
    running: usize,
    other_qos: BTreeSet<String>,
}

impl Tally {
    /// `None` for a job that was given none, or never started.
    fn gpus_of(&mut self, row: &Row<'_>) -> Result<Option<u32>, Fault> {
        let gpus = row
            .optional("AllocTRES", allocated_gpus)?
            .filter(|gpus| *gpus > 0);
        self.without_gpus += usize::from(gpus.is_none());
        Ok(gpus)
    }

    fn class_of(&mut self, row: &Row<'_>) -> Class {
        let qos = row.text("QOS");
        let class = Class::named(qos);
        if class.is_none() && !qos.is_empty() {
            self.other_qos.insert(quoted(qos));
        }
        class.unwrap_or_default()
    }

    fn explain(self, notes: &mut Vec<String>) {
        notes.push("Slurm records no checkpoints, so no job saves its work".into());
        if self.without_gpus > 0 {
            notes.push(format!(
                "jobs left out because they never started or had no GPUs: {}",
                self.without_gpus
            ));
        }
        if self.running > 0 {
            notes.push(format!(
                "jobs still running, replayed for as long as they had run: {}",
                self.running
            ));
        }
        if !self.other_qos.is_empty() {
            notes.push(format!(
                "QOS taken as class medium: {}",
                listed(&Vec::from_iter(self.other_qos))
            ));
        }
    }
}

/// Reads `cpu=8,gres/gpu=2,gres/gpu:a100=2`, where the counts by type repeat the plain one.
fn allocated_gpus(resources: &str, marks: Marks) -> Result<u32, Fault> {
    let mut typed = 0_u32;
    for resource in resources.split(',') {
        match resource.split_once('=') {
            Some(("gres/gpu", count)) => return amounts::gpus(count, marks),
            Some((name, count)) if name.starts_with("gres/gpu:") => {
                typed = typed.saturating_add(amounts::gpus(count, marks)?);
            }
            Some(_) => {}
            None => {
                return Err(Fault::new(
                    "is not a list such as cpu=8,gres/gpu=2",
                    LAYOUT.fix,
                ));
            }
        }
    }
    Ok(typed)
}

fn length(text: &str, marks: Marks) -> Result<Span, Fault> {
    amounts::clock(text).map_or_else(|| amounts::span(text, marks), amounts::of_seconds)
}

//! Reads jobs, projects, reservations, idle periods and faults from files as people save them.

mod amounts;
mod error;
mod faults;
mod header;
mod idle;
mod job;
mod jobs;
mod projects;
mod requests;
mod reservations;
mod sacct;
mod table;
mod text;
mod times;
mod totals;

use std::collections::HashMap;
use std::path::Path;

use cede_engine::{Engine, Event, Reservation, Time};

pub use error::TraceError;
use error::{Fault, quoted};
pub use faults::Outage;
pub use job::{Class, IdlePeriod, Job, Saving};
pub use jobs::JOB_COLUMNS;
pub use projects::Projects;
use table::Table;

/// A table of jobs may have a subtotal for each day, and a few notes make the point.
const MOST_TOTALS_NOTED: usize = 10;

/// What happens to a cluster, whatever its scheduler does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// Where the jobs came from.
    pub file: String,
    /// In order of submission. Times in seconds count from 1970.
    pub jobs: Vec<Job>,
    pub projects: Projects,
    pub reservations: Vec<Reservation>,
    /// Its Tenants, and what its Settings and Projects say beyond the engine's events. The engine
    /// hears these first, in order.
    pub facts: Vec<cede_engine::Fact>,
    /// In order of their start. Those of one server never overlap.
    pub outages: Vec<Outage>,
    /// What the reader left out or assumed, for the user to see.
    pub notes: Vec<String>,
    /// How the jobs' times were written, which other files must match.
    clock: Option<times::Form>,
    requests: requests::Requests,
}

impl Trace {
    /// `jobs` is a table of jobs or the output of `sacct --parsable2`.
    pub fn read(jobs: &Path, mut projects: Projects) -> Result<Self, TraceError> {
        let mut table = Table::open(jobs, &[&jobs::LAYOUT, &sacct::LAYOUT])?;
        let is_slurm = table.has_layout(&sacct::LAYOUT);
        let (file, mut notes) = (table.file().to_owned(), Vec::new());
        if !is_slurm {
            let lines = table.leave_out(totals::is_among_jobs)?;
            notes.extend(
                lines
                    .iter()
                    .take(MOST_TOTALS_NOTED)
                    .map(|line| totals::note(&file, *line)),
            );
        }
        projects.settle_totals(
            &table,
            if is_slurm { "Account" } else { "project" },
            &mut notes,
        )?;
        let times = times::Times::survey(
            &table,
            if is_slurm {
                &["Submit"]
            } else {
                &["submit_time"]
            },
        )?;
        if !is_slurm {
            jobs::add_default_project(&table, &mut projects)?;
        }
        let mut jobs = (if is_slurm { sacct::read } else { jobs::read })(
            &table, &times, &projects, &mut notes,
        )?;
        leave_out_jobs_without_gpus(&mut jobs, &mut notes);
        check_for_repeats(&jobs, table.file())?;
        put_in_order(&mut jobs);
        Ok(Self {
            file,
            jobs,
            projects,
            reservations: Vec::new(),
            facts: Vec::new(),
            outages: Vec::new(),
            notes,
            clock: times.form(),
            requests: requests::read(&table)?,
        })
    }

    /// An engine that knows its projects and tenants, and nothing else.
    pub(crate) fn accounts(&self) -> Engine {
        let mut engine = Engine::default();
        for fact in &self.facts {
            engine.observe(self.start(), fact.clone());
        }
        for project in self.projects.iter() {
            engine.apply(self.start(), Event::Project(project.clone()));
        }
        engine
    }

    /// When the first job is submitted.
    pub fn start(&self) -> Time {
        self.jobs
            .first()
            .map_or_else(Time::default, |job| job.submitted)
    }
}

fn leave_out_jobs_without_gpus(jobs: &mut Vec<Job>, notes: &mut Vec<String>) {
    let before = jobs.len();
    jobs.retain(|job| job.gpus > 0);
    if jobs.len() < before {
        notes.push(format!(
            "jobs left out because they use no GPUs: {}",
            before - jobs.len()
        ));
    }
}

fn check_for_repeats(jobs: &[Job], file: &str) -> Result<(), TraceError> {
    if jobs.is_empty() {
        return Err(Fault::new(
            "it has no jobs that use GPUs",
            "add a row for each job below the header",
        )
        .at(file, None));
    }
    let mut lines = HashMap::with_capacity(jobs.len());
    for job in jobs {
        if let Some(first) = lines.insert((job.name.as_str(), job.project, job.submitted), job.line)
        {
            let cause = format!(
                "job {} is already on line {first}, with the same submission time",
                quoted(&job.name)
            );
            return Err(
                Fault::new(cause, "remove one row, or give each job its own name")
                    .at(file, Some(job.line)),
            );
        }
    }
    Ok(())
}

/// Sorts jobs by submission. A file that is already sorted keeps its order of ties. In any other,
/// the order of rows means nothing, so names break ties.
fn put_in_order(jobs: &mut [Job]) {
    if !jobs.is_sorted_by_key(|job| job.submitted) {
        jobs.sort_by(|a, b| {
            a.submitted
                .cmp(&b.submitted)
                .then_with(|| numbered(&a.name).cmp(&numbered(&b.name)))
        });
    }
}

/// Orders `run-9` before `run-10`.
fn numbered(name: &str) -> (&str, usize, &str) {
    (
        name.trim_end_matches(|c: char| c.is_ascii_digit()),
        name.len(),
        name,
    )
}

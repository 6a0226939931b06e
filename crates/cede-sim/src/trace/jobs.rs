//! The table of jobs.

use cede_engine::{DEFAULT_PROJECT, Project, Span};

use super::amounts::{self, Marks};
use super::header::Layout;
use super::projects::Projects;
use super::table::{Row, Table};
use super::times::Times;
use super::{Class, Fault, Job, TraceError};

/// The columns of a table of jobs that make a [`Job`].
pub const JOB_COLUMNS: [&str; 12] = [
    "name",
    "project",
    "submit_time",
    "duration",
    "gpus",
    "priority",
    "priority_value",
    "preemptible",
    "checkpoint_interval",
    "checkpoint_time",
    "restore_time",
    "expected_runtime",
];
const REQUIRED: usize = 5;

pub const LAYOUT: Layout = Layout {
    required: JOB_COLUMNS.split_at(REQUIRED).0,
    optional: JOB_COLUMNS.split_at(REQUIRED).1,
    further: super::requests::COLUMNS,
    typed: true,
    fix: "start with a header that has name,project,submit_time,duration,gpus",
};

pub fn read(
    table: &Table,
    times: &Times,
    projects: &Projects,
    notes: &mut Vec<String>,
) -> Result<Vec<Job>, TraceError> {
    let mut jobs = Vec::new();
    table.each_row(|row| {
        jobs.push(Job {
            name: row.name("name")?,
            project: projects.named_in(row, "project")?,
            submitted: times.read(row, "submit_time")?,
            duration: row.required("duration", amounts::span)?,
            gpus: row.required("gpus", amounts::gpus)?,
            class: class_of(row)?,
            preemptible: row.optional("preemptible", yes_or_no)?,
            checkpoint_interval: row.optional("checkpoint_interval", interval)?,
            checkpoint_time: row.optional("checkpoint_time", amounts::span)?,
            restore_time: row.optional("restore_time", amounts::span)?,
            expected_runtime: row.optional("expected_runtime", amounts::span)?,
            idle: Vec::new(),
            line: row.line,
        });
        Ok(())
    })?;
    if !table.has("checkpoint_interval") && !table.has("checkpoint_time") {
        notes.push(
            "there is no checkpoint_interval or checkpoint_time column, so no job saves its work"
                .into(),
        );
    }
    Ok(jobs)
}

/// Adds the project that one machine has without any file, if a job is in it.
pub fn add_default_project(table: &Table, projects: &mut Projects) -> Result<(), TraceError> {
    let mut is_named = false;
    if projects
        .iter()
        .all(|project| project.name != DEFAULT_PROJECT)
    {
        table.each_row(|row| {
            is_named |= row
                .name("project")
                .is_ok_and(|name| name == DEFAULT_PROJECT);
            Ok(())
        })?;
    }
    if is_named {
        projects.insert(
            Project {
                name: DEFAULT_PROJECT.into(),
                ..Project::default()
            },
            "",
        );
    }
    Ok(())
}

/// A class that is not built in goes by its value, where the row has one.
fn class_of(row: &Row<'_>) -> Result<Class, Fault> {
    let value = |text: &str, _| {
        text.parse()
            .map_err(|_| Fault::new("is not a whole number", "write one such as 100"))
    };
    match (
        row.optional("priority", class),
        row.optional("priority_value", value)?,
    ) {
        (Ok(Some(class)), _) => Ok(class),
        (_, Some(value)) => Ok(Class::at_or_below(value)),
        (named, None) => named.map(Option::unwrap_or_default),
    }
}

fn yes_or_no(text: &str, _: Marks) -> Result<bool, Fault> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "0" => Ok(false),
        _ => Err(Fault::new(
            "is neither true nor false",
            "write true or false, or leave it empty",
        )),
    }
}

fn class(text: &str, _: Marks) -> Result<Class, Fault> {
    Class::named(text).ok_or_else(|| {
        Fault::new(
            "is not a class",
            "write low, medium or high, or leave it empty",
        )
    })
}

fn interval(text: &str, marks: Marks) -> Result<Span, Fault> {
    match amounts::span(text, marks)? {
        Span::ZERO => Err(Fault::new(
            "could mean never or always",
            "leave it empty for a job that never saves",
        )),
        interval => Ok(interval),
    }
}

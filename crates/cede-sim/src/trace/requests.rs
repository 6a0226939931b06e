//! Who submitted each job, and which cards it asks for.

use std::collections::HashMap;

use cede_engine::{Cost, Gpus, Span};

use super::amounts::{self, Marks};
use super::table::{Row, Table};
use super::{Fault, Job, Trace, TraceError};
use crate::pool::MAX_PARTS;

pub const COLUMNS: &[&str] = &["user", "gpu_models", "card_parts"];

/// What a [`Job`] has no place for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    pub user: String,
    /// Best first. Empty accepts any.
    pub models: Vec<String>,
    /// Each of its GPUs is one of so many parts of a card. `None` for whole cards.
    pub parts: Option<u32>,
}

/// By the job's line. Rows that say none of this are left out.
pub type Requests = HashMap<u64, Request>;

static PLAIN: Request = Request {
    user: String::new(),
    models: Vec::new(),
    parts: None,
};

pub fn read(table: &Table) -> Result<Requests, TraceError> {
    let mut requests = Requests::new();
    if COLUMNS.iter().any(|column| table.has(column)) {
        table.each_row(|row| {
            let request = of_row(row)?;
            requests.extend((request != PLAIN).then_some((row.line, request)));
            Ok(())
        })?;
    }
    Ok(requests)
}

fn of_row(row: &Row<'_>) -> Result<Request, Fault> {
    let models = |text: &str, _| {
        let names = text.split([',', ';']).map(str::trim);
        Ok(names
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect())
    };
    Ok(Request {
        user: row
            .optional("user", |_, _| row.name("user"))?
            .unwrap_or_default(),
        models: row.optional("gpu_models", models)?.unwrap_or_default(),
        parts: row
            .optional("card_parts", parts)?
            .filter(|parts| *parts > 1),
    })
}

fn parts(text: &str, marks: Marks) -> Result<u32, Fault> {
    let parts = amounts::gpus(text, marks).ok();
    parts
        .filter(|parts| (1..=MAX_PARTS).contains(parts))
        .ok_or_else(|| {
            Fault::new(
                format!("is not a whole number from 1 to {MAX_PARTS}"),
                "write how many such parts make a card, such as 7, or leave it empty",
            )
        })
}

impl Trace {
    pub(crate) fn request_of(&self, job: &Job) -> &Request {
        self.requests.get(&job.line).unwrap_or(&PLAIN)
    }

    /// With each part of a card counted as its share.
    pub(crate) fn gpus_of(&self, job: &Job) -> Gpus {
        let parts = self.request_of(job).parts.unwrap_or(1);
        Gpus::ONE.divided_by(parts.into()) * job.gpus.into()
    }

    /// The GPU time that a job holds in `span`.
    pub(crate) fn cost(&self, job: &Job, span: Span) -> Cost {
        self.gpus_of(job).during(span)
    }
}

//! The table of idle periods.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use cede_engine::Span;

use super::header::Layout;
use super::table::Table;
use super::{Fault, IdlePeriod, Job, Trace, TraceError, amounts, quoted};

const LAYOUT: Layout = Layout {
    required: &["job", "after", "duration"],
    optional: &[],
    further: &[],
    typed: true,
    fix: "start with the header job,after,duration",
};

/// A row: how far into the job's duration the period starts, its length, and its line.
type Written = (Span, Span, u64);

impl Trace {
    pub fn read_idle_periods(&mut self, path: &Path) -> Result<(), TraceError> {
        let table = Table::open(path, &[&LAYOUT])?;
        let mut named: HashMap<&str, Vec<usize>> = HashMap::new();
        for (index, job) in self.jobs.iter().enumerate() {
            named.entry(&job.name).or_default().push(index);
        }
        let mut by_job: BTreeMap<usize, Vec<Written>> = BTreeMap::new();
        table.each_row(|row| {
            let index =
                row.required("job", |name, _| match named.get(name).map(Vec::as_slice) {
                    Some([index]) => Ok(*index),
                    Some(_) => Err(Fault::new(
                        format!("names several jobs in {}", self.file),
                        "give each its own name",
                    )),
                    None => Err(Fault::new(
                        format!("is not in {}", self.file),
                        "write the name of a job that uses GPUs",
                    )),
                })?;
            let (after, length) = (
                row.required("after", amounts::span)?,
                row.required("duration", amounts::span)?,
            );
            by_job
                .entry(index)
                .or_default()
                .push((after, length, row.line));
            Ok(())
        })?;
        for (index, written) in by_job {
            self.jobs[index].idle = periods(&self.jobs[index], written, table.file())?;
        }
        Ok(())
    }
}

fn periods(
    job: &Job,
    mut written: Vec<Written>,
    file: &str,
) -> Result<Vec<IdlePeriod>, TraceError> {
    written.sort();
    let (mut end, mut idle) = (Span::ZERO, Span::ZERO);
    let period = |(after, length, line): Written| {
        let refuse = |cause: String, fix| Err(Fault::new(cause, fix).at(file, Some(line)));
        if after < end {
            return refuse(
                format!("it overlaps another idle period of {}", quoted(&job.name)),
                "join the two",
            );
        }
        if after + length > job.duration {
            let cause = format!(
                "it ends after job {}, which lasts {}",
                quoted(&job.name),
                job.duration
            );
            return refuse(
                cause,
                "count `after` from the job's start, and keep the period inside its duration",
            );
        }
        let period = IdlePeriod {
            after_work: after - idle,
            length,
        };
        (end, idle) = (after + length, idle + length);
        Ok(period)
    };
    written.into_iter().map(period).collect()
}

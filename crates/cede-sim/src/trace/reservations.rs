//! The table of reservations.

use std::collections::HashSet;
use std::path::Path;

use cede_engine::Reservation;

use super::amounts::{self, Marks};
use super::header::Layout;
use super::table::{Row, Table};
use super::times::{Form, Times};
use super::{Fault, Trace, TraceError, quoted};

const MAX_RESERVATIONS: usize = 10_000;

const LAYOUT: Layout = Layout {
    required: &["name", "project", "gpus", "start"],
    optional: &["end", "gpus_per_node"],
    further: &[],
    typed: true,
    fix: "start with the header name,project,gpus,start,end",
};

impl Trace {
    pub fn read_reservations(&mut self, path: &Path) -> Result<(), TraceError> {
        let table = Table::open(path, &[&LAYOUT])?;
        let times = Times::survey(&table, &["start", "end"])?;
        if let (Some(theirs), Some(jobs)) = (times.form(), self.clock)
            && (theirs == Form::Seconds) != (jobs == Form::Seconds)
        {
            let cause = format!(
                "start is {}, but a job's submit_time is {}",
                theirs.in_words(),
                jobs.in_words()
            );
            return Err(
                Fault::new(cause, "write times in the same way in both files")
                    .at(table.file(), None),
            );
        }
        let mut names: HashSet<String> = self
            .reservations
            .iter()
            .map(|known| known.name.clone())
            .collect();
        table.each_row(|row| {
            let reservation = self.reservation(row, &times)?;
            if !names.insert(reservation.name.clone()) {
                let cause = format!(
                    "there are two reservations named {}",
                    quoted(&reservation.name)
                );
                return Err(Fault::new(cause, "give each its own name"));
            }
            if names.len() > MAX_RESERVATIONS {
                return Err(Fault::new(
                    format!("it has more than {MAX_RESERVATIONS} reservations"),
                    "keep fewer",
                ));
            }
            self.reservations.push(reservation);
            Ok(())
        })
    }

    fn reservation(&self, row: &Row<'_>, times: &Times) -> Result<Reservation, Fault> {
        let (gpus, gpus_per_node) = (
            row.required("gpus", some_gpus)?,
            row.optional("gpus_per_node", some_gpus)?,
        );
        if gpus_per_node.is_some_and(|each| gpus % each != 0) {
            return Err(Fault::new(
                "gpus is not a multiple of gpus_per_node",
                "change one of them",
            ));
        }
        let start = times.read(row, "start")?;
        let has_end = row.optional("end", |_, _| Ok(()))?.is_some();
        let end = if has_end {
            Some(times.read(row, "end")?)
        } else {
            None
        };
        if end.is_some_and(|end| end <= start) {
            return Err(Fault::new(
                "end is not after start",
                "correct it, or leave it empty for standing headroom",
            ));
        }
        let project = self.projects[self.projects.named_in(row, "project")?]
            .name
            .clone();
        Ok(Reservation {
            name: row.name("name")?,
            project,
            gpus,
            gpus_per_node,
            start,
            end,
            ..Reservation::default()
        })
    }
}

fn some_gpus(text: &str, marks: Marks) -> Result<u64, Fault> {
    match amounts::gpus(text, marks)? {
        0 => Err(Fault::new("reserves nothing", "write 1 or more")),
        gpus => Ok(gpus.into()),
    }
}

//! The table of projects and their quotas.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::path::Path;

use cede_engine::{Dimension, Project};

use super::header::Layout;
use super::table::{Row, Table};
use super::{Fault, TraceError, amounts, quoted};

const MAX_PROJECTS: usize = 10_000;

const LAYOUT: Layout = Layout {
    required: &["name", "gpus"],
    optional: &[],
    further: &[],
    typed: true,
    fix: "start with the header name,gpus",
};

/// A trace's projects, in order of their names.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Projects {
    /// The file that the first project came from.
    file: String,
    by_name: Vec<Project>,
}

impl Deref for Projects {
    type Target = [Project];

    fn deref(&self) -> &[Project] {
        &self.by_name
    }
}

impl Projects {
    pub fn read(path: &Path) -> Result<Self, TraceError> {
        let table = Table::open(path, &[&LAYOUT])?;
        let mut found = BTreeMap::new();
        table.each_row(|row| {
            let name = row.name("name")?;
            if let Some((_, first)) =
                found.insert(name, (row.required("gpus", amounts::gpus)?, row.line))
            {
                let cause = format!(
                    "project {} is already on line {first}",
                    quoted(row.text("name"))
                );
                return Err(Fault::new(cause, "keep one row for each project"));
            }
            if found.len() > MAX_PROJECTS {
                return Err(Fault::new(
                    format!("it has more than {MAX_PROJECTS} projects"),
                    "merge the small ones",
                ));
            }
            Ok(())
        })?;
        let all_gpus: u64 = found.values().map(|(gpus, _)| u64::from(*gpus)).sum();
        found.retain(|name, (gpus, _)| !is_total(name, u64::from(*gpus) * 2 == all_gpus));
        let project = |(name, (gpus, _))| Project {
            name,
            quota: [(Dimension::Gpus, u64::from(gpus))].into(),
            ..Project::default()
        };
        Ok(Self {
            file: table.file().to_owned(),
            by_name: found.into_iter().map(project).collect(),
        })
    }

    /// Adds a project from `file`, in place of any of the same name.
    pub fn insert(&mut self, project: Project, file: &str) {
        if self.file.is_empty() {
            file.clone_into(&mut self.file);
        }
        match self.position(&project.name) {
            Ok(at) => self.by_name[at] = project,
            Err(at) => self.by_name.insert(at, project),
        }
    }

    fn position(&self, name: &str) -> Result<usize, usize> {
        self.binary_search_by(|project| project.name.as_str().cmp(name))
    }

    /// The index of the project that a row names.
    pub(super) fn named_in(&self, row: &Row<'_>, column: &str) -> Result<usize, Fault> {
        let name = row.name(column)?;
        self.position(&name).map_err(|_| {
            let add = format!(
                "add it to {}, with a quota of 0 if it only borrows",
                self.file
            );
            let fix = match self.nearest(&name) {
                Some(nearest) => format!("write {}, or {add}", quoted(nearest)),
                None => add,
            };
            Fault::new(
                format!("project {} is not in {}", quoted(&name), self.file),
                fix,
            )
        })
    }

    fn nearest(&self, name: &str) -> Option<&str> {
        let name = name.to_lowercase();
        let names = self.iter().map(|project| project.name.as_str());
        let alike = names.filter(|known| known.len().abs_diff(name.len()) <= 2);
        let (slips, nearest) = alike
            .map(|known| (strsim::osa_distance(&name, &known.to_lowercase()), known))
            .min()?;
        (slips <= 2).then_some(nearest)
    }
}

/// Whether a row is a spreadsheet's total, which as a project would halve every scaled quota. A
/// project may be named `total`, so that spelling counts only if it is the sum of the other rows.
fn is_total(name: &str, is_sum_of_others: bool) -> bool {
    const LABELS: [&str; 4] = ["total", "totals", "sum", "grand total"];
    let label = name.trim_end_matches(':').to_lowercase();
    LABELS.contains(&label.as_str()) && (is_sum_of_others || label != name)
}

//! The table of projects and their quotas.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::path::Path;

use cede_engine::{Dimension, Project};

use super::header::Layout;
use super::table::{Row, Table};
use super::{Fault, TraceError, amounts, quoted, totals};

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
    /// The rows that look like totals, by line. As a project, one would halve every scaled quota.
    totals: BTreeMap<u64, Project>,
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
        let (mut found, mut labelled) = (BTreeMap::new(), BTreeMap::new());
        table.each_row(|row| {
            let name = row.text("name");
            if name.is_empty() || totals::is_label(name) {
                let gpus = row.optional("gpus", amounts::gpus)?.unwrap_or(0);
                labelled.insert(row.line, (name.to_owned(), gpus));
            } else if let Some((_, first)) = found.insert(
                row.name("name")?,
                (row.required("gpus", amounts::gpus)?, row.line),
            ) {
                return Err(repeated(name, first));
            }
            if found.len().max(labelled.len()) > MAX_PROJECTS {
                return Err(Fault::new(
                    format!("it has more than {MAX_PROJECTS} projects"),
                    "merge the small ones",
                ));
            }
            Ok(())
        })?;
        let named = labelled.values().filter(|(name, _)| !name.is_empty());
        let sum: u64 = found.values().map(|(gpus, _)| u64::from(*gpus)).sum();
        let with_named = sum + named.map(|(_, gpus)| u64::from(*gpus)).sum::<u64>();
        let mut totals = BTreeMap::new();
        for (line, (name, gpus)) in labelled {
            let is_sum = [sum, with_named].contains(&gpus.into());
            if name.is_empty() && !is_sum {
                let cause = "name is empty, and the row is not the sum of the others";
                let fault = Fault::new(cause, "fill it in, or remove the row");
                return Err(fault.at(table.file(), Some(line)));
            }
            // Only in lower case could it be a project of a cluster, which may have had no jobs.
            if is_sum || !matches!(&*name, "total" | "totals" | "sum") {
                totals.insert(line, project(name, gpus));
            } else if let Some((_, first)) = found.insert(name.clone(), (gpus, line)) {
                return Err(repeated(&name, first).at(table.file(), Some(line)));
            }
        }
        Ok(Self {
            file: table.file().to_owned(),
            by_name: Vec::from_iter(
                found
                    .into_iter()
                    .map(|(name, (gpus, _))| project(name, gpus)),
            ),
            totals,
        })
    }

    /// Takes back as a project each row of totals that a job names in `column`. It notes the other
    /// rows, and any project without jobs that may be a total under another name.
    pub(super) fn settle_totals(
        &mut self,
        jobs: &Table,
        column: &str,
        notes: &mut Vec<String>,
    ) -> Result<(), TraceError> {
        let suspects = self.possible_totals();
        let names = self.totals.values().map(|one| &one.name).chain(&suspects);
        let mut jobless = BTreeSet::from_iter(names.cloned());
        if jobless.is_empty() {
            return Ok(());
        }
        jobs.each_row(|row| {
            jobless.remove(row.text(column));
            Ok(())
        })?;
        for (line, project) in std::mem::take(&mut self.totals) {
            let has_jobs = !project.name.is_empty() && !jobless.contains(&project.name);
            match self.position(&project.name) {
                Err(at) if has_jobs => self.by_name.insert(at, project),
                _ => notes.push(totals::note(&self.file, line)),
            }
        }
        let is_sum = |name| {
            format!(
                "project {} has no jobs, and may be a row of totals; if it is, remove it from {}",
                quoted(name),
                self.file
            )
        };
        let suspects = suspects.iter().filter(|name| jobless.contains(*name));
        notes.extend(suspects.map(|name| is_sum(name)));
        Ok(())
    }

    /// The projects that are named like a total, or whose quota is the sum of several others'.
    fn possible_totals(&self) -> Vec<String> {
        let quota = |one: &Project| one.quota.get(&Dimension::Gpus).copied().unwrap_or(0);
        let all = self.iter().map(quota).fold(0, u64::saturating_add);
        let is_sum = |one| self.len() > 2 && all > 0 && quota(one) == all - quota(one);
        let suspects = self
            .iter()
            .filter(|one| totals::is_label(&one.name) || is_sum(one));
        suspects.map(|one| one.name.clone()).collect()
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

fn project(name: String, gpus: u32) -> Project {
    Project {
        name,
        quota: [(Dimension::Gpus, u64::from(gpus))].into(),
        ..Project::default()
    }
}

fn repeated(name: &str, first_line: u64) -> Fault {
    let cause = format!("project {} is already on line {first_line}", quoted(name));
    Fault::new(cause, "keep one row for each project")
}

//! Which jobs a user means, by names or by filters.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{WorkloadId, listed};
use cede_runtime::{KindV2, StoreError, StoreV2};
use serde::{Deserialize, Serialize};

use crate::database::JobRow;
use crate::identity::{Access, Rights};
use crate::job::{INDEX_MARK, USER_MARK, given_name, stem_of};
use crate::machine::unreadable;
use crate::{Array, Element, Machine, State};

/// With neither names nor numbers, it stands for all the jobs that have not ended. The other fields
/// narrow it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Selector {
    /// Each is a whole id, `project/name` or a name. An array's stands for all of its jobs.
    pub names: Vec<String>,
    /// From [`crate::JobStatus::number`]. Unlike an id, a number never passes to a later job.
    pub numbers: Vec<i64>,
    pub project: Option<String>,
    pub state: Option<State>,
    pub mine: bool,
}

/// A job, or the jobs of an array, under one name.
pub struct Family {
    pub number: i64,
    /// Of the job or the array, or of the one job of an array that was named.
    pub id: WorkloadId,
    pub submitter: String,
    pub is_live: bool,
    /// The number of its newest job.
    pub newest: i64,
}

/// What a user has typed for a job.
struct Typed<'a> {
    project: Option<&'a str>,
    name: &'a str,
    is_whole_id: bool,
}

impl<'a> Typed<'a> {
    fn read(text: &'a str) -> Self {
        let (project, name, is_whole_id) = match text.split('/').collect::<Vec<_>>()[..] {
            [project, kind, name] if kind.eq_ignore_ascii_case("job") => {
                (Some(project), name, true)
            }
            ["job", name] => (None, name, false),
            [project, name] => (Some(project), name, false),
            _ => (None, text, false),
        };
        Self {
            project,
            name,
            is_whole_id,
        }
    }

    /// A name without a user's suffix means any user's job, unless it is part of a whole id.
    fn could_mean(&self, id: &WorkloadId) -> bool {
        let (project, _, name) = id.parts().unwrap_or_default();
        let is_exact = self.is_whole_id || self.name.contains(USER_MARK);
        self.project.is_none_or(|typed| typed == project)
            && (!is_exact || stem_of(name) == stem_of(self.name))
    }
}

impl Family {
    pub fn project(&self) -> &str {
        self.id.parts().unwrap_or_default().0
    }

    pub fn given_name(&self) -> &str {
        given_name(self.id.parts().unwrap_or_default().2)
    }
}

impl Machine {
    /// The jobs that the selector means, in the order of their submission. A job that is named and
    /// out of the user's reach is an error, and one that a filter would find is left out.
    pub(crate) async fn select(
        &self,
        rights: &Rights,
        access: Access,
        selector: &Selector,
    ) -> Result<Vec<JobRow>, StoreError> {
        let mut rows = if selector.names.is_empty() && selector.numbers.is_empty() {
            self.database.live_jobs().await
        } else {
            self.database.numbered(&selector.numbers).await
        }
        .map_err(unreadable)?;
        let project = selector.project.as_deref();
        for name in &selector.names {
            rows.extend(self.jobs_named(rights, access, name, project).await?);
        }
        // A mistyped project would pass for one that has no jobs.
        if let Some(project) =
            project.filter(|name| rows.iter().all(|row| row.job.submission.project != *name))
            && self.get(KindV2::Project, project).await?.is_none()
        {
            return Err(StoreError::NotFound(format!(
                "there is no project {project}; `cede projects` lists them"
            )));
        }
        let mut by_number = BTreeMap::new();
        for mut row in rows {
            self.add_unstored_ending(&mut row);
            let (project, submitter) = (&row.job.submission.project, &row.job.submitter);
            let is_meant = rights.allow(access, project, submitter)
                && selector.project.as_ref().is_none_or(|one| one == project)
                && selector
                    .state
                    .is_none_or(|state| row.state() == Some(state))
                && (!selector.mine || *submitter == rights.user.name);
            if is_meant {
                by_number.insert(row.number, row);
            }
        }
        Ok(by_number.into_values().collect())
    }

    /// After an array's name there may be indexes, written as for a new array.
    async fn jobs_named(
        &self,
        rights: &Rights,
        access: Access,
        name: &str,
        project: Option<&str>,
    ) -> Result<Vec<JobRow>, StoreError> {
        let several = name
            .split_once(INDEX_MARK)
            .filter(|(_, index)| index.parse::<u32>().is_err());
        let stem = several.map_or(name, |(stem, _)| stem);
        let family = self.family_named(rights, access, stem, project).await?;
        let mut rows = self
            .database
            .family(family.number, &family.id)
            .await
            .map_err(unreadable)?;
        if let Some((_, indexes)) = several {
            let array: Array = indexes.parse().map_err(StoreError::Invalid)?;
            let is_meant = |element: &Element| array.indexes.contains(&element.index);
            rows.retain(|row| row.job.element.as_ref().is_some_and(is_meant));
        }
        if rows.is_empty() {
            return Err(StoreError::NotFound(format!(
                "{stem} has no job with any of those indexes"
            )));
        }
        Ok(rows)
    }

    /// A whole id means the last job to have had it, of those within the user's reach. Any shorter
    /// name means the user's own job if they have had one, and one that has not ended before any
    /// that has.
    pub(crate) async fn family_named(
        &self,
        rights: &Rights,
        access: Access,
        text: &str,
        project: Option<&str>,
    ) -> Result<Family, StoreError> {
        let mut typed = Typed::read(text);
        typed.project = typed.project.or(project);
        let mut found = self.families(typed.name).await.map_err(unreadable)?;
        found.retain(|one| typed.could_mean(&one.id));
        let allows = |access, one: &Family| rights.allow(access, one.project(), &one.submitter);
        let is_own = |one: &Family| one.submitter == rights.user.name;
        // Whether a job exists in another's project is not for this user to learn.
        let is_refused = found.iter().any(|one| allows(Access::List, one))
            || (typed.project).is_some_and(|project| !rights.allow(Access::List, project, ""));
        found.retain(|one| allows(access, one));
        if !typed.is_whole_id {
            keep_if_any(&mut found, is_own);
        }
        keep_if_any(&mut found, |one| one.is_live);
        let ids = Vec::from_iter(BTreeSet::from_iter(found.iter().map(|one| &one.id)));
        if ids.len() > 1 && found.iter().any(|one| one.is_live || !is_own(one)) {
            return Err(StoreError::Invalid(format!(
                "{text} could be {}; give the whole id",
                listed(&ids)
            )));
        }
        let newest = found.into_iter().max_by_key(|one| one.newest);
        newest.ok_or_else(|| {
            if is_refused {
                rights.refusal(text)
            } else {
                StoreError::NotFound(format!(
                    "there is no job {text}; `cede queue` and `cede history` list them"
                ))
            }
        })
    }

    /// All that were given this name, in any project and by any user.
    pub(crate) async fn families(&self, name: &str) -> sqlx::Result<Vec<Family>> {
        let index = name.find(INDEX_MARK).map_or("", |at| &name[at..]);
        let sql = "SELECT family, max(stem) || $2, submitter, max(ending IS NULL), max(number) FROM jobs
                   WHERE name = $1 AND family IS NOT NULL AND ($2 = '' OR id = stem || $2) GROUP BY family";
        let query = sqlx::query_as::<_, (i64, String, String, bool, i64)>(sql);
        let query = query.bind(given_name(name)).bind(index);
        let family = |(number, id, submitter, is_live, newest): (_, String, _, _, _)| Family {
            number,
            id: id.as_str().into(),
            submitter,
            is_live,
            newest,
        };
        let rows = query.fetch_all(&self.database.0).await?;
        Ok(rows.into_iter().map(family).collect())
    }
}

fn keep_if_any(families: &mut Vec<Family>, is_preferred: impl Fn(&Family) -> bool) {
    if families.iter().any(&is_preferred) {
        families.retain(is_preferred);
    }
}

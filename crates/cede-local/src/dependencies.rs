//! Finds the jobs that a submission is to run after, and refuses a cycle.

use std::collections::BTreeSet;

use cede_runtime::StoreError;

use crate::database::JobRow;
use crate::identity::{Access, Rights};
use crate::job::{Dependency, given_name};
use crate::machine::unreadable;
use crate::selection::Family;
use crate::{Machine, SubmissionV2};

impl Machine {
    pub(crate) async fn dependencies(
        &self,
        asked: &SubmissionV2,
        rights: &Rights,
    ) -> Result<Vec<Dependency>, StoreError> {
        let of_success = asked.after.iter().map(|name| (name, true));
        let mut after = BTreeSet::new();
        for (name, must_succeed) in
            of_success.chain(asked.after_any.iter().map(|name| (name, false)))
        {
            let Family {
                id, number: family, ..
            } = self.to_run_after(asked, name, rights).await?;
            after.insert(Dependency {
                id,
                family,
                must_succeed,
            });
        }
        Ok(after.into_iter().collect())
    }

    /// The user's own job comes before a colleague's, and among those, one in the new job's project
    /// comes first, so that a pipeline can be run in several.
    async fn to_run_after(
        &self,
        asked: &SubmissionV2,
        name: &str,
        rights: &Rights,
    ) -> Result<Family, StoreError> {
        let (project, own_name) = (&asked.submission.project, &asked.submission.name);
        let named = |project| self.family_named(rights, Access::Read, name, project);
        let is_own = |one: &Family| one.submitter == rights.user.name;
        let found = match (named(Some(project)).await, named(None).await) {
            (Ok(near), _) if is_own(&near) => Ok(near),
            (_, Ok(far)) if is_own(&far) => Ok(far),
            (Ok(near), _) => Ok(near),
            (Err(_), far) => far,
        };
        let is_itself = |one: &Family| {
            is_own(one) && one.is_live && one.project() == project && one.given_name() == own_name
        };
        let cycle = || {
            StoreError::Invalid(format!(
                "--after {name}: a job that ran after itself would be a cycle; give it another --name"
            ))
        };
        match found {
            Ok(one) if is_itself(&one) => Err(cycle()),
            Err(StoreError::NotFound(_)) if given_name(name) == own_name => Err(cycle()),
            Err(StoreError::NotFound(_)) => Err(StoreError::NotFound(format!(
                "--after {name}: there is no such job; submit it first, which also rules out a cycle"
            ))),
            found => found,
        }
    }

    /// For a job that is submitted again: of each dependency, the last job that the same user has
    /// submitted under that name in that project.
    pub(crate) async fn dependencies_again(
        &self,
        replaced: &JobRow,
    ) -> Result<Vec<Dependency>, StoreError> {
        let mut after = replaced.job.after.clone();
        for dependency in &mut after {
            let name = dependency.id.parts().unwrap_or_default().2;
            let namesakes = self.families(name).await.map_err(unreadable)?;
            let Some(old) = namesakes.iter().find(|one| one.number == dependency.family) else {
                continue;
            };
            // A job that ran after an earlier one of its own name goes on doing so.
            let is_successor = |one: &&Family| {
                one.submitter == old.submitter
                    && one.project() == old.project()
                    && Some(one.number) != replaced.family
            };
            if let Some(last) = namesakes
                .iter()
                .filter(is_successor)
                .max_by_key(|one| one.newest)
            {
                (dependency.id, dependency.family) = (last.id.clone(), last.number);
            }
        }
        self.refuse_cycle(replaced, &after).await?;
        Ok(after)
    }

    /// A new job can only wait for earlier ones, but a job that is submitted again takes its old
    /// place in what others wait for.
    async fn refuse_cycle(
        &self,
        replaced: &JobRow,
        after: &[Dependency],
    ) -> Result<(), StoreError> {
        let own = replaced.job.submission.id();
        let mut paths = Vec::from_iter(after.iter().map(|one| vec![one.clone()]));
        let mut seen = BTreeSet::new();
        while let Some(path) = paths.pop() {
            let last = &path[path.len() - 1];
            if Some(last.family) == replaced.family {
                let ids = Vec::from_iter(path.iter().map(|one| one.id.as_str()));
                return Err(StoreError::Invalid(format!(
                    "that would be a cycle: {own} runs after {}; cancel one of them",
                    ids.join(", which waits for ")
                )));
            } else if !seen.insert(last.family) {
                continue;
            }
            let members = self.database.family(last.family, &last.id).await;
            let waits = |row: &JobRow| row.ending.is_none() && !row.course.has_met_dependencies;
            let waiting = members.map_err(unreadable)?.into_iter().filter(waits);
            let next = BTreeSet::from_iter(waiting.flat_map(|row| row.job.after));
            paths.extend(next.into_iter().map(|next| [&path[..], &[next]].concat()));
        }
        Ok(())
    }
}

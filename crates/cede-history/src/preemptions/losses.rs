//! What each stop of a period lost, in the parts that advice tells apart.

use std::collections::BTreeMap;

use cede_engine::{Cost, Entry, Fate, Gpus, PreemptionId, Settings, Span, Time, Victim};
use futures::TryStreamExt;
use sqlx::AssertSqlSafe;

use super::fold::Story;
use super::{Habits, entry, fates, habits};
use crate::hours::victims;
use crate::{Error, History, Scope};

/// One stop of work that had GPUs.
#[derive(Debug)]
pub struct Loss {
    pub gpus: Gpus,
    /// The work that it had not saved. `None` if it keeps its work when it has to go: it saved on
    /// request or on SIGTERM, was frozen, or had too little unsaved to be worth asking.
    pub unsaved: Option<Cost>,
    /// It was asked to save, and had not by the deadline.
    pub missed_deadline: bool,
    /// From the request until the checkpoint, if it saved on request.
    pub save_took: Option<Span>,
    /// Between the checkpoints that it makes unasked, where that is known.
    pub interval: Option<Span>,
    /// Nothing until it runs again, and nothing for a thaw, which its program cannot speed up.
    pub restore: Cost,
    /// It reported its restore. Otherwise `restore` is what was predicted.
    pub restore_measured: bool,
}

/// `None` for a victim that has not left its room, or that had no GPUs.
fn loss(story: &Story, victim: &Victim, gpus: Gpus, habits: Option<&Habits>) -> Option<Loss> {
    let course = story.course(&victim.workload);
    let released = course.released.filter(|_| victim.gpus > 0)?;
    let fates = || story.fates(&victim.workload);
    let could_be_asked = match habits {
        Some(habits) => habits.save_time.is_some(),
        // Earlier releases stored no habits. Work that can be asked is asked once it has more
        // unsaved than its save time, which is capped, so only a larger loss shows that it could not.
        None => {
            let longest_save = Settings::default().declared_time_cap;
            released <= gpus.during(longest_save)
        }
    };
    let keeps_its_work = course.saved.is_some()
        || fates().any(Fate::keeps_work)
        || (could_be_asked && !course.timed_out);
    let was_frozen = fates().any(|fate| *fate == Fate::Frozen);
    let restore = course.measured_restore.unwrap_or(course.predicted_restore);
    Some(Loss {
        gpus,
        unsaved: (!keeps_its_work).then_some(released),
        missed_deadline: course.timed_out,
        save_took: course.saved.zip(course.asked).map(|(at, asked)| at - asked),
        interval: habits.and_then(|habits| habits.interval),
        restore: if was_frozen { Cost::ZERO } else { restore },
        restore_measured: course.measured_restore.is_some(),
    })
}

impl History {
    /// By project, of the victims stopped from `since` up to but not including `until`.
    pub(crate) async fn losses(
        &self,
        since: Time,
        until: Time,
        scope: &Scope,
    ) -> Result<BTreeMap<String, Vec<Loss>>, Error> {
        let pool = self.pool().await?;
        let remarks = fates::of_period(pool, since, until).await?;
        let habits = habits::of_period(pool, since, until).await?;
        let exact = victims::on_parts(pool, since, until).await?;
        let mut losses: BTreeMap<String, Vec<Loss>> = BTreeMap::new();
        let mut add = |id: &PreemptionId, entries: &[Entry]| {
            let Some(story) = Story::of(entries, remarks.get(id).map_or(&[], Vec::as_slice)) else {
                return;
            };
            for victim in &story.decision.victims {
                let stopped = story.course(&victim.workload).stopped;
                let habits = habits.get(&(id.clone(), victim.workload.clone()));
                if scope.includes(&victim.project)
                    && stopped.is_some_and(|at| since <= at && at < until)
                    && let Some(loss) = loss(&story, victim, exact.gpus_of(&id.0, victim), habits)
                {
                    losses.entry(victim.project.clone()).or_default().push(loss);
                }
            }
        };

        let sql = format!(
            "SELECT preemption, happened, step FROM preemption_entries WHERE preemption IN (
                 SELECT preemption FROM preemption_victims WHERE stopped >= $1 AND stopped < $2 AND {})
             ORDER BY preemption",
            scope.condition("project", 2)
        );
        let query = sqlx::query_as::<_, (String, i64, String)>(AssertSqlSafe(sql))
            .bind(since.0)
            .bind(until.0);
        let query = scope
            .parameters()
            .fold(query, |query, project| query.bind(project));
        // A long period has many entries, so only one preemption's are held at a time.
        let mut rows = query.fetch(pool);
        let (mut current, mut entries) = (PreemptionId(String::new()), Vec::new());
        while let Some((id, at, step)) = rows.try_next().await? {
            if id != current.0 {
                add(&current, &entries);
                (current, entries) = (PreemptionId(id), Vec::new());
            }
            entries.extend(entry(&current, at, &step));
        }
        add(&current, &entries);
        Ok(losses)
    }
}

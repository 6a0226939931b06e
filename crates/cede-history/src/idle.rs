//! GPU time spent idle. These types are the API's JSON: add, and never rename.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cede_engine::{Cost, Gpus, IdleSpell, Time, WorkloadId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::AnyConnection;

use crate::store::{note_project, signed, text};
use crate::{Error, History, Scope};

const MOST_WORKLOADS: usize = 1000;

/// Of the spells that lasted at least their project's idle timer, the part inside the period.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdleReport {
    pub since: Time,
    pub until: Time,
    pub idle_gpu_seconds: u64,
    /// What stopping them would have returned, in projects that are set to report only.
    pub would_return_gpu_seconds: u64,
    /// The most wasteful first, and at most 1,000. The totals count all.
    pub workloads: Vec<IdleWorkload>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IdleWorkload {
    pub workload: WorkloadId,
    pub project: String,
    pub spells: u64,
    pub idle_gpu_seconds: u64,
    /// When it would first have been stopped, had its project not been set to report only.
    pub would_stop: Option<Time>,
    pub would_return_gpu_seconds: u64,
    pub idle_now: bool,
}

pub async fn insert(
    connection: &mut AnyConnection,
    spell: &IdleSpell,
    gpus: Gpus,
) -> sqlx::Result<()> {
    note_project(connection, &spell.project).await?;
    sqlx::query(
        "INSERT INTO idle_spells (workload, began, ended, project, gpus, would_stop, exact_gpus)
         VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
    )
    .bind(text(spell.workload.as_str()))
    .bind(spell.since.0)
    .bind(spell.until.0)
    .bind(text(&spell.project))
    .bind(signed(spell.gpus))
    .bind(spell.would_stop.map(|at| at.0))
    .bind(gpus.as_f64())
    .execute(connection)
    .await
    .map(drop)
}

type Row = (String, i64, i64, String, f64, Option<i64>);

fn spell((workload, since, until, project, gpus, would_stop): Row) -> (Gpus, IdleSpell) {
    let gpus = Gpus::from_f64(gpus);
    let spell = IdleSpell {
        workload: workload.as_str().into(),
        project,
        gpus: gpus.rounded_up(),
        since: Time(since),
        until: Time(until),
        would_stop: would_stop.map(Time),
    };
    (gpus, spell)
}

impl IdleWorkload {
    fn count(&mut self, (gpus, spell): (Gpus, IdleSpell), since: Time, until: Time) {
        self.would_stop = self.would_stop.into_iter().chain(spell.would_stop).min();
        let from = |at: Time| gpus.during(spell.until.min(until) - at.max(since));
        let would_return = spell.would_stop.map_or(Cost::ZERO, from);
        self.spells += 1;
        self.idle_gpu_seconds = self
            .idle_gpu_seconds
            .saturating_add(from(spell.since).gpu_seconds());
        self.would_return_gpu_seconds = self
            .would_return_gpu_seconds
            .saturating_add(would_return.gpu_seconds());
    }
}

impl History {
    /// `ongoing` are the spells that have not ended, and so are not stored yet, each with the
    /// exact GPUs of its run.
    pub async fn idle_report(
        &self,
        since: Time,
        until: Time,
        ongoing: Vec<(Gpus, IdleSpell)>,
        scope: &Scope,
    ) -> Result<IdleReport, Error> {
        let query = "SELECT workload, began, ended, project, COALESCE(exact_gpus, CAST(gpus AS DOUBLE PRECISION)), would_stop
                     FROM idle_spells WHERE ended > $1 AND began < $2";
        let rows: Vec<Row> = sqlx::query_as(query)
            .bind(since.0)
            .bind(until.0)
            .fetch_all(self.pool().await?)
            .await?;
        // A spell that has just ended is both stored and in `ongoing`. The stored one counts.
        let spells: BTreeMap<(WorkloadId, Time), ((Gpus, IdleSpell), bool)> =
            (ongoing.into_iter().map(|spell| (spell, true)))
                .chain(rows.into_iter().map(|row| (spell(row), false)))
                .filter(|((_, spell), _)| {
                    scope.includes(&spell.project) && spell.until > since && spell.since < until
                })
                .map(|(one, goes_on)| ((one.1.workload.clone(), one.1.since), (one, goes_on)))
                .collect();
        let mut by_workload = BTreeMap::new();
        for ((gpus, spell), goes_on) in spells.into_values() {
            let (workload, project) = (spell.workload.whole(), spell.project.clone());
            let row = by_workload.entry(workload.clone()).or_insert(IdleWorkload {
                workload,
                project,
                ..Default::default()
            });
            row.idle_now |= goes_on;
            row.count((gpus, spell), since, until);
        }
        let mut workloads: Vec<IdleWorkload> = by_workload.into_values().collect();
        let total =
            |of: fn(&IdleWorkload) -> u64| workloads.iter().map(of).fold(0, u64::saturating_add);
        let idle_gpu_seconds = total(|row| row.idle_gpu_seconds);
        let would_return_gpu_seconds = total(|row| row.would_return_gpu_seconds);
        workloads.sort_by_key(|row| Reverse(row.idle_gpu_seconds));
        workloads.truncate(MOST_WORKLOADS);
        Ok(IdleReport {
            since,
            until,
            idle_gpu_seconds,
            would_return_gpu_seconds,
            workloads,
        })
    }
}

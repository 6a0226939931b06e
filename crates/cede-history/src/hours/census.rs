//! Mends the history after a gap: a restart, a failover, an upgrade or lost records.
//!
//! The engine knows what runs now, and what ended in the gap if a driver saw it. For the rest there
//! are the monthly meters, which are stored with the cluster and not in the history.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Cost, Gpus, Span, Time};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::UsagePass;
use super::levels::{UNITS_PER_GPU, units, used_in_stream, used_unitemised};
use super::pass::{Census, Measure, Party, Reading};
use super::sources::Sources;
use crate::usage;

/// A meter rounds down at each change, so a smaller difference from it is no lost record.
const NOISE: Cost = Cost::from_gpu_seconds(1);
/// The least time over which missed GPU time is spread.
const SHORTEST_GAP: Span = Span::minutes(1);

/// Until when the history is whole.
struct Heard {
    /// The last pass that was stored.
    last_pass: Option<Time>,
    /// Before any, each project's last row in the table of earlier releases.
    unitemised: BTreeMap<String, Time>,
}

impl Heard {
    fn of(&self, project: &str) -> Time {
        let unitemised = || self.unitemised.get(project).copied();
        self.last_pass.or_else(unitemised).unwrap_or_default()
    }
}

/// `sources` has all loaded.
pub async fn take(
    connection: &mut AnyConnection,
    sources: &mut Sources,
    pass: &UsagePass,
    census: &Census,
    last_pass: Option<Time>,
) -> sqlx::Result<()> {
    let unitemised = end_unitemised(connection).await?;
    if last_pass.is_none() {
        go_on_from_unitemised(sources, pass, &unitemised);
    }
    let last_rows = unitemised.into_iter();
    let heard = Heard {
        last_pass: last_pass.map(|at| at.min(pass.at)),
        unitemised: last_rows.map(|(name, (at, _))| (name, at)).collect(),
    };
    apply_changes(sources, pass, &heard);
    let mut vanished = end_all_but_vanished_runs(sources, pass, &heard);

    sources.store(connection).await?;
    let recorded = held_by_project(connection, census.month_start, pass.at).await?;
    for reading in &census.readings {
        let project = &reading.party.project;
        let gap = Gap {
            reading,
            heard: heard.of(project),
            month_start: census.month_start,
            now: pass.at,
        };
        let recorded = recorded.get(project).copied().unwrap_or_default();
        if reading.used > recorded + NOISE {
            gap.add_missed(sources, Cost(reading.used.0 - recorded.0));
        } else if recorded > reading.used + NOISE
            && let Some(runs) = vanished.remove(project)
        {
            gap.end_early(sources, &runs, Cost(recorded.0 - reading.used.0));
        }
    }
    // A meter counts work that was deleted while cede was down until cede is back.
    for name in vanished.values().flatten() {
        sources.end(name, pass.at);
    }
    Ok(())
}

fn apply_changes(sources: &mut Sources, pass: &UsagePass, heard: &Heard) {
    for change in &pass.changes {
        let Some((stream, _)) = change.adds.first() else {
            sources.apply(change, pass.at, pass.at);
            continue;
        };
        let opened_in_the_gap = heard.last_pass.is_some_and(|at| change.began > at);
        let began = match stream.measure {
            // How much of it was used until now is not known.
            Measure::Reserved if !opened_in_the_gap => pass.at,
            _ => change.began.max(heard.of(&stream.party.project)),
        };
        sources.apply(change, began.min(pass.at), pass.at);
    }
}

/// Ends the sources that the pass does not have. Runs are left, and returned by project.
fn end_all_but_vanished_runs(
    sources: &mut Sources,
    pass: &UsagePass,
    heard: &Heard,
) -> BTreeMap<String, Vec<String>> {
    let present = BTreeSet::from_iter(pass.changes.iter().map(|change| &change.source));
    let (mut runs, mut ends) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (name, source) in &sources.loaded {
        let Some(part) = source.parts.first().filter(|_| !present.contains(name)) else {
            continue;
        };
        let (name, project) = (name.clone(), &part.stream.party.project);
        match part.stream.measure {
            // Unknown activity never counts as idle.
            Measure::Idle => ends.push((name, heard.of(project))),
            Measure::Reserved => ends.push((name, source.ends_by.unwrap_or(pass.at).min(pass.at))),
            _ => runs.entry(project.clone()).or_default().push(name),
        }
    }
    for (name, at) in ends {
        sources.end(&name, at);
    }
    runs
}

/// One project's time without records.
struct Gap<'a> {
    reading: &'a Reading,
    heard: Time,
    month_start: Time,
    now: Time,
}

impl Gap<'_> {
    /// The meter has counted work of which no record came. It gets no user and no model.
    fn add_missed(&self, sources: &mut Sources, missed: Cost) {
        let from = self.heard.max(self.month_start);
        let changed = Some(self.reading.changed).filter(|at| *at > from);
        let until = changed.unwrap_or(self.now).min(self.now);
        let from = from.min(until - SHORTEST_GAP).max(self.month_start);
        let units = per(missed, (until - from).0);
        let stream = self.reading.party.stream(Measure::Held, "");
        sources.steps.add(&stream, from, units);
        sources.steps.add(&stream, until, -units);
    }

    /// The meter has heard of an end that the history has not. The runs end together, at the time
    /// that makes both agree.
    fn end_early(&self, sources: &mut Sources, runs: &[String], excess: Cost) {
        let parts = runs.iter().flat_map(|name| &sources.loaded[name].parts);
        let held = parts.filter(|part| part.stream.measure == Measure::Held);
        let units = held.fold(0_i64, |sum, part| sum.saturating_add(part.units));
        let mut end = self.now - Span(per(excess, units));
        if end <= self.month_start + Span(1) {
            // They took nothing of this month, and the meter has forgotten the last.
            end = self.reading.changed.min(self.month_start);
        }
        for name in runs {
            sources.end(name, end.max(self.heard));
        }
    }
}

/// The units of GPUs that take this GPU time in so many milliseconds, or the other way round.
fn per(time: Cost, divisor: i64) -> i64 {
    let quotient = i128::from(time.0) * i128::from(UNITS_PER_GPU) / i128::from(divisor.max(1));
    i64::try_from(quotient).unwrap_or(i64::MAX)
}

async fn held_by_project(
    connection: &mut AnyConnection,
    since: Time,
    until: Time,
) -> sqlx::Result<BTreeMap<String, Cost>> {
    let query = sqlx::query_as::<_, (String, f64)>(AssertSqlSafe(format!(
        "SELECT project, {} FROM usage_streams s WHERE measure = 'project'
         UNION ALL SELECT name, {} FROM projects p",
        used_in_stream(),
        used_unitemised()
    )));
    let (query, mut held) = (query.bind(since.0).bind(until.0), BTreeMap::new());
    for (project, used) in query.fetch_all(connection).await? {
        let sum: &mut Cost = held.entry(project).or_default();
        *sum = *sum + Cost(used.round() as u64);
    }
    Ok(held)
}

/// Ends each project's usage in the table of earlier releases at its last row, and returns the time
/// and the GPUs of that row. No migration could, since a replica of such a release may still lead.
async fn end_unitemised(
    connection: &mut AnyConnection,
) -> sqlx::Result<BTreeMap<String, (Time, Gpus)>> {
    let query = sqlx::query_as::<_, (String, Option<i64>, Option<i64>)>(
        "SELECT name, (SELECT MAX(since) FROM usage WHERE project = p.name),
                (SELECT gpus FROM usage WHERE project = p.name ORDER BY since DESC LIMIT 1)
         FROM projects p",
    );
    let mut last_rows = BTreeMap::new();
    for (project, since, gpus) in query.fetch_all(&mut *connection).await? {
        let Some((since, gpus)) = since.map(Time).zip(gpus) else {
            continue;
        };
        if gpus != 0 {
            usage::insert(connection, &project, since, 0).await?;
        }
        last_rows.insert(project, (since, Gpus::whole(gpus.unsigned_abs())));
    }
    Ok(last_rows)
}

/// Of the GPUs in each project's last row, those that no run of the pass accounts for become a run
/// that has vanished.
fn go_on_from_unitemised(
    sources: &mut Sources,
    pass: &UsagePass,
    last_rows: &BTreeMap<String, (Time, Gpus)>,
) {
    let rows = last_rows.iter();
    let mut left = BTreeMap::from_iter(rows.map(|(name, (at, gpus))| (name, (*at, units(*gpus)))));
    for change in &pass.changes {
        for (stream, units) in &change.adds {
            if let Some((at, left)) = left.get_mut(&stream.party.project)
                && stream.measure == Measure::Held
                && change.began <= *at
            {
                *left = left.saturating_sub(*units);
            }
        }
    }
    for (project, (at, units)) in left.into_iter().filter(|(_, (_, units))| *units > 0) {
        let stream = Party::new(project, &[], "").stream(Measure::Held, "");
        let name = format!("unitemised {project}");
        sources.set(&name, &[(stream, units)], None, at);
    }
}

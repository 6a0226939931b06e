//! The streams: GPUs over time, with running totals.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Gpus, Time};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::pass::{Measure, Party, Stream};
use crate::store::{json, note_project};

/// A stored format. Every usual part of a card is a whole number of these.
pub const UNITS_PER_GPU: i64 = 72_072_000;
/// So that one absurd request cannot overflow every total that it is in.
const MOST_GPUS: f64 = 1e7;
/// Far below either database's limit on parameters.
pub const ROWS_PER_STATEMENT: usize = 200;

pub fn units(gpus: Gpus) -> i64 {
    (gpus.as_f64().min(MOST_GPUS) * UNITS_PER_GPU as f64).round() as i64
}

/// `($1, $2), ($3, $4)`, for 2 rows of 2.
pub fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row: usize| {
        let places = (1..=columns).map(|column| format!("${}", row * columns + column));
        format!("({})", Vec::from_iter(places).join(", "))
    };
    Vec::from_iter((0..rows).map(row)).join(", ")
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Level {
    pub since: Time,
    pub units: i64,
    /// GPU-milliseconds until `since`.
    pub total: i64,
}

impl Level {
    pub fn total_at(&self, at: Time) -> i64 {
        let (product, one) = (
            i128::from(self.units) * i128::from((at - self.since).0),
            i128::from(UNITS_PER_GPU),
        );
        let more = i64::try_from((product + one / 2) / one).unwrap_or(i64::MAX);
        self.total.saturating_add(more)
    }
}

/// SQL for the GPU-milliseconds from `$1` until `$2` in the levels that `rows` selects, whose
/// column `gpus` has so many to a card.
pub fn used_in_period(rows: &str, per_gpu: i64) -> String {
    let total_at = |at: &str| {
        format!(
            "COALESCE((SELECT total + CAST(gpus AS DOUBLE PRECISION) / {per_gpu} * ({at} - since)
                       FROM {rows} AND since <= {at} ORDER BY since DESC LIMIT 1), 0)"
        )
    };
    let (since, until) = (total_at("$1"), total_at("$2"));
    format!("CAST({until} - {since} AS DOUBLE PRECISION)")
}

/// [`used_in_period`], of the row of `usage_streams s`.
pub fn used_in_stream() -> String {
    used_in_period("usage_levels WHERE stream = s.id", UNITS_PER_GPU)
}

/// [`used_in_period`], of what earlier releases wrote for the row of `projects p`.
pub fn used_unitemised() -> String {
    used_in_period("usage WHERE project = p.name", 1)
}

/// Rises and falls of streams that are not stored yet.
#[derive(Default)]
pub struct Steps(BTreeMap<Stream, BTreeMap<Time, i64>>);

impl Steps {
    /// The stream has so many units more from `at` on.
    pub fn add(&mut self, stream: &Stream, at: Time, units: i64) {
        if stream.measure == Measure::Held {
            let whole = Party::new(&stream.party.project, &[], "");
            self.add(&whole.stream(Measure::Project, ""), at, units);
        }
        let steps = self.0.entry(stream.clone()).or_default();
        let step = steps.entry(at).or_default();
        *step = step.saturating_add(units);
    }

    pub async fn store(&mut self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let mut rows = Vec::new();
        for (stream, mut steps) in std::mem::take(&mut self.0) {
            steps.retain(|_, units| *units != 0);
            let Some(first) = steps.keys().next() else {
                continue;
            };
            let id = id_of(connection, &stream).await?;
            let stored = levels_from(connection, id, *first).await?;
            rows.extend(with_steps(&stored, &steps).into_iter().map(|one| (id, one)));
        }
        for rows in rows.chunks(ROWS_PER_STATEMENT) {
            let mut query = sqlx::query(AssertSqlSafe(format!(
                "INSERT INTO usage_levels (stream, since, gpus, total) VALUES {}
                 ON CONFLICT (stream, since) DO UPDATE SET gpus = excluded.gpus, total = excluded.total",
                placeholders(rows.len(), 4)
            )));
            for (id, level) in rows {
                query = query.bind(id).bind(level.since.0);
                query = query.bind(level.units).bind(level.total);
            }
            query.execute(&mut *connection).await?;
        }
        Ok(())
    }
}

/// The levels from the first step on. A step may lie in the past, as when work ended while cede
/// was down, and then changes the totals of all that follow it.
fn with_steps(stored: &BTreeMap<Time, Level>, steps: &BTreeMap<Time, i64>) -> Vec<Level> {
    let (mut level, mut base, mut added) = (Level::default(), 0_i64, 0_i64);
    let mut levels = Vec::new();
    for at in BTreeSet::from_iter(stored.keys().chain(steps.keys()).copied()) {
        base = stored.get(&at).map_or(base, |old| old.units);
        if levels.is_empty() {
            level = stored.get(&at).copied().unwrap_or(level);
            if !steps.contains_key(&at) {
                continue;
            }
        }
        added = added.saturating_add(steps.get(&at).copied().unwrap_or(0));
        level = Level {
            since: at,
            units: base.saturating_add(added),
            total: level.total_at(at),
        };
        levels.push(level);
    }
    levels
}

/// The level at a time, and all later ones.
async fn levels_from(
    connection: &mut AnyConnection,
    stream: i64,
    at: Time,
) -> sqlx::Result<BTreeMap<Time, Level>> {
    let query = sqlx::query_as::<_, (i64, i64, i64)>(
        "SELECT since, gpus, total FROM usage_levels WHERE stream = $1
         AND since >= COALESCE((SELECT MAX(since) FROM usage_levels WHERE stream = $1 AND since <= $2), $2)",
    );
    let rows = query.bind(stream).bind(at.0).fetch_all(connection).await?;
    let levels = rows.into_iter().map(|(since, units, total)| Level {
        since: Time(since),
        units,
        total,
    });
    Ok(levels.map(|level| (level.since, level)).collect())
}

/// Makes the stream if it is new. The writer's lock keeps two from taking one id.
async fn id_of(connection: &mut AnyConnection, stream: &Stream) -> sqlx::Result<i64> {
    let (party, tenants) = (&stream.party, json(&stream.party.tenants)?);
    let about_it = |sql: &'static str| {
        sqlx::query_scalar::<_, i64>(sql)
            .bind(&party.project)
            .bind(&party.user)
            .bind(stream.measure.name())
            .bind(&tenants)
            .bind(&stream.model)
    };
    let find = about_it(
        "SELECT id FROM usage_streams
         WHERE project = $1 AND submitter = $2 AND measure = $3 AND tenants = $4 AND model = $5",
    );
    if let Some(id) = find.fetch_optional(&mut *connection).await? {
        return Ok(id);
    }
    note_project(connection, &party.project).await?;
    let make = about_it(
        "INSERT INTO usage_streams (project, submitter, measure, tenants, model, id)
         VALUES ($1, $2, $3, $4, $5, (SELECT COALESCE(MAX(id), 0) + 1 FROM usage_streams)) RETURNING id",
    );
    make.fetch_one(connection).await
}

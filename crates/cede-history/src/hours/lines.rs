//! A period's GPU time in its smallest pieces, from which every grouping is added up.

use std::collections::BTreeMap;

use cede_engine::{Cost, Time};
use sqlx::AssertSqlSafe;

use super::levels::{used_in_stream, used_unitemised};
use super::pass::Measure;
use crate::store::from_json;
use crate::{Error, History, Scope};

/// In order, a project's lines are together, and within it those of a model.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LineKey {
    pub project: String,
    pub model: String,
    pub tenants: Vec<String>,
    /// `None` for a reservation's, and empty where it is not known.
    pub user: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Line {
    pub held: Cost,
    pub borrowed: Cost,
    pub idle: Cost,
    pub lost: Cost,
    pub reserved: Cost,
}

/// One statement, so that it sees one state of the database.
fn query(scope: &Scope) -> String {
    let [of_stream, of_project, of_victim] =
        ["project", "name", "v.project"].map(|column| scope.condition(column, 2));
    let (in_stream, unitemised) = (used_in_stream(), used_unitemised());
    format!(
        "SELECT measure, project, tenants, submitter, model, {in_stream}
         FROM usage_streams s WHERE measure <> 'project' AND {of_stream}
         UNION ALL
         SELECT 'held', name, '[]', '', '', {unitemised} FROM projects p WHERE {of_project}
         UNION ALL
         SELECT 'lost', v.project, COALESCE(g.tenants, '[]'), COALESCE(g.submitter, ''), COALESCE(g.model, ''),
                CAST(SUM(v.lost * COALESCE(g.part, 1)) AS DOUBLE PRECISION)
         FROM preemption_victims v
         LEFT JOIN victim_gpus g ON g.preemption = v.preemption AND g.victim = v.workload
         WHERE v.stopped >= $1 AND v.stopped < $2 AND v.lost > 0 AND {of_victim}
         GROUP BY v.project, g.tenants, g.submitter, g.model"
    )
}

type Row = (String, String, String, String, String, f64);

impl History {
    /// Those that are not empty, from `since` up to but not including `until`.
    pub(super) async fn lines(
        &self,
        since: Time,
        until: Time,
        scope: &Scope,
    ) -> Result<BTreeMap<LineKey, Line>, Error> {
        let query = sqlx::query_as::<_, Row>(AssertSqlSafe(query(scope)))
            .bind(since.0)
            .bind(until.0);
        let query = scope.parameters().fold(query, |query, one| query.bind(one));
        let mut lines = BTreeMap::<_, Line>::new();
        for (measure, project, tenants, user, model, used) in
            query.fetch_all(self.pool().await?).await?
        {
            let used = Cost(used.round() as u64);
            if used == Cost::ZERO {
                continue;
            }
            let measure = (Measure::ITEMISED.into_iter()).find(|one| one.name() == measure);
            let key = LineKey {
                project,
                model,
                tenants: from_json(&tenants)?,
                user: (measure != Some(Measure::Reserved)).then_some(user),
            };
            let line = lines.entry(key).or_default();
            let sum = match measure {
                Some(Measure::Held | Measure::Project) => &mut line.held,
                Some(Measure::Borrowed) => &mut line.borrowed,
                Some(Measure::Idle) => &mut line.idle,
                Some(Measure::Reserved) => &mut line.reserved,
                None => &mut line.lost,
            };
            *sum = *sum + used;
        }
        Ok(lines)
    }
}

//! Finding records, a page at a time.

use cede_engine::{Cause, PreemptionId, Time, WorkloadId};
use sqlx::{AnyConnection, AssertSqlSafe};

use super::fold::Story;
use super::{MOVE, entries_of, fates, unresumed};
use crate::page::rows_to_fetch;
use crate::store::text;
use crate::{Cursor, Error, Found, FullRecord, History, Scope};

/// Every condition that is given must hold.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// The preemptor's or a victim's.
    pub project: Option<String>,
    /// The preemptor or a victim.
    pub workload: Option<WorkloadId>,
    /// Of any victim that is not moved.
    pub cause: Option<Cause>,
    /// Decided at or after this.
    pub since: Option<Time>,
    /// Decided before this.
    pub until: Option<Time>,
    pub after: Option<Cursor>,
}

/// The projects of a scope are bound after this many other parameters.
const FIXED_PARAMETERS: usize = 9;

/// Victims that the reader cannot see match no filter, so that a filter tells no more than the
/// record.
fn search_sql(scope: &Scope) -> String {
    let sees = |column| scope.condition(column, FIXED_PARAMETERS);
    let (sees_preemptor, sees_victim) = (sees("p.project"), sees("v.project"));
    let victim = format!(
        "SELECT 1 FROM preemption_victims v WHERE v.preemption = p.id AND ({sees_preemptor} OR {sees_victim})"
    );
    format!(
        "SELECT p.decided, p.id FROM preemptions p
         WHERE p.decided >= $1 AND p.decided < $2 AND (p.decided, p.id) < ($3, $4)
           AND ({sees_preemptor} OR EXISTS ({victim}))
           AND ($5 IS NULL OR p.project = $5 OR EXISTS ({victim} AND v.project = $5))
           AND ($6 IS NULL OR p.preemptor = $6 OR EXISTS ({victim} AND v.whole = $6))
           AND ($7 IS NULL OR EXISTS ({victim} AND v.cause = $7))
           AND ($9 IS NULL OR EXISTS ({victim} AND v.cause = $9))
         ORDER BY p.decided DESC, p.id DESC LIMIT $8"
    )
}

async fn record(
    connection: &mut AnyConnection,
    id: &PreemptionId,
    scope: &Scope,
) -> Result<Option<FullRecord>, Error> {
    let entries = entries_of(connection, id).await?;
    let remarks = fates::of_preemption(connection, id).await?;
    let Some(mut full) = Story::of(&entries, &remarks).and_then(|story| story.record(scope)) else {
        return Ok(None);
    };
    unresumed::add_to(connection, &mut full.record).await?;
    Ok(Some(full))
}

impl History {
    /// `None` if there is no such preemption, or `scope` has no part in it.
    pub async fn full_record(
        &self,
        id: &PreemptionId,
        scope: &Scope,
    ) -> Result<Option<FullRecord>, Error> {
        record(&mut *self.pool().await?.acquire().await?, id, scope).await
    }

    pub async fn full_records(
        &self,
        filter: &Filter,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<FullRecord>, Error> {
        self.search(filter, false, scope, limit).await
    }

    /// [`Self::full_records`], of only the preemptions that move a victim.
    pub async fn records_of_moves(
        &self,
        filter: &Filter,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<FullRecord>, Error> {
        self.search(filter, true, scope, limit).await
    }

    async fn search(
        &self,
        filter: &Filter,
        only_moves: bool,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<FullRecord>, Error> {
        let mut connection = self.pool().await?.acquire().await?;
        let query = sqlx::query_as::<_, (i64, String)>(AssertSqlSafe(search_sql(scope)))
            .bind(filter.since.map_or(i64::MIN, |since| since.0))
            .bind(filter.until.map_or(i64::MAX, |until| until.0))
            .bind(filter.after.as_ref().map_or(i64::MAX, |after| after.at))
            .bind(
                filter
                    .after
                    .as_ref()
                    .map_or_else(String::new, |after| text(&after.id)),
            )
            .bind(filter.project.as_deref().map(text))
            .bind(
                filter
                    .workload
                    .as_ref()
                    .map(|workload| text(workload.whole().as_str())),
            )
            .bind(filter.cause.map(|cause| cause.to_string()))
            .bind(rows_to_fetch(limit))
            .bind(only_moves.then_some(MOVE));
        let query = scope
            .parameters()
            .fold(query, |query, project| query.bind(project));
        let page = Found::page(
            query.fetch_all(&mut *connection).await?,
            limit,
            |(at, id)| Cursor::new(*at, id),
        );
        let mut items = Vec::new();
        for (_, id) in page.items {
            items.extend(record(&mut connection, &PreemptionId(id), scope).await?);
        }
        Ok(Found {
            items,
            next: page.next,
        })
    }
}

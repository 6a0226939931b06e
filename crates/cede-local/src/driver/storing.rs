//! Writes what a plan has changed to the database, in one transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use cede_engine::WorkloadId;
use cede_runtime::{KindV2, Memo};
use tokio::time::Instant;

use super::LocalDriver;
use crate::database::{JobRow, json};

const RETRY_AFTER: Duration = Duration::from_secs(1);

/// What has yet to reach the disk. Nothing is started for a job until its row has.
#[derive(Default)]
pub struct Unstored {
    pub jobs: BTreeSet<WorkloadId>,
    pub ended: Vec<JobRow>,
    pub states: BTreeMap<(KindV2, String), String>,
    pub retry_at: Option<Instant>,
    /// For the history, as JSON.
    memos: Vec<String>,
    /// The history has all the memos that the database keeps.
    are_stored_memos_needless: bool,
}

impl Unstored {
    pub fn add_memos<'a>(&mut self, memos: impl Iterator<Item = &'a Memo>, has_the_earlier: bool) {
        self.are_stored_memos_needless |= has_the_earlier;
        self.memos.extend(memos.flat_map(serde_json::to_string));
    }

    pub fn is_empty(&self) -> bool {
        self.memos.is_empty()
            && self.jobs.is_empty()
            && self.ended.is_empty()
            && self.states.is_empty()
    }
}

impl LocalDriver {
    /// Returns what it has stored, or `None` if it must try again later.
    pub(super) async fn store(&mut self) -> Option<Unstored> {
        let outcome = self.write().await;
        let has_endings = !self.unstored.ended.is_empty();
        self.machine.endings.send_if_modified(|unstored| {
            let ended = self.unstored.ended.iter().filter(|_| outcome.is_err());
            *unstored = ended.map(|row| (row.number, row.clone())).collect();
            has_endings
        });
        let Err(error) = outcome else {
            return Some(std::mem::take(&mut self.unstored));
        };
        let retry_at = Instant::now() + RETRY_AFTER;
        if self.unstored.retry_at.replace(retry_at).is_none() {
            tracing::error!(%error, "cannot write the data directory, so nothing starts or stops until it has room, but for jobs that are cancelled");
        }
        None
    }

    pub(super) async fn stored_memos(&self) -> sqlx::Result<Vec<Memo>> {
        let query = sqlx::query_scalar("SELECT memo FROM memos ORDER BY rowid");
        let stored: Vec<String> = query.fetch_all(&self.machine.database.0).await?;
        let read = |memo: &String| {
            let unreadable = |error: &_| tracing::warn!(%error, "a record for the history is lost");
            serde_json::from_str(memo).inspect_err(unreadable).ok()
        };
        Ok(stored.iter().filter_map(read).collect())
    }

    async fn write(&self) -> sqlx::Result<()> {
        let live = self.unstored.jobs.iter().filter_map(|id| self.jobs.get(id));
        let rows = live.map(|job| &job.row).chain(&self.unstored.ended);
        let values = Vec::from_iter(rows.map(|row| {
            let ending = row.ending.as_ref();
            let parts = [json(&row.standing), json(&row.cards), json(&row.course)];
            (
                row.number,
                parts,
                ending.map(json),
                ending.map(|ending| ending.at.0),
            )
        }));
        let mut transaction = self.machine.database.0.begin().await?;
        // One statement takes all the jobs, since a plan may change a whole array. An ended job's
        // row does not keep its token.
        let sql = "UPDATE jobs SET
                       standing = value ->> '$[1][0]', cards = value ->> '$[1][1]', course = value ->> '$[1][2]',
                       ending = value ->> 2, ended = value ->> 3,
                       job = iif(value ->> 2 IS NULL, job, json_set(job, '$.token', ''))
                   FROM json_each($1) WHERE number = value ->> 0";
        let query = sqlx::query(sql).bind(json(&values));
        query.execute(&mut *transaction).await?;
        for ((kind, name), state) in &self.unstored.states {
            let query = sqlx::query("UPDATE objects SET state = $1 WHERE kind = $2 AND name = $3");
            let query = query.bind(state).bind(kind.name()).bind(name);
            query.execute(&mut *transaction).await?;
        }
        if self.unstored.are_stored_memos_needless {
            sqlx::query("DELETE FROM memos")
                .execute(&mut *transaction)
                .await?;
        }
        let query = sqlx::query("INSERT INTO memos (memo) SELECT value FROM json_each($1)");
        query
            .bind(json(&self.unstored.memos))
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await
    }
}

//! What users do to jobs that they have submitted: cancel, suspend, resume, change and wait.

use std::time::Duration;

use cede_api::keys;
use cede_engine::WorkloadId;
use cede_runtime::StoreError;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::cancellations::Cancellations;
use crate::database::{JobRow, json};
use crate::machine::{News, unreadable, unstored};
use crate::{JobStatus, Machine};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Change {
    Cancel,
    Suspend,
    Resume,
    /// Gives it this priority class. A run keeps the one that it began with.
    Priority(String),
}

impl Machine {
    /// Changes those of the jobs that have not ended, and returns once that is on the disk. They
    /// are in the order of their numbers.
    pub(crate) async fn change(&self, rows: &[JobRow], change: Change) -> Result<(), StoreError> {
        let live = rows.iter().filter(|row| row.ending.is_none());
        let jobs = Vec::from_iter(live.map(|row| (row.job.submission.id(), row.number)));
        let numbers = Vec::from_iter(jobs.iter().map(|(_, number)| *number));
        let _turn = self.turn.lock().await;
        if let Err(error) = self.store_change(&numbers, &change).await {
            let keep_aside = || Cancellations::of(&self.directory).add(&numbers).is_ok();
            if change != Change::Cancel || !keep_aside() {
                return Err(unstored(error));
            }
        }
        self.tell(News::Changed(jobs, change));
        Ok(())
    }

    pub(crate) async fn store_change(&self, numbers: &[i64], change: &Change) -> sqlx::Result<()> {
        let (set, class) = match change {
            Change::Cancel => ("cancelled = 1".into(), None),
            Change::Suspend => ("suspended = 1".into(), None),
            Change::Resume => ("suspended = 0".into(), None),
            Change::Priority(class) => {
                let label = keys::PRIORITY_CLASS;
                let set = format!(r#"job = json_set(job, '$.labels."{label}"', $2)"#);
                (set, Some(class))
            }
        };
        let sql =
            format!("UPDATE jobs SET {set} WHERE number IN (SELECT value FROM json_each($1))");
        let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(json(&numbers));
        let query = class
            .into_iter()
            .fold(query, |query, class| query.bind(class));
        query.execute(&self.database.0).await.map(drop)
    }

    /// Changes the job that has this id, if one waits or runs. Returns whether one does.
    pub(crate) async fn change_one(
        &self,
        id: &WorkloadId,
        change: Change,
    ) -> Result<bool, StoreError> {
        let row = self.database.job(id).await.map_err(unreadable)?;
        let row = row.filter(|row| row.ending.is_none());
        self.change(row.as_slice(), change).await?;
        Ok(row.is_some())
    }

    pub async fn cancel(&self, id: &WorkloadId) -> Result<(), StoreError> {
        self.change_one(id, Change::Cancel).await.map(drop)
    }

    /// Returns the job's status as soon as it has ended, or else after `wait`.
    pub async fn status(&self, id: &WorkloadId, wait: Duration) -> Result<JobStatus, StoreError> {
        let row = self.database.job(id).await.map_err(unreadable)?;
        let missing = || {
            StoreError::NotFound(format!(
                "there has been no job {id}; `cede queue` lists them"
            ))
        };
        let number = row.ok_or_else(missing)?.number;
        let row = self.await_end(number, Instant::now() + wait).await?;
        Ok(row.ok_or_else(missing)?.status())
    }

    /// Returns the job as soon as it has ended, or else at the deadline.
    pub(crate) async fn await_end(
        &self,
        number: i64,
        deadline: Instant,
    ) -> Result<Option<JobRow>, StoreError> {
        let mut endings = self.endings.subscribe();
        loop {
            let rows = self.database.numbered(&[number]).await;
            let Some(mut row) = rows.map_err(unreadable)?.pop() else {
                return Ok(None);
            };
            self.add_unstored_ending(&mut row);
            if row.ending.is_some() || timeout_at(deadline, endings.changed()).await.is_err() {
                return Ok(Some(row));
            }
        }
    }
}

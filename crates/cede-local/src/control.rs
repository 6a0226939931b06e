//! What users do to jobs that they have submitted: cancel, suspend, resume, change and wait.

use std::time::Duration;

use cede_api::keys;
use cede_engine::{Suspension, WorkloadId};
use cede_runtime::StoreError;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use crate::cancellations::Cancellations;
use crate::database::{JobRow, json};
use crate::machine::{News, now, unreadable, unstored};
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
    pub(crate) async fn change(
        &self,
        rows: &[JobRow],
        change: Change,
        user: Option<&str>,
    ) -> Result<(), StoreError> {
        let suspension = user.map(|user| Suspension::new(user, now()));
        let live = rows.iter().filter(|row| row.ending.is_none());
        let jobs = Vec::from_iter(live.map(|row| (row.job.submission.id(), row.number)));
        let numbers = Vec::from_iter(jobs.iter().map(|(_, number)| *number));
        let _turn = self.turn.lock().await;
        if let Err(error) = self
            .store_change(&numbers, &change, suspension.as_ref())
            .await
        {
            let keep_aside = || Cancellations::of(&self.directory).add(&numbers).is_ok();
            if change != Change::Cancel || !keep_aside() {
                return Err(unstored(error));
            }
        }
        self.tell(News::Changed(jobs, change, suspension));
        Ok(())
    }

    pub(crate) async fn store_change(
        &self,
        numbers: &[i64],
        change: &Change,
        suspension: Option<&Suspension>,
    ) -> sqlx::Result<()> {
        let (set, value) = match change {
            Change::Cancel => ("cancelled = 1".into(), None),
            Change::Suspend => {
                let set = "suspended = 1, suspension = iif(suspended, suspension, $2)";
                (set.into(), Some(json(&suspension)))
            }
            Change::Resume => ("suspended = 0".into(), None),
            Change::Priority(class) => {
                let label = keys::PRIORITY_CLASS;
                let set = format!(r#"job = json_set(job, '$.labels."{label}"', $2)"#);
                (set, Some(class.clone()))
            }
        };
        let sql =
            format!("UPDATE jobs SET {set} WHERE number IN (SELECT value FROM json_each($1))");
        let query = sqlx::query(sqlx::AssertSqlSafe(sql)).bind(json(&numbers));
        let query = value
            .into_iter()
            .fold(query, |query, value| query.bind(value));
        query.execute(&self.database.0).await.map(drop)
    }

    /// Changes the job that has this id, if one waits or runs. Returns whether one does.
    pub(crate) async fn change_one(
        &self,
        id: &WorkloadId,
        change: Change,
        user: Option<&str>,
    ) -> Result<bool, StoreError> {
        let row = self.database.job(id).await.map_err(unreadable)?;
        let row = row.filter(|row| row.ending.is_none());
        self.change(row.as_slice(), change, user).await?;
        Ok(row.is_some())
    }

    pub async fn cancel(&self, id: &WorkloadId) -> Result<(), StoreError> {
        self.change_one(id, Change::Cancel, None).await.map(drop)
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

//! Bounds what jobs leave in the data directory: their logs, and their environments.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use cede_engine::Span;
use rustix::fs::FallocateFlags;

use crate::Machine;
use crate::database::json;
use crate::machine::now;

/// An environment may hold secrets, so it is kept only while its job is likely to be submitted
/// again.
pub const SHELLS_KEPT: Span = Span::hours(7 * 24);
/// One log keeps at most one part in this many of the space, so that no job wipes out all others'.
const LARGEST_LOG_SHARE: u64 = 10;
/// A round follows each ending, but no sooner after the last round than the first of these.
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(10);

impl Machine {
    /// Keeps the logs of ended jobs within `log_space` bytes.
    pub async fn keep_house(&self, log_space: u64) -> std::convert::Infallible {
        let mut endings = self.endings.subscribe();
        loop {
            let round = async {
                self.measure_logs(log_space / LARGEST_LOG_SHARE).await?;
                self.remove_oldest_logs(log_space).await?;
                self.forget_shells().await
            };
            if let Err(error) = round.await {
                // The driver reports a data directory that cannot be written.
                tracing::debug!(%error, "cannot tidy the data directory");
            }
            tokio::time::sleep(SHORTEST_REST).await;
            let _ = tokio::time::timeout(LONGEST_REST, endings.changed()).await;
        }
    }

    /// Cuts off the start of each log that is too long, and notes the size of those that are done.
    async fn measure_logs(&self, most: u64) -> sqlx::Result<()> {
        let sql = "SELECT number, ending IS NOT NULL FROM jobs
                   WHERE log_bytes IS NULL AND (ending IS NOT NULL OR course ->> '$.run' > 0)";
        let logs: Vec<(i64, bool)> = sqlx::query_as(sql).fetch_all(&self.database.0).await?;
        let mut sizes = Vec::new();
        for (number, has_ended) in logs {
            // A job that never ran, or that has a file of its own, may have no log.
            let bytes = shorten(&self.log_path(number), most).unwrap_or(0);
            sizes.extend(has_ended.then_some((number, bytes)));
        }
        if !sizes.is_empty() {
            let sql = "UPDATE jobs SET log_bytes = value ->> 1 FROM json_each($1) WHERE number = value ->> 0";
            let query = sqlx::query(sql).bind(json(&sizes));
            query.execute(&self.database.0).await?;
        }
        Ok(())
    }

    async fn remove_oldest_logs(&self, space: u64) -> sqlx::Result<()> {
        let space = i64::try_from(space).unwrap_or(i64::MAX);
        let sql = "SELECT coalesce(sum(log_bytes), 0) FROM jobs WHERE log_bytes > 0";
        let total: i64 = sqlx::query_scalar(sql).fetch_one(&self.database.0).await?;
        if total <= space {
            return Ok(());
        }
        let sql = "SELECT number FROM (
                       SELECT number, sum(log_bytes) OVER (ORDER BY ended DESC, number DESC) AS with_newer
                       FROM jobs WHERE log_bytes > 0
                   ) WHERE with_newer > $1";
        let query = sqlx::query_scalar(sql).bind(space);
        let numbers: Vec<i64> = query.fetch_all(&self.database.0).await?;
        for number in &numbers {
            // One that is missing was removed by a round that could not note it.
            let _ = fs::remove_file(self.log_path(*number));
        }
        let sql = "UPDATE jobs SET log_bytes = 0, log_removed = 1 WHERE number IN (SELECT value FROM json_each($1))";
        let query = sqlx::query(sql).bind(json(&numbers));
        query.execute(&self.database.0).await.map(drop)
    }

    async fn forget_shells(&self) -> sqlx::Result<()> {
        let sql = "DELETE FROM shells WHERE NOT EXISTS (
                       SELECT 1 FROM jobs WHERE jobs.shell = shells.number AND (ended IS NULL OR ended > $1)
                   )";
        let query = sqlx::query(sql).bind((now() - SHELLS_KEPT).0);
        query.execute(&self.database.0).await.map(drop)
    }
}

/// Frees all but a log's last `most` bytes, and returns what it takes on the disk. What is left
/// keeps its offsets, so the job can go on writing and a reader can go on reading.
fn shorten(path: &Path, most: u64) -> io::Result<u64> {
    let log = OpenOptions::new().write(true).open(path)?;
    let before = log.metadata()?;
    let excess = before.len().saturating_sub(most);
    let whole_blocks = excess - excess % before.blksize();
    let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
    if whole_blocks > 0
        && let Err(error) = rustix::fs::fallocate(&log, punch, 0, whole_blocks)
    {
        tracing::debug!(%error, path = %path.display(), "its file system cannot shorten a log");
    }
    Ok(log.metadata()?.blocks() * 512)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn an_environment_is_forgotten_a_week_after_the_last_of_its_jobs_has_ended() {
        let directory = tempfile::tempdir().unwrap();
        let machine = Machine::open(directory.path()).await.unwrap();
        let (old, recent) = (Some((now() - SHELLS_KEPT).0 - 1), Some(now().0));
        let jobs = [(1, old), (2, old), (2, recent), (3, old), (3, None)];
        let sql = "INSERT INTO shells VALUES (1, '{}'), (2, '{}'), (3, '{}');
                   INSERT INTO jobs (id, submitted, job, token_hash, shell, ended)
                   SELECT key, 0, '{}', '', value ->> 0, value ->> 1 FROM json_each($1)";
        let query = sqlx::query(sql).bind(json(&jobs));
        query.execute(&machine.database.0).await.unwrap();
        machine.forget_shells().await.unwrap();
        let kept = sqlx::query_scalar::<_, i64>("SELECT number FROM shells");
        assert_eq!(kept.fetch_all(&machine.database.0).await.unwrap(), [2, 3]);
    }
}

//! The cancellations that the database could not take, since its disk is full.
//!
//! They are kept in a file that was made at its full size beforehand. Cancelling must work then
//! most of all, as it may be the job that fills the disk.

use std::fs::{self, OpenOptions};
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

const BYTES: usize = 32 << 10;

pub struct Cancellations(PathBuf);

impl Cancellations {
    pub fn of(data: &Path) -> Self {
        Self(data.join("cancellations"))
    }

    /// The jobs' numbers. An array's follow each other, so it takes little room.
    fn ranges(&self) -> Vec<RangeInclusive<i64>> {
        serde_json::from_slice(&fs::read(&self.0).unwrap_or_default()).unwrap_or_default()
    }

    pub fn numbers(&self) -> Vec<i64> {
        self.ranges().into_iter().flatten().collect()
    }

    fn write(&self, ranges: &[RangeInclusive<i64>]) -> io::Result<()> {
        let text = format!("{:BYTES$}", serde_json::to_string(ranges)?);
        if text.len() > BYTES {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let mut options = OpenOptions::new();
        let file = options.write(true).create(true).mode(0o600).open(&self.0)?;
        file.write_all_at(text.as_bytes(), 0)?;
        file.sync_all()
    }

    /// Makes the file, or empties it once the database has what it held.
    pub fn clear(&self) -> io::Result<()> {
        self.write(&[])
    }

    /// `numbers` are in order.
    pub fn add(&self, numbers: &[i64]) -> io::Result<()> {
        let runs = numbers.chunk_by(|one, next| one + 1 == *next);
        let mut ranges = self.ranges();
        ranges.extend(runs.map(|run| run[0]..=run[run.len() - 1]));
        self.write(&ranges)
    }
}

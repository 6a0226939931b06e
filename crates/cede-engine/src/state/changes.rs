//! What has happened since a line was last given its answer, so that a pass costs what changed.

use super::amounts::Amount;

/// Something that may let a waiter stop less, or stop anyone at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// What is on this node, or what may be stopped there.
    Node(usize),
    /// Work has started on this node, which can only spoil an answer that counted on the room.
    Taken(usize),
    /// This workload has saved.
    Saved(usize),
    /// More of this project's work is borrowed. It was `excess` GPUs over its quota at `priority`
    /// before, and its largest workload has `largest`.
    Borrowing {
        account: usize,
        priority: i64,
        excess: Amount,
        largest: Amount,
    },
}

/// A line that has missed more than this many is answered afresh.
const KEPT: usize = 512;

#[derive(Clone, Debug, Default)]
pub struct Changes {
    recent: Vec<Change>,
    forgotten: u64,
    /// How often any workload has taken, left or changed its room.
    pub moves: u64,
    /// Room that can be started in has appeared since the lines were last swept.
    pub freed: bool,
}

impl Changes {
    pub fn push(&mut self, change: Change) {
        if self.recent.len() >= 2 * KEPT {
            self.recent.drain(..KEPT);
            self.forgotten += KEPT as u64;
        }
        self.recent.push(change);
    }

    /// Voids every answer given so far.
    pub fn everything(&mut self) {
        self.forgotten = self.mark() + 1;
        self.recent.clear();
        self.freed = true;
    }

    pub fn mark(&self) -> u64 {
        self.forgotten + self.recent.len() as u64
    }

    /// `None` if they are no longer known.
    pub fn since(&self, mark: u64) -> Option<&[Change]> {
        self.recent
            .get(usize::try_from(mark.checked_sub(self.forgotten)?).ok()?..)
    }
}

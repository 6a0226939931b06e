//! The order in which workloads get what a driver shares out, such as a ResourceQuota.

use std::cmp::Reverse;

use super::Time;

/// The least goes first. The default is that of a workload which the engine has yet to judge.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Precedence {
    pub(crate) stage: Stage,
    pub(crate) submitted: (Time, u64),
    /// Whether anything is kept for it. One that lacks more than room keeps its place all the same:
    /// were those behind it to use everything up, that would become its reason, and it would be
    /// passed over no longer.
    pub takes_a_share: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// It has had a run, or a hold on room that is being freed, since then.
    Admitted(Time),
    Waiting(Reverse<i32>),
    #[default]
    Unknown,
}

impl Precedence {
    /// All that are come before all that are not.
    pub const fn is_admitted(&self) -> bool {
        matches!(self.stage, Stage::Admitted(_))
    }
}

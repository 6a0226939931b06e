//! The policies that a trace can be replayed under.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum PolicyV2 {
    Cede,
    /// One pool, stopping the lowest priority and latest start at once.
    NewestFirst,
    /// One pool, stopping the cheapest victims at once, and asking them to save where that helps.
    LeastCost,
    /// One pool, where nothing is ever stopped.
    NoPreemption,
    /// Each project alone on the GPUs of its quota, in order of submission.
    PartitionedFifo,
}

impl PolicyV2 {
    pub const ALL: &[Self] = &[
        Self::Cede,
        Self::NewestFirst,
        Self::LeastCost,
        Self::NoPreemption,
        Self::PartitionedFifo,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Cede => "cede",
            Self::NewestFirst => "newest-first",
            Self::LeastCost => "least-cost",
            Self::NoPreemption => "no-preemption",
            Self::PartitionedFifo => "partitioned-fifo",
        }
    }
}

impl fmt::Display for PolicyV2 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for PolicyV2 {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.iter().copied().find(|one| one.name() == name);
        let names = Vec::from_iter(Self::ALL.iter().map(|one| one.name()));
        found.ok_or_else(|| format!("the policies are {}", names.join(", ")))
    }
}

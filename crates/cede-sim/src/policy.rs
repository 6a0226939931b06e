//! The policies that a trace can be replayed under.

use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    Cede,
    /// One pool, stopping the lowest priority and latest start at once.
    NewestFirst,
    /// One pool, where nothing is ever stopped.
    NoPreemption,
    /// Each project alone on the GPUs of its quota, in order of submission.
    PartitionedFifo,
}

impl Policy {
    pub const ALL: [Self; 4] = [
        Self::Cede,
        Self::NewestFirst,
        Self::NoPreemption,
        Self::PartitionedFifo,
    ];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Cede => "cede",
            Self::NewestFirst => "newest-first",
            Self::NoPreemption => "no-preemption",
            Self::PartitionedFifo => "partitioned-fifo",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|policy| policy.name() == name);
        found.ok_or_else(|| format!("the policies are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

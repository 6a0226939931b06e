//! The first release's policies and outcomes, which only convert to their successors.

use std::fmt;
use std::str::FromStr;

use crate::{Grid, Options, OutcomeV2, PolicyV2, Pool, Replay, ReplayError, Summary, Trace};

/// [`PolicyV2`] has more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Policy {
    Cede,
    NewestFirst,
    NoPreemption,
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
        self.successor().name()
    }

    const fn successor(self) -> PolicyV2 {
        match self {
            Self::Cede => PolicyV2::Cede,
            Self::NewestFirst => PolicyV2::NewestFirst,
            Self::NoPreemption => PolicyV2::NoPreemption,
            Self::PartitionedFifo => PolicyV2::PartitionedFifo,
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.successor().fmt(f)
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|policy| policy.name() == name);
        found.ok_or_else(|| format!("the policies are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// See [`OutcomeV2`].
#[derive(Clone, Debug)]
pub struct Outcome {
    pub policy: Policy,
    pub replay: Replay,
    pub summary: Summary,
}

fn successors(outcomes: &[Outcome]) -> Vec<OutcomeV2> {
    let successor = |one: &Outcome| OutcomeV2 {
        policy: one.policy.successor(),
        replay: one.replay.clone(),
        summary: one.summary.clone(),
        breakdowns: Default::default(),
    };
    outcomes.iter().map(successor).collect()
}

/// See [`PolicyV2::replay`].
pub fn replay(
    trace: &Trace,
    pool: &Pool,
    policy: Policy,
    options: &Options,
    on_finish: &mut dyn FnMut(),
) -> Result<Replay, ReplayError> {
    let outcome = policy.successor().replay(trace, pool, options, on_finish)?;
    Ok(outcome.replay)
}

/// See [`crate::grids`].
pub fn comparison(outcomes: &[Outcome]) -> Vec<Grid> {
    crate::grids(&successors(outcomes))
}

/// See [`crate::caveats`].
pub fn remarks(trace: &Trace, pool: &Pool, outcomes: &[Outcome]) -> Vec<String> {
    crate::caveats(trace, pool, &successors(outcomes))
}

/// See [`crate::html_page`].
pub fn html_report(trace: &Trace, pool: &Pool, outcomes: &[Outcome]) -> String {
    crate::html_page(trace, pool, &successors(outcomes))
}

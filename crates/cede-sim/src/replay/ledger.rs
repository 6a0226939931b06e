//! Who held GPUs when, and which preemption each loss is owed to.

use cede_engine::{Decision, Span, Time};

use crate::Part;

/// One run of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stay {
    pub job: usize,
    pub from: Time,
    pub until: Time,
}

/// A preemption, as the engine decided it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decided {
    pub at: Time,
    /// `None` where a reservation or a project's rule is behind it.
    pub preemptor: Option<usize>,
    /// The jobs behind `decision.victims`.
    pub victims: Vec<usize>,
    /// Those of them that were moved.
    pub moved: Vec<usize>,
    pub decision: Box<Decision>,
}

/// Time that a job held its GPUs for nothing, as the simulator measured it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loss {
    pub at: Time,
    pub job: usize,
    pub part: Part,
    pub span: Span,
    pub blame: Blame,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blame {
    /// The index among the replay's preemptions.
    Preemption(usize),
    Fault,
    /// A save that was asked for as a precaution, or the end of a replay that gave up on the job.
    #[default]
    Other,
}

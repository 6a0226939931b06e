//! What the loop needs from Kubernetes, or from one machine.

use cede_engine::{Engine, Event, Fact, Plan, Reason, Remark, SaveRequest, Time, WorkloadId};

use crate::{Memo, RunLimit};

/// A fault that ends the loop. A driver retries by itself whatever may pass.
pub type DriverError = Box<dyn std::error::Error + Send + Sync>;

/// One pass of the engine.
#[derive(Clone, Debug, Default)]
pub struct Decided {
    pub at: Time,
    pub plan: Plan,
    /// Waiting workloads whose main reason is new or has changed. Show each as
    /// [`Engine::last_reason_v2`] has it, which can name a tenant, a model or a user.
    pub reasons: Vec<(WorkloadId, Reason)>,
}

/// How a workload came to its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    Succeeded,
    Failed,
    /// It failed with this exit code, at this limit if one ended it.
    FailedWith(i32, Option<RunLimit>),
    /// It was deleted or cancelled before it had done either.
    Deleted,
    /// It ended before its first start, and belongs in the history all the same.
    NeverRan,
}

/// Observes and carries out, and chooses nothing.
pub trait Driver: Send + 'static {
    /// Waits until something has changed, and returns all that has. The first call returns only
    /// once the whole state is known, stored standings included. Dropping the future loses
    /// nothing.
    fn observe(&mut self) -> impl Future<Output = Result<Vec<Event>, DriverError>> + Send;

    /// What the last [`Self::observe`] found that no event can say, and that the engine has not
    /// heard yet. It is asked after each, and the engine hears these before that one's events.
    fn take_facts(&mut self) -> Vec<Fact> {
        Vec::new()
    }

    /// What has become of victims since they left their room, when the engine no longer hears of
    /// it. It is asked after each [`Self::carry_out`], and goes straight into the history.
    fn take_remarks(&mut self) -> Vec<Remark> {
        Vec::new()
    }

    /// What the history is told of the plan that is carried out next. The history is written in the
    /// background, so a driver that can keeps these with that plan's standings, and a crash then
    /// loses none. `has_the_earlier` says that those of all earlier plans need keeping no longer.
    fn keep_memos(&mut self, _memos: &[Memo], _has_the_earlier: bool) {}

    /// The memos that an earlier server kept. It is asked after the first [`Self::observe`].
    fn take_kept_memos(&mut self) -> Vec<Memo> {
        Vec::new()
    }

    /// Stores the changed standings, and makes the world match each only after it is stored. Slow
    /// writes may go on in the background. Called after every plan, also an empty one.
    fn carry_out(
        &mut self,
        engine: &Engine,
        decided: &Decided,
    ) -> impl Future<Output = Result<(), DriverError>> + Send;

    /// Whether a workload may hear this request yet. A program may exit as soon as it has, so a
    /// driver first makes sure that such an ending would be [doubted](crate::doubted_until). It is
    /// asked after each [`Self::carry_out`] until it is true; an [`Self::observe`] that returns no
    /// events has it asked again.
    fn may_ask(&self, _workload: &WorkloadId, _request: &SaveRequest) -> bool {
        true
    }

    /// Whether a workload may hear the answer to its report yet. A program may exit as soon as it
    /// has. It is asked as [`Self::may_ask`] is, until the program gives up waiting.
    fn may_answer(&self, _workload: &WorkloadId) -> bool {
        true
    }

    /// How a workload ended, for the history. It is asked for each [`Event::Finished`] and
    /// [`Event::WorkloadGone`] that was observed, before the next [`Self::carry_out`]. With
    /// `None`, the history says only what the event shows.
    fn exit_of(&self, _workload: &WorkloadId) -> Option<Exit> {
        None
    }
}

//! A plan as the steps that made it, and how much work the engine may put into one.

use super::{AccountId, Booking, Entry, MeterV2, Plan, Span, Standing, WorkloadId};

/// What [`crate::Engine::plan_in_order`] returns.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OrderedPlan {
    pub plan: Plan,
    /// Each was made from the state that those before it left, and is right in that state.
    pub rulings: Vec<Ruling>,
}

/// One step of a plan. All of it takes effect at once.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Ruling {
    pub kind: RulingKind,
    /// As the ruling leaves them. The workload that the ruling is about comes first.
    pub standings: Vec<(WorkloadId, Standing)>,
    /// [`Plan::timeline`] leaves out a preemption that the same plan ends before any victim has
    /// heard of it. Here it is kept.
    pub timeline: Vec<Entry>,
    pub bookings: Vec<(String, Booking)>,
    pub meters: Vec<(AccountId, MeterV2)>,
}

impl Ruling {
    pub(crate) const fn empty(kind: RulingKind) -> Self {
        Self {
            kind,
            standings: Vec::new(),
            timeline: Vec::new(),
            bookings: Vec::new(),
            meters: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RulingKind {
    /// All that events and reports have changed since the last plan. It comes first.
    Observe,
    /// Pods that cede did not start become a run.
    Adopt,
    Start,
    Grow,
    /// A waiter holds room that is being freed, and chooses the victims that it needs, if any.
    /// The holds that it outranks end, and the victims that move get holds on their destinations.
    Take,
    /// A waiter that has waited too long holds nodes, and any other such hold ends.
    Hold,
    /// A hold ends, and its preemption with it.
    Release,
    /// A run is to leave with no waiter behind that: see [`super::Run::leave`].
    Order,
    AskToSave,
    /// An order to leave, or a request to save, is taken back.
    Spare,
    /// One run stops, or those victims of one preemption that are ready to.
    Stop,
    /// A stopped run's pods are gone, so its room is free.
    Vacate,
    Book,
    Meter,
    /// Bookkeeping that gives nobody room: a run is seen running or gives up slots, a wait is
    /// paused, a deadline moves.
    Note,
}

/// How the engine goes about a plan. See [`crate::Engine::set_effort`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Effort {
    /// Whether answers are kept until something that they read changes. Without the memo every
    /// sum and every answer is worked out afresh, which decides the same and is far slower.
    pub memo: bool,
    /// Once a plan has taken this many steps, searches for victims are left to the next plan.
    /// Waiters past their max wait get as many steps again. A step is about one look at a node.
    pub steps_per_plan: u64,
    /// How often the first waiters are looked at for moves that would start them. With zero, that is
    /// done in every plan. With `None`, nothing is ever moved.
    pub moves_every: Option<Span>,
}

impl Default for Effort {
    fn default() -> Self {
        Self {
            memo: true,
            steps_per_plan: 200_000,
            moves_every: Some(Span::minutes(1)),
        }
    }
}

//! The tasks that are due, in the one order in which a plan takes them.

use std::collections::BTreeSet;

use crate::memo::LineKey;
use crate::model::WorkloadId;
use crate::rules::order::Place;
use crate::world::{AccountKey, Work, WorkKey, World};

/// In order of precedence. After each ruling the plan goes on with the first task that is due.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Task {
    // Observe: make the ledger whole before anything is decided from it.
    Adopt(WorkKey),
    // Enforce: budgets, reservations, health and idleness.
    Meter(AccountKey),
    Book,
    Clear,
    Tend(WorkKey),
    // Settle: preemptions and holds that are under way.
    AskToSave,
    KeepHold(WorkKey),
    // Admit. Once lines have their places, they and the hold take their turns by those.
    Place(LineKey),
    Serve(LineKey),
    HoldForStarved,
    Grow,
    /// Victims stop last, since their preemptor may yet find other room.
    StopVictims(WorkKey),
}

impl Task {
    pub const OF_CLUSTER: [Self; 5] = [
        Self::Book,
        Self::Clear,
        Self::AskToSave,
        Self::HoldForStarved,
        Self::Grow,
    ];

    /// Those that a workload calls for as it stands.
    pub fn of_work(work: &Work) -> impl Iterator<Item = Self> + use<> {
        let (key, standing) = (work.key, &work.standing);
        let tasks = [
            (
                Self::Adopt(key),
                standing.run.is_none() && !work.presence.pods.is_empty(),
            ),
            (Self::Tend(key), true),
            (Self::KeepHold(key), standing.hold.is_some()),
            (Self::StopVictims(key), standing.preemption.is_some()),
        ];
        tasks
            .into_iter()
            .filter(|(_, applies)| *applies)
            .map(|(task, _)| task)
    }

    pub const fn work(self) -> Option<WorkKey> {
        match self {
            Self::Adopt(work)
            | Self::Tend(work)
            | Self::KeepHold(work)
            | Self::StopVictims(work) => Some(work),
            _ => None,
        }
    }

    /// Workloads go by id, so that nothing depends on the order in which they were heard of.
    /// `None` for a task whose workload is gone.
    fn turn(self, world: &World) -> Option<Turn> {
        let Some(key) = self.work() else {
            return Some((self, false, None, self));
        };
        let (work, any) = (world.works.get(key)?, WorkKey::default());
        let (kind, goes_later) = match self {
            Self::Adopt(_) => (Self::Adopt(any), false),
            Self::Tend(_) => (Self::Tend(any), false),
            // Room goes first to those whose own victims gave it up.
            Self::KeepHold(_) => (Self::KeepHold(any), work.standing.preemption.is_none()),
            _ => (Self::StopVictims(any), false),
        };
        Some((kind, goes_later, Some(work.id().clone()), self))
    }
}

/// A task's kind, its order among those of its kind, and the task.
type Turn = (Task, bool, Option<WorkloadId>, Task);

#[derive(Clone, Debug)]
pub struct Agenda {
    turns: BTreeSet<Turn>,
    /// Lines that are due, before and after their places are worked out.
    pub unplaced: BTreeSet<LineKey>,
    pub queue: BTreeSet<(Place, LineKey)>,
    /// One waiter of each line that has waited long enough to hold nodes.
    pub starved: BTreeSet<(Place, WorkKey, LineKey)>,
    is_hold_due: bool,
}

impl Default for Agenda {
    fn default() -> Self {
        let mut agenda = Self {
            turns: BTreeSet::new(),
            unplaced: BTreeSet::new(),
            queue: BTreeSet::new(),
            starved: BTreeSet::new(),
            is_hold_due: false,
        };
        Task::OF_CLUSTER
            .into_iter()
            .for_each(|task| agenda.add(task, &World::default()));
        agenda
    }
}

impl Agenda {
    pub fn add(&mut self, task: Task, world: &World) {
        match task {
            Task::Place(line) | Task::Serve(line) => _ = self.unplaced.insert(line),
            Task::HoldForStarved => self.is_hold_due = true,
            _ => self.turns.extend(task.turn(world)),
        }
    }

    /// The first task that comes before the lines or, with `after_lines`, the first of all.
    pub fn pop(&mut self, world: &World, after_lines: bool) -> Option<Task> {
        while self
            .turns
            .first()
            .is_some_and(|turn| after_lines || turn.0 < Task::HoldForStarved)
        {
            let turn = self.turns.pop_first()?;
            // A workload whose turn has moved has been added again at its new one.
            if turn.3.turn(world).as_ref() == Some(&turn) {
                return Some(turn.3);
            }
        }
        None
    }

    /// A hold against starvation binds only those behind the holder, so it is given just after
    /// the first starved waiter has been served. A waiter that can start then needs none.
    pub fn pop_in_line(&mut self) -> Option<Task> {
        let (line, starved) = (self.queue.first(), self.starved.first());
        let is_holds_turn =
            line.is_none_or(|(line, _)| starved.is_some_and(|(starved, ..)| starved < line));
        if is_holds_turn && std::mem::take(&mut self.is_hold_due) {
            return Some(Task::HoldForStarved);
        }
        self.queue.pop_first().map(|(_, line)| Task::Serve(line))
    }

    pub fn starved(&self) -> impl Iterator<Item = WorkKey> {
        self.starved.iter().map(|(_, work, _)| *work)
    }
}

//! The tasks that are due, in the one order in which a plan takes them.

use std::collections::BTreeSet;

use super::answer::Depth;
use crate::memo::CrowdKey;
use crate::model::{Standing, WorkloadId};
use crate::rules::order::{Place, Stance};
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
    // Admit. Once crowds have their places, they and the hold take their turns by those.
    Place(CrowdKey),
    Serve(CrowdKey),
    HoldForStarved,
    Move,
    Grow,
    /// Victims stop last, since their preemptor may yet find other room.
    StopVictims(WorkKey),
}

impl Task {
    pub const OF_CLUSTER: [Self; 6] = [
        Self::Book,
        Self::Clear,
        Self::AskToSave,
        Self::HoldForStarved,
        Self::Move,
        Self::Grow,
    ];

    pub const fn of_crowd(crowd: CrowdKey) -> [Self; 2] {
        [Self::Place(crowd), Self::Serve(crowd)]
    }

    /// Those that a workload calls for as it stands.
    pub fn of_work(work: &Work) -> impl Iterator<Item = Self> + use<> {
        let (key, standing) = (work.key, &work.standing);
        let is_untouched = **standing == Standing::default()
            && !work.spec.suspended_by_owner
            && work.withdrawal.is_none();
        let tasks = [
            (
                Self::Adopt(key),
                standing.run.is_none() && !work.presence.pods.is_empty(),
            ),
            (Self::Tend(key), !is_untouched),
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

    /// `None` for a task whose workload is gone.
    fn item(self, world: &World) -> Option<Item> {
        let any = WorkKey::default();
        let mut item = Item {
            kind: match self {
                Self::Adopt(_) => Self::Adopt(any),
                Self::Tend(_) => Self::Tend(any),
                Self::KeepHold(_) => Self::KeepHold(any),
                Self::StopVictims(_) => Self::StopVictims(any),
                other => other,
            },
            goes_later: false,
            id: None,
            task: self,
        };
        if let Some(key) = self.work() {
            let work = world.works.get(key)?;
            item.id = Some(work.id().clone());
            // Room goes first to those whose own victims gave it up.
            item.goes_later =
                matches!(self, Self::KeepHold(_)) && work.standing.preemption.is_none();
        }
        Some(item)
    }
}

/// A task as it is ordered. Workloads go by id, so that nothing depends on the order in which they
/// were heard of.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Item {
    /// The task, without its workload.
    kind: Task,
    goes_later: bool,
    id: Option<WorkloadId>,
    task: Task,
}

#[derive(Clone, Debug, Default)]
pub struct Agenda {
    items: BTreeSet<Item>,
    /// Crowds whose places are to be worked out, and those that are to be served.
    pub unplaced: BTreeSet<CrowdKey>,
    pub queue: BTreeSet<(Place, CrowdKey)>,
    /// The crowds whose heads have waited long enough to hold nodes.
    pub starved: BTreeSet<(Place, CrowdKey)>,
    is_hold_due: bool,
    /// The backlog: crowds whose searches a plan had no steps left for.
    deferred_overdue: BTreeSet<(Place, CrowdKey)>,
    deferred_patient: BTreeSet<(Place, CrowdKey)>,
}

impl Agenda {
    pub fn add(&mut self, task: Task, world: &World) {
        match task {
            Task::Place(crowd) => _ = self.unplaced.insert(crowd),
            Task::HoldForStarved => self.is_hold_due = true,
            _ => self.items.extend(task.item(world)),
        }
    }

    pub fn pop_before_crowds(&mut self, world: &World) -> Option<Task> {
        self.pop_if(world, |kind| kind < Task::HoldForStarved)
    }

    pub fn pop_after_crowds(&mut self, world: &World) -> Option<Task> {
        self.pop_if(world, |_| true)
    }

    fn pop_if(&mut self, world: &World, is_wanted: impl Fn(Task) -> bool) -> Option<Task> {
        while self.items.first().is_some_and(|item| is_wanted(item.kind)) {
            let item = self.items.pop_first()?;
            // A workload whose order has changed has been added again.
            if item.task.item(world).as_ref() == Some(&item) {
                return Some(item.task);
            }
        }
        None
    }

    /// A hold against starvation binds only those behind the holder, so it is given just after
    /// the first starved waiter has been served. A waiter that can start then needs none.
    pub fn pop_in_line(&mut self) -> Option<Task> {
        let (crowd, starved) = (self.queue.first(), self.starved.first());
        let is_holds_turn = crowd.is_none() || starved.is_some() && starved < crowd;
        if is_holds_turn && std::mem::take(&mut self.is_hold_due) {
            return Some(Task::HoldForStarved);
        }
        self.queue.pop_first().map(|(_, crowd)| Task::Serve(crowd))
    }

    pub fn defer(&mut self, turn: (Place, CrowdKey), is_overdue: bool) {
        if is_overdue {
            self.deferred_overdue.insert(turn);
        } else {
            self.deferred_patient.insert(turn);
        }
    }

    pub fn enqueue(&mut self, turn: (Place, CrowdKey)) {
        self.undefer(&turn);
        self.queue.insert(turn);
    }

    fn undefer(&mut self, turn: &(Place, CrowdKey)) {
        self.deferred_overdue.remove(turn);
        self.deferred_patient.remove(turn);
    }

    /// Takes a crowd out of the queue at its old place. Returns whether the starved are different
    /// for its new stance.
    pub fn move_crowd(
        &mut self,
        crowd: CrowdKey,
        old: Option<&Stance>,
        new: Option<&Stance>,
    ) -> bool {
        let turn = |stance: &Stance| (stance.place.clone(), crowd);
        if let Some(turn) = old.map(turn) {
            self.undefer(&turn);
            self.queue.remove(&turn);
        }
        let [was, is] = [old, new].map(|one| one.filter(|one| one.is_starved).map(turn));
        if was == is {
            return false;
        }
        if let Some(turn) = &was {
            self.starved.remove(turn);
        }
        self.starved.extend(is);
        true
    }

    /// The first deferred crowd, if it is ahead of the queue and there are steps left for it.
    pub fn next_deferred(&self, depth: Depth) -> Option<CrowdKey> {
        let (overdue, patient) = (self.deferred_overdue.first(), self.deferred_patient.first());
        let first = match depth {
            Depth::NoSearch => None,
            Depth::OnlyIfOverdue => overdue,
            _ => overdue.into_iter().chain(patient).min(),
        }?;
        let is_ahead = self.queue.first().is_none_or(|queued| first < queued);
        is_ahead.then_some(first.1)
    }

    pub fn has_backlog(&self) -> bool {
        !(self.deferred_overdue.is_empty() && self.deferred_patient.is_empty())
    }
}

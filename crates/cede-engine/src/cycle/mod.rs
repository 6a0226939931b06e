//! One plan: make the first ruling that is called for, and repeat until none is.
//!
//! Each [`Task`] reads a view and gives at most one [`Draft`] of a ruling. It never changes the
//! world, though a crowd's tasks keep its place and its lookout. A task that has no draft sleeps
//! until something that it read changes, so no rule says whom to wake.

mod agenda;
pub mod answer;
mod commit;
mod draft;
mod enforce;
mod events;
mod growth;
mod holds;
mod issue;
mod moves;
mod posting;
mod preemption;
mod queue;
mod runs;
mod stops;
mod waiting;

use std::collections::BTreeSet;

use crate::ledger::{Ledger, Reads, View};
use crate::memo::{Crowds, Floors, Lookouts, Memo};
use crate::model::{AccountId, Effort, MeterV2, OrderedPlan, Remark, Span, Time, WithdrawnRun};
use crate::world::{AccountKey, Change, NodeKey, WorkKey, World};
use agenda::{Agenda, Task};
use draft::Draft;
use issue::Outbox;

/// A plan ends after this many rulings, as when it adopts a whole cluster's runs, unless it has the
/// steps for more.
const RULINGS_PER_PLAN: u64 = 25_000;
const STEPS_PER_RULING: u64 = 8;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub world: World,
    ledger: Ledger,
    pub crowds: Crowds,
    pub effort: Effort,
    memo: Memo<Task>,
    agenda: Agenda,
    /// When postings go out of date.
    expiries: Memo<Change>,
    floors: Floors,
    lookouts: Lookouts,
    /// The floors hear of these only when a crowd is about to be served.
    moved_accounts: BTreeSet<AccountKey>,
    changed_nodes: BTreeSet<NodeKey>,
    outbox: Outbox,
    /// When the first waiters are next looked at for moves, once something has called for that.
    next_round: Option<Time>,
    /// By the last plan.
    pub withdrawn: Vec<WithdrawnRun>,
    pub remarks: Vec<Remark>,
    pub meters: Vec<(AccountId, MeterV2)>,
    /// The last plan left work to the next.
    pub is_unfinished: bool,
    /// For `explain`, which keeps the reasons up to date: the workloads that have changed, and
    /// counts of the plans and of the changes that may bear on any reason.
    pub touched: BTreeSet<WorkKey>,
    pub plans: u64,
    pub epoch: u64,
}

impl State {
    pub fn view<'a>(&'a self, reads: &'a Reads, now: Time) -> View<'a> {
        View::new(&self.world, &self.ledger, reads, now)
    }

    /// The rulings are listed only if `in_order`.
    pub fn plan(&mut self, now: Time, in_order: bool) -> OrderedPlan {
        self.withdrawn.clear();
        self.remarks.clear();
        self.world.announced.clear();

        self.outbox.begin(&self.world, in_order);
        if !self.effort.memo {
            self.rebuild_ledger();
        } else if self.plans == 0 {
            self.wake_all(Task::OF_CLUSTER);
        }
        self.plans += 1;
        self.wake_by_clock(now);
        let mut rulings_left = RULINGS_PER_PLAN.max(self.effort.steps_per_plan / STEPS_PER_RULING);
        while rulings_left > 0
            && let Some(task) = self.next_task(now)
        {
            let reads = Reads::default();
            let Some(draft) = self.work_out(task, &reads, now) else {
                self.sleep(task, &reads);
                continue;
            };
            self.commit_for(task, draft);
            rulings_left -= 1;
        }
        self.is_unfinished = rulings_left == 0 || self.agenda.has_backlog();
        let at_once = self.is_unfinished.then(|| now + Span(1));
        let next = [at_once, self.memo.next_alarm(), self.expiries.next_alarm()];
        self.meters = Vec::from_iter(self.outbox.meters.clone());
        std::mem::take(&mut self.outbox).issue(&self.world, next.into_iter().flatten().min())
    }

    fn work_out(&mut self, task: Task, reads: &Reads, now: Time) -> Option<Draft> {
        let view = &self.view(reads, now);
        match task {
            Task::Adopt(work) => runs::adopt(view, view.work(work)),
            Task::Meter(account) => enforce::meter(view, account),
            Task::Book => enforce::book(view),
            Task::Clear => enforce::clear(view),
            Task::Tend(work) => runs::tend(view, view.work(work)),
            Task::AskToSave => stops::ask_in_turn(view),
            Task::KeepHold(work) => holds::keep(view, view.work(work)),
            Task::Place(crowd) => self.place(crowd, reads, now),
            Task::Serve(crowd) => self.serve(crowd, reads, now),
            Task::HoldForStarved => {
                let crowds = self.agenda.starved.iter();
                holds::for_starved(
                    view,
                    crowds.map(|(_, crowd)| self.crowds.all[*crowd].head()),
                )
            }
            Task::Move => self.look_for_moves(reads, now),
            Task::Grow => growth::grow(view),
            Task::StopVictims(work) => stops::stop_victims(view, view.work(work)),
        }
    }
}

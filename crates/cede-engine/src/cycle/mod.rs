//! One plan: make the first ruling that is called for, and repeat until none is.
//!
//! Each [`Task`] is a pure function from a view to at most one [`Draft`] of a ruling. A task that
//! has none sleeps until something that it read changes, so no code here says whom to wake.

mod agenda;
pub mod answer;
mod commit;
mod draft;
mod enforce;
mod events;
mod growth;
mod holds;
mod issue;
mod posting;
mod queue;
mod runs;
mod stops;

use std::collections::BTreeSet;

use crate::ledger::{Ledger, Reads, View};
use crate::memo::{Floors, LineKey, Lines, Memo};
use crate::model::{Effort, OrderedPlan, Time, WithdrawnRun};
use crate::world::{AccountKey, Change, NodeKey, WorkKey, World};
use agenda::{Agenda, Task};
use draft::Draft;
use issue::Outbox;

#[derive(Clone, Debug, Default)]
pub struct State {
    pub world: World,
    ledger: Ledger,
    pub lines: Lines,
    pub effort: Effort,
    memo: Memo<Task>,
    agenda: Agenda,
    /// When postings go out of date.
    expiries: Memo<Change>,
    floors: Floors,
    /// The floors hear of these only when a line is about to be served.
    moved_projects: BTreeSet<AccountKey>,
    changed_nodes: BTreeSet<NodeKey>,
    outbox: Outbox,
    /// By the last plan.
    pub withdrawn: Vec<WithdrawnRun>,
    /// The lines whose searches the last plan left to the next.
    pub unsearched: BTreeSet<LineKey>,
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
        self.plans += 1;
        self.outbox.begin(&self.world, in_order);
        if !self.effort.memo {
            self.rebuild_ledger();
        }
        self.wake_by_clock(now);
        for line in std::mem::take(&mut self.unsearched) {
            self.wake(Task::Serve(line));
        }
        while let Some(task) = self.next_task(now) {
            let reads = Reads::default();
            match self.work_out(task, &reads, now) {
                Some(draft) => self.commit_for(task, draft),
                None => self.sleep(task, &reads),
            }
        }
        let alarms = [self.memo.next_alarm(), self.expiries.next_alarm()];
        std::mem::take(&mut self.outbox).issue(&self.world, alarms.into_iter().flatten().min())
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
            Task::Place(line) => self.place(line, reads, now),
            Task::Serve(line) => self.serve(line, reads, now),
            Task::HoldForStarved => holds::for_starved(view, self.agenda.starved()),
            Task::Grow => growth::grow(view),
            Task::StopVictims(work) => stops::stop_victims(view, view.work(work)),
        }
    }
}

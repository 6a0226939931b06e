//! Serves the lines that are due, in the order of their places.

use super::answer::{self, Answer, Manner, Why};
use super::{Draft, State, Task};
use crate::ledger::{Query, Reads, View};
use crate::memo::LineKey;
use crate::model::{Notice, RulingKind, Time};
use crate::rules::order::{self, Likeness, Place};
use crate::rules::{holds, patience, quota, stance};
use crate::search::Indexes;
use crate::world::WorkKey;

impl State {
    pub(super) fn next_task(&mut self, now: Time) -> Option<Task> {
        loop {
            if let Some(task) = self.agenda.pop(&self.world, false) {
                return Some(task);
            } else if !self.moved_projects.is_empty() || !self.changed_nodes.is_empty() {
                self.update_floors(now);
            } else if let Some(line) = self.agenda.unplaced.pop_first() {
                return Some(Task::Place(line));
            } else if let Some(line) = self
                .floors
                .next_offer(self.agenda.queue.first().map(|(place, _)| place))
            {
                self.wake(Task::Serve(line));
            } else {
                match self.agenda.pop_in_line() {
                    Some(Task::Serve(line)) if !self.keeps_turn(line, now) => {}
                    task => return task.or_else(|| self.agenda.pop(&self.world, true)),
                }
            }
        }
    }

    fn update_floors(&mut self, now: Time) {
        for account in std::mem::take(&mut self.moved_projects) {
            self.ledger
                .post_borrowing(account, |usage, priority, share| {
                    quota::borrowing(usage, share, usage.at_rank(priority.into()))
                });
        }
        self.wake_readers();
        let (reads, mut woken) = (Reads::unrecorded(), Vec::new());
        let view = View::new(&self.world, &self.ledger, &reads, now);
        for node in std::mem::take(&mut self.changed_nodes) {
            self.floors.node_changed(&view, node, &mut woken);
        }
        woken
            .into_iter()
            .for_each(|line| self.wake(Task::Serve(line)));
    }

    /// The floors, for a reader.
    pub fn indexes(&self) -> impl Indexes {
        self.floors
            .lend(self.moved_projects.is_empty() && self.changed_nodes.is_empty())
    }

    /// Puts a workload in the line where it now belongs, if any.
    pub(super) fn requeue(&mut self, key: WorkKey, likeness: Option<Likeness>) {
        if likeness
            .as_ref()
            .is_some_and(|one| self.lines.has(&self.world.works[key], one))
        {
            return;
        }
        // The line's answer read its leaders, so it is due if one of them is what has changed.
        if let Some(line) = self.lines.of(key)
            && let Some(closed) = self.lines.leave(key)
        {
            self.wake(Task::Serve(line));
            self.memo.forget(&Task::Place(line));
            closed
                .place
                .map(|place| self.agenda.queue.remove(&(place, line)));
            self.relist_starved(line, closed.starved, None);
        }
        if let Some(likeness) = likeness {
            let line = self.lines.join(&self.world.works[key], likeness);
            if self.lines.all[line].leaders().contains(&key) {
                self.wake(Task::Serve(line));
            }
        }
    }

    fn relist_starved(
        &mut self,
        line: LineKey,
        old: Option<(Place, WorkKey)>,
        new: Option<(Place, WorkKey)>,
    ) {
        if old != new {
            old.map(|(place, work)| self.agenda.starved.remove(&(place, work, line)));
            self.agenda
                .starved
                .extend(new.map(|(place, work)| (place, work, line)));
            self.ledger.changed.push(Query::Starved);
        }
    }

    /// Works out where a line stands, and queues it if that is new or it is due anyway.
    pub(super) fn place(&mut self, key: LineKey, reads: &Reads, now: Time) -> Option<Draft> {
        let view = &View::new(&self.world, &self.ledger, reads, now);
        let line = self.lines.all.get_mut(key)?;
        let leaders = line.leaders().map(|work| view.work(work));
        let stance = stance::of(view, leaders[0]);
        let is_special = leaders[0].standing.hold.is_some() || leaders[0].spec.guest;
        let held = is_special.then(|| order::claim_in_line(view, leaders[0]));
        let claim = held.as_ref().unwrap_or(&stance.claim);
        let place = order::place(leaders[0], claim);
        let starved = leaders
            .into_iter()
            .find(|work| holds::is_starved(view, work, claim));
        let starved = starved.map(|work| (order::place(work, claim), work.key));

        if line.stance.as_ref() != Some(&stance) || line.place.as_ref() != Some(&place) {
            self.floors.unwatch(key);
            (line.stance, line.is_due) = (Some(stance), true);
        }
        if line.is_due {
            if let Some(old) = line.place.replace(place.clone())
                && old != place
            {
                self.agenda.queue.remove(&(old, key));
            }
            self.agenda.queue.insert((place, key));
            // More usage can only send it back, which is soon enough to learn when its turn comes.
            if starved.is_none() {
                reads.narrow(0, |query| match query {
                    Query::Usage(account) => Some(Query::UsageFell(account)),
                    other => Some(other),
                });
            }
        }
        let old = std::mem::replace(&mut line.starved, starved.clone());
        self.relist_starved(key, old, starved);
        self.wake_readers();
        None
    }

    /// Whether a line whose turn has come still stands there. If not, it is queued again.
    fn keeps_turn(&mut self, key: LineKey, now: Time) -> bool {
        let reads = Reads::default();
        self.lines.all[key].is_due = false;
        self.place(key, &reads, now);
        self.memo.sleep(Task::Place(key), &reads);
        !self.lines.all[key].is_due
    }

    pub(super) fn serve(&mut self, key: LineKey, reads: &Reads, now: Time) -> Option<Draft> {
        let view = &View::new(&self.world, &self.ledger, reads, now);
        let (line, budget) = (&mut self.lines.all[key], self.effort.steps_per_plan.max(1));
        let place = line.place.clone()?;
        let manner = Manner {
            may_search: self.outbox.steps < budget,
            may_search_if_overdue: self.outbox.steps / 2 < budget,
            must_name_victims: !self.effort.memo,
        };
        let answer = answer::answer(view, line.leaders(), &mut self.floors, manner);
        self.epoch += 1;
        if !matches!(
            answer,
            Answer::Wait {
                why: Why::Unsearched,
                ..
            }
        ) {
            self.outbox.steps = self.outbox.steps.saturating_add(reads.steps());
        }
        let (why, is_limited, lookout) = match answer {
            Answer::Go(draft) => return Some(draft),
            Answer::Wait {
                why,
                is_limited,
                lookout,
            } => (why, is_limited, lookout),
        };
        let head = view.work(line.leaders()[0]);
        if matches!(why, Why::Unsearched) {
            self.unsearched.insert(key);
        } else if is_limited != head.standing.blocked_since.is_some() {
            return Some(pause(view, line.members(), is_limited));
        }
        let protection = why.protection().map(|shielded| shielded.by.name());
        if std::mem::replace(&mut line.protection, protection) != protection
            && let Some(shielded) = why.protection()
        {
            let (waiter, shielded) = (head.id().clone(), shielded.clone());
            self.outbox
                .plan
                .notices
                .push(Notice::Protected { waiter, shielded });
        }
        if let Some(lookout) = lookout {
            self.floors.watch(view, key, place, lookout);
        }
        None
    }
}

/// Stops or restarts the clocks of waiters, since time blocked by a limit is not time waited.
fn pause(view: &View, members: impl Iterator<Item = WorkKey>, pauses: bool) -> Draft {
    let mut draft = Draft::new(view, RulingKind::Note);
    for work in members.map(|work| view.work(work)) {
        let mut standing = (*work.standing).clone();
        standing.blocked_since = pauses.then_some(view.now);
        if !pauses {
            standing.waiting_since = Some(view.now - patience::waited(view, work));
        }
        draft.standings.push((work.key, standing));
    }
    draft
}

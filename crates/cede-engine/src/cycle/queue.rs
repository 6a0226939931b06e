//! Serves the crowds that are due, in the order of their places.

use super::answer::{self, Answer, Depth, Why};
use super::{Draft, State, Task};
use crate::ledger::{Query, Reads, View};
use crate::memo::{Crowd, CrowdKey};
use crate::model::{HoldKind, Notice, RulingKind, Time};
use crate::rules::order::{self, Likeness, Stance};
use crate::rules::{patience, quota};
use crate::search::Indexes;
use crate::world::{Work, WorkKey};

impl State {
    pub(super) fn next_task(&mut self, now: Time) -> Option<Task> {
        loop {
            if let Some(task) = self.agenda.pop_before_crowds(&self.world) {
                return Some(task);
            } else if !self.are_floors_current() {
                self.update_floors(now);
            } else if let Some(crowd) = self.agenda.unplaced.pop_first() {
                return Some(Task::Place(crowd));
            } else if let Some(crowd) = self.crowd_ahead_of_queue(now) {
                self.make_due(crowd);
            } else {
                let in_line = self.agenda.pop_in_line();
                return in_line.or_else(|| self.agenda.pop_after_crowds(&self.world));
            }
        }
    }

    /// A crowd that must be served before the first that is queued: one whose lookout has news, or
    /// one of the backlog.
    fn crowd_ahead_of_queue(&mut self, now: Time) -> Option<CrowdKey> {
        let deferred = self.agenda.next_deferred(self.depth());
        let first = self.agenda.queue.first().map(|(place, _)| place);
        let reads = Reads::unrecorded();
        let view = View::new(&self.world, &self.ledger, &reads, now);
        let offered = self.lookouts.next_offer(&view, &mut self.floors, first);
        self.outbox.steps += reads.steps();
        offered.or(deferred)
    }

    fn are_floors_current(&self) -> bool {
        self.moved_accounts.is_empty() && self.changed_nodes.is_empty()
    }

    /// What is left of the plan's steps. Overdue waiters have as many again, so that no crowd of
    /// patient ones keeps them from their turn.
    fn depth(&self) -> Depth {
        match self.outbox.steps / self.effort.steps_per_plan.max(1) {
            0 if self.effort.memo => Depth::UntilTooDear,
            0 => Depth::Whole,
            1 => Depth::OnlyIfOverdue,
            _ => Depth::NoSearch,
        }
    }

    fn update_floors(&mut self, now: Time) {
        while let Some(account) = self.moved_accounts.pop_first() {
            let reads = Reads::unrecorded();
            let view = &self.view(&reads, now);
            let judge = |peers| quota::borrowing_of_peers(view, account, peers);
            let found = view.peers(account).map(judge).collect();
            self.ledger.post_borrowing(account, found);
        }
        self.wake_readers();
        let (reads, mut woken) = (Reads::unrecorded(), Vec::new());
        let view = View::new(&self.world, &self.ledger, &reads, now);
        if !self.changed_nodes.is_empty() {
            self.lookouts.offer_anew();
        }
        while let Some(node) = self.changed_nodes.pop_first() {
            self.floors.note_change(node);
            self.lookouts.offer_to_owners(&view, node, &mut woken);
        }
        self.wake_all(woken.into_iter().map(Task::Serve));
    }

    /// The floors, for a reader.
    pub fn indexes(&self) -> impl Indexes {
        self.floors.lend(self.are_floors_current())
    }

    /// Puts a workload in the crowd where it now belongs, if any. A crowd is due whenever its head
    /// changes, so its tasks need no record of reading that.
    pub(super) fn requeue(&mut self, key: WorkKey, likeness: Option<Likeness>) {
        if let Some(crowd) = self.crowds.of(key) {
            if self.crowds.all[crowd].head() == key {
                self.wake_all(Task::of_crowd(crowd));
            }
            let work = self.world.works.get(key).zip(likeness.as_ref());
            if work.is_some_and(|(work, likeness)| self.crowds.has(work, likeness)) {
                return;
            }
            if let Some(closed) = self.crowds.leave(key) {
                Task::of_crowd(crowd)
                    .iter()
                    .for_each(|task| self.memo.forget(task));
                self.move_crowd(crowd, closed.stance.as_deref(), None);
            }
        }
        if let Some(likeness) = likeness {
            let crowd = self.crowds.join(&self.world.works[key], likeness);
            if self.crowds.all[crowd].head() == key {
                self.wake_all(Task::of_crowd(crowd));
            }
        }
    }

    /// Drops a crowd's answer, and queues it for another.
    pub(super) fn make_due(&mut self, key: CrowdKey) {
        let Some(crowd) = self.crowds.all.get_mut(key) else {
            return;
        };
        crowd.answered_in = None;
        self.lookouts.unwatch(key);
        if let Some(stance) = &crowd.stance {
            self.agenda.enqueue((stance.place.clone(), key));
        }
    }

    /// Works out a crowd's stance, and queues the crowd unless it has an answer for that. A stance
    /// often changes and changes back within a plan, as when one workload ends and the next of its
    /// project starts, so the old answer is kept until the crowd's turn.
    pub(super) fn place(&mut self, key: CrowdKey, reads: &Reads, now: Time) -> Option<Draft> {
        let view = &View::new(&self.world, &self.ledger, reads, now);
        let crowd = self.crowds.all.get_mut(key)?;
        let new = order::stance(view, &self.world.works[crowd.head()]);
        if crowd.stance.as_deref() == Some(&new) {
            return None;
        }
        // An answer that depends on the crowd's place has read what that is made of.
        let answered = crowd
            .answered_in
            .clone()
            .filter(|old| old.claims == new.claims);
        let needs_answer = answered.is_none();
        let new = answered
            .filter(|old| **old == new)
            .unwrap_or_else(|| new.into());
        if !needs_answer {
            crowd.answered_in = Some(new.clone());
            self.lookouts.move_crowd(key, &new.place);
        }
        let old = crowd.stance.replace(new.clone());
        self.move_crowd(key, old.as_deref(), Some(&new));
        if needs_answer {
            self.agenda.enqueue((new.place.clone(), key));
        }
        self.wake_readers();
        None
    }

    fn move_crowd(&mut self, key: CrowdKey, old: Option<&Stance>, new: Option<&Stance>) {
        self.call_for_moves();
        if self.agenda.move_crowd(key, old, new) {
            self.ledger.changed.push(Query::Starved);
        }
    }

    /// Answers a crowd's head. If that must wait, the crowd sleeps with a lookout or is deferred.
    pub(super) fn serve(&mut self, key: CrowdKey, reads: &Reads, now: Time) -> Option<Draft> {
        self.call_for_moves();
        let view = &View::new(&self.world, &self.ledger, reads, now);
        let depth = self.depth();
        let crowd = &mut self.crowds.all[key];
        let stance = crowd.stance.clone()?;
        let head = &self.world.works[crowd.head()];
        self.lookouts.unwatch(key);
        self.epoch += 1;
        let (why, lookouts) =
            match answer::answer(view, head, &stance.claims, &mut self.floors, depth) {
                Answer::Wait(why, lookouts) => (why, lookouts),
                Answer::Go(draft) => {
                    self.outbox.steps += reads.steps();
                    return Some(draft);
                }
            };
        if let Why::Unsearched(is_overdue) = why {
            crowd.answered_in = None;
            self.agenda.defer((stance.place.clone(), key), is_overdue);
        } else {
            crowd.answered_in = Some(stance.clone());
            self.outbox.steps += reads.steps();
            let is_limited = stance.is_bound()
                && head.hold(HoldKind::Freeing).is_none()
                && !matches!(why, Why::Patient(..));
            if is_limited != head.standing.blocked_since.is_some() {
                return Some(pause(view, crowd.members(), is_limited));
            }
        }
        self.outbox
            .plan
            .notices
            .extend(new_protection(crowd, head, &why));
        if !lookouts.is_empty() {
            self.lookouts.watch(
                view,
                &self.floors,
                key,
                stance.place.clone(),
                lookouts.into(),
            );
        }
        None
    }
}

/// The notice of a protection in a crowd's way, unless that was there at its last answer too.
fn new_protection(crowd: &mut Crowd, head: &Work, why: &Why) -> Option<Notice> {
    let protection = why.protection().map(|shielded| shielded.by.name());
    if std::mem::replace(&mut crowd.protection, protection) == protection {
        return None;
    }
    Some(Notice::Protected {
        waiter: head.id().clone(),
        shielded: why.protection()?.clone(),
    })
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
        draft.standings.push((work.key, standing.into()));
    }
    draft
}

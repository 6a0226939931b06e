//! Makes a ruling take effect. With events, this is all that writes to the world.

use super::draft::{Draft, Finding};
use super::{State, Task};
use crate::ledger::{Query, Reads};
use crate::model::{Notice, Ruling, RulingKind, Span};

/// How many rulings one plan may make about one workload. Right rules need a handful, so more than
/// this are rules that undo each other.
const MOST_RULINGS: usize = 100;
/// When a task that was cut short for that is tried again.
const RETRY: Span = Span::secs(1);

impl State {
    /// Commits a task's ruling, after which the task is due again.
    pub(super) fn commit_for(&mut self, task: Task, draft: Draft) {
        if self.is_looping(task, &draft) {
            let reads = Reads::unrecorded();
            reads.expire_at(draft.now + RETRY);
            return self.memo.sleep(task, &reads);
        }
        self.commit(draft);
        self.wake(task);
        if !self.effort.memo {
            self.wake_everything();
        }
    }

    /// Counts a ruling. A fault in the rules must neither hang the plan nor hold up other work.
    fn is_looping(&mut self, task: Task, draft: &Draft) -> bool {
        // Meters only follow other rulings.
        if draft.kind == RulingKind::Meter {
            return false;
        }
        let work = draft
            .standings
            .first()
            .map(|(work, _)| *work)
            .or(task.work());
        let count = self
            .outbox
            .rulings_about
            .entry(work.ok_or(task))
            .or_default();
        *count += 1;
        let (count, most) = (*count, MOST_RULINGS + self.world.reservations.len());
        if count == most {
            let waiter = work.map(|work| self.world.works[work].id().clone());
            self.outbox.plan.notices.push(Notice::CutShort { waiter });
        }
        count >= most
    }

    pub(super) fn commit(&mut self, draft: Draft) {
        let (world, outbox) = (&mut self.world, &mut self.outbox);
        let mut ruling = Ruling::empty(draft.kind);
        for (key, standing) in draft.standings {
            let work = &world.works[key];
            if work.standing == standing {
                continue;
            }
            let was_saving = work.run().is_some_and(|run| run.save.is_some());
            outbox.changed.entry(key).or_insert(was_saving);
            if outbox.rulings.is_some() {
                ruling
                    .standings
                    .push((work.id().clone(), (*standing).clone()));
            }
            world.set_standing(key, standing);
        }
        for finding in draft.findings {
            match finding {
                Finding::Timer(work, timer) => {
                    world.edit_work(work).watch.get_or_insert_default().timer = timer
                }
                Finding::WatchEnded(work) => world.edit_work(work).watch = None,
                Finding::WithdrawalHeard(work) => world.edit_work(work).withdrawal = None,
                Finding::FatesHeard(work) => world.edit_work(work).fates = Vec::new(),
                Finding::Meter(account, meter, spent) => {
                    world.accounts[account].unmetered.clear();
                    world.set_spent(account, spent);
                    if let Some(meter) = meter {
                        world.set_meter(account, meter);
                        ruling.meters.push((world.accounts[account].id(), meter));
                    }
                }
                Finding::Booking(name, outcome) => {
                    if world.set_booking(&name, outcome.clone())
                        && let Ok(booking) = outcome
                    {
                        ruling.bookings.push((name, booking));
                    }
                }
            }
        }
        ruling.timeline = draft.timeline;
        outbox.add(ruling, draft.actions, draft.notices);
        self.withdrawn.extend(draft.withdrawn);
        self.remarks.extend(draft.remarks);
        self.post_changes(draft.now);
    }

    pub(super) fn sleep(&mut self, task: Task, reads: &Reads) {
        // A workload's own tasks are due whenever it changes, so that needs no record.
        if let Some(own) = task.work() {
            let own = [Query::Work(own), Query::Readings(own)];
            reads.forget(0, |query| own.contains(query));
        }
        self.memo.sleep(task, reads);
    }

    pub(super) fn wake(&mut self, task: Task) {
        match task {
            Task::Serve(crowd) => self.make_due(crowd),
            _ => self.agenda.add(task, &self.world),
        }
    }

    pub(super) fn wake_all(&mut self, tasks: impl IntoIterator<Item = Task>) {
        tasks.into_iter().for_each(|task| self.wake(task));
    }

    pub(super) fn wake_everything(&mut self) {
        (self.floors, self.lookouts) = Default::default();
        self.moved_accounts.extend(self.world.accounts.keys());
        let mut tasks = Vec::from(Task::OF_CLUSTER);
        tasks.extend(self.world.accounts.keys().map(Task::Meter));
        tasks.extend(self.world.works.values().flat_map(Task::of_work));
        tasks.extend(self.crowds.all.keys().flat_map(Task::of_crowd));
        self.wake_all(tasks);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::*;

    fn id(name: &str) -> WorkloadId {
        WorkloadId::new("p", "job", name)
    }

    #[test]
    fn a_waiter_whose_rulings_do_not_settle_is_put_off_and_the_rest_are_served() {
        let (mut state, now) = (State::default(), Time(0));
        let node = Node {
            name: "n".into(),
            ..Node::default()
        };
        let project = Project {
            name: "p".into(),
            ..Project::default()
        };
        state.apply(now, Event::Node(node));
        state.apply(now, Event::Project(project));
        for (name, class) in [("first", "high"), ("second", "low")] {
            let mut spec = Workload {
                id: id(name),
                project: "p".into(),
                ..Workload::default()
            };
            spec.pod_sets.push(PodSet {
                count: 1,
                ..PodSet::default()
            });
            spec.declared.class = Some(class.into());
            state.apply(now, Event::Workload(spec));
        }
        let first = state.world.by_id[&id("first")];
        state
            .outbox
            .rulings_about
            .insert(Ok(first), MOST_RULINGS - 1);
        let started =
            |plan: &Plan| Vec::from_iter(plan.actions.iter().map(|one| one.workload().clone()));

        let plan = state.plan(now, false).plan;
        assert_eq!(
            plan.notices,
            [Notice::CutShort {
                waiter: Some(id("first"))
            }]
        );
        assert_eq!(started(&plan), [id("second")]);
        assert_eq!(started(&state.plan(now + RETRY, false).plan), [id("first")]);
    }
}

//! Stops frozen jobs whose host memory has kept a waiter from starting for its max wait.
//!
//! The engine sees that memory as an outside pod's, which it never stops. So the driver asks it who
//! may stop whom and from when, and asks a copy of it who would have room with less memory kept.

use std::collections::BTreeMap;

use cede_engine::{Engine, Reason, Span, Time, WorkloadId};

use super::{LiveJob, LocalDriver, losses};
use crate::HeldUp;

/// How many waiters are looked at, from the first in line of those that ask for memory.
const WAITERS: usize = 64;

/// Whether a waiter has room, or victims that it takes by its max wait.
fn has_a_way(engine: &Engine, waiter: &WorkloadId, now: Time) -> bool {
    matches!(
        engine.reason_v2(waiter, now).as_deref(),
        Some(Reason::VictimsStopping { .. } | Reason::WaitingForCheaperStart { .. })
    )
}

/// A frozen job that keeps memory, and is not about to thaw.
struct Keeper {
    /// The least gives way first: by priority, and then by its unsaved GPU time.
    turn: (Option<i32>, Span),
    id: WorkloadId,
    bytes: u64,
    /// It has been told to stop already.
    is_leaving: bool,
}

/// A copy of the engine, for asking what less kept memory would change.
struct Trial<'a> {
    driver: &'a LocalDriver,
    engine: Engine,
    now: Time,
}

impl Trial<'_> {
    fn has_a_way_without(&mut self, waiter: &WorkloadId, gone: &[&Keeper]) -> bool {
        let kept = gone.iter().fold(self.driver.told_kept_bytes, |kept, one| {
            kept.saturating_sub(one.bytes)
        });
        for event in self.driver.kept_memory(kept) {
            self.engine.apply(self.now, event);
        }
        has_a_way(&self.engine, waiter, self.now)
    }

    /// The keepers that must go for a waiter, with none to spare, and from when they must.
    fn choose(
        &mut self,
        waiter: &WorkloadId,
        keepers: &[Keeper],
    ) -> Option<(Vec<WorkloadId>, Time)> {
        let (mut chosen, mut from) = (Vec::new(), None);
        for keeper in keepers {
            let at = self.engine.could_stop_at(waiter, &keeper.id, self.now);
            from = from.or(at);
            if keeper.is_leaving || at.is_some() {
                chosen.push(keeper);
            }
        }
        let from = from.filter(|_| self.has_a_way_without(waiter, &chosen))?;
        for index in (0..chosen.len()).rev() {
            let keeper = chosen.remove(index);
            if keeper.is_leaving || !self.has_a_way_without(waiter, &chosen) {
                chosen.insert(index, keeper);
            }
        }
        Some((chosen.iter().map(|one| one.id.clone()).collect(), from))
    }
}

impl LocalDriver {
    /// Finds the waiters that only frozen jobs' memory holds up, and stops those jobs that are due.
    /// Returns when the next is due.
    pub(super) fn give_way(&mut self, engine: &Engine, now: Time) -> Option<Time> {
        self.held_up = self.find_held_up(engine, now);
        let times = self
            .held_up
            .values()
            .filter_map(|one| Some(one.gives_way.as_ref()?.1));
        times.filter(|at| *at > now).min()
    }

    fn find_held_up(&self, engine: &Engine, now: Time) -> BTreeMap<WorkloadId, HeldUp> {
        let (mut keepers, mut held_up) = (self.keepers(engine, now), BTreeMap::new());
        if keepers.is_empty() {
            return held_up;
        }
        let asks_for_memory =
            |job: &LiveJob| job.frozen().is_none() && job.row.job.submission.memory_bytes > 0;
        let line = engine.line(usize::MAX, now).into_iter();
        let waiters = line.filter(|id| self.jobs.get(id).is_some_and(asks_for_memory));
        let mut trial = None;
        for waiter in waiters
            .take(WAITERS)
            .filter(|id| !has_a_way(engine, id, now))
        {
            let trial = trial.get_or_insert_with(|| Trial {
                driver: self,
                engine: engine.clone(),
                now,
            });
            if !trial.has_a_way_without(&waiter, &Vec::from_iter(&keepers)) {
                continue;
            }
            let gives_way = trial.choose(&waiter, &keepers);
            if let Some((due, _)) = gives_way.as_ref().filter(|(_, at)| *at <= now) {
                for keeper in keepers.iter_mut().filter(|one| due.contains(&one.id)) {
                    self.stop_keeper(keeper, &waiter);
                }
            }
            let by = keepers
                .iter()
                .map(|one| (one.id.clone(), one.bytes))
                .collect();
            held_up.insert(waiter, HeldUp { by, gives_way });
        }
        held_up
    }

    /// In the order in which they give way.
    fn keepers(&self, engine: &Engine, now: Time) -> Vec<Keeper> {
        let keeps = |job: &LiveJob| {
            job.frozen().is_some() && job.kept_bytes() > 0 && job.row.standing.run.is_none()
        };
        let jobs = self.jobs.iter().filter(|(_, job)| keeps(job));
        let mut keepers = Vec::from_iter(jobs.map(|(id, job)| Keeper {
            turn: (
                engine.view_v2(id, now).and_then(|view| view.priority),
                losses::unsaved(&job.row.standing) * job.row.job.submission.gpus,
            ),
            id: id.clone(),
            bytes: job.kept_bytes(),
            is_leaving: self.run_of(&job.row).is_asked_to_stop(),
        }));
        keepers.sort_by_key(|one| one.turn);
        keepers
    }

    fn stop_keeper(&self, keeper: &mut Keeper, waiter: &WorkloadId) {
        let Some(job) = self.jobs.get(&keeper.id).filter(|_| !keeper.is_leaving) else {
            return;
        };
        let waiter = job.readers().workload(waiter);
        let why = format!("it gave up its host memory to {waiter}, which had reached its max wait");
        self.run_of(&job.row).record_failure(&why);
        self.ask_to_stop(&keeper.id);
        keeper.is_leaving = true;
    }
}

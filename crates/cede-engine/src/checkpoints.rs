//! What workloads report of their checkpoints and restores.

use crate::engine::Engine;
use crate::model::{Checkpoint, Cost, Refusal, Span, Step, StopCause, Time, WorkloadId};

impl Engine {
    /// A workload's word that it has saved. A refusal changes nothing. Plan afterwards.
    pub fn report_checkpoint(
        &mut self,
        now: Time,
        id: &WorkloadId,
        checkpoint: Checkpoint,
    ) -> Result<(), Refusal> {
        let index = self.running(id)?;
        let work = &self.works[index];
        let run = work.run().ok_or_else(|| Refusal::NotRunning(id.clone()))?;
        let last = work.standing.saved.last.as_ref().map(|last| last.at);
        let since = last.map_or(run.admitted, |last| last.max(run.admitted));
        let project = self.accounts[work.account].spec.iter();
        let required = project.flat_map(|project| &project.required_contents);
        let missing: Vec<_> = required
            .filter(|part| !checkpoint.contents.contains(part))
            .cloned()
            .collect();
        if checkpoint.at > now {
            return Err(Refusal::InFuture { at: checkpoint.at });
        } else if run.stop.as_ref().is_some_and(|stop| stop.save_timed_out) {
            return Err(Refusal::Late);
        } else if checkpoint.at < since {
            return Err(Refusal::Stale {
                at: checkpoint.at,
                since,
            });
        } else if !checkpoint.finished {
            return Err(Refusal::Unfinished);
        } else if !missing.is_empty() {
            return Err(Refusal::MissingContents(missing));
        }
        let unasked = run.save.is_none() && run.stop.is_none();
        let interval = last
            .filter(|last| unasked && *last > run.admitted)
            .map(|last| checkpoint.at - last);
        let saved = &mut self.works[index].standing.saved;
        saved.interval = interval
            .filter(|span| *span > Span::ZERO)
            .or(saved.interval);
        saved.last = Some(checkpoint);
        self.out.changed.insert(index);
        self.due.works.extend((!unasked).then_some(index));
        self.refresh_clock(index, now);
        Ok(())
    }

    /// A workload's word of the step that it restored, 0 if it started afresh. Plan afterwards.
    pub fn report_restore(&mut self, now: Time, id: &WorkloadId, step: u64) -> Result<(), Refusal> {
        let index = self.running(id)?;
        let (work, weight) = (&self.works[index], self.entries[index].weight);
        let run = work.run().ok_or_else(|| Refusal::NotRunning(id.clone()))?;
        if run.restored {
            return Err(Refusal::AlreadyRestored);
        }
        let expected = work.standing.saved.last.as_ref().map(|last| last.step);
        let behind = expected.map_or(0, |expected| expected.saturating_sub(step));
        let last_stop = work.standing.last_stop.clone();
        let took = last_stop
            .as_ref()
            .map(|_| (now - run.started.unwrap_or(run.admitted)).max(Span::ZERO));
        if let Some((stop, took)) = last_stop.as_ref().zip(took)
            && let StopCause::Preempted { preemption, .. } = &stop.why
        {
            // Its steps are taken to have been equally long.
            let lost = i128::from(stop.progress.0) * i128::from(behind)
                / i128::from(expected.unwrap_or(0).max(1));
            let (restore_cost, lost) =
                (Cost::of(weight, took), Cost::of(weight, Span(lost as i64)));
            self.record(
                preemption,
                now,
                Step::VictimRestored {
                    victim: id.clone(),
                    step,
                    expected,
                    restore_cost,
                    lost,
                },
            );
        }
        self.edit(index, now, |standing| {
            standing.run.iter_mut().for_each(|run| run.restored = true);
            standing.saved.restore_time = took.or(standing.saved.restore_time);
            standing.saved.distrusted = behind > 0;
        });
        Ok(())
    }

    fn running(&self, id: &WorkloadId) -> Result<usize, Refusal> {
        self.by_id
            .get(id)
            .copied()
            .ok_or_else(|| Refusal::NotRunning(id.clone()))
    }

    /// A checkpoint changes nothing in the ledger but a cost.
    fn refresh_clock(&mut self, index: usize, now: Time) {
        self.entries[index].clock = self.clock(&self.works[index], now);
        if self.entries[index].stoppable {
            self.changes
                .push(crate::state::changes::Change::Saved(index));
        }
    }
}

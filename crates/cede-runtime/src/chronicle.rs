//! What each pass adds to the history, and to what people may want to hear of.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Closure, Engine, Entry, Event, Fact, Plan, Remark, Step, Time};
use cede_history::{Habits, Memo, UsageTracker};

use crate::Exit;
use crate::herald::Herald;
use crate::past_jobs::PastJobs;
use crate::recorder::Recorder;

/// Follows one engine from its first event.
#[derive(Default)]
pub struct Chronicle {
    pub herald: Herald,
    jobs: PastJobs,
    usage: UsageTracker,
    /// The closed GPUs as last recorded. It starts empty, so that what changed while cede was down is recorded
    /// too.
    closed_gpus: BTreeMap<Closure, u64>,
}

impl Chronicle {
    pub fn before_fact(&mut self, fact: &Fact) {
        self.usage.before_fact(fact);
        self.herald.before_fact(fact);
    }

    /// Call it before the engine takes the event. `exit` is the driver's word on the workload that
    /// the event ends.
    pub fn before_event(
        &mut self,
        event: &Event,
        exit: Option<Exit>,
        engine: &Engine,
        now: Time,
    ) -> Vec<Memo> {
        self.usage.before_event(event, engine, now);
        // A run that was there before a restart is first measured here, as its pods are reported.
        if let Event::Presence(id, _) = event {
            self.jobs.measure(id, engine, now);
        }
        let memos = self.jobs.close(event, exit, engine, now);
        self.herald.before_event(event, &memos, engine, now);
        memos
    }

    pub fn record_usage(&mut self, plan: &Plan, engine: &Engine, now: Time, recorder: &Recorder) {
        // A census looks at every run, so it waits until it can be kept.
        if recorder.has_room() {
            self.usage.catch_up();
        }
        if !recorder.record(self.usage.after_plan(plan, engine, now)) {
            self.usage.note_loss();
        }
    }

    /// Whether records of usage were lost, which a later pass has to make up for.
    pub const fn is_behind(&self) -> bool {
        self.usage.is_behind()
    }

    pub fn after_plan(&mut self, plan: &Plan, engine: &Engine, now: Time) -> Vec<Memo> {
        for id in &plan.changed {
            self.jobs.measure(id, engine, now);
        }
        // Remarks go first, so that no reader sees a move's decision without its remark.
        let remarks = on_the_record(engine.remarks(), plan);
        let mut memos = Vec::from_iter(remarks.into_iter().cloned().map(Memo::Remark));
        memos.extend(
            plan.timeline
                .iter()
                .filter_map(|entry| habits(entry, engine)),
        );
        memos.extend(plan.timeline.iter().cloned().map(Memo::Step));
        memos.extend(engine.withdrawn_runs().iter().cloned().map(Memo::Withdrawn));
        for (closure, gpus) in engine.closed_gpus(now) {
            if self.closed_gpus.insert(closure, gpus) != Some(gpus) {
                memos.push(Memo::Closed {
                    closure,
                    since: now,
                    gpus,
                });
            }
        }
        memos
    }
}

/// Those of a plan's remarks that count. The timeline leaves out a preemption that was decided and
/// given up within the plan, and the engine's remarks do not.
pub fn on_the_record<'a>(remarks: &'a [Remark], plan: &Plan) -> Vec<&'a Remark> {
    let recorded = BTreeSet::from_iter(plan.timeline.iter().map(|entry| &entry.preemption));
    remarks
        .iter()
        .filter(|remark| recorded.contains(&remark.preemption))
        .collect()
}

/// How the victim that this entry stops, if it stops one, saves its work.
fn habits(entry: &Entry, engine: &Engine) -> Option<Memo> {
    let Step::Stopping { victim } = &entry.step else {
        return None;
    };
    let (workload, standing) = (engine.workload(victim)?, engine.standing(victim)?);
    let defaults = engine
        .project(&workload.project)
        .map(|project| &project.submission.defaults);
    let declared = || std::iter::once(&workload.declared).chain(defaults);
    let save_time = declared().find_map(|one| one.checkpoint_time);
    let interval = declared().find_map(|one| one.checkpoint_interval);
    Some(Memo::Habits {
        preemption: entry.preemption.clone(),
        victim: victim.clone(),
        habits: Habits::new(save_time, interval.or(standing.saved.interval)),
    })
}

#[cfg(test)]
mod tests {
    use cede_engine::{Fate, PreemptionId};

    use super::*;

    #[test]
    fn a_remark_on_a_preemption_that_the_timeline_leaves_out_is_dropped() {
        let id = |id: &str| PreemptionId(id.into());
        let victim = || "a/job/x".into();
        let remarks =
            ["unheard", "heard"].map(|one| Remark::new(id(one), Time(0), victim(), Fate::Frozen));
        let entry = Entry {
            preemption: id("heard"),
            at: Time(0),
            step: Step::Stopping { victim: victim() },
        };
        let plan = Plan {
            timeline: vec![entry],
            ..Plan::default()
        };
        assert_eq!(on_the_record(&remarks, &plan), [&remarks[1]]);
    }
}

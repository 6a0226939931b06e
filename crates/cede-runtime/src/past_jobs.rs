//! What the history keeps of a Job when it ends.

use std::collections::BTreeMap;

use cede_engine::{
    Engine, Event, PreemptionId, Span, Standing, StopCause, Time, WorkloadId, gpus_in,
};
use cede_history::{EndedJob, JobEnding, Memo, PastJob};

use crate::Exit;

/// The workload that an event takes from the engine.
pub const fn ended_by(event: &Event) -> Option<&WorkloadId> {
    match event {
        Event::Finished(id, _) | Event::WorkloadGone(id) => Some(id),
        _ => None,
    }
}

#[derive(Default)]
pub struct PastJobs {
    /// The most that each workload has been given. A Job gives its GPUs up as its pods complete,
    /// so by its end the engine may show none.
    most_gpus: BTreeMap<WorkloadId, u64>,
}

impl PastJobs {
    /// Notes the size of a workload's run, if it has one.
    pub fn measure(&mut self, id: &WorkloadId, engine: &Engine, now: Time) {
        if engine
            .standing(id)
            .is_none_or(|standing| standing.run.is_none())
        {
            return;
        }
        let most = self.most_gpus.entry(id.clone()).or_default();
        *most = engine
            .view_v2(id, now)
            .map_or(0, |view| view.gpus)
            .max(*most);
    }

    /// What to remember of the Job that `event` is about to take from the engine, if it was ever
    /// started or its driver asks for that.
    pub fn close(
        &mut self,
        event: &Event,
        exit: Option<Exit>,
        engine: &Engine,
        now: Time,
    ) -> Vec<Memo> {
        let Some(id) = ended_by(event) else {
            return Vec::new();
        };
        let most_gpus = self.most_gpus.remove(id).unwrap_or(0);
        let ended = if let Event::Finished(_, at) = event {
            now.min(*at)
        } else {
            now
        };
        let (Some(standing), Some(job)) = (
            engine
                .standing(id)
                .filter(|standing| standing.starts > 0 || exit == Some(Exit::NeverRan)),
            past_job(id, most_gpus, ended, engine, now),
        ) else {
            return Vec::new();
        };
        let ending = ending(event, exit, standing);
        let mut job = EndedJob::new(job, ending);
        job.submitter = engine
            .workload(id)
            .map(|one| one.submitter.clone())
            .unwrap_or_default();
        (job.exit_code, job.limit_reached) = match exit {
            Some(Exit::Succeeded) => (Some(0), None),
            Some(Exit::FailedWith(code, limit)) => (Some(code), limit),
            _ => (None, None),
        };
        let mut memos = vec![Memo::Job(job)];
        // A Job that was started again and finished at once did resume, though no pod of it was seen
        // running.
        let was_started_again =
            !standing.slots().is_empty() && ending != JobEnding::DeletedWhilePreempted;
        if !was_started_again && let Some(preemption) = preemption_to_resume_from(standing) {
            memos.push(Memo::NeverResumed {
                preemption: preemption.clone(),
                victim: id.clone(),
                ended: now,
                ending,
            });
        }
        memos
    }
}

/// The preemption that is stopping a workload, or that stopped it with no pod of it running since.
fn preemption_to_resume_from(standing: &Standing) -> Option<&PreemptionId> {
    let stopping = standing
        .run
        .as_ref()
        .and_then(|run| run.stop.as_ref())
        .map(|stop| &stop.why);
    let runs = standing
        .run
        .as_ref()
        .is_some_and(|run| run.started.is_some());
    let stopped = match &standing.last_stop {
        Some(stop) if !runs => Some(&stop.why),
        _ => None,
    };
    stopping
        .into_iter()
        .chain(stopped)
        .find_map(|why| match why {
            StopCause::Preempted { preemption, .. } => Some(preemption),
            StopCause::Owner | StopCause::Withdrawn { .. } => None,
        })
}

fn ending(event: &Event, exit: Option<Exit>, standing: &Standing) -> JobEnding {
    let is_bare_pod = |id: &WorkloadId| id.parts().is_some_and(|(_, kind, _)| kind == "pod");
    match (exit, event) {
        (Some(Exit::Succeeded), _) => JobEnding::Succeeded,
        (Some(Exit::Failed | Exit::FailedWith(..)), _) => JobEnding::Failed,
        (Some(Exit::NeverRan), _) => JobEnding::NeverRan,
        (None, Event::Finished(..)) => JobEnding::Finished,
        // A bare Pod that runs is reported gone whether it ends or is deleted.
        (None, Event::WorkloadGone(id)) if is_bare_pod(id) && !standing.slots().is_empty() => {
            JobEnding::Unknown
        }
        _ if preemption_to_resume_from(standing).is_some() => JobEnding::DeletedWhilePreempted,
        _ if standing.run.is_some() => JobEnding::DeletedWhileRunning,
        _ => JobEnding::DeletedWhileWaiting,
    }
}

fn past_job(
    id: &WorkloadId,
    most_gpus: u64,
    ended: Time,
    engine: &Engine,
    now: Time,
) -> Option<PastJob> {
    let workload = engine
        .workload(id)
        .filter(|workload| workload.replica_of.is_none() && !workload.guest)?;
    let (standing, view) = (engine.standing(id)?, engine.view_v2(id, now)?.rounded);
    let declared = &workload.declared;
    let restore_time = declared.restore_time.or(standing.saved.restore_time);
    let earlier = standing.last_stop.as_ref().map(|stop| stop.progress);
    let restoring = earlier
        .and(standing.saved.restore_time.or(restore_time))
        .unwrap_or_default();
    let last = standing
        .run
        .as_ref()
        .and_then(|run| run.started)
        .map(|started| ended - started - restoring);
    let duration = earlier.unwrap_or_default() + last.unwrap_or_default().max(Span::ZERO);
    let largest_pod = workload
        .pod_sets
        .iter()
        .map(|set| gpus_in(&set.shape.requests))
        .max()
        .unwrap_or(0);
    let seconds = |span: Span| span.0 as f64 / 1000.0;
    Some(PastJob {
        name: id.clone(),
        project: view.project,
        owner: view.owner,
        submit_time: view.submitted,
        ended,
        duration: seconds(duration),
        // A pod's devices may be parts of a card, so they count only for a Job that has no pods left.
        gpus: match view.gpus.max(most_gpus) {
            0 => largest_pod,
            gpus => gpus,
        },
        priority: view.class,
        priority_value: view.priority,
        preemptible: view.preemptible,
        interruptions: view.interruptions,
        checkpoint_interval: declared
            .checkpoint_interval
            .or(standing.saved.interval)
            .map(seconds),
        checkpoint_time: declared.checkpoint_time.map(seconds),
        restore_time: restore_time.map(seconds),
        expected_runtime: declared.expected_runtime.map(seconds),
    })
}

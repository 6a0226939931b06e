//! What the history keeps of a Job when it ends.

use cede_engine::{Engine, Event, Span, Time};
use cede_history::PastJob;

/// The Job that `event` is about to take from the engine, if it has run on GPUs.
pub fn ended_by(event: &Event, engine: &Engine, now: Time) -> Option<PastJob> {
    let (id, ended) = match event {
        Event::Finished(id, at) => (id, now.min(*at)),
        Event::WorkloadGone(id) => (id, now),
        _ => return None,
    };
    let workload = engine.workload(id).filter(|workload| workload.replica_of.is_none() && !workload.guest)?;
    let (standing, view) = (engine.standing(id)?, engine.view(id, now)?);
    let declared = &workload.declared;
    let restore_time = declared.restore_time.or(standing.saved.restore_time);
    let earlier = standing.last_stop.as_ref().map(|stop| stop.progress);
    let restoring = earlier.and(standing.saved.restore_time.or(restore_time)).unwrap_or_default();
    let last = standing.run.as_ref().and_then(|run| run.started).map(|started| ended - started - restoring);
    let duration = earlier.unwrap_or_default() + last.unwrap_or_default().max(Span::ZERO);
    let seconds = |span: Span| span.0 as f64 / 1000.0;
    (view.gpus > 0 && duration > Span::ZERO).then(|| PastJob {
        name: id.clone(),
        project: view.project,
        owner: view.owner,
        submit_time: view.submitted,
        ended,
        duration: seconds(duration),
        gpus: view.gpus,
        priority: view.class,
        priority_value: view.priority,
        preemptible: view.preemptible,
        interruptions: view.interruptions,
        checkpoint_interval: declared.checkpoint_interval.or(standing.saved.interval).map(seconds),
        checkpoint_time: declared.checkpoint_time.map(seconds),
        restore_time: restore_time.map(seconds),
        expected_runtime: declared.expected_runtime.map(seconds),
    })
}

//! What the history adds to a workload's explanation: what became of it in its latest preemption.
//! The engine keeps no fates, and knows a moved workload only as one that was preempted.

use std::time::Duration;

use cede_engine::{Cost, Standing, StopCause};
use cede_history::{FullRecord, History, MOVE, Scope};
use tokio::time::timeout;

use crate::wire::{Fact, Why};

/// An explanation is worth giving while the database is away.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

pub async fn add_to(why: &mut Why, standing: &Standing, history: &History, scope: &Scope) {
    let stopping = standing.run.as_ref().and_then(|run| run.stop.as_ref());
    let last = standing.last_stop.as_ref().map(|stop| &stop.why);
    let Some(stop @ StopCause::Preempted { preemption, .. }) =
        stopping.map(|stop| &stop.why).or(last)
    else {
        return;
    };
    if let Ok(Ok(Some(full))) = timeout(LONGEST_WAIT, history.full_record(preemption, scope)).await
    {
        add_record(why, stop, &full);
    }
}

fn add_record(why: &mut Why, stop: &StopCause, full: &FullRecord) {
    let whole = &why.row.view.workload;
    let id = why
        .row
        .replica
        .map_or_else(|| whole.clone(), |number| whole.replica(number));
    let Some(victim) = full.record.victims.iter().find(|one| one.workload == id) else {
        return;
    };
    let fates = Vec::from_iter(full.fates_of(&id).map(|fate| fate.message.as_str()));
    if fates.is_empty() {
        return;
    }
    let (fates, cause) = (fates.join("; "), stop.in_short());
    let reword = |text: &mut String| {
        *text = if victim.cause == MOVE {
            // A moved workload has its room, so the usual words about waiting for that go too.
            text.replace(&stop.to_string(), &cause)
                .replace(&cause, &fates)
        } else {
            format!("{text}; {fates}")
        }
    };
    // An earlier stop may be among the facts in the same words, before this one.
    let mut facts = why.facts.iter_mut().map(|fact| &mut fact.value);
    let fact = facts.rfind(|value| value.contains(&cause));
    fact.into_iter().chain(&mut why.stopped).for_each(reword);

    let cost = match victim.lost_gpu_seconds {
        Some(lost) => Cost::from_gpu_seconds(lost).to_string(),
        None => format!(
            "{}, as predicted",
            Cost::from_gpu_seconds(victim.predicted_gpu_seconds)
        ),
    };
    why.facts.push(Fact {
        label: "That stop cost".into(),
        value: format!("{cost}; see `cede preemptions {}`", full.record.id),
    });
}

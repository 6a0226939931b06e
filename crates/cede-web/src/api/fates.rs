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
        let stop = name_preemptor(why, stop, &full);
        add_record(why, &stop, &full);
    }
}

/// A Ticket stores another project's preemptor under a pseudonym, which stands for nobody once that
/// has gone. The record still names it to those who may know.
fn name_preemptor(why: &mut Why, stop: &StopCause, full: &FullRecord) -> StopCause {
    let mut named = stop.clone();
    if let StopCause::Preempted { by, .. } = &mut named {
        by.clone_from(&full.record.preemptor);
    }
    let unnamed = stop.in_short();
    for text in words_about(why, &unnamed) {
        *text = text.replace(&unnamed, &named.in_short());
    }
    named
}

/// Where an explanation speaks of the stop with this cause. An earlier stop may be among the facts in
/// the same words, before this one.
fn words_about<'a>(
    why: &'a mut Why,
    cause: &str,
) -> impl Iterator<Item = &'a mut String> + use<'a> {
    let mut facts = why.facts.iter_mut().map(|fact| &mut fact.value);
    let fact = facts.rfind(|value| value.contains(cause));
    fact.into_iter().chain(&mut why.stopped)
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
    words_about(why, &cause).for_each(reword);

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

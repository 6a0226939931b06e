//! From a preemption's entries, in any order, to its record.

use cede_engine::{
    Alternative, Cost, Decision, Entry, Grounds, Outcome, Span, Step, Time, Victim, WorkloadId,
    listed,
};

use crate::{Moment, Note, Record, Scope, VictimRecord};

/// What identifies a step within its preemption.
pub struct StepKey<'a> {
    /// Orders steps of the same instant.
    rank: u8,
    pub kind: &'static str,
    pub victim: Option<&'a WorkloadId>,
}

pub fn key(step: &Step) -> StepKey<'_> {
    let (rank, kind, victim) = match step {
        Step::Decided(_) => (0, "Decided", None),
        Step::CheckpointRequested { victim, .. } => (1, "CheckpointRequested", Some(victim)),
        Step::Saved { victim } => (2, "Saved", Some(victim)),
        Step::SaveTimedOut { victim } => (2, "SaveTimedOut", Some(victim)),
        Step::Stopping { victim } => (3, "Stopping", Some(victim)),
        Step::Released { victim, .. } => (4, "Released", Some(victim)),
        Step::Spared { victim } => (4, "Spared", Some(victim)),
        Step::Ended { .. } => (5, "Ended", None),
        Step::VictimResumed { victim, .. } => (6, "VictimResumed", Some(victim)),
        Step::VictimRestored { victim, .. } => (7, "VictimRestored", Some(victim)),
    };
    StepKey { rank, kind, victim }
}

/// A preemption's entries in order, with its decision.
pub struct Story<'a> {
    pub decided: &'a Entry,
    pub decision: &'a Decision,
    entries: Vec<&'a Entry>,
}

/// What became of one victim.
#[derive(Default)]
pub struct Fate {
    latest: Option<&'static str>,
    pub stopped: Option<Time>,
    resumed: Option<Time>,
    unsaved: Option<Cost>,
    predicted_restore: Cost,
    reported_restore: Option<Cost>,
}

impl Fate {
    pub fn lost(&self) -> Option<Cost> {
        Some(self.unsaved? + self.reported_restore.unwrap_or(self.predicted_restore))
    }

    pub fn time_to_resume(&self) -> Option<Span> {
        Some(self.resumed? - self.stopped?)
    }
}

impl<'a> Story<'a> {
    /// `None` until the decision is among `entries`.
    pub fn of(entries: &'a [Entry]) -> Option<Self> {
        let mut entries: Vec<&Entry> = entries.iter().collect();
        entries.sort_by_key(|entry| {
            let key = key(&entry.step);
            (entry.at, key.rank, key.victim)
        });
        let (decided, decision) = entries.iter().find_map(|entry| match &entry.step {
            Step::Decided(decision) => Some((*entry, &**decision)),
            _ => None,
        })?;
        Some(Self {
            decided,
            decision,
            entries,
        })
    }

    pub fn fate(&self, victim: &WorkloadId) -> Fate {
        let mut fate = Fate::default();
        for entry in self
            .entries
            .iter()
            .filter(|entry| key(&entry.step).victim == Some(victim))
        {
            fate.latest = Some(key(&entry.step).kind);
            match entry.step {
                Step::Stopping { .. } => fate.stopped = Some(entry.at),
                Step::Released { lost, .. } => {
                    fate.stopped.get_or_insert(entry.at);
                    fate.unsaved = Some(lost);
                }
                Step::VictimResumed { restore_cost, .. } => {
                    fate.resumed = Some(entry.at);
                    fate.predicted_restore = restore_cost;
                }
                Step::VictimRestored {
                    restore_cost, lost, ..
                } => fate.reported_restore = Some(restore_cost + lost),
                _ => {}
            }
        }
        fate
    }

    /// The record as `scope` may see it, if at all. The preemptor's project sees every victim. A
    /// victim's project sees who preempted it, and nothing of third parties.
    pub fn record(&self, scope: &Scope) -> Option<Record> {
        let decision = self.decision;
        let sees_every_victim = scope.includes(&decision.project);
        let victims: Vec<&Victim> = decision
            .victims
            .iter()
            .filter(|v| sees_every_victim || scope.includes(&v.project))
            .collect();
        if !sees_every_victim && victims.is_empty() {
            return None;
        }
        let sees = |id: &WorkloadId| {
            sees_every_victim
                || id
                    .parts()
                    .is_some_and(|(project, ..)| scope.includes(project))
        };
        let fates: Vec<Fate> = victims
            .iter()
            .map(|victim| self.fate(&victim.workload))
            .collect();
        let ending = self.ending();
        Some(Record {
            id: self.decided.preemption.clone(),
            decided: self.decided.at,
            preemptor: decision.preemptor.clone(),
            project: decision.project.clone(),
            class: decision.class.clone(),
            gpus: decision.gpus,
            nodes: decision.nodes.clone(),
            waited_seconds: seconds(decision.waited),
            grounds: grounds(decision.grounds),
            exact: decision.exact,
            alternatives: decision
                .alternatives
                .iter()
                .filter_map(|other| alternative(other, sees))
                .collect(),
            protections: (decision
                .respected
                .iter()
                .filter(|shielded| sees(&shielded.workload)))
            .map(|shielded| note(shielded.by.name(), shielded))
            .collect(),
            victims: victims
                .iter()
                .zip(&fates)
                .map(|(victim, fate)| victim_record(victim, fate, scope))
                .collect(),
            predicted_gpu_seconds: victims
                .iter()
                .map(|victim| victim.predicted)
                .sum::<Cost>()
                .gpu_seconds(),
            lost_gpu_seconds: fates
                .iter()
                .filter_map(Fate::lost)
                .reduce(|a, b| a + b)
                .map(Cost::gpu_seconds),
            outcome: ending.map(|(_, outcome)| outcome.to_string()),
            ended: ending.map(|(at, _)| at),
            timeline: self.timeline(&victims),
        })
    }

    fn ending(&self) -> Option<(Time, Outcome)> {
        self.entries.iter().find_map(|entry| match entry.step {
            Step::Ended { outcome } => Some((entry.at, outcome)),
            _ => None,
        })
    }

    fn timeline(&self, victims: &[&Victim]) -> Vec<Moment> {
        let shown: Vec<&WorkloadId> = victims.iter().map(|victim| &victim.workload).collect();
        let mut moments = Vec::new();
        for entry in &self.entries {
            let key = key(&entry.step);
            if key.victim.is_none_or(|victim| shown.contains(&victim)) {
                moments.push(Moment {
                    at: entry.at,
                    step: key.kind.into(),
                    victim: key.victim.cloned(),
                    message: in_words(entry, &self.decision.preemptor, &shown),
                });
            }
        }
        moments
    }
}

pub fn seconds(span: Span) -> f64 {
    span.0 as f64 / 1000.0
}

fn note(kind: &str, message: impl ToString) -> Note {
    Note {
        kind: kind.into(),
        message: message.to_string(),
    }
}

fn grounds(grounds: Grounds) -> Note {
    match grounds {
        Grounds::Affordable { .. } => note("Affordable", grounds),
        Grounds::MaxWait { .. } => note("MaxWait", grounds),
        Grounds::Sparing { .. } => note("Sparing", grounds),
        Grounds::Rule => note("Rule", grounds),
    }
}

fn alternative(alternative: &Alternative, sees: impl Fn(&WorkloadId) -> bool) -> Option<Note> {
    let (kind, shown) = match alternative {
        Alternative::OtherModels { .. } => ("OtherModels", true),
        Alternative::Finish { workloads, .. } => ("Finish", workloads.iter().all(sees)),
        Alternative::NextCheckpoint { workload, .. } => ("NextCheckpoint", sees(workload)),
    };
    shown.then(|| note(kind, alternative))
}

fn victim_record(victim: &Victim, fate: &Fate, scope: &Scope) -> VictimRecord {
    VictimRecord {
        workload: victim.workload.clone(),
        project: victim.project.clone(),
        owner: scope
            .includes(&victim.project)
            .then(|| victim.owner.clone()),
        class: victim.class.clone(),
        gpus: victim.gpus,
        cause: victim.cause.to_string(),
        overridden: victim
            .overridden
            .iter()
            .map(|shield| note(shield.name(), shield))
            .collect(),
        state: fate.latest.unwrap_or("Decided").into(),
        stopped: fate.stopped,
        resumed: fate.resumed,
        time_to_resume_seconds: fate.time_to_resume().map(seconds),
        predicted_gpu_seconds: victim.predicted.gpu_seconds(),
        lost_gpu_seconds: fate.lost().map(Cost::gpu_seconds),
    }
}

fn in_words(entry: &Entry, preemptor: &WorkloadId, victims: &[&WorkloadId]) -> String {
    match &entry.step {
        Step::Decided(_) if victims.is_empty() => format!("room is held for {preemptor}"),
        Step::Decided(decision) if decision.grounds == Grounds::Rule => {
            format!(
                "{} will be stopped by a rule of {preemptor}",
                listed(victims)
            )
        }
        Step::Decided(_) => format!("{} will make room for {preemptor}", listed(victims)),
        Step::CheckpointRequested { victim, deadline } => {
            format!("{victim} is asked to save within {}", *deadline - entry.at)
        }
        Step::Saved { victim } => format!("{victim} reported a valid checkpoint"),
        Step::SaveTimedOut { victim } => {
            format!("{victim} reported no valid checkpoint by the deadline")
        }
        Step::Stopping { victim } => format!("{victim} is being stopped"),
        Step::Released { victim, lost } => {
            format!("{victim} has left its room, and lost {lost} of work")
        }
        Step::Spared { victim } => format!("{victim} is not stopped after all"),
        Step::Ended { outcome } => outcome_in_words(*outcome, preemptor),
        Step::VictimResumed { victim, .. } => format!("{victim} runs again"),
        Step::VictimRestored {
            victim,
            step,
            expected: Some(expected),
            lost,
            ..
        } if step != expected => {
            format!(
                "{victim} restored step {step}, not step {expected} that it had reported, losing {lost} more"
            )
        }
        Step::VictimRestored {
            victim,
            step,
            restore_cost,
            ..
        } => {
            format!("{victim} restored step {step}, which took {restore_cost}")
        }
    }
}

fn outcome_in_words(outcome: Outcome, preemptor: &WorkloadId) -> String {
    match outcome {
        Outcome::PreemptorRunning => format!("{preemptor} is running"),
        Outcome::PlacedElsewhere => format!("{preemptor} found other room first"),
        Outcome::PreemptorGone => format!("{preemptor} was deleted, suspended or edited"),
        Outcome::Outranked => format!("work ahead of {preemptor} in line took the room"),
        Outcome::VictimStuck => "a victim did not stop by its deadline".into(),
        Outcome::RoomLost => {
            "a held node went away, or was filled by pods that cede does not schedule".into()
        }
        Outcome::Cleared => "the room is free".into(),
        Outcome::FailedToBind => format!("the pods of {preemptor} did not bind in time"),
    }
}

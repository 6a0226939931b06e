//! From a preemption's entries, in any order, to its record.

use cede_engine::{
    Alternative, Audience, Cost, Decision, Entry, Fate, Grounds, Outcome, Remark, Span, Step, Time,
    Victim, WorkloadId,
};

use super::purpose::Purpose;
use super::{MOVE, fate_name, words};
use crate::{FullRecord, Moment, Note, Record, Scope, VictimFate, VictimLoss, VictimRecord};

/// What identifies a step within its preemption.
pub struct StepKey<'a> {
    /// Orders steps of the same instant.
    rank: u8,
    pub kind: &'static str,
    pub victim: Option<&'a WorkloadId>,
}

/// A move is decided with its preemption, and any other fate is known just before the victim's
/// release.
const fn rank_of(fate: &Fate) -> u8 {
    match fate {
        Fate::Moved { .. } => 0,
        _ => 3,
    }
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

/// A preemption's entries in order, with its decision and the remarks on its victims.
pub struct Story<'a> {
    pub decided: &'a Entry,
    pub decision: &'a Decision,
    entries: Vec<&'a Entry>,
    remarks: &'a [Remark],
}

/// One victim's way from the decision until it runs again, as far as it has come.
#[derive(Default)]
pub struct Course {
    latest: Option<&'static str>,
    pub asked: Option<Time>,
    pub saved: Option<Time>,
    pub timed_out: bool,
    pub spared: bool,
    pub stopped: Option<Time>,
    resumed: Option<Time>,
    /// Its unsaved work and the time that it spent saving, once it has left its room.
    pub released: Option<Cost>,
    pub predicted_restore: Cost,
    pub measured_restore: Option<Cost>,
    /// By restoring an older step than it had reported.
    lost_in_restore: Cost,
}

impl Course {
    pub fn lost(&self) -> Option<Cost> {
        let restore = self.measured_restore.unwrap_or(self.predicted_restore);
        Some(self.released? + restore + self.lost_in_restore)
    }

    fn loss_in_parts(&self) -> VictimLoss {
        let is_assumed = self.resumed.is_some() && self.measured_restore.is_none();
        let restore = self.measured_restore.unwrap_or_default() + self.lost_in_restore;
        let measured = self
            .released
            .map(|released| (released + restore).gpu_seconds());
        // By subtraction, so that the parts add up to the whole after rounding.
        let rest = self
            .lost()
            .zip(measured)
            .map(|(all, measured)| all.gpu_seconds().saturating_sub(measured));
        VictimLoss {
            measured_gpu_seconds: measured,
            assumed_gpu_seconds: rest.filter(|_| is_assumed),
        }
    }

    pub fn time_to_resume(&self) -> Option<Span> {
        Some(self.resumed? - self.stopped?)
    }
}

impl<'a> Story<'a> {
    /// `None` until the decision is among `entries`.
    pub fn of(entries: &'a [Entry], remarks: &'a [Remark]) -> Option<Self> {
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
            remarks,
        })
    }

    pub fn course(&self, victim: &WorkloadId) -> Course {
        let mut course = Course::default();
        for entry in self
            .entries
            .iter()
            .filter(|entry| key(&entry.step).victim == Some(victim))
        {
            course.latest = Some(key(&entry.step).kind);
            match entry.step {
                Step::CheckpointRequested { .. } => course.asked = Some(entry.at),
                Step::Saved { .. } => course.saved = Some(entry.at),
                Step::SaveTimedOut { .. } => course.timed_out = true,
                Step::Spared { .. } => course.spared = true,
                Step::Stopping { .. } => course.stopped = Some(entry.at),
                Step::Released { lost, .. } => {
                    course.stopped.get_or_insert(entry.at);
                    course.released = Some(lost);
                }
                Step::VictimResumed { restore_cost, .. } => {
                    course.resumed = Some(entry.at);
                    course.predicted_restore = restore_cost;
                }
                Step::VictimRestored {
                    restore_cost, lost, ..
                } => {
                    (course.measured_restore, course.lost_in_restore) = (Some(restore_cost), lost);
                }
                Step::Decided(_) | Step::Ended { .. } => {}
            }
        }
        course
    }

    pub fn fates(&self, victim: &WorkloadId) -> impl Iterator<Item = &Fate> {
        let its = self.remarks.iter().filter(move |one| one.victim == *victim);
        its.map(|remark| &remark.fate)
    }

    pub fn cause(&self, victim: &Victim) -> String {
        let mut fates = self.fates(&victim.workload);
        if fates.any(|fate| matches!(fate, Fate::Moved { .. })) {
            MOVE.into()
        } else {
            victim.cause.to_string()
        }
    }

    /// The record as `scope` may see it, if at all. The preemptor's project sees what each victim lost, and a
    /// victim's project nothing of third parties. Neither learns a name of the other.
    pub fn record(&self, scope: &Scope) -> Option<FullRecord> {
        let (decision, audience) = (self.decision, scope.audience());
        let purpose = Purpose::of(decision, audience);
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
        let courses: Vec<Course> = victims
            .iter()
            .map(|victim| self.course(&victim.workload))
            .collect();
        let ending = self.ending();
        let shown: Vec<&WorkloadId> = victims.iter().map(|victim| &victim.workload).collect();
        let record = Record {
            id: self.decided.preemption.clone(),
            decided: self.decided.at,
            preemptor: audience.workload(&decision.preemptor),
            project: audience.project(&decision.project).into(),
            class: decision.class.clone(),
            gpus: decision.gpus,
            nodes: decision.nodes.clone(),
            waited_seconds: seconds(decision.waited),
            grounds: grounds(decision.grounds, &purpose),
            exact: decision.exact,
            alternatives: decision
                .alternatives
                .iter()
                .filter_map(|other| alternative(other, sees, audience))
                .collect(),
            protections: (decision
                .respected
                .iter()
                .filter(|shielded| sees(&shielded.workload)))
            .map(|shielded| note(shielded.by.name(), audience.shielded(shielded)))
            .collect(),
            victims: victims
                .iter()
                .zip(&courses)
                .map(|(victim, course)| victim_record(victim, self.cause(victim), course, audience))
                .collect(),
            predicted_gpu_seconds: victims
                .iter()
                .map(|victim| victim.predicted)
                .sum::<Cost>()
                .gpu_seconds(),
            lost_gpu_seconds: courses
                .iter()
                .filter_map(Course::lost)
                .reduce(|a, b| a + b)
                .map(Cost::gpu_seconds),
            outcome: ending.map(|(_, outcome)| outcome.to_string()),
            ended: ending.map(|(at, _)| at),
            timeline: self.timeline(&shown, &purpose, audience),
        };
        let fates = self
            .remarks_on(audience)
            .map(|remark| self.victim_fate(remark, &purpose));
        Some(FullRecord {
            record,
            fates: fates.collect(),
            purpose: purpose.to_string(),
            is_by_rule: !matches!(purpose, Purpose::Workload(_)),
            losses: courses.iter().map(Course::loss_in_parts).collect(),
        })
    }

    /// A fate may say anything of its victim's project, so only those who see that are told it.
    fn remarks_on(&self, audience: Audience) -> impl Iterator<Item = &Remark> {
        let is_seen = move |id: &WorkloadId| {
            audience.sees_workload(id)
                && self.decision.victims.iter().any(|one| one.workload == *id)
        };
        self.remarks
            .iter()
            .filter(move |remark| is_seen(&remark.victim))
    }

    fn victim_fate(
        &self,
        Remark {
            victim, at, fate, ..
        }: &Remark,
        purpose: &Purpose,
    ) -> VictimFate {
        let (from, to) = match fate {
            Fate::Moved { from, to } => (from.clone(), to.clone()),
            _ => Default::default(),
        };
        VictimFate {
            victim: victim.clone(),
            at: *at,
            kind: fate_name(fate),
            message: words::of_fate(fate, &self.course(victim), purpose),
            from,
            to,
        }
    }

    fn ending(&self) -> Option<(Time, Outcome)> {
        self.entries.iter().find_map(|entry| match entry.step {
            Step::Ended { outcome } => Some((entry.at, outcome)),
            _ => None,
        })
    }

    fn timeline(
        &self,
        shown: &[&WorkloadId],
        purpose: &Purpose,
        audience: Audience,
    ) -> Vec<Moment> {
        let (mut ranked, victims) = (Vec::new(), audience.workloads(shown.iter().copied()));
        for entry in &self.entries {
            let key = key(&entry.step);
            if key.victim.is_none_or(|victim| shown.contains(&victim)) {
                let victim = key.victim.map(|victim| audience.workload(victim));
                let moment = Moment {
                    at: entry.at,
                    step: key.kind.into(),
                    message: words::of_step(
                        entry,
                        purpose,
                        victim.as_ref().map_or(&victims, std::slice::from_ref),
                    ),
                    victim,
                };
                ranked.push((key.rank, moment));
            }
        }
        for remark in self.remarks_on(audience) {
            let moment = Moment {
                at: remark.at,
                step: fate_name(&remark.fate),
                victim: Some(remark.victim.clone()),
                message: words::of_remark(&remark.victim, &remark.fate, purpose),
            };
            ranked.push((rank_of(&remark.fate), moment));
        }
        // The sort is stable, so a remark follows the steps of its rank.
        ranked.sort_by_key(|(rank, moment)| (moment.at, *rank));
        ranked.into_iter().map(|(_, moment)| moment).collect()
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

fn grounds(grounds: Grounds, purpose: &Purpose) -> Note {
    match grounds {
        Grounds::Affordable { .. } => note("Affordable", grounds),
        Grounds::MaxWait { .. } => note("MaxWait", grounds),
        Grounds::Sparing { .. } => note("Sparing", grounds),
        Grounds::Rule => note(
            "Rule",
            purpose
                .grounds()
                .map_or_else(|| grounds.to_string(), Into::into),
        ),
    }
}

fn alternative(
    alternative: &Alternative,
    sees: impl Fn(&WorkloadId) -> bool,
    audience: Audience,
) -> Option<Note> {
    let (kind, shown) = match alternative {
        Alternative::OtherModels { .. } => ("OtherModels", true),
        Alternative::Finish { workloads, .. } => ("Finish", workloads.iter().all(sees)),
        Alternative::NextCheckpoint { workload, .. } => ("NextCheckpoint", sees(workload)),
    };
    shown.then(|| note(kind, audience.alternative(alternative)))
}

fn victim_record(
    victim: &Victim,
    cause: String,
    course: &Course,
    audience: Audience,
) -> VictimRecord {
    VictimRecord {
        workload: audience.workload(&victim.workload),
        project: audience.project(&victim.project).into(),
        owner: audience.sees(&victim.project).then(|| victim.owner.clone()),
        class: victim.class.clone(),
        gpus: victim.gpus,
        cause,
        overridden: victim
            .overridden
            .iter()
            .map(|shield| note(shield.name(), audience.shield(&victim.workload, shield)))
            .collect(),
        state: course.latest.unwrap_or("Decided").into(),
        stopped: course.stopped,
        resumed: course.resumed,
        time_to_resume_seconds: course.time_to_resume().map(seconds),
        predicted_gpu_seconds: victim.predicted.gpu_seconds(),
        lost_gpu_seconds: course.lost().map(Cost::gpu_seconds),
    }
}

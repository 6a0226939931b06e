//! What `/metrics` exports: counts since this process started, and the engine's state at the
//! scrape.

mod gauges;

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use cede_engine::{
    Action, Cost, Entry, Fate, Notice, Plan, Remark, Shield, Step, WithdrawnRun, WorkloadId,
};
use cede_history::{MOVE, fate_name};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub use self::gauges::Snapshot;
use crate::chronicle::on_the_record;

type Labels = Vec<(&'static str, String)>;
type Counts = Family<Labels, Counter>;

/// The encoder writes values as they are, so they are escaped here.
fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs
        .map(|(key, value)| {
            (
                key,
                value
                    .replace('\\', r"\\")
                    .replace('"', "\\\"")
                    .replace('\n', r"\n"),
            )
        })
        .into()
}

fn project_of(workload: &WorkloadId) -> &str {
    workload.parts().map_or("", |(project, ..)| project)
}

#[derive(Debug)]
pub struct Metrics {
    plan_seconds: Histogram,
    starts: Counts,
    victims: Counts,
    fates: Counts,
    preemptions: Counts,
    protections: Counts,
    saves: Counts,
    lost: Family<Labels, Counter<f64, AtomicU64>>,
    withdrawals: Counts,
    withdrawn_lost: Family<Labels, Counter<f64, AtomicU64>>,
    pub history_dropped: Counter,
    pub history_failing: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        Self {
            plan_seconds: Histogram::new(exponential_buckets(0.000_25, 4.0, 9)),
            starts: Counts::default(),
            victims: Counts::default(),
            fates: Counts::default(),
            preemptions: Counts::default(),
            protections: Counts::default(),
            saves: Counts::default(),
            lost: Family::default(),
            withdrawals: Counts::default(),
            withdrawn_lost: Family::default(),
            history_dropped: Counter::default(),
            history_failing: Gauge::default(),
        }
    }

    pub fn count(
        &self,
        plan: &Plan,
        withdrawn: &[WithdrawnRun],
        remarks: &[Remark],
        took: Duration,
    ) {
        self.plan_seconds.observe(took.as_secs_f64());
        for action in plan
            .actions
            .iter()
            .filter(|action| matches!(action, Action::Start { .. }))
        {
            self.starts
                .get_or_create(&labels([("project", project_of(action.workload()))]))
                .inc();
        }
        for notice in &plan.notices {
            if let Notice::Protected { shielded, .. } = notice {
                self.count_protection(&shielded.by, "delayed");
            }
        }
        let remarks = on_the_record(remarks, plan);
        for entry in &plan.timeline {
            self.count_step(entry, &remarks);
        }
        for Remark { victim, fate, .. } in remarks {
            let labels = labels([("project", project_of(victim)), ("fate", &fate_name(fate))]);
            self.fates.get_or_create(&labels).inc();
        }
        for run in withdrawn {
            let labels = labels([("project", &run.project), ("cause", run.cause.name())]);
            self.withdrawals.get_or_create(&labels).inc();
            self.withdrawn_lost
                .get_or_create(&labels)
                .inc_by(run.lost.0 as f64 / 1000.0);
        }
    }

    fn count_step(&self, entry: &Entry, remarks: &[&Remark]) {
        let is_moved = |victim: &WorkloadId| {
            remarks.iter().any(|remark| {
                (&remark.preemption, &remark.victim) == (&entry.preemption, victim)
                    && matches!(remark.fate, Fate::Moved { .. })
            })
        };
        let lose = |victim: &WorkloadId, cost: Cost| {
            self.lost
                .get_or_create(&labels([("project", project_of(victim))]))
                .inc_by(cost.0 as f64 / 1000.0);
        };
        match &entry.step {
            Step::Decided(decision) => {
                decision
                    .respected
                    .iter()
                    .for_each(|shielded| self.count_protection(&shielded.by, "spared"));
                for victim in &decision.victims {
                    let cause = if is_moved(&victim.workload) {
                        MOVE.into()
                    } else {
                        victim.cause.to_string()
                    };
                    self.victims
                        .get_or_create(&labels([("project", &victim.project), ("cause", &cause)]))
                        .inc();
                    victim
                        .overridden
                        .iter()
                        .for_each(|shield| self.count_protection(shield, "overridden"));
                }
            }
            Step::Saved { .. } => {
                _ = self
                    .saves
                    .get_or_create(&labels([("result", "saved")]))
                    .inc()
            }
            Step::SaveTimedOut { .. } => {
                _ = self
                    .saves
                    .get_or_create(&labels([("result", "timed_out")]))
                    .inc()
            }
            Step::Released { victim, lost } | Step::VictimRestored { victim, lost, .. } => {
                lose(victim, *lost)
            }
            Step::Ended { outcome } => {
                self.preemptions
                    .get_or_create(&labels([("outcome", &outcome.to_string())]))
                    .inc();
            }
            _ => {}
        }
    }

    fn count_protection(&self, shield: &Shield, effect: &str) {
        self.protections
            .get_or_create(&labels([("protection", shield.name()), ("effect", effect)]))
            .inc();
    }

    /// In the OpenMetrics text format. `snapshot` is `None` unless this process is scheduling.
    pub fn render(&self, snapshot: Option<Snapshot>) -> String {
        let mut registry = Registry::with_prefix("cede");
        let scheduling: Gauge = Gauge::default();
        scheduling.set(snapshot.is_some().into());
        registry.register(
            "scheduling",
            "1 while this process is the one that schedules",
            scheduling,
        );
        registry.register(
            "plan_seconds",
            "Time to take in events and plan",
            self.plan_seconds.clone(),
        );
        registry.register(
            "starts",
            "Workloads started or resumed",
            self.starts.clone(),
        );
        registry.register(
            "victims",
            "Workloads chosen as victims",
            self.victims.clone(),
        );
        registry.register(
            "victim_fates",
            "Victims chosen to be moved, and those that saved on SIGTERM, were frozen or could not be",
            self.fates.clone(),
        );
        registry.register(
            "preemptions",
            "Preemptions that have ended",
            self.preemptions.clone(),
        );
        registry.register(
            "protections",
            "Decisions that a protection changed",
            self.protections.clone(),
        );
        registry.register(
            "checkpoint_requests",
            "Requests to save that have ended",
            self.saves.clone(),
        );
        registry.register(
            "lost_gpu_seconds",
            "Victims' unsaved work and time spent saving",
            self.lost.clone(),
        );
        registry.register(
            "withdrawals",
            "Runs moved off a drained, lost or faulty node",
            self.withdrawals.clone(),
        );
        registry.register(
            "withdrawn_gpu_seconds",
            "The work that those runs lost",
            self.withdrawn_lost.clone(),
        );
        registry.register(
            "history_dropped",
            "Records lost to a full backlog",
            self.history_dropped.clone(),
        );
        registry.register(
            "history_failing",
            "1 while the history cannot be written",
            self.history_failing.clone(),
        );
        if let Some(snapshot) = &snapshot {
            snapshot.register(&mut registry);
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = encode(&mut text, &registry);
        text
    }
}

#[cfg(test)]
mod tests {
    use cede_engine::{Cause, Decision, Grounds, PreemptionId, Span, Time, Victim};

    use super::*;

    #[test]
    fn a_moved_victim_counts_as_a_move_and_not_under_the_engines_cause() {
        let victim = |name: &str| Victim {
            workload: name.into(),
            project: "a".into(),
            owner: "ada".into(),
            class: "low".into(),
            gpus: 1,
            cause: Cause::Quota,
            predicted: Cost::ZERO,
            overridden: Vec::new(),
        };
        let decision = Decision {
            preemptor: "b/job/gang".into(),
            project: "b".into(),
            class: "high".into(),
            gpus: 8,
            nodes: vec!["n1".into()],
            waited: Span::ZERO,
            victims: vec![victim("a/job/moved"), victim("a/job/stopped")],
            grounds: Grounds::Rule,
            alternatives: Vec::new(),
            respected: Vec::new(),
            exact: true,
        };
        let entry = Entry {
            preemption: PreemptionId("p".into()),
            at: Time(0),
            step: Step::Decided(Box::new(decision)),
        };
        let plan = Plan {
            timeline: vec![entry],
            ..Plan::default()
        };
        let remarks = [("p", "a/job/moved"), ("unheard", "a/job/stopped")].map(|(id, victim)| {
            let (from, to) = (vec!["n1".into()], vec!["n2".into()]);
            Remark::new(
                PreemptionId(id.into()),
                Time(0),
                victim.into(),
                Fate::Moved { from, to },
            )
        });
        let metrics = Metrics::new();
        metrics.count(&plan, &[], &remarks, Duration::ZERO);
        let text = metrics.render(None);
        for line in [
            r#"cede_victims_total{project="a",cause="Move"} 1"#,
            r#"cede_victims_total{project="a",cause="Quota"} 1"#,
            r#"cede_victim_fates_total{project="a",fate="Moved"} 1"#,
        ] {
            assert!(
                text.lines().any(|one| one == line),
                "{line} is not in:\n{text}"
            );
        }
    }
}

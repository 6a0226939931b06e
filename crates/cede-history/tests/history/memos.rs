//! What the tests store. Times are in seconds.

use cede_engine::{
    Cause, Cost, Decision, Entry, Fate, Grounds, PreemptionId, Remark, Span, Step, Time, Victim,
    WorkloadId,
};
use cede_history::{AuditAction, AuditEntry, EndedJob, JobEnding, Memo, PastJob};

pub const ALWAYS: (Time, Time) = (Time(0), Time::from_secs(86_400));

fn project_of(workload: &str) -> String {
    workload.split('/').next().unwrap().into()
}

pub fn step(preemption: &str, at: i64, step: Step) -> Memo {
    Memo::Step(Entry {
        preemption: PreemptionId(preemption.into()),
        at: Time::from_secs(at),
        step,
    })
}

pub fn remark(preemption: &str, at: i64, victim: &str, fate: Fate) -> Memo {
    let id = PreemptionId(preemption.into());
    Memo::Remark(Remark::new(id, Time::from_secs(at), victim.into(), fate))
}

/// The victim is stopped and leaves its room at once, having lost so many GPU-seconds.
pub fn stopped(preemption: &str, at: i64, victim: &str, lost: u64) -> [Memo; 2] {
    let (victim, lost) = (WorkloadId::from(victim), Cost::from_gpu_seconds(lost));
    let stopping = Step::Stopping {
        victim: victim.clone(),
    };
    [stopping, Step::Released { victim, lost }].map(|one| step(preemption, at, one))
}

/// Each victim is predicted to lose 100 GPU-seconds.
pub fn decided(preemption: &str, at: i64, preemptor: &str, victims: &[&str]) -> Memo {
    let victim = |workload: &&str| Victim {
        workload: (*workload).into(),
        project: project_of(workload),
        owner: "ada".into(),
        class: "low".into(),
        gpus: 1,
        cause: if project_of(workload) == project_of(preemptor) {
            Cause::Priority
        } else {
            Cause::Quota
        },
        predicted: Cost::from_gpu_seconds(100),
        overridden: Vec::new(),
    };
    let decision = Decision {
        preemptor: preemptor.into(),
        project: project_of(preemptor),
        class: "high".into(),
        gpus: 8,
        nodes: vec!["n1".into()],
        waited: Span::minutes(15),
        victims: victims.iter().map(victim).collect(),
        grounds: Grounds::Rule,
        alternatives: Vec::new(),
        respected: Vec::new(),
        exact: true,
    };
    step(preemption, at, Step::Decided(Box::new(decision)))
}

pub fn past_job(name: &str, ended: i64) -> PastJob {
    PastJob {
        name: WorkloadId::from(name),
        project: project_of(name),
        owner: "ada".into(),
        submit_time: Time(0),
        ended: Time::from_secs(ended),
        duration: 1.5,
        gpus: 2,
        priority: "low".into(),
        priority_value: Some(-100),
        preemptible: true,
        interruptions: 0,
        checkpoint_interval: None,
        checkpoint_time: None,
        restore_time: None,
        expected_runtime: None,
    }
}

pub fn job(name: &str, ended: i64) -> Memo {
    Memo::Job(EndedJob::new(past_job(name, ended), JobEnding::Succeeded))
}

pub fn audit(id: &str, at: i64, user: &str) -> Memo {
    Memo::Audit(AuditEntry {
        id: id.into(),
        at: Time::from_secs(at),
        user: user.into(),
        action: AuditAction::Create,
        kind: "Project".into(),
        name: "vision".into(),
        project: Some("vision".into()),
        changes: Vec::new(),
        workload: None,
        risk: None,
    })
}

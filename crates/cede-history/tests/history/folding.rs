//! From stored steps to records and totals.

use cede_engine::{Cost, Outcome, PreemptionId, Step, Time};
use cede_history::{Filter, History, JobEnding, Memo, NEVER_RESUMED, ProjectReport, Record, Scope};

use crate::databases::Database;
use crate::memos::{ALWAYS, decided, step};

on_both_databases!(
    steps_fold_into_a_record_and_totals,
    steps_may_come_in_any_order_and_twice,
    a_victims_project_sees_nothing_of_other_victims,
    usage_is_the_mean_of_each_step,
);

const RESUMES: &str = "speech/job/resumes";
const DELETED: &str = "text/job/deleted";

/// One victim saves, stops and runs again. The other is deleted after its stop.
fn preemption(id: &str) -> Vec<Memo> {
    let cost = Cost::from_gpu_seconds;
    let victim = || RESUMES.into();
    let requested = Step::CheckpointRequested {
        victim: victim(),
        deadline: Time::from_secs(160),
    };
    let released = |victim: &str, lost| Step::Released {
        victim: victim.into(),
        lost: cost(lost),
    };
    let ended = Step::Ended {
        outcome: Outcome::PreemptorRunning,
    };
    let resumed = Step::VictimResumed {
        victim: victim(),
        restore_cost: cost(60),
    };
    let restored = Step::VictimRestored {
        victim: victim(),
        step: 9,
        expected: Some(10),
        restore_cost: cost(40),
        lost: cost(5),
    };
    vec![
        decided(id, 100, "vision/job/urgent", &[RESUMES, DELETED]),
        step(id, 100, requested),
        step(id, 120, Step::Saved { victim: victim() }),
        step(id, 120, Step::Stopping { victim: victim() }),
        step(id, 125, released(DELETED, 700)),
        step(id, 130, released(RESUMES, 20)),
        step(id, 130, ended),
        Memo::NeverResumed {
            preemption: PreemptionId(id.into()),
            victim: DELETED.into(),
            ended: Time::from_secs(300),
            ending: JobEnding::DeletedWhilePreempted,
        },
        step(id, 420, resumed),
        step(id, 460, restored),
    ]
}

async fn record(history: &History, id: &str, scope: &Scope) -> Option<Record> {
    let id = PreemptionId(id.into());
    history.preemption(&id, scope).await.unwrap()
}

async fn totals(history: &History, project: &str) -> ProjectReport {
    let scope = Scope::only(project);
    let report = history.report(ALWAYS.0, ALWAYS.1, &scope).await.unwrap();
    let [totals] = report.projects.try_into().unwrap();
    totals
}

async fn steps_fold_into_a_record_and_totals(database: &Database) {
    let (history, memos) = (database.open().await, preemption("p"));
    history.store(&memos[..2]).await.unwrap();
    let early = record(&history, "p", &Scope::All).await.unwrap();
    assert_eq!((early.outcome, early.lost_gpu_seconds), (None, None));
    assert_eq!(early.victims[0].state, "CheckpointRequested");
    assert_eq!(early.victims[1].state, "Decided");

    history.store(&memos[2..9]).await.unwrap();
    // Until the victim reports its restore, the predicted one counts.
    assert_eq!(totals(&history, "speech").await.lost_gpu_seconds, 20 + 60);

    history.store(&memos[9..]).await.unwrap();
    let whole = record(&history, "p", &Scope::All).await.unwrap();
    let steps = Vec::from_iter(whole.timeline.iter().map(|moment| moment.step.as_str()));
    assert_eq!(
        steps.join(" "),
        "Decided CheckpointRequested Saved Stopping Released Released Ended NeverResumed \
         VictimResumed VictimRestored"
    );
    assert_eq!(whole.outcome.as_deref(), Some("PreemptorRunning"));
    assert_eq!(whole.predicted_gpu_seconds, 200);
    assert_eq!(whole.lost_gpu_seconds, Some(20 + 40 + 5 + 700));
    assert_eq!(whole.victims[0].time_to_resume_seconds, Some(300.0));
    assert_eq!(whole.victims[1].stopped, Some(Time::from_secs(125)));
    assert_eq!(whole.victims[1].state, NEVER_RESUMED);
    let expected = ProjectReport {
        project: "speech".into(),
        interruptions: 1,
        interruptions_per_day: 1.0,
        workloads_interrupted: 1,
        most_interruptions: 1,
        predicted_gpu_seconds: 100,
        lost_gpu_seconds: 20 + 40 + 5,
        resumed: 1,
        mean_time_to_resume_seconds: Some(300.0),
        max_time_to_resume_seconds: Some(300.0),
        preemptions_caused: 0,
    };
    assert_eq!(totals(&history, "speech").await, expected);
    let never_resumed = totals(&history, "text").await;
    assert_eq!(never_resumed.mean_time_to_resume_seconds, None);
    assert_eq!(totals(&history, "vision").await.preemptions_caused, 1);
}

async fn steps_may_come_in_any_order_and_twice(database: &Database) {
    let history = database.open().await;
    history.store(&preemption("forwards")).await.unwrap();
    let forwards = record(&history, "forwards", &Scope::All).await.unwrap();
    for memo in preemption("backwards").into_iter().rev() {
        // The decision comes last, and there is no record without it.
        assert_eq!(record(&history, "backwards", &Scope::All).await, None);
        history.store(&[memo]).await.unwrap();
    }
    history.store(&preemption("backwards")).await.unwrap();
    let changed = decided("backwards", 999, "other/job/other", &[]);
    history.store(&[changed]).await.unwrap();

    let backwards = record(&history, "backwards", &Scope::All).await.unwrap();
    let id = backwards.id.clone();
    assert_eq!(backwards, Record { id, ..forwards });
    let speech = totals(&history, "speech").await;
    assert_eq!((speech.interruptions, speech.workloads_interrupted), (2, 1));
    assert_eq!(speech.lost_gpu_seconds, 2 * (20 + 40 + 5));
}

async fn a_victims_project_sees_nothing_of_other_victims(database: &Database) {
    let history = database.open().await;
    history.store(&preemption("p")).await.unwrap();

    let speech = Scope::only("speech");
    let seen = record(&history, "p", &speech).await.unwrap();
    assert_eq!(seen.lost_gpu_seconds, Some(20 + 40 + 5));
    assert_eq!(seen.victims[0].owner.as_deref(), Some("ada"));
    assert!(!format!("{seen:?}").contains(DELETED), "{seen:?}");
    let other_victim = Filter {
        workload: Some(DELETED.into()),
        ..Filter::default()
    };
    for (scope, count) in [(&speech, 0), (&Scope::All, 1)] {
        let found = history.preemptions(&other_victim, scope, 9).await.unwrap();
        assert_eq!(found.items.len(), count);
    }

    let preemptors = record(&history, "p", &Scope::only("vision")).await.unwrap();
    for (seen, other) in [
        (&seen, "vision"),
        (&preemptors, "speech"),
        (&preemptors, "text"),
    ] {
        assert!(!format!("{seen:?}").contains(other), "{seen:?}");
    }
    let owners = Vec::from_iter(preemptors.victims.into_iter().map(|victim| victim.owner));
    assert_eq!(owners, [None, None]);
    assert_eq!(record(&history, "p", &Scope::only("audio")).await, None);
}

async fn usage_is_the_mean_of_each_step(database: &Database) {
    let history = database.open().await;
    let levels = [(50, 8), (150, 4), (175, 0), (300, 2)].map(|(since, gpus)| Memo::Usage {
        project: "vision".into(),
        since: Time::from_secs(since),
        gpus,
    });
    for _ in 0..2 {
        history.store(&levels).await.unwrap();
        let (since, until) = (Time::from_secs(100), Time::from_secs(400));
        let usage = history.usage(since, until, 3, &Scope::All).await.unwrap();
        assert_eq!(usage.projects[0].gpus, [5.0, 0.0, 2.0]);
        assert_eq!(usage.projects[0].gpu_seconds, 700);
    }
}

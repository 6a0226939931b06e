//! What became of victims beyond being stopped, in records, filters, totals and past Jobs.

use cede_engine::{Cause, Fate, PreemptionId, Step, Time};
use cede_history::{EndedJob, Filter, FullRecord, History, JobEnding, Memo, PastJob, Scope};
use serde_json::json;

use crate::databases::Database;
use crate::memos::{ALWAYS, decided, past_job, remark, step, stopped};

on_both_databases!(
    fates_are_in_the_record_whatever_the_order_and_however_often_they_come,
    a_move_is_found_and_counted_as_a_move_and_not_under_the_engines_cause,
    a_move_counts_only_once_its_victim_is_stopped,
    a_remark_without_a_record_or_a_victim_shows_nowhere,
    a_past_job_has_its_own_fates_and_not_its_namesakes,
);

const URGENT: &str = "vision/job/urgent";
const MOVED: &str = "speech/job/moved";
const LARGE: &str = "vision/job/large";

fn moved() -> Fate {
    Fate::Moved {
        from: vec!["n1".into()],
        to: vec!["n2".into(), "n3".into()],
    }
}

/// One victim is moved and saves on SIGTERM. The other could not be frozen.
fn preemption(id: &str, at: i64) -> Vec<Memo> {
    let why = "host memory is short\0".into();
    let mut memos = vec![
        decided(id, at, URGENT, &[MOVED, LARGE]),
        remark(id, at, MOVED, moved()),
        remark(id, at + 10, MOVED, Fate::SavedOnSigterm),
        remark(id, at + 20, LARGE, Fate::NotFrozen { why }),
    ];
    memos.extend(stopped(id, at + 10, MOVED, 10));
    memos.extend(stopped(id, at + 20, LARGE, 500));
    memos
}

async fn record(history: &History, id: &str, scope: &Scope) -> Option<FullRecord> {
    let id = PreemptionId(id.into());
    history.full_record(&id, scope).await.unwrap()
}

async fn moves(history: &History, scope: &Scope) -> serde_json::Value {
    let report = history.full_report(ALWAYS.0, ALWAYS.1, ALWAYS.1, scope);
    json!(report.await.unwrap().moves)
}

async fn fates_are_in_the_record_whatever_the_order_and_however_often_they_come(
    database: &Database,
) {
    let history = database.open().await;
    history.store(&preemption("forwards", 100)).await.unwrap();
    for memo in preemption("backwards", 100).into_iter().rev() {
        history.store(&[memo.clone(), memo]).await.unwrap();
    }
    for id in ["forwards", "backwards"] {
        let full = record(&history, id, &Scope::All).await.unwrap();
        let expected = json!([
            {"victim": MOVED, "at": "1970-01-01T00:01:40Z", "kind": "Moved", "from": ["n1"], "to": ["n2", "n3"],
             "message": "moved from n1 to n2 and n3 to make room for vision/job/urgent"},
            {"victim": MOVED, "at": "1970-01-01T00:01:50Z", "kind": "SavedOnSigterm", "message": "saved on SIGTERM"},
            {"victim": LARGE, "at": "1970-01-01T00:02:00Z", "kind": "NotFrozen",
             "message": "not frozen, because host memory is short\0"},
        ]);
        assert_eq!(json!(full)["fates"], expected);
        let steps = Vec::from_iter(full.record.timeline.iter().map(|one| one.step.as_str()));
        assert_eq!(
            steps.join(" "),
            "Decided Moved Stopping SavedOnSigterm Released Stopping NotFrozen Released"
        );
        let causes = Vec::from_iter(full.record.victims.iter().map(|one| one.cause.as_str()));
        assert_eq!(causes, ["Move", "Priority"]);
    }
    let seen = record(&history, "forwards", &Scope::only("speech"))
        .await
        .unwrap();
    assert_eq!(seen.fates.len(), 2);
    assert!(!format!("{seen:?}").contains(LARGE), "{seen:?}");
}

async fn a_move_is_found_and_counted_as_a_move_and_not_under_the_engines_cause(
    database: &Database,
) {
    let history = database.open().await;
    history.store(&preemption("moves", 100)).await.unwrap();
    history
        .store(&[decided("reclaims", 200, URGENT, &[MOVED])])
        .await
        .unwrap();
    history
        .store(&stopped("reclaims", 200, MOVED, 900))
        .await
        .unwrap();

    let ids = |items: Vec<FullRecord>| Vec::from_iter(items.into_iter().map(|one| one.record.id.0));
    let (any, quota) = (
        Filter::default(),
        Filter {
            cause: Some(Cause::Quota),
            ..Filter::default()
        },
    );
    let reclaims = history.full_records(&quota, &Scope::All, 9).await.unwrap();
    assert_eq!(ids(reclaims.items), ["reclaims"]);
    let found = history
        .records_of_moves(&any, &Scope::only("speech"), 9)
        .await
        .unwrap();
    assert_eq!(ids(found.items), ["moves"]);
    assert_eq!(
        moves(&history, &Scope::All).await,
        json!([{"project": "speech", "moves": 1, "lost_gpu_seconds": 10}])
    );
    assert_eq!(moves(&history, &Scope::only("vision")).await, json!([]));
}

async fn a_move_counts_only_once_its_victim_is_stopped(database: &Database) {
    let history = database.open().await;
    let message = async || {
        record(&history, "p", &Scope::All)
            .await
            .unwrap()
            .fates
            .remove(0)
            .message
    };
    history.store(&preemption("p", 100)[..2]).await.unwrap();
    let planned = "to be moved from n1 to n2 and n3 to make room for vision/job/urgent";
    assert_eq!(message().await, planned);
    let spared = step(
        "p",
        105,
        Step::Spared {
            victim: MOVED.into(),
        },
    );
    history.store(&[spared]).await.unwrap();
    assert_eq!(message().await, format!("{planned}, but spared"));
    assert_eq!(moves(&history, &Scope::All).await, json!([]));
}

async fn a_remark_without_a_record_or_a_victim_shows_nowhere(database: &Database) {
    let history = database.open().await;
    let memos = [
        remark("unheard", 100, MOVED, moved()),
        decided("p", 100, URGENT, &[LARGE]),
        remark("p", 100, MOVED, moved()),
    ];
    history.store(&memos).await.unwrap();
    assert_eq!(record(&history, "unheard", &Scope::All).await, None);
    let full = record(&history, "p", &Scope::All).await.unwrap();
    assert_eq!((full.fates, full.record.timeline.len()), (vec![], 1));
}

async fn a_past_job_has_its_own_fates_and_not_its_namesakes(database: &Database) {
    let history = database.open().await;
    for (id, at) in [("first", 100), ("second", 200), ("third", 400)] {
        history.store(&preemption(id, at)).await.unwrap();
    }
    let jobs = [(0, 300, 2), (300, 500, 1)].map(|(submitted, ended, interruptions)| {
        let job = PastJob {
            submit_time: Time::from_secs(submitted),
            interruptions,
            ..past_job(MOVED, ended)
        };
        Memo::Job(EndedJob::new(job, JobEnding::Succeeded))
    });
    history.store(&jobs).await.unwrap();
    let found = history
        .ended_jobs(ALWAYS, None, &Scope::All, 9)
        .await
        .unwrap();
    assert_eq!(
        json!(Vec::from_iter(found.items.into_iter().map(|job| job.fates))),
        json!([{"Moved": 1, "SavedOnSigterm": 1}, {"Moved": 2, "SavedOnSigterm": 2}])
    );
}

//! Which Jobs of a burst pass the webhook unsuspended.

use cede_engine::{Span, Time, WorkloadId};
use serde_json::{Value, json};

use super::{cluster_of, job, object};
use crate::translate::{Admitted, Answer, Cluster, Key};

const NOW: Time = Time(1_000_000);

fn plain(name: &str) -> Value {
    job(name, 1, &json!({}))
}

fn has_shortcut(cluster: &mut Cluster, job: &Value) -> bool {
    cluster.gives_shortcut(job, "a", NOW)
}

/// Takes a Job from the webhook to its start, after which the engine has `room` for more.
fn start(cluster: &mut Cluster, name: &str, is_admitted: bool, room: u32) -> bool {
    let job = plain(name);
    let had_shortcut = has_shortcut(cluster, &job);
    cluster.apply(&job).unwrap();
    let trial = cluster.trial(&Key::of(&job)).unwrap();
    let answer = match Admitted::read(&trial.pods[0]).filter(|_| is_admitted) {
        Some(pod) => Answer::Admitted(pod),
        None => Answer::Unknown,
    };
    cluster.take_answers(&trial.root, trial.fingerprint, vec![answer]);
    cluster.take_changes();
    cluster.note_first_start(&WorkloadId::new("a", "job", name), NOW, |_| room);
    had_shortcut
}

fn in_a_burst(objects: &[Value], room: u32) -> Cluster {
    let mut cluster = cluster_of(true, objects);
    for number in 0..8 {
        assert!(!start(&mut cluster, &format!("j{number}"), true, room));
    }
    cluster
}

#[test]
fn as_many_get_a_shortcut_as_the_engine_has_room_for() {
    let cluster = &mut in_a_burst(&[], 2);
    let given = ["x", "y", "z"].map(|name| has_shortcut(cluster, &plain(name)));
    assert_eq!(given, [true, true, false]);
}

#[test]
fn a_job_may_differ_from_its_burst_only_in_what_takes_no_room() {
    let cluster = &mut in_a_burst(&[], 100);
    let annotated = |key: &str, value: &str| json!({"metadata": {"annotations": {key: value}}});
    let controller = json!([{"apiVersion": "batch/v1", "kind": "CronJob", "name": "c", "uid": "c", "controller": true}]);
    for (change, expected) in [
        (json!({"metadata": {"labels": {"rate": "0.1"}}}), true),
        (json!({"spec": {"parallelism": 2}}), false),
        (json!({"spec": {"activeDeadlineSeconds": 60}}), false),
        (
            json!({"spec": {"template": {"spec": {"nodeSelector": {"zone": "1"}}}}}),
            false,
        ),
        (json!({"metadata": {"ownerReferences": controller}}), false),
        (annotated(cede_api::keys::OWNER_SUSPENDED, "true"), false),
        (annotated(cede_api::keys::SUBMITTED_BY, "other"), false),
        (annotated(cede_api::keys::TOPOLOGY, "rack"), false),
    ] {
        let mut job = plain("x");
        json_patch::merge(&mut job, &change);
        assert_eq!(has_shortcut(cluster, &job), expected, "{change}");
    }
    assert!(!cluster.gives_shortcut(&plain("x"), "b", NOW));
}

#[test]
fn a_burst_ends_with_a_pause_or_with_pods_that_were_not_admitted() {
    let later = NOW + Span::secs(2);
    assert!(!in_a_burst(&[], 100).gives_shortcut(&plain("x"), "a", later));
    let cluster = &mut in_a_burst(&[], 100);
    assert!(start(cluster, "x", false, 100));
    assert!(!has_shortcut(cluster, &plain("y")));
}

#[test]
fn nobody_gets_a_shortcut_under_a_resource_quota() {
    let quota = object(
        "v1",
        "ResourceQuota",
        "q",
        &json!({"spec": {"hard": {"pods": "100"}}}),
    );
    assert!(!has_shortcut(&mut in_a_burst(&[quota], 100), &plain("x")));
}

//! Manifests written for Kueue.

use serde_json::{Value, json};

use super::{World, merged, pod};
use crate::assert_has;
use crate::convert::{EVERY_FIELD, convert};
use crate::harness::{Job, Node, Pods, text, wait_until, wait_until_eq};

const GROUP: &str = "kueue.x-k8s.io/pod-group-name";

fn member(name: &str, gpus: u32, size: u32) -> Value {
    let labels = json!({GROUP: "trio", "kueue.x-k8s.io/priority-class": "low"});
    let annotations = json!({"kueue.x-k8s.io/pod-group-total-count": size.to_string()});
    merged(
        pod(&format!("a/{name}"), gpus),
        json!({"metadata": {"labels": labels, "annotations": annotations}}),
    )
}

fn await_running(world: &World, pods: usize) {
    wait_until_eq("the group's running pods", pods, || {
        world.running(&Pods::labelled(GROUP, "trio")).len()
    });
}

#[test]
fn a_pod_group_starts_stops_and_resumes_whole_and_holds_only_what_it_will_still_run() {
    let mut world = World::new(&[3], &[("a", 4)]);
    let id = "a/podgroup/trio";
    let unsized_member = merged(
        member("x", 1, 3),
        json!({"metadata": {"annotations": null}}),
    );
    assert_has(
        &world.admin().apply(unsized_member).failure(),
        "pod-group-total-count",
    );
    world.create(member("driver", 2, 3));
    world.create(member("first", 1, 3));
    wait_until("it waits for the third", || {
        text(&world.ticket(id)["message"]).contains("only 2 of the 3 pods")
    });
    world.create(member("second", 1, 3));
    world.await_reason(id, "NeverFits");
    assert!(
        world
            .pods(&Pods::all())
            .iter()
            .all(|pod| pod["spec"]["schedulingGates"].is_array())
    );
    world.add_node(Node::new("n2").gpus(1));
    await_running(&world, 3);

    world.kubelets.exit(Pods::named("a/driver"), 0);
    world.await_usage("a", 2);
    world.delete("pod", "a/driver");
    world.run([Job::new("a/urgent").gpus(3).priority("high")]);
    world.await_phase(id, "Suspended");
    world.server.restart();
    assert_eq!(world.ticket(id)["gpus"], 2);
    world.finish_job("a/urgent");
    await_running(&world, 2);

    world.cede(&["suspend", id]).success();
    world.await_reason(id, "SuspendedByOwner");
    wait_until_eq("its gated pods", 2, || {
        world.pods(&Pods::labelled(GROUP, "trio")).len()
    });
    world.cede(&["resume", id]).success();
    await_running(&world, 2);
    world.kubelets.exit(Pods::labelled(GROUP, "trio"), 0);
    wait_until("its Ticket is gone", || world.ticket(id).is_null());
}

#[test]
fn a_key_of_kueues_that_does_not_count_is_warned_of() {
    let world = World::new(&[1], &[("a", 1)]);
    let job = |id| {
        Job::new(id)
            .gpus(1)
            .pods(2)
            .label("kueue.x-k8s.io/queue-name", "q")
            .annotation("kueue.x-k8s.io/job-min-parallelism", "1")
    };
    let applied = world
        .admin()
        .apply(job("a/timed").label("kueue.x-k8s.io/max-exec-time-seconds", "60"));
    assert_has(
        &applied.stderr,
        "ignores Kueue's kueue.x-k8s.io/max-exec-time-seconds",
    );
    assert_has(
        &world.await_event("a/timed", "KeyIgnored"),
        "max-exec-time-seconds",
    );
    world.await_phase("a/job/timed", "Running");
    assert_eq!(world.admin().apply(job("a/plain")).stderr, "");
}

#[test]
fn converted_queues_take_over_a_job_that_runs_and_one_that_kueue_kept_waiting() {
    let world = World::new(&[2], &[]);
    world.add_namespace("vision");
    let job = |id| {
        Job::new(id)
            .gpus(1)
            .label("kueue.x-k8s.io/queue-name", "main")
    };
    world.create(job("vision/admitted"));
    world.create(
        job("vision/pending")
            .priority("urgent")
            .spec(json!({"suspend": true})),
    );
    world.wait_for_running_jobs(&["vision/admitted"]);
    let uids = || {
        let pods = world.pods(&Pods::labelled("job-name", "admitted"));
        Value::from_iter(pods.iter().map(|pod| pod["metadata"]["uid"].clone()))
    };
    let before = uids();

    world.apply(convert(EVERY_FIELD).success());
    world.wait_for_running_jobs(&["vision/admitted", "vision/pending"]);
    world.await_phase("vision/job/admitted", "Running");
    assert_eq!(uids(), before);
}

//! No borrower keeps its GPUs by the way that it is written or deleted.

use serde_json::json;

use super::{World, budget, merged, pod, service};
use crate::assert_has;
use crate::harness::{Job, Node, Pods, Stop, text, wait_until, wait_until_eq};

#[test]
fn pods_that_outlive_their_owners_deletion_keep_their_class_and_are_reclaimed() {
    let world = World::new(&[3], &[("a", 0), ("b", 3)]);
    let kept = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    world.create(merged(
        service("Deployment", "a/web", 1, "low"),
        kept.clone(),
    ));
    world.run([
        Job::new("a/kept").gpus(1).priority("low").merge(kept),
        Job::new("a/orphaning").gpus(1).priority("low"),
    ]);
    world.await_phase("a/deployment/web#0", "Running");
    let orphan = format!(
        "a/pod/{}",
        text(&world.running(&Pods::of_job("a/orphaning"))[0]["metadata"]["name"])
    );
    world.delete("deployment", "a/web");
    world.delete("job", "a/kept");
    world.kubectl(&["delete", "job", "-n", "a", "orphaning", "--cascade=orphan"]);
    world.await_phase(&orphan, "Running");
    assert_eq!(world.ticket(&orphan)["priority"], "low");

    world.run([Job::new("b/owner").gpus(3)]);
    assert_eq!(world.running(&Pods::all()).len(), 1);
    world.finish_job("b/owner");
    world.await_phase(&orphan, "Running");
    assert_eq!(world.ticket(&orphan)["priority"], "low");
}

#[test]
fn a_day_of_grace_ends_at_the_cap_whoever_deleted_the_pod() {
    let world = World::new(&[4], &[("a", 0), ("b", 4)]);
    world.set(json!({"declaredTimeCap": "2s"}));
    let day = json!({"terminationGracePeriodSeconds": 86_400});
    world.kubelets.on_delete(
        Pods::all(),
        Stop::after(std::time::Duration::from_secs(86_400)),
    );
    world.create(merged(pod("a/evicted", 1), json!({"spec": day})));
    world.create(pod("a/deleted-slowly", 1));
    world.create(merged(pod("a/harmless", 0), json!({"spec": day})));
    world.run(["a/preempted", "a/deleted"].map(|id| Job::new(id).gpus(1).pod_spec(day.clone())));
    wait_until_eq("the running pods", 5, || world.running(&Pods::all()).len());

    world.delete("job", "a/deleted");
    world.kubectl(&[
        "delete",
        "pod",
        "-n",
        "a",
        "deleted-slowly",
        "--grace-period=86400",
        "--wait=false",
    ]);
    world.delete("pod", "a/harmless");
    world.run([Job::new("b/owner").gpus(4)]);
    assert_eq!(
        world.get("pod", "a/harmless")["metadata"]["deletionGracePeriodSeconds"],
        86_400
    );
}

#[test]
fn a_bare_pod_too_large_to_keep_is_refused_or_else_reclaimed() {
    let world = World::new(&[1], &[("b", 1)]);
    let huge = |id| {
        let mut pod = pod(id, 1);
        pod["spec"]["containers"][0]["env"] =
            json!([{"name": "DATA", "value": "x".repeat(1_200_000)}]);
        pod
    };
    world.add_namespace("a");
    world.create(huge("a/from-before"));
    wait_until_eq("the running pods", 1, || world.running(&Pods::all()).len());
    world.add_project(crate::harness::Project::new("a"));
    assert_has(
        &format!(
            "{:?}",
            world
                .api()
                .post("/api/v1/namespaces/a/pods", &huge("a/new"))
                .map(drop)
        ),
        "ConfigMap",
    );
    world.run([Job::new("b/owner").gpus(1)]);
    world.await_event("a/from-before", "TooLargeToKeep");
}

/// A replica of class low that can be asked to save, so that its stop comes some time after the
/// decision.
fn slow_to_stop(world: &World) {
    let saves = json!({"metadata": {"annotations": {"cede.dev/checkpoint-time": "0s"}}});
    world.create(merged(service("StatefulSet", "a/store", 1, "low"), saves));
    world.await_phase("a/statefulset/store#0", "Running");
}

#[test]
fn the_right_to_override_a_budget_survives_a_failover() {
    let mut world = World::new(&[1], &[("a", 0), ("b", 1)]);
    world.set(json!({"reclaimMaxWait": "1s", "saveMargin": "5s"}));
    world.create(budget("store", "store", 1));
    slow_to_stop(&world);
    world.create(Job::new("b/owner").gpus(1));
    world.await_phase("a/statefulset/store#0", "Saving");
    world.await_reason("b/job/owner", "VictimsStopping");
    world.server.restart();
    world.await_phase("b/job/owner", "Running");
    assert_eq!(world.ticket("b/job/owner")["standing"]["preemptions"], 1);
}

#[test]
fn a_budget_that_the_engine_did_not_override_holds_until_it_decides_again() {
    let world = World::new(&[2], &[("a", 0), ("b", 2)]);
    let settings = |max_wait| json!({"reclaimMaxWait": max_wait, "saveMargin": "3s", "stopMargin": "1s", "declaredTimeCap": "1s", "minRuntimeCap": "0s"});
    world.set(settings("1h"));
    slow_to_stop(&world);
    let labelled = json!({"template": {"metadata": {"labels": {"app": "store"}}}});
    world.run([Job::new("a/train")
        .gpus(1)
        .priority("low")
        .spec(labelled)
        .annotation("cede.dev/checkpoint-time", "0s")]);
    let uids = || {
        world
            .running(&Pods::all())
            .iter()
            .map(|pod| pod["metadata"]["uid"].clone())
            .collect::<Vec<_>>()
    };
    let before = uids();
    world.create(Job::new("b/owner").gpus(2));
    let victims = ["a/statefulset/store#0", "a/job/train"];
    victims
        .iter()
        .for_each(|id| world.await_phase(id, "Saving"));
    world.create(budget("too-late", "store", 2));
    world.await_phase(victims[1], "Stopping");
    assert_has(
        &world.await_reason("b/job/owner", "WaitingForCheaperStart"),
        "PodDisruptionBudget (other)",
    );
    assert_has(
        &world.cede(&["why", "b/job/owner"]).success(),
        "PodDisruptionBudget a/too-late",
    );
    victims
        .iter()
        .for_each(|id| world.await_phase(id, "Running"));
    assert_eq!(uids(), before);

    world.set(settings("1s"));
    world.await_phase("b/job/owner", "Running");
    assert_eq!(
        world.preemptions()[0]["victims"][0]["overridden"][0]["kind"],
        "PodDisruptionBudget"
    );
}

#[test]
fn a_replica_keeps_its_record_when_it_gets_room_before_its_replacement_exists() {
    let world = World::new(&[1], &[("a", 2)]);
    world.create(service("StatefulSet", "a/store", 1, "low"));
    world.await_phase("a/statefulset/store#0", "Running");
    world
        .kubelets
        .on_delete(Pods::named("a/store-0"), Stop::Hang);
    world.create(
        Job::new("a/urgent")
            .gpus(1)
            .priority("high")
            .pod_spec(super::on("n1")),
    );
    world.await_phase("a/statefulset/store#0", "Stopping");
    // Its replacement is refused until the quota goes, which is after its old pod has.
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"namespace": "a", "name": "none"}, "spec": {"hard": {"pods": "0"}}});
    world.create(quota);
    world.add_node(Node::new("n2").gpus(1));
    world.kubelets.on_delete(Pods::all(), Stop::AT_ONCE);
    wait_until("its old pod is gone", || {
        world.pods(&Pods::all()).is_empty()
    });
    world.await_usage("a", 0);
    world.delete("resourcequota", "a/none");
    world.await_phase("a/statefulset/store#0", "Running");
    assert_eq!(
        world.ticket("a/statefulset/store#0")["standing"]["interruptions"],
        1
    );
}

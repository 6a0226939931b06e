//! The main job on real kubelets: a training process gives way, and loses nothing by it.

use serde_json::{Value, json};

use super::real_statuses::assert_the_stand_in_reports_as_the_real_kubelet_does;
use super::real_world::RealWorld;
use super::training::{Pace, running_script, training, training_job};
use super::{merged, pod};
use crate::assert_has;
use crate::harness::{Cluster, Job, Pods, Variant, elements, text, wait_until, wait_until_eq};
use crate::timeline::await_whole_preemptions;

const PROJECTS: &[(&str, u32)] = &[("borrower", 0), ("owner", 2)];

/// Takes `borrower/train` through one preemption on a cluster of one usable GPU. It is left running
/// again at the given pace. Returns the weights with which the same training ends when nothing
/// disturbs it.
fn borrow_give_way_and_resume(world: &RealWorld, resumed_pace: Pace) -> String {
    world.shared.set_pace("train", Pace::Slow);
    world.create(training_job("borrower/train"));
    assert_eq!(world.shared.await_start("train", 1), 0);
    assert_has(&world.shared.read("train.log"), "cards gpu0\n");
    world.await_phase("borrower/job/train", "Running");
    world.shared.set_pace("train", resumed_pace);

    world.shared.set_pace("urgent", Pace::Fast);
    world.create(training_job("owner/urgent"));
    world.await_completion("owner/urgent");
    let resumed_at = world.shared.await_start("train", 2);
    assert!(
        resumed_at > 0 && resumed_at == world.shared.saved_step("train"),
        "it resumed at step {resumed_at}"
    );

    await_whole_preemptions(1, || world.json(&["preemptions"]));
    world.shared.await_weights("urgent")
}

/// Two subjects share this test because they share the node, which takes longer to boot than either
/// takes to run.
#[test]
fn training_resumes_from_its_step_after_a_preemption_and_the_stand_in_kubelet_is_true_to_life() {
    let world = RealWorld::on(Cluster::lease(), &[1], PROJECTS);
    let undisturbed = borrow_give_way_and_resume(&world, Pace::Fast);
    world.await_completion("borrower/train");
    assert_eq!(world.shared.await_weights("train"), undisturbed);

    assert_the_stand_in_reports_as_the_real_kubelet_does(&world, &world.nodes[0]);
}

/// Two nodes of one GPU, watched by Kubernetes' own controllers, of which only `real-1` takes work
/// at first.
fn two_nodes() -> RealWorld {
    two_nodes_as(Variant::WatchesNodesImpatiently)
}

fn two_nodes_as(variant: Variant) -> RealWorld {
    let world = RealWorld::on(Cluster::dedicated_as(variant), &[1, 1], PROJECTS);
    world.kubectl(&["cordon", "real-2"]);
    wait_until_eq("the number of GPUs that cede can hand out", 1, || {
        world.json(&["capacity", "--gpus-per-node=1"])["total"]["deployable"].clone()
    });
    world
}

/// Leaves `borrower/train` running on `real-1` from a checkpoint, with `real-2` free for it to
/// finish on.
fn train_on_the_first_of_two_nodes(world: &RealWorld) -> String {
    let undisturbed = borrow_give_way_and_resume(world, Pace::Slow);
    assert_eq!(world.await_node(&Pods::of_job("borrower/train")), "real-1");
    world.shared.set_pace("train", Pace::Fast);
    world.kubectl(&["uncordon", "real-2"]);
    undisturbed
}

fn assert_it_finishes_on_the_second_node(world: &RealWorld, undisturbed: &str) {
    world.await_completion("borrower/train");
    assert_eq!(
        world.shared.await_start("train", 3),
        world.shared.saved_step("train")
    );
    assert_eq!(world.shared.await_weights("train"), undisturbed);
    let pods = world.pods(&Pods::of_job("borrower/train"));
    assert_eq!(
        pods.iter()
            .map(|pod| text(&pod["spec"]["nodeName"]))
            .collect::<Vec<_>>(),
        ["real-2"]
    );
}

/// Waits until Kubernetes has given a node up, and returns when it did.
fn await_loss(world: &RealWorld, node: &str) -> jiff::Timestamp {
    wait_until("the node is tainted as unreachable", || {
        let node = world.get("node", node);
        let is_it = |taint: &&Value| {
            taint["key"] == "node.kubernetes.io/unreachable" && taint["effect"] == "NoExecute"
        };
        text(&elements(&node["spec"]["taints"]).iter().find(is_it)?["timeAdded"])
            .parse()
            .ok()
    })
}

/// With the defaults of both cede and Kubernetes.
#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn training_resumes_elsewhere_when_its_node_is_switched_off() {
    let mut world = two_nodes_as(Variant::WatchesNodes);
    let undisturbed = train_on_the_first_of_two_nodes(&world);

    world.nodes[0].switch_off();
    let lost = await_loss(&world, "real-1");
    assert_it_finishes_on_the_second_node(&world, &undisturbed);
    let started = world.pods(&Pods::of_job("borrower/train"))[0]["status"]["startTime"].clone();
    let waited = text(&started)
        .parse::<jiff::Timestamp>()
        .unwrap()
        .duration_since(lost);
    println!("it resumed {waited:#} after the taint");
    // A machine's clock is set to the whole second, and may be that much behind.
    assert!(
        (298..600).contains(&waited.as_secs()),
        "it resumed {waited:#} after the taint"
    );
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn training_waits_until_its_switched_off_node_is_fenced_if_the_settings_say_so() {
    let mut world = two_nodes();
    world.set(json!({"lostNodes": {"policy": "WaitForFencing", "resumeAfter": "1s"}}));
    let undisturbed = train_on_the_first_of_two_nodes(&world);

    world.nodes[0].switch_off();
    await_loss(&world, "real-1");
    let stranded = || {
        world
            .pods(&Pods::on_node("real-1"))
            .into_iter()
            .find(|pod| pod["metadata"]["namespace"] == "borrower")
    };
    wait_until("the pod is being deleted", || {
        stranded().expect("the pod stays")["metadata"]["deletionTimestamp"].is_string()
    });
    assert_eq!(world.pods(&Pods::on_node("real-2")), [Value::Null; 0]);

    world.kubectl(&[
        "taint",
        "node",
        "real-1",
        "node.kubernetes.io/out-of-service=nodeshutdown:NoExecute",
    ]);
    assert_it_finishes_on_the_second_node(&world, &undisturbed);
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn training_saves_and_moves_when_its_node_is_drained() {
    let world = two_nodes();
    let undisturbed = train_on_the_first_of_two_nodes(&world);
    let saved_before = world.shared.saved_step("train");

    world.kubectl(&["drain", "real-1", "--timeout=10m"]);
    assert_it_finishes_on_the_second_node(&world, &undisturbed);
    assert!(
        world.shared.saved_step("train") > saved_before,
        "the drain did not let it save"
    );
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn a_bare_pod_saves_and_comes_back_elsewhere_when_its_node_is_drained() {
    let world = two_nodes();
    world.shared.set_pace("train", Pace::Slow);
    let saves = json!({"annotations": {"cede.dev/checkpoint-time": "0s"}});
    world.create(merged(
        pod("borrower/train", 1),
        json!({"metadata": saves, "spec": training("train")}),
    ));
    world.shared.await_start("train", 1);
    world.await_phase("borrower/pod/train", "Running");
    world.shared.set_pace("train", Pace::Fast);
    world.kubectl(&["uncordon", "real-2"]);

    world.kubectl(&["drain", "real-1", "--force", "--timeout=10m"]);
    assert_eq!(
        world.shared.await_start("train", 2),
        world.shared.saved_step("train")
    );
    wait_until("the pod has succeeded", || {
        world.get("pod", "borrower/train")["status"]["phase"] == "Succeeded"
    });
    assert_eq!(
        world.get("pod", "borrower/train")["spec"]["nodeName"],
        "real-2"
    );
}

/// Submits work while the only node that takes any rejects it, and then offers a sound node.
fn submit_to_a_rejecting_node(work: Value) -> RealWorld {
    let world = two_nodes();
    world.nodes[0].set_allocation_fails(true);
    world.create(work);
    wait_until("the kubelet has rejected the pod", || {
        world
            .list("events", "owner")
            .iter()
            .any(|event| event["reason"] == "UnexpectedAdmissionError")
    });
    world.kubectl(&["uncordon", "real-2"]);
    world
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn a_job_that_may_not_fail_survives_a_kubelet_that_rejects_its_pod() {
    let world = submit_to_a_rejecting_node(
        Job::new("owner/once")
            .pod_spec(running_script("echo ran >>once.log"))
            .into(),
    );
    world.await_completion("owner/once");
    assert_eq!(world.shared.read("once.log"), "ran\n");
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn a_bare_pod_survives_a_kubelet_that_rejects_it() {
    let world = submit_to_a_rejecting_node(merged(
        pod("owner/once", 1),
        json!({"spec": running_script("echo ran >>once.log")}),
    ));
    wait_until("the pod has succeeded", || {
        let status = world.get("pod", "owner/once")["status"].clone();
        if status["phase"] == "Succeeded" {
            Ok(())
        } else {
            Err(status)
        }
    });
    assert_eq!(world.shared.read("once.log"), "ran\n");
}

#[test]
#[ignore = "a long run: cargo xtask nodes"]
fn a_victim_with_a_day_of_grace_is_gone_once_the_cap_has_passed() {
    let world = RealWorld::on(Cluster::lease(), &[1], PROJECTS);
    world.set(json!({"declaredTimeCap": "15s"}));
    let stubborn =
        running_script("trap '' TERM; while :; do echo alive >>stubborn.log; sleep 1; done");
    let a_day = json!({"terminationGracePeriodSeconds": 86_400});
    world.run([Job::new("borrower/stubborn")
        .pod_spec(stubborn)
        .pod_spec(a_day)]);
    wait_until("it ignores SIGTERM", || {
        !world.shared.read("stubborn.log").is_empty()
    });

    // A pod can be gone from the API server while its process still holds the card.
    let watch = "cat stubborn.log >before.log; sleep 5; cat stubborn.log >after.log";
    world.create(Job::new("owner/urgent").pod_spec(running_script(watch)));
    world.await_completion("owner/urgent");
    assert_eq!(
        world.shared.read("after.log"),
        world.shared.read("before.log"),
        "the victim ran on beside its preemptor"
    );
    assert!(world.get("job", "borrower/stubborn")["status"]["failed"].is_null());
}

//! Nodes that are lost or drained, and kubelets that reject pods or are slow to start them.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{World, budget, merged, node_of, pod, service};
use crate::assert_has;
use crate::harness::{Job, Kubelet, Node, Pods, text, wait_until, wait_until_eq};

/// Does to n1 what the node lifecycle controller does to a node that stopped answering this long
/// ago.
fn lose_n1(world: &World, minutes_ago: i64) {
    world.kubelets.set_kubelet("n1", Kubelet::Dead);
    let added = format!(
        "{:.0}",
        Timestamp::now() - SignedDuration::from_mins(minutes_ago)
    );
    let taint =
        json!({"key": "node.kubernetes.io/unreachable", "effect": "NoExecute", "timeAdded": added});
    world.patch("node", "n1", json!({"spec": {"taints": [taint]}}));
}

/// Waits until this many pods run on a node.
#[track_caller]
fn await_pods_on(world: &World, node: &str, count: usize) {
    wait_until_eq(&format!("the pods running on {node}"), count, || {
        world.running(&Pods::on_node(node)).len()
    });
}

/// A Job that may not fail once, a bare Pod and a StatefulSet, with one GPU each.
fn submit_one_of_each(world: &World) {
    world.create(Job::new("a/train").gpus(1));
    world.create(pod("a/bare", 1));
    world.create(service("StatefulSet", "a/store", 1, "medium"));
}

#[track_caller]
fn assert_never_failed(world: &World, job: &str) {
    let status = &world.get("job", job)["status"];
    assert!(
        status["failed"].is_null() && !world.has_condition("job", job, "Failed"),
        "{status}"
    );
}

/// Reports a pod as rejected, as its kubelet would.
fn reject(world: &World, pod: &Value, message: &str) {
    let status = json!({"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": format!("Pod was rejected: {message}")});
    let path = format!(
        "/api/v1/namespaces/a/pods/{}/status",
        text(&pod["metadata"]["name"])
    );
    world
        .api()
        .patch(&path, &json!({"status": status}))
        .unwrap();
}

#[test]
fn work_on_a_lost_node_resumes_elsewhere_counted_from_the_taint_unless_fencing_is_awaited() {
    let mut world = World::new(&[3], &[("a", 3)]);
    world.set(json!({"lostNodes": {"policy": "WaitForFencing"}}));
    submit_one_of_each(&world);
    await_pods_on(&world, "n1", 3);
    world.add_node(Node::new("n2").gpus(3));

    world.server.kill();
    lose_n1(&world, 10);
    world.server.restart();
    await_pods_on(&world, "n1", 0);
    assert_has(
        &world.await_event("a/train", "Withdrawn"),
        "node n1 is lost",
    );
    // A Job that is submitted later has been and gone before the check, so cede has had its chance
    // to act.
    world.run([Job::new("a/witness").gpus(1)]);
    world.finish_job("a/witness");
    assert_eq!(world.pods(&Pods::on_node("n1")).len(), 3);

    world.set(json!({}));
    await_pods_on(&world, "n2", 3);
    assert_never_failed(&world, "a/train");
}

#[test]
fn work_stays_on_a_node_that_has_only_just_failed_and_leaves_one_that_is_fenced() {
    let world = World::new(&[1, 2], &[("a", 3)]);
    world.set(json!({"lostNodes": {"policy": "WaitForFencing"}}));
    world.run([Job::new("a/train").gpus(1)]);
    lose_n1(&world, 3);
    world.run([Job::new("a/witness").gpus(1)]);
    world.await_usage("a", 2);
    assert_eq!(world.ticket("a/job/train")["phase"], "Running");
    world.patch(
        "node",
        "n1",
        json!({"spec": {"taints": [{"key": "node.kubernetes.io/out-of-service", "effect": "NoExecute"}]}}),
    );
    await_pods_on(&world, "n2", 2);
    assert_never_failed(&world, "a/train");
}

#[test]
fn a_rejected_pod_fails_no_job_and_loses_no_pod_and_the_node_is_set_aside() {
    let world = World::new(&[7, 8], &[("a", 8)]);
    world.kubelets.set_kubelet("n1", Kubelet::RejectsGpuPods);
    world.create(Job::new("a/train").gpus(1));
    assert_eq!(node_of(&world, "a/train"), "n2");
    assert_has(
        &world.await_event("a/train", "Withdrawn"),
        "the kubelet of n1 rejected its pod",
    );
    assert_never_failed(&world, "a/train");
    assert!(
        !world
            .cede(&["capacity"])
            .success()
            .contains("takes no new GPU work")
    );

    world.create(pod("a/bare", 7));
    await_pods_on(&world, "n2", 2);
    assert_has(
        &world.cede(&["capacity"]).success(),
        "n1 takes no new GPU work: its kubelet rejected",
    );
}

#[test]
fn neither_a_reboot_nor_a_bad_request_closes_a_node() {
    let world = World::new(&[4, 8], &[("a", 8)]);
    submit_one_of_each(&world);
    await_pods_on(&world, "n1", 3);
    world.create(budget("store", "store", 1));
    for pod in world.running(&Pods::all()) {
        reject(
            &world,
            &pod,
            "Allocate failed due to no healthy devices present",
        );
    }
    await_pods_on(&world, "n2", 3);
    assert_never_failed(&world, "a/train");

    for job in ["a/greedy", "a/greedier"] {
        world.kubelets.withhold_image(Pods::of_job(job));
        world.create(Job::new(job).gpus(2));
        let is_pulling = |pod: &Value| pod["status"]["containerStatuses"].is_array();
        let pod = wait_until("its pod is on a node", || {
            world.pods(&Pods::of_job(job)).into_iter().find(is_pulling)
        });
        reject(
            &world,
            &pod,
            "Allocate failed due to invalid request: maximum request size for shared resources is 1; found 2",
        );
        assert_has(
            &world.await_reason(&job.replace('/', "/job/"), "InvalidWorkload"),
            "maximum request size",
        );
    }
    assert!(
        !world
            .cede(&["capacity"])
            .success()
            .contains("takes no new GPU work")
    );
}

#[test]
fn a_forced_drain_moves_a_bare_pod_once_its_budget_allows() {
    let world = World::new(&[1, 2], &[("a", 2)]);
    world.set(json!({"saveMargin": "1s"}));
    let metadata =
        json!({"labels": {"app": "bare"}, "annotations": {"cede.dev/checkpoint-time": "0s"}});
    world.create(merged(pod("a/bare", 1), json!({"metadata": metadata})));
    await_pods_on(&world, "n1", 1);

    world.create(budget("bare", "bare", 1));
    wait_until("the budget has been counted", || {
        world.get("poddisruptionbudget", "a/bare")["status"]["currentHealthy"] == 1
    });
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "bare"}});
    assert_has(
        &format!(
            "{:?}",
            world
                .api()
                .post("/api/v1/namespaces/a/pods/bare/eviction", &eviction)
        ),
        "disruption budget",
    );
    assert!(world.get("pod", "a/bare")["metadata"]["annotations"]["cede.dev/drained"].is_null());
    world.delete("poddisruptionbudget", "a/bare");

    world.kubectl(&["drain", "n1", "--force", "--timeout=100s"]);
    world.await_event("a/bare", "CheckpointRequested");
    await_pods_on(&world, "n2", 1);
    assert_eq!(world.ticket("a/pod/bare")["standing"]["starts"], 2);
    let moved = wait_until("the drain is in the report", || {
        world.json(&["report"])["withdrawals"].get(0).cloned()
    });
    assert_eq!(
        json!([moved["cause"], moved["stops"], moved["nodes"]]),
        json!(["Drain", 1, ["n1"]])
    );
    assert!(moved["lost_gpu_seconds"].as_u64() > Some(0), "{moved}");
}

#[test]
fn a_drain_moves_the_jobs_under_one_budget_one_at_a_time() {
    let world = World::new(&[2], &[("a", 2)]);
    world.set(json!({"saveMargin": "1h"}));
    let labelled = json!({"template": {"metadata": {"labels": {"app": "pair"}}}});
    let job = |id| {
        Job::new(id)
            .gpus(1)
            .spec(labelled.clone())
            .annotation("cede.dev/checkpoint-time", "0s")
    };
    world.run([job("a/one"), job("a/two")]);
    world.create(budget("pair", "pair", 1));
    wait_until("one may go", || {
        world.get("poddisruptionbudget", "a/pair")["status"]["disruptionsAllowed"] == 1
    });
    world.kubectl(&["cordon", "n1"]);
    for job in ["a/one", "a/two"] {
        let name = text(&world.running(&Pods::of_job(job))[0]["metadata"]["name"]).to_owned();
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let answer = world.api().post(
            &format!("/api/v1/namespaces/a/pods/{name}/eviction"),
            &eviction,
        );
        assert_has(&format!("{answer:?}"), "asking its workload to save");
    }
    world.await_phase("a/job/one", "Saving");
    world.create(Job::new("a/witness").gpus(1));
    world.await_reason("a/job/witness", "HealthyCapacityInsufficient");
    assert_eq!(world.ticket("a/job/two")["phase"], "Running");

    world.delete("poddisruptionbudget", "a/pair");
    world.await_phase("a/job/two", "Saving");
}

/// The pod group `a/podgroup/pair`, with a pod on each of n1 and n2, under a budget that needs
/// `min_available`.
fn pair_under_a_budget(min_available: u32) -> World {
    let world = World::new(&[1, 1], &[("a", 3)]);
    let labels = json!({"app": "pair", "kueue.x-k8s.io/pod-group-name": "pair"});
    let metadata =
        json!({"labels": labels, "annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}});
    ["a/left", "a/right"]
        .iter()
        .for_each(|id| _ = world.create(merged(pod(id, 1), json!({"metadata": metadata}))));
    world.await_phase("a/podgroup/pair", "Running");
    world.create(budget("pair", "pair", min_available));
    wait_until("the budget is counted", || {
        world.get("poddisruptionbudget", "a/pair")["status"]["currentHealthy"] == 2
    });
    world.add_node(Node::new("n3").gpus(1));
    world
}

#[test]
fn a_gang_that_has_lost_a_node_stops_whole_and_resumes_whatever_its_budget_says() {
    let world = pair_under_a_budget(2);
    lose_n1(&world, 10);
    await_pods_on(&world, "n3", 1);
    world.await_phase("a/podgroup/pair", "Running");
    assert_eq!(
        world.ticket("a/podgroup/pair")["nodes"],
        json!(["n2", "n3"])
    );
}

#[test]
fn a_drain_moves_no_part_of_a_gang_until_its_budget_lets_all_of_it_go() {
    let world = pair_under_a_budget(1);
    world.kubectl(&["cordon", "n1"]);
    let name = text(&world.running(&Pods::on_node("n1"))[0]["metadata"]["name"]).to_owned();
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    let answer = world.api().post(
        &format!("/api/v1/namespaces/a/pods/{name}/eviction"),
        &eviction,
    );
    assert_has(&format!("{answer:?}"), "let all of its pods go");
    world.run([Job::new("a/witness").gpus(1)]);
    world.finish_job("a/witness");
    assert_eq!(world.running(&Pods::labelled("app", "pair")).len(), 2);
    assert_eq!(world.ticket("a/podgroup/pair")["standing"]["starts"], 1);

    world.delete("poddisruptionbudget", "a/pair");
    wait_until_eq("its nodes", json!(["n2", "n3"]), || {
        world.ticket("a/podgroup/pair")["nodes"].clone()
    });
    await_pods_on(&world, "n3", 1);
}

#[test]
fn the_time_that_an_image_takes_to_pull_is_no_part_of_a_run() {
    let world = World::new(&[1], &[("a", 1)]);
    world.kubelets.withhold_image(Pods::all());
    world.create(Job::new("a/train").gpus(1));
    let accepted: Timestamp = wait_until("its kubelet has the pod", || {
        world
            .pods(&Pods::all())
            .pop()
            .and_then(|pod| pod["status"]["startTime"].as_str()?.parse().ok())
    });
    // Kubernetes' times are in whole seconds.
    let pulled = accepted + SignedDuration::from_secs(3);
    wait_until("the pull has taken a while", || Timestamp::now() >= pulled);
    assert_eq!(world.ticket("a/job/train")["phase"], "Starting");
    world.kubelets.deliver_image(Pods::all());
    world.await_phase("a/job/train", "Running");
    let started: Timestamp = text(&world.ticket("a/job/train")["standing"]["run"]["started"])
        .parse()
        .unwrap();
    assert!(
        started >= pulled,
        "it counts from {started}, and the pull ended at {pulled}"
    );
}

//! Quotas, borrowing, priorities and reasons, with plain Jobs.

use serde_json::json;

use super::{World, merged, pod};
use crate::assert_has;
use crate::harness::{Job, Node, Pods, PriorityClass, Project, text, wait_until, wait_until_eq};

#[test]
fn a_high_job_suspends_just_enough_low_ones_which_resume_by_themselves() {
    let world = World::new(&[4], &[("a", 4)]);
    world.run((1..=4).map(|n| Job::new(&format!("a/low{n}")).gpus(1).priority("low")));
    world.run([Job::new("a/urgent").gpus(2).priority("high")]);
    let stopped: Vec<_> = (1..=4)
        .map(|n| format!("a/low{n}"))
        .filter(|job| world.has_condition("job", job, "Suspended"))
        .collect();
    assert_eq!(stopped.len(), 2);
    world.await_event(&stopped[0], "Preempted");
    assert_has(
        &world.kubectl(&["describe", "job", "-n", "a", &stopped[0][2..]]),
        "preempted by a/job/urgent, which has higher priority",
    );
    assert_has(&world.kubectl(&["get", "tickets", "-n", "a"]), "Suspended");

    world.finish_job("a/urgent");
    world.wait_for_running_jobs(&["a/low1", "a/low2", "a/low3", "a/low4"]);
    for job in &stopped {
        world.await_event(job, "Resumed");
        assert!(world.get("job", job)["status"]["failed"].is_null());
    }
    world.await_phase("a/job/urgent", "Finished");
    let record = wait_until("both have resumed on the record", || {
        world
            .preemptions()
            .pop()
            .filter(|record| record["victims"][1]["resumed"].is_string())
    });
    assert_has(
        &world.cede(&["preemptions", text(&record["id"])]).success(),
        "PreemptorRunning",
    );
    assert_has(&world.cede(&["report", "-o", "csv"]).success(), "\na,");
}

#[test]
fn equal_priority_stops_nobody_and_starts_in_the_order_of_submission() {
    let world = World::new(&[1], &[("a", 1)]);
    world.run([Job::new("a/first").gpus(1)]);
    let names: Vec<_> = "qwertyuiop"
        .chars()
        .map(|letter| format!("a/{letter}"))
        .collect();
    names
        .iter()
        .for_each(|name| drop(world.create(Job::new(name).gpus(1))));
    wait_until_eq("the last one's place", 10, || {
        world.ticket("a/job/p")["placeInLine"].clone()
    });
    let mut running = "a/first";
    for name in &names {
        world.finish_job(running);
        world.wait_for_running_jobs(&[name]);
        running = name;
    }
    assert_eq!(world.preemptions(), [(); 0].map(|()| json!(null)));
}

#[test]
fn quota_takes_back_what_was_borrowed_whatever_the_scarce_resource() {
    let world = World::new(&[], &[]);
    for (resource, dimension, unit) in [
        ("amd.com/gpu", "gpus", ""),
        ("nvidia.com/gpu", "gpus", ""),
        ("cpu", "cpu", ""),
        ("memory", "memory", "Gi"),
    ] {
        let tag = resource.split('.').next().unwrap();
        let (a, b, amount) = (format!("a-{tag}"), format!("b-{tag}"), |count: u32| {
            format!("{count}{unit}")
        });
        world.add_node(Node::new(tag).resource(resource, amount(8)));
        world.add_project(Project::new(&a).quota(dimension, amount(4)));
        world.add_project(Project::new(&b).quota(dimension, "0"));
        let job = |id: String, count| {
            Job::new(&id)
                .resource(resource, amount(count))
                .pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": tag}}))
        };
        let running = |project: &str| {
            world
                .running_jobs()
                .iter()
                .filter(|job| job.starts_with(project))
                .count()
        };
        world.run((1..=8).map(|n| job(format!("{b}/x{n}"), 1).priority("high")));
        world.run([job(format!("{a}/low"), 2).priority("low")]);
        assert_eq!(running(&b), 6, "{resource}");
        // Its own low work goes only when all that was borrowed is not enough.
        world.patch(
            "project",
            &a,
            json!({"spec": {"quota": {dimension: amount(8)}}}),
        );
        world.run([job(format!("{a}/high"), 7).priority("high")]);
        world.await_phase(&format!("{a}/job/low"), "Suspended");
        assert!(running(&b) <= 1, "{resource}");
    }
}

#[test]
fn classes_count_in_full_and_system_pods_are_never_stopped() {
    let world = World::new(&[3], &[("a", 3)]);
    world.create(PriorityClass::new("polite", 500).never_preempts());
    world.create(PriorityClass::new("usual", -50).global_default());
    world.create(merged(
        pod("a/agent", 1),
        json!({"spec": {"priorityClassName": "system-node-critical", "nodeName": "n1"}}),
    ));
    world.run([Job::new("a/one").gpus(1), Job::new("a/two").gpus(1)]);
    assert_eq!(world.ticket("a/job/one")["priority"], "usual");
    world.create(Job::new("a/earlier").gpus(1));
    world.create(Job::new("a/polite").gpus(1).priority("polite"));
    assert_has(
        &world.await_reason("a/job/polite", "ClusterFull"),
        "preemptionPolicy: Never",
    );
    world.finish_job("a/one");
    world.wait_for_running_jobs(&["a/polite", "a/two"]);
    world.create(PriorityClass::new("top", 900));
    world.create(Job::new("a/all").gpus(3).priority("top"));
    assert_has(
        &world.await_reason("a/job/all", "ClusterFull"),
        "would free only 2 GPUs",
    );
    assert_eq!(world.running(&Pods::named("a/agent")).len(), 1);
}

#[test]
fn each_reason_is_on_the_ticket_in_an_event_and_in_cede_why() {
    let world = World::new(&[], &[("a", 12), ("gone", 0)]);
    let node = |name: &str, gpus, model: &str| {
        Node::new(name)
            .gpus(gpus)
            .label("amd.com/gpu.product-name", model)
            .label("rack", name)
    };
    world.add_node(node("n1", 4, "AMD_Instinct_MI300X_OAM"));
    world.add_node(node("n2", 4, "AMD_Instinct_MI300X_OAM"));
    world.add_project(Project::new("capped").limit("gpus", 0));
    let on = |node: &str| json!({"nodeSelector": {"kubernetes.io/hostname": node}});
    world
        .run(["n1", "n2"].map(|node| Job::new(&format!("a/on-{node}")).gpus(2).pod_spec(on(node))));
    world.delete("project", "gone");
    let check = |job: Job, reason: &str, words: &str| {
        let created = world.create(job);
        let [namespace, name] =
            ["namespace", "name"].map(|field| text(&created["metadata"][field]));
        let id = format!("{namespace}/job/{name}");
        assert_has(&world.await_reason(&id, reason), words);
        assert_has(
            &world.await_event(&format!("{namespace}/{name}"), reason),
            words,
        );
        assert_has(&world.cede(&["why", &id]).success(), &format!("{reason}: "));
    };
    check(
        Job::new("a/paused").spec(json!({"suspend": true})),
        "SuspendedByOwner",
        "It was suspended by admin.",
    );
    check(
        Job::new("gone/orphan"),
        "NoProject",
        "no Project named gone",
    );
    check(
        Job::new("a/typo").priority("hihg"),
        "UnknownPriorityClass",
        "hihg does not exist",
    );
    check(Job::new("a/huge").gpus(9), "NeverFits", "has 4 GPUs");
    check(
        Job::new("capped/over").gpus(1),
        "QuotaExhausted",
        "limit.gpus",
    );
    check(
        Job::new("a/model")
            .gpus(1)
            .annotation("cede.dev/gpu-models", "H100"),
        "GpuTypeUnavailable",
        "H100",
    );
    check(
        Job::new("a/rack")
            .gpus(2)
            .pods(2)
            .annotation("cede.dev/topology", "rack"),
        "TopologyUnavailable",
        "rack",
    );
    check(
        Job::new("a/whole").gpus(4),
        "Fragmented",
        "equal or higher priority",
    );
    check(
        Job::new("a/full").gpus(4).pods(2),
        "ClusterFull",
        "equal or higher priority",
    );
    let before = world.events("a/whole");

    world.add_node(node("n3", 4, "MI250").allocatable("amd.com/gpu", 3).taint(
        "third",
        "",
        "NoSchedule",
    ));
    let third = || json!({"nodeSelector": {"rack": "n3"}, "tolerations": [{"key": "third", "operator": "Exists"}]});
    check(
        Job::new("a/sick").gpus(4).pod_spec(third()),
        "HealthyCapacityInsufficient",
        "n3",
    );
    world.run([Job::new("a/slow").gpus(3).priority("low").pod_spec(third())]);
    world
        .kubelets
        .on_delete(Pods::of_job("a/slow"), crate::harness::Stop::Hang);
    world.set(
        json!({"youngVictimAge": "0s", "patience": {"medium": {"headStart": "0s", "urgency": 1}}}),
    );
    check(
        Job::new("a/patient").gpus(1).pod_spec(third()),
        "WaitingForCheaperStart",
        "a/job/slow",
    );
    world.delete("job", "a/patient");
    check(
        Job::new("a/pushy")
            .gpus(3)
            .priority("high")
            .pod_spec(third()),
        "VictimsStopping",
        "a/job/slow",
    );
    check(
        Job::new("a/behind").gpus(1).pod_spec(third()),
        "HigherPriorityAhead",
        "a/job/pushy",
    );
    assert_eq!(
        world.events("a/whole"),
        before,
        "no Event is repeated without a change"
    );

    world.create(PriorityClass::new("hihg", 1));
    world.await_phase("a/job/typo", "Running");
}

#[test]
fn victims_that_would_not_make_room_on_one_node_are_left_alone() {
    let world = World::new(&[4, 4], &[("a", 8)]);
    for node in ["n1", "n2"] {
        let job = |class| {
            Job::new(&format!("a/{class}-{node}"))
                .gpus(2)
                .priority(class)
                .pod_spec(json!({"nodeSelector": {"kubernetes.io/hostname": node}}))
        };
        world.run([job("low"), job("high")]);
    }
    world.create(Job::new("a/whole").gpus(4).priority("high"));
    assert_has(
        &world.await_reason("a/job/whole", "ClusterFull"),
        "no node can be cleared",
    );
    assert_eq!(world.running_jobs().len(), 4);
}

#[test]
fn every_limit_holds_against_high_work_although_there_is_room() {
    let world = World::new(&[], &[]);
    world.add_node(Node::new("n1").gpus(16).label("amd.com/gpu.vram", "192G"));
    let limits = [
        ("gpus", "1"),
        ("gpuMemory", "200Gi"),
        ("cpu", "1"),
        ("memory", "1Gi"),
        ("workloads", "1"),
        ("monthlyGpuHours", "1m"),
    ];
    for (dimension, limit) in limits {
        let project = dimension.to_lowercase();
        world.add_project(Project::new(&project).limit(dimension, limit));
        world.run([Job::new(&format!("{project}/first"))
            .gpus(1)
            .resource("cpu", 1)
            .resource("memory", "1Gi")
            .priority("high")]);
    }
    wait_until("the budget is spent", || {
        text(&world.get("project", "monthlygpuhours")["status"]["warnings"][0])
            .contains("has spent")
    });
    for (dimension, _) in limits {
        let project = dimension.to_lowercase();
        world.create(
            Job::new(&format!("{project}/second"))
                .gpus(1)
                .resource("cpu", 1)
                .resource("memory", "1Gi")
                .priority("high"),
        );
        assert_has(
            &world.await_reason(&format!("{project}/job/second"), "QuotaExhausted"),
            &format!("limit.{dimension}"),
        );
    }
    assert_eq!(world.running_jobs().len(), limits.len());
}

#[test]
fn a_pod_goes_where_its_volume_affinity_and_tolerations_allow() {
    let world = World::new(&[4], &[("a", 8)]);
    world.add_node(Node::new("n2").gpus(8).label("zone", "b"));
    let in_b = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}]});
    let storage = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": ""});
    let volume = merged(
        storage.clone(),
        json!({"capacity": {"storage": "1Gi"}, "local": {"path": "/data"}, "nodeAffinity": {"required": in_b}}),
    );
    world.create(Job::new("a/volume").gpus(1).pod_spec(
        json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}),
    ));
    assert_has(
        &world.await_reason("a/job/volume", "InvalidWorkload"),
        "PersistentVolumeClaim data",
    );
    world.create(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "data"}, "spec": volume}));
    let claim = merged(
        storage,
        json!({"resources": {"requests": {"storage": "1Gi"}}}),
    );
    world.create(json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"namespace": "a", "name": "data"}, "spec": claim}));
    world.run([Job::new("a/affinity")
        .gpus(1)
        .pod_spec(json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": in_b}}}))]);
    world.patch(
        "node",
        "n1",
        json!({"spec": {"taints": [{"key": "kept", "effect": "NoSchedule"}]}}),
    );
    world.run([Job::new("a/untolerated").gpus(1)]);
    world.wait_for_running_jobs(&["a/affinity", "a/untolerated", "a/volume"]);
    assert_eq!(world.running(&Pods::on_node("n2")).len(), 3);
}

#[test]
fn an_owner_suspends_and_resumes_and_applying_again_disturbs_nothing() {
    let world = World::new(&[1], &[("a", 1)]);
    let for_kueue = Job::new("a/low")
        .gpus(1)
        .priority("low")
        .label("kueue.x-k8s.io/queue-name", "team")
        .spec(json!({"suspend": true, "activeDeadlineSeconds": 600}));
    world.apply(&for_kueue);
    world.await_phase("a/job/low", "Running");
    world.apply(&for_kueue);
    assert_eq!(world.get("job", "a/low")["spec"]["suspend"], false);

    let waiting = Job::new("a/waiting")
        .gpus(1)
        .priority("low")
        .spec(json!({"suspend": false, "activeDeadlineSeconds": 1}));
    world.apply(&waiting);
    world.await_reason("a/job/waiting", "ClusterFull");
    world.apply(&waiting);
    assert_eq!(world.get("job", "a/waiting")["spec"]["suspend"], true);
    assert!(
        world.get("job", "a/waiting")["status"]["startTime"].is_null(),
        "its deadline does not run while it waits"
    );
    world.kubectl(&[
        "patch",
        "job",
        "-n",
        "a",
        "waiting",
        "-p",
        r#"{"spec":{"suspend":true}}"#,
    ]);
    world.await_reason("a/job/waiting", "SuspendedByOwner");

    world.cede(&["suspend", "low"]).success();
    world.await_reason("a/job/low", "SuspendedByOwner");
    world.wait_for_running_jobs(&[]);
    world.kubectl(&[
        "patch",
        "job",
        "-n",
        "a",
        "low",
        "-p",
        r#"{"spec":{"suspend":false}}"#,
    ]);
    world.wait_for_running_jobs(&["a/low"]);
}

#[test]
fn many_workloads_are_suspended_and_resumed_by_names_project_and_state() {
    let world = World::new(&[1], &[("a", 1), ("b", 0)]);
    world.run([Job::new("a/running").gpus(1)]);
    for id in ["a/first", "a/second", "b/other"] {
        world.create(Job::new(id).gpus(1));
        world.await_reason(&id.replace('/', "/job/"), "ClusterFull");
    }
    let typed = |line: &str| world.cede(&Vec::from_iter(line.split(' ')));
    let suspended = typed("suspend --project a --state waiting").success();
    assert_eq!(suspended, "a/job/first suspended\na/job/second suspended\n");
    for id in ["a/job/first", "a/job/second"] {
        world.await_reason(id, "SuspendedByOwner");
    }
    let resumed = typed("resume first running --state suspended").success();
    assert_eq!(resumed, "a/job/first resumed\n");
    world.await_reason("a/job/first", "ClusterFull");
    assert_has(
        &typed("suspend --mine").failure(),
        "give names or --project",
    );
}

//! GPUs that are claimed through Dynamic Resource Allocation, which kube-scheduler allocates.

use serde_json::{Value, json};

use super::{World, merged, node_of, on, pod};
use crate::assert_has;
use crate::harness::devices::{
    AMD, CHANNEL, MIG, NVIDIA, ask, channel, claim, classes, from_template, h100s, mi300xs,
    sharing, template, unevenly_divided_h100s,
};
use crate::harness::{
    Cluster, Job, Node, Pods, Project, User, Variant, elements, text, wait_until, wait_until_eq,
};

/// Nodes `n1` and `n2` with these devices, and the projects `a`, with this quota, and `b`.
fn world_with(slices: impl IntoIterator<Item = Value>, quota: u32) -> World {
    let world = World::new(&[0, 0], &[("a", quota), ("b", 0)]);
    for object in classes().into_iter().chain(slices) {
        world.create(object);
    }
    world
}

fn job(id: &str, template: &str) -> Job {
    Job::new(id).pod_spec(from_template(template))
}

/// The devices that are allocated to a namespace's claims, as sorted `node/device`.
fn allocated(world: &World, namespace: &str) -> Vec<String> {
    let claims = world.list("resourceclaims", namespace);
    let results = claims.iter();
    let results =
        results.flat_map(|one| elements(&one["status"]["allocation"]["devices"]["results"]));
    let name = |one: &Value| format!("{}/{}", text(&one["pool"]), text(&one["device"]));
    let mut devices = Vec::from_iter(results.map(name));
    devices.sort();
    devices
}

#[test]
fn claims_on_nvidias_driver_are_counted_preempted_and_resumed() {
    let mut world = world_with([h100s("n1", 4, 0), h100s("n2", 0, 7)], 4);
    let large = format!("device.capacity['{NVIDIA}'].memory.compareTo(quantity('40Gi')) >= 0");
    world.create(template("b/two", &[ask(NVIDIA, 2, &large)]));
    world.create(template("a/two", &[ask(NVIDIA, 2, &large)]));
    world.create(template("b/either", &[ask(NVIDIA, 1, ""), ask(MIG, 3, "")]));
    world.run([job("b/first", "two"), job("b/second", "two")]);
    world.await_usage("b", 4);

    // With no card free, these take three slices each, and six slices are less than one card.
    world.run([job("b/small", "either").pods(2)]);
    assert_eq!(node_of(&world, "b/small"), "n2");
    assert_eq!(allocated(&world, "b").len(), 10);
    world.await_usage("b", 5);

    world.run([job("a/owner", "two")]);
    let is_stopped = |job: &&str| world.has_condition("job", job, "Suspended");
    let stopped = Vec::from_iter(["b/first", "b/second"].into_iter().filter(is_stopped));
    assert_eq!((stopped.len(), allocated(&world, "a").len()), (1, 2));
    world.await_event(stopped[0], "Preempted");

    world.server.terminate();
    world.server.restart();
    world.finish_job("a/owner");
    world.wait_for_running_jobs(&["b/first", "b/second", "b/small"]);
    world.await_event(stopped[0], "Resumed");
    assert_eq!(allocated(&world, "b").len(), 10);
    assert_eq!(world.preemptions().len(), 1);
    assert_has(
        &world.cede(&["doctor"]).stdout,
        "5 are allocatable, as 11 devices",
    );
    allocations_count_as_made_and_one_that_is_too_large_is_withdrawn_after_a_restart(&mut world);
}

fn allocations_count_as_made_and_one_that_is_too_large_is_withdrawn_after_a_restart(
    world: &mut World,
) {
    let await_gpus = |world: &World, id: &str, gpus: &str| {
        wait_until_eq("its GPUs", gpus, || world.ticket(id)["shownGpus"].clone());
    };
    world.add_node(Node::new("n3"));
    world.create(unevenly_divided_h100s("n3", 0));
    world.create(template("a/slice", &[ask(MIG, 1, "")]));
    let uneven = job("a/uneven", "slice").pods(2).pod_spec(on("n3"));
    world.run([uneven.spec(json!({"completions": 3}))]);
    assert_eq!(allocated(world, "a"), ["n3/mig-0", "n3/mig-1"]);
    await_gpus(world, "a/job/uneven", "0.571");

    // It is admitted for the last slice, and gets no device until its node has a channel.
    world.create(template("a/either", &[ask(NVIDIA, 1, ""), ask(MIG, 1, "")]));
    world.create(template("a/channel", &[ask(CHANNEL, 1, "")]));
    let claim = |name| json!({"name": name, "resourceClaimTemplateName": name});
    let claims = json!({"resourceClaims": [claim("either"), claim("channel")]});
    world.create(Job::new("a/late").pod_spec(claims).pod_spec(on("n3")));
    wait_until("its pod has left the gate", || {
        let pods = world.pods(&Pods::of_job("a/late"));
        pods.iter()
            .any(|pod| pod["spec"]["schedulingGates"].is_null())
    });
    await_gpus(world, "a/job/late", "0.143");
    world.server.terminate();
    world.patch(
        "resourceslice",
        &format!("n3-{NVIDIA}"),
        unevenly_divided_h100s("n3", 1),
    );
    world.create(channel("n3"));
    wait_until("it has the card", || {
        allocated(world, "a").contains(&"n3/gpu-0".into())
    });
    world.server.restart();
    assert_has(
        &world.await_event("a/late", "Withdrawn"),
        "more than it was admitted for",
    );
    world.await_event("a/late", "Resumed");
    await_gpus(world, "a/job/late", "1");
    await_gpus(world, "a/job/uneven", "0.571");

    // The next pod takes the slot of the one with the small slice.
    let claims = world.list("resourceclaims", "a");
    let has_small = |claim: &&Value| {
        claim["status"]["allocation"]["devices"]["results"][0]["device"] == "mig-1"
    };
    let owner = &claims.iter().find(has_small).unwrap()["status"]["reservedFor"][0];
    let small = format!("a/{}", text(&owner["name"]));
    world.kubelets.exit(Pods::named(&small), 0);
    wait_until("the next pod runs", || {
        let pods = Pods::of_job("a/uneven");
        (world.pods(&pods).len(), world.running(&pods).len()) == (3, 2)
    });
    await_gpus(world, "a/job/uneven", "0.571");
    let events = world.events("a/uneven");
    assert!(
        events.iter().all(|(reason, _)| reason != "Withdrawn"),
        "{events:?}"
    );
}

#[test]
fn claims_on_amds_driver_keep_to_a_limit_and_to_the_room_that_outsiders_leave() {
    let world = world_with([mi300xs("n1", 3, false), mi300xs("n2", 2, true)], 0);
    let members = json!({"members": [{"group": "team-a"}]});
    world.apply(
        Project::new("a")
            .quota("gpus", 3)
            .limit("gpus", 3)
            .spec(members),
    );
    let of_type = |name| format!("device.attributes['{AMD}'].type == '{name}'");
    let (card, partition) = (of_type("amdgpu"), of_type("amdgpu-partition"));
    world.add_namespace("other");
    world.create(template("other/card", &[ask(AMD, 1, &card)]));
    world.create(job("other/outsider", "card"));
    world.wait_for_running_jobs(&["other/outsider"]);

    let member = world.as_user(User::MEMBER_A);
    wait_until("a member may write templates", || {
        let applied = member.apply(template("a/card", &[ask(AMD, 1, &card)]));
        applied.status.success()
    });
    world.create(template("a/half", &[ask(AMD, 4, &partition)]));
    world.run([
        job("a/low", "card").pods(2).priority("low"),
        job("a/half", "half"),
    ]);
    assert_eq!(node_of(&world, "a/half"), "n2");
    world.create(job("a/third", "half").pods(2).priority("low"));
    world.await_reason("a/job/third", "QuotaExhausted");
    world.delete("job", "a/third");

    // The outsider has the third card, so a higher limit alone would not do.
    world.patch("project", "a", json!({"spec": {"limit": {"gpus": 4}}}));
    world.run([job("a/urgent", "card").priority("high")]);
    world.await_event("a/low", "Preempted");
    world.wait_for_running_jobs(&["a/half", "a/urgent", "other/outsider"]);
    world.finish_job("other/outsider");
    world.wait_for_running_jobs(&["a/half", "a/low", "a/urgent"]);
    world.await_usage("a", 4);
    wait_until_eq("the devices of a", 7, || allocated(&world, "a").len());
}

#[test]
fn pods_that_share_a_claim_count_once_and_run_and_stop_together() {
    let world = world_with([h100s("n1", 1, 0), h100s("n2", 1, 0)], 2);
    for id in ["b/of-gang", "b/of-pods"] {
        world.create(claim(id, &[ask(NVIDIA, 1, "")]));
    }
    world.create(template("a/one", &[ask(NVIDIA, 1, "")]));
    world.run([Job::new("b/gang").pods(3).pod_spec(sharing("of-gang"))]);
    world.set(json!({"saveMargin": "2s"}));
    let sharer = |id| merged(pod(id, 0), json!({"spec": sharing("of-pods")}));
    let saves = json!({"metadata": {"annotations": {"cede.dev/checkpoint-time": "0s"}}});
    world.create(sharer("b/p"));
    world.create(merged(sharer("b/q"), saves));
    let all = ["b/job/gang", "b/pod/p", "b/pod/q"];
    let await_all = |phase| all.iter().for_each(|id| world.await_phase(id, phase));
    let pods_of_b = |node| {
        let pods = world.running(&Pods::on_node(node)).into_iter();
        pods.filter(|pod| pod["metadata"]["namespace"] == "b")
            .count()
    };
    await_all("Running");
    world.await_usage("b", 2);
    wait_until_eq("all five pods run", 3 * 2, || {
        pods_of_b("n1") * pods_of_b("n2")
    });

    world.run([job("a/owner", "one").pods(2)]);
    await_all("Suspended");
    world.await_event("b/q", "CheckpointRequested");
    assert_has(
        &world.await_event("b/q", "Withdrawn"),
        "with b/pod/p, which was preempted",
    );
    assert_eq!(allocated(&world, "a"), ["n1/gpu-0", "n2/gpu-0"]);
    world.finish_job("a/owner");
    await_all("Running");
    wait_until_eq("all five pods run", 3 * 2, || {
        pods_of_b("n1") * pods_of_b("n2")
    });
    assert_eq!(world.preemptions().len(), 1);
}

#[test]
fn a_claim_that_is_no_gpu_passes_and_one_that_cannot_be_evaluated_waits() {
    let slices = [
        h100s("n1", 1, 0),
        h100s("n2", 1, 0),
        channel("n1"),
        channel("n2"),
    ];
    let world = world_with(slices, 0);
    world.patch("project", "a", json!({"spec": {"limit": {"gpus": 0}}}));
    world.create(job("a/channel", "channel").spec(json!({"parallelism": 1, "completions": 2})));
    let waits = world.await_reason("a/job/channel", "InvalidWorkload");
    assert_has(&waits, "ResourceClaimTemplate a/channel: it was not found");
    world.create(template("a/channel", &[ask(CHANNEL, 1, "")]));
    world.await_phase("a/job/channel", "Running");

    // A later pod of a Job that runs says why it waits, for as long as it does.
    world.delete("resourceclaimtemplate", "a/channel");
    world.patch("job", "a/channel", json!({"spec": {"parallelism": 2}}));
    let waits = world.await_reason("a/job/channel", "InvalidWorkload");
    assert_has(
        &waits,
        "cannot start: cede cannot evaluate ResourceClaimTemplate a/channel",
    );
    assert_eq!(world.ticket("a/job/channel")["phase"], "Running");
    wait_until("an Event says the same", || {
        world
            .events("a/channel")
            .contains(&("InvalidWorkload".into(), waits.clone()))
    });
    world.create(template("a/channel", &[ask(CHANNEL, 1, "")]));
    wait_until("the reason has gone", || {
        world.ticket("a/job/channel")["reason"].is_null()
    });

    // Kubernetes has this function, and cede does not.
    world.create(template(
        "a/odd",
        &[ask(NVIDIA, 1, "!isURL(device.driver)")],
    ));
    world.create(job("a/odd", "odd"));
    let waits = world.await_reason("a/job/odd", "InvalidWorkload");
    assert_has(&waits, "the selector `!isURL(device.driver)` fails");
    world.set(json!({"allowResourceClaims": true}));
    world.await_phase("a/job/odd", "Running");
    let warning = world.await_event("a/odd", "ClaimNotCounted");
    assert_has(&warning, "no quota or limit counts its devices");
    assert_eq!(world.ticket("a/job/odd")["gpus"], 0);

    // Its card is no longer room for others.
    world.create(template("b/one", &[ask(NVIDIA, 1, "")]));
    world.run([job("b/counted", "one")]);
    assert_ne!(node_of(&world, "a/odd"), node_of(&world, "b/counted"));
}

#[test]
fn a_cluster_that_serves_no_claims_is_scheduled_all_the_same() {
    let cluster = Cluster::dedicated_as(Variant::WithoutClaims);
    let world = World::on(cluster, &[1], &[("a", 1)], &[]);
    let answer = world.api().get("/apis/resource.k8s.io/v1/resourceslices");
    assert!(answer.unwrap_err().is_not_found());
    world.run([Job::new("a/plain").gpus(1)]);
    assert_has(&world.cede(&["doctor"]).stdout, "1 are allocatable");
}

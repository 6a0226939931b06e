//! Installing, replicas and removing.

use serde_json::json;

use super::{World, pod, service};
use crate::assert_has;
use crate::harness::{
    Cluster, Job, Node, Pods, Project, cede_command, run, scratch_dir, wait_until, wait_until_eq,
};

#[test]
fn without_a_cluster_or_the_definitions_the_error_names_the_fix() {
    let (cluster, directory) = (Cluster::dedicated(), scratch_dir());
    let data_dir = directory.path().join("data");
    assert_has(
        &cluster
            .cede(&[
                "serve",
                "--kubernetes",
                "--data-dir",
                data_dir.to_str().unwrap(),
            ])
            .failure(),
        "cede install",
    );
    assert!(!data_dir.exists());
    assert_has(
        &cluster
            .as_user(crate::harness::User::OUTSIDER)
            .cede(&["install"])
            .failure(),
        "cluster administrator",
    );
    assert_has(
        &run(
            cede_command().arg("install").env("KUBECONFIG", "/nowhere"),
            "",
        )
        .failure(),
        "KUBECONFIG",
    );
    cluster
        .admin()
        .apply(crate::harness::cede(&["install", "--dry-run"]).success())
        .success();
    wait_until("the definitions are served", || {
        cluster
            .cede(&["doctor"])
            .stdout
            .contains("ok    installation")
    });
    assert_has(&cluster.cede(&["queue"]).failure(), "no server answers");
}

#[test]
fn a_busy_cluster_is_adopted_and_given_back() {
    let cluster = Cluster::lease();
    cluster.add_node(Node::new("n1").gpus(3));
    cluster.add_namespace("a");
    cluster.create(Job::new("a/old").gpus(1).priority("low"));
    cluster.create(service("Deployment", "a/web", 1, "medium"));
    cluster.create(pod("a/notebook", 1));
    wait_until_eq("the running pods", 3, || {
        cluster.running(&Pods::all()).len()
    });
    cluster.create(Job::new("a/paused").gpus(1).spec(json!({"suspend": true})));
    let uids = |cluster: &Cluster| {
        Vec::from_iter(
            cluster
                .running(&Pods::all())
                .iter()
                .map(|pod| pod["metadata"]["uid"].clone()),
        )
    };
    let before = uids(&cluster);
    cluster.install_cede();
    cluster.create(Project::new("a").limit("gpus", 3));

    let mut world = World {
        server: cluster.serve(&[]),
        cluster,
    };
    ["a/job/old", "a/deployment/web#0", "a/pod/notebook"]
        .iter()
        .for_each(|id| world.await_phase(id, "Running"));
    world.await_reason("a/job/paused", "SuspendedByOwner");
    assert_eq!(uids(&world), before);
    world.await_usage("a", 3);
    assert!(!world.cede(&["doctor"]).success().contains("FAIL"));

    world.run([Job::new("a/all").gpus(3).priority("high")]);
    world.await_phase("a/pod/notebook", "Suspended");
    wait_until("the pod has been created again", || {
        world.get("pod", "a/notebook")["spec"]["schedulingGates"].is_array()
    });
    assert_has(&world.cede(&["uninstall"]).failure(), "still scheduling");
    assert!(world.server.terminate().success());
    world.cede(&["uninstall"]).success();
    world.finish_job("a/all");
    wait_until_eq("the running pods", 3, || world.running(&Pods::all()).len());
    assert_eq!(world.get("job", "a/paused")["spec"]["suspend"], true);
}

#[test]
fn a_second_replica_serves_the_api_and_takes_over_from_a_leader_that_then_writes_nothing() {
    let mut world = World::new(&[2], &[("a", 2)]);
    let second = world.serve(&[]);
    world.run([Job::new("a/first").gpus(1)]);
    let through = |server: &crate::harness::Server| {
        server
            .http
            .get(server.url("/api/v1/workloads"))
            .bearer_auth(world.admin().token)
            .send()
            .unwrap()
            .text()
            .unwrap()
    };
    assert_has(&through(&second), "a/job/first");
    assert_eq!(
        second
            .http
            .get(second.url("/api/v1/workloads"))
            .send()
            .unwrap()
            .status(),
        401
    );

    world.server.pause();
    wait_until("the second leads", || {
        second.daemon.log().contains("this replica leads")
            && second
                .http
                .get(second.url("/readyz"))
                .send()
                .is_ok_and(|ready| ready.status() == 200)
    });
    world.run([Job::new("a/second").gpus(1)]);
    world.create(Job::new("a/third").gpus(1));
    wait_until_eq("its place", 1, || {
        world.ticket("a/job/third")["placeInLine"].clone()
    });
    let tickets = world.list("tickets", "a");
    world.server.unpause();
    wait_until("the first has stood down", || {
        world.server.daemon.log().contains("no longer leads")
    });
    world.server.wait_until_ready();
    assert_eq!(world.list("tickets", "a"), tickets);
}

#[test]
fn a_start_rewrites_only_the_front_of_the_line_and_a_quiet_cluster_gets_no_writes() {
    let world = World::new(&[1], &[("a", 1)]);
    world.run([Job::new("a/first").gpus(1)]);
    let names = Vec::from_iter((10..40).map(|number| format!("a/w{number}")));
    names
        .iter()
        .for_each(|name| drop(world.create(Job::new(name).gpus(1))));
    let await_line = |first: usize| {
        let twentieth = format!("a/job/w{}", first + 19);
        wait_until_eq("its place", 20, || {
            world.ticket(&twentieth)["placeInLine"].clone()
        });
        names[first - 10..]
            .iter()
            .for_each(|name| drop(world.await_event(name, "ClusterFull")));
    };
    await_line(10);
    world.await_reason("a/job/w39", "ClusterFull");
    let back_of_the_line =
        || Vec::from_iter((31..40).map(|number| world.get("ticket", &format!("a/job-w{number}"))));
    let before = back_of_the_line();
    world.finish_job("a/first");
    world.await_phase("a/job/w10", "Running");
    await_line(11);

    // The Lease is the clock. Renewals go on for longer than the driver's slowest round, which is
    // 15 seconds.
    let renewed = || {
        let lease = world.get("lease", "cede-system/cede");
        lease["spec"]["renewTime"]
            .as_str()
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let await_renewals = |seconds| {
        let until = renewed() + jiff::SignedDuration::from_secs(seconds);
        wait_until("the Lease is renewed", || renewed() >= until);
        let mut writes = world.writes();
        writes.remove("leases");
        writes
    };
    let settled = await_renewals(2);
    assert_eq!(await_renewals(17), settled);
    assert_eq!(back_of_the_line(), before);
}

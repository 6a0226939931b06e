//! Taking cede out of a cluster.

use serde_json::json;

use super::{World, pod, service};
use crate::assert_has;
use crate::harness::{Cluster, Job, Pods, Project, Stop, wait_until, wait_until_eq};

#[test]
fn a_purge_leaves_nothing_of_cedes_and_says_what_stays_suspended() {
    let mut world = World::on(Cluster::dedicated(), &[3], &[], &[]);
    world.add_project(
        Project::new("a")
            .quota("gpus", 3)
            .spec(json!({"members": [{"user": "member-a"}]})),
    );
    world.set(json!({"autoscaler": {"enabled": true}}));
    world.create(service("Deployment", "a/web", 1, "low"));
    world.create(pod("a/bare", 1));
    world.run([Job::new("a/paused").gpus(1)]);
    world.cede(&["suspend", "a/job/paused"]).success();
    world.await_reason("a/job/paused", "SuspendedByOwner");
    world.create(
        Job::new("a/large")
            .gpus(3)
            .priority("low")
            .pod_spec(json!({"priorityClassName": "low"})),
    );
    world.await_event("a/large", "ClusterFull");
    wait_until_eq("the placeholders", 1, || {
        world.list("pods", "cede-system").len()
    });
    assert!(world.server.terminate().success());
    // What `helm uninstall` would remove of the rights that the server ran with.
    world.kubectl(&[
        "delete",
        "clusterrolebinding,clusterrole",
        "cede-scheduler",
        "cede-workload-kinds",
    ]);

    world.cede(&["uninstall"]).success();
    let said = world.cede(&["uninstall", "--purge"]).success();
    assert_has(&said, "priorityclass/low stays, since workloads name it");
    let kinds = "nodes,namespaces,crds,priorityclasses,clusterroles,clusterrolebindings,mutatingwebhookconfigurations,\
        validatingwebhookconfigurations,rolebindings,jobs,deployments,replicasets,pods,events,secrets";
    wait_until("nothing of cede's is left", || {
        let all: serde_json::Value =
            serde_json::from_str(&world.kubectl(&["get", kinds, "-A", "-o=json"])).unwrap();
        let marks = |object: &serde_json::Value| {
            let meta = &object["metadata"];
            json!([
                meta["namespace"],
                meta["name"],
                meta["labels"],
                meta["annotations"],
                object["source"]
            ])
            .to_string()
        };
        let left: Vec<_> = all["items"]
            .as_array()
            .unwrap()
            .iter()
            .map(marks)
            .filter(|marks| marks.contains("cede"))
            .collect();
        if left.is_empty() { Ok(()) } else { Err(left) }
    });

    let line = said
        .lines()
        .find(|line| line.starts_with("a/job/paused stays suspended"))
        .expect(&said);
    crate::harness::run(
        world
            .admin()
            .command("sh")
            .args(["-c", line.split_once("run: ").unwrap().1]),
        "",
    )
    .success();
    wait_until_eq("its running pods", 1, || {
        world.running(&Pods::of_job("a/paused")).len()
    });
}

#[test]
fn a_removal_loses_no_stopped_pod_and_starts_nothing_that_its_owner_suspended() {
    let mut world = World::on(
        Cluster::dedicated(),
        &[4],
        &[("a", 0), ("b", 4), ("c", 0)],
        &[],
    );
    let (refused, slow, paused) = ("a/refused", "c/slow", "c/paused");
    [refused, slow, paused]
        .iter()
        .for_each(|id| _ = world.create(pod(id, 1)));
    world.create(service("Deployment", "c/web", 1, "low"));
    wait_until_eq("the running pods", 4, || world.running(&Pods::all()).len());
    for (id, ticket) in [
        ("c/pod/paused", "c/pod/paused"),
        ("c/deployment/web", "c/deployment/web#0"),
    ] {
        world.cede(&["suspend", id]).success();
        world.await_reason(ticket, "SuspendedByOwner");
    }
    world.kubectl(&[
        "label",
        "namespace",
        "a",
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    world.kubelets.on_delete(Pods::named(slow), Stop::Hang);
    world.create(Job::new("b/owner").gpus(4));
    world.await_reason("a/pod/refused", "InvalidWorkload");
    wait_until("it is ending", || {
        world.get("pod", slow)["metadata"]["deletionTimestamp"].is_string()
    });
    assert!(world.server.terminate().success());

    let first = std::thread::scope(|scope| {
        let admin = world.admin();
        let removal = scope.spawn(move || admin.cede(&["uninstall", "--purge"]));
        wait_until("all else is released", || {
            world.get("namespace", "c")["metadata"]["labels"]["cede.dev/project"].is_null()
        });
        world.delete("job", "b/owner");
        world.kubelets.on_delete(Pods::all(), Stop::AT_ONCE);
        removal.join().unwrap()
    });
    assert!(!first.status.success());
    assert_has(&first.stdout, "a/pod/refused cannot be created again");
    assert_has(&first.stdout, "c/pod/slow created again");

    world.kubectl(&[
        "label",
        "namespace",
        "a",
        "pod-security.kubernetes.io/enforce-",
    ]);
    let said = wait_until("it is complete", || {
        Some(world.cede(&["uninstall", "--purge"])).filter(|done| done.status.success())
    })
    .stdout;
    let running = || {
        world
            .running(&Pods::all())
            .iter()
            .map(|pod| pod["metadata"]["name"].clone())
            .collect::<Vec<_>>()
    };
    wait_until_eq("the running pods", ["refused", "slow"], running);
    for (_, command) in said
        .lines()
        .filter_map(|line| line.split_once("to resume it, run: "))
    {
        crate::harness::run(world.admin().command("sh").args(["-c", command]), "").success();
    }
    wait_until_eq("the running pods", 4, || running().len());
}

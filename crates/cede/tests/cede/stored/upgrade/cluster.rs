//! On a cluster, as docs/operations.md says: the new `cede install`, and then `helm upgrade`.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::{Value, json};

use super::{assert_records_are_kept, released};
use crate::assert_has;
use crate::harness::{
    CHART, Cluster, Job, Node, Output, Pods, Project, Stop, cede_command, elements, run,
    scratch_dir, text, wait_until, wait_until_eq,
};
use crate::kubernetes::program::Program;
use crate::kubernetes::{World, on};
use crate::timeline::await_whole_preemptions;

const STEP: u64 = 7;

fn old_cede(cluster: &Cluster, args: &[&str]) -> Output {
    run(cluster.admin().command(released("cede")).args(args), "")
}

/// Stand-in kubelets run no image, so the test runs the server with the account that this makes.
fn helm(cluster: &Cluster, verb: &str, chart: &Path) {
    let mut helm = cluster.admin().command("helm");
    run(
        helm.args([verb, "cede", "-n", "cede-system"]).arg(chart),
        "",
    )
    .success();
}

/// Three nodes of one GPU, served by the release through the link `binary`.
fn released_world(binary: &Path) -> World {
    let cluster = Cluster::dedicated();
    for node in ["n1", "n2", "n3"] {
        cluster.add_node(Node::new(node).gpus(1));
    }
    old_cede(&cluster, &["install"]).success();
    helm(&cluster, "install", &released("deploy/helm/cede"));
    symlink(released("cede"), binary).unwrap();
    let mut server = cluster.as_the_charts_account().spawn_server_of(binary, &[]);
    server.wait_until_ready();
    let world = World { server, cluster };
    world.add_project(Project::new("owner").quota("gpus", 3));
    world.add_project(Project::new("borrower").quota("gpus", 0));
    // No deadline passes in this test.
    world.set(json!({"saveMargin": "9m"}));
    world
}

/// Starts `borrower/VICTIM` on a node, and has `owner/for-VICTIM` reclaim that. Returns the victim's
/// program once it is asked to save.
fn reclaim(world: &World, victim: &str, node: &str) -> Program {
    let job = |id: &str| Job::new(id).gpus(1).pod_spec(on(node));
    let id = format!("borrower/{victim}");
    world.run([job(&id)
        .annotation("cede.dev/checkpoint-time", "0s")
        .pod_spec(json!({"terminationGracePeriodSeconds": 540}))]);
    let program = Program::in_only(world, &Pods::of_job(&id));
    world.create(job(&format!("owner/for-{victim}")));
    program.await_request(world);
    program
}

/// Lets the preemptor of a victim that has saved finish, and the victim restore.
fn resume(world: &World, victim: &str) -> Program {
    world.await_phase(&format!("owner/job/for-{victim}"), "Running");
    world.finish_job(&format!("owner/for-{victim}"));
    world.await_phase(&format!("borrower/job/{victim}"), "Running");
    let program = Program::in_only(world, &Pods::of_job(&format!("borrower/{victim}")));
    program.restore(world, STEP);
    program
}

/// The phase and the reason of each workload in what `cede queue` lists.
fn standings(queue: &Value) -> Value {
    let standing = |row: &Value| {
        let name = text(&row["workload"]).rsplit('/').next().unwrap();
        (name.to_owned(), json!([row["phase"], row["reason"]]))
    };
    elements(queue).iter().map(standing).collect()
}

#[test]
#[ignore = "it needs the release's binary: cargo xtask upgrade"]
fn preemptions_under_way_end_once_and_nothing_else_is_disturbed() {
    let directory = scratch_dir();
    let binary = directory.path().join("cede");
    let mut world = released_world(&binary);

    // One preemption is over, one victim has yet to save, and one has saved and is slow to exit.
    reclaim(&world, "steady", "n1").report(&world, STEP);
    let steady = resume(&world, "steady");
    let saving = reclaim(&world, "saving", "n2");
    let stopping = reclaim(&world, "stopping", "n3");
    let slow_pod = || Pods::named(&stopping.pod);
    world.kubelets.on_delete(slow_pod(), Stop::Hang);
    stopping.report(&world, STEP);
    world.create(Job::new("borrower/next").gpus(1).priority("low"));
    world.create(
        Job::new("owner/held")
            .gpus(1)
            .spec(json!({"suspend": true})),
    );
    let midway = json!({
        "steady": ["Running", null], "saving": ["Saving", null], "stopping": ["Stopping", null],
        "for-saving": ["Waiting", "VictimsStopping"], "for-stopping": ["Waiting", "VictimsStopping"],
        "next": ["Waiting", "HigherPriorityAhead"], "held": ["Waiting", "SuspendedByOwner"],
    });
    wait_until_eq("the release's queue", midway.clone(), || {
        standings(&old_cede(&world, &["queue", "-o", "json"]).json())
    });
    let before = wait_until("the release has all three on record", || {
        let records = old_cede(&world, &["preemptions", "-o", "json"]).json();
        (elements(&records).len() == 3).then_some(records)
    });

    world.install_cede();
    helm(&world, "upgrade", Path::new(CHART));
    assert!(world.server.terminate().success());
    fs::remove_file(&binary).unwrap();
    symlink(cede_command().get_program(), &binary).unwrap();
    world.server.restart();

    wait_until_eq("the queue", midway, || standings(&world.json(&["queue"])));
    let why = world.cede(&["why", "owner/job/for-saving"]).success();
    assert_has(&why, "borrower/job/saving");
    world.wait_for_running_jobs(&["borrower/saving", "borrower/steady"]);

    saving.await_request(&world);
    saving.report(&world, STEP);
    resume(&world, "saving");
    assert_eq!(world.ticket("owner/job/for-stopping")["phase"], "Waiting");
    world.kubelets.on_delete(slow_pod(), Stop::AT_ONCE);
    resume(&world, "stopping");
    let after = await_whole_preemptions(3, || world.json(&["preemptions"]));
    assert_records_are_kept(&before, &after);

    let pod = steady.stored(&world);
    assert_eq!(pod["metadata"]["uid"], steady.uid);
    assert!(pod["metadata"]["deletionTimestamp"].is_null(), "{pod:#}");
    for victim in ["steady", "saving", "stopping"] {
        let why = world.json(&["why", &format!("borrower/job/{victim}")]);
        assert_eq!(why["interruptions"], 1, "{victim}");
        world.finish_job(&format!("borrower/{victim}"));
    }
    world.finish_job("borrower/next");
    world.await_reason("owner/job/held", "SuspendedByOwner");
    world.patch("job", "owner/held", json!({"spec": {"suspend": false}}));
    world.finish_job("owner/held");

    let jobs = world.list("jobs", "");
    assert!(jobs.iter().all(|job| job["status"]["failed"].is_null()));
    assert_eq!(world.kubelets.overbookings(), [""; 0]);
    wait_until("every Job is in the history, once", || {
        let history = world.json(&["history"]);
        (elements(&history).len() == jobs.len())
            .then_some(())
            .ok_or(history)
    });
}

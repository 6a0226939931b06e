//! A run that cede asked to save or to stop is neither finished nor failed by the way that it ends.

use serde_json::{Value, json};

use super::program::Program;
use super::{World, merged, pod};
use crate::assert_has;
use crate::harness::{Job, Pods, Stop, text, wait_until, wait_until_eq};

const TRAIN: &str = "a/job/train";

/// One node, where no request's deadline comes before a test has given up.
fn world(gpus: u32) -> World {
    let world = World::new(&[gpus], &[("a", 8)]);
    world.set(json!({"saveMargin": "1h", "minRuntimeCap": "0s"}));
    world
}

fn train() -> Job {
    Job::new("a/train").gpus(1).priority("low")
}

fn can_be_asked(job: Job) -> Job {
    job.annotation("cede.dev/checkpoint-time", "0s")
}

/// Any exit code but 0 fails it, even that of a pod which its suspension deletes.
fn unforgiving(job: Job) -> Job {
    let rule = json!({"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0]}});
    job.spec(json!({"podFailurePolicy": {"rules": [rule]}}))
}

fn urgent(gpus: u32) -> Job {
    Job::new("a/urgent").gpus(gpus).priority("high")
}

/// Runs the Job `train`, and returns its program once that has heard a request to save.
fn asked(world: &World, job: Job) -> Program {
    world.run([can_be_asked(job)]);
    let program = Program::in_only(world, &Pods::of_job("a/train"));
    world.create(urgent(1));
    program.await_request(world);
    program
}

/// Lets `urgent` run and go, after which the Job `train` must run again with nothing counted.
#[track_caller]
fn assert_resumes(world: &World, pods: usize) {
    world.await_phase("a/job/urgent", "Running");
    world.await_phase(TRAIN, "Suspended");
    world.delete("job", "a/urgent");
    Program::all_in(world, &Pods::of_job("a/train"), pods);
    world.await_phase(TRAIN, "Running");
    assert_nothing_counted(world);
}

#[track_caller]
fn assert_nothing_counted(world: &World) {
    let status = &world.get("job", "a/train")["status"];
    for count in ["succeeded", "failed", "completedIndexes"] {
        assert_eq!(status[count], Value::Null, "{status:#}");
    }
}

#[test]
fn a_job_that_exits_on_the_request_runs_again_and_is_then_believed() {
    let world = world(1);
    world
        .kubelets
        .on_delete(Pods::of_job("a/train"), Stop::Hang);
    world.run([can_be_asked(train())]);
    for (reports, code, times) in [(true, 0, 1), (false, 0, 2), (false, 1, 3)] {
        let program = Program::in_only(&world, &Pods::of_job("a/train"));
        world.create(urgent(1));
        program.await_request(&world);
        if reports {
            program.report(&world, 7);
        }
        program.exit(&world, code);
        assert_resumes(&world, 1);
        let standing = &world.ticket(TRAIN)["standing"];
        assert_eq!(standing["interruptions"], times);
        assert_eq!(standing["lastStop"]["why"]["kind"], "Preempted");
    }
    world.finish_job("a/train");
    world.await_phase(TRAIN, "Finished");
}

#[test]
fn a_rank_that_exits_first_completes_no_index_and_cuts_no_save_short() {
    let world = world(2);
    let indexed = train().pods(2).spec(json!({"completionMode": "Indexed"}));
    world.run([can_be_asked(unforgiving(indexed))]);
    let ranks = Program::all_in(&world, &Pods::of_job("a/train"), 2);
    world.create(urgent(2));
    ranks[1].await_request(&world);
    ranks[1].exit(&world, 0);
    wait_until_eq("its mark", "exited 0", || ranks[1].mark(&world));
    // cede has acted on that by the time that it has started a later Job.
    world.run([Job::new("a/marker")]);
    assert_eq!(world.ticket(TRAIN)["phase"], "Saving");

    ranks[0].report(&world, 7);
    assert_resumes(&world, 2);
}

#[test]
fn no_controller_sees_how_a_pod_ends_on_cedes_sigterm() {
    let world = world(1);
    world.run([unforgiving(train())]);
    for code in [0, 143] {
        let pods = Pods::of_job("a/train");
        let program = Program::in_only(&world, &pods);
        world.kubelets.on_delete(pods, Stop::with_exit_code(code));
        let meta = &program.stored(&world)["metadata"];
        let list = format!(
            "/api/v1/namespaces/a/pods?fieldSelector=metadata.name%3D{}",
            text(&meta["name"])
        );
        let version = text(&meta["resourceVersion"]);
        let changes = world.api().watch(&list, version).unwrap();
        world.create(urgent(1));
        let mut last = Value::Null;
        for change in changes {
            assert_eq!(change["object"]["status"]["phase"], "Running");
            last = change;
            if last["type"] == "DELETED" {
                break;
            }
        }
        assert_eq!(
            last["object"]["metadata"]["annotations"]["cede.dev/doubted"],
            format!("stopped {code}")
        );
        assert_resumes(&world, 1);
    }
}

#[test]
fn a_restart_in_place_while_it_saves_spends_none_of_a_jobs_backoff_limit() {
    let world = world(1);
    let restarting = train().pod_spec(json!({"restartPolicy": "OnFailure"}));
    let program = asked(&world, restarting);
    let mut containers = program.stored(&world)["status"]["containerStatuses"].take();
    containers[0]["restartCount"] = json!(1);
    let path = world.api().object("pod", &program.pod).unwrap();
    let restarted = json!({"status": {"containerStatuses": containers}});
    let stored = world.api().patch(&format!("{path}/status"), &restarted);
    assert_eq!(
        stored.unwrap()["status"]["containerStatuses"][0]["restartCount"],
        0
    );
    program.report(&world, 7);
    assert_resumes(&world, 1);
}

#[test]
fn a_job_that_exits_on_a_request_that_was_called_off_runs_again() {
    let world = world(1);
    let program = asked(&world, train());
    world.delete("job", "a/urgent");
    world.await_event("a/train", "Spared");
    program.report(&world, 7);
    program.exit(&world, 0);
    assert_has(
        &world.await_event("a/train", "Withdrawn"),
        "after it was asked to save",
    );
    wait_until("another pod runs", || {
        let running = world.running(&Pods::of_job("a/train"));
        running
            .iter()
            .any(|pod| pod["metadata"]["uid"] != program.uid)
    });
    assert_nothing_counted(&world);
    world.finish_job("a/train");
}

#[test]
fn a_job_that_outlasts_a_request_that_was_called_off_is_believed_again() {
    let world = World::new(&[1], &[("a", 8)]);
    world.set(json!({"saveMargin": "15s", "stopMargin": "1s"}));
    let program = asked(&world, train());
    world.delete("job", "a/urgent");
    assert_has(&program.mark(&world), "awaited");
    wait_until_eq("its mark", "", || program.mark(&world));
    program.exit(&world, 0);
    world.await_phase(TRAIN, "Finished");
    assert_eq!(program.stored(&world)["status"]["phase"], "Succeeded");
}

#[test]
fn a_job_that_exits_on_the_request_while_cede_is_down_runs_again() {
    let mut world = world(1);
    let program = asked(&world, train());
    world.server.kill();
    program.exit(&world, 0);
    let path = world.api().object("pod", &program.pod).unwrap();
    let ended = json!({"status": {"phase": "Succeeded"}});
    let refusal = world.api().patch(&format!("{path}/status"), &ended);
    assert_has(&format!("{refusal:?}"), "need-cede-running");
    world.server.restart();
    assert_resumes(&world, 1);
}

#[test]
fn a_bare_pod_that_exits_on_the_request_is_created_again() {
    let world = world(1);
    let metadata = json!({
        "labels": {"kueue.x-k8s.io/priority-class": "low"},
        "annotations": {"cede.dev/checkpoint-time": "0s"},
    });
    let spec = json!({"restartPolicy": "Never"});
    world.create(merged(
        pod("a/bare", 1),
        json!({"metadata": metadata, "spec": spec}),
    ));
    world.await_phase("a/pod/bare", "Running");
    let first = Program::in_only(&world, &Pods::named("a/bare"));
    world.create(urgent(1));
    first.await_request(&world);
    first.exit(&world, 0);
    world.await_phase("a/job/urgent", "Running");
    world.delete("job", "a/urgent");

    let second = Program::in_only(&world, &Pods::named("a/bare"));
    assert_ne!(second.uid, first.uid);
    second.exit(&world, 0);
    wait_until_eq("its phase", "Succeeded", || {
        second.stored(&world)["status"]["phase"].clone()
    });
}

#[test]
fn the_pods_of_a_job_that_is_deleted_while_it_saves_go() {
    let world = world(1);
    let program = asked(&world, train());
    world.delete("job", "a/train");
    world.await_phase("a/job/urgent", "Running");
    assert_eq!(program.stored(&world), Value::Null);
}

#[test]
fn neither_a_finalizer_nor_full_annotations_keep_a_victims_room() {
    const MOST_ANNOTATION_BYTES: usize = 256 << 10;
    let world = world(2);
    let kept = json!({"template": {"metadata": {"finalizers": ["example.com/keep"]}}});
    world.run([
        train().spec(kept),
        Job::new("a/full").gpus(1).priority("low"),
    ]);
    let [kept, full] = ["a/train", "a/full"].map(|id| Program::in_only(&world, &Pods::of_job(id)));
    let annotations = full.stored(&world)["metadata"]["annotations"].take();
    let size = |(key, value): (&String, &Value)| key.len() + text(value).len();
    let used: usize = annotations.as_object().unwrap().iter().map(size).sum();
    let filling = "x".repeat(MOST_ANNOTATION_BYTES - used - "filling".len());
    let patch = json!({"metadata": {"annotations": {"filling": filling}}});
    world.patch("pod", &full.pod, patch);

    world.run([urgent(2)]);
    assert_eq!(kept.stored(&world)["status"]["phase"], "Failed");
    world.patch("pod", &kept.pod, json!({"metadata": {"finalizers": null}}));
}

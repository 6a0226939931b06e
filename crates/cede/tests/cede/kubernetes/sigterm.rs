//! Workloads that declare that they save on SIGTERM.

use std::time::Duration;

use serde_json::{Value, json};

use super::program::Program;
use super::{World, merged, pod, service};
use crate::assert_has;
use crate::harness::{Job, Pods, Project, Stop, wait_until};

const KEY: &str = "cede.dev/saves-on-sigterm";

fn declaring(object: Value, takes: &str) -> Value {
    merged(object, json!({"metadata": {"annotations": {KEY: takes}}}))
}

fn train(takes: &str) -> Job {
    Job::new("a/train")
        .gpus(1)
        .priority("low")
        .annotation(KEY, takes)
}

/// Has a high Job stop the workload, and returns the milliseconds of work that it has kept so far.
fn kept_through_a_stop(world: &World, id: &str, meanwhile: impl FnOnce()) -> i64 {
    world.await_phase(id, "Running");
    world.create(Job::new("a/urgent").gpus(2).priority("high"));
    meanwhile();
    world.await_phase("a/job/urgent", "Running");
    world.await_phase(id, "Suspended");
    let last_stop = world.ticket(id)["standing"]["lastStop"].take();
    world.delete("job", "a/urgent");
    last_stop["progress"].as_i64().unwrap()
}

#[test]
fn the_declaration_is_checked_and_lengthens_the_grace_of_every_pod_below_it() {
    let world = World::new(&[8], &[("a", 8)]);
    let refusal = |job: Job| world.admin().apply(job).failure();
    assert_has(&refusal(train("true")), KEY);
    assert_has(
        &refusal(Job::new("a/x").annotation("cede.dev/save-on-sigterm", "1m")),
        &format!("did you mean {KEY}?"),
    );
    assert_has(
        &refusal(Job::new("a/x").label(KEY, "1m")),
        "this is an annotation",
    );

    let on_template = json!({"spec": {"template": {"metadata": {"annotations": {KEY: "1s"}}}}});
    let web = merged(service("Deployment", "a/web", 1, "low"), on_template);
    world.create(declaring(web, "2m"));
    world.create(train("45s"));
    world.create(declaring(pod("a/slow", 1), "100h"));
    world.create(declaring(pod("a/quick", 1), "1s"));
    for (pods, seconds) in [
        (Pods::labelled("app", "web"), 250),
        (Pods::of_job("a/train"), 100),
        (Pods::named("a/slow"), 600),
        (Pods::named("a/quick"), 30),
    ] {
        let pod = wait_until("it runs", || world.running(&pods).pop());
        assert_eq!(pod["spec"]["terminationGracePeriodSeconds"], seconds);
    }
}

#[test]
fn a_gang_keeps_its_work_only_if_every_pod_exits_cleanly_within_its_grace() {
    let world = World::new(&[1, 1], &[("a", 8)]);
    world.set(json!({"minRuntimeCap": "0s", "declaredTimeCap": "3s"}));
    world.create(train("1s").pods(2));
    let stop = |first, second| {
        world.kubelets.on_delete(Pods::on_node("n1"), first);
        world.kubelets.on_delete(Pods::on_node("n2"), second);
        Program::all_in(&world, &Pods::of_job("a/train"), 2);
        world.await_phase("a/job/train", "Running");
        world.create(Job::new("a/urgent").gpus(1).priority("high"));
        world.await_phase("a/job/urgent", "Running");
        world.await_phase("a/job/train", "Suspended");
        let last_stop = world.ticket("a/job/train")["standing"]["lastStop"].take();
        world.kubelets.on_delete(Pods::all(), Stop::AT_ONCE);
        world.delete("job", "a/urgent");
        last_stop["progress"].as_i64().unwrap()
    };
    let saves_in = |millis| Stop::After {
        delay: Duration::from_millis(millis),
        exit_code: 0,
    };
    for other in [Stop::AT_ONCE, Stop::with_exit_code(1), saves_in(60_000)] {
        assert_eq!(stop(saves_in(0), other), 0, "{other:?}");
    }
    assert!(stop(saves_in(0), saves_in(500)) > 0);
}

#[test]
fn a_replica_saves_on_sigterm_across_a_restart_of_cede_and_an_undeclared_job_does_not() {
    let mut world = World::new(&[2], &[("a", 8)]);
    world.set(json!({"minRuntimeCap": "0s"}));
    world
        .kubelets
        .on_delete(Pods::all(), Stop::with_exit_code(0));
    world.create(Job::new("a/plain").gpus(1).priority("low"));
    assert_eq!(kept_through_a_stop(&world, "a/job/plain", || ()), 0);
    world.delete("job", "a/plain");

    let (id, pods) = ("a/statefulset/store#0", Pods::named("a/store-0"));
    world.create(declaring(service("StatefulSet", "a/store", 1, "low"), "1s"));
    world.await_phase(id, "Running");
    world.kubelets.on_delete(pods.clone(), Stop::Hang);
    world.create(Job::new("a/first").gpus(2).priority("high"));
    wait_until("it is sent SIGTERM", || world.running(&pods).is_empty());
    world.server.kill();
    world.kubelets.on_delete(pods, Stop::with_exit_code(0));
    world.server.restart();
    world.await_phase(id, "Suspended");
    assert!(world.ticket(id)["standing"]["lastStop"]["progress"].as_i64() > Some(0));
}

#[test]
fn a_report_from_a_pod_in_its_grace_counts() {
    let world = World::new(&[2], &[]);
    // With required contents, a clean exit alone would prove nothing.
    let checkpoints = json!({"checkpoints": {"requiredContents": ["model"]}});
    world.add_project(Project::new("a").spec(checkpoints));
    let pods = Pods::of_job("a/train");
    world.kubelets.on_delete(pods.clone(), Stop::Hang);
    world.create(train("1s"));
    let program = Program::in_only(&world, &pods);
    let kept = kept_through_a_stop(&world, "a/job/train", || {
        wait_until("it is sent SIGTERM", || world.running(&pods).is_empty());
        program.report(&world, 7);
        program.exit(&world, 143);
    });
    assert!(kept > 0);
    let saved = &world.ticket("a/job/train")["standing"]["saved"];
    assert_eq!(saved["last"]["step"], 7);
}

//! The checkpoint exchange, with the Python helper speaking for a pod.

use serde_json::{Value, json};

use super::World;
use crate::assert_has;
use crate::harness::{Job, Output, Pods, Project, command, run, scratch_dir, text};
use crate::timeline::{await_whole_preemptions, steps};

/// Runs Python with what the kubelet would give the container of a Job's pod.
fn in_pod(world: &World, job: &str, script: &str) -> Output {
    let pod = world.running(&Pods::of_job(job)).remove(0);
    let directory = scratch_dir();
    let id = format!(
        "{}/{}",
        text(&pod["metadata"]["namespace"]),
        text(&pod["metadata"]["name"])
    );
    std::fs::write(
        directory.path().join("token"),
        world.pod_token(&id, &["cede.dev"]),
    )
    .unwrap();
    let url = pod["spec"]["containers"][0]["env"]
        .as_array()
        .unwrap()
        .iter()
        .find(|variable| variable["name"] == "CEDE_URL")
        .unwrap();
    let mut python = command("python3");
    python
        .env("PYTHONPATH", crate::repository().join("python"))
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .env("CEDE_URL", text(&url["value"]));
    python
        .env(
            "CEDE_WORKLOAD",
            text(&pod["metadata"]["annotations"]["cede.dev/workload"]),
        )
        .env("CEDE_TOKEN_FILE", directory.path().join("token"));
    run(
        python.arg("-"),
        &format!("import cede, time\nsession = cede.Session()\n{script}"),
    )
}

#[test]
fn a_victim_is_asked_reports_and_is_then_stopped() {
    let world = World::new(&[2], &[]);
    world.add_project(
        Project::new("a")
            .spec(json!({"checkpoints": {"requiredContents": ["model", "optimizer"]}})),
    );
    world.set(json!({"saveMargin": "2m"}));
    let job = |id| {
        Job::new(id)
            .gpus(1)
            .priority("low")
            .annotation("cede.dev/checkpoint-time", "0s")
    };
    world.run([job("a/train"), Job::new("a/other").gpus(1).priority("high")]);
    world.create(Job::new("a/urgent").gpus(1).priority("high"));
    let asked = "while not session.should_save():\n    time.sleep(0.01)\n";
    assert_has(
        &in_pod(
            &world,
            "a/train",
            &format!("{asked}session.saved(7, ['model'])"),
        )
        .failure(),
        "lacks optimizer",
    );

    let report = |token: &str, body: Value| {
        let request = world.server.http.post(
            world
                .server
                .url("/api/v1/workloads/a/job/train/checkpoints"),
        );
        request
            .bearer_auth(token)
            .json(&body)
            .send()
            .unwrap()
            .status()
            .as_u16()
    };
    let token_of = |job| {
        world.pod_token(
            &format!(
                "a/{}",
                text(&world.running(&Pods::of_job(job))[0]["metadata"]["name"])
            ),
            &[],
        )
    };
    let good = json!({"step": 7, "contents": ["model", "optimizer"], "finished": true});
    assert_eq!(
        [
            report("forged", good.clone()),
            report(&token_of("a/other"), good.clone())
        ],
        [401, 403]
    );
    assert_eq!(report(&token_of("a/train"), json!({"step": -1})), 400);
    assert_eq!(
        report(
            &token_of("a/train"),
            super::merged(good, json!({"time": "2999-01-01T00:00:00Z"}))
        ),
        422
    );
    assert_eq!(world.ticket("a/job/train")["phase"], "Saving");

    in_pod(
        &world,
        "a/train",
        &format!("{asked}assert session.saved(7, ['model', 'optimizer'])"),
    )
    .success();
    world.wait_for_running_jobs(&["a/other", "a/urgent"]);
    world.finish_job("a/urgent");
    world.await_phase("a/job/train", "Running");
    in_pod(&world, "a/train", "assert session.restored(7)").success();
    await_whole_preemptions(1, || world.json(&["preemptions"]));
}

#[test]
fn a_victim_that_never_answers_is_stopped_at_the_deadline() {
    let world = World::new(&[1], &[("a", 1)]);
    world.set(json!({"saveMargin": "1s"}));
    world.run([Job::new("a/deaf")
        .gpus(1)
        .priority("low")
        .annotation("cede.dev/checkpoint-time", "0s")]);
    world.run([Job::new("a/urgent").gpus(1).priority("high")]);
    assert!(steps(&world.preemptions()[0]).contains(&"SaveTimedOut"));
}

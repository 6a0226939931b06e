//! Cordons, drains and booked maintenance, and what the history says of them and of Jobs that end.

use serde_json::{Value, json};

use super::{World, on, pod};
use crate::assert_has;
use crate::harness::{
    Cluster, Job, Pods, Postgres, Project, User, elements, text, wait_until, wait_until_eq,
};

fn free_and_deployable(world: &World) -> Value {
    let total = &world.json(&["capacity"])["total"];
    json!([total["free"], total["deployable"]])
}

/// The report's only row of work that was moved, once it counts this many stops.
fn await_moved(world: &World, stops: u64) -> Value {
    wait_until("the stops are in the report", || {
        let rows = world.json(&["report"])["withdrawals"].clone();
        if elements(&rows).len() == 1 && rows[0]["stops"] == stops {
            Ok(rows[0].clone())
        } else {
            Err(rows)
        }
    })
}

/// On PostgreSQL, where the other tests here use SQLite.
#[test]
fn a_drain_is_in_the_report_and_its_cordon_is_named_and_not_free() {
    let postgres = Postgres::start();
    let world = World::on(
        Cluster::lease(),
        &[2, 4],
        &[("a", 6)],
        &["--database-url", &postgres.url()],
    );
    world.run([Job::new("a/train")
        .gpus(2)
        .annotation("cede.dev/restore-time", "5m")]);
    world.run([Job::new("a/other").gpus(4)]);
    world.kubectl(&["drain", "n1", "--timeout=100s"]);

    let message = world.await_reason("a/job/train", "HealthyCapacityInsufficient");
    assert_has(&message, "n1 (cordoned)");
    assert_eq!(free_and_deployable(&world), json!([0, 0]));
    assert_has(
        &world.cede(&["capacity"]).success(),
        "n1 takes no new GPU work: it is cordoned",
    );

    let moved = await_moved(&world, 1);
    assert_eq!(
        json!([
            moved["project"],
            moved["cause"],
            moved["gpus"],
            moved["nodes"]
        ]),
        json!(["a", "Drain", 2, ["n1"]])
    );
    // Two GPUs take five minutes to restore, on top of what they had not saved.
    assert!(
        moved["lost_gpu_seconds"].as_u64().unwrap() >= 600,
        "{moved}"
    );
    let closed = || world.json(&["report"])["closed"][0].clone();
    wait_until("time under the cordon is counted", || {
        closed()["gpu_seconds"].as_u64() > Some(0)
    });
    assert_eq!(
        json!([closed()["cause"], closed()["gpus"]]),
        json!(["Cordoned", 2])
    );
    let report = world.cede(&["report"]).success();
    ["Drain", "cordoned"]
        .iter()
        .for_each(|word| assert_has(&report, word));
    let page = |path: &str| {
        let request = world
            .server
            .http
            .get(world.server.url(path))
            .bearer_auth(world.admin().token);
        request.send().unwrap().text().unwrap()
    };
    assert_has(&page("/"), "<td>Drain</td>");
    assert_has(&page("/nodes"), "aria-label=\"unavailable\"");
    let metrics = page("/metrics");
    assert_has(&metrics, "cede_closed_gpus{cause=\"Cordoned\"} 2");
    assert_has(
        &metrics,
        "cede_withdrawals_total{project=\"a\",cause=\"Drain\"} 1",
    );

    world.kubectl(&["uncordon", "n1"]);
    wait_until_eq("the cards under a cordon", 0, || closed()["gpus"].clone());
    assert_eq!(free_and_deployable(&world), json!([2, 2]));
}

#[test]
fn booked_nodes_are_cleared_stay_clear_through_a_restart_and_take_work_again() {
    let mut world = World::new(&[2, 2], &[]);
    world.add_project(
        Project::new("a")
            .quota("gpus", 4)
            .spec(json!({"members": [{"group": "team-a"}]})),
    );
    world.run([
        Job::new("a/gpu").gpus(1).pod_spec(on("n1")),
        Job::new("a/cpu").resource("cpu", 1).pod_spec(on("n1")),
        Job::new("a/fixed")
            .gpus(1)
            .pod_spec(on("n1"))
            .annotation("cede.dev/preemptible", "false"),
    ]);
    let refusal = |spec: Value| {
        let object = json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "bad"}, "spec": spec});
        world.admin().apply(object).failure()
    };
    assert_has(
        &refusal(json!({"nodes": ["n1", "n11"]})),
        "spec.nodes[1]: there is no node n11",
    );
    assert_has(
        &refusal(json!({"nodes": ["n1"], "project": "a"})),
        "spec.project",
    );
    assert_has(&refusal(json!({"project": "a"})), "gpus is missing");

    // A minute is less than any of them takes to leave, so clearing begins at once.
    let start = (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(60)).to_string();
    world
        .cede(&[
            "reserve",
            "--name",
            "firmware",
            "--maintenance",
            "n1",
            "--start",
            &start,
            "--for",
            "1h",
        ])
        .success();
    world.wait_for_running_jobs(&["a/fixed"]);
    let await_booking = |world: &World| {
        for job in ["a/job/gpu", "a/job/cpu"] {
            assert_has(
                &world.await_reason(job, "ReservedForOthers"),
                "firmware (maintenance of n1)",
            );
        }
    };
    await_booking(&world);
    let status = || world.get("reservation", "firmware")["status"].clone();
    wait_until("what stays is named", || {
        text(&status()["message"]).contains("a/job/fixed")
    });
    assert_eq!(status()["nodes"], json!(["n1"]));
    let moved = await_moved(&world, 2);
    assert_eq!(
        json!([moved["cause"], moved["gpus"], moved["nodes"]]),
        json!(["Maintenance", 1, ["n1"]])
    );
    assert_eq!(
        world.json(&["report"])["projects"]
            .as_array()
            .unwrap()
            .len(),
        1,
        "maintenance is no project"
    );
    assert!(
        world
            .preemptions()
            .iter()
            .all(|record| record["preemptor"] == "maintenance/firmware")
    );
    let seen_by_member = world
        .as_user(User::MEMBER_A)
        .cede(&["reservations"])
        .success();
    assert_has(&seen_by_member, "(maintenance of n1)");

    world.patch(
        "reservation",
        "firmware",
        json!({"spec": {"start": "2020-01-01T00:00:00Z"}}),
    );
    world.server.restart();
    wait_until_eq("its phase", "Active", || {
        world.get("reservation", "firmware")["status"]["phase"].clone()
    });
    world.create(
        Job::new("a/late")
            .resource("cpu", 1)
            .priority("high")
            .pod_spec(on("n1")),
    );
    world.await_reason("a/job/late", "ReservedForOthers");
    await_booking(&world);
    assert_has(
        &world.cede(&["capacity"]).success(),
        "n1 takes no new GPU work: it is under maintenance",
    );

    world.cede(&["delete", "reservation", "firmware"]).success();
    world.wait_for_running_jobs(&["a/cpu", "a/fixed", "a/gpu", "a/late"]);
}

#[test]
fn every_job_that_ran_is_in_the_history_even_one_deleted_while_preempted() {
    let world = World::new(&[2], &[("a", 2)]);
    world.run([
        Job::new("a/victim").gpus(2).priority("low"),
        Job::new("a/cpu").resource("cpu", 1),
    ]);
    world.run([Job::new("a/gang").gpus(1).pods(2).priority("high")]);
    world.await_phase("a/job/victim", "Suspended");
    world.create(Job::new("a/unstarted").gpus(2).priority("low"));
    world.await_phase("a/job/unstarted", "Waiting");
    ["a/unstarted", "a/victim", "a/cpu"]
        .iter()
        .for_each(|job| world.delete("job", job));
    wait_until_eq("the Jobs that have ended", 2, || {
        elements(&world.json(&["history"])).len()
    });
    // Kubernetes' times are in whole seconds, and a trace leaves out a job of no duration.
    let started: jiff::Timestamp = text(&world.ticket("a/job/gang")["standing"]["run"]["started"])
        .parse()
        .unwrap();
    wait_until("it has run for a while", || {
        jiff::Timestamp::now().duration_since(started).as_secs() >= 2
    });
    world.finish_job("a/gang");

    let jobs = wait_until("all three have ended", || {
        Some(world.json(&["history"])).filter(|jobs| elements(jobs).len() == 3)
    });
    let job = |name: &str| {
        elements(&jobs)
            .iter()
            .find(|job| job["name"] == format!("a/job/{name}"))
            .unwrap()
    };
    assert_eq!(
        json!([job("victim")["ending"], job("victim")["gpus"]]),
        json!(["DeletedWhilePreempted", 2])
    );
    assert_eq!(
        json!([job("cpu")["ending"], job("cpu")["gpus"]]),
        json!(["DeletedWhileRunning", 0])
    );
    assert_eq!(
        job("gang")["gpus"],
        2,
        "it gives up its GPUs as its pods complete"
    );
    assert_eq!(job("gang")["ending"], "Succeeded");
    assert_has(
        &world.cede(&["history"]).success(),
        "deleted while preempted",
    );

    let record = &world.preemptions()[0];
    assert_eq!(record["victims"][0]["state"], "NeverResumed");
    assert_has(
        &world.cede(&["preemptions", text(&record["id"])]).success(),
        "a/job/victim never resumed: it was deleted",
    );
    let trace = world.cede(&["history", "-o", "csv"]).success();
    assert_eq!(
        trace
            .lines()
            .skip(1)
            .map(|row| row.split(',').next().unwrap())
            .collect::<Vec<_>>(),
        ["a/job/gang"]
    );
}

#[test]
fn the_history_tells_success_from_failure_and_from_deletion() {
    let world = World::new(&[4], &[("a", 4)]);
    // This one is deleted in the moment that it fails.
    world.run([Job::new("a/brief")
        .gpus(1)
        .spec(json!({"ttlSecondsAfterFinished": 0}))]);
    for name in ["good", "bad", "deleted"] {
        world.create(pod(&format!("a/{name}"), 1));
        world.await_phase(&format!("a/pod/{name}"), "Running");
    }
    world.kubelets.exit(Pods::of_job("a/brief"), 1);
    world.kubelets.exit(Pods::named("a/good"), 0);
    world.kubelets.exit(Pods::named("a/bad"), 1);
    world.delete("pod", "a/deleted");
    let expected = json!({
        "a/job/brief": "Failed", "a/pod/good": "Succeeded", "a/pod/bad": "Failed", "a/pod/deleted": "DeletedWhileRunning",
    });
    wait_until_eq("the endings", expected, || {
        let jobs = world.json(&["history"]);
        elements(&jobs)
            .iter()
            .map(|job| (text(&job["name"]), job["ending"].clone()))
            .collect::<Value>()
    });
}

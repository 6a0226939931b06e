//! Reservations, their overrides and the audit log.

use serde_json::{Value, json};

use super::World;
use crate::assert_has;
use crate::harness::{Job, PriorityClass, Project, User, wait_until, wait_until_eq};

fn reservation(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": name}, "spec": spec})
}

#[test]
fn thirty_two_gpus_are_cleared_on_time_and_only_an_override_gets_in() {
    let world = World::new(&[8; 4], &[("a", 32)]);
    world.add_project(Project::new("b").spec(json!({"members": [{"user": "member-b"}]})));
    world.create(PriorityClass::new("top", 1_000_000));
    world.run((1..=4).map(|n| Job::new(&format!("b/borrower{n}")).gpus(8).priority("high")));
    let start = jiff::Timestamp::now() + jiff::SignedDuration::from_secs(8);
    world
        .cede(&[
            "reserve",
            "--name",
            "launch",
            "--project",
            "a",
            "--gpus",
            "32",
            "--gpus-per-node",
            "8",
            "--start",
            &start.to_string(),
            "--for",
            "1h",
        ])
        .success();
    world.wait_for_running_jobs(&[]);
    world.create(Job::new("b/top").gpus(1).priority("top"));
    assert_has(
        &world.await_reason("b/job/top", "ReservedForOthers"),
        "another project's reservation",
    );
    world.await_event("b/top", "ReservedForOthers");
    assert_has(
        &world.cede(&["why", "top"]).success(),
        "ReservedForOthers: It would fit but for reservation launch",
    );
    world.run([Job::new("a/launch").gpus(8).pods(3).priority("low")]);
    wait_until_eq("its phase", "Active", || {
        world.get("reservation", "launch")["status"]["phase"].clone()
    });

    assert_has(
        &world
            .admin()
            .apply(reservation("twice", json!({"project": "b", "gpus": 8})))
            .failure(),
        "reservation launch leaves only 0",
    );
    let backwards = json!({"project": "a", "gpus": 1, "start": "2031-01-02T00:00:00Z", "end": "2031-01-01T00:00:00Z"});
    assert_has(
        &world
            .admin()
            .apply(reservation("backwards", backwards))
            .failure(),
        "spec.end",
    );
    let let_in = |risk| {
        [
            "override",
            "launch",
            "--workload",
            "b/job/top",
            "--risk",
            risk,
        ]
    };
    assert_has(&world.cede(&let_in(" ")).failure(), "risk");
    assert_has(
        &world
            .as_user(User::MEMBER_B)
            .cede(&let_in("none"))
            .failure(),
        "forbidden",
    );
    let overrides = json!([{"workload": "b/job/top", "risk": "The launch has one GPU fewer", "authorisedBy": "someone-else"}]);
    let patch = json!({"spec": {"overrides": overrides}});
    world
        .admin()
        .patch("reservation", "launch", patch)
        .success();
    world.wait_for_running_jobs(&["a/launch", "b/top"]);
    assert_eq!(
        world.get("reservation", "launch")["spec"]["overrides"][0]["authorisedBy"],
        "admin"
    );
    let log = world.json(&["audit"]);
    let facts =
        ["action", "user", "name", "workload", "risk"].map(|fact| log[0][fact].as_str().unwrap());
    assert_eq!(
        facts,
        [
            "Override",
            "admin",
            "launch",
            "b/job/top",
            "The launch has one GPU fewer"
        ]
    );
    assert_eq!(
        log.as_array().unwrap().len(),
        4,
        "two projects, the reservation and the override: {log}"
    );
}

#[test]
fn a_reserved_card_that_degrades_is_replaced_or_shown_as_short() {
    let mut world = World::new(&[2, 2], &[("a", 2)]);
    world.apply(reservation("headroom", json!({"project": "a", "gpus": 2})));
    let await_room = |world: &World, room: Value| {
        wait_until_eq("its room", room, || {
            world.get("reservation", "headroom")["status"]["booking"]["room"].clone()
        })
    };
    await_room(&world, json!({"n1": 2}));
    world.kubectl(&[
        "label",
        "node",
        "n1",
        "metricsexporter.amd.com.gpu.1.state=unhealthy",
    ]);
    await_room(&world, json!({"n2": 2}));
    world.server.restart();
    world.kubelets.set_allocatable("n2", "amd.com/gpu", 1);
    wait_until("the shortfall is shown", || {
        world.get("reservation", "headroom")["status"]["shortfall"] == 1
    });
    world.create(Job::new("a/both").gpus(2));
    world.await_reason("a/job/both", "HealthyCapacityInsufficient");
    let total = &world.json(&["capacity"])["total"];
    assert_eq!(
        [
            "installed",
            "healthy",
            "allocated",
            "reserved",
            "deployable"
        ]
        .map(|figure| total[figure].as_u64().unwrap()),
        [4, 2, 0, 1, 0]
    );
}

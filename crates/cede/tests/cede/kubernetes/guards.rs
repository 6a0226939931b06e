//! A member cannot get round the rules.

use serde_json::json;

use super::{World, merged, pod};
use crate::assert_has;
use crate::harness::{Job, Pods, Project, User, text, wait_until};

#[test]
fn text_that_could_mislead_is_refused_and_kept_out_of_tickets() {
    let world = World::new(&[1], &[("a", 1)]);
    let job = |owner| Job::new("a/x").gpus(1).annotation("cede.dev/owner", owner);
    let refusal = world.admin().apply(job("ada\u{202e}")).failure();
    assert_has(&refusal, "cede.dev/owner: character 4 is U+202E");
    let overrides = json!([{"workload": "a/job/x", "risk": "late\u{1b}[2J"}]);
    let reservation = json!({
        "apiVersion": "cede.dev/v1alpha1", "kind": "Reservation", "metadata": {"name": "r"},
        "spec": {"project": "a", "gpus": 1, "overrides": overrides},
    });
    let refusal = world.admin().apply(reservation).failure();
    assert_has(&refusal, "spec.overrides[0].risk: character 5 is U+001B");

    // What a controller makes is let in, like what was there before cede.
    let mut made = serde_json::Value::from(job("ada\u{202e}"));
    let owner = world.create(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "a", "name": "maker"}}));
    made["metadata"]["ownerReferences"] = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "maker", "uid": owner["metadata"]["uid"], "controller": true}]);
    world.create(made);
    world.await_phase("a/job/x", "Running");
    assert_eq!(world.ticket("a/job/x")["owner"], "ada\\u{202e}");
}

#[test]
fn a_member_has_a_namespace_and_no_way_past_its_limit() {
    let world = World::new(&[8], &[("b", 0)]);
    world.add_project(
        Project::new("a")
            .limit("gpus", 2)
            .spec(json!({"members": [{"group": "team-a"}]})),
    );
    let member = world.as_user(User::MEMBER_A);
    wait_until("the member is bound", || {
        member
            .kubectl(&["get", "tickets", "-n", "a"])
            .status
            .success()
    });
    assert_has(&member.apply(Job::new("b/trespass")).failure(), "forbidden");

    member
        .apply(
            Job::new("a/elastic")
                .gpus(1)
                .priority("low")
                .spec(json!({"parallelism": 1, "completions": 9})),
        )
        .success();
    world.await_phase("a/job/elastic", "Running");
    assert_eq!(world.ticket("a/job/elastic")["owner"], "member-a");
    member.patch(
        "job",
        "a/elastic",
        json!({"metadata": {"annotations": {"cede.dev/preemptible": "false", "cede.dev/submitted-by": "admin"}}}),
    )
    .success();
    member.patch(
        "job",
        "a/elastic",
        json!({"metadata": {"annotations": {"cede.dev/preemptible": null}}, "spec": {"parallelism": 5}}),
    )
    .success();
    wait_until("it has grown to the limit", || {
        world.running(&Pods::all()).len() == 2
    });

    member
        .apply(merged(
            pod("a/named", 4),
            json!({"spec": {"nodeName": "n1", "schedulerName": "mine"}}),
        ))
        .success();
    member.apply(Job::new("a/big").gpus(4)).success();
    world.await_reason("a/pod/named", "QuotaExhausted");
    assert_has(
        &member
            .patch("pod", "a/named", json!({"spec": {"schedulingGates": null}}))
            .failure(),
        "only cede lifts the gate",
    );
    assert_has(
        &member.patch(
            "pod",
            "a/named",
            json!({"metadata": {"annotations": {"cede.dev/submitted-at": "2020-01-01T00:00:00Z"}}}),
        )
        .failure(),
        "only cede writes",
    );
    member
        .patch("job", "a/big", json!({"spec": {"suspend": false}}))
        .success();
    assert_eq!(world.get("job", "a/big")["spec"]["suspend"], true);

    let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": "elastic", "uid": world.get("job", "a/elastic")["metadata"]["uid"], "controller": true}]);
    assert_has(
        &member
            .apply(merged(
                pod("a/forged", 4),
                json!({"metadata": {"ownerReferences": owner}}),
            ))
            .failure(),
        "only its own controller",
    );
    assert_has(
        &member
            .patch(
                "pod",
                "a/named",
                json!({"metadata": {"ownerReferences": owner}}),
            )
            .failure(),
        "another controller",
    );
    let system = json!({"priorityClassName": "system-node-critical"});
    assert_has(
        &member
            .apply(merged(pod("a/system", 4), json!({"spec": system})))
            .failure(),
        "not for projects",
    );
    assert_has(
        &member
            .apply(Job::new("a/system").pod_spec(system))
            .failure(),
        "not for projects",
    );
    assert_has(
        &member
            .apply(Job::new("a/bad").annotation("cede.dev/restore-time", "soon"))
            .failure(),
        "cede.dev/restore-time",
    );

    let running = text(&world.running(&Pods::all())[0]["metadata"]["name"]).to_owned();
    let larger =
        json!({"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "9"}}}]}}).to_string();
    assert!(
        !member
            .kubectl(&[
                "patch",
                "pod",
                &running,
                "-n",
                "a",
                "--subresource=resize",
                "-p",
                &larger
            ])
            .status
            .success()
    );
    for (kind, id) in [
        ("ticket", "a/job-big"),
        ("namespace", "a"),
        ("project", "a"),
    ] {
        assert_has(
            &member
                .patch(
                    kind,
                    id,
                    json!({"metadata": {"labels": {"cede.dev/project": null, "mine": "yes"}}}),
                )
                .failure(),
            "forbidden",
        );
    }
    assert_eq!(world.running(&Pods::all()).len(), 2);
    assert_eq!(world.ticket("a/job/elastic")["owner"], "member-a");

    assert_has(&member.cede(&["why", "big"]).success(), "QuotaExhausted");
    assert_has(
        &world
            .as_user(User::OUTSIDER)
            .cede(&["why", "a/job/big"])
            .failure(),
        "may not read project a",
    );
}

#[test]
fn a_running_pod_cannot_be_resized_past_what_was_admitted() {
    let world = World::new(&[1], &[]);
    world.add_project(Project::new("a").spec(json!({"members": [{"user": "member-a"}], "submission": {"required": ["owner"], "defaults": {"priorityClass": "low"}}})));
    let member = world.as_user(User::MEMBER_A);
    wait_until("the member is bound", || {
        member
            .kubectl(&["get", "tickets", "-n", "a"])
            .status
            .success()
    });
    let sized = |cpu: &str| json!({"spec": {"containers": [{"name": "main", "image": "trainer", "resources": {"requests": {"cpu": cpu}}}]}});
    assert_has(
        &member
            .apply(merged(pod("a/small", 0), sized("2")))
            .failure(),
        "declare cede.dev/owner",
    );
    member
        .apply(merged(
            merged(pod("a/small", 0), sized("2")),
            json!({"metadata": {"annotations": {"cede.dev/owner": "someone"}}}),
        ))
        .success();
    world.await_phase("a/pod/small", "Running");
    assert_eq!(world.ticket("a/pod/small")["priority"], "low");
    let resize = |cpu| {
        member.kubectl(&[
            "patch",
            "pod",
            "small",
            "-n",
            "a",
            "--subresource=resize",
            "-p",
            &sized(cpu).to_string(),
        ])
    };
    assert_has(&resize("9").failure(), "cannot grow");
}

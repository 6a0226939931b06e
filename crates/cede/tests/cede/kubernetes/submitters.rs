//! Limits for each user and turns, which go by who really submitted the work.

use serde_json::{Value, json};

use super::{World, merged, service};
use crate::assert_has;
use crate::harness::{Caller, Job, Pods, Project, User, text, wait_until};

const SUBMITTED_BY: &str = "cede.dev/submitted-by";

/// The project `a` on one node, with its two members.
fn shared(gpus: u32, terms: Value) -> (World, [Caller; 2]) {
    let world = World::new(&[gpus], &[]);
    let members = json!({"members": [{"group": "team-a"}, {"group": "team-b"}]});
    world.add_project(Project::new("a").spec(members).spec(terms));
    let members = [User::MEMBER_A, User::MEMBER_B].map(|user| world.as_user(user));
    wait_until("the members are bound", || {
        members[0]
            .kubectl(&["get", "jobs", "-n", "a"])
            .status
            .success()
    });
    (world, members)
}

fn job(name: &str) -> Job {
    Job::new(&format!("a/{name}")).gpus(1)
}

#[test]
fn a_colleagues_first_job_is_the_next_to_start() {
    let (world, [first, second]) = shared(2, json!({"takeTurns": true}));
    let sweep = ["s1", "s2", "s3", "s4"].map(|name| job(name).to_string());
    first.apply(sweep.join("\n")).success();
    world.wait_for_running_jobs(&["a/s1", "a/s2"]);
    second.apply(job("mine")).success();
    world.await_reason("a/job/mine", "ClusterFull");
    world.finish_job("a/s1");
    world.wait_for_running_jobs(&["a/s2", "a/mine"]);
}

#[test]
fn no_annotation_template_or_owner_takes_a_user_past_their_limit() {
    let (world, [first, second]) = shared(8, json!({"limit": {"perUser": {"gpus": 1}}}));
    let is_held_back = |id: &str| {
        let message = world.await_reason(id, "QuotaExhausted");
        assert_has(&message, "member-a past the limit of 1 GPU for each user");
    };
    let cron_job = |name: &str| {
        let template = json!({"spec": Value::from(job(name))["spec"]});
        json!({
            "apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"namespace": "a", "name": name},
            "spec": {"schedule": "0 0 1 1 *", "suspend": true, "jobTemplate": template},
        })
    };
    let owned_by = |name: &str| {
        let uid = &world.get("cronjob", &format!("a/{name}"))["metadata"]["uid"];
        let owner = json!({"apiVersion": "batch/v1", "kind": "CronJob", "name": name, "uid": uid, "controller": true});
        json!({"metadata": {"ownerReferences": [owner]}})
    };
    let forged = json!({"metadata": {"annotations": {SUBMITTED_BY: "member-b", "cede.dev/submitted-apart": null}}});
    first.apply(job("fills")).success();
    world.await_phase("a/job/fills", "Running");
    second.apply(cron_job("theirs")).success();
    let lingers = json!({"metadata": {"finalizers": ["example.com/keep"]}});
    first.apply(merged(cron_job("own"), lingers)).success();

    let manifests = [
        job("annotated")
            .merge(forged.clone())
            .spec(json!({"template": forged}))
            .into(),
        job("fostered").merge(owned_by("theirs")).into(),
        job("adopted").into(),
        merged(
            service("Deployment", "a/web", 1, "medium"),
            json!({"spec": {"template": forged}}),
        ),
    ];
    first
        .apply(manifests.map(|one: Value| one.to_string()).join("\n"))
        .success();
    first
        .patch("job", "a/adopted", owned_by("theirs"))
        .success();
    first.patch("job", "a/fostered", forged.clone()).success();
    is_held_back("a/deployment/web#0");

    // A schedule is a minute away at best, so an account with its controller's rights stands in.
    world.wait_for("serviceaccount", "kube-system/default");
    let controller = world.as_service_account("kube-system/default");
    world.kubectl(&[
        "create",
        "clusterrolebinding",
        "cron",
        "--serviceaccount=kube-system:default",
        "--clusterrole=system:controller:cronjob-controller",
    ]);
    wait_until("it has made the Job", || {
        controller
            .apply(job("nightly").merge(owned_by("own")))
            .status
            .success()
    });
    // The webhook sees no other edit of an owner that is being deleted.
    world.delete("cronjob", "a/own");
    first.patch("cronjob", "a/own", forged).success();
    assert_eq!(
        world.get("cronjob", "a/own")["metadata"]["annotations"][SUBMITTED_BY],
        "member-a"
    );
    // What a controller made stays its submitter's when it is orphaned.
    first
        .patch(
            "job",
            "a/nightly",
            json!({"metadata": {"ownerReferences": null}}),
        )
        .success();
    let replica = world.pods(&Pods::labelled("app", "web")).remove(0);
    let replica = text(&replica["metadata"]["name"]);
    first
        .kubectl(&["label", "pod", replica, "-n", "a", "app-"])
        .success();
    is_held_back(&format!("a/pod/{replica}"));

    controller
        .apply(job("colleagues").merge(owned_by("theirs")))
        .success();
    world.await_phase("a/job/colleagues", "Running");
    assert_eq!(world.ticket("a/job/colleagues")["owner"], "member-b");
    for name in ["annotated", "fostered", "adopted", "nightly"] {
        is_held_back(&format!("a/job/{name}"));
    }
}

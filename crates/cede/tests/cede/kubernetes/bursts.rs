//! Many like Jobs at once, some of which get a shortcut.

use rustix::process::Signal;
use serde_json::{Value, json};

use super::World;
use crate::harness::{Cluster, Job, Pods, elements, wait_until, wait_until_eq};

/// Submits Jobs `NAMESPACE/STEM-N` until one is stored unsuspended. Returns their names, that one's
/// last.
pub fn submit_until_a_shortcut(world: &World, stem: &str, job: fn(&str) -> Job) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    wait_until("a Job gets a shortcut", || {
        // Running far ahead of cede would use up the room.
        let has_caught_up = names
            .last()
            .is_none_or(|last| world.ticket(&last.replace('/', "/job/"))["phase"].is_string());
        has_caught_up
            && (0..4).any(|_| {
                names.push(format!("{stem}-{}", names.len()));
                world.create(job(&names[names.len() - 1]))["spec"]["suspend"] == false
            })
    });
    names
}

/// The same in the project `a`, with Jobs that request nothing.
fn until_a_shortcut(world: &World, stem: &str) -> Vec<String> {
    submit_until_a_shortcut(world, &format!("a/{stem}"), Job::new)
}

#[test]
fn a_shortcut_skips_the_suspension_and_never_the_engine() {
    let world = World::new(&[1], &[("a", 1)]);
    let set_cordon =
        |is_on: bool| world.patch("node", "n1", json!({"spec": {"unschedulable": is_on}}));
    let finish = |names: &[String]| names.iter().for_each(|name| world.finish_job(name));

    let names = until_a_shortcut(&world, "first");
    assert!(names.len() > 8, "{names:?}");
    finish(&names);
    let conditions = &world.get("job", &names[names.len() - 1])["status"]["conditions"];
    assert!(
        !conditions.to_string().contains("Suspended"),
        "{conditions}"
    );

    // The room goes while the forecast still stands. On a slow machine that takes several tries.
    let mut tries = 0;
    let late = wait_until("a Job has a shortcut and no room", || {
        tries += 1;
        let names = until_a_shortcut(&world, &format!("try{tries}"));
        set_cordon(true);
        let name = format!("a/late{tries}");
        let has_shortcut = world.create(Job::new(&name))["spec"]["suspend"] == false;
        let id = name.replace('/', "/job/");
        let phase = wait_until("it has a Ticket", || {
            world.ticket(&id)["phase"].as_str().map(String::from)
        });
        if has_shortcut && phase == "Waiting" {
            return Some(name);
        }
        set_cordon(false);
        finish(&[names, vec![name]].concat());
        None
    });
    wait_until("it is suspended, and has no pod", || {
        world.has_condition("job", &late, "Suspended")
            && world.pods(&Pods::of_job(&late)).is_empty()
    });
    set_cordon(false);
    world.finish_job(&late);
    assert!(world.get("job", &late)["status"]["failed"].is_null());
}

#[test]
fn a_job_with_a_shortcut_whose_pods_are_refused_gets_no_room() {
    let world = World::new(&[1], &[("a", 1)]);
    let level = "pod-security.kubernetes.io/enforce=baseline";
    world.kubectl(&["label", "namespace", "a", level]);
    let mut tries = 0;
    let refused = wait_until("a Job that Pod Security refuses has a shortcut", || {
        tries += 1;
        until_a_shortcut(&world, &format!("try{tries}"));
        let name = format!("a/refused{tries}");
        let job = world.create(Job::new(&name).pod_spec(json!({"hostPID": true})));
        (job["spec"]["suspend"] == false).then_some(name)
    });
    let id = refused.replace('/', "/job/");
    let first = wait_until("it has a Ticket", || {
        Some(world.ticket(&id)).filter(|ticket| ticket["phase"].is_string())
    });
    assert_eq!(first["phase"], "Waiting", "{first}");
    world.await_reason(&id, "InvalidWorkload");
    wait_until("it is suspended", || {
        world.has_condition("job", &refused, "Suspended")
    });
}

/// A pod of a Job, as its controller would make it.
fn pod_of(job: &Value) -> Value {
    let meta = &job["metadata"];
    let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"], "controller": true});
    let mut pod = job["spec"]["template"].clone();
    let own = json!({"namespace": "a", "generateName": "pod-", "ownerReferences": [owner]});
    json_patch::merge(&mut pod, &json!({"kind": "Pod", "metadata": own}));
    pod
}

#[test]
fn one_pod_of_a_started_job_with_a_shortcut_is_pinned_as_it_is_admitted() {
    let mut world = World::on(Cluster::dedicated(), &[1], &[("a", 1)], &[]);
    // The test makes the pods, so that each comes after its Job's Ticket.
    world
        .cluster
        .control_plane()
        .controller_manager
        .signal(Signal::STOP);
    let [once, grown, stopped, kept] = ["once", "grown", "stopped", "kept"]
        .map(|stem| until_a_shortcut(&world, stem).pop().unwrap());
    let id = |job: &str| job.replace('/', "/job/");
    world.await_phase(&id(&stopped), "Starting");
    world.patch("job", &stopped, json!({"spec": {"suspend": true}}));
    wait_until("cede has suspended it", || {
        world.get("job", &stopped)["spec"]["suspend"] == true
    });
    world.create(Job::new("a/last").gpus(1));
    world.await_phase("a/job/last", "Starting");

    let is_gated = |pod: &Value| !elements(&pod["spec"]["schedulingGates"]).is_empty();
    let pod = |job: &str| pod_of(&world.get("job", job));
    let first = world.create(pod(&once));
    assert!(!is_gated(&first), "{first}");
    assert_eq!(
        first["metadata"]["annotations"]["cede.dev/workload"],
        id(&once)
    );
    assert!(is_gated(&world.create(pod(&once))), "a second pod");
    assert!(is_gated(&world.create(pod(&stopped))), "of a stopped Job");
    let mut larger = pod(&grown);
    larger["spec"]["containers"][0]["resources"] = json!({"limits": {"amd.com/gpu": 1}});
    assert!(is_gated(&world.create(larger)), "a larger pod");
    assert_eq!(
        world.ticket(&id(&stopped))["phase"],
        "Stopping",
        "its controller may still make a pod"
    );

    world
        .cluster
        .control_plane()
        .controller_manager
        .signal(Signal::CONT);
    world.finish_job(&kept);
    world.await_phase(&id(&stopped), "Suspended");
}

#[test]
fn a_reason_that_changes_for_a_long_line_reaches_every_ticket() {
    const WAITERS: usize = 130;
    let world = World::new(&[1], &[("a", 1)]);
    for number in 0..=WAITERS {
        world.create(Job::new(&format!("a/j{number}")).gpus(1));
    }
    let await_all = |reason: &str| {
        wait_until_eq(&format!("the Tickets that say {reason}"), WAITERS, || {
            let tickets = world.list("tickets", "a").into_iter();
            tickets
                .filter(|one| one["status"]["reason"] == reason)
                .count()
        });
    };
    await_all("ClusterFull");
    world.patch("project", "a", json!({"spec": {"limit": {"gpus": 1}}}));
    await_all("QuotaExhausted");
}

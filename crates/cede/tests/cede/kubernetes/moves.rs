//! A small job is moved to another node, so that a waiter need not stop something dear.

use serde_json::{Value, json};

use super::program::Program;
use super::{World, budget, merged, node_of, on, pod};
use crate::assert_has;
use crate::harness::{Job, Node, Pods, Stop, elements, text, wait_until, wait_until_eq};

const SMALL: &str = "a/job/small";

/// Three nodes of two GPUs. `small` takes one on `n1`, and a Job that cannot leave takes one on
/// `n2`. A gang that takes ten hours to restore fills `n3`.
fn scattered(small: impl Into<Value>, more_settings: Value) -> World {
    let world = World::new(&[2], &[("a", 8)]);
    let settings = json!({
        "minRuntimeCap": "0s", "declaredTimeCap": "10h", "saveMargin": "1h",
        "patience": {"high": {"maxWait": "0s"}},
    });
    world.set(merged(settings, more_settings));
    let high = json!({"metadata": {"labels": {"kueue.x-k8s.io/priority-class": "high"}}});
    let small = world.create(merged(small.into(), high));
    let kind = text(&small["kind"]).to_lowercase();
    world.await_phase(&format!("a/{kind}/small"), "Running");
    for node in ["n2", "n3"] {
        world.add_node(Node::new(node).gpus(2));
    }
    let fixed = Job::new("a/fixed").gpus(1).priority("high");
    let dear = Job::new("a/dear").gpus(1).pods(2).priority("low");
    world.run([
        fixed.pod_spec(on("n2")),
        dear.pod_spec(on("n3"))
            .annotation("cede.dev/restore-time", "10h"),
    ]);
    world
}

fn saving() -> Job {
    let labelled = json!({"template": {"metadata": {"labels": {"app": "small"}}}});
    let small = Job::new("a/small").gpus(1).spec(labelled);
    small.annotation("cede.dev/checkpoint-time", "0s")
}

/// It may stop the gang, and not `small`.
fn waiter() -> Job {
    Job::new("a/waiter").gpus(2).priority("high")
}

#[track_caller]
fn assert_moved(world: &World, id: &str, pods: &Pods) {
    assert_eq!(node_of(world, "a/waiter"), "n1");
    wait_until_eq("the nodes of the small job", ["n2"], || {
        let running = world.running(pods);
        Vec::from_iter(running.iter().map(|pod| pod["spec"]["nodeName"].clone()))
    });
    world.await_phase(id, "Running");
    assert_eq!(world.ticket(id)["standing"]["interruptions"], 1);
    assert_eq!(world.ticket("a/job/dear")["standing"]["starts"], 1);
    assert_eq!(world.ticket("a/job/dear")["phase"], "Running");
    assert_eq!(world.kubelets.overbookings(), [] as [String; 0]);
}

#[test]
fn a_job_saves_moves_to_the_room_held_for_it_and_its_owner_is_told_as_the_plan_foretold() {
    let world = scattered(saving(), json!({}));
    let pods = Pods::of_job("a/small");
    let dump = world.kubectl(&[
        "get",
        "nodes,pods,jobs,priorityclasses,projects,settings,tickets",
        "-A",
        "-o=json",
    ]);
    let folder = tempfile::tempdir().unwrap();
    let files = [("dump", dump), ("waiter", waiter().to_string())].map(|(name, content)| {
        let file = folder.path().join(name);
        std::fs::write(&file, content).unwrap();
        format!("--file={}", file.display())
    });
    let planned = &world.json(&["plan", &files[0], &files[1]])["moves"];
    assert_eq!(
        (&planned[0]["workload"], &planned[0]["to"]),
        (&json!(SMALL), &json!(["n2"])),
        "{planned:#}"
    );

    let program = Program::in_only(&world, &pods);
    world.kubelets.on_delete(pods.clone(), Stop::Hang);
    world.create(waiter());
    program.await_request(&world);
    assert_eq!(world.ticket(SMALL)["message"], "It is to move to n2.");
    assert_has(
        &world.await_event("a/small", "Moving"),
        "from n1 to n2 to make room for a/job/waiter, at a cost of about 60 GPU-seconds",
    );
    program.report(&world, 7);
    world.await_phase(SMALL, "Stopping");
    let why = "moved to n2 to make room for a/job/waiter";
    assert_has(text(&world.ticket(SMALL)["message"]), why);
    assert_has(&world.await_event("a/small", "Moved"), why);

    world.create(Job::new("a/late").gpus(1).priority("low"));
    wait_until("a later Job has been turned away", || {
        world.ticket("a/job/late")["reason"].is_string()
    });
    program.exit(&world, 0);
    assert_moved(&world, SMALL, &pods);
    assert_eq!(world.ticket("a/job/late")["phase"], "Waiting");
    assert_eq!(world.get("job", "a/small")["status"]["failed"], Value::Null);
}

#[test]
fn a_move_goes_on_through_restarts_of_cede() {
    let mut world = scattered(saving(), json!({}));
    let pods = Pods::of_job("a/small");
    let program = Program::in_only(&world, &pods);
    world.kubelets.on_delete(pods.clone(), Stop::Hang);
    world.create(waiter());
    world.await_reason("a/job/waiter", "VictimsStopping");
    world.server.restart();
    program.await_request(&world);
    program.report(&world, 7);
    wait_until("it is sent SIGTERM", || world.running(&pods).is_empty());
    world.server.kill();
    program.exit(&world, 143);
    world.server.restart();
    assert_moved(&world, SMALL, &pods);
    assert_eq!(world.ticket("a/job/waiter")["standing"]["preemptions"], 1);
}

#[test]
fn a_bare_pods_destination_is_stored_before_its_preemptor_and_it_is_created_again_there() {
    let world = scattered(pod("a/small", 1), json!({}));
    let tickets = world.api().collection("tickets", "a").unwrap();
    let listed = world.api().get(&tickets).unwrap();
    let version = text(&listed["metadata"]["resourceVersion"]);
    let changes = world.api().watch(&format!("{tickets}?"), version).unwrap();
    world.create(waiter());
    let mut holders = changes
        .map(|mut change| change["object"].take())
        .filter(|ticket| ticket["status"]["standing"]["hold"].is_object());
    assert_eq!(holders.next().unwrap()["spec"]["workload"], "a/pod/small");
    assert_moved(&world, "a/pod/small", &Pods::named("a/small"));
}

#[test]
fn a_move_that_is_called_off_leaves_the_job_running_and_frees_its_destination() {
    let world = scattered(saving(), json!({}));
    let program = Program::in_only(&world, &Pods::of_job("a/small"));
    world.create(waiter());
    program.await_request(&world);
    world.delete("job", "a/waiter");
    world.await_phase(SMALL, "Running");
    assert_eq!(world.ticket(SMALL)["standing"]["hold"], Value::Null);
    world.run([Job::new("a/late")
        .gpus(1)
        .priority("low")
        .pod_spec(on("n2"))]);
    assert_eq!(program.stored(&world)["status"]["phase"], "Running");
}

#[test]
fn a_budget_that_comes_after_the_decision_holds_a_move_back() {
    let brief = json!({"terminationGracePeriodSeconds": 1});
    let world = scattered(saving().pod_spec(brief), json!({"stopMargin": "1s"}));
    let program = Program::in_only(&world, &Pods::of_job("a/small"));
    world.create(waiter());
    program.await_request(&world);
    world.create(budget("too-late", "small", 1));
    // cede has heard of the budget by the time that it has started a later Job.
    world.run([Job::new("a/marker")]);
    program.report(&world, 7);

    assert_eq!(node_of(&world, "a/waiter"), "n3");
    world.await_phase(SMALL, "Running");
    let pod = program.stored(&world);
    assert_eq!(pod["metadata"]["uid"], program.uid);
    assert_eq!(pod["metadata"]["deletionTimestamp"], Value::Null);
}

#[test]
fn a_pod_that_nothing_would_make_again_is_not_moved() {
    let of_hub = json!({"metadata": {"labels": {"component": "singleuser-server"}}});
    let world = scattered(merged(pod("a/small", 1), of_hub), json!({}));
    world.create(waiter());
    assert_eq!(node_of(&world, "a/waiter"), "n3");
    let decided = wait_until("the preemption is on record", || world.preemptions().pop());
    let victims = elements(&decided["victims"]).iter();
    assert_eq!(
        Vec::from_iter(victims.map(|victim| text(&victim["workload"]))),
        ["a/job/dear"]
    );
}

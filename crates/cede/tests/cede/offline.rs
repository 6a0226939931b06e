//! `cede plan` and `cede simulate`, which need no server.

use serde_json::{Value, json};

use crate::harness::{Job, Node, Output, Project, cede, cede_command, run};
use crate::kubernetes::{merged, pod, service};
use crate::{assert_has, repository};

fn plan(input: &str) -> Output {
    run(cede_command().args(["plan", "-f", "-", "--at", "2027-01-10T12:00:00Z", "-o", "json"]), input)
}

fn dump() -> Value {
    let running = |name: &str, since: &str| {
        let owner = json!([{"apiVersion": "batch/v1", "kind": "Job", "name": name, "controller": true}]);
        let status = json!({"phase": "Running", "startTime": format!("2027-01-10T{since}:00Z")});
        merged(
            pod(&format!("b/{name}-0"), 2),
            json!({"metadata": {"ownerReferences": owner}, "spec": {"nodeName": "n1"}, "status": status}),
        )
    };
    let items: [Value; 11] = [
        Node::new("n1").gpus(5).into(),
        Project::new("a").quota("gpus", 4).into(),
        Project::new("b").into(),
        Job::new("b/saved").gpus(2).annotation("cede.dev/last-checkpoint", "2027-01-10T11:53:00Z").into(),
        Job::new("b/newer").gpus(2).into(),
        running("saved", "02:00"),
        running("newer", "11:00"),
        service("Deployment", "a/web", 1, "high"),
        Job::new("a/owner").gpus(2).into(),
        Job::new("c/lost").gpus(1).into(),
        Job::new("a/done")
            .gpus(1)
            .merge(json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}))
            .into(),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items})
}

#[test]
fn a_plan_says_what_starts_what_stops_and_what_waits() {
    let plan = plan(&dump().to_string()).json();
    assert_eq!(plan["start"], json!([{"workload": "a/deployment/web", "nodes": ["n1"]}]));
    assert_eq!(
        plan["preempt"],
        json!([{"workload": "b/job/saved", "for": "a/job/owner", "cause": "Quota", "cost_gpu_seconds": 960}])
    );
    let waits: Vec<_> = plan["wait"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| format!("{} {}", one["workload"], one["reason"]).replace('"', ""))
        .collect();
    assert_eq!(waits, ["a/job/owner VictimsStopping", "c/job/lost NoProject"]);
}

#[test]
fn a_dump_gives_the_same_plan_however_it_was_saved() {
    let documents: Vec<_> =
        dump()["items"].as_array().unwrap().iter().rev().map(|item| serde_saphyr::to_string(item).unwrap()).collect();
    let as_edited = format!("\u{feff}# saved by hand\n{}", documents.join("---\n")).replace('\n', "\r\n");
    assert_eq!(plan(&as_edited).json(), plan(&dump().to_string()).json());
}

#[test]
fn a_bad_dump_is_refused_with_the_place() {
    let with = |item: Value| plan(&format!("{}\n---\n{item}", Node::new("n1").gpus(1))).failure();
    assert_has(&with(Job::new("a/x").resource("cpu", "lots").into()), "resources.limits.cpu");
    assert_has(&with(Project::new("a").spec(json!({"qouta": {}})).into()), "did you mean quota");
    assert_has(&with(Job::new("a/x").annotation("cede.dev/restore-time", "soon").into()), "cede.dev/restore-time");
    assert_has(&with(json!({"apiVersion": "batch/v1", "kind": "job", "metadata": {"name": "x"}})), "did you mean Job");
    assert_has(&plan("kind: [").failure(), "standard input");
}

#[test]
fn the_example_trace_is_replayed_under_every_policy_and_passes_the_checker() {
    let file = |name: &str| repository().join("examples/trace").join(name).display().to_string();
    let results = cede(&[
        "simulate",
        "--jobs",
        &file("jobs.csv"),
        "--projects",
        &file("projects.csv"),
        "--nodes",
        "4",
        "--check",
        "-o",
        "json",
    ])
    .json();
    for policy in ["cede", "newest-first", "no-preemption"] {
        assert_eq!(results[policy]["finished"], results[policy]["jobs"], "{policy}");
    }
    let wasted = |policy: &str| results[policy]["wasted_gpu_hours"].as_f64().unwrap();
    assert!(wasted("no-preemption") == 0.0 && wasted("cede") < wasted("newest-first"), "{results}");
}

/// One plan of this random trace gives a hold in one project, decides a reclaim, and gives a hold in another.
#[test]
fn the_checker_lets_two_projects_holds_fall_on_either_side_of_a_decision() {
    let folder = tempfile::tempdir().unwrap();
    let projects = folder.path().join("projects.csv").display().to_string();
    std::fs::write(&projects, "name,gpus\na,48\nb,48\nc,32\n").unwrap();
    let jobs = repository().join("crates/cede/tests/cede/holds-in-two-projects.csv").display().to_string();
    let args = ["simulate", "--jobs", &jobs, "--projects", &projects, "--nodes", "16", "--check", "-o", "json"];
    assert_eq!(cede(&args).json()["cede"]["finished"], 36);
}

#[test]
fn the_reference_is_what_the_code_generates() {
    let page = std::fs::read_to_string(repository().join("docs/reference.md")).unwrap();
    assert!(page == cede(&["reference"]).success(), "run `cargo run -- reference > docs/reference.md`");
}

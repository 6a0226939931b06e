//! `cede simulate`, which needs no server.

use crate::harness::cede;
use crate::repository;

#[test]
fn the_example_trace_is_replayed_under_every_policy_and_passes_the_checker() {
    let file = |name: &str| {
        repository()
            .join("examples/trace")
            .join(name)
            .display()
            .to_string()
    };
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
        assert_eq!(
            results[policy]["finished"], results[policy]["jobs"],
            "{policy}"
        );
    }
    let wasted = |policy: &str| results[policy]["wasted_gpu_hours"].as_f64().unwrap();
    assert!(
        wasted("no-preemption") == 0.0 && wasted("cede") < wasted("newest-first"),
        "{results}"
    );
}

/// One plan of this random trace gives a hold in one project, decides a reclaim, and gives a hold
/// in another.
#[test]
fn the_checker_lets_two_projects_holds_fall_on_either_side_of_a_decision() {
    let folder = tempfile::tempdir().unwrap();
    let projects = folder.path().join("projects.csv").display().to_string();
    std::fs::write(&projects, "name,gpus\na,48\nb,48\nc,32\n").unwrap();
    let jobs = repository()
        .join("crates/cede/tests/cede/holds-in-two-projects.csv")
        .display()
        .to_string();
    let args = [
        "simulate",
        "--jobs",
        &jobs,
        "--projects",
        &projects,
        "--nodes",
        "16",
        "--check",
        "-o",
        "json",
    ];
    assert_eq!(cede(&args).json()["cede"]["finished"], 36);
}

//! `cede simulate`, which needs no server.

use crate::harness::cede;
use crate::{assert_has, repository};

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

#[test]
fn a_replay_has_tenants_models_parts_of_cards_and_users() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name).display().to_string()
    };
    let jobs = file(
        "jobs.csv",
        "name,project,submit_time,duration,gpus,user,gpu_models,card_parts,user_id\n\
         borrower,ads,0,10h,8,one,MI300X,,1\n\
         owner,vision,3600,1h,8,two,MI300X,,2\n\
         slices,vision,0,1h,14,two,,7,2\n",
    );
    let object = |kind: &str, name: &str, spec: &str| {
        format!(
            "---\n{{apiVersion: cede.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}}}, spec: {spec}}}\n"
        )
    };
    let objects = [
        object("Project", "ads", "{}"),
        object("Project", "vision", "{}"),
        object(
            "Tenant",
            "research",
            "{projects: [vision], quota: {models: {MI300X: 8, H10O: 2}}}",
        ),
    ];
    let objects = file("objects.yaml", &objects.concat());
    let simulate = |more: &[&str]| {
        let pool = [
            "--nodes",
            "2",
            "--models",
            "MI300X=1,H100=1/7",
            "--policy",
            "cede",
        ];
        let files = ["simulate", "--check", "--jobs", &jobs, "-f", &objects];
        cede(&[&files[..], &pool, more].concat())
    };

    let ran = simulate(&["-o", "json"]);
    assert!(
        ran.stderr
            .contains("H10O matches no card; the nearest is H100"),
        "{}",
        ran.stderr
    );
    let results = &ran.json()["cede"];
    assert_eq!(results["by_tenant"]["research"]["useful_gpu_hours"], 10.0);
    assert_eq!(results["by_user"]["one"]["preemptions"], 1);
    assert!(results["by_user"]["two"]["p99_wait_seconds"].as_f64() <= Some(1800.0));

    let second = file(
        "second.yaml",
        &object("Tenant", "product", "{projects: [vision]}"),
    );
    let refused = simulate(&["-f", &second]).stderr;
    assert!(
        refused.contains("product") && refused.contains("research"),
        "{refused}"
    );
}

#[test]
fn reservations_that_conflict_with_each_other_are_refused() {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        std::fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    let jobs = file(
        "jobs.csv",
        "name,project,submit_time,duration,gpus\nx,a,0,100,1\n",
    );
    let projects = file("projects.csv", "name,gpus\na,8\n");
    let windows = "name,project,gpus,start,end\nfirst,a,8,200,400\nsecond,a,8,300,500\n";
    let windows = file("reservations.csv", windows);
    let args = [
        "simulate",
        "--jobs",
        &jobs,
        "--projects",
        &projects,
        "--reservations",
        &windows,
        "--nodes",
        "1",
        "--policy",
        "cede",
    ];
    assert_has(&cede(&args).failure(), "reservation first leaves only 0");
}

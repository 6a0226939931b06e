//! Files that are too much for the memory, or for a plan, get an answer or a refusal in words.

use serde_json::{Value, json};

use super::{object, on_two_nodes, plan, template};
use crate::assert_has;
use crate::harness::{Node, Output, Project, cede_command, elements, run, scratch_dir, text};
use crate::kubernetes::service;

const NO_MEMORY: &str = "it holds more than there is memory to read";
/// Far below what a machine has, so that it takes little time to reach.
const CAP: &str = "-d 100000";

/// Runs `cede` under `ulimit`, with `input` in a file whose path is the last argument.
fn capped(limit: &str, args: &str, input: &str) -> Output {
    let (folder, cede) = (scratch_dir(), cede_command());
    let file = folder.path().join("input");
    std::fs::write(&file, input).unwrap();
    std::fs::write(folder.path().join("projects"), "name,gpus\na,8").unwrap();
    let mut shell = std::process::Command::new("sh");
    shell.env_clear().envs(
        cede.get_envs()
            .filter_map(|(name, value)| Some((name, value?))),
    );
    // Each of the runtime's threads has a stack, and a machine may have hundreds of cores.
    shell
        .env("TOKIO_WORKER_THREADS", "2")
        .current_dir(folder.path());
    let script = format!("ulimit {limit} && exec \"$0\" {args} \"$1\"");
    run(
        shell
            .args(["-c", &script])
            .arg(cede.get_program())
            .arg(file),
        "",
    )
}

#[test]
fn every_reader_refuses_twenty_megabytes_of_tiny_mappings() {
    let json = format!("[{}{{}}]", r#"{"a":1},"#.repeat(2_500_000));
    let readers = [
        "plan -f",
        "apply -f",
        "simulate --nodes 1 --jobs projects -f",
        "serve --kubernetes --observe --print-role -f",
    ];
    for reader in readers {
        assert_has(&capped("-v 1048576", reader, &json).failure(), NO_MEMORY);
    }
}

#[test]
fn a_small_file_that_stands_for_much_is_refused() {
    let word = "x".repeat(100_000);
    let doubling = |level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    let files = [
        "- a: 1\n".repeat(200_000),
        format!("<<: {{a: [{}]}}", "{a: 1},".repeat(200_000)),
        format!("a: &a {word}\nb: [{}]", "*a,".repeat(5000)),
        format!(
            "a0: &a0 {{a: 1}}\n{}",
            String::from_iter((1..40).map(doubling))
        ),
        json!({"apiVersion": word, "kind": "JobList", "items": vec![json!({}); 5000]}).to_string(),
    ];
    for file in files {
        assert_has(&capped(CAP, "plan -f", &file).failure(), NO_MEMORY);
    }
}

#[test]
fn replicas_past_the_memory_are_noted_or_refused() {
    let deployment = |number| service("Deployment", &format!("a/d{number}"), 10_000, "");
    let output = capped(CAP, "plan -f", &on_two_nodes((0..100).map(deployment)));
    if output.status.success() {
        assert_has(
            &output.stdout,
            "only 0 of its 10000 replicas are planned: there is no memory",
        );
    } else {
        assert_has(&output.failure(), "there is no memory to plan");
    }
}

#[test]
fn the_table_says_when_there_are_more_replicas_than_are_planned() {
    let mut deployment = service("Deployment", "a/x", 500, "");
    // A template of 8 MB counts as a thousand pods.
    deployment["spec"]["template"]["unread"] = "x".repeat(8_190_000).into();
    let input = on_two_nodes([deployment]);
    let table = run(cede_command().args(["plan", "-f", "-"]), &input).success();
    assert_has(
        &table,
        "of its 500 replicas are planned: a plan makes at most",
    );
}

#[test]
fn a_trace_past_the_memory_is_refused() {
    let trace = |jobs| {
        let rows = String::from_iter((0..jobs).map(|job| format!("{job},a,0,60,1\n")));
        format!("name,project,submit_time,duration,gpus\n{rows}")
    };
    let simulate = |nodes| format!("simulate --nodes {nodes} --projects projects --jobs");
    assert_has(
        &capped(CAP, &simulate(1), &trace(1_000_000)).failure(),
        NO_MEMORY,
    );
    assert_has(
        &capped(CAP, &simulate(100_000), &trace(10)).failure(),
        "there is no memory to replay 10 jobs on 100000 nodes",
    );
}

#[test]
fn pods_that_are_too_many_to_list_are_counted() {
    let mut node = Value::from(Node::new("n1"));
    node["status"]["allocatable"]["pods"] = "4000000000".into();
    let mut spec = json!({"parallelism": 2_000_000_000, "template": template(0)});
    spec["template"]["spec"]["containers"][0]["resources"] = json!({});
    let objects = [
        node,
        Project::new("a").into(),
        object("batch/v1", "Job", spec),
    ];
    let plan = plan(&Value::from_iter(objects).to_string()).json();
    assert_eq!(elements(&plan["start"][0]["nodes"]), ["n1"]);
    assert_has(
        text(&plan["notes"][0]["message"]),
        "its 2000000000 pods are too many to list",
    );
}

//! `cede plan`, which needs no server.

mod dra;
mod dumps;
mod kinds;
mod parts;
mod sizes;
mod tenants;

use serde_json::{Value, json};

use crate::harness::{Node, Output, Project, cede_command, elements, run, text};
use crate::kubernetes::pod;

fn plan(input: &str) -> Output {
    run(
        cede_command().args([
            "plan",
            "-f",
            "-",
            "--at",
            "2027-01-10T12:00:00Z",
            "-o",
            "json",
        ]),
        input,
    )
}

/// The plan for these objects on `n1` and `n2`, of 4 GPUs each, with the project `a`.
fn plan_of(objects: impl IntoIterator<Item = Value>) -> Value {
    plan(&on_two_nodes(objects)).json()
}

fn on_two_nodes(objects: impl IntoIterator<Item = Value>) -> String {
    let node = |name: &str| {
        Node::new(name)
            .gpus(4)
            .label("kaiwo/gpu-model", &format!("model-of-{name}"))
            .into()
    };
    let cluster = [
        node("n1"),
        node("n2"),
        Project::new("a").quota("gpus", 8).into(),
    ];
    Value::from_iter(cluster.into_iter().chain(objects)).to_string()
}

/// The object `a/x`.
fn object(api_version: &str, kind: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": "a", "name": "x"}, "spec": spec})
}

fn template(gpus: u32) -> Value {
    json!({"spec": pod("a/any", gpus)["spec"]})
}

/// Each start, as its workload and the number of its pods.
fn starts(plan: &Value) -> Vec<String> {
    let start = |one: &Value| {
        format!(
            "{} {}",
            text(&one["workload"]),
            elements(&one["nodes"]).len()
        )
    };
    elements(&plan["start"]).iter().map(start).collect()
}

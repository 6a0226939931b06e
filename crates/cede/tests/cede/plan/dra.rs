//! Dumps with the objects of Dynamic Resource Allocation.

use serde_json::{Value, json};

use super::{plan, starts};
use crate::assert_has;
use crate::harness::devices::{
    AMD, CHANNEL, MIG, NVIDIA, ask, claim, classes, from_template, h100s, mi300xs, sharing,
    template,
};
use crate::harness::{Job, Node, Project, elements, text};
use crate::kubernetes::{merged, pod, service};

/// The plan on `cards`, with 2 H100s, `slices`, with 7 slices of one, and `amd`, with the 8
/// partitions of an MI300X.
fn plan_with(project: Project, objects: impl IntoIterator<Item = Value>) -> Value {
    let nodes = ["cards", "slices", "amd"].map(|name| Node::new(name).into());
    let slices = [
        h100s("cards", 2, 0),
        h100s("slices", 0, 7),
        mi300xs("amd", 1, true),
    ];
    let cluster = nodes.into_iter().chain(slices).chain(classes());
    let all = cluster.chain([project.into()]).chain(objects);
    plan(&Value::from_iter(all).to_string()).json()
}

fn job(name: &str, template: &str) -> Job {
    Job::new(&format!("a/{name}")).pod_spec(from_template(template))
}

fn nodes(plan: &Value) -> Vec<&str> {
    let starts = elements(&plan["start"]).iter();
    let mut nodes = Vec::from_iter(starts.flat_map(|one| elements(&one["nodes"])).map(text));
    nodes.sort_unstable();
    nodes
}

#[test]
fn a_plan_counts_claimed_parts_of_cards_against_a_limit() {
    let objects = [
        template("a/slice", &[ask(MIG, 1, "")]),
        template("a/half", &[ask(AMD, 4, "")]),
        job("1-half", "half").into(),
        job("2-slices", "slice").pods(3).into(),
        job("3-slice", "slice").into(),
    ];
    let plan = plan_with(Project::new("a").limit("gpus", 1), objects);
    assert_eq!(
        nodes(&plan),
        ["amd", "slices", "slices", "slices"],
        "{plan:#}"
    );
    assert_eq!(plan["wait"][0]["reason"], "QuotaExhausted");
    assert_eq!(plan["passed_over"], json!([]));
}

#[test]
fn a_plan_gives_each_waiter_the_first_of_its_choices_that_is_left() {
    let choices = [ask(NVIDIA, 2, ""), ask(MIG, 7, ""), ask(AMD, 8, "")];
    let jobs = ["w", "x", "y", "z"].map(|name| job(name, "any").into());
    let objects = jobs.into_iter().chain([template("a/any", &choices)]);
    let plan = plan_with(Project::new("a"), objects);
    assert_eq!(nodes(&plan), ["amd", "cards", "slices"], "{plan:#}");
    assert_eq!(plan["wait"][0]["workload"], "a/job/z");
}

#[test]
fn a_plan_sends_replicas_that_share_a_claim_to_one_node() {
    let spec = merged(sharing("card"), json!({"containers": [{"name": "main"}]}));
    let web = service("Deployment", "a/web", 3, "medium");
    let web = merged(web, json!({"spec": {"template": {"spec": spec}}}));
    let objects = [web, claim("a/card", &[ask(NVIDIA, 2, "")])];
    let plan = plan_with(Project::new("a").limit("gpus", 2), objects);
    assert_eq!(nodes(&plan), ["cards"; 3], "{plan:#}");
}

#[test]
fn a_plan_preempts_for_allocated_devices_but_for_those_of_outsiders() {
    let holder = |namespace: &str, device: &str| {
        let id = format!("{namespace}/holder");
        let spec = merged(sharing("holder"), json!({"nodeName": "cards"}));
        let result = json!({"driver": NVIDIA, "pool": "cards", "device": device});
        let status = json!({
            "allocation": {"devices": {"results": [result]}}, "reservedFor": [{"resource": "pods", "name": "holder"}],
        });
        let claim = merged(claim(&id, &[ask(NVIDIA, 1, "")]), json!({"status": status}));
        [merged(pod(&id, 0), json!({"spec": spec})), claim]
    };
    let with_waiter_for = |cards| {
        let waiter = [
            template("a/cards", &[ask(NVIDIA, cards, "")]),
            job("x", "cards").priority("high").into(),
        ];
        let objects = [holder("a", "gpu-0"), holder("other", "gpu-1"), waiter].concat();
        plan_with(Project::new("a").quota("gpus", 2), objects)
    };
    let plan = with_waiter_for(1);
    assert_eq!(plan["preempt"][0]["workload"], "a/pod/holder", "{plan:#}");
    let plan = with_waiter_for(2);
    assert_eq!((&plan["preempt"], &plan["start"]), (&json!([]), &json!([])));
}

#[test]
fn a_plan_names_the_claims_that_it_cannot_evaluate_or_meet() {
    let objects = || {
        [
            template("a/channel", &[ask(CHANNEL, 1, "")]),
            template("a/many", &[ask(NVIDIA, 3, "")]),
            template("a/typo", &[ask("gpu.nvida.com", 1, "")]),
        ]
        .into_iter()
        .chain(["channel", "many", "typo"].map(|name| job(name, name).into()))
    };
    let plan = plan_with(Project::new("a"), objects());
    assert_eq!(starts(&plan), ["a/job/channel 1"]);
    assert_has(
        &plan["wait"].to_string(),
        "ruled out, by ResourceClaimTemplate a/many",
    );
    assert_has(
        &plan["wait"].to_string(),
        "DeviceClass gpu.nvida.com was not found",
    );

    let settings = json!({
        "apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"},
        "spec": {"allowResourceClaims": true},
    });
    let plan = plan_with(Project::new("a"), objects().chain([settings]));
    assert_eq!(starts(&plan), ["a/job/channel 1", "a/job/typo 1"]);
    assert_eq!(plan["notes"][0]["object"], "Job a/typo");
    assert_has(
        text(&plan["notes"][0]["message"]),
        "no quota or limit counts",
    );
}

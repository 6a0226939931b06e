//! What `cede plan` makes of tenants, models, users and meters.

use serde_json::{Value, json};

use super::{on_two_nodes, plan, plan_of, starts};
use crate::assert_has;
use crate::harness::{Job, Node, Project, Tenant, elements, text};
use crate::kubernetes::merged;

/// The time of every plan.
const NOW: &str = "2027-01-10T12:00:00Z";

fn node(name: &str, model: &str) -> Value {
    let node = Node::new(name).gpus(1);
    node.label("amd.com/gpu.product-name", model).into()
}

fn project(name: &str, spec: Value) -> Value {
    Project::new(name).spec(spec).into()
}

fn job(id: &str, gpus: u32, submitter: &str) -> Value {
    let job = Job::new(id).gpus(gpus);
    job.annotation("cede.dev/submitted-by", submitter).into()
}

fn with_meter(tenant: Tenant, meter: Value) -> Value {
    tenant.merge(json!({"status": {"meter": meter}})).into()
}

#[test]
fn a_plan_keeps_to_the_limits_of_tenants_models_and_users() {
    let budget = Tenant::new("spent", &["d"]).spec(json!({"limit": {"monthlyGpuHours": 1}}));
    let plan = plan_of([
        Tenant::new("lab", &["b"])
            .spec(json!({"limit": {"gpus": 1.5}}))
            .into(),
        with_meter(budget, json!({"asOf": NOW, "used": 3_600_000})),
        project("b", json!({})),
        project(
            "c",
            json!({"limit": {"models": {"MI300X": 0}, "perUser": {"workloads": 1}}}),
        ),
        project("d", json!({})),
        job("b/large", 2, "ada"),
        node("n3", "MI300X"),
        node("n4", "MI250"),
        merged(
            job("c/first", 1, "ada"),
            json!({"metadata": {"annotations": {"cede.dev/gpu-models": "MI300X,MI250"}}}),
        ),
        job("c/second", 1, "ada"),
        job("d/late", 1, "ada"),
    ]);
    assert_eq!(
        plan["start"],
        json!([{"workload": "c/job/first", "nodes": ["n4"]}])
    );
    for words in [
        "tenant lab past its limit of 1.5 GPUs",
        "limit.perUser.workloads",
        "Tenant spent has spent",
    ] {
        assert_has(&plan["wait"].to_string(), words);
    }
}

#[test]
fn a_plan_goes_by_the_borrowing_in_statuses_only_with_fair_share() {
    let first_with = |enabled: bool| {
        let spec = json!({"fairShare": {"enabled": enabled}});
        starts(&plan_of([
            json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"}, "spec": spec}),
            with_meter(
                Tenant::new("greedy", &["b"]),
                json!({"asOf": NOW, "recentBorrowing": 36_000_000}),
            ),
            project("b", json!({})),
            project("c", json!({})),
            Job::new("b/early").gpus(4).pods(2).into(),
            Job::new("c/late").gpus(4).pods(2).into(),
        ]))
    };
    assert_eq!(first_with(false), ["b/job/early 2"]);
    assert_eq!(first_with(true), ["c/job/late 2"]);
}

#[test]
fn a_bad_tree_is_an_error_in_a_manifest_and_a_note_in_a_clusters_objects() {
    let ring = [
        Tenant::new("x", &["a"]).under("y"),
        Tenant::new("y", &["gone"]).under("x"),
    ];
    assert_has(
        &plan(&on_two_nodes(ring.clone().map(Value::from))).failure(),
        "spec.parent: tenant y cannot be beneath x",
    );
    let stored = ring.map(|tenant| tenant.merge(json!({"metadata": {"uid": "1"}})).into());
    let misspelt = project("b", json!({"limit": {"models": {"MI205": 1}}}));
    let plan = plan_of(stored.into_iter().chain([
        misspelt,
        node("n3", "MI250"),
        job("a/train", 1, "ada"),
    ]));
    assert_eq!(starts(&plan), ["a/job/train 1"]);
    let note = |note: &Value| format!("{}: {}\n", text(&note["object"]), text(&note["message"]));
    let notes: String = elements(&plan["notes"]).iter().map(note).collect();
    for words in [
        "Tenant y: Part of it is left out: tenant y cannot be beneath x",
        "Tenant y: It names project gone",
        "Project b: limit.models.MI205 matches no card; the nearest is MI250",
    ] {
        assert_has(&notes, words);
    }
}

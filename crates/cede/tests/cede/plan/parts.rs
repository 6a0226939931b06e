//! Slices, partitions and replicas in `cede plan`.

use serde_json::{Value, json};

use super::plan;
use crate::harness::{Job, Node, Project, elements, text};
use crate::kubernetes::merged;

const SLICE: &str = "nvidia.com/mig-1g.10gb";

fn h100(name: &str, resource: &str, count: u32, suffix: &str) -> Node {
    let product = format!("NVIDIA-H100-80GB-HBM3{suffix}");
    Node::new(name)
        .resource(resource, count)
        .label("nvidia.com/gpu.product", &product)
}

fn plan_for(objects: impl IntoIterator<Item = Value>) -> Value {
    plan(&Value::from_iter(objects).to_string()).json()
}

/// A bare Pod that has run on `n1` for an hour, with one device.
fn running(id: &str, resource: &str) -> Value {
    let (namespace, name) = id.split_once('/').unwrap();
    let container = json!({"name": "main", "resources": {"limits": {resource: 1}}});
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"namespace": namespace, "name": name},
        "spec": {"nodeName": "n1", "containers": [container]},
        "status": {"phase": "Running", "startTime": "2027-01-10T11:00:00Z"},
    })
}

fn column(plan: &Value, list: &str, field: &str) -> Vec<String> {
    let rows = elements(&plan[list]).iter();
    rows.map(|row| text(&row[field]).into()).collect()
}

#[test]
fn a_quota_of_one_has_room_for_all_the_parts_of_a_card_and_no_more() {
    let cpx = Node::new("n1")
        .gpus(64)
        .label("amd.com/gpu.compute-memory-partition", "cpx_nps4");
    let sliced = h100("n1", "nvidia.com/gpu", 8, "-SHARED").label("nvidia.com/gpu.replicas", "4");
    let single = h100("n1", "nvidia.com/gpu", 14, "-MIG-1g.10gb");
    for (node, resource, parts) in [
        (h100("n1", SLICE, 14, ""), SLICE, 7),
        (single, "nvidia.com/gpu", 7),
        (sliced, "nvidia.com/gpu", 4),
        (cpx, "amd.com/gpu", 8),
    ] {
        let with = |preemptible: &str| {
            let job = |number| {
                let job = Job::new(&format!("a/j{number}")).resource(resource, 1);
                job.annotation("cede.dev/preemptible", preemptible).into()
            };
            let cluster = [
                node.clone().into(),
                Project::new("a").quota("gpus", 1).into(),
            ];
            plan_for(cluster.into_iter().chain((0..=parts).map(job)))
        };
        // The last one can only borrow.
        let (fixed, borrowing) = (with("false"), with("true"));
        assert_eq!(elements(&fixed["start"]).len(), parts, "{fixed}");
        assert_eq!(
            column(&fixed, "wait", "workload"),
            [format!("a/job/j{parts}")]
        );
        assert_eq!(
            elements(&borrowing["start"]).len(),
            parts + 1,
            "{borrowing}"
        );
    }
}

#[test]
fn only_the_eighth_slice_is_reclaimed_and_it_costs_a_seventh_of_a_card() {
    let reclaimed = |node: Node, resource: &str, held: u32, quota: u32| {
        let cluster = [
            node.into(),
            Project::new("a").quota("gpus", 1).into(),
            Project::new("b").quota("gpus", quota).into(),
            Job::new("a/first").resource(resource, 1).into(),
            Job::new("a/second").resource(resource, 1).into(),
            json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Settings", "metadata": {"name": "cede"}, "spec": {"reclaimMaxWait": "0s"}}),
        ];
        let pods = (0..held).map(|number| running(&format!("b/p{number}"), resource));
        let plan = plan_for(cluster.into_iter().chain(pods));
        assert_eq!(column(&plan, "preempt", "cause"), ["Quota"], "{plan}");
        plan["preempt"][0]["cost_gpu_seconds"].as_u64().unwrap()
    };
    let of_card = reclaimed(h100("n1", "nvidia.com/gpu", 1, ""), "nvidia.com/gpu", 1, 0);
    let of_slice = reclaimed(h100("n1", SLICE, 8, ""), SLICE, 8, 1);
    assert!(of_card >= 3600, "{of_card}");
    assert!(of_slice.abs_diff(of_card / 7) <= 1, "{of_slice} {of_card}");
}

#[test]
fn a_profile_is_a_model_and_work_that_takes_any_prefers_what_its_quota_covers() {
    let node_of = |quota: Value, job: Job| {
        let plan = plan_for([
            h100("sliced", "nvidia.com/gpu", 7, "-MIG-1g.10gb").into(),
            h100("whole", "nvidia.com/gpu", 8, "").into(),
            merged(Project::new("a").into(), json!({"spec": {"quota": quota}})),
            job.resource("nvidia.com/gpu", 1).into(),
        ]);
        text(&plan["start"][0]["nodes"][0]).to_owned()
    };
    let any = || Job::new("a/x");
    let picky = any().annotation("cede.dev/gpu-models", "1g.10gb");
    assert_eq!(node_of(json!({"gpus": 4}), picky), "sliced");
    assert_eq!(node_of(json!({"gpus": 4}), any()), "whole");
    assert_eq!(node_of(json!({"gpus": 0}), any()), "whole");
    assert_eq!(node_of(json!({"gpus": 0.5}), any()), "sliced");
    assert_eq!(node_of(json!({"models": {"1g.10gb": 1}}), any()), "sliced");
}

//! What devices that are claimed through Dynamic Resource Allocation come to. This file has the
//! objects that the tests are made of.

mod admission;
mod evaluating;
mod sharing;

use cede_engine::{
    Engine, Event, Fact, Gpus, Node, OutsidePod, Phase, Resources, Span, Standing, StopCause, Test,
    Time, Workload, is_gpu,
};
use serde_json::{Value, json};

use super::{cluster_of, object};
use crate::translate::{Cluster, Key, Tracked};

const API: &str = "resource.k8s.io/v1";
const CARD: &str = "gpu.nvidia.com/gpu";
const SLICE: &str = "gpu.nvidia.com/mig-1g.10gb";

fn cluster_wide(api_version: &str, kind: &str, name: &str, spec: &Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn node(name: &str) -> Value {
    cluster_wide("v1", "Node", name, &json!({}))
}

fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

fn class(name: &str, of_type: &str) -> Value {
    let expression = format!(
        "device.driver == 'gpu.nvidia.com' && device.attributes['gpu.nvidia.com'].type == '{of_type}'"
    );
    let spec = json!({"selectors": selectors(&expression)});
    cluster_wide(API, "DeviceClass", name, &spec)
}

fn card(number: u32) -> Value {
    json!({
        "name": format!("gpu-{number}"),
        "attributes": {
            "type": {"string": "gpu"}, "productName": {"string": "NVIDIA H100 80GB HBM3"}, "index": {"int": number},
            "cudaComputeCapability": {"version": "9.0.0"}, "resource.kubernetes.io/pcieRoot": {"string": "pci0000:00"},
        },
        "capacity": {"memory": {"value": "80Gi"}},
    })
}

fn mig(number: u32) -> Value {
    let mut device = card(number);
    let attributes = json!({"type": {"string": "mig"}, "profile": {"string": "1g.10gb"}});
    let patch = json!({"name": format!("mig-{number}"), "attributes": attributes, "capacity": {"memory": {"value": "9856Mi"}}});
    json_patch::merge(&mut device, &patch);
    device
}

fn slice(node: &str, generation: u32, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": generation, "resourceSliceCount": 1});
    let spec = json!({"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": Value::from_iter(devices)});
    cluster_wide(API, "ResourceSlice", &format!("{node}-{generation}"), &spec)
}

/// `n1` has two cards, `n2` four, and `n3` one card and three slices.
fn cluster_with(objects: &[Value]) -> Cluster {
    let base = [
        class("cards", "gpu"),
        class("slices", "mig"),
        node("n1"),
        node("n2"),
        node("n3"),
        slice("n1", 1, (0..2).map(card)),
        slice("n2", 1, (0..4).map(card)),
        slice("n3", 1, (0..3).map(mig).chain([card(0)])),
    ];
    cluster_of(true, &[&base, objects].concat())
}

fn exactly(class: &str, count: u32) -> Value {
    json!({"exactly": {"deviceClassName": class, "count": count}})
}

fn template(request: &Value) -> Value {
    let spec = json!({"spec": {"spec": {"devices": {"requests": [request]}}}});
    object(API, "ResourceClaimTemplate", "t", &spec)
}

fn claim(name: &str, request: &Value) -> Value {
    let spec = json!({"spec": {"devices": {"requests": [request]}}});
    object(API, "ResourceClaim", name, &spec)
}

fn allocated(mut claim: Value, node: &str, devices: &[&str], pods: &[&str]) -> Value {
    let result = |device| json!({"driver": "gpu.nvidia.com", "pool": node, "device": device});
    let user = |pod| json!({"resource": "pods", "name": pod, "uid": pod});
    claim["status"] = json!({
        "allocation": {"devices": {"results": Value::from_iter(devices.iter().map(result))}},
        "reservedFor": Value::from_iter(pods.iter().map(user)),
    });
    claim
}

/// A pod at the gate, with a claim from the template `t`.
fn waiter(name: &str) -> Value {
    let claims = json!([{"name": "gpu", "resourceClaimTemplateName": "t"}]);
    let spec =
        json!({"resourceClaims": claims, "schedulingGates": [{"name": cede_api::keys::GATE}]});
    object("v1", "Pod", name, &json!({"spec": spec}))
}

fn sharer(name: &str) -> Value {
    let mut pod = waiter(name);
    pod["spec"]["resourceClaims"] = json!([{"name": "gpu", "resourceClaimName": "shared"}]);
    pod
}

/// Its claim from a template has the pod's name.
fn running(mut pod: Value, node: &str) -> Value {
    let made = json!([{"name": "gpu", "resourceClaimName": pod["metadata"]["name"]}]);
    let spec = json!({"schedulingGates": null, "nodeName": node});
    let status = json!({"phase": "Running", "resourceClaimStatuses": made});
    json_patch::merge(&mut pod, &json!({"spec": spec, "status": status}));
    pod
}

/// The Job `train`, whose pods are like a [`waiter`].
fn job(pods: u32) -> Value {
    let spec = json!({"parallelism": pods, "template": {"spec": waiter("p")["spec"]}});
    object("batch/v1", "Job", "train", &json!({"spec": spec}))
}

fn of_job(mut pod: Value) -> Value {
    let owner =
        json!({"apiVersion": "batch/v1", "kind": "Job", "name": "train", "controller": true});
    pod["metadata"]["ownerReferences"] = json!([owner]);
    pod
}

fn workload<'a>(cluster: &'a Cluster, pod: &str) -> &'a Workload {
    let id = format!("a/pod/{pod}");
    &cluster.unit(&id.as_str().into()).unwrap().workload
}

fn gpus(requests: &Resources) -> Vec<(&str, u64)> {
    let gpus = requests.iter().filter(|(name, _)| is_gpu(name));
    gpus.map(|(name, count)| (name.as_str(), *count)).collect()
}

fn gpus_of<'a>(cluster: &'a Cluster, pod: &str) -> Vec<(&'a str, u64)> {
    gpus(&workload(cluster, pod).pod_sets[0].shape.requests)
}

fn node_test(cluster: &Cluster, pod: &str) -> Option<Test> {
    let rules = &workload(cluster, pod).pod_sets[0].shape.node_rules;
    Some(rules.first()?.terms[0][0].test.clone())
}

fn names(nodes: &[&str]) -> Vec<String> {
    nodes.iter().map(ToString::to_string).collect()
}

fn after(cluster: &mut Cluster, objects: &[Value]) -> Vec<Event> {
    objects.iter().for_each(|one| cluster.apply(one).unwrap());
    let changes = cluster.take_changes();
    [changes.events, changes.later].concat()
}

fn last_node(events: &[Event]) -> &Node {
    let node = events.iter().rev().find_map(|event| match event {
        Event::Node(node) => Some(node),
        _ => None,
    });
    node.unwrap()
}

fn outside_claim(events: &[Event]) -> Option<&OutsidePod> {
    events.iter().find_map(|event| match event {
        Event::Outside(pod) if pod.key.contains("/resourceclaim/") => Some(pod),
        _ => None,
    })
}

fn first_of(asks: [Value; 2]) -> Value {
    json!({"firstAvailable": asks.map(|one| one["exactly"].clone())})
}

/// With room for so many pods on `n3`.
fn admitted(pods: u32) -> Standing {
    let run = json!({"slots": [{"set": 0, "node": "n3", "pods": pods}], "admitted": Time(0), "class": "medium", "priority": 0, "preemptible": true});
    serde_json::from_value(json!({"run": run})).unwrap()
}

fn withdraws(events: &[Event]) -> bool {
    let mut events = events.iter();
    events.any(|event| matches!(event, Event::Withdraw { .. }))
}

/// Tells an engine of these changes, and plans until its decisions change no more workloads.
fn play(cluster: &mut Cluster, engine: &mut Engine, objects: &[Value]) {
    let now = Time(0);
    objects.iter().for_each(|one| cluster.apply(one).unwrap());
    loop {
        let changes = cluster.take_changes();
        for fact in cluster.take_facts() {
            engine.observe(now, fact);
        }
        let mut events = changes.events;
        for id in changes.units.keys() {
            events.extend(match cluster.unit(id) {
                Some(unit) => vec![
                    Event::Workload(unit.workload.clone()),
                    Event::Presence(id.clone(), unit.presence.clone()),
                ],
                None => vec![Event::WorkloadGone(id.clone())],
            });
        }
        for event in events.into_iter().chain(changes.later) {
            engine.apply(now, event);
        }
        let changed = engine.plan(now).changed;
        for id in &changed {
            cluster.note_standing(id, engine.standing(id).unwrap());
        }
        if changed.is_empty() {
            return;
        }
    }
}

/// One node, `n1`, with these devices, and the project `a` with this spec.
fn scheduled(devices: impl IntoIterator<Item = Value>, project: &Value) -> (Cluster, Engine) {
    let (mut cluster, mut engine, mut node) = (Cluster::default(), Engine::default(), node("n1"));
    node["status"] = json!({"allocatable": {"pods": 10}});
    let objects = [
        class("cards", "gpu"),
        class("slices", "mig"),
        node,
        slice("n1", 1, devices),
        cluster_wide(cede_api::API_VERSION, "Project", "a", project),
    ];
    play(&mut cluster, &mut engine, &objects);
    (cluster, engine)
}

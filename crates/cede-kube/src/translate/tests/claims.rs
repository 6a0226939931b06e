//! What devices that are claimed through Dynamic Resource Allocation come to.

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

/// Whether the selector takes a card, or why the pod waits.
fn verdict(expression: &str) -> Result<bool, String> {
    let mut request = exactly("cards", 1);
    request["exactly"]["selectors"] = selectors(expression);
    let cluster = cluster_with(&[template(&request), waiter("p")]);
    match &workload(&cluster, "p").fault {
        Some(fault) => Err(fault.clone()),
        None => Ok(gpus_of(&cluster, "p") == [(CARD, 1)]),
    }
}

#[test]
fn a_node_has_the_devices_of_its_pools_newest_slices() {
    let mut cluster = cluster_of(true, &[node("n1"), slice("n1", 1, (0..8).map(card))]);
    let mut tainted = card(1);
    tainted["taints"] = json!([{"key": "xid", "effect": "NoSchedule"}]);
    let newer = slice("n1", 2, (0..7).map(mig).chain([card(0), tainted]));
    let events = after(&mut cluster, std::slice::from_ref(&newer));
    let node = last_node(&events);
    assert_eq!(gpus(&node.allocatable), [(CARD, 1), (SLICE, 7)]);
    assert_eq!(gpus(&node.unhealthy), [(CARD, 1)]);
    assert_eq!(
        gpus(&node.gpu_memory),
        [(CARD, 80 << 30), (SLICE, 9856 << 20)]
    );
    assert_eq!(node.gpu_model.as_deref(), Some("NVIDIA H100 80GB HBM3"));
    let share = |fact| match fact {
        Fact::CardParts { parts, .. } => Some((parts.len(), parts[SLICE].share)),
        _ => None,
    };
    let parts = cluster.take_facts().into_iter().find_map(share);
    assert_eq!(parts, Some((1, Gpus::ONE.divided_by(7))));

    cluster.delete(&Key::of(&newer));
    let events = after(&mut cluster, &[]);
    assert_eq!(
        gpus(&last_node(&events).allocatable),
        [(CARD, 8), (SLICE, 0)]
    );
}

#[test]
fn selectors_mean_what_they_do_to_kubernetes() {
    let attribute = "device.attributes['gpu.nvidia.com']";
    let memory = "device.capacity['gpu.nvidia.com'].memory";
    for (expression, expected) in [
        (format!("{memory}.compareTo(quantity('80Gi')) >= 0"), true),
        (format!("{memory}.isGreaterThan(quantity('80Gi'))"), false),
        (format!("{memory}.isLessThan(quantity('0.1T'))"), true),
        (format!("{memory} == quantity('81920Mi')"), true),
        (format!("{memory}.asInteger() > 1000"), true),
        (
            format!("{attribute}.cudaComputeCapability.isGreaterThan(semver('8.10.0'))"),
            true,
        ),
        (
            format!("{attribute}.cudaComputeCapability.major() == 10"),
            false,
        ),
        (
            format!("{attribute}.productName.lowerAscii().matches('^.*h100.*$')"),
            true,
        ),
        (
            format!("{attribute}.productName.startsWith('NVIDIA A')"),
            false,
        ),
        (
            format!("{attribute}.productName.split(' ')[1] in ['A100', 'H100']"),
            true,
        ),
        (
            format!("['A100', 'H100'].exists(one, {attribute}.productName.contains(one))"),
            true,
        ),
        (
            format!("cel.bind(gpu, {attribute}, gpu.index == 3 && !has(gpu.profile))"),
            true,
        ),
        (format!("{attribute}.?profile.orValue('') == ''"), true),
        (
            "device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0000:00'".into(),
            true,
        ),
        (r"matches(device.driver, '^\\w+\\.nvidia')".into(), true),
        (r"device.driver.matches('\\w{100}')".into(), false),
        ("has(device.attributes['example.com'].speed)".into(), false),
        ("'example.com' in device.attributes".into(), false),
    ] {
        assert_eq!(verdict(&expression), Ok(expected), "{expression}");
    }
}

#[test]
fn a_selector_that_is_wrong_or_too_large_is_the_reason_to_wait() {
    let doubling = (0..20).fold("a.size() > 0".to_owned(), |inner, _| {
        format!("cel.bind(a, a + a, {inner})")
    });
    let numbers = Vec::from_iter(0..20);
    let many = format!("[{}]", vec!["1"; 30].join(","));
    for (expression, why) in [
        (
            "device.attributes['gpu.nvidia.com'].colour == 'red'".to_owned(),
            "colour",
        ),
        ("device.driver ==".into(), "fails"),
        (
            r"device.driver.matches('(?u)\\w{100}')".into(),
            "size limit",
        ),
        (
            format!("{numbers:?}.exists(n, device.driver.matches(string(n)))"),
            "more than 16 patterns",
        ),
        ("device.driver".into(), "neither true nor false"),
        ("url(device.driver) == 1".into(), "url"),
        ("quantity('much') == 1".into(), "not a quantity"),
        ("9223372036854775807 + 1 > 1 / 0".into(), "fails"),
        (
            format!("{}true{}", "(".repeat(2000), ")".repeat(2000)),
            "fails",
        ),
        (format!("{}true", "!".repeat(4001)), ""),
        (format!("1{} == 1", "*1".repeat(2000)), "fails"),
        (format!("device{}", ".a".repeat(2000)), "fails"),
        (format!("'{}' == ''", "é".repeat(3000)), "longer than"),
        (format!("cel.bind(a, 'x', {doubling})"), "too complex"),
        (format!("{many}.all(a, {many}.all(b, a == b))"), "budget"),
    ] {
        match verdict(&expression) {
            Err(fault) => assert!(fault.contains(why) && fault.len() < 600, "{fault}"),
            // An odd number of negations may be folded into one.
            Ok(selects) => assert!(why.is_empty() && !selects, "{expression}"),
        }
    }
}

#[test]
fn a_claim_keeps_its_pod_to_the_nodes_with_enough_matching_devices() {
    let mut request = exactly("cards", 2);
    request["exactly"]["selectors"] = selectors("device.attributes['gpu.nvidia.com'].index > 0");
    let mut cluster = cluster_with(&[template(&request), waiter("p")]);
    assert_eq!(gpus_of(&cluster, "p"), [(CARD, 2)]);
    assert_eq!(node_test(&cluster, "p"), Some(Test::In(names(&["n2"]))));

    after(&mut cluster, &[slice("n1", 2, (0..3).map(card))]);
    assert_eq!(node_test(&cluster, "p"), Some(Test::NotIn(names(&["n3"]))));
    after(&mut cluster, &[template(&exactly("slices", 1))]);
    assert_eq!(gpus_of(&cluster, "p"), [(SLICE, 1)]);
    assert_eq!(node_test(&cluster, "p"), None);
    after(&mut cluster, &[template(&exactly("slices", 4))]);
    assert_eq!(node_test(&cluster, "p"), Some(Test::In(Vec::new())));
}

#[test]
fn of_several_ways_a_waiter_asks_for_the_first_that_is_free() {
    let asks = [exactly("cards", 4), exactly("slices", 2)].map(|one| one["exactly"].clone());
    let request = json!({"firstAvailable": asks});
    let mut cluster = cluster_with(&[template(&request), waiter("p")]);
    assert_eq!(gpus_of(&cluster, "p"), [(CARD, 4)]);
    let other = allocated(claim("other", &exactly("cards", 1)), "n2", &["gpu-0"], &[]);
    after(&mut cluster, std::slice::from_ref(&other));
    assert_eq!(gpus_of(&cluster, "p"), [(SLICE, 2)]);
    cluster.delete(&Key::of(&other));
    after(&mut cluster, &[]);
    assert_eq!(gpus_of(&cluster, "p"), [(CARD, 4)]);

    // What it was given counts, whatever becomes of its template and of its node's slices.
    let own = allocated(claim("p", &request), "n3", &["mig-0", "mig-2"], &["p"]);
    let events = after(&mut cluster, &[running(waiter("p"), "n3"), own]);
    assert_eq!(outside_claim(&events), None);
    cluster.delete(&Key::of(&template(&request)));
    after(&mut cluster, &[slice("n3", 2, [])]);
    assert_eq!(gpus_of(&cluster, "p"), [(SLICE, 2)]);
    assert_eq!(cluster.pod("a", "p").unwrap().gpus, 2);
}

#[test]
fn all_is_every_matching_device_of_one_node() {
    let all = json!({"exactly": {"deviceClassName": "cards", "allocationMode": "All"}});
    let mut pod = waiter("p");
    pod["spec"]["nodeSelector"] = json!({"size": "large"});
    let mut large = node("n2");
    large["metadata"]["labels"] = json!({"size": "large"});
    let cluster = cluster_with(&[template(&all), pod, large]);
    assert_eq!(gpus_of(&cluster, "p"), [(CARD, 4)]);
}

#[test]
fn a_claim_keeps_its_room_from_its_pods_end_until_it_is_deallocated() {
    let (request, pod) = (exactly("cards", 2), running(waiter("p"), "n1"));
    let own = allocated(claim("p", &request), "n1", &["gpu-0", "gpu-1"], &["p"]);
    let mut cluster = cluster_with(&[template(&request), pod.clone(), own]);
    cluster.set_time(Time(1000));
    cluster.delete(&Key::of(&pod));
    let events = after(&mut cluster, &[]);
    let left = outside_claim(&events).unwrap();
    assert_eq!(
        (&*left.node, gpus(&left.shape.requests)),
        ("n1", vec![(CARD, 2)])
    );
    assert_eq!(
        (&left.project, left.gone_by),
        (&None, Some(Time(1000) + Span::secs(30)))
    );
    let gone = Event::OutsideGone(left.key.clone());
    assert_eq!(after(&mut cluster, &[claim("p", &request)]), [gone]);
}

#[test]
fn a_shared_claim_counts_once_and_passes_to_the_pod_that_stays() {
    let shared = claim("shared", &exactly("cards", 2));
    let mut cluster = cluster_with(&[shared.clone(), sharer("p"), sharer("q")]);
    assert_eq!(
        (gpus_of(&cluster, "p"), gpus_of(&cluster, "q")),
        (vec![(CARD, 2)], vec![])
    );
    let fault = workload(&cluster, "q").fault.clone().unwrap();
    assert!(
        fault.contains("shares ResourceClaim a/shared with a/pod/p"),
        "{fault}"
    );

    let held = |pods| allocated(shared.clone(), "n2", &["gpu-0", "gpu-1"], pods);
    let events = after(&mut cluster, &[running(sharer("p"), "n2"), held(&["p"])]);
    assert_eq!(outside_claim(&events), None);
    assert_eq!(workload(&cluster, "q").fault, None);
    assert_eq!(node_test(&cluster, "q"), Some(Test::In(names(&["n2"]))));

    after(
        &mut cluster,
        &[running(sharer("q"), "n2"), held(&["p", "q"])],
    );
    assert_eq!(gpus_of(&cluster, "q"), []);
    cluster.delete(&Key::of(&sharer("p")));
    let events = after(&mut cluster, &[]);
    assert_eq!(gpus_of(&cluster, "q"), [(CARD, 2)]);
    assert_eq!(outside_claim(&events), None);
}

#[test]
fn a_class_serves_an_extended_resource_where_no_plugin_does() {
    let mut pod = waiter("p");
    pod["spec"]["resourceClaims"] = json!([]);
    pod["spec"]["containers"] = json!([{"resources": {"limits": {"nvidia.com/gpu": 3}}}]);
    let mut cluster = cluster_with(&[pod]);
    assert_eq!(gpus_of(&cluster, "p"), [("nvidia.com/gpu", 3)]);
    let mut serving = class("cards", "gpu");
    serving["spec"]["extendedResourceName"] = json!("nvidia.com/gpu");
    after(&mut cluster, &[serving]);
    assert_eq!(gpus_of(&cluster, "p"), [(CARD, 3)]);
    let mut with_plugin = node("n2");
    with_plugin["status"] = json!({"allocatable": {"nvidia.com/gpu": 4}});
    after(&mut cluster, &[with_plugin]);
    assert_eq!(gpus_of(&cluster, "p"), [("nvidia.com/gpu", 3)]);
}

#[test]
fn parts_that_are_made_on_demand_wait_unless_the_settings_let_them_pass() {
    let mut on_demand = mig(0);
    on_demand["consumesCounters"] = json!([{"counterSet": "gpu-0"}]);
    let objects = [
        slice("n3", 2, [on_demand]),
        template(&exactly("slices", 1)),
        waiter("p"),
    ];
    let mut cluster = cluster_with(&objects);
    let fault = workload(&cluster, "p").fault.clone().unwrap();
    assert!(fault.contains("made on demand"), "{fault}");
    let allowing = json!({"allowResourceClaims": true});
    after(
        &mut cluster,
        &[cluster_wide(
            cede_api::API_VERSION,
            "Settings",
            "cede",
            &allowing,
        )],
    );
    assert_eq!(
        (&workload(&cluster, "p").fault, gpus_of(&cluster, "p")),
        (&None, vec![])
    );
}

#[test]
fn a_template_that_is_replaced_enlarges_a_running_job_only_once_it_has_a_pod_at_the_gate() {
    let own = allocated(claim("p", &exactly("cards", 1)), "n2", &["gpu-0"], &["p"]);
    let first = of_job(running(waiter("p"), "n2"));
    let mut cluster = cluster_with(&[job(2), first, own, template(&exactly("cards", 3))]);
    let each = |cluster: &Cluster| {
        let unit = cluster.unit(&"a/job/train".into()).unwrap();
        unit.workload.pod_sets[0].shape.requests[CARD]
    };
    assert_eq!(each(&cluster), 1);
    after(&mut cluster, &[of_job(waiter("q"))]);
    assert_eq!(each(&cluster), 3);

    let kept_at_gate = |cluster: &Cluster| {
        let Tracked { unit, handling } = cluster.tracked(&"a/job/train".into()).unwrap();
        let kept = unit.pods.iter().filter(|pod| handling.keeps_at_gate(pod));
        Vec::from_iter(kept.map(|pod| pod.name.clone()))
    };
    assert_eq!(kept_at_gate(&cluster), names(&[]));
    let mut odd = exactly("cards", 3);
    odd["exactly"]["selectors"] = selectors("!isURL(device.driver)");
    after(&mut cluster, &[template(&odd)]);
    assert_eq!((kept_at_gate(&cluster), each(&cluster)), (names(&["q"]), 1));
    after(&mut cluster, &[template(&exactly("cards", 1))]);
    assert_eq!(kept_at_gate(&cluster), names(&[]));
}

fn declaring(mut pod: Value, class: &str, is_preemptible: bool) -> Value {
    pod["metadata"]["labels"] = json!({cede_api::keys::PRIORITY_CLASS: class});
    pod["metadata"]["annotations"] = json!({"cede.dev/preemptible": is_preemptible.to_string()});
    pod
}

#[test]
fn a_workload_joins_no_claim_whose_holder_is_less_protected() {
    let shared = claim("shared", &exactly("cards", 2));
    let holder = running(sharer("p"), "n2");
    let mut cluster = cluster_with(&[
        allocated(shared.clone(), "n2", &["gpu-0", "gpu-1"], &["p"]),
        holder.clone(),
        declaring(sharer("kept"), "low", false),
        declaring(sharer("urgent"), "high", true),
        declaring(sharer("weak"), "low", true),
    ]);
    let waits = |cluster: &Cluster| {
        ["kept", "urgent", "weak"].map(|pod| {
            let fault = workload(cluster, pod).fault.as_deref().unwrap_or_default();
            fault.contains("with a/pod/p, which is less protected")
        })
    };
    assert_eq!(waits(&cluster), [true, true, false]);
    assert_eq!(workload(&cluster, "weak").fault, None);

    let mut medium = cluster_wide(
        "scheduling.k8s.io/v1",
        "PriorityClass",
        "medium",
        &json!({}),
    );
    medium["value"] = json!(100);
    after(&mut cluster, &[medium]);
    assert_eq!(waits(&cluster), [true, false, false]);

    // It then asks for the devices itself, so its quota is asked too.
    cluster.delete(&Key::of(&holder));
    after(&mut cluster, &[shared]);
    assert_eq!(workload(&cluster, "kept").fault, None);
    assert_eq!(gpus_of(&cluster, "kept"), [(CARD, 2)]);
}

#[test]
fn a_claim_passes_to_the_best_protected_of_those_that_run() {
    let pods = [("p", "high"), ("q", "low"), ("r", "medium")];
    let pods = pods.map(|(name, class)| running(declaring(sharer(name), class, true), "n2"));
    let shared = claim("shared", &exactly("cards", 1));
    let shared = allocated(shared, "n2", &["gpu-0"], &["p", "q", "r"]);
    let mut cluster = cluster_with(&[&pods[..], &[shared]].concat());
    cluster.delete(&Key::of(&pods[0]));
    after(&mut cluster, &[]);
    assert_eq!(gpus_of(&cluster, "q"), []);
    assert_eq!(gpus_of(&cluster, "r"), [(CARD, 1)]);
}

fn first_of(asks: [Value; 2]) -> Value {
    json!({"firstAvailable": asks.map(|one| one["exactly"].clone())})
}

#[test]
fn a_request_that_may_take_gpus_or_something_else_cannot_be_evaluated() {
    let spec = json!({"selectors": selectors("false")});
    let nics = cluster_wide(API, "DeviceClass", "nics", &spec);
    let request = first_of([exactly("nics", 1), exactly("cards", 4)]);
    let cluster = cluster_with(&[nics, template(&request), waiter("p")]);
    let fault = workload(&cluster, "p").fault.clone().unwrap();
    assert!(fault.contains("mixes GPUs with other devices"), "{fault}");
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

#[test]
fn a_run_that_gets_more_than_it_was_admitted_for_asks_again_for_all_of_it() {
    let (id, standing) = ("a/pod/p".into(), admitted(1));
    let (card, slices) = (exactly("cards", 1), exactly("slices", 2));
    let slices_first = first_of([slices.clone(), card.clone()]);
    for (request, devices, is_withdrawn, next) in [
        (&slices_first, &["mig-0", "mig-1"][..], false, (SLICE, 2)),
        (&slices_first, &["gpu-0"], true, (CARD, 1)),
        // These are more devices, and less of a card.
        (
            &first_of([card, slices]),
            &["mig-0", "mig-1"],
            false,
            (CARD, 1),
        ),
    ] {
        let mut cluster = cluster_with(&[template(request), waiter("p")]);
        cluster.note_standing(&id, &standing);
        after(&mut cluster, &[]);
        let own = allocated(claim("p", request), "n3", devices, &["p"]);
        let events = after(&mut cluster, &[running(waiter("p"), "n3"), own.clone()]);
        assert_eq!(withdraws(&events), is_withdrawn, "{devices:?}");

        cluster.delete(&Key::of(&own));
        cluster.note_standing(&id, &Standing::default());
        after(&mut cluster, &[waiter("p")]);
        assert_eq!(gpus_of(&cluster, "p"), [next], "{devices:?}");
    }
}

#[test]
fn after_a_restart_a_run_is_held_to_its_admission_once_its_devices_are_listed() {
    let request = first_of([exactly("slices", 1), exactly("cards", 1)]);
    let stored =
        json!([{"set": 0, "claims": ["ResourceClaimTemplate a/t"], "devices": {SLICE: 1}}]);
    let id = "a/pod/p".into();
    let mut earlier = cluster_with(&[template(&request), waiter("p")]);
    earlier.note_standing(&id, &admitted(1));
    assert_eq!(json!(earlier.admitted_devices(&id)), stored);

    for (device, is_withdrawn) in [("mig-7", false), ("gpu-7", true)] {
        let mut cluster = cluster_with(&[template(&request)]);
        cluster.note_standing(&id, &admitted(1));
        cluster.restore_admitted_devices(&id, serde_json::from_value(stored.clone()).unwrap());
        let own = allocated(claim("p", &request), "n3", &[device], &["p"]);
        let events = after(&mut cluster, &[running(waiter("p"), "n3"), own]);
        assert!(!withdraws(&events), "{device}");
        let events = after(&mut cluster, &[slice("n3", 2, [mig(7), card(7)])]);
        assert_eq!(withdraws(&events), is_withdrawn, "{device}");
    }
}

#[test]
fn a_template_that_is_replaced_does_not_change_what_a_run_was_admitted_for() {
    let mut cluster = cluster_with(&[template(&exactly("slices", 1)), waiter("p")]);
    cluster.note_standing(&"a/pod/p".into(), &admitted(1));
    let larger = exactly("cards", 1);
    after(&mut cluster, &[template(&larger)]);
    let own = allocated(claim("p", &larger), "n3", &["gpu-0"], &["p"]);
    let events = after(&mut cluster, &[running(waiter("p"), "n3"), own]);
    assert!(withdraws(&events));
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

#[test]
fn pods_of_one_template_count_as_the_devices_that_each_got_and_keep_their_slots() {
    let mut large = mig(2);
    large["attributes"]["profile"] = json!({"string": "3g.40gb"});
    let (mut cluster, mut engine) = scheduled([mig(0), mig(1), large], &json!({}));
    let (id, request) = ("a/job/train".into(), exactly("slices", 1));
    let with = |pod, device| {
        let own = allocated(claim(pod, &request), "n1", &[device], &[pod]);
        [of_job(running(waiter(pod), "n1")), own]
    };
    let assert_sevenths = |engine: &Engine, sevenths: u64| {
        let counted = engine.view_v2(&id, Time(0)).unwrap().exact_gpus;
        assert_eq!(counted, Gpus::ONE.divided_by(7) * sevenths);
        let slots = engine.standing(&id).unwrap().slots().iter();
        assert_eq!(
            Vec::from_iter(slots.map(|one| (one.set, one.pods))),
            [(0, 2)]
        );
    };
    let (p, q) = (with("p", "mig-0"), with("q", "mig-2"));
    let first = [&[job(2), template(&request)][..], &p, &q].concat();
    play(&mut cluster, &mut engine, &first);
    assert_sevenths(&engine, 4);

    // The slot of a pod that has gone keeps a device for the next.
    q.iter().for_each(|one| cluster.delete(&Key::of(one)));
    play(&mut cluster, &mut engine, &[of_job(waiter("r"))]);
    assert_sevenths(&engine, 2);
    play(&mut cluster, &mut engine, &with("r", "mig-2"));
    assert_sevenths(&engine, 4);
}

#[test]
fn nobody_joins_a_holder_that_has_been_ordered_out() {
    let shared = allocated(
        claim("shared", &exactly("cards", 1)),
        "n3",
        &["gpu-0"],
        &["p"],
    );
    let mut cluster = cluster_with(&[shared, running(sharer("p"), "n3"), sharer("q")]);
    assert_eq!(workload(&cluster, "q").fault, None);
    let mut leaving = admitted(1);
    leaving.run.as_mut().unwrap().leave = Some(StopCause::Owner);
    cluster.note_standing(&"a/pod/p".into(), &leaving);
    after(&mut cluster, &[]);
    let fault = workload(&cluster, "q").fault.clone().unwrap();
    assert!(fault.contains("follows once that has started"), "{fault}");
}

#[test]
fn a_claim_that_is_handed_over_stops_nothing_and_counts_against_its_new_holders_user() {
    let limit = json!({"limit": {"perUser": {"gpus": 1}}});
    let (mut cluster, mut engine) = scheduled((0..4).map(card), &limit);
    let by = |user: &str, mut pod: Value| {
        pod["metadata"]["annotations"] = json!({cede_api::keys::SUBMITTED_BY: user});
        pod
    };
    let one = exactly("cards", 1);
    let holder = by("first", running(sharer("p"), "n1"));
    let objects = [
        template(&one),
        allocated(claim("shared", &one), "n1", &["gpu-0"], &["p", "q"]),
        allocated(claim("own", &one), "n1", &["gpu-1"], &["own"]),
        holder.clone(),
        by("second", running(sharer("q"), "n1")),
        by("second", running(waiter("own"), "n1")),
    ];
    play(&mut cluster, &mut engine, &objects);
    let shown = |engine: &Engine, id: &str| {
        let view = engine.view_v2(&id.into(), Time(0)).unwrap();
        (view.phase, view.gpus)
    };
    assert_eq!(shown(&engine, "a/pod/q"), (Phase::Running, 0));

    cluster.delete(&Key::of(&holder));
    play(&mut cluster, &mut engine, &[]);
    for id in ["a/pod/q", "a/pod/own"] {
        assert_eq!(shown(&engine, id), (Phase::Running, 1));
    }
    cluster.delete(&Key::of(&objects[2]));
    cluster.delete(&Key::of(&objects[5]));
    play(&mut cluster, &mut engine, &[by("second", waiter("next"))]);
    let reason = engine
        .reason_v2(&"a/pod/next".into(), Time(0))
        .unwrap()
        .to_string();
    assert!(
        reason.contains("second past the limit of 1 GPU for each user"),
        "{reason}"
    );
}

#[test]
fn after_a_restart_a_victims_sharer_is_ordered_out_once_the_engine_knows_it() {
    let why = json!({"kind": "Preempted", "preemption": "1", "by": "a/pod/r", "cause": "Priority"});
    let stop = json!({"why": why, "since": Time(0), "deadline": Time(1)});
    let mut victim = admitted(1);
    victim.run.as_mut().unwrap().stop = serde_json::from_value(stop).unwrap();
    let mut cluster = cluster_with(&[]);
    cluster.note_standing(&"a/pod/p".into(), &victim);
    cluster.note_standing(&"a/pod/q".into(), &admitted(1));
    let mut ordered_out = |objects: &[Value]| {
        assert!(!withdraws(&after(&mut cluster, objects)));
        let of_leaver = |fact| match fact {
            Fact::MustLeave { workload, .. } => Some(workload.to_string()),
            _ => None,
        };
        Vec::from_iter(cluster.take_facts().into_iter().filter_map(of_leaver))
    };
    let shared = allocated(
        claim("shared", &exactly("cards", 1)),
        "n3",
        &["gpu-0"],
        &["p", "q"],
    );
    let pods = ["p", "q"].map(|name| running(sharer(name), "n3"));
    assert_eq!(ordered_out(&[&pods[..], &[shared]].concat()), names(&[]));
    assert_eq!(ordered_out(&[]), names(&["a/pod/q"]));
}

//! What a claim asks of which nodes, and for how long it keeps that room.

use super::*;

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
fn a_request_that_may_take_gpus_or_something_else_cannot_be_evaluated() {
    let spec = json!({"selectors": selectors("false")});
    let nics = cluster_wide(API, "DeviceClass", "nics", &spec);
    let request = first_of([exactly("nics", 1), exactly("cards", 4)]);
    let cluster = cluster_with(&[nics, template(&request), waiter("p")]);
    let fault = workload(&cluster, "p").fault.clone().unwrap();
    assert!(fault.contains("mixes GPUs with other devices"), "{fault}");
}

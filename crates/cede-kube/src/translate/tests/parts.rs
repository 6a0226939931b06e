//! Nodes as the makers' device plugins and labellers describe them.

use cede_engine::{Event, Fact, Gpus};
use serde_json::{Value, json};

use super::cluster_of;
use crate::translate::{Cluster, Key};

const H100: &str = "NVIDIA-H100-80GB-HBM3";

fn node(resources: &Value, labels: &Value) -> Value {
    let metadata = json!({"name": "n1", "labels": labels});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": resources}})
}

/// Each resource as `NAME: SHARE [PROFILE] [shared] [GIB]`, as the engine hears of it.
fn devices(resources: Value, labels: Value) -> Vec<String> {
    let mut cluster = cluster_of(true, &[]);
    cluster.apply(&node(&resources, &labels)).unwrap();
    let parts = told(&mut cluster).unwrap_or_default();
    let Some(Event::Node(node)) = cluster.take_changes().events.pop() else {
        panic!("the node is not told of");
    };
    let describe = |name: &String| {
        let part = parts.get(name);
        let share = part.map_or(Gpus::ONE, |part| part.share);
        let mut words = vec![format!("{}: {share}", name.split_once('/').unwrap().1)];
        words.extend(part.and_then(|part| part.profile.clone()));
        words.extend(part.filter(|part| part.is_shared).map(|_| "shared".into()));
        let bytes = node.gpu_memory.get(name);
        words.extend(bytes.map(|bytes| format!("{}Gi", *bytes as f64 / f64::from(1 << 30))));
        words.join(" ")
    };
    let names = resources.as_object().unwrap().keys();
    let mut described = Vec::from_iter(names.map(describe));
    described.sort();
    described
}

fn told(cluster: &mut Cluster) -> Option<crate::translate::parts::Parts> {
    cluster
        .take_facts()
        .into_iter()
        .find_map(|fact| match fact {
            Fact::CardParts { parts, .. } => Some(parts),
            _ => None,
        })
}

/// The labels of `nvidia.com/gpu` on a node of H100s, with these changes.
fn nvidia(changes: &[(&str, &str)]) -> Value {
    let usual = [
        ("gpu.product", H100),
        ("gpu.memory", "81920"),
        ("gpu.count", "2"),
        ("gpu.replicas", "1"),
    ];
    let label = |(key, value): &(&str, &str)| (format!("nvidia.com/{key}"), json!(value));
    Value::from_iter(usual.iter().chain(changes).map(label))
}

#[test]
fn slices_count_the_same_under_either_strategy() {
    let mixed = json!({"nvidia.com/gpu": 1, "nvidia.com/mig-1g.10gb": 2, "nvidia.com/mig-1g.10gb.me": 1, "nvidia.com/mig-1c.2g.20gb": 2});
    assert_eq!(
        devices(mixed, nvidia(&[])),
        [
            "gpu: 1 80Gi",
            "mig-1c.2g.20gb: 0.143 1c.2g.20gb shared 10Gi",
            "mig-1g.10gb.me: 0.143 1g.10gb.me 10Gi",
            "mig-1g.10gb: 0.143 1g.10gb 10Gi",
        ]
    );
    let single = |product| nvidia(&[("gpu.product", product), ("gpu.memory", "9984")]);
    let cards = || json!({"nvidia.com/gpu": 14});
    assert_eq!(
        devices(cards(), single("NVIDIA-H100-80GB-HBM3-MIG-1g.10gb")),
        ["gpu: 0.143 1g.10gb 9.75Gi"]
    );
    assert_eq!(
        devices(cards(), single("NVIDIA-A30-MIG-1g.6gb")),
        ["gpu: 0.25 1g.6gb 6Gi"]
    );
    assert_eq!(
        devices(json!({"nvidia.com/mig-3g.20gb": 2}), json!({})),
        ["mig-3g.20gb: 0.429 3g.20gb 20Gi"]
    );
}

#[test]
fn a_replica_is_one_over_their_number_of_a_card_or_a_slice() {
    for strategy in ["time-slicing", "mps"] {
        let labels = || nvidia(&[("gpu.replicas", "4"), ("gpu.sharing-strategy", strategy)]);
        assert_eq!(
            devices(json!({"nvidia.com/gpu": 8}), labels()),
            ["gpu: 0.25 shared 20Gi"]
        );
        assert_eq!(
            devices(
                json!({"nvidia.com/gpu": 1, "nvidia.com/gpu.shared": 4}),
                labels()
            ),
            ["gpu.shared: 0.25 shared 20Gi", "gpu: 1 80Gi"]
        );
    }
    for name in ["mig-1g.10gb", "mig-1g.10gb.shared"] {
        let resources = json!({format!("nvidia.com/{name}"): 14});
        assert_eq!(
            devices(resources, nvidia(&[("mig-1g.10gb.replicas", "2")])),
            [format!("{name}: 0.071 1g.10gb shared 5Gi")]
        );
    }
    let product = format!("{H100}-MIG-1g.10gb-SHARED");
    let single = nvidia(&[("gpu.product", &product), ("gpu.replicas", "2")]);
    let of_gke = json!({"cloud.google.com/gke-gpu-partition-size": "1g.10gb", "cloud.google.com/gke-max-shared-clients-per-gpu": "2"});
    for labels in [single, of_gke] {
        assert_eq!(
            devices(json!({"nvidia.com/gpu": 14}), labels),
            ["gpu: 0.071 1g.10gb shared 5Gi"]
        );
    }
}

#[test]
fn partitions_count_the_same_under_either_naming() {
    let amd = |product: &str, more: Value| {
        let mut labels = json!({"amd.com/gpu.product-name": format!("AMD_Instinct_{product}")});
        json_patch::merge(&mut labels, &more);
        labels
    };
    let single = |more| devices(json!({"amd.com/gpu": 64}), amd("MI300X_OAM", more));
    // The size of the whole card is one that the labeller has yet to correct.
    for (label, size) in [("gpu.", "24G"), ("", "192G")] {
        let label = format!("amd.com/{label}compute-memory-partition");
        assert_eq!(
            single(json!({label: "cpx_nps4", "amd.com/gpu.vram": size})),
            ["gpu: 0.125 cpx_nps4 24Gi"]
        );
    }
    assert_eq!(
        single(json!({"amd.com/gpu.cu-count": "38"})),
        ["gpu: 0.125 cpx 24Gi"]
    );
    assert_eq!(
        single(json!({"amd.com/gpu.cu-count": "304", "amd.com/gpu.vram": "192G"})),
        ["gpu: 1 192Gi"]
    );
    let counts = json!({"beta.amd.com/gpu.vram": "96G", "beta.amd.com/gpu.vram.96G": "16", "beta.amd.com/gpu.device-id.74a1": "8"});
    assert_eq!(
        devices(json!({"amd.com/gpu": 16}), counts),
        ["gpu: 0.5 dpx 96Gi"]
    );
    let sizes = json!({"beta.amd.com/gpu.vram.24G": "40", "beta.amd.com/gpu.vram.192G": "3"});
    assert_eq!(
        devices(
            json!({"amd.com/cpx_nps4": 40, "amd.com/spx_nps1": 3}),
            amd("MI300X_OAM", sizes)
        ),
        ["cpx_nps4: 0.125 cpx_nps4 24Gi", "spx_nps1: 1 192Gi"]
    );
    assert_eq!(
        devices(
            json!({"amd.com/cpx_nps1": 24}),
            amd("MI300A", json!({"amd.com/gpu.vram": "16G"}))
        ),
        ["cpx_nps1: 0.167 cpx_nps1 16Gi"]
    );
}

#[test]
fn labels_that_cannot_be_read_leave_a_device_whole() {
    let huge = "18446744073709551615";
    for odd in ["", "0", "-4", "four", "2.5", huge] {
        let labels = [("gpu.replicas", odd), ("gpu.count", odd)];
        assert_eq!(
            devices(
                json!({"nvidia.com/gpu": 8, "nvidia.com/mig-odd": 1}),
                nvidia(&labels)
            ),
            ["gpu: 1 80Gi", "mig-odd: 1"]
        );
        assert_eq!(
            devices(json!({"nvidia.com/gpu.shared": 8}), nvidia(&labels)),
            ["gpu.shared: 1 shared 80Gi"]
        );
        let labels = json!({
            "amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM", "amd.com/gpu.compute-memory-partition": odd,
            "amd.com/gpu.cu-count": odd, "beta.amd.com/gpu.device-id.74a1": odd,
        });
        assert_eq!(
            devices(json!({"amd.com/gpu": 8, "amd.com/xpx_nps9": 1}), labels),
            ["gpu: 1", "xpx_nps9: 1"]
        );
    }
    // The number of real cards stands in for that of the replicas.
    assert_eq!(
        devices(
            json!({"nvidia.com/gpu.shared": 8}),
            nvidia(&[("gpu.replicas", "")])
        ),
        ["gpu.shared: 0.25 shared 20Gi"]
    );
    let invalid = nvidia(&[("gpu.product", "NVIDIA-H100-MIG-INVALID")]);
    assert_eq!(devices(json!({"nvidia.com/gpu": 0}), invalid), ["gpu: 1"]);
}

#[test]
fn parts_are_told_when_they_change_and_outlast_a_restart_of_the_plugin() {
    let mut cluster = cluster_of(true, &[]);
    let mut after = |count: u32, replicas| {
        let labels = nvidia(&[("gpu.replicas", replicas)]);
        let node = node(&json!({"nvidia.com/gpu": count}), &labels);
        cluster.apply(&node).unwrap();
        told(&mut cluster).map(|parts| parts.len())
    };
    let steps = [(2, "1"), (8, "4"), (0, "4"), (2, "1"), (4, "2")];
    assert_eq!(
        steps.map(|(count, replicas)| after(count, replicas)),
        [None, Some(1), None, Some(0), Some(1)]
    );
    // Pods may outlast their node, and a new node of its name may have whole cards.
    cluster.delete(&Key::new("", "Node", "", "n1"));
    assert_eq!(told(&mut cluster), None);
    let whole = node(&json!({"nvidia.com/gpu": 2}), &nvidia(&[]));
    cluster.apply(&whole).unwrap();
    assert_eq!(told(&mut cluster), Some([].into()));
}

//! The objects of Dynamic Resource Allocation, as the makers' drivers and their charts write them.

use serde_json::{Value, json};

const API_VERSION: &str = "resource.k8s.io/v1";
pub const AMD: &str = "gpu.amd.com";
pub const NVIDIA: &str = "gpu.nvidia.com";
pub const MIG: &str = "mig.nvidia.com";
pub const CHANNEL: &str = "compute-domain-default-channel.nvidia.com";
const COMPUTE_DOMAIN: &str = "compute-domain.nvidia.com";

fn object(kind: &str, id: &str, spec: Value) -> Value {
    let metadata = match id.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": id}),
    };
    json!({"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec})
}

fn selectors(expression: &str) -> Value {
    json!([{"cel": {"expression": expression}}])
}

pub fn classes() -> [Value; 4] {
    let of_type = |driver: &str, name: &str| {
        format!("device.driver == '{driver}' && device.attributes['{driver}'].type == '{name}'")
    };
    let first = format!(" && device.attributes['{COMPUTE_DOMAIN}'].id == 0");
    [
        (AMD, format!("device.driver == '{AMD}'")),
        (NVIDIA, of_type(NVIDIA, "gpu")),
        (MIG, of_type(NVIDIA, "mig")),
        (CHANNEL, of_type(COMPUTE_DOMAIN, "channel") + &first),
    ]
    .map(|(name, selector)| {
        object(
            "DeviceClass",
            name,
            json!({"selectors": selectors(&selector)}),
        )
    })
}

fn slice(driver: &str, node: &str, devices: impl IntoIterator<Item = Value>) -> Value {
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    let spec = json!({"driver": driver, "nodeName": node, "pool": pool, "devices": Value::from_iter(devices)});
    object("ResourceSlice", &format!("{node}-{driver}"), spec)
}

/// So many whole cards, and so many `1g.10gb` slices of one more.
pub fn h100s(node: &str, cards: u32, slices: u32) -> Value {
    let device = |name: String, of_type: &str, memory: &str| {
        let attributes = json!({
            "type": {"string": of_type}, "uuid": {"string": format!("GPU-{node}-{name}")},
            "productName": {"string": "NVIDIA H100 80GB HBM3"}, "brand": {"string": "Nvidia"},
            "architecture": {"string": "Hopper"}, "cudaComputeCapability": {"version": "9.0.0"},
            "driverVersion": {"version": "580.65.6"}, "cudaDriverVersion": {"version": "13.0.0"},
        });
        json!({"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}})
    };
    let card = |number| device(format!("gpu-{number}"), "gpu", "81559Mi");
    let mig = |start| {
        let mut mig = device(format!("gpu-{cards}-mig-19-{start}-1"), "mig", "9984Mi");
        mig["attributes"]["profile"] = json!({"string": "1g.10gb"});
        mig["attributes"]["parentUUID"] = json!({"string": format!("GPU-{node}-gpu-{cards}")});
        mig
    };
    slice(
        NVIDIA,
        node,
        (0..cards).map(card).chain((0..slices).map(mig)),
    )
}

/// So many whole cards, and one more as a `3g.40gb` and two `1g.10gb`. kube-scheduler hands them
/// out in that order.
pub fn unevenly_divided_h100s(node: &str, cards: u32) -> Value {
    let mut slice = h100s(node, cards, 3);
    let devices = slice["spec"]["devices"].as_array_mut().expect("devices");
    for (device, number) in devices.iter_mut().skip(cards as usize).zip(0..) {
        device["name"] = json!(format!("mig-{number}"));
    }
    let large = &mut devices[cards as usize];
    large["attributes"]["profile"] = json!({"string": "3g.40gb"});
    large["capacity"]["memory"]["value"] = json!("40448Mi");
    slice
}

/// So many cards, each whole or in 8 partitions.
pub fn mi300xs(node: &str, cards: u32, is_partitioned: bool) -> Value {
    let (of_type, profile, parts) = match is_partitioned {
        true => ("amdgpu-partition", "cpx_nps4", 8),
        false => ("amdgpu", "spx_nps1", 1),
    };
    let device = |number: u32| {
        let attributes = json!({
            "type": {"string": of_type}, "productName": {"string": "AMD_Instinct_MI300X_OAM"},
            "partitionProfile": {"string": profile}, "numaNode": {"int": 0}, "deviceID": {"string": "0x74a1"},
        });
        let capacity = json!({
            "memory": {"value": format!("{}Gi", 192 / parts)},
            "computeUnits": {"value": (304 / parts).to_string()}, "simdUnits": {"value": (1216 / parts).to_string()},
        });
        json!({"name": format!("gpu-{number}-{}", 128 + number), "attributes": attributes, "capacity": capacity})
    };
    slice(AMD, node, (0..cards * parts).map(device))
}

/// The IMEX channel of NVIDIA's other driver, which is no GPU.
pub fn channel(node: &str) -> Value {
    let attributes = json!({"type": {"string": "channel"}, "id": {"int": 0}});
    let device = json!({"name": "channel-0", "attributes": attributes});
    slice(COMPUTE_DOMAIN, node, [device])
}

/// A request for devices of a class. An empty selector is none.
pub fn ask(class: &str, count: u32, selector: &str) -> Value {
    let mut ask = json!({"deviceClassName": class, "count": count});
    if !selector.is_empty() {
        ask["selectors"] = selectors(selector);
    }
    ask
}

/// Of a claim that takes the first of these that is available.
fn claim_spec(asks: &[Value]) -> Value {
    let named = |(at, ask): (usize, &Value)| {
        let mut ask = ask.clone();
        ask["name"] = json!(format!("choice-{at}"));
        ask
    };
    let request = match asks {
        [ask] => json!({"name": "gpu", "exactly": ask}),
        _ => {
            json!({"name": "gpu", "firstAvailable": Value::from_iter(asks.iter().enumerate().map(named))})
        }
    };
    json!({"devices": {"requests": [request]}})
}

pub fn template(id: &str, asks: &[Value]) -> Value {
    object(
        "ResourceClaimTemplate",
        id,
        json!({"spec": claim_spec(asks)}),
    )
}

pub fn claim(id: &str, asks: &[Value]) -> Value {
    object("ResourceClaim", id, claim_spec(asks))
}

/// The part of a pod's spec that gives it a claim from a template.
pub fn from_template(name: &str) -> Value {
    json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": name}]})
}

/// The part of a pod's spec that names a claim.
pub fn sharing(name: &str) -> Value {
    json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": name}]})
}

//! Builders of plain manifests. Each displays as JSON, which is also YAML, and converts into a
//! `Value`.

use std::fmt;
use std::net::Ipv4Addr;

use serde_json::{Value, json};

const AMD_GPU: &str = "amd.com/gpu";

/// Declares a builder, with what every kind has.
macro_rules! manifest {
    ($(#[$doc:meta])* $kind:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $kind(Value);

        impl $kind {
            /// Applies a JSON merge patch, for whatever has no method.
            pub fn merge(mut self, patch: Value) -> Self {
                json_patch::merge(&mut self.0, &patch);
                self
            }

            /// Merges into `spec`.
            pub fn spec(self, patch: Value) -> Self {
                self.merge(json!({"spec": patch}))
            }

            pub fn label(self, key: &str, value: &str) -> Self {
                self.merge(json!({"metadata": {"labels": {key: value}}}))
            }

            pub fn annotation(self, key: &str, value: &str) -> Self {
                self.merge(json!({"metadata": {"annotations": {key: value}}}))
            }
        }

        impl From<$kind> for Value {
            fn from(manifest: $kind) -> Self {
                manifest.0
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

manifest! {
    /// One pod that requests nothing, with `backoffLimit: 0` so that any counted failure shows.
    Job
}

impl Job {
    /// The Job `namespace/name`.
    pub fn new(id: &str) -> Self {
        let (namespace, name) = id.split_once('/').expect("namespace/name");
        let pod =
            json!({"restartPolicy": "Never", "containers": [{"name": "main", "image": "trainer"}]});
        Self(json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"backoffLimit": 0, "template": {"spec": pod}},
        }))
    }

    /// `amd.com/gpu` for each pod.
    pub fn gpus(self, count: u32) -> Self {
        self.resource(AMD_GPU, count)
    }

    /// Sets each pod's request and limit.
    pub fn resource(mut self, name: &str, quantity: impl ToString) -> Self {
        for bound in ["requests", "limits"] {
            self.0["spec"]["template"]["spec"]["containers"][0]["resources"][bound][name] =
                quantity.to_string().into();
        }
        self
    }

    /// Names a priority class in the Job's label.
    pub fn priority(self, class: &str) -> Self {
        self.label("kueue.x-k8s.io/priority-class", class)
    }

    /// This many pods, all at once.
    pub fn pods(self, count: u32) -> Self {
        self.spec(json!({"parallelism": count, "completions": count}))
    }

    /// Merges into the pod template's `spec`.
    pub fn pod_spec(self, patch: Value) -> Self {
        self.spec(json!({"template": {"spec": patch}}))
    }
}

manifest!(Project);

impl Project {
    pub fn new(name: &str) -> Self {
        Self(
            json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Project", "metadata": {"name": name}, "spec": {}}),
        )
    }

    /// As in `quota("gpus", 4)` or `quota("memory", "64Gi")`.
    pub fn quota(self, dimension: &str, amount: impl Into<Value>) -> Self {
        self.spec(json!({"quota": {dimension: amount.into()}}))
    }

    pub fn limit(self, dimension: &str, amount: impl Into<Value>) -> Self {
        self.spec(json!({"limit": {dimension: amount.into()}}))
    }
}

manifest!(Tenant);

impl Tenant {
    pub fn new(name: &str, projects: &[&str]) -> Self {
        let (metadata, spec) = (json!({"name": name}), json!({"projects": projects}));
        Self(
            json!({"apiVersion": "cede.dev/v1alpha1", "kind": "Tenant", "metadata": metadata, "spec": spec}),
        )
    }

    pub fn under(self, parent: &str) -> Self {
        self.spec(json!({"parent": parent}))
    }
}

manifest!(PriorityClass);

impl PriorityClass {
    pub fn new(name: &str, value: i32) -> Self {
        let metadata = json!({"name": name});
        Self(
            json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": metadata, "value": value}),
        )
    }

    pub fn never_preempts(self) -> Self {
        self.merge(json!({"preemptionPolicy": "Never"}))
    }

    pub fn global_default(self) -> Self {
        self.merge(json!({"globalDefault": true}))
    }
}

manifest! {
    /// A Ready node at 127.0.0.1 with 64 CPUs, 512Gi of memory, room for 110 pods and no GPUs.
    Node
}

impl Node {
    pub fn new(name: &str) -> Self {
        let ready = json!({"type": "Ready", "status": "True", "reason": "KubeletReady"});
        Self(json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"conditions": [ready]}}))
            .label("kubernetes.io/hostname", name)
            .label("kubernetes.io/os", "linux")
            .address(Ipv4Addr::LOCALHOST)
            .resource("cpu", 64)
            .resource("memory", "512Gi")
            .resource("pods", 110)
    }

    /// `amd.com/gpu`.
    pub fn gpus(self, count: u32) -> Self {
        self.resource(AMD_GPU, count)
    }

    /// Sets both capacity and allocatable.
    pub fn resource(self, name: &str, quantity: impl ToString) -> Self {
        let quantity = quantity.to_string();
        self.merge(json!({"status": {"capacity": {name: quantity}}}))
            .allocatable(name, quantity)
    }

    pub fn allocatable(self, name: &str, quantity: impl ToString) -> Self {
        self.merge(json!({"status": {"allocatable": {name: quantity.to_string()}}}))
    }

    pub fn taint(self, key: &str, value: &str, effect: &str) -> Self {
        let mut taints = self.0["spec"]["taints"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        taints.push(json!({"key": key, "value": value, "effect": effect}));
        self.spec(json!({"taints": taints}))
    }

    /// The address of the node and of its pods.
    pub fn address(self, address: Ipv4Addr) -> Self {
        assert!(
            address.is_loopback(),
            "tests use loopback addresses only, not {address}"
        );
        self.merge(json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}}))
    }
}

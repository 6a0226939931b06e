//! How a test tells the stand-in kubelets to behave.

use std::time::Duration;

use serde_json::Value;

use super::super::api::text;

/// A choice of pods, present and future.
#[derive(Clone, Debug)]
pub struct Pods {
    /// JSON pointers into a pod, and what each must hold.
    fields: Vec<(String, String)>,
}

impl Pods {
    pub fn all() -> Self {
        Self { fields: Vec::new() }
    }

    /// The pod `namespace/name`.
    pub fn named(pod: &str) -> Self {
        let (namespace, name) = pod.split_once('/').expect("namespace/name");
        Self::all()
            .with("/metadata/namespace", namespace)
            .with("/metadata/name", name)
    }

    /// The pods of the Job `namespace/name`.
    pub fn of_job(job: &str) -> Self {
        let (namespace, name) = job.split_once('/').expect("namespace/name");
        Self::labelled("batch.kubernetes.io/job-name", name).with("/metadata/namespace", namespace)
    }

    pub fn labelled(key: &str, value: &str) -> Self {
        Self::all().with(
            &format!("/metadata/labels/{}", key.replace('/', "~1")),
            value,
        )
    }

    pub fn on_node(node: &str) -> Self {
        Self::all().with("/spec/nodeName", node)
    }

    pub fn include(&self, pod: &Value) -> bool {
        self.fields
            .iter()
            .all(|(pointer, value)| pod.pointer(pointer).map(text) == Some(value))
    }

    fn with(mut self, pointer: &str, value: &str) -> Self {
        self.fields.push((pointer.into(), value.into()));
        self
    }
}

/// What a running pod does when it is deleted.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// It exits after a delay. If the grace period of its first deletion ends first, it is killed
    /// with 137.
    After { delay: Duration, exit_code: i32 },
    /// It outlives even its grace period, as on a stuck driver, until the test chooses another
    /// `Stop`.
    Hang,
}

impl Stop {
    /// The default: it dies of SIGTERM.
    pub const AT_ONCE: Self = Self::after(Duration::ZERO);

    pub const fn after(delay: Duration) -> Self {
        Self::After {
            delay,
            exit_code: 143,
        }
    }

    pub const fn with_exit_code(exit_code: i32) -> Self {
        Self::After {
            delay: Duration::ZERO,
            exit_code,
        }
    }
}

/// The state of one node's kubelet.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Kubelet {
    #[default]
    Healthy,
    /// It starts and removes nothing. The Node stays Ready until the test says otherwise.
    Dead,
    /// It fails pods that ask for devices with `UnexpectedAdmissionError`, as when a device plugin
    /// is broken.
    RejectsGpuPods,
}

/// Rules by which pods behave. Of those that include a pod, the latest applies.
pub struct Rules<T>(Vec<(Pods, T)>);

impl<T: Copy> Rules<T> {
    pub fn add(&mut self, pods: Pods, behaviour: T) {
        self.0.push((pods, behaviour));
    }

    pub fn for_pod(&self, pod: &Value) -> Option<T> {
        self.0
            .iter()
            .rev()
            .find(|(pods, _)| pods.include(pod))
            .map(|(_, behaviour)| *behaviour)
    }
}

impl<T> Default for Rules<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

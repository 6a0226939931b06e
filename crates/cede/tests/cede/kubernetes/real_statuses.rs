//! Takes the same pods through the same lives on a real kubelet and on the stand-in, and compares
//! what each reports.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::merged;
use crate::harness::{Cluster, Kubelet, Node, Pods, RealNode, Stop, elements, text, wait_until};

/// What the stand-in does not imitate, because it has no runtime and reports a pod only when its
/// state changes.
const NOT_IMITATED: &[&str] = &["containerID", "image", "imageID", "observedGeneration"];

const A_DAY: u64 = 86_400;
const STAND_IN: &str = "stand-in";

/// The real node must have one CPU and one GPU, both free, and is of no use afterwards.
pub fn assert_the_stand_in_reports_as_the_real_kubelet_does(cluster: &Cluster, real: &RealNode) {
    let expected = Lives::on(cluster, real.name).record(|fails| real.set_allocation_fails(fails));

    cluster.add_node(Node::new(STAND_IN).gpus(1).resource("cpu", 1));
    let seen = Lives::on(cluster, STAND_IN).record(|fails| {
        cluster.kubelets.set_kubelet(
            STAND_IN,
            if fails {
                Kubelet::RejectsGpuPods
            } else {
                Kubelet::Healthy
            },
        );
    });

    let differences: Vec<String> = expected
        .iter()
        .filter(|(moment, status)| seen[*moment] != **status)
        .map(|(moment, status)| {
            format!(
                "{moment}\n  real:     {status}\n  stand-in: {}",
                seen[moment]
            )
        })
        .collect();
    assert!(
        differences.is_empty(),
        "the stand-in kubelet has drifted:\n{}",
        differences.join("\n")
    );
}

/// Pods on one node, in a namespace of the node's name that cede does not manage. Each is told what
/// to do twice: by its command, which only a real kubelet runs, and by a rule, which only the
/// stand-in follows.
struct Lives<'a> {
    cluster: &'a Cluster,
    node: &'a str,
    moments: BTreeMap<&'static str, Value>,
}

impl<'a> Lives<'a> {
    fn on(cluster: &'a Cluster, node: &'a str) -> Self {
        cluster.add_namespace(node);
        Self {
            cluster,
            node,
            moments: BTreeMap::new(),
        }
    }

    /// What the kubelet reported at each moment of note.
    fn record(mut self, set_allocation_fails: impl Fn(bool)) -> BTreeMap<&'static str, Value> {
        let (gpu, missing) = (json!({"amd.com/gpu": 1}), RealNode::missing_image());
        set_allocation_fails(true);
        self.create("unallocated", RealNode::IMAGE, "", &gpu);
        self.note("rejected by the device plugin", "unallocated", has_ended);
        set_allocation_fails(false);
        self.create("greedy", RealNode::IMAGE, "", &json!({"cpu": 2}));
        self.note("rejected for want of CPUs", "greedy", has_ended);

        for (name, limits) in [("late", &gpu), ("abandoned", &json!({}))] {
            self.cluster.kubelets.withhold_image(self.pods(name));
            self.create(name, &missing, "sleep 9999", limits);
        }
        self.create("stubborn", RealNode::IMAGE, "sleep 9999", &json!({}));
        self.create("brief", RealNode::IMAGE, "exit 0", &json!({}));
        let waiting = self.note("waiting for its image", "late", waits_for_image);
        self.create("surplus", RealNode::IMAGE, "", &gpu);
        self.note(
            "rejected for want of GPUs, which a waiting pod holds",
            "surplus",
            has_ended,
        );
        self.wait("abandoned", waits_for_image);
        self.delete("abandoned", 30);

        self.start_late(&waiting);
        self.end_by_itself();
        self.stop_against_their_will();
        self.note("deleted before it ran", "abandoned", is_done_with);
        self.moments
    }

    fn start_late(&mut self, waiting: &Value) {
        let taken_on: jiff::Timestamp = text(&waiting["status"]["startTime"]).parse().unwrap();
        wait_until("the clock has moved on", || {
            jiff::Timestamp::now().duration_since(taken_on).as_secs() >= 1
        });
        let path = self.cluster.api().object("pod", &self.id("late")).unwrap();
        let image = json!({"spec": {"containers": [{"name": "main", "image": RealNode::IMAGE}]}});
        self.cluster.api().strategic_patch(&path, &image).unwrap();
        self.cluster.kubelets.deliver_image(self.pods("late"));

        let status = &self.note("running", "late", is_ready)["status"];
        let started: jiff::Timestamp =
            text(&status["containerStatuses"][0]["state"]["running"]["startedAt"])
                .parse()
                .unwrap();
        assert_eq!(
            status["startTime"], waiting["status"]["startTime"],
            "on {}",
            self.node
        );
        assert!(
            started > taken_on,
            "on {}, startTime does not precede the container's start: {status:#}",
            self.node
        );
    }

    fn end_by_itself(&mut self) {
        if self.node == STAND_IN {
            self.cluster.kubelets.exit(self.pods("brief"), 0);
        }
        self.note("succeeded", "brief", has_ended);
    }

    /// As a container's first process, neither `sh` nor `sleep` dies of SIGTERM.
    fn stop_against_their_will(&mut self) {
        self.cluster.kubelets.on_delete(
            Pods::on_node(self.node),
            Stop::after(Duration::from_secs(2 * A_DAY)),
        );
        self.wait("stubborn", is_ready);
        self.delete("late", A_DAY);
        if self.node != STAND_IN {
            // Until the kubelet has begun to kill it, it could take the two deletions for one.
            wait_until("the kubelet is stopping the pod", || {
                let events = self.cluster.list("events", self.node);
                events.iter().any(|event| {
                    event["reason"] == "Killing" && event["involvedObject"]["name"] == "late"
                })
            });
        }
        self.delete("late", 1);
        self.delete("stubborn", 3);
        self.note(
            "killed after the grace of its first deletion, and kept by a finalizer",
            "stubborn",
            is_done_with,
        );
        // The other pod's longer grace began later and has ended.
        self.note(
            "running on after a second deletion shortened its grace",
            "late",
            |_| true,
        );
    }

    fn create(&self, name: &str, image: &str, script: &str, limits: &Value) {
        let container = json!({"name": "main", "image": image, "command": ["sh", "-c", script], "resources": {"limits": limits}});
        // The finalizer keeps the last status readable.
        let metadata =
            json!({"namespace": self.node, "name": name, "finalizers": ["example.com/keep"]});
        let spec = json!({"nodeName": self.node, "restartPolicy": "Never", "terminationGracePeriodSeconds": A_DAY, "containers": [container]});
        // A network and a token of its own would double what each pod costs under emulation.
        let cheap = json!({"hostNetwork": true, "automountServiceAccountToken": false});
        self.cluster
            .create(json!({"kind": "Pod", "metadata": metadata, "spec": merged(spec, cheap)}));
    }

    fn delete(&self, name: &str, grace_seconds: u64) {
        let path = self.cluster.api().object("pod", &self.id(name)).unwrap();
        self.cluster
            .api()
            .delete(&path, &json!({"gracePeriodSeconds": grace_seconds}))
            .unwrap();
    }

    /// Waits for a moment in a pod's life, and records its status then.
    fn note(&mut self, moment: &'static str, name: &str, has_come: fn(&Value) -> bool) -> Value {
        let pod = self.wait(name, has_come);
        self.moments
            .insert(moment, comparable("status", &pod["status"]));
        pod
    }

    fn wait(&self, name: &str, has_come: fn(&Value) -> bool) -> Value {
        wait_until(
            &format!("{} has reached its next state", self.id(name)),
            || {
                let pod = self.cluster.get("pod", &self.id(name));
                if has_come(&pod) { Ok(pod) } else { Err(pod) }
            },
        )
    }

    fn id(&self, name: &str) -> String {
        format!("{}/{name}", self.node)
    }

    fn pods(&self, name: &str) -> Pods {
        Pods::named(&self.id(name))
    }
}

fn waits_for_image(pod: &Value) -> bool {
    let reason = &pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"];
    reason == "ErrImagePull" || reason == "ImagePullBackOff"
}

fn is_ready(pod: &Value) -> bool {
    elements(&pod["status"]["conditions"])
        .iter()
        .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn has_ended(pod: &Value) -> bool {
    matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed")
}

/// A kubelet's last word on a deleted pod is to delete it again, with no grace.
fn is_done_with(pod: &Value) -> bool {
    pod["metadata"]["deletionGracePeriodSeconds"] == 0
}

/// A field of a status, without what differs between any two runs.
fn comparable(name: &str, value: &Value) -> Value {
    match value {
        // A real kubelet goes back and forth between a failed pull and the wait for the next.
        Value::Object(_) if name == "waiting" => json!("for its image"),
        Value::Object(fields) => {
            let kept = fields
                .iter()
                .filter(|(name, _)| !NOT_IMITATED.contains(&name.as_str()));
            kept.map(|(name, value)| (name.clone(), comparable(name, value)))
                .collect()
        }
        Value::Array(entries) => {
            let mut entries: Vec<Value> = entries
                .iter()
                .map(|entry| comparable(name, entry))
                .collect();
            entries.sort_by_key(|entry| text(&entry["type"]).to_owned());
            entries.into()
        }
        Value::String(string) if string.parse::<jiff::Timestamp>().is_ok() => json!("a time"),
        Value::String(string) if string.parse::<std::net::IpAddr>().is_ok() => json!("an address"),
        other => other.clone(),
    }
}

//! A cluster that cede schedules, on which a test plays operators.

use std::fmt::Debug;
use std::ops::Deref;

use serde_json::{Value, json};

use super::definitions;
use crate::harness::{
    Api, ApiError, Cluster, Job, Pods, elements, text, wait_until, wait_until_eq,
};
use crate::kubernetes::{World, merged, pod};

pub const CLASS: &str = "kueue.x-k8s.io/priority-class";

/// A kind, and one pass of its controller over one object.
pub type Operator = (&'static str, fn(&Stage, &Value));

/// All objects are in the project `a`, and are named without it. Operators act only while the test
/// waits for something, so between two waits it knows just what they have done.
pub struct Stage {
    world: World,
    operators: Vec<Operator>,
    /// An operator's service account, which cede trusts no more than it trusts a user.
    api: Api,
}

impl Deref for Stage {
    type Target = World;
    fn deref(&self) -> &World {
        &self.world
    }
}

impl Stage {
    /// It has no nodes yet. `flags` are for `cede serve`.
    pub fn new(operators: &[Operator], flags: &[&str]) -> Self {
        let mut cluster = Cluster::dedicated();
        definitions::define(
            &cluster,
            &operators.iter().map(|(kind, _)| *kind).collect::<Vec<_>>(),
        );
        let token = operators_token(&cluster);
        let credentials = &cluster.control_plane().credentials;
        let api = Api::new(&credentials.url, &credentials.certificate, &token);
        let world = World::on(cluster, &[], &[("a", 8)], flags);
        world.set(json!({"minRuntimeCap": "0s"}));
        Self {
            world,
            operators: operators.to_vec(),
            api,
        }
    }

    /// Kills cede, does something, and starts it again.
    pub fn while_cede_is_down(&mut self, act: impl FnOnce(&World)) {
        self.world.server.kill();
        act(&self.world);
        self.world.server.restart();
    }

    /// Stops cede, and leaves the cluster as it is.
    pub fn without_cede(self) -> Cluster {
        self.world.cluster
    }

    pub fn try_submit(&self, object: &Value) -> Result<Value, ApiError> {
        self.api.post(
            &format!(
                "{}?fieldValidation=Strict",
                collection(text(&object["kind"]))
            ),
            object,
        )
    }

    #[track_caller]
    pub fn submit(&self, object: Value) -> Value {
        self.try_submit(&object).expect("the object is accepted")
    }

    /// The object, or null.
    pub fn read(&self, kind: &str, name: &str) -> Value {
        if_still_there(self.api.get(&format!("{}/{name}", collection(kind))))
    }

    pub fn all(&self, kind: &str) -> Vec<Value> {
        let list = self
            .api
            .get(&collection(kind))
            .expect("the objects are listed");
        let typed = |item: &Value| {
            merged(
                item.clone(),
                json!({"apiVersion": api_version(kind), "kind": kind}),
            )
        };
        elements(&list["items"]).iter().map(typed).collect()
    }

    pub fn children(&self, owner: &Value, kind: &str) -> Vec<Value> {
        let is_owner = |reference: &Value| reference["uid"] == owner["metadata"]["uid"];
        let is_child = |object: &Value| {
            elements(&object["metadata"]["ownerReferences"])
                .iter()
                .any(is_owner)
        };
        self.all(kind).into_iter().filter(is_child).collect()
    }

    /// Creates `child` under `owner`, unless there is an object of its name.
    #[track_caller]
    pub fn ensure(&self, owner: &Value, child: Value) {
        if !self.read(text(&child["kind"]), name(&child)).is_null() {
            return;
        }
        let reference = json!({
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name(owner),
            "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
        });
        self.submit(merged(
            child,
            json!({"metadata": {"ownerReferences": [reference]}}),
        ));
    }

    /// Applies a JSON merge patch, unless it would change nothing.
    #[track_caller]
    pub fn update(&self, object: &Value, patch: Value) {
        let subresource = if patch["status"].is_null() {
            ""
        } else {
            "/status"
        };
        if merged(object.clone(), patch.clone()) != *object {
            let query = "fieldValidation=Strict&fieldManager=operator";
            if_still_there(
                self.api
                    .patch(&format!("{}{subresource}?{query}", path(object)), &patch),
            );
        }
    }

    /// Makes this the object's one condition.
    #[track_caller]
    pub fn conclude(&self, object: &Value, condition: &str) {
        let now = format!("{:.0}", jiff::Timestamp::now());
        let condition = json!({"type": condition, "status": "True", "reason": condition, "message": "", "lastTransitionTime": now});
        self.update(object, json!({"status": {"conditions": [condition]}}));
    }

    /// Deletes an object and what is below it. The garbage collector would take up to 30 s to learn
    /// of a new kind.
    pub fn remove(&self, object: &Value) {
        if is_leaving(object) {
            return;
        }
        if_still_there(
            self.api
                .delete(&path(object), &json!({"propagationPolicy": "Background"})),
        );
        if definitions::api_version(text(&object["kind"])).is_some() {
            let custom = self.operators.iter().map(|(kind, _)| *kind);
            for kind in custom.chain(["Job", "StatefulSet", "Deployment", "Pod"]) {
                self.children(object, kind)
                    .iter()
                    .for_each(|child| self.remove(child));
            }
        }
    }

    /// Deletes an object of a built-in kind, which stays until all below it is gone.
    pub fn remove_in_foreground(&self, object: &Value) {
        if_still_there(
            self.api
                .delete(&path(object), &json!({"propagationPolicy": "Foreground"})),
        );
    }

    /// Ends a case: removes what it submitted, and waits until the cluster is empty.
    #[track_caller]
    pub fn clear(&self, objects: &[&Value]) {
        objects.iter().for_each(|object| self.remove(object));
        let unfinished =
            |pod: &Value| !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed");
        wait_until_eq("the number of unfinished pods", 0, || {
            self.all("Pod").into_iter().filter(unfinished).count()
        });
        self.await_usage("a", 0);
    }

    /// One pass of every operator.
    pub fn operate(&self) {
        for (kind, operate) in &self.operators {
            self.all(kind)
                .iter()
                .filter(|object| !is_leaving(object))
                .for_each(|object| operate(self, object));
        }
    }

    /// Lets the operators act until what is seen equals `expected`.
    #[track_caller]
    pub fn until<T: PartialEq<E> + Debug, E: Debug>(
        &self,
        what: &str,
        expected: E,
        mut look: impl FnMut() -> T,
    ) {
        wait_until_eq(what, expected, || {
            self.operate();
            look()
        });
    }

    /// `id` is `kind/name`, or `kind/name#replica`.
    #[track_caller]
    pub fn until_phase(&self, id: &str, phase: &str) {
        wait_until(&format!("a/{id} is {phase}"), || {
            self.operate();
            let status = self.ticket(&format!("a/{id}"));
            if status["phase"] == phase {
                Ok(())
            } else {
                Err(status)
            }
        });
    }

    /// Waits until exactly so many of these pods run, and returns their uids.
    #[track_caller]
    pub fn until_running(&self, pods: &Pods, count: usize) -> Vec<Value> {
        let mut running = Vec::new();
        self.until(&format!("the number running of {pods:?}"), count, || {
            running = self.running(pods);
            running.len()
        });
        running
            .iter()
            .map(|pod| pod["metadata"]["uid"].clone())
            .collect()
    }

    #[track_caller]
    pub fn until_usage(&self, gpus: u64) {
        self.until("the GPUs in use", gpus, || {
            self.get("project", "a")["status"]["used"]["gpus"].clone()
        });
    }

    /// Runs the high Job `urgent`, for which the low workload `id` must stop.
    #[track_caller]
    pub fn preempt(&self, id: &str, gpus: u32) {
        assert_eq!(self.ticket(&format!("a/{id}"))["priority"], "low", "{id}");
        self.create(Job::new("a/urgent").gpus(gpus).priority("high"));
        self.until_phase("job/urgent", "Running");
        self.until_phase(id, "Suspended");
    }

    /// Takes away the Job of [`Self::preempt`].
    pub fn relent(&self) {
        self.delete("job", "a/urgent");
        wait_until("its Ticket is gone", || {
            self.ticket("a/job/urgent").is_null()
        });
    }

    /// Takes the workload `id` through a start, a preemption of all its `count` pods and a
    /// resumption. A Job that asks for `gpus` must need some of its room.
    #[track_caller]
    pub fn interrupt(&self, id: &str, pods: &Pods, count: usize, gpus: u32) {
        self.until_running(pods, count);
        self.until_phase(id, "Running");
        self.preempt(id, gpus);
        assert_eq!(self.running(pods), [] as [Value; 0], "{id}");
        self.relent();
        self.until_running(pods, count);
        self.until_phase(id, "Running");
    }

    /// Returns once cede has acted on all that came before, by seeing a new Job through to its
    /// start.
    pub fn settle(&self) {
        let job = self.create(
            Job::new("a/marker")
                .merge(json!({"metadata": {"name": null, "generateName": "marker-"}})),
        );
        self.await_phase(&format!("a/job/{}", name(&job)), "Running");
        self.remove(&job);
    }
}

fn operators_token(cluster: &Cluster) -> String {
    let groups = [definitions::groups(), vec!["apps", "batch"]].concat();
    let rules = json!([
        {"apiGroups": groups, "resources": ["*"], "verbs": ["*"]},
        {"apiGroups": [""], "resources": ["pods"], "verbs": ["*"]},
    ]);
    let metadata = json!({"name": "operator"});
    cluster.create(
        json!({"kind": "ServiceAccount", "metadata": {"namespace": "default", "name": "operator"}}),
    );
    cluster.create(json!({"kind": "ClusterRole", "metadata": metadata, "rules": rules}));
    cluster.create(json!({
        "kind": "ClusterRoleBinding", "metadata": metadata, "roleRef": {"kind": "ClusterRole", "name": "operator"},
        "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": "operator"}],
    }));
    cluster.as_service_account("default/operator").token
}

#[track_caller]
fn if_still_there(answer: Result<Value, ApiError>) -> Value {
    match answer {
        Err(error) if error.is_not_found() => Value::Null,
        answer => answer.expect("the operator's request is accepted"),
    }
}

fn api_version(kind: &str) -> &'static str {
    match kind {
        "Pod" => "v1",
        "Job" => "batch/v1",
        _ => definitions::api_version(kind).unwrap_or("apps/v1"),
    }
}

pub fn collection(kind: &str) -> String {
    let root = if kind == "Pod" { "api" } else { "apis" };
    format!(
        "/{root}/{}/namespaces/a/{}",
        api_version(kind),
        definitions::plural(kind)
    )
}

fn path(object: &Value) -> String {
    format!("{}/{}", collection(text(&object["kind"])), name(object))
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_leaving(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_running(pod: &Value) -> bool {
    pod["status"]["phase"] == "Running" && !is_leaving(pod)
}

pub fn holds(object: &Value, condition: &str) -> bool {
    elements(&object["status"]["conditions"])
        .iter()
        .any(|one| one["type"] == condition && one["status"] == "True")
}

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version(kind), "kind": kind, "metadata": {"namespace": "a", "name": name}, "spec": spec})
}

/// An object with the class `low` on itself alone.
pub fn low(kind: &str, name: &str, spec: Value) -> Value {
    labelled(object(kind, name, spec), &json!({CLASS: "low"}))
}

/// An object or a template with these further labels, which may be null.
pub fn labelled(object: Value, labels: &Value) -> Value {
    if labels.is_null() {
        object
    } else {
        merged(object, json!({"metadata": {"labels": labels}}))
    }
}

pub fn annotated(object: Value, annotations: &Value) -> Value {
    if annotations.is_null() {
        object
    } else {
        merged(object, json!({"metadata": {"annotations": annotations}}))
    }
}

pub fn template(gpus: u32) -> Value {
    json!({"spec": pod("a/any", gpus)["spec"]})
}

/// A template for pods that end.
pub fn batch_template(gpus: u32) -> Value {
    merged(template(gpus), json!({"spec": {"restartPolicy": "Never"}}))
}

/// A template whose pods must share a rack with pods that have this label.
pub fn near(template: Value, key: &str, value: &str) -> Value {
    let term = json!({"topologyKey": "rack", "labelSelector": {"matchLabels": {key: value}}});
    let affinity =
        json!({"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
    merged(template, json!({"spec": {"affinity": affinity}}))
}

pub fn pod_from(template: &Value, name: &str, labels: &Value) -> Value {
    labelled(
        merged(template.clone(), object("Pod", name, json!({}))),
        labels,
    )
}

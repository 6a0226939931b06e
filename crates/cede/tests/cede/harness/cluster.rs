//! The cluster that a test works with.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use serde_json::{Value, json};

use super::api::{Api, ApiError, elements, text};
use super::control_plane::{ControlPlane, Variant};
use super::credentials::{Credentials, User};
use super::kubelets::{Kubelets, Pods};
use super::manifests::Node;
use super::pool::{self, Baseline};
use super::process::{self, Output};
use super::wait::{wait_until, wait_until_eq};

/// A real control plane with stand-in kubelets and, at first, no nodes.
///
/// Objects are named `namespace/name`, or `name` where their kind has no namespaces. A kind is
/// singular or plural, in any letter case. When a test fails, the cluster's objects and logs are
/// shown.
pub struct Cluster {
    pub kubelets: Kubelets,
    /// Taken only by `drop`.
    plane: Option<ControlPlane>,
    /// What a leased plane is wiped back to.
    baseline: Option<Baseline>,
}

impl Cluster {
    /// The usual, cheap way: a control plane that an earlier test may have used, wiped of all but
    /// cede's CRDs.
    pub fn lease() -> Self {
        let (plane, baseline) = pool::lease();
        Self {
            kubelets: Kubelets::start(&plane.api),
            plane: Some(plane),
            baseline: Some(baseline),
        }
    }

    /// A new control plane, for tests that break it, change its CRDs or need one that has never
    /// seen cede.
    pub fn dedicated() -> Self {
        Self::dedicated_as(Variant::Usual)
    }

    pub fn dedicated_as(variant: Variant) -> Self {
        let plane = ControlPlane::start_with(variant);
        Self {
            kubelets: Kubelets::start(&plane.api),
            plane: Some(plane),
            baseline: None,
        }
    }

    /// The processes of a dedicated cluster, to kill, pause and restart.
    pub fn control_plane(&mut self) -> &mut ControlPlane {
        assert!(
            self.baseline.is_none(),
            "other tests reuse a leased control plane: use `Cluster::dedicated`"
        );
        self.plane.as_mut().expect("present until dropped")
    }

    #[track_caller]
    pub fn add_node(&self, node: Node) {
        self.kubelets.add_node(node);
    }

    /// Creates a plain namespace, and waits until pods can be made in it.
    #[track_caller]
    pub fn add_namespace(&self, name: &str) {
        self.create(json!({"kind": "Namespace", "metadata": {"name": name}}));
        self.wait_for("serviceaccount", &format!("{name}/default"));
    }

    /// The administrator's client.
    pub fn api(&self) -> &Api {
        &self.plane().api
    }

    pub fn admin(&self) -> Caller {
        self.as_user(User::ADMIN)
    }

    pub fn as_user(&self, user: User) -> Caller {
        let credentials = &self.plane().credentials;
        Caller {
            kubeconfig: credentials.kubeconfig(user),
            token: credentials.token(user),
        }
    }

    #[track_caller]
    pub fn as_service_account(&self, id: &str) -> Caller {
        let token = self.request_token(id, json!({}));
        let kubeconfig = self
            .plane()
            .credentials
            .write_kubeconfig(&id.replace('/', "."), &token);
        Caller { kubeconfig, token }
    }

    /// The token that a kubelet would mount in this pod. With no audiences, it is for the API
    /// server.
    #[track_caller]
    pub fn pod_token(&self, pod: &str, audiences: &[&str]) -> String {
        let pod = self.wait_for("pod", pod);
        let metadata = &pod["metadata"];
        let account = format!(
            "{}/{}",
            text(&metadata["namespace"]),
            text(&pod["spec"]["serviceAccountName"])
        );
        let bound = json!({"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]});
        self.request_token(
            &account,
            json!({"audiences": audiences, "boundObjectRef": bound}),
        )
    }

    /// Runs kubectl as the administrator, asserts that it succeeds and returns what it printed.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str]) -> String {
        self.admin().kubectl(args).success()
    }

    /// `kubectl apply` as the administrator, which must succeed.
    #[track_caller]
    pub fn apply(&self, manifest: impl Display) {
        self.admin().apply(manifest).success();
    }

    /// Creates an object without the cost of starting kubectl, and returns it as stored.
    #[track_caller]
    pub fn create(&self, manifest: impl Into<Value>) -> Value {
        let manifest = manifest.into();
        let path = self.api().collection(
            text(&manifest["kind"]),
            text(&manifest["metadata"]["namespace"]),
        );
        path.and_then(|path| self.api().post(&path, &manifest))
            .expect("the object is created")
    }

    /// Applies a JSON merge patch.
    #[track_caller]
    pub fn patch(&self, kind: &str, id: &str, patch: Value) -> Value {
        self.api()
            .object(kind, id)
            .and_then(|path| self.api().patch(&path, &patch))
            .expect("the object is patched")
    }

    /// Deletes as `kubectl delete --wait=false` does.
    #[track_caller]
    pub fn delete(&self, kind: &str, id: &str) {
        let options = json!({"propagationPolicy": "Background"});
        self.api()
            .object(kind, id)
            .and_then(|path| self.api().delete(&path, &options))
            .expect("the object is deleted");
    }

    /// The object, or `Value::Null` if there is none.
    #[track_caller]
    pub fn get(&self, kind: &str, id: &str) -> Value {
        match self.try_get(kind, id) {
            Err(error) if error.is_not_found() => Value::Null,
            result => result.expect("the object is read"),
        }
    }

    /// Waits until the object exists.
    #[track_caller]
    pub fn wait_for(&self, kind: &str, id: &str) -> Value {
        wait_until(&format!("{kind} {id} exists"), || self.try_get(kind, id))
    }

    /// A kind's objects in one namespace, or in all if that is empty.
    #[track_caller]
    pub fn list(&self, kind: &str, namespace: &str) -> Vec<Value> {
        let list = self
            .api()
            .collection(kind, namespace)
            .and_then(|path| self.api().get(&path));
        elements(&list.expect("the objects are listed")["items"]).to_vec()
    }

    #[track_caller]
    pub fn pods(&self, pods: &Pods) -> Vec<Value> {
        self.list("pods", "")
            .into_iter()
            .filter(|pod| pods.include(pod))
            .collect()
    }

    /// Those of the pods that are Running and not being deleted.
    #[track_caller]
    pub fn running(&self, pods: &Pods) -> Vec<Value> {
        let runs = |pod: &Value| {
            pod["status"]["phase"] == "Running" && pod["metadata"]["deletionTimestamp"].is_null()
        };
        self.pods(pods).into_iter().filter(runs).collect()
    }

    /// The Jobs with a running pod, as sorted `namespace/name`.
    #[track_caller]
    pub fn running_jobs(&self) -> Vec<String> {
        let job_of = |pod: &Value| {
            let name = pod["metadata"]["labels"]["batch.kubernetes.io/job-name"].as_str()?;
            Some(format!("{}/{name}", text(&pod["metadata"]["namespace"])))
        };
        let mut jobs: Vec<String> = self
            .running(&Pods::all())
            .iter()
            .filter_map(job_of)
            .collect();
        jobs.sort();
        jobs.dedup();
        jobs
    }

    /// Waits until these Jobs, and no others, have running pods.
    #[track_caller]
    pub fn wait_for_running_jobs(&self, jobs: &[&str]) {
        let mut expected = jobs.to_vec();
        expected.sort_unstable();
        wait_until_eq("the list of running Jobs", expected, || self.running_jobs());
    }

    /// Whether the object's condition of this type is `True`.
    #[track_caller]
    pub fn has_condition(&self, kind: &str, id: &str, condition: &str) -> bool {
        let object = self.get(kind, id);
        elements(&object["status"]["conditions"])
            .iter()
            .any(|it| it["type"] == condition && it["status"] == "True")
    }

    /// Every client's writes so far by resource, from the API server's own counters.
    pub fn writes(&self) -> BTreeMap<String, f64> {
        let mut counts = BTreeMap::new();
        for line in self
            .kubectl(&["get", "--raw", "/metrics"])
            .lines()
            .filter(|line| line.starts_with("apiserver_request_total{"))
        {
            let label = |name: &str| {
                line.split_once(&format!(",{name}=\""))
                    .and_then(|(_, rest)| rest.split('"').next())
                    .unwrap_or_default()
            };
            if ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb")) {
                *counts.entry(label("resource").to_owned()).or_default() +=
                    line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
            }
        }
        counts
    }

    /// Lets each of a Job's pods succeed as soon as it runs, until the Job is complete.
    #[track_caller]
    pub fn finish_job(&self, job: &str) {
        wait_until(&format!("Job {job} is complete"), || {
            self.kubelets.exit_running(&Pods::of_job(job), 0);
            self.has_condition("job", job, "Complete")
        });
    }

    pub(super) fn credentials(&self) -> &Credentials {
        &self.plane().credentials
    }

    fn plane(&self) -> &ControlPlane {
        self.plane.as_ref().expect("present until dropped")
    }

    fn try_get(&self, kind: &str, id: &str) -> Result<Value, ApiError> {
        self.api().get(&self.api().object(kind, id)?)
    }

    #[track_caller]
    fn request_token(&self, account: &str, spec: Value) -> String {
        let path = self.api().object("serviceaccount", account);
        let answer = path.and_then(|path| {
            self.api()
                .post(&format!("{path}/token"), &json!({"spec": spec}))
        });
        text(&answer.expect("a token is issued")["status"]["token"]).into()
    }

    fn show_objects(&self) {
        for kinds in ["nodes,jobs,pods", "projects,tickets", "events"] {
            let output = self.admin().kubectl(&[
                "get",
                kinds,
                "--all-namespaces",
                "-o=wide",
                "--request-timeout=10s",
            ]);
            eprintln!("---- {kinds} ----\n{}{}", output.stdout, output.stderr);
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if thread::panicking() {
            // The plane is not reused: it may be what failed, and dropping it shows its logs.
            self.show_objects();
        } else if let (Some(plane), Some(baseline)) = (self.plane.take(), self.baseline.take()) {
            pool::give_back(plane, baseline);
        }
    }
}

/// One user's or service account's access to a cluster.
pub struct Caller {
    pub kubeconfig: PathBuf,
    pub token: String,
}

impl Caller {
    pub fn kubectl(&self, args: &[&str]) -> Output {
        self.kubectl_with_input(args, "")
    }

    pub fn apply(&self, manifest: impl Display) -> Output {
        self.kubectl_with_input(&["apply", "-f", "-"], &manifest.to_string())
    }

    /// A JSON merge patch of `namespace/name`, or of `name` if its kind has no namespaces.
    pub fn patch(&self, kind: &str, id: &str, patch: Value) -> Output {
        let (namespace, name) = id.split_once('/').unwrap_or(("default", id));
        let patch = patch.to_string();
        self.kubectl(&[
            "patch",
            kind,
            name,
            "-n",
            namespace,
            "--type=merge",
            "-p",
            &patch,
        ])
    }

    pub fn kubectl_with_input(&self, args: &[&str], input: &str) -> Output {
        // A cache of kinds would outlast the CRDs of the test that filled it.
        process::run(
            self.command("kubectl").arg("--cache-dir=").args(args),
            input,
        )
    }

    /// Any program, aimed at this cluster.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = process::command(program);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }
}

//! Control planes that tests use one after another, because starting one costs seconds of CPU time.
//!
//! A plane is wiped in etcd itself. The API server and the controllers see ordinary deletions, but
//! nothing waits for finalizers, webhooks or the namespace controller's fixed delays.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::blocking::Client;
use serde_json::{Value, json};

use super::api::{elements, http_client, text};
use super::control_plane::ControlPlane;
use super::wait::{wait_until, wait_until_eq};

/// There are never more planes than tests that run at once.
static IDLE: Mutex<Vec<(ControlPlane, Baseline)>> = Mutex::new(Vec::new());

/// etcd's default limit on the operations of one transaction.
const TRANSACTION_SIZE: usize = 128;

/// Kinds that the API server keeps up by itself.
const SELF_MANAGED: &[&str] = &[
    "/registry/apiregistration.k8s.io/",
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-",
    "/registry/leases/kube-system/apiserver-",
];

pub fn lease() -> (ControlPlane, Baseline) {
    let idle = IDLE.lock().expect("nothing panics under this lock").pop();
    if let Some((plane, baseline)) = idle {
        baseline.restore(&plane);
        return (plane, baseline);
    }
    let plane = ControlPlane::start();
    let baseline = Baseline::of(&plane);
    (plane, baseline)
}

pub fn give_back(plane: ControlPlane, baseline: Baseline) {
    IDLE.lock()
        .expect("nothing panics under this lock")
        .push((plane, baseline));
}

/// What etcd held when a control plane was new: keys, and values in base64.
pub struct Baseline {
    etcd: Etcd,
    objects: BTreeMap<String, String>,
}

impl Baseline {
    pub fn of(plane: &ControlPlane) -> Self {
        let etcd = Etcd {
            client: http_client(Vec::new()).build().expect("an HTTP client"),
            url: plane.etcd_url.clone(),
        };
        Self {
            objects: etcd.objects(),
            etcd,
        }
    }

    pub fn restore(&self, plane: &ControlPlane) {
        // A controller may create an object just as its owner goes, so one pass is not enough.
        wait_until_eq("the number of objects left by the last test", 0, || {
            let repairs = self.repairs();
            for batch in repairs.chunks(TRANSACTION_SIZE) {
                self.etcd.call("txn", &json!({"success": batch}));
            }
            repairs.len()
        });
        // `resourceVersion=0` reads the API server's cache, which is what admission and the
        // controllers follow.
        for kind in [
            "mutatingwebhookconfigurations",
            "validatingwebhookconfigurations",
            "nodes",
            "jobs",
            "pods",
        ] {
            wait_until(&format!("the last test's {kind} are gone"), || {
                let list = plane
                    .api
                    .get(&format!(
                        "{}?resourceVersion=0",
                        plane.api.collection(kind, "").ok()?
                    ))
                    .ok()?;
                if elements(&list["items"]).is_empty() {
                    Some(())
                } else {
                    None
                }
            });
        }
    }

    fn repairs(&self) -> Vec<Value> {
        let now = self.etcd.objects();
        let mut added: Vec<&String> = now
            .keys()
            .filter(|key| !self.objects.contains_key(*key) && !is_kept(key))
            .collect();
        // Pods go after their owners, which would replace them, and CRDs after their objects.
        added.sort_by_key(|key| {
            key.starts_with("/registry/pods/") || key.starts_with("/registry/apiextensions")
        });
        let changed = self
            .objects
            .iter()
            .filter(|(key, value)| match now.get(*key) {
                Some(current) => current != *value && key.starts_with("/registry/namespaces/"),
                None => !is_kept(key),
            });
        let deletions = added
            .into_iter()
            .map(|key| json!({"requestDeleteRange": {"key": BASE64_STANDARD.encode(key)}}));
        let puts =
            changed.map(|(key, value)| json!({"requestPut": {"key": BASE64_STANDARD.encode(key), "value": value}}));
        deletions.chain(puts).collect()
    }
}

/// cede's own CRDs stay: the API server delays each create by 2 s while a CRD is new, and the
/// garbage collector takes up to 30 s to notice one.
fn is_kept(key: &str) -> bool {
    let is_cede_crd =
        key.starts_with("/registry/apiextensions.k8s.io/") && key.ends_with(".cede.dev");
    is_cede_crd || SELF_MANAGED.iter().any(|prefix| key.starts_with(prefix))
}

/// etcd's JSON gateway.
struct Etcd {
    client: Client,
    url: String,
}

impl Etcd {
    fn objects(&self) -> BTreeMap<String, String> {
        let range = json!({"key": BASE64_STANDARD.encode("/registry/"), "range_end": BASE64_STANDARD.encode("/registry0")});
        let entry = |pair: &Value| {
            let key = BASE64_STANDARD
                .decode(text(&pair["key"]))
                .expect("a key in base64");
            (
                String::from_utf8_lossy(&key).into_owned(),
                text(&pair["value"]).to_owned(),
            )
        };
        elements(&self.call("range", &range)["kvs"])
            .iter()
            .map(entry)
            .collect()
    }

    fn call(&self, method: &str, request: &Value) -> Value {
        let response = self
            .client
            .post(format!("{}/v3/kv/{method}", self.url))
            .json(request)
            .send();
        response
            .and_then(|response| response.error_for_status()?.json())
            .expect("an answer from etcd")
    }
}

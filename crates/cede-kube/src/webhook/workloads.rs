//! The verdicts on pods and on what makes them.

use cede_api::keys;
use cede_engine::{Labels, listed};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::gangs::Switch;
use super::review::{Refusal, Request, Verdict};
use super::{Judge, pods, stamps, suspenders};
use crate::driver::saved::MOST_SAVED_BYTES;
use crate::json::{annotate, annotation, controller, forget, text};
use crate::pin::is_gated;
use crate::translate::{Cluster, is_made_again_by_cede, membership_labels, pod_group_size, ray};

fn refuse(why: impl Into<String>) -> Verdict {
    Err(Refusal {
        code: 403,
        message: why.into(),
    })
}

/// Whether a reference is to a kind whose pods only Kubernetes' own controllers make.
fn is_built_in(reference: &Value) -> bool {
    ["apps/v1", "batch/v1"].contains(&text(&reference["apiVersion"]))
}

impl Judge {
    /// Checks the rules that apply to pods and templates alike. Returns whether it is one of the
    /// cluster's own components.
    async fn check(&self, request: &Request, now: Timestamp) -> Result<bool, Refusal> {
        let (object, old) = (&request.object, &request.old_object);
        let critical = stamps::names_system_class(object);
        if critical
            && (old.is_null() || old["spec"] != object["spec"])
            && !self.is_trusted(request).await?
        {
            refuse(
                "the system priority classes are not for projects; name low, medium, high or another class",
            )?;
        }
        let faults: Vec<_> = stamps::new_faults(object, old, now)
            .iter()
            .map(ToString::to_string)
            .collect();
        // What a controller makes was judged when its owner was submitted.
        if !faults.is_empty() && controller(object).is_none() {
            return Err(Refusal::invalid(faults.join("; ")));
        }
        if old.is_null() && controller(object).is_none() && !critical && !self.is_own(request) {
            self.check_required(request, now).await?;
        }
        Ok(critical)
    }

    async fn check_required(&self, request: &Request, now: Timestamp) -> Result<(), Refusal> {
        let mut declared = stamps::declared(&request.object, now).declarations;
        let parts = stamps::parts(&request.object);
        let class = parts
            .iter()
            .flat_map(|part| {
                [
                    &part["spec"]["priorityClassName"],
                    &part["spec"]["priorityClass"],
                ]
            })
            .find_map(Value::as_str);
        declared.pod_class = class.map(Into::into);
        // A replica that is not leading lets it in, and it then waits with the same words.
        let missing = self.runtime.read(|engine, _| {
            engine
                .project(&request.namespace)
                .map(|project| project.submission.missing(&declared))
        });
        let missing: Vec<_> = missing
            .await
            .ok()
            .flatten()
            .into_iter()
            .flatten()
            .map(|one| one.key())
            .collect();
        if missing.is_empty() {
            return Ok(());
        }
        Err(Refusal::invalid(format!(
            "project {} requires every workload to declare {}",
            request.namespace,
            listed(&missing)
        )))
    }

    pub(super) async fn owner(&self, request: &Request) -> Verdict {
        let (now, old) = (Timestamp::now(), &request.old_object);
        let mut object = request.object.clone();
        let kinds = &self.rules().kinds;
        if self.check(request, now).await? {
            return self
                .with_submitter(request, self.with_suspender(request))
                .await;
        }
        Cluster::check_owner(&object, kinds).map_err(Refusal::invalid)?;
        let group = |object: &Value| {
            text(&object["apiVersion"])
                .split('/')
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let described = |object: &Value| {
            kinds
                .iter()
                .find(|kind| kind.is(&group(object), text(&object["kind"])))
        };
        // A stored object may have been running before cede was installed.
        let was_suspendable = old.is_null() || ray::cannot_be_suspended(old).is_none();
        if was_suspendable && let Some(fault) = ray::cannot_be_suspended(&object) {
            return Err(Refusal::invalid(fault));
        }
        // A TrainJob written for Kueue expects to be started. Its JobSet is what cede suspends.
        if old.is_null()
            && object["kind"] == "TrainJob"
            && !object["metadata"]["labels"][keys::KUEUE_QUEUE].is_null()
        {
            object["spec"]["suspend"] = json!(false);
        }
        let field = match described(&object) {
            Some(kind) if !ray::uses_another_cluster(&object) => {
                Some(format!("/{}", kind.suspend.replace('.', "/")))
            }
            _ if object["kind"] == "Job" => Some("/spec/suspend".into()),
            _ => None,
        };
        // The Jobs of a kind like JobSet are suspended by their own controller. Their pods still
        // meet the gate.
        let is_part = controller(&object).is_some_and(|owner| described(owner).is_some());
        let switch = field.as_deref().filter(|_| !is_part).map(Switch);
        if let Some(switch) = switch {
            if old.is_null() {
                switch.admit_new(&mut object);
            } else {
                switch.admit_update(&mut object, old, request.manager(), now);
            }
        }
        let was_suspended = switch.is_some_and(|switch| switch.is_wanted_suspended(old));
        self.name_suspender(request, &mut object, was_suspended);
        if old.is_null() {
            stamps::stamp(&mut object, now);
        } else {
            stamps::keep_stamp(&mut object, old);
            self.record_suspension(request, &object);
        }
        let mut object = self.with_submitter(request, object).await?;
        if let Some(switch) = switch.filter(|_| old.is_null() && !request.dry_run) {
            let mut cluster = self.identity.index().lock();
            if cluster.gives_shortcut(&object, &request.namespace, now.into()) {
                switch.resume(&mut object);
            }
        }
        Ok(object)
    }

    fn record_suspension(&self, request: &Request, object: &Value) {
        let changed = |key| annotation(object, key) != annotation(&request.old_object, key);
        if (changed(keys::OWNER_SUSPENDED) || changed(keys::RESUMED_AT))
            && !request.dry_run
            && !self.is_own(request)
        {
            let id = cede_engine::WorkloadId::new(
                &request.namespace,
                &text(&object["kind"]).to_lowercase(),
                &request.name,
            );
            self.runtime.record_suspension(
                &request.user().name,
                &id,
                annotation(object, keys::OWNER_SUSPENDED) == "true",
            );
        }
    }

    pub(super) async fn new_pod(&self, request: &Request) -> Verdict {
        let (now, mut pod) = (Timestamp::now(), request.object.clone());
        // A kubelet's mirror of a static pod runs whatever is said of it.
        let is_mirror = request.user().name.starts_with("system:node:");
        if is_mirror || self.check(request, now).await? {
            return Ok(pod);
        }
        if controller(&pod).is_some_and(is_built_in) && !self.is_trusted(request).await? {
            return refuse(
                "only its own controller may make a pod for a Job or a service; remove metadata.ownerReferences",
            );
        }
        let owners = self.owners_of(request).await?;
        if !self.is_own(request) {
            self.name_submitter(request, &owners, &mut pod).await?;
            self.name_suspender(request, &mut pod, false);
            stamps::stamp(&mut pod, now);
            // These two outlast a pod only when cede creates it again.
            for key in [keys::INHERITED, keys::POD_SET] {
                annotate(&mut pod, key, Value::Null);
            }
        }
        let url = self.url_for(&pod["spec"]).await;
        pods::admit(&mut pod, self.native_priority, &url);
        self.give_grace_to_save(&mut pod, &owners);
        if controller(&pod).is_none() && !self.is_own(request) {
            check_plain_pod(&pod)?;
        }
        if !request.dry_run {
            let index = self.identity.index();
            index.ready_pins().apply(&mut pod, &request.namespace);
        }
        Ok(pod)
    }

    /// Where a pod reaches cede. One that does not use the cluster's DNS gets the address of cede's
    /// Service.
    async fn url_for(&self, spec: &Value) -> String {
        let url = &self.advertised_url;
        if pods::uses_cluster_dns(spec) {
            return url.clone();
        }
        let Some((host, path)) = pods::service_of(url) else {
            return url.clone();
        };
        let service = self.api.get(&path).await.unwrap_or_default();
        match text(&service["spec"]["clusterIP"]).parse() {
            Ok(std::net::IpAddr::V4(address)) => url.replacen(&host, &address.to_string(), 1),
            Ok(std::net::IpAddr::V6(address)) => url.replacen(&host, &format!("[{address}]"), 1),
            Err(_) => url.clone(),
        }
    }

    pub(super) async fn edited_pod(&self, request: &Request) -> Verdict {
        let (pod, old) = (&request.object, &request.old_object);
        if self.is_trusted(request).await? {
            return Ok(pod.clone());
        }
        // An earlier hook has put right who suspended it.
        let owners_own = [[keys::OWNER_SUSPENDED, keys::RESUMED_AT], suspenders::KEYS].concat();
        let forged = keys::WRITTEN_BY_CEDE
            .iter()
            .find(|key| !owners_own.contains(key) && annotation(pod, key) != annotation(old, key));
        let regrouped = membership_labels()
            .find(|key| pod["metadata"]["labels"][key] != old["metadata"]["labels"][key]);
        let requests = |pod| Cluster::requests_of(pod).map_err(Refusal::invalid);
        let before = requests(old)?;
        if is_gated(&old["spec"]) && !is_gated(&pod["spec"]) {
            refuse(format!(
                "only cede lifts the gate {}; `cede why` says why the pod waits",
                keys::GATE
            ))
        } else if let Some(key) = forged {
            refuse(format!(
                "only cede writes the annotation {key}; leave it as it is"
            ))
        } else if controller(pod).is_some_and(|owner| Some(owner) != controller(old)) {
            refuse(
                "a pod in a project cannot be given another controller; leave metadata.ownerReferences as it is",
            )
        } else if let Some(key) = regrouped {
            refuse(format!(
                "a pod cannot join or leave a group; leave the label {key} as it is"
            ))
        } else if requests(pod)?
            .iter()
            .any(|(name, amount)| before.get(name).is_none_or(|had| amount > had))
        {
            refuse(
                "a pod in a project cannot grow once it is admitted; submit it again with the larger requests",
            )
        } else if let Some(fault) = stamps::new_faults(pod, old, Timestamp::now()).pop() {
            Err(Refusal::invalid(fault))
        } else {
            Ok(pod.clone())
        }
    }
}

/// What cede must be able to do with a pod that no gang or service makes: count its group, and keep
/// its manifest.
fn check_plain_pod(pod: &Value) -> Result<(), Refusal> {
    let texts = |field: &str| {
        serde_json::from_value::<Labels>(pod["metadata"][field].clone()).unwrap_or_default()
    };
    let labels = texts("labels");
    let in_group = labels.contains_key(keys::KUEUE_POD_GROUP);
    let pods = if in_group {
        pod_group_size(&texts("annotations")).map_err(Refusal::invalid)?
    } else {
        1
    };
    let mut kept = pod.clone();
    forget(&mut kept["metadata"], &["managedFields"]);
    let bytes = kept.to_string().len().saturating_mul(pods);
    if is_made_again_by_cede(&labels) && bytes > MOST_SAVED_BYTES {
        let subject = if in_group {
            "the manifests of this pod group take"
        } else {
            "this manifest takes"
        };
        return Err(Refusal::invalid(format!(
            "cede keeps a bare Pod's manifest while it is preempted, up to {} KiB, and {subject} {} KiB; move large \
             values into a ConfigMap, or submit a Job",
            MOST_SAVED_BYTES >> 10,
            bytes >> 10
        )));
    }
    Ok(())
}

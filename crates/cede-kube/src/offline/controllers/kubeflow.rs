//! What Kubeflow makes: the JobSet of a TrainJob, and the StatefulSet of a Notebook.

use cede_api::FieldError;
use serde_json::{Value, json};

use super::{
    Controllers, Outcome, child_of, field, items, mappings_at, pairs, required, template_at,
};
use crate::json::{place, text};
use crate::offline::dump::add_if_missing;
use crate::offline::omissions::FINISHED;
use crate::translate::{Key, NOTEBOOK_STOPPED};

pub(super) const TRAINER: &str = "trainer.kubeflow.org";
/// Label on a runtime's Job template: the part that its pods play.
const STEP: &str = "trainer.kubeflow.org/trainjob-ancestor-step";
/// The name of the Job, and of the container, that trains.
const NODE: &str = "node";

pub(super) fn notebook(_: &mut Controllers, notebook: &Value) -> Result<Outcome, FieldError> {
    let meta = &notebook["metadata"];
    if !meta["annotations"][NOTEBOOK_STOPPED].is_null() {
        return Ok(Outcome::Rests(
            "stopped by the annotation kubeflow-resource-stopped",
        ));
    }
    let spec = template_at(notebook, "spec.template")?["spec"].take();
    let mut template = json!({"metadata": {"labels": meta["labels"], "annotations": meta["annotations"]}, "spec": spec});
    for label in ["statefulset", "notebook-name"] {
        add_if_missing(&mut template, "labels", label, meta["name"].clone());
    }
    Ok(Outcome::Makes(vec![child_of(
        notebook,
        "apps/v1",
        "StatefulSet",
        json!({"template": template}),
    )]))
}

pub(super) fn train_job(controllers: &mut Controllers, job: &Value) -> Result<Outcome, FieldError> {
    if controllers.has_namesake(job, "jobset.x-k8s.io", "JobSet") {
        return Ok(Outcome::Makes(Vec::new()));
    }
    let is_end = |one: &Value| {
        matches!(text(&one["type"]), "Complete" | "Failed") && one["status"] == "True"
    };
    if items(&job["status"]["conditions"]).iter().any(is_end) {
        return Ok(Outcome::Rests(FINISHED));
    }
    let runtime = runtime_of(controllers, job)?;
    let mut template = runtime["template"].clone();
    apply_patches(&mut template, &job["spec"]);
    size(&mut template, &runtime["mlPolicy"], job)?;
    let mut job_set = child_of(
        job,
        "jobset.x-k8s.io/v1alpha2",
        "JobSet",
        place(&mut template, "/spec").take(),
    );
    for part in ["labels", "annotations"] {
        job_set["metadata"][part] = template["metadata"][part].clone();
    }
    Ok(Outcome::Makes(vec![job_set]))
}

/// The `spec` of the TrainJob's runtime, or else that of the plainest one.
fn runtime_of(controllers: &mut Controllers, job: &Value) -> Result<Value, FieldError> {
    let reference = required(job, "spec.runtimeRef", "the name of its runtime")?;
    let kind = reference["kind"]
        .as_str()
        .unwrap_or("ClusterTrainingRuntime");
    let namespace = if kind == "TrainingRuntime" {
        text(&job["metadata"]["namespace"])
    } else {
        ""
    };
    let key = Key::new(TRAINER, kind, namespace, text(&reference["name"]));
    if let Some(runtime) = controllers.dump.get(&key) {
        return Ok(runtime.document.value["spec"].clone());
    }
    controllers.remarks.push(format!(
        "the dump lacks its {key}, so it is planned from spec.trainer alone, without the runtime's own requests, \
         selectors and further pods; add the runtime to the dump"
    ));
    let pods = json!({"spec": {"containers": [{"name": NODE}]}});
    let trainer = json!({"name": NODE, "template": {"metadata": {"labels": {STEP: "trainer"}}, "spec": {"template": pods}}});
    Ok(json!({"mlPolicy": {}, "template": {"spec": {"replicatedJobs": [trainer]}}}))
}

/// A TrainJob's changes to its runtime's JobSet, in the fields of any release of Trainer.
fn apply_patches(job_set: &mut Value, spec: &Value) {
    merge(
        job_set,
        &json!({"metadata": {"labels": spec["labels"], "annotations": spec["annotations"]}}),
    );
    for patch in items(&spec["runtimePatches"]) {
        merge(job_set, &patch["trainingRuntimeSpec"]["template"]);
    }
    let of_specs = items(&spec["podSpecOverrides"])
        .iter()
        .map(|one| (one, json!({"spec": one})));
    let of_templates = items(&spec["podTemplateOverrides"])
        .iter()
        .map(|one| (one, one.clone()));
    for (written, patch) in of_specs.chain(of_templates) {
        for replicated in mappings_at(job_set, "/spec/replicatedJobs") {
            if items(&written["targetJobs"])
                .iter()
                .any(|target| target["name"] == replicated["name"])
            {
                merge(place(replicated, "/template/spec/template"), &patch);
            }
        }
    }
}

/// A strategic merge, for the fields that a TrainJob may patch: a list whose items have names is
/// merged by name.
fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (_, Value::Null) => {}
        (target @ (Value::Object(_) | Value::Null), Value::Object(fields)) => {
            for (name, value) in fields.iter().filter(|(_, value)| !value.is_null()) {
                merge(&mut target[name], value);
            }
        }
        (Value::Array(old), Value::Array(new))
            if new.iter().all(|item| item["name"].is_string()) =>
        {
            for item in new {
                match old.iter_mut().find(|one| one["name"] == item["name"]) {
                    Some(namesake) => merge(namesake, item),
                    None => old.push(item.clone()),
                }
            }
        }
        (target, _) => *target = patch.clone(),
    }
}

/// Gives the runtime's Jobs the TrainJob's number of nodes and its resources for each.
fn size(job_set: &mut Value, policy: &Value, job: &Value) -> Result<(), FieldError> {
    let asked: Option<u32> = field(job, "spec.trainer.numNodes")?;
    let (is_mpi, launcher_trains) = (
        !policy["mpi"].is_null(),
        policy["mpi"]["runLauncherAsNode"] == true,
    );
    for replicated in mappings_at(job_set, "/spec/replicatedJobs") {
        // Under MPI, the Job with the trainer's label is the launcher, and the nodes are another.
        let is_trainer = replicated["template"]["metadata"]["labels"][STEP] == "trainer";
        let is_mpi_node = is_mpi && replicated["name"] == NODE;
        let count = match asked {
            Some(nodes) if is_mpi_node && launcher_trains => {
                Some(json!(nodes.saturating_sub(1).max(1)))
            }
            Some(nodes) if is_mpi_node || is_trainer && !is_mpi => Some(json!(nodes)),
            _ if is_trainer && !policy.is_null() => {
                Some(json!(policy["numNodes"].as_u64().unwrap_or(1)))
            }
            _ => None,
        };
        if let Some(count) = count {
            *place(replicated, "/template/spec/parallelism") = count.clone();
            *place(replicated, "/template/spec/completions") = count;
        }
        if is_trainer {
            replicated["replicas"] = json!(1);
        }
        if is_trainer || is_mpi_node && launcher_trains {
            let containers = mappings_at(replicated, "/template/spec/template/spec/containers");
            for container in containers.filter(|container| container["name"] == NODE) {
                for (bound, amounts) in pairs(&job["spec"]["trainer"]["resourcesPerNode"]) {
                    merge(place(container, "/resources"), &json!({bound: amounts}));
                }
            }
        }
    }
    Ok(())
}

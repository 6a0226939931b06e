//! PyTorchJob, TFJob and JAXJob of Kubeflow's training operator, and the MPI operator's MPIJob.

use cede_api::FieldError;
use serde_json::Value;

use super::Draft;
use crate::translate::meta::text;
use crate::translate::owners::Gang;
use crate::translate::pod::Pod;

pub(super) fn refine(
    set: &mut Draft,
    job: &Value,
    _entry: &Value,
    _position: usize,
) -> Result<(), FieldError> {
    let (kind, role) = (text(&job["kind"]).to_lowercase(), set.name().to_lowercase());
    set.label(
        "training.kubeflow.org/job-name",
        text(&job["metadata"]["name"]),
    );
    if kind == "mpijob" {
        set.label("training.kubeflow.org/operator-name", "mpi-operator");
        set.label("training.kubeflow.org/job-role", &role);
    } else {
        set.label(
            "training.kubeflow.org/operator-name",
            &format!("{kind}-controller"),
        );
        set.label("training.kubeflow.org/replica-type", &role);
        if role == "master" || role == "chief" {
            set.label("training.kubeflow.org/job-role", "master");
        }
    }
    // A launcher may be made only once the workers are ready.
    set.at_once = role != "launcher";
    Ok(())
}

/// Each set's count, less its pods that have succeeded by themselves.
pub(super) fn pods_left(gang: &Gang, pods: &[&Pod]) -> Vec<u32> {
    let mut left: Vec<_> = gang.sets.iter().map(|set| set.count).collect();
    for pod in pods.iter().filter(|pod| pod.succeeded() && !pod.leaving()) {
        if let Some(set) = gang.set_of(&pod.blueprint) {
            left[set] = left[set].saturating_sub(1);
        }
    }
    left
}

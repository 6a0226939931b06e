//! Notes on the fields that have no counterpart in a Project or a Tenant.

use cede_api::manifest::Document;
use cede_engine::listed;
use serde_json::Value;

use super::input::{Input, Object};
use super::notes::Notes;
use super::specs::{ClusterQueue, Others, Victims};

pub(super) fn note(input: &Input, notes: &mut Notes) {
    for queue in input.queues.values() {
        note_preemption(queue, notes);
        note_others(queue.document, &queue.spec.others, notes);
    }
    for cohort in input.cohorts.values() {
        note_others(cohort.document, &cohort.spec.others, notes);
    }
    for local in input.local_queues.values() {
        note_others(local.document, &local.spec.others, notes);
    }
    for flavor in input.flavors.values() {
        note_others(flavor.document, &flavor.spec.others, notes);
    }
}

/// Kueue's defaults stop nobody, so this is told even where the field is left out.
fn note_preemption(queue: &Object<ClusterQueue>, notes: &mut Notes) {
    let (stated, has_cohort) = (&queue.spec.preemption, !queue.spec.cohort_name.is_empty());
    let borrowing = &stated.borrow_within_cohort;
    if has_cohort && stated.reclaim_within_cohort != Victims::Any {
        let message = "Unlike this queue, cede reclaims quota from borrowers of any priority, and no protection keeps them for long. A project whose limit equals its quota never borrows.";
        notes.add(queue.document, "spec.preemption", message);
    }
    let differences = [
        (
            has_cohort
                && (borrowing.policy != Victims::LowerPriority
                    || borrowing.max_priority_threshold.is_some()),
            "lets a borrower stop any borrower of lower priority",
        ),
        (
            stated.within_cluster_queue != Victims::LowerPriority,
            "stops a project's own work of lower priority, never of equal",
        ),
    ];
    let differences = differences.into_iter().filter(|(differs, _)| *differs);
    let differences = Vec::from_iter(differences.map(|(_, rule)| rule));
    if !differences.is_empty() {
        let message = format!(
            "Unlike this queue, cede {}. To shield work, set its Project's protection.",
            listed(&differences)
        );
        notes.add(queue.document, "spec.preemption", message);
    }
}

fn note_others(document: &Document, others: &Others, notes: &mut Notes) {
    for (field, value) in others {
        let is_empty = value.as_array().is_some_and(Vec::is_empty)
            || value.as_object().is_some_and(|fields| fields.is_empty());
        if let Some(message) = instead(field, value).filter(|_| !is_empty) {
            notes.add(document, &format!("spec.{field}"), message);
        }
    }
}

/// `None` for a value that asks for nothing, such as a default that the API server fills in.
fn instead(field: &str, value: &Value) -> Option<&'static str> {
    Some(match field {
        "queueingStrategy" if value == "BestEffortFIFO" => return None,
        "queueingStrategy" => {
            "Small work may pass large work, until that has waited for the Settings' holdAfter. Lower that for a stricter order."
        }
        "flavorFungibility" if is_default_fungibility(value) => return None,
        "flavorFungibility" => {
            "Work takes free GPUs of any model that it accepts, inside quota first, before it stops anyone. Order its models with the annotation cede.dev/gpu-models."
        }
        "admissionChecks" | "admissionChecksStrategy" => {
            "cede has no admission checks, and sends no work to other clusters. To ask for nodes, set autoscaler.enabled in the Settings."
        }
        "admissionScope" if value["admissionMode"] == "NoAdmissionFairSharing" => return None,
        "admissionScope" => {
            "Set fairShare.enabled in the Settings to order projects by their recent borrowing, and a Project's takeTurns to order its users."
        }
        "concurrentAdmissionPolicy" => {
            "Running work does not move to a better model. Order its models with the annotation cede.dev/gpu-models."
        }
        "nodeTaints" => {
            "cede goes by the taints that the nodes really have. Check that they have these."
        }
        "tolerations" => {
            "cede adds no tolerations. Put these in the pods, or they will not get those nodes."
        }
        "topologyName" => {
            "cede keeps a workload within the node label that its podset-required-topology names, and has no preferred topology."
        }
        _ => "cede does not know this field. If it is misspelt, correct it and convert again.",
    })
}

fn is_default_fungibility(value: &Value) -> bool {
    let is_default = |(field, value): (&String, &Value)| match field.as_str() {
        "whenCanBorrow" => value == "Borrow" || value == "MayStopSearch",
        "whenCanPreempt" => value == "TryNextFlavor",
        _ => false,
    };
    (value.as_object()).is_some_and(|fields| fields.iter().all(is_default))
}

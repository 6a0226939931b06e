//! WorkloadPriorityClasses. To cede, the label that named one names a PriorityClass.

use cede_api::manifest::ManifestError;
use cede_engine::BUILT_IN_CLASSES;
use serde_json::{Value, json};

use super::input::{Input, Object};
use super::notes::Notes;

/// The API server keeps higher values for its own classes.
const HIGHEST: i32 = 1_000_000_000;

pub(super) fn of(input: &Input, notes: &mut Notes) -> Result<Vec<Value>, ManifestError> {
    let mut classes = Vec::new();
    for (name, Object { document, .. }) in &input.classes {
        let problem = "value: write a whole number, like 100";
        let stated: i32 = (document.field("value")).map_err(|_| document.error(problem))?;
        if name.starts_with("system-") {
            let message = "Kubernetes keeps such names for itself. Make a PriorityClass of another name, and name that in the workloads.";
            notes.add(document, "metadata.name", message);
            continue;
        }
        let value = stated.min(HIGHEST);
        if value != stated {
            let message = format!(
                "It is lowered to {HIGHEST}, the most that a PriorityClass may have. Check the order of the classes."
            );
            notes.add(document, "value", message);
        }
        let mut built_in = BUILT_IN_CLASSES.iter();
        if let Some((_, own)) = built_in.find(|own| own.0 == *name && own.1 != value) {
            let message = format!(
                "`cede install` makes this class with the value {own}, and a value cannot be edited. After `cede install`, and before you apply this one, run `kubectl delete priorityclass {name}`."
            );
            notes.add(document, "value", message);
        }
        if *name == "medium" && value != 0 {
            let message = format!(
                "Work that names no class has this one in cede, and so the value {value}, where Kueue gave it 0. To keep that, add a PriorityClass with the value 0 and globalDefault: true."
            );
            notes.add(document, "metadata.name", message);
        }
        let mut class = json!({
            "apiVersion": "scheduling.k8s.io/v1",
            "kind": "PriorityClass",
            "metadata": {"name": name},
            "value": value,
        });
        if let Some(description) = document.value["description"].as_str() {
            class["description"] = description.into();
        }
        classes.push(class);
    }
    Ok(classes)
}

//! Does to a template what Kubernetes' own admission plugins would, going by the cluster's objects.

use std::borrow::Cow;

use serde_json::Value;

use super::Admission;
use crate::json::{list, place};
use crate::translate::blueprint::Blueprint;
use crate::translate::meta::{in_namespace, items};

/// What admitted pods show of whether the API server runs ExtendedResourceToleration. No object
/// says so.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::translate) enum Evidence {
    #[default]
    None,
    /// Every pod seen has the tolerations that the plugin adds.
    For,
    /// A pod lacks one.
    Against,
}

impl Evidence {
    pub fn with(self, admitted: &Blueprint) -> Self {
        admitted
            .extended_resources()
            .fold(self, |evidence, resource| {
                if evidence != Self::Against && admitted.tolerates_resource(resource) {
                    Self::For
                } else {
                    Self::Against
                }
            })
    }
}

impl Admission {
    /// The pod as it would be stored. One that has been admitted already stays as it is.
    pub fn estimate<'a>(&self, namespace: &str, pod: &'a Blueprint) -> Cow<'a, Blueprint> {
        let mut admitted = Cow::Borrowed(pod);
        if pod.unadmitted.is_none() {
            return admitted;
        }
        let runtime_class = self.runtime_classes.get(&pod.spec.runtime_class_name.0);
        let limits: Vec<_> = in_namespace(&self.limit_ranges, namespace)
            .flat_map(|(_, limits)| items(limits))
            .collect();
        if (runtime_class.is_some() || !limits.is_empty())
            && let Some(mut template) = pod.template()
        {
            for limit in limits
                .into_iter()
                .filter(|limit| limit["type"] == "Container")
            {
                add_defaults(place(&mut template, "/spec"), limit);
            }
            if let Some(class) = runtime_class {
                add_runtime_class(place(&mut template, "/spec"), class);
            }
            if let Ok(completed) = Blueprint::of_template(&template) {
                admitted = Cow::Owned(completed);
            }
        }
        if self.toleration_plugin == Evidence::For {
            let resources = admitted
                .extended_resources()
                .filter(|resource| !admitted.tolerates_resource(resource));
            for resource in resources.cloned().collect::<Vec<_>>() {
                admitted.to_mut().tolerate_resource(&resource);
            }
        }
        admitted
    }

    /// What bears on admission and cannot be worked out from the objects, a sentence each.
    pub fn unseen<'a>(
        &self,
        templates: impl Iterator<Item = &'a Blueprint>,
        tainted: impl Fn(&str) -> bool,
    ) -> Vec<String> {
        let mut unseen = std::collections::BTreeSet::new();
        for template in templates.filter(|template| template.unadmitted.is_some()) {
            unseen.insert("No dry run was made, so Pod Security, and any LimitRange, ResourceQuota or admission rule that was not seen, are left out.".into());
            let class = &template.spec.runtime_class_name.0;
            if !class.is_empty() && !self.runtime_classes.contains_key(class) {
                unseen.insert(format!(
                    "RuntimeClass {class} was not seen, so its node selector, tolerations and overhead are left out."
                ));
            }
            let in_doubt =
                |resource: &&String| tainted(resource) && !template.tolerates_resource(resource);
            for resource in template.extended_resources().filter(in_doubt) {
                let taken = match self.toleration_plugin {
                    Evidence::For => "Every pod seen has that toleration, so it is taken to.",
                    Evidence::None => "No pod shows that it does, so it is taken not to.",
                    Evidence::Against => "A pod lacks that toleration, so it is taken not to.",
                };
                unseen.insert(format!(
                    "Whether the API server runs ExtendedResourceToleration, which lets pods tolerate the taint {resource}, cannot be seen. {taken}"
                ));
            }
        }
        for rule in &self.opaque_rules {
            unseen.insert(format!(
                "{rule} may refuse or change pods, and what it would do cannot be seen."
            ));
        }
        unseen.into_iter().collect()
    }
}

/// Fills in what each container leaves out. A limit that a container states stands in for its
/// request first.
fn add_defaults(spec: &mut Value, limit: &Value) {
    let entries = |name: &str| limit[name].as_object().into_iter().flatten();
    for group in ["initContainers", "containers"] {
        for container in spec
            .get_mut(group)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
        {
            for (resource, amount) in entries("defaultRequest") {
                let stated = |bound: &str| !container["resources"][bound][resource].is_null();
                if !stated("requests") && !stated("limits") {
                    fill(place(container, "/resources/requests"), resource, amount);
                }
            }
            for (resource, amount) in entries("default").chain(entries("max")) {
                fill(place(container, "/resources/limits"), resource, amount);
            }
        }
    }
}

fn add_runtime_class(spec: &mut Value, class: &Value) {
    for (key, value) in class["scheduling"]["nodeSelector"]
        .as_object()
        .into_iter()
        .flatten()
    {
        fill(place(spec, "/nodeSelector"), key, value);
    }
    list(place(spec, "/tolerations")).extend_from_slice(items(&class["scheduling"]["tolerations"]));
    if let Some(overhead) = class["overhead"].get("podFixed") {
        *place(spec, "/overhead") = overhead.clone();
    }
}

/// Gives a mapping an entry that it lacks.
fn fill(mapping: &mut Value, key: &str, value: &Value) {
    if !mapping.is_object() {
        *mapping = serde_json::json!({});
    }
    if mapping[key].is_null() {
        mapping[key] = value.clone();
    }
}

//! Removes what cede has put in users' namespaces and on their objects. What users wrote themselves
//! stays.

use cede_api::{WorkloadKind, keys};
use serde_json::{Map, Value, json};

use super::{Removal, name_of};
use crate::api::Failure;
use crate::install::roles::{MEMBERS_BINDING, VIEWERS_BINDING};
use crate::json::text;
use crate::kinds::Kind;
use crate::webhook::template_parts;

impl Removal<'_> {
    /// It looks in every namespace, since an earlier removal has taken the label off those of
    /// projects.
    pub(super) async fn remove_marks(&mut self, described: &[WorkloadKind]) -> Result<(), Failure> {
        let stamped = Kind::only_stamped(described);
        for kind in Kind::workloads(described).into_iter().chain(stamped) {
            for object in self.api.list(&kind.path("", "")).await? {
                if kind != Kind::pod() {
                    let classes = template_parts(&object)
                        .into_iter()
                        .map(|part| text(&part["spec"]["priorityClassName"]).to_owned());
                    self.named_classes.extend(classes);
                }
                let written = keys::WRITTEN_BY_CEDE
                    .iter()
                    .filter(|key| object["metadata"]["annotations"].get(key).is_some());
                let removals: Map<_, _> = written
                    .map(|key| ((*key).to_owned(), Value::Null))
                    .collect();
                if !removals.is_empty() {
                    let path = kind.path(text(&object["metadata"]["namespace"]), name_of(&object));
                    match self
                        .api
                        .merge(&path, &json!({"metadata": {"annotations": removals}}))
                        .await
                    {
                        Err(failure) if failure.code() != 404 => return Err(failure),
                        _ => {}
                    }
                }
            }
        }
        let labelled = format!("labelSelector={}", crate::kueue::OWN_SELECTOR);
        let bindings = |name| {
            let kind = Kind::of("rbac.authorization.k8s.io/v1", "RoleBinding");
            (kind, format!("fieldSelector=metadata.name%3D{name}"))
        };
        let made = [
            bindings(MEMBERS_BINDING),
            bindings(VIEWERS_BINDING),
            (Kind::of_kueue("Workload"), labelled.clone()),
            (Kind::of_kueue("LocalQueue"), labelled),
            (
                Kind::of("v1", "Event"),
                "fieldSelector=source%3Dcede".into(),
            ),
        ];
        for (kind, query) in made {
            for object in self
                .api
                .list(&format!("{}?{query}", kind.path("", "")))
                .await?
            {
                let (namespace, name) = (text(&object["metadata"]["namespace"]), name_of(&object));
                self.api
                    .delete(&kind.path(namespace, name), Value::Null)
                    .await?;
                if kind.name != "Event" {
                    self.say(format!(
                        "{namespace}/{}/{name} deleted",
                        kind.name.to_lowercase()
                    ));
                }
            }
        }
        Ok(())
    }
}

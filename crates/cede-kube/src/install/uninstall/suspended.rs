//! Work that its owner has suspended, which a removal leaves so.

use cede_api::{WorkloadKind, keys};
use serde_json::{Value, json};

use super::{Removal, name_of};
use crate::api::Failure;
use crate::json::{annotation, controller, place, text};
use crate::kinds::Kind;
use crate::pin::{is_gated, lift_gate};

/// From a worker of a LeaderWorkerSet, the set is the fourth owner up.
const MOST_OWNERS: usize = 4;

pub(super) struct SuspendedGang {
    pub kind: Kind,
    namespace: String,
    pub name: String,
    /// The patch that resumes it.
    pub resumption: Value,
    pub is_suspended_by_owner: bool,
    /// cede has seen it, so a suspension that is not its owner's is cede's.
    pub is_stamped: bool,
}

/// The patch that lifts cede's gate from a pod.
pub(super) fn ungating(pod: &Value) -> Value {
    let mut spec = json!({"schedulingGates": pod["spec"]["schedulingGates"]});
    lift_gate(&mut spec);
    json!({"spec": spec})
}

fn how_to_resume(kind: &Kind, namespace: &str, name: &str, patch: &Value) -> String {
    let kind = kind.name.to_lowercase();
    format!(
        "{namespace}/{kind}/{name} stays suspended, as its owner asked; to resume it, run: \
         kubectl patch {kind} {name} -n {namespace} --type=merge -p '{patch}'"
    )
}

impl Removal<'_> {
    /// Call it once all else has been released. It looks in every namespace, since projects' have
    /// lost their label.
    pub(super) async fn name_what_stays_suspended(
        &mut self,
        described: &[WorkloadKind],
    ) -> Result<(), Failure> {
        for gang in self
            .suspended_gangs("", described)
            .await?
            .iter()
            .filter(|gang| gang.is_suspended_by_owner)
        {
            self.say(how_to_resume(
                &gang.kind,
                &gang.namespace,
                &gang.name,
                &gang.resumption,
            ));
        }
        let unplaced = self
            .api
            .list(&format!(
                "{}?fieldSelector=spec.nodeName%3D",
                Kind::pod().path("", "")
            ))
            .await?;
        for pod in unplaced.iter().filter(|pod| is_gated(&pod["spec"])) {
            self.say(how_to_resume(
                &Kind::pod(),
                text(&pod["metadata"]["namespace"]),
                name_of(pod),
                &ungating(pod),
            ));
        }
        Ok(())
    }

    /// Whether a pod, or a service above it, bears its owner's mark.
    pub(super) async fn is_suspended_by_owner(&self, pod: &Value) -> Result<bool, Failure> {
        let (namespace, mut object) = (text(&pod["metadata"]["namespace"]), pod.clone());
        for _ in 0..=MOST_OWNERS {
            if annotation(&object, keys::OWNER_SUSPENDED) == "true" {
                return Ok(true);
            }
            let Some(owner) = controller(&object) else {
                break;
            };
            let kind = Kind::of(text(&owner["apiVersion"]), text(&owner["kind"]));
            object = self
                .api
                .find(&kind.path(namespace, text(&owner["name"])))
                .await?
                .unwrap_or_default();
        }
        Ok(false)
    }

    /// An empty namespace is the whole cluster.
    pub(super) async fn suspended_gangs(
        &self,
        namespace: &str,
        described: &[WorkloadKind],
    ) -> Result<Vec<SuspendedGang>, Failure> {
        let fields = described.iter().map(|kind| {
            (
                Kind::described(kind),
                format!("/{}", kind.suspend.replace('.', "/")),
            )
        });
        let mut gangs = Vec::new();
        for (kind, field) in fields.chain([(Kind::of("batch/v1", "Job"), "/spec/suspend".into())]) {
            let mut resumption = json!({});
            *place(&mut resumption, &field) = json!(false);
            for gang in self.api.list(&kind.path(namespace, "")).await? {
                // The Jobs of a kind like JobSet follow their owner.
                let is_part = controller(&gang)
                    .is_some_and(|owner| described.iter().any(|kind| owner["kind"] == *kind.kind));
                if gang.pointer(&field) == Some(&Value::Bool(true)) && !is_part {
                    gangs.push(SuspendedGang {
                        kind: kind.clone(),
                        namespace: text(&gang["metadata"]["namespace"]).into(),
                        name: name_of(&gang).into(),
                        resumption: resumption.clone(),
                        is_suspended_by_owner: annotation(&gang, keys::OWNER_SUSPENDED) == "true",
                        is_stamped: !annotation(&gang, keys::SUBMITTED_AT).is_null(),
                    });
                }
            }
        }
        Ok(gangs)
    }
}

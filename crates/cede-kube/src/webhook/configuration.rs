//! The verdicts on projects, tenants, reservations and settings, and their entries in the audit
//! log.

use cede_runtime::{KindV2 as Written, StoreError, sign_overrides};
use serde_json::Value;

use super::Judge;
use super::review::{Refusal, Request, Verdict};
use crate::json::object_or_empty;
use crate::json::{annotation, text};
use crate::kinds::Kind;
use crate::store::{API_MANAGER, DELETED_BY_API, KubeStore};

fn spec(object: &Value) -> Option<Value> {
    (!object.is_null()).then(|| object_or_empty(&object["spec"]))
}

impl Judge {
    /// cede's API has checked, signed and recorded its own changes.
    fn is_from_api(&self, request: &Request) -> bool {
        // A deletion names no field manager, so the API marks the object first.
        let marked =
            request.object.is_null() && !annotation(&request.old_object, DELETED_BY_API).is_null();
        request.user().name == self.user && (request.manager() == API_MANAGER || marked)
    }

    pub(super) fn sign(&self, request: &Request) -> Verdict {
        let mut object = request.object.clone();
        if !self.is_from_api(request)
            && let Some(after) = object.get_mut("spec")
        {
            sign_overrides(
                spec(&request.old_object).as_ref(),
                after,
                &request.user().name,
            );
        }
        Ok(object)
    }

    pub(super) async fn configuration(&self, request: &Request) -> Verdict {
        let (before, after) = (spec(&request.old_object), spec(&request.object));
        let subject = if after.is_some() {
            &request.object
        } else {
            &request.old_object
        };
        let name = text(&subject["metadata"]["name"]);
        // An object whose stored spec is broken can still be labelled.
        if before == after || self.is_from_api(request) {
            return Ok(request.object.clone());
        }
        let Some(kind) = Written::named(text(&subject["kind"])) else {
            return Ok(request.object.clone());
        };
        let store = KubeStore(self.api.clone());
        if let Some(after) = &after
            && let Err(StoreError::Invalid(why)) = self
                .runtime
                .admit_v2(&store, kind, name, before.as_ref(), after)
                .await
        {
            return Err(Refusal::invalid(why));
        }
        let exists = async || {
            matches!(
                self.api.find(&Kind::own(kind.name()).path("", name)).await,
                Ok(Some(_))
            )
        };
        if !request.dry_run && (before.is_some() || !exists().await) {
            self.runtime.record_change_v2(
                &request.user().name,
                kind,
                name,
                before.as_ref(),
                after.as_ref(),
            );
        }
        Ok(request.object.clone())
    }
}

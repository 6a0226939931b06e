//! Whose work an object is, which only cede may say. Limits for each user and turns go by it.

use cede_api::keys;
use cede_engine::Labels;
use serde_json::{Value, json};

use super::Judge;
use super::review::{Refusal, Request, Verdict};
use crate::json::{annotate, annotation, controller};
use crate::translate::{Link, submitter_among};

const KEYS: [&str; 2] = [keys::SUBMITTED_BY, keys::SUBMITTED_APART];

/// In CEL: an update would change whose the object is.
pub(super) fn is_edited() -> String {
    any_differs(KEYS)
}

/// In CEL: an update would change one of these annotations.
pub(super) fn any_differs(keys: impl IntoIterator<Item = &'static str>) -> String {
    let differs = |key| {
        let value = format!("metadata.?annotations[?'{key}'].orValue('')");
        format!("object.{value} != oldObject.{value}")
    };
    Vec::from_iter(keys.into_iter().map(differs)).join(" || ")
}

impl Judge {
    /// Gives the request's object its submitter, whatever it says of that itself.
    pub(super) async fn with_submitter(&self, request: &Request, mut object: Value) -> Verdict {
        let old = &request.old_object;
        if old.is_null() {
            let owners = self.owners_of(request).await?;
            self.name_submitter(request, &owners, &mut object).await?;
            return Ok(object);
        }
        for key in KEYS {
            annotate(&mut object, key, annotation(old, key).clone());
        }
        let owner = |object| controller(object).map(|owner| &owner["uid"]);
        if owner(&request.object).is_some_and(|new| Some(new) != owner(old))
            && !self.is_from_controller(request).await?
        {
            annotate(&mut object, keys::SUBMITTED_APART, json!("true"));
        }
        Ok(object)
    }

    /// What a controller makes gets its owners' submitter, and so keeps it if it is orphaned.
    /// Anyone can write an owner reference, so any other object is its author's.
    pub(super) async fn name_submitter(
        &self,
        request: &Request,
        owners: &[Labels],
        new: &mut Value,
    ) -> Result<(), Refusal> {
        let author = request.user().name;
        let inherited = submitter_among(owners).filter(|submitter| *submitter != author);
        let is_apart = inherited.is_some() && !self.is_from_controller(request).await?;
        let submitter = inherited.filter(|_| !is_apart).unwrap_or(&author);
        annotate(new, keys::SUBMITTED_BY, json!(submitter));
        annotate(
            new,
            keys::SUBMITTED_APART,
            json!(is_apart.then_some("true")),
        );
        Ok(())
    }

    /// Whether the request is from the controller of the object's owner.
    async fn is_from_controller(&self, request: &Request) -> Result<bool, Refusal> {
        let owner = Link::of(&request.object).and_then(|link| link.controller);
        // An owner that cede does not read has no submitter to hand down.
        let Some(kind) = owner.and_then(|owner| self.kind_of(&owner)) else {
            return Ok(true);
        };
        let (user, namespace) = (request.user(), &request.namespace);
        Ok(self.identity.controls(&user, &kind, namespace).await?)
    }
}

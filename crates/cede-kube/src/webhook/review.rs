//! Answers admission reviews. Objects are edited as plain JSON and answered with the difference, so
//! that fields newer than cede's types survive.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use cede_runtime::{Denied, User};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Judge;
use super::registration::{self as hooks, REACHED};

/// A review holds an object twice, and the API server takes objects of up to 3 MiB.
const LARGEST_REVIEW: usize = 8 << 20;

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Request {
    uid: String,
    pub namespace: String,
    pub name: String,
    pub dry_run: bool,
    user_info: Value,
    pub options: Value,
    /// Null on deletion.
    pub object: Value,
    /// Null on creation.
    pub old_object: Value,
}

impl Request {
    pub fn user(&self) -> User {
        crate::identity::user_of(&self.user_info)
    }

    pub fn manager(&self) -> &str {
        crate::json::text(&self.options["fieldManager"])
    }
}

pub(super) struct Refusal {
    pub code: u16,
    pub message: String,
}

impl Refusal {
    pub fn invalid(why: impl ToString) -> Self {
        Self {
            code: 400,
            message: why.to_string(),
        }
    }
}

impl From<Denied> for Refusal {
    fn from(denied: Denied) -> Self {
        Self {
            code: 503,
            message: denied.to_string(),
        }
    }
}

/// The object as it should be stored.
pub(super) type Verdict = Result<Value, Refusal>;

/// Reviews name their user, so only a caller who knows `secret`, from cede's registration, is
/// heard.
pub(super) fn routes(judge: Arc<Judge>, secret: &str) -> Router {
    Router::new()
        .route(&format!("/{secret}/{{hook}}"), post(review))
        .layer(DefaultBodyLimit::max(LARGEST_REVIEW))
        .with_state(judge)
}

async fn review(
    State(judge): State<Arc<Judge>>,
    Path(hook): Path<String>,
    Json(Review { request }): Json<Review>,
) -> Json<Value> {
    let is_object = request.object["metadata"].is_object()
        && (request.object["spec"].is_object() || request.object["spec"].is_null());
    let verdict = match hook.as_str() {
        hooks::CONFIGURATION => judge.configuration(&request).await,
        hooks::DELETIONS => judge.deletion(&request).await,
        _ if !is_object => Err(Refusal::invalid("cede cannot read the object")),
        hooks::OWNERS => judge.owner(&request).await,
        hooks::SUBMITTERS => judge.with_submitter(&request, request.object.clone()).await,
        hooks::PODS => judge.new_pod(&request).await,
        hooks::SUSPENDERS => Ok(judge.with_suspender(&request)),
        hooks::POD_EDITS => judge.edited_pod(&request).await,
        hooks::REJECTIONS => super::rejections::hold_back(&request),
        hooks::ENDINGS => super::endings::hold_back(&request),
        hooks::EVICTIONS => judge.eviction(&request).await,
        hooks::OVERRIDES => judge.sign(&request),
        hooks::INQUIRIES if request.dry_run => {
            let mut inquiry = request.object.clone();
            inquiry["answer"] =
                (judge.inquirer)(request.user(), request.object["spec"].clone()).await;
            Ok(inquiry)
        }
        hooks::INQUIRIES => Err(Refusal::invalid(
            "an Inquiry is never stored; create it with --dry-run=server",
        )),
        _ => Err(Refusal::invalid(REACHED)),
    };
    let mut response = json!({"uid": request.uid, "allowed": verdict.is_ok()});
    if [hooks::OWNERS, hooks::PODS].contains(&hook.as_str()) && request.old_object.is_null() {
        response["warnings"] = json!(Vec::from_iter(super::stamps::warning(&request.object)));
    }
    match verdict {
        Ok(object) if object == request.object => {}
        Ok(object) => {
            response["patchType"] = json!("JSONPatch");
            response["patch"] =
                json!(STANDARD.encode(json_patch::diff(&request.object, &object).to_string()));
        }
        Err(Refusal { code, message }) => {
            // Clients go by the reason, not by the code.
            let reason = (code == 404).then_some("NotFound");
            response["status"] = json!({"code": code, "message": message, "reason": reason});
        }
    }
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

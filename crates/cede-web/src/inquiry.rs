//! Reading the API with nothing but a kubeconfig.
//!
//! The command line creates an `Inquiry` as a dry run. The API server signs its user in and passes
//! the object to cede's webhook, which writes the answer into it. Nothing is stored, and nothing
//! changes.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use axum::response::{IntoResponse, Response};
use cede_runtime::User;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tower::ServiceExt;

use crate::{API, Problem};

/// The API server takes no object over 3 MiB, and the body grows when it is quoted.
const LARGEST_ANSWER: usize = 2 << 20;

/// An Inquiry's `spec`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    /// To `GET`, with its query, such as `/api/v1/workloads?project=vision`.
    pub path: String,
}

/// An Inquiry's `answer`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub status: u16,
    pub body: String,
}

/// What `router` answers `user` to the question in `spec`.
pub async fn answer(router: Router, user: User, spec: &Value) -> Answer {
    let path = Question::deserialize(spec)
        .ok()
        .map(|question| question.path)
        .filter(|path| path.starts_with(API));
    let response =
        match path.and_then(|path| Request::get(path).extension(user).body(Body::empty()).ok()) {
            Some(request) => router.oneshot(request).await.into_response(),
            None => Problem::malformed(format!("spec.path: write a path like {API}/workloads"))
                .into_response(),
        };
    if let Some(answer) = read(response).await {
        return answer;
    }
    let too_large = Problem::new(
        StatusCode::PAYLOAD_TOO_LARGE,
        "TooLarge",
        "the answer is too large; give a lower limit",
    );
    read(too_large.into_response()).await.unwrap_or(Answer {
        status: 500,
        body: String::new(),
    })
}

async fn read(response: Response) -> Option<Answer> {
    let status = response.status().as_u16();
    let bytes = to_bytes(response.into_body(), LARGEST_ANSWER).await.ok()?;
    Some(Answer {
        status,
        body: String::from_utf8_lossy(&bytes).into_owned(),
    })
}

//! Errors, as JSON that names the fix.

use axum::Json;
use axum::http::{HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use cede_api::FieldError;
use cede_engine::Refusal;
use cede_runtime::{Denied, NotScheduling, ReportError, StoreError};

use crate::wire::Failure;

/// A request that is refused.
#[derive(Clone, Debug)]
pub struct Problem {
    status: StatusCode,
    failure: Failure,
}

impl Problem {
    pub fn new(status: StatusCode, error: &str, message: impl ToString) -> Self {
        Self {
            status,
            failure: Failure {
                error: error.into(),
                message: message.to_string(),
                field: None,
            },
        }
    }

    /// As a cluster's API has answered.
    pub(crate) const fn relayed(status: StatusCode, failure: Failure) -> Self {
        Self { status, failure }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn message(&self) -> &str {
        &self.failure.message
    }

    pub(crate) fn field(&self) -> Option<&str> {
        self.failure.field.as_deref()
    }

    pub(crate) fn at_field(mut self, field: &str) -> Self {
        self.failure.field = Some(field.into());
        self
    }

    /// Whether it has this name for scripts.
    pub(crate) fn is(&self, error: &str) -> bool {
        self.failure.error == error
    }

    pub fn malformed(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "Malformed", message)
    }

    pub fn not_found(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, "NotFound", message)
    }

    pub fn unavailable(message: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "Unavailable", message)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.failure)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                (header::RETRY_AFTER, "2")
            }
            _ => return response,
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}

impl From<NotScheduling> for Problem {
    fn from(fault: NotScheduling) -> Self {
        Self::unavailable(fault)
    }
}

impl From<cede_history::Error> for Problem {
    fn from(fault: cede_history::Error) -> Self {
        tracing::warn!(%fault, "cannot read the history");
        Self::unavailable(
            "the history cannot be read just now, though scheduling goes on; cede's log has the cause",
        )
    }
}

impl From<Denied> for Problem {
    fn from(denied: Denied) -> Self {
        match denied {
            Denied::Unknown(why) => Self::new(StatusCode::UNAUTHORIZED, "Unauthorized", why),
            Denied::Forbidden(why) => Self::new(StatusCode::FORBIDDEN, "Forbidden", why),
            Denied::Unavailable(why) => Self::unavailable(why),
        }
    }
}

impl From<FieldError> for Problem {
    fn from(fault: FieldError) -> Self {
        Self::from(StoreError::Invalid(fault.to_string())).at_field(&fault.path)
    }
}

impl From<StoreError> for Problem {
    fn from(fault: StoreError) -> Self {
        match fault {
            StoreError::NotFound(why) => Self::not_found(why),
            StoreError::Conflict(why) => Self::new(StatusCode::CONFLICT, "Conflict", why),
            StoreError::Invalid(why) => Self::new(StatusCode::UNPROCESSABLE_ENTITY, "Invalid", why),
            StoreError::Forbidden(why) => Denied::Forbidden(why).into(),
            StoreError::Unavailable(why) => Self::unavailable(why),
        }
    }
}

impl From<ReportError> for Problem {
    fn from(fault: ReportError) -> Self {
        let refusal = match fault {
            ReportError::Refused(refusal) => refusal,
            ReportError::Unanswered(fault) => return fault.into(),
        };
        let (status, error) = match refusal {
            Refusal::NotRunning(_) => (StatusCode::CONFLICT, "NotRunning"),
            Refusal::Late => (StatusCode::CONFLICT, "Late"),
            Refusal::AlreadyRestored => (StatusCode::CONFLICT, "AlreadyRestored"),
            Refusal::InFuture { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "InFuture"),
            Refusal::Stale { .. } => (StatusCode::UNPROCESSABLE_ENTITY, "Stale"),
            Refusal::Unfinished => (StatusCode::UNPROCESSABLE_ENTITY, "Unfinished"),
            Refusal::MissingContents(_) => (StatusCode::UNPROCESSABLE_ENTITY, "MissingContents"),
        };
        Self::new(status, error, refusal)
    }
}

pub async fn no_route(uri: Uri) -> Problem {
    Problem::not_found(format!(
        "there is nothing at {}; the API is under /api/v1, as in /api/v1/workloads",
        uri.path()
    ))
}

pub async fn wrong_method(method: Method) -> Problem {
    let message =
        format!("this route does not take {method}; the Allow header lists what it takes");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "MethodNotAllowed", message)
}

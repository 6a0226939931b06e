//! Requests to the API server, in plain JSON so that fields newer than cede's types survive.

use std::time::Duration;

use cede_engine::{Settings, Span};
use http::{Method, Request, header};
use kube::Client;
use serde_json::{Value, json};

use crate::election::Term;
use crate::error::root_cause;
use crate::received::Received;

/// The webhook knows cede's own writes by this and by its user.
pub const FIELD_MANAGER: &str = "cede";
const DEADLINE: Duration = Duration::from_secs(20);
const WHOLE: &str = "application/json";
/// Saves both ends from encoding an object that cede is about to see on its watch anyway.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("{0}")]
    Unanswered(String),
}

impl Failure {
    pub const fn code(&self) -> u16 {
        match self {
            Self::Refused { code, .. } => *code,
            Self::Unanswered(_) => 0,
        }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused {
                code: status.code,
                message: status.message,
            },
            other => Self::Unanswered(root_cause(&other)),
        }
    }
}

/// The most termination grace that a pod gets where others wait for its room. With none, the pod
/// would be removed before its kubelet had ended it.
pub fn longest_grace(settings: &Settings) -> Span {
    settings.declared_time_cap.max(Span::secs(1))
}

pub type Answer = Result<Value, Failure>;

#[derive(Clone)]
pub struct Api {
    pub client: Client,
    pub manager: &'static str,
    accepts: &'static str,
    dry_run: bool,
    /// While this is set, nothing is sent once the term has ended.
    term: Option<Term>,
}

impl Api {
    pub const fn new(client: Client) -> Self {
        Self {
            client,
            manager: FIELD_MANAGER,
            accepts: WHOLE,
            dry_run: false,
            term: None,
        }
    }

    /// For the leader's writes, whose answers hold only metadata.
    pub fn during(&self, term: Term) -> Self {
        Self {
            term: Some(term),
            accepts: METADATA_ONLY,
            ..self.clone()
        }
    }

    pub fn with_whole_answers(&self) -> Self {
        Self {
            accepts: WHOLE,
            ..self.clone()
        }
    }

    pub fn as_manager(&self, manager: &'static str) -> Self {
        Self {
            manager,
            ..self.clone()
        }
    }

    pub fn dry_run(&self, dry_run: bool) -> Self {
        Self {
            dry_run,
            ..self.clone()
        }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send(Request::get(path).header(header::ACCEPT, WHOLE), Vec::new())
            .await
    }

    pub async fn find(&self, path: &str) -> Result<Option<Value>, Failure> {
        self.get(path).await.map(Some).or_else(|failure| {
            if failure.code() == 404 {
                Ok(None)
            } else {
                Err(failure)
            }
        })
    }

    /// A collection's objects. A kind that the cluster does not serve has none.
    pub async fn list(&self, path: &str) -> Result<Vec<Value>, Failure> {
        let mut list = self.find(path).await?.unwrap_or_default();
        Ok(list
            .get_mut("items")
            .and_then(Value::as_array_mut)
            .map(std::mem::take)
            .unwrap_or_default())
    }

    pub async fn create(&self, path: &str, object: &Value) -> Answer {
        self.write(Method::POST, path, "", WHOLE, object).await
    }

    pub async fn replace(&self, path: &str, object: &Value) -> Answer {
        self.write(Method::PUT, path, "", WHOLE, object).await
    }

    pub async fn merge(&self, path: &str, patch: &Value) -> Answer {
        self.write(
            Method::PATCH,
            path,
            "",
            "application/merge-patch+json",
            patch,
        )
        .await
    }

    /// A strategic merge patch, which can change one entry of a list. Built-in kinds only.
    pub async fn merge_by_keys(&self, path: &str, patch: &Value) -> Answer {
        self.write(
            Method::PATCH,
            path,
            "",
            "application/strategic-merge-patch+json",
            patch,
        )
        .await
    }

    pub async fn apply(&self, path: &str, object: &Value) -> Answer {
        self.write(
            Method::PATCH,
            path,
            "&force=true",
            "application/apply-patch+yaml",
            object,
        )
        .await
    }

    /// Deleting an object that is gone already succeeds.
    pub async fn delete(&self, path: &str, preconditions: Value) -> Result<(), Failure> {
        self.delete_with(path, &json!({"preconditions": preconditions}))
            .await
    }

    /// [`Self::delete`], with any of the fields of DeleteOptions.
    pub async fn delete_with(&self, path: &str, options: &Value) -> Result<(), Failure> {
        let mut options = options.clone();
        (options["apiVersion"], options["kind"]) = (json!("v1"), json!("DeleteOptions"));
        let request = Request::delete(path).header(header::CONTENT_TYPE, WHOLE);
        let answer = self.send(request, options.to_string().into()).await;
        answer.map(drop).or_else(|failure| {
            if failure.code() == 404 {
                Ok(())
            } else {
                Err(failure)
            }
        })
    }

    async fn write(
        &self,
        method: Method,
        path: &str,
        more: &str,
        format: &str,
        body: &Value,
    ) -> Answer {
        let dry_run = if self.dry_run { "&dryRun=All" } else { "" };
        let request = Request::builder().method(method).uri(format!(
            "{path}?fieldManager={}{more}{dry_run}",
            self.manager
        ));
        self.send(
            request
                .header(header::CONTENT_TYPE, format)
                .header(header::ACCEPT, self.accepts),
            body.to_string().into(),
        )
        .await
    }

    async fn send(&self, request: http::request::Builder, body: Vec<u8>) -> Answer {
        if self.term.as_ref().is_some_and(|term| !term.holds()) {
            return Err(Failure::Unanswered("this replica no longer leads".into()));
        }
        let request = request
            .body(body)
            .map_err(|error| Failure::Unanswered(error.to_string()))?;
        match tokio::time::timeout(DEADLINE, self.client.request::<Received>(request)).await {
            Ok(answer) => Ok(answer?.into_value()),
            Err(_) => Err(Failure::Unanswered(format!("no answer in {DEADLINE:?}"))),
        }
    }
}

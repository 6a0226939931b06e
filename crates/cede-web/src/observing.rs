//! Marks every answer of a server that only observes, so that nobody takes what it shows for what
//! happened.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::HeaderValue;
use axum::middleware::{self, Next};
use axum::response::Response;
use cede_engine::Time;
use maud::{Markup, html};
use tokio::sync::watch;

/// A header on every answer, with the time at which the observation began.
pub(crate) const HEADER: &str = "cede-observing-since";

/// What a reader must know about an observation.
#[derive(Clone)]
pub struct Disclaimer {
    since: Time,
    unseen: watch::Receiver<Vec<String>>,
}

impl Disclaimer {
    /// `unseen` says what bears on decisions and cannot be seen, a sentence each.
    pub const fn new(since: Time, unseen: watch::Receiver<Vec<String>>) -> Self {
        Self { since, unseen }
    }

    /// A paragraph to say that nothing was really done, and one for each thing that cannot be seen.
    pub fn paragraphs(&self) -> Vec<String> {
        let since = self.since;
        let mut paragraphs = vec![format!(
            "Observing only. Nothing was really started, stopped or changed: this is what cede would have done since {since}."
        )];
        paragraphs.extend(
            self.unseen
                .borrow()
                .iter()
                .map(|sentence| format!("Not seen: {sentence}")),
        );
        paragraphs
    }

    /// Adds it to every page of the console that `router` serves, and a header to every answer.
    pub fn attach(&self, router: Router) -> Router {
        router.layer(middleware::from_fn_with_state(self.clone(), disclaim))
    }
}

tokio::task_local! {
    /// Set while a request is answered, for the frame that all pages share.
    static DISCLAIMER: Disclaimer;
}

async fn disclaim(State(disclaimer): State<Disclaimer>, request: Request, next: Next) -> Response {
    let since = HeaderValue::from_str(&disclaimer.since.to_string());
    let mut response = DISCLAIMER.scope(disclaimer, next.run(request)).await;
    if let Ok(since) = since {
        response.headers_mut().insert(HEADER, since);
    }
    response
}

/// Empty on a server that schedules.
pub(crate) fn banner() -> Markup {
    let paragraphs = DISCLAIMER
        .try_with(Disclaimer::paragraphs)
        .unwrap_or_default();
    html! { @for paragraph in paragraphs { p.notice role="note" { (paragraph) } } }
}

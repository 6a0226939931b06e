//! One user's calls to the routes under `/api/v1/notifications`.

use std::fmt::Display;

use serde_json::{Value, json};

use super::api::{http_client, text};
use super::{MailServer, Receiver};

pub struct Notifications {
    /// Of the server, with no path.
    pub url: String,
    pub token: String,
}

impl Notifications {
    pub fn new(listen: &impl Display, token: &str) -> Self {
        Self {
            url: format!("http://{listen}"),
            token: token.trim().into(),
        }
    }

    /// Any path of the server. It asserts that the answer gives nothing away.
    #[track_caller]
    pub fn fetch(&self, method: &str, path: &str, body: Value) -> (u16, String) {
        let http = http_client(Vec::new()).build().unwrap();
        let request = http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let answer = request.bearer_auth(&self.token).json(&body).send().unwrap();
        let (status, body) = (answer.status().as_u16(), answer.text().unwrap());
        assert_keeps_secrets(&body);
        (status, body)
    }

    #[track_caller]
    pub fn call(&self, method: &str, route: &str, body: Value) -> (u16, Value) {
        let (status, body) = self.fetch(method, &format!("/api/v1/notifications{route}"), body);
        (status, serde_json::from_str(&body).unwrap_or_default())
    }

    #[track_caller]
    pub fn must(&self, method: &str, route: &str, body: Value) -> Value {
        let (status, answer) = self.call(method, route, body);
        assert!(status < 300, "{method} {route}: {status} {answer}");
        answer
    }

    #[track_caller]
    pub fn get(&self) -> Value {
        self.must("GET", "", Value::Null)
    }

    #[track_caller]
    pub fn patch(&self, route: &str, spec: Value) -> Value {
        self.must("PATCH", route, json!({"spec": spec}))
    }

    /// The field that a patch is refused for.
    #[track_caller]
    pub fn refused_field(&self, route: &str, spec: Value) -> String {
        let (status, answer) = self.call("PATCH", route, json!({"spec": spec}));
        assert_eq!(status, 422, "{answer}");
        text(&answer["field"]).into()
    }

    /// One in the JSON format that is sent every event, unless `patch` says otherwise.
    #[track_caller]
    pub fn add_webhook(&self, receiver: &Receiver, name: &str, patch: Value) {
        let events = json!({"resumed": true, "ended": true});
        let mut spec = json!({"url": receiver.url(name), "format": "Json", "events": events});
        json_patch::merge(&mut spec, &patch);
        let body = json!({"metadata": {"name": name}, "spec": spec});
        self.must("POST", "/webhooks", body);
    }
}

#[track_caller]
pub fn assert_keeps_secrets(text: &str) {
    for secret in [Receiver::KEY, MailServer::PASSWORD] {
        let line = text.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "{secret} is given away");
    }
}

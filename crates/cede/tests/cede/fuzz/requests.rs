//! Queries, tokens and cookies, as a server on one machine reads them.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use cede_web::escaped;
use proptest::prelude::*;
use proptest::sample::select;
use reqwest::StatusCode;
use reqwest::blocking::RequestBuilder;
use reqwest::header::{AUTHORIZATION, COOKIE, HeaderValue};
use serde_json::json;

use super::{damage, fuzz};
use crate::harness::{Port, http_client, wait_until};
use crate::machine::Lab;

/// A request up to its last value, and a good one.
const QUERIES: [(&str, &str); 14] = [
    ("/api/v1/usage/hours?month=", "Jan 2020"),
    ("/api/v1/usage/hours?since=", "2020-01-10"),
    ("/api/v1/usage/hours.csv?since=", "7d"),
    ("/api/v1/usage/hours?until=", "2020-01-10T20:00:00Z"),
    ("/api/v1/usage?since=", "2020-01-10T20:00:00Z"),
    ("/api/v1/report?since=", "30d"),
    ("/api/v1/idle?since=", "30d"),
    ("/api/v1/jobs?after=", "1799582400000.x"),
    ("/api/v1/preemptions?until=", "2020-01-10T20:00:00Z"),
    ("/api/v1/audit?limit=", "10"),
    ("/api/v1/workloads?after=", "2"),
    ("/api/v1/nodes?after=", "1"),
    ("/api/v1/capacity?gpus_per_pod=", "1"),
    ("/usage?month=", "2020-01"),
];

/// A refusal for asking too often says nothing of the parser, so that is asked again.
fn status(request: &RequestBuilder) -> StatusCode {
    wait_until("the server takes the request", || {
        let status = request.try_clone().unwrap().send().unwrap().status();
        Some(status).filter(|status| *status != StatusCode::TOO_MANY_REQUESTS)
    })
}

#[test]
fn queries_and_credentials() {
    // Nothing listens there, so the provider's tokens are read and can never be confirmed.
    let provider = Port::reserve();
    let issuer = format!("http://{provider}");
    let flags = ["--oidc-issuer-url", &issuer, "--oidc-client-id", "cede"];
    let lab = Lab::with(1, &flags, |_| ());
    let token = lab.cede(&["token"]).success().trim().to_owned();
    let (http, site) = (
        http_client(Vec::new()).build().unwrap(),
        format!("http://{}", lab.listen),
    );
    let get = Arc::new(move |path: &str| http.get(format!("{site}{path}")));

    let ask = {
        let (get, token) = (get.clone(), token.clone());
        move |path, value: &str| {
            status(&get(&format!("{path}{}", escaped(value))).bearer_auth(&token))
        }
    };
    for (path, value) in QUERIES {
        assert_eq!(ask(path, value), StatusCode::OK, "{path}");
    }
    let queries = select(&QUERIES[..]);
    let queries = queries.prop_flat_map(|(path, value)| (Just(path), damage::text(&[value])));
    fuzz(24, queries, move |(path, value)| {
        assert!(!ask(path, &value).is_server_error());
    });

    let claims =
        json!({"iss": issuer, "aud": ["cede"], "sub": "1", "iat": 1, "exp": 4_000_000_000_u64});
    let id_tokens = damage::objects(vec![claims]).prop_map(|claims| {
        let parts = [r#"{"alg":"RS256"}"#, &claims, "unsigned"].map(|part| BASE64.encode(part));
        (AUTHORIZATION, format!("Bearer {}", parts.join(".")))
    });
    let cookies = [
        format!("cede_token={token}; a=b"),
        format!("cede_session={}", "A".repeat(43)),
    ];
    let headers = prop_oneof![
        id_tokens,
        (
            Just(AUTHORIZATION),
            damage::text(&[&format!("Bearer {token}")])
        ),
        (Just(COOKIE), damage::text(&[&cookies[0], &cookies[1]])),
    ];
    fuzz(12, headers, move |(name, text)| {
        if let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) {
            let status = status(&get("/api/v1/me").header(name, value)).as_u16();
            let is_whole = text.contains(&token) && status == 200;
            assert!(is_whole || [401, 503].contains(&status), "{status}");
        }
    });
}

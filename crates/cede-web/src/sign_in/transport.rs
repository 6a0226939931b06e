//! The HTTP client that `openidconnect` calls the provider with.

use std::io;

use axum::body::{Body, to_bytes};
use futures::future::BoxFuture;
use openidconnect::{AsyncHttpClient, HttpRequest, HttpResponse};

use crate::outbound::{causes, is_secure};

const LARGEST_ANSWER: usize = 1 << 20;

pub struct Transport(pub reqwest::Client);

impl<'c> AsyncHttpClient<'c> for Transport {
    type Error = io::Error;
    type Future = BoxFuture<'c, io::Result<HttpResponse>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        let failed = |fault: reqwest::Error| io::Error::other(causes(&fault));
        Box::pin(async move {
            let request = reqwest::Request::try_from(request).map_err(failed)?;
            // The provider names these addresses itself, so no flag has checked them.
            if !is_secure(request.url()) {
                let url = request.url();
                return Err(io::Error::other(format!("{url} is not https")));
            }
            let answer = self.0.execute(request).await.map_err(failed)?;
            let (parts, body) = axum::http::Response::from(answer).into_parts();
            let body = to_bytes(Body::new(body), LARGEST_ANSWER).await;
            let body = body.map_err(io::Error::other)?;
            Ok(HttpResponse::from_parts(parts, body.into()))
        })
    }
}

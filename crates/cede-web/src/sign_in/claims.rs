//! An ID token's claims, and the user that they name.

use std::sync::Arc;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use cede_api::text::check_name;
use cede_engine::Time;
use cede_runtime::{Denied, User};
use serde_json::Value;

const EMAIL: &str = "email";

pub struct Claims(Value);

impl Claims {
    /// What a token says of itself, whoever has signed it.
    pub fn unverified(token: &str) -> Option<Self> {
        let payload = BASE64.decode(token.split('.').nth(1)?).ok()?;
        serde_json::from_slice(&payload).ok().map(Self)
    }

    pub fn is_meant_for(&self, issuer: &str, client_id: &str) -> bool {
        self.0["iss"] == issuer && self.texts("aud").any(|one| one == client_id)
    }

    pub fn subject(&self) -> Option<&str> {
        self.0["sub"].as_str()
    }

    pub fn issued(&self) -> Time {
        self.time("iat")
    }

    pub fn expires(&self) -> Time {
        self.time("exp")
    }

    fn verified_email(&self) -> Option<&str> {
        // Some providers write it as a string.
        let verified = &self.0["email_verified"];
        let email = self.0[EMAIL].as_str().filter(|email| email.contains('@'));
        email.filter(|_| *verified == true || verified == "true")
    }

    fn time(&self, claim: &str) -> Time {
        let seconds = self.0[claim].as_f64().unwrap_or_default();
        Time((seconds.clamp(0.0, 1e11) * 1000.0) as i64)
    }

    /// A claim that is one string or a list of them.
    fn texts(&self, claim: &str) -> impl Iterator<Item = &str> {
        let value = &self.0[claim];
        let list = (value.as_array()).map_or(std::slice::from_ref(value), Vec::as_slice);
        list.iter().filter_map(Value::as_str)
    }
}

type Admit = dyn Fn(String, Vec<String>) -> Result<User, Denied> + Send + Sync;

/// Which claims name a user and their groups.
#[derive(Clone)]
#[non_exhaustive]
pub struct Naming {
    pub username_claim: String,
    pub username_prefix: String,
    pub groups_claim: String,
    pub groups_prefix: String,
    admit: Arc<Admit>,
}

impl Naming {
    /// By `sub` and `groups`, with no prefixes. `admit` is given the name and the groups with their
    /// prefixes, and makes one of its mode's users of them.
    pub fn new(
        admit: impl Fn(String, Vec<String>) -> Result<User, Denied> + Send + Sync + 'static,
    ) -> Self {
        Self {
            username_claim: "sub".into(),
            username_prefix: String::new(),
            groups_claim: "groups".into(),
            groups_prefix: String::new(),
            admit: Arc::new(admit),
        }
    }

    pub(super) fn user(&self, claims: &Claims) -> Result<User, Denied> {
        let claim = &self.username_claim;
        let name = claims.0[claim].as_str().filter(|name| !name.is_empty());
        let name = name.ok_or_else(|| {
            Denied::Unknown(format!(
                "the provider gives no claim {claim} for you; ask an administrator to check --oidc-username-claim and --oidc-scopes"
            ))
        })?;
        if claim == EMAIL && claims.verified_email().is_none() {
            return Err(Denied::Unknown(
                "the provider has not verified your email address; verify it there, and sign in again".into(),
            ));
        }
        let name = format!("{}{name}", self.username_prefix);
        check_name(&name).map_err(|why| {
            Denied::Unknown(format!("your claim {claim} cannot be a user's name: {why}"))
        })?;
        let groups = (claims.texts(&self.groups_claim))
            .map(|group| format!("{}{group}", self.groups_prefix))
            .filter(|group| check_name(group).is_ok());
        Ok((self.admit)(name, groups.collect())?.with_email(claims.verified_email()))
    }
}

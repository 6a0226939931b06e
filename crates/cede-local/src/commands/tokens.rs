//! The routes that issue and revoke tokens for the console and the API.

use axum::extract::{Path, State};
use axum::{Extension, Json};

use cede_engine::{Span, Time};
use cede_runtime::User;
use serde::{Deserialize, Serialize};

use super::{Answer, must_administer};
use crate::Machine;
use crate::identity::administers;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TokenRequest {
    /// `None` is the caller, with the caller's own groups and rights.
    pub user: Option<String>,
    pub groups: Vec<String>,
    pub administrator: bool,
    pub lasts: Span,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IssuedToken {
    pub token: String,
    pub user: String,
    pub expires: Time,
}

pub async fn issue_token(
    State(machine): State<Machine>,
    Extension(caller): Extension<User>,
    Json(request): Json<TokenRequest>,
) -> Answer<IssuedToken> {
    let TokenRequest {
        user,
        groups,
        administrator,
        lasts,
    } = request;
    if user.is_some() || administrator || !groups.is_empty() {
        must_administer(
            &caller,
            "issue a token for another user, or with other rights",
        )?;
    }
    let (user, groups, administrator) = match user {
        Some(user) => (user, groups, administrator),
        None => (
            caller.name.clone(),
            caller.groups.clone(),
            administers(&caller),
        ),
    };
    let (token, expires) = machine
        .issue_token(&user, &groups, administrator, lasts)
        .await?;
    Ok(Json(IssuedToken {
        token,
        user,
        expires,
    }))
}

pub async fn revoke_tokens(
    State(machine): State<Machine>,
    Extension(caller): Extension<User>,
    Path(user): Path<String>,
) -> Answer<u64> {
    if user != caller.name {
        must_administer(&caller, "revoke another user's tokens")?;
    }
    Ok(Json(machine.revoke_tokens(&user).await?))
}

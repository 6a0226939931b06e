//! `cede token`.

use cede_api::Duration;
use cede_local::{IssuedToken, TokenRequest};
use miette::{IntoDiagnostic, Result};
use reqwest::Method;
use serde_json::json;

use crate::client::{Socket, escaped};
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// For another user, who need not have an account here [default: you].
    #[arg(long)]
    user: Option<String>,
    /// A group of that user's.
    #[arg(long, requires = "user")]
    group: Vec<String>,
    /// Make that user a platform administrator.
    #[arg(long)]
    admin: bool,
    /// How long it is good for.
    #[arg(long, value_name = "DURATION", default_value = "30d")]
    lasts: Duration,
    /// Revoke all of that user's tokens instead.
    #[arg(long, requires = "user")]
    revoke: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn run(socket: &Socket, args: Args) -> Result<()> {
    if let Some(user) = args.user.as_ref().filter(|_| args.revoke) {
        let path = format!("/tokens/{}", escaped(user));
        let count: u64 = socket
            .local(Method::DELETE, &path, None)
            .await
            .into_diagnostic()?;
        return (args.output).show(&json!({"revoked": count}), |_| format!("{count} revoked"));
    }
    let request = TokenRequest {
        user: args.user,
        groups: args.group,
        administrator: args.admin,
        lasts: args.lasts.0,
    };
    let issued: IssuedToken = socket.post("/tokens", &request).await.into_diagnostic()?;
    args.output.show(&issued, |issued| issued.token.clone())
}

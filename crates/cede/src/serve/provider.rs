//! The flags of sign-in through OpenID Connect, and what each mode makes of a provider's users.

use std::path::PathBuf;

use cede_kube::KubeIdentity;
use cede_runtime::User;
use cede_web::{Naming, ProviderSettings, SecureUrl};
use miette::{Result, WrapErr, ensure};

const SECRET_VARIABLE: &str = "CEDE_OIDC_CLIENT_SECRET";
/// For a prefix, as with kube-apiserver.
const NONE: &str = "-";
/// No Unix account or group has a colon in its name, so nothing with this can pass for one.
const MACHINE_PREFIX: &str = "oidc:";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Machine,
    Kubernetes,
    Observe,
}

#[derive(clap::Args)]
#[group(id = "provider", requires_all = ["oidc_issuer_url", "oidc_client_id"])]
pub struct Args {
    /// Accept the ID tokens of this OpenID Connect provider.
    #[arg(long, value_name = "URL", help_heading = "Sign-in")]
    oidc_issuer_url: Option<SecureUrl>,
    /// The client that those tokens are for.
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new(), help_heading = "Sign-in")]
    oidc_client_id: Option<String>,
    /// A file with that client's secret [default: the variable CEDE_OIDC_CLIENT_SECRET, or none].
    #[arg(long, value_name = "FILE", help_heading = "Sign-in")]
    oidc_client_secret_file: Option<PathBuf>,
    /// Where browsers reach the console. With it, users sign in through the provider, which sends
    /// them back to URL/login/callback.
    #[arg(long, value_name = "URL", value_parser = console_url, help_heading = "Sign-in")]
    console_url: Option<SecureUrl>,
    /// The scopes to ask for beside openid [default: those of email, profile, groups and
    /// offline_access that the provider offers].
    #[arg(
        long,
        value_name = "SCOPE,...",
        value_delimiter = ',',
        help_heading = "Sign-in"
    )]
    oidc_scopes: Option<Vec<String>>,
    /// The claim that names a user.
    #[arg(
        long,
        value_name = "CLAIM",
        default_value = "sub",
        help_heading = "Sign-in"
    )]
    oidc_username_claim: String,
    /// What goes before that name, or - for nothing [default: on Kubernetes the issuer and #, or
    /// nothing for the claim email; on one machine oidc:].
    #[arg(long, value_name = "PREFIX", help_heading = "Sign-in")]
    oidc_username_prefix: Option<String>,
    /// The claim that lists a user's groups.
    #[arg(
        long,
        value_name = "CLAIM",
        default_value = "groups",
        help_heading = "Sign-in"
    )]
    oidc_groups_claim: String,
    /// What goes before each group, or - for nothing [default: on Kubernetes nothing; on one machine
    /// oidc:].
    #[arg(long, value_name = "PREFIX", help_heading = "Sign-in")]
    oidc_groups_prefix: Option<String>,
    /// On one machine or with --observe, the group of administrators, with its prefix.
    #[arg(long, value_name = "GROUP", help_heading = "Sign-in")]
    oidc_admin_group: Option<String>,
}

fn console_url(text: &str) -> Result<SecureUrl, String> {
    let url: SecureUrl = text.parse()?;
    if url.has_path() {
        return Err("leave out the path; the console needs a host of its own".into());
    }
    Ok(url)
}

/// An empty flag counts as left out, so that an unset variable in a script takes no prefix away.
fn prefix(given: Option<&str>, default: &str) -> String {
    match given {
        Some(NONE) => String::new(),
        None | Some("") => default.into(),
        Some(given) => given.into(),
    }
}

impl Args {
    pub fn settings(&self, mode: Mode) -> Result<Option<ProviderSettings>> {
        let (Some(issuer), Some(client_id)) = (&self.oidc_issuer_url, &self.oidc_client_id) else {
            return Ok(None);
        };
        let naming = self.naming(issuer, mode)?;
        let mut settings = ProviderSettings::new(issuer.clone(), client_id.clone(), naming);
        settings.client_secret = self.client_secret()?;
        settings.console_url.clone_from(&self.console_url);
        settings.scopes.clone_from(&self.oidc_scopes);
        Ok(Some(settings))
    }

    fn client_secret(&self) -> Result<Option<String>> {
        let Some(file) = &self.oidc_client_secret_file else {
            let secret = std::env::var(SECRET_VARIABLE).unwrap_or_default();
            return Ok(Some(secret.trim().to_owned()).filter(|secret| !secret.is_empty()));
        };
        let read = || {
            let secret = super::site::read_text(file)?;
            ensure!(!secret.trim().is_empty(), "it is empty");
            Ok(Some(secret.trim().to_owned()))
        };
        let file = file.display();
        read().wrap_err_with(|| format!("cannot use {file} for --oidc-client-secret-file"))
    }

    fn naming(&self, issuer: &SecureUrl, mode: Mode) -> Result<Naming> {
        let of_issuer = format!("{}#", issuer.as_str());
        let (for_names, for_groups) = match mode {
            Mode::Machine => (MACHINE_PREFIX, MACHINE_PREFIX),
            _ if self.oidc_username_claim == "email" => ("", ""),
            _ => (of_issuer.as_str(), ""),
        };
        let groups_prefix = prefix(self.oidc_groups_prefix.as_deref(), for_groups);
        let administrators = self.oidc_admin_group.clone();
        if let Some(group) = &administrators {
            ensure!(
                mode != Mode::Kubernetes,
                help = "Bind the group to the ClusterRole cede-admin, and leave out the flag.",
                "--oidc-admin-group does not apply here: the cluster's RBAC decides who administers"
            );
            ensure!(
                group.starts_with(&groups_prefix),
                help = format!("Write {groups_prefix}{group}."),
                "--oidc-admin-group would match nobody: the provider's groups begin with {groups_prefix}"
            );
        }
        let mut naming = Naming::new(move |name, groups| {
            let user = match mode {
                Mode::Kubernetes | Mode::Observe => KubeIdentity::user_from_provider(name, groups)?,
                Mode::Machine => User {
                    name,
                    groups,
                    ..User::default()
                },
            };
            Ok(match &administrators {
                Some(group) => cede_local::promoted_by(group, user),
                None => user,
            })
        });
        naming.username_claim.clone_from(&self.oidc_username_claim);
        naming.username_prefix = prefix(self.oidc_username_prefix.as_deref(), for_names);
        naming.groups_claim.clone_from(&self.oidc_groups_claim);
        naming.groups_prefix = groups_prefix;
        Ok(naming)
    }
}

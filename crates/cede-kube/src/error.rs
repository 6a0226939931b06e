//! What keeps cede from installing or serving, and the fix for each.

use std::io;
use std::net::SocketAddr;

use crate::api::Failure;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read a kubeconfig")]
    NoKubeconfig(#[source] Cause),
    #[error("cannot reach the cluster at {url}: {why}")]
    NoCluster { url: String, why: String },
    #[error("cede is not installed in this cluster: it has no {missing}")]
    NotInstalled { missing: String },
    #[error("the cluster refused to {what}: {message}")]
    Refused {
        what: String,
        code: u16,
        message: String,
    },
    #[error("cannot {what}: {why}")]
    Request { what: String, why: String },
    #[error("cannot listen on {address}, given by {flag}")]
    Listen {
        flag: &'static str,
        address: SocketAddr,
        source: io::Error,
    },
    #[error("cannot serve the webhook")]
    Serve(#[source] io::Error),
    #[error("--webhook-url {url} {fault}")]
    WebhookUrl { url: String, fault: &'static str },
    #[error("cannot make the webhook's certificate")]
    Certificate(#[source] Cause),
    #[error("cede is installed in this cluster, but no server answers")]
    NotServing,
    #[error("cede is still scheduling this cluster, and would undo the removal")]
    StillServing,
    #[error("the API server does not reach cede's webhook at {url}: {why}")]
    WebhookUnreachable { url: String, why: String },
}

impl Error {
    /// `what` continues "cannot …", such as `list pods`.
    pub(crate) fn request(what: impl Into<String>, failure: impl Into<Failure>) -> Self {
        match failure.into() {
            Failure::Refused { code, message } => Self::Refused {
                what: what.into(),
                code,
                message,
            },
            Failure::Unanswered(why) => Self::Request {
                what: what.into(),
                why,
            },
        }
    }

    /// What the administrator can do about it.
    pub fn fix(&self) -> String {
        match self {
            Self::NoKubeconfig(_) => "Set KUBECONFIG to the cluster's kubeconfig, or put it in ~/.kube/config.".into(),
            Self::NoCluster { .. } | Self::Request { .. } => {
                "Check that `kubectl version` reaches the cluster with the same kubeconfig.".into()
            }
            Self::NotInstalled { .. } => "Run `cede install` first.".into(),
            Self::Refused { code: 401, .. } => "Renew the credentials in the kubeconfig.".into(),
            Self::Refused { code: 403, .. } => {
                "Run `cede install` as a cluster administrator, and `cede serve` as a user bound to ClusterRole \
                 cede-scheduler."
                    .into()
            }
            Self::Refused { .. } => "Correct or delete the object named, and run the command again.".into(),
            Self::Listen { flag, .. } => format!("Stop what is using that port, or give {flag} another address."),
            Self::Serve(_) => "Check the limit on open files.".into(),
            Self::WebhookUrl { .. } => {
                "Give the address at which the API server reaches --webhook-listen, such as https://127.0.0.1:8443."
                    .into()
            }
            Self::Certificate(_) => "Delete the Secret cede-authority, and start every replica again.".into(),
            Self::StillServing => "Stop every `cede serve` first, or run `helm uninstall`.".into(),
            Self::NotServing => "Start `cede serve --kubernetes`. `cede doctor` checks the installation.".into(),
            Self::WebhookUnreachable { .. } => {
                "Check that --webhook-url leads from the API server to --webhook-listen.".into()
            }
        }
    }
}

/// The innermost error, since the layers above it name only parts of the HTTP client.
pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

//! Reaching the cluster of the current kubeconfig.

use std::time::Duration;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::api::{Api, PostParams};
use kube::{Client, Config};

use crate::api::Api as Requests;
use crate::error::{Error, root_cause};

const FIRST_ANSWER: Duration = Duration::from_secs(15);

/// A cluster that has answered.
#[derive(Clone)]
pub struct Connection {
    pub(crate) api: Requests,
    pub url: String,
    /// Who the cluster takes cede to be.
    pub user: String,
}

impl Connection {
    /// Uses `KUBECONFIG`, then `~/.kube/config`, then the service account of the pod that cede runs
    /// in.
    pub async fn open() -> Result<Self, Error> {
        let mut config = configuration().await?;
        // A refused eviction is a 429 too, and a write that is sent again late may no longer be
        // wanted.
        config.default_retry = false;
        let url = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        let client = Client::try_from(config).map_err(|error| Error::NoKubeconfig(error.into()))?;
        let reviews = Api::<SelfSubjectReview>::all(client.clone());
        let (params, question) = (PostParams::default(), SelfSubjectReview::default());
        let review =
            match tokio::time::timeout(FIRST_ANSWER, reviews.create(&params, &question)).await {
                Ok(Ok(review)) => review,
                Ok(Err(error @ kube::Error::Api(_))) => {
                    return Err(Error::request("sign cede in", error));
                }
                Ok(Err(error)) => {
                    return Err(Error::NoCluster {
                        url,
                        why: root_cause(&error),
                    });
                }
                Err(_) => {
                    return Err(Error::NoCluster {
                        url,
                        why: format!("no answer in {FIRST_ANSWER:?}"),
                    });
                }
            };
        let user = review
            .status
            .and_then(|status| status.user_info?.username)
            .unwrap_or_default();
        Ok(Self {
            api: Requests::new(client),
            url,
            user,
        })
    }

    /// Reads cede's API through its webhook, as the kubeconfig's user. Returns the status and the
    /// body.
    pub async fn inquire(&self, path: &str) -> Result<(u16, String), Error> {
        let (kind, api) = (crate::kinds::Kind::own("Inquiry"), self.api.dry_run(true));
        let inquiry = serde_json::json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": "inquiry"}, "spec": {"path": path}});
        let answered = api
            .create(&kind.path("", ""), &inquiry)
            .await
            .map_err(|failure| match failure.code() {
                404 => Error::NotInstalled {
                    missing: "CustomResourceDefinition inquiries.cede.dev".into(),
                },
                500 => Error::NotServing,
                _ => Error::request("ask cede", failure),
            })?;
        let status = answered["answer"]["status"]
            .as_u64()
            .and_then(|status| status.try_into().ok())
            .ok_or(Error::NotServing)?;
        Ok((
            status,
            crate::json::text(&answered["answer"]["body"]).into(),
        ))
    }
}

pub(crate) async fn configuration() -> Result<Config, Error> {
    match Config::from_kubeconfig(&kube::config::KubeConfigOptions::default()).await {
        Ok(config) => Ok(config),
        // A kubeconfig that was named and is broken must not send cede to some other cluster.
        Err(error) if std::env::var_os("KUBECONFIG").is_some() => {
            Err(Error::NoKubeconfig(error.into()))
        }
        Err(error) => Config::incluster().map_err(|_| Error::NoKubeconfig(error.into())),
    }
}

//! The Secret that holds the notifications' destinations and users' choices.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use cede_runtime::{Contents, StoreError, Vault};
use futures::future::BoxFuture;
use serde_json::{Value, json};

use crate::Connection;
use crate::api::{Api, Failure};
use crate::json::text;
use crate::kinds::Kind;

pub(crate) const NOTIFICATIONS: &str = "cede-notifications";
const KEY: &str = "notifications.json";

#[non_exhaustive]
pub struct KubeVault {
    api: Api,
    namespace: String,
}

impl KubeVault {
    pub fn new(connection: &Connection, namespace: &str) -> Self {
        Self {
            api: connection.api.clone(),
            namespace: namespace.into(),
        }
    }

    fn path(&self, name: &str) -> String {
        Kind::of("v1", "Secret").path(&self.namespace, name)
    }

    async fn find(&self) -> Result<Option<Value>, StoreError> {
        let found = self.api.find(&self.path(NOTIFICATIONS)).await;
        found.map_err(|failure| self.fault(&failure))
    }

    /// A refusal is given by its code alone, since an admission webhook's words may quote the
    /// object.
    fn fault(&self, failure: &Failure) -> StoreError {
        let name = format!("Secret {}/{NOTIFICATIONS}", self.namespace);
        match failure.code() {
            409 => StoreError::Conflict(format!("{name} has changed; try again")),
            403 => StoreError::Unavailable(format!(
                "cede may not keep {name}; run `helm upgrade` to bring its Role up to date"
            )),
            0 => StoreError::Unavailable(format!("the cluster does not answer for {name}")),
            code => StoreError::Unavailable(format!("the cluster answers {code} for {name}")),
        }
    }
}

impl Vault for KubeVault {
    fn read(&self) -> BoxFuture<'_, Result<Option<Contents>, StoreError>> {
        Box::pin(async move {
            Ok(self.find().await?.map(|secret| {
                let bytes = STANDARD.decode(text(&secret["data"][KEY]));
                let contents = String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned();
                Contents::new(
                    contents,
                    text(&secret["metadata"]["resourceVersion"]).into(),
                )
            }))
        })
    }

    fn write(
        &self,
        contents: String,
        version: Option<String>,
    ) -> BoxFuture<'_, Result<(), StoreError>> {
        Box::pin(async move {
            let ours = json!({
                "apiVersion": "v1", "kind": "Secret",
                "metadata": {"name": NOTIFICATIONS, "resourceVersion": version},
                "data": {KEY: STANDARD.encode(contents)},
            });
            // Labels and annotations that others have added are kept.
            let mut secret = self.find().await?.unwrap_or_default();
            json_patch::merge(&mut secret, &ours);
            let written = match version {
                Some(_) => self.api.replace(&self.path(NOTIFICATIONS), &secret).await,
                None => self.api.create(&self.path(""), &ours).await,
            };
            written.map(drop).map_err(|failure| self.fault(&failure))
        })
    }
}

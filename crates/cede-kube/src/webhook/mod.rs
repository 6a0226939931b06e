//! The admission webhook. Every replica serves it, and the leader keeps it registered.

mod certificate;
mod configuration;
mod endings;
mod evictions;
mod gangs;
mod grace;
mod lineage;
mod pods;
mod registration;
mod rejections;
mod review;
mod sigterm;
mod stamps;
mod submitters;
mod suspenders;
mod workloads;

use std::net::{SocketAddr, TcpListener};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum_server::accept::NoDelayAcceptor;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use cede_api::{SettingsSpecV2, WorkloadKind};
use cede_engine::Settings;
use cede_runtime::{Handle, User};
use futures::StreamExt;
use futures::future::BoxFuture;
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::Value;
use tokio::sync::watch;
use tokio::task::JoinSet;

pub(crate) use self::certificate::AUTHORITY;
use self::certificate::Authority;
pub(crate) use self::pods::TOKEN_AUDIENCE;
pub use self::registration::WebhookUrl;
pub(crate) use self::registration::{probe, registration_paths};
use self::review::{Refusal, Request};
pub(crate) use self::stamps::parts as template_parts;
use crate::api::Api;
use crate::{Connection, Error, KubeIdentity, Term};

const RENEW_EVERY: Duration = Duration::from_secs(24 * 3600);

/// Answers the `spec` of an Inquiry for a user.
pub type Inquirer = Box<dyn Fn(User, Value) -> BoxFuture<'static, Value> + Send + Sync>;

pub struct Setup {
    pub listen: SocketAddr,
    pub url: WebhookUrl,
    /// Where pods reach cede's API.
    pub advertised_url: String,
    pub native_priority: i32,
    pub runtime: Handle,
    pub identity: Arc<KubeIdentity>,
    pub inquirer: Inquirer,
}

struct Judge {
    api: Api,
    /// Who cede signs in as.
    user: String,
    advertised_url: String,
    native_priority: i32,
    runtime: Handle,
    identity: Arc<KubeIdentity>,
    inquirer: Inquirer,
    settings: watch::Receiver<Arc<Rules>>,
}

/// The part of the Settings that bears on admission.
#[derive(PartialEq)]
struct Rules {
    kinds: Vec<WorkloadKind>,
    settings: Settings,
}

impl From<SettingsSpecV2> for Rules {
    fn from(spec: SettingsSpecV2) -> Self {
        Self {
            kinds: spec.kinds(),
            settings: spec.to_settings().unwrap_or_default(),
        }
    }
}

impl Judge {
    fn rules(&self) -> Arc<Rules> {
        self.settings.borrow().clone()
    }

    fn is_own(&self, request: &Request) -> bool {
        request.user().name == self.user
            && [crate::api::FIELD_MANAGER, crate::store::API_MANAGER].contains(&request.manager())
    }

    async fn is_trusted(&self, request: &Request) -> Result<bool, Refusal> {
        Ok(self.identity.is_trusted(&request.user()).await?)
    }
}

/// What the replicas of one installation share.
pub struct Keys(Authority);

impl Keys {
    pub async fn obtain(connection: &Connection, namespace: &str) -> Result<Self, Error> {
        Authority::obtain(&connection.api, namespace)
            .await
            .map(Self)
    }

    /// The secret by which one of cede's replicas knows another.
    pub fn peer_secret(&self) -> String {
        self.0.secret("peer")
    }
}

/// Served until it is dropped. The registration stays, so that nothing runs past cede while it is
/// down.
pub struct Webhook {
    api: Api,
    registration: registration::Registration,
    settings: watch::Receiver<Arc<Rules>>,
    handle: axum_server::Handle<SocketAddr>,
    _tasks: JoinSet<()>,
}

impl Webhook {
    pub async fn start(
        connection: &Connection,
        Keys(authority): Keys,
        setup: Setup,
    ) -> Result<Self, Error> {
        let Setup {
            listen,
            url,
            advertised_url,
            native_priority,
            runtime,
            identity,
            inquirer,
        } = setup;
        let (api, user) = (connection.api.clone(), connection.user.clone());
        let bound = async { tokio::net::TcpListener::bind(listen).await?.into_std() };
        let listener: TcpListener = bound.await.map_err(|source| Error::Listen {
            flag: "--webhook-listen",
            address: listen,
            source,
        })?;
        let first = crate::store::settings(&api)
            .await
            .map_err(|failure| Error::request("read the Settings", failure))?;
        let (sender, settings) = watch::channel(Arc::new(first.into()));
        let judge = Judge {
            api: api.clone(),
            user: user.clone(),
            advertised_url,
            native_priority,
            runtime,
            identity,
            inquirer,
            settings: settings.clone(),
        };

        let (certificate, key) = authority.issue(&url.host, jiff::Timestamp::now())?;
        let tls = RustlsConfig::from_pem(certificate.into(), key.into())
            .await
            .map_err(|error| Error::Certificate(error.into()))?;
        let handle = axum_server::Handle::new();
        let acceptor = RustlsAcceptor::new(tls.clone()).acceptor(NoDelayAcceptor::new());
        let server = axum_server::from_tcp(listener)
            .map_err(Error::Serve)?
            .acceptor(acceptor)
            .handle(handle.clone());
        let routes = review::routes(Arc::new(judge), &authority.secret("webhook"));
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            if let Err(error) = server.serve(routes.into_make_service()).await {
                tracing::error!(%error, "the webhook has stopped");
            }
        });
        tasks.spawn(renew(tls, authority.clone(), url.host.clone()));
        tasks.spawn(follow_settings(api.clone(), sender));
        Ok(Self {
            api,
            registration: registration::Registration {
                url,
                authority,
                user,
            },
            settings,
            handle,
            _tasks: tasks,
        })
    }

    /// Returns once the API server is known to call the webhook.
    pub async fn register(&mut self) -> Result<(), Error> {
        let rules = self.settings.borrow_and_update().clone();
        self.registration.establish(&self.api, &rules.kinds).await
    }

    /// Registers again whenever the Settings describe other kinds. It never returns.
    pub async fn keep_registered(&mut self, term: &Term) {
        while self.settings.changed().await.is_ok() {
            let rules = self.settings.borrow_and_update().clone();
            while let Err(error) = self
                .registration
                .apply(&self.api.during(term.clone()), &rules.kinds)
                .await
            {
                tracing::warn!(%error, "trying again");
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        }
        std::future::pending().await
    }

    /// Answers the requests that it has.
    pub async fn stop(self) {
        self.handle.graceful_shutdown(Some(Duration::from_secs(1)));
        for _ in (0..100).take_while(|_| self.handle.connection_count() > 0) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}

async fn renew(tls: RustlsConfig, authority: Authority, host: String) {
    loop {
        tokio::time::sleep(RENEW_EVERY).await;
        let renewed = match authority.issue(&host, jiff::Timestamp::now()) {
            Ok((certificate, key)) => tls
                .reload_from_pem(certificate.into(), key.into())
                .await
                .map_err(|error| error.to_string()),
            Err(error) => Err(error.to_string()),
        };
        renewed.unwrap_or_else(|error| {
            tracing::error!(
                error,
                "cannot renew the webhook's certificate; trying again tomorrow"
            )
        });
    }
}

async fn follow_settings(api: Api, sender: watch::Sender<Arc<Rules>>) {
    let objects = kube::Api::<kube::api::DynamicObject>::all_with(
        api.client.clone(),
        &crate::kinds::Kind::own("Settings").resource(),
    );
    let mut events = pin!(watcher(objects, watcher::Config::default()).default_backoff());
    while events.next().await.is_some() {
        if let Ok(rules) = crate::store::settings(&api).await.map(Rules::from) {
            sender.send_if_modified(|known| {
                **known != rules && {
                    *known = Arc::new(rules);
                    true
                }
            });
        }
    }
}

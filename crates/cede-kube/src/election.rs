//! One replica leads, by compare-and-swap on a Lease.
//!
//! No clock is compared with another. A leader stops writing [`TERM`] after it last began a renewal
//! that succeeded, and another replica takes over only once it has seen the Lease unchanged for
//! [`TAKE_OVER_AFTER`].

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tokio::sync::watch;

use crate::Connection;
use crate::api::{Api, Failure};
use crate::json::{annotation, text};
use crate::kinds::Kind;

pub(crate) const LEASE: &str = "cede";
/// On the Lease: where the leader's API is, for the other replicas.
const URL: &str = "cede.dev/leader-url";
const RENEW_EVERY: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const TERM: Duration = Duration::from_secs(9);
const TAKE_OVER_AFTER: Duration = Duration::from_secs(12);

/// The right to write, until an instant that each renewal moves. Once it has lapsed it stays so.
#[derive(Clone, Debug)]
pub struct Term(Arc<Mutex<Instant>>);

impl Term {
    fn until(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, until: Instant) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = until;
    }

    pub fn holds(&self) -> bool {
        Instant::now() < self.until()
    }
}

pub struct Election {
    api: Api,
    namespace: String,
    identity: String,
    url: String,
    lease: Value,
    leader: watch::Sender<Option<String>>,
}

impl Election {
    /// No two running processes may share an `identity`. One that comes back with it leads again at
    /// once.
    pub fn new(connection: &Connection, namespace: &str, identity: String, url: String) -> Self {
        let (api, namespace) = (connection.api.clone(), namespace.into());
        Self {
            api,
            namespace,
            identity,
            url,
            lease: Value::Null,
            leader: watch::Sender::new(None),
        }
    }

    /// Where another replica serves the API as the leader, while one does.
    pub fn other_leader(&self) -> watch::Receiver<Option<String>> {
        self.leader.subscribe()
    }

    fn path(&self, name: &str) -> String {
        Kind::of("coordination.k8s.io/v1", "Lease").path(&self.namespace, name)
    }

    /// Waits until this replica leads.
    pub async fn win(&mut self) -> Term {
        let (mut unchanged_since, mut last_fault) = (Instant::now(), None);
        loop {
            let began = Instant::now();
            match self.contend(&mut unchanged_since).await {
                Ok(true) => {
                    self.leader.send_replace(None);
                    return Term(Arc::new(Mutex::new(began + TERM)));
                }
                Err(failure)
                    if failure.code() != 409
                        && last_fault.replace(failure.code()) != Some(failure.code()) =>
                {
                    tracing::warn!(%failure, namespace = self.namespace, "cannot take part in the election; trying again");
                }
                _ => {}
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    async fn contend(&mut self, unchanged_since: &mut Instant) -> Result<bool, Failure> {
        let lease = self.api.find(&self.path(LEASE)).await?.unwrap_or_default();
        if lease["metadata"]["resourceVersion"] != self.lease["metadata"]["resourceVersion"] {
            *unchanged_since = Instant::now();
        }
        self.lease = lease;
        let holder = text(&self.lease["spec"]["holderIdentity"]);
        if holder.is_empty()
            || holder == self.identity
            || unchanged_since.elapsed() >= TAKE_OVER_AFTER
        {
            return self.write(true).await.map(|()| true);
        }
        let url = text(annotation(&self.lease, URL));
        self.leader
            .send_replace((url != self.url).then(|| url.to_owned()));
        Ok(false)
    }

    async fn write(&mut self, holds: bool) -> Result<(), Failure> {
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": LEASE, "resourceVersion": self.lease["metadata"]["resourceVersion"], "annotations": {URL: self.url}},
            "spec": {
                "holderIdentity": if holds { &self.identity } else { "" },
                "leaseDurationSeconds": TAKE_OVER_AFTER.as_secs(),
                "renewTime": format!("{:.6}", jiff::Timestamp::now()),
            },
        });
        self.lease = if self.lease.is_null() {
            self.api.create(&self.path(""), &lease).await?
        } else {
            self.api.replace(&self.path(LEASE), &lease).await?
        };
        Ok(())
    }

    /// Renews the term, and returns once it has ended.
    pub async fn keep(&mut self, term: &Term) {
        let mut pause = RENEW_EVERY;
        let _ = loop {
            let renewing = async {
                tokio::time::sleep(pause).await;
                let began = Instant::now();
                (
                    began,
                    if term.holds() {
                        self.renew().await
                    } else {
                        Ok(false)
                    },
                )
            };
            match tokio::time::timeout_at(term.until().into(), renewing).await {
                Ok((began, Ok(true))) if term.holds() => {
                    term.set(began + TERM);
                    pause = RENEW_EVERY;
                }
                Ok((_, Err(_))) => pause = LOOK_EVERY,
                ended => break ended,
            }
        };
        term.set(Instant::now());
    }

    /// Returns whether the Lease is still this replica's.
    async fn renew(&mut self) -> Result<bool, Failure> {
        match self.write(true).await {
            Err(failure) if matches!(failure.code(), 404 | 409) => {
                // An earlier renewal may have been stored although its answer was lost.
                self.lease = self.api.find(&self.path(LEASE)).await?.unwrap_or_default();
                if self.lease["spec"]["holderIdentity"] == self.identity.as_str() {
                    Err(failure)
                } else {
                    Ok(false)
                }
            }
            renewed => renewed.map(|()| true),
        }
    }

    /// Lets another replica lead at once.
    pub async fn resign(&mut self, term: &Term) {
        let held = term.holds();
        term.set(Instant::now());
        if held
            && !matches!(
                tokio::time::timeout(RENEW_EVERY, self.write(false)).await,
                Ok(Ok(()))
            )
        {
            tracing::warn!("cannot give up the Lease; another replica leads once it has run out");
        }
    }
}

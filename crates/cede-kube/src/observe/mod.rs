//! `--observe`: what cede would do with a cluster that it only reads.
//!
//! The engine runs as it does for real, but over a *shadow* of the cluster. Nodes, arrivals and
//! endings are the real ones. Where a workload's pods are is the shadow's own, and follows from the
//! engine's decisions alone.

mod activity;
mod driver;
mod journal;
mod owners;
mod policy;
mod rights;
mod saves;
mod shadow;
mod store;

use std::sync::Arc;

use cede_engine::Event;
use cede_runtime::{Handle, StoreV2};
use tokio::sync::{mpsc, watch};

pub use self::driver::ShadowDriver;
pub use self::policy::Policy;
pub use self::rights::{ObserveError, cluster_role, connect};
pub use self::store::REFUSAL;
use crate::{Connection, Index};

const WAITING_READINGS: usize = 64;

/// What the rest of the process sees of an observation. Cheap to clone.
#[derive(Clone)]
pub struct Observation {
    index: Index,
    readings: mpsc::Sender<Vec<Event>>,
    unseen: watch::Receiver<Vec<String>>,
}

impl Observation {
    /// Begins to read the cluster. The driver is for the runtime that `runtime` belongs to.
    pub async fn begin(
        connection: &Connection,
        policy: Policy,
        runtime: Handle,
    ) -> Result<(Self, ShadowDriver), ObserveError> {
        if !policy.is_from_files() {
            rights::check_projects(connection).await?;
        }
        let index = Index::default();
        let (readings, inbox) = mpsc::channel(WAITING_READINGS);
        let (outbox, unseen) = watch::channel(Vec::new());
        let driver = ShadowDriver::new(connection, policy, index.clone(), runtime, inbox, outbox);
        Ok((
            Self {
                index,
                readings,
                unseen,
            },
            driver,
        ))
    }

    /// The real cluster, which is what exporters tell of.
    pub const fn index(&self) -> &Index {
        &self.index
    }

    /// The Projects, Tenants, Reservations and Settings in force. It refuses every change.
    pub fn store(&self) -> Arc<dyn StoreV2> {
        Arc::new(store::ReadOnlyStore(self.index.clone()))
    }

    /// What bears on decisions and cannot be seen, a sentence each.
    pub fn unseen(&self) -> watch::Receiver<Vec<String>> {
        self.unseen.clone()
    }

    /// Hands the driver telemetry's events about the real cards. Waits while the driver is behind.
    pub async fn feed(&self, events: Vec<Event>) {
        // It fails only once the driver has ended.
        let _ = self.readings.send(events).await;
    }
}

//! Plans for a live cluster that cede is not scheduling.

use std::collections::BTreeMap;

use cede_engine::{Engine, Standing, Time};

use super::outlook::{Outlook, decide};
use crate::translate::Cluster;

/// Follows a live cluster, and plans for it afresh each time it is asked.
#[derive(Default)]
pub struct Observer {
    pub cluster: Cluster,
    /// Knows everything but the workloads.
    engine: Engine,
}

impl Observer {
    /// Pods that wait were made without cede, so they are read as in a dump.
    pub fn new() -> Self {
        Self {
            cluster: Cluster::new(false),
            engine: Engine::default(),
        }
    }

    pub fn plan(&mut self, now: Time) -> Outlook {
        self.cluster.set_time(now);
        // The last plan's starts never happened.
        for id in self.cluster.claimers() {
            self.cluster.note_standing(&id, &Standing::default());
        }
        let changes = self.cluster.take_changes();
        for fact in self.cluster.take_facts() {
            self.engine.observe(now, fact);
        }
        changes
            .events
            .into_iter()
            .chain(changes.later)
            .for_each(|event| self.engine.apply(now, event));
        decide(&self.engine, &mut self.cluster, &BTreeMap::new(), now).0
    }
}

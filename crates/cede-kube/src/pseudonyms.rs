//! Members read their project's Tickets, so a Ticket stores the id of another project's workload or
//! reservation under a pseudonym. Whoever reads every Ticket and Reservation, as cede does when it
//! starts, can tell whom each stands for.
//!
//! A pseudonym is a digest of the id and of its object's identity, which is mostly a uid. It takes no
//! key that could be lost, and nobody can test a guess at the name without reading that object.

use std::collections::BTreeMap;

use cede_engine::{Audience, OTHER, WorkloadId};
use ring::digest::{SHA256, digest};

use crate::json::text;
use crate::translate::Cluster;

const DIGEST_BYTES: usize = 12;

fn pseudonym(id: &WorkloadId, identity: &str) -> WorkloadId {
    let digest = digest(&SHA256, format!("{} {identity}", id.as_str()).as_bytes());
    let bytes = digest.as_ref().iter().take(DIGEST_BYTES);
    let name = String::from_iter(bytes.map(|byte| format!("{byte:02x}")));
    WorkloadId::new(OTHER, OTHER, &name)
}

/// Those who read a workload's Ticket and its Events.
pub fn readers_of(workload: &WorkloadId) -> Audience<'_> {
    Audience::Project(workload.parts().unwrap_or_default().0)
}

/// `id` as the Ticket of `holder` stores it. With no `identity` its object has gone, and it stands
/// for nobody.
pub fn stored_by(holder: &WorkloadId, id: &WorkloadId, identity: Option<&str>) -> WorkloadId {
    match identity {
        _ if readers_of(holder).sees_workload(id) => id.clone(),
        Some(identity) => pseudonym(id, identity),
        None => WorkloadId::hidden(),
    }
}

/// Each reservation's id, as its victims' standings have it, with its identity.
pub fn reservations(cluster: &Cluster) -> impl Iterator<Item = (WorkloadId, &str)> {
    let all = cluster.configuration.reservations.iter();
    all.map(|(name, written)| {
        let id = WorkloadId::new(text(&written.spec["project"]), "reservation", name);
        (id, written.uid.as_str())
    })
}

/// Whom each pseudonym stands for.
pub struct Bearers(BTreeMap<WorkloadId, WorkloadId>);

impl Bearers {
    /// `tickets` are the workloads with the identities that their Tickets store.
    pub fn among<'a>(
        cluster: &'a Cluster,
        tickets: impl Iterator<Item = (WorkloadId, &'a str)>,
    ) -> Self {
        let all = tickets.chain(reservations(cluster));
        Self(
            all.map(|(id, identity)| (pseudonym(&id, identity), id))
                .collect(),
        )
    }

    /// An id that is no pseudonym is itself, as all are in the Tickets of earlier releases.
    pub fn of(&self, stored: &WorkloadId) -> WorkloadId {
        match stored.parts() {
            Some((OTHER, ..)) => self
                .0
                .get(stored)
                .cloned()
                .unwrap_or_else(WorkloadId::hidden),
            _ => stored.clone(),
        }
    }
}

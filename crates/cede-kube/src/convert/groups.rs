//! Which queues become one account, and what that does to their stop policies and weights.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use cede_api::Quantity;
use cede_api::manifest::Document;
use cede_engine::is_gpu;

use super::input::{Input, Object};
use super::namespaces::{self, Users};
use super::notes::Notes;
use super::specs::{ClusterQueue, FairSharing, StopPolicy};

/// ClusterQueues of one cohort with the same namespaces. Only a workload's label told them apart,
/// which cede ignores, so they become one account.
#[derive(Default)]
pub(super) struct Group<'a> {
    pub queues: Vec<&'a Object<'a, ClusterQueue>>,
    pub users: Users<'a>,
}

impl Group<'_> {
    /// Devices of any size.
    fn gpus(&self) -> u64 {
        let groups = self.queues.iter().flat_map(|one| &one.spec.resource_groups);
        let quotas = groups
            .flat_map(|one| &one.flavors)
            .flat_map(|one| &one.resources);
        (quotas.filter(|one| is_gpu(&one.name)))
            .fold(0, |sum, one| sum.saturating_add(one.nominal_quota.units()))
    }
}

pub(super) fn of<'a>(input: &'a Input<'a>, notes: &mut Notes) -> Vec<Group<'a>> {
    let mut groups: BTreeMap<_, Group> = BTreeMap::new();
    for (name, users) in namespaces::of(input, notes) {
        let queue = &input.queues[name];
        let namespaces = Vec::from_iter(users.keys().copied());
        let alone = users.is_empty().then_some(name);
        let key = (&queue.spec.cohort_name, namespaces, alone);
        let group = groups.entry(key).or_default();
        group.queues.push(queue);
        for (namespace, locals) in users {
            group.users.entry(namespace).or_default().extend(locals);
        }
    }
    let mut groups = Vec::from_iter(groups.into_values());
    keep_one_home_each(&mut groups, notes);
    groups
}

/// A project is in one tenant. A namespace keeps the group that it shares with the fewest others,
/// and of those the one with the most GPUs.
fn keep_one_home_each(groups: &mut [Group], notes: &mut Notes) {
    groups.sort_by_cached_key(|group| (group.users.len(), Reverse(group.gpus())));
    let mut homes = BTreeMap::new();
    for group in groups {
        let queue = group.queues[0].document;
        group.users.retain(|namespace, locals| {
            let home = *homes.entry(*namespace).or_insert(queue.name());
            if home != queue.name() {
                let message = format!(
                    "A namespace is one project, so all work in {namespace} counts against what was {home}. To use both quotas, move some to a namespace of its own."
                );
                if locals.is_empty() {
                    notes.add(queue, "spec.namespaceSelector", &message);
                }
                for local in locals {
                    notes.add(local.document, "spec.clusterQueue", &message);
                }
            }
            home == queue.name()
        });
    }
}

/// Whether all the queues that become one account are stopped.
pub(super) fn holds<'a>(
    queues: impl Iterator<Item = (&'a Document, StopPolicy)>,
    notes: &mut Notes,
) -> bool {
    let (running, stopped): (Vec<_>, Vec<_>) = queues.partition(|one| one.1 == StopPolicy::None);
    for (document, policy) in &stopped {
        let message = match policy {
            _ if !running.is_empty() => {
                "It becomes one account with a queue that is not stopped, so its work will run. Hold that work with `cede suspend`."
            }
            StopPolicy::HoldAndDrain => {
                "It becomes limit.workloads: 0, which starts nothing and stops nothing. Stop what runs with `cede suspend --project`, and remove the limit to go on."
            }
            _ => "It becomes limit.workloads: 0. Remove that to let work start.",
        };
        notes.add(document, "spec.stopPolicy", message);
    }
    running.is_empty() && !stopped.is_empty()
}

/// The weight of queues that become one account.
pub(super) fn first_weight<'a>(
    mut shares: impl Iterator<Item = (&'a Document, &'a FairSharing)>,
    notes: &mut Notes,
) -> Option<(&'a Document, &'a Quantity)> {
    let first = shares.find_map(|(document, share)| Some((document, share.stated()?)));
    note_weights(shares, notes);
    first
}

/// For weights that their account does not take.
pub(super) fn note_weights<'a>(
    shares: impl Iterator<Item = (&'a Document, &'a FairSharing)>,
    notes: &mut Notes,
) {
    for (document, _) in shares.filter(|(_, share)| share.stated().is_some()) {
        let message = "An account has one weight, which here is another queue's. To share a project among its users, set its takeTurns.";
        notes.add(document, "spec.fairSharing.weight", message);
    }
}

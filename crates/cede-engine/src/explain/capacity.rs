//! The capacity figures, by node, model and project.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{Capacity, Closure, Dimension, Figures, NodeView, Time, listed};
use crate::state::amounts::{Amount, narrow};

impl Engine {
    /// A card that is known to be bad is not healthy, whether or not its node still advertises it.
    pub(super) fn healthy_on(&self, node: usize) -> Amount {
        let node = &self.nodes[node];
        node.gpus
            .min(node.installed_gpus() - node.bad_cards().len() as Amount)
            .max(0)
    }

    /// Why a node takes no new work just now. Empty for one that is open.
    pub(crate) fn closures_of(&self, node: usize, now: Time) -> Vec<Closure> {
        let mut closures = self.nodes[node].closures.clone();
        if self
            .maintenance_on(node, now)
            .any(|maintenance| maintenance.is_open(now))
        {
            closures.insert(0, Closure::Maintenance);
        }
        closures
    }

    /// Why a node takes no new GPU work, if it takes none.
    pub(super) fn why_set_aside(&self, node: usize, now: Time) -> Option<String> {
        let closures = self.closures_of(node, now);
        let mut causes = Vec::new();
        if !closures.is_empty() {
            causes.push(format!("it is {}", listed(&closures)));
        }
        causes.extend(self.nodes[node].set_aside.clone());
        (!causes.is_empty()).then(|| causes.join("; "))
    }

    /// The GPUs installed in nodes that are closed, for every closure. A node counts only under the
    /// first of its own.
    pub fn closed_gpus(&self, now: Time) -> BTreeMap<Closure, u64> {
        let mut closed: BTreeMap<_, u64> =
            Closure::ALL.iter().map(|closure| (*closure, 0)).collect();
        if !self.nodes.any_closed && self.maintenance.is_empty() {
            return closed;
        }
        for (index, node) in self.nodes.existing() {
            if let Some(closure) = self.closures_of(index, now).first() {
                let gpus = closed.entry(*closure).or_default();
                *gpus = gpus.saturating_add(narrow(node.installed_gpus()));
            }
        }
        closed
    }

    fn figures_of(&self, index: usize, gpus_per_pod: u64, now: Time) -> Figures {
        let node = &self.nodes[index];
        let cells = node
            .cells
            .iter()
            .filter(|(res, _)| self.catalogue.is_gpu(*res));
        let allocated: Amount = cells.map(|(_, cell)| cell.used).sum();
        let (healthy, (reserved, unused)) = (self.healthy_on(index), self.reserved_on(index, None));
        let unused = unused.min(healthy - allocated).max(0);
        let free = if self.closures_of(index, now).is_empty() {
            narrow(healthy - allocated - unused)
        } else {
            0
        };
        let usable = node.set_aside.is_none()
            && !node
                .spec
                .taints
                .iter()
                .any(|taint| taint.key.starts_with("node.kubernetes.io/"));
        Figures {
            installed: narrow(node.installed_gpus()),
            healthy: narrow(healthy),
            allocated: narrow(allocated),
            reserved: narrow(reserved),
            reserved_unused: narrow(unused),
            free,
            deployable: if usable {
                free - free % gpus_per_pod
            } else {
                0
            },
        }
    }

    pub fn capacity(&self, now: Time, gpus_per_pod: u64) -> Capacity {
        let mut capacity = Capacity {
            gpus_per_pod: gpus_per_pod.max(1),
            ..Capacity::default()
        };
        for (index, node) in self
            .nodes
            .existing()
            .filter(|(_, node)| node.installed_gpus() > 0)
        {
            let figures = self.figures_of(index, capacity.gpus_per_pod, now);
            capacity.total += figures;
            *capacity
                .by_model
                .entry(
                    node.spec
                        .gpu_model
                        .clone()
                        .unwrap_or_else(|| "unknown".into()),
                )
                .or_default() += figures;
            let running = node
                .tenants
                .iter()
                .filter(|tenant| self.entries[tenant.work].stay.runs());
            let holders: BTreeMap<_, _> = running
                .map(|one| {
                    (
                        self.works[one.work].id().clone(),
                        narrow(self.entries[one.work].gpus_on(index)),
                    )
                })
                .collect();
            capacity.nodes.push(NodeView {
                name: node.spec.name.clone(),
                model: node.spec.gpu_model.clone(),
                figures,
                holders: holders.into_iter().filter(|(_, gpus)| *gpus > 0).collect(),
                bad_cards: node.bad_cards().into_iter().cloned().collect(),
                set_aside: self.why_set_aside(index, now),
            });
        }
        let (quotas, healthy) = (self.total_quota(), self.healthy_gpus());
        let booked: Vec<_> = self
            .nodes
            .existing()
            .filter(|(_, node)| !node.booked.is_empty())
            .map(|(index, _)| index)
            .collect();
        for (_, account) in self
            .accounts
            .iter()
            .filter(|(_, account)| account.spec.is_some())
        {
            let quota = account.quota[Dimension::Gpus as usize].unwrap_or(0);
            let reserved = booked
                .iter()
                .map(|node| self.reserved_on(*node, Some(&account.name)));
            let (reserved, unused) =
                reserved.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            let used = account.usage(i64::MIN) + account.going;
            let may_take = account.limit[Dimension::Gpus as usize]
                .map_or(u64::MAX, |limit| narrow(limit - used.gpus()));
            let figures = Figures {
                installed: narrow(quota),
                healthy: narrow(if quotas > healthy {
                    quota.saturating_mul(healthy) / quotas
                } else {
                    quota
                }),
                allocated: narrow((account.staying() - account.held + account.going).gpus()),
                reserved: narrow(reserved),
                reserved_unused: narrow(unused),
                free: capacity.total.free.min(may_take),
                deployable: capacity
                    .total
                    .deployable
                    .min(may_take - may_take % capacity.gpus_per_pod),
            };
            capacity.by_project.insert(account.name.clone(), figures);
        }
        capacity
    }
}

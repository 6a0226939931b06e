//! The capacity figures, by node, model and project.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{Capacity, Dimension, Figures, NodeView, Time};
use crate::state::amounts::{Amount, narrow};

impl Engine {
    /// A card that is known to be bad is not healthy, whether or not its node still advertises it.
    pub(super) fn healthy_on(&self, node: usize) -> Amount {
        let node = &self.nodes[node];
        node.gpus.min(node.installed_gpus() - node.bad_cards().len() as Amount).max(0)
    }

    fn figures_of(&self, index: usize, gpus_per_pod: u64) -> Figures {
        let node = &self.nodes[index];
        let cells = node.cells.iter().filter(|(res, _)| self.catalogue.is_gpu(*res));
        let allocated: Amount = cells.map(|(_, cell)| cell.used).sum();
        let (healthy, (reserved, unused)) = (self.healthy_on(index), self.reserved_on(index, None));
        let unused = unused.min(healthy - allocated).max(0);
        let free = narrow(healthy - allocated - unused);
        let usable = node.set_aside.is_none()
            && !node.spec.taints.iter().any(|taint| taint.key.starts_with("node.kubernetes.io/"));
        Figures {
            installed: narrow(node.installed_gpus()),
            healthy: narrow(healthy),
            allocated: narrow(allocated),
            reserved: narrow(reserved),
            reserved_unused: narrow(unused),
            free,
            deployable: if usable { free - free % gpus_per_pod } else { 0 },
        }
    }

    pub fn capacity(&self, _now: Time, gpus_per_pod: u64) -> Capacity {
        let mut capacity = Capacity { gpus_per_pod: gpus_per_pod.max(1), ..Capacity::default() };
        for (index, node) in self.nodes.existing().filter(|(_, node)| node.installed_gpus() > 0) {
            let figures = self.figures_of(index, capacity.gpus_per_pod);
            capacity.total += figures;
            *capacity.by_model.entry(node.spec.gpu_model.clone().unwrap_or_else(|| "unknown".into())).or_default() +=
                figures;
            let running = node.tenants.iter().filter(|tenant| self.entries[tenant.work].stay.runs());
            let holders: BTreeMap<_, _> = running
                .map(|one| (self.works[one.work].id().clone(), narrow(self.entries[one.work].gpus_on(index))))
                .collect();
            capacity.nodes.push(NodeView {
                name: node.spec.name.clone(),
                model: node.spec.gpu_model.clone(),
                figures,
                holders: holders.into_iter().filter(|(_, gpus)| *gpus > 0).collect(),
                bad_cards: node.bad_cards().into_iter().cloned().collect(),
                set_aside: node.set_aside.clone(),
            });
        }
        let (quotas, healthy) = (self.total_quota(), self.healthy_gpus());
        let booked: Vec<_> =
            self.nodes.existing().filter(|(_, node)| !node.booked.is_empty()).map(|(index, _)| index).collect();
        for (_, account) in self.accounts.iter().filter(|(_, account)| account.spec.is_some()) {
            let quota = account.quota[Dimension::Gpus as usize].unwrap_or(0);
            let reserved = booked.iter().map(|node| self.reserved_on(*node, Some(&account.name)));
            let (reserved, unused) = reserved.fold((0, 0), |sum, one| (sum.0 + one.0, sum.1 + one.1));
            let used = account.usage(i64::MIN) + account.going;
            let may_take =
                account.limit[Dimension::Gpus as usize].map_or(u64::MAX, |limit| narrow(limit - used.gpus()));
            let figures = Figures {
                installed: narrow(quota),
                healthy: narrow(if quotas > healthy { quota.saturating_mul(healthy) / quotas } else { quota }),
                allocated: narrow((account.staying() - account.held + account.going).gpus()),
                reserved: narrow(reserved),
                reserved_unused: narrow(unused),
                free: capacity.total.free.min(may_take),
                deployable: capacity.total.deployable.min(may_take - may_take % capacity.gpus_per_pod),
            };
            capacity.by_project.insert(account.name.clone(), figures);
        }
        capacity
    }
}

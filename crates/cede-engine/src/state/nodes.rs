//! Nodes, what is on them, and an index of their free GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use super::amounts::{Amount, Catalogue, Res, Share, times};
use super::forms::SetForm;
use crate::model::{BadCard, Closure, Dimension, Node, Time, gpus_in};

/// One resource of one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub capacity: Amount,
    /// By runs and outside pods.
    pub used: Amount,
    /// The part of `used` that is on its way out, and not overdue.
    pub leaving: Amount,
    /// For those whose room is being freed.
    pub held: Amount,
    /// For the one that has waited too long.
    pub starving: Amount,
    /// What is still taken once every Job has ended.
    pub lasting: Amount,
    /// Installed, and not in `capacity`.
    pub unhealthy: Amount,
}

impl Cell {
    pub const fn free_now(&self) -> Amount {
        self.capacity - self.used - self.held
    }

    pub const fn free_later(&self) -> Amount {
        self.free_now() + self.leaving
    }
}

/// Pods of one set of a workload that runs on a node or holds room there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub work: usize,
    pub set: usize,
    pub pods: u32,
    /// The rest is copied from its entry, so that a survey need not look that up.
    pub account: usize,
    /// [`super::accounts::FIRST`] unless it fills its quota by its priority.
    pub rank: i64,
    pub idle: bool,
    /// Of all these pods, in every GPU resource.
    pub gpus: u64,
}

#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub spec: Node,
    /// False for one that is gone, or only named so far.
    pub exists: bool,
    /// Its place among all nodes by name, so that no choice depends on the order of events.
    pub order: usize,
    pub product: Option<usize>,
    /// Allocatable, of every GPU resource.
    pub gpus: Amount,
    /// These and the tenants are inline, so that a survey reads memory in order.
    pub cells: SmallVec<[(Res, Cell); 4]>,
    /// Bytes on one card.
    pub card_bytes: Vec<(Res, Amount)>,
    pub tenants: SmallVec<[Tenant; 8]>,
    /// Keys of the outside pods on it.
    pub outside: BTreeSet<String>,
    /// Reservations with room here, and how many GPUs.
    pub booked: Vec<(usize, Amount)>,
    /// What telemetry finds.
    pub sensed_bad: Vec<BadCard>,
    /// Until when, and why, its kubelet is not believed.
    pub rejected: Option<(Time, String)>,
    /// Why it takes no new GPU work.
    pub set_aside: Option<String>,
    /// Why its taints keep new work off it. Booked maintenance is not among these.
    pub closures: Vec<Closure>,
}

impl NodeState {
    pub fn cell(&self, res: Res, catalogue: &Catalogue) -> Cell {
        match self.cells.iter().find(|(one, _)| *one == res) {
            Some((_, cell)) => *cell,
            None => Cell {
                capacity: catalogue[res].host_port.into(),
                ..Cell::default()
            },
        }
    }

    /// Each once, the node's own word first.
    pub fn bad_cards(&self) -> Vec<&BadCard> {
        let mut cards: BTreeMap<&str, &BadCard> = BTreeMap::new();
        for card in self.spec.bad_cards.iter().chain(&self.sensed_bad) {
            let known = cards.entry(&card.id).or_insert(card);
            if (card.failed, card.holder.is_some()) > (known.failed, known.holder.is_some()) {
                *known = card;
            }
        }
        cards.into_values().collect()
    }

    /// The GPUs that take new work, and back quotas and reservations.
    pub const fn usable_gpus(&self) -> Amount {
        if self.exists && self.set_aside.is_none() && self.closures.is_empty() {
            self.gpus
        } else {
            0
        }
    }

    pub fn has_unhealthy_cards(&self) -> bool {
        let sound = if self.set_aside.is_none() {
            self.gpus
        } else {
            0
        };
        sound < self.installed_gpus()
    }

    pub fn installed_gpus(&self) -> Amount {
        self.gpus + Amount::from(gpus_in(&self.spec.unhealthy))
    }

    pub fn card(&self, res: Res) -> Amount {
        self.card_bytes
            .iter()
            .find(|(one, _)| *one == res)
            .map_or(0, |(_, bytes)| *bytes)
    }

    /// What these pods count for when they run here.
    pub fn share(&self, set: &SetForm, pods: u32) -> Share {
        let mut share = set.share;
        for (res, bytes) in &self.card_bytes {
            share[Dimension::GpuMemory] += times(set.requested(*res), *bytes);
        }
        share.times(pods.into())
    }

    pub fn allocatable(&self, name: &str) -> Amount {
        self.spec
            .allocatable
            .get(name)
            .copied()
            .map_or(0, Amount::from)
    }
}

/// The nodes that have any of one GPU resource free now.
#[derive(Clone, Debug, Default)]
pub struct FreeGpus {
    /// How many, the node's order, and the node.
    pub nodes: BTreeSet<(Amount, usize, usize)>,
    pub total: Amount,
}

impl FreeGpus {
    fn count(&mut self, key: (Amount, usize, usize), present: bool) {
        if key.0 > 0 && present && self.nodes.insert(key) {
            self.total += key.0;
        } else if key.0 > 0 && !present && self.nodes.remove(&key) {
            self.total -= key.0;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Nodes {
    all: Vec<NodeState>,
    by_name: BTreeMap<String, usize>,
    /// Those that exist, by name.
    pub in_order: Vec<usize>,
    /// Allocatable on all of those.
    pub gpus: Amount,
    /// Whether any of those has closures.
    pub any_closed: bool,
    pub free_gpus: BTreeMap<Res, FreeGpus>,
    /// The bytes on the cards of each GPU resource and product.
    pub card_sizes: BTreeSet<(Res, Option<usize>, Amount)>,
    /// A node has come, gone or changed since the indexes were built.
    pub stale: bool,
}

impl Nodes {
    /// And drops repeats.
    pub fn put_in_order(&self, nodes: &mut Vec<usize>) {
        nodes.sort_unstable_by_key(|node| (self[*node].order, *node));
        nodes.dedup();
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn intern(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            self.all.push(NodeState {
                spec: Node {
                    name: name.into(),
                    ..Node::default()
                },
                ..NodeState::default()
            });
            self.by_name.insert(name.into(), self.all.len() - 1);
            self.all.len() - 1
        })
    }

    /// One more than the highest index.
    pub fn span(&self) -> usize {
        self.all.len()
    }

    pub fn existing(&self) -> impl Iterator<Item = (usize, &NodeState)> {
        self.by_name
            .values()
            .map(|index| (*index, &self.all[*index]))
            .filter(|(_, node)| node.exists)
    }

    pub fn describe(
        &mut self,
        index: usize,
        spec: Node,
        product: Option<usize>,
        catalogue: &mut Catalogue,
    ) {
        self.stale = true;
        for (res, cell) in &mut self.all[index].cells {
            (cell.capacity, cell.unhealthy) = (catalogue[*res].host_port.into(), 0);
        }
        for (res, amount) in catalogue.amounts(&spec.allocatable) {
            self.adjust(index, res, catalogue, |cell| cell.capacity = amount);
        }
        for (res, amount) in catalogue.amounts(&spec.unhealthy) {
            self.adjust(index, res, catalogue, |cell| cell.unhealthy = amount);
        }
        let node = &mut self.all[index];
        node.closures = Closure::shown_by(&spec);
        node.card_bytes = catalogue.amounts(&spec.gpu_memory);
        (node.gpus, node.product, node.spec) = (gpus_in(&spec.allocatable).into(), product, spec);
    }

    pub fn adjust(
        &mut self,
        index: usize,
        res: Res,
        catalogue: &Catalogue,
        change: impl FnOnce(&mut Cell),
    ) {
        let node = &mut self.all[index];
        let at = node
            .cells
            .iter()
            .position(|(one, _)| *one == res)
            .unwrap_or_else(|| {
                node.cells.push((res, node.cell(res, catalogue)));
                node.cells.len() - 1
            });
        let cell = &mut node.cells[at].1;
        let before = cell.free_now();
        change(cell);
        let after = cell.free_now();
        if before != after && !self.stale && node.exists && catalogue.is_gpu(res) {
            let free = self.free_gpus.entry(res).or_default();
            free.count((before, node.order, index), false);
            free.count((after, node.order, index), true);
        }
    }

    pub fn reindex(&mut self, catalogue: &Catalogue) {
        if !std::mem::take(&mut self.stale) {
            return;
        }
        self.in_order = self.existing().map(|(index, _)| index).collect();
        self.gpus = self.existing().map(|(_, node)| node.gpus).sum();
        let any_closed = self.existing().any(|(_, node)| !node.closures.is_empty());
        self.any_closed = any_closed;
        self.free_gpus.clear();
        self.card_sizes.clear();
        for (order, index) in self.in_order.iter().enumerate() {
            let node = &mut self.all[*index];
            node.order = order;
            for (res, cell) in node
                .cells
                .iter()
                .filter(|(res, cell)| catalogue.is_gpu(*res) && cell.capacity > 0)
            {
                self.free_gpus
                    .entry(*res)
                    .or_default()
                    .count((cell.free_now(), order, *index), true);
                self.card_sizes
                    .insert((*res, node.product, node.card(*res)));
            }
        }
    }
}

impl Index<usize> for Nodes {
    type Output = NodeState;
    fn index(&self, index: usize) -> &NodeState {
        &self.all[index]
    }
}

impl IndexMut<usize> for Nodes {
    fn index_mut(&mut self, index: usize) -> &mut NodeState {
        &mut self.all[index]
    }
}

//! Nodes, what is on them, and an index of their free GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use slotmap::SecondaryMap;
use smallvec::SmallVec;

use super::{Borrowings, OutsidePosting, Posting, Rival, Seat, Stay, sign};
use crate::model::{BadCard, Closure, Dimension, Gpus, Node};
use crate::world::*;

/// One resource of one node.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub capacity: Amount,
    /// By runs and outside pods.
    pub used: Amount,
    /// The part of `used` that is on its way out, and not overdue.
    pub leaving: Amount,
    /// For waiters whose room is being freed.
    pub held: Amount,
    /// For the waiter that has waited too long.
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

    pub(super) fn post(&mut self, stay: Stay, amount: Amount, lasts: bool) {
        match stay {
            Stay::Staying | Stay::Stuck | Stay::Leaving => self.used += amount,
            Stay::Freeing => self.held += amount,
            Stay::Starving => self.starving += amount,
        }
        if stay == Stay::Leaving {
            self.leaving += amount;
        }
        if lasts {
            self.lasting += amount;
        }
    }
}

/// Pods of one set of a workload that runs on a node or holds room there.
#[derive(Clone, Debug)]
pub struct Holder {
    pub posting: Arc<Posting>,
    pub set: usize,
    pub pods: u32,
    /// Of every GPU resource.
    gpus: u64,
    pub borrowings: Borrowings,
    /// Copied from the posting, so that a look at a node can pass over most holders without it.
    pub rival: Rival,
}

impl Holder {
    pub fn amount(&self, res: Res) -> Amount {
        self.form.sets[self.set].requested(res) * Amount::from(self.pods)
    }

    pub fn gpus(&self) -> Amount {
        self.gpus.into()
    }
}

impl Deref for Holder {
    type Target = Posting;

    fn deref(&self) -> &Posting {
        &self.posting
    }
}

/// What the rules make of a node's health.
#[derive(Clone, Debug, Default)]
pub struct Condition {
    /// Each once.
    pub bad_cards: Vec<BadCard>,
    /// Why it takes no new GPU work.
    pub set_aside: Option<String>,
    /// Why its taints, or its loss, keep new work off it. Booked maintenance is not among these.
    pub closures: Vec<Closure>,
    /// It has been silent for so long that its work is stopped.
    pub is_lost: bool,
}

#[derive(Clone, Debug, Default)]
pub struct NodeState {
    pub key: NodeKey,
    /// Nodes are always ordered by name, so that no choice depends on the order of events.
    pub name: Arc<str>,
    pub spec: Arc<Node>,
    pub exists: bool,
    pub condition: Condition,
    pub outfit: Option<OutfitKey>,
    /// Allocatable, of every GPU resource.
    pub gpus: Amount,
    unhealthy_gpus: Amount,
    /// What one device counts for, of each GPU resource of which that is not a whole card.
    parts: Vec<(Res, Amount)>,
    pub outside: Vec<Arc<OutsidePosting>>,
    /// Reservations with room here, by their place in [`World::reservations`], and how many GPUs.
    pub booked: Vec<(usize, Amount)>,
    pub(super) cells: SmallVec<[(Res, Cell); 4]>,
    pub(super) holders: SmallVec<[Holder; 8]>,
    card_bytes: Vec<(Res, Amount)>,
}

impl NodeState {
    pub(super) fn cell(&self, res: Res, catalogue: &Catalogue) -> Cell {
        match self.cells.iter().find(|(one, _)| *one == res) {
            Some((_, cell)) => *cell,
            None => Cell {
                capacity: catalogue[res].host_port.into(),
                ..Cell::default()
            },
        }
    }

    fn cell_mut(&mut self, res: Res, catalogue: &Catalogue) -> &mut Cell {
        let known = self.cells.iter().position(|(one, _)| *one == res);
        if known.is_none() {
            self.cells.push((res, self.cell(res, catalogue)));
        }
        let at = known.unwrap_or(self.cells.len() - 1);
        &mut self.cells[at].1
    }

    pub fn resources(&self) -> impl Iterator<Item = Res> {
        self.cells.iter().map(|(res, _)| *res)
    }

    pub fn installed_gpus(&self) -> Amount {
        self.gpus + self.unhealthy_gpus
    }

    pub fn has_only_whole_cards(&self) -> bool {
        self.parts.is_empty()
    }

    /// What one device of a GPU resource counts for.
    pub fn part(&self, res: Res) -> Amount {
        let part = self.parts.iter().find(|(one, _)| *one == res);
        part.map_or(CARD, |(_, gpus)| *gpus)
    }

    /// What the GPUs of these pods count for when they run here.
    pub fn gpus_of(&self, set: &SetForm, pods: u32) -> Amount {
        times(self.weigh(set.devices.iter().copied()), pods.into())
    }

    /// What so many devices of each GPU resource count for together.
    pub fn weigh(&self, devices: impl Iterator<Item = (Res, Amount)>) -> Amount {
        devices
            .map(|(res, count)| times(count, self.part(res)))
            .sum()
    }

    /// The bytes on one card of a GPU resource.
    pub fn card(&self, res: Res) -> Amount {
        let card = self.card_bytes.iter().find(|(one, _)| *one == res);
        card.map_or(0, |(_, bytes)| *bytes)
    }

    /// What these pods count for when they run here.
    pub fn share(&self, set: &SetForm, pods: u32) -> Share {
        let mut share = set.share;
        share[Dimension::Gpus] = self.gpus_of(set, 1);
        for (res, bytes) in &self.card_bytes {
            share[Dimension::GpuMemory] += times(set.requested(*res), *bytes);
        }
        share.times(pods.into())
    }
}

/// The nodes that have any of one GPU resource free now.
#[derive(Clone, Debug, Default)]
pub(super) struct FreeDevices {
    /// With how many each has, the fewest first.
    pub nodes: BTreeSet<(Amount, Arc<str>, NodeKey)>,
    pub total: Amount,
}

/// A GPU resource, an outfit, and the bytes on one such device.
pub type CardSize = (Res, Option<OutfitKey>, Amount);

#[derive(Clone, Debug, Default)]
pub(super) struct Nodes {
    pub all: SecondaryMap<NodeKey, NodeState>,
    pub existing: BTreeMap<Arc<str>, NodeKey>,
    /// Allocatable on all that exist.
    pub gpus: Amount,
    pub free_devices: BTreeMap<Res, FreeDevices>,
    /// What all of those count for.
    pub free_gpus: Amount,
    /// Those that exist and have GPUs.
    pub by_outfit: BTreeMap<OutfitKey, BTreeSet<NodeKey>>,
    pub card_sizes: BTreeMap<CardSize, BTreeSet<NodeKey>>,
    /// Those that exist and are closed, set aside or short of healthy cards.
    pub impaired: BTreeSet<NodeKey>,
    /// Those that exist and have a GPU that no run is staying on, be it held or unhealthy.
    pub unfilled: BTreeMap<Arc<str>, NodeKey>,
    /// For each reservation, whether its window is open.
    pub open: Vec<bool>,
}

impl Nodes {
    /// Returns whether the sizes or the outfits of the cluster's cards have changed.
    pub fn describe(&mut self, world: &World, key: NodeKey, condition: Condition) -> bool {
        let (facts, catalogue) = (&world.nodes[key], &world.catalogue);
        let sizes = Vec::from_iter(self.card_sizes.keys().copied());
        let outfits = Vec::from_iter(self.by_outfit.keys().copied());
        if !self.all.contains_key(key) {
            self.all.insert(key, NodeState::default());
        }
        self.list(key, catalogue, false);
        let (node, spec) = (&mut self.all[key], &facts.spec);
        for (res, cell) in &mut node.cells {
            (cell.capacity, cell.unhealthy) = (catalogue[*res].host_port.into(), 0);
        }
        for (res, amount) in catalogue.amounts(&spec.allocatable) {
            node.cell_mut(res, catalogue).capacity = amount;
        }
        for (res, amount) in catalogue.amounts(&spec.unhealthy) {
            node.cell_mut(res, catalogue).unhealthy = amount;
        }
        let parts = facts
            .parts
            .iter()
            .filter(|(_, part)| part.share != Gpus::ONE);
        let parts =
            parts.filter_map(|(name, part)| Some((catalogue.find(name)?, part.share.into())));
        (node.outfit, node.parts) = (facts.outfit, parts.collect());
        node.card_bytes = catalogue.amounts(&spec.gpu_memory);
        [node.gpus, node.unhealthy_gpus] = [&spec.allocatable, &spec.unhealthy].map(|all| {
            let amounts = catalogue.amounts(all).into_iter();
            node.weigh(amounts.filter(|(res, _)| catalogue.is_gpu(*res)))
        });
        (node.key, node.name, node.spec) = (key, spec.name.as_str().into(), spec.clone());
        (node.exists, node.condition) = (facts.exists, condition);
        self.list(key, catalogue, true);
        !(self.card_sizes.keys().eq(&sizes) && self.by_outfit.keys().eq(&outfits))
    }

    /// Puts a node in the indexes, or takes it out.
    fn list(&mut self, key: NodeKey, catalogue: &Catalogue, adds: bool) {
        self.list_free_gpus(key, catalogue, adds);
        let node = &self.all[key];
        if !node.exists {
            return;
        }
        if adds {
            self.existing.insert(node.name.clone(), key);
        } else {
            self.existing.remove(&node.name);
        }
        self.gpus += sign(adds) * node.gpus;
        let condition = &node.condition;
        let is_whole = condition.set_aside.is_none() && node.gpus == node.installed_gpus();
        let is_impaired = !is_whole || !condition.closures.is_empty();
        mark(&mut self.impaired, key, adds && is_impaired);
        if let Some(outfit) = node.outfit.filter(|_| node.installed_gpus() > 0) {
            mark_in(&mut self.by_outfit, outfit, key, adds);
        }
        for (res, cell) in &node.cells {
            if catalogue.is_gpu(*res) && cell.capacity > 0 {
                let size = (*res, node.outfit, node.card(*res));
                mark_in(&mut self.card_sizes, size, key, adds);
            }
        }
    }

    fn list_free_gpus(&mut self, key: NodeKey, catalogue: &Catalogue, adds: bool) {
        let node = &self.all[key];
        if !node.exists {
            return;
        }
        for (res, cell) in node.cells.iter().filter(|(res, _)| catalogue.is_gpu(*res)) {
            match (cell.free_later() + cell.held + cell.unhealthy > 0, adds) {
                (true, true) => self.unfilled.insert(node.name.clone(), key),
                (true, false) => self.unfilled.remove(&node.name),
                (false, _) => None,
            };
            if cell.free_now() > 0 {
                let free = self.free_devices.entry(*res).or_default();
                let entry = (cell.free_now(), node.name.clone(), key);
                mark(&mut free.nodes, entry, adds);
                free.total += sign(adds) * cell.free_now();
                self.free_gpus += sign(adds) * times(cell.free_now(), node.part(*res));
            }
        }
    }

    /// Changes the cell of each resource that a pod requests, by how much it requests.
    fn adjust(
        &mut self,
        catalogue: &Catalogue,
        key: NodeKey,
        pod: &SetForm,
        change: impl Fn(&mut Cell, Amount),
    ) {
        self.list_free_gpus(key, catalogue, false);
        for (res, each) in &pod.requests {
            change(self.all[key].cell_mut(*res, catalogue), *each);
        }
        self.list_free_gpus(key, catalogue, true);
    }

    pub fn post(
        &mut self,
        catalogue: &Catalogue,
        of: &Arc<Posting>,
        seat: Seat,
        borrowings: Borrowings,
        adds: bool,
    ) {
        let Seat { set, node, pods } = seat;
        let count = sign(adds) * Amount::from(pods);
        let change = |cell: &mut Cell, each| cell.post(of.stay, each * count, of.lasts());
        self.adjust(catalogue, node, &of.form.sets[set], change);
        let gpus = narrow(self.all[node].gpus_of(&of.form.sets[set], pods));
        let holders = &mut self.all[node].holders;
        if adds {
            holders.push(Holder {
                posting: of.clone(),
                set,
                pods,
                gpus,
                borrowings,
                rival: of.rival(),
            });
        } else {
            holders.retain(|holder| holder.work != of.work);
        }
    }

    pub fn renew_holder(&mut self, node: NodeKey, posting: &Arc<Posting>) {
        let holders = self.all[node].holders.iter_mut();
        let is_its = |one: &&mut Holder| (one.work, one.stay) == (posting.work, posting.stay);
        for holder in holders.filter(is_its) {
            (holder.posting, holder.rival) = (posting.clone(), posting.rival());
        }
    }

    pub fn post_outside(
        &mut self,
        catalogue: &Catalogue,
        posting: &Arc<OutsidePosting>,
        adds: bool,
    ) {
        let (of, stay) = (&posting.of, posting.stay);
        let change = |cell: &mut Cell, each| cell.post(stay, each * sign(adds), stay.fills_quota());
        self.adjust(catalogue, of.node, &of.set, change);
        let outside = &mut self.all[of.node].outside;
        if adds {
            outside.push(posting.clone());
        } else {
            outside.retain(|other| !Arc::ptr_eq(other, posting));
        }
    }
}

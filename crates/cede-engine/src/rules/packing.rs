//! Which of the nodes with room comes first.

use super::room::{Horizon, Outlook, Waiter};
use super::{holds, reservations};
use crate::ledger::{Holder, NodeState, View};
use crate::model::Dimension;
use crate::world::{Amount, CARD, Res, SetForm, cards_for, times};

/// Lower is better, and earlier fields matter more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fitness<'a> {
    reservation: reservations::Preference,
    /// Room that a starving waiter holds.
    held: bool,
    /// Free GPUs that a pod without any would leave with too little CPU or memory.
    stranded: Amount,
    /// Replicas of the same service.
    siblings: usize,
    /// What is left beside the pod, so that whole nodes stay free.
    slack: Amount,
    name: &'a str,
}

pub fn fitness<'a>(
    waiter: &Waiter,
    set: &SetForm,
    node: &'a NodeState,
    outlook: &Outlook,
) -> Fitness<'a> {
    let (view, name) = (waiter.view, &*node.name);
    if outlook.horizon == Horizon::JobsEnded {
        let slack = still_to_drain(view, set, node);
        return Fitness {
            slack,
            name,
            ..Fitness::default()
        };
    }
    let service = waiter.work.service().map(|service| &service.id);
    let is_sibling = |one: &&Holder| service.is_some() && one.service.as_ref() == service;
    let (stranded, slack) = match set.gpu {
        Some((res, _)) => (0, waiter.free(node, res, outlook)),
        None => (stranded(view, set, node), node.gpus),
    };
    let mut requests = set.requests.iter();
    let is_held = requests.any(|(res, _)| view.cell(node, *res).starving > 0);
    Fitness {
        reservation: reservations::preference(waiter, node),
        held: is_held && holds::starving_holder(view).is_some_and(|one| one.key != waiter.work.key),
        stranded,
        siblings: view.holders(node).filter(is_sibling).count(),
        slack,
        name,
    }
}

pub fn free_gpus_on(view: &View, node: &NodeState) -> Amount {
    let gpus = node.resources().filter(|res| view.catalogue.is_gpu(*res));
    node.weigh(gpus.map(|res| (res, view.cell(node, res).free_now().max(0))))
}

/// How much of the pod's GPUs, or else of its scarcest resource, is in use on the node, in
/// thousandths.
fn still_to_drain(view: &View, set: &SetForm, node: &NodeState) -> Amount {
    let in_use = |(res, _): &(Res, Amount)| {
        let cell = view.cell(node, *res);
        (cell.capacity - cell.free_later()) * 1000 / cell.capacity.max(1)
    };
    let of_any = || set.requests.iter().map(in_use).max().unwrap_or(0);
    set.gpu.as_ref().map_or_else(of_any, in_use)
}

/// The free cards that would be left without their share of CPU or memory, were the pod placed here.
fn stranded(view: &View, set: &SetForm, node: &NodeState) -> Amount {
    let served = |res: Res| {
        let dimension = view.catalogue[res].dimension;
        let dimension = dimension.filter(|one| *one != Dimension::Gpus)?;
        let cell = view.cell(node, res);
        times(cell.free_now() - set.share[dimension], node.gpus).checked_div(cell.capacity * CARD)
    };
    let free_gpus = cards_for(free_gpus_on(view, node));
    let fewest_served = node.resources().filter_map(served).min();
    fewest_served.map_or(0, |served| (free_gpus - served).max(0))
}

//! Which of the nodes with room comes first.

use super::room::{Horizon, Outlook, Want};
use crate::engine::Engine;
use crate::model::{CPU, Dimension, MEMORY};
use crate::state::amounts::{Amount, times};
use crate::state::forms::SetForm;

/// Lower is better, and earlier fields matter more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// Its own reservation comes first, and room that another's will need last.
    reservation: u8,
    /// Room that a starving waiter holds, or may soon have to clear.
    held: bool,
    /// Free GPUs that a pod without any would leave with too little CPU or memory.
    stranded: Amount,
    /// Replicas of the same service.
    siblings: usize,
    /// What is left beside it, so that whole nodes stay free.
    slack: Amount,

    order: usize,
}

impl Engine {
    pub(super) fn rank(&self, want: &Want, set: &SetForm, index: usize, outlook: &Outlook) -> Rank {
        let node = &self.nodes[index];
        let cell = |res| node.cell(res, &self.catalogue);
        if outlook.horizon == Horizon::JobsEnded {
            return Rank {
                slack: self.still_to_drain(set, index),
                order: node.order,
                ..Rank::default()
            };
        }
        let service = want
            .work
            .spec
            .replica_of
            .as_ref()
            .map(|service| &service.id);
        let siblings = node
            .tenants
            .iter()
            .filter(|one| service.is_some() && self.entries[one.work].service.as_ref() == service);
        let (stranded, slack) = match set.gpu {
            Some((res, _)) => (0, self.free(want, index, res, outlook)),
            None => (self.stranded(set, index), node.gpus),
        };
        Rank {
            reservation: self.reservation_rank(want, index),
            held: self.starving != Some(want.index)
                && set.requests.iter().any(|(res, _)| cell(*res).starving > 0),
            stranded,
            siblings: siblings.count(),
            slack,

            order: node.order,
        }
    }

    /// How much of the pod's scarcest resource is in use on the node, in thousandths.
    fn still_to_drain(&self, set: &SetForm, node: usize) -> Amount {
        let counted = set
            .requests
            .iter()
            .filter(|(res, _)| set.gpu.is_none_or(|(gpu, _)| gpu == *res));
        let in_use = counted.map(|(res, _)| {
            let cell = self.nodes[node].cell(*res, &self.catalogue);
            (cell.capacity - cell.free_later()) * 1000 / cell.capacity.max(1)
        });
        in_use.max().unwrap_or(0)
    }

    fn stranded(&self, set: &SetForm, index: usize) -> Amount {
        let node = &self.nodes[index];
        let free_gpus = self.free_gpus_on(index);
        let served = |(dimension, name): (Dimension, &str)| {
            let (_, cell) = node
                .cells
                .iter()
                .find(|(res, _)| self.catalogue[*res].name == name)?;
            times(cell.free_now() - set.share[dimension], node.gpus).checked_div(cell.capacity)
        };
        let served = [(Dimension::Cpu, CPU), (Dimension::Memory, MEMORY)]
            .into_iter()
            .filter_map(served)
            .min();
        (free_gpus - served.unwrap_or(free_gpus)).max(0)
    }
}

//! Which nodes a workload gets: filter, then rank.

mod pod_rules;
mod ranking;
pub mod room;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::engine::Engine;
use crate::state::amounts::{Amount, Res};
use crate::state::entry::{Seat, Seats};
use pod_rules::PodRules;
use room::{Horizon, Outlook, Want};

/// How many nodes with room are ranked beyond those needed, when they come from the index of free
/// GPUs.
const RANKED_BEYOND_NEED: usize = 48;

/// In how many domains, the freest first, the first set of a gang with affinity is tried again.
const DOMAINS_TRIED: usize = 32;

/// How many pods of each set are to be placed.
pub type Counts = SmallVec<[u32; 2]>;

/// Part of the cluster that a placement must stay within.
#[derive(Clone, Copy)]
struct Area<'a> {
    nodes: Option<&'a [usize]>,
    /// Only the model that comes at this place among the waiter's.
    model: Option<usize>,
}

impl Engine {
    /// Room for all that the waiter needs in order to start.
    pub(crate) fn place(&self, want: &Want, outlook: &Outlook) -> Option<Seats> {
        self.place_pods(
            want,
            &want.form.sets.iter().map(|set| set.fewest).collect(),
            outlook,
        )
    }

    pub(crate) fn place_pods(
        &self,
        want: &Want,
        counts: &Counts,
        outlook: &Outlook,
    ) -> Option<Seats> {
        if self.uses_index(outlook) && !self.has_free_gpus_for(want.form, counts) {
            return None;
        }
        let domains = want
            .form
            .topology
            .as_ref()
            .filter(|_| outlook.topology)
            .map(|key| self.domains(key, outlook));
        let models = if outlook.models {
            want.form.models.len()
        } else {
            0
        };
        // One model for all members comes before a mixture.
        let mut choices = (0..models).map(Some).chain((models != 1).then_some(None));
        choices.find_map(|model| match &domains {
            None => self.place_in(
                want,
                counts,
                outlook,
                Area {
                    nodes: outlook.within,
                    model,
                },
            ),
            Some(domains) => domains.iter().find_map(|nodes| {
                self.place_in(
                    want,
                    counts,
                    outlook,
                    Area {
                        nodes: Some(nodes),
                        model,
                    },
                )
            }),
        })
    }

    fn uses_index(&self, outlook: &Outlook) -> bool {
        outlook.horizon == Horizon::Now
            && outlook.health
            && outlook.gone.is_empty()
            && outlook.only.is_none()
    }

    /// A quick test that every placement in free room passes.
    pub(crate) fn has_free_gpus_for(
        &self,
        form: &crate::state::forms::Form,
        counts: &[u32],
    ) -> bool {
        form.sets
            .iter()
            .zip(counts)
            .filter(|(_, count)| **count > 0)
            .all(|(set, count)| {
                set.gpu.is_none_or(|(res, each)| {
                    self.nodes.free_gpus.get(&res).is_some_and(|free| {
                        free.total >= each * Amount::from(*count)
                            && free.nodes.last().is_some_and(|most| most.0 >= each)
                    })
                })
            })
    }

    /// The nodes of each value of a label, the domain with the fewest free GPUs first.
    fn domains(&self, key: &str, outlook: &Outlook) -> Vec<Vec<usize>> {
        let mut domains: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
        for node in outlook.within.unwrap_or(&self.nodes.in_order) {
            if let Some(value) = self.nodes[*node].spec.labels.get(key) {
                domains.entry(value).or_default().push(*node);
            }
        }
        let mut domains: Vec<_> = domains.into_values().collect();
        let sign = if outlook.horizon == Horizon::JobsEnded {
            -1
        } else {
            1
        };
        domains.sort_by_cached_key(|nodes| {
            sign * nodes
                .iter()
                .map(|node| self.free_gpus_on(*node))
                .sum::<Amount>()
        });
        domains
    }

    pub(crate) fn free_gpus_on(&self, node: usize) -> Amount {
        let cells = self.nodes[node]
            .cells
            .iter()
            .filter(|(res, _)| self.catalogue.is_gpu(*res));
        cells.map(|(_, cell)| cell.free_now().max(0)).sum()
    }

    fn place_in(
        &self,
        want: &Want,
        counts: &Counts,
        outlook: &Outlook,
        area: Area,
    ) -> Option<Seats> {
        let mut order: SmallVec<[usize; 2]> =
            (0..counts.len()).filter(|set| counts[*set] > 0).collect();
        let declared = order.clone();
        order.sort_by_key(|set| Reverse(want.form.sets[*set].share));
        let place = |order: &[usize], mut seats: Seats| {
            order.iter().try_for_each(|set| {
                self.place_set(want, *set, counts[*set], outlook, area, &mut seats)
            })?;
            Some(seats)
        };
        // The largest pods go first. But one set may be there for another to have affinity with.
        if let Some(seats) = place(&order, Seats::new()) {
            return Some(seats);
        }
        if order != declared
            && let Some(seats) = place(&declared, Seats::new())
        {
            return Some(seats);
        }

        // Under affinity the first set chooses a domain, and its choice may be what leaves the
        // others no room.
        let (&first, others) = order
            .split_first()
            .filter(|(_, others)| !others.is_empty())?;
        let term = order
            .iter()
            .find_map(|set| want.form.sets[*set].shape.affinity.first())?;
        let domains = self.domains(
            &term.topology_key,
            &Outlook {
                within: area.nodes,
                ..*outlook
            },
        );
        domains.iter().rev().take(DOMAINS_TRIED).find_map(|nodes| {
            let mut seats = Seats::new();
            self.place_set(
                want,
                first,
                counts[first],
                outlook,
                Area {
                    nodes: Some(nodes),
                    ..area
                },
                &mut seats,
            )?;
            place(others, seats)
        })
    }

    fn place_set(
        &self,
        want: &Want,
        index: usize,
        count: u32,
        outlook: &Outlook,
        area: Area,
        seats: &mut Seats,
    ) -> Option<()> {
        let set = &want.form.sets[index];
        let room_on = |node: usize| {
            let taken = |res: Res| {
                let here = seats.iter().filter(|seat| seat.node == node);
                here.map(|seat| want.form.sets[seat.set].requested(res) * Amount::from(seat.pods))
                    .sum()
            };
            let suits = set.gpu.is_none()
                || area
                    .model
                    .is_none_or(|model| self.preference(want, node) == Some(model));
            let pods = if suits {
                self.hosts(want, set, node, outlook, count, taken)
            } else {
                0
            };
            (pods > 0).then_some((node, pods))
        };
        let ranks_all = want.form.has_pod_rules || want.claim.reserved;
        let mut fitting: Vec<(usize, u32)> = match (area.nodes, set.gpu) {
            (None, Some((res, each))) if self.uses_index(outlook) => {
                let tightest_first = self.nodes.free_gpus.get(&res)?.nodes.range((each, 0, 0)..);
                let most = if ranks_all {
                    usize::MAX
                } else {
                    count as usize + RANKED_BEYOND_NEED
                };
                tightest_first
                    .filter_map(|(.., node)| room_on(*node))
                    .take(most)
                    .collect()
            }
            (nodes, _) => {
                let all = nodes
                    .unwrap_or(&self.nodes.in_order)
                    .iter()
                    .filter_map(|node| room_on(*node));
                // Only whether it fits is asked of an empty cluster.
                all.take(if outlook.horizon == Horizon::Empty && !ranks_all {
                    count as usize
                } else {
                    usize::MAX
                })
                .collect()
            }
        };
        if fitting
            .iter()
            .map(|(_, pods)| u64::from(*pods))
            .sum::<u64>()
            < count.into()
        {
            return None;
        }
        if fitting.len() > 1 {
            fitting.sort_by_cached_key(|(node, _)| self.rank(want, set, *node, outlook));
        }
        if want.form.has_pod_rules && outlook.only.is_none() {
            return PodRules::new(self, want, index, outlook, seats).place(count, &fitting, seats);
        }
        let mut left = count;
        for (node, pods) in fitting.into_iter().take(count as usize) {
            let pods = pods.min(left);
            seats.extend((pods > 0).then_some(Seat {
                set: index,
                node,
                pods,
            }));
            left -= pods;
        }
        Some(())
    }
}

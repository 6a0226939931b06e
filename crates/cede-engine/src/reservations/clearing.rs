//! Stops other work in a reservation's room, each victim one save-and-stop deadline before the
//! window.

use std::collections::BTreeSet;

use super::Reserved;
use crate::engine::Engine;
use crate::model::{Cause, StopCause, Time, VictimRule, WorkloadId};
use crate::state::amounts::Amount;
use crate::state::entry::Stay;
use crate::state::timers::soonest;
use crate::victims::cover::{Item, Steps, cover};
use crate::victims::problem::Score;

fn id_of(reserved: &Reserved) -> WorkloadId {
    WorkloadId::new(&reserved.spec.project, "reservation", &reserved.spec.name)
}

impl Engine {
    /// Returns when there is next someone to stop.
    pub(super) fn clear_all(&mut self, now: Time) -> Option<Time> {
        if self.settings.victims == VictimRule::Nobody {
            return None;
        }
        let mut later = Vec::new();
        for at in 0..self.reservations.len() {
            let reserved = &self.reservations[at];
            let (start, by) = (reserved.spec.start, id_of(reserved));
            let longest = self.longest_exit();
            if !reserved.stands(now) || now < start - longest {
                later.push(Some(start - longest));
                continue;
            }
            let nodes: Vec<_> = reserved
                .booking
                .room
                .keys()
                .filter_map(|name| self.nodes.find(name))
                .collect();
            let mut chosen = BTreeSet::new();
            for node in nodes {
                for victim in self.in_the_way(at, node, &chosen, now) {
                    let due = start - self.exit_allowance(&self.works[victim]);
                    chosen.insert(victim);
                    later.push(Some(due));
                    if due <= now {
                        self.order_out(victim, by.clone(), Cause::Reservation, now);
                    }
                }
            }
        }
        soonest(now, later)
    }

    /// The cheapest work whose going, after that of `chosen`, clears a reservation's room on a
    /// node.
    fn in_the_way(
        &self,
        at: usize,
        node: usize,
        chosen: &BTreeSet<usize>,
        now: Time,
    ) -> Vec<usize> {
        let instant = self.reservations[at].spec.start.max(now);
        let booked = self.nodes[node]
            .booked
            .iter()
            .map(|(at, room)| (&self.reservations[*at], *room));
        let open: Vec<_> = booked
            .filter(|(reserved, _)| reserved.is_open(instant))
            .collect();
        let is_stranger = |work: usize| {
            open.iter()
                .all(|(reserved, _)| !reserved.admits(&self.works[work]))
        };
        let tenants: BTreeSet<_> = self.nodes[node]
            .tenants
            .iter()
            .map(|tenant| tenant.work)
            .collect();
        let staying = tenants
            .into_iter()
            .filter(|work| self.entries[*work].stay == Stay::Staying && !chosen.contains(work));
        let staying: Vec<_> = staying
            .map(|work| (work, [self.entries[work].gpus_on(node)]))
            .filter(|(_, [gpus])| *gpus > 0)
            .collect();
        let taken = |counts: &dyn Fn(usize) -> bool| {
            staying
                .iter()
                .filter(|(work, _)| counts(*work))
                .map(|(_, [gpus])| gpus)
                .sum::<Amount>()
        };
        let unused: Amount = open
            .iter()
            .map(|(reserved, room)| {
                (room - taken(&|work| reserved.admits(&self.works[work]))).max(0)
            })
            .sum();
        let outside: Amount = self.nodes[node]
            .outside
            .iter()
            .map(|key| self.outside_gpus(key))
            .sum();
        let excess = (taken(&|_| true) + outside + unused - self.nodes[node].gpus)
            .min(unused.max(taken(&is_stranger)));
        let stoppable = staying
            .iter()
            .filter(|(work, _)| is_stranger(*work) && self.entries[*work].stoppable);
        let mut items: Vec<_> = stoppable
            .map(|(work, gives)| {
                let score = Score {
                    cost: self.entries[*work].cost(instant).0,
                    victims: 1,
                    age: 0,
                };
                Item {
                    candidate: *work,
                    score,
                    gives,
                    kind: 0,
                }
            })
            .collect();
        items.sort_by_key(|item| (item.score, self.works[item.candidate].id()));
        let short = excess.min(items.iter().map(|item| item.gives[0]).sum());
        let found = cover(
            &items,
            &[short],
            None,
            &mut Steps::new(self.settings.search_steps),
            |_, _| true,
        );
        found
            .map(|(_, victims)| victims.to_vec())
            .unwrap_or_default()
    }

    /// Whether the reservation for which a workload was ordered out still needs its room.
    pub(crate) fn is_still_in_the_way(&self, index: usize, by: &WorkloadId, now: Time) -> bool {
        let work = &self.works[index];
        self.reservations
            .iter()
            .filter(|reserved| id_of(reserved) == *by)
            .any(|reserved| {
                reserved.stands(now)
                    && !reserved.admits(work)
                    && work
                        .standing
                        .slots()
                        .iter()
                        .any(|slot| reserved.booking.room.contains_key(&slot.node))
            })
    }

    pub(super) fn is_being_cleared(&self, reserved: &Reserved) -> bool {
        let id = id_of(reserved);
        let nodes = reserved
            .booking
            .room
            .keys()
            .filter_map(|name| self.nodes.find(name));
        let mut runs = nodes
            .flat_map(|node| &self.nodes[node].tenants)
            .filter_map(|tenant| self.works[tenant.work].run());
        runs.any(|run| matches!(&run.leave, Some(StopCause::Preempted { by, .. }) if *by == id))
    }
}

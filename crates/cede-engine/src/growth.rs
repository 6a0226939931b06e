//! A Job that started with fewer pods than it can use grows into room that no waiter could start
//! in.

use crate::engine::Engine;
use crate::model::{Action, Time};
use crate::placement::Counts;
use crate::placement::room::{Horizon, Outlook, Want};
use crate::state::entry::{Seats, Stay};

impl Engine {
    /// By set.
    pub(crate) fn missing_pods(&self, index: usize) -> Counts {
        let (work, seats) = (&self.works[index], &self.entries[index].seats);
        let has = |set: usize| {
            seats
                .iter()
                .filter(|seat| seat.set == set)
                .fold(0u32, |sum, seat| sum.saturating_add(seat.pods))
        };
        work.spec
            .pod_sets
            .iter()
            .zip(0..)
            .map(|(set, at)| set.count.saturating_sub(has(at)))
            .collect()
    }

    pub(crate) fn grow(&mut self, now: Time) {
        while self.grow_each(now) {
            self.advance(now);
        }
    }

    /// Returns whether any grew.
    fn grow_each(&mut self, now: Time) -> bool {
        // Under rules between pods, any start can make room.
        let all = std::mem::take(&mut self.due.growth);
        let growing = self.due.growing.iter().copied();
        let mut growing =
            Vec::from_iter(growing.filter(|work| all || self.works[*work].form.has_pod_rules));
        growing.sort_by_cached_key(|work| {
            self.place_in_line(*work, &self.claim(&self.works[*work], now))
        });
        let mut grew = false;
        for index in growing {
            if self.entries[index].stay != Stay::Staying
                || self.missing_pods(index).iter().all(|pods| *pods == 0)
            {
                self.due.growing.remove(&index);
                continue;
            }
            for set in 0..self.works[index].form.sets.len() {
                // Where cards differ in size, more may fit under a limit after the first step than
                // in one.
                while let Some(seats) = self.most_growth(index, set, now) {
                    let (workload, slots) = (self.works[index].id().clone(), self.slots(&seats));
                    let all = self.slots(&[&self.entries[index].seats[..], &seats].concat());
                    self.edit(index, now, |standing| {
                        standing
                            .run
                            .iter_mut()
                            .for_each(|run| run.slots.clone_from(&all))
                    });
                    self.act(Action::Grow { workload, slots });
                    grew = true;
                }
            }
        }
        grew
    }

    /// Room for as many more pods of a set as fit, found by halving.
    fn most_growth(&self, index: usize, set: usize, now: Time) -> Option<Seats> {
        let work = &self.works[index];
        if self.ineligible(work).is_some() {
            return None;
        }
        let domain = match (&work.form.topology, self.entries[index].seats.first()) {
            (Some(key), Some(seat)) => {
                let value = |node: usize| self.nodes[node].spec.labels.get(key);
                Some(
                    self.nodes
                        .in_order
                        .iter()
                        .copied()
                        .filter(|node| value(*node) == value(seat.node))
                        .collect::<Vec<_>>(),
                )
            }
            _ => None,
        };
        let room_for = |pods: u32| {
            let claim = self.claim_for(work, work.form.sets[set].share.times(pods.into()), now);
            (claim.bound.is_none() && !claim.over_limit_now).then_some(())?;
            let counts = (0..work.form.sets.len())
                .map(|at| if at == set { pods } else { 0 })
                .collect();
            let want = Want {
                yields: true,
                ..self.want(index, claim, now)
            };
            self.place_pods(
                &want,
                &counts,
                &Outlook {
                    within: domain.as_deref(),
                    ..Outlook::at(Horizon::Now)
                },
            )
        };
        let (mut least, mut most) = (1, self.missing_pods(index)[set]);
        let mut best = (most > 0).then(|| room_for(1))??;
        while least < most {
            let pods = most - (most - least) / 2;
            match room_for(pods) {
                Some(seats) => (least, best) = (pods, seats),
                None => most = pods - 1,
            }
        }
        Some(best)
    }
}

//! Tells jobs' own use of their cards from outside use.
//!
//! A look at the cards is always a little old, so what it says of a job that has since started,
//! ended, frozen or thawed is not believed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::cards::usage::Usage;
use crate::cards::{CardHolder, OutsideUse};

/// How long after a job has left a card the memory in use there may still be that job's.
const SETTLING: Duration = Duration::from_secs(5);

pub struct Look {
    pub began: Instant,
    /// By the device's name.
    pub usages: BTreeMap<String, Usage>,
}

/// A job that has processes.
#[derive(Clone, Default, PartialEq)]
pub struct Occupant {
    pub job: CardHolder,
    pub cards: Vec<String>,
    pub is_frozen: bool,
}

#[derive(Default)]
pub struct Occupancy {
    look: Option<Look>,
    /// By the job's number.
    occupants: BTreeMap<i64, Occupant>,
    /// When each job last changed, until a later look.
    changed: BTreeMap<i64, Instant>,
    /// When a job last left each card.
    left: BTreeMap<String, Instant>,
}

impl Occupancy {
    pub fn take(&mut self, look: Look) {
        self.changed.retain(|_, at| *at >= look.began);
        self.look = Some(look);
    }

    /// Returns the numbers of the jobs that have changed.
    pub fn follow(&mut self, occupants: BTreeMap<i64, Occupant>, now: Instant) -> Vec<i64> {
        let before = std::mem::replace(&mut self.occupants, occupants);
        let numbers = before.keys().chain(self.occupants.keys()).copied();
        let changed =
            Vec::from_iter(numbers.filter(|one| before.get(one) != self.occupants.get(one)));
        // Virtual GPUs are never looked at.
        if self.look.is_some() {
            for number in &changed {
                self.changed.insert(*number, now);
                let cards = before.get(number).into_iter().flat_map(|one| &one.cards);
                self.left.extend(cards.map(|card| (card.clone(), now)));
            }
        }
        changed
    }

    pub fn occupants(&self) -> impl Iterator<Item = (i64, &Occupant)> {
        self.occupants.iter().map(|(number, one)| (*number, one))
    }

    pub fn usage(&self, card: &str) -> Option<&Usage> {
        self.look.as_ref()?.usages.get(card)
    }

    pub fn outside(&self, card: &String, is_held: bool) -> Vec<OutsideUse> {
        let Some((look, usage)) = self.look.as_ref().zip(self.usage(card)) else {
            return Vec::new();
        };
        let belongs = |job: i64| {
            let is_in_place = |one: &Occupant| one.is_frozen || one.cards.contains(card);
            self.changed.contains_key(&job) || self.occupants.get(&job).is_some_and(is_in_place)
        };
        let outsiders = usage
            .workers()
            .filter(|(_, owner)| !owner.job.is_some_and(belongs));
        let outsiders = outsiders.map(|(listed, owner)| OutsideUse {
            user: Some(owner.user.clone()),
            pid: Some(listed.pid),
            program: Some(owner.program.clone()),
            memory_bytes: listed.bytes,
            job: (owner.job).and_then(|job| Some(self.occupants.get(&job)?.job.clone())),
        });
        let is_settled = (self.left.get(card)).is_none_or(|at| look.began > *at + SETTLING);
        let unexplained = usage.unexplained().filter(|_| !is_held && is_settled);
        let unexplained = unexplained.map(|bytes| OutsideUse {
            memory_bytes: Some(bytes),
            ..OutsideUse::default()
        });
        outsiders.chain(unexplained).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cards::processes::Owner;
    use crate::cards::usage::Listed;

    const BYTES: u64 = 8 << 30;

    /// One process is on card 0. It is job 1's, if the server can see it.
    fn look(began: Instant, is_seen: bool) -> Look {
        let listed = Listed {
            pid: 7,
            bytes: Some(BYTES),
            computes: true,
        };
        let owner = Owner {
            job: Some(1),
            ..Owner::default()
        };
        let usage = Usage::gather(
            || Some(BYTES),
            || vec![listed],
            |_| is_seen.then(|| owner.clone()),
        );
        let usages = [("0".into(), usage)].into();
        Look { began, usages }
    }

    fn job(cards: &[&str], is_frozen: bool) -> BTreeMap<i64, Occupant> {
        let occupant = Occupant {
            cards: cards.iter().map(ToString::to_string).collect(),
            is_frozen,
            ..Occupant::default()
        };
        [(1, occupant)].into()
    }

    #[test]
    fn what_a_job_leaves_on_a_card_is_outside_use_only_once_a_later_look_finds_it() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let (ended, frozen, thawed_elsewhere) =
            (BTreeMap::new(), job(&[], true), job(&["1"], false));
        for (is_seen, afterwards, outside) in [
            (true, ended.clone(), [0, 1, 1]),
            (true, frozen, [0, 0, 0]),
            (true, thawed_elsewhere, [0, 1, 1]),
            (false, ended, [0, 0, 1]),
        ] {
            let (mut occupancy, card) = (Occupancy::default(), "0".to_owned());
            occupancy.follow(job(&["0"], false), at(0));
            occupancy.take(look(at(1), is_seen));
            assert_eq!(occupancy.outside(&card, true), []);
            occupancy.follow(afterwards, at(3));
            let found = [2, 4, 9].map(|began| {
                occupancy.take(look(at(began), is_seen));
                occupancy.outside(&card, false).len()
            });
            assert_eq!(found, outside);
        }
    }
}

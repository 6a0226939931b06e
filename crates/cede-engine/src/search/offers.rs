//! What each site asks for each number of pods, and the cheapest way to place all pods from those
//! offers.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::cover::{Picks, StepBudget};
use crate::rules::candidates::{Mask, Score};

/// The most combinations of pods placed that a table is kept for.
const MOST_STATES: usize = 1 << 13;

pub type Load = SmallVec<[u32; 2]>;

#[derive(Clone, Debug)]
pub struct Offer {
    /// How many pods of each set.
    pub load: Load,
    pub score: Score,
    pub victims: Picks,
    /// What the site is short of for that load, before anyone is stopped.
    pub lacking: Mask,
}

/// Numbers each combination of pods placed.
pub struct States {
    counts: Load,
    total: usize,
}

impl States {
    pub fn new(counts: Load) -> Option<Self> {
        let total = counts.iter().try_fold(1usize, |total, count| {
            total.checked_mul(*count as usize + 1)
        })?;
        (total <= MOST_STATES).then_some(Self { counts, total })
    }

    pub fn pods(&self) -> u32 {
        self.counts.iter().sum()
    }

    fn number(&self, load: &[u32]) -> usize {
        load.iter()
            .zip(&self.counts)
            .rev()
            .fold(0, |number, (pods, count)| {
                number * (*count as usize + 1) + *pods as usize
            })
    }

    fn has_room(&self, mut state: usize, load: &[u32]) -> bool {
        load.iter().zip(&self.counts).all(|(pods, count)| {
            let placed = state % (*count as usize + 1);
            state /= *count as usize + 1;
            placed + *pods as usize <= *count as usize
        })
    }

    /// At most one offer from each list, placing every pod at the least score. Each comes with its
    /// list's index.
    pub fn cheapest<'a>(
        &self,
        offers: &[&'a [Offer]],
        steps: &mut StepBudget,
    ) -> Option<(Score, Vec<(usize, &'a Offer)>)> {
        let sites = self.contenders(offers);
        if !steps.spend(
            offers.len()
                + sites
                    .iter()
                    .map(|site| offers[*site].len() * self.total)
                    .sum::<usize>()
                    / 2,
        ) {
            return None;
        }
        let mut best: Vec<Option<Score>> = vec![None; self.total];
        best[0] = Some(Score::default());
        // For each site and state, the offer by which that site improved on the state.
        let mut taken = vec![u16::MAX; sites.len() * self.total];
        for (row, site) in sites.iter().enumerate() {
            let numbers: SmallVec<[usize; 8]> = offers[*site]
                .iter()
                .map(|offer| self.number(&offer.load))
                .collect();
            for state in (0..self.total).rev() {
                let Some(score) = best[state] else { continue };
                for (at, offer) in offers[*site]
                    .iter()
                    .enumerate()
                    .filter(|(_, one)| self.has_room(state, &one.load))
                {
                    let (next, score) = (state + numbers[at], score + offer.score);
                    if best[next].is_none_or(|known| score < known) {
                        (best[next], taken[row * self.total + next]) = (Some(score), at as u16);
                    }
                }
            }
        }
        let mut state = self.total - 1;
        let (score, mut chosen) = (best[state]?, Vec::new());
        for (row, site) in sites.iter().enumerate().rev() {
            if let Some(offer) = offers[*site].get(usize::from(taken[row * self.total + state])) {
                chosen.push((*site, offer));
                state -= self.number(&offer.load);
            }
        }
        Some((score, chosen))
    }

    /// An answer uses no more sites than there are pods, so only that many of the best for each
    /// load can be in it.
    fn contenders(&self, offers: &[&[Offer]]) -> Vec<usize> {
        let mut by_load: BTreeMap<usize, Vec<(Score, usize)>> = BTreeMap::new();
        for (site, offers) in offers.iter().enumerate() {
            offers.iter().for_each(|one| {
                by_load
                    .entry(self.number(&one.load))
                    .or_default()
                    .push((one.score, site))
            });
        }
        let most = self.pods() as usize;
        let mut sites = Vec::new();
        for mut ranked in by_load.into_values() {
            if ranked.len() > most {
                ranked.select_nth_unstable(most);
            }
            sites.extend(ranked.iter().take(most).map(|(_, site)| *site));
        }
        sites.sort_unstable();
        sites.dedup();
        sites
    }
}

/// Every load from one pod up to `most` of each set.
pub fn loads(most: Load) -> impl Iterator<Item = Load> {
    let mut load: Load = most.iter().map(|_| 0).collect();
    std::iter::from_fn(move || {
        let set = (0..most.len()).find(|set| load[*set] < most[*set])?;
        load[..set].fill(0);
        load[set] += 1;
        Some(load.clone())
    })
}

//! Shares some amounts out among claims in order, and after a change serves again only the claims
//! whose answers may be different.
//!
//! The claims are in a balanced tree. Each subtree remembers what its claims take together, and
//! between which bounds the amounts that reach it can move before one of their answers does. A
//! subtree that is reached within its bounds is passed in one step.

use std::cmp::Ordering;
use std::hash::{BuildHasher, RandomState};

/// One amount as a claim finds it. All that the claim learns of it is recorded.
#[derive(Clone, Copy, Debug)]
pub(super) struct Supply {
    left: i128,
    record: Record,
}

/// What some claims take of one amount, provided that they find between `least` and `most` of it.
#[derive(Clone, Copy, Debug)]
struct Record {
    least: i128,
    most: i128,
    taken: i128,
}

impl Record {
    /// Wider than any sum of amounts, and far from overflowing.
    const OF_NONE: Self = Self {
        least: i128::MIN / 2,
        most: i128::MAX / 2,
        taken: 0,
    };

    /// Adds the claims that come next.
    fn append(&mut self, next: &Self) {
        self.least = self.least.max(next.least + self.taken);
        self.most = self.most.min(next.most + self.taken);
        self.taken += next.taken;
    }
}

impl Supply {
    pub fn has(&mut self, amount: u64) -> bool {
        let needed = self.record.taken + i128::from(amount);
        if amount == 0 {
            true
        } else if self.left >= needed {
            self.record.least = self.record.least.max(needed);
            true
        } else {
            self.record.most = self.record.most.min(needed - 1);
            false
        }
    }

    pub fn take(&mut self, amount: u64) {
        self.record.taken += i128::from(amount);
    }
}

/// The greatest number, up to `most`, of things with these costs that the supplies have room for.
pub(super) fn how_many_fit(supplies: &mut [Supply], costs: &[u64], most: u32) -> u32 {
    let room = |(supply, cost): (&Supply, &u64)| {
        (supply.left - supply.record.taken).checked_div((*cost).into())
    };
    let least_room = supplies.iter().zip(costs).filter_map(room).min();
    let count = least_room.map_or(most, |room| room.clamp(0, most.into()) as u32);
    // The answer stands while each has room for so many, and one has none for another.
    let mut is_bounded = count == most;
    for (supply, cost) in supplies.iter_mut().zip(costs) {
        supply.has(cost.saturating_mul(count.into()));
        let mut probed = *supply;
        if !is_bounded && !probed.has(cost.saturating_mul(u64::from(count) + 1)) {
            (*supply, is_bounded) = (probed, true);
        }
    }
    count
}

/// A treap, which random weights keep shallow whatever the claims.
pub(super) struct Claims<C> {
    root: Tree<C>,
}

type Tree<C> = Option<Box<Branch<C>>>;

struct Branch<C> {
    claim: C,
    weight: u64,
    before: Tree<C>,
    after: Tree<C>,
    /// By amount, for the whole subtree. `None` once a claim has joined or left it.
    records: Option<Vec<Record>>,
}

impl<C> Default for Claims<C> {
    fn default() -> Self {
        Self { root: None }
    }
}

impl<C: Ord> Claims<C> {
    /// A claim that is there already is served again.
    pub fn insert(&mut self, claim: C) {
        let (before, after) = split(self.root.take(), &claim);
        let leaf = Box::new(Branch {
            weight: RandomState::new().hash_one(0),
            claim,
            before: None,
            after: None,
            records: None,
        });
        self.root = join(join(before, Some(leaf)), after);
    }

    pub fn remove(&mut self, claim: &C) {
        let (before, after) = split(self.root.take(), claim);
        self.root = join(before, after);
    }

    /// Takes all the claims' shares out of `left`. `serve` is called for at least those whose
    /// answers have changed, and must learn of the amounts only through the supplies.
    pub fn share(&mut self, left: &mut [i128], serve: &mut impl FnMut(&C, &mut [Supply])) {
        if let Some(root) = &mut self.root {
            root.share(left, serve);
        }
    }
}

impl<C> Branch<C> {
    fn share(&mut self, left: &mut [i128], serve: &mut impl FnMut(&C, &mut [Supply])) -> &[Record] {
        let holds = |(record, left): (&Record, &i128)| (record.least..=record.most).contains(left);
        let known = self.records.take();
        if let Some(records) = known.filter(|records| records.iter().zip(&*left).all(holds)) {
            for (left, record) in left.iter_mut().zip(&records) {
                *left -= record.taken;
            }
            return self.records.insert(records);
        }
        let mut records = match &mut self.before {
            Some(before) => before.share(left, serve).to_vec(),
            None => vec![Record::OF_NONE; left.len()],
        };
        let supply = |left: &i128| Supply {
            left: *left,
            record: Record::OF_NONE,
        };
        let mut supplies = Vec::from_iter(left.iter().map(supply));
        serve(&self.claim, &mut supplies);
        for (at, supply) in supplies.iter().enumerate() {
            left[at] -= supply.record.taken;
            records[at].append(&supply.record);
        }
        if let Some(after) = &mut self.after {
            for (record, next) in records.iter_mut().zip(after.share(left, serve)) {
                record.append(next);
            }
        }
        self.records.insert(records)
    }
}

/// The claims before this one and those after it, without itself.
fn split<C: Ord>(tree: Tree<C>, at: &C) -> (Tree<C>, Tree<C>) {
    let Some(mut top) = tree else {
        return (None, None);
    };
    top.records = None;
    match top.claim.cmp(at) {
        Ordering::Equal => (top.before, top.after),
        Ordering::Less => {
            let (before, after) = split(top.after.take(), at);
            top.after = before;
            (Some(top), after)
        }
        Ordering::Greater => {
            let (before, after) = split(top.before.take(), at);
            top.before = after;
            (before, Some(top))
        }
    }
}

fn join<C>(before: Tree<C>, after: Tree<C>) -> Tree<C> {
    match (before, after) {
        (Some(mut top), Some(after)) if top.weight >= after.weight => {
            (top.after, top.records) = (join(top.after.take(), Some(after)), None);
            Some(top)
        }
        (Some(before), Some(mut top)) => {
            (top.before, top.records) = (join(Some(before), top.before.take()), None);
            Some(top)
        }
        (only, None) | (None, only) => only,
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use rand::seq::IteratorRandom;
    use rand::{Rng, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    /// Its place, what each of its pods costs of two amounts, and its most pods.
    type Claim = (u32, [u64; 2], u32);

    fn served_one_by_one(claims: &BTreeSet<Claim>, mut left: [i128; 2]) -> BTreeMap<Claim, u32> {
        let mut answers = BTreeMap::new();
        for claim @ (_, costs, most) in claims {
            let mut pods = 0;
            while pods < *most && (0..2).all(|at| costs[at] == 0 || left[at] >= costs[at].into()) {
                left = [0, 1].map(|at| left[at] - i128::from(costs[at]));
                pods += 1;
            }
            answers.insert(*claim, pods);
        }
        answers
    }

    #[test]
    fn the_answers_that_are_kept_are_those_of_serving_every_claim_again() {
        for seed in 0..100 {
            let mut random = ChaCha8Rng::seed_from_u64(seed);
            let (mut tree, mut all) = (Claims::default(), BTreeSet::new());
            let (mut answers, mut amounts) = (BTreeMap::new(), [20, 60]);
            for step in 0..300 {
                let some = all.iter().copied().choose(&mut random);
                match (random.random_range(0..4), some) {
                    (0, _) => amounts[step % 2] += random.random_range(-4..=4),
                    (1, Some(claim)) => {
                        tree.remove(&claim);
                        all.remove(&claim);
                        answers.remove(&claim);
                    }
                    _ => {
                        let costs = [3, 5].map(|most| random.random_range(0..most));
                        let claim = (random.random_range(0..50), costs, random.random_range(0..4));
                        tree.insert(claim);
                        all.insert(claim);
                    }
                }
                tree.share(&mut amounts.clone(), &mut |claim: &Claim, supplies| {
                    let pods = how_many_fit(supplies, &claim.1, claim.2);
                    for (supply, cost) in supplies.iter_mut().zip(claim.1) {
                        supply.take(cost * u64::from(pods));
                    }
                    answers.insert(*claim, pods);
                });
                let expected = served_one_by_one(&all, amounts);
                assert_eq!(answers, expected, "seed {seed}, step {step}");
            }
        }
    }
}

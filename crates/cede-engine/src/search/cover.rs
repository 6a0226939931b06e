//! The cheapest set of candidates that makes up one shortfall, by depth-first search.

use smallvec::SmallVec;

use crate::rules::candidates::Score;
use crate::world::Amount;

pub type Picks = SmallVec<[usize; 4]>;
pub type Shortfall = SmallVec<[Amount; 5]>;

/// Counts the work of one search. Time never bounds a search, so equal input gives equal output.
#[derive(Clone, Copy, Debug)]
pub struct StepBudget {
    pub left: i64,
    /// Something was left untried.
    pub ran_out: bool,
}

impl StepBudget {
    pub const fn new(most: u32) -> Self {
        Self {
            left: most as i64,
            ran_out: false,
        }
    }

    /// Returns whether the search may go on.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.left -= steps as i64;
        self.ran_out |= self.left < 0;
        !self.ran_out
    }
}

#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub candidate: usize,
    pub score: Score,
    pub gives: &'a [Amount],
    /// Items of one kind keep the same others from going. 0 keeps none.
    pub kind: u64,
}

struct Search<'a, F> {
    items: &'a [Item<'a>],
    /// What the items from each on give together.
    rest: SmallVec<[Amount; 36]>,
    may_join: F,
    picked: Picks,
    best: Option<(Score, Picks)>,
    bound: Option<Score>,
    steps: &'a mut StepBudget,
}

/// `items` are in order of score. Only a set that scores below `bound` is returned.
pub fn cover(
    items: &[Item],
    short: &[Amount],
    bound: Option<Score>,
    steps: &mut StepBudget,
    may_join: impl Fn(usize, &[usize]) -> bool,
) -> Option<(Score, Picks)> {
    let width = short.len();
    let mut rest = SmallVec::from_elem(0, (items.len() + 1) * width);
    for (at, item) in items.iter().enumerate().rev() {
        for (resource, amount) in item.gives.iter().enumerate() {
            rest[at * width + resource] = rest[(at + 1) * width + resource] + amount;
        }
    }
    let mut search = Search {
        items,
        rest,
        may_join,
        picked: Picks::new(),
        best: None,
        bound,
        steps,
    };
    search.extend(0, short, Score::default());
    search.best
}

impl<F: Fn(usize, &[usize]) -> bool> Search<'_, F> {
    fn extend(&mut self, from: usize, short: &[Amount], score: Score) {
        if short.iter().all(|amount| *amount <= 0) {
            if self.bound.is_none_or(|bound| score < bound) {
                (self.bound, self.best) = (Some(score), Some((score, self.picked.clone())));
            }
            return;
        }
        for at in from..self.items.len() {
            let item = self.items[at];
            let can_make_up = short
                .iter()
                .zip(&self.rest[at * short.len()..])
                .all(|(short, rest)| short <= rest);
            // The first set is always worked out, so that a search at its bound still has an
            // answer.
            let stopped = !self.steps.spend(1) && (self.best.is_some() || at > from + 8);
            if stopped
                || !can_make_up
                || self.bound.is_some_and(|bound| score + item.score >= bound)
            {
                return;
            }
            let helps = short
                .iter()
                .zip(item.gives)
                .any(|(short, gives)| *short > 0 && *gives > 0);
            let repeats = |earlier: &Item| earlier.kind == item.kind && earlier.gives == item.gives;
            if !helps
                || self.items[from..at].iter().any(repeats)
                || !(self.may_join)(item.candidate, &self.picked)
            {
                continue;
            }
            let left: Shortfall = short
                .iter()
                .zip(item.gives)
                .map(|(short, gives)| short - gives)
                .collect();
            self.picked.push(item.candidate);
            self.extend(at + 1, &left, score + item.score);
            self.picked.pop();
            if self.steps.left < -10_000 {
                return;
            }
        }
    }
}

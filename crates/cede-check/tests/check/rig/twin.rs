//! A second engine that has no memo, hears all that the first does, and must rule the same.

use std::collections::BTreeSet;

use cede_engine::{Engine, Ruling, Span, Time};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

pub struct Twin {
    pub engine: Engine,
    /// The twin also plans at times for which neither engine has asked.
    extra_plans: bool,
    next_plan: Option<Time>,
}

impl Twin {
    pub const fn new(engine: Engine, extra_plans: bool) -> Self {
        Self {
            engine,
            extra_plans,
            next_plan: None,
        }
    }

    fn plan(&mut self, now: Time) -> Vec<Ruling> {
        let ordered = self.engine.plan_in_order(now);
        self.next_plan = ordered.plan.next;
        ordered.rulings
    }

    /// Plans when the first engine has, which made these rulings.
    pub fn agrees(&mut self, now: Time, with_memo: &[Ruling]) -> Result<(), String> {
        let without = self.plan(now);
        let mut all = 0..with_memo.len().max(without.len());
        let Some(at) = all.find(|at| with_memo.get(*at) != without.get(*at)) else {
            return Ok(());
        };
        let (with_memo, without) = (with_memo.get(at), without.get(at));
        Err(format!(
            "memo: ruling {at} is {with_memo:?}, and without the memo {without:?}"
        ))
    }

    /// Plans between two plans of the first engine. A ruling there is one that it woke up late for.
    pub fn rests(&mut self, from: Time, until: Time) -> Result<(), String> {
        let mut times = BTreeSet::new();
        if self.extra_plans && until - from > Span(1) {
            // The seed is the time, so that a story keeps its extra plans as it is cut down.
            let mut rng = ChaCha8Rng::seed_from_u64(until.0.unsigned_abs());
            times.extend([Time(rng.random_range(from.0 + 1..until.0)), until - Span(1)]);
        }
        loop {
            times.extend(self.next_plan.filter(|at| *at < until));
            let Some(at) = times.pop_first() else {
                return Ok(());
            };
            if let Some(ruling) = self.plan(at).first() {
                let after = (at - from).0;
                return Err(format!(
                    "late: no plan is due {after} ms later, for {ruling:?}"
                ));
            }
        }
    }
}

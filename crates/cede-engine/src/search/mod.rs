//! Where a waiter's pods go, and the cheapest victims that make room for them.
//!
//! The rules say who may go, at which level and at what cost. A search visits the nodes in the
//! order of a lower bound on both, and ends when the next node cannot beat the best set so far. It
//! does the same on 4 nodes as on 10,000.

mod baseline;
mod bounds;
mod clearing;
mod cover;
mod exact;
mod finishes;
mod greedy;
mod index;
mod levels;
mod moves;
mod offers;
mod placement;
mod problem;
mod ranking;
mod trial;

use crate::ledger::NodeState;
use crate::rules::candidates::{Score, Terms};
use crate::rules::policy;
use crate::rules::room::Waiter;
use crate::rules::victims::{Choice, Tier};
pub use bounds::{NodeBound, Seeker};
pub use clearing::to_clear;
pub use finishes::prospects;
pub use index::{Index, Indexes, Shelf};
pub use moves::with_moves;
pub use placement::{place, place_pods};
pub use problem::Problem;
pub use ranking::Ranking;

/// A search begins with this many nodes, and two more for each pod.
const FIRST_NODES: usize = 1;
/// By this factor it takes more, until no other node could do better.
const WIDENING: usize = 4;

#[derive(Debug, Default)]
pub struct Found<'a> {
    pub choice: Option<Choice<'a>>,
    /// The search reached `searchSteps`, and left something untried.
    pub ran_out: bool,
}

/// The lowest level at which room can be made on these nodes, and there the set of least cost.
pub fn cheapest_on<'a>(waiter: &'a Waiter, terms: Terms, nodes: &[&'a NodeState]) -> Found<'a> {
    Problem::new(waiter, terms, nodes).solve()
}

/// [`cheapest_on`], for a caller that relies only on the set being valid.
pub fn witness_on<'a>(
    waiter: &'a Waiter,
    terms: Terms,
    nodes: &[&'a NodeState],
) -> Option<Choice<'a>> {
    let problem = Problem::surveyed(waiter, terms, nodes);
    let choice = problem.solve().choice?;
    problem.candidates.read_quotas_shared_in(&choice);
    Some(choice)
}

/// [`cheapest_on`] all the nodes.
pub fn cheapest<'a>(waiter: &'a Waiter, terms: Terms, ranking: &mut Ranking<'a, '_>) -> Found<'a> {
    let pods = waiter.form.pods() as usize;
    if ranking.lowest_level(pods).is_none() {
        return Found::default();
    }
    let is_baseline = policy(waiter.view).newest_first;
    if is_baseline && terms.rights.reclaims.anywhere() && !baseline::may_fit(waiter) {
        return Found::default();
    }
    // The bounds know nothing of rules between pods, or of the baseline's order.
    let mut count = if waiter.form.has_pod_rules || is_baseline {
        usize::MAX
    } else {
        FIRST_NODES.saturating_add(pods.saturating_mul(2))
    };
    loop {
        let (nodes, next) = ranking.first(count);
        let found = cheapest_on(waiter, terms, &nodes);
        let Some(next) = next else { return found };
        let others = ranking.scores(pods - 1, next.level).sum();
        let is_final = |choice| found.ran_out || is_unbeaten(waiter, terms, choice, next, others);
        if found.choice.as_ref().is_some_and(is_final) {
            return found;
        }
        count = count.saturating_mul(WIDENING);
    }
}

/// Whether no set is better that puts a pod on a node with the bound `next`, or a later one.
/// `others` is the least that the waiter's other pods would score then.
fn is_unbeaten(
    waiter: &Waiter,
    terms: Terms,
    choice: &Choice,
    next: NodeBound,
    others: Score,
) -> bool {
    let level = choice.level;
    if level.tier == Tier::Protected {
        return next.level.tier == Tier::Protected;
    }
    if terms.is_overdue && choice.is_worth_sparing(waiter.view) {
        return next.level.tier > level.tier;
    }
    // At one level, a better GPU model or a single one may come before a lower cost.
    if next.level != level || waiter.form.models.len() > 1 {
        return next.level > level;
    }
    next.score + others >= bounds::score_of(waiter.view, choice)
}

//! How long searches that a plan has left to the next may excuse a wait past a max wait.

use cede_engine::Plan;

use crate::cluster::Cluster;

/// Each plan gets through one waiter's search at least. An event or a deadline may call for that
/// search again before the rest have had theirs.
const PLANS_PER_WAITER: usize = 2;

#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// The plans in a row that have left searches to the next and changed no standing.
    fruitless_plans: usize,
}

impl Backlog {
    /// Counts a plan. Returns whether an overdue waiter may still be waiting for its search.
    pub fn excuses(&mut self, cluster: &Cluster, plan: &Plan, finished: bool) -> bool {
        if finished || !plan.changed.is_empty() {
            self.fruitless_plans = 0;
            return !finished;
        }
        self.fruitless_plans += 1;
        let waiters = cluster.work.values().filter(|work| work.run().is_none());
        self.fruitless_plans <= PLANS_PER_WAITER * waiters.count()
    }
}

//! The `newest-first` baseline: other projects' work while they are over quota, then the project's
//! own; in each, lower priority and then latest start.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::cover::StepBudget;
use super::greedy::Greedy;
use super::levels::Solution;
use super::place;
use super::problem::{Problem, Site};
use crate::ledger::{Book, Posting, Query, Reads, View};
use crate::model::{AccountKind, Cause, Dimension};
use crate::rules::quota::{self, Fit};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::world::{AccountKey, Share, WorkKey};

pub fn newest_first(problem: &Problem, sites: &[&Site]) -> Option<Solution> {
    let candidates = &problem.candidates;
    let mut order = Vec::from_iter(0..candidates.all.len());
    order.sort_by_cached_key(|at| {
        let one = &candidates[*at];
        (one.opens, one.score.age, candidates.juniority(*at))
    });
    let reclaimable = reclaimable(problem.waiter);
    let may_go = |one: usize, _: &[usize]| {
        let one = &candidates[one];
        one.cause != Cause::Quota || reclaimable.binary_search(&one.posting.work).is_ok()
    };
    Greedy::new(problem, sites).run(&order, &mut StepBudget::new(u32::MAX), may_go)
}

/// A quick test that a waiter which reclaims passes whenever it can be placed.
pub fn may_fit(waiter: &Waiter) -> bool {
    let (view, work) = (waiter.view, waiter.work);
    let is_lower = |one: &&Posting| one.stoppable && one.priority < work.priority();
    let own = view.placed(work.account).filter(is_lower);
    let mut gone = reclaimable(waiter);
    gone.extend(own.map(|one| one.work).chain(view.idlers().iter().copied()));
    gone.sort_unstable();
    let outlook = Outlook::at(Horizon::Later).with(|one| one.gone = &gone);
    waiter.form.has_pod_rules || place(waiter, &outlook).is_some()
}

/// The work of other projects that goes before each is back within its quota, by key. It is taken in
/// order wherever it runs, even on a node that cannot be cleared.
fn reclaimable(waiter: &Waiter) -> Vec<WorkKey> {
    waiter.view.reads.note(Query::AnyNode);
    let reads = Reads::unrecorded();
    let view = &waiter.view.reading_into(&reads);
    let others = view
        .accounts(AccountKind::Project)
        .filter(|one| *one != waiter.work.account);
    let mut all = Vec::from_iter(others.flat_map(|account| newest_above_quota(view, account)));
    all.sort_unstable();
    all
}

fn newest_above_quota(view: &View, account: AccountKey) -> Vec<WorkKey> {
    let usage = view.usage(account);
    let total = usage.total();
    let is_over = |one| usage.quota(one).is_some_and(|quota| total[one] > quota);
    if !Dimension::ALL.into_iter().any(is_over)
        && quota::gpus_above(view, account, |usage| usage.running_gpus) == 0
    {
        return Vec::new();
    }
    let mut runs = Vec::from_iter(view.placed(account).filter(|one| one.stoppable));
    runs.sort_by_cached_key(|one| {
        let spec = &view.work(one.work).spec;
        let started = one.clock.started.unwrap_or(view.now);
        let newest = (started, spec.submitted, spec.sequence, &spec.id);
        (one.stay.runs(), one.priority, Reverse(newest))
    });
    let mut gone: BTreeMap<Book, Share> = BTreeMap::new();
    runs.retain(|one| {
        let fit = Fit::at(account, one.charge(), |book, _| {
            let usage = view.usage_in(book);
            (
                usage,
                usage.total() - gone.get(&book).copied().unwrap_or_default(),
            )
        });
        let borrows = fit.borrowing().partly != 0;
        for (book, share) in one.charge().entries().filter(|_| borrows) {
            *gone.entry(book).or_default() += share;
        }
        borrows
    });
    runs.into_iter().map(|one| one.work).collect()
}

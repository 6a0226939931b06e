//! What a limit keeps back. Every limit on the way up applies: of each account, of each model that
//! it names, and of each user in it.

use super::claims::{Barrier, Claim};
use super::quota;
use crate::ledger::*;
use crate::model::Dimension;
use crate::world::*;

/// By how much a waiter would pass one limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Excess {
    pub book: Book,
    pub dimension: Dimension,
    pub amount: Amount,
}

/// The books with limits in which some work counts, each with its usage and the work's share there.
pub fn limited<'v>(
    view: &'v View,
    charge: Charge<'v>,
) -> impl Iterator<Item = (Book, &'v Usage, Share)> + use<'v> {
    let debits = charge.debits.iter();
    debits.filter_map(move |one| Some((one.book, view.limited_usage(one.book)?, charge.of(one))))
}

/// The highest account whose limits bear on some work.
pub fn highest_account(view: &View, charge: Charge) -> Option<AccountKey> {
    let accounts = limited(view, charge).map(|(book, ..)| book.account);
    accounts.min_by_key(|account| view.path(*account).len())
}

/// The first limit that some work would pass beside what `others` takes of each book.
pub fn first_passed(
    view: &View,
    charge: Charge,
    others: impl Fn(&Usage) -> Share,
) -> Option<Barrier> {
    limited(view, charge).find_map(|(book, usage, own)| {
        let total = others(usage) + own;
        let is_over = |one: &Dimension| usage.limit(*one).is_some_and(|limit| total[*one] > limit);
        own.dimensions()
            .find(is_over)
            .map(|dimension| Barrier::Limit {
                book,
                dimension,
                wanted: own[dimension],
                is_rollout: false,
            })
    })
}

/// Whether so much usage passes any of a book's limits.
pub fn passes_any(usage: &Usage, total: Share) -> bool {
    let is_over = |one| usage.limit(one).is_some_and(|limit| total[one] > limit);
    Dimension::ALL.into_iter().any(is_over)
}

/// All that a book would count with the waiter, less what is going. `covered` are the waiter's GPUs
/// that its reservations have already.
pub fn total_with(
    claim: &Claim,
    (book, usage, own): (Book, &Usage, Share),
    covered: Amount,
) -> Share {
    // What the rest of its reservation may come to use does not keep it out of that reservation.
    // Nor does it end a hold that has been given: reserved work could otherwise push the holder over
    // its limit, which would spare the victims that both count on, and both would start over.
    if claim.reserved || claim.is_being_freed {
        usage.staying() + own
    } else {
        usage.total() + own - quota::twice_in(book, covered)
    }
}

/// Fills in what a claim says of limits.
pub fn apply(view: &View, work: &Work, claim: &mut Claim, covered: Amount) {
    let (mut excesses, mut bound) = (Vec::new(), None);
    let (mut is_over_now, mut hopeless) = (false, false);
    for (book, usage, own) in limited(view, claim.charge()) {
        let total = total_with(claim, (book, usage, own), covered);
        let [going, stuck] = going_beside(view, work, usage);
        for (dimension, limit) in limits_on(view, work, usage, own) {
            is_over_now |= total[dimension] + going[dimension] > limit;
            let amount = total[dimension] + stuck[dimension] - limit;
            if amount <= 0 {
                continue;
            }
            hopeless |= amount > most_relief(view, work, claim, book, usage)[dimension];
            excesses.push(Excess {
                book,
                dimension,
                amount,
            });
            let joins_others =
                claim.share[Dimension::Workloads] == 0 && dimension != Dimension::Workloads;
            bound.get_or_insert(Barrier::Limit {
                book,
                dimension,
                wanted: own[dimension].max(1),
                is_rollout: joins_others && work.is_scalable(),
            });
        }
    }
    (claim.over_limit, claim.bound) = (excesses, bound);
    (claim.over_limit_now, claim.hopeless) = (is_over_now, hopeless);
}

/// No more than this could be stopped for a waiter in a book: work of lower priority, and under a
/// tenant also what others have borrowed of the waiter's quota.
fn most_relief(view: &View, work: &Work, claim: &Claim, book: Book, usage: &Usage) -> Share {
    let height = view
        .path(work.account)
        .iter()
        .position(|one| *one == book.account);
    let reclaims_there = height.is_some_and(|height| claim.inside.nearest() < height);
    let stays_from = if reclaims_there {
        FIRST
    } else {
        work.priority().into()
    };
    usage.staying() - usage.staying_from(stays_from)
}

/// Whether a holder may start beside all that runs under its limits, be that going or not. Other
/// holds do not count: which of them comes under a limit was settled when they were given.
pub fn may_move_in(view: &View, work: &Work, claim: &Claim) -> bool {
    limited(view, claim.charge()).all(|(_, usage, own)| {
        let [going, _] = going_beside(view, work, usage);
        let running = usage.staying() - usage.held + going + own;
        limits_on(view, work, usage, own).all(|(dimension, limit)| running[dimension] <= limit)
    })
}

pub fn replicas(view: &View, work: &Work) -> Option<Replicas> {
    work.service().map(|service| view.replicas(&service.id))
}

/// The limits that taking `share` could pass. A service that only holds room has yet to start.
fn limits_on<'u>(
    view: &View,
    work: &Work,
    usage: &'u Usage,
    mut share: Share,
) -> impl Iterator<Item = (Dimension, Amount)> + use<'u> {
    share[Dimension::Workloads] +=
        Amount::from(replicas(view, work).is_some_and(|all| all.running == 0));
    let asked = Dimension::ALL
        .into_iter()
        .filter(move |one| share[*one] > 0);
    asked.filter_map(|dimension| Some((dimension, usage.limit(dimension)?)))
}

/// What is going in a book, and what is stuck, less the waiter's own service's place among the
/// workloads.
fn going_beside(view: &View, work: &Work, usage: &Usage) -> [Share; 2] {
    let [_, going, stuck] = replicas(view, work).unwrap_or_default().as_workloads();
    [usage.going - going, usage.stuck - stuck]
}

//! The waiters in the order in which they are served.

use std::collections::BTreeMap;

use crate::cycle::State;
use crate::ledger::{Book, View};
use crate::model::{Dimension, HoldKind, WorkloadId};
use crate::rules::claims::{self, Claim};
use crate::rules::order::{self, Place};
use crate::rules::{limits, quota};
use crate::world::{AccountKey, Share, Work};

/// The members of each crowd, guests aside, with their places.
fn crowds<'a>(
    state: &'a State,
    view: &'a View,
) -> impl Iterator<Item = impl Iterator<Item = (Place, &'a Work)>> {
    let crowds = state.crowds.all.values();
    let crowds = crowds.filter(|crowd| !view.work(crowd.head()).spec.guest);
    crowds.map(move |crowd| {
        let claim = order::claim_in_line(view, view.work(crowd.head()));
        let members = crowd.members().map(move |work| view.work(work));
        members.map(move |work| (order::place(view, work, &claim), work))
    })
}

pub fn first(state: &State, view: &View, count: usize) -> Vec<WorkloadId> {
    let firsts = crowds(state, view).flat_map(|crowd| crowd.take(count));
    let mut places = Vec::from_iter(firsts.map(|(place, _)| place));
    if places.len() > count {
        places.select_nth_unstable(count);
        places.truncate(count);
    }
    places.sort_unstable();
    places.into_iter().map(|place| place.id).collect()
}

/// From 1.
pub fn position(state: &State, view: &View, work: &Work) -> Option<usize> {
    if work.spec.guest || state.crowds.of(work.key).is_none() {
        return None;
    }
    let own = order::place(view, work, &order::claim_in_line(view, work));
    let ahead =
        crowds(state, view).map(|crowd| crowd.take_while(|(place, _)| *place < own).count());
    Some(1 + ahead.sum::<usize>())
}

/// The first `most` of each project that lack nothing but room, and fit their limits together.
pub fn waiting_for_room(state: &State, view: &View, most: usize) -> Vec<WorkloadId> {
    let could_use_new_nodes = |(_, work): &(Place, &Work)| {
        let avoided = work.standing.avoids.as_ref();
        let avoids_all = avoided.is_some_and(|avoided| avoided.nodes.is_empty());
        work.hold(HoldKind::Freeing).is_none()
            && !avoids_all
            && claims::best(view, work).bound.is_none()
    };
    // The members of a crowd are alike, so what keeps one back keeps them all.
    let firsts = crowds(state, view).map(|crowd| crowd.take(most));
    let mut waiters =
        Vec::from_iter(firsts.flat_map(|crowd| crowd.take_while(could_use_new_nodes)));
    waiters.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    let mut asked = Asked::default();
    waiters.retain(|(_, work)| {
        let claims = claims::all(view, work);
        let claim = claims
            .iter()
            .find(|claim| asked.has_room_for(view, work, claim, most));
        claim.inspect(|claim| asked.add(work, claim)).is_some()
    });
    waiters.into_iter().map(|(place, _)| place.id).collect()
}

/// What the waiters that have been counted so far would add to each book.
#[derive(Default)]
struct Asked {
    by_book: BTreeMap<Book, Share>,
    workloads: BTreeMap<AccountKey, usize>,
}

impl Asked {
    fn has_room_for(&self, view: &View, work: &Work, claim: &Claim, most: usize) -> bool {
        let with_earlier = |book, own| own + self.by_book.get(&book).copied().unwrap_or_default();
        let is_under_limits = limits::limited(view, claim.charge()).all(|(book, usage, own)| {
            let total = limits::total_with(claim, (book, usage, with_earlier(book, own)), 0);
            let is_under = |one| usage.limit(one).is_none_or(|limit| total[one] <= limit);
            own.dimensions().all(is_under)
        });
        let fit = quota::Fit::at(work.account, claim.charge(), |book, own| {
            let usage = view.usage_in(book);
            (
                usage,
                usage.at_rank(work.priority().into()) + with_earlier(book, own),
            )
        });
        let workloads = self.workloads.get(&work.account).copied().unwrap_or(0);
        claim.bound.is_none()
            && is_under_limits
            && (work.preemptible() || claim.reserved || fit.is_inside())
            && workloads + claim.share[Dimension::Workloads] as usize <= most
    }

    fn add(&mut self, work: &Work, claim: &Claim) {
        for (book, share) in claim.charge().entries() {
            *self.by_book.entry(book).or_default() += share;
        }
        *self.workloads.entry(work.account).or_default() +=
            claim.share[Dimension::Workloads] as usize;
    }
}

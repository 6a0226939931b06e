//! The waiters in the order in which they are served.

use std::collections::BTreeMap;

use crate::cycle::State;
use crate::ledger::View;
use crate::model::{Dimension, HoldKind, WorkloadId};
use crate::rules::order::{self, Place};
use crate::rules::quota;
use crate::world::{Amount, Share, Work};

/// The members of each line, guests aside, with their places.
fn lines<'a>(
    state: &'a State,
    view: &'a View,
) -> impl Iterator<Item = impl Iterator<Item = (Place, &'a Work)>> {
    let lines = state.lines.all.values();
    let lines = lines.filter(|line| !view.work(line.head()).spec.guest);
    lines.map(|line| {
        let claim = order::claim_in_line(view, view.work(line.head()));
        let members = line.members().map(|work| view.work(work));
        members.map(move |work| (order::place(work, &claim), work))
    })
}

pub fn first(state: &State, view: &View, count: usize) -> Vec<WorkloadId> {
    let firsts = lines(state, view).flat_map(|line| line.take(count));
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
    if work.spec.guest || state.lines.of(work.key).is_none() {
        return None;
    }
    let own = order::place(work, &order::claim_in_line(view, work));
    let ahead = lines(state, view).map(|line| line.take_while(|(place, _)| *place < own).count());
    Some(1 + ahead.sum::<usize>())
}

/// The first `most` of each project that lack nothing but room, and fit its limits together.
pub fn waiting_for_room(state: &State, view: &View, most: usize) -> Vec<WorkloadId> {
    let could_use_new_nodes = |(_, work): &(Place, &Work)| {
        let avoided = work.standing.avoids.as_ref();
        let avoids_all = avoided.is_some_and(|avoided| avoided.nodes.is_empty());
        work.hold(HoldKind::Freeing).is_none()
            && !avoids_all
            && quota::claim(view, work).bound.is_none()
    };
    // The members of a line are alike, so what keeps one back keeps them all.
    let firsts = lines(state, view).map(|line| line.take(most));
    let mut waiters = Vec::from_iter(firsts.flat_map(|line| line.take_while(could_use_new_nodes)));
    waiters.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    let mut asked_by_project: BTreeMap<_, Share> = BTreeMap::new();
    waiters.retain(|(_, work)| {
        let usage = view.usage(work.account);
        let asked = asked_by_project.entry(work.account).or_default();
        let claim = quota::claim_for(view, work, *asked + work.form.share);
        let workloads = asked[Dimension::Workloads] + claim.share[Dimension::Workloads];
        let limit = usage.limit(Dimension::Workloads);
        let spare = limit.map(|limit| limit - usage.staying()[Dimension::Workloads]);
        let fits =
            claim.bound.is_none() && workloads <= spare.unwrap_or(Amount::MAX).min(most as Amount);
        if fits {
            *asked += work.form.share;
            asked[Dimension::Workloads] = workloads;
        }
        fits
    });
    waiters.into_iter().map(|(place, _)| place.id).collect()
}

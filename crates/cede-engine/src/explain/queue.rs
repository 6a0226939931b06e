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
    let heads = state
        .lines
        .all
        .values()
        .map(|line| (line, view.work(line.head())));
    heads
        .filter(|(_, head)| !head.spec.guest)
        .map(|(line, head)| {
            let (claim, members) = (
                order::claim_in_line(view, head),
                line.members().map(|work| view.work(work)),
            );
            members.map(move |work| (order::place(work, &claim), work))
        })
}

pub fn first(state: &State, view: &View, count: usize) -> Vec<WorkloadId> {
    let mut places = Vec::from_iter(
        lines(state, view)
            .flat_map(|line| line.take(count))
            .map(|(place, _)| place),
    );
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
        work.hold(HoldKind::Freeing).is_none()
            && work
                .standing
                .avoids
                .as_ref()
                .is_none_or(|avoided| !avoided.nodes.is_empty())
            && quota::claim(view, work).bound.is_none()
    };
    // The members of a line are alike, so what keeps one back keeps them all.
    let mut waiters = Vec::from_iter(
        lines(state, view).flat_map(|line| line.take(most).take_while(could_use_new_nodes)),
    );
    waiters.sort_unstable_by(|one, other| one.0.cmp(&other.0));
    let mut asked_by_project: BTreeMap<_, Share> = BTreeMap::new();
    waiters.retain(|(_, work)| {
        let (usage, asked) = (
            view.usage(work.account),
            asked_by_project.entry(work.account).or_default(),
        );
        let claim = quota::claim_for(view, work, *asked + work.form.share);
        let workloads = asked[Dimension::Workloads] + claim.share[Dimension::Workloads];
        let spare = usage
            .limit(Dimension::Workloads)
            .map(|limit| limit - usage.staying()[Dimension::Workloads]);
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

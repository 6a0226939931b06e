//! Room that will come by itself, as Jobs finish when they said they would.

use std::collections::BTreeSet;

use super::place;
use crate::model::{Alternative, Time};
use crate::rules::patience::{self, Prospect};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::victims::Choice;
use crate::world::WorkKey;

/// How many of the next expected finishes are tried.
const ENDINGS_TRIED: usize = 256;

/// What a waiter could wait for, instead of stopping these victims now. Finishes count up to `by`.
pub fn prospects(waiter: &Waiter, choice: &Choice, by: Time) -> Vec<Prospect> {
    let finish = next_finish(waiter, by).map(|(finish, at)| (finish, at, choice.cost()));
    let checkpoint = patience::next_checkpoint(waiter.view, choice);
    finish.into_iter().chain(checkpoint).collect()
}

/// The first time up to `by` at which expected finishes leave the waiter room.
fn next_finish(waiter: &Waiter, by: Time) -> Option<(Alternative, Time)> {
    let view = waiter.view;
    let endings = Vec::from_iter(
        view.endings()
            .take_while(|(at, _)| *at <= by)
            .take(ENDINGS_TRIED),
    );
    // A Job that runs past its time is no longer expected to finish.
    view.reached(endings.first()?.0);
    if waiter.claim.bound.is_some() {
        return None;
    }
    let nodes_of = |work: WorkKey| {
        view.posting(work)
            .into_iter()
            .flat_map(|one| &one.seats)
            .map(|seat| seat.node)
    };
    let room_after = |count: usize| {
        let gone = Vec::from_iter(BTreeSet::from_iter(
            endings[..count].iter().map(|(_, work)| *work),
        ));
        let nodes = BTreeSet::from_iter(gone.iter().copied().flat_map(nodes_of));
        let nodes = Vec::from_iter(nodes.into_iter().map(|node| view.node(node)));
        let within = (waiter.form.pods() == 1).then_some(&nodes[..]);
        place(
            waiter,
            &Outlook::at(Horizon::Later).with(|one| (one.gone, one.within) = (&gone, within)),
        )
    };
    room_after(endings.len())?;
    let count =
        1 + Vec::from_iter(1..endings.len()).partition_point(|count| room_after(*count).is_none());
    let seats = room_after(count)?;
    let is_in_the_way = |(_, work): &&(Time, WorkKey)| {
        nodes_of(*work).any(|node| seats.iter().any(|seat| seat.node == node))
    };
    let needed = Vec::from_iter(endings[..count].iter().filter(is_in_the_way));
    let workloads = needed
        .iter()
        .map(|(_, work)| view.work(*work).id().clone())
        .collect();
    let (at, _) = **needed.last()?;
    Some((Alternative::Finish { workloads, at }, at))
}

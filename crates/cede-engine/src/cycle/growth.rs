//! A Job that started with fewer pods than it can use grows into room that no waiter could start
//! in.

use std::cell::OnceCell;

use super::draft::Draft;
use crate::ledger::{Posting, Seats, View, pods_of};
use crate::model::{Action, RulingKind};
use crate::rules::charges::Outfits;
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::{claims, order};
use crate::search;
use crate::world::Work;

/// The first in line that can grow.
pub fn grow(view: &View) -> Option<Draft> {
    let mut growing = Vec::from_iter(view.growing().iter().map(|work| view.work(*work)));
    growing.retain(|work| order::ineligible(view, work).is_none());
    growing.sort_by_cached_key(|work| order::place(view, work, &claims::best(view, work)));
    growing.into_iter().find_map(|work| {
        let posting = view.posting(work.key)?;
        let more =
            (0..work.form.sets.len()).find_map(|set| most_growth(view, work, posting, set))?;
        let all = view.slots(&[&posting.seats[..], &more].concat());
        let mut draft = Draft::edit_run(view, RulingKind::Grow, work, |run| run.slots = all);
        let (workload, slots) = (work.id().clone(), view.slots(&more));
        draft.actions.push(Action::Grow { workload, slots });
        Some(draft)
    })
}

/// Room for as many more pods of a set as fit, found by halving.
fn most_growth(view: &View, work: &Work, posting: &Posting, set: usize) -> Option<Seats> {
    let missing =
        u64::from(work.spec.pod_sets[set].count).saturating_sub(pods_of(&posting.seats, set));
    if missing == 0 {
        return None;
    }
    let domain = work
        .form
        .topology
        .as_ref()
        .zip(work.standing.slots().first())
        .map(|(key, slot)| {
            let value = view
                .find_node(&slot.node)
                .and_then(|node| node.spec.labels.get(key));
            Vec::from_iter(
                view.nodes()
                    .filter(|node| node.spec.labels.get(key) == value),
            )
        });
    let room_for = |pods: u32| {
        let mut counts = vec![0; work.form.sets.len()];
        counts[set] = pods;
        let outlook = Outlook::at(Horizon::Now).with(|one| one.within = domain.as_deref());
        let claims = claims::all_for(view, work, &counts).into_iter();
        let mut unbound = claims.filter(|claim| claim.bound.is_none() && !claim.over_limit_now);
        unbound.find_map(|claim| {
            let waiter = Waiter {
                yields: OnceCell::from(Outfits::ANY),
                ..Waiter::claiming(view, work, claim)
            };
            search::place_pods(&waiter, &counts, &outlook)
        })
    };
    let (mut least, mut most, mut best) = (1, missing as u32, room_for(1)?);
    while least < most {
        let pods = most - (most - least) / 2;
        match room_for(pods) {
            Some(seats) => (least, best) = (pods, seats),
            None => most = pods - 1,
        }
    }
    Some(best)
}

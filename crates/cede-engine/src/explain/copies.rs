//! How many more workloads like a given one would start at once.

use crate::ledger::{Usage, View};
use crate::model::Dimension;
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::{claims, limits};
use crate::search;
use crate::world::{Amount, Work};

/// The first of `most`, half of it, a quarter and so on for which there is free room, within the
/// limits. The copies are placed as one gang, which says nothing of work that heeds other pods or
/// keeps to one domain.
pub fn with_free_room(view: &View, work: &Work, most: u32) -> u32 {
    if work.form.has_pod_rules || work.form.topology.is_some() {
        return 0;
    }
    let mut halves = std::iter::successors(Some(most), |copies| Some(copies / 2));
    let enough = halves.find(|copies| *copies == 0 || have_room(view, work, *copies));
    enough.unwrap_or(0)
}

fn have_room(view: &View, work: &Work, copies: u32) -> bool {
    let of_each = work.form.fewest().into_iter();
    let pods = Vec::from_iter(of_each.map(|pods| pods.saturating_mul(copies)));
    // A claim is of one workload, so the copies are added to the count of workloads here.
    let with_copies = |usage: &Usage| {
        let mut total = usage.total();
        total[Dimension::Workloads] += Amount::from(copies);
        total
    };
    let passes_a_count = |claim: &claims::Claim| {
        limits::limited(view, claim.charge())
            .any(|(_, usage, own)| limits::passes_any(usage, with_copies(usage) + own))
    };
    let claims = claims::all_for(view, work, &pods).into_iter();
    let mut open = claims
        .filter(|claim| claim.bound.is_none() && !claim.over_limit_now && !passes_a_count(claim));
    open.any(|claim| {
        let waiter = Waiter::claiming(view, work, claim);
        search::place_pods(&waiter, &pods, &Outlook::at(Horizon::Now)).is_some()
    })
}

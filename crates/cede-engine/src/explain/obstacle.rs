//! Why preemption does not help a waiter that has no room.

use std::collections::BTreeMap;

use crate::cycle::answer::Why;
use crate::model::Obstacle;
use crate::rules::candidates::{Terms, bit};
use crate::rules::patience;
use crate::rules::room::Waiter;
use crate::rules::victims::{self, Level, Tier};
use crate::search::{Problem, Seeker};
use crate::world::{Amount, Res, narrow};

/// `scarce` is the resource that the waiter lacks, and how much it wants.
pub fn of(waiter: &Waiter, why: &Why, scarce: Option<(Res, Amount)>) -> Obstacle {
    let (view, work) = (waiter.view, waiter.work);
    match (why, victims::disarmed(view, work, &waiter.claim)) {
        (Why::Protected(shielded), _) => {
            let shielded = shielded.clone();
            return Obstacle::Protected { shielded };
        }
        (Why::Undecided, _) => return Obstacle::SearchBound,
        (_, Some(obstacle)) => return obstacle,
        (_, None) => {}
    }
    let rights = victims::rights(view, work, &waiter.claim);
    let is_overdue = patience::wait(view, work, waiter.claim.entitled).is_overdue;
    let terms = Terms::new(view, rights, is_overdue);

    let seeker = Seeker::new(view, &work.form, rights, &waiter.claim);
    let lacks_gpus = scarce.is_some_and(|(res, _)| view.catalogue.is_gpu(res));
    let mut nodes = Vec::from_iter(view.nodes_or_unfilled(lacks_gpus));
    let mut others = view.nodes().filter(|node| seeker.may_stop_any(view, node));
    // More nodes only add to what could be freed, so once that is enough the rest need no look.
    for count in (2..).map(|power| 1_usize << power) {
        let before = nodes.len();
        nodes.extend(others.by_ref().take(count));
        let is_all = nodes.len() < before + count;
        nodes.sort_unstable_by_key(|node| node.key);
        nodes.dedup_by_key(|node| node.key);
        let obstacle = among(&Problem::new(waiter, terms, &nodes), scarce);
        if is_all || obstacle == Obstacle::NoNodeClearable {
            return obstacle;
        }
    }
    Obstacle::NoNodeClearable
}

fn among(problem: &Problem, scarce: Option<(Res, Amount)>) -> Obstacle {
    let (view, work) = (problem.waiter.view, problem.waiter.work);
    let candidates = &problem.candidates;
    let sites = || problem.sites.iter().chain(&problem.too_small);
    let class = work.class_name().into();
    let no_candidates = Obstacle::NoCandidates { class };
    let at = |(res, _): (Res, _)| candidates.resources.iter().position(|one| *one == res);
    let Some(((res, wanted), at)) = scarce.zip(scarce.and_then(at)) else {
        if sites().all(|site| site.stakes.is_empty()) {
            return no_candidates;
        }
        return Obstacle::NoNodeClearable;
    };
    let mut gives: BTreeMap<usize, Amount> = BTreeMap::new();
    for stake in sites().flat_map(|site| &site.stakes) {
        if candidates[stake.candidate].opens.tier < Tier::Protected && stake.gives[at] > 0 {
            *gives.entry(stake.candidate).or_default() += stake.gives[at];
        }
    }
    if gives.is_empty() {
        return no_candidates;
    }
    // The smallest go first, and no more than each account has borrowed.
    let mut gives = Vec::from_iter(gives);
    gives.sort_by_key(|(_, amount)| *amount);
    let (mut taken, mut freeable) = (BTreeMap::<_, Vec<usize>>::new(), 0);
    let level = Level::LAST_UNPROTECTED;
    for (one, amount) in gives {
        let taken = taken.entry(candidates[one].rank()).or_default();
        let others = taken.iter().copied();
        if !candidates[one].tight || candidates.may_join(one, others, level, bit(at)) {
            taken.push(one);
            freeable += amount;
        }
    }
    if freeable + sites().map(|site| site.free[at].max(0)).sum::<Amount>() >= wanted {
        return Obstacle::NoNodeClearable;
    }
    let (resource, freeable) = (view.catalogue[res].name.clone(), narrow(freeable));
    Obstacle::TooLittle { resource, freeable }
}

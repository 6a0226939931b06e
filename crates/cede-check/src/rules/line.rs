//! Nobody waits who need not, and nobody is passed unfairly.

use cede_engine::{Span, VictimRule, listed};

use crate::pass::{Grant, Moment, Pass};
use crate::placement::{GivenBack, plain_fit};
use crate::tiers::Waiter;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};
use crate::{cost, headroom, quota};

pub fn check(pass: &Pass, found: &mut Findings) {
    // Work that starts in its own hold passes nobody.
    let passing: Vec<Grant> = pass
        .grants
        .iter()
        .copied()
        .filter(|grant| pass.was(grant.work).hold.is_none())
        .collect();
    let holders = pass
        .cluster
        .in_flux()
        .filter(|work| work.standing.hold.is_some());
    for waiter in first_of_each_likeness(pass).chain(holders) {
        has_no_room(pass, waiter, &passing, found);
    }
    for waiter in first_of_each_likeness(pass) {
        not_passed_by_its_like(pass, waiter, &passing, found);
    }
}

/// Of those with no hold and no node to avoid, which would set them apart.
fn first_of_each_likeness<'a>(pass: &Pass<'a>) -> impl Iterator<Item = &'a Tracked> {
    let cluster = pass.cluster;
    cluster.lines.values().filter_map(|line| {
        let mut waiters = line.iter().map(|(.., id)| &cluster.work[id]);
        waiters.find(|work| work.standing.hold.is_none() && work.standing.avoids.is_none())
    })
}

fn has_no_room<'a>(
    pass: &Pass<'a>,
    waiter: &'a Tracked,
    passing: &[Grant<'a>],
    found: &mut Findings,
) {
    let mut given_back: GivenBack = passing
        .iter()
        .map(|grant| (grant.work, grant.slots))
        .collect();
    if plain_fit(pass, waiter, &given_back).is_none()
        || !quota::needs_only_room(pass, waiter)
        || headroom::is_lacking_for(pass, waiter)
    {
        return;
    }
    if let Some(nodes) = plain_fit(pass, waiter, &Vec::new()) {
        return found.add(
            Rule::LeftWaiting,
            waiter.id(),
            format!("waits, and has room on {}", listed(&nodes)),
        );
    }
    let mut grants = passing.iter();
    let is_later = |work| quota::surely_ahead(pass, waiter, work);
    given_back.retain(|_| {
        grants
            .next()
            .is_some_and(|grant| grant.grows || is_later(grant.work))
    });
    if let Some(nodes) = plain_fit(pass, waiter, &given_back) {
        found.add(
            Rule::Order,
            waiter.id(),
            format!(
                "waits while later work takes its room on {}",
                listed(&nodes)
            ),
        );
    }
}

fn not_passed_by_its_like(pass: &Pass, waiter: &Tracked, passing: &[Grant], found: &mut Findings) {
    for work in passing
        .iter()
        .filter(|grant| !grant.grows)
        .map(|grant| grant.work)
    {
        let alike =
            || work.spec.pod_sets == waiter.spec.pod_sets && work.likeness() == waiter.likeness();
        // What takes longer to leave is kept out of a reservation sooner.
        let leaves = |work: &Tracked| (work.spec.declared.checkpoint_time, work.spec.grace);
        let mut against = pass
            .cluster
            .standing_reservations(pass.now)
            .filter(|one| !one.admits(waiter));
        let let_in = against.any(|one| one.admits(work) || leaves(work) != leaves(waiter));
        let mut maintenance = pass.cluster.standing_maintenance(pass.now);
        let let_in = let_in
            || maintenance
                .any(|(one, _)| !one.overrides.is_empty() || leaves(work) != leaves(waiter));
        if waiter.seniority() < work.seniority()
            && alike()
            && !let_in
            && headroom::wanted_by(pass, waiter).is_none()
        {
            found.add(
                Rule::Order,
                waiter.id(),
                format!("is passed by {}, which is alike and later", work.id()),
            );
        }
    }
}

/// Cost delays a stop and never prevents it.
pub fn max_waits(pass: &Pass, found: &mut Findings) {
    let settings = &pass.cluster.settings;
    if settings.victims != VictimRule::LeastCost {
        return;
    }
    for work in first_of_each_likeness(pass).filter(|work| quota::needs_only_room(pass, work)) {
        let waiter = Waiter {
            work,
            inside_quota: quota::surely_inside(pass, work),
        };
        let waited: Span = pass.now - work.standing.waiting_since.unwrap_or(work.spec.submitted);
        let overdue = waited >= cost::patience(pass.cluster, work, waiter.inside_quota).max_wait;
        if !overdue
            || waiter.disarmed(pass).is_some()
            || waiter.inside_quota != quota::maybe_inside(pass, work)
        {
            continue;
        }
        let victims = waiter.plain_victims(pass, Moment::END, None);
        if let Some(victims) = victims.filter(|_| !headroom::is_lacking_for(pass, work)) {
            let victims: Vec<_> = victims.into_iter().map(Tracked::id).collect();
            found.add(
                Rule::MaxWait,
                work.id(),
                format!("has waited {waited}, and could stop {}", listed(&victims)),
            );
        }
    }
}

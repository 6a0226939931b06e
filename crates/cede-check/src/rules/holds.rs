//! Holds are given for cause, and respected.

use cede_engine::{Hold, HoldKind, Outcome, Slot, StopCause, VictimRule};

use super::starts;
use crate::pass::{Moment, Pass};
use crate::quota;
use crate::tracked::{Tracked, wanted};
use crate::violation::{Findings, Rule};

pub fn check(pass: &Pass, found: &mut Findings) {
    let mut takers: Vec<(&Tracked, &[Slot])> = pass
        .grants
        .iter()
        .map(|grant| (grant.work, grant.slots))
        .collect();
    for (work, hold) in pass
        .cluster
        .in_flux()
        .filter_map(|work| Some((work, pass.new_hold(work)?)))
    {
        starts::may_have(pass, work, &hold.slots, found);
        starts::may_use_nodes(pass, work, &hold.slots, found);
        starts::in_one_domain(pass, work, &hold.slots, found);
        match hold.kind {
            HoldKind::Freeing => {
                will_have_room(pass, work, hold, found);
                takers.push((work, &hold.slots));
            }
            HoldKind::Starving => has_starved(pass, work, found),
        }
    }
    for (taker, slots) in &takers {
        respects_holds(pass, taker, slots, found);
    }
    for id in pass.before.keys() {
        outranked_fairly(pass, &pass.cluster.work[id], &takers, found);
    }
}

fn will_have_room(pass: &Pass, work: &Tracked, hold: &Hold, found: &mut Findings) {
    for (slot, shape) in work.shaped(&hold.slots) {
        for (resource, _) in wanted(shape)
            .filter(|(name, _)| pass.left_in_the_end(&slot.node, name, Moment::END) < 0)
        {
            found.add(
                Rule::MakesRoom,
                work.id(),
                format!("holds {resource} on {} that will not be free", slot.node),
            );
        }
    }
    let staying = |other: &Tracked| !pass.is_going_at(other, Moment::END);
    if let Some(dimension) = quota::past_limit(pass, work, work.share, staying) {
        found.add(
            Rule::Limit,
            work.id(),
            format!("holds room past its project's limit.{dimension}"),
        );
    }
    let exempt = work.spec.guest || pass.cluster.may_be_on_reservation(pass.now, work);
    if !work.preemptible() && !exempt && !quota::maybe_inside(pass, work) {
        found.add(
            Rule::NonPreemptible,
            work.id(),
            "is not preemptible, and holds borrowed room",
        );
    }
}

fn has_starved(pass: &Pass, work: &Tracked, found: &mut Findings) {
    let age = pass.now - work.spec.submitted;
    if pass
        .cluster
        .settings
        .hold_after
        .is_none_or(|after| age < after)
    {
        found.add(
            Rule::Starvation,
            work.id(),
            format!("holds nodes {age} after its submission"),
        );
    }
    if pass
        .cluster
        .in_flux()
        .filter(|other| other.hold(HoldKind::Starving).is_some())
        .count()
        > 1
    {
        found.add(
            Rule::Starvation,
            work.id(),
            "holds nodes while another starving waiter does",
        );
    }
}

fn respects_holds(pass: &Pass, taker: &Tracked, slots: &[Slot], found: &mut Findings) {
    let had_room = pass
        .was(taker)
        .hold
        .as_ref()
        .is_some_and(|hold| hold.kind == HoldKind::Freeing);
    for (slot, shape) in taker.shaped(slots) {
        let holders = pass
            .cluster
            .on_node(&slot.node)
            .filter(|other| other.id() != taker.id());
        for (holder, hold) in
            holders.filter_map(|other| Some((other, other.standing.hold.as_ref()?)))
        {
            // What starts after it is not its doing.
            let started = pass
                .grants
                .iter()
                .rposition(|grant| grant.work.id() == taker.id());
            let moment = Moment {
                grants: started.map_or(usize::MAX, |at| at + 1),
                ..Moment::END
            };
            let intrudes = wanted(shape).any(|(resource, _)| {
                let held = holder.amount_on(&hold.slots, &slot.node, resource);
                // Nor is a hold of this plan that may have come after it.
                let others = pass
                    .cluster
                    .on_node(&slot.node)
                    .filter(|other| other.id() != taker.id());
                let later = others
                    .filter(|other| may_pass(pass, holder, other))
                    .filter_map(|other| {
                        let new = pass
                            .new_hold(other)
                            .filter(|new| new.kind == HoldKind::Freeing)?;
                        Some(other.amount_on(&new.slots, &slot.node, resource))
                    });
                let uncounted = if hold.kind == HoldKind::Starving {
                    held - later.sum::<i128>()
                } else {
                    0
                };
                held > 0 && pass.left_in_the_end(&slot.node, resource, moment) < uncounted
            });
            let allowed =
                || hold.kind == HoldKind::Starving && (had_room || may_pass(pass, holder, taker));
            if intrudes && pass.new_hold(holder).is_none() && !allowed() {
                found.add(
                    Rule::HeldRoom,
                    taker.id(),
                    format!("takes room on {} that {} holds", slot.node, holder.id()),
                );
            }
        }
    }
}

fn may_pass(pass: &Pass, starving: &Tracked, taker: &Tracked) -> bool {
    !quota::surely_ahead(pass, starving, taker)
        || may_have_lent_its_turn(pass, starving, taker)
        || may_be_stopped(pass, starving, taker)
}

/// At its deadline a hold goes to the first starving waiter, and comes back at once if that one is
/// given room.
fn may_have_lent_its_turn(pass: &Pass, holder: &Tracked, taker: &Tracked) -> bool {
    let others = pass
        .before
        .keys()
        .map(|id| &pass.cluster.work[id])
        .filter(|other| other.id() != taker.id());
    let mut served = others.filter(|other| pass.starts(other) || pass.new_hold(other).is_some());
    pass.was(holder)
        .hold
        .as_ref()
        .is_some_and(|hold| hold.deadline <= pass.now)
        && served.any(|other| !quota::surely_ahead(pass, holder, other))
}

fn may_be_stopped(pass: &Pass, holder: &Tracked, taker: &Tracked) -> bool {
    pass.cluster.settings.victims != VictimRule::Nobody
        && pass
            .cluster
            .class_of(holder)
            .is_some_and(|class| class.preempts)
        && quota::might_stop(pass, holder, taker)
}

/// Room that is being freed goes only to work ahead in line that could stop the holder, and never
/// to its victims.
fn outranked_fairly(
    pass: &Pass,
    work: &Tracked,
    takers: &[(&Tracked, &[Slot])],
    found: &mut Findings,
) {
    let was = pass.was(work);
    let (Some(preemption), Some(hold)) = (&was.preemption, &was.hold) else {
        return;
    };
    if pass.outcome(&preemption.id) != Some(Outcome::Outranked) {
        return;
    }
    let entitled = |(taker, slots): &(&Tracked, &[Slot])| {
        let last_stop = taker.standing.last_stop.as_ref().map(|stop| &stop.why);
        let its_victim = matches!(last_stop, Some(StopCause::Preempted { preemption: id, .. }) if *id == preemption.id);
        let same_room = slots
            .iter()
            .any(|slot| hold.slots.iter().any(|held| held.node == slot.node));
        (same_room || taker.spec.project == work.spec.project)
            && !its_victim
            && !quota::surely_ahead(pass, work, taker)
            && (quota::might_stop(pass, taker, work)
                || pass.cluster.may_be_on_reservation(pass.now, taker))
    };
    if !takers.iter().any(entitled) {
        found.add(
            Rule::HeldRoom,
            work.id(),
            "is outranked, and nobody who may take its room does",
        );
    }
}

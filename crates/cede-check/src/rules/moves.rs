//! Only small Jobs that may be moved are, to room that is theirs until they get there.

use std::collections::BTreeSet;

use cede_engine::{
    Dimension, HoldKind, OnStop, Ruling, RulingKind, Slot, Span, Standing, StopCause,
    WithdrawalCause,
};

use super::starts;
use crate::placement::{Room, When};
use crate::state::{Gone, State, Stay};
use crate::tracked::{Tracked, stop_of, wanted};
use crate::violation::{Findings, Rule};
use crate::waiter::Waiter;
use crate::{budget, cost};

/// A run that a ruling moves, and where to.
pub type Move<'a> = (&'a Tracked, &'a [Slot]);

/// Whether a run may be moved for a waiter that may not stop it.
pub fn loses_little(state: &State, run: &Tracked) -> bool {
    let (most, declared) = (state.cluster.move_max_loss(), &run.spec.declared);
    let mut lost = cost::unsaved(state, run);
    if let Some(saving) = declared.checkpoint_time.filter(|_| !run.distrusted) {
        lost = lost.min(saving);
    }
    let restore = declared.restore_time.or(run.standing.saved.restore_time);
    most > Span::ZERO
        && lost + restore.unwrap_or(state.cluster.settings.restore_time) <= most
        && !state.cluster.refuse_moves.contains(&run.spec.project)
}

/// Whether a run is past its deadline to save, with more unsaved than a move may lose.
pub fn would_lose_too_much(state: &State, run: &Tracked) -> bool {
    let request = run.run().and_then(|run| run.save.as_ref());
    request.is_some_and(|request| {
        let at_deadline = cost::unsaved(state, run) - (state.now - request.deadline);
        state.now >= request.deadline
            && cost::last_checkpoint(state, run) < Some(request.asked)
            && at_deadline.max(Span::ZERO) + cost::restore_time(state.cluster, run)
                > state.cluster.move_max_loss()
    })
}

/// Whether a run would count for other models or parts of cards where it is going.
fn changes_cards(state: &State, run: &Tracked, to: &[Slot]) -> bool {
    let outfits = |slots| state.cluster.outfits_under(run, slots);
    outfits(to) != outfits(&run.occupied)
}

/// What holds of any move, whoever it is for.
pub fn is_lawful(state: &State, (run, to): Move, found: &mut Findings) {
    let cluster = state.cluster;
    starts::may_be_given(state, run, to, found);
    let memory = |slots| run.load_of(slots, cluster).share.get(Dimension::GpuMemory);
    let is_on_its_reservation = cluster
        .standing_reservations(state.now)
        .any(|one| one.admits(run) && run.occupied.iter().any(|slot| one.room_on(&slot.node) > 0));
    let why = if run.spec.replica_of.is_some() || run.occupied.len() > 1 {
        "it is no Job of one pod"
    } else if run.occupied.iter().any(|slot| slot.node == to[0].node) {
        "it is on that node already"
    } else if is_on_its_reservation {
        "it is on its reservation"
    } else if cluster.rations_card_memory(run) && memory(to) > memory(&run.occupied) {
        "that takes more of its accounts' GPU memory"
    } else if changes_cards(state, run, to) {
        "it would count for other cards there"
    } else if has_own_rules(run) {
        "it has rules between pods"
    } else if matches!(cluster.on_stop.get(run.id()), Some(OnStop::Freezes(_))) {
        "it is to be frozen"
    } else if cluster.immovable.contains(run.id()) {
        "others would have to stop with it"
    } else if cluster.lost_when_stopped.contains(run.id()) {
        "nothing would start it again"
    } else {
        return;
    };
    found.add(Rule::Victim, run.id(), format!("is moved although {why}"));
}

fn has_own_rules(run: &Tracked) -> bool {
    let mut shapes = run.spec.pod_sets.iter().map(|set| &set.shape);
    shapes.any(|one| one.affinity.len() + one.anti_affinity.len() + one.spread.len() > 0)
}

/// The resources that the destinations are short of, for all that move there, once `gone` have left.
pub fn short(state: &State, waiter: &Tracked, moves: &[Move], gone: &Gone) -> BTreeSet<String> {
    let mut short = BTreeSet::new();
    let moves = || moves.iter().filter(|(run, _)| gone.contains(run.id()));
    for (run, to) in moves() {
        let mut mover = Waiter::asking(state, run, to);
        mover.yields = waiter.hold(HoldKind::Starving).is_none();
        let room = Room::new(state, &mover, When::Later).without(gone);
        for (Slot { node, .. }, shape) in run.shaped(to) {
            for (resource, _) in wanted(shape) {
                let all = moves().map(|(run, to)| run.amount_on(to, node, resource));
                if room.free(node, resource) < all.sum() {
                    short.insert(resource.to_owned());
                }
            }
        }
    }
    short
}

/// Whether a moving run plainly can still have its destination.
pub fn destination_stands(state: &State, run: &Tracked) -> bool {
    let cluster = state.cluster;
    let Some(arrival) = cluster.work.get(&run.arrival_id()) else {
        return false;
    };
    let mover = Waiter::holding(state, arrival);
    let pods = run.spec.pod_sets.iter().map(|set| run.fewest(set));
    state.stay(run) == Stay::Leaving
        && cluster.ineligible(run).is_none()
        && !budget::is_spent(cluster, &run.spec.project, state.now)
        && cluster.priority(arrival) == cluster.priority(run)
        && arrival.preemptible()
        && !cluster.lost_when_stopped.contains(run.id())
        && !cluster.immovable.contains(run.id())
        && pods.sum::<u32>() == 1
        && !cluster.rations_card_memory(run)
        && !changes_cards(state, run, arrival.held())
        && Room::new(state, &mover, When::Later).holds(arrival.held())
}

/// Whether a waiter has a run yet to move that may have lost its destination, or has not saved.
pub fn any_is_stranded(state: &State, waiter: &Tracked) -> bool {
    let victims = waiter.targets().iter();
    let mut victims = victims.filter_map(|one| state.cluster.work.get(&one.workload));
    victims.any(|run| {
        run.destination().is_some()
            && (!destination_stands(state, run) || would_lose_too_much(state, run))
    })
}

/// A run is given a destination only by a preemption, and keeps it while it can have it.
pub fn destination_is_kept(
    state: &State,
    run: &Tracked,
    new: &Standing,
    ruling: &Ruling,
    found: &mut Findings,
) {
    if run.run().is_none() || new.run.is_none() {
        return;
    }
    let is_chosen = state.cluster.chosen_by(run).is_some();
    let fault = match (
        run.destination(),
        new.hold.as_ref().map(|one| &one.slots[..]),
    ) {
        (None, Some(_)) if ruling.kind != RulingKind::Take => "holds room beside its run",
        (Some(old), Some(new)) if old != new => "is sent elsewhere on its way",
        (Some(_), None) if is_chosen && stop_of(new).is_none() => {
            "is left a victim with nowhere to move to"
        }
        (Some(_), None) if stop_of(new).is_some() && destination_stands(state, run) => {
            "loses the room that it is moving to"
        }
        _ => return,
    };
    found.add(Rule::HeldRoom, run.id(), fault);
}

/// Whether a stop says truly where the run moves, and for whom.
pub fn is_called_for(state: &State, run: &Tracked, why: &StopCause) -> bool {
    let (StopCause::Withdrawn { why }, Some((preemptor, _)), Some([slot])) =
        (why, state.cluster.chosen_by(run), run.destination())
    else {
        return false;
    };
    let in_flight = preemptor.standing.preemption.as_ref();
    in_flight.is_some_and(|preemption| {
        let expected = WithdrawalCause::Move {
            to: slot.node.clone(),
            by: preemptor.id().clone(),
            preemption: preemption.id.clone(),
        };
        WithdrawalCause::from_words(why) == expected
    })
}

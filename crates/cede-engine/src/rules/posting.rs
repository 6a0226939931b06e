//! What a workload or an outside pod counts for in the ledger.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{charges, checkpoints, cost, holds, idle, protections, victims};
use crate::ledger::*;
use crate::model::*;
use crate::world::*;

/// `None` for a workload that neither runs nor holds room.
pub fn of(view: &View, work: &Work) -> Option<Posting> {
    let preemptor = holds::preemptor_of(view, work);
    let stay = match (work.run(), &work.standing.hold) {
        (Some(run), _) => match &run.stop {
            Some(stop) if view.reached(stop.deadline) => Stay::Stuck,
            None if run.leave.is_none() && preemptor.is_none() => Stay::Staying,
            _ => Stay::Leaving,
        },
        (None, Some(hold)) if hold.kind == HoldKind::Freeing => Stay::Freeing,
        (None, Some(_)) => Stay::Starving,
        (None, None) => return None,
    };
    let seats = seats(view, work);
    // A driver must have seen a start before it can be told of a stop.
    let is_seen =
        |run: &Run| !work.presence.pods.is_empty() || view.reached(run.admitted + Span(1));
    let is_within_reach = match stay {
        Stay::Staying => work.run().is_some_and(is_seen),
        Stay::Freeing => holds::is_settled(view, work),
        _ => false,
    };
    let preemptible = victims::is_preemptible(view, work);
    let mut listed = listed(view, work, stay, &seats);
    if stay == Stay::Staying && is_within_reach {
        listed.idle = idle::idleness(view, work);
    }
    let mut posting = Posting {
        work: work.key,
        id: work.id().clone(),
        account: work.account,
        service: work.service().map(|service| service.id.clone()),
        stay,
        preemptor: preemptor.map(|(preemptor, _)| preemptor.key),
        priority: work.priority(),
        rank: work.rank(),
        preemptible,
        stoppable: preemptible && is_within_reach,
        weight: cost::weight(view, &work.form, &seats),
        clock: cost::clock(view, work),
        share: share(view, work, &seats),
        debits: debits(view, work, &seats),
        form: work.form.clone(),
        seats,
        listed,
        arrival: None,
    };
    if let Some(hold) = work.hold(HoldKind::Freeing)
        && matches!(stay, Stay::Leaving | Stay::Stuck)
    {
        let seats = seats_in(view, work, &hold.slots);
        posting.arrival = Some(Arc::new(Posting {
            stay: Stay::Freeing,
            preemptor: None,
            share: share(view, work, &seats),
            debits: debits(view, work, &seats),
            seats,
            listed: Listed::default(),
            ..posting.clone()
        }));
    }
    Some(posting)
}

fn share(view: &View, work: &Work, seats: &[Seat]) -> Share {
    let mut share = Share::only(Dimension::Workloads, work.service().is_none().into());
    for seat in seats {
        let set = &work.form.sets[seat.set];
        share += view.node(seat.node).share(set, seat.pods);
    }
    share
}

fn debits(view: &View, work: &Work, seats: &[Seat]) -> Debits {
    let pods = |seat: &Seat| (view.node(seat.node), &work.form.sets[seat.set], seat.pods);
    charges::on_nodes(
        view,
        (work.account, Some(work.submitter)),
        seats.iter().map(pods),
    )
}

fn listed(view: &View, work: &Work, stay: Stay, seats: &[Seat]) -> Listed {
    let mut listed = Listed::default();
    for victim in work.targets() {
        listed
            .victims
            .push((victim.workload.clone(), victim.admitted));
    }
    let Some(run) = work.run().filter(|run| run.stop.is_none()) else {
        return listed;
    };
    listed.saving = run.save.is_some();
    if stay != Stay::Staying {
        let departure = checkpoints::departure(view, work);
        let to_ask = departure.filter(|one| one.ask && !listed.saving);
        listed.to_ask = to_ask.map(|one| one.since);
        return listed;
    }
    let mut covered: BTreeMap<String, u32> = BTreeMap::new();
    for pod in work.pods(PodState::Running) {
        listed.ready = work.service().is_some();
        let set = work.spec.pod_sets.get(pod.set);
        for name in set.iter().flat_map(|set| &set.budgets) {
            *covered.entry(name.clone()).or_default() += 1;
        }
    }
    listed.covered = covered.into_iter().collect();
    // Shields are read whatever else guards it, since their end must renew the posting.
    let is_shielded = !protections::shields(view, work).is_empty();
    listed.guarded = is_shielded || listed.ready || !listed.covered.is_empty();
    let mut sets = work.spec.pod_sets.iter().zip(0..);
    listed.growing = sets.any(|(set, at)| pods_of(seats, at) < set.count.into());
    if let Some((started, expected)) = run.started.zip(work.declared.expected_runtime)
        && work.service().is_none()
    {
        let progress = work.standing.last_stop.as_ref().map(|stop| stop.progress);
        listed.ends = Some(started + (expected - progress.unwrap_or_default()));
    }
    listed
}

/// Its run's slots and any pods seen beyond them, or else its hold.
fn seats(view: &View, work: &Work) -> Seats {
    let Some(run) = work.run() else {
        let hold = work.standing.hold.as_ref();
        return seats_in(view, work, hold.map_or(&[], |hold| &hold.slots));
    };
    let mut seats = seats_in(view, work, &run.slots);
    let pods = work.presence.pods.iter();
    for seen in merged(pods.filter_map(|pod| seat(view, work, pod.set, &pod.node, 1))) {
        match seats.binary_search_by_key(&(seen.set, seen.node), |one| (one.set, one.node)) {
            Ok(at) => seats[at].pods = seats[at].pods.max(seen.pods),
            Err(at) => seats.insert(at, seen),
        }
    }
    seats
}

fn seats_in(view: &View, work: &Work, slots: &[Slot]) -> Seats {
    let of_slot = |slot: &Slot| seat(view, work, slot.set, &slot.node, slot.pods);
    merged(slots.iter().filter_map(of_slot))
}

fn seat(view: &View, work: &Work, set: usize, node: &str, pods: u32) -> Option<Seat> {
    let node = view.find_node(node)?.key;
    (set < work.form.sets.len() && pods > 0).then_some(Seat { set, node, pods })
}

/// Nobody is stopped for room that a terminating pod will free, until the pod is overdue.
pub fn of_outsider(view: &View, outsider: &Arc<Outsider>) -> OutsidePosting {
    let leaves = outsider.pod.gone_by.is_some_and(|at| !view.reached(at));
    let (node, set) = (view.node(outsider.node), &outsider.set);
    let debits = |project| charges::on_nodes(view, (project, None), [(node, set, 1)].into_iter());
    OutsidePosting {
        of: outsider.clone(),
        stay: if leaves { Stay::Leaving } else { Stay::Staying },
        share: node.share(set, 1),
        debits: outsider.account.map(debits).unwrap_or_default(),
    }
}

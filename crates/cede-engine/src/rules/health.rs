//! Which nodes take GPU work, and whose run cannot go on where it is.

use std::collections::{BTreeMap, BTreeSet};

use crate::ledger::{Condition, NodeState, Posting, View};
use crate::model::*;
use crate::world::{Amount, NodeFacts, Withdrawal, Work};

pub fn condition(view: &View, node: &NodeFacts, lost_after: Option<Span>) -> Condition {
    // Of two reports on one card the graver stands, and else the node's own.
    let mut cards: BTreeMap<&str, &BadCard> = BTreeMap::new();
    for card in node.spec.bad_cards.iter().chain(&node.sensed) {
        let known = cards.entry(&card.id).or_insert(card);
        if (card.failed, card.holder.is_some()) > (known.failed, known.holder.is_some()) {
            *known = card;
        }
    }
    let set_aside = if cards.len() as u64 > taken_out(node) {
        let name = |card: &&BadCard| format!("card {} ({})", card.id, card.why);
        let named = listed(&Vec::from_iter(cards.values().map(name)));
        Some(format!("{named} could still be handed out"))
    } else if let Some((until, why)) = &node.rejected
        && !view.reached(*until)
    {
        Some(format!("its kubelet rejected a GPU pod: {why}"))
    } else {
        None
    };
    let silence = node.silent_since.zip(lost_after);
    let is_lost = silence.is_some_and(|(since, after)| view.reached(since + after));
    let mut closures = Closure::shown_by(&node.spec);
    // A node can be fenced before Kubernetes has tainted it.
    if is_lost && closures.is_empty() {
        closures.push(Closure::Unreachable);
    }
    Condition {
        bad_cards: cards.into_values().cloned().collect(),
        set_aside,
        closures,
        is_lost,
    }
}

/// How many cards or slices a node no longer advertises. The replicas of one card go together.
fn taken_out(node: &NodeFacts) -> u64 {
    let of_resource = |(name, devices): (&String, &u64)| match node.parts.get(name) {
        Some(part) if part.is_shared && part.profile.is_none() => {
            (part.share * *devices).rounded_up()
        }
        _ => *devices,
    };
    let gpus = node.spec.unhealthy.iter().filter(|(name, _)| is_gpu(name));
    gpus.map(of_resource).fold(0, u64::saturating_add)
}

/// Weighs a node's rejection of a pod, as its owner and time, against the last. Returns the one to
/// remember, and whether the fault is the node's, which takes two owners' pods to show.
pub fn blame(
    settings: &Settings,
    last: Option<(String, Time)>,
    (owner, at): (String, Time),
    was_running: bool,
) -> (Option<(String, Time)>, bool) {
    // After a reboot a kubelet rejects the pods that it was running, if it starts before its device
    // plugin.
    if was_running {
        return (last, false);
    }
    let is_second = |(other, then)| other != owner && at - then <= settings.set_aside;
    let is_blamed = last.is_some_and(is_second);
    (Some((owner, at)), is_blamed)
}

/// From when the pods of a silent node count as ended, although its kubelet has not said so.
pub fn given_up_at(node: &NodeFacts, force_after: Option<Span>) -> Option<Time> {
    match node.silent_since? {
        Fact::FENCED => Some(Fact::FENCED),
        since => Some(since + force_after?),
    }
}

impl NodeState {
    /// The GPUs that take new work, and back reservations.
    pub const fn usable_gpus(&self) -> Amount {
        let is_open = self.condition.set_aside.is_none() && self.condition.closures.is_empty();
        if self.exists && is_open { self.gpus } else { 0 }
    }

    /// A card that is known to be bad is not healthy, whether or not its node still advertises it.
    pub fn healthy_gpus(&self) -> Amount {
        let devices = gpus_in(&self.spec.allocatable).saturating_add(gpus_in(&self.spec.unhealthy));
        let each = self.installed_gpus().checked_div(devices.into());
        let bad = self.condition.bad_cards.len() as Amount * each.unwrap_or(0);
        self.gpus.min(self.installed_gpus() - bad).max(0)
    }

    pub fn has_unhealthy_cards(&self) -> bool {
        let installed = self.installed_gpus();
        self.gpus < installed || self.condition.set_aside.is_some() && installed > 0
    }
}

/// Why a run must be stopped and placed again, if it must.
pub fn withdrawal(view: &View, work: &Work, posting: &Posting) -> Option<Withdrawal> {
    let withdrawal = |nodes, why| {
        Some(Withdrawal {
            nodes,
            why,
            may_save: false,
        })
    };
    let seats = posting.seats.iter();
    let mut nodes = Vec::from_iter(seats.map(|seat| view.condition_of(seat.node)));
    nodes.sort_unstable_by_key(|node| &node.name);
    for node in nodes {
        let name = &node.spec.name;
        let has_slot = || work.slot_nodes().any(|one| one == name);
        if node.condition.is_lost && has_slot() {
            let cause = WithdrawalCause::LostNode { node: name.clone() };
            return withdrawal(None, cause.to_string());
        } else if !node.exists && has_slot() {
            let cause = WithdrawalCause::RemovedNode { node: name.clone() };
            return withdrawal(None, cause.to_string());
        }
        let is_failed = |card: &&BadCard| card.failed && card.holder.as_ref() == Some(work.id());
        if let Some(card) = node.condition.bad_cards.iter().find(is_failed) {
            let (node, card, fault) = (name.clone(), card.id.clone(), card.why.clone());
            let cause = WithdrawalCause::FailedCard { node, card, fault };
            return withdrawal(Some(vec![name.clone()]), cause.to_string());
        }
    }
    let (run, within) = (work.run()?, view.settings.bind_deadline);
    let pinned = work.pods(PodState::Pinned);
    let late = pinned.filter(|pod| view.reached(pod.since + within));
    let nodes = Vec::from_iter(BTreeSet::from_iter(late.map(|pod| pod.node.clone())));
    if !nodes.is_empty() {
        let why = format!("its pod did not bind to {} within {within}", listed(&nodes));
        return withdrawal(Some(nodes), why);
    }
    if run.started.is_none() && work.presence.pods.is_empty() && view.reached(run.admitted + within)
    {
        let why = format!("its pods were not all created within {within}");
        return withdrawal(Some(nodes), why);
    }
    // A run whose pods turn out to be refused gives its room back at once. What the driver has said
    // of it goes first, since that may name a node to avoid.
    let is_told = work.withdrawal.as_ref().is_some_and(|told| !told.may_save);
    let fault = work.spec.fault.as_ref()?;
    if is_told || !work.presence.pods.is_empty() {
        return None;
    }
    withdrawal(None, fault.trim_end_matches('.').into())
}

/// A disruption budget that was not overridden may refuse a stop for ever, such as one made just
/// after the decision. Once that stop is overdue it is taken back, and the matter decided again.
pub fn gives_up_stop(view: &View, work: &Work) -> bool {
    work.stop().is_some_and(|stop| {
        stop.why.heeds_disruption_budgets() && view.reached(stop.deadline + Span::secs(1))
    })
}

/// Whether an edit makes a pod at the gate larger than the room that was given for it. Small
/// additions, such as a sidecar's, are counted from then on without a new admission.
pub fn outgrows(work: &Work, edited: &Workload) -> bool {
    let grows = |(old, new): (&PodShape, &PodSet)| {
        let (old, new) = (&old.requests, &new.shape.requests);
        let of = |requests: &Resources, name| requests.get(name).copied().unwrap_or(0);
        let doubles = |(name, small)| of(new, name) / 2 > of(old, name).max(small);
        gpus_in(new) > gpus_in(old) || [(CPU, 1000), (MEMORY, 1 << 30)].into_iter().any(doubles)
    };
    work.has_gated_pods
        && !work.standing.slots().is_empty()
        && work.shapes().zip(&edited.pod_sets).any(grows)
}

/// Keeps a workload off these nodes for a while, or with none named, off all.
pub fn avoidance(view: &View, work: &Work, mut nodes: Vec<String>, why: String) -> Avoidance {
    if let Some(earlier) = &work.standing.avoids
        && !nodes.is_empty()
    {
        nodes.extend_from_slice(&earlier.nodes);
        nodes.sort();
        nodes.dedup();
    }
    let until = view.now + view.settings.set_aside;
    Avoidance { nodes, until, why }
}

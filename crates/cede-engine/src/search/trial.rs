//! The cluster as it would be after some stops and moves, while a search for moves builds them up.

use crate::ledger::{NodeState, Posting, Seat, Seats};
use crate::model::Cost;
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::{moves, pod_rules};
use crate::world::{Amount, Res, WorkKey};

/// A run that leaves its nodes.
#[derive(Clone, Copy)]
pub struct Going<'a> {
    pub run: &'a Posting,
    pub candidate: Option<usize>,
    /// It goes only because the waiter may stop it, so it counts against what its project borrows.
    pub needs_right: bool,
    pub cost: Cost,
    /// `None` if it is stopped.
    pub to: Option<Seat>,
}

#[derive(Clone, Default)]
pub struct Trial<'a> {
    /// The waiter's.
    pub seats: Seats,
    pub going: Vec<Going<'a>>,
    /// The same runs, as an outlook takes them.
    pub gone: Vec<WorkKey>,
}

impl<'a> Trial<'a> {
    pub fn cost(&self) -> Cost {
        self.going.iter().map(|one| one.cost).sum()
    }

    pub fn has(&self, run: &Posting) -> bool {
        self.gone.binary_search(&run.work).is_ok()
    }

    pub fn add(&mut self, going: Going<'a>) {
        let at = self.gone.partition_point(|work| *work < going.run.work);
        self.gone.insert(at, going.run.work);
        self.going.push(going);
    }

    /// What is left for `who`, which is the waiter or a run that moves for it.
    pub fn free(&self, who: &Waiter, waiter: &Waiter, node: &NodeState, res: Res) -> Amount {
        let outlook = Outlook::at(Horizon::Later).with(|one| one.gone = &self.gone);
        let arrives = |one: &Going| {
            let to = one.to.filter(|to| to.node == node.key)?;
            Some(one.run.form.sets[to.set].requested(res))
        };
        let arriving: Amount = self.going.iter().filter_map(arrives).sum();
        who.free(node, res, &outlook) - waiter.needs(&self.seats, node.key, res) - arriving
    }

    fn is_destination(&self, node: &NodeState) -> bool {
        let mut all = self.going.iter().filter_map(|one| one.to);
        all.any(|to| to.node == node.key)
    }

    /// Whether one more of the waiter's pods may be sent to the node. No node is both cleared and
    /// moved to, so that no two runs wait for each other's room.
    pub fn may_seat(&self, waiter: &Waiter, set: usize, node: &NodeState) -> bool {
        let pod = &waiter.form.sets[set];
        let is_in_domain = |key: &String| {
            let first = waiter.view.nodes_of(&self.seats).next().unwrap_or(node);
            let domain = node.spec.labels.get(key);
            domain.is_some() && domain == first.spec.labels.get(key)
        };
        let is_there = |seat: &Seat| (seat.set, seat.node) == (set, node.key);
        waiter.allows(pod, node, &Outlook::at(Horizon::Later))
            && waiter.form.topology.as_ref().is_none_or(is_in_domain)
            && !(self.seats.iter().any(is_there) && pod_rules::allow_only_one(&pod.shape, node))
            && !self.is_destination(node)
    }

    /// Whether a run may be moved to the node. On one that is booked it might soon have to go again.
    pub fn may_receive(&self, mover: &Waiter, set: usize, node: &NodeState) -> bool {
        let has_label = |key| node.spec.labels.contains_key(key);
        node.booked.is_empty()
            && self.seats.iter().all(|seat| seat.node != node.key)
            && mover.allows(&mover.form.sets[set], node, &Outlook::at(Horizon::Later))
            && mover.form.topology.as_ref().is_none_or(has_label)
    }

    /// Spares, the dearest first, each run that the others make room without. Sparing one that was
    /// to move may leave needless those who were to make way for it.
    pub fn hand_back_needless(&mut self, waiter: &Waiter) {
        self.going.sort_by_key(|one| (one.to.is_some(), one.cost));
        for at in (0..self.going.len()).rev() {
            let mut without = self.clone();
            let spared = without.going.remove(at).run;
            without.gone.retain(|work| *work != spared.work);
            let mut nodes = waiter.view.nodes_of(&spared.seats);
            if nodes.all(|node| without.has_room_on(waiter, node)) {
                *self = without;
            }
        }
    }

    /// Whether all that is sent to the node fits there.
    fn has_room_on(&self, waiter: &Waiter, node: &NodeState) -> bool {
        let fits = |who: &Waiter, seat: Seat| {
            let mut requests = who.form.sets[seat.set].requests.iter();
            seat.node != node.key
                || requests.all(|(res, _)| self.free(who, waiter, node, *res) >= 0)
        };
        let arrives = |Going { run, to, .. }: &Going| {
            to.is_none_or(|to| to.node != node.key || fits(&moves::mover(waiter, run), to))
        };
        self.seats.iter().all(|seat| fits(waiter, *seat)) && self.going.iter().all(arrives)
    }
}

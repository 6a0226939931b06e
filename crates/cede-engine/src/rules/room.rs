//! How much room a node has for one waiter, under one set of assumptions.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::charges::Outfits;
use super::claims::{self, Claim};
use super::{holds, maintenance, reservations};
use crate::ledger::{NodeState, Seat, View};
use crate::model::*;
use crate::world::*;

/// A workload that wants room under one of its claims, with what has been worked out about it.
#[derive(Clone)]
pub struct Waiter<'a> {
    pub view: &'a View<'a>,
    pub work: &'a Work,
    pub form: &'a Form,
    pub claim: Claim,
    /// The maintenance whose nodes it may not be sent to just now.
    pub kept_off: Vec<&'a Maintenance>,
    /// Where it must leave the starving holder's room alone. Few waiters ever meet that room, so
    /// this is worked out when one does.
    pub yields: OnceCell<Outfits>,
}

/// The moment at which room is counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Horizon {
    Now,
    NowIgnoringHolds,
    /// Once all that is leaving has left.
    Later,
    LaterIgnoringHolds,
    /// Once every Job has ended.
    JobsEnded,
    Empty,
}

/// What a placement heeds. Reasons come from asking what would fit if one thing were different.
#[derive(Clone, Copy, Debug)]
pub struct Outlook<'a> {
    pub horizon: Horizon,
    /// Workloads taken to have left, in order.
    pub gone: &'a [WorkKey],
    /// The only nodes to use.
    pub within: Option<&'a [&'a NodeState]>,
    /// The only resources that count.
    pub only: Option<&'a [Res]>,
    pub reservations: bool,
    pub health: bool,
    /// Nodes under maintenance, and those where its start failed.
    pub avoided: bool,
    pub models: bool,
    pub topology: bool,
}

impl<'a> Outlook<'a> {
    pub const fn at(horizon: Horizon) -> Self {
        Self {
            horizon,
            gone: &[],
            within: None,
            only: None,
            reservations: true,
            health: true,
            avoided: true,
            models: true,
            topology: true,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn has_left(&self, work: WorkKey) -> bool {
        self.gone.binary_search(&work).is_ok()
    }
}

/// The source of the first of a pod's node rules that the node fails.
pub fn failed_rule<'a>(shape: &'a PodShape, node: &Node) -> Option<&'a str> {
    let meets = |needed: &Requirement| match needed.key.as_str() {
        NODE_NAME => needed.test.passes(Some(&node.name)),
        key => needed.test.passes(node.labels.get(key).map(String::as_str)),
    };
    let passes = |rule: &NodeRule| rule.terms.iter().any(|term| term.iter().all(meets));
    Some(&shape.node_rules.iter().find(|rule| !passes(rule))?.source)
}

/// The key of the first taint that keeps a pod off the node.
pub fn barring_taint<'a>(shape: &PodShape, node: &'a Node) -> Option<&'a str> {
    let is_tolerated = |taint| shape.tolerations.iter().any(|one| one.tolerates(taint));
    Some(&node.taints.iter().find(|taint| !is_tolerated(taint))?.key)
}

/// Whether neither a taint nor a rule about nodes keeps the pod off the node.
pub fn may_enter(shape: &PodShape, node: &Node) -> bool {
    barring_taint(shape, node).is_none() && failed_rule(shape, node).is_none()
}

/// [`may_enter`], were the node neither cordoned nor down.
pub fn may_enter_once_open(shape: &PodShape, node: &Node) -> bool {
    let is_passable = |taint: &Taint| {
        CLOSING_TAINTS.iter().any(|(key, _)| *key == taint.key)
            || shape.tolerations.iter().any(|one| one.tolerates(taint))
    };
    node.taints.iter().all(is_passable) && failed_rule(shape, node).is_none()
}

/// Whether a pod of this form may be sent to the node, whoever it belongs to and whatever runs
/// there.
pub fn suits(view: &View, form: &Form, set: &SetForm, node: &NodeState, outlook: &Outlook) -> bool {
    let cards_suit = || {
        (!outlook.health || node.condition.set_aside.is_none())
            && (!outlook.models || view.forms.preference(form, node.outfit).is_some())
    };
    let is_there = node.exists && !(outlook.health && node.condition.is_lost);
    is_there && (set.gpu.is_none() || cards_suit()) && may_enter(&set.shape, &node.spec)
}

impl<'a> Waiter<'a> {
    /// One for each of its claims, the best first.
    pub fn all(view: &'a View<'a>, work: &'a Work) -> SmallVec<[Self; 1]> {
        let claims = claims::all(view, work).into_iter();
        claims
            .map(|claim| Self::claiming(view, work, claim))
            .collect()
    }

    /// For the seats that it holds, where the view does not count them.
    pub fn holding(view: &'a View<'a>, work: &'a Work, seats: &[Seat]) -> Self {
        Self::claiming(view, work, claims::on_seats(view, work, seats))
    }

    pub fn claiming(view: &'a View<'a>, work: &'a Work, claim: Claim) -> Self {
        let keeps_off = |one: &&Maintenance| maintenance::keeps_off(view, one, work);
        Self {
            view,
            work,
            form: &work.form,
            claim,
            kept_off: view.maintenance().filter(keeps_off).collect(),
            yields: OnceCell::new(),
        }
    }

    pub fn yields(&self) -> &Outfits {
        let yields = || holds::yielded_outfits(self.view, self.work, &self.claim);
        self.yields.get_or_init(|| self.view.reads.keeping(yields))
    }

    /// What it requests in order to start, GPUs first and then by name.
    pub fn resources(&self) -> SmallVec<[Res; 4]> {
        let all = self.view.catalogue;
        let requests = self.form.needed_sets().flat_map(|set| &set.requests);
        let mut resources: SmallVec<[Res; 4]> = requests.map(|(res, _)| *res).collect();
        resources.sort_by_key(|res| (!all.is_gpu(*res), &all[*res].name));
        resources.dedup();
        resources
    }

    /// Where the node's cards come among the waiter's models.
    pub fn preference(&self, node: &NodeState) -> Option<usize> {
        self.view.forms.preference(self.form, node.outfit)
    }

    /// Of the maintenance that keeps it off a node, that which starts first.
    pub fn maintenance_at(&self, node: &str) -> Option<&'a Maintenance> {
        let here = self.kept_off.iter().filter(|one| one.nodes.contains(node));
        here.min_by_key(|one| one.spec.start).copied()
    }

    fn avoids(&self, node: &String) -> bool {
        let failed = self.work.standing.avoids.as_ref();
        let failed = failed.filter(|one| !self.view.foresees_gone(one.until));
        failed.is_some_and(|one| one.nodes.is_empty() || one.nodes.contains(node))
            || self.maintenance_at(node).is_some()
    }

    /// Whether a pod may be sent to the node, whatever runs there.
    pub fn allows(&self, set: &SetForm, node: &NodeState, outlook: &Outlook) -> bool {
        let cards = set.gpu.zip(self.claim.largest_card);
        let is_too_large = cards.is_some_and(|((res, _), most)| node.card(res) > most);
        let is_unclaimed =
            set.gpu.is_some() && outlook.models && !self.claim.outfits.has(node.outfit);
        suits(self.view, self.form, set, node, outlook)
            && (!(is_too_large || is_unclaimed) || outlook.horizon == Horizon::Empty)
            && !(outlook.avoided && self.avoids(&node.spec.name))
    }

    pub fn free(&self, node: &NodeState, res: Res, outlook: &Outlook) -> Amount {
        let cell = self.view.cell(node, res);
        let must_yield = || cell.starving > 0 && self.yields().has(node.outfit);
        let kept = || if must_yield() { cell.starving } else { 0 };
        let mut free = match outlook.horizon {
            Horizon::Now => cell.free_now() - kept(),
            Horizon::NowIgnoringHolds => cell.free_now() + cell.held,
            Horizon::Later => cell.free_later() - kept(),
            Horizon::LaterIgnoringHolds => cell.free_later() + cell.held,
            Horizon::JobsEnded => cell.capacity - cell.lasting,
            Horizon::Empty => cell.capacity,
        };
        if !outlook.health {
            free += cell.unhealthy;
        }
        if !outlook.gone.is_empty() {
            let holders = self.view.holders(node);
            let gone = holders.filter(|one| outlook.has_left(one.work));
            free += gone.map(|holder| holder.amount(res)).sum::<Amount>();
        }
        if outlook.reservations && !node.booked.is_empty() && self.view.catalogue.is_gpu(res) {
            free = reservations::left_to(self, node, (res, free), outlook);
        }
        free
    }

    /// What these seats take of one resource on one node.
    pub fn needs(&self, seats: &[Seat], node: NodeKey, res: Res) -> Amount {
        let amount =
            |seat: &Seat| self.form.sets[seat.set].requested(res) * Amount::from(seat.pods);
        let here = seats.iter().filter(|seat| seat.node == node);
        here.map(amount).sum()
    }

    /// How many pods of a set the node has room for, up to `most`, beside the seats in `placed`.
    pub fn hosts(
        &self,
        set: &SetForm,
        node: &NodeState,
        outlook: &Outlook,
        most: u32,
        placed: &[Seat],
    ) -> u32 {
        let mut pods = most;
        for (res, each) in &set.requests {
            if pods > 0 && outlook.only.is_none_or(|only| only.contains(res)) {
                let free = self.free(node, *res, outlook) - self.needs(placed, node.key, *res);
                pods = times_in(free, *each, pods);
            }
        }
        let is_allowed = pods > 0 && self.allows(set, node, outlook);
        if is_allowed { pods } else { 0 }
    }

    /// Whether each of these seats is allowed, and has what it requests by the measure of `free`.
    fn fits_by(
        &self,
        seats: &[Seat],
        horizon: Horizon,
        free: impl Fn(&NodeState, Res) -> Amount,
    ) -> bool {
        let mut seats = seats.to_vec();
        seats.sort_unstable_by_key(|seat| seat.node);
        let mut by_node = seats.chunk_by(|one, other| one.node == other.node);
        by_node.all(|here| {
            let node = self.view.node(here[0].node);
            let fits = |(res, _): &(Res, _)| free(node, *res) >= self.needs(here, node.key, *res);
            here.iter().all(|seat| {
                let set = &self.form.sets[seat.set];
                self.allows(set, node, &Outlook::at(horizon)) && set.requests.iter().all(fits)
            })
        })
    }

    pub fn has_room(&self, seats: &[Seat], horizon: Horizon) -> bool {
        self.has_room_in(seats, &Outlook::at(horizon))
    }

    pub fn has_room_in(&self, seats: &[Seat], outlook: &Outlook) -> bool {
        self.fits_by(seats, outlook.horizon, |node, res| {
            self.free(node, res, outlook)
        })
    }

    /// Whether no pod is in the way of these seats, whoever else holds or has reserved room there.
    pub fn finds_vacant(&self, seats: &[Seat]) -> bool {
        self.fits_by(seats, Horizon::Now, |node, res| {
            let cell = self.view.cell(node, res);
            cell.capacity - cell.used
        })
    }
}

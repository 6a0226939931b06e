//! The nodes that a waiter could use, and what each candidate would give back there.

use smallvec::SmallVec;

use super::offers::Load;
use super::place;
use crate::ledger::{Idleness, NodeState, Seat};
use crate::rules::candidates::{Candidates, Mask, Terms, bit};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::{pod_rules, reservations};
use crate::world::{Amount, SetForm, times_in};

/// So much of each of the waiter's resources.
pub type Amounts = SmallVec<[Amount; 4]>;

/// What a candidate gives back on one site.
#[derive(Clone, Debug)]
pub struct Stake {
    pub candidate: usize,
    pub gives: Amounts,
}

/// A node that could take a pod if all its candidates went.
#[derive(Clone, Debug)]
pub struct Site<'a> {
    pub node: &'a NodeState,
    /// Once all that is leaving has left.
    pub free: Amounts,
    /// The cheapest first.
    pub stakes: Vec<Stake>,
    /// The most pods of each set that may be sent here, whatever room there is.
    allowed: SmallVec<[u32; 4]>,
    /// The most devices of each of the waiter's GPU resources, which come first, that reservations
    /// let it have here. Empty if they set no such limit.
    ceilings: Vec<Amount>,
}

pub struct Problem<'a> {
    pub waiter: &'a Waiter<'a>,
    pub candidates: Candidates<'a>,
    /// What one pod of each set needs.
    pub demands: SmallVec<[Amounts; 1]>,
    /// By name.
    pub sites: Vec<Site<'a>>,
    /// The nodes that the waiter may use, where stopping every candidate would not be enough.
    pub too_small: Vec<Site<'a>>,
    /// On how many of the sites each candidate is.
    pub spans: Vec<u32>,
}

impl<'a> Problem<'a> {
    pub fn new(waiter: &'a Waiter, terms: Terms, nodes: &[&'a NodeState]) -> Self {
        let problem = Self::surveyed(waiter, terms, nodes);
        problem.candidates.read_shared_quotas();
        problem
    }

    /// The caller must read the quotas that its candidates share.
    pub(super) fn surveyed(waiter: &'a Waiter, terms: Terms, nodes: &[&'a NodeState]) -> Self {
        let candidates = candidates(waiter, terms, nodes);
        let demand = |set: &SetForm| {
            candidates
                .resources
                .iter()
                .map(|res| set.requested(*res))
                .collect()
        };
        let mut problem = Self {
            waiter,
            demands: waiter.form.sets.iter().map(demand).collect(),
            candidates,
            sites: Vec::new(),
            too_small: Vec::new(),
            spans: Vec::new(),
        };
        let mut nodes = nodes.to_vec();
        nodes.sort_unstable_by_key(|node| &node.name);
        nodes.into_iter().for_each(|node| problem.survey(node));
        problem.spans = vec![0; problem.candidates.all.len()];
        for stake in problem.sites.iter().flat_map(|site| &site.stakes) {
            problem.spans[stake.candidate] += 1;
        }
        problem
    }

    fn survey(&mut self, node: &'a NodeState) {
        let (waiter, outlook, candidates) = (
            self.waiter,
            Outlook::at(Horizon::Later),
            &mut self.candidates,
        );
        let most = |set: &SetForm| {
            if !waiter.allows(set, node, &outlook) {
                0
            } else if pod_rules::allow_only_one(&set.shape, node) {
                set.fewest.min(1)
            } else {
                set.fewest
            }
        };
        let allowed: SmallVec<_> = waiter.form.sets.iter().map(most).collect();
        if allowed.iter().all(|pods| *pods == 0) {
            return;
        }
        let mut stakes: Vec<Stake> = Vec::new();
        for holder in waiter.view.holders(node) {
            if reservations::shelters(waiter, holder, node) {
                continue;
            }
            let Some(candidate) = candidates.add(holder) else {
                continue;
            };
            let gives = candidates.resources.iter().map(|res| holder.amount(*res));
            match stakes.iter_mut().find(|stake| stake.candidate == candidate) {
                Some(stake) => stake
                    .gives
                    .iter_mut()
                    .zip(gives)
                    .for_each(|(sum, more)| *sum += more),
                None => stakes.push(Stake {
                    candidate,
                    gives: gives.collect(),
                }),
            }
        }
        waiter.view.reads.spend(1 + stakes.len() as u64);
        stakes.sort_by(|one, other| {
            let [one, other] = [one.candidate, other.candidate];
            let by_score = candidates[one].score.cmp(&candidates[other].score);
            by_score.then_with(|| candidates.juniority(one).cmp(&candidates.juniority(other)))
        });
        let gpus = candidates
            .resources
            .iter()
            .take_while(|res| waiter.view.catalogue.is_gpu(**res));
        let site = Site {
            node,
            free: candidates
                .resources
                .iter()
                .map(|res| waiter.free(node, *res, &outlook))
                .collect(),
            stakes,
            allowed,
            ceilings: gpus
                .map_while(|res| reservations::device_ceiling(waiter, node, *res))
                .collect(),
        };
        let most = self.freed(&site, |_| true);
        if (0..self.demands.len()).any(|set| self.hosts(&site, set, &most) > 0) {
            self.sites.push(site);
        } else {
            self.too_small.push(site);
        }
    }

    /// What the site has free once the candidates that `goes` accepts have left.
    pub fn freed(&self, site: &Site, goes: impl Fn(usize) -> bool) -> Amounts {
        let mut free = site.free.clone();
        for stake in site.stakes.iter().filter(|stake| goes(stake.candidate)) {
            free.iter_mut()
                .zip(&stake.gives)
                .for_each(|(free, more)| *free += more);
        }
        for (free, ceiling) in free.iter_mut().zip(&site.ceilings) {
            *free = *ceiling.min(free);
        }
        free
    }

    /// How many pods of a set fit in that much room on the site.
    pub fn hosts(&self, site: &Site, set: usize, free: &[Amount]) -> u32 {
        let needs = self.demands[set]
            .iter()
            .zip(free)
            .filter(|(each, _)| **each > 0);
        needs.fold(site.allowed[set], |pods, (each, free)| {
            times_in(*free, *each, pods)
        })
    }

    /// What so many pods of each set need of one resource.
    pub fn need(&self, load: &[u32], resource: usize) -> Amount {
        let of_sets = load.iter().zip(&self.demands);
        of_sets
            .map(|(pods, each)| each[resource] * Amount::from(*pods))
            .sum()
    }

    /// Spares, the dearest first, each victim that the waiter can do without. `has_room` is given
    /// the one to spare and the rest.
    pub fn spare_needless(
        &self,
        victims: &mut Vec<usize>,
        has_room: impl Fn(usize, &[usize]) -> bool,
    ) {
        let candidates = &self.candidates;
        victims.sort_by_key(|one| candidates[*one].score);
        for at in (0..victims.len()).rev() {
            let spared = victims.remove(at);
            if !(has_room(spared, victims) && candidates.is_under_limits_without(victims)) {
                victims.insert(at, spared);
            }
        }
    }

    /// How many pods of each set these seats put on the site.
    pub fn load_on(&self, site: &Site, seats: &[Seat]) -> Load {
        let mut load = Load::from_elem(0, self.demands.len());
        for seat in seats.iter().filter(|seat| seat.node == site.node.key) {
            load[seat.set] += seat.pods;
        }
        load
    }

    /// What the site is short of for so many pods of each set, before anyone is stopped.
    pub fn lacking(&self, site: &Site, load: &[u32]) -> Mask {
        let is_short = |resource: &usize| self.need(load, *resource) > site.free[*resource].max(0);
        let short = (0..site.free.len()).filter(is_short);
        short.fold(0, |mask, resource| mask | bit(resource))
    }

    /// Whether that much room takes so many pods of each set.
    pub fn takes(&self, free: &[Amount], load: &[u32]) -> bool {
        free.iter()
            .zip(0..)
            .all(|(free, resource)| self.need(load, resource) <= *free.max(&0))
    }
}

/// For a search of these nodes, whose holders have yet to be added.
pub fn candidates<'a>(
    waiter: &'a Waiter,
    mut terms: Terms,
    nodes: &[&NodeState],
) -> Candidates<'a> {
    let mut holders = nodes.iter().flat_map(|node| waiter.view.holders(node));
    terms.rights.takes_idle &=
        holders.any(|one| one.rival.idle != Idleness::Busy) && lacks_gpus(waiter);
    Candidates::new(waiter, terms)
}

/// Waiting for anything but GPUs is no cause to stop idle work.
fn lacks_gpus(waiter: &Waiter) -> bool {
    let gpus = Vec::from_iter(waiter.form.sets.iter().filter_map(|set| Some(set.gpu?.0)));
    place(
        waiter,
        &Outlook::at(Horizon::Later).with(|one| one.only = Some(&gpus)),
    )
    .is_none()
}

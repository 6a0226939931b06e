//! Opens a problem's candidates level by level, until room can be made.

use std::collections::BTreeMap;

use super::cover::StepBudget;
use super::offers::States;
use super::problem::{Problem, Site};
use super::{Found, baseline, exact, greedy};
use crate::ledger::{NodeState, Seats};
use crate::rules::candidates::Score;
use crate::rules::room::{Horizon, Outlook};
use crate::rules::victims::{Choice, Level, Tier, Turn};
use crate::rules::{policy, reservations};
use crate::world::Amount;

/// The greedy search gets at least this many steps, so that it can find a set where the exact one
/// has run out.
const LEAST_GREEDY_STEPS: u32 = 1000;

#[derive(Clone, Debug)]
pub struct Solution {
    pub seats: Seats,
    /// Candidates.
    pub victims: Vec<usize>,
    pub score: Score,
}

/// Sites that a whole placement must stay within.
type Area<'s> = Vec<&'s Site<'s>>;

impl<'a> Problem<'a> {
    pub(super) fn solve(&self) -> Found<'a> {
        let view = self.waiter.view;
        let mut steps = StepBudget::new(view.settings.search_steps);
        let before = steps.left;
        let choice = self.open_levels(&mut steps);
        // A step of the solver takes about a tenth as long as a look at a node.
        view.reads.spend((before - steps.left).unsigned_abs() / 10);
        Found {
            choice,
            ran_out: steps.ran_out,
        }
    }

    fn open_levels(&self, steps: &mut StepBudget) -> Option<Choice<'a>> {
        let (view, form, mut sites) = (
            self.waiter.view,
            self.waiter.form,
            Vec::from_iter(&self.sites),
        );
        if !self.may_fit(&sites, Level::LAST) {
            return None;
        }
        if policy(view).newest_first {
            let solution = baseline::newest_first(self, &sites)?;
            return Some(self.choice(solution, Level::first_of(Tier::Own), true));
        }
        if form.pods() > 1 {
            // Where cost leaves a choice, pods are packed.
            sites.sort_by_key(|site| site.free.first().copied());
        }
        let areas = self.areas(sites);
        let mut at_level = |level| {
            areas
                .iter()
                .find_map(|areas| self.best_at(level, areas, steps))
        };
        let mut levels = self.candidates.levels().into_iter();
        let mut best = levels.find_map(&mut at_level)?;
        let (lowest, tier) = (best.cost(), best.level.tier);
        // A service's last ready replica is not given up for a saving.
        for level in
            levels.take_while(|level| level.tier == tier && level.turn != Turn::LastReplica)
        {
            if !(self.candidates.terms.is_overdue && best.is_worth_sparing(view)) {
                break;
            }
            if let Some(other) = at_level(level)
                && other.spares(&best)
            {
                best = Choice {
                    instead: Some(lowest),
                    ..other
                };
            }
        }
        Some(best)
    }

    /// The best set in any one of these areas, among the candidates that are open at a level.
    fn best_at(&self, level: Level, areas: &[Area], steps: &mut StepBudget) -> Option<Choice<'a>> {
        let form = self.waiter.form;

        let states = if form.has_pod_rules {
            None
        } else {
            States::new(form.fewest())
        };
        let mut best: Option<Solution> = None;
        for sites in areas.iter().filter(|sites| self.may_fit(sites, level)) {
            if let Some(states) = &states {
                exact::improve(self, level, states, sites, &mut best, steps);
            }
            if states.is_none() || steps.ran_out {
                let mut own = StepBudget::new(
                    self.waiter
                        .view
                        .settings
                        .search_steps
                        .max(LEAST_GREEDY_STEPS),
                );
                let found = greedy::cheapest_first(self, level, sites, &mut own);
                steps.ran_out |= own.ran_out;
                best = best.into_iter().chain(found).min_by_key(|one| one.score);
            }
        }
        let best = best?;
        let is_exact = states.is_some() && !steps.ran_out || best.victims.is_empty();
        Some(self.choice(best, level, is_exact))
    }

    /// The sites of each topology domain: first for each model alone, and then for a mixture.
    fn areas<'s>(&self, sites: Area<'s>) -> Vec<Vec<Area<'s>>> {
        let form = self.waiter.form;
        let split = |by_model: bool| {
            let mut areas: BTreeMap<_, Area> = BTreeMap::new();
            for site in &sites {
                let domain = form
                    .topology
                    .as_ref()
                    .map(|key| site.node.spec.labels.get(key));
                let model = by_model.then(|| self.waiter.preference(site.node));
                if domain != Some(None) {
                    areas.entry((model, domain)).or_default().push(*site);
                }
            }
            Vec::from_iter(areas.into_values())
        };
        match (form.models.len(), &form.topology) {
            (2.., _) => vec![split(true), split(false)],
            (_, Some(_)) => vec![split(false)],
            (_, None) => vec![vec![sites]],
        }
    }

    /// A quick test that every answer at this level passes.
    fn may_fit(&self, sites: &[&Site], level: Level) -> bool {
        let (form, candidates) = (self.waiter.form, &self.candidates);
        let is_open = |one: usize| candidates[one].opens <= level;
        let mut left = form.fewest();
        let is_placed = sites.iter().any(|site| {
            let free = self.freed(site, is_open);
            for (set, left) in left.iter_mut().enumerate() {
                *left = left.saturating_sub(self.hosts(site, set, &free));
            }
            left.iter().all(|pods| *pods == 0)
        });
        let open = || Vec::from_iter((0..candidates.all.len()).filter(|one| is_open(*one)));
        is_placed
            && (!candidates.is_over_limit() || candidates.is_under_limits_without(&open()))
            && (form.pods() == 1 || self.quotas_give_enough(sites, level))
    }

    /// Of an account's work at one priority, no more can go than it has borrowed and its largest
    /// workload. A gang that needs more would otherwise be searched for in vain.
    fn quotas_give_enough(&self, sites: &[&Site], level: Level) -> bool {
        let (candidates, form) = (&self.candidates, self.waiter.form);
        let wanted = form.device_count(&form.fewest());
        let gpus = candidates.mask(|res| self.waiter.view.catalogue.is_gpu(res));
        if gpus != 1 || !sites.iter().all(|site| site.node.has_only_whole_cards()) {
            return true;
        }
        let free: Amount = sites.iter().map(|site| site.free[0].max(0)).sum();
        (0..candidates.heights()).all(|height| {
            // For each rank: what is there, and the most that may go.
            let (mut room, mut ranks) = (free, BTreeMap::<_, (Amount, Amount)>::new());
            let stakes = sites.iter().flat_map(|site| &site.stakes);
            for stake in stakes.filter(|stake| candidates[stake.candidate].opens <= level) {
                match candidates.most_from_rank(&candidates[stake.candidate], level, height) {
                    None => room += stake.gives[0],
                    Some((rank, most)) => {
                        let rank = ranks.entry(rank).or_insert((0, most));
                        *rank = (rank.0 + stake.gives[0], rank.1.max(most));
                    }
                }
            }
            let of_ranks = ranks.values().map(|(there, most)| there.min(most));
            room + of_ranks.sum::<Amount>() >= wanted
        })
    }

    /// A run has no stake where a reservation shelters it. If it goes for another of its nodes, it
    /// may leave more there than the reservation takes back, and so spare others.
    fn spare_beside_reservations(&self, seats: &Seats, victims: &mut Vec<usize>) {
        let (waiter, candidates) = (self.waiter, &self.candidates);
        let has_sheltered_victim = |node: &NodeState| {
            waiter.view.holders(node).any(|holder| {
                let is_it = |one: &usize| candidates[*one].posting.work == holder.work;
                reservations::shelters(waiter, holder, node) && victims.iter().any(is_it)
            })
        };
        if waiter.form.has_pod_rules || !waiter.view.nodes_of(seats).any(has_sheltered_victim) {
            return;
        }
        self.spare_needless(victims, |_, rest| {
            let gone = candidates.workloads(rest);
            let outlook = Outlook::at(Horizon::Later).with(|one| one.gone = &gone);
            waiter.has_room_in(seats, &outlook)
        });
    }

    fn choice(&self, solution: Solution, level: Level, exact: bool) -> Choice<'a> {
        let Solution {
            seats, mut victims, ..
        } = solution;
        self.spare_beside_reservations(&seats, &mut victims);
        let chosen = self.candidates.chosen(&victims);
        Choice {
            seats,
            chosen,
            level,
            exact,
            instead: None,
        }
    }
}

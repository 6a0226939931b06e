//! Room that is made by moving small Jobs into holes elsewhere, and by stopping cheap work to open
//! such holes.
//!
//! The search is greedy. Pod by pod, it clears the node whose occupants look cheapest to stop or to
//! move, and it ends by handing back all that turned out to be needless.

use std::cell::{Cell, OnceCell};
use std::collections::BTreeMap;

use super::cover::StepBudget;
use super::problem;
use super::trial::{Going, Trial};
use crate::ledger::{NodeState, Posting, Seat, View};
use crate::model::{Cause, Cost};
use crate::rules::candidates::{Candidates, Mask, Terms};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::victims::{self, Choice, Chosen, Level, Turn};
use crate::rules::{moves, pod_rules, reservations};
use crate::world::{Amount, CARD, Res, narrow, times};

/// Only this many nodes are looked at, up to half of them for their free GPUs.
const MOST_NODES: usize = 256;
/// For each pod, this many nodes that look cheap may turn out not to be.
const MOST_TRIES: usize = 8;
const TRIAL_ENTRIES_PER_STEP: usize = 8;

/// A run that this waiter may stop, or move, or both.
struct Occupant<'a> {
    run: &'a Posting,
    candidate: Option<usize>,
    cost: Cost,
    /// See [`Search::mover`]. Most searches end before they need it.
    mover: OnceCell<Option<Box<Waiter<'a>>>>,
    /// It may be moved even if it may not be stopped.
    loses_little: bool,
}

struct Site<'a> {
    node: &'a NodeState,
    occupants: Vec<Occupant<'a>>,
}

/// One occupant's leaving, with what that is expected to cost, its new room included.
#[derive(Clone, Copy)]
struct Departure<'s, 'a> {
    occupant: &'s Occupant<'a>,
    moves: bool,
    estimate: Cost,
}

/// What it would cost to open a hole, if one can be opened, by a moving pod's GPUs and models.
type HoleCosts<'a> = BTreeMap<(Amount, &'a [String]), Option<Cost>>;

struct Search<'a> {
    waiter: &'a Waiter<'a>,
    candidates: Candidates<'a>,
    /// The waiter's GPU resources. Moves are made only for those, so its victims must borrow them.
    gpus: Mask,
    /// By name.
    sites: Vec<Site<'a>>,
    level: Level,
    steps: Cell<StepBudget>,
}

/// Room with moves that is better than these victims, or any if there are none. Levels open as they
/// do for victims alone.
pub fn with_moves<'a>(
    waiter: &'a Waiter,
    terms: Terms,
    victims: Option<&Choice<'a>>,
) -> Option<Choice<'a>> {
    let mut search = Search::new(waiter, terms, &nodes_to_search(waiter.view, victims));
    let mut best: Option<Choice> = None;
    for level in search.candidates.levels() {
        let rival = best.as_ref().or(victims);
        let lower = rival.filter(|rival| rival.level < level);
        let may_spare = |lower: &Choice| {
            terms.is_overdue
                && lower.is_worth_sparing(waiter.view)
                && lower.level.tier == level.tier
        };
        if level > Level::LAST_UNPROTECTED || !lower.is_none_or(may_spare) {
            break;
        } else if level.turn == Turn::LastReplica {
            continue;
        }
        search.level = level;
        let could_do = |least: Cost| rival.is_none_or(|rival| least.0 <= rival.cost().0 / 2);
        if search.least_cost().is_some_and(could_do)
            && let Some((mut found, uninvited)) = search.run()
            && victims.is_none_or(|victims| moves::is_better(&found, uninvited, victims))
            && best.as_ref().is_none_or(|best| found.spares(best))
        {
            found.instead = rival
                .and_then(|rival| rival.instead)
                .or(lower.map(Choice::cost));
            best = Some(found);
        }
    }
    let spent = i64::from(waiter.view.settings.search_steps) - search.steps.get().left;
    waiter.view.reads.spend(spent.unsigned_abs() / 4);
    best
}

impl<'a> Search<'a> {
    fn new(waiter: &'a Waiter, terms: Terms, nodes: &[&'a NodeState]) -> Self {
        let view = waiter.view;
        let mut candidates = problem::candidates(waiter, terms, nodes);
        let mut site = |node: &'a NodeState| {
            let mut occupants: Vec<Occupant> = Vec::new();
            for holder in view.holders(node).filter(|one| one.stay.runs()) {
                let run = &*holder.posting;
                if reservations::shelters(waiter, holder, node)
                    || run.seats.len() > 1 && occupants.iter().any(|one| one.run.work == run.work)
                {
                    continue;
                }
                let candidate = candidates.add(run);
                let loses_little = moves::loses_little(view, run);
                if candidate.is_some() || loses_little && moves::is_small(run) {
                    let cause = candidate.map_or(Cause::Priority, |one| candidates[one].cause);
                    occupants.push(Occupant {
                        run,
                        candidate,
                        cost: victims::price(run, cause, terms.priced_at),
                        mover: OnceCell::new(),
                        loses_little,
                    });
                }
            }
            occupants.sort_by_key(|one| (one.cost, &one.run.id));
            Site { node, occupants }
        };
        let sites = nodes.iter().copied().map(&mut site).collect();
        Self {
            waiter,
            gpus: candidates.mask(|res| view.catalogue.is_gpu(res)),
            candidates,
            sites,
            level: Level::LAST,
            steps: StepBudget::new(view.settings.search_steps).into(),
        }
    }

    /// Returns whether the search may go on.
    fn spend(&self, steps: usize) -> bool {
        let mut budget = self.steps.get();
        let goes_on = budget.spend(steps);
        self.steps.set(budget);
        goes_on
    }

    /// With the part of its cost that falls on work which the waiter may not stop.
    fn run(&self) -> Option<(Choice<'a>, Cost)> {
        let (waiter, mut trial) = (self.waiter, Trial::default());

        let mut sets = Vec::from_iter(waiter.form.sets.iter().zip(0..));
        sets.sort_by_key(|(set, _)| std::cmp::Reverse(set.share));
        for (set, index) in sets {
            for _ in 0..set.fewest {
                trial = self.seat_pod(&trial, index)?;
            }
        }
        trial.hand_back_needless(waiter);
        let outlook = Outlook::at(Horizon::Later).with(|one| one.gone = &trial.gone);
        let has_moves = trial.going.iter().any(|one| one.to.is_some());
        (has_moves && pod_rules::allow(waiter, &trial.seats, &outlook)).then(|| self.choice(trial))
    }

    /// A bound: moves add no GPUs, so what is not free must be taken from open candidates, at best
    /// from the cheapest for their size. `None` if they have too few.
    fn least_cost(&self) -> Option<Cost> {
        let view = self.waiter.view;
        let free = |Site { node, .. }: &Site| {
            let gpus = node.resources().filter(|res| view.catalogue.is_gpu(*res));
            node.weigh(gpus.map(|res| (res, view.cell(node, res).free_later().max(0))))
        };
        let mut lacking =
            self.waiter.claim.share.gpus() - self.sites.iter().map(free).sum::<Amount>();
        let open = self.candidates.all.iter();
        let open = open.filter(|one| one.is_open(self.level, self.gpus));
        let mut prices = Vec::from_iter(open.filter_map(|one| {
            let gpus = one.posting.share.gpus();
            Some((
                (Amount::from(one.score.cost) * CARD).checked_div(gpus)?,
                gpus,
            ))
        }));
        prices.sort_unstable();
        let mut cost = 0;
        for (each, gpus) in prices {
            let taken = gpus.min(lacking.max(0));
            (cost, lacking) = (cost + times(each, taken) / CARD, lacking - taken);
        }
        (lacking <= 0).then(|| Cost(narrow(cost)))
    }

    fn choice(&self, trial: Trial<'a>) -> (Choice<'a>, Cost) {
        let stopped = trial.going.iter().filter(|one| one.to.is_none());
        let stopped = Vec::from_iter(stopped.filter_map(|one| one.candidate));
        let (mut chosen, mut uninvited) = (self.candidates.chosen(&stopped), Cost::ZERO);
        for going in trial.going.iter().filter(|one| one.to.is_some()) {
            let candidate = going.candidate.map(|one| &self.candidates[one]);
            let open = candidate.filter(|one| one.is_open(self.level, self.gpus));
            if open.is_none() {
                uninvited = uninvited + going.cost;
            }
            chosen.push(Chosen {
                posting: going.run,
                cause: open.map_or(Cause::Priority, |one| one.cause),
                cost: going.cost,
                breaches: Vec::new(),
                moves_to: going.to,
            });
        }
        chosen.sort_by_key(|one| &one.posting.id);
        let choice = Choice {
            seats: trial.seats,
            chosen,
            level: self.level,
            exact: false,
            instead: None,
        };
        (choice, uninvited)
    }

    /// The trial with one more of the waiter's pods.
    fn seat_pod(&self, trial: &Trial<'a>, set: usize) -> Option<Trial<'a>> {
        let waiter = self.waiter;
        let (mut holes, mut options) = (HoleCosts::new(), Vec::new());
        let mut hole_cost = |mover: &Waiter<'a>| {
            let kind = (mover.form.share.gpus(), &mover.form.models[..]);
            *holes.entry(kind).or_insert_with(|| {
                let hole = self.cheapest_hole(trial, mover);
                hole.map(|(_, departures)| estimate(&departures))
            })
        };
        for site in &self.sites {
            if trial.may_seat(waiter, set, site.node)
                && let Some(departures) = self.clearing(trial, waiter, set, site, &mut hole_cost)
            {
                options.push((estimate(&departures), site, departures));
            }
        }
        options.sort_by_key(|(estimate, _, departures)| (*estimate, departures.len()));
        let mut best: Option<Trial> = None;
        for (estimate, site, departures) in options.into_iter().take(MOST_TRIES) {
            if (best.as_ref()).is_some_and(|best| best.cost() <= trial.cost() + estimate) {
                break;
            }
            let mut tried = trial.clone();
            tried.seats.push(Seat {
                set,
                node: site.node.key,
                pods: 1,
            });
            if self.carry_out(&mut tried, departures).is_some() {
                best = best.into_iter().chain([tried]).min_by_key(Trial::cost);
            }
        }
        best
    }

    /// Stops come first, since a gang's may open holes, and then moves from the largest down. A run
    /// that finds no hole is stopped if it may be.
    fn carry_out(&self, trial: &mut Trial<'a>, mut all: Vec<Departure<'_, 'a>>) -> Option<()> {
        all.sort_by_key(|one| (one.moves, std::cmp::Reverse(one.occupant.run.share)));
        for Departure {
            occupant, moves, ..
        } in all
        {
            let mover = self.mover(occupant).filter(|_| moves);
            let mut to = None;
            if let Some((node, victims)) = mover.and_then(|one| self.cheapest_hole(trial, one)) {
                self.carry_out(trial, victims)?;
                let set = occupant.run.seats[0].set;
                to = Some(Seat {
                    set,
                    node: node.key,
                    pods: 1,
                });
            }
            let needs_right = to.is_none() || !occupant.loses_little;
            if needs_right && !self.may_stop(trial, occupant) {
                return None;
            }
            trial.add(Going {
                run: occupant.run,
                candidate: occupant.candidate,
                needs_right,
                cost: occupant.cost,
                to,
            });
        }
        Some(())
    }

    /// The run as it would ask for room elsewhere, if it can be moved.
    fn mover<'s>(&self, occupant: &'s Occupant<'a>) -> Option<&'s Waiter<'a>> {
        let run = occupant.run;
        let mover = occupant.mover.get_or_init(|| {
            let can_move = moves::is_small(run) && moves::is_free_to_go(self.waiter, run);
            can_move.then(|| Box::new(moves::mover(self.waiter, run)))
        });
        mover.as_deref()
    }

    fn may_stop(&self, trial: &Trial, occupant: &Occupant) -> bool {
        let others = trial.going.iter().filter(|one| one.needs_right);
        let others = others.filter_map(|one| one.candidate);
        occupant.candidate.is_some_and(|one| {
            let candidate = &self.candidates[one];
            candidate.is_open(self.level, self.gpus)
                // An entangled candidate is tested against all that go already.
                && (!candidate.is_entangled() || self.spend(trial.going.len()))
                && self.candidates.may_join(one, others, self.level, self.gpus)
        })
    }

    /// Where a run goes, and who is stopped there for it: the tightest free hole, or else the
    /// cheapest that can be opened.
    fn cheapest_hole(
        &self,
        trial: &Trial<'a>,
        mover: &Waiter<'a>,
    ) -> Option<(&'a NodeState, Vec<Departure<'_, 'a>>)> {
        let run = self.waiter.view.posting(mover.work.key)?;
        let Seat { set, node, .. } = run.seats[0];
        let is_elsewhere = |site: &&Site| site.node.key != node;
        let (gpu, _) = mover.form.sets[set].gpu?;
        let has_any_room = |site: &&Site| {
            site.occupants.iter().any(|one| one.candidate.is_some())
                || mover.view.cell(site.node, gpu).free_later() > 0
        };
        let sites = self.sites.iter().filter(is_elsewhere).filter(has_any_room);
        let sites = sites.filter(|site| trial.may_receive(mover, set, site.node));
        let holes = sites.filter_map(|site| {
            // Nobody is moved to make way for a mover, which is what ends the recursion.
            let victims = self.clearing(trial, mover, set, site, &mut |_| None)?;
            Some((site.node, victims))
        });
        holes.min_by_key(|(node, victims)| {
            let slack = trial.free(mover, self.waiter, node, gpu);
            (estimate(victims), victims.len(), slack)
        })
    }

    /// Who leaves a site so that one more pod of `who` fits there. `hole_cost` says what a mover's
    /// new room would cost, if it can have any.
    fn clearing<'s>(
        &self,
        trial: &Trial<'a>,
        who: &Waiter,
        set: usize,
        site: &'s Site<'a>,
        hole_cost: &mut dyn FnMut(&Waiter<'a>) -> Option<Cost>,
    ) -> Option<Vec<Departure<'s, 'a>>> {
        let (view, node, set) = (who.view, site.node, &who.form.sets[set]);
        // Each look at a site also goes through the whole trial.
        let size = trial.going.len() + trial.seats.len();
        if !self.spend(1 + site.occupants.len() + size / TRIAL_ENTRIES_PER_STEP) {
            return None;
        }
        let shortfall = |(res, each): &(Res, Amount)| {
            let short = each - trial.free(who, self.waiter, node, *res);
            (short > 0).then_some((*res, short))
        };
        let short: smallvec::SmallVec<[_; 4]> = set.requests.iter().filter_map(shortfall).collect();
        if short.is_empty() {
            return Some(Vec::new());
        } else if site.occupants.is_empty()
            || !short.iter().any(|(res, _)| view.catalogue.is_gpu(*res))
        {
            return None;
        }
        let present = site.occupants.iter();
        let present = present.filter(|one| !trial.has(one.run));
        let all = Vec::from_iter(present.filter_map(|one| self.departure(trial, one, hole_cost)));
        let is_enough = |some: &[Departure]| {
            short.iter().all(|(res, short)| {
                let gives = |one: &Departure| one.occupant.run.amount_on(node.key, *res);
                some.iter().map(gives).sum::<Amount>() >= *short
            })
        };
        cheapest_cover(all, node, is_enough)
    }

    /// A run that may be stopped loses as much either way, so it is moved if a hole is free.
    fn departure<'s>(
        &self,
        trial: &Trial,
        occupant: &'s Occupant<'a>,
        hole_cost: &mut dyn FnMut(&Waiter<'a>) -> Option<Cost>,
    ) -> Option<Departure<'s, 'a>> {
        let may_stop = self.may_stop(trial, occupant);
        let mover = self.mover(occupant);
        let hole = mover
            .filter(|_| may_stop || occupant.loses_little)
            .and_then(hole_cost)
            .filter(|hole| !may_stop || *hole == Cost::ZERO);
        (may_stop || hole.is_some()).then(|| Departure {
            occupant,
            moves: hole.is_some(),
            estimate: occupant.cost + hole.unwrap_or_default(),
        })
    }
}

/// Takes the cheapest for their GPUs until they are enough, and hands back those that it can do
/// without. One large run may still be cheaper than all of them.
fn cheapest_cover<'s, 'a>(
    mut all: Vec<Departure<'s, 'a>>,
    node: &NodeState,
    is_enough: impl Fn(&[Departure]) -> bool,
) -> Option<Vec<Departure<'s, 'a>>> {
    let alone = all.iter().filter(|one| is_enough(&[**one]));
    let alone = alone.min_by_key(|one| one.estimate).copied();
    all.sort_by_key(|one| {
        let gpus = one.occupant.run.gpus_on(node);
        Amount::from(one.estimate.0) * CARD / gpus.max(CARD / 1000)
    });
    let count = (1..=all.len()).find(|count| is_enough(&all[..*count]))?;
    all.truncate(count);
    for at in (0..count).rev() {
        let spared = all.remove(at);
        if !is_enough(&all) {
            all.insert(at, spared);
        }
    }
    let alone = alone.filter(|one| one.estimate <= estimate(&all));
    Some(alone.map_or(all, |one| vec![one]))
}

fn estimate(departures: &[Departure]) -> Cost {
    departures.iter().map(|one| one.estimate).sum()
}

/// By name. Of a large cluster, a sample: nodes with free GPUs, and those from the first that the
/// victims are on, so that waiters look at different ones.
fn nodes_to_search<'a>(view: &View<'a>, victims: Option<&Choice>) -> Vec<&'a NodeState> {
    let first = victims.and_then(|one| view.nodes_of(&one.seats).next());
    let is_before = |node: &&NodeState| first.is_some_and(|first| node.name < first.name);
    let unfilled = view.nodes_or_unfilled(true).take(MOST_NODES / 2);
    let others = view.nodes().skip_while(is_before).chain(view.nodes());
    let mut nodes = BTreeMap::new();
    for node in unfilled.chain(others).filter(|node| node.gpus > 0) {
        nodes.insert(&node.name, node);
        if nodes.len() == MOST_NODES {
            break;
        }
    }
    nodes.into_values().collect()
}

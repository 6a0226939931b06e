//! The least that room for one pod could take on one node.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use crate::ledger::{Charge, Debits, Holder, NodeState, Rival, View};
use crate::model::{Cause, Cost, Time};
use crate::rules::candidates::{ModelRank, Score};
use crate::rules::charges::Outfits;
use crate::rules::claims::Claim;
use crate::rules::quota::{self, Fit};
use crate::rules::room::{self, Horizon, Outlook};
use crate::rules::victims::{self, Choice, Chosen, Level, Rights, Standard, Tier};
use crate::rules::{patience, policy};
use crate::world::{AccountKey, Amount, CARD, Form, OutfitKey, Res, Share, cards_for, times_in};

/// A node that is short of more GPUs than this gets a cruder bound.
const MOST_GPUS_COUNTED: Amount = 64;

/// Bounds count ages up to this far time and not up to now, so that they stay as they are while
/// time passes. For sets with as many victims that gives the same order.
const AGED_TO: Time = Time(1 << 44);

/// No pod can be placed on the node below `level`. At that level none has a lower score, even with
/// young victims counted as costing nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeBound {
    pub level: Level,
    pub score: Score,
}

impl NodeBound {
    /// No bound of this level and cost is above it.
    pub const fn up_to(level: Level, cost: u64) -> Self {
        Self {
            level,
            score: Score {
                cost,
                ..Score::WORST
            },
        }
    }
}

/// The least that a node asks for each pod.
#[derive(Clone, Copy, Debug)]
pub struct Quote {
    /// For the first pod.
    pub bound: NodeBound,
    /// For each further pod at that level. Never below the first's.
    pub further: Score,
    /// The most pods that the node could take.
    pub slots: u32,
}

impl Quote {
    /// For each pod that the node could take, after the first.
    pub fn further_pods(&self) -> impl Iterator<Item = Score> + use<> {
        std::iter::repeat_n(self.further, self.slots as usize - 1)
    }
}

/// A choice's score, as bounds count it.
pub fn score_of(view: &View, choice: &Choice) -> Score {
    let started = |one: &Chosen| one.posting.clock.started.unwrap_or(view.now).min(view.now);
    choice
        .chosen
        .iter()
        .map(|one| Score::of_victim(one.cost, AGED_TO - started(one)))
        .sum()
}

/// All that a bound knows of a waiter.
#[derive(Clone, Debug)]
pub struct Seeker {
    pub outline: Arc<Form>,
    pub rights: Rights,
    /// Those of the nodes that are of use to its outline's pod.
    pub outfits: Outfits,
    /// What the waiter adds to its own project's usage.
    share: Share,
    debits: Debits,
    /// Room that is still being given up is of no use to it.
    pub needs_room_now: bool,
}

type RoughCandidates<'a> = SmallVec<[RoughCandidate<'a>; 8]>;

/// A holder that the seeker may stop, as far as a bound can tell.
#[derive(Clone, Copy)]
struct RoughCandidate<'a> {
    level: Level,
    score: Score,
    holder: &'a Holder,
    /// The most GPUs that may go from its rank if it is the largest to go, where those are few and
    /// the node has only whole cards.
    most_from_rank: Option<Amount>,
}

impl RoughCandidate<'_> {
    fn is_in(&self, rank: ModelRank) -> bool {
        self.most_from_rank.is_some() && self.rank() == rank
    }

    fn rank(&self) -> ModelRank {
        let Rival {
            project, priority, ..
        } = self.holder.rival;
        (self.holder.charge().narrowest_book(project), priority)
    }
}

/// The ranks whose holders on a node may not all go, each with the most GPUs that may.
fn capped_ranks(candidates: &[RoughCandidate]) -> SmallVec<[(ModelRank, Amount); 1]> {
    let mut capped = SmallVec::new();
    for candidate in candidates.iter().filter(|one| one.most_from_rank.is_some()) {
        let peers = || candidates.iter().filter(|one| one.is_in(candidate.rank()));
        let most = peers().filter_map(|one| one.most_from_rank).max();
        let cap = (candidate.rank(), most.unwrap_or_default());
        if peers().map(|one| one.holder.gpus()).sum::<Amount>() > cap.1 * CARD
            && !capped.contains(&cap)
        {
            capped.push(cap);
        }
    }
    capped
}

/// `least` is the least score of freeing at least so many GPUs. Lowers it where one of the
/// `options`, each so many GPUs at a score, helps.
fn add_one_of(least: &mut [Score], options: &[(usize, Score)]) {
    for gpus in (1..least.len()).rev() {
        for (gives, score) in options {
            least[gpus] = least[gpus].min(least[gpus.saturating_sub(*gives)] + *score);
        }
    }
}

/// The least score of freeing at least so many GPUs, for each number from 0 to `most`.
fn least_to_free(open: &[RoughCandidate], res: Res, most: usize) -> SmallVec<[Score; 9]> {
    let mut with_nobody: SmallVec<[Score; 9]> = smallvec![Score::WORST; most + 1];
    with_nobody[0] = Score::default();
    let option = |one: &RoughCandidate| {
        let gpus = one.holder.amount(res).min(MOST_GPUS_COUNTED);
        (gpus as usize, one.score)
    };
    let (mut least, capped) = (with_nobody.clone(), capped_ranks(open));
    for candidate in open {
        if !capped.iter().any(|(rank, _)| candidate.is_in(*rank)) {
            add_one_of(&mut least, &[option(candidate)]);
        }
    }
    for (rank, cap) in capped {
        let mut of_rank = with_nobody.clone();
        for candidate in open.iter().filter(|one| one.is_in(rank)) {
            add_one_of(&mut of_rank, &[option(candidate)]);
        }
        let options = of_rank.into_iter().enumerate().take(cap as usize + 1);
        add_one_of(&mut least, &Vec::from_iter(options));
    }
    least
}

impl Seeker {
    pub fn new(view: &View, form: &Arc<Form>, rights: Rights, claim: &Claim) -> Self {
        let outline = form.outline.as_ref().unwrap_or(form).clone();
        // A node with such work must come up for the waiter to say whom it would have stopped.
        let rights = Rights {
            on_paper: true,
            ..rights
        };
        let is_accepted = |one: &OutfitKey| view.forms.preference(form, Some(*one)).is_some();
        let outfits = if outline.sets[0].gpu.is_none() {
            Outfits::ANY
        } else if claim.outfits.is_any() && !form.models.is_empty() {
            view.outfits().filter(is_accepted).collect()
        } else {
            claim.outfits.clone()
        };
        Self {
            outline,
            rights,
            outfits,
            share: claim.share,
            debits: claim.debits.clone(),
            needs_room_now: false,
        }
    }

    /// For room that is free now.
    pub fn of_free_room(view: &View, form: &Arc<Form>) -> Self {
        Self {
            needs_room_now: true,
            ..Self::new(view, form, Rights::default(), &Claim::default())
        }
    }

    pub fn charge(&self) -> Charge<'_> {
        let (share, debits) = (&self.share, &self.debits);
        Charge { share, debits }
    }

    /// Those that its project is in.
    pub fn tenants<'a>(&self, view: &View<'a>) -> &'a [AccountKey] {
        self.rights.account.map_or(&[], |own| &view.path(own)[1..])
    }

    /// Its bounds hold for its like in every project, on the nodes where that project has no work
    /// of lower priority.
    pub fn among_strangers(&self) -> Self {
        Self {
            rights: self.rights.over_strangers(),
            outfits: Outfits::ANY,
            share: Share::default(),
            debits: Debits::new(),
            ..self.clone()
        }
    }

    /// A seeker among strangers, as it would be in a tenant.
    pub fn as_in(&self, tenant: Option<AccountKey>) -> Cow<'_, Self> {
        let mut seeker = Cow::Borrowed(self);
        if tenant.is_some() {
            seeker.to_mut().rights.account = tenant;
        }
        seeker
    }

    /// For a seeker among strangers, the tenants in which it could stop more on the node. Work that
    /// borrows only of a tenant's quota is open only to the others in that tenant.
    pub fn tenants_with_more_open(
        &self,
        view: &View,
        node: &NodeState,
    ) -> SmallVec<[AccountKey; 4]> {
        let (reclaims, mut tenants) = (self.rights.reclaims.anywhere(), SmallVec::new());
        for holder in view.holders(node) {
            if holder.rival.stoppable
                && (reclaims || self.rights.below > Some(holder.rival.priority))
                && let height @ 1.. = holder.borrowings.accounts_borrowed_at(!reclaims)
                && let Some(tenant) = view.path(holder.rival.project).get(height)
                && !tenants.contains(tenant)
            {
                tenants.push(*tenant);
            }
        }
        tenants
    }

    /// At the lowest level at which the node could take a pod, and `None` if there is none. Until
    /// the node changes, the bound can only rise.
    pub fn quote(&self, view: &View, node: &NodeState) -> Option<Quote> {
        let candidates = self.candidates(view, node, Level::LAST);
        self.quote_for(view, node, &candidates, Level::first_of(Tier::Nobody))
    }

    /// With all open that is at this level or below, and nothing else.
    pub fn quote_at(&self, view: &View, node: &NodeState, level: Level) -> Option<Quote> {
        self.quote_for(view, node, &self.candidates(view, node, level), level)
    }

    /// [`Self::quote_at`], with no victim of one rank.
    pub fn quote_without(
        &self,
        view: &View,
        node: &NodeState,
        level: Level,
        rank: ModelRank,
    ) -> Option<Quote> {
        let mut candidates = self.candidates(view, node, level);
        candidates.retain(|one| !one.is_in(rank));
        self.quote_for(view, node, &candidates, level)
    }

    /// The ranks on a node that have borrowed too little to make room on many. Each comes with the
    /// number of nodes on which it could give up a holder as small as one here.
    pub fn scarce_ranks(
        &self,
        view: &View,
        node: &NodeState,
        level: Level,
    ) -> Vec<(ModelRank, usize)> {
        let most_nodes = |holder: &Holder| {
            let excess = usize::from(holder.borrowings.excess.unwrap_or(u8::MAX));
            match usize::try_from(holder.gpus() / CARD) {
                // One victim on several nodes could stand in for any number of them.
                Ok(gpus) if gpus > 0 && holder.seats.len() == 1 => excess.div_ceil(gpus),
                _ => usize::MAX,
            }
        };
        let candidates = self.candidates(view, node, level);
        let scarce = candidates.iter().filter(|one| one.most_from_rank.is_some());
        scarce
            .map(|one| (one.rank(), most_nodes(one.holder)))
            .collect()
    }

    /// Those that open at a level or below, the lowest first.
    fn candidates<'a>(
        &self,
        view: &View<'a>,
        node: &'a NodeState,
        level: Level,
    ) -> RoughCandidates<'a> {
        let mut candidates = RoughCandidates::new();
        if !self.outfits.has(node.outfit) {
            return candidates;
        }
        for holder in view.holders(node) {
            if let Some(mut candidate) = self.candidate(view, node, holder)
                && candidate.level <= level
            {
                // The score of a workload with several sets here is put on the first.
                if candidates
                    .last()
                    .is_some_and(|one| one.holder.work == holder.work)
                {
                    candidate.score = Score::default();
                }
                candidates.push(candidate);
            }
        }
        candidates.sort_unstable_by_key(|one| one.level);
        candidates
    }

    /// At the lowest level from `lowest` up at which these candidates make room for a pod.
    fn quote_for(
        &self,
        view: &View,
        node: &NodeState,
        candidates: &[RoughCandidate],
        lowest: Level,
    ) -> Option<Quote> {
        let set = &self.outline.sets[0];
        let capped = capped_ranks(candidates);
        let hosts = |gone: &[RoughCandidate]| {
            set.requests.iter().fold(set.fewest, |pods, (res, each)| {
                let mut freed: Amount = gone.iter().map(|one| one.holder.amount(*res)).sum();
                if view.catalogue.is_gpu(*res) {
                    for (rank, most) in &capped {
                        let peers = gone.iter().filter(|one| one.is_in(*rank));
                        let of_rank: Amount = peers.map(|one| one.holder.amount(*res)).sum();
                        freed -= (of_rank - most).max(0);
                    }
                }
                let cell = view.cell(node, *res);
                let free = if self.needs_room_now {
                    cell.free_now()
                } else {
                    cell.free_later()
                };
                times_in(free + freed, *each, pods)
            })
        };
        let slots = hosts(candidates);
        let suits = || room::suits(view, &self.outline, set, node, &Outlook::at(Horizon::Later));
        if slots == 0 || !self.outfits.has(node.outfit) || !suits() {
            return None;
        }
        let needed = (0..candidates.len()).find(|count| hosts(&candidates[..*count]) > 0);
        let opening = candidates[..needed.unwrap_or(candidates.len())].last();
        let level = opening.map_or(lowest, |one| one.level.max(lowest));
        let open = &candidates[..candidates.partition_point(|one| one.level <= level)];
        // Those below the opening level are not enough, so one of the others must go.
        let one_victim = opening.and_then(|opening| {
            let others = open.iter().filter(|one| one.level >= opening.level);
            others.map(|one| one.score).min()
        });
        let one_victim = one_victim.unwrap_or_default();
        let (score, further) = self.least_for_pods(view, node, open, hosts(open), one_victim);
        let bound = NodeBound { level, score };
        Some(Quote {
            bound,
            further,
            slots,
        })
    }

    /// Whether the waiter may stop anything on the node, as far as a bound can tell.
    pub fn may_stop_any(&self, view: &View, node: &NodeState) -> bool {
        view.holders(node)
            .any(|holder| self.candidate(view, node, holder).is_some())
    }

    /// Whether a holder borrows anything. In its own project the waiter is counted in.
    fn borrows(&self, view: &View, holder: &Holder, standard: Standard) -> bool {
        if !standard.is_own {
            return holder.borrowings.accounts_borrowed_at(standard.wholly) >= standard.accounts;
        }
        let fit = Fit::at(holder.account, holder.charge(), |book, _| {
            let usage = view.usage_behind_holder(book);
            let filled = quota::filled_for(policy(view), usage, holder.priority);
            (usage, filled + self.charge().in_book(book))
        });
        fit.borrowing().partly != 0
    }

    fn candidate<'a>(
        &self,
        view: &View,
        node: &NodeState,
        holder: &'a Holder,
    ) -> Option<RoughCandidate<'a>> {
        let borrows = |standard| self.borrows(view, holder, standard);
        let opening = victims::may_stop(view, &self.rights, holder.rival, borrows)?;
        let cost = if patience::is_young(view, holder) {
            Cost::ZERO
        } else {
            victims::price(holder, opening.cause, view.now)
        };
        let started = holder.clock.started.unwrap_or(AGED_TO);
        // A victim on several nodes may make room for a pod on each.
        let parts = self.outline.sets[0].fewest.min(holder.seats.len() as u32);
        let is_bound = opening.unbound.is_none() && holder.stay.runs();
        let excess = holder.borrowings.excess;
        let excess = excess.filter(|_| is_bound && node.has_only_whole_cards());
        let most = |excess: u8| {
            let largest = cards_for(holder.share.gpus());
            victims::most_to_take(excess.into(), largest, opening.cause == Cause::Quota)
        };
        Some(RoughCandidate {
            level: victims::level_with_shields(view, &self.rights, holder, opening, true),
            score: Score::of_victim(cost, AGED_TO - started) / parts,
            holder,
            most_from_rank: excess.map(most),
        })
    }

    /// The least score for the first of up to `pods` here and for each further one, by GPUs alone.
    /// No set scores less than `one_victim`.
    fn least_for_pods(
        &self,
        view: &View,
        node: &NodeState,
        open: &[RoughCandidate],
        pods: u32,
        one_victim: Score,
    ) -> (Score, Score) {
        let shared = (one_victim / pods, one_victim / pods);
        let Some((res, each)) = self.outline.sets[0].gpu else {
            return shared;
        };
        let free = view.cell(node, res).free_later();
        let short = |pods: u32| (each * Amount::from(pods) - free).max(0);
        if !(1..=MOST_GPUS_COUNTED).contains(&short(pods)) {
            return shared;
        }
        let least = least_to_free(open, res, short(pods) as usize);
        // With nothing short, more pods only share one victim further.
        let counts = pods.saturating_sub(MOST_GPUS_COUNTED as u32).max(1)..=pods;
        let total = |count| least[short(count) as usize].max(one_victim);
        let for_each = counts.clone().map(|count| total(count) / count);
        let first = for_each.min().unwrap_or_default();
        // Just under the cost, which leaves no tie for the rest of the score to lose.
        let more = |count| Score {
            cost: (total(count).cost.saturating_sub(first.cost) / u64::from(count - 1))
                .saturating_sub(1),
            ..Score::default()
        };
        let further = counts.filter(|count| *count > 1).map(more).min();
        (first, further.unwrap_or(Score::WORST).max(first))
    }
}

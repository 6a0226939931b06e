//! Where a waiter stands with its accounts.
//!
//! Under a quota or a limit by model, and on parts of cards, that depends on the cards which it
//! gets. It then has several claims, each for the nodes of some outfits.

use std::cmp::Reverse;

use smallvec::{SmallVec, smallvec};

use super::ascent::Ascent;
use super::charges::{self, Outfits};
use super::limits::{self, Excess};
use super::quota::{self, Fit, Inside};
use super::{budget, reservations};
use crate::ledger::*;
use crate::model::{Dimension, HoldKind};
use crate::world::*;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub outfits: Outfits,
    pub share: Share,
    pub debits: Debits,
    pub inside: Inside,
    /// See [`Inside::entitles`].
    pub entitled: bool,
    /// An open reservation of its own has room for it.
    pub reserved: bool,
    /// It is for the room that is being freed for the waiter.
    pub is_being_freed: bool,
    /// `inside` and `reserved` of its best claim, which give it its place in line for all.
    pub best: (Inside, bool),
    /// By how much it would pass its limits once all that is going has gone.
    pub over_limit: Vec<Excess>,
    /// It would pass a limit while that work is still there.
    pub over_limit_now: bool,
    /// The bytes on the largest cards that keep it within `gpuMemory`.
    pub largest_card: Option<Amount>,
    /// The bytes on the largest cards that keep it inside its project's quota, where it could get
    /// larger.
    pub largest_inside: Option<Amount>,
    /// What keeps it back, unless stopping work under the same limit helps.
    pub bound: Option<Barrier>,
    /// Nothing that it could stop would help.
    pub hopeless: bool,
}

/// The best first. There is always one.
pub type Claims = SmallVec<[Claim; 1]>;

/// What a [`crate::model::Bound`] tells people.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Barrier {
    Limit {
        book: Book,
        dimension: Dimension,
        wanted: Amount,
        is_rollout: bool,
    },
    Quota {
        book: Book,
        dimension: Dimension,
        wanted: Amount,
    },
    Budget(AccountKey),
}

impl Claim {
    pub fn charge(&self) -> Charge<'_> {
        let (share, debits) = (&self.share, &self.debits);
        Charge { share, debits }
    }

    /// Whether nothing keeps either back, and the waiter stands the same with both.
    fn is_like(&self, other: &Self) -> bool {
        let terms = |one: &Self| {
            let cards = (one.largest_card, one.largest_inside);
            (
                one.share,
                one.inside,
                one.reserved,
                one.over_limit_now,
                cards,
            )
        };
        self.bound.is_none() && other.bound.is_none() && terms(self) == terms(other)
    }
}

/// For a waiter whose room the view does not count.
pub fn all(view: &View, work: &Work) -> Claims {
    all_for(view, work, &work.form.fewest())
}

pub fn best(view: &View, work: &Work) -> Claim {
    all(view, work).swap_remove(0)
}

/// For so many more pods of each set than the workload has.
pub fn all_for(view: &View, work: &Work, pods: &[u32]) -> Claims {
    if !charges::depend_on_cards(view, work) {
        return smallvec![on(view, work, pods, Outfits::ANY)];
    }
    let sets = work.form.sets.iter().zip(pods).enumerate();
    let sets = sets.filter(|(_, (set, pods))| set.gpu.is_some() && **pods > 0);
    let reaches = view.reach(&work.form);
    let hosts = |outfit| {
        let sets = sets.clone();
        sets.map(move |(at, (set, _))| {
            charges::has_cards_for(view, outfit, set) && reaches(at, outfit)
        })
    };
    let preference = |outfit| view.forms.preference(&work.form, Some(outfit));
    let is_usable = |one: &OutfitKey| preference(*one).is_some() && hosts(*one).any(|has| has);
    let mut usable: SmallVec<[_; 8]> = view.outfits().filter(is_usable).collect();
    usable.sort_by_key(|one| (preference(*one), &view.cards.outfits[*one as usize].models));

    let (mut claims, mut unbound) = (Claims::new(), usable.clone());
    for outfit in usable.into_iter().filter(|one| hosts(*one).all(|has| has)) {
        let claim = on(view, work, pods, Outfits::from_iter([outfit]));
        unbound.retain(|one| *one != outfit || claim.bound.is_none());
        match claims.iter_mut().find(|one| one.is_like(&claim)) {
            Some(like) => {
                like.outfits = like.outfits.with(&claim.outfits);
                charges::merge(&mut like.debits, &claim.debits, u64::max);
            }
            None => claims.push(claim),
        }
    }
    // A gang that no one claim has room for may be spread over all that are open to it. That
    // takes the place of any claim that gives it no more.
    let is_gang = sets.map(|(_, (_, pods))| u64::from(*pods)).sum::<u64>() > 1;
    let mixture = Outfits::from_iter(unbound.iter().copied());
    if is_gang && !unbound.is_empty() && claims.iter().all(|one| one.outfits != mixture) {
        let mixed = on(view, work, pods, mixture);
        claims.retain(|one| !one.is_like(&mixed));
        claims.push(mixed);
    } else if claims.is_empty() {
        claims.push(on(view, work, pods, Outfits::ANY));
    }
    claims.sort_by_key(merit);
    let best = claims[0].best;
    claims.iter_mut().for_each(|claim| claim.best = best);
    claims
}

/// Work starts on its reservation, or else inside the nearest quota, or else on the larger part of a
/// card.
fn merit(claim: &Claim) -> impl Ord + use<> {
    let (inside, is_bound) = (claim.inside, claim.bound.is_some());
    let quota = (!claim.reserved, inside.nearest(), Reverse(inside));
    (is_bound, claim.hopeless, quota, Reverse(claim.share.gpus()))
}

/// A claim for several outfits, as it is on one of them.
pub fn narrowed(view: &View, work: &Work, claim: &Claim, outfit: OutfitKey) -> Claim {
    Claim {
        best: claim.best,
        ..on(
            view,
            work,
            &work.form.fewest(),
            Outfits::from_iter([outfit]),
        )
    }
}

/// For a waiter that holds these seats, where the view does not count them.
pub fn on_seats(view: &View, work: &Work, seats: &[Seat]) -> Claim {
    let pods = work.form.fewest();
    let mut claim = request(view, work, &pods, outfits_of(view, work, seats));
    claim.is_being_freed = work.hold(HoldKind::Freeing).is_some();
    judged(view, work, &pods, claim)
}

/// Those on which a workload counts as it does on these seats.
pub fn outfits_of(view: &View, work: &Work, seats: &[Seat]) -> Outfits {
    if !charges::depend_on_cards(view, work) {
        return Outfits::ANY;
    }
    let has_gpus = |seat: &&Seat| work.form.sets[seat.set].gpu.is_some();
    let outfit = |seat: &Seat| view.condition_of(seat.node).outfit;
    seats.iter().filter(has_gpus).filter_map(outfit).collect()
}

fn on(view: &View, work: &Work, pods: &[u32], outfits: Outfits) -> Claim {
    judged(view, work, pods, request(view, work, pods, outfits))
}

/// Fills in where a [`request`] stands with its quotas, limits and budgets.
fn judged(view: &View, work: &Work, pods: &[u32], mut claim: Claim) -> Claim {
    let cards = CardSizes::of(view, work, pods, &claim.outfits);
    claim.share[Dimension::GpuMemory] = times(cards.devices, cards.smallest);
    let gpus = claim.share.gpus();
    let mut covered = reservations::unused_for(view, work, &claim.outfits).min(gpus);
    if covered > 0 {
        covered = covered.min(view.usage(work.account).reserved_unused);
    }
    claim.reserved = covered > 0 && covered == gpus;

    // Once room is being freed for it, work that cannot be stopped fills the quota first, as it
    // will when it runs.
    let rank = match work.hold(HoldKind::Freeing) {
        Some(_) => work.rank(),
        None => work.priority().into(),
    };
    let (share, debits) = (claim.share, claim.debits.clone());
    let charge = |share| Charge {
        share,
        debits: &debits,
    };
    // A claim does not steer it to smaller cards for a tenant's sake, so there the largest count.
    let mut on_largest = share;
    on_largest[Dimension::GpuMemory] = times(cards.devices, cards.largest);
    let mut ascent = Ascent::new(view, covered);
    let in_project = |book, own| ascent.fill(book, own, Layer::of(rank));
    let fit = Fit::at(work.account, charge(&share), in_project);
    let path = view.path(work.account).iter().copied();
    claim.inside = Inside::along(path, rank, |account, layer| {
        let (charge, is_inside) = if account == work.account {
            (charge(&share), fit.is_inside())
        } else {
            let (charge, fill) = (charge(&on_largest), |book, own| {
                ascent.fill(book, own, layer)
            });
            (charge, Fit::at(account, charge, fill).is_inside())
        };
        if layer.is_borrower && !is_inside {
            ascent.leave(account, charge);
        }
        is_inside
    });
    claim.entitled = claim.inside.entitles(view, work.account);
    claim.best = (claim.inside, claim.reserved);

    limits::apply(view, work, &mut claim, covered);
    let must_be_inside = !work.preemptible() && !claim.reserved && !work.spec.guest;
    cards.apply(view, work, &mut claim, (&fit, must_be_inside), covered);
    if must_be_inside && !claim.inside.project() && !claim.hopeless {
        (claim.bound, claim.hopeless) = (Some(quota_passed(work, &share, &fit)), true);
    }
    if gpus > 0
        && let Some(account) = budget::blocks(view, work)
    {
        (claim.bound, claim.hopeless) = (Some(Barrier::Budget(account)), true);
    }
    claim
}

/// What so many pods of each set add to their books, GPU memory aside.
fn request(view: &View, work: &Work, pods: &[u32], outfits: Outfits) -> Claim {
    let mut share = Share::default();
    for (set, pods) in work.form.sets.iter().zip(pods) {
        share += set.share.times((*pods).into());
    }
    let (gpus, debits) = charges::at_most(view, work, pods, &outfits);
    let is_counted =
        work.run().is_some() || limits::replicas(view, work).is_some_and(|all| all.staying > 0);
    (share[Dimension::Gpus], share[Dimension::Workloads]) = (gpus, (!is_counted).into());
    Claim {
        outfits,
        share,
        debits,
        ..Claim::default()
    }
}

/// The limit or the quota that would keep a waiter back even if its accounts had no other work.
pub fn barrier_when_alone(view: &View, work: &Work, claim: &Claim) -> Option<Barrier> {
    let limit = limits::first_passed(view, claim.charge(), |_| Share::default());
    let fit = Fit::at(work.account, claim.charge(), |book, own| {
        (view.usage_in(book), own)
    });
    let may_be_reserved = (view.reservations().iter())
        .any(|one| one.stands(view.now) && reservations::admits(&one.spec, work));
    let is_short = !(work.preemptible() || fit.is_inside() || may_be_reserved);
    limit.or_else(|| is_short.then(|| quota_passed(work, &claim.share, &fit)))
}

fn quota_passed(work: &Work, share: &Share, fit: &Fit) -> Barrier {
    let over = share.dimensions().find(|one| fit.exceeds(*one));
    if let Some(debit) = fit.model_passed.filter(|_| over.is_none()) {
        return Barrier::Quota {
            book: debit.book,
            dimension: Dimension::Gpus,
            wanted: debit.gpus.into(),
        };
    }
    let dimension = over.or(share.dimensions().next()).unwrap_or(Dimension::Cpu);
    Barrier::Quota {
        book: Book::of(work.account),
        dimension,
        wanted: share[dimension],
    }
}

pub fn rations_gpu_memory(view: &View, work: &Work) -> bool {
    let allowances = view
        .path(work.account)
        .iter()
        .filter_map(|key| view.allowance(*key));
    let mut ceilings = allowances.flat_map(|one| [&one.quota, &one.limit]);
    ceilings.any(|one| one.get(Dimension::GpuMemory).is_some())
}

/// The bytes on the smallest and the largest card that a waiter could get, where any of its accounts
/// counts them.
#[derive(Default)]
struct CardSizes {
    devices: Amount,
    smallest: Amount,
    largest: Amount,
}

impl CardSizes {
    fn of(view: &View, work: &Work, pods: &[u32], outfits: &Outfits) -> Self {
        if !rations_gpu_memory(view, work) {
            return Self::default();
        }
        let form = &work.form;
        let usable = view.card_sizes().filter(|(res, outfit, _)| {
            form.sets.iter().any(|set| set.requested(*res) > 0)
                && view.forms.preference(form, *outfit).is_some()
                && outfits.has(*outfit)
        });
        let sizes = usable.map(|(.., bytes)| *bytes);
        Self {
            devices: form.device_count(pods),
            smallest: sizes.clone().min().unwrap_or(0),
            largest: sizes.max().unwrap_or(0),
        }
    }

    /// Fills in what a claim says of the size of its cards. `fit` is at its project.
    fn apply(
        &self,
        view: &View,
        work: &Work,
        claim: &mut Claim,
        (fit, must_be_inside): (&Fit, bool),
        covered: Amount,
    ) {
        if self.devices == 0 {
            return;
        }
        let memory = Dimension::GpuMemory;
        let largest_under = |ceiling: Option<Amount>, used: Share| {
            Some(self.smallest + (ceiling? - used[memory]).max(0) / self.devices)
        };
        let quota = view
            .allowance(work.account)
            .and_then(|it| it.quota.get(memory));
        let inside = largest_under(quota, fit.total);
        let under_limits =
            limits::limited(view, claim.charge()).filter_map(|(book, usage, own)| {
                let total = limits::total_with(claim, (book, usage, own), covered);
                largest_under(usage.limit(memory), total + usage.going)
            });
        claim.largest_card = under_limits.chain(inside.filter(|_| must_be_inside)).min();
        let could_get = claim.largest_card.unwrap_or(self.largest).min(self.largest);
        claim.largest_inside = inside.filter(|most| claim.inside.project() && *most < could_get);
    }
}

/// Where a workload is inside quota as it stands, or would be if it started.
pub fn inside(view: &View, work: &Work) -> Inside {
    match view
        .posting(work.key)
        .filter(|one| one.stay != Stay::Starving)
    {
        Some(posting) => quota::inside_where_placed(view, posting, 0),
        None => best(view, work).inside,
    }
}

/// Whether `reclaimMaxWait` holds for a workload.
pub fn is_entitled(view: &View, work: &Work) -> bool {
    inside(view, work).entitles(view, work.account)
}

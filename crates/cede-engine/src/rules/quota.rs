//! Who is inside a quota, who borrows, and what a limit keeps back.

use super::{Policy, budget, reservations};
use crate::ledger::*;
use crate::model::{Bound, Dimension, HoldKind};
use crate::world::*;

/// One workload against its project's quota.
#[derive(Clone, Copy)]
struct Fit<'a> {
    usage: &'a Usage,
    own: &'a Share,
    /// What fills the quota up to and including the workload.
    total: Share,
}

impl<'a> Fit<'a> {
    const fn new(usage: &'a Usage, own: &'a Share, total: Share) -> Self {
        Self { usage, own, total }
    }
    fn exceeds(&self, dimension: Dimension) -> bool {
        let quota = self.usage.quota(dimension);
        quota.is_some_and(|quota| self.total[dimension] > quota)
    }

    fn is_inside(&self) -> bool {
        let has_quota = |one| self.usage.quota(one) > Some(0);
        self.own.dimensions().all(|one| !self.exceeds(one)) && self.own.dimensions().any(has_quota)
    }

    /// For work that is not inside its quota: whether it borrows a resource of this dimension, or
    /// of none. With `wholly`, its project must have all of its quota without it.
    fn borrows(&self, dimension: Option<Dimension>, wholly: bool) -> bool {
        let reaches = |one| {
            let others = self.total[one] - self.own[one];
            !wholly || self.usage.quota(one).is_some_and(|quota| others >= quota)
        };
        let borrows = |one| self.exceeds(one) && reaches(one);
        if dimension == Some(Dimension::Gpus) {
            // Cards are rationed by their number and by their memory.
            return borrows(Dimension::Gpus) || borrows(Dimension::GpuMemory);
        } else if let Some(rationed) = dimension.filter(|one| self.usage.quota(*one).is_some()) {
            return borrows(rationed);
        }
        let over = || self.own.dimensions().filter(|one| self.exceeds(*one));
        over().next().is_none() || over().any(reaches)
    }
}

/// Whether work of size `own` is inside the quota, where `total` fills it with that work included.
pub fn is_inside(usage: &Usage, own: &Share, total: Share) -> bool {
    Fit::new(usage, own, total).is_inside()
}

/// The last flag is the lowest bit.
fn bits<const N: usize>(flags: [bool; N]) -> u8 {
    flags.iter().fold(0, |bits, flag| bits << 1 | *flag as u8)
}

/// The kinds of resource that a [`Borrowing`] has a bit for. `None` is any that no quota rations.
const KINDS: [Option<Dimension>; 4] = [
    Some(Dimension::Gpus),
    Some(Dimension::Cpu),
    Some(Dimension::Memory),
    None,
];

/// Above this, an excess seldom keeps the victims of one waiter from going together.
const FEW_GPUS: u8 = 16;

/// What fills the quota, when asking whether a run of this priority borrows. To the baseline, all
/// the work of a project that is over its quota does.
pub fn filled_for(policy: Policy, usage: &Usage, priority: i32) -> Share {
    if policy.newest_first {
        usage.total()
    } else {
        usage.at_rank(priority.into())
    }
}

/// What work of size `own` borrows, where `total` fills the quota with that work included.
pub fn borrowing(usage: &Usage, own: &Share, total: Share) -> Borrowing {
    let fit = Fit::new(usage, own, total);
    if fit.is_inside() {
        return Borrowing::default();
    }

    let excess = u8::try_from(total.gpus() - usage.gpu_quota()).ok();
    Borrowing {
        partly: bits(KINDS.map(|kind| fit.borrows(kind, false))),
        wholly: bits(KINDS.map(|kind| fit.borrows(kind, true))),
        excess: excess
            .filter(|gpus| (1..=FEW_GPUS).contains(gpus) && usage.has_quota_only_of_gpus()),
    }
}

impl Borrowing {
    pub fn of(self, kind: Option<Dimension>, wholly: bool) -> bool {
        let from_last = KINDS.iter().rev().position(|one| *one == kind);
        let bits = if wholly { self.wholly } else { self.partly };
        (bits >> from_last.unwrap_or(0)) & 1 == 1
    }
}

/// Where a waiter stands with its project.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub share: Share,
    pub inside: bool,
    /// An open reservation of its own has room for it.
    pub reserved: bool,
    /// By how much it would pass its limits once all that is going has gone.
    pub over_limit: Share,
    /// It would pass a limit while that work is still there.
    pub over_limit_now: bool,
    /// The bytes on the largest cards that keep it within `gpuMemory`.
    pub largest_card: Option<Amount>,
    /// The bytes on the largest cards that keep it inside its quota, where it could get larger.
    pub largest_inside: Option<Amount>,
    /// What keeps it back, unless stopping its project's own work helps.
    pub bound: Option<Bound>,
    /// Nothing that it could stop would help.
    pub hopeless: bool,
}

/// For a waiter whose room the view does not count.
pub fn claim(view: &View, work: &Work) -> Claim {
    claim_for(view, work, work.form.share)
}

/// For `share` more than the workload has.
pub fn claim_for(view: &View, work: &Work, mut share: Share) -> Claim {
    // Once room is being freed for it, work that cannot be stopped fills the quota first, as it
    // will when it runs.
    let rank = match work.hold(HoldKind::Freeing) {
        Some(_) => work.rank(),
        None => work.priority().into(),
    };
    let usage = view.usage_to_fit(work.account, rank, share.gpus());
    let (smallest_card, largest_card) = card_sizes(view, work, usage);
    share[Dimension::GpuMemory] = times(share.gpus(), smallest_card);
    let is_counted =
        work.run().is_some() || replicas(view, work).is_some_and(|all| all.staying > 0);
    share[Dimension::Workloads] = (!is_counted).into();

    let covered = reservations::unused_for(view, work)
        .min(usage.reserved_unused)
        .min(share.gpus());
    let added = share - Share::only(Dimension::Gpus, covered);
    let fit = Fit::new(usage, &share, usage.at_rank(rank) + added);
    let mut claim = Claim {
        share,
        inside: fit.is_inside(),
        reserved: covered > 0 && covered == share.gpus(),
        ..Claim::default()
    };

    // What the rest of its reservation may come to use does not keep it out of that reservation.
    let total = if claim.reserved {
        usage.staying() + share
    } else {
        usage.total() + added
    };
    if usage.has_limits() {
        apply_limits(view, work, total, &mut claim);
    }

    let must_be_inside = !work.preemptible() && !claim.reserved && !work.spec.guest;
    // The largest cards that it could have under a ceiling of GPU memory.
    let card = |ceiling: Option<Amount>, used: Share| {
        let spare = (ceiling? - used[Dimension::GpuMemory]).max(0);
        Some(smallest_card + spare.checked_div(share.gpus())?)
    };
    let inside = card(usage.quota(Dimension::GpuMemory), fit.total);
    claim.largest_card = card(usage.limit(Dimension::GpuMemory), total + usage.going);
    if must_be_inside {
        claim.largest_card = claim.largest_card.into_iter().chain(inside).min();
    }
    let could_get = claim.largest_card.unwrap_or(largest_card).min(largest_card);
    claim.largest_inside = inside.filter(|inside| claim.inside && *inside < could_get);

    if must_be_inside && !claim.inside && !claim.hopeless {
        let over = share.dimensions().find(|one| fit.exceeds(*one));
        let dimension = over.or(share.dimensions().next()).unwrap_or(Dimension::Cpu);
        claim.bound = Some(Bound::Quota {
            dimension,
            wanted: narrow(share[dimension]),
            quota: narrow(usage.quota(dimension).unwrap_or(0)),
        });
        claim.hopeless = true;
    }
    if share.gpus() > 0
        && let Some(bound) = budget::blocks(view, work)
    {
        (claim.bound, claim.hopeless) = (Some(bound), true);
    }
    claim
}

/// `total` is all that the project would use with the waiter, less what is going.
fn apply_limits(view: &View, work: &Work, total: Share, claim: &mut Claim) {
    let (usage, share) = (view.usage(work.account), claim.share);
    let [going, stuck] = going_beside(view, work);
    for (dimension, limit) in limits_on(view, work, share) {
        claim.over_limit[dimension] = (total[dimension] + stuck[dimension] - limit).max(0);
        claim.over_limit_now |= total[dimension] + going[dimension] > limit;
        if claim.over_limit[dimension] > 0 && claim.bound.is_none() {
            let (wanted, limit) = (narrow(share[dimension].max(1)), narrow(limit));
            let joins_others =
                share[Dimension::Workloads] == 0 && dimension != Dimension::Workloads;
            claim.bound = Some(if joins_others && work.is_scalable() {
                Bound::Rollout {
                    dimension,
                    wanted,
                    limit,
                }
            } else {
                Bound::Limit {
                    dimension,
                    wanted,
                    limit,
                }
            });
        }
    }
    let lower = usage.staying() - usage.staying_from(work.priority().into());
    let over = claim.over_limit;
    claim.hopeless = over.dimensions().any(|one| over[one] > lower[one]);
}

/// Whether a holder may start beside all that runs in its project, be that going or not. Other
/// holds do not count: which of them comes under the limit was settled when they were given.
pub fn may_move_in(view: &View, work: &Work, claim: &Claim) -> bool {
    let usage = view.usage(work.account);
    let [going, _] = going_beside(view, work);
    let running = usage.staying() - usage.held + going + claim.share;
    limits_on(view, work, claim.share).all(|(dimension, limit)| running[dimension] <= limit)
}

pub fn replicas(view: &View, work: &Work) -> Option<Replicas> {
    work.service().map(|service| view.replicas(&service.id))
}

/// The limits that taking `share` could pass. A service that only holds room has yet to start.
fn limits_on<'v>(
    view: &'v View,
    work: &Work,
    mut share: Share,
) -> impl Iterator<Item = (Dimension, Amount)> + use<'v> {
    share[Dimension::Workloads] +=
        Amount::from(replicas(view, work).is_some_and(|all| all.running == 0));
    let usage = view.usage(work.account);
    let asked = Dimension::ALL
        .into_iter()
        .filter(move |one| share[*one] > 0);
    asked.filter_map(|dimension| Some((dimension, usage.limit(dimension)?)))
}

/// What is going in its project, and what is stuck, less its own service's place among the
/// workloads.
fn going_beside(view: &View, work: &Work) -> [Share; 2] {
    let usage = view.usage(work.account);
    let [_, going, stuck] = replicas(view, work).unwrap_or_default().as_workloads();
    [usage.going - going, usage.stuck - stuck]
}

/// The bytes on the smallest and the largest card that it could get, where its project counts them.
fn card_sizes(view: &View, work: &Work, usage: &Usage) -> (Amount, Amount) {
    let (form, memory) = (&work.form, Dimension::GpuMemory);
    if usage.quota(memory).is_none() && usage.limit(memory).is_none() {
        return (0, 0);
    }
    let usable = view.card_sizes().filter(|(res, product, _)| {
        form.sets.iter().any(|set| set.requested(*res) > 0)
            && view.forms.preference(form, *product).is_some()
    });
    let sizes = usable.map(|(.., bytes)| *bytes);
    (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0))
}

/// Whether a workload is inside its quota where it stands, or would be if it started.
pub fn is_inside_quota(view: &View, work: &Work) -> bool {
    let posting = view.posting(work.key);
    let Some(posting) = posting.filter(|one| one.stay != Stay::Starving) else {
        return claim(view, work).inside;
    };
    let usage = view.usage(work.account);
    let mut total = usage.at_rank(posting.rank);
    if !posting.stay.fills_quota() {
        total += posting.share;
    }
    is_inside(usage, &posting.share, total)
}

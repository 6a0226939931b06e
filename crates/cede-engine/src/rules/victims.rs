//! Who may stop whom, and in what order candidates open.

use super::claims::Claim;
use super::quota::{Fit, Inside};
use super::{policy, protections};
use crate::ledger::{Book, Idleness, Layer, Posting, Rival, Seat, Seats, View};
use crate::model::*;
use crate::world::{AccountKey, Amount, Share, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Room that is free, being given up, or only held for work that the waiter could stop.
    Nobody,
    Idle,
    Borrowed,
    /// Borrowed outside a tenant whose quota the waiter would pass, although it is inside a nearer
    /// one. Its relatives have its share, so they open first.
    BorrowedAfar,
    Own,
    /// Protected, but only until the waiter's max wait.
    Lapsing,
    /// Never stopped. A search that gets here says which protection is in the way.
    Protected,
}

impl Tier {
    /// Whether its work is neither idle nor protected.
    pub const fn is_plain(self) -> bool {
        matches!(self, Self::Borrowed | Self::BorrowedAfar | Self::Own)
    }
}

/// The order within one tier and priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Others,
    Own,
    LastReplica,
}

/// Candidates open level by level, until there is room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub tier: Tier,
    pub priority: i32,
    pub turn: Turn,
}

impl Level {
    pub const LAST_UNPROTECTED: Self = Self::last_of(Tier::Own, i32::MAX);
    pub const LAST: Self = Self::last_of(Tier::Protected, i32::MAX);

    pub const fn new(tier: Tier, priority: i32, turn: Turn) -> Self {
        Self {
            tier,
            priority,
            turn,
        }
    }

    pub const fn first_of(tier: Tier) -> Self {
        Self::new(tier, i32::MIN, Turn::Others)
    }

    /// No run of this priority opens to its own project's waiters below this level, unless it is idle.
    pub const fn first_of_own(priority: i32) -> Self {
        Self::new(Tier::Borrowed, priority, Turn::Own)
    }

    pub const fn last_of(tier: Tier, priority: i32) -> Self {
        Self::new(tier, priority, Turn::LastReplica)
    }
}

/// Whether cede may stop the workload for any cause at all.
pub fn is_managed(view: &View, work: &Work) -> bool {
    view.project(work).is_some() && work.spec.fault.is_none() && work.priority() < SYSTEM_PRIORITY
}

/// Whether priority, quota, reservations and maintenance may stop the workload.
pub fn is_preemptible(view: &View, work: &Work) -> bool {
    is_managed(view, work) && work.preemptible() && !work.spec.guest
}

pub fn was_reclaimed(work: &Work) -> bool {
    work.last_stop().and_then(StopCause::cause) == Some(Cause::Quota)
}

/// What a waiter may do to others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rights {
    /// Its project. For a bound this may be a tenant, which stands for a project there that has no
    /// work, or `None` for such a project in no tenant.
    pub account: Option<AccountKey>,
    /// It may stop work below this priority. `None` stops nobody for priority or quota.
    pub below: Option<i32>,
    /// The accounts for which it takes back borrowed work of any priority.
    pub reclaims: Inside,
    /// It waits for GPUs, so idle work is open to it.
    pub takes_idle: bool,
    /// Idle work counts whose project only reports.
    pub on_paper: bool,
    /// Only to learn whom protections have spared.
    pub ignores_protections: bool,
}

impl Rights {
    /// The most that this waiter's like in any project may do to the work of other projects.
    pub const fn over_strangers(mut self) -> Self {
        self.account = None;
        if self.reclaims.anywhere() {
            (self.below, self.reclaims) = (None, Inside::EVERYWHERE);
        }
        self
    }
}

/// Why a waiter may stop nobody for priority or quota.
pub fn disarmed(view: &View, work: &Work, claim: &Claim) -> Option<Obstacle> {
    if !policy(view).preempts {
        Some(Obstacle::PreemptionOff)
    } else if work.class.is_none_or(|class| !class.preempts) {
        let class = work.class_name().into();
        Some(Obstacle::NeverPreempts { class })
    } else if work.spec.guest || !claim.entitled && is_chastened(view, work) {
        Some(Obstacle::Reclaimed)
    } else {
        None
    }
}

/// Work that was stopped by reclaim stops nobody while it borrows, or two projects could take the
/// same room from each other for ever. The baseline's borrowers take nothing from other projects
/// anyway.
fn is_chastened(view: &View, work: &Work) -> bool {
    was_reclaimed(work) && !policy(view).newest_first
}

pub fn rights(view: &View, work: &Work, claim: &Claim) -> Rights {
    let is_armed = disarmed(view, work, claim).is_none();
    // The baseline reclaims only for an arrival that fits in the quota beside all the account's
    // work.
    let beside_all = |book: Book, own: Share| {
        let usage = view.usage_to_fit(book, Layer::of(i64::MIN), own.gpus());
        (usage, usage.total() + own)
    };
    let reclaims_for = |(height, account)| {
        let fits_beside_all = || Fit::at(account, claim.charge(), beside_all).is_inside();
        is_armed
            && claim.entitled
            && claim.inside.at(height)
            && (!policy(view).newest_first || fits_beside_all())
    };
    let stops_lower = is_armed && (claim.inside.project() || !is_chastened(view, work));
    Rights {
        account: Some(work.account),
        below: stops_lower.then(|| work.priority()),
        reclaims: claim
            .charge()
            .accounts()
            .enumerate()
            .map(reclaims_for)
            .collect(),
        takes_idle: claim.bound.is_none() && claim.share.gpus() > 0,
        on_paper: false,
        ignores_protections: !policy(view).protects,
    }
}

/// What it takes for a project's work to count as borrowed against one waiter.
#[derive(Clone, Copy, Debug)]
pub struct Standard {
    pub is_own: bool,
    /// The tier in which the waiter reclaims it, if it does.
    pub reclaimed_in: Option<Tier>,
    /// Only what is wholly above a quota counts.
    pub wholly: bool,
    /// It must borrow at so many accounts, from its project up: all that are not the waiter's too.
    pub accounts: usize,
}

/// The two accounts that matter are those just below the nearest tenant that both are in.
pub fn standard(view: &View, rights: &Rights, project: AccountKey) -> Standard {
    let is_own = rights.account == Some(project);
    let (ours, theirs) = (
        rights.account.map_or(&[][..], |own| view.path(own)),
        view.path(project),
    );
    let pairs = ours.iter().rev().zip(theirs[1..].iter().rev());
    let shared = pairs.take_while(|(one, other)| one == other).count();
    let height = ours.len().saturating_sub(shared + 1);
    let reclaimed_in = match rights.reclaims {
        inside if is_own || inside.nearest() > height => None,
        inside if inside.at(height) => Some(Tier::Borrowed),
        _ => Some(Tier::BorrowedAfar),
    };
    Standard {
        is_own,
        reclaimed_in,
        wholly: !is_own && reclaimed_in.is_none(),
        accounts: theirs.len() - shared,
    }
}

/// When a candidate may go, and for what cause.
#[derive(Clone, Copy, Debug)]
pub struct Opening {
    pub level: Level,
    /// The level from which it may go even if it does not borrow what the waiter lacks.
    pub unbound: Option<Level>,
    pub cause: Cause,
}

/// Whether a waiter may stop a rival, and at which level, protections aside. Every search, bound
/// and hold asks this function.
///
/// `borrows` says whether the rival borrows anything of use to the waiter, by some standard.
pub fn may_stop(
    view: &View,
    rights: &Rights,
    rival: Rival,
    mut borrows: impl FnMut(Standard) -> bool,
) -> Option<Opening> {
    let opening = |level, unbound, cause| {
        Some(Opening {
            level,
            unbound,
            cause,
        })
    };
    let is_idle =
        rival.idle == Idleness::Stoppable || rival.idle == Idleness::OnPaper && rights.on_paper;
    if is_idle && rights.takes_idle {
        let level = Level::first_of(Tier::Idle);
        return opening(level, Some(level), Cause::Idle);
    }
    let is_lower = rights.below.is_some_and(|below| rival.priority < below);
    if !rival.stoppable || !(is_lower || rights.reclaims.anywhere()) {
        return None;
    }
    let standard = standard(view, rights, rival.project);
    let (is_own, reclaims) = (standard.is_own, standard.reclaimed_in.is_some());
    if !(is_lower || reclaims) {
        return None;
    }
    let turn = if is_own { Turn::Own } else { Turn::Others };
    let tier = standard.reclaimed_in.unwrap_or(Tier::Borrowed);
    let borrowed = Level::new(tier, rival.priority, turn);
    let own = Level::new(Tier::Own, rival.priority, turn);
    let cause = if reclaims {
        Cause::Quota
    } else {
        Cause::Priority
    };
    match (is_own, policy(view).newest_first) {
        (true, false) if borrows(standard) => opening(borrowed, Some(own), cause),
        (true, _) => opening(own, Some(own), cause),
        // The baseline takes other projects' work only to reclaim.
        (false, baseline) if (reclaims || !baseline) && borrows(standard) => {
            opening(borrowed, None, cause)
        }
        (false, _) => None,
    }
}

/// The level at which a protection gives way. None can be used to keep what was borrowed.
pub const fn overridden_at(cause: Cause, priority: i32) -> Level {
    match cause {
        Cause::Quota => Level::last_of(Tier::Lapsing, priority),
        _ => Level::last_of(Tier::Protected, priority),
    }
}

/// The level at which a holder opens once its own protections are heeded. One that only holds room
/// loses nothing, so it opens before all victims.
pub fn level_with_shields(
    view: &View,
    rights: &Rights,
    holder: &Posting,
    opening: Opening,
    is_overdue: bool,
) -> Level {
    if !holder.stay.runs() {
        return Level::first_of(Tier::Nobody);
    }
    if !is_guarded(rights, holder, opening.cause) {
        return opening.level;
    }
    let level = |shield| match shield {
        Shield::MaxCheckpointAge { .. } if is_overdue => opening.level,
        Shield::MaxCheckpointAge { .. } => Level::last_of(Tier::Lapsing, holder.priority),
        _ => overridden_at(opening.cause, holder.priority),
    };
    let shields = protections::breached_by_stop(view, view.work(holder.work));
    let levels = shields.into_iter().map(level);
    levels.fold(opening.level, Level::max)
}

/// Protections are against priority and quota. `idle::rule` has its own exemptions.
fn is_guarded(rights: &Rights, holder: &Posting, cause: Cause) -> bool {
    holder.listed.guarded && !rights.ignores_protections && cause != Cause::Idle
}

/// What stopping a holder counts for in the choice of victims and in patience: its cost and its wear.
pub fn price(holder: &Posting, cause: Cause, at: Time) -> Cost {
    holder.weight.during(priced_time(holder, cause, at))
}

/// The time for which [`price`] counts a holder's GPUs.
pub fn priced_time(holder: &Posting, cause: Cause, at: Time) -> Span {
    if cause == Cause::Idle || !holder.stay.runs() {
        return Span::ZERO;
    }
    holder.clock.loss(at) + holder.clock.wear
}

/// The most whole cards that may go from a rank that is `excess` above its quota. Only a reclaim, or the
/// project itself, `overshoots` with its last and `largest` victim.
pub const fn most_to_take(excess: Amount, largest: Amount, overshoots: bool) -> Amount {
    if overshoots {
        excess + largest - 1
    } else {
        excess
    }
}

/// Room for a waiter, and who must go for it.
#[derive(Clone, Debug)]
pub struct Choice<'a> {
    pub seats: Seats,
    /// By id.
    pub chosen: Vec<Chosen<'a>>,
    pub level: Level,
    /// No cheaper set exists.
    pub exact: bool,
    /// What the victims of a lower level, which it spares, would have lost.
    pub instead: Option<Cost>,
}

#[derive(Clone, Debug)]
pub struct Chosen<'a> {
    pub posting: &'a Posting,
    pub cause: Cause,
    /// Its [`price`].
    pub cost: Cost,
    /// The protections that stopping it goes against.
    pub breaches: Vec<Shield>,
    /// Where it starts again at once, if it is moved.
    pub moves_to: Option<Seat>,
}

impl<'a> Choice<'a> {
    pub fn cost(&self) -> Cost {
        self.chosen.iter().map(|one| one.cost).sum()
    }

    pub fn cost_at(&self, at: Time) -> Cost {
        let price = |one: &Chosen| price(one.posting, one.cause, at);
        self.chosen.iter().map(price).sum()
    }

    /// The chosen that run. The others only lose their holds.
    pub fn victims(&self) -> impl Iterator<Item = &Chosen<'a>> {
        self.chosen.iter().filter(|one| one.posting.stay.runs())
    }

    /// The victims that are not idle.
    pub fn busy(&self) -> impl Iterator<Item = &Chosen<'a>> {
        self.victims().filter(|one| one.cause != Cause::Idle)
    }

    pub fn has(&self, holder: &Posting) -> bool {
        let mut chosen = self.chosen.iter();
        chosen.any(|one| one.posting.work == holder.work)
    }

    pub fn first_breach(&self) -> Option<Shielded> {
        self.chosen.iter().flat_map(Chosen::shielded).next()
    }

    /// Whether an overdue waiter looks for cheaper victims among the higher priorities of the tier.
    pub fn is_worth_sparing(&self, view: &View) -> bool {
        let above = view.settings.spare_above;
        self.level.tier.is_plain() && above.is_some_and(|above| self.cost() > above)
    }

    /// Whether this choice loses so much less than one of lower priority that it is taken instead.
    pub fn spares(&self, lower: &Self) -> bool {
        self.cost().0 <= lower.cost().0 / 2
    }
}

impl Chosen<'_> {
    pub fn shielded(&self) -> impl Iterator<Item = Shielded> {
        let shielded = |by: &Shield| Shielded {
            workload: self.posting.id.clone(),
            by: by.clone(),
        };
        self.breaches.iter().map(shielded)
    }
}

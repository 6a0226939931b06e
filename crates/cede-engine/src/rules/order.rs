//! Who may stand in line, in what order, and which waiters are alike.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::claims::{self, Claim, Claims};
use super::fair_share::{self, Debts};
use super::turns::{self, Seniority};
use super::victims::{self, Rights};
use super::{budget, charges, cost, headroom, holds, maintenance, patience, quota, reservations};
use crate::ledger::{Stay, View};
use crate::model::*;
use crate::world::*;

/// Work on its own reservation; then work inside its project's quota, its nearest tenant's and so on
/// up; then higher priority; then work that lost the room which it was being moved to; then, among
/// borrowers, fair share; then first submitted, or whose turn it is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    unreserved: bool,
    nearest_quota: u8,
    priority: Reverse<i32>,
    displaced: Reverse<bool>,
    debts: Debts,
    seniority: Seniority,
    pub id: WorkloadId,
}

pub fn place(view: &View, work: &Work, claim: &Claim) -> Place {
    let (inside, reserved) = claim.best;
    let has_debts = view.half_life().is_some() && !inside.project();
    Place {
        unreserved: !reserved,
        nearest_quota: inside.nearest() as u8,
        priority: Reverse(work.priority()),
        displaced: Reverse(is_displaced(work)),
        debts: if has_debts {
            fair_share::debts(view, work.account)
        } else {
            Debts::default()
        },
        seniority: turns::seniority(view, work),
        id: work.id().clone(),
    }
}

fn is_displaced(work: &Work) -> bool {
    work.last_stop().is_some_and(StopCause::is_move)
}

/// A waiter's claim, as far as its place depends on it. A hold must not cost a waiter its place,
/// whether that fills its reservation or leaves it unused.
pub fn claim_in_line(view: &View, work: &Work) -> Claim {
    if work.spec.guest {
        return Claim::default();
    }
    let posting = view.posting(work.key);
    let Some(hold) = posting.filter(|one| one.stay == Stay::Freeing) else {
        return claims::best(view, work);
    };
    let unused = reservations::unused_for(view, work, &claims::outfits_of(view, work, &hold.seats));
    let mut booked = view
        .nodes_of(&hold.seats)
        .flat_map(|node| view.booked(node));
    let inside = quota::inside_where_placed(view, hold, unused.min(hold.share.gpus()));
    let reserved =
        unused > 0 || booked.any(|(one, _)| one.is_open(view.now) && one.spec.is_for(work));
    Claim {
        best: (inside, reserved),
        ..Claim::default()
    }
}

/// Where a waiter stands in the order, and what its accounts' usage lets it claim and do. That
/// usage changes with every start and stop, and seldom in a way that shows here.
#[derive(Debug, PartialEq)]
pub struct Stance {
    pub place: Place,
    pub is_starved: bool,
    /// The best first.
    pub claims: SmallVec<[(Claim, Rights); 1]>,
}

impl Stance {
    /// Whether a limit, a quota or a budget keeps it back whatever cards it gets.
    pub fn is_bound(&self) -> bool {
        self.claims.iter().all(|(claim, _)| claim.bound.is_some())
    }
}

pub fn stance(view: &View, work: &Work) -> Stance {
    let claims = claims::all(view, work);
    let is_apart = work.standing.hold.is_some() || work.spec.guest;
    let apart = is_apart.then(|| claim_in_line(view, work));
    let in_line = apart.as_ref().unwrap_or(&claims[0]);

    Stance {
        place: place(view, work, in_line),
        is_starved: holds::is_starved(view, work, in_line),
        claims: with_rights(view, work, claims),
    }
}

pub fn with_rights(view: &View, work: &Work, claims: Claims) -> SmallVec<[(Claim, Rights); 1]> {
    let with_rights = |claim: Claim| {
        let rights = victims::rights(view, work, &claim);
        (claim, rights)
    };
    claims.into_iter().map(with_rights).collect()
}

/// Why a workload is given no room until a person acts.
pub fn ineligible(view: &View, work: &Work) -> Option<Reason> {
    if work.standing.parked {
        let returns_when_busy = work.is_scalable();
        Some(Reason::Parked { returns_when_busy })
    } else if work.spec.suspended_by_owner {
        Some(Reason::SuspendedByOwner)
    } else {
        refusal(view, work)
    }
}

/// Why a workload would be given no room even if it were resumed.
pub fn refusal(view: &View, work: &Work) -> Option<Reason> {
    let spec = &work.spec;
    let invalid = |fault: String| Some(Reason::InvalidWorkload { fault });
    if spec.guest {
        return spec.fault.clone().and_then(invalid);
    }
    let Some(project) = view.project(work) else {
        let project = spec.project.clone();
        let fault = view.account(work.account).fault.clone();
        return Some(Reason::NoProject { project, fault });
    };
    let class = || work.declared.class.clone().unwrap_or_default();
    let Some(Class { value, .. }) = work.class else {
        return Some(Reason::UnknownPriorityClass { class: class() });
    };
    let max = project.max_priority.unwrap_or(SYSTEM_PRIORITY - 1);
    if value > max {
        return Some(Reason::PriorityNotAllowed {
            class: class(),
            value,
            project: spec.project.clone(),
            max,
        });
    }
    let missing = project.submission.missing(&spec.declared);
    if let Some(fault) = &spec.fault {
        invalid(fault.clone())
    } else if !missing.is_empty() {
        let keys = listed(&Vec::from_iter(missing.iter().map(|one| one.key())));
        let project = &spec.project;
        invalid(format!("project {project} requires it to declare {keys}."))
    } else if work.form.pods() == 0 {
        invalid("it asks for no pods; give it a parallelism of 1 or more.".into())
    } else {
        None
    }
}

/// All that the rules read of a waiter, but for its name and how long it has waited. Waiters that
/// are alike form one crowd and share one answer, so a rule that reads anything more of a waiter
/// must add it here.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    account: AccountKey,
    /// Where users have limits or take turns.
    submitter: Option<Name>,
    form: u64,
    priority: i32,
    class: Box<str>,
    preemptible: bool,
    /// The preemption that last stopped it, whose room it may not take back.
    stopped_by: Option<PreemptionId>,
    displaced: bool,
    reclaimed: bool,
    needs_headroom: bool,
    /// A limit keeps it back, so its wait does not count.
    paused: bool,
    /// When its wait began again, until it has waited as long as can matter. So no member of a
    /// crowd may stop work sooner than those ahead of it.
    restarted: Option<Time>,
    service: Option<WorkloadId>,
    /// For each reservation and each maintenance, how that treats it.
    windows: Box<[(bool, bool)]>,
    /// How long before a reservation's window it is kept out.
    exit: Span,
    /// A guest, a waiter with a hold or nodes to avoid, or a replica under a spent budget, is like
    /// no other.
    alone: Option<WorkKey>,
}

/// `None` for a workload that does not stand in line.
pub fn likeness(view: &View, work: &Work) -> Option<Likeness> {
    if work.run().is_some() || ineligible(view, work).is_some() {
        return None;
    }
    let (standing, all) = (&work.standing, view.reservations());
    let of_gpus = |one: &Reserved| (one.spec.is_for(work), reservations::admits(&one.spec, work));
    let of_nodes = |one| (maintenance::keeps_off(view, one, work), false);
    let windows = all
        .iter()
        .map(of_gpus)
        .chain(view.maintenance().map(of_nodes));
    let may_replace = work.service().is_some() && budget::spent(view, work).next().is_some();
    let is_alone =
        standing.hold.is_some() || standing.avoids.is_some() || work.spec.guest || may_replace;
    let paused = standing.blocked_since.is_some();
    let is_counting =
        standing.waiting_since.is_some() && !paused && !patience::has_waited_out(view, work);
    Some(Likeness {
        account: work.account,
        submitter: charges::depend_on_submitter(view, work).then_some(work.submitter),
        form: work.form.id,
        priority: work.priority(),
        class: work.class_name().into(),
        preemptible: work.preemptible(),
        stopped_by: work.last_preemption(),
        displaced: is_displaced(work),
        reclaimed: victims::was_reclaimed(work),
        needs_headroom: headroom::needed_until(view, work).is_some(),
        paused,
        restarted: if is_counting {
            standing.waiting_since
        } else {
            None
        },
        service: work.service().map(|one| one.id.clone()),
        windows: windows.collect(),
        exit: if all.is_empty() {
            Span::ZERO
        } else {
            cost::exit_allowance(view, work)
        },
        alone: is_alone.then_some(work.key),
    })
}

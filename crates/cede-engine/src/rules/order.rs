//! Who may stand in line, in what order, and which waiters are alike.

use std::cmp::Reverse;

use super::quota::{self, Claim};
use super::{cost, headroom, holds, maintenance, patience, reservations, victims};
use crate::ledger::{Stay, View};
use crate::model::*;
use crate::world::*;

/// Work on its own reservation; then work inside its quota; then higher priority; then work
/// that lost the room which it was being moved to; then first submitted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    unreserved: bool,
    borrows: bool,
    priority: Reverse<i32>,
    displaced: Reverse<bool>,
    submitted: (Time, u64),
    pub id: WorkloadId,
}

pub fn place(work: &Work, claim: &Claim) -> Place {
    Place {
        unreserved: !claim.reserved,
        borrows: !claim.inside,
        priority: Reverse(work.priority()),
        displaced: Reverse(is_displaced(work)),
        submitted: (work.spec.submitted, work.spec.sequence),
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
        return quota::claim(view, work);
    };
    let usage = view.usage(work.account);
    let unused = reservations::unused_for(view, work);
    let total =
        usage.at_rank(hold.rank) - Share::only(Dimension::Gpus, unused.min(hold.share.gpus()));
    let mut booked = view
        .nodes_of(&hold.seats)
        .flat_map(|node| view.booked(node));
    Claim {
        inside: quota::is_inside(usage, &hold.share, total),
        reserved: unused > 0
            || booked.any(|(one, _)| one.is_open(view.now) && one.spec.is_for(work)),
        ..Claim::default()
    }
}

/// Where a waiter stands in the order, and what its project's usage lets it claim and do. That
/// usage changes with every start and stop, and seldom in a way that shows here.
#[derive(Debug, PartialEq)]
pub struct Stance {
    pub place: Place,
    pub is_starved: bool,
    pub claim: Claim,
    pub rights: victims::Rights,
}

pub fn stance(view: &View, work: &Work) -> Stance {
    let claim = quota::claim(view, work);
    let is_apart = work.standing.hold.is_some() || work.spec.guest;
    let apart = is_apart.then(|| claim_in_line(view, work));
    let in_line = apart.as_ref().unwrap_or(&claim);
    Stance {
        place: place(work, in_line),
        is_starved: holds::is_starved(view, work, in_line),
        rights: victims::rights(view, work, &claim),
        claim,
    }
}

/// Why a workload is given no room until a person acts.
pub fn ineligible(view: &View, work: &Work) -> Option<Reason> {
    let spec = &work.spec;
    let invalid = |fault: String| Some(Reason::InvalidWorkload { fault });
    if work.standing.parked {
        let returns_when_busy = work.is_scalable();
        return Some(Reason::Parked { returns_when_busy });
    } else if spec.suspended_by_owner {
        return Some(Reason::SuspendedByOwner);
    } else if spec.guest {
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
/// are alike stand in one line and share one answer, so a rule that reads anything more of a waiter
/// must add it here.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Likeness {
    account: AccountKey,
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
    /// line may stop work sooner than those ahead of it.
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
    let may_replace = work.service().is_some() && view.account(work.account).spent;
    let is_alone =
        standing.hold.is_some() || standing.avoids.is_some() || work.spec.guest || may_replace;
    let paused = standing.blocked_since.is_some();
    let is_counting =
        standing.waiting_since.is_some() && !paused && !patience::has_waited_out(view, work);
    Some(Likeness {
        account: work.account,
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

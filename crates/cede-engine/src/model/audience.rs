//! Who is told something, and so which names it may hold. People learn no name of a project that they
//! may not read, nor of its workloads and reservations.

use std::collections::BTreeSet;

use super::workload::HIDDEN_IN_WORDS;
use super::{
    AccountView, Alternative, Awaited, Conflict, Cost, Dimension, GpuRations, Gpus, Obstacle,
    ProjectView, Rations, Reason, Shield, Shielded, Standing, StopCause, UserLimit,
    WithdrawalCause, WorkloadId,
};

/// Stands for the name of a project that is not seen, and for that of anything in it. No real name
/// has brackets.
pub const OTHER: &str = "(other)";

/// In thousandths.
const DEFAULT_WEIGHT: u64 = 1000;

#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Audience<'a> {
    /// Those who may read every project.
    Administrators,
    /// Whoever may read this project, as anyone may who reads its Tickets or its Events.
    Project(&'a str),
    Projects(&'a BTreeSet<String>),
}

impl Audience<'_> {
    pub fn sees(self, project: &str) -> bool {
        match self {
            Self::Administrators => true,
            Self::Project(own) => own == project,
            Self::Projects(own) => own.contains(project),
        }
    }

    /// The id of booked maintenance names no project, and everyone sees it.
    pub fn sees_workload(self, id: &WorkloadId) -> bool {
        id.parts().is_none_or(|(project, ..)| self.sees(project))
    }

    pub fn project(self, name: &str) -> &str {
        if name.is_empty() || self.sees(name) {
            name
        } else {
            OTHER
        }
    }

    pub fn workload(self, id: &WorkloadId) -> WorkloadId {
        if self.sees_workload(id) {
            id.clone()
        } else {
            WorkloadId::hidden()
        }
    }

    /// Those that are seen, and then one placeholder for all the others.
    pub fn workloads<'a>(self, ids: impl IntoIterator<Item = &'a WorkloadId>) -> Vec<WorkloadId> {
        let ids = ids.into_iter().cloned();
        let (mut seen, others): (Vec<_>, Vec<_>) = ids.partition(|id| self.sees_workload(id));
        seen.extend(others.first().map(|_| WorkloadId::hidden()));
        seen
    }

    /// The projects that are seen, and then one named [`OTHER`] with what the rest use and run between
    /// them. It has no quota, limit or budget.
    pub fn projects(self, all: Vec<AccountView>) -> Vec<AccountView> {
        let (mut seen, others): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|one| self.sees(&one.name));
        if others.is_empty() {
            return seen;
        }
        let used: Gpus = others.iter().filter_map(|one| one.exact_used.gpus).sum();
        let rounded = ProjectView {
            name: OTHER.into(),
            quota: Rations::new(),
            limit: Rations::new(),
            used: Rations::from([(Dimension::Gpus, used.rounded_up())]),
            borrowed: Rations::new(),
            running: others.iter().map(|one| one.running).sum(),
            waiting: others.iter().map(|one| one.waiting).sum(),
            month_used: Cost::ZERO,
            month_budget: None,
            warnings: Vec::new(),
        };
        seen.push(AccountView {
            rounded,
            tenants: Vec::new(),
            exact_quota: GpuRations::default(),
            exact_limit: GpuRations::default(),
            exact_used: GpuRations {
                gpus: Some(used),
                ..GpuRations::default()
            },
            exact_borrowed: GpuRations::default(),
            held: Rations::new(),
            exact_held: GpuRations::default(),
            per_user: UserLimit::default(),
            weight: DEFAULT_WEIGHT,
            recent_borrowing: None,
        });
        seen
    }

    pub fn stop_cause(self, why: &StopCause) -> StopCause {
        let mut why = why.clone();
        why.rename(&mut |id| self.workload(id));
        why
    }

    pub fn alternative(self, alternative: &Alternative) -> Alternative {
        let mut shown = alternative.clone();
        match &mut shown {
            Alternative::OtherModels { .. } => {}
            Alternative::Finish { workloads, .. } => *workloads = self.workloads(&*workloads),
            Alternative::NextCheckpoint { workload, .. } => *workload = self.workload(workload),
        }
        shown
    }

    /// A protection of this workload.
    pub fn shield(self, workload: &WorkloadId, shield: &Shield) -> Shield {
        match shield {
            Shield::DisruptionBudget { .. } if !self.sees_workload(workload) => {
                Shield::DisruptionBudget { name: OTHER.into() }
            }
            _ => shield.clone(),
        }
    }

    pub fn shielded(self, Shielded { workload, by }: &Shielded) -> Shielded {
        Shielded {
            workload: self.workload(workload),
            by: self.shield(workload, by),
        }
    }

    /// `sees_reservation` is asked with a reservation's name, which does not say whose it is.
    pub(crate) fn hide_in_reason(
        self,
        reason: &mut Reason,
        sees_reservation: impl Fn(&str) -> bool,
    ) {
        match reason {
            Reason::VictimsStopping { victims, .. } => *victims = self.workloads(&*victims),
            Reason::WaitingForCheaperStart {
                victims, waits_for, ..
            } => {
                *victims = self.workloads(&*victims);
                match waits_for {
                    Awaited::Alternative { alternative } => {
                        *alternative = self.alternative(alternative);
                    }
                    Awaited::Protection { shielded } => *shielded = self.shielded(shielded),
                    Awaited::Headroom { .. } | Awaited::CheaperRoom => {}
                }
            }
            Reason::HigherPriorityAhead { ahead } => *ahead = self.workload(ahead),
            Reason::ReservedForOthers { reservation, .. } => {
                if !sees_reservation(reservation) {
                    *reservation = OTHER.into();
                }
            }
            Reason::TopologyUnavailable { obstacle, .. }
            | Reason::Fragmented { obstacle, .. }
            | Reason::ClusterFull { obstacle, .. } => {
                if let Obstacle::Protected { shielded } = obstacle {
                    *shielded = self.shielded(shielded);
                }
            }
            Reason::Parked { .. }
            | Reason::SuspendedByOwner
            | Reason::NoProject { .. }
            | Reason::UnknownPriorityClass { .. }
            | Reason::PriorityNotAllowed { .. }
            | Reason::InvalidWorkload { .. }
            | Reason::NeverFits { .. }
            | Reason::QuotaExhausted { .. }
            | Reason::StartFailed { .. }
            | Reason::HealthyCapacityInsufficient { .. }
            | Reason::GpuTypeUnavailable { .. } => {}
        }
    }

    /// Ids, or the keys of outside pods, which also begin with a namespace. The others are named
    /// once, in words.
    pub(crate) fn names_of_work(self, names: impl IntoIterator<Item: AsRef<str>>) -> Vec<String> {
        let sees = |name: &str| self.sees(name.split('/').next().unwrap_or_default());
        keep_seen(names, sees, HIDDEN_IN_WORDS)
    }

    /// `sees_reservation` is as for [`Self::hide_in_reason`].
    pub(crate) fn conflict(
        self,
        conflict: &Conflict,
        sees_reservation: impl Fn(&str) -> bool,
    ) -> Conflict {
        let mut shown = conflict.clone();
        match &mut shown {
            Conflict::Reservations { reservations, .. } => {
                *reservations = keep_seen(&*reservations, sees_reservation, OTHER)
            }
            Conflict::Quotas { projects, .. } => {
                *projects = keep_seen(&*projects, |name| self.sees(name), OTHER)
            }
            Conflict::Unstoppable { work, .. } => {
                *work = self.names_of_work(&*work);
            }
            Conflict::NoProject(_) | Conflict::Limit { .. } | Conflict::TooFewGpus { .. } => {}
        }
        shown
    }
}

/// The names that are seen, and then `others` if there are any more.
fn keep_seen(
    names: impl IntoIterator<Item: AsRef<str>>,
    sees: impl Fn(&str) -> bool,
    others: &str,
) -> Vec<String> {
    let names = names.into_iter().map(|name| name.as_ref().to_owned());
    let (mut seen, unseen): (Vec<_>, Vec<_>) = names.partition(|name| sees(name));
    seen.extend(unseen.first().map(|_| others.into()));
    seen
}

impl StopCause {
    fn rename(&mut self, new_id: &mut impl FnMut(&WorkloadId) -> WorkloadId) {
        match self {
            Self::Preempted { by, .. } => *by = new_id(by),
            Self::Withdrawn { why } => {
                if let Some(WithdrawalCause::Move { to, by, preemption }) =
                    WithdrawalCause::about_move(why)
                {
                    let by = new_id(&by);
                    *why = WithdrawalCause::Move { to, by, preemption }.to_string();
                }
            }
            Self::Owner => {}
        }
    }
}

impl Standing {
    /// Replaces each id that it holds, always in the same order. It is for a driver that stores
    /// standings where members can read them.
    pub fn rename(&mut self, mut new_id: impl FnMut(&WorkloadId) -> WorkloadId) {
        let of_run = self.run.iter_mut().flat_map(|run| {
            let stop = run.stop.as_mut().map(|stop| &mut stop.why);
            run.leave.iter_mut().chain(stop)
        });
        for why in of_run.chain(self.last_stop.as_mut().map(|stop| &mut stop.why)) {
            why.rename(&mut new_id);
        }
        for target in self.preemption.iter_mut().flat_map(|one| &mut one.victims) {
            target.workload = new_id(&target.workload);
        }
    }
}

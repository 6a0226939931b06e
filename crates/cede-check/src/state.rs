//! The cluster at one instant, between two rulings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Dimension, HoldKind, Project, Span, Time, WorkloadId};

use crate::cluster::Cluster;
use crate::share::Share;
use crate::tracked::{Tracked, share_on};

/// The rank of work that fills a quota before any priority does.
pub const FIRST: i64 = i64::MAX;

/// Workloads that are taken to have left, or to have lost their holds.
pub type Gone<'a> = BTreeSet<&'a WorkloadId>;

/// What room a workload has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    Nowhere,
    Staying,
    /// The run is stopping, or has been chosen or ordered to stop.
    Leaving,
    /// The run should have gone by now.
    Stuck,
    Holds(HoldKind),
}

impl Stay {
    pub const fn runs(self) -> bool {
        matches!(self, Self::Staying | Self::Leaving | Self::Stuck)
    }

    /// Whether the workload fills its project's quota.
    pub const fn counts(self) -> bool {
        matches!(self, Self::Staying | Self::Holds(HoldKind::Freeing))
    }
}

pub struct State<'a> {
    pub cluster: &'a Cluster,
    pub now: Time,
    /// A waiter whose hold is left out of account.
    without: Option<&'a WorkloadId>,
    /// The answers of [`Self::filled`] so far.
    filled: RefCell<BTreeMap<(String, i64), Share>>,
}

impl<'a> State<'a> {
    pub fn new(cluster: &'a Cluster, now: Time) -> Self {
        Self {
            cluster,
            now,
            without: None,
            filled: RefCell::default(),
        }
    }

    /// Looks at the cluster as it would be if no room were being freed for the workload.
    pub fn without_hold<T>(&self, work: &'a Tracked, look: impl FnOnce(&Self) -> T) -> T {
        if work.hold(HoldKind::Freeing).is_none() {
            return look(self);
        }
        look(&Self {
            without: Some(work.id()),
            ..Self::new(self.cluster, self.now)
        })
    }

    pub fn stay(&self, work: &Tracked) -> Stay {
        let Some(run) = work.run() else {
            return match &work.standing.hold {
                Some(hold) if self.without != Some(work.id()) => Stay::Holds(hold.kind),
                _ => Stay::Nowhere,
            };
        };
        match &run.stop {
            Some(stop) if stop.deadline <= self.now => Stay::Stuck,
            Some(_) => Stay::Leaving,
            None if run.leave.is_some() || self.cluster.chosen_by(work).is_some() => Stay::Leaving,
            None => Stay::Staying,
        }
    }

    pub fn stays(&self, work: &Tracked) -> bool {
        self.stay(work) == Stay::Staying
    }

    /// The waiter that holds nodes because it has waited long.
    pub fn starving(&self) -> Option<&'a Tracked> {
        let mut in_flux = self.cluster.in_flux();
        in_flux.find(|work| work.hold(HoldKind::Starving).is_some())
    }

    pub fn waited(&self, work: &Tracked) -> Span {
        let until = work.standing.blocked_since.unwrap_or(self.now);
        let since = work.standing.waiting_since.unwrap_or(work.spec.submitted);
        (until.min(self.now) - since).max(Span::ZERO)
    }

    /// Work of a higher rank fills its project's quota first.
    pub fn rank(&self, work: &Tracked) -> i64 {
        if work.preemptible() {
            self.cluster.priority(work).into()
        } else {
            FIRST
        }
    }

    /// What a project's outside pods add up to, with its workloads that `counts` accepts.
    pub fn used(&self, project: &str, counts: impl Fn(&Tracked) -> bool) -> Share {
        let cluster = self.cluster;
        let outside = cluster.outside.values();
        let outside = outside
            .filter(|pod| pod.project.as_deref() == Some(project))
            .map(|pod| share_on(&pod.shape, 1, cluster.nodes.get(&pod.node)));
        let counted = cluster.in_project(project).filter(|work| counts(work));
        outside.chain(counted.map(|work| work.share)).sum()
    }

    /// What fills a project's quota at this rank and above, its reservations aside.
    pub fn filled(&self, project: &Project, rank: i64) -> Share {
        let counts = |work: &Tracked| self.stay(work).counts() && self.rank(work) >= rank;
        let mut known = self.filled.borrow_mut();
        let entry = known.entry((project.name.clone(), rank));
        *entry.or_insert_with(|| self.used(&project.name, counts))
    }

    /// [`Self::filled`], with the unused GPUs of the project's open reservations.
    pub fn filled_or_reserved(&self, project: &Project, rank: i64) -> Share {
        let unused = self.unused_gpus(|one| one.spec.project == project.name);
        self.filled(project, rank) + Share::only(Dimension::Gpus, unused)
    }
}

//! The cluster at one instant, between two rulings.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{AccountId, HoldKind, Span, Time, WorkloadId};

use crate::accounts::Account;
use crate::assured::Assured;
use crate::cluster::Cluster;
use crate::share::Load;
use crate::tracked::Tracked;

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

    /// Whether the workload fills its accounts' quotas.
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
    filled: RefCell<BTreeMap<(AccountId, i64), Load>>,
    /// And those of [`Self::assured_below`].
    pub assured: RefCell<BTreeMap<(AccountId, i64), Assured>>,
}

impl<'a> State<'a> {
    pub fn new(cluster: &'a Cluster, now: Time) -> Self {
        Self {
            cluster,
            now,
            without: None,
            filled: RefCell::default(),
            assured: RefCell::default(),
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

    pub const fn leaves_out_a_hold(&self) -> bool {
        self.without.is_some()
    }

    /// Undoes [`Self::without_hold`].
    pub fn with_every_hold<T>(&self, look: impl FnOnce(&Self) -> T) -> T {
        match self.without {
            Some(_) => look(&Self::new(self.cluster, self.now)),
            None => look(self),
        }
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

    /// Work of a higher rank fills its accounts' quotas first.
    pub fn rank(&self, work: &Tracked) -> i64 {
        if work.preemptible() {
            self.cluster.priority(work).into()
        } else {
            FIRST
        }
    }

    /// What the workloads beneath an account that `counts` accepts add up to.
    pub fn used_by_workloads(&self, account: &Account, counts: impl Fn(&Tracked) -> bool) -> Load {
        let mut used = Load::default();
        let counted = self.cluster.beneath(account).filter(|work| counts(work));
        counted.for_each(|work| used.add(&work.load));
        used
    }

    /// The same, with the outside pods of its projects.
    pub fn used(&self, account: &Account, counts: impl Fn(&Tracked) -> bool) -> Load {
        let mut used = self.used_by_workloads(account, counts);
        for pod in self.cluster.outside.values() {
            if pod.project.as_ref().is_some_and(|one| account.has(one)) {
                used.add(&self.cluster.load_on(&pod.shape, 1, &pod.node));
            }
        }
        used
    }

    /// What fills an account's quota at this rank and above, its reservations aside.
    pub fn filled(&self, account: &Account, rank: i64) -> Load {
        let counts = |work: &Tracked| self.stay(work).counts() && self.rank(work) >= rank;
        let mut known = self.filled.borrow_mut();
        let entry = known.entry((account.id.clone(), rank));
        entry.or_insert_with(|| self.used(account, counts)).clone()
    }

    /// [`Self::filled`], with the unused GPUs of the open reservations beneath the account.
    pub fn filled_or_reserved(&self, account: &Account, rank: i64) -> Load {
        let unused = self.unused_gpus_of(account);
        self.filled(account, rank).with_gpus(unused)
    }
}

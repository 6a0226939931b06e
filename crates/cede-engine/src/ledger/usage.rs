//! What the work in one book uses.

use smallvec::SmallVec;

use super::{Ceilings, Posting, Stay, sign};
use crate::model::Dimension;
use crate::world::{Amount, Share, Work};

/// The rank of work that fills the quota before any priority: work that is not preemptible, and
/// outside pods.
pub const FIRST: i64 = i64::MAX;

impl Work {
    /// Its place in the order in which work fills its project's quota, the highest first.
    pub fn rank(&self) -> i64 {
        let priority = self.priority().into();
        if self.preemptible() { priority } else { FIRST }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    quota: Ceilings,
    limit: Ceilings,
    /// Its runs borrow only what is this far above the quota. See [`super::Allowance::unmatched_quota`].
    pub leeway: Amount,
    /// From the highest rank down: all that is staying or held at that rank or above.
    ranks: SmallVec<[(i64, Share); 4]>,
    /// Stopping, or chosen to stop.
    pub going: Share,
    /// The part of `going` that should have gone by now.
    pub stuck: Share,
    /// The part of what is staying that only holds room so far.
    pub held: Share,
    /// The GPUs of its open reservations that their work does not use.
    pub reserved_unused: Amount,
    /// The GPUs of its runs.
    pub running_gpus: Amount,
    /// [`Self::spare_gpus`] as the memo last heard of it.
    pub(super) spare_as_heard: SmallVec<[Amount; 5]>,
}

impl Usage {
    /// Of no work, under a quota and a limit.
    pub(super) fn under((quota, limit): (Ceilings, Ceilings)) -> Self {
        Self {
            quota,
            limit,
            ..Self::default()
        }
    }

    pub(super) const fn set_ceilings(&mut self, ceilings: (Ceilings, Ceilings)) {
        (self.quota, self.limit) = ceilings;
    }

    pub const fn quota(&self, dimension: Dimension) -> Option<Amount> {
        self.quota.get(dimension)
    }

    pub fn gpu_quota(&self) -> Amount {
        self.quota(Dimension::Gpus).unwrap_or(0)
    }

    pub const fn limit(&self, dimension: Dimension) -> Option<Amount> {
        self.limit.get(dimension)
    }

    pub fn has_limits(&self) -> bool {
        self.limit.count() > 0
    }

    /// The work that is staying or held, at this rank or above.
    pub fn staying_from(&self, rank: i64) -> Share {
        let lowest = self.ranks.iter().rfind(|(one, _)| *one >= rank);
        lowest.map_or_else(Share::default, |(_, sum)| *sum)
    }

    pub fn staying(&self) -> Share {
        self.staying_from(i64::MIN)
    }

    /// What fills the quota before work of this rank, such work included.
    pub fn at_rank(&self, rank: i64) -> Share {
        self.staying_from(rank) + Share::only(Dimension::Gpus, self.reserved_unused)
    }

    /// Those of its preemptible work, from the highest down. Some may have no work left.
    pub(super) fn priorities(&self) -> impl Iterator<Item = i32> {
        let ranks = self.ranks.iter();
        ranks.filter_map(|(rank, _)| i32::try_from(*rank).ok())
    }

    /// How many of its ranks are this one or above.
    pub(super) fn ranks_from(&self, rank: i64) -> usize {
        self.ranks.partition_point(|(one, _)| *one >= rank)
    }

    /// What is left of its quota of GPUs beside none of its ranks, the first, the first two and so on.
    pub(super) fn spare_gpus(&self) -> impl Iterator<Item = Amount> {
        let filled = self.ranks.iter().map(|(_, sum)| sum.gpus());
        let spare = self.gpu_quota() - self.reserved_unused;
        std::iter::once(0)
            .chain(filled)
            .map(move |gpus| spare - gpus)
    }

    pub fn has_quota_only_of_gpus(&self) -> bool {
        self.quota.count() == 1 && self.leeway == 0
    }

    /// All that fills the quota.
    pub fn total(&self) -> Share {
        self.at_rank(i64::MIN)
    }

    pub(super) fn add(&mut self, rank: i64, share: Share) {
        let at = self.ranks.partition_point(|(one, _)| *one > rank);
        if self.ranks.get(at).is_none_or(|(one, _)| *one != rank) {
            self.ranks.insert(at, (rank, self.staying_from(rank)));
        }
        for (_, sum) in &mut self.ranks[at..] {
            *sum += share;
        }
    }

    /// Adds what a posting counts for here, or takes that back.
    pub(super) fn post(&mut self, posting: &Posting, share: Share, adds: bool) {
        let (stay, share) = (posting.stay, share.times(sign(adds)));
        match stay {
            Stay::Staying | Stay::Freeing => self.add(posting.rank, share),
            Stay::Leaving | Stay::Stuck => self.going += share,
            Stay::Starving => {}
        }
        match stay {
            Stay::Freeing => self.held += share,
            Stay::Stuck => self.stuck += share,
            _ => {}
        }
        if stay.runs() {
            self.running_gpus += share.gpus();
        }
    }

    /// Adds a service's [`Replicas::as_workloads`], or takes them back.
    pub(super) fn post_service(&mut self, workloads: [Share; 3], adds: bool) {
        let [staying, going, stuck] = workloads.map(|one| one.times(sign(adds)));
        self.add(FIRST, staying);
        self.going += going;
        self.stuck += stuck;
    }
}

/// The replicas of one service, counted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Replicas {
    /// Those that run or hold room, and are staying.
    pub staying: i64,
    /// The highest index that has had a run.
    pub highest: Option<u32>,
    /// Those that are staying and have a running pod.
    pub ready: u32,
    /// Those with a run, staying or not.
    pub running: i64,
    stuck: i64,
}

impl Replicas {
    pub(super) fn post(&mut self, replica: &Posting, adds: bool) {
        let (stay, one) = (replica.stay, if adds { 1 } else { -1 });
        self.staying += one * i64::from(stay.fills_quota());
        self.running += one * i64::from(stay.runs());
        self.stuck += one * i64::from(stay == Stay::Stuck);
        if stay.runs() {
            self.highest = self.highest.max(replica.id.replica_index());
        }
    }

    /// A service is one workload. This is what it adds to its project's staying, going and stuck
    /// workloads.
    pub fn as_workloads(&self) -> [Share; 3] {
        let goes = |replicas: i64| self.staying == 0 && replicas > 0;
        [self.staying > 0, goes(self.running), goes(self.stuck)]
            .map(|one| Share::only(Dimension::Workloads, one.into()))
    }
}

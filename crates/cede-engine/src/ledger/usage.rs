//! What each project uses.

use std::collections::{BTreeMap, BTreeSet};

use smallvec::SmallVec;

use super::{Posting, Stay, sign};
use crate::model::{Dimension, Project, Rations};
use crate::world::{Amount, Share, Work, WorkKey, mark};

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

type Ceilings = [Option<Amount>; Dimension::ALL.len()];

#[derive(Clone, Debug, Default)]
pub struct Usage {
    quota: Ceilings,
    limit: Ceilings,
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
}

impl Usage {
    pub(super) fn set_ceilings(&mut self, project: Option<&Project>) {
        let ceilings =
            |of: Option<&Rations>| Dimension::ALL.map(|one| Some((*of?.get(&one)?).into()));
        self.quota = ceilings(project.map(|project| &project.quota));
        self.limit = ceilings(project.map(|project| &project.limit));
        self.quota[Dimension::Gpus as usize].get_or_insert(0);
        self.quota[Dimension::Workloads as usize] = None;
    }

    pub const fn quota(&self, dimension: Dimension) -> Option<Amount> {
        self.quota[dimension as usize]
    }

    pub fn gpu_quota(&self) -> Amount {
        self.quota(Dimension::Gpus).unwrap_or(0)
    }

    pub const fn limit(&self, dimension: Dimension) -> Option<Amount> {
        self.limit[dimension as usize]
    }

    pub fn has_limits(&self) -> bool {
        self.limit.iter().any(Option::is_some)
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
        self.quota.iter().flatten().count() == 1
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

    /// Adds a posting or takes it back, here and among its service's replicas.
    pub(super) fn post(&mut self, posting: &Posting, replicas: Option<&mut Replicas>, adds: bool) {
        let (stay, share) = (posting.stay, posting.share.times(sign(adds)));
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
        let Some(replicas) = replicas else { return };
        let one = |counts: bool| i64::from(counts) * if adds { 1 } else { -1 };
        let [was_staying, was_going, was_stuck] = replicas.as_workloads();
        replicas.staying += one(stay.fills_quota());
        replicas.running += one(stay.runs());
        replicas.stuck += one(stay == Stay::Stuck);
        if stay.runs() {
            replicas.highest = replicas.highest.max(posting.id.replica_index());
        }
        let [staying, going, stuck] = replicas.as_workloads();
        self.add(FIRST, staying - was_staying);
        self.going += going - was_going;
        self.stuck += stuck - was_stuck;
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
    /// A service is one workload. This is what it adds to its project's staying, going and stuck
    /// workloads.
    pub fn as_workloads(&self) -> [Share; 3] {
        let goes = |replicas: i64| self.staying == 0 && replicas > 0;
        [self.staying > 0, goes(self.running), goes(self.stuck)]
            .map(|one| Share::only(Dimension::Workloads, one.into()))
    }
}

/// What a holder borrows, with a bit for each kind of resource. `rules::quota` says what it means.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Borrowing {
    pub partly: u8,
    pub wholly: u8,
    /// By how many GPUs its rank is above the quota, where that is few and only GPUs are rationed.
    pub excess: Option<u8>,
}

/// One project's part of the ledger.
#[derive(Clone, Debug, Default)]
pub(super) struct Books {
    pub usage: Usage,
    /// Its workloads that run or hold room.
    pub placed: BTreeSet<WorkKey>,
    /// [`Usage::spare_gpus`] as the memo last heard of it.
    pub spare_gpus: SmallVec<[Amount; 5]>,
    /// Those whose room is being freed.
    pub freeing: BTreeSet<WorkKey>,
    /// Those that are preemptible and fill its quota, by priority and share. All of one group
    /// borrow alike.
    pub groups: BTreeMap<(i32, Share), (Borrowing, BTreeSet<WorkKey>)>,
}

impl Books {
    /// Returns what the posting's group was last found to borrow.
    pub fn list(&mut self, posting: &Posting, adds: bool) -> Borrowing {
        mark(&mut self.placed, posting.work, adds);
        mark(
            &mut self.freeing,
            posting.work,
            adds && posting.stay == Stay::Freeing,
        );
        if !(posting.preemptible && posting.stay.fills_quota()) {
            return Borrowing::default();
        }
        let key = (posting.priority, posting.share);
        let (borrowing, works) = self.groups.entry(key).or_default();
        mark(works, posting.work, adds);
        let borrowing = *borrowing;
        if works.is_empty() {
            self.groups.remove(&key);
        }
        borrowing
    }
}

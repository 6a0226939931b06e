//! What the work in one book uses.

use smallvec::SmallVec;

use super::{Book, Ceilings, Posting, Stay, sign};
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

/// Where some work comes in the order in which a book's quota is filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Layer {
    pub rank: i64,
    /// It is inside no nearer quota, so assured work of every rank comes before it.
    pub is_borrower: bool,
}

impl Layer {
    pub const fn of(rank: i64) -> Self {
        let is_borrower = false;
        Self { rank, is_borrower }
    }

    pub const fn of_borrower(rank: i64) -> Self {
        let is_borrower = true;
        Self { rank, is_borrower }
    }
}

/// From the highest rank down, the sum of some work at that rank or above.
#[derive(Clone, Debug, Default)]
struct Ranks(SmallVec<[(i64, Share); 4]>);

impl Ranks {
    fn from(&self, rank: i64) -> Share {
        let lowest = self.0.iter().rfind(|(one, _)| *one >= rank);
        lowest.map_or_else(Share::default, |(_, sum)| *sum)
    }

    fn below(&self, rank: i64) -> Share {
        self.from(i64::MIN) - self.from(rank)
    }

    fn add(&mut self, rank: i64, share: Share) {
        let at = self.0.partition_point(|(one, _)| *one > rank);
        if self.0.get(at).is_none_or(|(one, _)| *one != rank) {
            self.0.insert(at, (rank, self.from(rank)));
        }
        for (_, sum) in &mut self.0[at..] {
            *sum += share;
        }
    }
}

/// What a book's quotas assure of each rank, and the book of its tenant that counts that.
pub(super) type Assurance = (Book, Vec<(i64, Share)>);

#[derive(Clone, Debug, Default)]
pub struct Usage {
    quota: Ceilings,
    limit: Ceilings,
    /// Its runs borrow only what is this far above the quota. See [`super::Allowance::unmatched_quota`].
    pub leeway: Amount,
    /// All that is staying or held.
    ranks: Ranks,
    /// The part of that which the quotas of the accounts in a tenant cover. Outsiders cannot
    /// reclaim it, so it must leave that much less of the tenant's quota for borrowers.
    assured: Option<Box<Ranks>>,
    /// What this book has added to its tenant's `assured`.
    pub(super) passed_up: Option<Assurance>,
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
    pub(super) spare_as_heard: Vec<Amount>,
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
        self.ranks.from(rank)
    }

    pub fn staying(&self) -> Share {
        self.staying_from(i64::MIN)
    }

    /// What fills the quota before work of this rank, such work included.
    pub fn at_rank(&self, rank: i64) -> Share {
        self.staying_from(rank) + Share::only(Dimension::Gpus, self.reserved_unused)
    }

    /// What fills the quota before work of this layer, such work included.
    pub fn filled(&self, layer: Layer) -> Share {
        if layer.is_borrower && self.assured.is_some() {
            self.at_rank(layer.rank) + self.assured_below(layer.rank)
        } else {
            self.at_rank(layer.rank)
        }
    }

    /// A name beneath a tenant may match cards that the tenant counts under another, so this is kept
    /// to what the book has.
    pub fn assured_below(&self, rank: i64) -> Share {
        let least = |assured: &Ranks| assured.below(rank).least(self.ranks.below(rank));
        self.assured.as_deref().map(least).unwrap_or_default()
    }

    /// Of each rank, what its own quota covers or a nearer one does. Higher ranks are covered first.
    pub(super) fn covered(&self) -> Vec<(i64, Share)> {
        let inside = self.total().least(self.quotas());
        let reserved = Share::only(Dimension::Gpus, self.reserved_unused);
        let mut left = (inside - reserved).most(self.assured_below(FIRST));
        let of_rank = |(rank, _): &(i64, Share)| {
            let below = (inside - self.at_rank(*rank)).most(self.assured_below(*rank));
            (*rank, std::mem::replace(&mut left, below) - below)
        };
        // Work of the first rank comes before every borrower anyway.
        let ranks = self.ranks.0.iter().map(of_rank);
        ranks.filter(|(rank, _)| *rank != FIRST).collect()
    }

    /// That of its tenant, in which what it covers is assured.
    pub fn book_above(&self) -> Option<Book> {
        self.passed_up.as_ref().map(|(book, _)| *book)
    }

    pub(super) fn has_rank_below(&self, rank: i64) -> bool {
        self.ranks
            .0
            .last()
            .is_some_and(|(lowest, _)| *lowest < rank)
    }

    /// What is left of its quotas beside a layer. Nothing is left of one that it does not have.
    pub(super) fn spare(&self, layer: Layer) -> Share {
        (self.quotas() - self.filled(layer)).most(Share::default())
    }

    fn quotas(&self) -> Share {
        Share(self.quota.0.map(|one| one.unwrap_or(0)))
    }

    /// Adds what a book beneath it has [covered](Self::covered), or takes that back.
    pub(super) fn post_assured(&mut self, covered: &[(i64, Share)], adds: bool) {
        for (rank, share) in covered {
            self.ranks.add(*rank, Share::default());
            self.assured
                .get_or_insert_default()
                .add(*rank, share.times(sign(adds)));
        }
    }

    /// Those of its preemptible work, from the highest down. Some may have no work left.
    pub(super) fn priorities(&self) -> impl Iterator<Item = i32> {
        let ranks = self.ranks.0.iter();
        ranks.filter_map(|(rank, _)| i32::try_from(*rank).ok())
    }

    /// Where a layer is among [`Self::spare_gpus`].
    pub(super) fn number_of(&self, layer: Layer) -> usize {
        let ranks = self.ranks.0.partition_point(|(one, _)| *one >= layer.rank);
        if layer.is_borrower && self.assured.is_some() {
            1 + self.ranks.0.len() + ranks
        } else {
            ranks
        }
    }

    /// What is left of its quota of GPUs beside none of its ranks, the first, the first two and so
    /// on. If any work is assured, the same for borrowers follows.
    pub(super) fn spare_gpus(&self) -> impl Iterator<Item = Amount> {
        let spare = self.gpu_quota() - self.reserved_unused;
        let beside = |(rank, sum): &(i64, Share)| (*rank, sum.gpus());
        let layers = std::iter::once((FIRST, 0)).chain(self.ranks.0.iter().map(beside));
        let of_borrowers = layers.clone().filter(|_| self.assured.is_some());
        let of_borrowers = of_borrowers.map(|(rank, gpus)| gpus + self.assured_below(rank).gpus());
        let filled = layers.map(|(_, gpus)| gpus).chain(of_borrowers);
        filled.map(move |gpus| spare - gpus)
    }

    pub fn has_quota_only_of_gpus(&self) -> bool {
        self.quota.count() == 1 && self.leeway == 0
    }

    /// All that fills the quota.
    pub fn total(&self) -> Share {
        self.at_rank(i64::MIN)
    }

    pub(super) fn add(&mut self, rank: i64, share: Share) {
        self.ranks.add(rank, share);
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

//! What each project uses.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use smallvec::SmallVec;

use super::amounts::{Amount, Share};
use crate::model::{Dimension, Meter, Project, Time};

/// The rank of work that fills the quota before any priority: non-preemptible work and outside
/// pods.
pub const FIRST: i64 = i64::MAX;

pub type Ceilings = [Option<Amount>; Dimension::ALL.len()];

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub name: String,
    /// `None` while there is no such Project.
    pub spec: Option<Project>,
    pub fault: Option<String>,
    pub quota: Ceilings,
    pub limit: Ceilings,
    /// From the highest rank down: all that is staying or held at that rank or above.
    ranks: SmallVec<[(i64, Share); 4]>,
    /// Stopping, or chosen to stop.
    pub going: Share,
    /// The part of `going` that should have gone by now.
    pub stuck: Share,
    /// The part of what is staying that only holds room so far.
    pub held: Share,
    /// The GPUs of its open reservations that their work does not use.
    reserved_unused: Amount,
    /// The highest rank whose usage passes the quota in any dimension.
    pub over_quota_at: i64,
    pub works: BTreeSet<usize>,
    /// Those of them that run or hold room.
    pub placed: BTreeSet<usize>,
    pub lines: BTreeSet<usize>,
    pub meter: Meter,
    /// The GPUs of its runs.
    pub metered_gpus: Amount,
    /// GPUs taken or given up at a known time, which the meter may not have heard of.
    pub unmetered: Vec<(Time, Amount)>,
    /// Its monthly GPU-hours were spent as of the last plan.
    pub spent: bool,
}

impl Account {
    pub fn describe(&mut self, spec: Option<Project>) {
        for dimension in Dimension::ALL {
            let of = |rations: &crate::model::Rations| {
                rations.get(&dimension).copied().map(Amount::from)
            };
            self.quota[dimension as usize] = spec.as_ref().and_then(|spec| of(&spec.quota));
            self.limit[dimension as usize] = spec.as_ref().and_then(|spec| of(&spec.limit));
        }
        self.quota[Dimension::Gpus as usize].get_or_insert(0);
        self.quota[Dimension::Workloads as usize] = None;
        self.spec = spec;
        self.compare_with_quota();
    }

    pub const fn reserved_unused(&self) -> Amount {
        self.reserved_unused
    }

    pub fn set_reserved_unused(&mut self, gpus: Amount) {
        if std::mem::replace(&mut self.reserved_unused, gpus) != gpus {
            self.compare_with_quota();
        }
    }

    fn compare_with_quota(&mut self) {
        self.over_quota_at = self
            .ranks
            .iter()
            .find(|(_, staying)| self.exceeds(*staying))
            .map_or(i64::MIN, |(rank, _)| *rank);
    }

    fn exceeds(&self, staying: Share) -> bool {
        let usage = staying + Share::only(Dimension::Gpus, self.reserved_unused);
        usage
            .0
            .iter()
            .zip(&self.quota)
            .any(|(used, quota)| quota.is_some_and(|quota| *used > quota))
    }

    /// The highest rank of its work below `priority` that would pass the quota with `more` counted
    /// first.
    pub fn displaced_by(&self, more: Share, priority: i32) -> Option<i32> {
        let mut lower = self
            .ranks
            .iter()
            .filter(|(rank, _)| *rank < priority.into());
        let mut above = self.staying_from(priority.into());
        let has_work =
            |staying: Share, above: &mut Share| std::mem::replace(above, staying) != staying;
        let (rank, _) = lower
            .find(|(_, staying)| has_work(*staying, &mut above) && self.exceeds(*staying + more))?;
        i32::try_from(*rank).ok()
    }

    /// By its quota or its limit.
    pub const fn rations(&self, dimension: Dimension) -> bool {
        self.quota[dimension as usize].is_some() || self.limit[dimension as usize].is_some()
    }

    /// Of its preemptible work that is staying or held.
    pub fn lowest_priority(&self) -> Option<i32> {
        let all = self
            .ranks
            .last()
            .map(|(_, sum)| sum)
            .filter(|sum| !sum.is_empty())?;
        self.ranks
            .iter()
            .find(|(_, sum)| sum == all)
            .and_then(|(rank, _)| i32::try_from(*rank).ok())
    }

    pub fn add(&mut self, rank: i64, share: Share) {
        let at = self.ranks.partition_point(|(one, _)| *one > rank);
        if self.ranks.get(at).is_none_or(|(one, _)| *one != rank) {
            self.ranks.insert(at, (rank, self.staying_from(rank)));
        }
        self.ranks[at..]
            .iter_mut()
            .for_each(|(_, sum)| *sum += share);
        self.compare_with_quota();
    }

    /// The work that is staying or held, at this rank or above.
    pub fn staying_from(&self, rank: i64) -> Share {
        self.ranks
            .iter()
            .rfind(|(one, _)| *one >= rank)
            .map_or_else(Share::default, |(_, sum)| *sum)
    }

    pub fn staying(&self) -> Share {
        self.staying_from(i64::MIN)
    }

    /// What fills the quota before work of this rank, such work included.
    pub fn usage(&self, rank: i64) -> Share {
        let mut usage = self.staying_from(rank);
        usage[Dimension::Gpus] += self.reserved_unused;
        usage
    }

    pub fn ranks(&self) -> impl Iterator<Item = i64> {
        self.ranks.iter().map(|(rank, _)| *rank)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Accounts {
    all: Vec<Account>,
    by_name: BTreeMap<String, usize>,
}

impl Accounts {
    pub fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn intern(&mut self, name: &str) -> usize {
        self.find(name).unwrap_or_else(|| {
            let mut account = Account {
                name: name.into(),
                ..Account::default()
            };
            account.describe(None);
            self.all.push(account);
            self.by_name.insert(name.into(), self.all.len() - 1);
            self.all.len() - 1
        })
    }

    /// By name.
    pub fn iter(&self) -> impl Iterator<Item = (usize, &Account)> {
        self.by_name
            .values()
            .map(|index| (*index, &self.all[*index]))
    }
}

impl Index<usize> for Accounts {
    type Output = Account;
    fn index(&self, index: usize) -> &Account {
        &self.all[index]
    }
}

impl IndexMut<usize> for Accounts {
    fn index_mut(&mut self, index: usize) -> &mut Account {
        &mut self.all[index]
    }
}

//! Resources by number, and amounts wide enough that no sum wraps.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Index, IndexMut, Sub};

use crate::model::{Dimension, Gpus, Resources, is_host_port};

/// A resource's number in the [`Catalogue`].
pub type Res = usize;
pub type Amount = i128;

/// One whole card. Outside a node's cells, which count devices, every amount of GPUs is in the
/// units of [`Gpus`].
pub const CARD: Amount = Gpus::ONE.0 as Amount;

impl From<Gpus> for Amount {
    fn from(gpus: Gpus) -> Self {
        gpus.0.into()
    }
}

pub fn exact(gpus: Amount) -> Gpus {
    Gpus(narrow(gpus))
}

/// How many whole cards it takes to hold these GPUs.
pub const fn cards_for(gpus: Amount) -> Amount {
    -(-gpus).div_euclid(CARD)
}

/// An amount as [`crate::model::Rations`] have it, which for GPUs is rounded up to whole cards.
pub fn rounded(dimension: Dimension, amount: Amount) -> u64 {
    narrow(match dimension {
        Dimension::Gpus => cards_for(amount),
        _ => amount,
    })
}

/// The reverse of [`rounded`].
pub fn from_ration(dimension: Dimension, amount: u64) -> Amount {
    Amount::from(amount)
        * if dimension == Dimension::Gpus {
            CARD
        } else {
            1
        }
}

/// Products are cut off here, which leaves room to add 2^26 of them.
const LARGEST: Amount = 1 << 100;

pub fn times(one: Amount, other: Amount) -> Amount {
    one.saturating_mul(other).min(LARGEST)
}

/// Clamps an amount to the range that the public types have.
pub fn narrow(amount: Amount) -> u64 {
    u64::try_from(amount.max(0)).unwrap_or(u64::MAX)
}

/// How many times `each` goes into `free`, up to `most`.
pub fn times_in(free: Amount, each: Amount, most: u32) -> u32 {
    if free >= each * Amount::from(most) {
        most
    } else if free < each {
        0
    } else {
        (free / each) as u32
    }
}

#[derive(Clone, Debug)]
pub struct Resource {
    pub name: String,
    pub dimension: Option<Dimension>,
    pub host_port: bool,
}

/// Every resource that a node or a pod has named.
#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    resources: Vec<Resource>,
    by_name: BTreeMap<String, Res>,
}

impl Catalogue {
    /// Gives a number to each of these resources that has none.
    pub fn learn(&mut self, resources: &Resources) {
        for name in resources.keys() {
            if !self.by_name.contains_key(name) {
                self.by_name.insert(name.clone(), self.resources.len());
                self.resources.push(Resource {
                    name: name.clone(),
                    dimension: Dimension::of(name),
                    host_port: is_host_port(name),
                });
            }
        }
    }

    /// Of resources that it has learnt. Leaves out amounts of 0.
    pub fn amounts(&self, resources: &Resources) -> Vec<(Res, Amount)> {
        let asked = resources.iter().filter(|(_, amount)| **amount > 0);
        let numbered = |(name, amount): (&String, &u64)| (self.by_name[name], (*amount).into());
        asked.map(numbered).collect()
    }

    pub fn find(&self, name: &str) -> Option<Res> {
        self.by_name.get(name).copied()
    }

    pub fn is_gpu(&self, res: Res) -> bool {
        self.resources[res].dimension == Some(Dimension::Gpus)
    }
}

impl Index<Res> for Catalogue {
    type Output = Resource;
    fn index(&self, res: Res) -> &Resource {
        &self.resources[res]
    }
}

/// What work counts for against a quota or a limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share(pub [Amount; Dimension::ALL.len()]);

impl Share {
    pub fn only(dimension: Dimension, amount: Amount) -> Self {
        let mut share = Self::default();
        share[dimension] = amount;
        share
    }

    pub fn gpus(&self) -> Amount {
        self[Dimension::Gpus]
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|amount| *amount <= 0)
    }

    /// The dimensions that it has any of.
    pub fn dimensions(&self) -> impl Iterator<Item = Dimension> {
        Dimension::ALL.into_iter().filter(|one| self[*one] > 0)
    }

    /// Dimension by dimension.
    pub fn least(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].min(other.0[at])))
    }

    /// Dimension by dimension.
    pub fn most(self, other: Self) -> Self {
        Self(std::array::from_fn(|at| self.0[at].max(other.0[at])))
    }

    pub fn times(self, factor: Amount) -> Self {
        Self(self.0.map(|amount| times(amount, factor)))
    }
}

impl Index<Dimension> for Share {
    type Output = Amount;
    fn index(&self, dimension: Dimension) -> &Amount {
        &self.0[dimension as usize]
    }
}

impl IndexMut<Dimension> for Share {
    fn index_mut(&mut self, dimension: Dimension) -> &mut Amount {
        &mut self.0[dimension as usize]
    }
}

impl Add for Share {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] + other.0[index]))
    }
}

impl Sub for Share {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] - other.0[index]))
    }
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

//! What work counts for against a quota or a limit.

use cede_engine::{Dimension, PodShape};

/// Amounts in the order of [`Dimension::ALL`], wide enough that no sum wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share([u128; Dimension::ALL.len()]);

impl Share {
    /// `card` gives the bytes on one card of a GPU resource.
    pub fn of(shape: &PodShape, pods: u32, card: impl Fn(&str) -> u64) -> Self {
        let mut share = Self::default();
        for (resource, amount) in &shape.requests {
            let Some(dimension) = Dimension::of(resource) else {
                continue;
            };
            let amount = u128::from(*amount) * u128::from(pods);
            share = share + Self::only(dimension, amount);
            if dimension == Dimension::Gpus {
                share = share
                    + Self::only(
                        Dimension::GpuMemory,
                        amount.saturating_mul(card(resource).into()),
                    );
            }
        }
        share
    }

    pub fn only(dimension: Dimension, amount: u128) -> Self {
        let mut share = Self::default();
        share.0[dimension as usize] = amount;
        share
    }

    pub const fn get(self, dimension: Dimension) -> u128 {
        self.0[dimension as usize]
    }

    /// The dimensions in which the share is not zero.
    pub fn dimensions(self) -> impl Iterator<Item = Dimension> {
        Dimension::ALL
            .into_iter()
            .filter(move |dimension| self.get(*dimension) > 0)
    }
}

impl std::ops::Add for Share {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| {
            self.0[index].saturating_add(other.0[index])
        }))
    }
}

impl std::ops::Sub for Share {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| {
            self.0[index].saturating_sub(other.0[index])
        }))
    }
}

impl std::iter::Sum for Share {
    fn sum<I: Iterator<Item = Self>>(shares: I) -> Self {
        shares.fold(Self::default(), |sum, share| sum + share)
    }
}

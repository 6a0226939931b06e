//! What work counts for against a quota or a limit.

use std::collections::BTreeMap;
use std::sync::Arc;

use cede_engine::{Dimension, PodShape};

use crate::accounts::Account;
use crate::cards::{CARD, Card, Outfit};
use crate::tracked::wanted;

/// Amounts in the order of [`Dimension::ALL`], wide enough that no sum wraps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share([u128; Dimension::ALL.len()]);

impl Share {
    pub fn only(dimension: Dimension, amount: u128) -> Self {
        let mut share = Self::default();
        share.0[dimension as usize] = amount;
        share
    }

    pub const fn get(self, dimension: Dimension) -> u128 {
        self.0[dimension as usize]
    }

    pub const fn set(&mut self, dimension: Dimension, amount: u128) {
        self.0[dimension as usize] = amount;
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

/// A share, and which cards its GPUs are.
#[derive(Clone, Debug, Default)]
pub struct Load {
    pub share: Share,
    /// Cards and parts of cards, each as one.
    pub devices: u128,
    cards: Vec<(Arc<Card>, u128)>,
}

impl Load {
    /// `memory` gives the bytes on one device of a GPU resource.
    pub fn of(
        shape: &PodShape,
        pods: u32,
        outfit: Option<&Outfit>,
        memory: impl Fn(&str) -> u64,
    ) -> Self {
        let mut load = Self::default();
        for (resource, amount) in wanted(shape) {
            let amount = amount.unsigned_abs() * u128::from(pods);
            match Dimension::of(resource) {
                None => {}
                Some(Dimension::Gpus) => {
                    let card = outfit.and_then(|outfit| outfit.cards.get(resource));
                    let gpus = amount * card.map_or(CARD, |card| card.share);
                    let bytes = amount.saturating_mul(memory(resource).into());
                    load = load.with_gpus(gpus);
                    load.share = load.share + Share::only(Dimension::GpuMemory, bytes);
                    load.devices += amount;
                    load.cards.extend(card.map(|card| (card.clone(), gpus)));
                }
                Some(other) => load.share.set(other, amount),
            }
        }
        load
    }

    pub fn of_no_model(mut self) -> Self {
        self.cards.clear();
        self
    }

    pub const fn gpus(&self) -> u128 {
        self.share.get(Dimension::Gpus)
    }

    /// With more GPUs, of no model.
    pub fn with_gpus(mut self, gpus: u128) -> Self {
        self.share = self.share + Share::only(Dimension::Gpus, gpus);
        self
    }

    /// The most that the same pods come to, if each may be placed as in either load.
    pub fn or(mut self, other: Self) -> Self {
        let gpus = self.gpus().max(other.gpus());
        self.share.set(Dimension::Gpus, gpus);
        for (card, gpus) in other.cards {
            let own = self.of_card(&card);
            *own = gpus.max(*own);
        }
        self
    }

    fn of_card(&mut self, card: &Arc<Card>) -> &mut u128 {
        let known = self.cards.iter().position(|(one, _)| one == card);
        let at = known.unwrap_or(self.cards.len());
        if known.is_none() {
            self.cards.push((card.clone(), 0));
        }
        &mut self.cards[at].1
    }

    pub fn add(&mut self, other: &Self) {
        self.share = self.share + other.share;
        self.devices += other.devices;
        for (card, gpus) in &other.cards {
            let own = self.of_card(card);
            *own = own.saturating_add(*gpus);
        }
    }

    pub fn remove(&mut self, other: &Self) {
        self.share = self.share - other.share;
        self.devices = self.devices.saturating_sub(other.devices);
        for (card, gpus) in &other.cards {
            let own = self.of_card(card);
            *own = own.saturating_sub(*gpus);
        }
    }

    /// The GPUs on the cards that `counts` accepts. After [`Self::or`], those may add up to more
    /// than there are.
    pub fn gpus_on(&self, counts: impl Fn(&Card) -> bool) -> u128 {
        let counted = self.cards.iter().filter(|(card, _)| counts(card));
        counted.map(|(_, gpus)| gpus).sum::<u128>().min(self.gpus())
    }

    /// The GPUs under each [`Account::model_of`], where the account has a quota by model.
    pub fn by_model<'a>(&self, account: &'a Account) -> BTreeMap<Option<&'a str>, u128> {
        let mut models = BTreeMap::new();
        for (card, gpus) in &self.cards {
            if *gpus > 0 && !account.quota_by_model.is_empty() {
                let sum = models.entry(account.model_of(card)).or_insert(0);
                *sum = self.gpus().min(*sum + gpus);
            }
        }
        models
    }
}

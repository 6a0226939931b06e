//! Takes cards out of service, and puts them back.

use std::collections::BTreeMap;

use cede_runtime::{Handle, StoreError};
use serde_json::{Value, json};

use super::{Cards, Gpu, OutOfService};
use crate::Machine;
use crate::database::{delete_object, put_object};
use crate::machine::unstored;

const KIND: &str = "CardOutOfService";
const LONGEST_REASON: usize = 200;

/// By [`Gpu::card`] or [`Gpu::key`], which outlast a change in the cards' numbers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Disabled(BTreeMap<String, OutOfService>);

impl Disabled {
    pub fn of(&self, gpu: &Gpu) -> Option<&OutOfService> {
        let of_part = || gpu.is_part().then(|| self.0.get(&gpu.key()))?;
        self.0.get(&gpu.card).or_else(of_part)
    }
}

/// A card or a part of one, as an administrator named it.
pub(super) struct Target<'a> {
    label: &'a str,
    key: String,
    pub gpus: Vec<&'a Gpu>,
}

impl<'a> Target<'a> {
    pub fn find(cards: &'a Cards, label: &'a str) -> Result<Self, StoreError> {
        let key_of = |gpu: &Gpu| {
            if cards.label(gpu) == label || gpu.name == label && label.parse::<u32>().is_err() {
                return Some(gpu.key());
            }
            let is_its_card = gpu.is_mig_slice() && cards.card_label(gpu) == label;
            (is_its_card || gpu.card == label).then(|| gpu.card.clone())
        };
        let Some(key) = cards.gpus.iter().find_map(key_of) else {
            return Err(StoreError::NotFound(format!(
                "this machine has no card {label}; `cede cards` lists them"
            )));
        };
        let is_meant = |gpu: &&Gpu| gpu.card == key || gpu.key() == key;
        let gpus = cards.gpus.iter().filter(is_meant).collect();
        Ok(Self { label, key, gpus })
    }
}

fn audited(record: &OutOfService) -> Value {
    json!({"inService": false, "reason": record.reason, "stop": record.stop})
}

impl Machine {
    pub(crate) async fn load_disabled_cards(&self) -> sqlx::Result<()> {
        let rows = self.database.objects(KIND).await?.into_iter();
        // A card stays out of service even if the details cannot be read.
        let records = rows.map(|row| {
            (
                row.name,
                serde_json::from_value(row.spec).unwrap_or_default(),
            )
        });
        (self.card_desk.disabled).send_replace(Disabled(records.collect()));
        Ok(())
    }

    /// With no record, it puts the target back in service. A card's record replaces its parts'.
    pub(super) async fn set_service(
        &self,
        runtime: &Handle,
        user: &str,
        Target { label, key, gpus }: &Target<'_>,
        record: Option<OutOfService>,
    ) -> Result<(), StoreError> {
        let reason = record.as_ref().and_then(|record| record.reason.as_ref());
        if reason.is_some_and(|reason| reason.chars().count() > LONGEST_REASON) {
            return Err(StoreError::Invalid(format!(
                "--reason: write at most {LONGEST_REASON} characters"
            )));
        }
        let _one_at_a_time = self.card_desk.writing.lock().await;
        let Disabled(mut all) = self.card_desk.disabled.borrow().clone();
        let mut cards = gpus.iter().map(|gpu| &gpu.card);
        if let Some(card) = cards.find(|card| *card != key && all.contains_key(*card)) {
            return Err(StoreError::Conflict(format!(
                "{label} is part of a card that is out of service as a whole; first run `cede cards enable {card}`"
            )));
        }
        let keys = gpus.iter().map(|gpu| gpu.key()).chain([key.clone()]);
        let replaced = Vec::from_iter(keys.filter_map(|key| all.remove_entry(&key)));
        let write = async {
            let mut transaction = self.database.0.begin().await?;
            for (key, _) in &replaced {
                delete_object(KIND, key).execute(&mut *transaction).await?;
            }
            if let Some(record) = &record {
                let query = put_object(KIND, key, record.since, record);
                query.execute(&mut *transaction).await?;
            }
            transaction.commit().await
        };
        write.await.map_err(unstored)?;
        let [before, after] = [replaced.last().map(|(_, record)| record), record.as_ref()]
            .map(|record| record.map_or_else(|| json!({"inService": true}), audited));
        if before != after {
            runtime.record_other(user, "Card", label, Some(before), Some(after));
        }
        all.extend(record.map(|record| (key.clone(), record)));
        self.card_desk.disabled.send_replace(Disabled(all));
        Ok(())
    }
}

//! One device that a job can be given: a card, or a slice or a partition of one.

use cede_engine::{CardPart, Vendor, model_matches};
use cede_telemetry::CardId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Gpu {
    /// NVIDIA's UUID, or else its index. It is stored with each run.
    pub name: String,
    /// What identifies its card however the cards are numbered: NVIDIA's UUID or AMD's PCI address.
    pub card: String,
    /// `None` for a virtual GPU.
    pub vendor: Option<Vendor>,
    /// These two are as the maker's exporter has them. NVIDIA's slices have the index of their card
    /// and the id of their GPU instance, and each of AMD's partitions has an index of its own.
    pub index: u32,
    pub partition: Option<u32>,
    /// The name of its card.
    pub product: String,
    /// The product, and then the profile of a part.
    pub model: String,
    pub part: CardPart,
    pub bytes: Option<u64>,
}

impl Gpu {
    pub fn whole(name: String, vendor: Option<Vendor>, index: u32, product: String) -> Self {
        Self {
            card: name.clone(),
            name,
            vendor,
            index,
            partition: None,
            model: product.clone(),
            product,
            part: CardPart::WHOLE,
            bytes: None,
        }
    }

    /// The same device as a part of its card.
    #[must_use]
    pub fn divided(self, partition: u32, part: CardPart) -> Self {
        let profile = part.profile.as_deref().unwrap_or_default();
        let model = match self.vendor {
            Some(Vendor::Nvidia) => format!("{} MIG {profile}", self.product),
            _ => format!("{} {profile}", self.product),
        };
        Self {
            partition: Some(partition),
            model,
            part,
            ..self
        }
    }

    /// [`Self::card`], and then the number of a part.
    pub fn key(&self) -> String {
        match self.partition {
            Some(partition) => format!("{}/{partition}", self.card),
            None => self.card.clone(),
        }
    }

    pub const fn is_part(&self) -> bool {
        self.partition.is_some()
    }

    pub fn is_mig_slice(&self) -> bool {
        self.is_part() && self.vendor == Some(Vendor::Nvidia)
    }

    /// Whether a model names this part's profile, and not just its card.
    pub fn has_profile(&self, model: &str) -> bool {
        model_matches(model, &self.model) && !model_matches(model, &self.product)
    }

    /// The resource that stands for this one card on its node. It is requested only while a frozen
    /// job can thaw nowhere else.
    pub fn resource(&self) -> String {
        format!("cede.dev/card-{}", self.index)
    }

    pub fn id(&self) -> CardId {
        CardId {
            // A virtual GPU passes for any maker's.
            vendor: self.vendor.unwrap_or(Vendor::Nvidia),
            index: self.index,
            partition: self.partition,
        }
    }

    /// A reading of a part's card is not one of the part.
    pub fn is_read_as(&self, id: &CardId) -> bool {
        self.index == id.index
            && self.vendor.is_none_or(|vendor| vendor == id.vendor)
            && (!self.is_part() || self.partition == id.partition)
    }
}

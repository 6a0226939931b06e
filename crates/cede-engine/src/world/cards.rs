//! The types of card that nodes have had.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::{Amount, Catalogue, Res};
use crate::model::{CardPart, Gpus, Node, is_gpu};

/// An index into [`Cards::outfits`].
pub type OutfitKey = u32;

/// One GPU resource on nodes of one product.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CardType {
    pub res: Res,
    /// The product's name, followed by the profile of a slice. Empty if it has neither.
    pub model: String,
    pub part: CardPart,
}

/// The cards of a node, apart from how many there are. Nodes of one outfit are alike to every quota
/// and limit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outfit {
    /// The product's name, and the model of each slice.
    pub models: Vec<String>,
    /// Indexes into [`Cards::types`], each with whether any is installed. A pod may go on using a
    /// resource of which its node now advertises none.
    pub types: SmallVec<[(usize, bool); 2]>,
}

#[derive(Clone, Debug, Default)]
pub struct Cards {
    pub types: Vec<CardType>,
    pub outfits: Vec<Outfit>,
}

impl CardType {
    /// What one device counts for.
    pub fn gpus(&self) -> Amount {
        self.part.share.into()
    }
}

impl Cards {
    /// `None` for a node that has no GPUs and names no model.
    pub fn learn(
        &mut self,
        node: &Node,
        parts: &BTreeMap<String, CardPart>,
        catalogue: &Catalogue,
    ) -> Option<OutfitKey> {
        let mut installed: BTreeMap<&String, bool> = BTreeMap::new();
        let resources = node.allocatable.iter().chain(&node.unhealthy);
        for (name, count) in resources.filter(|(name, _)| is_gpu(name)) {
            *installed.entry(name).or_default() |= *count > 0;
        }
        let mut outfit = Outfit::default();
        outfit.models.extend(node.gpu_model.clone());
        for (name, is_installed) in installed {
            let part = parts.get(name).cloned().unwrap_or(CardPart::WHOLE);
            let model = model_of(node.gpu_model.as_deref(), &part);
            if is_installed && !model.is_empty() && !outfit.models.contains(&model) {
                outfit.models.push(model.clone());
            }
            let res = catalogue.find(name)?;
            let card_type = index_in(&mut self.types, CardType { res, model, part });
            outfit.types.push((card_type, is_installed));
        }
        (outfit != Outfit::default()).then(|| index_in(&mut self.outfits, outfit) as OutfitKey)
    }

    pub fn has_parts(&self) -> bool {
        self.types.iter().any(|one| one.part.share != Gpus::ONE)
    }

    /// The type of a resource in an outfit, and whether any is installed.
    pub fn type_in(&self, outfit: OutfitKey, res: Res) -> Option<(usize, bool)> {
        let mut types = self.outfits[outfit as usize].types.iter().copied();
        types.find(|(one, _)| self.types[*one].res == res)
    }
}

fn model_of(product: Option<&str>, part: &CardPart) -> String {
    // With one strategy for MIG, NVIDIA's label has the profile already.
    let is_new = |profile: &&str| product.is_none_or(|product| !product.contains(profile));
    let profile = part.profile.as_deref().filter(is_new);
    Vec::from_iter(product.into_iter().chain(profile)).join(" ")
}

/// Adds the item if it is new.
fn index_in<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|one| *one == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

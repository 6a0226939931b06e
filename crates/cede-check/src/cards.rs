//! What a node's GPU devices are, and what each counts for.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::sync::Arc;

use cede_engine::{CardPart, Cost, Gpus, Node, PodShape, Span, is_gpu, model_matches};

use crate::tracked::wanted;

/// One whole card. The checker counts GPUs in units so small that every part is a whole number.
pub const CARD: u128 = 72_072_000;

pub fn units(gpus: Gpus) -> u128 {
    gpus.during(Span(CARD as i64)).0.into()
}

/// The GPU time of so many units in `span`.
pub fn gpu_time(units: u128, span: Span) -> Cost {
    let time = units.saturating_mul(span.0.max(0).unsigned_abs().into()) / CARD;
    Cost(u64::try_from(time).unwrap_or(u64::MAX))
}

/// One device of a GPU resource.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Card {
    /// The product, with the profile of a slice after it.
    pub model: String,
    pub profile: String,
    pub share: u128,
    pub is_shared: bool,
}

/// The kinds of card that a node has. To a quota, nodes of one outfit are alike.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Outfit {
    product: Option<String>,
    /// By resource.
    pub cards: BTreeMap<String, Arc<Card>>,
    /// The resources of which the node has any, healthy or not.
    installed: BTreeSet<String>,
}

impl Outfit {
    pub fn has(&self, resource: &str) -> bool {
        self.installed.contains(resource)
    }

    pub fn has_cards(&self) -> bool {
        !self.installed.is_empty()
    }

    /// Its product, and the model of each of its slices.
    pub fn models(&self) -> impl Iterator<Item = &String> {
        let cards = self.installed.iter().map(|one| &self.cards[one].model);
        self.product.iter().chain(cards)
    }

    pub fn is_of_model(&self, name: &str) -> bool {
        self.models().any(|model| model_matches(name, model))
    }

    /// What one device counts for.
    pub fn share(&self, resource: &str) -> u128 {
        self.cards.get(resource).map_or(CARD, |card| card.share)
    }
}

/// A node, with what its cards are.
#[derive(Clone, Debug)]
pub struct Host {
    pub node: Node,
    pub outfit: Outfit,
}

impl Host {
    pub fn new(node: Node, parts: Option<&BTreeMap<String, CardPart>>) -> Self {
        let mut outfit = Outfit {
            product: node.gpu_model.clone(),
            cards: BTreeMap::new(),
            installed: BTreeSet::new(),
        };
        let resources = node.allocatable.iter().chain(&node.unhealthy);
        for (resource, count) in resources.filter(|(resource, _)| is_gpu(resource)) {
            let part = parts.and_then(|parts| parts.get(resource));
            let part = part.cloned().unwrap_or(CardPart::WHOLE);
            let profile = part.profile.unwrap_or_default();
            let mut model = node.gpu_model.clone().unwrap_or_default();
            if !model.contains(&profile) {
                model = format!("{model} {profile}");
            }
            let card = Card {
                model,
                profile,
                share: units(part.share),
                is_shared: part.is_shared,
            };
            outfit.cards.insert(resource.clone(), card.into());
            if *count > 0 {
                outfit.installed.insert(resource.clone());
            }
        }
        Self { node, outfit }
    }

    /// Those that pods may use.
    pub fn gpus(&self) -> u128 {
        let gpus = self.allocatable.iter().filter(|(name, _)| is_gpu(name));
        gpus.map(|(name, count)| self.outfit.share(name) * u128::from(*count))
            .sum()
    }
}

impl Deref for Host {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.node
    }
}

/// The GPU resources that a pod asks for, and how many devices of each.
pub fn devices(shape: &PodShape) -> impl Iterator<Item = (&str, i128)> {
    wanted(shape).filter(|(resource, _)| is_gpu(resource))
}

/// The GPUs of one pod on a node of some outfit.
pub fn gpus_of_pod(shape: &PodShape, outfit: Option<&Outfit>) -> i128 {
    let share = |resource| outfit.map_or(CARD, |outfit| outfit.share(resource)) as i128;
    let gpus = devices(shape).map(|(resource, count)| count.saturating_mul(share(resource)));
    gpus.fold(0, i128::saturating_add)
}

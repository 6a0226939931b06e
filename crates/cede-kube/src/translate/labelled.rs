//! Finds what a selector may pick, without a look at the rest of its namespace.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use cede_api::LabelSelector;
use cede_engine::Labels;

/// Each item under its namespace and under each of its labels. Those are kept as hashes, since
/// every pod is here several times; a collision only adds a candidate.
#[derive(Default)]
pub(super) struct Labelled<T> {
    entries: BTreeSet<(u64, T)>,
    hasher: RandomState,
}

impl<T: Ord + Clone + Default> Labelled<T> {
    fn hash(&self, namespace: &str, label: Option<(&String, &String)>) -> u64 {
        self.hasher.hash_one((namespace, label))
    }

    /// Lists an item, or takes it off the lists.
    pub fn set(&mut self, namespace: &str, labels: &Labels, item: &T, is_listed: bool) {
        for label in labels.iter().map(Some).chain([None]) {
            let entry = (self.hash(namespace, label), item.clone());
            if is_listed {
                self.entries.insert(entry);
            } else {
                self.entries.remove(&entry);
            }
        }
    }

    /// The items with the rarest of the selector's `matchLabels`. Where it has none, all of the
    /// namespace.
    pub fn candidates(&self, namespace: &str, selector: &LabelSelector) -> Vec<T> {
        let under = |label| {
            let hash = self.hash(namespace, label);
            let from_first = self.entries.range((hash, T::default())..);
            from_first.take_while(move |(other, _)| *other == hash)
        };
        let labels = selector.match_labels.iter();
        let labels = labels.map(|(name, value)| Some((name, &value.0)));
        let lists = Vec::from_iter(labels.chain([None]).map(under));
        // They are walked in step, so that finding the shortest costs only its length.
        let mut rests = lists.clone();
        loop {
            if let Some(shortest) = rests.iter_mut().position(|rest| rest.next().is_none()) {
                return lists[shortest]
                    .clone()
                    .map(|(_, item)| item.clone())
                    .collect();
            }
        }
    }
}

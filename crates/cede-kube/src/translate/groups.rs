//! An index from one value to several.

use std::collections::{BTreeMap, BTreeSet};

/// It keeps no empty group.
#[derive(Debug)]
pub(crate) struct Groups<K, T>(BTreeMap<K, BTreeSet<T>>);

impl<K, T> Default for Groups<K, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord, T: Ord> Groups<K, T> {
    pub fn insert(&mut self, key: K, item: T) {
        self.0.entry(key).or_default().insert(item);
    }

    pub fn remove(&mut self, key: &K, item: &T) {
        if let Some(group) = self.0.get_mut(key)
            && group.remove(item)
            && group.is_empty()
        {
            self.0.remove(key);
        }
    }

    pub fn get(&self, key: &K) -> impl DoubleEndedIterator<Item = &T> + use<'_, K, T> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn count(&self, key: &K) -> usize {
        self.0.get(key).map_or(0, BTreeSet::len)
    }
}

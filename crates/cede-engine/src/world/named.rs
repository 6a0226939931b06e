//! Things that are found by name, and keep their key for good.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slotmap::{Key, SlotMap};

#[derive(Clone, Debug, Default)]
pub struct Named<K: Key, V> {
    items: SlotMap<K, V>,
    by_name: BTreeMap<String, K>,
}

impl<K: Key, V> Named<K, V> {
    pub fn find(&self, name: &str) -> Option<K> {
        self.by_name.get(name).copied()
    }

    pub fn insert(&mut self, name: &str, item: V) -> K {
        let key = self.items.insert(item);
        self.by_name.insert(name.into(), key);
        key
    }

    /// By name.
    pub fn keys(&self) -> impl Iterator<Item = K> {
        self.by_name.values().copied()
    }
}

impl<K: Key, V> Index<K> for Named<K, V> {
    type Output = V;

    fn index(&self, key: K) -> &V {
        &self.items[key]
    }
}

impl<K: Key, V> IndexMut<K> for Named<K, V> {
    fn index_mut(&mut self, key: K) -> &mut V {
        &mut self.items[key]
    }
}

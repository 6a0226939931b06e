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

/// The number of a user's or a model's name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub u32);

#[derive(Clone, Debug, Default)]
pub struct Names {
    texts: Vec<String>,
    by_text: BTreeMap<String, Name>,
}

impl Names {
    pub fn learn(&mut self, text: &str) -> Name {
        self.by_text.get(text).copied().unwrap_or_else(|| {
            let name = Name(self.texts.len() as u32);
            self.texts.push(text.into());
            self.by_text.insert(text.into(), name);
            name
        })
    }

    /// Of a text that it has learnt.
    pub fn of(&self, text: &str) -> Name {
        self.by_text[text]
    }

    pub fn text(&self, name: Name) -> &str {
        &self.texts[name.0 as usize]
    }
}

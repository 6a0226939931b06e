//! Who owns whom, among the objects of a dump and those made for it.

use std::collections::BTreeMap;

use super::dump::Dump;
use crate::json::controller;
use crate::translate::Key;

/// Owner references can be made to form a ring.
const LONGEST_CHAIN: usize = 8;

pub(super) struct Lineage {
    /// Each object's controller, whether or not the dump has that.
    owners: BTreeMap<Key, Key>,
}

impl Lineage {
    pub fn of(dump: &Dump) -> Self {
        let mut owners = BTreeMap::new();
        for entry in dump.entries() {
            let Some(reference) = controller(&entry.document.value) else {
                continue;
            };
            let owner = Key::referred_to(reference, &entry.key.namespace);
            let uids = dump
                .get(&owner)
                .map(|found| [&found.document.value["metadata"]["uid"], &reference["uid"]]);
            let is_namesake = uids.is_some_and(|[has, wanted]| {
                has.is_string() && wanted.is_string() && has != wanted
            });
            if !is_namesake {
                owners.insert(entry.key.clone(), owner);
            }
        }
        Self { owners }
    }

    pub fn add(&mut self, child: Key, owner: Key) {
        self.owners.insert(child, owner);
    }

    pub fn owner(&self, key: &Key) -> Option<&Key> {
        self.owners.get(key)
    }

    /// The object itself, and then its owners, the nearest first.
    pub fn upwards<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Key> {
        std::iter::successors(Some(key), |key| self.owner(key)).take(LONGEST_CHAIN + 1)
    }
}

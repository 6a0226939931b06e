//! The objects that workloads are made from, and their chains of owners.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::Labels;

use super::budgets::Budget;
use super::meta::{Key, Meta};
use super::owners::{Owner, Role};
use super::pod::Pod;
use super::volumes::Volumes;

/// Owner references can be made to form a ring.
const LONGEST_CHAIN: usize = 8;

#[derive(Default)]
pub(super) struct Objects {
    pub namespaces: BTreeMap<String, Labels>,
    pub pods: BTreeMap<Key, Pod>,
    pub owners: BTreeMap<Key, Owner>,
    /// By the key that their controller reference names, whether or not that object is known.
    pub children: BTreeMap<Key, BTreeSet<Key>>,
    pub budgets: BTreeMap<Key, Budget>,
    pub volumes: Volumes,
}

impl Objects {
    pub fn meta(&self, key: &Key) -> Option<&Meta> {
        self.pods.get(key).map(Pod::meta).or_else(|| Some(&self.owners.get(key)?.meta))
    }

    /// Its known owners, the nearest first.
    pub fn chain<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'a Owner> {
        let above = |meta: &Meta| {
            let reference = meta.controller.as_ref()?;
            self.owners.get(&reference.key).filter(|owner| owner.meta.handle.may_have(&reference.uid))
        };
        std::iter::successors(above(meta), move |owner| above(&owner.meta)).take(LONGEST_CHAIN)
    }

    /// The object that decides how this one's pods start and stop: the top-most gang or service, or else itself.
    pub fn root(&self, key: &Key) -> Key {
        let top = self.meta(key).and_then(|meta| self.chain(meta).filter(|owner| owner.role != Role::Link).last());
        top.map_or(key, |owner| owner.meta.key()).clone()
    }

    /// Itself and all below it.
    pub fn family(&self, key: &Key) -> Vec<Key> {
        let (mut all, mut from) = (vec![key.clone()], 0);
        for _ in 0..LONGEST_CHAIN {
            let below: Vec<_> =
                all[from..].iter().filter_map(|key| self.children.get(key)).flatten().cloned().collect();
            from = all.len();
            all.extend(below);
        }
        all
    }

    /// The unfinished pods whose root this is.
    pub fn pods_of(&self, root: &Key) -> Vec<&Pod> {
        let keys: BTreeSet<_> = self.family(root).into_iter().collect();
        let pods = keys.iter().filter_map(|key| self.pods.get(key));
        pods.filter(|pod| !pod.finished() && self.root(pod.meta().key()) == *root).collect()
    }

    /// Moves an object from one controller's children to another's.
    pub fn relink(&mut self, key: &Key, from: Option<&Meta>, to: Option<&Meta>) {
        let controller = |meta: Option<&Meta>| Some(meta?.controller.as_ref()?.key.clone());
        if let Some(old) = controller(from)
            && self.children.get_mut(&old).is_some_and(|children| children.remove(key) && children.is_empty())
        {
            self.children.remove(&old);
        }
        if let Some(new) = controller(to) {
            self.children.entry(new).or_default().insert(key.clone());
        }
    }
}

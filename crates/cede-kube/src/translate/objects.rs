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
    /// Boxed, since a tree's nodes are half empty and these are large.
    pub pods: BTreeMap<Key, Box<Pod>>,
    pub owners: BTreeMap<Key, Box<Owner>>,
    /// Each after the key that its controller reference names, whether or not that object is known.
    children: BTreeSet<(Key, Key)>,
    pub budgets: BTreeMap<Key, Budget>,
    pub volumes: Volumes,
}

impl Objects {
    pub fn meta(&self, key: &Key) -> Option<&Meta> {
        self.pods.get(key).map(|pod| pod.meta()).or_else(|| Some(&self.owners.get(key)?.meta))
    }

    /// Its known owners, the nearest first.
    pub fn chain<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'a Owner> {
        let above = |meta: &Meta| {
            let reference = meta.controller.as_ref()?;
            self.owners.get(&reference.key).map(Box::as_ref).filter(|owner| owner.meta.handle.may_have(&reference.uid))
        };
        std::iter::successors(above(meta), move |owner| above(&owner.meta)).take(LONGEST_CHAIN)
    }

    /// The object that decides how this one's pods start and stop: the top-most gang or service, or else itself.
    pub fn root(&self, key: &Key) -> Key {
        let top = self.meta(key).and_then(|meta| self.chain(meta).filter(|owner| owner.role != Role::Link).last());
        top.map_or(key, |owner| owner.meta.key()).clone()
    }

    fn children_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Key> {
        let from_first = self.children.range((key.clone(), Key::default())..);
        from_first.take_while(move |(parent, _)| parent == key).map(|(_, child)| child)
    }

    /// Itself and all below it.
    pub fn family(&self, key: &Key) -> Vec<Key> {
        let (mut all, mut from) = (vec![key.clone()], 0);
        for _ in 0..LONGEST_CHAIN {
            let below: Vec<_> = all[from..].iter().flat_map(|key| self.children_of(key)).cloned().collect();
            from = all.len();
            all.extend(below);
        }
        all
    }

    /// The unfinished pods whose root this is.
    pub fn pods_of(&self, root: &Key) -> Vec<&Pod> {
        let keys: BTreeSet<_> = self.family(root).into_iter().collect();
        let pods = keys.iter().filter_map(|key| self.pods.get(key).map(Box::as_ref));
        pods.filter(|pod| !pod.finished() && self.root(pod.meta().key()) == *root).collect()
    }

    /// Moves an object from one controller's children to another's.
    pub fn relink(&mut self, key: &Key, from: Option<Key>, to: Option<Key>) {
        if from != to {
            from.into_iter().for_each(|old| _ = self.children.remove(&(old, key.clone())));
            self.children.extend(to.map(|new| (new, key.clone())));
        }
    }
}

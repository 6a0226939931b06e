//! The objects that workloads are made from, and their chains of owners.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::Labels;

use super::admission::Admission;
use super::blueprint::Blueprint;
use super::budgets::Budgets;
use super::grouping::is_pod_group;
use super::meta::{Key, Meta};
use super::owners::{Owner, Role};
use super::pod::Pod;
use super::volumes::{Source, Volumes};

/// Owner references can be made to form a ring.
pub(crate) const LONGEST_CHAIN: usize = 8;

#[derive(Default)]
pub(super) struct Objects {
    pub namespaces: BTreeMap<String, Labels>,
    /// Boxed, since a tree's nodes are half empty and these are large.
    pub pods: BTreeMap<Key, Box<Pod>>,
    pub owners: BTreeMap<Key, Box<Owner>>,
    /// Pairs of a parent and a child. The parent is a controller or a group, and may be unknown.
    children: BTreeSet<(Key, Key)>,
    pub budgets: Budgets,
    pub volumes: Volumes,
    pub admission: Admission,
}

impl Objects {
    pub fn meta(&self, key: &Key) -> Option<&Meta> {
        self.pods
            .get(key)
            .map(|pod| pod.meta())
            .or_else(|| Some(&self.owners.get(key)?.meta))
    }

    /// Its known owners, the nearest first.
    pub fn chain<'a>(&'a self, meta: &'a Meta) -> impl Iterator<Item = &'a Owner> {
        let above = |meta: &Meta| {
            let reference = meta.controller.as_ref()?;
            self.owners
                .get(&reference.key)
                .map(Box::as_ref)
                .filter(|owner| owner.meta.handle.may_have(&reference.uid))
        };
        std::iter::successors(above(meta), move |owner| above(&owner.meta)).take(LONGEST_CHAIN)
    }

    /// Its top-most known owner, or else itself.
    pub fn top<'a>(&'a self, meta: &'a Meta) -> &'a Meta {
        self.chain(meta).last().map_or(meta, |owner| &owner.meta)
    }

    /// Every pod and template, each with the key of its object.
    pub fn blueprints(&self) -> impl Iterator<Item = (&Key, &Blueprint)> {
        let pods = self.pods.iter().map(|(key, pod)| (key, &pod.blueprint));
        let gangs = self
            .owners
            .iter()
            .filter_map(|(key, owner)| Some((key, owner.templates()?)));
        pods.chain(
            gangs.flat_map(|(key, gang)| gang.sets.iter().map(move |set| (key, &set.template))),
        )
    }

    /// Of a pod, or of an owner's templates.
    pub fn sources_of_own_claims(&self, key: &Key) -> Vec<Source> {
        let pod = self.pods.get(key).map(|pod| &pod.blueprint);
        let gang = self.owners.get(key).and_then(|owner| owner.templates());
        let templates = gang
            .iter()
            .flat_map(|gang| &gang.sets)
            .map(|set| &set.template);
        let all = pod.into_iter().chain(templates);
        all.flat_map(Blueprint::sources_of_own_claims).collect()
    }

    /// The object that decides how `key`'s pods start and stop: its group, the top-most gang or
    /// service above it, or else itself.
    pub fn root(&self, key: &Key) -> Key {
        if let Some(group) = self.pods.get(key).and_then(|pod| pod.group.as_ref())
            && (is_pod_group(group) || self.owners.contains_key(group))
        {
            return group.clone();
        }
        let top = self.meta(key).and_then(|meta| {
            self.chain(meta)
                .filter(|owner| owner.role != Role::Link)
                .last()
        });
        top.map_or(key, |owner| owner.meta.key()).clone()
    }

    pub fn children_of<'a>(&'a self, key: &'a Key) -> impl Iterator<Item = &'a Key> {
        let from_first = self.children.range((key.clone(), Key::default())..);
        from_first
            .take_while(move |(parent, _)| parent == key)
            .map(|(_, child)| child)
    }

    /// An object and all that it owns, directly or not.
    pub fn family(&self, key: &Key) -> Vec<Key> {
        let (mut all, mut from) = (vec![key.clone()], 0);
        for _ in 0..LONGEST_CHAIN {
            let below: Vec<_> = all[from..]
                .iter()
                .flat_map(|key| self.children_of(key))
                .cloned()
                .collect();
            from = all.len();
            all.extend(below);
        }
        all
    }

    /// The pods whose root this is, finished ones too.
    pub fn all_pods_of(&self, root: &Key) -> Vec<&Pod> {
        let keys: BTreeSet<_> = self.family(root).into_iter().collect();
        let pods = keys
            .iter()
            .filter_map(|key| self.pods.get(key).map(Box::as_ref));
        pods.filter(|pod| self.root(pod.meta().key()) == *root)
            .collect()
    }

    /// The unfinished pods whose root this is.
    pub fn pods_of(&self, root: &Key) -> Vec<&Pod> {
        self.all_pods_of(root)
            .into_iter()
            .filter(|pod| !pod.finished())
            .collect()
    }

    /// The pod of this name, if it is unfinished and this is its root.
    pub fn pod_of(&self, root: &Key, name: &str) -> Option<&Pod> {
        let key = Key::pod(&root.namespace, name);
        let pod = self.pods.get(&key)?;
        (!pod.finished() && self.root(&key) == *root).then_some(pod)
    }

    /// An object's controller and its group.
    pub fn parents(&self, key: &Key) -> Vec<Key> {
        let controller = self
            .meta(key)
            .and_then(|meta| meta.controller.as_ref())
            .map(|owner| &owner.key);
        controller
            .into_iter()
            .chain(self.pods.get(key).and_then(|pod| pod.group.as_ref()))
            .cloned()
            .collect()
    }

    /// Lists an object under its present parents, in place of the `former` ones.
    pub fn relink(&mut self, key: &Key, former: Vec<Key>) {
        let present = self.parents(key);
        if present != former {
            for parent in former {
                self.children.remove(&(parent, key.clone()));
            }
            self.children
                .extend(present.into_iter().map(|parent| (parent, key.clone())));
        }
    }
}

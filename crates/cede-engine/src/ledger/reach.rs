//! Which outfits the pods of a form can get, by their node selectors and tolerations.
//!
//! Ruling out an outfit takes a look at all its nodes, so the answers are kept as counts.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use super::{Ledger, NodeState, Query, View};
use crate::model::{Node, PodShape};
use crate::world::{Form, OutfitKey};

/// The rule for whether a pod may be sent to a node.
pub type MayEnter = fn(&PodShape, &Node) -> bool;

/// A node that has GPUs, as far as this depends on it.
pub(super) type Host = (Arc<Node>, OutfitKey);

/// How many nodes of each outfit each set of a form may enter.
#[derive(Clone, Debug)]
pub(super) struct Reach {
    form: Weak<Form>,
    nodes: BTreeMap<(usize, OutfitKey), u32>,
}

impl NodeState {
    pub(super) fn as_host(&self) -> Option<Host> {
        let outfit = self
            .outfit
            .filter(|_| self.exists && self.installed_gpus() > 0);
        Some((self.spec.clone(), outfit?))
    }
}

impl Reach {
    /// Returns whether an outfit has come within a set's reach, or gone out of it.
    fn count(&mut self, (node, outfit): &Host, may_enter: MayEnter, adds: bool) -> bool {
        let (form, mut is_new) = (self.form.upgrade(), false);
        for (set, at) in form.iter().flat_map(|form| &form.sets).zip(0..) {
            if set.gpu.is_some() && may_enter(&set.shape, node) {
                let nodes = self.nodes.entry((at, *outfit)).or_default();
                *nodes = if adds { *nodes + 1 } else { *nodes - 1 };
                is_new |= *nodes == u32::from(adds);
            }
        }
        is_new
    }
}

impl Ledger {
    /// Keeps the counts for a form from now on.
    pub fn post_form(&mut self, form: &Arc<Form>, may_enter: MayEnter) {
        if self.reach.contains_key(&form.id) {
            return;
        }
        self.reach.retain(|_, one| one.form.strong_count() > 0);
        let mut reach = Reach {
            form: Arc::downgrade(form),
            nodes: BTreeMap::new(),
        };
        for host in self.nodes.all.values().filter_map(NodeState::as_host) {
            reach.count(&host, may_enter, true);
        }
        self.reach.insert(form.id, reach);
    }

    pub(super) fn replace_host(&mut self, [old, new]: [Option<Host>; 2], may_enter: MayEnter) {
        if old == new {
            return;
        }
        let mut is_news = false;
        for reach in self.reach.values_mut() {
            // The new comes first, so that an edit of an outfit's only node is no news.
            for (host, adds) in [(&new, true), (&old, false)] {
                is_news |= host
                    .as_ref()
                    .is_some_and(|host| reach.count(host, may_enter, adds));
            }
        }
        self.changed.extend(is_news.then_some(Query::CardSizes));
    }
}

impl<'a> View<'a> {
    /// Whether a set of a form that has been posted, by its index, may enter any node of an outfit.
    pub fn reach(&self, form: &Form) -> impl Fn(usize, OutfitKey) -> bool + Copy + use<'a> {
        let reach = self.read(Query::CardSizes, self.ledger.reach.get(&form.id));
        move |set, outfit| reach.is_some_and(|reach| reach.nodes.get(&(set, outfit)) > Some(&0))
    }
}

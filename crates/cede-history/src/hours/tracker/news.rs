//! Which projects' runs a pass has to look at.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{CardPart, Node, is_gpu};

/// All of a node that decides the models of its holders' GPUs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Cards {
    model: Option<String>,
    resources: BTreeSet<String>,
    parts: BTreeMap<String, CardPart>,
}

/// Whose runs may hold something else than they did.
#[derive(Debug, Default)]
pub struct News {
    pub projects: BTreeSet<String>,
    /// Those of projects that are now in other tenants.
    pub of_tenants: bool,
    /// Those on cards of no known model, since a node that they name may have come.
    pub of_new_nodes: bool,
    /// Anyone's, since a node's cards have changed.
    pub of_all: bool,
}

impl News {
    pub fn add(&mut self, project: &str) {
        if !self.projects.contains(project) {
            self.projects.insert(project.into());
        }
    }
}

/// Nodes change all the time, and their cards seldom.
#[derive(Debug, Default)]
pub struct Nodes(BTreeMap<String, Cards>);

impl Nodes {
    pub fn hear_of(&mut self, node: &Node, news: &mut News) {
        let resources = node.allocatable.keys().chain(node.unhealthy.keys());
        self.edit(&node.name, news, |cards| {
            cards.model.clone_from(&node.gpu_model);
            cards.resources = resources.filter(|name| is_gpu(name)).cloned().collect();
        });
    }

    pub fn hear_of_parts(
        &mut self,
        node: &str,
        parts: &BTreeMap<String, CardPart>,
        news: &mut News,
    ) {
        self.edit(node, news, |cards| cards.parts.clone_from(parts));
    }

    pub fn forget(&mut self, node: &str) {
        self.0.remove(node);
    }

    fn edit(&mut self, node: &str, news: &mut News, edit: impl FnOnce(&mut Cards)) {
        let cards = self.0.entry(node.into()).or_default();
        let before = cards.clone();
        edit(cards);
        if *cards != before {
            news.of_new_nodes |= before.resources.is_empty();
            news.of_all |= !before.resources.is_empty();
        }
    }
}

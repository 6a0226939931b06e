//! The part of the cluster that keeps accounts and kinds of card.

use std::collections::BTreeSet;

use cede_engine::{Fact, Node, PodShape};

use super::Cluster;
use crate::accounts::Accounts;
use crate::cards::{CARD, Host, Outfit};
use crate::share::Load;

impl Cluster {
    pub(super) fn observe_sharing(&mut self, fact: &Fact) {
        match fact {
            Fact::Sharing { project, terms } => {
                self.sharing.insert(project.clone(), terms.clone());
                self.have_accounts_changed = true;
            }
            Fact::Tenant(tenant) => {
                self.tenants.insert(tenant.name.clone(), (**tenant).clone());
                self.have_accounts_changed = true;
            }
            Fact::TenantGone(name) => {
                self.tenants.remove(name);
                self.have_accounts_changed = true;
            }
            Fact::RestoreMeter(account, meter) => _ = self.meters.insert(account.clone(), *meter),
            Fact::FairShare(half_life) => self.half_life = *half_life,
            Fact::CardParts { node, parts } => {
                self.parts.insert(node.clone(), parts.clone());
                match self.nodes.get(node) {
                    Some(host) => self.set_node(host.node.clone()),
                    None => self.remove_node(node),
                }
            }
            // A broken tenant keeps its last good form.
            _ => {}
        }
    }

    pub(super) fn set_node(&mut self, node: Node) {
        let name = node.name.clone();
        let host = Host::new(node, self.parts.get(&name));
        self.nodes.insert(name.clone(), host);
        self.recount_work_on(&name);
        self.touched_nodes.insert(name);
        self.have_nodes_changed = true;
    }

    pub(super) fn remove_node(&mut self, name: &String) {
        let parts = self.parts.get(name);
        let resources = parts.into_iter().flat_map(|parts| parts.keys());
        let bare = Node {
            allocatable: resources.map(|resource| (resource.clone(), 0)).collect(),
            ..Node::default()
        };
        self.gone_outfits
            .insert(name.clone(), Host::new(bare, parts).outfit);
        self.have_nodes_changed |= self.nodes.remove(name).is_some();
        self.recount_work_on(name);
    }

    pub(super) fn list_outfits(&mut self) {
        let outfits = BTreeSet::from_iter(self.nodes.values().map(|host| &host.outfit));
        self.have_accounts_changed |= !self.outfits.iter().eq(outfits.iter().copied());
        self.outfits = outfits.into_iter().cloned().collect();
        let with_cards = self.outfits.iter().filter(|outfit| outfit.has_cards());
        let cards = with_cards.flat_map(|outfit| &outfit.cards);
        let parts = cards.filter(|(_, card)| card.share != CARD);
        self.divided_resources = parts.map(|(resource, _)| resource.clone()).collect();
    }

    pub(super) fn list_accounts(&mut self) {
        self.accounts = Accounts::new(&self.projects, &self.sharing, &self.tenants, &self.outfits);
        if self.counts_users != self.accounts.count_users() {
            self.counts_users = !self.counts_users;
            self.lines.clear();
            for work in self.work.values().filter(|work| work.is_in_line()) {
                let line = self.lines.entry(work.likeness(self.counts_users));
                line.or_default().insert(work.seniority());
            }
        }
    }

    pub fn outfit_of(&self, node: &str) -> Option<&Outfit> {
        let present = self.nodes.get(node).map(|host| &host.outfit);
        present.or_else(|| self.gone_outfits.get(node))
    }

    /// What so many pods count for on a node. One that is gone has no model and no GPU memory.
    pub fn load_on(&self, shape: &PodShape, pods: u32, node: &str) -> Load {
        let Some(host) = self.nodes.get(node) else {
            return Load::of(shape, pods, self.outfit_of(node), |_| 0).of_no_model();
        };
        let memory = |resource: &str| host.gpu_memory.get(resource).copied().unwrap_or(0);
        Load::of(shape, pods, Some(&host.outfit), memory)
    }
}

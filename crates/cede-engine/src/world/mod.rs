//! What drivers have observed and what plans have decided, with no sums and no policy.
//!
//! Every setter here notes a [`Change`], and only if the value is new.

mod accounts;
mod amounts;
mod cards;
mod classes;
mod declarations;
mod forms;
mod named;
mod windows;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotmap::SlotMap;

use crate::model::*;
pub use accounts::*;
pub use amounts::*;
pub use cards::*;
pub use classes::*;
pub use forms::*;
use named::Named;
pub use named::{Name, Names};
pub use windows::*;
pub use work::*;

slotmap::new_key_type! {
    pub struct WorkKey;
    pub struct NodeKey;
    pub struct AccountKey;
}

/// The part of the world that a setter changed. Changes are posted to the ledger in this order,
/// since a workload is posted to its accounts and its nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change {
    /// Settings, classes, or the terms of a reservation, which any rule may depend on.
    Everything,
    Account(AccountKey),
    Node(NodeKey),
    /// Where reservations have their room, and whose window is open.
    Bookings,
    Outside(String),
    Work(WorkKey),
    /// The activity of a workload's cards.
    Readings(WorkKey),
    Meter(AccountKey),
    /// A disruption budget, or the replicas of a service, by name.
    Group(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFacts {
    pub spec: Arc<Node>,
    /// False for a node that is gone, or only named so far.
    pub exists: bool,
    /// The bad cards that telemetry finds.
    pub sensed: Vec<BadCard>,
    /// Until when, and why, its kubelet is not believed.
    pub rejected: Option<(Time, String)>,
    /// The owner of the last pod whose rejection counts against it, and when that was.
    pub last_rejection: Option<(String, Time)>,
    pub silent_since: Option<Time>,
    /// By GPU resource, where its devices are not whole cards.
    pub parts: BTreeMap<String, CardPart>,
    pub outfit: Option<OutfitKey>,
}

/// A pod that belongs to no workload. It takes room, and is never stopped.
#[derive(Debug)]
pub struct Outsider {
    pub pod: OutsidePod,
    pub node: NodeKey,
    pub account: Option<AccountKey>,
    pub set: SetForm,
}

#[derive(Clone, Debug, Default)]
pub struct World {
    pub settings: Settings,
    pub lost_after: Option<Span>,
    pub force_after: Option<Span>,
    move_max_loss: Option<Span>,
    pub moves_are_off: bool,
    pub is_one_machine: bool,
    /// Of recent borrowing, while fair share is on.
    pub half_life: Option<Span>,
    /// What facts have said since the last plan, since a fact comes before its workload's event.
    pub announced: BTreeMap<WorkloadId, Ways>,
    pub classes: Classes,
    pub catalogue: Catalogue,
    pub forms: Forms,
    pub nodes: Named<NodeKey, NodeFacts>,
    pub cards: Cards,
    pub names: Names,
    pub accounts: Accounts,
    pub budgets: BTreeMap<String, DisruptionBudget>,
    /// The earliest made first.
    pub reservations: Vec<Reserved>,
    /// By name, which no reservation shares.
    pub maintenance: BTreeMap<String, Maintenance>,
    pub outside: BTreeMap<String, Arc<Outsider>>,
    pub works: SlotMap<WorkKey, Work>,
    pub by_id: BTreeMap<WorkloadId, WorkKey>,
    /// The replicas of each service.
    pub services: BTreeMap<WorkloadId, BTreeSet<WorkKey>>,
    /// Not yet posted to the ledger.
    pub changes: Vec<Change>,
    by_namespace: BTreeMap<String, BTreeSet<WorkKey>>,
    declared: declarations::Declared,
    /// Shared by all workloads that nothing has happened to, which in a long queue is most.
    first_standing: Arc<Standing>,
}

impl World {
    pub fn set_settings(&mut self, settings: Settings) {
        if settings != self.settings {
            self.settings = settings;
            self.changes.push(Change::Everything);
        }
    }

    pub fn set_lost_after(&mut self, after: Span) {
        if self.lost_after.replace(after) != Some(after) {
            self.changes.extend(self.nodes.keys().map(Change::Node));
        }
    }

    pub fn move_max_loss(&self) -> Span {
        self.move_max_loss.unwrap_or(Fact::DEFAULT_MOVE_MAX_LOSS)
    }

    pub fn set_move_max_loss(&mut self, most: Span) {
        if most != self.move_max_loss() {
            self.move_max_loss = Some(most);
            self.changes.push(Change::Everything);
        }
    }

    pub fn set_half_life(&mut self, half_life: Option<Span>) {
        if std::mem::replace(&mut self.half_life, half_life) != half_life {
            self.changes.push(Change::Everything);
        }
    }

    pub fn set_class(&mut self, name: &str, class: Option<PriorityClass>) {
        if set_in(&mut self.classes.objects, name, class) {
            for work in Vec::from_iter(self.works.keys()) {
                self.describe(work);
            }
            self.changes.push(Change::Everything);
        }
    }

    pub fn set_budget(&mut self, name: &str, budget: Option<DisruptionBudget>) {
        if set_in(&mut self.budgets, name, budget) {
            self.changes.push(Change::Group(name.into()));
        }
    }

    /// Makes a node known by name, if it is not yet.
    pub fn node_key(&mut self, name: &str) -> NodeKey {
        self.nodes.find(name).unwrap_or_else(|| {
            let mut facts = NodeFacts::default();
            Arc::make_mut(&mut facts.spec).name = name.into();
            let key = self.nodes.insert(name, facts);
            self.changes.push(Change::Node(key));
            key
        })
    }

    pub fn edit_node(&mut self, name: &str, edit: impl FnOnce(&mut NodeFacts)) {
        let key = self.node_key(name);
        let mut facts = self.nodes[key].clone();
        edit(&mut facts);
        if facts == self.nodes[key] {
            return;
        }
        let spec = &facts.spec;
        // A node that is gone has no resources, and may still have pods on its parts.
        let divided = facts.parts.keys().map(|name| (name.clone(), 0)).collect();
        for resources in [
            &spec.allocatable,
            &spec.unhealthy,
            &spec.gpu_memory,
            &divided,
        ] {
            self.catalogue.learn(resources);
        }
        let types = self.cards.types.len();
        facts.outfit = self.cards.learn(spec, &facts.parts, &self.catalogue);
        self.forms.learn_outfits(&self.cards.outfits);
        if self.cards.types.len() > types {
            // Each account has yet to say under which of its models the new cards count.
            self.changes
                .extend(self.accounts.keys().map(Change::Account));
        }
        self.nodes[key] = facts;
        self.changes.push(Change::Node(key));
    }

    pub fn set_outside(&mut self, key: &str, pod: Option<OutsidePod>) {
        if self.outside.get(key).map(|known| &known.pod) == pod.as_ref() {
            return;
        }
        let (old, mut terms) = (self.outside.remove(key), Vec::new());
        if let Some(pod) = pod {
            terms = self.forms.count_repelling(&pod.shape, true);
            let outsider = Outsider {
                node: self.node_key(&pod.node),
                account: pod.project.as_ref().map(|name| self.project_key(name)),
                set: SetForm::new(1, &pod.shape, &mut self.catalogue),
                pod,
            };
            self.outside.insert(key.into(), Arc::new(outsider));
        }
        if let Some(old) = old {
            terms.extend(self.forms.count_repelling(&old.pod.shape, false));
        }
        self.changes.push(Change::Outside(key.into()));
        self.describe_selected(&terms);
    }
}

/// Inserts, replaces or removes a value. Returns whether that changed anything.
fn set_in<V: PartialEq>(map: &mut BTreeMap<String, V>, name: &str, value: Option<V>) -> bool {
    if map.get(name) == value.as_ref() {
        return false;
    }
    match value {
        Some(value) => map.insert(name.into(), value),
        None => map.remove(name),
    };
    true
}

/// Puts an item in a set, or takes it out.
pub fn mark<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

/// [`mark`] in one group of an index, which keeps no empty groups.
pub fn mark_in<K: Ord, T: Ord>(index: &mut BTreeMap<K, BTreeSet<T>>, key: K, item: T, is_in: bool) {
    if is_in {
        index.entry(key).or_default().insert(item);
    } else if let Some(group) = index.get_mut(&key) {
        group.remove(&item);
        if group.is_empty() {
            index.remove(&key);
        }
    }
}

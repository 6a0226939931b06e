//! What drivers have observed and what plans have decided, with no sums and no policy.
//!
//! Every setter here notes a [`Change`], and only if the value is new.

mod amounts;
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
pub use amounts::*;
pub use classes::*;
pub use forms::*;
use named::Named;
pub use windows::*;
pub use work::*;

slotmap::new_key_type! {
    pub struct WorkKey;
    pub struct NodeKey;
    pub struct AccountKey;
}

/// The part of the world that a setter changed. Changes are posted to the ledger in this order,
/// since a workload is posted to its project and its nodes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Change {
    /// Settings, classes, or the terms of a reservation, which any rule may depend on.
    Everything,
    Project(AccountKey),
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
}

/// A project by name, which workloads may use before the Project exists.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub name: String,
    pub project: Option<Project>,
    pub fault: Option<String>,
    pub works: BTreeSet<WorkKey>,
    pub meter: Meter,
    /// GPUs taken or given up at a known time, which the meter may not have heard of.
    pub unmetered: Vec<(Time, Amount)>,
    /// Its monthly GPU-hours were spent when the meter was last read.
    pub spent: bool,
    pub refuses_moves: bool,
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
    /// What facts have said since the last plan, since a fact comes before its workload's event.
    pub announced: BTreeMap<WorkloadId, Ways>,
    pub classes: Classes,
    pub catalogue: Catalogue,
    pub forms: Forms,
    pub nodes: Named<NodeKey, NodeFacts>,
    pub accounts: Named<AccountKey, Account>,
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

    pub fn set_refuses_moves(&mut self, project: &str, refuses: bool) {
        let key = self.account_key(project);
        if std::mem::replace(&mut self.accounts[key].refuses_moves, refuses) != refuses {
            self.note_project(key);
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
        for resources in [&spec.allocatable, &spec.unhealthy, &spec.gpu_memory] {
            self.catalogue.learn(resources);
        }
        if let Some(product) = &spec.gpu_model {
            self.forms.learn_product(product);
        }
        self.nodes[key] = facts;
        self.changes.push(Change::Node(key));
    }

    /// Makes a project known by name, if it is not yet.
    pub fn account_key(&mut self, name: &str) -> AccountKey {
        self.accounts.find(name).unwrap_or_else(|| {
            let key = self.accounts.insert(name, Account::default());
            self.accounts[key].name = name.into();
            self.changes.push(Change::Project(key));
            key
        })
    }

    pub fn set_project(&mut self, name: &str, project: Option<Project>) {
        let key = self.account_key(name);
        let account = &mut self.accounts[key];
        if account.fault.take().is_some() || account.project != project {
            account.project = project;
            self.note_project(key);
        }
    }

    pub fn set_project_fault(&mut self, name: &str, fault: String) {
        let key = self.account_key(name);
        if self.accounts[key].fault.replace(fault.clone()) != Some(fault) {
            self.note_project(key);
        }
    }

    /// A change of a project is a change of each of its workloads, so rules need not say that they
    /// read the project too.
    fn note_project(&mut self, key: AccountKey) {
        self.changes.push(Change::Project(key));
        for work in self.accounts[key].works.clone() {
            self.describe(work);
        }
    }

    pub fn set_meter(&mut self, key: AccountKey, meter: Meter) {
        self.accounts[key].meter = meter;
        self.changes.push(Change::Meter(key));
    }

    pub fn set_spent(&mut self, key: AccountKey, spent: bool) {
        if std::mem::replace(&mut self.accounts[key].spent, spent) != spent {
            self.note_project(key);
        }
    }

    pub fn add_unmetered(&mut self, key: AccountKey, at: Time, gpus: Amount) {
        self.accounts[key].unmetered.push((at, gpus));
        self.changes.push(Change::Meter(key));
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
                account: pod.project.as_ref().map(|name| self.account_key(name)),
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

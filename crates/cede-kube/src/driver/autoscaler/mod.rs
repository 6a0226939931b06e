//! Tells an autoscaler what it cannot see: that gated work needs nodes, and that some nodes must
//! stay.

mod asks;
mod fence;
mod placeholder;
#[cfg(test)]
mod tests;
mod uses;

use std::collections::{BTreeMap, BTreeSet};

use cede_api::AutoscalerSpec;
use cede_engine::{Engine, Span, Time, WorkloadId};
use serde_json::{Value, json};

use self::asks::Asks;
use self::fence::KeptFor;
use self::placeholder::Part;
use self::uses::Uses;
use super::chores::{Chore, Request, Topic};
use super::{KubeDriver, Tickets};
use crate::kinds::Kind;
use crate::translate::{Cluster, Companion, KEEPING, KEPT_BY_CEDE, Key, Marks, NodeFacts};

/// A placeholder or a request that has failed is made again this long after it was made.
const ASK_AGAIN_AFTER: Span = Span::minutes(2);

/// What the autoscaler should be shown, kept up to date one workload, node or object at a time.
pub(super) struct Autoscaler {
    /// Where the placeholder pods are.
    namespace: String,
    /// Those that all below follows from. `None` while it is turned off.
    settings: Option<AutoscalerSpec>,
    /// The workloads whose Tickets have changed since the last look.
    moved: BTreeSet<WorkloadId>,
    uses: Uses,
    asks: Asks,
    /// By node, whom its free room is for, unless that is everyone or its taints say so already.
    fenced: BTreeMap<String, KeptFor>,
    /// The node of each fence that these call for.
    fences: BTreeMap<Key, String>,
    /// Fences stand only while there are placeholders to keep out.
    has_fences: bool,
    /// Placeholders that were deleted to make way on a node, and are not made again until the pods
    /// there are bound.
    made_way: BTreeMap<Key, String>,
    /// What was not yet as it should be at the last look, or was waiting for its time.
    unsettled: Marks,
}

impl KubeDriver {
    /// Brings the placeholders, the requests and the nodes' annotations up to date. Turned off, it
    /// removes them.
    pub(super) fn steer_autoscaler(&mut self, engine: &Engine, cluster: &mut Cluster, now: Time) {
        let marks = self.autoscaler.update(engine, cluster, &self.tickets, now);
        let chores = self.autoscaler.chores(marks, engine, cluster, now);
        self.chores
            .replace(Topic::Autoscaler, chores, &mut self.agenda);
    }
}

impl Autoscaler {
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            settings: None,
            moved: BTreeSet::new(),
            uses: Uses::default(),
            asks: Asks::default(),
            fenced: BTreeMap::new(),
            fences: BTreeMap::new(),
            has_fences: false,
            made_way: BTreeMap::new(),
            unsettled: Marks::default(),
        }
    }

    /// Call it when a workload's standing may have changed.
    pub fn note_standing(&mut self, id: &WorkloadId) {
        if self.settings.is_some() {
            self.moved.insert(id.clone());
        }
    }

    /// Call it when a workload or its pods may have changed, or it is gone.
    pub fn note_workload(&mut self, id: &WorkloadId) {
        self.note_standing(id);
        if self.settings.is_some() {
            self.asks.edited.insert(id.clone());
        }
    }

    /// Takes in what has changed. Returns the objects and nodes that may not be as they should.
    fn update(
        &mut self,
        engine: &Engine,
        cluster: &mut Cluster,
        tickets: &Tickets,
        now: Time,
    ) -> Marks {
        let mut marks = self.take_marks(cluster, tickets);
        let Some(settings) = &self.settings else {
            return marks;
        };
        for id in std::mem::take(&mut self.moved) {
            let ticket = tickets.get(&id).map(Box::as_ref);
            self.uses
                .set_workload(&id, ticket, engine, &mut marks.nodes);
        }
        self.uses.set_windows(engine, now, &mut marks.nodes);
        let (seen, keys) = ((engine, &*cluster, now), &mut marks.companions);
        self.asks.update(seen, settings, &self.namespace, keys);
        for node in &marks.nodes {
            self.update_fence(node, cluster, keys);
            keys.extend(cluster.companions_by_node.get(node).cloned());
        }
        let has_fences =
            !self.asks.is_empty() || cluster.companions.values().any(|one| !one.is_fence);
        if std::mem::replace(&mut self.has_fences, has_fences) != has_fences {
            keys.extend(self.fences.keys().cloned());
        }
        marks
    }

    /// The first look, and one with new settings, starts afresh and marks everything.
    fn take_marks(&mut self, cluster: &mut Cluster, tickets: &Tickets) -> Marks {
        let settings = cluster.configuration.in_force.autoscaler.as_ref();
        let settings = settings.filter(|settings| settings.enabled == Some(true));
        if let Some(mut marks) = cluster.marks.replace(Marks::default())
            && settings == self.settings.as_ref()
        {
            let Marks { companions, nodes } = std::mem::take(&mut self.unsettled);
            marks.companions.extend(companions);
            marks.nodes.extend(nodes);
            return marks;
        }
        *self = Self {
            settings: settings.cloned(),
            made_way: std::mem::take(&mut self.made_way),
            ..Self::new(&self.namespace)
        };
        tickets.keys().for_each(|id| self.note_standing(id));
        Marks {
            companions: cluster.companions.keys().cloned().collect(),
            nodes: cluster.nodes.keys().cloned().collect(),
        }
    }

    fn update_fence(&mut self, node: &String, cluster: &Cluster, changed: &mut BTreeSet<Key>) {
        if let Some(old) = self.fenced.remove(node) {
            let key = fence::key(node, &old, &self.namespace);
            self.fences.remove(&key);
            changed.insert(key);
        }
        // A fence would only stand in the way of a drain.
        let is_open = cluster
            .nodes
            .get(node)
            .is_some_and(|node| !node.is_closed());
        if is_open && let Some(new) = self.uses.kept_for(node) {
            let key = fence::key(node, &new, &self.namespace);
            self.fenced.insert(node.clone(), new);
            self.fences.insert(key.clone(), node.clone());
            changed.insert(key);
        }
    }

    /// Every write that is called for. What needs one is marked again for the next look.
    fn chores(
        &mut self,
        marks: Marks,
        engine: &Engine,
        cluster: &Cluster,
        now: Time,
    ) -> Vec<(String, Chore)> {
        let mut chores = Vec::new();
        self.made_way.retain(|_, node| self.uses.is_starting(node));
        for key in marks.companions {
            let (chore, may_need_one_later) = match cluster.companions.get(&key) {
                Some(one) if one.leaving || key.namespace != self.namespace => continue,
                Some(one) => {
                    let is_spent = one.spent && now >= one.created + ASK_AGAIN_AFTER;
                    let goes = self.makes_way(&key, one)
                        || is_spent
                        || !self.is_wanted(&key, one, engine, cluster);
                    (goes.then(|| removal(&key, one)), one.spent)
                }
                None if self.made_way.contains_key(&key) => (None, true),
                None => (self.objects(&key).map(creation), false),
            };
            if chore.is_some() || may_need_one_later {
                chores.extend(chore.map(|chore| (key.to_string(), chore)));
                self.unsettled.companions.insert(key);
            }
        }
        for name in marks.nodes {
            let node = cluster.nodes.get(&name);
            if let Some(annotations) = node.and_then(|node| keeping(node, self.uses.is_kept(&name)))
            {
                chores.push(annotation(&name, &annotations));
                self.unsettled.nodes.insert(name);
            }
        }
        chores
    }

    /// kube-scheduler evicts nothing for cede's pods, so a placeholder must leave a node that one is
    /// sent to.
    fn makes_way(&mut self, key: &Key, companion: &Companion) -> bool {
        match &companion.node {
            Some(node) if !companion.is_fence && self.uses.is_starting(node) => {
                self.made_way.insert(key.clone(), node.clone());
                true
            }
            _ => false,
        }
    }

    /// A misplaced placeholder is not: it is deleted, and then made again where it belongs.
    fn is_wanted(
        &self,
        key: &Key,
        companion: &Companion,
        engine: &Engine,
        cluster: &Cluster,
    ) -> bool {
        let Some((id, part)) = self.asks.part(key) else {
            return self.has_fences && self.fences.contains_key(key);
        };
        let (Part::Pod { set, .. }, Some(node), Some(workload)) =
            (part, &companion.node, engine.workload(id))
        else {
            return true;
        };
        let is_fenced_out = self.fenced.get(node).is_some_and(|kept_for| {
            let fence = fence::key(node, kept_for, &self.namespace);
            !kept_for.lets_in(workload) && cluster.companions.contains_key(&fence)
        });
        let bars = |node: &NodeFacts| {
            workload
                .pod_sets
                .get(*set)
                .is_some_and(|set| node.bars(&set.shape))
        };
        !is_fenced_out && !cluster.nodes.get(node).is_some_and(bars)
    }

    /// All that is created when an object is missing.
    fn objects(&self, key: &Key) -> Option<Vec<Value>> {
        match self.fences.get(key) {
            Some(node) if self.has_fences => {
                let (kept_for, image) = (self.fenced.get(node)?, self.settings.as_ref()?.image());
                Some(vec![fence::pod(node, kept_for, &self.namespace, image)])
            }
            _ => self.asks.objects(key),
        }
    }
}

fn creation(objects: Vec<Value>) -> Chore {
    let create = |object: Value| Request::Create {
        collection: path_of(&Key {
            name: String::new(),
            ..Key::of(&object)
        }),
        object,
    };
    Chore {
        what: "ask the autoscaler for nodes",
        urgent: false,
        requests: objects.into_iter().map(create).collect(),
    }
}

/// With the path of the node, which names the chore.
fn annotation(node: &str, annotations: &Value) -> (String, Chore) {
    let path = Kind::of("v1", "Node").path("", node);
    let requests = vec![Request::Merge {
        path: path.clone(),
        patch: json!({"metadata": {"annotations": annotations}}),
    }];
    let chore = Chore {
        what: "keep a node from the autoscaler",
        urgent: false,
        requests,
    };
    (path, chore)
}

fn path_of(key: &Key) -> String {
    let kind = if key.group.is_empty() {
        Kind::of("v1", &key.kind)
    } else {
        Kind::provisioning_request()
    };
    kind.path(&key.namespace, &key.name)
}

fn removal(key: &Key, companion: &Companion) -> Chore {
    let requests = vec![Request::Delete {
        path: path_of(key),
        uid: companion.uid.clone(),
        by_force: false,
    }];
    Chore {
        what: "withdraw a request for nodes",
        urgent: companion.node.is_some(),
        requests,
    }
}

/// The change to a node's annotations, if it needs one. Those that an administrator set stay
/// theirs.
pub(crate) fn keeping(node: &NodeFacts, kept: bool) -> Option<Value> {
    let is_cedes =
        |key: &&str| node.kept_by_cede.contains(key) || (kept && !node.keeping.contains(key));
    let cedes: Vec<_> = KEEPING.into_iter().filter(is_cedes).collect();
    let is_current = if kept {
        node.keeping == KEEPING
    } else {
        cedes.is_empty()
    };
    if is_current {
        return None;
    }
    let mut annotations = json!({KEPT_BY_CEDE: kept.then(|| cedes.join(","))});
    for key in cedes {
        annotations[key] = json!(kept.then_some("true"));
    }
    Some(annotations)
}

//! Tells an autoscaler what it cannot see: that gated work needs nodes, and that some nodes must
//! stay.

mod fence;
mod placeholder;

use std::collections::{BTreeMap, BTreeSet};

use cede_api::AutoscalerSpec;
use cede_engine::{Engine, ReservationPhase, Span, Time, Workload};
use serde_json::{Value, json};

use self::fence::KeptFor;
use self::placeholder::Placeholders;
use super::KubeDriver;
use super::chores::{Chore, Request, Topic};
use crate::kinds::Kind;
use crate::translate::{Cluster, Companion, KEEPING, KEPT_BY_CEDE, Key, NodeFacts};

/// How many of a project's waiters ask at once. Those behind them ask once these have started.
const MOST_WAITERS: usize = 100;
/// How many pods one project's placeholders may stand for. It is each project's own, so none can
/// crowd out another.
const MOST_PLACEHOLDERS: u64 = 1000;
/// A placeholder or a request that has failed is made again this long after it was made.
const ASK_AGAIN_AFTER: Span = Span::minutes(2);

/// What each node is used for, as far as an autoscaler must care.
#[derive(Default)]
struct Uses<'a> {
    /// The nodes that run a gang, or have room that is held or reserved.
    kept: BTreeSet<String>,
    /// The nodes that a pod of cede's is about to be bound to.
    starting: BTreeSet<&'a str>,
    /// The nodes whose free room is not for everyone, unless their taints say so already.
    fenced: BTreeMap<String, KeptFor>,
}

impl KubeDriver {
    /// Brings the placeholders, the requests and the nodes' annotations up to date. Turned off, it
    /// removes them.
    pub(super) fn steer_autoscaler(&mut self, engine: &Engine, cluster: &Cluster, now: Time) {
        let settings = cluster
            .configuration
            .in_force
            .autoscaler
            .as_ref()
            .filter(|settings| settings.enabled == Some(true));
        let uses = if settings.is_some() {
            uses(&self.tickets, engine, cluster, now)
        } else {
            Uses::default()
        };
        let wanted = settings
            .map(|settings| self.wanted(engine, cluster, settings, &uses, now))
            .unwrap_or_default();
        let mut chores = Vec::new();

        // kube-scheduler evicts nothing for cede's pods, so a placeholder must leave a node that
        // one is sent to.
        self.made_way
            .retain(|_, node| uses.starting.contains(node.as_str()));
        for (key, companion) in cluster
            .companions
            .iter()
            .filter(|(key, one)| key.namespace == self.namespace && !one.leaving)
        {
            let in_the_way = companion
                .node
                .as_ref()
                .filter(|node| !companion.is_fence && uses.starting.contains(node.as_str()));
            self.made_way
                .extend(in_the_way.map(|node| (key.clone(), node.clone())));
            let is_spent = companion.spent && now >= companion.created + ASK_AGAIN_AFTER;
            if in_the_way.is_some() || is_spent || !wanted.contains_key(key) {
                chores.push((key.to_string(), removal(key, companion)));
            }
        }
        for (key, objects) in wanted {
            if !objects.is_empty()
                && !cluster.companions.contains_key(&key)
                && !self.made_way.contains_key(&key)
            {
                let create = |object: Value| Request::Create {
                    collection: path_of(&Key {
                        name: String::new(),
                        ..Key::of(&object)
                    }),
                    object,
                };
                let requests = objects.into_iter().map(create).collect();
                chores.push((
                    key.to_string(),
                    Chore {
                        what: "ask the autoscaler for nodes",
                        urgent: false,
                        requests,
                    },
                ));
            }
        }
        for (name, node) in &cluster.nodes {
            if let Some(annotations) = keeping(node, uses.kept.contains(name)) {
                let path = Kind::of("v1", "Node").path("", name);
                let requests = vec![Request::Merge {
                    path: path.clone(),
                    patch: json!({"metadata": {"annotations": annotations}}),
                }];
                chores.push((
                    path,
                    Chore {
                        what: "keep a node from the autoscaler",
                        urgent: false,
                        requests,
                    },
                ));
            }
        }
        self.chores
            .replace(Topic::Autoscaler, chores, &mut self.agenda);
    }

    /// Each object that should exist, with all that is created when it is missing.
    fn wanted(
        &self,
        engine: &Engine,
        cluster: &Cluster,
        settings: &AutoscalerSpec,
        uses: &Uses,
        now: Time,
    ) -> BTreeMap<Key, Vec<Value>> {
        let mut wanted = BTreeMap::new();
        let fence_on = |(node, kept_for): (&String, _)| {
            (
                node.clone(),
                fence::pod(node, kept_for, &self.namespace, settings.image()),
            )
        };
        let fences: BTreeMap<_, _> = uses.fenced.iter().map(fence_on).collect();
        let is_misplaced = |node: &String, workload: &Workload, set: usize| {
            let has_fence = || {
                fences
                    .get(node)
                    .is_some_and(|fence| cluster.companions.contains_key(&Key::of(fence)))
            };
            let is_fenced_out = uses
                .fenced
                .get(node)
                .is_some_and(|kept_for| !kept_for.lets_in(workload))
                && has_fence();
            is_fenced_out
                || cluster
                    .nodes
                    .get(node)
                    .is_some_and(|node| node.bars(&workload.pod_sets[set].shape))
        };
        let mut pods_by_project: BTreeMap<&str, u64> = BTreeMap::new();
        for id in engine.waiting_for_room(MOST_WAITERS, now) {
            let Some((workload, (counts, models))) =
                engine.workload(&id).zip(engine.needs_to_start(&id))
            else {
                continue;
            };
            let Some(placeholders) =
                Placeholders::new(workload, models, cluster, &self.namespace, settings.image())
            else {
                continue;
            };
            if settings.provisioning_requests == Some(true) {
                let objects = placeholders.provisioning_request(&counts);
                // The request comes last, and its templates are created with it.
                wanted.extend(objects.iter().map(|object| (Key::of(object), Vec::new())));
                wanted.extend(
                    objects
                        .last()
                        .map(|request| (Key::of(request), objects.clone())),
                );
                continue;
            }
            // A gang asks whole or not at all.
            let of_project = pods_by_project.entry(&workload.project).or_default();
            let with_these = *of_project + counts.iter().copied().map(u64::from).sum::<u64>();
            if with_these > MOST_PLACEHOLDERS {
                continue;
            }
            *of_project = with_these;
            for (set, count) in counts.into_iter().enumerate() {
                for pod in (0..count).map(|number| placeholders.pod(set, number)) {
                    let key = Key::of(&pod);
                    let node = cluster
                        .companions
                        .get(&key)
                        .and_then(|placeholder| placeholder.node.as_ref());
                    // A misplaced placeholder is deleted, and then made again where it belongs.
                    if !node.is_some_and(|node| is_misplaced(node, workload, set)) {
                        wanted.insert(key, vec![pod]);
                    }
                }
            }
        }
        if !wanted.is_empty()
            || cluster
                .companions
                .values()
                .any(|companion| !companion.is_fence)
        {
            wanted.extend(fences.into_values().map(|pod| (Key::of(&pod), vec![pod])));
        }
        wanted
    }
}

fn uses<'a>(
    tickets: &'a super::Tickets,
    engine: &Engine,
    cluster: &Cluster,
    now: Time,
) -> Uses<'a> {
    let mut uses = Uses::default();
    for (id, ticket) in tickets.iter().filter(|(_, ticket)| ticket.live) {
        for slot in ticket.standing.hold.iter().flat_map(|hold| &hold.slots) {
            uses.kept.insert(slot.node.clone());
            uses.fenced
                .insert(slot.node.clone(), KeptFor::Workload(id.clone()));
        }
        // One replica of a service loses nothing by being moved.
        let is_gang = engine
            .workload(id)
            .is_some_and(|one| one.replica_of.is_none() || one.pod_sets.len() > 1);
        if is_gang {
            uses.kept.extend(
                ticket
                    .standing
                    .run
                    .iter()
                    .flat_map(|run| &run.slots)
                    .map(|slot| slot.node.clone()),
            );
        }
        let slots = ticket.standing.slots();
        if ticket.bound_pods < slots.iter().map(|slot| slot.pods as usize).sum() {
            uses.starting
                .extend(slots.iter().map(|slot| slot.node.as_str()));
        }
    }
    for reservation in engine.reservations(now) {
        let is_open = matches!(
            reservation.phase,
            ReservationPhase::Clearing | ReservationPhase::Active
        );
        if !is_open && reservation.phase != ReservationPhase::Upcoming {
            continue;
        }
        for node in reservation.room.into_keys() {
            // A booking for maintenance is no project's, and has no use for its nodes.
            if reservation.project.is_empty() {
                if reservation.phase == ReservationPhase::Clearing {
                    uses.fenced.insert(node, KeptFor::Nobody);
                }
                continue;
            }
            uses.kept.insert(node.clone());
            if is_open {
                uses.fenced
                    .entry(node)
                    .or_insert(KeptFor::Project(reservation.project.clone()));
            }
        }
    }
    for node in engine
        .capacity(now, 1)
        .nodes
        .into_iter()
        .filter(|node| node.set_aside.is_some())
    {
        uses.fenced.insert(node.name, KeptFor::Nobody);
    }
    // A fence would only stand in the way of a drain.
    uses.fenced.retain(|node, _| {
        cluster
            .nodes
            .get(node)
            .is_some_and(|node| !node.is_closed())
    });
    uses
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

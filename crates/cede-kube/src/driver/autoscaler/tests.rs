//! A change has only what it bears on looked at again, and comes to the same as looking at all.

use cede_engine::{Event, Pod, PodState, Presence};
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;
use crate::NAMESPACE;

/// Plays the driver, and an API server that does each chore.
struct Stage {
    cluster: Cluster,
    engine: Engine,
    tickets: Tickets,
    autoscaler: Autoscaler,
    objects: BTreeMap<Key, Value>,
    now: Time,
}

fn own(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": cede_api::API_VERSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn node(number: u32) -> Value {
    let metadata = json!({"name": format!("n{number:03}")});
    json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"capacity": {"amd.com/gpu": 1}}})
}

fn job(number: u32, pods: u32, class: &str) -> Value {
    let name = format!("j{number:03}");
    let metadata = json!({"namespace": "a", "name": name, "uid": name, "labels": {cede_api::keys::PRIORITY_CLASS: class}});
    let containers = json!([{"name": "main", "resources": {"limits": {"amd.com/gpu": 1}}}]);
    let spec = json!({"suspend": true, "parallelism": pods, "template": {"spec": {"containers": containers}}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec})
}

impl Stage {
    fn new(nodes: u32) -> Self {
        let mut stage = Self {
            cluster: Cluster::new(false),
            engine: Engine::default(),
            tickets: Tickets::new(),
            autoscaler: Autoscaler::new(NAMESPACE),
            objects: BTreeMap::new(),
            now: Time(1_000_000),
        };
        stage.apply(own(
            "Settings",
            "cede",
            json!({"autoscaler": {"enabled": true}}),
        ));
        stage.apply(own("Project", "a", json!({})));
        (0..nodes).for_each(|number| stage.apply(node(number)));
        stage
    }

    fn apply(&mut self, object: Value) {
        self.cluster.apply(&object).unwrap();
        self.objects.insert(Key::of(&object), object);
    }

    fn edit(&mut self, key: &Key, patch: &Value) {
        let mut object = self.objects[key].clone();
        json_patch::merge(&mut object, patch);
        self.apply(object);
    }

    fn delete(&mut self, key: &Key) {
        self.cluster.delete(key);
        self.objects.remove(key);
    }

    fn plan(&mut self) {
        let changes = self.cluster.take_changes();
        let mut events = changes.events;
        for id in changes.units.into_keys() {
            self.autoscaler.note_workload(&id);
            let unit = self.cluster.unit(&id);
            self.tickets.entry(id.clone()).or_default().live = unit.is_some();
            events.push(unit.map_or(Event::WorkloadGone(id), |unit| {
                Event::Workload(unit.workload.clone())
            }));
        }
        for event in events {
            self.engine.apply(self.now, event);
        }
        for id in self.engine.plan(self.now).changed {
            self.autoscaler.note_standing(&id);
            self.tickets.get_mut(&id).unwrap().standing =
                self.engine.standing(&id).unwrap().clone();
        }
    }

    /// Gives a workload a running pod in each of its slots, and no others.
    fn bind(&mut self, id: &WorkloadId) {
        let (ticket, mut presence) = (self.tickets.get_mut(id).unwrap(), Presence::default());
        presence
            .pods
            .extend(ticket.standing.slots().iter().map(|slot| Pod {
                set: 0,
                node: slot.node.clone(),
                state: PodState::Running,
                since: self.now,
            }));
        ticket.bound_pods = presence.pods.len();
        self.autoscaler.note_workload(id);
        self.engine
            .apply(self.now, Event::Presence(id.clone(), presence));
    }

    /// Returns how many objects and nodes were looked at, and the chores.
    fn steer(&mut self) -> ((usize, usize), Vec<(String, Chore)>) {
        let Self {
            cluster,
            engine,
            autoscaler,
            ..
        } = self;
        let marks = autoscaler.update(engine, cluster, &self.tickets, self.now);
        let looks = (marks.companions.len(), marks.nodes.len());
        (looks, autoscaler.chores(marks, engine, cluster, self.now))
    }

    fn carry_out(&mut self, chore: Chore) {
        let key_at = |stage: &Self, path: &str| {
            let is_there = |key: &&Key| path.ends_with(&format!("/{}", key.name));
            stage.objects.keys().find(is_there).unwrap().clone()
        };
        for request in chore.requests {
            match request {
                Request::Create { mut object, .. } => {
                    object["metadata"]["creationTimestamp"] = json!(self.now);
                    self.apply(object);
                }
                Request::Merge { path, patch } => self.edit(&key_at(self, &path), &patch),
                Request::Delete { path, .. } => self.delete(&key_at(self, &path)),
                other => panic!("{other:?}"),
            }
        }
    }

    /// Plans, and does all that follows. Returns how many objects and nodes were looked at first.
    fn settle(&mut self) -> (usize, usize) {
        self.plan();
        let (looks, chores) = self.steer();
        chores
            .into_iter()
            .for_each(|(_, chore)| self.carry_out(chore));
        assert_eq!(self.steer().1, []);
        looks
    }
}

#[test]
fn among_hundreds_of_nodes_and_placeholders_only_those_that_a_change_bears_on_are_looked_at() {
    let mut stage = Stage::new(200);
    (0..200).for_each(|number| stage.apply(job(number, 1, "medium")));
    assert_eq!(stage.settle(), (0, 200));
    Vec::from_iter(stage.tickets.keys().cloned())
        .iter()
        .for_each(|id| stage.bind(id));
    (200..250).for_each(|number| stage.apply(job(number, 4, "medium")));
    assert_eq!(stage.settle(), (200, 200));
    assert_eq!(stage.settle(), (0, 0));

    stage.apply(job(250, 3, "medium"));
    assert_eq!(stage.settle(), (3, 0));
    stage.delete(&Key::of(&job(200, 4, "medium")));
    assert_eq!(stage.settle(), (4, 0));
    stage.delete(&Key::of(&job(7, 1, "medium")));
    assert_eq!(stage.settle(), (0, 1));
    assert_eq!(stage.cluster.companions.len(), 199);
}

fn change_something(stage: &mut Stage, random: &mut ChaCha8Rng) {
    let (number, size) = (random.random_range(0..8), random.random_range(1..4));
    let class = ["low", "medium", "high"][random.random_range(0..3)];
    let companion = stage.cluster.companions.keys().choose(random).cloned();
    let some_node = Key::of(&node(number % 4));
    match (random.random_range(0..24), companion) {
        (0..4, _) => stage.apply(job(number, size, class)),
        (4, _) => stage.delete(&Key::of(&job(number, size, class))),
        (5, _) => stage.edit(&some_node, &json!({"spec": {"unschedulable": size == 1}})),
        (6, _) => {
            let (node, why) = (some_node.name, "no devices".into());
            stage.engine.apply(stage.now, Event::Rejected { node, why });
        }
        (7, _) => {
            let spec = json!({"enabled": number > 0, "provisioningRequests": number == 1});
            stage.apply(own("Settings", "cede", json!({"autoscaler": spec})));
        }
        (8, _) => {
            let (start, end) = (stage.now + Span::minutes(1), stage.now + Span::minutes(5));
            let spec = json!({"project": "a", "gpus": 1, "start": start, "end": end});
            stage.apply(own("Reservation", "demo", spec));
        }
        (9..11, _) => stage.now = stage.now + Span::minutes(size.into()),
        (11, Some(key)) => stage.edit(&key, &json!({"status": {"phase": "Failed"}})),
        (12, Some(key)) => stage.delete(&key),
        (13..18, Some(key)) if stage.cluster.companions[&key].node.is_none() => {
            stage.edit(&key, &json!({"spec": {"nodeName": some_node.name}}));
        }
        _ => {
            let live = stage.tickets.iter().filter(|(_, ticket)| ticket.live);
            if let Some(id) = live.map(|(id, _)| id.clone()).choose(random) {
                stage.bind(&id);
            }
        }
    }
}

#[test]
fn looking_only_at_what_changed_gives_the_chores_of_looking_at_everything() {
    for seed in 0..15 {
        let (mut random, mut stage) = (ChaCha8Rng::seed_from_u64(seed), Stage::new(4));
        for step in 0..200 {
            change_something(&mut stage, &mut random);
            stage.plan();
            if random.random_ratio(1, 3) {
                continue;
            }
            let mut afresh = Autoscaler::new(NAMESPACE);
            afresh.made_way = stage.autoscaler.made_way.clone();
            let (_, chores) = stage.steer();
            let kept = std::mem::replace(&mut stage.autoscaler, afresh);
            stage.cluster.marks = None;
            assert_eq!(chores, stage.steer().1, "seed {seed}, step {step}");
            stage.autoscaler = kept;
            for (_, chore) in chores {
                if random.random_ratio(3, 4) {
                    stage.carry_out(chore);
                }
            }
        }
    }
}

//! Victims for a gang of 500 pods on 1,000 full nodes. With anti-affinity each pod needs a node to
//! itself, which should not make the search much slower.

use std::collections::BTreeSet;
use std::time::Duration;

use cede_engine::{
    Action, Engine, Event, Node, PodTerm, Presence, Requirement, Span, Step, Test, Workload,
};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use crate::figures::against;
use crate::{GPUS_PER_NODE, NOW, goes_on_at, gpus, node_name, project, running, timed, workload};

const NODES: usize = 1_000;
const PODS: u32 = 500;
const HOSTNAME: &str = "kubernetes.io/hostname";
const REPEATS: usize = 3;
/// How much longer the search may take with the rule.
const TARGET: f64 = 5.0;

pub fn run() {
    let cluster = full_cluster();
    // Pods that share a node unless the rule forbids it, and pods that fill one anyway.
    for gpus_per_pod in [1, 4, GPUS_PER_NODE] {
        let [(without, victims_without), (with, victims_with)] = [false, true].map(|apart| {
            let mut runs = [(); REPEATS].map(|()| preempt(cluster.clone(), gpus_per_pod, apart));
            runs.sort();
            runs[REPEATS / 2]
        });
        let ratio = with.div_duration_f64(without);
        println!(
            "gang: {PODS} pods of {gpus_per_pod} GPUs: {with:.2?} for {victims_with} victims with \
             anti-affinity, {without:.2?} for {victims_without} without; {ratio:.1} times {}",
            against(ratio, TARGET)
        );
    }
}

/// Every GPU has a holder of its own, of low priority.
fn full_cluster() -> Engine {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut engine = Engine::default();
    engine.apply(NOW, project("team", NODES as u64 * GPUS_PER_NODE));
    for index in 0..NODES {
        let node = Node {
            name: node_name(index),
            labels: [(HOSTNAME.into(), node_name(index))].into(),
            allocatable: gpus(GPUS_PER_NODE),
            ..Node::default()
        };
        engine.apply(NOW, Event::Node(node));
        for card in 0..GPUS_PER_NODE {
            let holder = workload("team", &format!("w{index}-{card}"), "low", 1, gpus(1));
            let since = NOW - Span::secs(random.random_range(600..50_000));
            for event in running(holder, &[index], since) {
                engine.apply(NOW, event);
            }
        }
    }
    engine.plan(NOW);
    engine
}

fn gang(gpus_per_pod: u64, apart: bool) -> Workload {
    let mut gang = workload("team", "gang", "high", PODS, gpus(gpus_per_pod));
    gang.submitted = NOW - Span::hours(1);
    let shape = &mut gang.pod_sets[0].shape;
    shape.labels.insert("job".into(), "gang".into());
    if apart {
        shape.anti_affinity.push(PodTerm {
            topology_key: HOSTNAME.into(),
            namespaces: None,
            selector: vec![Requirement {
                key: "job".into(),
                test: Test::In(vec!["gang".into()]),
            }],
        });
    }
    gang
}

/// Returns the time from the gang's arrival to the choice of its victims, and how many there are.
/// Then checks that they were enough.
fn preempt(mut engine: Engine, gpus_per_pod: u64, apart: bool) -> (Duration, usize) {
    let gang = gang(gpus_per_pod, apart);
    let id = gang.id.clone();
    let ((), mut took) = timed(|| engine.apply(NOW, Event::Workload(gang)));
    let (mut now, mut victims) = (NOW, 0);
    loop {
        let (plan, planning) = timed(|| engine.plan(now));
        if victims == 0 {
            took += planning;
        }
        for entry in &plan.timeline {
            if let Step::Decided(decision) = &entry.step {
                victims += decision.victims.len();
            }
        }
        for action in &plan.actions {
            if let Action::Stop { workload, .. } = action {
                engine.apply(now, Event::Presence(workload.clone(), Presence::default()));
            }
        }
        match goes_on_at(&plan, now) {
            Some(next) => now = next,
            None if plan.actions.is_empty() => break,
            None => {}
        }
    }
    let run = engine.standing(&id).and_then(|one| one.run.as_ref());
    let slots = &run.expect("the gang starts").slots;
    assert_eq!(slots.iter().map(|slot| slot.pods).sum::<u32>(), PODS);
    if apart {
        let nodes = BTreeSet::from_iter(slots.iter().map(|slot| &slot.node));
        assert_eq!(nodes.len(), PODS as usize);
    }
    (took, victims)
}

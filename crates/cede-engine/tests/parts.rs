//! The quick ways to read a part of the engine agree with reading the whole.

use std::collections::BTreeSet;

use cede_engine::*;

const NOW: Time = Time(1_000_000);

/// `n0` to `n9`, of which every third has no GPU. `n1` and `n3` are cordoned, `n2` has rejected
/// pods, and `n4` is under maintenance.
fn engine() -> Engine {
    let mut engine = Engine::default();
    for number in 0..10 {
        let mut node = Node {
            name: format!("n{number}"),
            allocatable: Resources::from([("amd.com/gpu".into(), number % 3)]),
            ..Node::default()
        };
        if [1, 3].contains(&number) {
            node.taints.push(Taint {
                key: "node.kubernetes.io/unschedulable".into(),
                value: String::new(),
                effect: TaintEffect::NoSchedule,
            });
        }
        engine.apply(NOW, Event::Node(node));
    }
    let (node, why) = ("n2".into(), "no healthy devices".into());
    engine.apply(NOW, Event::Rejected { node, why });
    let booked = Reservation::maintenance(
        "firmware",
        NOW,
        vec!["n4".into(), "absent".into()],
        NOW,
        None,
    );
    engine.apply(NOW, Event::Reservation(booked));

    engine.plan(NOW);
    engine
}

#[test]
fn a_page_of_nodes_is_that_part_of_the_capacity() {
    let engine = engine();
    let all = engine.capacity_v2(NOW, 1).nodes;
    assert_eq!(engine.nodes(NOW, 1, 3), all[1..4]);
    assert_eq!(engine.nodes(NOW, 4, 9), all[4..]);
    assert_eq!(engine.nodes(NOW, 9, 1), []);
}

#[test]
fn the_nodes_that_are_set_aside_are_those_that_the_capacity_shows_so() {
    let engine = engine();
    let all = engine.capacity_v2(NOW, 1).nodes.into_iter();
    let shown = all.filter(|node| node.rounded.set_aside.is_some());
    let names = BTreeSet::from_iter(shown.map(|node| node.rounded.name));
    assert_eq!(Vec::from_iter(&names), ["n1", "n2", "n4"]);
    assert_eq!(engine.set_aside_nodes(NOW), names);
}

//! Claims that several workloads share: who may join one, and who holds it next.

use super::*;

#[test]
fn a_shared_claim_counts_once_and_passes_to_the_pod_that_stays() {
    let shared = claim("shared", &exactly("cards", 2));
    let mut cluster = cluster_with(&[shared.clone(), sharer("p"), sharer("q")]);
    assert_eq!(
        (gpus_of(&cluster, "p"), gpus_of(&cluster, "q")),
        (vec![(CARD, 2)], vec![])
    );
    let fault = workload(&cluster, "q").fault.clone().unwrap();
    assert!(
        fault.contains("shares ResourceClaim a/shared with a/pod/p"),
        "{fault}"
    );

    let held = |pods| allocated(shared.clone(), "n2", &["gpu-0", "gpu-1"], pods);
    let events = after(&mut cluster, &[running(sharer("p"), "n2"), held(&["p"])]);
    assert_eq!(outside_claim(&events), None);
    assert_eq!(workload(&cluster, "q").fault, None);
    assert_eq!(node_test(&cluster, "q"), Some(Test::In(names(&["n2"]))));

    after(
        &mut cluster,
        &[running(sharer("q"), "n2"), held(&["p", "q"])],
    );
    assert_eq!(gpus_of(&cluster, "q"), []);
    cluster.delete(&Key::of(&sharer("p")));
    let events = after(&mut cluster, &[]);
    assert_eq!(gpus_of(&cluster, "q"), [(CARD, 2)]);
    assert_eq!(outside_claim(&events), None);
}

#[test]
fn a_holder_keeps_its_claim_when_a_sharers_pod_is_bound_before_its_own() {
    let shared = claim("shared", &exactly("cards", 1));
    for (node, holder) in [("n3", "p"), ("n2", "q")] {
        let mut cluster = cluster_with(&[shared.clone(), sharer("p"), sharer("q")]);
        for id in ["a/pod/p", "a/pod/q"] {
            cluster.note_standing(&id.into(), &admitted(1));
            after(&mut cluster, &[]);
        }
        // The room of both is on n3, so devices on n2 can only be those of the pod that is there.
        let held = allocated(shared.clone(), node, &["gpu-0"], &["q"]);
        after(&mut cluster, &[running(sharer("q"), node), held]);
        let counts_it = |pod: &&str| !gpus_of(&cluster, pod).is_empty();
        assert_eq!(
            Vec::from_iter(["p", "q"].into_iter().filter(counts_it)),
            [holder]
        );
    }
}

fn declaring(mut pod: Value, class: &str, is_preemptible: bool) -> Value {
    pod["metadata"]["labels"] = json!({cede_api::keys::PRIORITY_CLASS: class});
    pod["metadata"]["annotations"] = json!({"cede.dev/preemptible": is_preemptible.to_string()});
    pod
}

#[test]
fn a_workload_joins_no_claim_whose_holder_is_less_protected() {
    let shared = claim("shared", &exactly("cards", 2));
    let holder = running(sharer("p"), "n2");
    let mut cluster = cluster_with(&[
        allocated(shared.clone(), "n2", &["gpu-0", "gpu-1"], &["p"]),
        holder.clone(),
        declaring(sharer("kept"), "low", false),
        declaring(sharer("urgent"), "high", true),
        declaring(sharer("weak"), "low", true),
    ]);
    let waits = |cluster: &Cluster| {
        ["kept", "urgent", "weak"].map(|pod| {
            let fault = workload(cluster, pod).fault.as_deref().unwrap_or_default();
            fault.contains("with a/pod/p, which is less protected")
        })
    };
    assert_eq!(waits(&cluster), [true, true, false]);
    assert_eq!(workload(&cluster, "weak").fault, None);

    let mut medium = cluster_wide(
        "scheduling.k8s.io/v1",
        "PriorityClass",
        "medium",
        &json!({}),
    );
    medium["value"] = json!(100);
    after(&mut cluster, &[medium]);
    assert_eq!(waits(&cluster), [true, false, false]);

    // It then asks for the devices itself, so its quota is asked too.
    cluster.delete(&Key::of(&holder));
    after(&mut cluster, &[shared]);
    assert_eq!(workload(&cluster, "kept").fault, None);
    assert_eq!(gpus_of(&cluster, "kept"), [(CARD, 2)]);
}

#[test]
fn a_claim_passes_to_the_best_protected_of_those_that_run() {
    let pods = [("p", "high"), ("q", "low"), ("r", "medium")];
    let pods = pods.map(|(name, class)| running(declaring(sharer(name), class, true), "n2"));
    let shared = claim("shared", &exactly("cards", 1));
    let shared = allocated(shared, "n2", &["gpu-0"], &["p", "q", "r"]);
    let mut cluster = cluster_with(&[&pods[..], &[shared]].concat());
    cluster.delete(&Key::of(&pods[0]));
    after(&mut cluster, &[]);
    assert_eq!(gpus_of(&cluster, "q"), []);
    assert_eq!(gpus_of(&cluster, "r"), [(CARD, 1)]);
}

#[test]
fn nobody_joins_a_holder_that_has_been_ordered_out() {
    let shared = allocated(
        claim("shared", &exactly("cards", 1)),
        "n3",
        &["gpu-0"],
        &["p"],
    );
    let mut cluster = cluster_with(&[shared, running(sharer("p"), "n3"), sharer("q")]);
    assert_eq!(workload(&cluster, "q").fault, None);
    let mut leaving = admitted(1);
    leaving.run.as_mut().unwrap().leave = Some(StopCause::Owner);
    cluster.note_standing(&"a/pod/p".into(), &leaving);
    after(&mut cluster, &[]);
    let fault = workload(&cluster, "q").fault.clone().unwrap();
    assert!(fault.contains("follows once that has started"), "{fault}");
}

#[test]
fn a_claim_that_is_handed_over_stops_nothing_and_counts_against_its_new_holders_user() {
    let limit = json!({"limit": {"perUser": {"gpus": 1}}});
    let (mut cluster, mut engine) = scheduled((0..4).map(card), &limit);
    let by = |user: &str, mut pod: Value| {
        pod["metadata"]["annotations"] = json!({cede_api::keys::SUBMITTED_BY: user});
        pod
    };
    let one = exactly("cards", 1);
    let holder = by("first", running(sharer("p"), "n1"));
    let objects = [
        template(&one),
        allocated(claim("shared", &one), "n1", &["gpu-0"], &["p", "q"]),
        allocated(claim("own", &one), "n1", &["gpu-1"], &["own"]),
        holder.clone(),
        by("second", running(sharer("q"), "n1")),
        by("second", running(waiter("own"), "n1")),
    ];
    play(&mut cluster, &mut engine, &objects);
    let shown = |engine: &Engine, id: &str| {
        let view = engine.view_v2(&id.into(), Time(0)).unwrap();
        (view.phase, view.gpus)
    };
    assert_eq!(shown(&engine, "a/pod/q"), (Phase::Running, 0));

    cluster.delete(&Key::of(&holder));
    play(&mut cluster, &mut engine, &[]);
    for id in ["a/pod/q", "a/pod/own"] {
        assert_eq!(shown(&engine, id), (Phase::Running, 1));
    }
    cluster.delete(&Key::of(&objects[2]));
    cluster.delete(&Key::of(&objects[5]));
    play(&mut cluster, &mut engine, &[by("second", waiter("next"))]);
    let reason = engine
        .reason_v2(&"a/pod/next".into(), Time(0))
        .unwrap()
        .to_string();
    assert!(
        reason.contains("second past the limit of 1 GPU for each user"),
        "{reason}"
    );
}

#[test]
fn after_a_restart_a_victims_sharer_is_ordered_out_once_the_engine_knows_it() {
    let why = json!({"kind": "Preempted", "preemption": "1", "by": "a/pod/r", "cause": "Priority"});
    let stop = json!({"why": why, "since": Time(0), "deadline": Time(1)});
    let mut victim = admitted(1);
    victim.run.as_mut().unwrap().stop = serde_json::from_value(stop).unwrap();
    let mut cluster = cluster_with(&[]);
    cluster.note_standing(&"a/pod/p".into(), &victim);
    cluster.note_standing(&"a/pod/q".into(), &admitted(1));
    let mut ordered_out = |objects: &[Value]| {
        assert!(!withdraws(&after(&mut cluster, objects)));
        let of_leaver = |fact| match fact {
            Fact::MustLeave { workload, .. } => Some(workload.to_string()),
            _ => None,
        };
        Vec::from_iter(cluster.take_facts().into_iter().filter_map(of_leaver))
    };
    let shared = allocated(
        claim("shared", &exactly("cards", 1)),
        "n3",
        &["gpu-0"],
        &["p", "q"],
    );
    let pods = ["p", "q"].map(|name| running(sharer(name), "n3"));
    assert_eq!(ordered_out(&[&pods[..], &[shared]].concat()), names(&[]));
    assert_eq!(ordered_out(&[]), names(&["a/pod/q"]));
}

//! A run keeps to the devices that it was admitted for.

use super::*;

#[test]
fn a_template_that_is_replaced_enlarges_a_running_job_only_once_it_has_a_pod_at_the_gate() {
    let own = allocated(claim("p", &exactly("cards", 1)), "n2", &["gpu-0"], &["p"]);
    let first = of_job(running(waiter("p"), "n2"));
    let mut cluster = cluster_with(&[job(2), first, own, template(&exactly("cards", 3))]);
    let each = |cluster: &Cluster| {
        let unit = cluster.unit(&"a/job/train".into()).unwrap();
        unit.workload.pod_sets[0].shape.requests[CARD]
    };
    assert_eq!(each(&cluster), 1);
    after(&mut cluster, &[of_job(waiter("q"))]);
    assert_eq!(each(&cluster), 3);

    let kept_at_gate = |cluster: &Cluster| {
        let Tracked { unit, handling } = cluster.tracked(&"a/job/train".into()).unwrap();
        let kept = unit.pods.iter().filter(|pod| handling.keeps_at_gate(pod));
        Vec::from_iter(kept.map(|pod| pod.name.clone()))
    };
    assert_eq!(kept_at_gate(&cluster), names(&[]));
    let mut odd = exactly("cards", 3);
    odd["exactly"]["selectors"] = selectors("!isURL(device.driver)");
    after(&mut cluster, &[template(&odd)]);
    assert_eq!((kept_at_gate(&cluster), each(&cluster)), (names(&["q"]), 1));
    after(&mut cluster, &[template(&exactly("cards", 1))]);
    assert_eq!(kept_at_gate(&cluster), names(&[]));
}

#[test]
fn a_run_that_gets_more_than_it_was_admitted_for_asks_again_for_all_of_it() {
    let (id, standing) = ("a/pod/p".into(), admitted(1));
    let (card, slices) = (exactly("cards", 1), exactly("slices", 2));
    let slices_first = first_of([slices.clone(), card.clone()]);
    for (request, devices, is_withdrawn, next) in [
        (&slices_first, &["mig-0", "mig-1"][..], false, (SLICE, 2)),
        (&slices_first, &["gpu-0"], true, (CARD, 1)),
        // These are more devices, and less of a card.
        (
            &first_of([card, slices]),
            &["mig-0", "mig-1"],
            false,
            (CARD, 1),
        ),
    ] {
        let mut cluster = cluster_with(&[template(request), waiter("p")]);
        cluster.note_standing(&id, &standing);
        after(&mut cluster, &[]);
        let own = allocated(claim("p", request), "n3", devices, &["p"]);
        let events = after(&mut cluster, &[running(waiter("p"), "n3"), own.clone()]);
        assert_eq!(withdraws(&events), is_withdrawn, "{devices:?}");

        cluster.delete(&Key::of(&own));
        cluster.note_standing(&id, &Standing::default());
        after(&mut cluster, &[waiter("p")]);
        assert_eq!(gpus_of(&cluster, "p"), [next], "{devices:?}");
    }
}

#[test]
fn after_a_restart_a_run_is_held_to_its_admission_once_its_devices_are_listed() {
    let request = first_of([exactly("slices", 1), exactly("cards", 1)]);
    let stored =
        json!([{"set": 0, "claims": ["ResourceClaimTemplate a/t"], "devices": {SLICE: 1}}]);
    let id = "a/pod/p".into();
    let mut earlier = cluster_with(&[template(&request), waiter("p")]);
    earlier.note_standing(&id, &admitted(1));
    assert_eq!(json!(earlier.admitted_devices(&id)), stored);

    for (device, is_withdrawn) in [("mig-7", false), ("gpu-7", true)] {
        let mut cluster = cluster_with(&[template(&request)]);
        cluster.note_standing(&id, &admitted(1));
        cluster.restore_admitted_devices(&id, serde_json::from_value(stored.clone()).unwrap());
        let own = allocated(claim("p", &request), "n3", &[device], &["p"]);
        let events = after(&mut cluster, &[running(waiter("p"), "n3"), own]);
        assert!(!withdraws(&events), "{device}");
        let events = after(&mut cluster, &[slice("n3", 2, [mig(7), card(7)])]);
        assert_eq!(withdraws(&events), is_withdrawn, "{device}");
    }
}

#[test]
fn a_template_that_is_replaced_does_not_change_what_a_run_was_admitted_for() {
    let mut cluster = cluster_with(&[template(&exactly("slices", 1)), waiter("p")]);
    cluster.note_standing(&"a/pod/p".into(), &admitted(1));
    let larger = exactly("cards", 1);
    after(&mut cluster, &[template(&larger)]);
    let own = allocated(claim("p", &larger), "n3", &["gpu-0"], &["p"]);
    let events = after(&mut cluster, &[running(waiter("p"), "n3"), own]);
    assert!(withdraws(&events));
}

#[test]
fn pods_of_one_template_count_as_the_devices_that_each_got_and_keep_their_slots() {
    let mut large = mig(2);
    large["attributes"]["profile"] = json!({"string": "3g.40gb"});
    let (mut cluster, mut engine) = scheduled([mig(0), mig(1), large], &json!({}));
    let (id, request) = ("a/job/train".into(), exactly("slices", 1));
    let with = |pod, device| {
        let own = allocated(claim(pod, &request), "n1", &[device], &[pod]);
        [of_job(running(waiter(pod), "n1")), own]
    };
    let assert_sevenths = |engine: &Engine, sevenths: u64| {
        let counted = engine.view_v2(&id, Time(0)).unwrap().exact_gpus;
        assert_eq!(counted, Gpus::ONE.divided_by(7) * sevenths);
        let slots = engine.standing(&id).unwrap().slots().iter();
        assert_eq!(
            Vec::from_iter(slots.map(|one| (one.set, one.pods))),
            [(0, 2)]
        );
    };
    let (p, q) = (with("p", "mig-0"), with("q", "mig-2"));
    let first = [&[job(2), template(&request)][..], &p, &q].concat();
    play(&mut cluster, &mut engine, &first);
    assert_sevenths(&engine, 4);

    // The slot of a pod that has gone keeps a device for the next.
    q.iter().for_each(|one| cluster.delete(&Key::of(one)));
    play(&mut cluster, &mut engine, &[of_job(waiter("r"))]);
    assert_sevenths(&engine, 2);
    play(&mut cluster, &mut engine, &with("r", "mig-2"));
    assert_sevenths(&engine, 4);
}

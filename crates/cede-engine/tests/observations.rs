//! What the engine concludes from a driver's reports of kubelets, silent nodes and refused stops,
//! and what it foretells for a driver.

use cede_engine::*;

const GPU: &str = "amd.com/gpu";
const START: Time = Time(1_000_000);

fn node() -> Event {
    Event::Node(Node {
        name: "n1".into(),
        allocatable: Resources::from([(GPU.into(), 1), (PODS.into(), 9)]),
        ..Node::default()
    })
}

/// One node of one GPU, and the project `a`.
fn engine() -> Engine {
    let mut engine = Engine::default();
    let project = Project {
        name: "a".into(),
        ..Project::default()
    };
    engine.apply(START, node());
    engine.apply(START, Event::Project(project));
    engine
}

fn job(class: &str) -> Workload {
    let mut set = PodSet {
        count: 1,
        ..PodSet::default()
    };
    set.shape.requests.insert(GPU.into(), 1);
    let mut job = Workload {
        id: WorkloadId::new("a", "job", class),
        project: "a".into(),
        submitted: START,
        pod_sets: vec![set],
        ..Workload::default()
    };
    job.declared.class = Some(class.into());
    job
}

fn start(engine: &mut Engine, job: &Workload) {
    engine.apply(START, Event::Workload(job.clone()));
    let actions = engine.plan(START).actions;
    assert!(matches!(actions[..], [Action::Start { .. }]), "{actions:?}");
}

fn show_pod(engine: &mut Engine, job: &Workload) {
    let mut presence = Presence::default();
    presence.pods.push(Pod {
        set: 0,
        node: "n1".into(),
        state: PodState::Running,
        since: START,
    });
    engine.apply(START, Event::Presence(job.id.clone(), presence));
}

fn stop_of(engine: &Engine, job: &Workload) -> Option<Stop> {
    engine.standing(&job.id)?.run.as_ref()?.stop.clone()
}

/// Returns whether the node is set aside afterwards.
fn reject(engine: &mut Engine, owner: &str, at: Time, was_running: bool) -> bool {
    let fact = Fact::PodRejected {
        node: "n1".into(),
        owner: owner.into(),
        at,
        was_running,
        why: "no healthy devices".into(),
    };
    engine.observe(at, fact);
    engine.capacity(at, 1).nodes[0].set_aside.is_some()
}

#[test]
fn a_node_is_set_aside_once_it_rejects_new_pods_of_two_owners_in_a_short_time() {
    let engine = &mut engine();
    let within = engine.settings().set_aside;
    assert!(!reject(engine, "x", START, false));
    assert!(!reject(engine, "x", START, false), "one owner's");
    assert!(!reject(engine, "y", START, true), "after a reboot");
    let later = START + within + Span(1);
    assert!(!reject(engine, "y", later, false), "too far apart");
    engine.apply(later, Event::NodeGone("n1".into()));
    engine.apply(later, node());
    assert!(!reject(engine, "x", later, false), "on a new node");
    assert!(reject(engine, "y", later + within, false));
}

#[test]
fn a_silent_node_is_given_up_after_the_wait_and_a_fenced_one_without_any() {
    let mut engine = engine();
    let mut given_up_after = |fact| {
        engine.observe(START, fact);
        engine.given_up_at("n1")
    };
    let silent = |since| Fact::Silent {
        node: "n1".into(),
        since,
    };
    let wait = Span::minutes(5);
    assert_eq!(given_up_after(silent(Some(START))), None);
    assert_eq!(
        given_up_after(Fact::ForceAfter(Some(wait))),
        Some(START + wait)
    );
    assert_eq!(given_up_after(silent(None)), None);
    assert_eq!(given_up_after(Fact::ForceAfter(None)), None);
    assert_eq!(
        given_up_after(silent(Some(Fact::FENCED))),
        Some(Fact::FENCED)
    );
}

#[test]
fn a_refused_preemption_is_taken_back_once_it_is_overdue_and_counts_as_no_interruption() {
    let (mut engine, low) = (engine(), job("low"));
    start(&mut engine, &low);
    show_pod(&mut engine, &low);
    engine.apply(START, Event::Workload(job("high")));
    engine.plan(START + Span::secs(1));
    let deadline = stop_of(&engine, &low).unwrap().deadline;
    let interruptions = |engine: &Engine| engine.standing(&low.id).unwrap().interruptions;

    engine.observe(deadline, Fact::StopRefused(low.id.clone()));
    assert!(stop_of(&engine, &low).is_some());
    assert_eq!(interruptions(&engine), 1);
    let overdue = deadline + Span::secs(1);
    engine.observe(overdue, Fact::StopRefused(low.id.clone()));
    assert_eq!((stop_of(&engine, &low), interruptions(&engine)), (None, 0));
    assert!(engine.plan(overdue).changed.contains(&low.id));
}

#[test]
fn a_stop_that_no_budget_can_hold_back_is_never_taken_back() {
    let (mut engine, mut low) = (engine(), job("low"));
    start(&mut engine, &low);
    show_pod(&mut engine, &low);
    low.suspended_by_owner = true;
    engine.apply(START, Event::Workload(low.clone()));
    engine.plan(START + Span::secs(1));
    engine.observe(START + Span::hours(1), Fact::StopRefused(low.id.clone()));
    assert_eq!(stop_of(&engine, &low).unwrap().why, StopCause::Owner);
}

#[test]
fn a_fault_withdraws_a_run_only_while_it_has_no_pod() {
    for has_pod in [true, false] {
        let (mut engine, mut low) = (engine(), job("low"));
        start(&mut engine, &low);
        if has_pod {
            show_pod(&mut engine, &low);
        }
        low.fault = Some("its pods are refused.".into());
        engine.apply(START, Event::Workload(low.clone()));
        let why = StopCause::Withdrawn {
            why: "its pods are refused".into(),
        };
        let workload = low.id.clone();
        let stop = (!has_pod).then_some(Action::Stop { workload, why });
        let actions = engine.plan(START + Span::secs(1)).actions;
        assert_eq!(actions, Vec::from_iter(stop));
    }
}

#[test]
fn a_victim_that_cannot_save_is_stopped_before_its_deadline_and_stays_a_victim() {
    let (mut engine, mut low) = (engine(), job("low"));
    low.declared.checkpoint_time = Some(Span::secs(60));
    start(&mut engine, &low);
    show_pod(&mut engine, &low);
    let asked = START + Span::hours(1);
    engine.apply(asked, Event::Workload(job("high")));
    engine.plan(asked);
    assert_eq!(engine.standing(&low.id).unwrap().phase(), Phase::Saving);

    let ended = asked + Span::secs(1);
    engine.observe(ended, Fact::CannotSave(low.id.clone()));
    engine.plan(ended);
    let stop = stop_of(&engine, &low).unwrap();
    assert!(stop.save_timed_out);
    assert!(matches!(stop.why, StopCause::Preempted { .. }));
}

#[test]
fn a_thawed_run_still_has_the_unsaved_work_from_before_its_freeze() {
    let (mut engine, low, high) = (engine(), job("low"), job("high"));
    start(&mut engine, &low);
    show_pod(&mut engine, &low);
    let (workload, frozen) = (|| low.id.clone(), START + Span::hours(1));
    engine.apply(frozen, Event::Workload(high.clone()));
    engine.plan(frozen);
    let fate = Fate::Frozen;
    engine.observe(
        frozen,
        Fact::Stopped {
            workload: workload(),
            fate,
        },
    );
    engine.apply(frozen, Event::Presence(workload(), Presence::default()));
    engine.plan(frozen);

    let thawed = frozen + Span::minutes(1);
    engine.apply(thawed, Event::Finished(high.id, thawed));
    engine.plan(thawed);
    let node = engine.standing(&low.id).unwrap().slots()[0].node.clone();
    let pods = vec![Pod {
        set: 0,
        node,
        state: PodState::Running,
        since: thawed,
    }];
    engine.apply(
        thawed,
        Event::Presence(workload(), Presence { pods, active: true }),
    );
    engine.plan(thawed);
    let cost = |engine: &Engine| engine.view(&low.id, thawed).unwrap().cost.unwrap();
    let afresh = cost(&engine).gpu_seconds();
    let is_thawed = true;
    engine.observe(
        thawed,
        Fact::Thawed {
            workload: workload(),
            is_thawed,
        },
    );
    let gpus = engine.view(&low.id, thawed).unwrap().gpus;
    assert_eq!(cost(&engine).gpu_seconds(), afresh + gpus * 3600);
}

#[test]
fn a_waiter_could_stop_only_lower_unprotected_work_that_has_no_run() {
    let (mut engine, low, high) = (engine(), job("low"), job("high"));
    for job in [&low, &high] {
        engine.apply(START, Event::Workload(job.clone()));
    }
    let max_wait = START + Span::minutes(15);
    assert_eq!(
        engine.could_stop_at(&high.id, &low.id, START),
        Some(max_wait)
    );
    assert_eq!(engine.could_stop_at(&low.id, &high.id, START), None);
    let mut project = engine.project("a").unwrap().clone();
    project.protection.protected_classes = ["low".into()].into();
    engine.apply(START, Event::Project(project));
    assert_eq!(engine.could_stop_at(&high.id, &low.id, START), None);
}

#[test]
fn copies_of_a_run_have_room_as_far_as_nodes_and_limits_go() {
    let copies_under = |limit: Rations| {
        let (mut engine, run) = (Engine::default(), job("low"));
        let node = Node {
            name: "n1".into(),
            allocatable: Resources::from([(GPU.into(), 9), (PODS.into(), 99)]),
            ..Node::default()
        };
        let project = Project {
            name: "a".into(),
            limit,
            ..Project::default()
        };
        engine.apply(START, Event::Node(node));
        engine.apply(START, Event::Project(project));
        start(&mut engine, &run);
        engine.room_for_copies(&run.id, 32, START)
    };
    let limit = |dimension, amount| Rations::from([(dimension, amount)]);
    assert_eq!(copies_under(Rations::default()), 8);
    assert_eq!(copies_under(limit(Dimension::Gpus, 5)), 4);
    assert_eq!(copies_under(limit(Dimension::Workloads, 3)), 2);
    assert_eq!(copies_under(limit(Dimension::Workloads, 1)), 0);
}

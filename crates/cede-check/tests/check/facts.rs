//! What `Engine::observe` changes. The checker hears no facts, so these tests plan without it.

use cede_engine::{Action, Engine, Event, Fact, Span, StopCause, Time, WorkloadId};

use crate::rig::Mode;
use crate::script::Script;

const LOST_AFTER: Span = Span::minutes(4);

/// One Job of 2 GPUs that runs on n1.
struct Running {
    engine: Engine,
    now: Time,
    job: WorkloadId,
}

impl Running {
    fn new() -> Self {
        let mut script = Script::new(Mode::Plain);
        for line in ["nodes 1x8", "project a", "job a/x gpus=2 on=n1", "wait 1m"] {
            assert_eq!(script.run(line), Vec::<String>::new());
        }
        Self {
            job: script.rig.jobs.into_keys().next().unwrap(),
            engine: script.rig.engine,
            now: script.rig.now,
        }
    }

    fn observe(&mut self, fact: Fact) {
        self.engine.observe(self.now, fact);
    }

    fn set_silent(&mut self, since: Option<Time>) {
        let node = "n1".into();
        self.observe(Fact::Silent { node, since });
    }

    fn set_gated(&mut self, any: bool) {
        let workload = self.job.clone();
        self.observe(Fact::Gated { workload, any });
    }

    fn ask_for_gpus(&mut self, gpus: u64) {
        let mut spec = self.engine.workload(&self.job).unwrap().clone();
        for (name, amount) in &mut spec.pod_sets[0].shape.requests {
            if cede_engine::is_gpu(name) {
                *amount = gpus;
            }
        }
        self.engine.apply(self.now, Event::Workload(spec));
    }

    /// Plans after `span`. Returns why the Job is withdrawn, if it is.
    fn withdrawal_after(&mut self, span: Span) -> Option<String> {
        self.now = self.now + span;
        match &self.engine.plan(self.now).actions[..] {
            [] => None,
            [
                Action::Stop {
                    why: StopCause::Withdrawn { why },
                    ..
                },
            ] => Some(why.clone()),
            others => panic!("unexpected actions: {others:?}"),
        }
    }
}

#[test]
fn work_is_withdrawn_once_its_node_has_been_silent_for_long_enough() {
    let mut running = Running::new();
    running.observe(Fact::LostAfter(LOST_AFTER));
    running.set_silent(Some(running.now));
    let next = running.engine.plan(running.now).next;
    assert_eq!(next, Some(running.now + LOST_AFTER));
    assert_eq!(running.withdrawal_after(LOST_AFTER - Span(1)), None);
    assert_eq!(
        running.withdrawal_after(Span(1)).unwrap(),
        "node n1 is lost"
    );
}

#[test]
fn a_node_that_answers_again_in_time_keeps_its_work() {
    let mut running = Running::new();
    running.observe(Fact::LostAfter(LOST_AFTER));
    running.set_silent(Some(running.now));
    assert_eq!(running.withdrawal_after(Span::minutes(3)), None);
    running.set_silent(None);
    assert_eq!(running.withdrawal_after(Span::hours(1)), None);
}

#[test]
fn no_node_is_lost_until_the_driver_says_how_long_that_takes() {
    let mut running = Running::new();
    running.set_silent(Some(running.now));
    assert_eq!(running.withdrawal_after(Span::hours(1)), None);
    running.observe(Fact::LostAfter(LOST_AFTER));
    assert_eq!(
        running.withdrawal_after(Span::ZERO).unwrap(),
        "node n1 is lost"
    );
}

#[test]
fn an_edit_that_asks_for_more_withdraws_a_run_only_while_it_has_a_pod_at_the_gate() {
    let mut running = Running::new();
    running.set_gated(true);
    running.set_gated(false);
    running.ask_for_gpus(3);
    assert_eq!(running.withdrawal_after(Span::secs(1)), None);

    running.set_gated(true);
    running.ask_for_gpus(2);
    assert_eq!(running.withdrawal_after(Span::secs(1)), None);
    running.ask_for_gpus(4);
    let why = running.withdrawal_after(Span::secs(1)).unwrap();
    assert_eq!(why, "its pods ask for more than it was admitted with");
}

//! Bounds a plan, so that decisions which undo each other can neither hang the scheduler nor hold
//! up other work.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{Notice, Span, Time};
use crate::state::timers::Timer;

/// The most rounds in one plan: to begin with, and for each workload. A plan needs a few for each.
const ROUNDS: (usize, usize) = (1000, 50);
/// How often one plan may give a waiter a hold.
const HOLDS: usize = 50;
/// When what was cut short is tried again.
pub const RETRY: Span = Span::secs(1);

/// What one plan has used up.
#[derive(Clone, Debug, Default)]
pub struct Fuse {
    rounds: usize,
    holds: BTreeMap<usize, usize>,
}

impl Engine {
    /// Counts a round.
    pub(crate) fn may_go_on(&mut self, now: Time) -> bool {
        self.out.fuse.rounds += 1;
        let most = ROUNDS.0 + ROUNDS.1 * self.works.span();
        if self.out.fuse.rounds == most {
            self.timers.set(Timer::Review, Some(now + RETRY));
            self.notify(Notice::CutShort { waiter: None });
        }
        self.out.fuse.rounds < most
    }

    /// Counts a hold.
    pub(super) fn may_hold_again(&mut self, work: usize) -> bool {
        let holds = self.out.fuse.holds.entry(work).or_default();
        *holds += 1;
        let holds = *holds;
        if holds == HOLDS {
            self.notify(Notice::CutShort {
                waiter: Some(self.works[work].id().clone()),
            });
        }
        holds < HOLDS
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{
        Action, Event, Node, PodSet, PodShape, Presence, Project, Resources, Workload, WorkloadId,
    };

    fn id(name: &str) -> WorkloadId {
        WorkloadId::new("p", "job", name)
    }

    fn cpus(count: u64) -> Resources {
        [(crate::model::CPU.into(), count * 1000)].into()
    }

    fn submit(engine: &mut Engine, name: &str, class: &str, count: u64) {
        let shape = PodShape {
            requests: cpus(count),
            ..PodShape::default()
        };
        let pod_sets = vec![PodSet {
            count: 1,
            shape,
            ..PodSet::default()
        }];
        let mut spec = Workload {
            id: id(name),
            project: "p".into(),
            pod_sets,
            ..Workload::default()
        };
        spec.declared.class = Some(class.into());
        engine.apply(Time(0), Event::Workload(spec));
    }

    /// `large` can stop `old`, and `small`, behind it in line, fits as things are.
    fn contested() -> Engine {
        let mut engine = Engine::default();
        engine.apply(
            Time(0),
            Event::Node(Node {
                name: "n".into(),
                allocatable: cpus(4),
                ..Node::default()
            }),
        );
        engine.apply(
            Time(0),
            Event::Project(Project {
                name: "p".into(),
                ..Project::default()
            }),
        );
        submit(&mut engine, "old", "low", 3);
        engine.plan(Time(0));
        engine.apply(
            Time(0),
            Event::Presence(
                id("old"),
                Presence {
                    active: true,
                    ..Presence::default()
                },
            ),
        );
        submit(&mut engine, "large", "high", 3);
        submit(&mut engine, "small", "medium", 1);
        engine
    }

    fn stops_old(actions: &[Action]) -> bool {
        actions
            .iter()
            .any(|action| matches!(action, Action::Stop { workload, .. } if *workload == id("old")))
    }

    #[test]
    fn a_waiter_that_does_not_settle_is_put_off_and_the_rest_are_served() {
        let mut engine = contested();
        engine
            .out
            .fuse
            .holds
            .insert(engine.by_id[&id("large")], HOLDS - 1);
        let plan = engine.plan(Time(5));
        assert_eq!(
            plan.notices,
            [Notice::CutShort {
                waiter: Some(id("large"))
            }]
        );
        assert_eq!(
            Vec::from_iter(plan.actions.iter().map(Action::workload)),
            [&id("small")]
        );
        assert!(stops_old(&engine.plan(Time(5) + RETRY).actions));
    }

    #[test]
    fn the_next_plan_goes_on_from_one_that_was_cut_short() {
        let mut engine = contested();
        engine.out.fuse.rounds = ROUNDS.0 + ROUNDS.1 * engine.works.span() - 1;
        let plan = engine.plan(Time(5));
        assert_eq!(
            (plan.notices, plan.actions),
            (vec![Notice::CutShort { waiter: None }], Vec::new())
        );
        assert_eq!(plan.next, Some(Time(5) + RETRY));
        assert!(stops_old(&engine.plan(Time(5) + RETRY).actions));
    }
}

//! How well each sharer of a claim is protected. Only the holder's protection guards the devices,
//! and the engine does not know that the others stop with it.

use std::sync::{Mutex, MutexGuard, PoisonError};

use cede_engine::{Engine, Event, PodSet, Time, Workload, WorkloadId};

/// The better protected is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Guard {
    Priority(i32),
    NotPreemptible,
}

impl Guard {
    pub const fn new(is_preemptible: bool, priority: i32) -> Self {
        if is_preemptible {
            Self::Priority(priority)
        } else {
            Self::NotPreemptible
        }
    }
}

/// An engine that hears only of classes and projects. A sharer's guard must be known before the
/// real one hears of that workload, since it decides what the workload asks for.
#[derive(Default)]
pub(super) struct Guards(Mutex<Engine>);

impl Guards {
    fn engine(&self) -> MutexGuard<'_, Engine> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether the event may have changed a workload's guard.
    pub fn hear(&self, event: &Event) -> bool {
        let is_news = matches!(
            event,
            Event::Class(_) | Event::ClassGone(_) | Event::Project(_) | Event::ProjectGone(_)
        );
        if is_news {
            self.engine().apply(Time::default(), event.clone());
        }
        is_news
    }

    /// The guard that a run would have if it began now.
    pub fn of(&self, workload: &Workload) -> Guard {
        let (mut engine, now) = (self.engine(), Time::default());
        // Every question is an edit of one workload, so that none piles up.
        let id = WorkloadId::default();
        let alike = Workload {
            id: id.clone(),
            project: workload.project.clone(),
            declared: workload.declared.clone(),
            pod_sets: vec![PodSet::default()],
            ..Workload::default()
        };
        engine.apply(now, Event::Workload(alike));
        engine.view_v2(&id, now).map_or(Guard::Priority(0), |view| {
            Guard::new(view.preemptible, view.priority.unwrap_or(0))
        })
    }
}

//! A workload's class and priority, and whether it may be given room at all.

use cede_engine::{BUILT_IN_CLASSES, SYSTEM_PRIORITY};

use super::Cluster;
use crate::tracked::Tracked;

/// A class, as far as it decides anything.
#[derive(Clone, Copy, Debug)]
pub struct Class {
    pub value: i32,
    pub preempts: bool,
}

impl Cluster {
    /// The class that the workload would start in.
    pub fn class_of(&self, work: &Tracked) -> Option<Class> {
        // Kubernetes takes the lowest of several defaults.
        let default = || {
            self.classes
                .values()
                .filter(|class| class.global_default)
                .min_by_key(|class| class.value)
        };
        let name = work
            .spec
            .declared
            .class
            .as_ref()
            .or_else(|| default().map(|class| &class.name));
        self.class(name.map_or("medium", String::as_str))
    }

    pub fn class(&self, name: &str) -> Option<Class> {
        let built_in = || {
            BUILT_IN_CLASSES
                .iter()
                .find(|(built_in, _)| *built_in == name)
        };
        match self.classes.get(name) {
            Some(class) => Some(Class {
                value: class.value,
                preempts: class.preempts,
            }),
            None => built_in().map(|(_, value)| Class {
                value: *value,
                preempts: true,
            }),
        }
    }

    pub fn priority(&self, work: &Tracked) -> i32 {
        match work.run() {
            Some(run) => run.priority,
            None => self.class_of(work).map_or(0, |class| class.value),
        }
    }

    /// Why the workload may be given no room at all.
    pub fn ineligible(&self, work: &Tracked) -> Option<&'static str> {
        let Some(project) = self.projects.get(&work.spec.project) else {
            return Some("has no project");
        };
        let Some(class) = self.class_of(work) else {
            return Some("names no class that exists");
        };
        if work.spec.suspended_by_owner {
            Some("is suspended by its owner")
        } else if work.standing.parked {
            Some("is parked")
        } else if work.spec.guest {
            Some("is not cede's to start")
        } else if work.lacks_required {
            Some("lacks a required declaration")
        } else if work.spec.fault.is_some() {
            Some("cannot be read")
        } else if class.value > project.max_priority.unwrap_or(SYSTEM_PRIORITY - 1) {
            Some("is above its project's maxPriority")
        } else {
            None
        }
    }
}

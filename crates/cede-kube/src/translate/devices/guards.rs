//! How well each sharer of a claim is protected. Only the holder's protection guards the devices,
//! and the engine does not know that the others stop with it.

use std::collections::BTreeMap;

use cede_engine::{BUILT_IN_CLASSES, Declarations, Event, PriorityClass, Workload};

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

/// What the engine has been told of classes and of projects' defaults.
#[derive(Default)]
pub(super) struct Guards {
    classes: BTreeMap<String, PriorityClass>,
    defaults: BTreeMap<String, Declarations>,
}

impl Guards {
    /// Returns whether the event may have changed a workload's guard.
    pub fn hear(&mut self, event: &Event) -> bool {
        match event {
            Event::Class(class) => _ = self.classes.insert(class.name.clone(), class.clone()),
            Event::ClassGone(name) => _ = self.classes.remove(name),
            Event::Project(project) => {
                let defaults = project.submission.defaults.clone();
                self.defaults.insert(project.name.clone(), defaults);
            }
            Event::ProjectGone(name) => _ = self.defaults.remove(name),
            _ => return false,
        }
        true
    }

    /// The guard that a run would have if it began now. It must be known before the engine hears
    /// of the workload, so this follows what [`Declarations::class`] says of defaults.
    pub fn of(&self, workload: &Workload) -> Guard {
        let (own, defaults) = (&workload.declared, self.defaults.get(&workload.project));
        let preemptible = own.preemptible.or_else(|| defaults?.preemptible);
        let global = || {
            let all = self.classes.values().filter(|class| class.global_default);
            all.min_by_key(|class| class.value)
                .map(|class| &*class.name)
        };
        let name = (own.class.as_deref())
            .or_else(|| defaults?.class.as_deref())
            .or(own.pod_class.as_deref())
            .or_else(global)
            .unwrap_or("medium");
        let built_in = || Some(BUILT_IN_CLASSES.iter().find(|one| one.0 == name)?.1);
        let priority = self.classes.get(name).map(|class| class.value);
        let priority = priority.or_else(built_in).unwrap_or(0);
        Guard::new(preemptible != Some(false), priority)
    }
}

//! Priority classes.

use std::collections::BTreeMap;

use crate::model::{BUILT_IN_CLASSES, PriorityClass};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Class {
    pub value: i32,
    pub preempts: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Classes {
    pub objects: BTreeMap<String, PriorityClass>,
}

impl Classes {
    /// An object replaces the built-in class of its name.
    pub fn get(&self, name: &str) -> Option<Class> {
        let (value, preempts) = match self.objects.get(name) {
            Some(class) => (class.value, class.preempts),
            None => (BUILT_IN_CLASSES.iter().find(|one| one.0 == name)?.1, true),
        };
        Some(Class { value, preempts })
    }

    /// Of several `globalDefault` classes Kubernetes takes the lowest.
    pub fn default_name(&self) -> &str {
        let defaults = self.objects.values().filter(|class| class.global_default);
        let lowest = defaults.min_by_key(|class| class.value);
        lowest.map_or("medium", |class| &class.name)
    }
}

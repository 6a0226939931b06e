//! Priority classes, and the patience that goes with each.

use std::collections::BTreeMap;

use crate::model::{BUILT_IN_CLASSES, Patience, PriorityClass, Settings};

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
    pub fn get(&self, name: &str) -> Option<Class> {
        match self.objects.get(name) {
            Some(class) => Some(Class {
                value: class.value,
                preempts: class.preempts,
            }),
            None => {
                let (_, value) = BUILT_IN_CLASSES
                    .iter()
                    .find(|(built_in, _)| *built_in == name)?;
                Some(Class {
                    value: *value,
                    preempts: true,
                })
            }
        }
    }

    /// Of several `globalDefault` classes Kubernetes takes the lowest.
    pub fn default_name(&self) -> &str {
        let defaults = self.objects.values().filter(|class| class.global_default);
        defaults
            .min_by_key(|class| class.value)
            .map_or("medium", |class| &class.name)
    }

    /// That of the nearest built-in class at or below the priority, or else of `low`.
    pub fn patience(&self, priority: i32, settings: &Settings) -> Patience {
        let built_in = [
            ("low", settings.low),
            ("medium", settings.medium),
            ("high", settings.high),
        ];
        let valued = built_in
            .into_iter()
            .filter_map(|(name, patience)| Some((self.get(name)?.value, patience)));
        let nearest = valued
            .filter(|(value, _)| *value <= priority)
            .max_by_key(|(value, _)| *value);
        nearest.map_or(settings.low, |(_, patience)| patience)
    }
}

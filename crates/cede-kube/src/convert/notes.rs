//! What a conversion tells its user.

use std::collections::BTreeSet;

use cede_api::manifest::Document;

/// Something that is left out or changed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Note {
    /// Such as `LocalQueue vision/main`.
    pub object: String,
    /// Such as `spec.queueingStrategy`. Empty for the whole object.
    pub field: String,
    /// What cede does instead, and what to do about it.
    pub message: String,
}

#[derive(Default)]
pub(super) struct Notes(BTreeSet<Note>);

impl Notes {
    pub fn add(&mut self, object: &Document, field: &str, message: impl Into<String>) {
        let (kind, name) = (object.kind(), object.name());
        let object = match object.namespace() {
            Some(namespace) if kind == "LocalQueue" => format!("{kind} {namespace}/{name}"),
            _ => format!("{kind} {name}"),
        };
        self.add_on(object, field, message);
    }

    pub fn add_on(&mut self, object: String, field: &str, message: impl Into<String>) {
        self.0.insert(Note {
            object,
            field: field.into(),
            message: message.into(),
        });
    }

    pub fn in_order(self) -> Vec<Note> {
        self.0.into_iter().collect()
    }
}

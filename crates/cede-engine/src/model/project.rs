//! A project, as far as decisions depend on it.

use super::{Rations, Span};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Project {
    pub name: String,
    /// Guaranteed. Missing GPUs mean 0; any other missing dimension is not rationed.
    pub quota: Rations,
    /// Hard. A missing dimension has no ceiling.
    pub limit: Rations,
    /// `None` allows anything below the system classes.
    pub max_priority: Option<i32>,
    pub protection: Protection,
    /// What a checkpoint must hold to be valid.
    pub required_contents: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Protection {
    pub min_runtime: Span,
    pub max_interruptions: Option<u32>,
    pub max_checkpoint_age: Option<Span>,
    pub protected_classes: Vec<String>,
}

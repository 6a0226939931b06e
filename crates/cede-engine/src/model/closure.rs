//! Why a node takes no new work, whatever room it has.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Node;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[non_exhaustive]
pub enum Closure {
    /// The window of its booked maintenance is open.
    Maintenance,
    Cordoned,
    Unreachable,
    NotReady,
}

/// The taints by which drivers show that a node is closed.
pub(crate) const CLOSING_TAINTS: [(&str, Closure); 3] = [
    ("node.kubernetes.io/unschedulable", Closure::Cordoned),
    ("node.kubernetes.io/unreachable", Closure::Unreachable),
    ("node.kubernetes.io/not-ready", Closure::NotReady),
];

impl Closure {
    pub const ALL: &[Self] = &[
        Self::Maintenance,
        Self::Cordoned,
        Self::Unreachable,
        Self::NotReady,
    ];

    /// The name for scripts, as in JSON.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Maintenance => "Maintenance",
            Self::Cordoned => "Cordoned",
            Self::Unreachable => "Unreachable",
            Self::NotReady => "NotReady",
        }
    }

    /// Those that a node's taints show.
    pub(crate) fn shown_by(node: &Node) -> Vec<Self> {
        let mut closures = Vec::new();
        for (key, closure) in CLOSING_TAINTS {
            // A node that cannot be reached is never ready, so saying both adds nothing.
            let is_implied = closure == Self::NotReady && closures.contains(&Self::Unreachable);
            if !is_implied && node.taints.iter().any(|taint| taint.key == key) {
                closures.push(closure);
            }
        }
        closures
    }
}

impl fmt::Display for Closure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Maintenance => "under maintenance",
            Self::Cordoned => "cordoned",
            Self::Unreachable => "unreachable",
            Self::NotReady => "not ready",
        })
    }
}

/// A node's name with why it is closed, as [`super::Reason::HealthyCapacityInsufficient`] lists it:
/// `n1 (cordoned)`.
pub(crate) fn name_closed_node(name: &str, closures: &[Closure]) -> String {
    format!("{name} ({})", super::listed(closures))
}

/// Whether [`name_closed_node`] made this entry. No node's own name has brackets.
pub(crate) fn names_closed_node(entry: &str) -> bool {
    entry.ends_with(')')
}

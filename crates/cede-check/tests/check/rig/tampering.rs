//! Damage done to a plan on its way to the checker, for faults that no lie to the engine brings
//! about.

use std::collections::BTreeMap;
use std::str::FromStr;

use cede_engine::{Plan, Standing, Step, WorkloadId};

/// The part that is taken out.
#[derive(Clone, Copy)]
pub enum Tampering {
    Actions,
    Changes,
    Next,
    Outcomes,
    Holds,
}

impl FromStr for Tampering {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "no-actions" => Ok(Self::Actions),
            "no-changes" => Ok(Self::Changes),
            "no-next" => Ok(Self::Next),
            "no-outcomes" => Ok(Self::Outcomes),
            "no-holds" => Ok(Self::Holds),
            _ => Err("no such tampering"),
        }
    }
}

impl Tampering {
    pub fn apply(self, plan: &mut Plan, standings: &mut BTreeMap<WorkloadId, Standing>) {
        match self {
            Self::Actions => plan.actions.clear(),
            Self::Changes => plan.changed.clear(),
            Self::Next => plan.next = None,
            Self::Outcomes => plan
                .timeline
                .retain(|entry| !matches!(entry.step, Step::Ended { .. })),
            Self::Holds => standings
                .values_mut()
                .for_each(|standing| standing.hold = None),
        }
    }
}

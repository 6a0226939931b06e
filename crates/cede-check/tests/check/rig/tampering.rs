//! Damage done to a plan on its way to the checker, for faults that no lie to the engine brings about.

use std::collections::BTreeMap;
use std::str::FromStr;

use cede_engine::{Plan, Standing, Step, WorkloadId};

#[derive(Clone, Copy)]
pub enum Tampering {
    NoActions,
    NoChanges,
    NoNext,
    NoOutcomes,
    NoHolds,
}

impl FromStr for Tampering {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        match name {
            "no-actions" => Ok(Self::NoActions),
            "no-changes" => Ok(Self::NoChanges),
            "no-next" => Ok(Self::NoNext),
            "no-outcomes" => Ok(Self::NoOutcomes),
            "no-holds" => Ok(Self::NoHolds),
            _ => Err("no such tampering"),
        }
    }
}

impl Tampering {
    pub fn apply(self, plan: &mut Plan, standings: &mut BTreeMap<WorkloadId, Standing>) {
        match self {
            Self::NoActions => plan.actions.clear(),
            Self::NoChanges => plan.changed.clear(),
            Self::NoNext => plan.next = None,
            Self::NoOutcomes => plan.timeline.retain(|entry| !matches!(entry.step, Step::Ended { .. })),
            Self::NoHolds => standings.values_mut().for_each(|standing| standing.hold = None),
        }
    }
}

//! What a preemption was for: a workload, or a rule that no workload is behind.

use std::fmt;

use cede_engine::{Audience, Cause, Decision, Grounds, WorkloadId};

pub enum Purpose {
    /// As the reader may know it.
    Workload(WorkloadId),
    Idleness,
    /// Whose it is, such as `tenant research`.
    Budget(String),
    /// `None` for one of a project that the reader does not see.
    Reservation(Option<String>),
    Maintenance(String),
}

impl Purpose {
    /// A rule's decision names its project, tenant, reservation or booking as the preemptor.
    pub fn of(decision: &Decision, audience: Audience) -> Self {
        let by = &decision.preemptor;
        let cause = decision.victims.first().map(|victim| victim.cause);
        let cause = cause.filter(|_| decision.grounds == Grounds::Rule && decision.gpus == 0);
        match (cause, by.parts()) {
            (Some(Cause::Idle), Some((_, "project", _))) => Self::Idleness,
            (Some(Cause::Budget), Some((_, kind, name))) => Self::Budget(format!("{kind} {name}")),
            (Some(Cause::Reservation), Some((project, _, name))) => {
                Self::Reservation(audience.sees(project).then(|| name.into()))
            }
            (Some(Cause::Reservation), None) => {
                Self::Maintenance(by.as_str().trim_start_matches("maintenance/").into())
            }
            _ => Self::Workload(audience.workload(by)),
        }
    }

    /// Why the victims were not left to run for longer, unless the decision's grounds say that.
    pub const fn grounds(&self) -> Option<&'static str> {
        match self {
            Self::Workload(_) => None,
            Self::Idleness => {
                Some("its GPUs stayed below the project's threshold for the whole idle timer")
            }
            Self::Budget(_) => {
                Some("the month's GPU-hours are spent, and onBudgetSpent is Suspend")
            }
            Self::Reservation(_) => Some("the reserved room has to be free when the window opens"),
            Self::Maintenance(_) => Some("the booked nodes have to be empty when the window opens"),
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Workload(id) => id.fmt(f),
            Self::Idleness => f.write_str("idle GPUs"),
            Self::Budget(whose) => write!(f, "the spent budget of {whose}"),
            Self::Reservation(Some(name)) => write!(f, "reservation {name}"),
            Self::Reservation(None) => f.write_str("another project's reservation"),
            Self::Maintenance(name) => write!(f, "maintenance {name}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_rule_is_named_for_what_it_is() {
        let in_words = |by: &str, cause: &str| {
            let victim = json!({
                "workload": "a/job/x", "project": "a", "owner": "", "class": "low", "gpus": 1,
                "cause": cause, "predicted": 0, "overridden": [],
            });
            let decision = json!({
                "preemptor": by, "project": "", "class": "", "gpus": 0, "nodes": [], "waited": 0,
                "victims": [victim], "grounds": {"kind": "Rule"}, "alternatives": [], "respected": [], "exact": true,
            });
            let decision = serde_json::from_value(decision).unwrap();
            Purpose::of(&decision, Audience::Project("a")).to_string()
        };
        for (by, cause, words) in [
            ("a/project/a", "Idle", "idle GPUs"),
            ("a/job/waiter", "Idle", "a/job/waiter"),
            ("a/tenant/lab", "Budget", "the spent budget of tenant lab"),
            ("a/reservation/launch", "Reservation", "reservation launch"),
            (
                "b/reservation/launch",
                "Reservation",
                "another project's reservation",
            ),
            (
                "maintenance/firmware",
                "Reservation",
                "maintenance firmware",
            ),
        ] {
            assert_eq!(in_words(by, cause), words);
        }
    }
}

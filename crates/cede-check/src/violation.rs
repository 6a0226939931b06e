//! What the checker reports.

use std::fmt;

use cede_engine::WorkloadId;

macro_rules! rules {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Rule { $($(#[$doc])* $name,)* }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }
    };
}

rules! {
    /// Actions, standings and the list of changes tell one story.
    Consistent,
    /// A workload keeps its room until its pods are gone.
    Release,
    /// Only work that may run is given room.
    Eligible,
    Overbooked,
    /// Selectors, taints, GPU models and nodes to avoid.
    NodeRules,
    Topology,
    Affinity,
    Spread,
    GangWhole,
    Limit,
    /// Work that is not preemptible runs only inside its quota.
    NonPreemptible,
    HeldRoom,
    Starvation,
    /// Nobody is passed by later work that takes room which it could have used, and nobody borrows
    /// who has room inside a quota.
    Order,
    LeftWaiting,
    /// `preemptionPolicy: Never`, reclaimed waiters, and settings that stop nobody.
    MayPreempt,
    /// Who may be a victim of whom.
    Victim,
    Tiers,
    VictimNeeded,
    MakesRoom,
    Protection,
    Patience,
    /// A waiter past its max wait takes the victims that it may.
    MaxWait,
    Cost,
    OneInFlight,
    Saves,
    Checkpoint,
    /// Only what has been idle for its whole timer is stopped as idle, and it stays parked.
    Idle,
    Reservation,
    Budget,
    /// Work leaves a failed card or a lost node, and is withdrawn only for cause.
    Health,
    /// Deadlines are acted on, and the plan says when to look again.
    Next,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub rule: Rule,
    /// `None` where the plan as a whole is at fault.
    pub workload: Option<WorkloadId>,
    pub detail: String,
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.workload {
            Some(workload) => write!(f, "{:?}: {workload} {}", self.rule, self.detail),
            None => write!(f, "{:?}: the plan {}", self.rule, self.detail),
        }
    }
}

impl std::error::Error for Violation {}

#[derive(Clone, Debug, Default)]
pub struct Findings(Vec<Violation>);

impl Findings {
    pub fn add(&mut self, rule: Rule, workload: &WorkloadId, detail: impl Into<String>) {
        self.0.push(Violation {
            rule,
            workload: Some(workload.clone()),
            detail: detail.into(),
        });
    }

    pub fn add_for_plan(&mut self, rule: Rule, detail: String) {
        self.0.push(Violation {
            rule,
            workload: None,
            detail,
        });
    }

    /// Adds what `judge` finds of the first way to see a ruling, unless it finds nothing of another.
    pub fn unless_any_passes<T>(&mut self, ways: Vec<T>, judge: impl Fn(T, &mut Self)) {
        let mut first = None;
        for way in ways {
            let mut found = Self::default();
            judge(way, &mut found);
            if found.0.is_empty() {
                return;
            }
            first.get_or_insert(found.0);
        }
        self.0.extend(first.into_iter().flatten());
    }

    pub fn into_result(self) -> Result<(), Vec<Violation>> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(self.0)
        }
    }
}

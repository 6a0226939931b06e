//! What a driver observed. Each event states the whole of its subject, so repeating one changes nothing.

use super::{
    DisruptionBudget, Node, OutsidePod, Presence, PriorityClass, Project, Settings, Standing, Workload, WorkloadId,
};

/// Events may arrive in any order, except that one about a workload follows its [`Event::Workload`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Settings(Settings),
    Node(Node),
    NodeGone(String),
    Project(Project),
    /// It does not parse. Its last good form stays in force; with none, its work waits with this fault.
    ProjectBroken {
        name: String,
        fault: String,
    },
    /// Its running work is left alone and is no longer a victim.
    ProjectGone(String),
    Class(PriorityClass),
    ClassGone(String),
    Budget(DisruptionBudget),
    BudgetGone(String),
    Outside(OutsidePod),
    OutsideGone(String),
    /// New or edited. One that is deleted and created again under its name needs a `WorkloadGone` between.
    Workload(Workload),
    /// What was stored for it before a restart.
    Restore(WorkloadId, Standing),
    /// Bound pods of a workload that cede did not start make it running as it stands.
    Presence(WorkloadId, Presence),
    /// Its run cannot go on, for the reason given: stop it and place it again, away from `node`.
    Withdraw {
        workload: WorkloadId,
        node: Option<String>,
        why: String,
    },
    /// Finished or deleted. Its room is free at once, so pods that remain are reported as outside pods.
    WorkloadGone(WorkloadId),
}

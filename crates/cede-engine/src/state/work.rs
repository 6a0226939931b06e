//! One workload: what it asks for, where it stands, and what is seen of it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::amounts::Share;
use super::forms::Form;
use crate::classes::Class;
use crate::idle::Watch;
use crate::maintenance::Maintenance;
use crate::model::{
    Declarations, Dimension, Hold, HoldKind, PodState, Presence, Reason, Run, Standing, Time,
    Workload, WorkloadId,
};

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub spec: Workload,
    /// With its project's defaults filled in, and always a class and an owner. Its last checkpoint
    /// is only in `spec`.
    pub declared: Arc<Declarations>,
    /// `None` while no class has that name.
    pub class: Option<Class>,
    pub form: Arc<Form>,
    pub account: usize,
    pub standing: Standing,
    pub presence: Presence,
    /// The preemptor that has chosen its present run.
    pub target_of: Option<usize>,
    /// Its line, and since when that line takes it to have waited.
    pub line: Option<(usize, Time)>,
    pub withdrawal: Option<Box<Withdrawal>>,
    /// The maintenance whose nodes it may not be sent to just now.
    pub kept_off: Vec<Arc<Maintenance>>,
    pub watch: Option<Box<Watch>>,
    /// The reason that `new_reasons` last gave for it.
    pub told: Option<Arc<Reason>>,
}

/// A driver's word that a run cannot go on where it is.
#[derive(Clone, Debug)]
pub struct Withdrawal {
    pub nodes: Option<Vec<String>>,
    pub why: String,
    pub may_save: bool,
}

impl Work {
    pub const fn id(&self) -> &WorkloadId {
        &self.spec.id
    }

    pub const fn run(&self) -> Option<&Run> {
        self.standing.run.as_ref()
    }

    pub fn hold(&self, kind: HoldKind) -> Option<&Hold> {
        self.standing.hold.as_ref().filter(|hold| hold.kind == kind)
    }

    pub fn class_name(&self) -> &str {
        self.run()
            .map(|run| &run.class)
            .or(self.declared.class.as_ref())
            .map_or("", String::as_str)
    }

    pub fn priority(&self) -> i32 {
        self.run()
            .map(|run| run.priority)
            .or(self.class.map(|class| class.value))
            .unwrap_or_default()
    }

    pub fn preemptible(&self) -> bool {
        self.run()
            .map_or(self.declared.preemptible != Some(false), |run| {
                run.preemptible
            })
    }

    pub fn is_stateless(&self) -> bool {
        self.spec
            .replica_of
            .as_ref()
            .is_some_and(|service| service.stateless)
    }

    /// Stopping, or chosen to stop.
    pub fn is_going(&self) -> bool {
        self.run().is_some_and(|run| {
            run.stop.is_some() || run.leave.is_some() || self.target_of.is_some()
        })
    }

    /// Its running pods, of one set or of all.
    pub fn ready_pods(&self, set: Option<usize>) -> u32 {
        let running = self
            .presence
            .pods
            .iter()
            .filter(|pod| pod.state == PodState::Running);
        running
            .filter(|pod| set.is_none_or(|set| pod.set == set))
            .count() as u32
    }

    pub fn waiting_since(&self) -> Time {
        self.standing.waiting_since.unwrap_or(self.spec.submitted)
    }

    /// Whether it is kept off a node for the time being, by maintenance or by a start that failed.
    pub fn avoids(&self, node: &str) -> bool {
        self.failed_on(node) || self.maintenance_at(node).is_some()
    }

    pub fn avoids_any_node(&self) -> bool {
        self.standing.avoids.is_some() || !self.kept_off.is_empty()
    }

    /// Of the maintenance that keeps it off a node, that which starts first.
    pub fn maintenance_at(&self, node: &str) -> Option<&Maintenance> {
        self.kept_off
            .iter()
            .map(Arc::as_ref)
            .filter(|one| one.nodes.contains(node))
            .min_by_key(|one| one.spec.start)
    }

    fn failed_on(&self, node: &str) -> bool {
        let avoided = self.standing.avoids.as_ref();
        avoided.is_some_and(|avoided| {
            avoided.nodes.is_empty() || avoided.nodes.iter().any(|one| one == node)
        })
    }
}

/// The replicas of one service.
#[derive(Clone, Debug, Default)]
pub struct Replicas {
    pub members: BTreeSet<usize>,
    /// Those that run or hold room, and are staying.
    pub staying: u32,
    /// The most that have ever been staying at once.
    pub most: u32,
    /// Those that are staying and have a running pod.
    pub ready: u32,
    /// Those with a run, staying or not, and the part of them that should have gone by now.
    pub running: u32,
    pub stuck: u32,
}

impl Replicas {
    /// A service is one workload. This is what it adds to its project's staying, going and stuck
    /// ones.
    pub fn workloads(&self) -> [Share; 3] {
        let goes = |replicas: u32| self.staying == 0 && replicas > 0;
        [self.staying > 0, goes(self.running), goes(self.stuck)]
            .map(|one| Share::only(Dimension::Workloads, one.into()))
    }
}

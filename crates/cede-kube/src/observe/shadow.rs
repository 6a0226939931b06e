//! The workloads of the shadow: real arrivals and endings, with pods wherever the engine has put
//! them.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::keys;
use cede_engine::{
    Engine, Event, Fact, Fate, Pod, PodState, Presence, Standing, Workload, WorkloadId,
};

use crate::translate::{Aftermath, Changes, Cluster, Control, Unit};

/// What the engine has been told of one workload.
struct Told {
    workload: Workload,
    presence: Presence,
    aftermath: Aftermath,
    /// Tells it from a later workload, or a later pod of a replica, with the same id.
    identity: (String, Option<(u32, u32)>),
}

#[derive(Default)]
pub(super) struct Shadow {
    told: BTreeMap<WorkloadId, Told>,
    /// The Projects that the engine knew at the last look. The work of any other is adopted as it
    /// runs.
    projects: BTreeSet<String>,
    /// Arrivals that are kept from the engine until their owner is seen.
    deferred: BTreeSet<WorkloadId>,
    /// Workloads whose pods the next plan may move without changing their standing.
    unsettled: BTreeSet<WorkloadId>,
    /// For the engine to hear before the events that were returned last.
    pub facts: Vec<Fact>,
}

impl Shadow {
    /// Turns what has changed in the real cluster into the engine's events.
    pub fn mirror(
        &mut self,
        changes: Changes,
        cluster: &Cluster,
        lacks_owner: impl Fn(&Unit) -> bool,
    ) -> Vec<Event> {
        let mut events = changes.events;
        let mut ids = std::mem::take(&mut self.deferred);
        ids.extend(changes.units.into_keys());
        for id in ids {
            let Some(unit) = cluster.unit(&id) else {
                if self.told.remove(&id).is_some() {
                    events.push(Event::WorkloadGone(id));
                }
                continue;
            };
            if let Some(at) = unit.ended {
                if self.told.remove(&id).is_some() {
                    events.push(Event::Finished(id, at));
                }
            } else if !self.told.contains_key(&id) && lacks_owner(unit) {
                self.deferred.insert(id);
            } else {
                self.tell(unit, cluster.aftermath(&id), &mut events);
            }
        }
        if !self
            .projects
            .iter()
            .eq(cluster.configuration.projects.keys())
        {
            self.projects = cluster.configuration.projects.keys().cloned().collect();
        }
        events.extend(changes.later.into_iter().filter_map(of_real_pods));
        events
    }

    fn tell(&mut self, unit: &Unit, aftermath: Aftermath, events: &mut Vec<Event>) {
        let mut workload = unit.workload.clone();
        workload.suspended_by_owner |= is_paused(unit);
        let (id, identity) = (workload.id.clone(), (unit.identity.clone(), unit.replica));
        let told = self.told.get(&id);
        let is_new = told.is_none_or(|told| told.identity != identity);
        let known = told.filter(|_| !is_new).map(|told| told.aftermath);
        self.facts
            .extend(aftermath.news(known.unwrap_or_default(), &id));
        match self.told.get_mut(&id) {
            Some(told) if !is_new => {
                told.aftermath = aftermath;
                if told.workload != workload {
                    told.workload = workload.clone();
                    events.push(Event::Workload(workload));
                    self.unsettled.insert(id);
                }
                return;
            }
            Some(_) => events.push(Event::WorkloadGone(id.clone())),
            None => {}
        }
        // A later arrival waits for the engine, wherever the real scheduler has put it by now.
        let mut presence = Presence::default();
        if !self.projects.contains(&workload.project) {
            presence.pods.clone_from(&unit.presence.pods);
        }
        events.extend([
            Event::Workload(workload.clone()),
            Event::Presence(id.clone(), presence.clone()),
        ]);
        self.unsettled.insert(id.clone());
        self.told.insert(
            id,
            Told {
                workload,
                presence,
                aftermath,
                identity,
            },
        );
    }

    /// Plays out a plan: what was started runs, and what was stopped is gone. Returns the events
    /// that say so.
    pub fn follow(&mut self, engine: &Engine, changed: &[WorkloadId]) -> Vec<Event> {
        let mut ids = std::mem::take(&mut self.unsettled);
        ids.extend(changed.iter().cloned());
        let mut events = Vec::new();
        for id in ids {
            let (Some(told), Some(standing)) = (self.told.get_mut(&id), engine.standing(&id))
            else {
                continue;
            };
            let presence = presence_of(&told.workload, standing);
            if presence != told.presence {
                // It is taken to save on SIGTERM as it says that it would.
                if presence.pods.is_empty() && told.aftermath.keeps.is_some() {
                    let (workload, fate) = (id.clone(), Fate::SavedOnSigterm);
                    self.facts.push(Fact::Stopped { workload, fate });
                }
                told.presence = presence.clone();
                events.push(Event::Presence(id, presence));
            }
        }
        events
    }

    /// The nodes where the shadow runs a workload.
    pub fn nodes_of(&self, id: &WorkloadId) -> BTreeSet<&String> {
        self.told
            .get(id)
            .iter()
            .flat_map(|told| &told.presence.pods)
            .map(|pod| &pod.node)
            .collect()
    }
}

/// A running pod in each slot, up to the number that the workload still runs.
fn presence_of(workload: &Workload, standing: &Standing) -> Presence {
    let mut presence = Presence::default();
    let Some(run) = &standing.run else {
        return presence;
    };
    let mut left: Vec<u32> = workload.pod_sets.iter().map(|set| set.count).collect();
    for slot in standing.slots() {
        let Some(left) = left.get_mut(slot.set) else {
            continue;
        };
        let pods = slot.pods.min(*left);
        *left -= pods;
        let pod = Pod {
            set: slot.set,
            node: slot.node.clone(),
            state: PodState::Running,
            since: run.admitted,
        };
        presence
            .pods
            .extend(std::iter::repeat_n(pod, pods as usize));
    }
    presence
}

/// Whether it is suspended, and neither cede nor Kueue is the one who would resume it.
fn is_paused(unit: &Unit) -> bool {
    // Kaiwo makes every Job for Kueue.
    let is_kaiwos = unit.owner != unit.root;
    let is_queued =
        unit.stamped || is_kaiwos || unit.workload.labels.contains_key(keys::KUEUE_QUEUE);
    matches!(
        unit.control,
        Control::Suspend {
            suspended: true,
            ..
        }
    ) && !is_queued
}

/// What an event about real pods comes to in the shadow, where the pods of a project's workloads
/// may be elsewhere.
fn of_real_pods(event: Event) -> Option<Event> {
    match event {
        Event::Withdraw { .. } | Event::Drain { .. } => None,
        // The last pods of a workload that has ended would take room on nodes where the shadow may
        // never have run it.
        Event::Outside(pod) if pod.project.is_some() && pod.gone_by.is_some() => {
            Some(Event::OutsideGone(pod.key))
        }
        event => Some(event),
    }
}

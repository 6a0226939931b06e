//! The cluster's workloads, and the indexes by which rules find them.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Target, WorkloadId};

use super::Cluster;
use crate::accounts::Account;
use crate::tracked::Tracked;

impl Cluster {
    pub fn update(&mut self, id: &WorkloadId, change: impl FnOnce(&mut Tracked)) {
        if let Some(mut work) = self.remove(id) {
            change(&mut work);
            self.insert(work);
        }
    }

    pub(super) fn update_all(
        &mut self,
        which: impl Fn(&Tracked) -> bool,
        change: impl Fn(&mut Tracked),
    ) {
        let ids: Vec<_> = self
            .work
            .values()
            .filter(|work| !work.is_arrival && which(work))
            .map(|work| work.id().clone())
            .collect();
        for id in ids {
            self.update(&id, &change);
        }
    }

    pub(super) fn insert(&mut self, mut work: Tracked) {
        if let Some(arrival) = work.arrival() {
            self.insert(arrival);
        }
        work.refresh(self);
        let id = work.id().clone();
        for slot in work.occupied.iter().chain(work.held()) {
            self.on_node
                .entry(slot.node.clone())
                .or_default()
                .insert(id.clone());
            self.touched_nodes.insert(slot.node.clone());
        }
        if !work.occupied.is_empty() || !work.held().is_empty() {
            self.in_project
                .entry(work.spec.project.clone())
                .or_default()
                .insert(id.clone());
        }
        if let Some(run) = work.run() {
            let alike = self.at_priority.entry(run.priority).or_default();
            alike.insert(id.clone());
        }
        let leaving = work.run().is_some_and(|run| {
            run.save.is_some()
                || run.stop.is_some()
                || run.leave.is_some()
                || work.spec.suspended_by_owner
        });
        if leaving || work.standing.hold.is_some() || work.standing.preemption.is_some() {
            self.in_flux.insert(id.clone());
        }
        for target in work.targets() {
            let preemptors = self.named_by.entry(target.workload.clone()).or_default();
            preemptors.insert(id.clone());
        }
        if work.is_in_line() {
            self.lines
                .entry(work.likeness(self.counts_users))
                .or_default()
                .insert(work.seniority());
        }
        self.work.insert(id, work);
    }

    pub(super) fn remove(&mut self, id: &WorkloadId) -> Option<Tracked> {
        let work = self.work.remove(id)?;
        if work.destination().is_some() {
            self.remove(&work.arrival_id());
        }
        for slot in work.occupied.iter().chain(work.held()) {
            remove_from(&mut self.on_node, &slot.node, id);
            self.touched_nodes.insert(slot.node.clone());
        }
        remove_from(&mut self.in_project, &work.spec.project, id);
        if let Some(run) = work.run() {
            remove_from(&mut self.at_priority, &run.priority, id);
        }
        self.in_flux.remove(id);
        for target in work.targets() {
            remove_from(&mut self.named_by, &target.workload, id);
        }
        if work.is_in_line() {
            remove_from(
                &mut self.lines,
                &work.likeness(self.counts_users),
                &work.seniority(),
            );
        }
        Some(work)
    }

    pub fn on_node(&self, node: &str) -> impl Iterator<Item = &Tracked> {
        self.on_node
            .get(node)
            .into_iter()
            .flatten()
            .map(|id| &self.work[id])
    }

    pub fn in_project(&self, project: &str) -> impl Iterator<Item = &Tracked> {
        self.in_project
            .get(project)
            .into_iter()
            .flatten()
            .map(|id| &self.work[id])
    }

    pub fn beneath(&self, account: &Account) -> impl Iterator<Item = &Tracked> {
        let projects = account.projects.iter();
        projects.flat_map(|project| self.in_project(project))
    }

    /// The workloads that occupy or hold room.
    pub fn placed(&self) -> impl Iterator<Item = &Tracked> {
        self.in_project.values().flatten().map(|id| &self.work[id])
    }

    pub fn runs_below(&self, priority: i32) -> bool {
        self.at_priority.range(..priority).next().is_some()
    }

    pub fn in_flux(&self) -> impl Iterator<Item = &Tracked> {
        self.in_flux.iter().map(|id| &self.work[id])
    }

    /// The first submitted of each group of like waiters.
    pub fn waiters(&self) -> impl Iterator<Item = &Tracked> {
        let heads = self.lines.values().filter_map(BTreeSet::first);
        heads.map(|(.., id)| &self.work[id])
    }

    /// The preemptor that has chosen the workload's present run, and its note of the choice.
    pub fn chosen_by(&self, victim: &Tracked) -> Option<(&Tracked, &Target)> {
        self.named_by.get(victim.id())?.iter().find_map(|id| {
            let (preemptor, admitted) = (&self.work[id], victim.run()?.admitted);
            let mut targets = preemptor.targets().iter();
            let target = targets.find(|target| target.workload == *victim.id())?;
            if target.admitted != admitted || victim.was_stopped_for(preemptor) {
                return None;
            }
            Some((preemptor, target))
        })
    }
}

fn remove_from<K: Ord, V: Ord>(index: &mut BTreeMap<K, BTreeSet<V>>, key: &K, value: &V) {
    if let Some(values) = index.get_mut(key)
        && values.remove(value)
        && values.is_empty()
    {
        index.remove(key);
    }
}

//! Which pods and replicas of a service bear on each other, so that a change to one pod groups only
//! those again.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::WorkloadId;

use super::{Grouping, Memory};
use crate::translate::meta::Key;
use crate::translate::operators::leader_worker::place_of;
use crate::translate::owners::Role;

/// Some of one root's pods and replicas.
#[derive(Default)]
pub(in crate::translate) struct Portion {
    /// By name. A pod may be gone, or have another root by now.
    pub pods: BTreeSet<String>,
    pub replicas: BTreeSet<u32>,
}

/// The replica that each pod of a service is, or would be if it were a member.
#[derive(Default)]
pub(super) struct Roster {
    numbers: BTreeMap<String, u32>,
    pods: BTreeSet<(u32, String)>,
    /// The numbers of the replicas whose pods are staying.
    taken: BTreeSet<u32>,
    /// Every number below `unused_from` is either taken or in `gaps`.
    gaps: BTreeSet<u32>,
    unused_from: u32,
}

impl Roster {
    pub fn number_of(&self, pod: &str) -> Option<u32> {
        self.numbers.get(pod).copied()
    }

    fn pods_of(&self, number: u32) -> impl Iterator<Item = &String> {
        let from_first = self.pods.range((number, String::new())..);
        from_first
            .take_while(move |(other, _)| *other == number)
            .map(|(_, pod)| pod)
    }

    /// The numbers that are not taken, lowest first.
    fn vacancies(&self) -> impl Iterator<Item = u32> {
        let unused = (self.unused_from..u32::MAX).filter(|number| !self.taken.contains(number));
        self.gaps.iter().copied().chain(unused)
    }

    /// Forgets a portion, or with `None` everything.
    pub fn forget(&mut self, portion: Option<&Portion>) {
        let Some(portion) = portion else {
            *self = Self::default();
            return;
        };
        for pod in &portion.pods {
            if let Some((pod, number)) = self.numbers.remove_entry(pod) {
                self.pods.remove(&(number, pod));
            }
        }
        for number in &portion.replicas {
            if self.taken.remove(number) && *number < self.unused_from {
                self.gaps.insert(*number);
            }
        }
    }

    pub fn add(&mut self, pod: &str, number: u32) {
        self.numbers.insert(pod.into(), number);
        self.pods.insert((number, pod.into()));
    }

    pub fn take(&mut self, number: u32) {
        self.taken.insert(number);
        self.gaps.remove(&number);
        while self.taken.contains(&self.unused_from) {
            self.unused_from += 1;
        }
    }
}

impl Grouping<'_> {
    /// What has changed of a service, with all that it bears on, and the ids of those replicas.
    /// `None` unless the root was last grouped as a service.
    pub fn widen(
        &self,
        root: &Key,
        changed: &Portion,
        memory: &Memory,
    ) -> Option<(Portion, Vec<WorkloadId>)> {
        let (service, roster) = (memory.service.as_ref()?, &memory.roster);
        let is_numbered_by_labels = self.objects.owners.get(root)?.role != Role::Service;
        let mut vacancies = roster.vacancies();
        let mut portion = Portion::default();
        let mut pods = Vec::from_iter(&changed.pods);
        let mut replicas = Vec::from_iter(changed.replicas.iter().copied());
        loop {
            for number in replicas.drain(..) {
                if portion.replicas.insert(number) {
                    pods.extend(roster.pods_of(number));
                }
            }
            let Some(name) = pods.pop() else { break };
            if !portion.pods.insert(name.clone()) {
                continue;
            }
            replicas.extend(roster.number_of(name));
            let Some(pod) = self.objects.pod_of(root, name) else {
                continue;
            };
            if is_numbered_by_labels {
                replicas.extend(place_of(pod.meta()).map(|(number, _)| number));
                continue;
            }
            replicas.extend(memory.number_of(pod));
            let remembered = memory.remembered_number(pod);
            if !pod.leaving() && remembered.is_none_or(|number| !roster.taken.contains(&number)) {
                replicas.extend(vacancies.next());
            }
        }
        let ids = portion
            .replicas
            .iter()
            .map(|number| service.replica(*number));
        let ids = ids.collect();
        Some((portion, ids))
    }
}

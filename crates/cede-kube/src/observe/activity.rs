//! Carries the readings of a workload's real cards over to wherever the shadow runs it.

use std::collections::BTreeMap;

use cede_engine::{Activity, Engine, Event, Time, WorkloadId, gpus_in};

use super::shadow::Shadow;
use crate::translate::{Cluster, Unit};

#[derive(Default)]
pub(super) struct Readings {
    /// The latest sample of each workload on each real node.
    latest: BTreeMap<WorkloadId, BTreeMap<String, Activity>>,
    /// Workloads that the shadow has parked, with the activity at which they count as busy.
    parked: BTreeMap<WorkloadId, u8>,
}

impl Readings {
    /// The engine's events for one sample of real cards.
    pub fn carry_over(
        &mut self,
        sample: Activity,
        cluster: &Cluster,
        shadow: &Shadow,
        now: Time,
    ) -> Vec<Event> {
        let id = sample.workload.clone();
        let Some(unit) = cluster.unit(&id) else {
            return Vec::new();
        };
        // Nobody can resume a workload in the shadow. Real work on its cards shows that its owner
        // would have.
        if self
            .parked
            .get(&id)
            .is_some_and(|threshold| sample.busiest >= *threshold)
        {
            return vec![Event::Resume(id)];
        }
        let samples = self.latest.entry(id.clone()).or_default();
        let held = real_gpus(unit);
        samples.insert(sample.node.clone(), sample);
        samples.retain(|node, _| held.contains_key(node));

        // The workload is as busy as its busiest card, and unknown unless every card has been read.
        let is_read = |(node, gpus): (&&String, &u64)| {
            samples
                .get(*node)
                .is_some_and(|sample| u64::from(sample.cards) >= *gpus && now <= sample.fresh_until)
        };
        let cards = if !held.is_empty() && held.iter().all(is_read) {
            u32::MAX
        } else {
            0
        };
        let busiest = samples
            .values()
            .map(|sample| sample.busiest)
            .max()
            .unwrap_or(0);
        let fresh_until = samples
            .values()
            .map(|sample| sample.fresh_until)
            .min()
            .unwrap_or(now);
        let on = |node: &String| Activity {
            workload: id.clone(),
            node: node.clone(),
            cards,
            busiest,
            fresh_until,
        };
        shadow
            .nodes_of(&id)
            .into_iter()
            .map(on)
            .map(Event::Activity)
            .collect()
    }

    /// Notes which of the `changed` workloads are parked.
    pub fn follow(&mut self, engine: &Engine, changed: &[WorkloadId]) {
        for id in changed {
            let is_parked = engine.standing(id).is_some_and(|standing| standing.parked);
            let rule = engine
                .workload(id)
                .and_then(|workload| engine.project(&workload.project)?.idle.as_ref());
            match rule {
                Some(rule) if is_parked => self.parked.insert(id.clone(), rule.threshold),
                _ => self.parked.remove(id),
            };
        }
    }

    pub fn forget(&mut self, id: &WorkloadId) {
        self.latest.remove(id);
        self.parked.remove(id);
    }
}

/// How many GPUs its real pods hold, by node.
fn real_gpus(unit: &Unit) -> BTreeMap<&String, u64> {
    let mut held = BTreeMap::<_, u64>::new();
    for pod in &unit.presence.pods {
        let gpus = unit
            .workload
            .pod_sets
            .get(pod.set)
            .map_or(0, |set| gpus_in(&set.shape.requests));
        if gpus > 0 {
            let sum = held.entry(&pod.node).or_default();
            *sum = sum.saturating_add(gpus);
        }
    }
    held
}

//! Which waiters ask for nodes, and by which objects.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::AutoscalerSpec;
use cede_engine::{Engine, Time, WorkloadId};
use serde_json::Value;

use super::placeholder::{Part, Placeholders};
use crate::translate::{Cluster, Key};

/// How many of a project's waiters ask at once. Those behind them ask once these have started.
const MOST_WAITERS: usize = 100;
/// How many pods one project's placeholders may stand for. It is each project's own, so none can
/// crowd out another.
const MOST_PLACEHOLDERS: u64 = 1000;

/// What one waiter would ask for.
struct Ask {
    counts: Vec<u32>,
    models: Vec<String>,
    placeholders: Option<Placeholders>,
    /// Empty unless it does ask.
    keys: Vec<Key>,
}

#[derive(Default)]
pub(super) struct Asks {
    /// The workloads that may have been edited since the last update.
    pub edited: BTreeSet<WorkloadId>,
    by_workload: BTreeMap<WorkloadId, Ask>,
    parts: BTreeMap<Key, (WorkloadId, Part)>,
    /// The GPU models that there were nodes of.
    products: Vec<(&'static str, String)>,
}

impl Asks {
    /// Adds to `changed` the objects that are newly wanted, or are no longer.
    pub fn update(
        &mut self,
        (engine, cluster, now): (&Engine, &Cluster, Time),
        settings: &AutoscalerSpec,
        namespace: &str,
        changed: &mut BTreeSet<Key>,
    ) {
        let mut edited = std::mem::take(&mut self.edited);
        if !self.products.iter().eq(cluster.products.keys()) {
            self.products = cluster.products.keys().cloned().collect();
            edited.extend(self.by_workload.keys().cloned());
        }
        let by_request = settings.provisioning_requests == Some(true);
        let mut earlier = std::mem::take(&mut self.by_workload);
        let mut pods_by_project: BTreeMap<&str, u64> = BTreeMap::new();
        for id in engine.waiting_for_room(MOST_WAITERS, now) {
            let Some((workload, (counts, models))) =
                engine.workload(&id).zip(engine.needs_to_start(&id))
            else {
                continue;
            };
            let mut known = earlier.remove(&id);
            let is_stale = |ask: &mut Ask| {
                edited.contains(&id) || ask.counts != counts || ask.models != models
            };
            if let Some(mut stale) = known.take_if(is_stale) {
                self.withdraw(&mut stale, changed);
            }
            let mut ask = known.unwrap_or_else(|| Ask {
                counts,
                models: models.into(),
                placeholders: Placeholders::new(
                    workload,
                    models,
                    cluster,
                    namespace,
                    settings.image(),
                ),
                keys: Vec::new(),
            });
            // A gang asks whole or not at all.
            let of_project = pods_by_project.entry(&workload.project).or_default();
            let with_these = *of_project + ask.counts.iter().copied().map(u64::from).sum::<u64>();
            match &ask.placeholders {
                Some(placeholders) if by_request || with_these <= MOST_PLACEHOLDERS => {
                    *of_project = with_these;
                    if ask.keys.is_empty() {
                        for (key, part) in placeholders.parts(&ask.counts, by_request) {
                            self.parts.insert(key.clone(), (id.clone(), part));
                            changed.insert(key.clone());
                            ask.keys.push(key);
                        }
                    }
                }
                _ => self.withdraw(&mut ask, changed),
            }
            self.by_workload.insert(id, ask);
        }
        for ask in earlier.values_mut() {
            self.withdraw(ask, changed);
        }
    }

    fn withdraw(&mut self, ask: &mut Ask, changed: &mut BTreeSet<Key>) {
        for key in ask.keys.drain(..) {
            self.parts.remove(&key);
            changed.insert(key);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// `None` for an object by which nobody asks.
    pub fn part(&self, key: &Key) -> Option<&(WorkloadId, Part)> {
        self.parts.get(key)
    }

    /// All that is created when an object is missing.
    pub fn objects(&self, key: &Key) -> Option<Vec<Value>> {
        let (id, part) = self.part(key)?;
        let ask = self.by_workload.get(id)?;
        let placeholders = ask.placeholders.as_ref()?;
        match *part {
            Part::Pod { set, number } => Some(vec![placeholders.pod(set, number)]),
            Part::Template => None,
            Part::Request => Some(placeholders.provisioning_request(&ask.counts)),
        }
    }
}

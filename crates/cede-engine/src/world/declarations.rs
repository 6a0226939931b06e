//! What workloads declare, with their projects' defaults filled in. Those that declare the same
//! share one copy.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::model::{Declarations, Submission, Workload};

#[derive(Clone, Debug, Default)]
pub struct Declared {
    known: BTreeSet<Arc<Declarations>>,
    /// The size of `known` at which those that nobody uses are next dropped.
    purge_at: usize,
}

impl Declared {
    /// With `default_class` where neither it nor its project names one.
    pub fn of(
        &mut self,
        spec: &Workload,
        submission: &Submission,
        default_class: &str,
    ) -> Arc<Declarations> {
        let declared = filled_in(spec, submission, default_class);
        if let Some(known) = self.known.get(&declared) {
            return known.clone();
        }
        if self.known.len() >= self.purge_at {
            self.known.retain(|known| Arc::strong_count(known) > 1);
            self.purge_at = 2 * self.known.len() + 64;
        }
        let declared = Arc::new(declared);
        self.known.insert(declared.clone());
        declared
    }
}

fn filled_in(spec: &Workload, submission: &Submission, default_class: &str) -> Declarations {
    let (own, defaults) = (spec.declared.clone(), &submission.defaults);
    let owners = [&own.owner, &defaults.owner, &spec.submitter];
    let owner = owners.into_iter().find(|owner| !owner.is_empty());
    let class = own.class.or(defaults.class.clone()).or(own.pod_class);
    Declarations {
        owner: owner.cloned().unwrap_or_default(),
        class: class.or_else(|| Some(default_class.into())),
        pod_class: None,
        preemptible: own.preemptible.or(defaults.preemptible),
        min_members: own.min_members.or(defaults.min_members),
        gpu_models: if own.gpu_models.is_empty() {
            defaults.gpu_models.clone()
        } else {
            own.gpu_models
        },
        topology: own.topology.or_else(|| defaults.topology.clone()),
        last_checkpoint: None,
        checkpoint_interval: own.checkpoint_interval.or(defaults.checkpoint_interval),
        checkpoint_time: own.checkpoint_time.or(defaults.checkpoint_time),
        restore_time: own.restore_time.or(defaults.restore_time),
        expected_runtime: own.expected_runtime.or(defaults.expected_runtime),
    }
}

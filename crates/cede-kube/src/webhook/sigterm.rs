//! Gives a new pod the termination grace that its workload needs to save on SIGTERM. A controller
//! deletes a pod with the grace in its spec, and that cannot be changed later.

use cede_api::{Declared, Layer};
use cede_engine::Labels;
use cede_runtime::grace_to_save;
use serde_json::{Value, json};

use super::Judge;
use crate::translate::Link;

impl Judge {
    /// `owners` are the annotations of the pod's, the top-most first. A longer grace that the pod's
    /// author wrote stays.
    pub(super) fn give_grace_to_save(&self, pod: &mut Value, owners: &[Labels]) {
        let own = Link::of(pod).map(|link| link.annotations);
        let layer = |annotations| Layer {
            labels: None,
            annotations: Some(annotations),
        };
        let layers: Vec<_> = owners.iter().chain(&own).map(layer).collect();
        let Some(takes) = Declared::saves_on_sigterm(&layers) else {
            return;
        };
        let needed = grace_to_save(takes, &self.rules().settings);
        let seconds = needed.0.saturating_add(999) / 1000;
        let grace = &mut pod["spec"]["terminationGracePeriodSeconds"];
        *grace = json!(grace.as_i64().max(Some(seconds)));
    }
}

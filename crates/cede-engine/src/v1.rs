//! Released types and methods that have a successor. They only convert.

#![allow(
    clippy::disallowed_types,
    reason = "the derived schema of a tuple or a flattened field names floats"
)]

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::engine::Engine;
use crate::model::*;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub gpus_per_pod: u64,
    pub total: Figures,
    /// Nodes that name no model are under `unknown`.
    pub by_model: BTreeMap<String, Figures>,
    /// See [`CapacityV2::by_project`].
    pub by_project: BTreeMap<String, Figures>,
    /// Every node with GPUs, by name.
    pub nodes: Vec<NodeView>,
}

impl From<CapacityV2> for Capacity {
    fn from(new: CapacityV2) -> Self {
        let rounded = |all: BTreeMap<String, FiguresV2>| {
            let all = all.into_iter();
            all.map(|(name, figures)| (name, figures.rounded)).collect()
        };
        Self {
            gpus_per_pod: new.gpus_per_pod,
            total: new.total.rounded,
            by_model: rounded(new.by_model),
            by_project: rounded(new.by_project),
            nodes: new.nodes.into_iter().map(|node| node.rounded).collect(),
        }
    }
}

/// See [`ExplanationV2`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Explanation {
    #[serde(flatten)]
    pub view: WorkloadView,
    pub reasons: Vec<Reason>,
    pub facts: Vec<(String, String)>,
    pub place_in_line: Option<usize>,
    pub expected: Option<Time>,
}

impl From<ExplanationV2> for Explanation {
    fn from(new: ExplanationV2) -> Self {
        Self {
            view: new.view.rounded,
            reasons: new.reasons.into_iter().map(|one| one.reason).collect(),
            facts: new.facts,
            place_in_line: new.place_in_line,
            expected: new.expected,
        }
    }
}

impl Engine {
    /// See [`Self::reason_v2`].
    pub fn reason(&self, id: &WorkloadId, now: Time) -> Option<Reason> {
        Some(self.reason_v2(id, now)?.reason)
    }

    /// See [`Self::last_reason_v2`].
    pub fn last_reason(&self, id: &WorkloadId) -> Option<&Reason> {
        Some(&self.last_reason_v2(id)?.reason)
    }

    /// See [`Self::explain_v2`].
    pub fn explain(&self, id: &WorkloadId, now: Time) -> Option<Explanation> {
        self.explain_v2(id, now).map(Explanation::from)
    }

    /// See [`Self::view_v2`].
    pub fn view(&self, id: &WorkloadId, now: Time) -> Option<WorkloadView> {
        Some(self.view_v2(id, now)?.rounded)
    }

    /// See [`Self::views_v2`].
    pub fn views(&self, now: Time) -> Vec<WorkloadView> {
        let views = self.views_v2(now).into_iter();
        views.map(|view| view.rounded).collect()
    }

    /// See [`Self::accounts`].
    pub fn projects(&self, now: Time) -> Vec<ProjectView> {
        let views = self.accounts(AccountKind::Project, now).into_iter();
        views.map(|view| view.rounded).collect()
    }

    /// See [`Self::closed_gpus_v2`].
    pub fn closed_gpus(&self, now: Time) -> BTreeMap<Closure, u64> {
        let closed = self.closed_gpus_v2(now).into_iter();
        closed.map(|(why, gpus)| (why, gpus.rounded_up())).collect()
    }

    /// See [`Self::capacity_v2`].
    pub fn capacity(&self, now: Time, gpus_per_pod: u64) -> Capacity {
        self.capacity_v2(now, gpus_per_pod).into()
    }
}

//! PodDisruptionBudgets.

use cede_api::{FieldError, LabelSelector};
use cede_engine::{DisruptionBudget, Labels};
use serde_json::Value;

use super::meta::{Key, Scalar, field};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Budget {
    /// A budget without one covers no pod.
    pub selector: Option<LabelSelector>,
    min_available: Option<Share>,
    max_unavailable: Option<Share>,
    /// What Kubernetes' own controller has worked out, once it has.
    desired_healthy: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Share {
    Pods(u32),
    Percent(u32),
}

impl Share {
    fn read(budget: &Value, path: &str) -> Result<Option<Self>, FieldError> {
        let Some(Scalar(written)) = field(budget, path)? else {
            return Ok(None);
        };
        let share = match written.strip_suffix('%') {
            Some(percent) => percent
                .parse()
                .ok()
                .filter(|percent| *percent <= 100)
                .map(Self::Percent),
            None => written.parse().ok().map(Self::Pods),
        };
        share.map(Some).ok_or_else(|| {
            FieldError::new(
                path,
                "write a number of pods or a percentage, like 2 or 50%",
            )
        })
    }

    /// Kubernetes rounds both fields up.
    fn of(self, pods: u32) -> u32 {
        match self {
            Self::Pods(count) => count,
            Self::Percent(percent) => pods.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl Budget {
    pub fn read(budget: &Value) -> Result<Self, FieldError> {
        // A budget is created with a status of zeros, which says nothing yet.
        let desired: Option<u32> = field(budget, "status.desiredHealthy")?;
        let counted = budget["status"]["expectedPods"]
            .as_u64()
            .is_some_and(|pods| pods > 0);
        Ok(Self {
            selector: field(budget, "spec.selector")?,
            min_available: Share::read(budget, "spec.minAvailable")?,
            max_unavailable: Share::read(budget, "spec.maxUnavailable")?,
            desired_healthy: desired.filter(|desired| counted || *desired > 0),
        })
    }

    pub fn covers(&self, labels: &Labels) -> bool {
        self.selector
            .as_ref()
            .is_some_and(|selector| selector.selects(labels))
    }

    /// `expected` is how many pods it covers.
    pub fn resolve(&self, key: &Key, expected: u32, healthy_outside: u32) -> DisruptionBudget {
        let by_spec = match (self.min_available, self.max_unavailable) {
            (Some(least), _) => least.of(expected),
            (None, Some(most)) => expected.saturating_sub(most.of(expected)),
            (None, None) => 0,
        };
        DisruptionBudget {
            name: budget_name(key),
            must_stay: self.desired_healthy.unwrap_or(by_spec),
            healthy_outside,
        }
    }
}

pub(super) fn budget_name(key: &Key) -> String {
    format!("{}/{}", key.namespace, key.name)
}

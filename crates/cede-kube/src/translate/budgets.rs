//! PodDisruptionBudgets.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::{FieldError, LabelSelector};
use cede_engine::{DisruptionBudget, Labels};
use serde_json::Value;

use super::groups::Groups;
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

    /// Each label that all of its pods have, or if it names none, its whole namespace.
    fn required_labels(&self, key: &Key) -> Vec<Label> {
        let labels = self
            .selector
            .iter()
            .flat_map(|selector| &selector.match_labels);
        let mut required: Vec<_> = labels
            .map(|(name, value)| (key.namespace.clone(), Some((name.clone(), value.0.clone()))))
            .collect();
        if required.is_empty() {
            required.push((key.namespace.clone(), None));
        }
        required
    }

    fn covers(&self, labels: &Labels) -> bool {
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

/// A namespace, and a label with its value. Without a label it stands for all the namespace's pods.
type Label = (String, Option<(String, String)>);

/// Every budget, indexed so that a pod is tried only against those that ask for one of its labels.
#[derive(Default)]
pub(super) struct Budgets {
    by_key: BTreeMap<Key, Budget>,
    by_label: Groups<Label, Key>,
}

impl Budgets {
    pub fn get(&self, key: &Key) -> Option<&Budget> {
        self.by_key.get(key)
    }

    pub fn is_empty(&self) -> bool {
        self.by_key.is_empty()
    }

    /// Sets or removes a budget, and returns what it was.
    pub fn set(&mut self, key: &Key, budget: Option<Budget>) -> Option<Budget> {
        let before = self.by_key.remove(key);
        for label in before.iter().flat_map(|before| before.required_labels(key)) {
            self.by_label.remove(&label, key);
        }
        if let Some(budget) = budget {
            let users = |label: &Label| self.by_label.count(label);
            if let Some(rarest) = budget.required_labels(key).into_iter().min_by_key(users) {
                self.by_label.insert(rarest, key.clone());
            }
            self.by_key.insert(key.clone(), budget);
        }
        before
    }

    /// The budgets that cover a pod with these labels.
    pub fn covering(&self, namespace: &str, labels: &Labels) -> BTreeSet<&Key> {
        if self.is_empty() {
            return BTreeSet::new();
        }
        let pairs = labels
            .iter()
            .map(|(name, value)| Some((name.clone(), value.clone())));
        pairs
            .chain([None])
            .flat_map(|label| self.by_label.get(&(namespace.into(), label)))
            .filter(|key| self.by_key[*key].covers(labels))
            .collect()
    }
}

pub(super) fn budget_name(key: &Key) -> String {
    format!("{}/{}", key.namespace, key.name)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_is_covered_by_the_budgets_whose_present_selectors_pick_it() {
        let mut budgets = Budgets::default();
        let mut set = |namespace: &str, name: &str, selector: Value| {
            let budget = Budget::read(&json!({"spec": {"selector": selector}})).unwrap();
            budgets.set(
                &Key::new("policy", "PodDisruptionBudget", namespace, name),
                Some(budget),
            );
        };
        set("a", "all", json!({}));
        set("a", "none", Value::Null);
        set("b", "elsewhere", json!({}));
        set(
            "a",
            "both",
            json!({"matchLabels": {"app": "web", "tier": "front"}}),
        );
        set(
            "a",
            "half",
            json!({"matchLabels": {"app": "web", "tier": "back"}}),
        );
        set(
            "a",
            "expression",
            json!({"matchExpressions": [{"key": "app", "operator": "Exists"}]}),
        );
        for (name, apps) in [("was", ["web", "db"]), ("is", ["db", "web"])] {
            for app in apps {
                set("a", name, json!({"matchLabels": {"app": app}}));
            }
        }
        let labels = Labels::from([
            ("app".into(), "web".into()),
            ("tier".into(), "front".into()),
        ]);
        let names: Vec<_> = budgets
            .covering("a", &labels)
            .into_iter()
            .map(|key| &key.name)
            .collect();
        assert_eq!(names, ["all", "both", "expression", "is"]);
    }
}

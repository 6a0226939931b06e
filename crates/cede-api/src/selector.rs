//! Label selectors, as Kubernetes writes them.

use std::collections::BTreeMap;

use cede_engine::{Labels, Requirement, Test};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Scalar;

/// All that it states must hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct LabelSelector {
    /// Labels and the values that they must have.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, Scalar>,
    /// Further tests of labels.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<Expression>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Expression {
    /// The label.
    pub key: String,
    /// How it is tested.
    pub operator: Operator,
    /// What it is compared with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Scalar>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Expression {
    pub fn requirement(&self) -> Requirement {
        let values = || self.values.iter().map(|value| value.0.clone()).collect();
        // kube-scheduler lets nothing pass a bound that is no number.
        let bound = self.values.first().and_then(|value| value.0.parse().ok());
        let compare = |test: fn(i64) -> Test| bound.map_or(Test::In(Vec::new()), test);
        let test = match self.operator {
            Operator::In => Test::In(values()),
            Operator::NotIn => Test::NotIn(values()),
            Operator::Exists => Test::Exists,
            Operator::DoesNotExist => Test::DoesNotExist,
            Operator::Gt => compare(Test::GreaterThan),
            Operator::Lt => compare(Test::LessThan),
        };
        Requirement {
            key: self.key.clone(),
            test,
        }
    }
}

/// That the label `key` has this value.
pub fn label_is(key: &str, value: &str) -> Requirement {
    Requirement {
        key: key.into(),
        test: Test::In(vec![value.into()]),
    }
}

impl LabelSelector {
    pub fn requirements(&self) -> Vec<Requirement> {
        let labels = self
            .match_labels
            .iter()
            .map(|(key, value)| label_is(key, &value.0));
        labels
            .chain(self.match_expressions.iter().map(Expression::requirement))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        let passes = |one: &Expression| {
            one.requirement()
                .test
                .passes(labels.get(&one.key).map(String::as_str))
        };
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(&value.0))
            && self.match_expressions.iter().all(passes)
    }
}

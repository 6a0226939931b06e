//! Label and node selectors, as Kubernetes writes them.

use cede_engine::{Labels, NODE_NAME, Requirement, Test};
use serde::Deserialize;

use super::meta::{Scalar, texts};

#[derive(Deserialize)]
struct Written {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<Scalar>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Written")]
struct Expression(Requirement);

impl From<Written> for Expression {
    fn from(Written { key, operator, values }: Written) -> Self {
        let values: Vec<String> = values.into_iter().map(|value| value.0).collect();
        let bound = values.first().and_then(|value| value.parse().ok());
        // kube-scheduler lets no node pass a bound that is no number.
        let compare = |test: fn(i64) -> Test| bound.map_or(Test::In(Vec::new()), test);
        let test = match operator {
            Operator::In => Test::In(values),
            Operator::NotIn => Test::NotIn(values),
            Operator::Exists => Test::Exists,
            Operator::DoesNotExist => Test::DoesNotExist,
            Operator::Gt => compare(Test::GreaterThan),
            Operator::Lt => compare(Test::LessThan),
        };
        Self(Requirement { key, test })
    }
}

pub(super) fn equals(key: &str, value: &str) -> Requirement {
    Requirement { key: key.into(), test: Test::In(vec![value.into()]) }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(super) struct LabelSelector {
    #[serde(deserialize_with = "texts")]
    match_labels: Labels,
    match_expressions: Vec<Expression>,
}

impl LabelSelector {
    pub fn requirements(&self) -> Vec<Requirement> {
        let labels = self.match_labels.iter().map(|(key, value)| equals(key, value));
        labels.chain(self.match_expressions.iter().map(|expression| expression.0.clone())).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.match_labels.is_empty() && self.match_expressions.is_empty()
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        let passes = |Expression(needed): &Expression| needed.test.passes(labels.get(&needed.key).map(String::as_str));
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(passes)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct NodeSelector {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<Expression>,
    match_fields: Vec<Expression>,
}

impl NodeSelector {
    /// A term that states nothing matches no node, so it is left out.
    pub fn terms(&self) -> Vec<Vec<Requirement>> {
        let requirements = |term: &NodeTerm| -> Vec<Requirement> {
            term.match_expressions.iter().chain(&term.match_fields).map(|expression| expression.0.clone()).collect()
        };
        self.node_selector_terms.iter().map(requirements).filter(|term| !term.is_empty()).collect()
    }
}

/// Takes off the requirement that cede appended to every term to pin a pod, and returns its node.
pub(super) fn unpin(terms: &mut [Vec<Requirement>]) -> Option<String> {
    let pin = terms.first()?.last().filter(|last| last.key == NODE_NAME)?.clone();
    let Test::In(nodes) = &pin.test else { return None };
    let [node] = nodes.as_slice() else { return None };
    if !terms.iter().all(|term| term.last() == Some(&pin)) {
        return None;
    }
    terms.iter_mut().for_each(|term| _ = term.pop());
    Some(node.clone())
}

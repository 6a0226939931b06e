//! Label and node selectors, as Kubernetes writes them.

use cede_api::{Operator, label_is};
use cede_engine::{Labels, NODE_NAME, Requirement, Test};
use serde::Deserialize;

use super::meta::{Scalar, texts};

/// Unlike an expression in cede's own kinds, it may have fields that cede does not know.
#[derive(Deserialize)]
struct Written {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<Scalar>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Written")]
struct Expression(Requirement);

impl From<Written> for Expression {
    fn from(Written { key, operator, values }: Written) -> Self {
        Self(cede_api::Expression { key, operator, values }.requirement())
    }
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
        let labels = self.match_labels.iter().map(|(key, value)| label_is(key, value));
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

//! Node selectors, as Kubernetes writes them.

use cede_api::Expression;
use cede_engine::{NODE_NAME, Requirement, Test};
use serde::Deserialize;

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
            term.match_expressions
                .iter()
                .chain(&term.match_fields)
                .map(Expression::requirement)
                .collect()
        };
        self.node_selector_terms
            .iter()
            .map(requirements)
            .filter(|term| !term.is_empty())
            .collect()
    }
}

/// Takes off the requirement that cede appended to every term to pin a pod, and returns its node.
pub(super) fn unpin(terms: &mut [Vec<Requirement>]) -> Option<String> {
    let pin = terms
        .first()?
        .last()
        .filter(|last| last.key == NODE_NAME)?
        .clone();
    let Test::In(nodes) = &pin.test else {
        return None;
    };
    let [node] = nodes.as_slice() else {
        return None;
    };
    if !terms.iter().all(|term| term.last() == Some(&pin)) {
        return None;
    }
    terms.iter_mut().for_each(|term| _ = term.pop());
    Some(node.clone())
}

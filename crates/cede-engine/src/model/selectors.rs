//! Label selectors, taints and rules between pods, with the meaning that Kubernetes gives them.

use std::collections::BTreeMap;

pub type Labels = BTreeMap<String, String>;

/// The key under which a [`Requirement`] on nodes sees a node's name.
pub const NODE_NAME: &str = "metadata.name";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Requirement {
    pub key: String,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Requirement {
    pub(crate) fn all_hold(selector: &[Self], labels: &Labels) -> bool {
        let value = |one: &Self| labels.get(&one.key).map(String::as_str);
        selector.iter().all(|one| one.test.passes(value(one)))
    }
}

impl Test {
    pub fn passes(&self, value: Option<&str>) -> bool {
        let number = || value.and_then(|value| value.parse::<i64>().ok());
        let among =
            |values: &[String]| value.is_some_and(|value| values.iter().any(|one| one == value));
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Self::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

/// A node passes if it meets every requirement of at least one term. With no terms, none does.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeRule {
    /// Where the rule comes from, as a reason should name it: `nodeSelector`, `volume data`.
    pub source: String,
    pub terms: Vec<Vec<Requirement>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaintEffect {
    NoSchedule,
    NoExecute,
}

/// A taint that keeps pods off. Drivers leave out `PreferNoSchedule`, and show a cordon as its
/// taint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: TaintEffect,
}

/// A missing field matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<TaintEffect>,
}

impl Toleration {
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let (key, value) = (self.key.as_ref(), self.value.as_ref());
        key.is_none_or(|key| *key == taint.key)
            && value.is_none_or(|value| *value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

/// Picks out pods, and the node label whose values are the domains in which they are counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodTerm {
    pub topology_key: String,
    /// `None` is every namespace.
    pub namespaces: Option<Vec<String>>,
    /// All must hold of the pod's labels.
    pub selector: Vec<Requirement>,
}

impl PodTerm {
    pub fn selects(&self, namespace: &str, labels: &Labels) -> bool {
        let namespaces = self.namespaces.as_ref();
        namespaces.is_none_or(|all| all.iter().any(|one| one == namespace))
            && Requirement::all_hold(&self.selector, labels)
    }
}

/// A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Spread {
    pub term: PodTerm,
    pub max_skew: u32,
    pub min_domains: u32,
    /// Only nodes that pass the pod's own node rules form domains (`nodeAffinityPolicy: Honor`).
    pub honour_node_rules: bool,
    /// Only nodes whose taints the pod tolerates form domains (`nodeTaintsPolicy: Honor`).
    pub honour_taints: bool,
}

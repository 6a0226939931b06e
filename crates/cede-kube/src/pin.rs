//! Holding a pod at the gate, and sending it to one node.

use cede_api::keys;
use serde_json::{Value, json};

use crate::json::list;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The annotations that say where and how one pod runs. A new pod has none of them.
pub(crate) const ABOUT_ONE_RUN: [&str; 7] = [
    keys::PINNED_AT,
    keys::REPLICA,
    keys::WORKLOAD,
    keys::DRAINED,
    keys::MOVED_FROM,
    keys::REJECTED,
    keys::DOUBTED,
];

/// Confines a pod's `spec` to `node`. Terms are alternatives, and Kubernetes lets a gated pod only
/// narrow them, so each term gets the requirement.
pub(crate) fn confine(spec: &mut Value, node: &str) {
    let only_there = json!({"key": "metadata.name", "operator": "In", "values": [node]});
    let terms = list(&mut spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    if terms.is_empty() {
        terms.push(json!({"matchFields": [only_there]}));
        return;
    }
    // A term with no requirement matches no node, and may not be given one.
    for term in terms.iter_mut().filter(|term| states_something(term)) {
        list(&mut term["matchFields"]).push(only_there.clone());
    }
}

/// Undoes the last [`confine`].
pub(crate) fn release(spec: &mut Value) {
    let terms = list(&mut spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]);
    terms.retain_mut(|term| {
        let pinned = list(&mut term["matchFields"]).pop().is_some();
        !pinned || states_something(term)
    });
    if terms.is_empty() {
        spec["affinity"]["nodeAffinity"][REQUIRED] = Value::Null;
    }
}

/// The parts of a pod's `spec` that pinning changes.
pub(crate) fn pinnable_part(spec: &Value) -> Value {
    let required = &spec["affinity"]["nodeAffinity"][REQUIRED];
    json!({"schedulingGates": spec["schedulingGates"], "affinity": {"nodeAffinity": {REQUIRED: required}}})
}

fn states_something(term: &Value) -> bool {
    ["matchExpressions", "matchFields"]
        .iter()
        .any(|key| !term[key][0].is_null())
}

pub(crate) fn is_gated(spec: &Value) -> bool {
    spec["schedulingGates"]
        .as_array()
        .is_some_and(|gates| gates.iter().any(|gate| gate["name"] == keys::GATE))
}

pub(crate) fn add_gate(spec: &mut Value) {
    if !is_gated(spec) {
        list(&mut spec["schedulingGates"]).push(json!({"name": keys::GATE}));
    }
}

/// Other controllers' gates stay.
pub(crate) fn lift_gate(spec: &mut Value) {
    list(&mut spec["schedulingGates"]).retain(|gate| gate["name"] != keys::GATE);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn terms(spec: &Value) -> &Value {
        &spec["affinity"]["nodeAffinity"][REQUIRED]["nodeSelectorTerms"]
    }

    #[test]
    fn every_term_that_can_match_is_narrowed() {
        let zone = json!({"key": "zone", "operator": "Exists"});
        let mut spec = json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [
            {"matchExpressions": [zone]}, {}, {"matchFields": [zone]},
        ]}}}});
        confine(&mut spec, "n1");
        let pin = json!({"key": "metadata.name", "operator": "In", "values": ["n1"]});
        assert_eq!(
            terms(&spec),
            &json!([{"matchExpressions": [zone], "matchFields": [pin]}, {}, {"matchFields": [zone, pin]}])
        );
    }

    #[test]
    fn a_released_pod_keeps_its_owners_rules_and_no_others() {
        let mut free = json!({});
        confine(&mut free, "n1");
        release(&mut free);
        assert!(terms(&free).is_null());

        let mut named = json!({});
        confine(&mut named, "n2");
        let owners = named.clone();
        confine(&mut named, "n2");
        release(&mut named);
        assert_eq!(named, owners);
    }

    #[test]
    fn another_controllers_gate_stays() {
        let mut spec = json!({"schedulingGates": [{"name": "example.com/data"}]});
        add_gate(&mut spec);
        add_gate(&mut spec);
        assert_eq!(
            spec["schedulingGates"],
            json!([{"name": "example.com/data"}, {"name": keys::GATE}])
        );
        lift_gate(&mut spec);
        assert_eq!(
            spec["schedulingGates"],
            json!([{"name": "example.com/data"}])
        );
    }
}

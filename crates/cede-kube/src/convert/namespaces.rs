//! Which namespaces submit to which ClusterQueue.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::{LabelSelector, Operator};

use super::input::{Input, Object};
use super::notes::Notes;
use super::specs::{ClusterQueue, LocalQueue};

/// The API server gives every namespace this label.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
const SELECTOR: &str = "spec.namespaceSelector";
/// The namespaces without whose pods cede itself cannot run.
const NEEDED_TO_START: [&str; 2] = ["kube-system", crate::NAMESPACE];

/// A ClusterQueue's namespaces, each with its LocalQueues for it.
pub(super) type Users<'a> = BTreeMap<&'a str, Vec<&'a Object<'a, LocalQueue>>>;

/// The users of every ClusterQueue.
pub(super) fn of<'a>(input: &'a Input<'a>, notes: &mut Notes) -> BTreeMap<&'a str, Users<'a>> {
    let mut users: BTreeMap<_, Users> = BTreeMap::new();
    for ((namespace, _), local) in &input.local_queues {
        let name = local.spec.cluster_queue.as_str();
        let message = match input.queues.get(name) {
            Some(_) if NEEDED_TO_START.contains(&&**namespace) => format!(
                "It is left out. Were {namespace} a project, its pods could not start while cede is down. Submit that work to another namespace."
            ),
            Some(queue) if admits(input, queue, namespace, notes) => {
                let of_queue = users.entry(name).or_default();
                of_queue.entry(namespace).or_default().push(local);
                continue;
            }
            Some(_) => format!(
                "It is left out, since the namespaceSelector of {name} does not select {namespace}."
            ),
            None => format!(
                "It is left out, since the ClusterQueue {name} is not in the input. Add that and convert again."
            ),
        };
        notes.add(local.document, "spec.clusterQueue", message);
    }
    for (name, queue) in &input.queues {
        users.entry(name).or_insert_with(|| {
            let named = queue.spec.namespace_selector.iter().flat_map(names_in);
            let named = named.filter(|namespace| !NEEDED_TO_START.contains(namespace));
            let admitted = named.filter(|namespace| admits(input, queue, namespace, notes));
            admitted.map(|namespace| (namespace, Vec::new())).collect()
        });
    }
    users
}

/// Where the input does not tell, a namespace that has a LocalQueue is taken to be meant.
fn admits(input: &Input, queue: &Object<ClusterQueue>, namespace: &str, notes: &mut Notes) -> bool {
    let Some(selector) = &queue.spec.namespace_selector else {
        let message = "Without it Kueue admits nothing, but the projects of its LocalQueues will run. To hold one, set its limit.workloads to 0.";
        notes.add(queue.document, SELECTOR, message);
        return true;
    };
    let labels = input.namespaces.get(namespace);
    let tests = selector.requirements();
    if labels.is_none() && tests.iter().any(|test| test.key != NAME_LABEL) {
        let message = "It is taken to select each namespace that has a LocalQueue. To have that checked, add the Namespaces to the input.";
        notes.add(queue.document, SELECTOR, message);
        return true;
    }
    let mut labels = labels.cloned().unwrap_or_default();
    labels.insert(NAME_LABEL.into(), namespace.into());
    selector.selects(&labels)
}

/// The namespaces that a selector names outright.
fn names_in(selector: &LabelSelector) -> BTreeSet<&str> {
    let listed = (selector.match_expressions.iter())
        .filter(|one| one.key == NAME_LABEL && one.operator == Operator::In)
        .flat_map(|one| &one.values);
    let names = listed.chain(selector.match_labels.get(NAME_LABEL));
    names.map(|name| name.0.as_str()).collect()
}

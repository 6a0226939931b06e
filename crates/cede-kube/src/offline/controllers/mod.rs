//! Makes the objects and pods that controllers would make, where a dump lacks them.
//!
//! The translation then reads a manifest that was never submitted just as it reads a running
//! cluster.

mod daemons;
mod kaiwo;
mod kubeflow;
mod leaders;
mod replicas;
mod strays;

use std::collections::{BTreeMap, BTreeSet};

use cede_api::FieldError;
use cede_api::manifest::ManifestError;
use cede_api::memory::Watch;
use cede_engine::Node;
use serde_json::{Value, json};

use self::kaiwo::Kaiwo;
pub(super) use self::replicas::new_claims;
use self::strays::Strays;
use super::dump::{Dump, Entry};
use super::lineage::Lineage;
use super::omissions::Note;
use crate::kinds::Kind;
use crate::translate::{Cluster, Key, at, field, items};

/// The most pods that are made for one object.
const MOST_REPLICAS: usize = 10_000;
/// The most pods that are made for one plan, which bounds its time.
const MOST_PODS: usize = 30_000;
/// A pod counts against [`MOST_PODS`] once more for each time that its template is this long.
const TEMPLATE_BYTES: usize = 8 << 10;
/// What each mapping adds to that length, since it is far dearer to copy and read than its text.
const MAPPING_BYTES: usize = 64;
const NO_MEMORY: &str = "there is no memory for more, so run cede where it may take more";

/// The kinds that say what an operator would make.
pub(super) fn consulted_kinds() -> Vec<Kind> {
    let runtimes =
        ["TrainingRuntime", "ClusterTrainingRuntime"].map(|name| (kubeflow::TRAINER, name));
    let kinds = runtimes
        .into_iter()
        .chain([(kaiwo::CONFIGURATION, "KaiwoConfig")]);
    kinds
        .map(|(group, name)| Kind::of(&format!("{group}/v1alpha1"), name))
        .collect()
}

/// What there is to say once the controllers have run.
#[derive(Default)]
pub(super) struct Report {
    pub notes: Vec<Note>,
    /// The objects for which nothing is made, and why.
    pub at_rest: BTreeMap<Key, &'static str>,
}

/// What a controller does about one object.
enum Outcome {
    Makes(Vec<Value>),
    Replicates(Replicas),
    Rests(&'static str),
}

/// Pods that are made one at a time, since all at once they could fill the memory.
struct Replicas {
    wanted: usize,
    /// How many times each counts against [`MOST_PODS`].
    weight: usize,
    pod: MakePod,
}

/// Makes the replica of a number, from 0.
type MakePod = Box<dyn Fn(&Dump, usize) -> Value>;

impl Replicas {
    fn weight_of(template: &Value) -> usize {
        let json = template.to_string();
        1 + (json.len() + json.matches('{').count() * MAPPING_BYTES) / TEMPLATE_BYTES
    }
}

pub(super) struct Controllers<'a> {
    dump: &'a Dump<'a>,
    nodes: Vec<&'a Node>,
    kaiwo: Kaiwo,
    pods_left: usize,
    memory: Watch,
    /// Remarks on the object that is being expanded.
    remarks: Vec<String>,
}

impl<'a> Controllers<'a> {
    pub fn new(dump: &'a Dump<'a>, nodes: Vec<&'a Node>, memory: Watch) -> Self {
        Self {
            kaiwo: Kaiwo::new(dump, &nodes),
            dump,
            nodes,
            pods_left: MOST_PODS,
            memory,
            remarks: Vec::new(),
        }
    }

    /// Adds what they make to `cluster` and to `lineage`.
    pub fn run(
        mut self,
        cluster: &mut Cluster,
        lineage: &mut Lineage,
    ) -> Result<Report, ManifestError> {
        let dump = self.dump;
        for (deployment, replica_set) in replicas::missing_replica_sets(dump, lineage) {
            cluster
                .apply(&replica_set)
                .map_err(|fault| deployment.document.error(fault))?;
            lineage.add(Key::of(&replica_set), deployment.key.clone());
        }
        let pods = dump.entries().filter(|entry| entry.is_unfinished_pod());
        let with_pods = pods
            .flat_map(|pod| lineage.upwards(&pod.key))
            .cloned()
            .collect();
        let present = Present {
            with_pods,
            strays: Strays::of(dump, lineage),
        };

        let mut report = Report::default();
        for entry in dump.entries() {
            // A Deployment's pods are made for it rather than for its ReplicaSets, and a
            // LeaderWorkerSet's workers, whose StatefulSet belongs to their leader, are
            // planned with that pod.
            let is_covered = lineage.owner(&entry.key).is_some_and(|owner| {
                dump.get(owner)
                    .is_some_and(|owner| owner.is("apps", "Deployment") || owner.is("", "Pod"))
            });
            let is_deleted = !entry.document.value["metadata"]["deletionTimestamp"].is_null();
            if is_covered || is_deleted || controller_of(&entry.key).is_none() {
                continue;
            }
            let rest = self
                .expand(entry, &present, cluster, lineage)
                .map_err(|fault| entry.document.error(fault))?;
            report
                .at_rest
                .extend(rest.map(|why| (entry.key.clone(), why)));
            report.notes.extend(
                self.remarks
                    .drain(..)
                    .map(|remark| Note::on(&entry.key, remark)),
            );
        }
        Ok(report)
    }

    /// Makes all that is missing below one object of the dump. Returns why a controller rests, if
    /// one does.
    fn expand(
        &mut self,
        entry: &Entry,
        present: &Present,
        cluster: &mut Cluster,
        lineage: &mut Lineage,
    ) -> Result<Option<&'static str>, FieldError> {
        let mut owners = vec![entry.object()];
        while let Some(owner) = owners.pop() {
            let key = Key::of(&owner);
            let Some(controller) = controller_of(&key) else {
                continue;
            };
            // A path in an object that the author never wrote is of no use without that object's
            // name.
            let in_made = |made: &Key, fault: FieldError| {
                if *made == entry.key {
                    return fault;
                }
                FieldError::new(
                    "",
                    format!(
                        "in the {} that its controller would make, {fault}",
                        made.kind
                    ),
                )
            };
            let makes_pods = key.group == "apps";
            if makes_pods
                && (present.with_pods.contains(&key) || !cluster.is_in_project(&key.namespace))
            {
                continue;
            }
            if makes_pods
                && present
                    .strays
                    .has_one_for(&owner)
                    .map_err(|fault| in_made(&key, fault))?
            {
                return Ok(Some(
                    "its selector picks pods of the dump, which are planned without it",
                ));
            }
            let (dump, outcome) = (self.dump, controller(self, &owner));
            let adopt = |child: Value| {
                let child_key = Key::of(&child);
                if dump.get(&child_key).is_some() {
                    return Ok(());
                }
                cluster
                    .apply(&child)
                    .map_err(|fault| match child_key.kind.as_str() {
                        "Pod" => in_made(&key, fault.under("spec.template")),
                        _ => in_made(&child_key, fault),
                    })?;
                if controller_of(&child_key).is_some() {
                    owners.push(child);
                }
                lineage.add(child_key, key.clone());
                Ok(())
            };
            match outcome.map_err(|fault| in_made(&key, fault))? {
                Outcome::Makes(_) if self.memory.is_spent() => return Ok(Some(NO_MEMORY)),
                Outcome::Makes(children) => children.into_iter().try_for_each(adopt)?,
                Outcome::Replicates(replicas) => self.replicate(&replicas, adopt)?,
                Outcome::Rests(why) => return Ok(Some(why)),
            }
        }
        Ok(None)
    }

    /// Whether the dump has an object of this kind with the name of `owner`.
    fn has_namesake(&self, owner: &Value, group: &str, kind: &str) -> bool {
        self.dump
            .get(&Key {
                group: group.into(),
                kind: kind.into(),
                ..Key::of(owner)
            })
            .is_some()
    }

    /// Makes as many of the replicas as a plan can bear. Any shortfall is remarked on.
    fn replicate(
        &mut self,
        Replicas {
            wanted,
            weight,
            pod,
        }: &Replicas,
        mut adopt: impl FnMut(Value) -> Result<(), FieldError>,
    ) -> Result<(), FieldError> {
        let granted = MOST_REPLICAS.min(*wanted).min(self.pods_left / weight);
        let mut made = 0;
        while made < granted && !self.memory.is_spent() {
            adopt(pod(self.dump, made))?;
            made += 1;
        }
        self.pods_left -= made * weight;
        if made < *wanted {
            let why = if made < granted {
                NO_MEMORY.into()
            } else {
                format!(
                    "a plan makes at most {MOST_REPLICAS} pods for one object, and {MOST_PODS} in all"
                )
            };
            self.remarks.push(format!(
                "only {made} of its {wanted} replicas are planned: {why}"
            ));
        }
        Ok(())
    }
}

/// The pods that a dump has already.
struct Present<'a> {
    /// Every owner above one.
    with_pods: BTreeSet<Key>,
    strays: Strays<'a>,
}

type Controller = fn(&mut Controllers<'_>, &Value) -> Result<Outcome, FieldError>;

fn controller_of(key: &Key) -> Option<Controller> {
    Some(match (key.group.as_str(), key.kind.as_str()) {
        ("apps", "Deployment" | "ReplicaSet") => replicas::stateless,
        ("apps", "StatefulSet") => replicas::stateful,
        ("apps", "DaemonSet") => daemons::daemon_set,
        (kaiwo::GROUP, "KaiwoJob") => kaiwo::job,
        (kaiwo::GROUP, "KaiwoService") => kaiwo::service,
        (kubeflow::TRAINER, "TrainJob") => kubeflow::train_job,
        ("kubeflow.org", "Notebook") => kubeflow::notebook,
        ("leaderworkerset.x-k8s.io", "LeaderWorkerSet") => leaders::leader_worker_set,
        _ => return None,
    })
}

/// An object with the name and the age of `owner`, which controls it.
fn child_of(owner: &Value, api_version: &str, kind: &str, spec: Value) -> Value {
    let meta = &owner["metadata"];
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": meta["name"], "controller": true});
    let metadata = json!({
        "name": meta["name"], "namespace": meta["namespace"], "creationTimestamp": meta["creationTimestamp"],
        "ownerReferences": [reference],
    });
    json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
}

/// A copy of the mapping at `path`. `what` names it for the author who left it out.
fn required(object: &Value, path: &str, what: &str) -> Result<Value, FieldError> {
    match at(object, path) {
        found @ Value::Object(_) => Ok(found.clone()),
        Value::Null => Err(FieldError::new(path, format!("it is missing; add {what}"))),
        _ => Err(FieldError::new(
            path,
            format!("write a mapping with {what}"),
        )),
    }
}

fn template_at(object: &Value, path: &str) -> Result<Value, FieldError> {
    required(object, path, "the template of the pods")
}

/// The mappings in the list that a JSON pointer names.
fn mappings_at<'a>(
    object: &'a mut Value,
    pointer: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object
        .pointer_mut(pointer)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .filter(|item| item.is_object())
}

/// Empty unless it is a mapping.
fn pairs(mapping: &Value) -> impl Iterator<Item = (&String, &Value)> {
    mapping.as_object().into_iter().flatten()
}

//! Puts one workload together from its owners, its pods and its pod sets.

use std::borrow::Cow;

use cede_api::{Declared, keys, label_is, parse_time};
use cede_engine::{Labels, OnStop, PodSet, PodShape, PodTerm, Presence, Workload, WorkloadId};
use cede_runtime::grace_to_save;
use serde_json::json;

use super::Grouping;
use crate::translate::admission::quotas::{Allowance, Charge, Uncreated};
use crate::translate::blueprint::Blueprint;
use crate::translate::budgets::budget_name;
use crate::translate::meta::{Key, Meta, in_namespace, submitter_among};
use crate::translate::owners::{Gang, KAIWO, NOTEBOOK_STOPPED, is_notebook, names_its_child};
use crate::translate::pod::Pod;
use crate::translate::unit::{Control, Handling, KaiwoChild, Notebook, Tracked, Unit};

/// A label that no real pod has. It stands for the pod sets that must share a domain.
const SHARES_DOMAIN: &str = "cede.dev/shares-domain";

/// One pod set of a workload.
pub(super) struct Part<'a> {
    /// As the API server will admit it.
    pub pod: Cow<'a, Blueprint>,
    pub count: u32,
    /// All of its pods are created before any has to run.
    pub at_once: bool,
}

impl Tracked {
    pub(super) fn add_pod(&mut self, pod: &Pod, set: usize) {
        self.unit.pods.push(pod.member(set));
        self.unit.presence.pods.extend(pod.present(set));
        if let Some(doubt) = pod.doubt() {
            let uid = pod.meta().handle.uid.clone();
            self.handling.doubts.insert(uid, doubt);
        }
    }
}

impl<'a> Grouping<'a> {
    /// A pod that exists, or that a person wrote, as a set of one.
    pub(super) fn part_of<'p>(&self, pod: &'p Pod) -> Part<'p> {
        let pod = self
            .objects
            .admission
            .estimate(&pod.meta().key().namespace, &pod.blueprint);
        Part {
            pod,
            count: 1,
            at_once: false,
        }
    }

    /// The pod that a dry run returned for a set, or else the best estimate of it.
    pub(super) fn admitted<'g>(
        &self,
        root: &Key,
        gang: &'g Gang,
        set: usize,
    ) -> Cow<'g, Blueprint> {
        match self
            .cluster
            .verdicts
            .get(root)
            .and_then(|verdict| verdict.pod(gang, set))
        {
            Some(pod) => Cow::Owned(pod),
            None => self
                .objects
                .admission
                .estimate(&root.namespace, &gang.sets[set].template),
        }
    }

    /// Builds a workload without its pod sets and pods. `own` is its root, and `below` its pods or templates as they
    /// were written.
    pub(super) fn begin(&self, own: &Meta, below: &[&Blueprint], control: Control) -> Tracked {
        let mut above: Vec<&Meta> = self.objects.chain(own).map(|owner| &owner.meta).collect();
        above.reverse();
        let inherited = if above.is_empty() && is_pod(own) {
            inherited_by(own)
        } else {
            None
        };
        above.extend(&inherited);
        let owners = || above.iter().copied().chain([own]);
        let layers = || owners().chain(below.iter().map(|pod| &pod.meta));
        let written: Vec<_> = layers().map(Meta::layer).collect();
        let Declared {
            mut declarations,
            faults,
        } = Declared::read(&written, Declared::ANY_TIME);
        let saves = Declared::saves_on_sigterm(&written);
        let settings = &self.cluster.configuration.engine_settings;
        declarations.pod_class = below.iter().find_map(|pod| pod.class()).map(Into::into);
        if below.len() > 1 {
            // On one of several pod sets, Kueue's key is about that set alone.
            let of_whole = layers().find_map(|meta| meta.annotation(keys::TOPOLOGY));
            let of_owner = owners()
                .filter(|meta| !is_pod(meta))
                .find_map(|meta| meta.annotation(keys::KUEUE_TOPOLOGY));
            declarations.topology = of_whole.or(of_owner).map(|key| key.trim().into());
        }

        let namer = own
            .controller
            .as_ref()
            .filter(|one| names_its_child(&one.key) && one.key.name == own.key().name);
        let owner = namer.unwrap_or(&own.handle).clone();
        // `cede suspend` marks the root, or the object that the workload is named after.
        let marked = || owners().filter(|meta| meta.key() == own.key() || *meta.key() == owner.key);
        let namespace = &own.key().namespace;
        let overflow = || below.iter().find_map(|pod| pod.requests.overflow.clone());
        let (submitted, sequence) = own.submitted();
        let workload = Workload {
            id: WorkloadId::new(namespace, &owner.key.kind.to_lowercase(), &owner.key.name),
            project: namespace.clone(),
            // A template may say anything, since the webhook stamps only objects.
            submitter: submitter_among(owners().map(|meta| &meta.annotations))
                .unwrap_or_default()
                .into(),
            labels: self.objects.top(own).labels.clone(),
            submitted,
            sequence,
            declared: declarations,
            grace: below
                .iter()
                .map(|pod| pod.grace())
                .chain(saves.map(|takes| grace_to_save(takes, settings)))
                .max()
                .unwrap_or_default(),
            suspended_by_owner: marked().any(is_suspended_by_owner),
            fault: faults.first().map(ToString::to_string).or_else(overflow),
            ..Workload::default()
        };
        let resumed = marked().filter_map(resumed_at).max();
        let handling = Handling {
            is_malformed: workload.fault.is_some(),
            inherited: to_inherit(owners().filter(|meta| !is_pod(meta))),
            on_stop: saves.map(OnStop::Saves),
            suspension: suspension_among(marked()),
            kaiwo: owners().find_map(kaiwo_child),
            notebook: owners().find(|meta| is_notebook(meta.key())).map(|meta| {
                Box::new(Notebook {
                    handle: meta.handle.clone(),
                    stopped: meta.annotation(NOTEBOOK_STOPPED).is_some(),
                })
            }),
            warning: crate::kueue::warning(
                layers().flat_map(|meta| meta.labels.keys().chain(meta.annotations.keys())),
            ),
            ..Handling::default()
        };
        let unit = Unit {
            workload,
            presence: Presence::default(),
            root: own.handle.clone(),
            control,
            pods: Vec::new(),
            replica: None,
            stamped: own.annotation(keys::SUBMITTED_AT).is_some(),
            resumed,
            ended: None,
            identity: own.handle.uid.clone(),
            owner,
        };
        Tracked { unit, handling }
    }

    /// Gives a workload its pod sets, and says what keeps it from starting. Its id and its pods
    /// must be final.
    pub(super) fn finish(&self, tracked: &mut Tracked, parts: &[Part]) {
        let Tracked { unit, handling } = tracked;
        let (id, root) = (unit.workload.id.clone(), unit.root.key.clone());
        let namespace = &root.namespace;
        let is_placed = !unit.presence.pods.is_empty();
        let allowance = self.cluster.allowances.get(&id);
        let elastic = if unit.replica.is_none() && parts.len() == 1 {
            unit.workload.declared.min_members
        } else {
            None
        };
        let has_quota = in_namespace(&self.objects.admission.quotas, namespace)
            .next()
            .is_some();
        let mut has_all_pods = true;
        for (set, part) in parts.iter().enumerate() {
            // A pod that a person wrote for `cede plan` has neither a uid nor a node, and is yet to
            // be created.
            let exist = unit
                .pods
                .iter()
                .filter(|pod| pod.set == set && (!pod.uid.is_empty() || pod.node.is_some()));
            let exist = exist.count() as u32;
            let fewest = elastic.map_or(part.count, |least| least.max(1).min(part.count));
            has_all_pods &= exist >= part.count;
            handling.claims.extend_from_slice(&part.pod.claims);
            handling
                .starts_with
                .push(if part.at_once { fewest } else { 0 });
            if has_quota {
                let needed = if is_placed {
                    0
                } else {
                    fewest.saturating_sub(exist)
                };
                let pods = part.count.saturating_sub(exist);
                handling.uncreated.push(Uncreated {
                    charge: Charge::of(&part.pod),
                    pods,
                    needed,
                });
            }
            let left_out = match allowance {
                Some(Allowance::Short(pods)) => pods.get(set).copied().unwrap_or(0),
                _ => 0,
            };
            let mut shape = part.pod.shape(namespace, self.objects);
            if parts.len() > 1 {
                confine_to_one_domain(&mut shape, &part.pod.meta, &id, set);
            }
            let budgets = self
                .objects
                .budgets
                .covering(namespace, &part.pod.meta.labels);
            let budgets = budgets.into_iter().map(budget_name).collect();
            unit.workload.pod_sets.push(PodSet {
                count: part.count.saturating_sub(left_out),
                shape,
                budgets,
            });
        }
        let of_claims = self.add_claims(unit, handling, parts);
        if has_all_pods {
            handling.uncreated.clear();
        }
        // The engine leaves a faulty workload alone while it runs, so an obstacle must not outlast
        // the start.
        if is_placed {
            return;
        }

        let verdict = if has_all_pods {
            None
        } else {
            self.cluster.verdicts.get(&root)
        };
        let mut fault = unit.workload.fault.take().or(of_claims);
        fault = fault.or_else(|| {
            parts
                .iter()
                .find_map(|part| self.obstacle(&root, &part.pod))
        });
        if !has_all_pods && let Some(why) = self.cluster.creation_refusals.get(&id) {
            fault.get_or_insert(format!(
                "the API server refuses to create its pod again: {why}"
            ));
        }
        // A suspended gang's pods must exist before anybody can lift their gates.
        if !matches!(unit.control, Control::Suspend { .. })
            && let Some(gate) = parts
                .iter()
                .filter(|part| part.count > 0)
                .find_map(|part| part.pod.other_gate.as_ref())
        {
            fault.get_or_insert(format!(
                "its pod waits at the scheduling gate {gate}, which is not cede's to lift."
            ));
        }
        handling.is_blocked = fault.is_some()
            || verdict.is_some_and(|verdict| verdict.is_refused_by_other_than_quota());
        let refused = verdict.and_then(|verdict| verdict.refusal.as_ref());
        let refused = refused.map(|why| {
            format!("the API server refused its pods in a dry run by cede's account: {why}")
        });
        let over_quota = match allowance {
            Some(Allowance::Refused(why)) => Some(why.clone()),
            _ => None,
        };
        unit.workload.fault = if handling.is_blocked {
            fault.or(refused)
        } else {
            over_quota.or(refused)
        };
    }

    /// Why such a pod could not run on any node.
    fn obstacle(&self, root: &Key, pod: &Blueprint) -> Option<String> {
        // A dump may leave claims and their classes out.
        let of_volume = if self.cluster.complete {
            pod.volume_obstacle(&root.namespace, self.objects)
        } else {
            None
        };
        of_volume.or_else(|| {
            self.cluster
                .rejections
                .obstacle(root, &pod.requests.amounts)
        })
    }
}

fn is_pod(meta: &Meta) -> bool {
    meta.key().kind == "Pod"
}

pub(super) fn is_suspended_by_owner(meta: &Meta) -> bool {
    meta.annotation(keys::OWNER_SUSPENDED) == Some("true")
}

/// The suspension that is in force on one of a workload's objects, or else the latest.
pub(super) fn suspension_among<'m>(
    objects: impl Iterator<Item = &'m Meta>,
) -> Option<Box<cede_engine::Suspension>> {
    let time_of = |meta: &Meta| parse_time(meta.annotation(keys::SUSPENDED_AT)?).ok();
    let last = objects.max_by_key(|meta| (is_suspended_by_owner(meta), time_of(meta)))?;
    let user = last.annotation(keys::SUSPENDED_BY)?;
    Some(Box::new(cede_engine::Suspension::new(user, time_of(last)?)))
}

pub(super) fn resumed_at(meta: &Meta) -> Option<cede_engine::Time> {
    parse_time(meta.annotation(keys::RESUMED_AT)?).ok()
}

/// The object, if it is the Job, RayJob, Deployment or AppWrapper that Kaiwo made for its own object of
/// that name.
fn kaiwo_child(meta: &Meta) -> Option<Box<KaiwoChild>> {
    meta.controller
        .as_ref()
        .filter(|owner| owner.key.group == KAIWO && owner.key.name == meta.key().name)?;
    Some(Box::new(KaiwoChild {
        handle: meta.handle.clone(),
        queue: meta.labels.get(keys::KUEUE_QUEUE).cloned(),
    }))
}

/// The value of [`keys::INHERITED`] for the pods below these owners, the top-most first.
fn to_inherit<'m>(owners: impl DoubleEndedIterator<Item = &'m Meta> + Clone) -> Option<String> {
    let is_inherited = |key: &str| keys::is_declaration(key) && key != keys::LAST_CHECKPOINT;
    let (mut labels, mut annotations) = (Labels::new(), Labels::new());
    let submitter = submitter_among(owners.clone().map(|meta| &meta.annotations));
    annotations.extend(submitter.map(|user| (keys::SUBMITTED_BY.into(), user.into())));
    for meta in owners.rev() {
        labels.extend(
            meta.labels
                .get_key_value(keys::PRIORITY_CLASS)
                .map(|(key, class)| (key.clone(), class.clone())),
        );
        let declared = meta.annotations.iter().filter(|(key, _)| is_inherited(key));
        annotations.extend(declared.map(|(key, value)| (key.clone(), value.clone())));
    }
    if labels.is_empty() && annotations.is_empty() {
        return None;
    }
    Some(json!({"labels": labels, "annotations": annotations}).to_string())
}

/// What a pod's owners had declared when it was sent to its node.
fn inherited_by(pod: &Meta) -> Option<Meta> {
    let inherited: serde_json::Value =
        serde_json::from_str(pod.annotation(keys::INHERITED)?).ok()?;
    Meta::read(&json!({"metadata": {"labels": inherited["labels"], "annotations": inherited["annotations"]}})).ok()
}

/// Kueue's topology for one pod set, as affinity between the set's pods.
fn confine_to_one_domain(shape: &mut PodShape, pod: &Meta, id: &WorkloadId, set: usize) {
    let Some(topology_key) = pod.annotation(keys::KUEUE_TOPOLOGY) else {
        return;
    };
    let sharers = match pod.annotation(keys::KUEUE_POD_SET_GROUP) {
        Some(group) => format!("{id} group {group}"),
        None => format!("{id} set {set}"),
    };
    shape.affinity.push(PodTerm {
        topology_key: topology_key.trim().into(),
        namespaces: Some(vec![shape.namespace.clone()]),
        selector: vec![label_is(SHARES_DOMAIN, &sharers)],
    });
    shape.labels.insert(SHARES_DOMAIN.into(), sharers);
}

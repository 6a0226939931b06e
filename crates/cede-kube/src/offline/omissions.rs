//! What a plan leaves out, and what its dump lacks.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{AccountKind, Engine, Time, listed};
use cede_runtime::KindV2;
use serde::Serialize;

use super::dump::{Dump, Entry};
use super::lineage::Lineage;
use super::scope::{Scope, is_inert};
use crate::json::{controller, text};
use crate::kinds::Kind;
use crate::translate::{Cluster, Key};

pub(super) const FINISHED: &str = "finished";

/// Objects of one kind that have no part in a plan, for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PassedOver {
    pub kind: String,
    /// Each `namespace/name`, or `name`.
    pub objects: Vec<String>,
    pub why: String,
}

/// Something that a plan had to assume about an object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Note {
    /// Such as `Deployment vision/web`.
    pub object: String,
    pub message: String,
}

impl Note {
    pub(super) fn on(object: &Key, message: impl Into<String>) -> Self {
        Self {
            object: object.to_string(),
            message: message.into(),
        }
    }
}

/// A note for each owner that the dump names and lacks. Outside projects, owners decide nothing.
pub(super) fn missing_owners(
    dump: &Dump,
    lineage: &Lineage,
    scope: &Scope,
    cluster: &Cluster,
) -> Vec<Note> {
    let mut orphans: BTreeMap<Key, Vec<&Key>> = BTreeMap::new();
    for entry in dump.entries() {
        let Entry { key, document, .. } = entry;
        let Some(reference) = controller(&document.value) else {
            continue;
        };
        let is_live = scope.is_work(key) && (!entry.is("", "Pod") || entry.is_unfinished_pod());
        let has_owner = lineage
            .owner(key)
            .is_some_and(|owner| dump.get(owner).is_some());
        if is_live && !has_owner && cluster.is_in_project(&key.namespace) {
            orphans
                .entry(Key::referred_to(reference, &key.namespace))
                .or_default()
                .push(key);
        }
    }
    let note = |(owner, orphans): (Key, Vec<&Key>)| {
        let consequence = if scope.translates(&owner) {
            "The live scheduler reads it, and may decide otherwise; add it to the dump"
        } else {
            "cede does not read that kind, so the plan is the same without it"
        };
        Note::on(
            &owner,
            format!(
                "the dump lacks this owner of {}. {consequence}",
                listed(&orphans)
            ),
        )
    };
    orphans.into_iter().map(note).collect()
}

/// A note for each object whose pods have a claim that passes uncounted.
pub(super) fn uncounted_claims(cluster: &Cluster) -> Vec<Note> {
    let claimers = cluster.claimers();
    let tracked = claimers.iter().filter_map(|id| cluster.tracked(id));
    let warnings =
        tracked.filter_map(|one| Some((&one.unit.owner.key, one.handling.uncounted_claim()?)));
    let note = |(owner, warning)| Note::on(owner, warning);
    BTreeMap::from_iter(warnings)
        .into_iter()
        .map(note)
        .collect()
}

/// The warnings that the statuses of tenants, and of projects that name models, would have about
/// themselves. Each shows where a plan goes by something other than what was written.
pub(super) fn account_warnings(engine: &Engine, now: Time) -> Vec<Note> {
    let (of_cluster, mut notes) = (engine.warnings(now), Vec::new());
    for kind in [AccountKind::Tenant, AccountKind::Project] {
        let mut accounts = engine.accounts(kind, now);
        accounts.retain(|one| kind == AccountKind::Tenant || !one.exact_used.models.is_empty());
        for account in accounts {
            let key = Key::new(
                cede_api::GROUP,
                KindV2::from(kind).name(),
                "",
                &account.name,
            );
            let own = account
                .warnings
                .iter()
                .filter(|one| !of_cluster.contains(one));
            notes.extend(own.map(|warning| Note::on(&key, warning)));
        }
    }
    notes
}

/// Every object that neither counts in the plan nor has an owner in the dump to stand for it.
/// `at_rest` says why a controller would make nothing for an object.
pub(super) fn passed_over(
    dump: &Dump,
    lineage: &Lineage,
    scope: &Scope,
    cluster: &Cluster,
    at_rest: &BTreeMap<Key, &'static str>,
) -> Vec<PassedOver> {
    let (counted, ended) = (counted(dump, lineage, cluster), ended(lineage, cluster));
    let mut groups: BTreeMap<(&str, &str), Vec<String>> = BTreeMap::new();
    for entry in dump.entries() {
        let Entry { key, document, .. } = entry;
        let why = if is_inert(key) {
            "this kind bears on no decision"
        } else if !scope.reads(key) {
            "cede does not read this kind"
        } else if !scope.is_work(key)
            || counted.contains(key)
            || has_owner_to_stand_for_it(key, dump, lineage)
        {
            continue;
        } else if !document.value["metadata"]["deletionTimestamp"].is_null() {
            "being deleted"
        } else if ended.contains(key) || entry.is("", "Pod") && !entry.is_unfinished_pod() {
            FINISHED
        } else if !cluster.is_in_project(&key.namespace) {
            "in a namespace that has no Project in the dump"
        } else if entry.is("batch", "CronJob") {
            "no Job in the dump; `kubectl create job NAME --from=cronjob/NAME --dry-run=client -o json` writes one"
        } else if Kind::wrappers()
            .iter()
            .any(|kind| entry.is(kind.group(), &kind.name))
        {
            "cede schedules what its controller makes, and the dump has none of that"
        } else {
            at_rest
                .get(key)
                .copied()
                .unwrap_or("no pods for cede to place")
        };
        // Only for a kind that cede reads is it known whether the kind has namespaces.
        let namespace = if scope.reads(key) {
            Some(key.namespace.as_str())
        } else {
            document.namespace()
        };
        let name = namespace.map_or_else(
            || key.name.clone(),
            |namespace| format!("{namespace}/{}", key.name),
        );
        groups.entry((&key.kind, why)).or_default().push(name);
    }
    let group = |((kind, why), mut objects): ((&str, &str), Vec<String>)| {
        objects.sort();
        PassedOver {
            kind: kind.into(),
            objects,
            why: why.into(),
        }
    };
    groups.into_iter().map(group).collect()
}

/// In a ring of owners, none can stand for another.
fn has_owner_to_stand_for_it(key: &Key, dump: &Dump, lineage: &Lineage) -> bool {
    let mut owners = lineage.upwards(key).skip(1).peekable();
    owners.peek().is_some_and(|owner| dump.get(owner).is_some()) && owners.all(|owner| owner != key)
}

/// The workloads, the pods that take up room, and the owners of both.
fn counted(dump: &Dump, lineage: &Lineage, cluster: &Cluster) -> BTreeSet<Key> {
    let mut counted = BTreeSet::new();
    for unit in cluster.units().filter(|unit| unit.ended.is_none()) {
        let pods = unit
            .pods
            .iter()
            .map(|pod| Key::new("", "Pod", &unit.root.key.namespace, &pod.name));
        for key in pods.chain([unit.root.key.clone(), unit.owner.key.clone()]) {
            counted.extend(lineage.upwards(&key).cloned());
        }
    }
    for entry in dump.entries() {
        if entry.is_unfinished_pod() && !text(&entry.document.value["spec"]["nodeName"]).is_empty()
        {
            counted.extend(lineage.upwards(&entry.key).cloned());
        }
    }
    counted
}

/// The workloads that have ended, and their owners.
fn ended(lineage: &Lineage, cluster: &Cluster) -> BTreeSet<Key> {
    let units = cluster.units().filter(|unit| unit.ended.is_some());
    // A CronJob outlasts its Jobs.
    units
        .flat_map(|unit| lineage.upwards(&unit.root.key))
        .filter(|key| key.kind != "CronJob")
        .cloned()
        .collect()
}

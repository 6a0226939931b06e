//! ResourceQuotas, which refuse pods one by one as they are created. cede starts a gang only if all
//! of its pods fit.
//!
//! What a quota has left is shared out in the engine's order of [`Precedence`]. So all the work that
//! the engine may start could be created at once, and nobody is stopped for pods that could not.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::{Expression, FieldError, keys};
use cede_engine::{CPU, MEMORY, PODS, Precedence, Resources, WorkloadId, show_amount};
use serde_json::{Value, json};

use crate::translate::blueprint::Blueprint;
use crate::translate::changes::Regrouped;
use crate::translate::meta::{field, in_namespace, items, text};
use crate::translate::requests::{Amounts, LIMITED, amount};
use crate::translate::tallies::Sum;
use crate::translate::unit::Tracked;
use crate::translate::{Cluster, Key};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) struct Quota {
    /// By the quota's own names, such as `requests.cpu`. Only those that pods are charged for.
    hard: Resources,
    /// As Kubernetes last counted it, which is what the API server goes by.
    used: Resources,
    /// Each has a scope's name for its key.
    scopes: Vec<Expression>,
}

/// What one pod counts for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) struct Charge {
    requests: Resources,
    limits: [u64; LIMITED.len()],
    /// The scopes that it is in, with its class under `PriorityClass`.
    scopes: BTreeMap<&'static str, String>,
}

/// The pods of one set that have yet to be created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) struct Uncreated {
    pub charge: Charge,
    pub pods: u32,
    /// How many of them the workload cannot start without.
    pub needed: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::translate) enum Allowance {
    Refused(String),
    /// How many pods of each set must be left out.
    Short(Vec<u32>),
}

/// The resource that one of a quota's names is about, and whether it bounds the limits.
fn subject(name: &str) -> Option<(&str, bool)> {
    if let Some(resource) = name.strip_prefix("limits.") {
        return LIMITED.contains(&resource).then_some((resource, true));
    }
    match name.strip_prefix("requests.") {
        Some("storage") => None,
        Some(resource) => Some((resource, false)),
        None if name == PODS || name == "count/pods" => Some((PODS, false)),
        None => {
            (LIMITED.contains(&name) || name.starts_with("hugepages-")).then_some((name, false))
        }
    }
}

impl Quota {
    pub fn read(quota: &Value) -> Result<Self, FieldError> {
        let amounts = |path: &str| -> Result<Resources, FieldError> {
            let mut amounts = Resources::new();
            for (name, written) in field::<Amounts>(quota, path)?.unwrap_or_default() {
                let Some((resource, _)) = subject(&name) else {
                    continue;
                };
                let read = match amount(resource, &written) {
                    Err(cede_api::BadQuantity::TooLarge(_)) => u64::MAX,
                    read => read.map_err(|error| FieldError::new(&name, error).under(path))?,
                };
                amounts.insert(name, read);
            }
            Ok(amounts)
        };
        let plain = items(&quota["spec"]["scopes"])
            .iter()
            .map(|scope| json!({"key": scope, "operator": "Exists"}));
        let selected = items(&quota["spec"]["scopeSelector"]["matchExpressions"]).iter().map(
            |one| json!({"key": text(&one["scopeName"]), "operator": one["operator"], "values": items(&one["values"])}),
        );
        let scopes = cede_api::from_value(&plain.chain(selected).collect(), "spec.scopeSelector")?;
        Ok(Self {
            hard: amounts("spec.hard")?,
            used: amounts("status.used")?,
            scopes,
        })
    }

    pub fn has_the_rules_of(&self, other: &Self) -> bool {
        self.hard == other.hard && self.scopes == other.scopes
    }

    /// What one pod counts for under each of the quota's names.
    pub fn charges(&self, charge: &Charge) -> impl Iterator<Item = (&String, u64)> {
        let all = self
            .hard
            .keys()
            .map(|name| (name, self.charge(name, charge)));
        all.filter(|(_, amount)| *amount > 0)
    }

    /// What one pod counts for under one of its names.
    fn charge(&self, name: &str, charge: &Charge) -> u64 {
        let passes = |scope: &Expression| {
            scope
                .requirement()
                .test
                .passes(charge.scopes.get(&*scope.key).map(String::as_str))
        };
        match subject(name) {
            _ if !self.scopes.iter().all(passes) => 0,
            Some((resource, true)) => LIMITED
                .iter()
                .position(|one| *one == resource)
                .map_or(0, |at| charge.limits[at]),
            Some((resource, false)) => charge.requests.get(resource).copied().unwrap_or(0),
            None => 0,
        }
    }
}

impl Charge {
    pub fn of(pod: &Blueprint) -> Self {
        let (requests, limits) = (pod.requests.amounts.clone(), pod.requests.limits);
        let is_best_effort = !requests.contains_key(CPU) && !requests.contains_key(MEMORY);
        let mut scopes = BTreeMap::from([
            (
                if is_best_effort {
                    "BestEffort"
                } else {
                    "NotBestEffort"
                },
                String::new(),
            ),
            (
                if pod.spec.active_deadline_seconds.is_some() {
                    "Terminating"
                } else {
                    "NotTerminating"
                },
                String::new(),
            ),
        ]);
        // cede's webhook changes a pod's class before the quota sees it.
        let class = if pod.unadmitted.is_some() {
            keys::NATIVE_CLASS
        } else {
            &pod.spec.priority_class_name.0
        };
        if !class.is_empty() {
            scopes.insert("PriorityClass", class.into());
        }
        if pod.has_terms_across_namespaces() {
            scopes.insert("CrossNamespacePodAffinity", String::new());
        }
        Self {
            requests,
            limits,
            scopes,
        }
    }
}

/// One line of one quota, while it is being shared out.
struct Bound<'a> {
    quota_name: &'a str,
    quota: &'a Quota,
    name: &'a str,
    hard: u64,
    taken: u64,
}

impl Bound<'_> {
    fn cost(&self, charge: &Charge, pods: u32) -> u64 {
        self.quota
            .charge(self.name, charge)
            .saturating_mul(pods.into())
    }

    /// The message leaves out what is in use, so that it does not change with every pod.
    fn refusal(&self, uncreated: &[Uncreated]) -> Option<String> {
        let wanted = uncreated.iter().fold(0u64, |sum, set| {
            sum.saturating_add(self.cost(&set.charge, set.needed))
        });
        if wanted == 0 || self.taken.saturating_add(wanted) <= self.hard {
            return None;
        }
        let Self {
            quota_name,
            name,
            hard,
            ..
        } = self;
        let show =
            |amount| show_amount(subject(name).map_or(name, |(resource, _)| resource), amount);
        let remedy = if wanted > *hard {
            "Ask for less, or for a larger quota"
        } else {
            "Other pods of the namespace, or work ahead of it, have the rest"
        };
        Some(format!(
            "ResourceQuota {quota_name} would refuse its pods (exceeded quota: {name} is limited to {}). {remedy}.",
            show(*hard)
        ))
    }
}

/// Gives a workload as many of its pods as fit. Returns how many of each set do not.
fn take(bounds: &mut [Bound], uncreated: &[Uncreated]) -> Vec<u32> {
    let mut short = Vec::new();
    for set in uncreated {
        let room = |bound: &Bound| {
            bound
                .hard
                .saturating_sub(bound.taken)
                .checked_div(bound.cost(&set.charge, 1))
        };
        let fitting = bounds
            .iter()
            .filter_map(room)
            .min()
            .map_or(set.pods, |room| room.min(set.pods.into()) as u32);
        for bound in bounds.iter_mut() {
            bound.taken = bound.taken.saturating_add(bound.cost(&set.charge, fitting));
        }
        short.push(set.pods - fitting);
    }
    short
}

impl Cluster {
    /// Says where a workload stands with the engine.
    pub(crate) fn set_precedence(&mut self, id: &WorkloadId, new: Precedence) {
        if self.precedences.insert(id.clone(), new) != Some(new) && self.claimants.contains(id) {
            self.touch_workload(id);
        }
    }

    /// The workloads whose precedence matters.
    pub(crate) fn quota_claimants(&self) -> Vec<WorkloadId> {
        self.claimants.iter().cloned().collect()
    }

    pub(super) fn is_over_quota(&self, root: &Key) -> bool {
        let mut ids = self
            .memories
            .get(root)
            .into_iter()
            .flat_map(|memory| &memory.ids);
        ids.any(|id| matches!(self.allowances.get(id), Some(Allowance::Refused(_))))
    }

    /// The namespaces where a quota, its use or a claim on it has changed.
    pub(in crate::translate) fn quotas_to_share(&self, regrouped: &Regrouped) -> BTreeSet<String> {
        let changed = self.tallies.changed.iter();
        let mut namespaces: BTreeSet<_> = changed
            .filter(|key| self.objects.admission.quotas.contains_key(key))
            .map(|key| key.namespace.clone())
            .collect();
        for (id, old) in regrouped {
            for Tracked { unit, handling } in old.as_deref().into_iter().chain(self.tracked(id)) {
                if !handling.uncreated.is_empty() {
                    namespaces.insert(unit.root.key.namespace.clone());
                }
            }
        }
        namespaces
    }

    /// Shares out a namespace's quotas again, and marks the workloads whose allowance has changed.
    pub(in crate::translate) fn share_quotas(&mut self, namespace: &str) {
        for (id, root, allowance) in self.allowances_in(namespace) {
            if self.allowances.get(&id) == allowance.as_ref() {
                continue;
            }
            self.touch_workload(&id);
            let was_refused = match allowance {
                Some(allowance) => self.allowances.insert(id, allowance),
                None => self.allowances.remove(&id),
            };
            // The last dry run may have been refused for the same cause.
            if was_refused.is_some() && self.is_refused(&root) {
                self.stale_trials.roots.push(root);
            }
        }
    }

    /// The workloads of a namespace that claim some of its quotas, or did when those were last
    /// shared out.
    fn claimants_in(&self, namespace: &str) -> impl Iterator<Item = &Tracked> {
        // `0` is the character after `/`.
        let [first, end] = ['/', '0'].map(|next| WorkloadId::from(&*format!("{namespace}{next}")));
        let mut ids: BTreeSet<_> = self.claimants.range(&first..&end).collect();
        ids.extend(self.allowances.range(&first..&end).map(|(id, _)| id));
        ids.into_iter().filter_map(|id| self.tracked(id))
    }

    fn allowances_in(&self, namespace: &str) -> Vec<(WorkloadId, Key, Option<Allowance>)> {
        let mut bounds = Vec::new();
        for (key, quota) in in_namespace(&self.objects.admission.quotas, namespace) {
            for (name, hard) in &quota.hard {
                bounds.push(Bound {
                    quota_name: &key.name,
                    quota,
                    name,
                    hard: *hard,
                    taken: self.tallies.get(key, Sum::Charged(name.clone())),
                });
            }
        }
        if bounds.is_empty() || !self.is_in_project(namespace) {
            return Vec::new();
        }
        let mut claimants: Vec<_> = self
            .claimants_in(namespace)
            .map(|tracked| (self.precedence_of(tracked), tracked))
            .collect();
        claimants.sort_by_key(|(precedence, _)| *precedence);
        let mut allowances = Vec::new();
        for (precedence, Tracked { unit, handling }) in claimants {
            // Kubernetes' count may hold an admitted gang's pods before they are seen here, so only
            // waiters go by it.
            if !precedence.is_admitted() {
                for bound in &mut bounds {
                    bound.taken = bound
                        .taken
                        .max(bound.quota.used.get(bound.name).copied().unwrap_or(0));
                }
            }
            let allowance = match bounds
                .iter()
                .find_map(|bound| bound.refusal(&handling.uncreated))
            {
                Some(why) => Some(Allowance::Refused(why)),
                None if !precedence.takes_a_share => None,
                None => {
                    let short = take(&mut bounds, &handling.uncreated);
                    short
                        .iter()
                        .any(|pods| *pods > 0)
                        .then_some(Allowance::Short(short))
                }
            };
            allowances.push((unit.workload.id.clone(), unit.root.key.clone(), allowance));
        }
        allowances
    }

    fn precedence_of(&self, Tracked { unit, handling }: &Tracked) -> Precedence {
        let planned = self.precedences.get(&unit.workload.id).copied();
        planned
            .unwrap_or_default()
            .as_seen(&unit.workload, &unit.presence, handling.is_blocked)
    }
}

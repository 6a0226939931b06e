//! ResourceQuotas, which refuse pods one by one as they are created. cede starts a gang only if all
//! of its pods fit.
//!
//! What a quota has left is shared out in the engine's order of [`Precedence`]. So all the work that
//! the engine may start could be created at once, and nobody is stopped for pods that could not.

use std::collections::{BTreeMap, BTreeSet};

use cede_api::{Expression, FieldError, keys};
use cede_engine::{CPU, MEMORY, PODS, Precedence, Resources, WorkloadId, show_amount};
use serde_json::{Value, json};

use super::sharing::{Claims, Supply, how_many_fit};
use crate::translate::blueprint::Blueprint;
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
}

impl Bound<'_> {
    fn cost(&self, charge: &Charge, pods: u32) -> u64 {
        self.quota
            .charge(self.name, charge)
            .saturating_mul(pods.into())
    }

    /// The message leaves out what is in use, so that it does not change with every pod.
    fn refusal(&self, supply: &mut Supply, uncreated: &[Uncreated]) -> Option<String> {
        let wanted = uncreated.iter().fold(0u64, |sum, set| {
            sum.saturating_add(self.cost(&set.charge, set.needed))
        });
        if supply.has(wanted) {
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

/// Takes a workload's share, which is as many of its pods as fit. `None` unless it lacks any.
fn serve(
    bounds: &[Bound],
    supplies: &mut [Supply],
    precedence: Precedence,
    uncreated: &[Uncreated],
) -> Option<Allowance> {
    for (bound, supply) in bounds.iter().zip(&mut *supplies) {
        if let Some(why) = bound.refusal(supply, uncreated) {
            return Some(Allowance::Refused(why));
        }
    }
    if !precedence.takes_a_share {
        return None;
    }
    let mut short = Vec::new();
    for set in uncreated {
        let costs = Vec::from_iter(bounds.iter().map(|bound| bound.cost(&set.charge, 1)));
        let fitting = how_many_fit(supplies, &costs, set.pods);
        for (supply, cost) in supplies.iter_mut().zip(costs) {
            supply.take(cost.saturating_mul(fitting.into()));
        }
        short.push(set.pods - fitting);
    }
    let is_short = short.iter().any(|pods| *pods > 0);
    is_short.then_some(Allowance::Short(short))
}

/// The claims on every namespace's quotas, as they were last shared out.
#[derive(Default)]
pub(in crate::translate) struct Shares {
    /// The workloads whose claims may have changed since.
    pub stale: BTreeSet<WorkloadId>,
    precedences: BTreeMap<WorkloadId, Precedence>,
    by_namespace: BTreeMap<String, Queues>,
}

#[derive(Default)]
struct Queues {
    admitted: Claims<(Precedence, WorkloadId)>,
    waiting: Claims<(Precedence, WorkloadId)>,
}

impl Queues {
    const fn of(&mut self, precedence: Precedence) -> &mut Claims<(Precedence, WorkloadId)> {
        if precedence.is_admitted() {
            &mut self.admitted
        } else {
            &mut self.waiting
        }
    }
}

impl Shares {
    fn set(&mut self, namespace: &str, id: &WorkloadId, new: Option<Precedence>) {
        if let Some(old) = self.precedences.remove(id)
            && let Some(queues) = self.by_namespace.get_mut(namespace)
        {
            queues.of(old).remove(&(old, id.clone()));
        }
        if let Some(new) = new {
            let queues = self.by_namespace.entry(namespace.into()).or_default();
            queues.of(new).insert((new, id.clone()));
            self.precedences.insert(id.clone(), new);
        }
    }
}

fn namespace_of(id: &WorkloadId) -> &str {
    id.parts().unwrap_or_default().0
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

    /// For when a namespace's quotas have other rules, so that no earlier answer stands.
    pub(in crate::translate) fn forget_shares_in(&mut self, namespace: &str) {
        // `0` is the character after `/`.
        let [first, end] = ['/', '0'].map(|next| WorkloadId::from(&*format!("{namespace}{next}")));
        for id in self.claimants.range(first..end) {
            self.allowances.remove(id);
            self.shares.stale.insert(id.clone());
        }
        self.shares.by_namespace.remove(namespace);
    }

    /// Shares out again what has changed, and marks the workloads whose allowance is different.
    /// Returns how many it served.
    pub(in crate::translate) fn share_quotas(&mut self) -> usize {
        let is_quota = |key: &&Key| self.objects.admission.quotas.contains_key(key);
        let changed = self.tallies.changed.iter().filter(is_quota);
        let mut namespaces = BTreeSet::from_iter(changed.map(|key| key.namespace.clone()));
        let mut served = Vec::new();
        for id in std::mem::take(&mut self.shares.stale) {
            let namespace = namespace_of(&id);
            let claims = self.claimants.contains(&id) && self.is_in_project(namespace);
            let precedence = match self.tracked(&id) {
                Some(tracked) if claims => Some(self.precedence_of(tracked)),
                _ => None,
            };
            self.shares.set(namespace, &id, precedence);
            namespaces.insert(namespace.into());
            if precedence.is_none() {
                served.push((id, None));
            }
        }
        for namespace in namespaces {
            if let Some(mut queues) = self.shares.by_namespace.remove(&namespace) {
                served.extend(self.serve_in(&namespace, &mut queues));
                self.shares.by_namespace.insert(namespace, queues);
            }
        }
        let count = served.len();
        for (id, allowance) in served {
            self.set_allowance(id, allowance);
        }
        count
    }

    fn serve_in(
        &self,
        namespace: &str,
        queues: &mut Queues,
    ) -> Vec<(WorkloadId, Option<Allowance>)> {
        let (mut bounds, mut left) = (Vec::new(), Vec::new());
        for (key, quota) in in_namespace(&self.objects.admission.quotas, namespace) {
            for (name, hard) in &quota.hard {
                let charged = self.tallies.get(key, Sum::Charged(name.clone()));
                left.push(i128::from(*hard) - i128::from(charged));
                bounds.push(Bound {
                    quota_name: &key.name,
                    quota,
                    name,
                    hard: *hard,
                });
            }
        }
        let mut served = Vec::new();
        let mut serve_one = |(precedence, id): &(Precedence, WorkloadId),
                             supplies: &mut [Supply]| {
            if let Some(Tracked { handling, .. }) = self.tracked(id) {
                let allowance = serve(&bounds, supplies, *precedence, &handling.uncreated);
                served.push((id.clone(), allowance));
            }
        };
        queues.admitted.share(&mut left, &mut serve_one);
        // Kubernetes' count may hold an admitted gang's pods before they are seen here, so only
        // waiters go by it.
        for (left, bound) in left.iter_mut().zip(&bounds) {
            let used = bound.quota.used.get(bound.name).copied().unwrap_or(0);
            *left = (*left).min(i128::from(bound.hard) - i128::from(used));
        }
        queues.waiting.share(&mut left, &mut serve_one);
        served
    }

    fn set_allowance(&mut self, id: WorkloadId, allowance: Option<Allowance>) {
        if self.allowances.get(&id) == allowance.as_ref() {
            return;
        }
        self.touch_workload(&id);
        let root = self.unit(&id).map(|unit| unit.root.key.clone());
        let was_refused = match allowance {
            Some(allowance) => self.allowances.insert(id, allowance),
            None => self.allowances.remove(&id),
        };
        // The last dry run may have been refused for the same cause.
        if let Some(root) = root
            && was_refused.is_some()
            && self.is_refused(&root)
        {
            self.stale_trials.roots.push(root);
        }
    }

    fn precedence_of(&self, Tracked { unit, handling }: &Tracked) -> Precedence {
        let planned = self.precedences.get(&unit.workload.id).copied();
        planned
            .unwrap_or_default()
            .as_seen(&unit.workload, &unit.presence, handling.is_blocked)
    }
}

//! The sums over pods that PodDisruptionBudgets and ResourceQuotas need, kept up to date one pod at
//! a time.

use std::collections::{BTreeMap, BTreeSet};

use super::Cluster;
use super::admission::quotas::Charge;
use super::meta::{Key, in_namespace};

/// One sum of a budget or a quota.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sum {
    /// The pods under a budget that have neither finished nor begun to leave. The next four count
    /// some of these.
    Covered,
    /// Kubernetes evicts no pod that two budgets cover.
    CoveredTwice,
    ReadyOutsiders,
    RunningMembers,
    UnreadyMembers,
    /// What pods are charged under one of a quota's names, such as `requests.cpu`.
    Charged(String),
}

/// What one pod adds to one sum of the budget or quota with this key.
type Term = ((Key, Sum), u64);

#[derive(Default)]
pub(super) struct Tallies {
    /// Pods to count again.
    pub stale: BTreeSet<Key>,
    /// The budgets and quotas that have changed, or whose sums have.
    pub changed: BTreeSet<Key>,
    terms: BTreeMap<Key, Vec<Term>>,
    sums: BTreeMap<(Key, Sum), u128>,
}

impl Tallies {
    pub fn get(&self, of: &Key, sum: Sum) -> u64 {
        let total = self.sums.get(&(of.clone(), sum)).copied().unwrap_or(0);
        total.try_into().unwrap_or(u64::MAX)
    }

    /// The budgets that count a pod among their running members.
    pub fn budgets_over(&self, pod: &Key) -> impl Iterator<Item = &Key> + use<'_> {
        let terms = self.terms.get(pod).into_iter().flatten();
        terms
            .filter(|((_, sum), _)| *sum == Sum::RunningMembers)
            .map(|((budget, _), _)| budget)
    }

    fn set(&mut self, pod: Key, new: Vec<Term>) {
        if self.terms.get(&pod).map_or(&[][..], Vec::as_slice) == new {
            return;
        }
        let mut differences: BTreeMap<(Key, Sum), i128> = BTreeMap::new();
        for (sum, amount) in self.terms.remove(&pod).unwrap_or_default() {
            *differences.entry(sum).or_default() -= i128::from(amount);
        }
        for (sum, amount) in &new {
            *differences.entry(sum.clone()).or_default() += i128::from(*amount);
        }
        differences.retain(|_, difference| *difference != 0);
        for (sum, difference) in differences {
            self.changed.insert(sum.0.clone());
            let before = self.sums.remove(&sum).unwrap_or(0);
            let total = before.saturating_add_signed(difference);
            if total > 0 {
                self.sums.insert(sum, total);
            }
        }
        if !new.is_empty() {
            self.terms.insert(pod, new);
        }
    }
}

impl Cluster {
    /// For when a quota of the namespace counts other pods than it did.
    pub(super) fn count_again_in(&mut self, namespace: &str) {
        let pods = in_namespace(&self.objects.pods, namespace);
        self.tallies.stale.extend(pods.map(|(key, _)| key.clone()));
    }

    pub(super) fn count_stale_pods(&mut self) {
        for key in std::mem::take(&mut self.tallies.stale) {
            let terms = self.terms_of(&key);
            self.tallies.set(key, terms);
        }
    }

    fn terms_of(&self, key: &Key) -> Vec<Term> {
        let mut terms = Vec::new();
        let Some(pod) = self.objects.pods.get(key).filter(|pod| !pod.finished()) else {
            return terms;
        };
        if pod.blueprint.unadmitted.is_none() {
            for (of, quota) in in_namespace(&self.objects.admission.quotas, &key.namespace) {
                for (name, amount) in quota.charges(&Charge::of(&pod.blueprint)) {
                    terms.push(((of.clone(), Sum::Charged(name.clone())), amount));
                }
            }
        }
        if pod.leaving() {
            return terms;
        }
        let budgets = self
            .objects
            .budgets
            .covering(&key.namespace, &pod.meta().labels);
        let is_member = self.membership.contains_key(key);
        for of in &budgets {
            for (sum, counts) in [
                (Sum::Covered, true),
                (Sum::CoveredTwice, budgets.len() > 1),
                (Sum::ReadyOutsiders, !is_member && pod.ready),
                (Sum::RunningMembers, is_member && pod.is_running()),
                (
                    Sum::UnreadyMembers,
                    is_member && pod.is_running() && !pod.ready,
                ),
            ] {
                if counts {
                    terms.push((((*of).clone(), sum), 1));
                }
            }
        }
        terms
    }
}

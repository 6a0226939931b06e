//! What an administrator should know, of one account and of the cluster.

use std::collections::BTreeSet;

use super::{capacity, windows, workloads};
use crate::ledger::{CardSize, Heading, Posting, View};
use crate::model::*;
use crate::rules::{allowance, budget, idle};
use crate::world::{AccountKey, Amount, Stated, World, exact, rounded};

/// With fewer workloads than this, their mix of classes says little.
const ENOUGH_TO_JUDGE_CLASSES: usize = 10;

/// `None` stands for cards of no particular maker.
type Vendors = BTreeSet<Option<Vendor>>;

/// What the warnings of every account depend on.
pub struct Survey<'a> {
    oversubscription: Option<String>,
    vendors: Vendors,
    /// Of the cards that are installed.
    models: BTreeSet<&'a str>,
}

impl<'a> Survey<'a> {
    pub fn of(view: &View<'a>) -> Self {
        let vendor = |(res, ..): &CardSize| Vendor::of(&view.catalogue[*res].name);

        Self {
            oversubscription: oversubscription(view),
            vendors: view.card_sizes().map(vendor).collect(),
            models: view.models().collect(),
        }
    }

    pub fn warnings_for(&self, view: &View, key: AccountKey, month_used: Cost) -> Vec<String> {
        let (account, mut warnings) = (view.account(key), Vec::new());
        if let Some(fault) = &account.fault {
            warnings.push(format!("It cannot be read: {fault}"));
        }
        if let Some(stated) = account.stated() {
            warnings.extend(budget_warning(stated.monthly_budget, month_used));
            warnings.extend(idle_warning(view, key, &self.vendors));
            warnings.extend(self.unknown_models(stated.sharing));
            warnings.extend(tree_warnings(view, key));
            warnings.extend(understated_quotas(view, key, &stated));
            warnings.extend(quota_above_limit(view, key));
        }
        if view.usage(key).gpu_quota() > 0 {
            warnings.extend(self.oversubscription.clone());
        }
        warnings
    }

    fn unknown_models(&self, sharing: &Sharing) -> Vec<String> {
        let named = [("quota", &sharing.quota), ("limit", &sharing.limit)].into_iter();
        let named =
            named.flat_map(|(field, gpus)| gpus.models.keys().map(move |name| (field, name)));
        let is_real = |name: &str| self.models.iter().any(|model| model_matches(name, model));
        let warning = |(field, name): (&str, &String)| {
            let fix = match self.models.iter().min_by_key(|model| distance(name, model)) {
                Some(nearest) => format!("the nearest is {nearest}"),
                None => "no node names its model".into(),
            };
            format!("{field}.models.{name} matches no card; {fix}.")
        };
        named
            .filter(|(_, name)| !is_real(name))
            .map(warning)
            .collect()
    }
}

/// The fewest edits that turn a name into a model's, or into one word of that.
fn distance(name: &str, model: &str) -> usize {
    let (name, model) = (name.to_lowercase(), model.to_lowercase());
    let words = model.split(['_', '-', ' ']).chain([model.as_str()]);
    let distances = words.map(|word| strsim::damerau_levenshtein(&name, word));
    distances.min().unwrap_or(usize::MAX)
}

fn tree_warnings(view: &View, key: AccountKey) -> Vec<String> {
    let account = view.account(key);
    let Some(tenant) = &account.tenant else {
        return Vec::new();
    };
    let exists = |kind, name: &str| {
        let found = view.find_account(kind, name);
        found.is_some_and(|key| view.account(key).is_known())
    };
    let parent = tenant.parent.iter().map(|name| (AccountKind::Tenant, name));
    let projects = tenant
        .projects
        .iter()
        .map(|name| (AccountKind::Project, name));
    let missing = parent
        .chain(projects)
        .filter(|(kind, name)| !exists(*kind, name));
    let missing = missing
        .map(|(kind, name)| format!("It names {} {name}, which does not exist yet.", kind.name()));
    let faults = account
        .tree_faults
        .iter()
        .map(|fault| format!("Part of it is left out: {fault}."));
    faults.chain(missing).collect()
}

/// Where a tenant states less than the sum of the quotas beneath it.
fn understated_quotas(view: &View, key: AccountKey, stated: &Stated) -> Vec<String> {
    let (own, usage) = (allowance::stated_quota(stated), view.usage(key));
    let of_dimension = |dimension: Dimension| {
        let amounts = [own.get(dimension)?, usage.quota(dimension)?];
        Some((dimension.to_string(), dimension, amounts))
    };
    let of_model = |(model, gpus): (&String, &Gpus)| {
        let in_force = view
            .allowance(key)?
            .models
            .get(&Heading::QuotaModel(view.names.of(model)))?;
        Some((
            format!("models.{model}"),
            Dimension::Gpus,
            [(*gpus).into(), *in_force],
        ))
    };
    let warning = |(field, dimension, amounts): (String, Dimension, [Amount; 2])| {
        let [own, sum] = amounts.map(|amount| show(dimension, amount));
        format!(
            "quota.{field} is {own}, and the quotas beneath it add up to {sum}, which count instead."
        )
    };
    let of_models = stated.sharing.quota.models.iter().filter_map(of_model);
    let all = Dimension::ALL
        .into_iter()
        .filter_map(of_dimension)
        .chain(of_models);
    all.filter(|(.., [own, in_force])| own < in_force)
        .map(warning)
        .collect()
}

/// Where a tenant's limit is too low for all the quotas beneath it.
fn quota_above_limit(view: &View, key: AccountKey) -> Option<String> {
    let usage = view.usage(key);
    let [quota, limit] = [usage.gpu_quota(), usage.limit(Dimension::Gpus)?].map(exact);
    (view.account(key).tenant.is_some() && quota > limit).then(|| {
        format!("limit.gpus is {limit}, and the quotas beneath it add up to {quota}, so not all can be met at once.")
    })
}

/// An amount in words, exactly.
pub fn show(dimension: Dimension, amount: Amount) -> String {
    match dimension {
        Dimension::Gpus => exact(amount).in_words(),
        _ => dimension.show(rounded(dimension, amount)),
    }
}

fn budget_warning(budget: Option<Cost>, used: Cost) -> Option<String> {
    let budget = budget?;
    if used >= budget {
        return Some(format!("It has spent this month's {budget}."));
    }
    (used >= budget::warning_level(budget))
        .then(|| format!("It has used 80% of this month's {budget}."))
}

fn idle_warning(view: &View, key: AccountKey, vendors: &Vendors) -> Option<String> {
    let rule = view.account(key).project.as_ref()?.idle.as_ref()?;
    let is_unwatched =
        |vendor: &Option<Vendor>| vendor.is_some_and(|one| !rule.vendors.contains(&one));
    if !vendors.is_empty() && vendors.iter().all(is_unwatched) {
        let names = vendors.iter().flatten().map(|vendor| vendor.name());
        let names = listed(&Vec::from_iter(names));
        return Some(format!(
            "Idle preemption watches none of the cluster's GPUs; add {names} to idlePreemption.vendors."
        ));
    }
    // A first reading takes a while to come.
    let settled_by = view.now - rule.timer.min(view.settings.young);
    let is_settled = |one: &&Posting| one.clock.started.is_some_and(|at| at <= settled_by);
    let mut watched = view
        .placed(key)
        .filter(is_settled)
        .map(|one| view.work(one.work))
        .filter(|work| idle::rule(view, work).is_some())
        .peekable();
    let is_blind =
        watched.peek().is_some() && watched.all(|work| idle::fresh_readings(view, work).is_none());
    is_blind.then(|| "Idle preemption gets no readings of its GPUs; check the exporters and their pod labels.".into())
}

fn oversubscription(view: &View) -> Option<String> {
    let [quotas, healthy] = capacity::quotas_and_healthy(view).map(exact);
    (quotas > healthy).then(|| format!("Quotas add up to {quotas} GPUs, and only {healthy} are healthy, so not every quota can be met at once."))
}

/// About the cluster as a whole.
pub fn of_cluster(world: &World, view: &View, audience: Audience) -> Vec<String> {
    let mut warnings = Vec::from_iter(oversubscription(view));
    for window in windows::views(view, audience) {
        if let Some(message) = window.message
            && window.end.is_none_or(|end| view.now < end)
        {
            warnings.push(format!("Reservation {}: {message}.", window.name));
        }
    }
    for node in view.nodes() {
        let is_for_gpus = node.installed_gpus() > 0 || node.condition.set_aside.is_some();
        if is_for_gpus && let Some(why) = capacity::why_set_aside(view, node) {
            warnings.push(format!("Node {} takes no new GPU work: {why}.", node.name));
        }
    }
    let classes = workloads::classes(world, view);
    let count = |least: i32| -> usize {
        let counted = classes.iter().filter(|one| one.value >= least);
        counted.map(|one| one.workloads).sum()
    };
    let high = view.classes.get("high").map_or(i32::MAX, |one| one.value);
    let (urgent, all) = (count(high), count(i32::MIN));
    if all >= ENOUGH_TO_JUDGE_CLASSES && 2 * urgent > all {
        warnings.push(format!("{urgent} of {all} workloads are high or above, so priority decides little; consider maxPriority."));
    }
    warnings
}

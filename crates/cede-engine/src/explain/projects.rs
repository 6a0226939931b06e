//! Projects as people see them, and what an administrator should know.

use std::collections::BTreeSet;

use super::{capacity, windows, workloads};
use crate::ledger::{CardSize, Posting, View};
use crate::model::*;
use crate::rules::{budget, idle};
use crate::world::{AccountKey, World, narrow};

/// With fewer workloads than this, their mix of classes says little.
const ENOUGH_TO_JUDGE_CLASSES: usize = 10;

/// `None` stands for cards of no particular maker.
type Vendors = BTreeSet<Option<Vendor>>;

pub fn views(view: &View) -> Vec<ProjectView> {
    let oversubscription = oversubscription(view);
    let vendor = |(res, ..): &CardSize| Vendor::of(&view.catalogue[*res].name);
    let vendors = view.card_sizes().map(vendor).collect();
    let project_view = |key: AccountKey| {
        let (account, usage) = (view.account(key), view.usage(key));
        let (project, used) = (account.project.as_ref(), usage.total() + usage.going);
        let over =
            |one| Some((one, narrow(used[one] - usage.quota(one)?))).filter(|(_, over)| *over > 0);
        let running = view.placed(key).filter(|one| one.stay.runs()).count();
        let month_used = budget::read_at(view, account.meter, view.now).used;
        let mut warnings = Vec::new();
        if let Some(fault) = &account.fault {
            warnings.push(format!("It cannot be read: {fault}"));
        }
        if let Some(project) = project {
            warnings.extend(budget_warning(project, month_used));
            warnings.extend(idle_warning(view, key, &vendors));
        }
        if usage.gpu_quota() > 0 {
            warnings.extend(oversubscription.clone());
        }
        let mut rations = used.rations();
        rations.retain(|one, _| *one != Dimension::Workloads || usage.limit(*one).is_some());
        ProjectView {
            name: account.name.clone(),
            quota: project.map(|one| one.quota.clone()).unwrap_or_default(),
            limit: project.map(|one| one.limit.clone()).unwrap_or_default(),
            used: rations,
            borrowed: Dimension::ALL.into_iter().filter_map(over).collect(),
            running,
            waiting: account.works.len() - running,
            month_used,
            month_budget: project.and_then(|one| one.monthly_budget),
            warnings,
        }
    };
    let is_known = |key: &AccountKey| {
        view.account(*key).project.is_some() || view.account(*key).fault.is_some()
    };
    view.accounts().filter(is_known).map(project_view).collect()
}

fn budget_warning(project: &Project, used: Cost) -> Option<String> {
    let budget = project.monthly_budget?;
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
    let (quotas, healthy) = capacity::quotas_and_healthy(view);
    (quotas > healthy).then(|| format!("Quotas add up to {quotas} GPUs, and only {healthy} are healthy, so not every quota can be met at once."))
}

/// About the cluster as a whole.
pub fn warnings(world: &World, view: &View) -> Vec<String> {
    let mut warnings = Vec::from_iter(oversubscription(view));
    for window in windows::views(view) {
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

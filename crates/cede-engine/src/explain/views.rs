//! Workloads, projects and classes, as people and scripts see them.

use std::collections::{BTreeMap, BTreeSet};

use crate::budget::warning_level;
use crate::engine::Engine;
use crate::model::{
    BUILT_IN_CLASSES, ClassView, Cost, Dimension, ProjectView, Time, Vendor, WorkloadId,
    WorkloadView, is_gpu, listed,
};
use crate::state::accounts::Account;
use crate::state::amounts::{Amount, narrow};

/// With fewer workloads than this, their mix of classes says little.
const ENOUGH_TO_JUDGE_CLASSES: usize = 10;

impl Engine {
    pub fn view(&self, id: &WorkloadId, now: Time) -> Option<WorkloadView> {
        self.by_id.get(id).map(|index| self.view_of(*index, now))
    }

    /// Every workload, by id.
    pub fn views(&self, now: Time) -> Vec<WorkloadView> {
        self.by_id
            .values()
            .filter(|work| !self.works[**work].spec.guest)
            .map(|work| self.view_of(*work, now))
            .collect()
    }

    pub(crate) fn nodes_of(&self, index: usize) -> Vec<String> {
        let names: BTreeSet<_> = self.entries[index]
            .seats
            .iter()
            .map(|seat| &self.nodes[seat.node].spec.name)
            .collect();
        names.into_iter().cloned().collect()
    }

    pub(super) fn view_of(&self, index: usize, now: Time) -> WorkloadView {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        let (runs, checkpoint) = (entry.stay.runs(), self.last_checkpoint(work, now));
        WorkloadView {
            workload: work.id().clone(),
            project: work.spec.project.clone(),
            owner: work.declared.owner.clone(),
            class: work.class_name().into(),
            priority: (runs || work.class.is_some()).then(|| work.priority()),
            preemptible: work.preemptible(),
            gpus: narrow(if runs { entry.share } else { work.form.share }.gpus()),
            phase: work.standing.phase(),
            inside_quota: self.is_inside_quota(index, now),
            nodes: if runs {
                self.nodes_of(index)
            } else {
                Vec::new()
            },
            submitted: work.spec.submitted,
            started: work.run().and_then(|run| run.started),
            interruptions: work.standing.interruptions,
            last_checkpoint: checkpoint.map(|(at, _)| at),
            checkpoint_verified: checkpoint.is_some_and(|(_, reported)| reported),
            cost: runs.then(|| entry.cost(now)),
            idle: self.idle_view(index, now),
        }
    }

    pub fn projects(&self, now: Time) -> Vec<ProjectView> {
        let (oversubscribed, vendors) = (self.oversubscription(), self.vendors());
        let known = self
            .accounts
            .iter()
            .map(|(_, account)| account)
            .filter(|one| one.spec.is_some() || one.fault.is_some());
        let view = |account: &Account| {
            let used = account.usage(i64::MIN) + account.going;
            let over = |one: Dimension| {
                Some((one, narrow(used[one] - account.quota[one as usize]?)))
                    .filter(|(_, over)| *over > 0)
            };
            let running = account
                .placed
                .iter()
                .filter(|work| self.entries[**work].stay.runs())
                .count();
            let month_used = self.read_meter(account.meter, now).used;
            let mut warnings = self.project_warnings(account, month_used, &vendors, now);
            warnings.extend(
                oversubscribed
                    .clone()
                    .filter(|_| account.quota[Dimension::Gpus as usize] > Some(0)),
            );
            ProjectView {
                name: account.name.clone(),
                quota: account
                    .spec
                    .as_ref()
                    .map(|spec| spec.quota.clone())
                    .unwrap_or_default(),
                limit: account
                    .spec
                    .as_ref()
                    .map(|spec| spec.limit.clone())
                    .unwrap_or_default(),
                used: used
                    .rations()
                    .into_iter()
                    .filter(|(one, _)| {
                        *one != Dimension::Workloads || account.limit[*one as usize].is_some()
                    })
                    .collect(),
                borrowed: Dimension::ALL.into_iter().filter_map(over).collect(),
                running,
                waiting: account.works.len() - running,
                month_used,
                month_budget: account.spec.as_ref().and_then(|spec| spec.monthly_budget),
                warnings,
            }
        };
        known.map(view).collect()
    }

    /// The makers of the cluster's GPUs. `None` stands for cards of no particular maker.
    fn vendors(&self) -> BTreeSet<Option<Vendor>> {
        let resources = self
            .nodes
            .existing()
            .flat_map(|(_, node)| &node.spec.allocatable);
        resources
            .filter(|(name, count)| is_gpu(name) && **count > 0)
            .map(|(name, _)| Vendor::of(name))
            .collect()
    }

    fn project_warnings(
        &self,
        account: &Account,
        used: Cost,
        vendors: &BTreeSet<Option<Vendor>>,
        now: Time,
    ) -> Vec<String> {
        let mut warnings: Vec<_> = account
            .fault
            .iter()
            .map(|fault| format!("It cannot be read: {fault}"))
            .collect();
        let Some(project) = &account.spec else {
            return warnings;
        };
        match project.monthly_budget {
            Some(budget) if used >= budget => {
                warnings.push(format!("It has spent this month's {budget}."))
            }
            Some(budget) if used >= warning_level(budget) => {
                warnings.push(format!("It has used 80% of this month's {budget}."))
            }
            _ => {}
        }
        let Some(rule) = &project.idle else {
            return warnings;
        };
        // A first reading takes a while to come.
        let settled = |work: &usize| {
            self.entries[*work]
                .clock
                .started
                .is_some_and(|at| now - at >= rule.timer.min(self.settings.young))
        };
        let mut watched = account
            .placed
            .iter()
            .copied()
            .filter(|work| self.idle_rule(*work).is_some())
            .filter(settled)
            .peekable();
        if !vendors.is_empty()
            && vendors
                .iter()
                .all(|vendor| vendor.is_some_and(|vendor| !rule.vendors.contains(&vendor)))
        {
            let has: Vec<_> = vendors
                .iter()
                .flatten()
                .map(|vendor| vendor.name())
                .collect();
            warnings.push(format!(
                "Idle preemption watches none of the cluster's GPUs; add {} to idlePreemption.vendors.",
                listed(&has)
            ));
        } else if watched.peek().is_some() && !self.has_readings(watched, now) {
            warnings
                .push("Idle preemption gets no readings of its GPUs; check the exporters and their pod labels.".into());
        }
        warnings
    }

    pub(super) fn healthy_gpus(&self) -> Amount {
        self.nodes
            .existing()
            .map(|(index, _)| self.healthy_on(index))
            .sum()
    }

    pub(super) fn total_quota(&self) -> Amount {
        self.accounts
            .iter()
            .filter_map(|(_, account)| account.quota[Dimension::Gpus as usize])
            .sum()
    }

    fn oversubscription(&self) -> Option<String> {
        let (quotas, healthy) = (self.total_quota(), self.healthy_gpus());
        (quotas > healthy).then(|| {
            format!(
                "Quotas add up to {quotas} GPUs, and only {healthy} are healthy, so not every quota can be met at once."
            )
        })
    }

    /// From the highest down.
    pub fn classes(&self) -> Vec<ClassView> {
        let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
        for work in self
            .by_id
            .values()
            .map(|work| &self.works[*work])
            .filter(|work| !work.spec.guest)
        {
            *counts.entry(work.class_name()).or_default() += 1;
        }
        let names: BTreeSet<&str> = BUILT_IN_CLASSES
            .iter()
            .map(|(name, _)| *name)
            .chain(self.classes.objects.keys().map(String::as_str))
            .collect();
        let view = |name: &str| {
            let class = self.classes.get(name)?;
            let patience = self.classes.patience(class.value, &self.settings);
            Some(ClassView {
                name: name.into(),
                value: class.value,
                preempts: class.preempts,
                global_default: self.classes.default_name() == name,
                urgency: patience.urgency,
                head_start: patience.head_start,
                max_wait: patience.max_wait,
                workloads: counts.get(name).copied().unwrap_or(0),
            })
        };
        let mut views: Vec<_> = names.into_iter().filter_map(view).collect();
        views.sort_by_key(|view| std::cmp::Reverse(view.value));
        views
    }

    /// What an administrator should know about the cluster as a whole.
    pub fn warnings(&self, now: Time) -> Vec<String> {
        let mut warnings: Vec<_> = self.oversubscription().into_iter().collect();
        for view in self
            .reservations(now)
            .into_iter()
            .filter(|view| view.end.is_none_or(|end| now < end))
        {
            warnings.extend(
                view.message
                    .map(|message| format!("Reservation {}: {message}.", view.name)),
            );
        }
        for (index, node) in self.nodes.existing() {
            let has_cards = node.installed_gpus() > 0 || node.set_aside.is_some();
            if let Some(why) = self.why_set_aside(index, now).filter(|_| has_cards) {
                warnings.push(format!(
                    "Node {} takes no new GPU work: {why}.",
                    node.spec.name
                ));
            }
        }
        let (classes, high) = (
            self.classes(),
            self.classes
                .get("high")
                .map_or(i32::MAX, |class| class.value),
        );
        let count = |least: i32| {
            classes
                .iter()
                .filter(|class| class.value >= least)
                .map(|class| class.workloads)
                .sum::<usize>()
        };
        let (urgent, all) = (count(high), count(i32::MIN));
        if all >= ENOUGH_TO_JUDGE_CLASSES && 2 * urgent > all {
            warnings.push(format!(
                "{urgent} of {all} workloads are high or above, so priority decides little; consider maxPriority."
            ));
        }
        warnings
    }
}

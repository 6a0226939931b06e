//! The tree of accounts that stands for Kueue's cohorts, queues and namespaces.
//!
//! A cohort is a tenant. A ClusterQueue with one namespace is that namespace's project, and any
//! other is a tenant above its namespaces' projects.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::successors;

use cede_api::Quantity;
use cede_api::manifest::{Document, ManifestError};
use cede_engine::{MOST_TENANT_LEVELS, Tenant, listed};

use super::amounts::{self, Amount, Measure};
use super::flavors::Flavors;
use super::groups::{self, Group, first_weight, holds, note_weights};
use super::input::{Input, Object};
use super::notes::Notes;
use super::specs::{FairSharing, LocalQueue, StopPolicy};

const LONGEST_NAME: usize = 63;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// With amounts of its own, or without.
    Cohort {
        has_pool: bool,
    },
    Queue,
    /// One of several that share a ClusterQueue.
    Namespace,
}

pub(super) struct Account<'a> {
    pub source: Source,
    /// Where a fault in it is shown.
    pub document: &'a Document,
    pub description: String,
    /// The tenant that it is in.
    pub parent: Option<String>,
    /// A cohort's include all those beneath it.
    pub amounts: Vec<Amount<'a>>,
    /// With the object that states it.
    pub weight: Option<(&'a Document, &'a Quantity)>,
    pub is_held: bool,
}

#[derive(Default)]
pub(super) struct Accounts<'a> {
    pub tenants: BTreeMap<String, Account<'a>>,
    pub projects: BTreeMap<String, Account<'a>>,
    /// The name of each cohort's tenant.
    of_cohort: BTreeMap<&'a str, String>,
}

impl<'a> Accounts<'a> {
    pub fn of(
        input: &'a Input<'a>,
        flavors: &'a Flavors,
        notes: &mut Notes,
    ) -> Result<Self, ManifestError> {
        let mut accounts = Self::default();
        accounts.add_cohorts(input, flavors, notes)?;
        for group in &groups::of(input, notes) {
            accounts.add_group(group, flavors, notes)?;
        }
        accounts.check_tree()?;
        accounts.add_up(notes);
        Ok(accounts)
    }

    /// A cohort exists once something names it, with or without an object.
    fn add_cohorts(
        &mut self,
        input: &'a Input<'a>,
        flavors: &'a Flavors,
        notes: &mut Notes,
    ) -> Result<(), ManifestError> {
        let stated = (input.cohorts.iter()).map(|(name, one)| (*name, one.document));
        let parents = (input.cohorts.values()).map(|one| (&*one.spec.parent_name, one.document));
        let of_queues = (input.queues.values()).map(|one| (&*one.spec.cohort_name, one.document));
        for (name, document) in stated.chain(parents).chain(of_queues) {
            if name.is_empty() || self.of_cohort.contains_key(name) {
                continue;
            }
            let source = Source::Cohort { has_pool: false };
            let mut account = Account::new(source, document, format!("Kueue's cohort {name}"));
            if let Some(Object { spec, .. }) = input.cohorts.get(name) {
                let (groups, borrows) = (&spec.resource_groups, !spec.parent_name.is_empty());
                account.amounts = amounts::read(document, groups, borrows, flavors, notes)?;
                let has_pool = !account.amounts.is_empty();
                account.source = Source::Cohort { has_pool };
                account.weight = spec.fair_sharing.stated().map(|one| (document, one));
            }
            let tenant = self.add_tenant(name, account, notes);
            self.of_cohort.insert(name, tenant);
        }
        for (name, cohort) in &input.cohorts {
            if let Some(account) = self.tenants.get_mut(&self.of_cohort[name]) {
                account.parent = self.of_cohort.get(&*cohort.spec.parent_name).cloned();
            }
        }
        Ok(())
    }

    fn add_group(
        &mut self,
        group: &Group<'a>,
        flavors: &'a Flavors,
        notes: &mut Notes,
    ) -> Result<(), ManifestError> {
        let mut account = Account::of_group(group, flavors, notes)?;
        let (first, is_held) = (account.document, account.is_held);
        account.parent = (self.of_cohort.get(&*group.queues[0].spec.cohort_name)).cloned();
        if let [(namespace, locals)] = Vec::from_iter(&group.users)[..] {
            account.is_held = holds(locals.iter().map(|one| one.stop()), notes) || is_held;
            note_weights(locals.iter().map(|one| one.share()), notes);
            self.projects.insert((*namespace).into(), account);
            return Ok(());
        }
        let message = if group.users.is_empty() {
            "No namespace is left to it, so it becomes a Tenant with no projects, whose quota others borrow. Add projects to it, or move its quota to theirs."
        } else {
            "Its namespaces share it, so it becomes a Tenant, and their Projects have no quota. GPU work that is not preemptible runs only inside a Project's quota, so give those that have any a part of the Tenant's."
        };
        notes.add(first, "", message);
        let tenant = self.add_tenant(first.name(), account, notes);
        for (namespace, locals) in &group.users {
            let document = locals.first().map_or(first, |local| local.document);
            let description = format!("A namespace of Kueue's ClusterQueue {}", first.name());
            let mut project = Account::new(Source::Namespace, document, description);
            project.parent = Some(tenant.clone());
            project.is_held = holds(locals.iter().map(|one| one.stop()), notes);
            project.weight = first_weight(locals.iter().map(|one| one.share()), notes);
            self.projects.insert((*namespace).into(), project);
        }
        Ok(())
    }

    /// Returns its name. Kueue's may have dots, be longer, or be both a cohort's and a queue's.
    fn add_tenant(&mut self, name: &str, account: Account<'a>, notes: &mut Notes) -> String {
        let label = name.replace('.', "-");
        let spelt = |suffix: String| {
            let stem: String = label.chars().take(LONGEST_NAME - suffix.len()).collect();
            stem.trim_end_matches('-').to_owned() + &suffix
        };
        let (mut free, mut number) = (spelt(String::new()), 1);
        while self.tenants.contains_key(&free) {
            number += 1;
            free = spelt(format!("-{number}"));
        }
        if free != name {
            let message = format!(
                "The Tenant for {name} is called {free}, since its name must be unique, with no dots and at most {LONGEST_NAME} characters."
            );
            notes.add(account.document, "", message);
        }
        self.tenants.insert(free.clone(), account);
        free
    }

    /// The tenants above an account, from the nearest. It ends even where they form a cycle.
    pub fn above<'s>(&'s self, account: &'s Account) -> impl Iterator<Item = &'s String> {
        successors(account.parent.as_ref(), |name| {
            self.tenants.get(*name)?.parent.as_ref()
        })
        .take(MOST_TENANT_LEVELS)
    }

    fn check_tree(&self) -> Result<(), ManifestError> {
        let link = |name: &String| {
            let mut tenant = Tenant::default();
            (tenant.name, tenant.parent) = (name.clone(), self.tenants[name].parent.clone());
            tenant
        };
        for (name, account) in &self.tenants {
            let above = Vec::from_iter(self.above(account).map(link));
            link(name).check_among(&above).map_err(|fault| {
                (account.document).error(format!("it would become a tenant, and {fault}"))
            })?;
        }
        Ok(())
    }

    /// Gives each cohort the amounts beneath it, which in Kueue are additional to its own.
    fn add_up(&mut self, notes: &mut Notes) {
        let mut beneath: BTreeMap<String, Vec<Amount>> = BTreeMap::new();
        let mut unrationed = BTreeSet::new();
        for account in self.tenants.values().chain(self.projects.values()) {
            let lacks = |measure: &Measure| {
                let has_it = account.amounts.iter().any(|one| one.measure == *measure);
                account.source == Source::Queue && !has_it
            };
            for name in self.above(account) {
                let amounts = beneath.entry(name.clone()).or_default();
                amounts.extend(account.amounts.iter().cloned());
                let lacking = [Measure::Cpu, Measure::Memory].into_iter().filter(lacks);
                unrationed.extend(lacking.map(|measure| (name.clone(), measure)));
            }
        }
        for (name, cohort) in &mut self.tenants {
            let bounded = cohort.amounts.iter().filter(|one| one.is_bounded());
            let bounded = BTreeSet::from_iter(bounded.map(|one| one.of));
            // A tree of cohorts never uses more than it has.
            let is_root = cohort.parent.is_none();
            for amount in beneath.get(name).into_iter().flatten() {
                let is_bounded = is_root || bounded.contains(&amount.of);
                cohort.amounts.push(amount.in_cohort(is_bounded));
            }
            cohort.amounts.retain(|one| {
                let is_dropped = unrationed.contains(&(name.clone(), one.measure));
                if is_dropped && one.is_bounded() {
                    let message = format!(
                        "The Tenant {name} does not ration {0}, since a ClusterQueue beneath it has no {0}. Give each a quota of it, and the Tenant a limit.",
                        one.of.1
                    );
                    notes.add(cohort.document, "spec.resourceGroups", message);
                }
                !is_dropped
            });
        }
    }
}

impl<'a> Account<'a> {
    fn new(source: Source, document: &'a Document, description: String) -> Self {
        Self {
            source,
            document,
            description,
            parent: None,
            amounts: Vec::new(),
            weight: None,
            is_held: false,
        }
    }

    fn of_group(
        group: &Group<'a>,
        flavors: &'a Flavors,
        notes: &mut Notes,
    ) -> Result<Self, ManifestError> {
        let names = Vec::from_iter(group.queues.iter().map(|one| one.document.name()));
        let description = format!("Kueue's ClusterQueue {}", listed(&names));
        let mut account = Self::new(Source::Queue, group.queues[0].document, description);
        for Object { document, spec } in group.queues.iter().copied() {
            let (groups, borrows) = (&spec.resource_groups, !spec.cohort_name.is_empty());
            (account.amounts).extend(amounts::read(document, groups, borrows, flavors, notes)?);
            if document.name() != names[0] {
                let message = format!(
                    "Its amounts are added to those of {}, which has the same namespaces. To keep them apart, give each a namespace of its own.",
                    names[0]
                );
                notes.add(document, "", message);
            }
        }
        let is_gpus = |one: &Amount| matches!(one.measure, Measure::Gpus(_));
        if !account.amounts.iter().any(is_gpus) {
            let message = "It has no GPUs that cede knows, so its limit.gpus is 0. Raise that if its namespaces use any.";
            notes.add(account.document, "spec.resourceGroups", message);
        }
        let queues = || group.queues.iter().copied();
        account.is_held = holds(
            queues().map(|one| (one.document, one.spec.stop_policy)),
            notes,
        );
        let shares = queues().map(|one| (one.document, &one.spec.fair_sharing));
        account.weight = first_weight(shares, notes);
        Ok(account)
    }
}

impl<'a> Object<'a, LocalQueue> {
    fn stop(&self) -> (&'a Document, StopPolicy) {
        (self.document, self.spec.stop_policy)
    }

    fn share(&self) -> (&'a Document, &FairSharing) {
        (self.document, &self.spec.fair_sharing)
    }
}

//! Projects and tenants: the tree that they form, and the terms that are in force at each.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{
    AccountId, AccountKind, Cost, Dimension, GpuRations, Gpus, MOST_TENANT_LEVELS, Project,
    Rations, Sharing, Tenant, model_matches,
};

use crate::cards::{CARD, Card, Outfit, units};

/// A project and the tenants above it are at most so many accounts.
pub const HEIGHTS: usize = 1 + MOST_TENANT_LEVELS;

/// Exact amounts. A dimension that is left out has no bound.
pub type Bounds = BTreeMap<Dimension, u128>;

#[derive(Clone, Debug, Default)]
pub struct Account {
    pub id: AccountId,
    /// The tenant that it is in.
    parent: Option<String>,
    /// The accounts that are directly in it.
    pub children: Vec<AccountId>,
    /// The projects whose work counts here, by name.
    pub projects: Vec<String>,
    /// It is a tenant that no project is outside of.
    pub has_every_project: bool,
    pub quota: Bounds,
    pub quota_by_model: BTreeMap<String, u128>,
    /// For each name in the quotas of its children, its own that adds that up.
    pub summed_under: BTreeMap<String, String>,
    /// Of the models that `quota_by_model` leaves out, if that names any.
    quota_of_other_models: u128,
    /// What it has under names that match no card. So much of the models left out is not borrowed.
    pub unmatched_quota: u128,
    pub limit: Bounds,
    pub limit_by_model: BTreeMap<String, Bounds>,
    pub limit_per_user: Bounds,
    pub budget: Option<Cost>,
    pub suspends_when_spent: bool,
    pub weight: u64,
    pub takes_turns: bool,
}

fn bounds(rations: &Rations, exact: &GpuRations) -> Bounds {
    let amount = |(dimension, amount): (&Dimension, &u64)| match dimension {
        Dimension::Gpus => (*dimension, u128::from(*amount) * CARD),
        _ => (*dimension, u128::from(*amount)),
    };
    let rounded = rations.iter().map(amount);
    rounded.chain(of_gpus(exact.gpus)).collect()
}

fn of_gpus(gpus: Option<Gpus>) -> Bounds {
    Bounds::from_iter(gpus.map(|gpus| (Dimension::Gpus, units(gpus))))
}

fn models_matching<'a>(name: &str, outfits: &'a BTreeSet<Outfit>) -> BTreeSet<&'a String> {
    let with_cards = outfits.iter().filter(|outfit| outfit.has_cards());
    let models = with_cards.flat_map(Outfit::models);
    models.filter(|model| model_matches(name, model)).collect()
}

impl Account {
    /// With the terms that its own object states.
    fn stating(id: AccountId, quota: &Rations, limit: &Rations, sharing: &Sharing) -> Self {
        let mut account = Self {
            id,
            quota: bounds(quota, &sharing.quota),
            limit: bounds(limit, &sharing.limit),
            limit_per_user: of_gpus(sharing.per_user.gpus),
            weight: sharing.weight.max(1),
            ..Self::default()
        };
        for (model, gpus) in &sharing.quota.models {
            account.quota_by_model.insert(model.clone(), units(*gpus));
        }
        for (model, gpus) in &sharing.limit.models {
            let most = of_gpus(Some(*gpus));
            account.limit_by_model.insert(model.clone(), most);
        }
        if let Some(most) = sharing.per_user.workloads {
            let per_user = &mut account.limit_per_user;
            per_user.insert(Dimension::Workloads, most.into());
        }
        let of_models = account.quota_by_model.values().sum();
        account.quota.entry(Dimension::Gpus).or_insert(of_models);
        account.quota.remove(&Dimension::Workloads);
        account
    }

    /// Raises a tenant's quota to the sum of those of the accounts in it.
    fn cover(&mut self, children: &[&Self], outfits: &BTreeSet<Outfit>) {
        self.children = children.iter().map(|one| one.id.clone()).collect();
        for dimension in Dimension::ALL {
            let beneath = children.iter().filter_map(|one| one.quota.get(&dimension));
            let all_ration_it = !children.is_empty() && beneath.clone().count() == children.len();
            if all_ration_it || self.quota.contains_key(&dimension) {
                let quota = self.quota.entry(dimension).or_default();
                *quota = beneath.sum::<u128>().max(*quota);
            }
        }
        let stated = std::mem::take(&mut self.quota_by_model);
        let mut sums = BTreeMap::from_iter(stated.keys().map(|model| (model.clone(), 0)));
        let mut unnamed = self.quota[&Dimension::Gpus];
        for child in children.iter().filter(|one| !one.quota_by_model.is_empty()) {
            let its_unnamed = child.quota_of_other_models;
            unnamed -= child.quota[&Dimension::Gpus] - its_unnamed;
            for (model, gpus) in &child.quota_by_model {
                let cards = models_matching(model, outfits);
                let is_alike = |one: &&String| {
                    model_matches(one, model) && model_matches(model, one)
                        || !cards.is_empty() && cards == models_matching(one, outfits)
                };
                let name = sums.keys().find(is_alike).unwrap_or(model).clone();
                self.summed_under.insert(model.clone(), name.clone());
                *sums.entry(name).or_default() += gpus - its_unnamed;
            }
        }
        // Quota that names no model may be had of any, unless the tenant names its own models.
        self.quota_of_other_models = if stated.is_empty() { unnamed } else { 0 };
        for (model, sum) in sums {
            let least = stated.get(&model).copied().unwrap_or(0);
            let quota = least.max(sum + self.quota_of_other_models);
            self.quota_by_model.insert(model, quota);
        }
    }

    fn count_unmatched_quota(&mut self, outfits: &BTreeSet<Outfit>) {
        let quotas = self.quota_by_model.iter();
        let unmatched = quotas.filter(|(name, _)| models_matching(name, outfits).is_empty());
        self.unmatched_quota = unmatched
            .map(|(_, gpus)| gpus - self.quota_of_other_models)
            .sum();
    }

    pub fn has(&self, project: &str) -> bool {
        let projects = &self.projects;
        projects
            .binary_search_by(|one| (**one).cmp(project))
            .is_ok()
    }

    /// The one name of `quota.models` that a card counts under: its profile, or else the longest.
    pub fn model_of(&self, card: &Card) -> Option<&str> {
        let names = self.quota_by_model.keys().map(String::as_str);
        names
            .filter(|name| model_matches(name, &card.model))
            .max_by_key(|name| (model_matches(&card.profile, name), name.len()))
    }

    /// For what [`Self::model_of`] returns.
    pub fn quota_of(&self, model: Option<&str>) -> u128 {
        model.map_or(self.quota_of_other_models, |name| self.quota_by_model[name])
    }

    pub fn names_models(&self) -> bool {
        !self.quota_by_model.is_empty() || !self.limit_by_model.is_empty()
    }

    pub fn rations(&self, dimension: Dimension) -> bool {
        self.quota.contains_key(&dimension) || self.limit.contains_key(&dimension)
    }
}

/// The accounts that exist, by name.
#[derive(Clone, Debug, Default)]
pub struct Accounts {
    projects: BTreeMap<String, Account>,
    tenants: BTreeMap<String, Account>,
}

/// Each tenant's parent, and each project's tenant. The earlier created has its links first, and
/// one that would make a cycle, too many levels or a second tenant of a project is left out.
fn links(tenants: &BTreeMap<String, Tenant>) -> [BTreeMap<&String, &String>; 2] {
    let mut in_order = Vec::from_iter(tenants.values());
    in_order.sort_by_key(|tenant| tenant.created);
    let (mut parents, mut homes) = (BTreeMap::new(), BTreeMap::new());
    for tenant in in_order {
        parents.extend(tenant.parent.as_ref().map(|parent| (&tenant.name, parent)));
        let is_too_deep = |name: &&String| {
            let mut upwards = std::iter::successors(Some(*name), |one| parents.get(one).copied());
            upwards.nth(MOST_TENANT_LEVELS).is_some()
        };
        if parents.keys().any(is_too_deep) {
            parents.remove(&tenant.name);
        }
        for project in &tenant.projects {
            homes.entry(project).or_insert(&tenant.name);
        }
    }
    [parents, homes]
}

impl Accounts {
    pub fn new(
        projects: &BTreeMap<String, Project>,
        sharing: &BTreeMap<String, Sharing>,
        tenants: &BTreeMap<String, Tenant>,
        outfits: &BTreeSet<Outfit>,
    ) -> Self {
        let ([parents, homes], mut all) = (links(tenants), Self::default());
        for (name, project) in projects {
            let sharing = sharing.get(name).cloned().unwrap_or_default();
            let id = AccountId::project(name);
            let account = Account {
                parent: homes.get(name).copied().cloned(),
                projects: vec![name.clone()],
                budget: project.monthly_budget,
                suspends_when_spent: project.suspend_when_spent,
                takes_turns: sharing.takes_turns,
                ..Account::stating(id, &project.quota, &project.limit, &sharing)
            };
            all.projects.insert(name.clone(), account);
        }
        let upwards = |name| {
            let names = std::iter::successors(Some(name), |one| parents.get(one).copied());
            names.take_while(|one| tenants.contains_key(*one))
        };
        // From the bottom up, so that the accounts in a tenant are complete before it.
        let mut in_order = Vec::from_iter(tenants);
        in_order.sort_by_key(|(name, _)| std::cmp::Reverse(upwards(*name).count()));
        for (name, tenant) in in_order {
            let id = AccountId::tenant(name);
            let beneath = homes.iter();
            let beneath = beneath.filter(|(_, home)| upwards(**home).any(|one| one == name));
            let mut account = Account {
                parent: parents.get(name).copied().cloned(),
                projects: beneath.map(|(project, _)| (*project).clone()).collect(),
                budget: tenant.monthly_budget,
                suspends_when_spent: tenant.suspend_when_spent,
                ..Account::stating(id, &tenant.quota, &tenant.limit, &tenant.sharing)
            };
            account.has_every_project = projects.keys().all(|project| account.has(project));
            let children = all.iter().filter(|one| one.parent.as_ref() == Some(name));
            account.cover(&Vec::from_iter(children), outfits);
            all.tenants.insert(name.clone(), account);
        }
        for account in all.projects.values_mut().chain(all.tenants.values_mut()) {
            account.count_unmatched_quota(outfits);
        }
        all
    }

    pub fn iter(&self) -> impl Iterator<Item = &Account> {
        self.projects.values().chain(self.tenants.values())
    }

    pub fn children<'a>(&'a self, tenant: &'a Account) -> impl Iterator<Item = &'a Account> {
        tenant.children.iter().map(|id| match id.kind {
            AccountKind::Project => &self.projects[&id.name],
            _ => &self.tenants[&id.name],
        })
    }

    /// A project, and then each tenant above it. Nothing, if the project does not exist.
    pub fn path<'a>(&'a self, project: &str) -> impl Iterator<Item = &'a Account> + use<'a> {
        let above = |one: &&Account| self.tenants.get(one.parent.as_ref()?);
        std::iter::successors(self.projects.get(project), above)
    }

    /// Whether it matters anywhere who submitted a workload.
    pub fn count_users(&self) -> bool {
        let mut all = self.iter();
        all.any(|one| one.takes_turns || !one.limit_per_user.is_empty())
    }
}

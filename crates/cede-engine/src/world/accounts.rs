//! Projects and tenants, and the tree that they form.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use slotmap::SlotMap;
use smallvec::{SmallVec, smallvec};

use super::{AccountKey, Amount, Change, WorkKey, World, mark};
use crate::model::*;

/// An account, and then each tenant above it. An index into it is a *height*.
pub type Path = SmallVec<[AccountKey; 4]>;

/// A project or a tenant by name. Workloads may use a project's before the Project exists.
#[derive(Clone, Debug, Default)]
pub struct Account {
    pub path: Path,
    pub name: String,
    pub kind: AccountKind,
    pub project: Option<Project>,
    pub tenant: Option<Box<Tenant>>,
    /// A project's. A tenant has its own.
    project_sharing: Sharing,
    pub fault: Option<String>,
    pub tree_faults: Vec<TreeFault>,
    pub children: BTreeSet<AccountKey>,
    /// It is a tenant with every project beneath it, so there is nobody to reclaim its quota from.
    pub has_every_project: bool,
    projects_beneath: usize,
    pub works: BTreeSet<WorkKey>,
    pub meter: MeterV2,
    /// GPUs taken or given up at a known time, which the meter may not have heard of.
    pub unmetered: Vec<(Time, Amount)>,
    /// Its monthly GPU-hours were spent when the meter was last read.
    pub spent: bool,
    pub refuses_moves: bool,
}

/// What a Project or a Tenant says of its share.
#[derive(Clone, Copy)]
pub struct Stated<'a> {
    pub quota: &'a Rations,
    pub limit: &'a Rations,
    pub sharing: &'a Sharing,
    pub monthly_budget: Option<Cost>,
    pub suspend_when_spent: bool,
}

impl Account {
    pub fn id(&self) -> AccountId {
        AccountId::new(self.kind, &self.name)
    }

    pub fn parent(&self) -> Option<AccountKey> {
        self.path.get(1).copied()
    }

    /// Its object exists, even if that cannot be read.
    pub const fn is_known(&self) -> bool {
        self.project.is_some() || self.tenant.is_some() || self.fault.is_some()
    }

    /// `None` while it has no object that can be read.
    pub fn stated(&self) -> Option<Stated<'_>> {
        let of_project = self.project.as_ref().map(|project| Stated {
            quota: &project.quota,
            limit: &project.limit,
            sharing: &self.project_sharing,
            monthly_budget: project.monthly_budget,
            suspend_when_spent: project.suspend_when_spent,
        });
        of_project.or(self.tenant.as_ref().map(|tenant| Stated {
            quota: &tenant.quota,
            limit: &tenant.limit,
            sharing: &tenant.sharing,
            monthly_budget: tenant.monthly_budget,
            suspend_when_spent: tenant.suspend_when_spent,
        }))
    }

    pub const fn takes_turns(&self) -> bool {
        self.project_sharing.takes_turns
    }
}

/// Each keeps its key for good.
#[derive(Clone, Debug, Default)]
pub struct Accounts {
    all: SlotMap<AccountKey, Account>,
    projects: BTreeMap<String, AccountKey>,
    tenants: BTreeMap<String, AccountKey>,
    existing_projects: usize,
}

impl Accounts {
    const fn by_name(&self, kind: AccountKind) -> &BTreeMap<String, AccountKey> {
        match kind {
            AccountKind::Project => &self.projects,
            AccountKind::Tenant => &self.tenants,
        }
    }

    pub fn find(&self, kind: AccountKind, name: &str) -> Option<AccountKey> {
        self.by_name(kind).get(name).copied()
    }

    /// By name.
    pub fn of_kind(&self, kind: AccountKind) -> impl Iterator<Item = AccountKey> {
        self.by_name(kind).values().copied()
    }

    pub fn keys(&self) -> impl Iterator<Item = AccountKey> {
        self.projects.values().chain(self.tenants.values()).copied()
    }

    /// An account, and all that are beneath it.
    pub fn downwards(&self, top: AccountKey) -> Path {
        let (mut all, mut next): (Path, _) = (smallvec![top], 0);
        while let Some(key) = all.get(next) {
            all.extend(self[*key].children.iter().copied());
            next += 1;
        }
        all
    }
}

impl Index<AccountKey> for Accounts {
    type Output = Account;

    fn index(&self, key: AccountKey) -> &Account {
        &self.all[key]
    }
}

impl IndexMut<AccountKey> for Accounts {
    fn index_mut(&mut self, key: AccountKey) -> &mut Account {
        &mut self.all[key]
    }
}

impl World {
    /// Makes an account known by name, if it is not yet.
    pub fn account_key(&mut self, kind: AccountKind, name: &str) -> AccountKey {
        let accounts = &mut self.accounts;
        accounts.find(kind, name).unwrap_or_else(|| {
            let key = accounts.all.insert_with_key(|key| Account {
                path: smallvec![key],
                name: name.into(),
                kind,
                ..Account::default()
            });
            match kind {
                AccountKind::Project => accounts.projects.insert(name.into(), key),
                AccountKind::Tenant => accounts.tenants.insert(name.into(), key),
            };
            self.changes.push(Change::Account(key));
            key
        })
    }

    pub fn project_key(&mut self, name: &str) -> AccountKey {
        self.account_key(AccountKind::Project, name)
    }

    pub fn set_project(&mut self, name: &str, project: Option<Project>) {
        let key = self.project_key(name);
        let account = &mut self.accounts[key];
        if account.fault.take().is_none() && account.project == project {
            return;
        }
        let more = isize::from(project.is_some()) - isize::from(account.project.is_some());
        account.project = project;
        let count = |count: &mut usize| *count = count.saturating_add_signed(more);
        count(&mut self.accounts.existing_projects);
        self.edit_path(key, |account| count(&mut account.projects_beneath));
        self.note_tenants_of_everything();
        self.note_account(key);
    }

    pub fn set_sharing(&mut self, project: &str, terms: Sharing) {
        let key = self.project_key(project);
        if self.accounts[key].project_sharing != terms {
            self.learn_models(&terms);
            self.accounts[key].project_sharing = terms;
            self.note_account(key);
        }
    }

    pub fn set_refuses_moves(&mut self, project: &str, refuses: bool) {
        let key = self.project_key(project);
        if std::mem::replace(&mut self.accounts[key].refuses_moves, refuses) != refuses {
            self.note_account(key);
        }
    }

    pub fn set_tenant(&mut self, name: &str, tenant: Option<Box<Tenant>>) {
        let key = self.account_key(AccountKind::Tenant, name);
        self.accounts[key].fault = None;
        if self.accounts[key].tenant == tenant {
            return;
        }
        if let Some(tenant) = &tenant {
            self.learn_models(&tenant.sharing);
            for project in &tenant.projects {
                self.project_key(project);
            }
        }
        self.accounts[key].tenant = tenant;
        self.grow_tree();
        self.note_account(key);
    }

    pub fn set_fault(&mut self, kind: AccountKind, name: &str, fault: String) {
        let key = self.account_key(kind, name);
        if self.accounts[key].fault.replace(fault.clone()) != Some(fault) {
            self.note_account(key);
        }
    }

    pub fn set_meter(&mut self, key: AccountKey, meter: MeterV2) {
        self.accounts[key].meter = meter;
        self.changes.push(Change::Meter(key));
    }

    pub fn set_spent(&mut self, key: AccountKey, spent: bool) {
        if std::mem::replace(&mut self.accounts[key].spent, spent) != spent {
            self.note_account(key);
        }
    }

    /// To the meter of a project, and to those of its tenants.
    pub fn add_unmetered(&mut self, project: AccountKey, at: Time, gpus: Amount) {
        self.edit_path(project, |account| account.unmetered.push((at, gpus)));
        let path = self.accounts[project].path.iter().copied();
        self.changes.extend(path.map(Change::Meter));
    }

    /// Has all the work and the outside pods beneath an account posted again.
    pub fn note_all_beneath(&mut self, key: AccountKey) {
        for key in self.accounts.downwards(key) {
            let works = self.accounts[key].works.iter().copied();
            self.changes.extend(works.map(Change::Work));
        }
        for (name, pod) in &self.outside {
            if (pod.account).is_some_and(|one| self.accounts[one].path.contains(&key)) {
                self.changes.push(Change::Outside(name.clone()));
            }
        }
    }

    /// A change of an account is a change of each workload beneath it, so rules need not say that
    /// they read its terms too.
    fn note_account(&mut self, key: AccountKey) {
        self.changes.push(Change::Account(key));
        for key in self.accounts.downwards(key) {
            for work in self.accounts[key].works.clone() {
                self.describe(work);
            }
        }
    }

    fn edit_path(&mut self, key: AccountKey, edit: impl Fn(&mut Account)) {
        for key in self.accounts[key].path.clone() {
            edit(&mut self.accounts[key]);
        }
    }

    fn learn_models(&mut self, terms: &Sharing) {
        for model in terms.quota.models.keys().chain(terms.limit.models.keys()) {
            self.names.learn(model);
        }
    }

    /// Works out every account's path from the tenants as they stand.
    fn grow_tree(&mut self) {
        let accounts = &self.accounts;
        let existing = |key: AccountKey| Some((key, accounts[key].tenant.as_deref()?));
        let mut tenants = Vec::from_iter(accounts.keys().filter_map(existing));
        tenants.sort_by_key(|(_, tenant)| tenant.created);
        let mut tree = Tree::default();
        let faults = tenants.iter().map(|(key, tenant)| (*key, tree.add(tenant)));
        let mut faults = BTreeMap::from_iter(faults);
        let path = |key: AccountKey| {
            let parents = match accounts[key].kind {
                AccountKind::Project => &tree.of_project,
                AccountKind::Tenant => &tree.of_tenant,
            };
            let parent = parents.get(&*accounts[key].name).into_iter();
            let above = parent.flat_map(|parent| tree.upwards(parent));
            let above = above.map_while(|name| existing(accounts.find(AccountKind::Tenant, name)?));
            Path::from_iter([key].into_iter().chain(above.map(|(key, _)| key)))
        };
        for path in Vec::from_iter(accounts.keys().map(path)) {
            let key = path[0];
            self.accounts[key].tree_faults = faults.remove(&key).unwrap_or_default();
            if self.accounts[key].path != path {
                self.list_in_tree(key, false);
                self.accounts[key].path = path;
                self.list_in_tree(key, true);
            }
        }
        self.note_tenants_of_everything();
    }

    /// Puts an account beneath those on its path, or takes it away from them.
    fn list_in_tree(&mut self, key: AccountKey, adds: bool) {
        if let Some(parent) = self.accounts[key].parent() {
            mark(&mut self.accounts[parent].children, key, adds);
        }
        if self.accounts[key].project.is_some() {
            let more = if adds { 1 } else { -1 };
            self.edit_path(key, |account| {
                account.projects_beneath = account.projects_beneath.saturating_add_signed(more)
            });
        }
        let path = self.accounts[key].path.iter().copied();
        self.changes.extend(path.map(Change::Account));
    }

    fn note_tenants_of_everything(&mut self) {
        let accounts = &mut self.accounts;
        for key in accounts.tenants.values() {
            let tenant = &mut accounts.all[*key];
            let has_all = tenant.projects_beneath == accounts.existing_projects;
            if std::mem::replace(&mut tenant.has_every_project, has_all) != has_all {
                self.changes.push(Change::Account(*key));
            }
        }
    }
}

//! Which tenants a user may see.

use std::collections::BTreeSet;

use cede_api::Member;
use cede_engine::{AccountId, Engine};
use cede_runtime::{KindV2, Object, Scope};
use serde::Deserialize;

use crate::caller::Reader;
use crate::problem::Problem;

pub struct Sight {
    /// Whoever reads all projects views all tenants too.
    pub projects: Scope,
    /// Those that name the user among their viewers, and all beneath them.
    viewed: BTreeSet<String>,
    above_projects: BTreeSet<String>,
}

impl Sight {
    pub async fn of(reader: &Reader) -> Result<Self, Problem> {
        let Reader { app, user } = reader;
        let mut sight = Self {
            projects: reader.scope([]).await?,
            viewed: BTreeSet::new(),
            above_projects: BTreeSet::new(),
        };
        if sight.projects == Scope::All {
            return Ok(sight);
        }
        let read = app.runtime.read(|engine, _| {
            let projects = Vec::from_iter(engine.project_names().map(String::from));
            (projects, engine.tenants().next().is_some())
        });
        let (projects, has_tenants) = read.await?;
        sight.projects = reader.scope(projects).await?;
        if has_tenants {
            let tenants = app.store.list(KindV2::Tenant).await?;
            let names_user = |tenant: &&Object| {
                let viewers = Vec::<Member>::deserialize(&tenant.spec["viewers"]);
                viewers.is_ok_and(|viewers| user.is_among(&viewers))
            };
            let named = tenants.iter().filter(names_user);
            let named = BTreeSet::from_iter(named.map(|tenant| &tenant.name));
            let follow = |engine: &Engine, _| sight.follow_tree(engine, &tenants, &named);
            app.runtime.read(follow).await?;
        }
        Ok(sight)
    }

    fn follow_tree(&mut self, engine: &Engine, tenants: &[Object], named: &BTreeSet<&String>) {
        for Object { name, .. } in tenants {
            let above = engine.tenants_above(&AccountId::tenant(name));
            if above.iter().chain([name]).any(|one| named.contains(one)) {
                self.viewed.insert(name.clone());
            }
        }
        for project in engine.project_names() {
            if self.projects.includes(project) {
                let above = engine.tenants_above(&AccountId::project(project));
                self.above_projects.extend(above);
            }
        }
    }

    /// Whether the user may see all of a tenant: its spec and its warnings too.
    pub fn views(&self, tenant: &str) -> bool {
        self.projects == Scope::All || self.viewed.contains(tenant)
    }

    /// Whether the user may see at least its totals.
    pub fn sees(&self, tenant: &str) -> bool {
        self.views(tenant) || self.above_projects.contains(tenant)
    }
}

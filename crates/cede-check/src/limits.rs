//! Every limit on the way up applies: of each account, of each model that it names, and of each user.

use std::collections::BTreeSet;

use cede_engine::{Dimension, model_matches};

use crate::accounts::{Account, Bounds};
use crate::cluster::Cluster;
use crate::share::{Load, Share};
use crate::state::State;
use crate::tracked::Tracked;

#[derive(Clone, Copy)]
enum Scope<'a> {
    All,
    Model(&'a str),
    User(&'a str),
}

#[derive(Clone, Copy)]
pub struct Limit<'a> {
    pub account: &'a Account,
    /// How far the account is above the project.
    pub height: usize,
    scope: Scope<'a>,
    pub most: &'a Bounds,
}

/// Those that bear on a workload.
pub fn of<'a>(cluster: &'a Cluster, work: &'a Tracked) -> impl Iterator<Item = Limit<'a>> {
    let path = cluster.accounts.path(&work.spec.project).enumerate();
    path.flat_map(|(height, account)| {
        let whole = [
            (Scope::All, &account.limit),
            (Scope::User(&work.spec.submitter), &account.limit_per_user),
        ];
        let models = account.limit_by_model.iter();
        let models = models.map(|(model, most)| (Scope::Model(model), most));
        let set = models.chain(whole).filter(|(_, most)| !most.is_empty());
        set.map(move |(scope, most)| Limit {
            account,
            height,
            scope,
            most,
        })
    })
}

impl Limit<'_> {
    /// What a workload with this load counts for here.
    pub fn share(&self, work: &Tracked, load: &Load) -> Share {
        if self.is_over(work) {
            self.part_of(load)
        } else {
            Share::default()
        }
    }

    fn is_over(&self, work: &Tracked) -> bool {
        self.account.has(&work.spec.project)
            && !matches!(self.scope, Scope::User(user) if user != work.spec.submitter)
    }

    fn part_of(&self, load: &Load) -> Share {
        let Scope::Model(name) = self.scope else {
            return load.share;
        };
        let gpus = load.gpus_on(|card| model_matches(name, &card.model));
        Share::only(Dimension::Gpus, gpus)
    }

    /// What the workloads that `counts` accepts use. Outside pods are no user's.
    pub fn used(&self, state: &State, counts: impl Fn(&Tracked) -> bool) -> Share {
        let counts = |work: &Tracked| self.is_over(work) && counts(work);
        self.part_of(&match self.scope {
            Scope::User(_) => state.used_by_workloads(self.account, counts),
            _ => state.used(self.account, counts),
        })
    }

    /// Unused GPUs of reservations are no model's and no user's.
    pub const fn counts_reservations(&self) -> bool {
        matches!(self.scope, Scope::All)
    }

    /// How many workloads other than `work` `counts` accepts. A service is one.
    pub fn workloads_beside(
        &self,
        state: &State,
        work: &Tracked,
        counts: impl Fn(&Tracked) -> bool,
    ) -> u128 {
        let beneath = state.cluster.beneath(self.account);
        let counted = beneath.filter(|other| self.is_over(other) && counts(other));
        let mut wholes: BTreeSet<_> = counted.map(|other| other.id().whole()).collect();
        wholes.remove(&work.id().whole());
        wholes.len() as u128
    }

    pub fn is_passed_by(&self, total: Share, dimension: Dimension) -> bool {
        let most = self.most.get(&dimension);
        most.is_some_and(|most| total.get(dimension) > *most)
    }

    /// Such as `tenant research past limit.models.MI300X`.
    pub fn passed_in_words(&self, dimension: Dimension) -> String {
        let field = match self.scope {
            Scope::All => dimension.to_string(),
            Scope::Model(name) => format!("models.{name}"),
            Scope::User(_) => format!("perUser.{dimension}"),
        };
        format!("{} past limit.{field}", self.account.id)
    }
}

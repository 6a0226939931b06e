//! Whether a reservation keeps to its accounts' limits, and leaves the others their quotas. That is
//! asked of all GPUs, and again of its model if it names one.

use std::collections::BTreeSet;

use super::Request;
use crate::ledger::{Allowance, Heading, NodeState, View};
use crate::model::*;
use crate::world::*;

/// The GPUs that one question is about.
enum Scope<'a> {
    All,
    /// A name, and the models of the installed cards that it matches.
    Model(&'a str, BTreeSet<&'a str>),
}

impl<'a> Scope<'a> {
    fn of_model(view: &View<'a>, name: &'a str) -> Self {
        Self::Model(name, view.models_matching(name))
    }

    /// Whether all the cards that a name matches are in it.
    fn has(&self, view: &View, name: Option<&str>) -> bool {
        let Self::Model(_, models) = self else {
            return true;
        };
        let cards = name.map(|name| view.models_matching(name));
        cards.is_some_and(|cards| !cards.is_empty() && cards.is_subset(models))
    }

    /// The GPUs of a reservation that count here for an account.
    fn reserved(&self, view: &View, account: AccountKey, spec: &Reservation) -> u64 {
        let counts =
            view.is_beneath(&spec.project, account) && self.has(view, spec.gpu_model.as_deref());
        spec.gpus * u64::from(counts)
    }

    /// The part of an account's quota that it has named these cards for.
    fn quota(&self, view: &View, account: AccountKey) -> Amount {
        let total = view.usage(account).gpu_quota();
        if matches!(self, Self::All) {
            return total;
        }
        let Some(Allowance { models, .. }) = view.allowance(account) else {
            return 0;
        };
        let of_name = |(heading, gpus): (&Heading, &Amount)| match heading {
            Heading::QuotaModel(name) if self.has(view, Some(view.names.text(*name))) => {
                gpus - models[&Heading::OtherModels]
            }
            _ => 0,
        };
        total.min(models.iter().map(of_name).sum())
    }

    fn healthy_gpus(&self, view: &View) -> Amount {
        let is_in = |node: &&NodeState| match self {
            Self::All => true,
            Self::Model(name, _) => super::has_model(view, node, name),
        };
        view.nodes().filter(is_in).map(NodeState::usable_gpus).sum()
    }

    /// A [`Conflict`] has a place only for the names of accounts, so the model follows those.
    fn after(&self, account: &str) -> String {
        match self {
            Self::All => account.into(),
            Self::Model(name, _) => format!("{account} (on {name})"),
        }
    }
}

impl Request<'_> {
    pub(super) fn fits_limits(&self, account: AccountKey) -> Result<(), Conflict> {
        let (view, spec) = (self.view, self.spec);
        let of_all = view.usage(account).limit(Dimension::Gpus);
        let of_model = |(heading, limit): (&Heading, &Amount)| match heading {
            Heading::LimitModel(name) => {
                Some((Scope::of_model(view, view.names.text(*name)), *limit))
            }
            _ => None,
        };
        let of_models = view
            .allowance(account)
            .into_iter()
            .flat_map(|it| &it.models);
        let limits = of_all.map(|limit| (Scope::All, limit)).into_iter();
        for (scope, limit) in limits.chain(of_models.filter_map(of_model)) {
            let of_rivals = self.peak(|one| scope.reserved(view, account, &one.spec));
            let wanted = of_rivals + Amount::from(spec.gpus);
            if scope.has(view, spec.gpu_model.as_deref()) && wanted * CARD > limit {
                return Err(Conflict::Limit {
                    project: scope.after(&name_in_conflict(view.account(account), &spec.project)),
                    wanted: narrow(wanted),
                    limit: narrow(limit / CARD),
                });
            }
        }
        Ok(())
    }

    /// The part above the quota of its topmost account must not come out of what others are
    /// promised. `own` is its project.
    pub(super) fn leaves_quotas(&self, own: AccountKey, instant: Time) -> Result<(), Conflict> {
        let view = self.view;
        self.leaves_quotas_in(&Scope::All, own, instant)?;
        let Some(model) = &self.spec.gpu_model else {
            return Ok(());
        };
        let scope = Scope::of_model(view, model);
        if view.top_accounts().all(|key| scope.quota(view, key) == 0) {
            return Ok(());
        }
        self.leaves_quotas_in(&scope, own, instant)
    }

    fn leaves_quotas_in(
        &self,
        scope: &Scope,
        own: AccountKey,
        instant: Time,
    ) -> Result<(), Conflict> {
        let view = self.view;
        let top = view.path(own).last().copied().unwrap_or(own);
        let promised = |key| self.promised(scope, key, own, instant);
        let mut others = Vec::from_iter(view.top_accounts());
        others.retain(|key| *key != top && promised(*key) > 0);
        let of_others: Amount = others.iter().copied().map(promised).sum();
        let quota = scope.quota(view, top);
        let above = promised(top) - quota;
        let spare = (scope.healthy_gpus(view) - quota - of_others).max(0);
        if above <= spare {
            return Ok(());
        }
        let relatives = view.path(own)[1..]
            .iter()
            .flat_map(|key| &view.account(*key).children);
        others.extend(relatives.filter(|key| !view.path(own).contains(key) && promised(**key) > 0));
        others.sort_by_key(|key| (view.account(*key).kind, &view.account(*key).name));
        let names = others
            .iter()
            .map(|key| scope.after(&view.account(*key).name));
        Err(Conflict::Quotas {
            projects: names.collect(),
            above: narrow(cards_for(above)),
            spare: narrow(spare / CARD),
        })
    }

    /// What an account is promised at an instant: its quota, or what is reserved beneath it if that
    /// is more. The project `own` has this reservation as well.
    fn promised(
        &self,
        scope: &Scope,
        account: AccountKey,
        own: AccountKey,
        instant: Time,
    ) -> Amount {
        let (view, children) = (self.view, &self.view.account(account).children);
        let of_children = children
            .iter()
            .map(|one| self.promised(scope, *one, own, instant));
        let beneath = match view.account(account).kind {
            AccountKind::Tenant => of_children.sum(),
            AccountKind::Project => {
                let this = Amount::from(self.spec.gpus) * Amount::from(account == own);
                (self.at(instant, |one| scope.reserved(view, account, &one.spec)) + this) * CARD
            }
        };
        scope.quota(view, account).max(beneath)
    }
}

/// [`Conflict::Limit`] has a place only for a project's name, so a tenant's follows that.
fn name_in_conflict(account: &Account, project: &str) -> String {
    match account.kind {
        AccountKind::Project => project.into(),
        AccountKind::Tenant => format!("{project}'s tenant {}", account.name),
    }
}

//! An account's quotas and limits as they are in force, and which cards count under which model.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::ledger::{Allowance, Ceilings, Heading, Layout, View};
use crate::model::{Dimension, GpuRations, Rations, model_matches};
use crate::world::*;

/// GPUs under each name of `quota.models`.
type ByModel = Vec<(Name, Amount)>;

/// From what an account states, and from the allowances of the accounts in it.
pub fn of(view: &View, key: AccountKey) -> Allowance {
    let account = view.account(key);
    let mut allowance = Allowance {
        quota: Ceilings::of_gpus(Some(0)),
        ..Allowance::default()
    };
    allowance.layout.path = account.path.clone();
    let Some(stated) = account.stated() else {
        return allowance;
    };
    let children = children(view, key);
    let (sharing, named) = (stated.sharing, |model: &String| view.names.of(model));

    allowance.quota = at_least_the_sum(stated_quota(&stated), &children);
    allowance.limit = ceilings(stated.limit, &sharing.limit);
    allowance.per_user = Ceilings::of_gpus(sharing.per_user.gpus.map(Amount::from));
    allowance.per_user.0[Dimension::Workloads as usize] =
        sharing.per_user.workloads.map(Amount::from);

    let own = sharing.quota.models.iter();
    let own = Vec::from_iter(own.map(|(model, gpus)| (named(model), Amount::from(*gpus))));
    let total = allowance.quota.get(Dimension::Gpus).unwrap_or(0);
    (allowance.models, allowance.summed_under) = quota_by_model(view, own, total, &children);
    allowance.unmatched_quota = unmatched_quota(view, &allowance.models);
    for (model, gpus) in &sharing.limit.models {
        let heading = Heading::LimitModel(named(model));
        allowance.models.insert(heading, (*gpus).into());
    }
    allowance.layout = Layout {
        headings_of_cards: headings_of_cards(view, &allowance),
        counts_users: allowance.per_user.count() > 0 || account.takes_turns(),
        ..allowance.layout
    };
    allowance
}

/// Of the accounts in a tenant that exist.
pub fn children<'a>(view: &View<'a>, key: AccountKey) -> Vec<&'a Allowance> {
    let children = view.account(key).children.iter().copied();
    let existing = children.filter(|child| view.account(*child).stated().is_some());
    existing.filter_map(|child| view.allowance(child)).collect()
}

/// GPUs that are left out are the sum of its models, if it has any.
pub fn stated_quota(stated: &Stated) -> Ceilings {
    let (mut quota, models) = (
        ceilings(stated.quota, &stated.sharing.quota),
        &stated.sharing.quota.models,
    );
    if !models.is_empty() {
        let sum = models.values().copied().map(Amount::from).sum();
        quota.0[Dimension::Gpus as usize].get_or_insert(sum);
    }
    quota.0[Dimension::Workloads as usize] = None;
    quota
}

fn ceilings(rations: &Rations, exact: &GpuRations) -> Ceilings {
    let rounded = |one| Some(from_ration(one, *rations.get(&one)?));
    let exact = |one| exact.gpus.filter(|_| one == Dimension::Gpus);
    Ceilings(Dimension::ALL.map(|one| exact(one).map(Amount::from).or(rounded(one))))
}

/// A tenant that leaves a dimension out rations it only if every account in it does.
fn at_least_the_sum(stated: Ceilings, children: &[&Allowance]) -> Ceilings {
    Ceilings(Dimension::ALL.map(|dimension| {
        let beneath = || children.iter().map(|child| child.quota.get(dimension));
        let is_rationed = dimension == Dimension::Gpus
            || stated.get(dimension).is_some()
            || !children.is_empty() && beneath().all(|quota| quota.is_some());
        let sum = beneath().flatten().sum::<Amount>();
        is_rationed.then(|| sum.max(stated.get(dimension).unwrap_or(0)))
    }))
}

/// Empty unless the account, or one beneath it, has a quota by model. With
/// [`Allowance::summed_under`].
fn quota_by_model(
    view: &View,
    own: ByModel,
    total: Amount,
    children: &[&Allowance],
) -> (BTreeMap<Heading, Amount>, BTreeMap<Name, Name>) {
    let mut summed_under = BTreeMap::new();
    let mut beneath = Vec::from_iter(own.iter().map(|(model, _)| (*model, 0)));
    let mut of_any_model = total;
    for child in children.iter().filter(|one| one.has_quota_by_model()) {
        let its_other = child.models[&Heading::OtherModels];
        of_any_model -= child.quota.get(Dimension::Gpus).unwrap_or(0) - its_other;
        for (heading, gpus) in &child.models {
            if let Heading::QuotaModel(model) = heading {
                let name = add_under(view, &mut beneath, *model, gpus - its_other);
                summed_under.insert(*model, name);
            }
        }
    }
    if beneath.is_empty() {
        return Default::default();
    }
    // The part of its quota that names no model may be had of each, unless it names its own.
    if !own.is_empty() {
        of_any_model = 0;
    }
    let quota = |(at, (model, gpus)): (usize, (Name, Amount))| {
        let stated = own.get(at).map_or(0, |(_, gpus)| *gpus);
        (Heading::QuotaModel(model), stated.max(gpus + of_any_model))
    };
    let named = beneath.into_iter().enumerate().map(quota);
    let quotas = named.chain([(Heading::OtherModels, of_any_model)]);
    (quotas.collect(), summed_under)
}

fn unmatched_quota(view: &View, quotas: &BTreeMap<Heading, Amount>) -> Amount {
    let unmatched = |(heading, gpus): (&Heading, &Amount)| match heading {
        Heading::QuotaModel(name) if view.models_matching(view.names.text(*name)).is_empty() => {
            gpus - quotas[&Heading::OtherModels]
        }
        _ => 0,
    };
    quotas.iter().map(unmatched).sum()
}

/// Returns the name that it is added under. Names are one model's if they differ only in letter case
/// or punctuation, or match the same cards.
fn add_under(view: &View, all: &mut ByModel, model: Name, gpus: Amount) -> Name {
    let alike = || {
        let name = view.names.text(model);
        let cards = view.models_matching(name);
        let mut others = all.iter().map(|(other, _)| view.names.text(*other));
        others.position(|other| {
            model_matches(name, other) && model_matches(other, name)
                || !cards.is_empty() && cards == view.models_matching(other)
        })
    };
    let same = all.iter().position(|(other, _)| *other == model);
    let at = same.or_else(alike).unwrap_or(all.len());
    if at == all.len() {
        all.push((model, 0));
    }
    all[at].1 += gpus;
    all[at].0
}

/// A card counts under every name of `limit.models` that it matches. Of `quota.models`, which add
/// up to the total, it counts under one: that of its slice profile, or else the longest.
fn headings_of_cards(view: &View, allowance: &Allowance) -> Vec<SmallVec<[Heading; 2]>> {
    if allowance.models.is_empty() {
        return Vec::new();
    }
    let named = |heading: &Heading| match heading {
        Heading::QuotaModel(name) | Heading::LimitModel(name) => {
            Some((view.names.text(*name), *heading))
        }
        _ => None,
    };
    let mut named = Vec::from_iter(allowance.models.keys().filter_map(named));
    named.sort_unstable();
    let headings = |card: &CardType| {
        let matching = named
            .iter()
            .filter(|(name, _)| model_matches(name, &card.model));
        let (quotas, limits): (Vec<_>, Vec<_>) =
            matching.partition(|(_, heading)| heading.is_quota_of_model());
        let profile = card.part.profile.as_deref().unwrap_or_default();
        let closest = quotas
            .into_iter()
            .max_by_key(|(name, _)| (model_matches(profile, name), name.len()));
        let other = Some(Heading::OtherModels).filter(|_| allowance.has_quota_by_model());
        let quota = closest.map(|(_, heading)| heading).or(other);
        let limits = limits.into_iter().map(|(_, heading)| heading);
        quota.into_iter().chain(limits).collect()
    };
    view.cards.types.iter().map(headings).collect()
}

//! Projects and tenants as people see them.

use super::warnings::Survey;
use crate::ledger::{Allowance, Book, Heading, Usage, View};
use crate::model::*;
use crate::rules::{budget, fair_share, quota};
use crate::world::{AccountKey, Amount, Share, exact, rounded};

/// By name.
pub fn views(view: &View, kind: AccountKind) -> Vec<AccountView> {
    let survey = Survey::of(view);
    let known = view
        .accounts(kind)
        .filter(|key| view.account(*key).is_known());
    known
        .filter_map(|key| view_of(view, key, &survey))
        .collect()
}

/// By work that runs or is stopping.
pub fn in_use(usage: &Usage) -> Share {
    usage.staying() - usage.held + usage.going
}

/// For waiters whose room is being freed, and by open reservations. Victims may still be using the
/// same GPUs, so adding this to [`in_use`] could give more than there are.
pub fn held(usage: &Usage) -> Share {
    usage.held + Share::only(Dimension::Gpus, usage.reserved_unused)
}

/// The tenants above an account, the nearest first.
pub fn tenants_above(view: &View, key: AccountKey) -> Vec<String> {
    let tenants = view.path(key)[1..].iter();
    tenants.map(|key| view.account(*key).name.clone()).collect()
}

fn view_of(view: &View, key: AccountKey, survey: &Survey) -> Option<AccountView> {
    let (account, allowance) = (view.account(key), view.allowance(key)?);
    let usage = view.usage(key);
    let (used, stated) = (in_use(usage), account.stated());
    let over =
        |usage: &Usage, one| Some(in_use(usage)[one] - usage.quota(one)?).filter(|over| *over > 0);
    let rations = |amount: &dyn Fn(Dimension) -> Option<Amount>| {
        let ration = |one| Some((one, rounded(one, amount(one)?)));
        Rations::from_iter(Dimension::ALL.into_iter().filter_map(ration))
    };
    let by_model =
        |gpus: &dyn Fn(&Usage) -> Option<Amount>| gpu_rations(view, key, allowance, gpus);
    let states_gpus = stated.is_some_and(|one| one.quota.contains_key(&Dimension::Gpus));
    let is_shown =
        |one: Dimension, quota: &Amount| one != Dimension::Gpus || states_gpus || *quota > 0;
    let is_counted = |one| one != Dimension::Workloads || usage.limit(one).is_some();
    let running = view.placed(key).filter(|one| one.stay.runs()).count();
    let beneath = view.downwards(key).into_iter();
    let workloads: usize = beneath.map(|key| view.account(key).works.len()).sum();
    let borrowed_gpus = usage
        .quota(Dimension::Gpus)
        .map(|_| quota::gpus_above(view, key, |usage| in_use(usage).gpus()));
    let borrowed_gpus = borrowed_gpus.filter(|gpus| *gpus > 0);
    let month_used = budget::read_at(view, account.meter, view.now).used;
    Some(AccountView {
        rounded: ProjectView {
            name: account.name.clone(),
            quota: rations(&|one| usage.quota(one).filter(|quota| is_shown(one, quota))),
            limit: rations(&|one| usage.limit(one)),
            used: rations(&|one| Some(used[one]).filter(|used| *used > 0 && is_counted(one))),
            borrowed: rations(&|one| match one {
                Dimension::Gpus => borrowed_gpus,
                _ => over(usage, one),
            }),
            running,
            waiting: workloads - running,
            month_used,
            month_budget: stated.and_then(|one| one.monthly_budget),
            warnings: survey.warnings_for(view, key, month_used),
        },
        tenants: tenants_above(view, key),
        exact_quota: by_model(&|usage| usage.quota(Dimension::Gpus)),
        exact_limit: by_model(&|usage| usage.limit(Dimension::Gpus)),
        exact_used: by_model(&|usage| Some(in_use(usage).gpus())),
        exact_borrowed: GpuRations {
            gpus: borrowed_gpus.map(exact),
            ..by_model(&|usage| over(usage, Dimension::Gpus))
        },
        held: rations(&|one| Some(held(usage)[one]).filter(|held| *held > 0 && is_counted(one))),
        exact_held: by_model(&|usage| Some(held(usage).gpus())),
        per_user: stated.map(|one| one.sharing.per_user).unwrap_or_default(),
        weight: stated.map_or(Sharing::default().weight, |one| one.sharing.weight),
        recent_borrowing: fair_share::recent_borrowing(view, key),
    })
}

/// An amount of GPUs from the book of all an account's work, and from each of its books of a model.
fn gpu_rations(
    view: &View,
    account: AccountKey,
    allowance: &Allowance,
    gpus: &dyn Fn(&Usage) -> Option<Amount>,
) -> GpuRations {
    let gpus_in = |heading| gpus(view.usage_in(Book { account, heading })).map(exact);
    let of_model = |heading: &Heading| match *heading {
        Heading::QuotaModel(name) | Heading::LimitModel(name) => {
            Some((view.names.text(name).to_owned(), gpus_in(*heading)?))
        }
        _ => None,
    };
    GpuRations {
        gpus: gpus_in(Heading::All),
        models: allowance.models.keys().filter_map(of_model).collect(),
    }
}

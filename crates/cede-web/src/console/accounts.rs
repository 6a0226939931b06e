//! The figures that the pages of projects and of tenants both show.

use cede_engine::{AccountView, Dimension, GpuRations, Gpus, OTHER};
use maud::{Markup, html};

use super::widgets::{meter, or_dash, panel, table, tenant_path, warnings};
use crate::clusters::Cluster;

/// Of a list, after the account's name.
const HEADS: [&str; 7] = [
    "GPU quota",
    "In use",
    "Borrowed",
    "Limit",
    "Running",
    "Waiting or suspended",
    "This month",
];

/// The columns of a list of accounts.
pub struct Columns {
    has_fair_share: bool,
}

impl Columns {
    pub fn of<'a>(accounts: impl Iterator<Item = &'a AccountView>) -> Self {
        let mut accounts = accounts.filter(|one| one.name != OTHER);
        let has_fair_share =
            accounts.any(|one| one.recent_borrowing.is_some() || weight(one) != "1");
        Self { has_fair_share }
    }

    pub fn heads<'a>(&self, first: &'a str) -> Vec<&'a str> {
        let last = self.has_fair_share.then_some("Recent borrowing");
        [first].into_iter().chain(HEADS).chain(last).collect()
    }

    pub fn cells(&self, account: &AccountView) -> Markup {
        let total = |rations: &GpuRations| rations.gpus.unwrap_or_default();
        let (used, quota) = (total(&account.exact_used), total(&account.exact_quota));
        if account.name == OTHER {
            let dash = html! { td { "–" } };
            return html! {
                (dash) td { (used.to_string()) } (dash) (dash) td { (account.running) } td { (account.waiting) } (dash)
                @if self.has_fair_share { (dash) }
            };
        }
        let held = total(&account.exact_held);
        let models = |rations: &GpuRations| {
            html! { @for (model, gpus) in &rations.models { small.model { (model) ": " (gpus.to_string()) } } }
        };
        html! {
            td { (quota.to_string()) (models(&account.exact_quota)) }
            td { (used.to_string()) (models(&account.exact_used)) @if held > Gpus::ZERO { small { "and " (held.to_string()) " held" } } (meter(used.as_f64(), quota.as_f64(), &format!("{used} of {quota}"))) }
            td { (total(&account.exact_borrowed).to_string()) (models(&account.exact_borrowed)) }
            td { (or_dash(account.exact_limit.gpus)) (models(&account.exact_limit)) }
            td { (account.running) } td { (account.waiting) } td { (budget(account)) }
            @if self.has_fair_share { td { (or_dash(account.recent_borrowing)) small { "weight " (weight(account)) } } }
        }
    }
}

/// A project's name, or words for the row that sums up those which the reader may not see.
pub fn title(name: &str) -> &str {
    if name == OTHER {
        "Other projects"
    } else {
        name
    }
}

/// Beneath an account's name in a list.
pub fn brief_warnings(account: &AccountView) -> Markup {
    html! { @for warning in &account.warnings { small.warning { (warning) } } }
}

/// Links to the tenants above it, from the top down.
pub fn tenants_above(cluster: &Cluster, account: &AccountView) -> Markup {
    html! { @for (level, name) in account.tenants.iter().rev().enumerate() {
        @if level > 0 { " / " }
        a href=(cluster.link(&tenant_path(name))) { (name) }
    } }
}

/// The top of an account's own page. `more` are terms and values to add.
pub fn summary(cluster: &Cluster, account: &AccountView, more: Markup) -> Markup {
    let workloads = account
        .per_user
        .workloads
        .map(|most| format!("{most} at once"));
    let per_user = Vec::from_iter(
        account
            .per_user
            .gpus
            .map(Gpus::in_words)
            .into_iter()
            .chain(workloads),
    );
    html! {
        (warnings(&account.warnings))
        div.split {
            (panel("Quota and use", rations(account)))
            (panel("Sharing", html! { dl {
                @if !account.tenants.is_empty() { dt { "In" } dd { (tenants_above(cluster, account)) } }
                dt { "This month" } dd { (budget(account)) }
                dt { "Weight" } dd { (weight(account)) }
                dt { "Recent borrowing" } dd { (account.recent_borrowing.map_or_else(|| "Fair share is off".into(), |cost| cost.to_string())) }
                @if !per_user.is_empty() { dt { "Each user may run" } dd { (per_user.join(", ")) } }
                (more)
            } }))
        }
    }
}

fn weight(account: &AccountView) -> String {
    (account.weight as f64 / 1000.0).to_string()
}

fn budget(account: &AccountView) -> Markup {
    let used = account.month_used;
    html! { @match account.month_budget {
        Some(budget) => {
            @let words = format!("{used} of {budget}");
            (words) (meter(used.0 as f64, budget.0 as f64, &words))
        },
        None => (used.to_string()),
    } }
}

fn rations(account: &AccountView) -> Markup {
    let exact = [
        &account.exact_used,
        &account.exact_held,
        &account.exact_quota,
        &account.exact_borrowed,
        &account.exact_limit,
    ];
    let total = html! { td { "GPUs" } @for rations in exact { td { (or_dash(rations.gpus)) } } };
    let of_model = |model: &String| {
        html! { td.nested style="--depth:1" { (model) } @for rations in exact { td { (or_dash(rations.models.get(model))) } } }
    };
    let others = [
        (Dimension::GpuMemory, "GPU memory"),
        (Dimension::Cpu, "CPU"),
        (Dimension::Memory, "Memory"),
        (Dimension::Workloads, "Workloads"),
    ];
    let other = |(dimension, label): (Dimension, &str)| {
        html! {
            td { (label) }
            @for rations in [&account.used, &account.held, &account.quota, &account.borrowed, &account.limit] { td { (or_dash(rations.get(&dimension).map(|amount| dimension.show(*amount)))) } }
        }
    };
    let models = account.exact_used.models.keys().map(of_model);
    table(
        &["Resource", "In use", "Held", "Quota", "Borrowed", "Limit"],
        [total].into_iter().chain(models).chain(others.map(other)),
        "",
    )
}

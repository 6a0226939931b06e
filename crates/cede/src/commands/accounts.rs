//! `cede projects` and `cede tenants`.

use cede_engine::{AccountKind, AccountView, GpuRations, Gpus, OTHER, UserLimit};
use cede_web::wire::TreeRow;
use miette::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::client::Client;
use crate::output::{Output, or_dash, plain, table_of};

/// An account in a table.
struct Listed<'a> {
    /// In the first column.
    label: String,
    /// What its warnings begin with.
    name: String,
    tenant: Option<&'a String>,
    account: &'a AccountView,
}

pub async fn projects(client: &Client, output: &Output) -> Result<()> {
    let projects: Vec<Value> = client.all("/projects", json!({}), usize::MAX).await?;
    output.show(&projects, |projects| {
        let status = |project: &Value| AccountView::deserialize(&project["status"]).ok();
        let views = Vec::from_iter(projects.iter().filter_map(status));
        let listed = views.iter().map(|account| Listed {
            label: account.name.clone(),
            name: account.name.clone(),
            tenant: account.tenants.first(),
            account,
        });
        let empty = "There are no projects. Create one with `cede apply`.";
        in_words("PROJECT", empty, &Vec::from_iter(listed))
    })
}

pub async fn tenants(client: &Client, output: &Output) -> Result<()> {
    let rows: Vec<TreeRow> = client.all("/tenant-tree", json!({}), usize::MAX).await?;
    output.show(&rows, |rows| {
        let listed = rows.iter().map(|row| {
            let (indent, name) = ("  ".repeat(row.depth), &row.account.name);
            Listed {
                label: match row.kind {
                    AccountKind::Tenant => format!("{indent}{name}/"),
                    _ => format!("{indent}{name}"),
                },
                name: format!("{} {name}", row.kind.name()),
                tenant: None,
                account: &row.account,
            }
        });
        let empty = "There are no tenants that you may see. An administrator creates one with `cede apply`.";
        in_words("TENANT/PROJECT", empty, &Vec::from_iter(listed))
    })
}

/// A column is left out where no account uses what it shows.
fn in_words(title: &str, empty: &str, all: &[Listed]) -> String {
    let any = |has: fn(&AccountView) -> bool| all.iter().any(|one| has(one.account));
    let has_fair_share = any(|one| one.recent_borrowing.is_some());
    let columns = [
        (title, true),
        ("TENANT", all.iter().any(|one| one.tenant.is_some())),
        ("MODEL", any(|one| !one.exact_used.models.is_empty())),
        ("GPU QUOTA", true),
        ("LIMIT", true),
        ("USED", true),
        ("BORROWED", true),
        ("HELD", any(|one| one.exact_held.gpus > Some(Gpus::ZERO))),
        ("RUNNING", true),
        ("WAITING", true),
        ("THIS MONTH", true),
        ("PER USER", any(|one| per_user(one.per_user).is_some())),
        ("WEIGHT", has_fair_share || any(|one| weight(one) != "1")),
        ("RECENT BORROWING", has_fair_share),
    ];
    let mut text = table_of(empty, &columns, all.iter().flat_map(rows));
    for Listed { name, account, .. } in all {
        for warning in &account.warnings {
            text += &format!("\nwarning: {name}: {}", plain(warning));
        }
    }
    text
}

/// One for the account, and one for each model that its quota or its limit names.
fn rows(listed: &Listed) -> Vec<[String; 14]> {
    let account = listed.account;
    let total = |rations: &GpuRations| rations.gpus.unwrap_or_default().to_string();
    let month = match account.month_budget {
        Some(budget) => format!("{} of {budget}", account.month_used),
        None => account.month_used.to_string(),
    };
    let mut rows = vec![[
        listed.label.clone(),
        or_dash(listed.tenant),
        "all".into(),
        total(&account.exact_quota),
        or_dash(account.exact_limit.gpus),
        total(&account.exact_used),
        total(&account.exact_borrowed),
        total(&account.exact_held),
        account.running.to_string(),
        account.waiting.to_string(),
        month,
        or_dash(per_user(account.per_user)),
        weight(account),
        or_dash(account.recent_borrowing),
    ]];
    if account.name == OTHER {
        // Of other projects a member sees only what they use, run and have waiting.
        for unknown in [3, 6, 7, 10, 12] {
            rows[0][unknown] = or_dash(None::<String>);
        }
    }
    for (model, used) in &account.exact_used.models {
        let of = |rations: &GpuRations| rations.models.get(model).copied();
        let quota = of(&account.exact_quota);
        let borrowed = quota.map(|_| of(&account.exact_borrowed).unwrap_or_default());
        let mut row = <[String; 14]>::default();
        row[2..8].clone_from_slice(&[
            model.clone(),
            or_dash(quota),
            or_dash(of(&account.exact_limit)),
            used.to_string(),
            or_dash(borrowed),
            or_dash(of(&account.exact_held)),
        ]);
        rows.push(row);
    }
    rows
}

fn per_user(limit: UserLimit) -> Option<String> {
    let workloads = limit.workloads.map(|most| format!("{most} at once"));
    let limits = Vec::from_iter(limit.gpus.map(Gpus::in_words).into_iter().chain(workloads));
    (!limits.is_empty()).then(|| limits.join(", "))
}

fn weight(account: &AccountView) -> String {
    (account.weight as f64 / 1000.0).to_string()
}

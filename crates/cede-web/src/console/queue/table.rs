//! A table of workloads, in which those that wait for one reason are a group.

use maud::{Markup, html};

use crate::clusters::Cluster;
use crate::console::widgets::{badge, or_dash, tenant_path, workload};
use crate::wire::{Charged, FoldedArray, WorkloadRow, WorkloadRowV2};

const HEADS: [&str; 6] = ["Place", "Workload", "Phase", "Class", "GPUs", "Why"];

/// With no rows it says `empty`.
pub fn rows(cluster: &Cluster, rows: &[WorkloadRowV2], empty: &str) -> Markup {
    html! { @if rows.is_empty() { p.empty { (empty) } } @else {
        div.scroll { table.queue {
            thead { tr { @for head in HEADS { th scope="col" { (head) } } } }
            @for group in grouped(rows) { (body(cluster, &group)) }
        } }
    } }
}

fn sentences(row: &WorkloadRow) -> impl Iterator<Item = &str> {
    let message = row.message.as_deref().unwrap_or_default();
    message.split_inclusive(". ").map(str::trim_end)
}

/// Rows share a group if they share their reason and its longest sentence, since another sentence may
/// hold each one's own amount or deadline. The groups are in the order of their first rows.
fn grouped(rows: &[WorkloadRowV2]) -> Vec<Vec<&WorkloadRowV2>> {
    let mut groups: Vec<(_, Vec<_>)> = Vec::new();
    for row in rows {
        let longest = sentences(row).max_by_key(|one| one.len());
        let key = row.reason.as_deref().zip(longest);
        match groups
            .iter_mut()
            .find(|(its, _)| key.is_some() && *its == key)
        {
            Some((_, group)) => group.push(row),
            None => groups.push((key, vec![row])),
        }
    }
    groups.into_iter().map(|(_, group)| group).collect()
}

fn body(cluster: &Cluster, group: &[&WorkloadRowV2]) -> Markup {
    let [first, _, ..] = group else {
        return html! { tbody { @for row in group { (line(cluster, row, &[])) } } };
    };
    let is_shared = |sentence: &&str| {
        group
            .iter()
            .all(|row| sentences(row).any(|its| its == *sentence))
    };
    let shared = Vec::from_iter(sentences(first).filter(is_shared));
    html! { tbody.alike {
        tr { th scope="rowgroup" colspan=(HEADS.len()) { div {
            @if let Some(reason) = &first.reason { (badge(shown_name(reason))) " " }
            b { "Each of these " (group.len()) ":" } " " (shared.join(" "))
        } } }
        @for row in group { (line(cluster, row, &shared)) }
    } }
}

/// `shared` are the sentences that its group's heading has.
fn line(cluster: &Cluster, row: &WorkloadRowV2, shared: &[&str]) -> Markup {
    let view = &row.view;
    let own = Vec::from_iter(sentences(row).filter(|one| !shared.contains(one)));
    html! { tr {
        td { (or_dash(row.place_in_line)) }
        td {
            (workload(cluster, row.array.as_ref().map_or(&view.workload, |array| &array.id)))
            @if let Some(replica) = row.replica { " #" (replica) }
            small { (view.owner) @if row.submitter != view.owner && !row.submitter.is_empty() { ", submitted by " (row.submitter) } }
        }
        td { @match &row.array { Some(array) => (tally(array)), None => (situation(row, row)) } }
        td { (view.class) }
        td { (row.exact_gpus.to_string()) @if row.array.is_some() { " each" } }
        td.wide {
            @if !own.is_empty() { (own.join(" ")) }
            @else if !shared.is_empty() { small { "As above" } }
            @else if row.situation.is_some_and(|one| !one.has_room()) { "Its reason is being worked out." }
            @else if row.array.is_some() { "None of them waits." }
            @else { "On " (view.nodes.join(", ")) ", " (quota(cluster, row, row)) }
        }
    } }
}

/// A reason's public name, but for the one that would blame the owner for what anyone may have done.
pub fn shown_name(reason: &str) -> &str {
    match reason {
        "SuspendedByOwner" => "Suspended",
        _ => reason,
    }
}

pub fn situation<T>(of: &Charged<T>, row: &WorkloadRow) -> Markup {
    of.situation.map_or_else(|| badge(row.view.phase), badge)
}

/// How many of an array's jobs are in each situation.
pub fn tally(array: &FoldedArray) -> Markup {
    html! { @for (situation, count) in &array.jobs { div.tally { (badge(situation)) " × " (count) } } }
}

pub fn quota<T>(cluster: &Cluster, of: &Charged<T>, row: &WorkloadRow) -> Markup {
    let has_room = of.situation.is_none_or(|one| one.has_room());
    let borrows = if has_room {
        "borrowing"
    } else {
        "would borrow"
    };
    html! { @match of.borrows_inside() {
        Some(name) => { (borrows) " inside the quota of " a.inline href=(cluster.link(&tenant_path(name))) { (name) } },
        None if row.view.inside_quota => "inside quota",
        None => (borrows),
    } }
}

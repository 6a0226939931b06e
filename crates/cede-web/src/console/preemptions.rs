//! Preemptions, and the timeline of one.

use cede_engine::{Dimension, PreemptionId};
use cede_history::{FullRecord, MOVE, NEVER_RESUMED, VictimLoss, VictimRecord};
use maud::{Markup, html};

use super::forms::{Fields, Typed, any_of};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{
    badge, gpu_time, live, or_dash, panel, seconds, sentence, table, tile, time, workload,
};
use crate::clusters::Cluster;
use crate::input::{Segments, escaped};
use crate::wire::{Page, PreemptionsQuery};

/// In words that fit a preemption with a workload behind it, and one without.
fn outcome(full: &FullRecord) -> Markup {
    let name = full.record.outcome.as_deref().unwrap_or("In flight");
    let words = match name {
        "PreemptorGone" if full.is_by_rule => "Called off",
        "Cleared" => "Stopped",
        name => name,
    };
    html! { span.badge data-name=(name) { (words) } }
}

fn fates(full: &FullRecord, victim: &VictimRecord) -> Markup {
    html! { @for fate in full.fates_of(&victim.workload) { small { (fate.message) } } }
}

const LOSS_HEADS: [&str; 3] = ["Predicted loss", "Measured loss", "Assumed restore"];

fn loss_cells(predicted: u64, loss: VictimLoss) -> Markup {
    html! {
        td { (gpu_time(predicted)) }
        td { (or_dash(loss.measured_gpu_seconds.map(gpu_time))) }
        td { (or_dash(loss.assumed_gpu_seconds.map(gpu_time))) }
    }
}

pub fn rows(cluster: &Cluster, records: &[FullRecord], empty: &str) -> Markup {
    let row = |full: &FullRecord| {
        let record = &full.record;
        html! {
            td { a href={(cluster.link("/preemptions/")) (escaped(&record.id.to_string()))} { (time(record.decided)) } }
            td { (full.purpose) }
            td { @for victim in &record.victims { div { (victim.workload.to_string()) " " (badge(&victim.cause)) (fates(full, victim)) } } }
            (loss_cells(record.predicted_gpu_seconds, full.loss()))
            td { (outcome(full)) }
        }
    };
    let heads = [
        &["Decided", "For", "Victims"][..],
        &LOSS_HEADS,
        &["Outcome"],
    ]
    .concat();
    table(&heads, records.iter().map(row), empty)
}

pub async fn list(visit: Visit) -> Shown {
    let (cluster, typed) = (&visit.cluster, visit.typed());
    let found = async {
        let query: PreemptionsQuery = visit.query()?;
        let page: Page<FullRecord> = cluster.query("/preemptions", &query).await?;
        let none = visit.when_empty(if visit.filters().is_empty() {
            "No project that you may read has had a part in a preemption."
        } else {
            "No preemption that you may see matches these filters."
        });
        Ok(live(
            html! { (rows(cluster, &page.items, none)) (visit.pager(cluster, page.next.as_deref())) },
        ))
    };
    let fields = Fields(&typed);
    let fields = html! {
        (fields.input("project", "Project", Typed::Text, ""))
        (fields.select("cause", "Cause", &any_of(&["Priority", "Quota", "Idle", "Reservation", "Budget", MOVE]), ""))
        (fields.input("since", "Since (a date in UTC, or such as 7d)", Typed::Text, ""))
    };
    visit.show_filtered("/preemptions", "Preemptions", html! {}, fields, found.await)
}

pub async fn one(visit: Visit, Segments(id): Segments<PreemptionId>) -> Shown {
    let route = format!("/preemptions/{}", escaped(&id.0));
    let full: FullRecord = visit.cluster.get(&route).await?;
    let record = &full.record;
    let title = if full.is_by_rule {
        "Stop"
    } else {
        "Preemption"
    };
    visit.show("/preemptions", &format!("{title} for {}", full.purpose), html! {}, live(html! {
        (figures(&full))
        (panel("Victims", victims(&visit.cluster, &full)))
        div.split {
            (panel("Timeline", html! { ol.timeline { @for moment in &record.timeline { li {
                b { (moment.step) } " " small { (time(moment.at)) " · +" ((moment.at - record.decided).to_string()) } p { (moment.message) }
            } } } }))
            (panel("Why", grounds(&full, visit.is_administrator())))
        }
    }))
}

fn figures(full: &FullRecord) -> Markup {
    let (record, loss) = (&full.record, full.loss());
    let search = match (record.exact, full.is_by_rule) {
        (false, _) => "a cheaper set of victims may exist",
        (true, false) => "the cheapest set of victims",
        (true, true) => "when it was decided",
    };
    html! { div.tiles {
        (tile("Predicted loss", gpu_time(record.predicted_gpu_seconds), search))
        (tile("Measured loss", or_dash(loss.measured_gpu_seconds.map(gpu_time)), "unsaved work, saving, and reported restores"))
        (tile("Assumed restore", or_dash(loss.assumed_gpu_seconds.map(gpu_time)), "of victims that resumed and reported none"))
        @if !full.is_by_rule {
            (tile("Waited before", seconds(record.waited_seconds), &record.class))
            (tile("Makes room for", Dimension::Gpus.show(record.gpus), &format!("on {}", record.nodes.join(", "))))
        }
    } }
}

fn victims(cluster: &Cluster, full: &FullRecord) -> Markup {
    let row = |(index, victim): (usize, &VictimRecord)| {
        html! {
            td {
                (workload(cluster, &victim.workload))
                small { (victim.owner.as_deref().unwrap_or_default()) }
            }
            td { (badge(&victim.cause)) (fates(full, victim)) @for note in &victim.overridden { small { "Overridden: " (note.message) } } }
            td { (victim.gpus) }
            (loss_cells(victim.predicted_gpu_seconds, full.losses.get(index).copied().unwrap_or_default()))
            td { @if victim.state == NEVER_RESUMED { "Never" } @else { (or_dash(victim.time_to_resume_seconds.map(seconds))) } }
        }
    };
    let heads = [
        &["Workload", "Cause", "GPUs"][..],
        &LOSS_HEADS,
        &["Resumed after"],
    ]
    .concat();
    let none = "Nobody was stopped: the room was held while pods that were already stopping left.";
    table(
        &heads,
        full.record.victims.iter().enumerate().map(row),
        none,
    )
}

/// A rule weighs no alternatives, and a victim's project is not shown those about others' work.
fn grounds(full: &FullRecord, sees_all: bool) -> Markup {
    let record = &full.record;
    html! { dl.tall {
        dt { "Outcome" } dd { (outcome(full)) }
        dt { "Grounds" } dd { (sentence(&record.grounds.message)) }
        @if !full.is_by_rule {
            dt { "Alternatives weighed" }
            @for note in &record.alternatives { dd { (note.message) } }
            @if record.alternatives.is_empty() { dd { @if sees_all { "There were none." } @else { "None that you may see." } } }
        }
        @if !record.protections.is_empty() { dt { "Protections respected" } }
        @for note in &record.protections { dd { (note.message) } }
    } }
}

//! Preemptions, and the timeline of one.

use cede_engine::{Dimension, PreemptionId};
use cede_history::{FullRecord, MOVE, NEVER_RESUMED, Record, VictimRecord};
use maud::{Markup, html};

use super::forms::{Fields, Typed, any_of};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{badge, gpu_time, live, or_dash, panel, seconds, table, tile, time, workload};
use crate::clusters::Cluster;
use crate::input::{Segments, escaped};
use crate::wire::{Page, PreemptionsQuery};

fn outcome(record: &Record) -> &str {
    record.outcome.as_deref().unwrap_or("In flight")
}

fn fates(full: &FullRecord, victim: &VictimRecord) -> Markup {
    html! { @for fate in full.fates_of(&victim.workload) { small { (fate.message) } } }
}

pub fn rows(cluster: &Cluster, records: &[FullRecord], empty: &str) -> Markup {
    let row = |full: &FullRecord| {
        let record = &full.record;
        html! {
            td { a href={(cluster.link("/preemptions/")) (escaped(&record.id.to_string()))} { (time(record.decided)) } }
            td { (record.preemptor.as_str()) }
            td { @for victim in &record.victims { div { (victim.workload.as_str()) " " (badge(&victim.cause)) (fates(full, victim)) } } }
            td { (gpu_time(record.predicted_gpu_seconds)) }
            td { (or_dash(record.lost_gpu_seconds.map(gpu_time))) }
            td { (badge(outcome(record))) }
        }
    };
    table(
        &[
            "Decided",
            "For",
            "Victims",
            "Predicted loss",
            "Real loss",
            "Outcome",
        ],
        records.iter().map(row),
        empty,
    )
}

pub async fn list(visit: Visit) -> Shown {
    let (cluster, typed) = (&visit.cluster, visit.typed());
    let found = async {
        let query: PreemptionsQuery = visit.query()?;
        let page: Page<FullRecord> = cluster.query("/preemptions", &query).await?;
        Ok(live(
            html! { (rows(cluster, &page.items, "No preemption matches.")) (visit.pager(cluster, page.next.as_deref())) },
        ))
    };
    let fields = Fields(&typed);
    let fields = html! {
        (fields.input("project", "Project", Typed::Text, ""))
        (fields.select("cause", "Cause", &any_of(&["Priority", "Quota", "Idle", "Reservation", "Budget", MOVE]), ""))
        (fields.input("since", "Since (a date, or such as 7d)", Typed::Text, ""))
    };
    visit.show_filtered("/preemptions", "Preemptions", html! {}, fields, found.await)
}

pub async fn one(visit: Visit, Segments(id): Segments<PreemptionId>) -> Shown {
    let route = format!("/preemptions/{}", escaped(&id.0));
    let full: FullRecord = visit.cluster.get(&route).await?;
    let record = &full.record;
    let victim = |victim: &VictimRecord| {
        html! {
            td { (workload(&visit.cluster, &victim.workload)) small { (victim.owner.as_deref().unwrap_or_default()) } }
            td { (badge(&victim.cause)) (fates(&full, victim)) @for note in &victim.overridden { small { "Overridden: " (note.message) } } }
            td { (victim.gpus) }
            td { (gpu_time(victim.predicted_gpu_seconds)) }
            td { (or_dash(victim.lost_gpu_seconds.map(gpu_time))) }
            td { @if victim.state == NEVER_RESUMED { "Never" } @else { (or_dash(victim.time_to_resume_seconds.map(seconds))) } }
        }
    };
    let heads = [
        "Workload",
        "Cause",
        "GPUs",
        "Predicted loss",
        "Real loss",
        "Resumed after",
    ];
    visit.show("/preemptions", &format!("Preemption for {}", record.preemptor), html! {}, live(html! {
        div.tiles {
            (tile("Predicted loss", gpu_time(record.predicted_gpu_seconds), if record.exact { "the cheapest set" } else { "a cheaper set may exist" }))
            (tile("Real loss", or_dash(record.lost_gpu_seconds.map(gpu_time)), "once every victim has stopped"))
            (tile("Waited before", seconds(record.waited_seconds), &record.class))
            (tile("Makes room for", Dimension::Gpus.show(record.gpus), &format!("on {}", record.nodes.join(", "))))
        }
        (panel("Victims", table(&heads, record.victims.iter().map(victim), "")))
        div.split {
            (panel("Timeline", html! { ol.timeline { @for moment in &record.timeline { li {
                b { (moment.step) } " " small { (time(moment.at)) " · +" ((moment.at - record.decided).to_string()) } p { (moment.message) }
            } } } }))
            (panel("What was weighed", html! { dl.tall {
                dt { "Outcome" } dd { (badge(outcome(record))) }
                dt { "Grounds" } dd { (record.grounds.message) }
                dt { "Alternatives" }
                @for note in &record.alternatives { dd { (note.message) } }
                @if record.alternatives.is_empty() { dd { "There were none." } }
                @if !record.protections.is_empty() { dt { "Protections respected" } }
                @for note in &record.protections { dd { (note.message) } }
            } }))
        }
    }))
}

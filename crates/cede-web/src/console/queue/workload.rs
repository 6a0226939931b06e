//! The page of one id: a workload that waits or runs, an array, or a job that has ended.

use axum::http::StatusCode;
use cede_engine::{Phase, Situation, Time, WorkloadId};
use cede_history::FullRecord;
use maud::{Markup, html};

use super::{PAST_THE_END, ended, table};
use crate::Problem;
use crate::clusters::Cluster;
use crate::console::forms::action;
use crate::console::layout::Shown;
use crate::console::visit::Visit;
use crate::console::widgets::{badge, live, or_dash, panel, sentence, time, workload_path};
use crate::console::{charts, preemptions};
use crate::input::{Named, escaped};
use crate::wire::{
    JobsQueryV2, Page, PreemptionsQuery, RightsQuery, Why, WhyV2, WorkloadRowV2, WorkloadsQueryV2,
};

/// Of its preemptions, and of the jobs that ended under its id.
const LATEST_SHOWN: usize = 20;

pub async fn one(visit: Visit, Named { project, id }: Named) -> Shown {
    let cluster = &visit.cluster;
    let body = match cluster.get::<WhyV2>(&workload_path(&id)).await {
        Err(problem) if problem.status() == StatusCode::NOT_FOUND => {
            absent(&visit, project, &id).await?
        }
        why => present(cluster, &id, &why?).await?,
    };
    visit.show("/queue", id.as_str(), html! {}, live(body))
}

async fn present(cluster: &Cluster, id: &WorkloadId, why: &WhyV2) -> Result<Markup, Problem> {
    let chart = cluster
        .get(&format!("{}/activity", workload_path(id)))
        .await
        .ok();
    let may_act = cluster.allows(RightsQuery::suspend(id)).await?;
    let preemptions = preemptions_of(cluster, id).await;
    let is_stopping = why.row.view.phase == Phase::Stopping;
    Ok(html! {
        div.actions.spaced {
            (table::situation(why, &why.row))
            @if let Some(place) = why.row.place_in_line { span { "Place " (place) " in line" } }
            @if may_act { (buttons(cluster, id, why)) }
        }
        @if let (Some(replica), Some(all @ 2..)) = (why.row.replica, why.replicas) { p.lead {
            "This page is of replica #" (replica) ". "
            a.inline href={(cluster.link("/queue?name=")) (escaped(&format!("{id}#")))} { "All " (all) " replicas" }
        } }
        @match &why.stopped {
            Some(stopped) => p.notice { @if is_stopping { "Being stopped: " } @else { "Last stop: " } (stopped) "." },
            None if why.needs_resuming && why.reasons.is_empty() => p.notice { "It has been suspended, and stops once it has had its chance to save." },
            None => {},
        }
        (panel(if why.reasons.is_empty() { "Where it stands" } else { "Why it waits" }, reasons(why)))
        div.pair { (panel("Declarations", declarations(cluster, why))) (panel("Checkpoints", checkpoints(why))) }
        @if let Some(chart) = &chart { (panel("GPU activity", charts::activity(chart))) }
        (preemptions)
    })
}

fn buttons(cluster: &Cluster, id: &WorkloadId, why: &WhyV2) -> Markup {
    let path = workload_path(id);
    let is_one_of_several = why.replicas > Some(1);
    let may_suspend = match why.situation {
        // Its service's other replicas may be running.
        Some(Situation::Parked) => is_one_of_several,
        Some(Situation::Stopping) => false,
        _ => !why.needs_resuming,
    };
    let question = if is_one_of_several {
        format!("Stop every replica of {id} until it is resumed?")
    } else if !why.reasons.is_empty() {
        format!("Keep {id} out of the line until it is resumed?")
    } else if why.lost_when_stopped {
        format!("Stop {id}? cede does not start it again.")
    } else {
        format!("Stop {id} until it is resumed?")
    };
    html! {
        @if why.needs_resuming { (action(cluster, "POST", &format!("{path}/resume"), "", "Resume", "")) }
        @if may_suspend { (action(cluster, "POST", &format!("{path}/suspend"), "", "Suspend", &question)) }
    }
}

/// No workload has the id, so it is an array's, an ended job's or nobody's.
async fn absent(visit: &Visit, project: String, id: &WorkloadId) -> Result<Markup, Problem> {
    let cluster = &visit.cluster;
    let of_array = WorkloadsQueryV2 {
        project: Some(project.clone()),
        array: Some(id.clone()),
        after: visit.typed()["after"].as_str().map(Into::into),
        ..WorkloadsQueryV2::default()
    };
    let in_one_row = WorkloadsQueryV2 {
        fold: Some(true),
        after: None,
        ..of_array.clone()
    };
    let ever = JobsQueryV2 {
        project: Some(project),
        workload: Some(id.clone()),
        since: Some(Time(0).to_string()),
        limit: Some(LATEST_SHOWN),
        ..JobsQueryV2::default()
    };
    let whole: Page<WorkloadRowV2> = cluster.query("/workloads", &in_one_row).await?;
    let past = ended::if_quick(cluster, &ever).await;
    let ended = past.as_ref().map_or(&[][..], |page| &page.items);
    if whole.items.is_empty() && ended.first().is_none_or(|last| last.job.name == *id) {
        let preemptions = preemptions_of(cluster, id).await;
        return Ok(html! {
            @match (ended.first(), &past) {
                (Some(last), _) => (ended::one(last)),
                (None, Ok(_)) => p.notice {
                    "Nothing with this id waits or runs, and no such job is on record as having ended. "
                    "A service leaves no record, nor does a job that is deleted from a cluster before its first start."
                },
                (None, Err(problem)) => p.notice { "Nothing with this id waits or runs, and cede cannot tell whether such a job has ended. " (sentence(problem.message())) },
            }
            @if ended.len() > 1 { (panel("Jobs that have had this id", ended::rows(cluster, &past, ""))) }
            (preemptions)
        });
    }
    let jobs: Page<WorkloadRowV2> = cluster.query("/workloads", &of_array).await?;
    let none = if visit.is_on_first_page() {
        "None of its jobs waits or runs."
    } else {
        PAST_THE_END
    };
    Ok(html! {
        div.actions.spaced { span { "An array of jobs" } @for array in whole.items.iter().flat_map(|row| &row.array) { (table::tally(array)) } }
        (panel("Jobs that have not ended", html! { (table::rows(cluster, &jobs.items, none)) (visit.pager(cluster, jobs.next.as_deref())) }))
        (panel("Jobs that have ended", html! {
            (ended::rows(cluster, &past, "None of its jobs has ended."))
            @if past.as_ref().is_ok_and(|page| page.next.is_some()) { p.pager {
                a href={(cluster.link("/queue?phase=Ended&since=365d&name=")) (escaped(&format!("{id}:")))} { "More that have ended" }
            } }
        }))
    })
}

async fn preemptions_of(cluster: &Cluster, id: &WorkloadId) -> Markup {
    let involving = PreemptionsQuery {
        workload: Some(id.clone()),
        limit: Some(LATEST_SHOWN),
        ..PreemptionsQuery::default()
    };
    let found: Result<Page<FullRecord>, _> = cluster.query("/preemptions", &involving).await;
    let body = match &found {
        Ok(page) => preemptions::rows(cluster, &page.items, "No preemption on record involves it."),
        Err(problem) => html! { p.empty { (sentence(problem.message())) } },
    };
    panel("Preemptions", body)
}

fn reasons(why: &WhyV2) -> Markup {
    let nodes = &why.row.view.nodes;
    html! {
        @if !why.reasons.is_empty() { ul.reasons { @for reason in &why.reasons { li {
            (badge(table::shown_name(&reason.reason))) p { (reason.message) } small { "To let it start: " (reason.remedy) }
        } } } }
        dl {
            @if !why.reasons.is_empty() && !why.needs_resuming {
                dt { "Expected" } dd { @match why.expected { Some(at) => (time(at)), None => "Not known" } }
            }
            @if !nodes.is_empty() { dt { "On" } dd { (nodes.join(", ")) } }
            @for fact in &why.facts { dt { (fact.label) } dd { (fact.value) } }
        }
    }
}

fn declarations(cluster: &Cluster, why: &WhyV2) -> Markup {
    let view = &why.row.view;
    html! { dl {
        dt { "Owner" } dd { (view.owner) }
        @if !why.submitter.is_empty() { dt { "Submitter" } dd { (why.submitter) } }
        dt { "Priority" } dd { (view.class) " (" (or_dash(view.priority)) ")" }
        dt { "GPUs" } dd { (why.exact_gpus.to_string()) ", " (table::quota(cluster, why, &why.row)) }
        dt { "Preemptible" } dd { @if view.preemptible { "Yes" } @else { "No" } }
        @for fact in &why.declared { dt { (fact.label) } dd { (fact.value) } }
        dt { "Submitted" } dd { (time(view.submitted)) }
    } }
}

fn checkpoints(why: &Why) -> Markup {
    let view = &why.row.view;
    html! { dl {
        dt { "Last checkpoint" }
        dd { @match view.last_checkpoint { Some(at) => { (time(at)) @if !view.checkpoint_verified { " (not verified)" } }, None => "None" } }
        @if let Some(saved) = &why.checkpoint {
            dt { "Last report" } dd { "Step " (saved.step) ": " (saved.contents.join(", ")) @if !saved.trusted { ". Not trusted until it restores properly." } }
        }
        @if let Some(deadline) = why.save_deadline { dt { "Asked to save by" } dd { (time(deadline)) } }
        @if let Some(cost) = view.cost.filter(|_| view.phase != Phase::Stopping) { dt { "A stop now would cost" } dd { (cost) } }
        dt { "Interruptions" } dd { (view.interruptions) }
    } }
}

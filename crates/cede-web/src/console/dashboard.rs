//! The cluster at a glance.

use axum::Json;
use maud::html;

use super::layout::{Shown, Visit};
use super::widgets::{gpu_time, live, panel, tile, warnings};
use super::{charts, queue, report};
use crate::api::{cluster, history, workloads};
use crate::input::Params;
use crate::wire::{OverviewV2, ReportQuery, UsageQuery, WorkloadsQuery};

const PERIODS: [&str; 5] = ["5m", "1h", "24h", "7d", "30d"];
const FIRST_IN_LINE: usize = 6;

pub async fn page(visit: Visit) -> Shown {
    let since = visit
        .query::<ReportQuery>()?
        .since
        .unwrap_or_else(|| "1h".into());
    let period = || {
        Params(ReportQuery {
            since: Some(since.clone()),
            ..ReportQuery::default()
        })
    };
    let Json(OverviewV2 {
        rounded: overview,
        exact_gpus: gpus,
    }) = cluster::overview(visit.reader()).await?;
    let first = WorkloadsQuery {
        waiting: Some(true),
        limit: Some(FIRST_IN_LINE),
        ..WorkloadsQuery::default()
    };
    let Json(waiting) = workloads::list(visit.reader(), Params(first)).await?;
    // The present is worth showing while the database is away.
    let past = tokio::try_join!(
        history::usage(
            visit.reader(),
            Params(UsageQuery {
                since: Some(since.clone()),
                ..UsageQuery::default()
            })
        ),
        history::report(visit.reader(), period()),
        history::idle(visit.reader(), period()),
    );
    let periods = html! { div.tabs { @for one in PERIODS { a href={"/?since=" (one)} aria-current=[(one == since).then_some("page")] { (one) } } } };
    visit.show("/", "Dashboard", periods, live(html! {
        (warnings(&overview.warnings))
        div.tiles {
            (tile("Installed", gpus.installed, "GPUs in all"))
            (tile("Healthy", gpus.healthy, "fit for work"))
            (tile("Allocated", gpus.allocated, "in use by workloads"))
            (tile("Reserved", gpus.reserved, "in open windows"))
            (tile("Free", gpus.free, "held by nobody"))
            (tile("Deployable", gpus.deployable, "usable now"))
        }
        @match past {
            Err(problem) => p.notice { (problem.message()) },
            Ok((Json(usage), Json(report), Json(idle))) => { div.split {
                (panel("GPUs in use, by project", charts::usage(usage, gpus.healthy.rounded_up())))
                div.stack {
                    @let stops: u64 = report.preemptions.projects.iter().map(|project| project.interruptions).sum();
                    (tile("Work lost to preemption", gpu_time(report.preemptions.projects.iter().map(|project| project.lost_gpu_seconds).sum()), &format!("interruptions in this period: {stops}")))
                    (tile("Idle GPU time", gpu_time(idle.idle_gpu_seconds), "held, and below the project's threshold"))
                    (tile("Workloads", format!("{} running", overview.running), &format!("{} waiting", overview.waiting)))
                }
            } (report::panels(&report)) },
        }
        (panel("Who waits, and why", html! {
            p.legend { @for (reason, count) in &overview.waiting_by_reason { span.badge { (reason) " · " (count) } } }
            (queue::rows(&waiting.items, "Nobody waits."))
            @if waiting.next.is_some() { p.pager { a href="/queue" { "The whole queue" } } }
        }))
    }))
}

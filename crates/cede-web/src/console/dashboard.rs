//! The clusters at a glance.

use cede_engine::{ExactFigures, ReservationView};
use cede_history::{FullReport, IdleReport, Usage};
use maud::{Markup, html};

use super::layout::Shown;
use super::visit::Visit;
use super::widgets::{gpu_time, live, panel, sentence, tile, warnings};
use super::{charts, queue, report, reservations};
use crate::Problem;
use crate::clusters::Cluster;
use crate::wire::{OverviewV2, ReportQuery};

const PERIODS: [&str; 5] = ["5m", "1h", "24h", "7d", "30d"];

/// What the dashboard shows of one cluster.
struct Glance {
    overview: OverviewV2,
    waiting: Markup,
    reservations: Vec<ReservationView>,
    /// The present is worth showing while the database is away.
    past: Result<(Usage, FullReport, IdleReport), Problem>,
}

async fn glance(cluster: Cluster, period: &ReportQuery) -> Result<Glance, Problem> {
    let overview = cluster.get("/overview").await?;
    Ok(Glance {
        waiting: queue::who_waits(&cluster, &overview).await?,
        overview,
        reservations: reservations::standing(&cluster).await?,
        past: tokio::try_join!(
            cluster.query("/usage", period),
            cluster.query("/report", period),
            cluster.query("/idle", period),
        ),
    })
}

pub async fn page(visit: Visit) -> Shown {
    let since = visit.query::<ReportQuery>()?.since;
    let since = since.unwrap_or_else(|| "1h".into());
    let period = ReportQuery {
        since: Some(since.clone()),
        ..ReportQuery::default()
    };
    let glances = visit.across(|cluster| glance(cluster, &period)).await?;
    let mut total = ExactFigures::default();
    for (_, glance) in glances.answers() {
        total += glance.overview.exact_gpus;
    }
    let periods = html! { div.tabs { @for one in PERIODS { a href={(visit.link("/?since=")) (one)} aria-current=[(one == since).then_some("page")] { (one) } } } };
    visit.show(
        "/",
        "Dashboard",
        periods,
        live(html! {
            @if glances.is_of_several() { (glances.left_out()) (capacity(total)) }
            (glances.draw(of_cluster))
        }),
    )
}

fn capacity(gpus: ExactFigures) -> Markup {
    html! { div.tiles {
        (tile("Installed", gpus.installed, "GPUs in all"))
        (tile("Healthy", gpus.healthy, "fit for work"))
        (tile("Allocated", gpus.allocated, "in use by workloads"))
        (tile("Reserved", gpus.reserved, "in open windows"))
        (tile("Free", gpus.free, "held by nobody"))
        (tile("Deployable", gpus.deployable, "usable now"))
    } }
}

fn of_cluster(cluster: &Cluster, glance: &Glance) -> Markup {
    let (overview, gpus) = (&glance.overview.rounded, glance.overview.exact_gpus);
    html! {
        (warnings(&overview.warnings))
        (capacity(gpus))
        @match &glance.past {
            Err(problem) => p.notice { (sentence(problem.message())) },
            Ok((usage, report, idle)) => { div.split {
                (panel("GPUs in use, by project", charts::usage(usage.clone(), gpus.healthy.rounded_up())))
                div.stack {
                    @let stops: u64 = report.preemptions.projects.iter().map(|project| project.interruptions).sum();
                    (tile("Work that your projects lost", gpu_time(report.preemptions.projects.iter().map(|project| project.lost_gpu_seconds).sum()), &format!("interruptions: {stops}; restores that were not reported are assumed")))
                    (tile("Their idle GPU time", gpu_time(idle.idle_gpu_seconds), "held, and below the project's threshold"))
                    (tile("Workloads", format!("{} running", overview.running), &format!("{} waiting or suspended, in all projects", overview.waiting)))
                }
            } (report::panels(cluster, report)) },
        }
        (reservations::on_dashboard(cluster, &glance.reservations, overview.as_of))
        (panel("Who waits, and why", glance.waiting.clone()))
    }
}

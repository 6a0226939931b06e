//! The queue with its filters, and its front for the dashboard.

mod ended;
mod table;
mod workload;

use cede_history::EndedJob;
use maud::{Markup, html};
use serde::Deserialize;

pub use self::table::rows;
pub use self::workload::one;
use super::forms::{Fields, Typed};
use super::layout::Shown;
use super::visit::Visit;
use super::widgets::live;
use crate::Problem;
use crate::clusters::Cluster;
use crate::wire::{JobsQueryV2, OverviewV2, Page, WorkloadRowV2, WorkloadsQueryV2};

const FIRST_IN_LINE: usize = 6;
/// How many ended jobs are shown below those that have not ended.
const LAST_TO_END: usize = 10;
const ENDED: &str = "Ended";
/// The choices that the API calls states. The others but [`ENDED`] are its phases.
const STATES: [&str; 3] = ["Waiting", "Running", "Suspended"];
const PHASES: [(&str, &str); 8] = [
    ("", "Any"),
    ("Waiting", "Waiting"),
    ("Running", "Running"),
    ("Starting", "Starting"),
    ("Saving", "Saving"),
    ("Stopping", "Stopping"),
    ("Suspended", "Suspended or parked"),
    (ENDED, ENDED),
];
/// The first is the API's default.
const PERIODS: [(&str, &str); 3] = [("", "7 days"), ("30d", "30 days"), ("365d", "365 days")];
const PAST_THE_END: &str = "Nothing is left on this page.";

/// The front of the line, for the dashboard.
pub async fn who_waits(cluster: &Cluster, overview: &OverviewV2) -> Result<Markup, Problem> {
    let first = WorkloadsQueryV2 {
        waiting: Some(true),
        fold: Some(true),
        limit: Some(FIRST_IN_LINE),
        ..WorkloadsQueryV2::default()
    };
    let waiting: Page<WorkloadRowV2> = cluster.query("/workloads", &first).await?;
    let own = &overview.rounded.waiting_by_reason;
    // The total is of all projects. If some of it was the reader's, that has started just now.
    let empty = match overview.rounded.waiting {
        0 => "Nobody waits.".into(),
        _ if !own.is_empty() => "Nothing of your projects waits.".into(),
        1 => "Nothing of your projects waits, and 1 workload of another project does.".into(),
        all => format!("Nothing of your projects waits, and {all} workloads of other projects do."),
    };
    Ok(html! {
        p.legend { @for (reason, count) in own { span.badge { (table::shown_name(reason)) " · " (count) } } }
        (rows(cluster, &waiting.items, &empty))
        @if waiting.next.is_some() { p.pager { a href=(cluster.link("/queue")) { "The whole queue" } } }
    })
}

/// The page's parameters.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Filters {
    project: Option<String>,
    name: Option<String>,
    phase: Option<String>,
    waiting: Option<bool>,
    mine: Option<bool>,
    /// Of the jobs that have ended.
    since: Option<String>,
    limit: Option<usize>,
    after: Option<String>,
}

impl Filters {
    fn is_of_ended(&self) -> bool {
        (self.phase.as_deref()).is_some_and(|phase| phase.eq_ignore_ascii_case(ENDED))
    }

    fn is_of_any_phase(&self) -> bool {
        self.phase.is_none() && self.waiting.is_none()
    }

    /// Whether it leaves out work for something other than its phase.
    fn picks(&self) -> bool {
        self.project.is_some() || self.name.is_some() || self.mine == Some(true)
    }

    fn search(&self) -> Option<String> {
        self.name.as_deref().map(|name| name.trim().into())
    }

    fn of_present(&self) -> Option<WorkloadsQueryV2> {
        let is_state = |phase: &String| STATES.iter().any(|one| one.eq_ignore_ascii_case(phase));
        (!self.is_of_ended()).then(|| WorkloadsQueryV2 {
            project: self.project.clone(),
            search: self.search(),
            state: self.phase.clone().filter(is_state),
            phase: self.phase.clone().filter(|phase| !is_state(phase)),
            waiting: self.waiting,
            mine: self.mine,
            fold: Some(true),
            limit: self.limit,
            after: self.after.clone(),
            ..WorkloadsQueryV2::default()
        })
    }

    fn of_ended(&self) -> Option<JobsQueryV2> {
        let (limit, after) = if self.is_of_ended() {
            (self.limit, self.after.clone())
        } else if self.is_of_any_phase() && self.after.is_none() {
            (Some(LAST_TO_END), None)
        } else {
            return None;
        };
        Some(JobsQueryV2 {
            project: self.project.clone(),
            search: self.search(),
            mine: self.mine,
            since: self.since.clone(),
            limit,
            after,
            ..JobsQueryV2::default()
        })
    }

    /// `whose` qualifies a list that has no filter.
    fn none_present(&self, whose: &str) -> String {
        if self.after.is_some() {
            PAST_THE_END.into()
        } else if !self.is_of_any_phase() {
            "No workload matches these filters.".into()
        } else if self.picks() {
            "Nothing that waits or runs matches these filters.".into()
        } else {
            format!("Nothing{whose} waits or runs.")
        }
    }

    fn none_ended(&self, whose: &str) -> String {
        let since = self.since.as_deref().unwrap_or_default();
        let period = match PERIODS.iter().find(|(value, _)| *value == since) {
            Some((_, length)) => format!("in the last {length}"),
            None => format!("since {since}"),
        };
        if self.after.is_some() {
            PAST_THE_END.into()
        } else if self.picks() {
            format!("No job that ran and ended {period} matches these filters.")
        } else {
            format!("No job{whose} has run and ended {period}.")
        }
    }
}

/// What one cluster has of the lists that the filters ask for.
struct Lists {
    present: Option<Page<WorkloadRowV2>>,
    /// What waits and runs is worth showing while the database is away.
    ended: Option<Result<Page<EndedJob>, Problem>>,
}

async fn read(cluster: Cluster, filters: &Filters) -> Result<Lists, Problem> {
    let present = match filters.of_present() {
        Some(query) => Some(cluster.query("/workloads", &query).await?),
        None => None,
    };
    let ended = match filters.of_ended() {
        Some(query) if present.is_some() => Some(ended::if_quick(&cluster, &query).await),
        Some(query) => Some(Ok(cluster.query("/jobs", &query).await?)),
        None => None,
    };
    Ok(Lists { present, ended })
}

fn draw(visit: &Visit, filters: &Filters, cluster: &Cluster, lists: &Lists) -> Markup {
    let reads_all = visit.is_administrator() && cluster.name == visit.cluster.name;
    let whose = if reads_all { "" } else { " of your projects" };
    html! {
        @if let Some(page) = &lists.present {
            (rows(cluster, &page.items, &filters.none_present(whose)))
            (visit.pager(cluster, page.next.as_deref()))
        }
        @if let Some(ended) = &lists.ended {
            @if lists.present.is_some() { h2.ended { "Ended" } }
            (ended::rows(cluster, ended, &filters.none_ended(whose)))
            @let next = ended.as_ref().ok().and_then(|page| page.next.as_deref());
            @if lists.present.is_none() { (visit.pager(cluster, next)) }
            @else if next.is_some() { p.pager { a href={(cluster.link("/queue?phase=Ended&")) (visit.filters())} { "All that have ended" } } }
        }
    }
}

pub async fn list(visit: Visit) -> Shown {
    let found = async {
        let filters = &visit.query::<Filters>()?;
        let lists = visit.across(|cluster| read(cluster, filters)).await?;
        Ok(live(lists.draw(|cluster, lists| {
            draw(&visit, filters, cluster, lists)
        })))
    };
    let typed = visit.typed();
    let fields = Fields(&typed);
    let fields = html! {
        (fields.input("project", "Project", Typed::Text, ""))
        (fields.input("name", "Name", Typed::Text, ""))
        (fields.select("phase", "Phase", &PHASES, ""))
        (fields.select("mine", "Whose", &[("", "Anyone's"), ("true", "Mine")], ""))
        (fields.select("since", "Ended within", &PERIODS, ""))
    };
    visit.show_filtered("/queue", "Queue", html! {}, fields, found.await)
}

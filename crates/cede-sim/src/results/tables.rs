//! Policies side by side, as the terminal and the report both show them.

use std::collections::BTreeMap;

use cede_engine::listed;

use super::{Group, OutcomeV2, Share, Summary, grouped, hours_in_words, seconds_in_words};
use crate::{Class, PolicyV2, Pool, Trace};

/// A table whose first column labels its rows, with one more for each policy.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grid {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Grid {
    fn new(title: &str, outcomes: &[OutcomeV2]) -> Self {
        let policies = outcomes.iter().map(|outcome| outcome.policy.to_string());
        Self {
            header: [title.to_owned()].into_iter().chain(policies).collect(),
            rows: Vec::new(),
        }
    }

    fn row(
        &mut self,
        label: impl Into<String>,
        outcomes: &[OutcomeV2],
        cell: impl Fn(&Summary) -> String,
    ) {
        self.rows.push(
            [label.into()]
                .into_iter()
                .chain(outcomes.iter().map(|one| cell(&one.summary)))
                .collect(),
        );
    }
}

/// Totals, then by class, tenant, project and user, and by the origin of the waste.
pub fn grids(outcomes: &[OutcomeV2]) -> Vec<Grid> {
    let Some(first) = outcomes.first().map(|outcome| &outcome.summary) else {
        return Vec::new();
    };
    let mut classes = Grid::new("By class", outcomes);
    for class in Class::ALL
        .iter()
        .filter(|class| first.by_priority.contains_key(class))
    {
        for (label, figure) in TIMES {
            let cell = |summary: &Summary| {
                seconds_in_words(summary.by_priority.get(class).and_then(figure))
            };
            classes.row(format!("{}: {label}", class.name()), outcomes, cell);
        }
    }
    let mut grids = vec![totals(outcomes), classes];
    let breakdowns: [(&str, Groups); 3] = [
        ("tenant", |outcome| &outcome.breakdowns.by_tenant),
        ("project", |outcome| &outcome.summary.by_project),
        ("user", |outcome| &outcome.breakdowns.by_user),
    ];
    for (title, groups) in breakdowns {
        for (label, figure) in [TIMES[0], TIMES[2]] {
            let mut grid = Grid::new(&format!("By {title}: {label}"), outcomes);
            for name in groups(&outcomes[0]).keys() {
                let cell = |outcome| seconds_in_words(groups(outcome).get(name).and_then(figure));
                grid.rows.push(
                    [name.clone()]
                        .into_iter()
                        .chain(outcomes.iter().map(cell))
                        .collect(),
                );
            }
            grids.push(grid);
        }
    }
    grids.push(waste(outcomes));
    grids.retain(|grid| !grid.rows.is_empty());
    grids
}

type Groups = fn(&OutcomeV2) -> &BTreeMap<String, Group>;
type Figure = fn(&Group) -> Option<f64>;

const TIMES: [(&str, Figure); 3] = [
    ("mean wait", |group| group.mean_wait_seconds),
    ("p99 wait", |group| group.p99_wait_seconds),
    ("mean completion", |group| group.mean_completion_seconds),
];

fn totals(outcomes: &[OutcomeV2]) -> Grid {
    let any =
        |figure: fn(&Group) -> bool| outcomes.iter().any(|outcome| figure(&outcome.summary.all));
    let mut grid = Grid::new("All jobs", outcomes);
    let mut row = |label, cell: &dyn Fn(&Group) -> String| {
        grid.row(label, outcomes, |summary| cell(&summary.all))
    };
    row("jobs", &|all| grouped(all.jobs as f64));
    row("finished", &|all| grouped(all.finished as f64));
    row("useful GPU-hours", &|all| {
        hours_in_words(all.useful_gpu_hours)
    });
    row("wasted GPU-hours", &|all| {
        hours_in_words(all.wasted_gpu_hours)
    });
    if any(|all| all.idle_gpu_hours > 0.0) {
        row("idle GPU-hours", &|all| hours_in_words(all.idle_gpu_hours));
    }
    row("preemptions", &|all| grouped(all.preemptions as f64));
    if any(|all| all.stops_by_faults > 0) {
        row("stops by faults", &|all| {
            grouped(all.stops_by_faults as f64)
        });
    }
    row("most interruptions of one job", &|all| {
        all.most_interruptions.to_string()
    });
    for (label, figure) in TIMES {
        row(label, &|all| seconds_in_words(figure(all)));
    }
    grid
}

fn waste(outcomes: &[OutcomeV2]) -> Grid {
    type Shares = fn(&Summary) -> &[Share];
    let breakdowns: [(&str, Shares); 3] = [
        ("spent on", |summary| &summary.waste.by_part),
        ("cause", |summary| &summary.waste.by_cause),
        ("victim", |summary| &summary.waste.by_victim_kind),
    ];
    let mut grid = Grid::new("Wasted GPU-hours", outcomes);
    for (title, shares) in breakdowns {
        let mut labels: Vec<&str> = Vec::new();
        for share in outcomes.iter().flat_map(|outcome| shares(&outcome.summary)) {
            if !labels.contains(&share.label.as_str()) {
                labels.push(&share.label);
            }
        }
        for label in labels {
            grid.row(format!("{title}: {label}"), outcomes, |summary| {
                hours_in_words(
                    shares(summary)
                        .iter()
                        .find(|share| share.label == label)
                        .map_or(0.0, |s| s.gpu_hours),
                )
            });
        }
    }
    grid
}

/// What a reader must know before trusting the figures.
pub fn caveats(trace: &Trace, pool: &Pool, outcomes: &[OutcomeV2]) -> Vec<String> {
    let mut caveats = trace.notes.clone();
    let partitioned = outcomes
        .iter()
        .any(|outcome| outcome.policy == PolicyV2::PartitionedFifo);
    if pool.promised() > pool.gpus() {
        caveats.push(format!(
            "the quotas add up to {} GPUs and the pool has {}{}; --scale-quotas shrinks them to fit",
            pool.promised(),
            pool.gpus(),
            if partitioned { ", so partitioned-fifo runs on more GPUs than the others" } else { "" }
        ));
    }
    if partitioned && !(trace.outages.is_empty() && trace.reservations.is_empty()) {
        caveats.push("partitioned-fifo is replayed without faults and reservations".into());
    }
    caveats.extend(crate::replay::warnings(trace, pool));
    let requests = || trace.jobs.iter().map(|job| trace.request_of(job));
    if pool.models().is_empty() && requests().any(|one| !one.models.is_empty()) {
        caveats.push(
            "the pool has no models, so gpu_models is ignored; give them with --models".into(),
        );
    }
    let has_parts = |parts| pool.models().iter().any(|one| one.parts == Some(parts));
    if let Some(parts) = requests()
        .filter_map(|one| one.parts)
        .find(|parts| !has_parts(*parts))
    {
        caveats.push(format!("no card is in {parts} parts, so the jobs that ask for those never start; give such nodes with --models NAME=NODES/{parts}"));
    }
    if partitioned && !pool.models().is_empty() {
        caveats.push(
            "partitioned-fifo knows no models, and gives a whole card for a part of one".into(),
        );
    }
    let watched = |project: usize| trace.projects[project].idle.is_some();
    if trace.jobs.iter().any(|job| !job.idle.is_empty()) && !(0..trace.projects.len()).any(watched)
    {
        caveats.push("no project enables idlePreemption, so idle jobs keep their GPUs; give a Project with -f".into());
    }
    for OutcomeV2 {
        policy, summary, ..
    } in outcomes
        .iter()
        .filter(|outcome| !outcome.summary.unfinished.is_empty())
    {
        let why = match policy {
            PolicyV2::PartitionedFifo => "larger than their project's quota",
            _ => "larger than the pool, or than what their project may use",
        };
        let names = Vec::from_iter(summary.unfinished.iter().map(|name| format!("{name:?}")));
        caveats.push(format!(
            "under {policy}, completion times leave out jobs that never finish, such as those {why}: {}",
            listed(&names)
        ));
    }
    caveats
}

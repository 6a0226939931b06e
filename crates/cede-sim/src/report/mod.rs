//! The comparison as one HTML page that needs no other file, no script and no network.

mod charts;

use cede_engine::Span;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::results::Series;
use crate::{Class, Grid, Group, OutcomeV2, PolicyV2, Pool, Trace};
use crate::{caveats, grids, grouped, hours_in_words, seconds_in_words};

pub fn html_page(trace: &Trace, pool: &Pool, outcomes: &[OutcomeV2]) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { "cede simulate: " (trace.file) }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "Scheduling policies compared" }
                p.subject {
                    (grouped(trace.jobs.len() as f64)) " jobs from " code { (trace.file) } ", replayed on "
                    (grouped(pool.nodes().into())) " nodes of " (pool.gpus_per_node()) " GPUs."
                }
                @if let Some(verdict) = verdict(outcomes) { p.verdict { (verdict) } }
                ul.remarks { @for remark in caveats(trace, pool, outcomes) { li { (remark) } } }
                (at_a_glance(outcomes))
                (over_time(trace, pool, outcomes))
                h2 { "Figures" }
                p.subject {
                    "Wasted time is work done again, saving on request and restoring. Wait runs from submission to "
                    "the first start, and completion from submission to the end."
                }
                .grids { @for grid in grids(outcomes) { (table(&grid)) } }
                @for outcome in outcomes { (dearest(outcome)) }
            }
        }
    };
    // Escaping for HTML leaves in what would reorder or hide the text of a page.
    cede_api::text::plain_lines(&page.into_string())
}

/// cede against the usual way to preempt, where both were replayed.
fn verdict(outcomes: &[OutcomeV2]) -> Option<String> {
    let all = |policy| {
        outcomes
            .iter()
            .find(|outcome| outcome.policy == policy)
            .map(|outcome| &outcome.summary.all)
    };
    let (ours, theirs) = (all(PolicyV2::Cede)?, all(PolicyV2::NewestFirst)?);
    Some(format!(
        "cede wastes {} GPU-hours where newest-first wastes {}, and its mean completion is {} against {}.",
        hours_in_words(ours.wasted_gpu_hours),
        hours_in_words(theirs.wasted_gpu_hours),
        seconds_in_words(ours.mean_completion_seconds),
        seconds_in_words(theirs.mean_completion_seconds)
    ))
}

fn at_a_glance(outcomes: &[OutcomeV2]) -> Markup {
    let bars =
        |title: &str, in_words: fn(f64) -> String, figure: &dyn Fn(&OutcomeV2) -> Option<f64>| {
            charts::bars(
                title,
                &Vec::from_iter(outcomes.iter().map(|one| (one.policy, figure(one)))),
                in_words,
            )
        };
    let time = |seconds| seconds_in_words(Some(seconds));
    let of_class = |outcome: &OutcomeV2, class| {
        outcome
            .summary
            .by_priority
            .get(&class)
            .map(|group: &Group| group.mean_wait_seconds)
    };
    html! {
        h2 { "At a glance" }
        p.subject { "Shorter is better." }
        .charts {
            (bars("Wasted GPU-hours", hours_in_words, &|outcome| Some(outcome.summary.all.wasted_gpu_hours)))
            (bars("Preemptions", grouped, &|outcome| Some(outcome.summary.all.preemptions as f64)))
            (bars("Mean completion", time, &|outcome| outcome.summary.all.mean_completion_seconds))
            @for class in Class::ALL {
                @if outcomes.iter().any(|outcome| of_class(outcome, class).is_some()) {
                    (bars(&format!("Mean wait, {}", class.name()), time, &|outcome| of_class(outcome, class)?))
                }
            }
        }
    }
}

fn over_time(trace: &Trace, pool: &Pool, outcomes: &[OutcomeV2]) -> Markup {
    let ends = outcomes
        .iter()
        .flat_map(|outcome| &outcome.replay.stays)
        .map(|stay| stay.until - trace.start());
    let length = ends.max().unwrap_or_default().max(Span::minutes(1));
    let series = Vec::from_iter(
        outcomes
            .iter()
            .map(|one| (one.policy, Series::of(trace, &one.replay, length))),
    );
    let lines = |title, values: fn(&Series) -> &[f64], ceiling| {
        charts::lines(
            title,
            &Vec::from_iter(series.iter().map(|(policy, all)| (*policy, values(all)))),
            length,
            ceiling,
        )
    };
    html! {
        h2 { "Over time" }
        (lines("Wasted GPU-hours so far", |series| &series.wasted_gpu_hours, None))
        (lines("GPUs held", |series| &series.gpus_held, Some(pool.gpus() as f64)))
        (lines("GPUs wanted by waiting jobs", |series| &series.gpus_waiting, None))
    }
}

fn table(grid: &Grid) -> Markup {
    html! {
        .scrolls {
            table {
                thead { tr { @for title in &grid.header { th scope="col" { (title) } } } }
                tbody {
                    @for row in &grid.rows {
                        tr { th scope="row" { (row[0]) } @for cell in &row[1..] { td { (cell) } } }
                    }
                }
            }
        }
    }
}

fn dearest(
    OutcomeV2 {
        policy, summary, ..
    }: &OutcomeV2,
) -> Markup {
    let header = [
        "For",
        "Project",
        "Class",
        "GPUs",
        "At",
        "Had waited",
        "Grounds",
        "Victims",
        "Wasted GPU-hours",
    ];
    let rows = summary.waste.dearest.iter().map(|dear| {
        vec![
            dear.preemptor.clone(),
            dear.project.clone(),
            dear.class.clone(),
            dear.gpus.to_string(),
            seconds_in_words(Some(dear.at_seconds)),
            seconds_in_words(Some(dear.waited_seconds)),
            dear.grounds.to_owned(),
            dear.victims.len().to_string(),
            hours_in_words(dear.wasted_gpu_hours),
        ]
    });
    let grid = Grid {
        header: header.map(String::from).into(),
        rows: rows.collect(),
    };
    html! {
        @if !grid.rows.is_empty() {
            h2 { "The dearest preemptions under " (policy) }
            (table(&grid))
        }
    }
}

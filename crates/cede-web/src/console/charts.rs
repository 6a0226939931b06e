//! Charts over time, as SVG.

use cede_engine::{Span, Time};
use cede_history::Usage;
use maud::{Markup, html};

use super::widgets::{colour, time};
use crate::wire::ActivityChart;

/// The projects beyond these are drawn as one.
const MOST_BANDS: usize = 8;

/// `shapes` are drawn in a square of 100, with the top at `top`.
fn frame(label: &str, top: &str, (since, until): (Time, Time), shapes: Markup) -> Markup {
    html! { div.chart {
        div.scale { span { (top) } span { "0" } }
        svg viewBox="0 0 100 100" preserveAspectRatio="none" role="img" aria-label=(label) {
            @for y in [0, 50, 100] { line.rule x1="0" x2="100" y1=(y) y2=(y) {} }
            (shapes)
        }
        div.period { (time(since)) (time(until)) }
    } }
}

/// The corners of one flat step for each value.
fn steps(values: &[f64], top: f64) -> Vec<String> {
    let width = 100.0 / values.len() as f64;
    let corners = |(index, value): (usize, &f64)| {
        [index, index + 1].map(|edge| {
            format!(
                "{:.2},{:.2}",
                edge as f64 * width,
                100.0 - 100.0 * value / top
            )
        })
    };
    values.iter().enumerate().flat_map(corners).collect()
}

fn add(sums: &mut [f64], values: &[f64]) {
    sums.iter_mut()
        .zip(values)
        .for_each(|(sum, value)| *sum += value);
}

pub fn usage(mut usage: Usage, healthy: u64) -> Markup {
    usage
        .projects
        .sort_by_key(|project| std::cmp::Reverse(project.gpu_seconds));
    let mut bands: Vec<_> = usage
        .projects
        .into_iter()
        .map(|project| (project.project, project.gpus))
        .collect();
    for (_, values) in bands.split_off(bands.len().min(MOST_BANDS)) {
        let (name, sums) = &mut bands[MOST_BANDS - 1];
        *name = "other projects".into();
        add(sums, &values);
    }
    let Some((_, first)) = bands.first() else {
        return html! { p.empty { "No GPU has been used in this period." } };
    };
    let mut stacked = vec![vec![0.0; first.len()]];
    for (index, (_, values)) in bands.iter().enumerate() {
        stacked.push(stacked[index].clone());
        add(&mut stacked[index + 1], values);
    }
    let top = stacked
        .iter()
        .flatten()
        .copied()
        .fold(healthy.max(1) as f64, f64::max)
        .ceil();
    let shapes = html! { @for ((name, _), edges) in bands.iter().zip(stacked.windows(2)) {
        @let outline = Vec::from_iter(steps(&edges[1], top).into_iter().chain(steps(&edges[0], top).into_iter().rev()));
        polygon points=(outline.join(" ")) fill=(colour(name)) { title { (name) } }
    } };
    html! {
        (frame("GPUs in use over time, by project", &top.to_string(), (usage.since, usage.until), shapes))
        p.legend { @for (name, _) in &bands { span { i style={"background:" (colour(name))} {} (name) } } }
    }
}

pub fn activity(chart: &ActivityChart) -> Markup {
    let Some(first) = chart.samples.first() else {
        return html! { p.empty { "There are no readings of its GPUs." } };
    };
    let length = (chart.as_of - first.at).max(Span::secs(1)).0 as f64;
    let points = chart.samples.iter().map(|sample| {
        format!(
            "{:.2},{}",
            100.0 * (sample.at - first.at).0 as f64 / length,
            100_u8.saturating_sub(sample.percent)
        )
    });
    let shapes = html! {
        polyline.trace points=(Vec::from_iter(points).join(" ")) {}
        @if let Some(idle) = &chart.idle {
            @let y = 100_u8.saturating_sub(idle.threshold);
            line.threshold x1="0" x2="100" y1=(y) y2=(y) {}
        }
    };
    html! {
        (frame("Activity of its busiest GPU", "100%", (first.at, chart.as_of), shapes))
        @if let Some(idle) = &chart.idle {
            p { "The dashed line is the idle threshold, " (idle.threshold) "%. "
                @match idle.deadline {
                    Some(deadline) if deadline > chart.as_of => b { "Its idle timer runs out in " (Span::secs((deadline - chart.as_of).0 / 1000).to_string()) "." },
                    Some(_) => b { "Its idle timer has run out." },
                    None => "Its idle timer is not running.",
                }
            }
        }
    }
}

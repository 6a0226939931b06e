//! Charts over time, as SVG.

use cede_engine::{OTHER, Span, Time};
use cede_history::Usage;
use cede_runtime::Sample;
use maud::{Markup, html};

use super::widgets::time;
use crate::wire::ActivityChart;

/// The projects beyond these are drawn as one.
const MOST_BANDS: usize = 8;

/// Samples that are further apart than this many of their usual intervals have a gap between them.
const GAP_IN_INTERVALS: f64 = 2.5;

/// The style sheet has this many colours, which are picked to differ for the colour-blind too.
pub fn series_colour(index: usize) -> String {
    format!("var(--series-{})", index % MOST_BANDS)
}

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
        .sort_by_key(|one| (one.project == OTHER, std::cmp::Reverse(one.gpu_seconds)));
    let mut bands: Vec<_> = usage
        .projects
        .into_iter()
        .map(|project| (project.project, project.gpus))
        .collect();
    for (_, values) in bands.split_off(bands.len().min(MOST_BANDS)) {
        let (name, sums) = &mut bands[MOST_BANDS - 1];
        *name = OTHER.into();
        add(sums, &values);
    }
    if let Some((name, _)) = bands.last_mut().filter(|(name, _)| name == OTHER) {
        *name = "other projects".into();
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
    let shapes = html! { @for (index, ((name, _), edges)) in bands.iter().zip(stacked.windows(2)).enumerate() {
        @let outline = Vec::from_iter(steps(&edges[1], top).into_iter().chain(steps(&edges[0], top).into_iter().rev()));
        polygon points=(outline.join(" ")) style={"fill:" (series_colour(index))} { title { (name) } }
    } };
    html! {
        (frame("GPUs in use over time, by project", &top.to_string(), (usage.since, usage.until), shapes))
        p.legend { @for (index, (name, _)) in bands.iter().enumerate() { span { i style={"background:" (series_colour(index))} {} (name) } } small { "From the bottom up." } }
    }
}

/// The stretches of samples that have no gap. The usual interval is the median, since it depends on
/// how often the exporters are read, and on how much the trace has been thinned. Two samples show no
/// usual interval, so nothing is drawn between them.
fn without_gaps(samples: &[Sample]) -> Vec<&[Sample]> {
    let mut intervals = Vec::from_iter(samples.windows(2).map(|pair| pair[1].at - pair[0].at));
    intervals.sort();
    let usual = match intervals.len() {
        0 | 1 => Span::secs(1),
        count => intervals[(count - 1) / 2],
    };
    let is_near = |one: &Sample, next: &Sample| {
        (next.at - one.at).0 as f64 <= usual.0 as f64 * GAP_IN_INTERVALS
    };
    samples.chunk_by(is_near).collect()
}

pub fn activity(chart: &ActivityChart) -> Markup {
    let Some(first) = chart.samples.first() else {
        return html! { p.empty { "There are no readings of its GPUs." } };
    };
    let length = (chart.as_of - first.at).max(Span::secs(1)).0 as f64;
    let point = |sample: &Sample| {
        format!(
            "{:.2},{}",
            100.0 * (sample.at - first.at).0 as f64 / length,
            100_u8.saturating_sub(sample.percent)
        )
    };
    let stretches = without_gaps(&chart.samples);
    let shapes = html! {
        // The first point is doubled, so that a lone sample shows as a dot.
        @for stretch in &stretches { polyline.trace points=(Vec::from_iter(stretch.iter().take(1).chain(*stretch).map(point)).join(" ")) {} }
        @if let Some(idle) = &chart.idle {
            @let y = 100_u8.saturating_sub(idle.threshold);
            line.threshold x1="0" x2="100" y1=(y) y2=(y) {}
        }
    };
    html! {
        (frame("Activity of its busiest GPU", "100%", (first.at, chart.as_of), shapes))
        @if stretches.len() > 1 { p { "Where the line is broken, there were no readings." } }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_broken_at_a_gap_and_not_by_slow_or_uneven_readings() {
        let lengths = |seconds: &[i64]| {
            let sample = |second: &i64| Sample {
                at: Time::from_secs(*second),
                percent: 0,
            };
            let samples = Vec::from_iter(seconds.iter().map(sample));
            Vec::from_iter(without_gaps(&samples).iter().map(|stretch| stretch.len()))
        };
        assert_eq!(lengths(&[0, 8, 16, 32, 40, 48]), [6]);
        assert_eq!(lengths(&[0, 60, 120, 600, 660]), [3, 2]);
        assert_eq!(lengths(&[0, 1, 100]), [2, 1]);
        assert_eq!(lengths(&[0, 100]), [1, 1]);
    }
}

//! Bar and line charts in SVG. A policy's name is also the class that gives it its colour.

use std::fmt::Write;

use cede_engine::Span;
use maud::{Markup, html};

use crate::{PolicyV2, grouped};

pub fn bars(
    title: &str,
    values: &[(PolicyV2, Option<f64>)],
    in_words: fn(f64) -> String,
) -> Markup {
    const ROW: usize = 26;
    const LABELS: f64 = 108.0;
    const LONGEST: f64 = 160.0;
    let most = values
        .iter()
        .filter_map(|(_, value)| *value)
        .fold(f64::MIN_POSITIVE, f64::max);
    html! {
        figure {
            figcaption { (title) }
            svg role="img" aria-label=(title) viewBox=(format!("0 0 340 {}", values.len() * ROW)) {
                @for (row, (policy, value)) in values.iter().enumerate() {
                    @let (top, width) = (row * ROW, (value.unwrap_or(0.0) / most * LONGEST).max(1.0).round());
                    text x=(LABELS - 8.0) y=(top + 17) text-anchor="end" { (policy) }
                    rect class=(policy) x=(LABELS) y=(top + 4) width=(width) height="18" {}
                    text.value x=(LABELS + width + 6.0) y=(top + 17) { (value.map_or("-".into(), in_words)) }
                }
            }
        }
    }
}

const LEFT: f64 = 64.0;
const RIGHT: f64 = 1080.0;
const TOP: f64 = 12.0;
const BOTTOM: f64 = 212.0;

/// Each line's values are equal steps of `length`. `ceiling` is the size of the pool.
pub fn lines(
    title: &str,
    lines: &[(PolicyV2, &[f64])],
    length: Span,
    ceiling: Option<f64>,
) -> Markup {
    let most = lines
        .iter()
        .flat_map(|(_, values)| *values)
        .copied()
        .chain(ceiling)
        .fold(1.0, f64::max);
    let step = tick_step(most, 4.0);
    let highest = (most / step).ceil() * step;
    let y = |value: f64| (BOTTOM - value / highest * (BOTTOM - TOP)).round();
    let x = |share: f64| (LEFT + share * (RIGHT - LEFT)).round();
    let (unit, units) = time_axis(length);
    let points = |values: &[f64]| {
        values
            .iter()
            .enumerate()
            .fold(String::new(), |mut points, (at, value)| {
                _ = write!(
                    points,
                    "{},{} ",
                    x((at as f64 + 0.5) / values.len() as f64),
                    y(*value)
                );
                points
            })
    };
    html! {
        figure {
            figcaption {
                (title)
                span.legend { @for (policy, _) in lines { span { i class=(policy) {} (policy) } } }
            }
            svg role="img" aria-label=(title) viewBox="0 0 1100 256" {
                @for tick in ticks(highest, step) {
                    line.rule x1=(LEFT) x2=(RIGHT) y1=(y(tick)) y2=(y(tick)) {}
                    text x=(LEFT - 8.0) y=(y(tick) + 4.0) text-anchor="end" { (grouped(tick)) }
                }
                @for tick in ticks(units, tick_step(units, 10.0)) {
                    text x=(x(tick / units)) y=(BOTTOM + 18.0) text-anchor="middle" { (grouped(tick)) }
                }
                text x=(x(0.5)) y=(BOTTOM + 38.0) text-anchor="middle" { (unit) " since the first submission" }
                @if let Some(ceiling) = ceiling {
                    line.ceiling x1=(LEFT) x2=(RIGHT) y1=(y(ceiling)) y2=(y(ceiling)) {}
                    text x=(RIGHT) y=(y(ceiling) + 15.0) text-anchor="end" { "the pool: " (grouped(ceiling)) }
                }
                // The first policy is drawn on top.
                @for (policy, values) in lines.iter().rev() { polyline class=(policy) points=(points(values)) {} }
            }
        }
    }
}

/// A unit of time that suits `length`, and how many of it there are.
fn time_axis(length: Span) -> (&'static str, f64) {
    match length.0 as f64 / 60_000.0 {
        minutes @ ..240.0 => ("minutes", minutes),
        minutes @ ..5760.0 => ("hours", minutes / 60.0),
        minutes => ("days", minutes / 1440.0),
    }
}

/// A whole 1, 2 or 5 times a power of ten, of which at most `count` reach `most`.
fn tick_step(most: f64, count: f64) -> f64 {
    let least = (most / count).max(1.0);
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|times| times * power)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * power)
}

fn ticks(most: f64, step: f64) -> impl Iterator<Item = f64> {
    (0..=(most / step) as u32).map(move |tick| f64::from(tick) * step)
}

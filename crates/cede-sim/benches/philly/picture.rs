//! Wasted GPU-hours as bars, in an SVG file that needs no style sheet.

use cede_sim::{PolicyV2, grouped};
use maud::html;

const ROW: usize = 20;
const GAP: usize = 14;
const TITLE: usize = 34;
const LEFT: f64 = 290.0;
const LONGEST: f64 = 380.0;

/// A cluster, and what each policy wastes there.
pub type Group = (String, Vec<(PolicyV2, f64)>);

/// Each group has a scale of its own, on which its largest waste fills the width.
pub fn of(groups: &[Group]) -> String {
    let each = groups.first().map_or(0, |(_, bars)| bars.len()) * ROW + GAP;
    let height = TITLE + groups.len() * each;
    let picture = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox=(format!("0 0 760 {height}")) font-family="sans-serif" font-size="13" {
            rect width="760" height=(height) fill="white" {}
            text x="8" y="20" font-weight="bold" { "Wasted GPU-hours; shorter is better, and each cluster has its own scale" }
            @for (at, (cluster, bars)) in groups.iter().enumerate() {
                @let (top, most) = (TITLE + at * each, bars.iter().map(|one| one.1).fold(1.0, f64::max));
                text x="8" y=(top + 14) { (cluster) }
                @for (row, (policy, wasted)) in bars.iter().enumerate() {
                    @let (y, width) = (top + row * ROW, (wasted / most * LONGEST).round());
                    text x=(LEFT - 8.0) y=(y + 14) text-anchor="end" fill="#586374" { (policy) }
                    rect x=(LEFT) y=(y + 2) width=(width) height="16" fill=(if *policy == PolicyV2::Cede { "#0072b2" } else { "#a2adbd" }) {}
                    text x=(LEFT + width + 6.0) y=(y + 14) { (grouped(*wasted)) }
                }
            }
        }
    };
    picture.into_string() + "\n"
}

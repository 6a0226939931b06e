//! The figures of a replay. Their field names are the public JSON of `cede simulate`.

mod figures;
mod series;
mod summary;
mod tables;
mod waste;

pub use figures::{grouped, hours_in_words, seconds_in_words};
pub(crate) use series::Series;
pub use summary::{Group, Summary};
pub use tables::{Grid, caveats, grids};
pub use waste::{DearPreemption, DearVictim, Part, Share, Waste};

use cede_engine::{Cost, Span};

use crate::{PolicyV2, Replay};

/// One policy's part in a comparison.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutcomeV2 {
    pub policy: PolicyV2,
    pub replay: Replay,
    pub summary: Summary,
}

fn seconds(span: Span) -> f64 {
    span.0 as f64 / 1000.0
}

fn cost(gpus: u32, span: Span) -> Cost {
    Cost::of(u64::from(gpus) * 1000, span)
}

fn gpu_hours(cost: Cost) -> f64 {
    cost.0 as f64 / 3_600_000.0
}

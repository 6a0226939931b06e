//! The figures of a replay. Their field names are the public JSON of `cede simulate`.

mod figures;
mod series;
mod summary;
mod tables;
mod waste;

pub use figures::{grouped, hours_in_words, seconds_in_words};
pub(crate) use series::Series;
pub use summary::{Breakdowns, Group, Summary};
pub use tables::{Grid, caveats, grids};
pub use waste::{DearPreemption, DearVictim, Part, Share, Waste};

use cede_engine::{Cost, Span};

use serde::{Serialize, Serializer};

use crate::{PolicyV2, Replay, Trace};

/// One policy's part in a comparison.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct OutcomeV2 {
    pub policy: PolicyV2,
    pub replay: Replay,
    pub summary: Summary,
    pub breakdowns: Breakdowns,
}

impl OutcomeV2 {
    pub(crate) fn of(trace: &Trace, policy: PolicyV2, replay: Replay) -> Self {
        Self {
            policy,
            summary: Summary::of(trace, &replay),
            breakdowns: Breakdowns::of(trace, &replay),
            replay,
        }
    }
}

/// Its summary and its breakdowns, as one object.
impl Serialize for OutcomeV2 {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Figures<'a> {
            #[serde(flatten)]
            summary: &'a Summary,
            #[serde(flatten)]
            breakdowns: &'a Breakdowns,
        }
        let Self {
            summary,
            breakdowns,
            ..
        } = self;
        Figures {
            summary,
            breakdowns,
        }
        .serialize(serializer)
    }
}

fn seconds(span: Span) -> f64 {
    span.0 as f64 / 1000.0
}

fn gpu_hours(cost: Cost) -> f64 {
    cost.0 as f64 / 3_600_000.0
}

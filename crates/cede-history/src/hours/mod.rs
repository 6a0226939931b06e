//! GPU-hours by tenant, project, user and model.
//!
//! The [`UsageTracker`] follows the engine, and says after each plan which *sources* have changed:
//! runs, idle spells and open reservations. The [`writer`] adds those changes to *streams*, which
//! keep running totals, so that a period of any length costs two look-ups for each stream. A
//! scheduler's first pass is a [`census`] of all its sources, which mends whatever the history has
//! missed.

mod census;
pub mod levels;
mod lines;
mod pass;
mod prices;
mod report;
mod sources;
mod tracker;
pub mod victims;
pub mod writer;

pub use self::pass::UsagePass;
pub use self::prices::Prices;
pub use self::report::{Grouping, Hours, HoursQuestion, HoursReport, HoursRow};
pub use self::tracker::UsageTracker;
pub use self::victims::VictimGpus;

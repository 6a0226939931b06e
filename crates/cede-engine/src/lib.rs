//! The scheduling decisions of cede: who starts, who is stopped, and why.
//!
//! The engine does no I/O and reads no clock. Equal input gives equal output.
//!
//! Each module uses only those before it: `model`, `world`, `ledger`, `rules`, `search`, `memo`,
//! `cycle`, `explain`, `engine`, `v1`. The map is in `docs/architecture.md`.

mod cycle;
mod engine;
mod explain;
mod ledger;
mod memo;
mod model;
mod rules;
mod search;
mod v1;
mod world;

pub use engine::Engine;
pub use model::*;
pub use v1::{Capacity, Explanation};

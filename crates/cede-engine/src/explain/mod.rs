//! Says why each workload waits, and shows the engine's state. Nothing here changes a decision.

pub mod accounts;
mod barriers;
pub mod capacity;
pub mod copies;
mod diagnosis;
mod facts;
pub mod holdings;
pub mod news;
mod obstacle;
mod opening;
pub mod queue;
pub mod reasons;
pub mod rights;
pub mod stops;
pub mod warnings;
pub mod windows;
pub mod workloads;

//! Says why each workload waits, and shows the engine's state. Nothing here changes a decision.

pub mod capacity;
mod diagnosis;
mod facts;
pub mod news;
mod obstacle;
pub mod projects;
pub mod queue;
pub mod reasons;
pub mod rights;
pub mod windows;
pub mod workloads;

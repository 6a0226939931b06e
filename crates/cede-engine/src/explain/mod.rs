//! Says why each workload waits, and shows the engine's state. Nothing here changes a decision.

mod capacity;
mod diagnosis;
mod reasons;
mod views;

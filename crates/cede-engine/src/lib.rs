//! The scheduling decisions of cede: who starts, who is stopped, and why.
//!
//! The engine does no I/O and reads no clock. Equal input gives equal output.

mod engine;
mod model;

pub use engine::Engine;
pub use model::*;

//! The loop that observes, plans, persists and acts.

mod driver;

pub use driver::{Decided, Driver, DriverError};

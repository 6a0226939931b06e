//! The loop that observes, plans, persists and acts, and what each mode provides around it.

mod activity;
mod changes;
mod chronicle;
mod clock;
mod driver;
mod endings;
mod exchange;
mod handle;
mod identity;
mod metrics;
mod past_jobs;
mod recorder;
mod runtime;
mod store;

pub use activity::Sample;
pub use cede_history::Scope;
pub use changes::{Checked, sign_overrides};
pub use driver::{Decided, Driver, DriverError, Exit};
pub use endings::{doubted_until, grace_to_save};
pub use exchange::{Report, ReportError};
pub use handle::{Handle, NotScheduling};
pub use identity::{Denied, Identity, Purpose, Right, User, Verb};
pub use runtime::Runtime;
pub use store::{Kind, Object, Store, StoreError};

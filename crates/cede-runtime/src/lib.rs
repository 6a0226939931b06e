//! The loop that observes, plans, persists and acts, and what each mode provides around it.

mod activity;
mod changes;
mod checked;
mod chronicle;
mod clock;
mod driver;
mod endings;
mod exchange;
mod handle;
mod happenings;
mod herald;
mod identity;
mod metrics;
mod past_jobs;
mod recorder;
mod runtime;
mod store;
mod tenants;
mod v1;
mod vault;

pub use activity::Sample;
pub use cede_history::{Memo, RunLimit, Scope};
pub use changes::sign_overrides;
pub use checked::CheckedV2;
pub use driver::{Decided, Driver, DriverError, Exit};
pub use endings::{doubted_until, grace_to_save};
pub use exchange::{Report, ReportError};
pub use handle::{Handle, NotScheduling};
pub use happenings::{Happening, Listener, Work};
pub use identity::{Denied, Identity, Purpose, Right, User, Verb};
pub use runtime::Runtime;
pub use store::{KindV2, Object, StoreError, StoreV2};
pub use tenants::{check_tree, viewers_by_project};
pub use v1::{Checked, Kind, Store};
pub use vault::{Contents, Vault};

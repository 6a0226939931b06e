//! cede's Kubernetes driver. It observes and carries out, and leaves to the engine who starts and
//! who is stopped.

mod api;
mod connect;
pub mod convert;
pub mod doctor;
mod doubt;
mod driver;
mod election;
mod error;
mod identity;
pub mod install;
mod json;
mod kinds;
mod kueue;
mod moves;
pub mod observe;
pub mod offline;
mod pin;
mod pseudonyms;
mod received;
mod store;
mod telemetry;
pub mod translate;
mod v1;
mod vault;
mod watch;
pub mod webhook;

pub use connect::Connection;
pub use driver::{Index, KubeDriver};
pub use election::{Election, Term};
pub use error::Error;
pub use identity::KubeIdentity;
pub use store::KubeStore;
pub use vault::KubeVault;
pub use watch::Watches;

/// Where cede keeps its Lease and its certificate authority, unless told otherwise.
pub const NAMESPACE: &str = "cede-system";

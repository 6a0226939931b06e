//! Released types that have a successor. They only convert.

pub(crate) mod kinds;
mod project;
mod settings;
mod status;

pub use project::{Amounts, Limits, ProjectSpec, ProtectionSpec};
pub use settings::SettingsSpec;
pub use status::ProjectStatus;

//! Public types of cede: projects, settings, tickets, declarations and quantities.

mod declarations;
mod duration;
mod field;
pub mod keys;
pub mod manifest;
mod project;
mod quantity;
mod schema;
mod settings;
mod ticket;

pub use declarations::{BadDeclaration, Declared, Layer};
pub use duration::{BadDuration, BadTime, Duration, parse_time};
pub use field::{FieldError, from_value, nearest};
pub use project::{Amounts, CheckpointsSpec, Member, ProjectSpec, ProtectionSpec};
pub use quantity::{BadQuantity, Quantity};
pub use schema::structural_schema;
pub use settings::{ClassPatienceSpec, PatienceSpec, SettingsSpec};
pub use ticket::{TicketSpec, TicketStatus};

/// The API group of cede's own kinds.
pub const GROUP: &str = "cede.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "cede.dev/v1alpha1";

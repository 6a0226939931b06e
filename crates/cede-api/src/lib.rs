//! Public types of cede: projects, tenants, reservations, settings, tickets, declarations and quantities.

mod declarations;
mod duration;
mod field;
mod idle;
pub mod keys;
mod maintenance;
pub mod manifest;
pub mod memory;
mod node_settings;
pub mod parts;
mod project;
mod quantity;
mod quota;
mod reservation;
mod schema;
mod selector;
mod settings;
mod status;
mod submission;
mod tenant;
#[cfg(test)]
mod tests;
pub mod text;
mod ticket;
mod v1;
mod workload_kind;

pub use declarations::{BadDeclaration, Declared, Layer};
pub use duration::{BadDuration, BadTime, Duration, Moment, parse_time};
pub use field::{FieldError, Scalar, from_value, nearest};
pub use idle::IdlePreemptionSpec;
pub use maintenance::{AnyReservationSpec, MaintenanceSpec};
pub use node_settings::{AutoscalerSpec, LostNodePolicy, LostNodesSpec};
pub use project::{CheckpointsSpec, Member, OnBudgetSpent, ProjectSpecV2, ProtectionSpecV2};
pub use quantity::{BadQuantity, Quantity};
pub use quota::{LimitSpec, PerUserSpec, QuotaSpec};
pub use reservation::{OverrideSpec, ReservationSpec};
pub use schema::structural_schema;
pub use selector::{Expression, LabelSelector, Operator, label_is};
pub use settings::{ClassPatienceSpec, FairShareSpec, PatienceSpec, SettingsSpecV2};
pub use status::{AccountStatus, ModelStatus, ReservationStatus, SettingsStatus, Usage, UsageV2};
pub use submission::{DefaultsSpec, SubmissionSpec};
pub use tenant::TenantSpec;
pub use ticket::{TicketSpec, TicketStatus, TicketStatusV2};
pub use v1::*;
pub use workload_kind::{FinishedWhen, KindName, PodSetsAt, WorkloadKind};

/// The API group of cede's own kinds.
pub const GROUP: &str = "cede.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "cede.dev/v1alpha1";

//! Records of preemptions, usage and changes, in SQLite or PostgreSQL.
//!
//! The SQL keeps to what the two share, and every value is a bound parameter.

mod audit;
mod idle;
mod jobs;
mod page;
mod preemptions;
mod scope;
mod store;
mod usage;

pub use audit::{AuditAction, AuditEntry, AuditFilter, FieldChange};
pub use idle::{IdleReport, IdleWorkload};
pub use jobs::PastJob;
pub use page::{Cursor, Found};
pub use preemptions::{Filter, Moment, Note, ProjectReport, Record, Report, VictimRecord};
pub use scope::Scope;
pub use store::{Error, Fact, History};
pub use usage::{ProjectUsage, Usage};

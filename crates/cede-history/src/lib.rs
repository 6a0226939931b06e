//! Records of preemptions, usage and changes, in SQLite or PostgreSQL.
//!
//! The SQL keeps to what the two share, and every value is a bound parameter.

mod advice;
mod audit;
mod closures;
mod hours;
mod idle;
mod jobs;
mod page;
mod preemptions;
mod report;
mod scope;
mod sessions;
mod store;
mod usage;
mod v1;
mod withdrawals;

pub use advice::{Advice, Change};
pub use audit::{AuditAction, AuditEntry, AuditFilter, FieldChange};
pub use closures::ClosedGpus;
pub use hours::{
    Grouping, Hours, HoursQuestion, HoursReport, HoursRow, Prices, UsagePass, UsageTracker,
    VictimGpus,
};
pub use idle::{IdleReport, IdleWorkload};
pub use jobs::{EndedJob, JobEnding, JobFilter, PastJob, RunLimit};
pub use page::{Cursor, Found};
pub use preemptions::{
    Filter, FullRecord, Habits, MOVE, Moment, NEVER_RESUMED, Note, ProjectMoves, ProjectReport,
    Record, Report, VictimFate, VictimLoss, VictimRecord, fate_name,
};
pub use report::FullReport;
pub use scope::Scope;
pub use sessions::StoredSession;
pub use store::{Error, History, Memo};
pub use usage::{ProjectUsage, Usage};
pub use v1::Fact;
pub use withdrawals::Withdrawals;

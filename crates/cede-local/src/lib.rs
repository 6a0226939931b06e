//! cede's one-machine driver: this machine's GPUs, and supervised processes on them.

mod array;
mod cancellations;
pub mod cards;
mod cgroups;
mod classes;
mod commands;
mod control;
mod course;
mod database;
mod dependencies;
mod driver;
pub mod foreground;
mod freezing;
mod housekeeping;
mod identity;
mod job;
pub mod logs;
mod machine;
mod memory;
mod objects;
mod preferences;
mod record;
mod runs;
mod selection;
mod shell;
mod submission;
mod submitting;
pub mod supervisor;
mod users;
mod v1;
mod vault;
mod warnings;

pub use array::Array;
pub use cards::Cards;
pub use cede_engine::DEFAULT_PROJECT;
pub use cgroups::Cgroups;
pub use commands::{
    Accepted, CallerProcess, Changed, IssuedToken, Resubmission, TokenRequest, routes,
};
pub use control::Change;
pub use course::{Ending, Outcome, Start};
pub use driver::LocalDriver;
pub use freezing::{FREEZABLE, FreezeNote, FrozenJob, HeldUp, LostFreeze};
pub use identity::{TokensOnly, promoted_by};
pub use job::{Element, JobStatus};
pub use machine::{Error, Machine};
pub use record::{JobRecord, Particulars, State};
pub use selection::Selector;
pub use submission::{Restart, Submission, SubmissionV2, Terms};
pub use users::{Caller, user_of};
pub use warnings::Warning;

/// Where the socket's own routes are. None of them is served over TCP.
pub const LOCAL_API: &str = "/local/v1";

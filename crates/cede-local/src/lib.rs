//! cede's one-machine driver: this machine's GPUs, and supervised processes on them.

pub mod cards;
mod classes;
mod commands;
mod database;
mod driver;
mod freezing;
mod identity;
mod job;
mod machine;
mod memory;
mod objects;
mod runs;
pub mod supervisor;
mod users;
mod v1;

pub use cards::Cards;
pub use cede_engine::DEFAULT_PROJECT;
pub use commands::{IssuedToken, TokenRequest, routes};
pub use driver::LocalDriver;
pub use freezing::{FREEZABLE, FreezeNote, FrozenJob, HeldUp, LostFreeze};
pub use identity::TokensOnly;
pub use job::{Ending, JobStatus, Submission};
pub use machine::{Error, Machine};
pub use users::{Caller, user_of};

/// Where the socket's own routes are. None of them is served over TCP.
pub const LOCAL_API: &str = "/local/v1";

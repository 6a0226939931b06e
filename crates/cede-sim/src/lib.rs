//! Replays a trace of jobs on a virtual clock, under cede or a baseline, and measures what each
//! costs.
//!
//! [`Trace::read`] the files, make a [`Pool`] for them, [`replay`] each [`Policy`], then take each
//! [`Summary`].

mod policy;
mod pool;
mod replay;
mod report;
mod results;
mod trace;

pub use policy::Policy;
pub use pool::{MAX_GPUS_PER_NODE, MAX_NODES, Pool};
pub use replay::{Options, Replay, ReplayError, replay};
pub use report::html_report;
pub use results::*;
pub use trace::{Class, IdlePeriod, JOB_COLUMNS, Job, Outage, Projects, Saving, Trace, TraceError};

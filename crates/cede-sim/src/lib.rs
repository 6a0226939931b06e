//! Replays a trace of jobs on a virtual clock, under cede or a baseline, and measures what each
//! costs.
//!
//! [`Trace::read`] the files, make a [`Pool`] for them, and [`PolicyV2::replay`] each policy.

mod policy;
mod pool;
mod replay;
mod report;
mod results;
mod trace;
mod v1;

pub use policy::PolicyV2;
pub use pool::{MAX_GPUS_PER_NODE, MAX_NODES, ModelNodes, Pool};
pub use replay::{Options, Replay, ReplayError};
pub use report::html_page;
pub use results::*;
pub use trace::{Class, IdlePeriod, JOB_COLUMNS, Job, Outage, Projects, Saving, Trace, TraceError};
pub use v1::{Outcome, Policy, comparison, html_report, remarks, replay};

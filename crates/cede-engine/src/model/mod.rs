//! What drivers tell the engine, and what it answers. Plain data, with no decisions.

mod capacity;
mod closure;
mod cluster;
mod event;
mod plan;
mod project;
mod reason;
mod reservation;
mod resources;
mod ruling;
mod selectors;
mod settings;
mod standing;
mod time;
mod timeline;
mod view;
mod withdrawal;
mod workload;

pub use capacity::*;
pub use closure::*;
pub use cluster::*;
pub use event::*;
pub use plan::*;
pub use project::*;
pub use reason::*;
pub use reservation::*;
pub use resources::*;
pub use ruling::*;
pub use selectors::*;
pub use settings::*;
pub use standing::*;
pub use time::*;
pub use timeline::*;
pub use view::*;
pub use withdrawal::*;
pub use workload::*;

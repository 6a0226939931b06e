//! What drivers tell the engine, and what it answers. Plain data, with no decisions.

mod cluster;
mod event;
mod plan;
mod project;
mod reason;
mod resources;
mod selectors;
mod settings;
mod standing;
mod time;
mod timeline;
mod view;
mod workload;

pub use cluster::*;
pub use event::*;
pub use plan::*;
pub use project::*;
pub use reason::*;
pub use resources::*;
pub use selectors::*;
pub use settings::*;
pub use standing::*;
pub use time::*;
pub use timeline::*;
pub use view::*;
pub use workload::*;

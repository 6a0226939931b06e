//! The engine's interface.

#[derive(Clone, Debug, Default)]
pub struct Engine {}

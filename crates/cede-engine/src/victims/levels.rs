//! The order in which candidates open.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Room that is free, being given up, or only held for work that the waiter could stop.
    Nobody,
    Idle,
    Borrowed,
    Own,
    /// Protected, but only until the waiter's max wait.
    Lapsing,
    /// Never stopped. A search that gets here says which protection is in the way.
    Protected,
}

/// Within one tier and priority.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Turn {
    Others,
    Own,
    LastReplica,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub tier: Tier,
    pub priority: i32,
    pub turn: Turn,
}

impl Level {
    pub const fn of(tier: Tier) -> Self {
        Self {
            tier,
            priority: i32::MIN,
            turn: Turn::Others,
        }
    }
}

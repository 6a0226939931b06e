//! The kinds of news, and a choice among them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "NotificationEvent")]
#[non_exhaustive]
pub enum Event {
    Idle,
    Preempted,
    Resumed,
    Ended,
    Budget,
    Reservation,
    /// Asked for by an administrator. It cannot be chosen.
    Test,
}

/// Which events to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "NotificationEvents")]
#[non_exhaustive]
pub struct Events {
    /// A workload is about to be stopped as idle.
    pub idle: bool,
    /// A workload was preempted or moved, or lost its node or card.
    pub preempted: bool,
    pub resumed: bool,
    pub ended: bool,
    /// A project or a tenant has used 80% of its monthly GPU-hours.
    pub budget: bool,
    /// A reservation begins within an hour.
    pub reservation: bool,
}

/// Those on which somebody may have to act.
impl Default for Events {
    fn default() -> Self {
        Self {
            idle: true,
            preempted: true,
            resumed: false,
            ended: false,
            budget: true,
            reservation: true,
        }
    }
}

impl Events {
    pub(crate) const fn has(self, event: Event) -> bool {
        match event {
            Event::Idle => self.idle,
            Event::Preempted => self.preempted,
            Event::Resumed => self.resumed,
            Event::Ended => self.ended,
            Event::Budget => self.budget,
            Event::Reservation => self.reservation,
            Event::Test => false,
        }
    }
}

//! What was read of one card, whoever read it.

use std::collections::BTreeSet;
use std::fmt;

use cede_engine::{Span, Time, Vendor};

use crate::power::is_working_draw;

/// A card that reads less than this while it draws a working card's power is not believed.
const LEAST_BUSY_PERCENT: f64 = 10.0;

/// One look at one source.
#[derive(Clone, Debug, PartialEq)]
pub struct Readings {
    pub source: String,
    /// When the look began.
    pub at: Time,
    /// With no newer look by then, nothing is known of the cards' activity.
    pub fresh_for: Span,
    /// The cards, or why there are none.
    pub cards: Result<Vec<Card>, String>,
}

/// A card, or a partition or slice of one, on its node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CardId {
    pub vendor: Vendor,
    pub index: u32,
    pub partition: Option<u32>,
}

impl fmt::Display for CardId {
    /// AMD's node labels name a card's first partition by the card's index alone.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.partition {
            None | Some(0) => write!(f, "{}", self.index),
            Some(partition) => write!(f, "{}/{partition}", self.index),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodName {
    pub namespace: String,
    pub name: String,
    /// Few exporters report the uid.
    pub uid: Option<String>,
}

/// What is wrong with a card. A graver fault compares as greater.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fault {
    /// Work on the card cannot go on. Otherwise the card is only degraded.
    pub failed: bool,
    pub why: String,
}

impl Fault {
    pub fn failed(why: impl Into<String>) -> Self {
        Self {
            failed: true,
            why: why.into(),
        }
    }

    pub fn degraded(why: impl Into<String>) -> Self {
        Self {
            failed: false,
            why: why.into(),
        }
    }

    /// The count stays up long after the process that met the error has gone, so it moves no work.
    pub fn of_uncorrectable_errors(count: u64) -> Option<Self> {
        (count > 0).then(|| Self::degraded(format!("uncorrectable ECC errors: {count}")))
    }

    pub fn of_temperature(celsius: f64, limit: f64) -> Option<Self> {
        (celsius >= limit).then(|| Self::degraded(format!("it is at or above {limit:.0} °C")))
    }

    pub fn of_xid(code: u64) -> Option<Self> {
        crate::xid::fault(code)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    pub id: CardId,
    /// The card's node, where the source or Prometheus knows it.
    pub node: Option<String>,
    /// What the exporter calls its host: the node, or the exporter's own pod.
    pub host: Option<String>,
    /// NVIDIA's UUID or AMD's serial number. The partitions of a card share it.
    pub serial: Option<String>,
    pub model: Option<String>,
    /// The pods that the exporter says use it. The exporter's own may be among them.
    pub pods: BTreeSet<PodName>,
    /// Percent, as read. See [`Card::believed_activity`].
    pub activity: Option<f64>,
    /// When that was measured, where the source says.
    pub measured: Option<Time>,
    /// The whole card's power draw, even for a partition. So is `watts_limit`.
    pub watts: Option<f64>,
    pub watts_limit: Option<f64>,
    /// Another partition of the card is at work, which accounts for its power draw.
    pub sibling_busy: bool,
    pub celsius: Option<f64>,
    pub memory_used: Option<u64>,
    pub memory_total: Option<u64>,
    pub fault: Option<Fault>,
}

impl Card {
    pub fn new(id: CardId) -> Self {
        Self {
            id,
            node: None,
            host: None,
            serial: None,
            model: None,
            pods: BTreeSet::new(),
            activity: None,
            measured: None,
            watts: None,
            watts_limit: None,
            sibling_busy: false,
            celsius: None,
            memory_used: None,
            memory_total: None,
            fault: None,
        }
    }

    /// Keeps the graver of this fault and any that it has.
    pub fn note(&mut self, fault: Option<Fault>) {
        self.fault = self.fault.take().max(fault);
    }

    pub(crate) fn reads_busy(&self) -> bool {
        self.activity
            .is_some_and(|percent| percent >= LEAST_BUSY_PERCENT)
    }

    /// Whole percent, rounded down. `None` where there is no reading, or the power draw contradicts
    /// it.
    pub fn believed_activity(&self) -> Option<u8> {
        let percent = self
            .activity
            .filter(|percent| (0.0..=100.0).contains(percent))?;
        let working = self
            .watts
            .is_some_and(|watts| is_working_draw(watts, self.watts_limit, self.model.as_deref()));
        if working && !self.reads_busy() && !self.sibling_busy {
            return None;
        }
        // The nudge keeps a ratio such as 0.29 from reading as 28%.
        Some((percent + 1e-9) as u8)
    }
}

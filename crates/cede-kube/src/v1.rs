//! What callers get that were written before there were facts, and so take none.

use cede_engine::{Event, Fact};

use crate::translate::{Changes, Cluster};

impl Cluster {
    /// [`Self::take_changes`], with as much of [`Self::take_facts`] as events can say.
    pub fn changes(&mut self) -> Changes {
        let mut changes = self.take_changes();
        changes.events.extend(nearest_events(self.take_facts()));
        changes
    }
}

/// Each rejection of a new pod sets its node aside. No event stands for any other fact.
pub(crate) fn nearest_events(facts: Vec<Fact>) -> Vec<Event> {
    let nearest = |fact| match fact {
        Fact::PodRejected {
            node,
            why,
            was_running: false,
            ..
        } => Some(Event::Rejected { node, why }),
        _ => None,
    };
    facts.into_iter().filter_map(nearest).collect()
}

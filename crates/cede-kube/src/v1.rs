//! What callers get that were written before there were facts and tenants.

use std::collections::BTreeMap;

use cede_engine::{Event, Fact};

use crate::translate::{Changes, Cluster, Configuration, Written};

cede_runtime::store_v1!(crate::KubeStore);

impl Configuration {
    pub const fn of(&self, kind: cede_runtime::Kind) -> &BTreeMap<String, Written> {
        self.of_v2(kind.to_v2())
    }

    /// The projects' meters and the bookings in their statuses.
    pub fn stored(&self) -> impl Iterator<Item = Event> {
        let meter = |(name, one): (&String, &Written)| {
            Some(Event::RestoreMeter(name.clone(), one.stored("meter")?))
        };
        let meters = self.projects.iter().filter_map(meter);
        meters.chain(self.stored_bookings())
    }
}

impl Cluster {
    /// [`Self::take_changes`], with as much of [`Self::take_facts`] as events can say.
    pub fn changes(&mut self) -> Changes {
        let mut changes = self.take_changes();
        changes.events.extend(nearest_events(self.take_facts()));
        changes
    }
}

/// Each rejection of a new pod sets its node aside, and a run that must leave is withdrawn without
/// a save. No event stands for any other fact.
pub(crate) fn nearest_events(facts: Vec<Fact>) -> Vec<Event> {
    let nearest = |fact| match fact {
        Fact::PodRejected {
            node,
            why,
            was_running: false,
            ..
        } => Some(Event::Rejected { node, why }),
        Fact::MustLeave { workload, why } => Some(Event::Withdraw {
            workload,
            node: None,
            why,
        }),
        _ => None,
    };
    facts.into_iter().filter_map(nearest).collect()
}

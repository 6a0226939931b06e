//! Tells the engine what has changed in the cluster.

use std::sync::Arc;
use std::time::Duration;

use cede_engine::{Event, Span, Standing, Time, WorkloadId, gpus_in};
use tokio::time::Instant;

use super::KubeDriver;
use super::agenda::Subject;
use super::tickets::{FINISHED, Ticket};
use crate::translate::{Cluster, Key, Unit};

/// How long a stopped replica's standing waits for its replacement. An ordered StatefulSet's can be slow to come.
const KEPT_FOR_REPLACEMENT: Duration = Duration::from_secs(600);
/// Kubernetes evicts the pods of a node that has been lost for five minutes, which would fail their Jobs.
const MOVED_FROM_LOST_NODE_AFTER: Span = Span::minutes(4);

impl KubeDriver {
    pub(super) fn mirror(&mut self) -> Vec<Event> {
        let index = self.index.clone();
        let mut cluster = index.lock();
        let first = !std::mem::replace(&mut self.begun, true);
        for (id, ticket) in first.then_some(&self.tickets).into_iter().flatten() {
            cluster.set_stopping(id, ticket.standing.run.as_ref().is_some_and(|run| run.stop.is_some()));
            ticket.spec.saved_pod.iter().for_each(|pod| cluster.set_saved(Key::of(pod), Some(pod)));
        }
        let changes = cluster.changes();
        let mut events = changes.events;
        self.statuses.notice(&events, &cluster, &mut self.agenda);
        if first {
            events.extend(cluster.configuration.stored());
        }
        for (id, old) in changes.units {
            match cluster.unit(&id) {
                Some(unit) => self.mirror_unit(unit, old.as_ref(), &mut events),
                None => self.forget(&id, &mut cluster, &mut events),
            }
        }
        if first {
            let orphans: Vec<_> = self.tickets.keys().filter(|id| cluster.unit(id).is_none()).cloned().collect();
            orphans.iter().for_each(|id| self.forget(id, &mut cluster, &mut events));
        }
        events.extend(changes.later);
        events
    }

    fn mirror_unit(&mut self, unit: &Unit, old: Option<&Unit>, events: &mut Vec<Event>) {
        let id = &unit.workload.id;
        if unit.ended.is_some() && !self.tickets.contains_key(id) {
            return;
        }
        let ticket = self.tickets.entry(id.clone()).or_default();
        let pod_lost = old.is_some_and(|old| old.replica != unit.replica);
        if ticket.spec.identity != unit.identity || pod_lost {
            events.extend(ticket.live.then(|| Event::WorkloadGone(id.clone())));
            **ticket = Ticket { stored: ticket.stored.take(), ..Ticket::default() };
            (ticket.spec.workload, ticket.spec.identity) = (id.to_string(), unit.identity.clone());
        }
        ticket.drop_at = None;
        self.agenda.push(Subject::Workload(id.clone()));
        let was_live = std::mem::replace(&mut ticket.live, unit.ended.is_none());
        let old = old.filter(|_| was_live);
        let count = events.len();
        if !was_live && (unit.ended.is_none() || ticket.standing.run.is_some()) {
            events
                .extend([Event::Workload(unit.workload.clone()), Event::Restore(id.clone(), ticket.standing.clone())]);
        }
        if let Some(at) = unit.ended {
            events.extend((was_live || ticket.standing.run.is_some()).then(|| Event::Finished(id.clone(), at)));
            ticket.standing = Standing::default();
            let shown = Arc::unwrap_or_clone(std::mem::take(&mut ticket.status));
            ticket.status = Arc::new(cede_api::TicketStatus {
                phase: FINISHED.into(),
                owner: shown.owner,
                priority: shown.priority,
                gpus: shown.gpus,
                format_version: shown.format_version,
                ..Default::default()
            });
            return;
        }
        events.extend(old.filter(|old| old.workload != unit.workload).map(|_| Event::Workload(unit.workload.clone())));
        events.extend(
            old.is_none_or(|old| old.presence != unit.presence)
                .then(|| Event::Presence(id.clone(), unit.presence.clone())),
        );
        let parked_at = ticket.standing.last_stop.as_ref().map(|stop| stop.at).filter(|_| ticket.standing.parked);
        if old.map_or(parked_at.is_some() && unit.resumed > parked_at, |old| old.resumed != unit.resumed) {
            events.push(Event::Resume(id.clone()));
        }
        if old.is_some_and(|old| has_outgrown(old, unit)) && !ticket.standing.slots().is_empty() {
            let why = "its pods ask for more than it was admitted with".into();
            events.push(Event::Withdraw { workload: id.clone(), node: None, why });
        }
        if events.len() > count {
            ticket.planned = false;
            self.told.insert(id.clone());
        }
    }

    fn forget(&mut self, id: &WorkloadId, cluster: &mut Cluster, events: &mut Vec<Event>) {
        cluster.set_stopping(id, false);
        let Some(ticket) = self.tickets.get_mut(id) else { return };
        events.extend(std::mem::take(&mut ticket.live).then(|| Event::WorkloadGone(id.clone())));
        let was_stopped = ticket.standing.last_stop.is_some() && ticket.standing.run.is_none()
            || ticket.standing.slots().is_empty() && ticket.standing.run.is_some();
        let awaits_replacement = id.replica_index().is_some() && was_stopped;
        if awaits_replacement {
            (ticket.standing.hold, ticket.standing.preemption) = (None, None);
        } else {
            ticket.spec.identity.clear();
        }
        ticket.drop_at = Some(Instant::now() + if awaits_replacement { KEPT_FOR_REPLACEMENT } else { Duration::ZERO });
        self.agenda.push(Subject::Workload(id.clone()));
    }

    /// What is due by the clock alone.
    pub(super) fn keep_house(&mut self) -> Vec<Event> {
        let cluster = self.index.lock();
        let now: Time = jiff::Timestamp::now().into();
        let is_lost = |node: &String| {
            cluster.failing_nodes.get(node).is_some_and(|since| now >= *since + MOVED_FROM_LOST_NODE_AFTER)
        };
        let mut events = Vec::new();
        for (id, ticket) in &self.tickets {
            if ticket.drop_at.is_some() || ticket.expected.suspended.is_some() || ticket.expected.created.is_some() {
                self.agenda.push(Subject::Workload(id.clone()));
            }
            if let Some(slot) = ticket.standing.slots().iter().find(|slot| is_lost(&slot.node)) {
                events.push(Event::Withdraw {
                    workload: id.clone(),
                    node: None,
                    why: format!("node {} is lost", slot.node),
                });
            }
        }
        // Warnings about readings come with time, and with no event.
        self.summary_due.get_or_insert(Instant::now());
        events
    }
}

/// Whether a pod at the gate is larger than the room that was given for it. Small additions to a Job's pods, such as
/// a sidecar's, are counted from then on without a new admission.
fn has_outgrown(old: &Unit, new: &Unit) -> bool {
    let sets = old
        .workload
        .pod_sets
        .iter()
        .zip(&new.workload.pod_sets)
        .map(|(old, new)| (&old.shape.requests, &new.shape.requests));
    let grew = sets.into_iter().any(|(old, new)| {
        let doubled = |name: &str| {
            new.get(name).copied().unwrap_or(0) / 2
                > old.get(name).copied().unwrap_or(0).max(if name == "cpu" { 1000 } else { 1 << 30 })
        };
        gpus_in(new) > gpus_in(old) || doubled("cpu") || doubled("memory")
    });
    grew && new.pods.iter().any(|pod| pod.gated)
}

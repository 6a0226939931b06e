//! Tells the engine what has changed in the cluster.

use std::sync::Arc;
use std::time::Duration;

use cede_api::{TicketStatus, TicketStatusV2};
use cede_engine::{Event, Fact, Gpus, PodState, Precedence, Standing, WorkloadId};
use tokio::time::Instant;

use super::agenda::Subject;
use super::chores::Topic;
use super::tickets::{FINISHED, POD_IS_INVALID, Ticket};
use super::{KubeDriver, SUMMARY_DELAY};
use crate::doubt::Doubt;
use crate::translate::{Cluster, Key, Tracked, Unit};

/// How long a stopped replica's standing waits for its replacement. An ordered StatefulSet's can be
/// slow to come.
const KEPT_FOR_REPLACEMENT: Duration = Duration::from_secs(600);

impl KubeDriver {
    pub(super) fn mirror(&mut self, cluster: &mut Cluster) -> Vec<Event> {
        let first = !std::mem::replace(&mut self.begun, true);
        if first {
            for (id, ticket) in &self.tickets {
                cluster.set_stopping(id, ticket.stop().is_some());
                cluster.note_standing(id, &ticket.standing);
                cluster.restore_admitted_devices(id, ticket.admitted_devices());
                if ticket
                    .standing
                    .run
                    .as_ref()
                    .is_some_and(|run| run.leave.is_some())
                {
                    cluster.set_leaving(id);
                }
                cluster.set_precedence(id, Precedence::of(&ticket.standing, None, Some(0)));
                ticket
                    .manifests()
                    .iter()
                    .for_each(|pod| cluster.set_saved(Key::of(pod), Some(pod)));
            }
        }
        self.trials.notice(cluster);
        cluster.set_time(jiff::Timestamp::now().into());
        let changes = cluster.take_changes();
        for id in changes.units.keys() {
            if let Some(ticket) = self.tickets.get(id)
                && let Some((run, gpus)) =
                    ticket.standing.run.as_ref().zip(ticket.status.exact_gpus)
            {
                cluster.recall_parts(id, &run.slots, gpus);
            }
        }
        let facts = cluster.take_facts();
        let moves_a_deadline =
            |fact: &Fact| matches!(fact, Fact::Silent { .. } | Fact::ForceAfter(_));
        if facts.iter().any(moves_a_deadline) {
            self.given_up = None;
        }
        self.statuses
            .notice(&facts, &changes.events, cluster, &mut self.agenda);
        self.facts.extend(facts);
        let mut events = changes.events;
        if first {
            events.extend(cluster.configuration.stored_bookings());
            self.follow_renamed(cluster);
        }
        for (id, old) in changes.units {
            self.autoscaler.note_workload(&id);
            let is_over = cluster.unit(&id).is_none_or(|unit| unit.ended.is_some());
            if is_over && let Some(last) = cluster.unit(&id).or(old.as_ref()) {
                self.exits
                    .entry(id.clone())
                    .or_insert(cluster.exit_of(&last.root.key));
            }
            match cluster.tracked(&id) {
                Some(tracked) => self.mirror_unit(tracked, old.as_ref(), &mut events),
                None => self.forget(&id, cluster, &mut events),
            }
        }
        if first {
            let orphans: Vec<_> = self
                .tickets
                .keys()
                .filter(|id| cluster.unit(id).is_none())
                .cloned()
                .collect();
            orphans
                .iter()
                .for_each(|id| self.forget(id, cluster, &mut events));
        }
        events.extend(changes.later);
        events
    }

    /// A Ticket that is stored under the name of a TrainJob's JobSet moves to the TrainJob's.
    fn follow_renamed(&mut self, cluster: &Cluster) {
        for unit in cluster
            .units()
            .filter(|unit| unit.owner != unit.root && unit.replica.is_none())
        {
            let Key {
                namespace,
                kind,
                name,
                ..
            } = &unit.root.key;
            let (id, former) = (
                &unit.workload.id,
                WorkloadId::new(namespace, &kind.to_lowercase(), name),
            );
            if !self.tickets.contains_key(id)
                && let Some(old) = self.tickets.get(&former)
            {
                let spec = cede_api::TicketSpec {
                    workload: id.to_string(),
                    ..old.spec.clone()
                };
                let ticket = Ticket {
                    spec,
                    standing: old.standing.clone(),
                    ..Ticket::default()
                };
                self.tickets.insert(id.clone(), Box::new(ticket));
            }
        }
    }

    fn mirror_unit(&mut self, tracked: &Tracked, old: Option<&Unit>, events: &mut Vec<Event>) {
        let Tracked { unit, handling } = tracked;
        let id = &unit.workload.id;
        // Kaiwo must be told of a Job that has ended, whoever ran it.
        if unit.ended.is_some() && !self.tickets.contains_key(id) && handling.kaiwo.is_none() {
            return;
        }
        let ticket = self.tickets.entry(id.clone()).or_default();
        let pod_lost = old.is_some_and(|old| old.replica != unit.replica);
        if ticket.spec.identity != unit.identity || pod_lost {
            if ticket.live {
                events.push(Event::WorkloadGone(id.clone()));
            }
            self.index.ready_pins().take_back(id);
            **ticket = Ticket {
                stored: ticket.stored.take(),
                ..Ticket::default()
            };
            (ticket.spec.workload, ticket.spec.identity) = (id.to_string(), unit.identity.clone());
        }
        ticket.drop_at = None;
        // The engine hears of a gang once a dry run has judged its pods, unless it has room
        // already.
        let has_room = !unit.presence.pods.is_empty()
            || ticket.standing.run.is_some()
            || ticket.standing.hold.is_some();
        if handling.is_untried && !ticket.live && !has_room {
            return;
        }
        let is_new = !ticket.live && ticket.stored.is_none() && unit.ended.is_none();
        if is_new
            && id.replica_index().unwrap_or(0) == 0
            && let Some(warning) = &handling.warning
        {
            self.notes.warn(
                Some(unit),
                "KeyIgnored",
                format!("{warning}."),
                &mut self.agenda,
            );
        }
        let uncounted = handling.uncounted_claim();
        let was_warned = std::mem::replace(&mut ticket.warned_of_claim, uncounted.is_some());
        if let Some(warning) = uncounted.filter(|_| !was_warned)
            && id.replica_index().unwrap_or(0) == 0
        {
            let (message, agenda) = (format!("{warning}."), &mut self.agenda);
            (self.notes).warn(Some(unit), "ClaimNotCounted", message, agenda);
        }
        let why = tracked.why_a_pod_waits();
        if ticket.why_a_pod_waits != why {
            // After a restart the Ticket shows what has been said already.
            if let Some(message) = why.clone().filter(|_| ticket.status.message != why) {
                (self.notes).warn(Some(unit), POD_IS_INVALID, message, &mut self.agenda);
            }
            ticket.why_a_pod_waits = why;
            // This may be no news to the engine, and only a plan brings a Ticket up to date.
            self.told.insert(id.clone());
            (self.summary_due).get_or_insert(Instant::now() + SUMMARY_DELAY);
        }
        ticket.bound_pods = unit
            .presence
            .pods
            .iter()
            .filter(|pod| pod.state != PodState::Pinned)
            .filter(|pod| handling.sets_of_devices().all(|set| set != pod.set))
            .count();
        self.agenda.push(Subject::Workload(id.clone()));
        let was_live = std::mem::replace(&mut ticket.live, unit.ended.is_none());
        let old = if was_live { old } else { None };
        ticket.told_gated &= was_live;
        let count = events.len();
        if !was_live && (unit.ended.is_none() || ticket.standing.run.is_some()) {
            events.extend([
                Event::Workload(unit.workload.clone()),
                Event::Restore(id.clone(), ticket.standing.clone()),
            ]);
        }
        if let Some(at) = unit.ended {
            if was_live || ticket.standing.run.is_some() {
                events.push(Event::Finished(id.clone(), at));
            }
            ticket.standing = Standing::default();
            let shown = Arc::unwrap_or_clone(std::mem::take(&mut ticket.status));
            let gpus = shown.exact_gpus.unwrap_or(Gpus::whole(shown.gpus));
            let finished = TicketStatus {
                phase: FINISHED.into(),
                owner: shown.rounded.owner,
                priority: shown.rounded.priority,
                format_version: shown.rounded.format_version,
                ..TicketStatus::default()
            };
            ticket.status = Arc::new(TicketStatusV2::new(finished, gpus, shown.submitter));
            return;
        }
        let aftermath = handling.aftermath();
        let told = std::mem::replace(&mut ticket.told_aftermath, aftermath);
        let known = Some(told).filter(|_| was_live).unwrap_or_default();
        self.facts.extend(aftermath.news(known, id));
        if unit.workload.suspended_by_owner || handling.suspension.is_some() {
            let (workload, by) = (id.clone(), handling.suspension.as_deref().cloned());
            self.facts.push(Fact::Suspended { workload, by });
        }
        ticket.tell_of_sigterm(tracked, was_live, &mut self.facts);
        let mut doubts = handling.doubts.values();
        ticket.has_exited_pod = doubts.any(|doubt| matches!(doubt, Doubt::Exited(_)));
        if !handling.doubts.is_empty() {
            self.doubted.insert(id.clone());
        }
        let are_apart = handling.sets_of_devices().next().is_some();
        let were_apart = std::mem::replace(&mut ticket.told_sets_of_devices, are_apart);
        if old.is_some_and(|old| old.workload != unit.workload) {
            // The engine reads this only when a workload is edited. Devices that return to their
            // pods' set do not make those pods larger than they were admitted.
            let any = !were_apart && unit.pods.iter().any(|pod| pod.gated);
            if std::mem::replace(&mut ticket.told_gated, any) != any {
                let workload = id.clone();
                self.facts.push(Fact::Gated { workload, any });
            }
            events.push(Event::Workload(unit.workload.clone()));
        }
        if old.is_none_or(|old| old.presence != unit.presence) {
            events.push(Event::Presence(id.clone(), unit.presence.clone()));
        }
        let parked_at = match &ticket.standing.last_stop {
            Some(stop) if ticket.standing.parked => Some(stop.at),
            _ => None,
        };
        let notebook_stopped = handling
            .notebook
            .as_ref()
            .is_some_and(|notebook| notebook.stopped);
        let notebook_started =
            std::mem::replace(&mut ticket.notebook_stopped, notebook_stopped) && !notebook_stopped;
        if notebook_started
            || old.map_or(parked_at.is_some() && unit.resumed > parked_at, |old| {
                old.resumed != unit.resumed
            })
        {
            events.push(Event::Resume(id.clone()));
        }
        if events.len() > count {
            ticket.planned = false;
            self.told.insert(id.clone());
        }
    }

    fn forget(&mut self, id: &WorkloadId, cluster: &mut Cluster, events: &mut Vec<Event>) {
        cluster.set_stopping(id, false);
        self.index.ready_pins().take_back(id);
        let Some(ticket) = self.tickets.get_mut(id) else {
            return;
        };
        if std::mem::take(&mut ticket.live) {
            events.push(Event::WorkloadGone(id.clone()));
        }
        self.chores.remove(Topic::Kaiwo, id.to_string());
        // A stopped replica may be given new room before its replacement exists. That run is given
        // up, and the rest kept.
        let stopped_before = ticket.standing.last_stop.is_some();
        let has_no_pod_yet = ticket.bound_pods == 0
            && ticket
                .standing
                .run
                .as_ref()
                .is_none_or(|run| run.started.is_none());
        let was_stopped = ticket.stop().is_some() || (stopped_before && has_no_pod_yet);
        // A stopped Notebook gets a pod again only when its owner starts it, and must then not be
        // parked.
        let awaits_replacement =
            id.replica_index().is_some() && was_stopped && !ticket.notebook_stopped;
        if awaits_replacement {
            (ticket.standing.hold, ticket.standing.preemption) = (None, None);
            ticket.standing.run.take_if(|run| run.stop.is_none());
        } else {
            ticket.spec.identity.clear();
        }
        ticket.drop_at = Some(
            Instant::now()
                + if awaits_replacement {
                    KEPT_FOR_REPLACEMENT
                } else {
                    Duration::ZERO
                },
        );
        self.agenda.push(Subject::Workload(id.clone()));
    }
}

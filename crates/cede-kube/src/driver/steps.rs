//! The next step that brings one workload's objects into line with its standing.

use std::collections::HashMap;
use std::time::Duration;

use cede_api::keys;
use cede_engine::{Fact, WorkloadId};
use serde_json::json;
use tokio::time::Instant;

use super::KubeDriver;
use super::agenda::Subject;
use super::errands::{Attempt, Errand, Outcome, ReadPod};
use super::tickets::{Stored, Ticket};
use super::trials::refusal_of_saved_pod;
use crate::api::longest_grace;
use crate::json::place;
use crate::kinds::Kind;
use crate::translate::{Cluster, Control, Key, Tracked, Unit};

/// A write that the watches have not shown by then is made again.
pub(super) const ECHO: Duration = Duration::from_secs(10);

impl KubeDriver {
    pub(super) fn next_step(
        &mut self,
        cluster: &mut Cluster,
        id: &WorkloadId,
        urgent: bool,
    ) -> Option<Errand> {
        let ticket = self.tickets.get(id)?;
        if let Some(at) = ticket.drop_at {
            if at > Instant::now() {
                return None;
            } else if ticket.stored.is_none() {
                self.tickets.remove(id);
                return None;
            }
            return Some(Ticket::delete(id));
        }
        if self.awaits_others(id, ticket, cluster) {
            self.awaiting_others.insert(id.clone());
            return None;
        }
        let clears_all_marks = self.have_kubelets_caught_up();
        let ticket = self.tickets.get_mut(id)?;
        let tracked = cluster.tracked(id)?;
        let unit = &tracked.unit;
        if unit.workload.guest || (!ticket.planned && unit.ended.is_none()) {
            return None;
        }
        self.index.ready_pins().review(ticket, tracked, cluster);
        let needless = ticket.drop_needless_manifests(unit);
        let step = match ticket.is_durable() {
            false if unit.ended.is_none() => Some(ticket.store(tracked)),
            _ if ticket.is_held_by_a_budget(unit, cluster) => {
                self.held_by_budgets.insert(id.clone());
                None
            }
            _ if unit.ended.is_some() => None,
            _ => {
                let settings = &cluster.configuration.engine_settings;
                ticket
                    .marks(tracked, settings, clears_all_marks)
                    .or_else(|| {
                        self.has_new_requests |= ticket.let_hear();
                        ticket.match_world(tracked, cluster)
                    })
            }
        };
        let step = step.or_else(|| match (ticket.is_current(), urgent) {
            (true, _) => None,
            (false, true) => {
                self.agenda.put_off(Subject::Workload(id.clone()));
                None
            }
            (false, false) => Some(ticket.store(tracked)),
        });
        for key in needless {
            cluster.set_saved(key, None);
        }
        self.tell_kaiwo(cluster, id);
        step
    }

    /// Tries again each stop that a PodDisruptionBudget holds back, once the engine has heard of it
    /// and had the chance to take it back.
    pub(super) fn review_held_stops(&mut self, cluster: &Cluster) {
        for id in std::mem::take(&mut self.held_by_budgets) {
            let (Some(ticket), Some(unit)) = (self.tickets.get_mut(&id), cluster.unit(&id)) else {
                continue;
            };
            if ticket.has_pods_to_stop(unit) {
                self.facts.push(Fact::StopRefused(id.clone()));
                ticket.planned = false;
                self.told.insert(id.clone());
            }
            self.agenda.push(Subject::Workload(id));
        }
    }

    pub(super) fn settle(&mut self, subject: Subject, outcome: Outcome) {
        let id = match subject {
            Subject::Workload(id) => id,
            Subject::Object(kind, name) => return self.statuses.settle(kind, &name, outcome),
            Subject::Notes(_) => return,
            Subject::Chore(topic, name) => {
                if let Outcome::Done(chore) = outcome {
                    self.chores.settle(topic, name, &chore);
                }
                return;
            }
        };
        let Some(ticket) = self.tickets.get_mut(&id) else {
            return;
        };
        match outcome {
            Outcome::Stored {
                uid,
                version,
                content,
            } => {
                ticket.stored = Some(Stored {
                    uid,
                    version,
                    content: *content,
                });
            }
            Outcome::TicketDeleted => ticket.stored = None,
            Outcome::Suspended(suspended) => {
                ticket.expected.suspended = Some((suspended, Instant::now()))
            }
            Outcome::Pinned(pods) => ticket.expected.pinned.extend(pods),
            Outcome::Marked(pods) => ticket.expected.marked.extend(pods),
            Outcome::Evicted(uids) => ticket.expected.evicted.extend(uids),
            Outcome::Created => {
                ticket.expected.created = Some(Instant::now());
                self.index.lock().set_creation_refusal(&id, None);
            }
            Outcome::Manifests(read) => {
                let mut cluster = self.index.lock();
                cluster.set_creation_refusal(&id, read.iter().find_map(|pod| pod.refusal.clone()));
                ticket
                    .expected
                    .read
                    .extend(read.iter().map(|pod| pod.uid.clone()));
                if !ticket.save(
                    &mut cluster,
                    read.into_iter()
                        .filter_map(|ReadPod { manifest, .. }| manifest)
                        .collect(),
                ) {
                    let message = "Its manifest is too large to keep, so it is not created again. Submit it anew.";
                    self.notes.warn(
                        cluster.unit(&id),
                        "TooLargeToKeep",
                        message.into(),
                        &mut self.agenda,
                    );
                }
            }
            Outcome::NamespaceGone => {
                ticket
                    .manifests()
                    .iter()
                    .for_each(|saved| self.index.lock().set_saved(Key::of(saved), None));
                ticket.spec.saved_pod = None;
            }
            Outcome::Failed {
                attempt: Attempt::CreateAgain,
                failure,
            } => {
                self.index
                    .lock()
                    .set_creation_refusal(&id, refusal_of_saved_pod(&failure));
            }
            Outcome::Failed {
                attempt: Attempt::Evict,
                ..
            } => _ = self.held_by_budgets.insert(id),
            _ => {}
        }
    }
}

impl Ticket {
    /// Lets the workload hear its request to save, and says whether that is new.
    fn let_hear(&mut self) -> bool {
        let request = self.standing.run.as_ref().and_then(|run| run.save.as_ref());
        let asked = request.map(|request| request.asked);
        std::mem::replace(&mut self.may_hear, asked) != asked && asked.is_some()
    }

    fn match_world(&mut self, tracked: &Tracked, cluster: &Cluster) -> Option<Errand> {
        let unit = &tracked.unit;
        let is_stopping = self.stop().is_some();
        let expected = &mut self.expected;
        let pods: HashMap<_, _> = unit.pods.iter().map(|pod| (&pod.uid, pod)).collect();
        expected
            .pinned
            .retain(|uid, _| pods.get(uid).is_some_and(|pod| pod.gated));
        if expected.pinned.is_empty() {
            // An emptied `BTreeMap` keeps memory, and `clear` frees it.
            expected.pinned.clear();
        }
        expected.marked.retain(|uid, _| pods.contains_key(uid));
        if expected.marked.is_empty() {
            expected.marked.clear();
        }
        expected.evicted.retain(|uid| pods.contains_key(uid));
        if !is_stopping {
            expected.read.clear();
        }
        expected.created.take_if(|at| at.elapsed() > ECHO);
        let step = match &unit.control {
            Control::Suspend { field, suspended } => {
                let runs = !self.standing.slots().is_empty();
                expected
                    .suspended
                    .take_if(|(written, at)| written == suspended || at.elapsed() > ECHO);
                let is_suspended = expected
                    .suspended
                    .map_or(*suspended, |(written, _)| written);
                (is_suspended == runs).then(|| suspension(unit, cluster.kinds(), field, !runs))
            }
            Control::Evict | Control::Recreate => {
                let longest_grace = longest_grace(&cluster.configuration.engine_settings);
                self.stop_notebook(tracked)
                    .or_else(|| self.stop_or_recreate(unit, longest_grace))
            }
        };
        step.or_else(|| self.pins(tracked))
    }
}

fn suspension(
    unit: &Unit,
    described: &[cede_api::WorkloadKind],
    field: &str,
    suspended: bool,
) -> Errand {
    let Key {
        namespace,
        group,
        kind,
        name,
    } = &unit.root.key;
    let kind = described
        .iter()
        .find(|one| one.is(group, kind))
        .map_or_else(|| Kind::of(&unit.root.api_version, kind), Kind::described);
    let mut patch = json!({"metadata": {"uid": unit.root.uid}});
    *place(&mut patch, field) = json!(suspended);
    // A workload older than cede is stamped, so that this suspension is not taken for its owner's.
    if suspended && !unit.stamped {
        let submitted = format!("{:.3}", unit.workload.submitted.timestamp());
        let by_owner = unit.workload.suspended_by_owner.then_some("true");
        patch["metadata"]["annotations"] =
            json!({keys::SUBMITTED_AT: submitted, keys::OWNER_SUSPENDED: by_owner});
    }
    Errand::Suspend {
        path: kind.path(namespace, name),
        patch,
        suspended,
    }
}

//! The Events on a workload that say why it waits, who stopped it and when it resumed.

use std::collections::VecDeque;

use cede_api::text::plain;
use cede_engine::{Action, Engine, Notice, StopCause, Time, WorkloadId, listed};
use cede_runtime::{Decided, KindV2};
use serde_json::json;

use super::KubeDriver;
use super::agenda::{Agenda, Subject};
use super::errands::Errand;
use crate::kinds::Kind;
use crate::moves;
use crate::pseudonyms::readers_of;
use crate::translate::{Handle, Key, Unit};

/// Beyond this backlog the oldest are dropped. The Tickets still say the same.
const MOST_WAITING: usize = 5000;
const LONGEST_MESSAGE: usize = 1000;

struct Note {
    about: Handle,
    warns: bool,
    reason: &'static str,
    message: String,
    at: String,
}

impl Note {
    fn on(unit: &Unit, warns: bool, reason: &'static str, message: String, at: Time) -> Self {
        let message = match unit.workload.id.replica_index() {
            Some(number) => format!("Replica {number}: {message}"),
            None => message,
        };
        Self {
            about: unit.owner.clone(),
            warns,
            reason,
            message,
            at: at.to_string(),
        }
    }
}

fn enqueue(queue: &mut VecDeque<Note>, note: Note) {
    queue.push_back(note);
    if queue.len() > MOST_WAITING {
        queue.pop_front();
    }
}

#[derive(Default)]
pub struct Notes {
    /// Notes about stops and resumptions, which are posted first.
    actions: VecDeque<Note>,
    reasons: VecDeque<Note>,
}

impl Notes {
    /// A warning that follows from no plan.
    pub fn warn(
        &mut self,
        about: Option<&Unit>,
        reason: &'static str,
        message: String,
        agenda: &mut Agenda,
    ) {
        let Some(unit) = about else { return };
        if self.actions.len() >= MOST_WAITING {
            return;
        }
        let at = format!("{:.0}", jiff::Timestamp::now());
        self.actions.push_back(Note {
            about: unit.owner.clone(),
            warns: true,
            reason,
            message,
            at,
        });
        agenda.put_off(Subject::Notes(false));
    }

    /// Has the waiting notes written.
    fn post(&self, agenda: &mut Agenda) {
        if !self.actions.is_empty() || !self.reasons.is_empty() {
            for writer in [false, true] {
                agenda.put_off(Subject::Notes(writer));
            }
        }
    }

    pub fn next_step(&mut self) -> Option<Errand> {
        let Note {
            about,
            warns,
            reason,
            message,
            at,
        } = self
            .actions
            .pop_front()
            .or_else(|| self.reasons.pop_front())?;
        let key = &about.key;
        let event = json!({
            "apiVersion": "v1", "kind": "Event",
            "metadata": {"generateName": format!("{}-", key.name.chars().take(200).collect::<String>())},
            "involvedObject": {"apiVersion": about.api_version, "kind": key.kind, "namespace": key.namespace, "name": key.name, "uid": about.uid},
            "type": if warns { "Warning" } else { "Normal" }, "reason": reason,
            "message": plain(&message).chars().take(LONGEST_MESSAGE).collect::<String>(),
            "source": {"component": "cede"}, "firstTimestamp": at, "lastTimestamp": at, "count": 1,
        });
        let namespace = if key.namespace.is_empty() {
            "default"
        } else {
            &key.namespace
        };
        Some(Errand::Note {
            path: Kind::of("v1", "Event").path(namespace, ""),
            event,
        })
    }
}

impl KubeDriver {
    /// Call it before the Tickets take in the plan.
    pub(super) fn note(&mut self, engine: &Engine, Decided { at, plan, .. }: &Decided) {
        let cluster = self.index.lock();
        let add = |queue: &mut VecDeque<Note>, id: &WorkloadId, warns, reason, message| {
            if let Some(unit) = cluster.unit(id) {
                enqueue(queue, Note::on(unit, warns, reason, message, *at));
            }
        };
        let actions = &mut self.notes.actions;
        if !self.statuses.begun {
            for (id, ticket) in &mut self.tickets {
                if let Some(fault) = ticket.fault.take() {
                    add(
                        actions,
                        id,
                        true,
                        "TicketUnreadable",
                        format!("Its Ticket could not be read, and is written afresh: {fault}"),
                    );
                }
            }
        }
        for one in moves::decided(plan, engine.remarks()) {
            let (from, to, preemption) = (listed(one.from), listed(one.to), one.preemption);
            let by = readers_of(&one.victim.workload).workload(&one.preemptor.whole());
            let cost = one.victim.predicted;
            let message = format!(
                "It is to move from {from} to {to} to make room for {by}, at a cost of about {cost}. \
                 See `cede preemptions {preemption}`."
            );
            add(actions, &one.victim.workload, false, "Moving", message);
        }
        for action in &plan.actions {
            let shown = |why| readers_of(action.workload()).stop_cause(why);
            let (warns, reason, message) = match action {
                Action::Start {
                    resumed: true,
                    slots,
                    ..
                } => {
                    let nodes: Vec<_> = slots.iter().map(|slot| &slot.node).collect();
                    (
                        false,
                        "Resumed",
                        format!("There is room again, so it resumed on {}.", listed(&nodes)),
                    )
                }
                Action::AskToSave { deadline, .. } => (
                    false,
                    "CheckpointRequested",
                    format!("It is about to be stopped, and is asked to save by {deadline}."),
                ),
                Action::Spare { .. } => {
                    (false, "Spared", "It is not to be stopped after all.".into())
                }
                Action::Stop {
                    workload,
                    why: why @ StopCause::Preempted { preemption, .. },
                } => {
                    let account = (engine.stop_to(readers_of(workload), workload, *at))
                        .unwrap_or_else(|| shown(why).in_short());
                    (
                        true,
                        "Preempted",
                        format!("It was {account}. See `cede preemptions {preemption}`."),
                    )
                }
                Action::Stop { why, .. } if why.is_move() => {
                    (true, "Moved", format!("It was {}.", shown(why)))
                }
                Action::Stop {
                    why: why @ StopCause::Withdrawn { .. },
                    ..
                } => (true, "Withdrawn", format!("It was {}.", shown(why))),
                Action::Start { .. } | Action::Grow { .. } | Action::Stop { .. } => continue,
            };
            tracing::info!(workload = %action.workload(), reason, message);
            add(actions, action.workload(), warns, reason, message);
        }
        let budget_low = |kind: KindV2, name: &str, message| {
            let written = cluster.configuration.of_v2(kind).get(name);
            let about = Handle {
                key: Key::new(cede_api::GROUP, kind.name(), "", name),
                api_version: cede_api::API_VERSION.into(),
                uid: written.map(|one| one.uid.clone()).unwrap_or_default(),
            };
            Note {
                about,
                warns: true,
                reason: "BudgetLow",
                message,
                at: at.to_string(),
            }
        };
        for (tenant, message) in self.statuses.tenants_with_low_budgets(engine, &cluster) {
            actions.push_back(budget_low(KindV2::Tenant, tenant, message));
        }
        for notice in &plan.notices {
            match notice {
                Notice::IdleWarning { workload, .. } => {
                    add(actions, workload, true, "Idle", notice.to_string())
                }
                Notice::BudgetLow { project, .. } => {
                    actions.push_back(budget_low(KindV2::Project, project, notice.to_string()));
                }
                Notice::IdleEnded(_) | Notice::Protected { .. } | Notice::CutShort { .. } => {}
            }
        }
        self.notes.post(&mut self.agenda);
    }

    /// Call it before the Tickets of these waiters take in their reasons.
    pub(super) fn note_reasons(&mut self, engine: &Engine, waiters: &[WorkloadId], at: Time) {
        let cluster = self.index.lock();
        for id in waiters {
            let (Some(reason), Some(unit), Some(ticket)) = (
                engine.last_reason_v2(id),
                cluster.unit(id),
                self.tickets.get(id),
            ) else {
                continue;
            };
            let reason = engine.reason_to(readers_of(id), reason, at);
            let message = plain(&reason.to_string());
            // The Ticket shows what has been said already, also after a restart.
            if ticket.status.message.as_ref() != Some(&message) {
                let message = format!("{message} {}", reason.remedy());
                let note = Note::on(unit, false, reason.name(), message, at);
                enqueue(&mut self.notes.reasons, note);
            }
        }
        self.notes.post(&mut self.agenda);
    }
}

//! The driver's part in [doubting an ending](crate::doubt): it marks pods, tells the engine of
//! those that end, and removes them.

use std::time::Duration;

use cede_api::keys;
use cede_engine::{Event, Fact, Settings, Span, Stop, Time, WorkloadId};
use cede_runtime::doubted_until;
use serde_json::json;

use super::KubeDriver;
use super::agenda::Subject;
use super::chores::{Chore, Request, Topic};
use super::errands::{Errand, Marking};
use super::tickets::Ticket;
use crate::doubt::Doubt;
use crate::kinds::Kind;
use crate::translate::{Cluster, Control, Handling, Member, Tracked, Unit, is_job};

/// A kubelet that could not report an ending while cede was down tries again every ten seconds. An
/// earlier leader's marks stay for this long, so that they are still there when it does.
const KUBELETS_CATCH_UP: Duration = Duration::from_secs(30);

const ENDED_ON_REQUEST: &str = "it ended after it was asked to save, so it may not have finished";

impl KubeDriver {
    pub(super) fn have_kubelets_caught_up(&self) -> bool {
        self.synced
            .is_some_and(|at| at.elapsed() >= KUBELETS_CATCH_UP)
    }

    /// Whether a run has saved on request and its operator has yet to be told to suspend it. An
    /// operator may learn of an ending where no mark hides it, as KubeRay does from Ray itself.
    pub(super) fn operator_awaits_suspension(&self, id: &WorkloadId) -> bool {
        let has_saved = |stop: &Stop| stop.asked.is_some() && !stop.save_timed_out;
        let ticket = self.tickets.get(id);
        let runs_on = |unit: &Unit| {
            let is_suspended = !matches!(
                unit.control,
                Control::Suspend {
                    suspended: false,
                    ..
                }
            );
            !is_suspended && !is_job(&unit.root.key)
        };
        ticket.is_some_and(|ticket| ticket.live && ticket.stop().is_some_and(has_saved))
            && !self.held_by_budgets.contains(id)
            && self.index.lock().unit(id).is_some_and(runs_on)
    }

    /// Tells the engine of runs that have ended under a mark. On a tick, it also has the marks
    /// looked at that may have run out.
    pub(super) fn review_doubts(
        &mut self,
        cluster: &Cluster,
        has_ticked: bool,
        events: &mut Vec<Event>,
    ) {
        let now = jiff::Timestamp::now().into();
        self.doubted.retain(|id| {
            let (Some(ticket), Some(tracked)) = (self.tickets.get_mut(id), cluster.tracked(id))
            else {
                return false;
            };
            if !ticket.live || tracked.handling.doubts.is_empty() {
                return false;
            } else if !ticket.planned || ticket.stop().is_some() {
                return true;
            }
            if ticket.tell_of_ending(id, tracked, now, &mut self.facts, events) {
                ticket.planned = false;
                self.told.insert(id.clone());
            } else if has_ticked {
                self.agenda.push(Subject::Workload(id.clone()));
            }
            true
        });
    }

    /// A kubelet removes a deleted pod only once its ending is stored, so that falls to cede. Its
    /// containers have ended, and so this is what the kubelet would have done.
    pub(super) fn remove_ended_pods(&mut self, cluster: &mut Cluster) {
        for (key, uid) in std::mem::take(&mut cluster.ended_unseen) {
            let path = Kind::pod().path(&key.namespace, &key.name);
            let chore = Chore {
                what: "remove a pod that has ended",
                urgent: true,
                requests: vec![Request::Delete {
                    path: path.clone(),
                    uid,
                    by_force: true,
                }],
            };
            self.chores
                .add(Topic::EndedPods, path, chore, &mut self.agenda);
        }
    }
}

impl Ticket {
    /// A pod's mark, with what the driver has written and the watches may not show yet.
    fn doubt_of(&self, handling: &Handling, pod: &Member) -> Option<Doubt> {
        let seen = handling.doubts.get(&pod.uid).copied();
        match (seen, self.expected.marked.get(&pod.uid)) {
            (None | Some(Doubt::Awaited(_)), Some(written)) => written.map(Doubt::Awaited),
            _ => seen,
        }
    }

    /// Marks the pods of a run that is asked to save or to stop, and takes off marks that have run
    /// out. An earlier leader's are left unless `clears_all`.
    pub(super) fn marks(
        &self,
        Tracked { unit, handling }: &Tracked,
        settings: &Settings,
        clears_all: bool,
    ) -> Option<Errand> {
        let is_stopping = self.stop().is_some();
        // A replica is replaced however it ends. Its mark only shows whether it saved on SIGTERM.
        let matters = unit.replica.is_none() || (is_stopping && handling.on_stop.is_some());
        let run = self.standing.run.as_ref().filter(|_| matters);
        let wanted = run.and_then(|run| doubted_until(run, settings));
        if wanted.is_none() && handling.doubts.is_empty() {
            return None;
        }
        // A mark holds whole seconds.
        let wanted = wanted.map(|until| Time::from_secs((until + Span(999)).0 / 1000));
        let now = Time::from(jiff::Timestamp::now());
        let marking = |pod: &Member| {
            let may_clear = clears_all || self.expected.marked.contains_key(&pod.uid);
            let until = match (wanted, self.doubt_of(handling, pod)) {
                (Some(_), None) if !is_stopping || pod.node.is_some() => wanted,
                (Some(until), Some(Doubt::Awaited(had))) if !is_stopping && had < until => wanted,
                (None, Some(Doubt::Awaited(had))) if had <= now && may_clear => None,
                _ => return None,
            };
            let mark = until.map(|until| Doubt::Awaited(until).to_string());
            Some(Marking {
                path: Kind::pod().path(&unit.root.key.namespace, &pod.name),
                uid: pod.uid.clone(),
                until,
                patch: json!({"metadata": {"uid": pod.uid, "annotations": {keys::DOUBTED: mark}}}),
            })
        };
        let staying = unit.pods.iter().filter(|pod| !pod.leaving);
        let markings: Vec<_> = staying.filter_map(marking).collect();
        (!markings.is_empty()).then_some(Errand::Mark(markings))
    }

    /// Returns whether it had anything new to tell. One rank may exit while another still writes,
    /// so nothing is said until each pod has ended or has had its time.
    fn tell_of_ending(
        &mut self,
        id: &WorkloadId,
        Tracked { unit, handling }: &Tracked,
        now: Time,
        facts: &mut Vec<Fact>,
        events: &mut Vec<Event>,
    ) -> bool {
        let Some(run) = &self.standing.run else {
            return false;
        };
        let (mut has_begun_to_end, mut has_ended, mut may_be_saving) = (false, true, false);
        for pod in &unit.pods {
            if pod.leaving || pod.node.is_none() {
                continue;
            }
            let doubt = self.doubt_of(handling, pod);
            has_begun_to_end |= !matches!(doubt, None | Some(Doubt::Awaited(_)));
            has_ended &= doubt.is_some_and(Doubt::has_ended);
            may_be_saving |=
                matches!(doubt, Some(Doubt::Awaited(until) | Doubt::Partial(until)) if now < until);
        }
        let (is_over, occasion) = match &run.save {
            Some(request) => (has_ended, request.asked),
            None => (!may_be_saving, run.admitted),
        };
        if !has_begun_to_end || !is_over || self.told_ending.replace(occasion) == Some(occasion) {
            return false;
        }
        if run.save.is_some() {
            facts.push(Fact::CannotSave(id.clone()));
        } else {
            events.push(Event::Withdraw {
                workload: id.clone(),
                node: None,
                why: ENDED_ON_REQUEST.into(),
            });
        }
        true
    }
}

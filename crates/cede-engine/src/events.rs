//! Takes what drivers observe into the engine's state.

use crate::engine::{Due, Engine};
use crate::maintenance::Maintenance;
use crate::model::{
    Event, Node, PodTerm, Project, Standing, Submission, Time, WithdrawalCause, Workload,
    WorkloadId,
};
use crate::state::timers::Timer;
use crate::state::work::{Withdrawal, Work};

impl Engine {
    pub fn apply(&mut self, now: Time, event: Event) {
        match event {
            Event::Settings(settings) => {
                if settings != self.settings {
                    self.settings = settings;
                    self.reform_where(now, |_| true);
                    self.due
                        .meters
                        .extend(self.accounts.iter().map(|(account, _)| account));
                }
            }
            Event::Node(node) => self.set_node(node, true, now),
            Event::NodeGone(name) => self.set_node(
                Node {
                    name,
                    ..Node::default()
                },
                false,
                now,
            ),
            Event::Health { node, bad } => {
                let node = self.nodes.intern(&node);
                if self.nodes[node].sensed_bad != bad {
                    self.nodes[node].sensed_bad = bad;
                    self.judge_health(node, now);
                }
            }
            Event::Rejected { node, why } => {
                let node = self.nodes.intern(&node);
                self.nodes[node].rejected = Some((now + self.settings.set_aside, why));
                self.judge_health(node, now);
            }
            Event::Project(project) => self.set_project(&project.name.clone(), Some(project), now),
            Event::ProjectGone(name) => self.set_project(&name, None, now),
            Event::ProjectBroken { name, fault } => {
                let account = self.accounts.intern(&name);
                self.accounts[account].fault = Some(fault);
                self.due.reasons.extend(&self.accounts[account].works);
            }
            Event::RestoreMeter(project, meter) => {
                let account = self.accounts.intern(&project);
                self.accounts[account].meter = meter;
                self.due.meters.insert(account);
            }
            Event::Reservation(reservation) => {
                // An edit can turn a reservation of GPUs into maintenance, or back.
                let (name, maintenance) = (reservation.name.clone(), Maintenance::of(&reservation));
                match maintenance {
                    Some(_) => self.remove_reservation(&name, now),
                    None => self.set_reservation(reservation, now),
                }
                self.set_maintenance(&name, maintenance);
            }
            Event::RestoreBooking(name, booking) => self.restore_booking(&name, booking),
            Event::ReservationGone(name) => {
                self.remove_reservation(&name, now);
                self.set_maintenance(&name, None);
            }
            Event::Class(class) => {
                if self
                    .classes
                    .objects
                    .insert(class.name.clone(), class.clone())
                    != Some(class)
                {
                    self.reform_where(now, |_| true);
                }
            }
            Event::ClassGone(name) => {
                if self.classes.objects.remove(&name).is_some() {
                    self.reform_where(now, |_| true);
                }
            }
            Event::Budget(budget) => {
                if self.budgets.insert(budget.name.clone(), budget.clone()) != Some(budget) {
                    self.changes.everything();
                }
            }
            Event::BudgetGone(name) => {
                self.budgets.remove(&name);
                self.changes.everything();
            }
            Event::Outside(pod) => {
                if self
                    .outside
                    .get(&pod.key)
                    .is_none_or(|known| known.pod != pod)
                {
                    self.set_outside(&pod.key.clone(), Some(pod), now);
                }
            }
            Event::OutsideGone(key) => self.set_outside(&key, None, now),
            Event::Workload(workload) => self.set_workload(workload, now),
            Event::Restore(id, standing) => self.restore(&id, standing, now),
            Event::Presence(id, presence) => self.update(&id, now, |work| work.presence = presence),
            Event::Withdraw {
                workload,
                node,
                why,
            } => {
                let withdrawal = Withdrawal {
                    nodes: node.map(|node| vec![node]),
                    why,
                    may_save: false,
                };
                self.update(&workload, now, |work| {
                    work.withdrawal = Some(Box::new(withdrawal))
                });
            }
            Event::Drain { workload, node } => {
                let why = WithdrawalCause::Drain { node: node.clone() }.to_string();
                let withdrawal = Withdrawal {
                    nodes: Some(vec![node]),
                    why,
                    may_save: true,
                };
                self.update(&workload, now, |work| {
                    work.withdrawal = work.withdrawal.take().or(Some(Box::new(withdrawal)))
                });
            }
            Event::Activity(sample) => self.take_sample(&sample, now),
            Event::Resume(id) => self
                .member_indexes(&id)
                .into_iter()
                .for_each(|work| self.unpark(work, now)),
            Event::Finished(id, at) => self.remove_workload(&id, at.min(now), now),
            Event::WorkloadGone(id) => self.remove_workload(&id, now, now),
        }
    }

    fn update(&mut self, id: &WorkloadId, now: Time, change: impl FnOnce(&mut Work)) {
        if let Some(&work) = self.by_id.get(id) {
            change(&mut self.works[work]);
            self.due.works.insert(work);
            self.refresh(work, now);
        }
    }

    fn restore(&mut self, id: &WorkloadId, standing: Standing, now: Time) {
        let admitted = standing.run.as_ref().map(|run| run.admitted);
        self.update(id, now, |work| work.standing = standing);
        // A crash may have come between storing its start and storing its project's meter.
        if let Some((entry, admitted)) = self
            .by_id
            .get(id)
            .map(|work| &self.entries[*work])
            .zip(admitted)
        {
            self.accounts[entry.account]
                .unmetered
                .push((admitted, entry.share.gpus()));
        }
    }

    fn set_node(&mut self, spec: Node, exists: bool, now: Time) {
        let node = self.nodes.intern(&spec.name);
        if self.nodes[node].exists == exists && self.nodes[node].spec == spec {
            return;
        }
        let product = spec
            .gpu_model
            .as_deref()
            .map(|name| self.forms.product(name));
        self.nodes
            .describe(node, spec, product, &mut self.catalogue);
        self.nodes[node].exists = exists;
        for key in self.nodes[node].outside.clone() {
            let pod = self.outside.get(&key).map(|outsider| outsider.pod.clone());
            self.set_outside(&key, pod, now);
        }
        self.judge_health(node, now);
        self.reconsider_everything();
    }

    /// Voids every answer, after a change whose reach is not worth working out.
    pub(crate) fn reconsider_everything(&mut self) {
        self.changes.everything();
        (self.due.bookings, self.due.starvation) = (true, true);
    }

    fn set_project(&mut self, name: &str, spec: Option<Project>, now: Time) {
        let index = self.accounts.intern(name);
        let account = &mut self.accounts[index];
        if account.fault.take().is_none() && account.spec == spec {
            return;
        }
        account.describe(spec);
        self.due.meters.insert(index);
        self.accounts[index]
            .works
            .clone()
            .into_iter()
            .for_each(|work| self.reform(work, now));
        self.reconsider_everything();
    }

    fn set_workload(&mut self, spec: Workload, now: Time) {
        let index = match self.by_id.get(&spec.id) {
            Some(&index) if self.works[index].spec == spec => return,
            Some(&index) => {
                self.unlist(index);
                index
            }
            None => {
                let index = self.works.insert(Work::default());
                self.entries
                    .resize_with(self.works.span(), Default::default);
                self.by_id.insert(spec.id.clone(), index);
                index
            }
        };
        let terms: Vec<_> = spec
            .pod_sets
            .iter()
            .flat_map(|set| self.forms.add_repelling(&set.shape))
            .collect();
        if let Some(service) = &spec.replica_of {
            self.services
                .entry(service.id.clone())
                .or_default()
                .members
                .insert(index);
        }
        let account = self.accounts.intern(&spec.project);
        self.accounts[account].works.insert(index);
        let resumed = self.works[index].spec.suspended_by_owner && !spec.suspended_by_owner;
        (self.works[index].account, self.works[index].spec) = (account, spec);
        self.reform(index, now);
        self.reform_selected(&terms, now);
        if resumed {
            self.restart_wait(index, now);
        }
    }

    /// Takes a workload off the lists that its description put it on.
    fn unlist(&mut self, index: usize) {
        self.leave_line(index);
        let work = &self.works[index];
        work.spec
            .pod_sets
            .iter()
            .for_each(|set| self.forms.remove_repelling(&set.shape));
        self.accounts[work.account].works.remove(&index);
        if let Some(replicas) = work
            .spec
            .replica_of
            .as_ref()
            .and_then(|service| self.services.get_mut(&service.id))
        {
            replicas.members.remove(&index);
        }
    }

    fn remove_workload(&mut self, id: &WorkloadId, ended: Time, now: Time) {
        let Some(&index) = self.by_id.get(id) else {
            return;
        };
        self.close_records(index, now);
        self.end_watch(index, now);
        self.unlist(index);
        let entry = &self.entries[index];
        if entry.stay.runs() {
            self.accounts[entry.account]
                .unmetered
                .push((ended, -entry.share.gpus()));
        }
        self.replace_entry(index, entry.emptied());
        self.by_id.remove(id);
        if let Some(service) = self.works.remove(index).spec.replica_of {
            match self.services.get(&service.id) {
                Some(replicas) if !replicas.members.is_empty() => {
                    self.wake_idle_siblings(&service.id)
                }
                _ => drop(self.services.remove(&service.id)),
            }
        }
        self.timers.set(Timer::Work(index), None);
        self.lines.unsynced.remove(&index);
        let Due {
            works,
            growing,
            reasons,
            stops,
            ..
        } = &mut self.due;
        for set in [works, growing, reasons, stops, &mut self.out.changed] {
            set.remove(&index);
        }
    }

    /// Works out again all that follows from a workload's description, its project and its class.
    fn reform(&mut self, index: usize, now: Time) {
        let work = &mut self.works[index];
        let no_defaults = Submission::default();
        let submission = self.accounts[work.account]
            .spec
            .as_ref()
            .map_or(&no_defaults, |project| &project.submission);
        work.declared = self
            .declared
            .of(&work.spec, submission, self.classes.default_name());
        work.class = work
            .declared
            .class
            .as_deref()
            .and_then(|name| self.classes.get(name));
        work.form = self
            .forms
            .of(&work.spec, &work.declared, &mut self.catalogue);
        self.due.works.insert(index);
        self.refresh(index, now);
    }

    pub(crate) fn reform_where(&mut self, now: Time, which: impl Fn(&Work) -> bool) {
        let chosen: Vec<_> = self
            .by_id
            .values()
            .copied()
            .filter(|work| which(&self.works[*work]))
            .collect();
        chosen.into_iter().for_each(|work| self.reform(work, now));
        self.reconsider_everything();
    }

    /// New repelling terms make the labels of the pods that they select matter.
    pub(crate) fn reform_selected(&mut self, terms: &[PodTerm], now: Time) {
        let selected = |work: &Work| {
            let shapes = work.spec.pod_sets.iter().map(|set| &set.shape);
            shapes.into_iter().any(|shape| {
                terms
                    .iter()
                    .any(|term| term.selects(&shape.namespace, &shape.labels))
            })
        };
        if !terms.is_empty() {
            self.reform_where(now, |work| !work.form.has_pod_rules && selected(work));
        }
    }
}

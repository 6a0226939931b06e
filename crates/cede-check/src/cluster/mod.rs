//! The checker's own model of the cluster, with the few indexes that keep a long replay quick.

mod classes;
mod room;
mod sharing;
mod work;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cede_engine::{
    AccountId, BadCard, Booking, CardPart, DisruptionBudget, Event, Fact, MeterV2, OnStop,
    OutsidePod, PriorityClass, Project, Settings, Sharing, Span, Standing, Submission, Tenant,
    Time, WorkloadId, is_gpu,
};

use crate::accounts::Accounts;
use crate::cards::{Host, Outfit};
use crate::reserved::Reserved;
use crate::state::State;
use crate::told::Told;
use crate::tracked::{Likeness, Seniority, Tracked, stop_of};
use crate::{Before, health, idle};

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub settings: Settings,
    pub nodes: BTreeMap<String, Host>,
    /// By node and resource.
    parts: BTreeMap<String, BTreeMap<String, CardPart>>,
    /// Those of the nodes, and the resources that are parts of cards on any.
    pub outfits: BTreeSet<Outfit>,
    pub divided_resources: BTreeSet<String>,
    have_nodes_changed: bool,
    /// By node. Pods that are left on one that is gone still count as the parts that they were.
    gone_outfits: BTreeMap<String, Outfit>,
    /// By node: what telemetry finds, and when its kubelet last refused a GPU pod.
    pub bad_cards: BTreeMap<String, Vec<BadCard>>,
    pub rejected: BTreeMap<String, Time>,
    /// By node: whose new pod its kubelet last rejected, and when.
    last_rejection: BTreeMap<String, (String, Time)>,
    pub silent_since: BTreeMap<String, Time>,
    pub lost_after: Option<Span>,
    move_max_loss: Option<Span>,
    /// The projects that do.
    pub refuse_moves: BTreeSet<String>,
    pub on_stop: BTreeMap<WorkloadId, OnStop>,
    pub lost_when_stopped: BTreeSet<WorkloadId>,
    pub immovable: BTreeSet<WorkloadId>,
    pub thawed: BTreeSet<WorkloadId>,
    pub told: BTreeMap<WorkloadId, Told>,
    pub projects: BTreeMap<String, Project>,
    /// By project.
    sharing: BTreeMap<String, Sharing>,
    tenants: BTreeMap<String, Tenant>,
    /// What those three come to.
    pub accounts: Accounts,
    have_accounts_changed: bool,
    /// Waiters of different submitters are not alike.
    counts_users: bool,
    /// While fair share is on.
    pub half_life: Option<Span>,
    pub meters: BTreeMap<AccountId, MeterV2>,
    pub reservations: BTreeMap<String, Reserved>,
    pub maintenance: BTreeMap<String, cede_engine::Reservation>,
    classes: BTreeMap<String, PriorityClass>,
    pub budgets: BTreeMap<String, DisruptionBudget>,
    pub outside: BTreeMap<String, OutsidePod>,
    /// Never iterated where order shows: the indexes below are sorted.
    pub work: HashMap<WorkloadId, Tracked>,
    /// Who occupies or holds room, by node and by project.
    on_node: BTreeMap<String, BTreeSet<WorkloadId>>,
    in_project: BTreeMap<String, BTreeSet<WorkloadId>>,
    /// The runs, by priority.
    at_priority: BTreeMap<i32, BTreeSet<WorkloadId>>,
    /// Workloads with a hold, a preemption in flight, a request to save or an order to go, and
    /// runs that their owners have suspended.
    in_flux: BTreeSet<WorkloadId>,
    /// By victim: the workloads whose preemptions name it.
    named_by: BTreeMap<WorkloadId, BTreeSet<WorkloadId>>,
    lines: BTreeMap<Likeness, BTreeSet<Seniority>>,
    /// The GPU devices that no pod occupies, on each node that has any.
    pub vacant_gpus: BTreeMap<String, i128>,
    /// The nodes that are gone, are silent or have a bad card, and are in use.
    pub ailing_nodes: BTreeSet<String>,
    /// The nodes for which those two are out of date.
    touched_nodes: BTreeSet<String>,
}

impl Cluster {
    /// A workload's share depends on the cards of its nodes.
    fn recount_work_on(&mut self, node: &str) {
        for id in self.on_node.get(node).cloned().unwrap_or_default() {
            self.update(&id, |_| {});
        }
    }

    pub fn apply(&mut self, now: Time, event: &Event) {
        match event {
            Event::Settings(settings) => self.settings = settings.clone(),
            Event::Node(node) => self.set_node(node.clone()),
            Event::NodeGone(name) => {
                self.remove_node(name);
                self.last_rejection.remove(name);
                self.vacant_gpus.remove(name);
            }
            Event::Health { node, bad } => {
                self.touched_nodes.insert(node.clone());
                self.bad_cards.insert(node.clone(), bad.clone());
            }
            Event::Rejected { node, .. } => drop(self.rejected.insert(node.clone(), now)),
            Event::Project(project) => {
                self.have_accounts_changed = true;
                let old = self.projects.insert(project.name.clone(), project.clone());
                if old.unwrap_or_default().submission != project.submission {
                    self.update_all(
                        |work| work.spec.project == project.name,
                        |work| work.fill_in(&project.submission),
                    );
                }
            }
            Event::ProjectGone(name) => {
                self.projects.remove(name);
                self.sharing.remove(name);
                self.have_accounts_changed = true;
                self.update_all(
                    |work| work.spec.project == *name,
                    |work| work.fill_in(&Submission::default()),
                );
            }
            Event::RestoreMeter(project, meter) => {
                self.meters
                    .insert(AccountId::project(project), (*meter).into());
            }
            Event::Reservation(spec) if spec.maintained_nodes().is_some() => {
                self.reservations.remove(&spec.name);
                self.maintenance.insert(spec.name.clone(), spec.clone());
            }
            Event::Reservation(spec) => {
                self.maintenance.remove(&spec.name);
                self.reservations.entry(spec.name.clone()).or_default().spec = spec.clone();
            }
            Event::RestoreBooking(name, booking) => {
                if let Some(reserved) = self.reservations.get_mut(name) {
                    reserved.booking = booking.clone();
                }
            }
            Event::ReservationGone(name) => {
                self.reservations.remove(name);
                self.maintenance.remove(name);
            }
            Event::Class(class) => drop(self.classes.insert(class.name.clone(), class.clone())),
            Event::ClassGone(name) => drop(self.classes.remove(name)),
            Event::Budget(budget) => drop(self.budgets.insert(budget.name.clone(), budget.clone())),
            Event::BudgetGone(name) => drop(self.budgets.remove(name)),
            Event::Outside(pod) => {
                let old = self.outside.insert(pod.key.clone(), pod.clone());
                self.touched_nodes.extend(
                    old.map(|old| old.node)
                        .into_iter()
                        .chain([pod.node.clone()]),
                );
            }
            Event::OutsideGone(key) => self
                .touched_nodes
                .extend(self.outside.remove(key).map(|old| old.node)),
            Event::Workload(spec) => {
                let mut work = self.remove(&spec.id).unwrap_or_default();
                if work.spec.suspended_by_owner && !spec.suspended_by_owner && work.run().is_none()
                {
                    work.wait_restarted = Some(now);
                }
                if work.has_gated_pods && !work.standing.slots().is_empty() {
                    self.tell(&spec.id).edit(&work.spec, spec);
                }
                work.spec = spec.clone();
                work.declared = spec.declared.clone();
                work.fill_in(
                    self.projects
                        .get(&spec.project)
                        .map_or(&Submission::default(), |p| &p.submission),
                );
                self.insert(work);
            }
            Event::Restore(id, standing) => self.update(id, |work| {
                work.saved.clone_from(&standing.saved.last);
                work.distrusted = standing.saved.distrusted;
                work.standing = standing.clone();
            }),
            Event::Presence(id, presence) => {
                self.update(id, |work| work.presence = presence.clone())
            }
            Event::Activity(sample) => {
                if let Some(work) = self.work.get_mut(&sample.workload) {
                    idle::record(work, now, sample);
                }
            }
            Event::Resume(id) => self.update_all(
                |work| work.id() == id || work.id().whole() == *id,
                |w| w.resumed = true,
            ),
            Event::WorkloadGone(id) | Event::Finished(id, _) => {
                self.remove(id);
                self.told.remove(id);
                self.on_stop.remove(id);
                self.thawed.remove(id);
                self.lost_when_stopped.remove(id);
                self.immovable.remove(id);
            }
            Event::Withdraw { workload, .. } if self.work.contains_key(workload) => {
                self.tell(workload).must_withdraw = true;
            }
            Event::Drain { workload, .. } if self.work.contains_key(workload) => {
                self.tell(workload).is_drained = true;
            }
            // A broken project keeps its last good form.
            Event::ProjectBroken { .. } | Event::Withdraw { .. } | Event::Drain { .. } => {}
        }
    }

    pub fn observe(&mut self, now: Time, fact: &Fact) {
        match fact {
            Fact::Silent { node, since } => {
                self.touched_nodes.insert(node.clone());
                match since {
                    Some(since) => self.silent_since.insert(node.clone(), *since),
                    None => self.silent_since.remove(node),
                };
            }
            Fact::LostAfter(after) => self.lost_after = Some(*after),
            Fact::MoveMaxLoss(most) => self.move_max_loss = Some(*most),
            Fact::RefusesMoves {
                project,
                refuses: true,
            } => _ = self.refuse_moves.insert(project.clone()),
            Fact::RefusesMoves { project, .. } => _ = self.refuse_moves.remove(project),
            Fact::OnStop {
                workload,
                keeps: Some(keeps),
            } => _ = self.on_stop.insert(workload.clone(), *keeps),
            Fact::OnStop { workload, .. } => _ = self.on_stop.remove(workload),
            Fact::LostWhenStopped {
                workload,
                is_lost: true,
            } => _ = self.lost_when_stopped.insert(workload.clone()),
            Fact::LostWhenStopped { workload, .. } => _ = self.lost_when_stopped.remove(workload),
            Fact::Immovable {
                workload,
                is_immovable: true,
            } => _ = self.immovable.insert(workload.clone()),
            Fact::Immovable { workload, .. } => _ = self.immovable.remove(workload),
            Fact::Thawed {
                workload,
                is_thawed: true,
            } => _ = self.thawed.insert(workload.clone()),
            Fact::Thawed { workload, .. } => _ = self.thawed.remove(workload),
            Fact::CannotSave(id) => self.update(id, |work| {
                let run = work.standing.run.as_mut();
                if let Some(request) = run.and_then(|run| run.save.as_mut()) {
                    request.deadline = request.deadline.min(now);
                }
            }),
            Fact::Gated { workload, any } => {
                self.update(workload, |work| work.has_gated_pods = *any);
            }
            Fact::PodRejected {
                node,
                owner,
                at,
                was_running: false,
                ..
            } => {
                let rejection = (owner.clone(), *at);
                if let Some((other, then)) = self.last_rejection.insert(node.clone(), rejection)
                    && other != *owner
                    && *at <= then + self.settings.set_aside
                {
                    self.rejected.insert(node.clone(), now);
                }
            }
            Fact::MustLeave { workload, .. } if self.work.contains_key(workload) => {
                self.tell(workload).is_drained = true;
            }
            Fact::StopRefused(id) => {
                if let Some(work) = self.work.get(id) {
                    self.told.entry(id.clone()).or_default().refuse(work, now);
                }
            }
            // Nobody is blamed for a pod that had been running, and no plan depends on when pods
            // are deleted by force.
            _ => self.observe_sharing(fact),
        }
    }

    pub fn move_max_loss(&self) -> Span {
        self.move_max_loss.unwrap_or(Span::minutes(15))
    }

    fn tell(&mut self, id: &WorkloadId) -> &mut Told {
        self.told.entry(id.clone()).or_default()
    }

    /// What was said of a run that is stopping still holds if the stop is taken back.
    pub fn forget_what_was_told(&mut self) {
        let is_stopping = |work: &Tracked| stop_of(&work.standing).is_some();
        self.told.retain(|id, _| is_stopping(&self.work[id]));
    }

    /// The cluster as the rules read it.
    pub fn at(&mut self, now: Time) -> State<'_> {
        if std::mem::take(&mut self.have_nodes_changed) {
            self.list_outfits();
        }
        if std::mem::take(&mut self.have_accounts_changed) {
            self.list_accounts();
        }
        for name in std::mem::take(&mut self.touched_nodes) {
            if self.on_node.contains_key(&name) && health::ails(self, &name) {
                self.ailing_nodes.insert(name.clone());
            } else {
                self.ailing_nodes.remove(&name);
            }
            let resources = self.nodes.get(&name).map(|node| node.allocatable.keys());
            let gpus = resources.into_iter().flatten().filter(|key| is_gpu(key));
            match gpus.map(|key| self.vacant(&name, key).max(0)).sum() {
                0 => self.vacant_gpus.remove(&name),
                vacant => self.vacant_gpus.insert(name, vacant),
            };
        }
        State::new(self, now)
    }

    pub fn store(
        &mut self,
        now: Time,
        meters: &[(AccountId, MeterV2)],
        bookings: &[(String, Booking)],
    ) {
        self.meters.extend(meters.iter().cloned());
        for (name, booking) in bookings {
            self.apply(now, &Event::RestoreBooking(name.clone(), booking.clone()));
        }
    }

    /// The old standing goes into `before`, unless an older one is there.
    pub fn set_standing(
        &mut self,
        now: Time,
        id: &WorkloadId,
        new: &Standing,
        before: &mut Before,
    ) {
        let is_started =
            |work: &Tracked| work.standing.starts != new.starts && work.presence.pods.is_empty();
        if self.work.get(id).is_some_and(is_started) {
            self.told.remove(id);
        }
        let saves_on_sigterm = matches!(self.on_stop.get(id), Some(OnStop::Saves(_)));
        self.update(id, |work| {
            // Only the driver sees whether a save on SIGTERM came about.
            if saves_on_sigterm && work.run().is_some() && new.run.is_none() {
                work.distrusted = new.saved.distrusted;
            }
            if let (None, Some(stop)) = (stop_of(&work.standing), stop_of(new)) {
                work.wait_restarted = Some(stop.since.min(now));
            }
            if new.run.is_some() && work.run().is_none() && work.presence.pods.is_empty() {
                work.readings.clear();
            }
            work.resumed &= work.standing.parked || !new.parked;
            let old = std::mem::replace(&mut work.standing, new.clone());
            before.entry(id.clone()).or_insert(old);
        });
    }
}

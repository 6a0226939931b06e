//! The engine's public face. Every method only hands on to a module.

use std::collections::{BTreeMap, BTreeSet};

use crate::cycle::State;
use crate::explain::news::Told;
use crate::explain::{
    accounts, capacity, copies, holdings, queue, reasons, rights, stops, warnings, windows,
    workloads,
};
use crate::ledger::{Reads, View};
use crate::model::*;
use crate::rules::{booking, health};
use crate::world::Work;

/// Takes events, and plans from them with the time passed in.
#[derive(Clone, Debug, Default)]
pub struct Engine {
    state: State,
    told: Told,
}

impl Engine {
    pub fn apply(&mut self, now: Time, event: Event) {
        self.state.apply(now, event);
    }

    pub fn observe(&mut self, now: Time, fact: Fact) {
        self.state.observe(now, fact);
    }

    /// A workload's word that it has saved. A refusal changes nothing. Plan afterwards.
    pub fn report_checkpoint(
        &mut self,
        now: Time,
        id: &WorkloadId,
        checkpoint: Checkpoint,
    ) -> Result<(), Refusal> {
        self.state.report_checkpoint(now, id, checkpoint)
    }

    /// A workload's word of the step that it restored, 0 if it started afresh. Plan afterwards.
    pub fn report_restore(&mut self, now: Time, id: &WorkloadId, step: u64) -> Result<(), Refusal> {
        self.state.report_restore(now, id, step)
    }

    /// Decides all that can be decided now. Planning again with no event between changes nothing,
    /// unless the plan [owes searches](Self::owes_searches).
    pub fn plan(&mut self, now: Time) -> Plan {
        self.state.plan(now, false).plan
    }

    /// [`Self::plan`], with the rulings that made it.
    pub fn plan_in_order(&mut self, now: Time) -> OrderedPlan {
        self.state.plan(now, true)
    }

    /// Whether the last plan used up [`Effort::steps_per_plan`], and left searches for victims to
    /// the next, which it asked for at once. Free room has been offered to every waiter
    /// regardless, unless the plan ended for having made tens of thousands of rulings.
    pub fn owes_searches(&self) -> bool {
        self.state.is_unfinished
    }

    pub fn set_effort(&mut self, effort: Effort) {
        self.state.effort = effort;
        self.state.world.moves_are_off = effort.moves_every.is_none();
    }

    /// The runs that the last plan withdrew after they had started, for the history.
    pub fn withdrawn_runs(&self) -> &[WithdrawnRun] {
        &self.state.withdrawn
    }

    /// What the last plan adds to the records of preemptions, beside its [`Plan::timeline`].
    pub fn remarks(&self) -> &[Remark] {
        &self.state.remarks
    }

    /// The meters that the last plan changed, to be stored in place of its [`Plan::meters`] and
    /// handed back with [`Fact::RestoreMeter`].
    pub fn changed_meters(&self) -> &[(AccountId, MeterV2)] {
        &self.state.meters
    }

    /// Waiting workloads whose main reason has changed since this was last called. Call it after a
    /// plan, and again soon while [`Self::owes_reasons`]. Show each as [`Self::last_reason_v2`] has
    /// it.
    pub fn new_reasons(&mut self, now: Time) -> Vec<(WorkloadId, Reason)> {
        let touched = Vec::from_iter(std::mem::take(&mut self.state.touched));
        let reads = Reads::unrecorded();
        let view = self.state.view(&reads, now);
        self.told.update(&self.state, &view, touched)
    }

    /// Whether there were too many crowds for [`Self::new_reasons`] to reach them all.
    pub fn owes_reasons(&self) -> bool {
        self.told.owes_reasons(&self.state)
    }

    /// Its main reason as [`Self::new_reasons`] last gave it, which costs nothing to look up.
    pub fn last_reason_v2(&self, id: &WorkloadId) -> Option<&ReasonV2> {
        let waiter = self.work(id).filter(|work| work.run().is_none())?;
        self.told.by_work.get(waiter.key).map(|reason| &**reason)
    }

    /// How many waiters of each project have each [`Reason::name`] as their last reason.
    pub fn waiters_by_reason(&self) -> BTreeMap<(&str, &'static str), usize> {
        self.told.counts(&self.state.world)
    }

    /// Its main reason, while it waits. Working that out can take a look at every node.
    pub fn reason_v2(&self, id: &WorkloadId, now: Time) -> Option<ReasonV2> {
        self.read(now, |view| {
            reasons::of(&self.state, view, self.work(id)?, 1).pop()
        })
    }

    /// Why a waiter can never start as it and its project are now, if it cannot.
    pub fn lasting_reason(&self, id: &WorkloadId, now: Time) -> Option<ReasonV2> {
        self.read(now, |view| reasons::lasting(view, self.work(id)?))
    }

    /// Whether it is parked or suspended, and stays so until somebody resumes it.
    pub fn needs_resuming(&self, id: &WorkloadId) -> Option<bool> {
        self.work(id).map(Work::needs_resuming)
    }

    /// What is stopping it, or has stopped it if it has no room since, and how it comes back.
    pub fn stop_to(&self, audience: Audience, id: &WorkloadId, now: Time) -> Option<String> {
        self.read(now, |view| stops::present(view, self.work(id)?, audience))
    }

    /// For the id of a service, that of its first waiting replica, or else of its first.
    pub fn explain_v2(&self, id: &WorkloadId, now: Time) -> Option<ExplanationV2> {
        self.explain_to(Audience::Administrators, id, now)
    }

    pub fn explain_to(
        &self,
        audience: Audience,
        id: &WorkloadId,
        now: Time,
    ) -> Option<ExplanationV2> {
        self.read(now, |view| {
            reasons::explanation(&self.state, view, id, audience)
        })
    }

    /// The reason with only the names that the audience may know.
    pub fn reason_to(&self, audience: Audience, reason: &ReasonV2, now: Time) -> ReasonV2 {
        self.read(now, |view| reasons::shown_to(view, reason, audience))
    }

    /// When a waiter reaches its max wait, if it could then stop `other` were that running. It is
    /// for a driver whose stopped workloads keep something, as frozen ones keep host memory.
    pub fn could_stop_at(
        &self,
        waiter: &WorkloadId,
        other: &WorkloadId,
        now: Time,
    ) -> Option<Time> {
        self.read(now, |view| {
            rights::could_stop_at(view, self.work(waiter)?, self.work(other)?)
        })
    }

    pub fn has_node(&self, name: &str) -> bool {
        let nodes = &self.state.world.nodes;
        nodes.find(name).is_some_and(|node| nodes[node].exists)
    }

    /// From when a silent node's pods may be deleted by force. Only a [`Fact`] changes it.
    pub fn given_up_at(&self, node: &str) -> Option<Time> {
        let world = &self.state.world;
        health::given_up_at(&world.nodes[world.nodes.find(node)?], world.force_after)
    }

    pub fn settings(&self) -> &Settings {
        &self.state.world.settings
    }

    pub fn project(&self, name: &str) -> Option<&Project> {
        let accounts = &self.state.world.accounts;
        accounts[accounts.find(AccountKind::Project, name)?]
            .project
            .as_ref()
    }

    /// The rest of a project's terms, as they were last given.
    pub fn sharing(&self, project: &str) -> Option<&Sharing> {
        let accounts = &self.state.world.accounts;
        let account = &accounts[accounts.find(AccountKind::Project, project)?];
        Some(account.stated()?.sharing)
    }

    /// The tenants as they were last given, by name.
    pub fn tenants(&self) -> impl Iterator<Item = &Tenant> {
        let accounts = &self.state.world.accounts;
        let keys = accounts.of_kind(AccountKind::Tenant);
        keys.filter_map(|key| accounts[key].tenant.as_deref())
    }

    /// The tenants above an account, the nearest first.
    pub fn tenants_above(&self, account: &AccountId) -> Vec<String> {
        self.read(Time::default(), |view| {
            let key = view.find_account(account.kind, &account.name);
            key.map_or(Vec::new(), |key| accounts::tenants_above(view, key))
        })
    }

    /// What each of a project's runs holds. It changes only with the project's terms, a node's
    /// cards, or the standing or the pods of one of its workloads.
    pub fn holdings(&self, project: &str, now: Time) -> Vec<Holding> {
        self.read(now, |view| {
            let key = view.find_account(AccountKind::Project, project);
            key.map_or(Vec::new(), |key| holdings::of_project(view, key))
        })
    }

    /// Of each reservation whose window is open. It looks only at their nodes.
    pub fn unused_room(&self, now: Time) -> Vec<UnusedRoom> {
        self.read(now, holdings::unused_room)
    }

    pub fn workload(&self, id: &WorkloadId) -> Option<&Workload> {
        self.work(id).map(|work| &work.spec)
    }

    pub fn standing(&self, id: &WorkloadId) -> Option<&Standing> {
        self.work(id).map(|work| &*work.standing)
    }

    /// The workload with this id, or the replicas of the service with it.
    pub fn members(&self, id: &WorkloadId) -> Vec<WorkloadId> {
        let world = &self.state.world;
        let id_of = |key| world.works[key].id().clone();
        world.members(id).into_iter().map(id_of).collect()
    }

    /// How many pods of each set a workload starts with, and the GPU models that it accepts, by its
    /// own word or its project's defaults.
    pub fn needs_to_start(&self, id: &WorkloadId) -> Option<(Vec<u32>, &[String])> {
        let form = &self.work(id)?.form;
        let pods = form.sets.iter().map(|set| set.fewest).collect();
        Some((pods, &form.models))
    }

    /// The first `count` of the workloads that wait and could start, in the order in which they
    /// are served.
    pub fn line(&self, count: usize, now: Time) -> Vec<WorkloadId> {
        self.read(now, |view| queue::first(&self.state, view, count))
    }

    /// The first `most` of each project's waiters that lack nothing but room, in the order in which
    /// they are served. A project's are counted together against its limits, so that all of them
    /// could run at once.
    pub fn waiting_for_room(&self, most: usize, now: Time) -> Vec<WorkloadId> {
        self.read(now, |view| queue::waiting_for_room(&self.state, view, most))
    }

    /// How many more workloads like this one would find free room now, up to `most`. It is never
    /// too many, and may be only half of them. Nothing is kept for them.
    pub fn room_for_copies(&self, id: &WorkloadId, most: u32, now: Time) -> u32 {
        let of_work = |work| self.read(now, |view| copies::with_free_room(view, work, most));
        self.work(id).map_or(0, of_work)
    }

    pub fn view_v2(&self, id: &WorkloadId, now: Time) -> Option<WorkloadViewV2> {
        self.read(now, |view| {
            Some(workloads::view_of(view, view.find_work(id)?))
        })
    }

    /// What to filter [`Self::views_v2`] by, which is far quicker to list.
    pub fn listings(&self) -> impl Iterator<Item = Listing<'_>> {
        self.state.world.managed().map(workloads::listing)
    }

    pub fn listing(&self, id: &WorkloadId) -> Option<Listing<'_>> {
        self.work(id).map(workloads::listing)
    }

    /// Every workload, by id.
    pub fn views_v2(&self, now: Time) -> Vec<WorkloadViewV2> {
        self.read(now, |view| {
            let works = self.state.world.managed();
            works.map(|work| workloads::view_of(view, work)).collect()
        })
    }

    /// The spells that go on. Those that have ended were in [`Plan::notices`].
    pub fn idle_spells(&self, now: Time) -> Vec<IdleSpell> {
        self.read(now, workloads::idle_spells)
    }

    /// From the highest down.
    pub fn classes(&self) -> Vec<ClassView> {
        self.read(Time::default(), |view| {
            workloads::classes(&self.state.world, view)
        })
    }

    /// The projects or the tenants, by name.
    pub fn accounts(&self, kind: AccountKind, now: Time) -> Vec<AccountView> {
        self.read(now, |view| accounts::views(view, kind))
    }

    /// The name of each project, which is far quicker to list than [`Self::accounts`].
    pub fn project_names(&self) -> impl Iterator<Item = &str> {
        let accounts = &self.state.world.accounts;
        let all = accounts
            .of_kind(AccountKind::Project)
            .map(|key| &accounts[key]);
        all.filter(|one| one.is_known()).map(|one| &*one.name)
    }

    /// What an administrator should know about the cluster as a whole.
    pub fn warnings(&self, now: Time) -> Vec<String> {
        self.warnings_to(Audience::Administrators, now)
    }

    pub fn warnings_to(&self, audience: Audience, now: Time) -> Vec<String> {
        self.read(now, |view| {
            warnings::of_cluster(&self.state.world, view, audience)
        })
    }

    pub fn capacity_v2(&self, now: Time, gpus_per_pod: u64) -> CapacityV2 {
        self.read(now, |view| capacity::of(view, gpus_per_pod))
    }

    /// A part of [`CapacityV2::nodes`], for pods of one GPU. The rest is not worked out.
    pub fn nodes(&self, now: Time, skip: usize, count: usize) -> Vec<NodeViewV2> {
        self.read(now, |view| capacity::nodes(view, skip, count))
    }

    /// The nodes that have a [`NodeView::set_aside`], found without a look at the others.
    pub fn set_aside_nodes(&self, now: Time) -> BTreeSet<String> {
        self.read(now, capacity::set_aside_nodes)
    }

    /// The GPUs installed in nodes that are closed, for every closure. A node counts only under the
    /// first of its own.
    pub fn closed_gpus_v2(&self, now: Time) -> BTreeMap<Closure, Gpus> {
        self.read(now, capacity::closed_gpus)
    }

    /// Those of GPUs, the earliest made first, and then booked maintenance by name.
    pub fn reservations(&self, now: Time) -> Vec<ReservationView> {
        self.reservations_to(Audience::Administrators, now)
    }

    /// Only those of the audience's projects, and maintenance.
    pub fn reservations_to(&self, audience: Audience, now: Time) -> Vec<ReservationView> {
        self.read(now, |view| windows::views(view, audience))
    }

    /// Whether a new or edited reservation would be accepted. Maintenance always is, and others
    /// make way for it.
    pub fn check_reservation(&self, now: Time, reservation: &Reservation) -> Result<(), Conflict> {
        self.read(now, |view| booking::check(view, reservation))
    }

    fn work(&self, id: &WorkloadId) -> Option<&Work> {
        self.state.work(id)
    }

    fn read<T>(&self, now: Time, read: impl FnOnce(&View) -> T) -> T {
        read(&self.state.view(&Reads::unrecorded(), now))
    }
}

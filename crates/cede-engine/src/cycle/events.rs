//! Takes what drivers observe, and what workloads report, into the world.

use std::sync::Arc;

use super::draft::Draft;
use super::{State, stops};
use crate::ledger::Reads;
use crate::model::*;
use crate::rules::{checkpoints, health, idle};
use crate::world::{Amount, Withdrawal, Work, WorkKey};

impl State {
    pub fn apply(&mut self, now: Time, event: Event) {
        let world = &mut self.world;
        match event {
            Event::Settings(settings) => world.set_settings(settings),
            Event::Node(spec) => world.edit_node(&spec.name.clone(), |node| {
                (node.spec, node.exists) = (Arc::new(spec), true)
            }),
            Event::NodeGone(name) => {
                let spec = Arc::new(Node {
                    name: name.clone(),
                    ..Node::default()
                });
                world.edit_node(&name, |node| {
                    (node.spec, node.exists, node.last_rejection) = (spec, false, None)
                });
            }
            Event::Health { node, bad } => world.edit_node(&node, |node| node.sensed = bad),
            Event::Rejected { node, why } => {
                let until = now + world.settings.set_aside;
                world.edit_node(&node, |node| node.rejected = Some((until, why)));
            }
            Event::Project(project) => world.set_project(&project.name.clone(), Some(project)),
            Event::ProjectGone(name) => world.set_project(&name, None),
            Event::ProjectBroken { name, fault } => {
                world.set_fault(AccountKind::Project, &name, fault)
            }
            Event::RestoreMeter(project, meter) => {
                let account = world.project_key(&project);
                world.set_meter(account, meter.into());
            }
            Event::Reservation(spec) => world.set_reservation(&spec.name.clone(), Some(spec)),
            Event::RestoreBooking(name, booking) => _ = world.set_booking(&name, Ok(booking)),
            Event::ReservationGone(name) => world.set_reservation(&name, None),
            Event::Class(class) => world.set_class(&class.name.clone(), Some(class)),
            Event::ClassGone(name) => world.set_class(&name, None),
            Event::Budget(budget) => world.set_budget(&budget.name.clone(), Some(budget)),
            Event::BudgetGone(name) => world.set_budget(&name, None),
            Event::Outside(pod) => world.set_outside(&pod.key.clone(), Some(pod)),
            Event::OutsideGone(key) => world.set_outside(&key, None),
            Event::Workload(spec) => self.set_workload(spec, now),
            Event::Restore(id, standing) => _ = self.restore(&id, standing, now),
            Event::Presence(id, presence) => {
                if let Some(work) = world.by_id.get(&id) {
                    world.set_presence(*work, presence);
                }
            }
            Event::Withdraw {
                workload,
                node,
                why,
            } => self.withdraw(&workload, node, why, false),
            Event::Drain { workload, node } => {
                let why = WithdrawalCause::Drain { node: node.clone() }.to_string();
                self.withdraw(&workload, Some(node), why, true);
            }
            Event::Activity(sample) => _ = self.take_sample(&sample, now),
            Event::Resume(id) => self.unpark(&id, now),
            Event::Finished(id, at) => _ = self.remove_workload(&id, at.min(now), now),
            Event::WorkloadGone(id) => _ = self.remove_workload(&id, now, now),
        }
        self.post_changes(now);
    }

    pub fn observe(&mut self, now: Time, fact: Fact) {
        match fact {
            Fact::Silent { node, since } => self
                .world
                .edit_node(&node, |node| node.silent_since = since),
            Fact::LostAfter(after) => self.world.set_lost_after(after),
            Fact::ForceAfter(after) => self.world.force_after = after,
            Fact::PodRejected {
                node,
                owner,
                at,
                was_running,
                why,
            } => {
                // No task reads the last rejection, so it wakes nothing.
                let world = &mut self.world;
                let key = world.node_key(&node);
                let last = world.nodes[key].last_rejection.take();
                let (last, is_blamed) =
                    health::blame(&world.settings, last, (owner, at), was_running);
                world.nodes[key].last_rejection = last;
                if is_blamed {
                    self.apply(now, Event::Rejected { node, why });
                }
            }
            Fact::StopRefused(id) => self.take_back_stop(&id, now),
            Fact::MustLeave { workload, why } => self.withdraw(&workload, None, why, true),
            Fact::CannotSave(id) => self.cut_save_short(&id, now),
            Fact::OnStop { workload, keeps } => {
                self.world.edit_ways(workload, |ways| ways.on_stop = keeps)
            }
            Fact::LostWhenStopped { workload, is_lost } => self
                .world
                .edit_ways(workload, |ways| ways.is_lost_when_stopped = is_lost),
            Fact::Thawed {
                workload,
                is_thawed,
            } => self
                .world
                .edit_ways(workload, |ways| ways.is_thawed = is_thawed),
            Fact::Deferred { workload, by } => {
                let by = by.map(Box::new);
                self.world
                    .edit_ways(workload, |ways| ways.deferral.clone_from(&by))
            }
            Fact::Immovable {
                workload,
                is_immovable,
            } => self
                .world
                .edit_ways(workload, |ways| ways.is_immovable = is_immovable),
            Fact::Suspended { workload, by } => {
                let by = by.map(Box::new);
                self.world
                    .edit_ways(workload, |ways| ways.suspension.clone_from(&by))
            }
            Fact::Stopped { workload, fate } => {
                if let Some(work) = self.work(&workload)
                    && work.stop().is_some()
                    && !work.fates.contains(&fate)
                {
                    self.world.edit_work(work.key).fates.push(fate);
                }
            }
            Fact::MoveMaxLoss(most) => self.world.set_move_max_loss(most),
            Fact::RefusesMoves { project, refuses } => {
                self.world.set_refuses_moves(&project, refuses)
            }
            Fact::Sharing { project, terms } => self.world.set_sharing(&project, terms),
            Fact::Tenant(tenant) => self.world.set_tenant(&tenant.name.clone(), Some(tenant)),
            Fact::TenantBroken { name, fault } => {
                self.world.set_fault(AccountKind::Tenant, &name, fault)
            }
            Fact::TenantGone(name) => self.world.set_tenant(&name, None),
            Fact::RestoreMeter(account, meter) => {
                let key = self.world.account_key(account.kind, &account.name);
                self.world.set_meter(key, meter);
            }
            Fact::OneMachine => self.world.is_one_machine = true,
            Fact::FairShare(half_life) => self.world.set_half_life(half_life),
            Fact::CardParts { node, parts } => {
                self.world.edit_node(&node, |node| node.parts = parts)
            }
            Fact::Gated { workload, any } => {
                // Only an edit of the workload reads this, so it wakes nothing.
                if let Some(work) = self.world.by_id.get(&workload) {
                    self.world.works[*work].has_gated_pods = any;
                }
            }
        }
        self.post_changes(now);
    }

    pub fn work(&self, id: &WorkloadId) -> Option<&Work> {
        self.world.by_id.get(id).map(|key| &self.world.works[*key])
    }

    fn set_workload(&mut self, spec: Workload, now: Time) {
        if self
            .work(&spec.id)
            .is_some_and(|work| health::outgrows(work, &spec))
        {
            let why = "its pods ask for more than it was admitted with";
            self.withdraw(&spec.id, None, why.into(), false);
        }
        let known = self
            .work(&spec.id)
            .filter(|known| known.spec.suspended_by_owner && !spec.suspended_by_owner);
        let resumed = known.map(|work| work.key);
        self.world.set_workload(spec);
        if let Some(work) = resumed {
            self.restart_wait(work, now);
        }
    }

    fn restore(&mut self, id: &WorkloadId, standing: Standing, now: Time) -> Option<()> {
        let (key, admitted) = (
            self.work(id)?.key,
            standing.run.as_ref().map(|run| run.admitted),
        );
        self.world.set_standing(key, Arc::new(standing));
        self.post_changes(now);
        // A crash may have come between storing its start and storing its accounts' meters.
        self.meter_run(key, admitted?, 1)
    }

    /// Tells its accounts' meters that a run took its GPUs at some time, or with -1 gave them up.
    fn meter_run(&mut self, key: WorkKey, at: Time, sign: i128) -> Option<()> {
        let reads = Reads::unrecorded();
        let run = self
            .view(&reads, at)
            .posting(key)
            .filter(|one| one.stay.runs())?;
        self.world
            .add_unmetered(run.account, at, sign * run.share.gpus());
        Some(())
    }

    fn remove_workload(&mut self, id: &WorkloadId, ended: Time, now: Time) -> Option<()> {
        let work = self.work(id)?;
        let (key, service) = (work.key, work.service().map(|service| service.id.clone()));
        let mut records = stops::close_records(&self.view(&Reads::unrecorded(), now), work);
        (records.standings, records.findings) = Default::default();
        self.meter_run(key, ended, -1);
        self.world.remove_workload(key);
        self.commit(records);
        let service = service.filter(|service| !self.world.services.contains_key(service))?;
        self.ledger.close_service(&service);
        Some(())
    }

    /// A drain does not replace word that the run cannot go on at all.
    fn withdraw(&mut self, id: &WorkloadId, node: Option<String>, why: String, may_save: bool) {
        if let Some(work) = self.work(id)
            && !(may_save && work.withdrawal.is_some())
        {
            let (key, nodes) = (work.key, node.map(|node| vec![node]));
            self.world.edit_work(key).withdrawal = Some(Box::new(Withdrawal {
                nodes,
                why,
                may_save,
            }));
        }
    }

    fn take_back_stop(&mut self, id: &WorkloadId, now: Time) {
        let reads = Reads::unrecorded();
        let view = &self.view(&reads, now);
        let Some(work) = self
            .work(id)
            .filter(|work| health::gives_up_stop(view, work))
        else {
            return;
        };
        let mut draft = Draft::edit_run(view, RulingKind::Observe, work, |run| run.stop = None);
        draft.standing(work).interruptions = work.standing.interruptions.saturating_sub(1);
        self.commit(draft);
    }

    fn cut_save_short(&mut self, id: &WorkloadId, now: Time) {
        let reads = Reads::unrecorded();
        let view = &self.view(&reads, now);
        let is_asked = |work: &&Work| work.run().is_some_and(|run| run.save.is_some());
        let Some(work) = self.work(id).filter(is_asked) else {
            return;
        };
        self.commit(Draft::edit_run(view, RulingKind::Observe, work, |run| {
            if let Some(request) = &mut run.save {
                request.deadline = request.deadline.min(now);
            }
        }));
    }

    fn take_sample(&mut self, sample: &Activity, now: Time) -> Option<()> {
        let (reads, work) = (Reads::unrecorded(), self.work(&sample.workload)?);
        let (view, key, node) = (
            self.view(&reads, now),
            work.key,
            self.world.nodes.find(&sample.node)?,
        );
        let run = view.posting(key).filter(|one| one.stay.runs())?;
        let held: Amount = run
            .seats
            .iter()
            .filter(|seat| seat.node == node)
            .map(|seat| run.devices(seat))
            .sum();
        if held == 0 {
            return None;
        }
        // A Deployment's parked replicas return when those that it kept get busy.
        let is_busy =
            idle::rule_of_project(&view, work).is_some_and(|rule| sample.busiest >= rule.threshold);
        let wakes = work
            .service()
            .filter(|service| service.scalable && is_busy)
            .map(|one| one.id.clone());
        self.world.add_sample(
            key,
            node,
            (held <= sample.cards.into()).then_some(sample),
            now,
        );
        self.unpark(&wakes?, now);
        Some(())
    }

    fn unpark(&mut self, id: &WorkloadId, now: Time) {
        let replicas = self.world.services.get(id).into_iter().flatten();
        let members = self
            .world
            .by_id
            .get(id)
            .into_iter()
            .chain(replicas)
            .copied();
        for work in Vec::from_iter(members.filter(|work| self.world.works[*work].standing.parked)) {
            self.restart_wait(work, now);
        }
    }

    /// Its owner has resumed it.
    fn restart_wait(&mut self, key: WorkKey, now: Time) {
        let (reads, work) = (Reads::unrecorded(), &self.world.works[key]);
        self.commit(Draft::edit(
            &self.view(&reads, now),
            RulingKind::Observe,
            work,
            |standing| {
                standing.waiting_since = standing.run.is_none().then_some(now);
                (standing.parked, standing.blocked_since) = (false, None);
            },
        ));
    }

    fn running(&self, id: &WorkloadId) -> Result<(&Work, &Run), Refusal> {
        let run = self.work(id).and_then(|work| Some((work, work.run()?)));
        run.ok_or_else(|| Refusal::NotRunning(id.clone()))
    }

    pub fn report_checkpoint(
        &mut self,
        now: Time,
        id: &WorkloadId,
        report: Checkpoint,
    ) -> Result<(), Refusal> {
        let (reads, (work, run)) = (Reads::unrecorded(), self.running(id)?);
        let view = &self.view(&reads, now);
        let saved = checkpoints::accept(view, work, run, report)?;
        self.commit(Draft::edit(view, RulingKind::Observe, work, |standing| {
            standing.saved = saved
        }));
        Ok(())
    }

    pub fn report_restore(&mut self, now: Time, id: &WorkloadId, step: u64) -> Result<(), Refusal> {
        let (reads, (work, run)) = (Reads::unrecorded(), self.running(id)?);
        if run.restored {
            return Err(Refusal::AlreadyRestored);
        }
        let (view, expected) = (
            &self.view(&reads, now),
            work.standing.saved.last.as_ref().map(|last| last.step),
        );
        let behind = expected.map_or(0, |expected| expected.saturating_sub(step));
        let mut draft = Draft::edit_run(view, RulingKind::Observe, work, |run| run.restored = true);
        draft.standing(work).saved.distrusted = behind > 0;
        if let Some(stop) = &work.standing.last_stop {
            let took = (now - run.started.unwrap_or(run.admitted)).max(Span::ZERO);
            draft.standing(work).saved.restore_time = Some(took);
            // Its steps are taken to have been equally long.
            let lost = i128::from(stop.progress.0) * i128::from(behind)
                / i128::from(expected.unwrap_or(0).max(1));
            let weight = view
                .posting(work.key)
                .map_or(Gpus::ZERO, |posting| posting.weight);
            let (victim, [restore_cost, lost]) = (
                id.clone(),
                [took, Span(lost as i64)].map(|span| weight.during(span)),
            );
            draft.record_for(
                &stop.why,
                Step::VictimRestored {
                    victim,
                    step,
                    expected,
                    restore_cost,
                    lost,
                },
            );
        }
        self.commit(draft);
        Ok(())
    }
}

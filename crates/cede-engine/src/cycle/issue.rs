//! Turns a plan's rulings into what drivers store and do.

use std::collections::{BTreeMap, BTreeSet};

use super::Task;
use crate::model::*;
use crate::world::{WorkKey, World};

/// The next plan, as far as it is known.
#[derive(Clone, Debug, Default)]
pub struct Outbox {
    pub plan: Plan,
    pub meters: BTreeMap<AccountId, MeterV2>,
    /// Each with whether its driver knows it to be saving.
    pub changed: BTreeMap<WorkKey, bool>,
    /// `None` unless they are asked for.
    pub rulings: Option<Vec<Ruling>>,
    /// How many rulings there have been about each workload, or else by each task.
    pub rulings_about: BTreeMap<Result<WorkKey, Task>, usize>,
    /// Spent on serving crowds.
    pub steps: u64,
}

impl Outbox {
    /// What events have changed since the last plan is this plan's first ruling.
    pub fn begin(&mut self, world: &World, in_order: bool) {
        if in_order {
            let mut observed = Ruling::empty(RulingKind::Observe);
            let works = self.changed.keys().filter_map(|key| world.works.get(*key));
            observed.standings = works
                .map(|work| (work.id().clone(), Standing::clone(&work.standing)))
                .collect();
            observed.timeline.clone_from(&self.plan.timeline);
            self.rulings = Some(Vec::new());
            self.list(observed);
        }
    }

    pub fn add(&mut self, ruling: Ruling, actions: Vec<Action>, notices: Vec<Notice>) {
        let plan = &mut self.plan;
        plan.actions.extend(actions);
        plan.notices.extend(notices);
        plan.timeline.extend_from_slice(&ruling.timeline);
        self.meters.extend(ruling.meters.iter().cloned());
        plan.bookings.extend_from_slice(&ruling.bookings);
        self.list(ruling);
    }

    /// Leaves out a ruling that changes nothing that is stored.
    fn list(&mut self, ruling: Ruling) {
        if let Some(rulings) = &mut self.rulings
            && ruling != Ruling::empty(ruling.kind)
        {
            rulings.push(ruling);
        }
    }

    pub fn issue(mut self, world: &World, next: Option<Time>) -> OrderedPlan {
        let mut changed =
            Vec::from_iter(self.changed.keys().filter_map(|key| world.works.get(*key)));
        changed.sort_by_key(|work| {
            let Standing {
                run,
                hold,
                preemption,
                ..
            } = &*work.standing;
            // A run that is to move must be stored as such before it is stored as a victim.
            let moves = run.is_some() && hold.is_some();
            (
                run.is_some() || hold.is_some(),
                !moves,
                preemption.is_none(),
            )
        });
        let mut plan = std::mem::take(&mut self.plan);
        (plan.changed, plan.next) = (
            changed.into_iter().map(|work| work.id().clone()).collect(),
            next,
        );
        let mut last_bookings = BTreeMap::new();
        last_bookings.extend(plan.bookings);
        plan.bookings = last_bookings.into_iter().collect();
        let of_projects = self
            .meters
            .iter()
            .filter(|(id, _)| id.kind == AccountKind::Project);
        plan.meters =
            Vec::from_iter(of_projects.map(|(id, meter)| (id.name.clone(), (*meter).into())));

        let mut asked = BTreeSet::new();
        plan.actions.retain(|action| {
            let work = &world.works[world.by_id[action.workload()]];
            let request = work.run().and_then(|run| run.save.as_ref());
            match action {
                Action::Start { .. } | Action::Stop { .. } => true,
                Action::Grow { .. } => !work.standing.slots().is_empty(),
                Action::AskToSave { deadline, .. } => {
                    request.is_some_and(|one| one.deadline == *deadline) && asked.insert(work.key)
                }
                Action::Spare { .. } => self.changed.insert(work.key, false) == Some(true),
            }
        });
        let unheard = unheard_preemptions(&plan.timeline);
        plan.timeline
            .retain(|entry| !unheard.contains(&entry.preemption));
        OrderedPlan {
            plan,
            rulings: self.rulings.unwrap_or_default(),
        }
    }
}

/// Those that were decided and ended within the plan, with no victim stopped.
fn unheard_preemptions(timeline: &[Entry]) -> BTreeSet<PreemptionId> {
    let (mut untouched, mut unheard) = (BTreeSet::new(), BTreeSet::new());
    for Entry {
        preemption, step, ..
    } in timeline
    {
        match step {
            Step::Decided(_) => _ = untouched.insert(preemption),
            Step::Stopping { .. } => _ = untouched.remove(preemption),
            Step::Ended { .. } if untouched.contains(preemption) => {
                _ = unheard.insert(preemption.clone())
            }
            _ => {}
        }
    }
    unheard
}

//! What keeps running work from being a victim.

use smallvec::SmallVec;

use super::cost;
use crate::ledger::{Posting, View};
use crate::model::{Protection, Shield, Span};
use crate::world::Work;

/// Whether its project has any protection.
pub fn has_any(view: &View, work: &Work) -> bool {
    view.project(work)
        .is_some_and(|one| one.protection != Protection::default())
}

/// The protections that depend on the run alone.
pub fn shields(view: &View, work: &Work) -> SmallVec<[Shield; 1]> {
    let mut shields = SmallVec::new();
    let (Some(run), Some(project)) = (work.run(), view.project(work)) else {
        return shields;
    };
    if work.standing.interruptions == 0 && !has_any(view, work) {
        return shields;
    }
    let (protection, settings) = (&project.protection, view.settings);
    let (clock, interruptions) = (cost::clock(view, work), work.standing.interruptions);

    let mut least = protection.min_runtime;
    if interruptions > 0 {
        let earned = clock.restore + settings.min_runtime_step * interruptions;
        least = least.max(earned.min(settings.min_runtime_cap));
    }
    let until = run.started.unwrap_or(run.admitted) + least;
    if least > Span::ZERO && !view.reached(until) {
        shields.push(Shield::MinRuntime { until });
    }
    if let Some((age, since)) = protection.max_checkpoint_age.zip(clock.unsaved_since)
        && cost::unasked_save_time(view, work).is_none()
        && view.reached(since + age + Span(1))
    {
        shields.push(Shield::MaxCheckpointAge { age });
    }
    shields.extend(lasting_shields(view, work));
    shields.sort_unstable();
    shields
}

/// Those that neither time nor a save ends.
pub fn lasting_shields(view: &View, work: &Work) -> impl Iterator<Item = Shield> + use<> {
    let protection = view.project(work).map(|project| &project.protection);
    let most = protection.and_then(|one| one.max_interruptions);
    let reached = most.filter(|most| work.standing.interruptions >= *most);
    let mut classes = protection
        .into_iter()
        .flat_map(|one| &one.protected_classes);
    let class = classes.find(|class| *class == work.class_name()).cloned();
    let by_count = reached.map(|reached| Shield::MaxInterruptions { reached });
    by_count
        .into_iter()
        .chain(class.map(|class| Shield::ProtectedClass { class }))
}

const fn is_about_age(shield: &Shield) -> bool {
    matches!(shield, Shield::MaxCheckpointAge { .. })
}

/// Whether it has more unsaved work than `maxCheckpointAge` allows a stop to lose.
pub fn must_save_first(view: &View, work: &Work) -> bool {
    shields(view, work).iter().any(is_about_age)
}

/// The shields that a stop goes against. Asking the run to save meets `maxCheckpointAge`.
pub fn breached_by_stop(view: &View, work: &Work) -> SmallVec<[Shield; 1]> {
    let mut shields = shields(view, work);
    if cost::save_allowance(view, work).is_some() {
        shields.retain(|shield| !is_about_age(shield));
    }
    shields
}

/// A number of pods or replicas that must stay.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Minimum {
    /// Tells one service or budget from another.
    pub of: String,
    /// `None` for the last ready replica of a service, which only opens last.
    pub shield: Option<Shield>,
    /// How many may go.
    pub spare: i64,
}

/// The protections that a run shares with others, each with how many its going takes from that.
pub fn minimums(view: &View, run: &Posting) -> Vec<(Minimum, u32)> {
    let mut minimums = Vec::new();
    let mut add = |of: &str, shield, spare, takes| {
        let of = of.to_owned();
        minimums.push((Minimum { of, shield, spare }, takes));
    };
    if let Some(service) = &run.service
        && run.listed.ready
    {
        let ready = i64::from(view.replicas(service).ready);
        add(service.as_str(), None, ready - 1, 1);
        if let Some(minimum @ 1..) = view.work(run.work).run().and_then(|run| run.min_members) {
            let shield = Shield::MinMembers { minimum };
            let spare = ready - i64::from(minimum);
            add(service.as_str(), Some(shield), spare, 1);
        }
    }
    for (name, pods) in &run.listed.covered {
        if let Some((budget, staying)) = view.disruption_budget(name) {
            let healthy = i64::from(budget.healthy_outside) + i64::from(staying);
            let shield = Shield::DisruptionBudget { name: name.clone() };
            let spare = healthy - i64::from(budget.must_stay);
            add(name, Some(shield), spare, *pods);
        }
    }
    minimums
}

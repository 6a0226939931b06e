//! Holds are given for cause, and kept while they stand.

use cede_engine::{HoldKind, Ruling, Standing};

use super::{moves, starts};
use crate::placement::{Room, When};
use crate::pod_rules;
use crate::state::State;
use crate::tracked::Tracked;
use crate::violation::{Findings, Rule};
use crate::waiter::{Waiter, keeps_room};

/// A hold against starvation.
pub fn hold(state: &State, work: &Tracked, new: &Standing, ruling: &Ruling, found: &mut Findings) {
    let Some(hold) = &new.hold else { return };
    starts::may_be_given(state, work, &hold.slots, found);
    let asking = Waiter::asking(state, work, &hold.slots);
    let mut ways = Waiter::given(state, work, &hold.slots);
    ways.extend(state.cluster.cards_matter_to(work).then_some(asking));
    found.unless_any_passes(ways, |waiter, found| {
        starts::is_inside_if_it_must_be(&waiter, found);
        let limit = waiter.past_limit(state, |other| keeps_room(state.stay(other)));
        starts::report_limit(work, limit, found);
    });
    let (waited, after) = (state.waited(work), state.cluster.settings.hold_after);
    if after.is_none_or(|after| waited < after) {
        let fault = format!("holds nodes after a wait of {waited}");
        found.add(Rule::Starvation, work.id(), fault);
    }
    let Some(holder) = state.starving() else {
        return;
    };
    let is_replaced = ruling.standings.iter().any(|(id, _)| id == holder.id());
    let old = holder.hold(HoldKind::Starving);
    if !is_replaced || old.is_some_and(|old| state.now < old.deadline) {
        let fault = format!("holds nodes while the hold of {} stands", holder.id());
        found.add(Rule::Starvation, work.id(), fault);
    }
}

/// Until its deadline, room that is being freed is given up only if the holder cannot have it.
pub fn release(state: &State, work: &Tracked, found: &mut Findings) {
    let Some(hold) = work.hold(HoldKind::Freeing) else {
        return;
    };
    let waiter = Waiter::holding(state, work).settled();
    let is_as_asked = work.spec.pod_sets.iter().enumerate().all(|(index, set)| {
        let of_set = hold.slots.iter().filter(|slot| slot.set == index);
        of_set.map(|slot| u64::from(slot.pods)).sum::<u64>() == u64::from(work.fewest(set))
    });
    let limit = waiter.past_limit(state, |other| keeps_room(state.stay(other)));
    if state.now < hold.deadline
        && is_as_asked
        && !moves::any_is_stranded(state, work)
        && waiter.is_allowed(state)
        && limit.is_none()
        && Room::new(state, &waiter, When::Later).holds(&hold.slots)
        && !pod_rules::bear_on(state.cluster, work)
    {
        let fault = "loses room that is still being freed for it";
        found.add(Rule::HeldRoom, work.id(), fault);
    }
}

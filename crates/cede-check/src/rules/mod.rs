//! The rules, by subject. Each is a function that reads a [`State`] and adds to the findings.

mod decisions;
mod holds;
pub mod lifecycle;
mod maintenance;
pub mod meters;
mod moves;
mod ordered_stops;
mod records;
mod reservations;
pub mod starts;
mod waiting;
mod withdrawals;

use cede_engine::{Plan, Ruling, RulingKind};
pub use lifecycle::{accepted_checkpoint, backlog_goes_on};
pub use records::rulings_make_the_plan;
pub use waiting::max_waits;

use crate::state::State;
use crate::violation::{Findings, Rule};
use crate::{Before, Standings};

/// Judges a ruling, by what it does to standings, in the state just before it.
pub fn ruling(state: &State, ruling: &Ruling, finished: bool, found: &mut Findings) {
    records::is_of_its_kind(state, ruling, found);
    for (id, meter) in &ruling.meters {
        meters::reading(state, id, meter, found);
    }
    for (id, new) in &ruling.standings {
        let Some(work) = state.cluster.work.get(id) else {
            found.add(Rule::Consistent, id, "has a ruling, and is no workload");
            continue;
        };
        lifecycle::change_is_lawful(state, work, &work.standing, new, &ruling.timeline, found);
        withdrawals::stop_stands(state, work, new, found);
        moves::destination_is_kept(state, work, new, ruling, found);
        for deed in records::deeds(work, new) {
            match deed {
                RulingKind::Start => starts::start(state, work, new, found),
                RulingKind::Grow => starts::grow(state, work, new, found),
                RulingKind::Take => decisions::take(state, work, new, ruling, finished, found),
                RulingKind::Hold => holds::hold(state, work, new, ruling, found),
                RulingKind::Release if ruling.kind != RulingKind::Take => {
                    holds::release(state, work, found);
                }
                RulingKind::Order => ordered_stops::order(state, work, new, ruling, found),
                RulingKind::AskToSave => lifecycle::ask_to_save(state, work, found),
                RulingKind::Stop => lifecycle::stop(state, work, new, found),
                _ => {}
            }
        }
    }
}

/// Judges the state that a plan leaves.
pub fn end_state(
    state: &State,
    plan: &Plan,
    before: &Before,
    standings: &impl Standings,
    found: &mut Findings,
) {
    records::changes_are_listed(state, plan, before, standings, found);
    records::no_change_is_hidden(state, standings, found);
    records::actions_match_standings(state, plan, before, found);
    lifecycle::deadlines(state, plan, found);
    ordered_stops::none_is_missed(state, found);
    waiting::nobody_has_room(state, found);
    reservations::check(state, found);
    maintenance::check(state, found);
}

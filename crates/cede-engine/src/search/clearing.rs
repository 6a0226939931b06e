//! The cheapest work whose going clears a reservation's room.

use super::cover::{Item, StepBudget, cover};
use crate::ledger::View;
use crate::rules::candidates::Score;
use crate::rules::reservations;
use crate::world::{Amount, Reserved, WorkKey};

/// Node by node, so that a gang which is chosen on one makes room on its others too.
/// Also says whether every node's search ran to its end.
pub fn to_clear(view: &View, reserved: &Reserved) -> (Vec<WorkKey>, bool) {
    let mut exact = true;
    let (opens, mut chosen) = (reserved.spec.start.max(view.now), Vec::new());
    let names = reserved.booking.room.keys();
    for node in names.filter_map(|name| view.find_node(name)) {
        let (excess, mut strangers) = reservations::in_the_way(view, &reserved.spec, node, &chosen);
        strangers.sort_by_key(|one| (one.cost(opens), &one.id));
        let gives = Vec::from_iter(strangers.iter().map(|one| one.gpus_on(node)));
        let item = |at: usize| Item {
            candidate: at,
            score: Score::of_victim(strangers[at].cost(opens), Default::default()),
            gives: &gives[at..=at],
            kind: 0,
        };
        let items = Vec::from_iter((0..strangers.len()).map(item));
        let short = excess.min(gives.iter().sum::<Amount>());
        let mut steps = StepBudget::new(view.settings.search_steps);
        if let Some((_, picks)) = cover(&items, &[short], None, &mut steps, |_, _| true) {
            chosen.extend(picks.iter().map(|at| strangers[*at].work));
        }
        exact &= !steps.ran_out;
    }
    (chosen, exact)
}

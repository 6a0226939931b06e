//! The order among the users of a project that has `takeTurns`.

use std::sync::Arc;

use crate::ledger::{Book, Entrant, Heading, Stay, Submitted, View};
use crate::world::{Amount, Name, Work};

/// Where a waiter comes among those that are otherwise equal. The least goes first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seniority {
    since: Submitted,
    /// Where users take turns, what its submitter holds and when it was really submitted.
    turn: Option<Arc<(Amount, Submitted)>>,
}

/// For a workload that stands in line. One that a limit keeps back takes part too, since it would
/// otherwise go ahead of a colleague at the moment when the limit lets it.
pub fn entrant(view: &View, work: &Work) -> Option<Entrant> {
    let takes_part = view.account(work.account).takes_turns() && !work.spec.guest;
    takes_part.then(|| Entrant {
        project: work.account,
        priority: work.priority(),
        user: work.submitter,
        submitted: (work.spec.submitted, work.spec.sequence),
    })
}

/// The first submitted goes first. Where users take turns, a waiter moves up to just before the
/// first one whose submitter holds more GPUs than its own. So the project's first place among other
/// projects' waiters stays what it was.
pub fn seniority(view: &View, work: &Work) -> Seniority {
    let (account, submitted) = (work.account, (work.spec.submitted, work.spec.sequence));
    if !view.account(account).takes_turns() {
        return Seniority {
            since: submitted,
            turn: None,
        };
    }
    let held_by = |user: Name| {
        let heading = Heading::User(user);
        view.usage_in(Book { account, heading }).staying().gpus()
    };
    let own_hold = view
        .posting(work.key)
        .filter(|one| one.stay == Stay::Freeing);
    let held = held_by(work.submitter) - own_hold.map_or(0, |hold| hold.share.gpus());
    let entrants = view.entrants(account, work.priority());
    let passed = entrants.filter(|(user, _)| *user != work.submitter && held_by(*user) > held);
    Seniority {
        since: passed.map(|(_, first)| first).fold(submitted, Ord::min),
        turn: Some(Arc::new((held, submitted))),
    }
}

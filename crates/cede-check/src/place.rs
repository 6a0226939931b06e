//! The order of the line. The policy leaves some pairs open, so neither of two may be ahead.

use std::cmp::{Ordering, Reverse};

use crate::fair_share;
use crate::state::State;
use crate::tracked::{Seniority, Tracked};

/// Work on its own reservation comes first, and then work inside the nearest quota. The least is the
/// best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Footing {
    pub is_unreserved: bool,
    /// The height of the nearest account whose quota it is inside.
    pub nearest_quota: usize,
}

#[derive(Clone, Copy)]
pub struct Place<'a> {
    pub work: &'a Tracked,
    /// The best and the worst that it may stand on.
    pub footing: [Footing; 2],
}

impl Place<'_> {
    /// After the footing: higher priority, work whose move went wrong, fair share among borrowers,
    /// and then whose turn it is or who was submitted first.
    pub fn is_ahead_of(&self, other: &Self, state: &State) -> bool {
        let ([best, worst], [its_best, its_worst]) = (self.footing, other.footing);
        if worst != its_best || best != its_worst {
            return worst < its_best;
        }
        let (work, other) = (self.work, other.work);
        let urgency = |one| Reverse((state.cluster.priority(one), one.is_displaced()));
        let mut order = Some(urgency(work).cmp(&urgency(other)));
        if order == Some(Ordering::Equal) && best.nearest_quota > 0 {
            order = fair_share::compare(state, [&work.spec.project, &other.spec.project]);
        }
        if order != Some(Ordering::Equal) {
            return order == Some(Ordering::Less);
        }
        if !takes_turns(state, other) {
            work.seniority() < other.seniority()
        } else if work.spec.project == other.spec.project {
            let turn = |one| (held_by_submitter(state, one), one.seniority());
            turn(work) < turn(other)
        } else {
            work.seniority() < earliest_turn(state, other)
        }
    }
}

fn takes_turns(state: &State, work: &Tracked) -> bool {
    let project = state.cluster.accounts.path(&work.spec.project).next();
    project.is_some_and(|project| project.takes_turns)
}

/// The GPUs of the submitter's other work in the project.
fn held_by_submitter(state: &State, work: &Tracked) -> u128 {
    let project = state.cluster.in_project(&work.spec.project);
    let theirs = project.filter(|other| {
        other.spec.submitter == work.spec.submitter
            && other.id() != work.id()
            && state.stay(other).counts()
    });
    theirs.map(|other| other.load.gpus()).sum()
}

/// Among other projects' waiters, one may stand as early as a colleague whom it passes.
fn earliest_turn(state: &State, work: &Tracked) -> Seniority {
    let (cluster, held) = (state.cluster, held_by_submitter(state, work));
    let passed = cluster.waiters().filter(|other| {
        other.spec.project == work.spec.project
            && other.spec.submitter != work.spec.submitter
            && cluster.priority(other) == cluster.priority(work)
            && held_by_submitter(state, other) + other.load.gpus() > held
    });
    passed
        .map(Tracked::seniority)
        .fold(work.seniority(), Ord::min)
}

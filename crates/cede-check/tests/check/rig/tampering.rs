//! Damage done to a plan on its way to the checker, for faults that no lie to the engine brings
//! about.

use std::collections::BTreeMap;

use cede_engine::{Entry, OrderedPlan, Ruling, RulingKind, Span, Standing, Step, Time, WorkloadId};

/// A `String` names a kind of ruling, and stands for the plan's first ruling of that kind.
#[derive(Clone)]
pub enum Tampering {
    NoActions,
    NoChanges,
    NoNext,
    NoOutcomes,
    NoHolds,
    /// Each plan is said to leave searches to the next.
    Backlog,
    /// The same, and each asks for the next at once.
    EndlessBacklog,
    Drop(String),
    /// The ruling is passed off as bookkeeping.
    Disguise(String),
    /// The first changes places with the next ruling of the second kind.
    Swap(String, String),
}

impl Tampering {
    pub fn read(mut next_word: impl FnMut() -> String) -> Self {
        match next_word().as_str() {
            "no-actions" => Self::NoActions,
            "no-changes" => Self::NoChanges,
            "no-next" => Self::NoNext,
            "no-outcomes" => Self::NoOutcomes,
            "no-holds" => Self::NoHolds,
            "backlog" => Self::Backlog,
            "endless-backlog" => Self::EndlessBacklog,
            "drop" => Self::Drop(next_word()),
            "disguise" => Self::Disguise(next_word()),
            "swap" => Self::Swap(next_word(), next_word()),
            other => panic!("no tampering is called {other}"),
        }
    }

    pub const fn feigns_a_backlog(&self) -> bool {
        matches!(self, Self::Backlog | Self::EndlessBacklog)
    }

    pub fn apply(
        &self,
        now: Time,
        ordered: &mut OrderedPlan,
        standings: &mut BTreeMap<WorkloadId, Standing>,
    ) {
        let OrderedPlan { plan, rulings, .. } = ordered;
        match self {
            Self::NoActions => plan.actions.clear(),
            Self::NoChanges => plan.changed.clear(),
            Self::NoNext => plan.next = None,
            Self::Backlog => {}
            Self::EndlessBacklog => plan.next = Some(now + Span(1)),
            Self::NoOutcomes => {
                let is_kept = |entry: &Entry| !matches!(entry.step, Step::Ended { .. });
                plan.timeline.retain(is_kept);
                for ruling in rulings {
                    ruling.timeline.retain(is_kept);
                }
            }
            Self::NoHolds => {
                let ruled = rulings.iter_mut().flat_map(|ruling| &mut ruling.standings);
                for standing in ruled.map(|(_, one)| one).chain(standings.values_mut()) {
                    standing.hold = None;
                }
            }
            Self::Drop(kind) => {
                if let Some(at) = find(rulings, kind) {
                    rulings.remove(at);
                }
            }
            Self::Disguise(kind) => {
                if let Some(at) = find(rulings, kind) {
                    rulings[at].kind = RulingKind::Note;
                }
            }
            Self::Swap(first, second) => {
                if let Some(at) = find(rulings, first)
                    && let Some(further) = find(&rulings[at + 1..], second)
                {
                    rulings.swap(at, at + 1 + further);
                }
            }
        }
    }
}

fn find(rulings: &[Ruling], kind: &str) -> Option<usize> {
    let mut kinds = rulings.iter().map(|ruling| format!("{:?}", ruling.kind));
    kinds.position(|name| name == kind)
}

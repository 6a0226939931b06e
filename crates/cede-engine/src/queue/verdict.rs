//! What comes of a search for victims: they are stopped now, or the line waits, and for what.

use super::answer::{Answer, Outcome};
use crate::engine::Engine;
use crate::model::{Awaited, Cause, Shielded, Span, WorkloadId};
use crate::patience::Judgement;
use crate::placement::room::{Horizon, Want};
use crate::preemption::Reasoning;
use crate::state::timers::soonest;
use crate::victims::levels::{Level, Tier};
use crate::victims::{Choice, Search, Terms};

/// Costs drift past one another, so a line that waits for cheaper victims is searched afresh this
/// often.
const SEARCH_AFRESH: Span = Span::minutes(10);

#[derive(Clone, Debug, Default)]
pub enum Verdict {
    #[default]
    NoRoom,
    /// The search ended at its bound with nothing found.
    Undecided,
    Protected(Shielded),
    Patient {
        victims: Vec<WorkloadId>,
        level: Level,
        awaited: Awaited,
    },
}

impl Verdict {
    pub(super) const fn protection(&self) -> Option<&Shielded> {
        match self {
            Self::Protected(shielded)
            | Self::Patient {
                awaited: Awaited::Protection { shielded },
                ..
            } => Some(shielded),
            _ => None,
        }
    }
}

impl Engine {
    pub(super) fn conclude(
        &self,
        want: &Want,
        mut answer: Answer,
        search: Search,
        members: [usize; 2],
    ) -> Outcome {
        let now = want.now;
        answer.until = search.next_lapse;
        let choice = match search.choice {
            Some(choice) if choice.level.tier < Tier::Protected => choice,
            other => {
                let unfound = if search.ran_out {
                    Verdict::Undecided
                } else {
                    Verdict::NoRoom
                };
                answer.verdict = other
                    .and_then(|choice| self.first_breach(&choice))
                    .map_or(unfound, Verdict::Protected);
                answer.nodes = search.sites;
                return Outcome::Wait(answer);
            }
        };
        let is_free =
            choice.chosen.is_empty() && !want.claim.over_limit_now && !want.form.has_pod_rules;
        if is_free && self.has_room(want, &choice.seats, Horizon::Now) && !want.work.spec.guest {
            return Outcome::Start(want.index, choice.seats);
        } else if choice.chosen.is_empty() && want.work.spec.guest {
            return Outcome::Wait(answer);
        }
        let mut waiting = (Awaited::CheaperRoom, now + SEARCH_AFRESH);
        for (at, member) in members
            .into_iter()
            .enumerate()
            .filter(|(at, member)| *at == 0 || *member != members[0])
        {
            let wait = self.wait_of(member, want.claim.inside, now);
            match self.judge(want, wait, &choice) {
                Judgement::Go(grounds) => {
                    let respected = if search.guarded {
                        self.respected(want, answer.terms, &choice, &search.sites)
                    } else {
                        Vec::new()
                    };
                    let alternatives = self.alternatives(want, &choice);
                    return Outcome::Preempt(
                        member,
                        choice,
                        Reasoning {
                            waited: wait.waited,
                            grounds,
                            alternatives,
                            respected,
                        },
                    );
                }
                Judgement::Wait(awaited, until) => {
                    waiting = (
                        if at == 0 { awaited } else { waiting.0 },
                        until.min(waiting.1),
                    )
                }
            }
        }
        answer.until = soonest(now, [answer.until, Some(waiting.1)]);
        answer.nodes = choice.seats.iter().map(|seat| seat.node).collect();
        answer.nodes.extend(
            choice
                .chosen
                .iter()
                .flat_map(|one| &self.entries[one.work].seats)
                .map(|seat| seat.node),
        );
        let victims = choice
            .victims()
            .map(|victim| self.works[victim.work].id().clone())
            .collect();
        answer.verdict = Verdict::Patient {
            victims,
            level: choice.level,
            awaited: waiting.0,
        };
        Outcome::Wait(answer)
    }

    /// The protections of those who would have been stopped instead, were there none.
    fn respected(
        &self,
        want: &Want,
        terms: Terms,
        choice: &Choice,
        nodes: &[usize],
    ) -> Vec<Shielded> {
        if choice
            .victims()
            .all(|victim| victim.cause == Some(Cause::Idle))
        {
            return Vec::new();
        }
        let unheeded = self
            .search(
                want,
                Terms {
                    protections: false,
                    worth: None,
                    ..terms
                },
                nodes,
            )
            .choice;
        let better = unheeded.filter(|other| {
            other.level.tier < choice.level.tier
                || other.level.priority < choice.level.priority
                || other.cost() < choice.cost()
        });
        let spared = better
            .into_iter()
            .flat_map(|other| other.chosen)
            .filter(|one| choice.chosen.iter().all(|victim| victim.work != one.work));
        let shielded =
            spared.flat_map(|one| one.breaches.into_iter().map(move |by| (one.work, by)));
        shielded
            .map(|(work, by)| Shielded {
                workload: self.works[work].id().clone(),
                by,
            })
            .collect()
    }
}

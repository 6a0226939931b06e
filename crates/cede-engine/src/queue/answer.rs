//! The answer for one line: start, stop others, or wait.

use super::fuse;
use super::lines::Line;
use super::verdict::Verdict;
use crate::engine::Engine;
use crate::model::{Awaited, Notice, Time, VictimRule};
use crate::patience::Wait;
use crate::placement::room::{Horizon, Outlook, Want};
use crate::preemption::Reasoning;
use crate::quota::Claim;
use crate::state::amounts::{Amount, narrow};
use crate::state::changes::Change;
use crate::state::entry::{Seats, Stay};
use crate::state::timers::{Timer, soonest};
use crate::victims::levels::{Level, Tier};
use crate::victims::problem::Problem;
use crate::victims::shortlist::Rankings;
use crate::victims::{Choice, Search, Terms};

#[derive(Clone, Debug, Default)]
pub struct Answer {
    pub claim: Claim,
    pub terms: Terms,
    pub yields: bool,
    pub verdict: Verdict,
    /// While it stands, a better answer has to use one of the nodes that change, and otherwise
    /// only these.
    pub nodes: Vec<usize>,
    pub(super) until: Option<Time>,
    pub stale: bool,
}

#[allow(clippy::large_enum_variant, reason = "it is returned and never stored")]
pub(super) enum Outcome {
    Start(usize, Seats),
    Preempt(usize, Choice, Reasoning),
    Wait(Answer),
    AsBefore,
}

impl Engine {
    /// Returns whether anyone was given room.
    pub(super) fn answer(&mut self, line: usize, now: Time) -> bool {
        let Some(head) = self.lines[line].head() else {
            return false;
        };
        let mut rankings = std::mem::take(&mut self.rankings);
        let outcome = match self.entries[head].stay {
            Stay::Freeing => self.without_hold(head, |engine| engine.answer_holder(head, now)),
            _ => self.work_out(&self.lines[line], head, &mut rankings, now),
        };
        self.rankings = rankings;
        self.lines[line].seen = self.changes.mark();
        match outcome {
            Outcome::Start(work, seats) => self.start(work, &seats, now),
            Outcome::Preempt(work, choice, reasoning) if self.may_hold_again(work) => {
                self.preempt(work, &choice, reasoning, now)
            }
            Outcome::Preempt(..) => {
                let (verdict, until) = (Verdict::Undecided, Some(now + fuse::RETRY));
                self.settle_on(
                    line,
                    head,
                    Answer {
                        verdict,
                        until,
                        stale: true,
                        ..Answer::default()
                    },
                    now,
                );
                return false;
            }
            Outcome::Wait(answer) => {
                self.settle_on(line, head, answer, now);
                return false;
            }
            Outcome::AsBefore => return false,
        }
        true
    }

    /// One whose room is being freed starts elsewhere if other room appears first.
    fn answer_holder(&self, index: usize, now: Time) -> Outcome {
        let want = self.want(index, self.claim(&self.works[index], now), now);
        match self.room_now(&want).filter(|_| !want.work.spec.guest) {
            Some(seats) => Outcome::Start(index, seats),
            None => Outcome::Wait(Answer::default()),
        }
    }

    fn room_now(&self, want: &Want) -> Option<Seats> {
        (want.claim.bound.is_none() && !want.claim.over_limit_now)
            .then(|| self.place(want, &Outlook::at(Horizon::Now)))?
    }

    fn settle_on(&mut self, index: usize, head: usize, answer: Answer, now: Time) {
        let line = &mut self.lines[index];
        let before = line
            .answer
            .as_ref()
            .and_then(|answer| answer.verdict.protection());
        let newly_protected = answer
            .verdict
            .protection()
            .filter(|now| before.is_none_or(|before| before.by.name() != now.by.name()))
            .cloned();
        let blocked =
            answer.claim.bound.is_some() && !matches!(answer.verdict, Verdict::Patient { .. });
        let rehearses = answer.terms.takes_idle;
        self.timers.set(Timer::Line(index), answer.until);
        (line.answer, line.told_at) = (Some(answer), None);
        if std::mem::replace(&mut line.blocked, blocked) != blocked {
            let members: Vec<_> = line.members.iter().map(|(.., work)| *work).collect();
            self.lines.unsynced.extend(members);
            self.due
                .works
                .extend(self.starving.filter(|holder| *holder == head));
            self.due.starvation |= !blocked;
        }
        if let Some(shielded) = newly_protected {
            self.notify(Notice::Protected {
                waiter: self.works[head].id().clone(),
                shielded,
            });
        }
        if rehearses {
            self.rehearse(head, now);
        }
    }

    /// Notes who would be stopped for this waiter, where their project only reports idleness.
    fn rehearse(&mut self, index: usize, now: Time) {
        if self
            .idlers
            .iter()
            .all(|work| self.may_stop_idle(*work, false, now))
        {
            return;
        }
        let want = self.want(index, self.claim(&self.works[index], now), now);
        let search = self.search(
            &want,
            Terms {
                takes_idle: true,
                rehearsal: true,
                ..Terms::default()
            },
            &self.nodes.in_order,
        );
        search
            .choice
            .into_iter()
            .flat_map(|choice| choice.chosen)
            .for_each(|victim| self.note_would_stop(victim.work, now));
    }

    pub(crate) fn terms(&self, want: &Want, wait: Wait) -> Terms {
        let account = &self.accounts[want.work.account];
        let least_cost = self.settings.victims == VictimRule::LeastCost;
        // The baseline reclaims only for an arrival that fits in the quota beside all its project's
        // work.
        let all = crate::quota::Usage {
            account,
            own: &want.claim.share,
            total: account.usage(i64::MIN) + want.claim.share,
        };
        let gpus = want.claim.share.gpus();
        Terms {
            armed: self.is_armed(want.index, &want.claim),
            reclaims: want.claim.inside && (least_cost || all.inside()),
            takes_idle: !self.idlers.is_empty()
                && want.claim.bound.is_none()
                && gpus > 0
                && self.lacks_gpus(want),
            rehearsal: false,
            protections: least_cost,
            overdue: wait.is_overdue(),
            worth: (gpus > 0 && !wait.is_overdue())
                .then(|| wait.worth(narrow(gpus.saturating_mul(1000)))),
        }
    }

    /// Waiting for anything but GPUs is not pressure.
    fn lacks_gpus(&self, want: &Want) -> bool {
        let gpus: Vec<_> = want
            .form
            .sets
            .iter()
            .filter_map(|set| Some(set.gpu?.0))
            .collect();
        self.place(
            want,
            &Outlook {
                only: Some(&gpus),
                ..Outlook::at(Horizon::Later)
            },
        )
        .is_none()
    }

    fn work_out(&self, line: &Line, head: usize, rankings: &mut Rankings, now: Time) -> Outcome {
        let claim = self.claim(&self.works[head], now);
        if claim.hopeless {
            return Outcome::Wait(Answer {
                claim,
                ..Answer::default()
            });
        }
        let want = self.want(head, claim, now);
        let mut answer = Answer {
            claim: want.claim.clone(),
            yields: want.yields,
            ..Answer::default()
        };
        if let Some(gpus) = self.lacks_headroom(&want) {
            let (level, awaited) = (Level::of(Tier::Nobody), Awaited::Headroom { gpus });
            let verdict = Verdict::Patient {
                victims: Vec::new(),
                level,
                awaited,
            };
            return Outcome::Wait(Answer {
                verdict,
                stale: true,
                ..answer
            });
        }
        match self.room_now(&want) {
            Some(_) if want.work.spec.guest => return Outcome::Wait(answer),
            Some(seats) => return Outcome::Start(head, seats),
            None => {}
        }
        let members = [head, line.eldest().unwrap_or(head)];
        let wait = self.wait_of(members[1], want.claim.inside, now);
        answer.terms = self.terms(&want, wait);
        if !self.may_find_room(&answer.terms, &want.work.form) {
            return Outcome::Wait(Answer {
                stale: true,
                ..answer
            });
        }
        if let Some(card) = want.claim.largest_inside {
            return self.on_either_cards(
                want,
                card,
                Answer {
                    stale: true,
                    ..answer
                },
                members,
            );
        }
        if let Some(outcome) = self.revise(line, &want, &answer, members) {
            return outcome;
        }
        let search = match self.shortlists(&want) {
            true => rankings.search(self, &want, answer.terms),
            false => self.search(&want, answer.terms, &self.nodes.in_order),
        };
        self.conclude(&want, answer, search, members)
    }

    /// It is inside its quota only on the smaller cards. On the larger, it has no more than a
    /// borrower's rights.
    fn on_either_cards(
        &self,
        mut want: Want,
        card: Amount,
        answer: Answer,
        members: [usize; 2],
    ) -> Outcome {
        let allowed = want.claim.largest_card.replace(card);
        let inside = self.search(&want, answer.terms, &self.nodes.in_order);
        let claim = Claim {
            largest_card: allowed,
            inside: false,
            ..want.claim.clone()
        };
        let borrower = Want {
            claim,
            preferences: want.preferences.clone(),
            ..want
        };
        let terms = self.terms(&borrower, self.wait_of(members[1], false, want.now));
        let outside = self.search(&borrower, terms, &self.nodes.in_order);
        let level = |search: &Search| search.choice.as_ref().map(|choice| choice.level);
        match level(&inside)
            .is_some_and(|inside| level(&outside).is_none_or(|outside| inside <= outside))
        {
            true => self.conclude(&want, answer, inside, members),
            false => self.conclude(&borrower, answer, outside, members),
        }
    }

    /// Beyond what a plain placement finds.
    fn may_find_room(&self, terms: &Terms, form: &crate::state::forms::Form) -> bool {
        terms.armed || terms.takes_idle || self.leavers > 0 || form.sets.len() > 1
    }

    /// Brings a standing answer up to date from the nodes that have changed. `None` calls for a
    /// whole search.
    fn revise(
        &self,
        line: &Line,
        want: &Want,
        fresh: &Answer,
        members: [usize; 2],
    ) -> Option<Outcome> {
        let old = line
            .answer
            .as_ref()
            .filter(|old| !old.stale && !want.form.has_pod_rules && old.claim.bound.is_none())?;
        let basis = |answer: &Answer| {
            (
                answer.claim.clone(),
                Terms {
                    worth: None,
                    ..answer.terms
                },
                answer.yields,
            )
        };
        (basis(old) == basis(fresh)).then_some(())?;
        let mut nodes = Vec::new();
        for change in self
            .changes
            .since(line.seen)?
            .iter()
            .filter(|change| self.bears_on(change, line, old))
        {
            match change {
                Change::Node(node) | Change::Taken(node) => nodes.push(*node),
                Change::Saved(work) => {
                    nodes.extend(self.entries[*work].seats.iter().map(|seat| seat.node))
                }
                Change::Borrowing { .. } => return None,
            }
        }
        self.nodes.put_in_order(&mut nodes);
        let offers_nothing =
            |problem: Problem| problem.sites.is_empty() && problem.next_lapse.is_none();
        if !nodes.iter().any(|node| old.nodes.contains(node))
            && offers_nothing(Problem::new(self, want, fresh.terms, &nodes))
        {
            return Some(Outcome::AsBefore);
        }
        nodes.extend(&old.nodes);
        self.nodes.put_in_order(&mut nodes);
        let search = self.search(want, fresh.terms, &nodes);
        let holds = match (&old.verdict, &search.choice) {
            (Verdict::Patient { level, .. }, Some(choice)) => choice.level <= *level,
            (Verdict::Patient { .. }, None) => false,
            (_, choice) => choice
                .as_ref()
                .is_none_or(|choice| choice.level.tier == Tier::Protected),
        };
        match holds.then(|| self.conclude(want, fresh.clone(), search, members))? {
            Outcome::Wait(answer) => Some(Outcome::Wait(Answer {
                until: soonest(want.now, [answer.until, old.until]),
                ..answer
            })),
            _ => None,
        }
    }
}

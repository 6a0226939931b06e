//! Whether a waiter may stop a workload, at which level, and what that costs.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::levels::{Level, Tier, Turn};
use super::problem::{Mask, Problem, Score, bit};
use crate::engine::Engine;
use crate::model::{Cause, Dimension, Shield, VictimRule};
use crate::quota::Usage;
use crate::state::amounts::{Res, Share};
use crate::state::entry::Stay;
use crate::state::timers::soonest;

#[derive(Clone, Debug)]
pub struct Candidate {
    pub work: usize,
    /// `None` for one that only holds room.
    pub cause: Option<Cause>,
    pub score: Score,
    /// The level at which it opens, as far as its project has borrowed.
    pub opens: Level,
    /// The level from which what its project has borrowed no longer matters.
    pub unbound: Option<Level>,
    /// The waiter's resources that it requests, and those that it borrows.
    pub asks: Mask,
    pub borrows: Mask,
    /// Taking others of its project and priority may bring it inside the quota.
    pub tight: bool,
    /// Indexes into [`Problem::minimums`], and how many it takes from each.
    pub minimums: SmallVec<[(u32, u32); 2]>,
    /// On how many of the sites it is.
    pub sites: u32,
}

impl Problem<'_> {
    /// Whether, and at which level, the waiter may stop this workload.
    pub(super) fn assess(&mut self, work: usize) -> Option<Candidate> {
        let (engine, want) = (self.engine, self.want);
        let entry = &engine.entries[work];
        let own = self.is_own(work);
        let lower = entry.priority < want.work.priority();
        let idle = entry.idle
            && self.terms.takes_idle
            && engine.may_stop_idle(work, self.terms.rehearsal, want.now);
        let reclaims = !own && self.terms.reclaims;
        if !idle && !(self.terms.armed && entry.stoppable && (lower || reclaims)) {
            return None;
        }
        let requests = |res: &Res| entry.form.sets.iter().any(|set| set.requested(*res) > 0);
        let asks = self
            .resources
            .iter()
            .zip(0..)
            .filter(|(res, _)| requests(res))
            .fold(0, |mask, (_, at)| mask | bit(at));
        let usage = self.usage_of(work);
        let borrows = self.borrowed(work, usage) & asks;
        let level = |tier| Level {
            tier,
            priority: entry.priority,
            turn: if own { Turn::Own } else { Turn::Others },
        };
        let baseline = engine.settings.victims == VictimRule::NewestFirst;
        let (mut opens, mut unbound) = match (own, borrows != 0) {
            _ if idle => (Level::of(Tier::Idle), Some(Level::of(Tier::Idle))),
            (true, _) if baseline => (level(Tier::Own), None),
            (false, _) if baseline => (reclaims.then_some(level(Tier::Borrowed))?, None),
            (true, true) => (level(Tier::Borrowed), Some(level(Tier::Own))),
            (true, false) => (level(Tier::Own), Some(level(Tier::Own))),
            (false, true) => (level(Tier::Borrowed), None),
            (false, false) => return None,
        };
        let age = entry
            .clock
            .started
            .map_or(0, |at| (want.now - at).0.max(0).unsigned_abs());
        let mut score = Score {
            cost: if idle { 0 } else { entry.cost(want.now).0 },
            victims: 1,
            age,
        };
        let mut cause = Some(match (idle, reclaims) {
            (true, _) => Cause::Idle,
            (false, true) => Cause::Quota,
            (false, false) => Cause::Priority,
        });
        if entry.stay == Stay::Freeing {
            let from = engine.may_outrank_from(want, work)?;
            if from > want.now {
                self.next_lapse = soonest(want.now, [self.next_lapse, Some(from)]);
                return None;
            }
            opens = Level::of(Tier::Nobody);
            (unbound, score.cost, cause) = (own.then_some(opens), 0, None);
        }
        // With all of its rank gone, is the last of them still borrowing?
        let above = engine.accounts[entry.account].usage(i64::from(entry.priority) + 1)
            + self.counted_in(work);
        let tight =
            !idle && borrows != 0 && self.borrowed(work, above + entry.share) & asks != borrows;
        let mut candidate = Candidate {
            work,
            cause,
            score,
            opens,
            unbound,
            asks,
            borrows,
            tight,
            minimums: SmallVec::new(),
            sites: 0,
        };
        if entry.guarded && self.terms.protections && !idle && cause.is_some() {
            self.guard(&mut candidate);
        }
        Some(candidate)
    }

    fn guard(&mut self, candidate: &mut Candidate) {
        let engine = self.engine;
        let priority = engine.entries[candidate.work].priority;
        for shield in engine.shields(candidate.work, self.want.now) {
            let tier = match shield {
                Shield::MaxCheckpointAge { .. } => {
                    let askable = engine
                        .save_allowance(&engine.works[candidate.work])
                        .is_some();
                    if askable || self.terms.overdue {
                        continue;
                    }
                    Tier::Lapsing
                }
                _ if candidate.cause == Some(Cause::Quota) => Tier::Lapsing,
                _ => Tier::Protected,
            };
            if let Shield::MinRuntime { until } = shield {
                self.next_lapse = soonest(self.want.now, [self.next_lapse, Some(until)]);
            }
            candidate.opens = candidate.opens.max(Level {
                tier,
                priority,
                turn: Turn::LastReplica,
            });
        }
        for (minimum, takes) in engine.minimums(candidate.work) {
            let at = self
                .minimums
                .iter()
                .rposition(|known| *known == minimum)
                .unwrap_or_else(|| {
                    self.minimums.push(minimum);
                    self.minimums.len() - 1
                });
            candidate.minimums.push((at as u32, takes));
        }
    }

    fn is_own(&self, work: usize) -> bool {
        self.reach.account == Some(self.engine.entries[work].account)
    }

    /// The waiter, where it fills the quota of this workload's project.
    fn counted_in(&self, work: usize) -> Share {
        if self.is_own(work) {
            self.want.claim.share
        } else {
            Share::default()
        }
    }

    pub fn usage_of(&self, work: usize) -> Share {
        let entry = &self.engine.entries[work];
        self.engine.accounts[entry.account].usage(entry.priority.into()) + self.counted_in(work)
    }

    /// The waiter's resources that a workload borrows, as far as this waiter goes, at that usage.
    pub fn borrowed(&self, work: usize, total: Share) -> Mask {
        let entry = &self.engine.entries[work];
        let usage = Usage {
            account: &self.engine.accounts[entry.account],
            own: &entry.share,
            total,
        };
        if usage.inside() {
            return 0;
        }
        let wholly = !self.terms.reclaims && !self.is_own(work);
        let borrows = |res: &Res| usage.borrows(self.engine.catalogue[*res].dimension, wholly);
        self.resources
            .iter()
            .zip(0..)
            .filter(|(res, _)| borrows(res))
            .fold(0, |mask, (_, at)| mask | bit(at))
    }

    /// What its going does for the waiter's limits.
    pub fn relief(&self, candidate: usize) -> Share {
        let entry = &self.engine.entries[self.candidates[candidate].work];
        if entry.account != self.want.work.account {
            return Share::default();
        }
        let replicas = entry
            .service
            .as_ref()
            .and_then(|service| self.engine.services.get(service));
        entry.share
            + Share::only(
                Dimension::Workloads,
                replicas.is_some_and(|all| all.staying == 1).into(),
            )
    }
}

impl Engine {
    /// Of victims that are otherwise equal, the one submitted last goes first.
    pub(super) fn juniority(&self, work: usize) -> impl Ord {
        let spec = &self.works[work].spec;
        Reverse((
            spec.submitted,
            spec.sequence,
            spec.id.replica_index(),
            &spec.id,
        ))
    }
}

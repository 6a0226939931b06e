//! Waiters that are alike stand in one line and share one answer.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use super::answer::Answer;
use super::order::Place;
use crate::engine::Engine;
use crate::model::{Reason, Span, Time, WorkloadId};
use crate::state::forms::Form;
use crate::state::slab::Slab;
use crate::state::sorted::Sorted;
use crate::state::timers::Timer;
use crate::state::work::Work;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    account: usize,
    form: u64,
    priority: i32,
    class: String,
    preemptible: bool,
    reclaimed: bool,
    wary: bool,
    /// Its service, and whether it replaces a pod that has run.
    service: Option<(WorkloadId, bool)>,
    reservations: (Vec<(bool, bool)>, Span),
    /// The names of the maintenance whose nodes it is kept off.
    kept_off: Vec<String>,
    /// One with a hold or nodes to avoid is like no other.
    alone: Option<usize>,
}

pub type Seniority = (Time, u64, WorkloadId, usize);

#[derive(Clone, Debug, Default)]
pub struct Line {
    likeness: Likeness,
    pub form: Arc<Form>,
    pub members: Sorted<Seniority>,
    by_wait: Sorted<(Time, Seniority)>,
    /// `None` until it is worked out afresh.
    pub answer: Option<Answer>,
    /// The changes up to this mark are in its answer.
    pub seen: u64,
    /// Its place among the lines that are about to be served.
    pub queued: Option<Place>,
    /// A limit keeps it back, so its members' waits do not count.
    pub blocked: bool,
    /// The reason that its members were last given, and the state of the cluster then.
    pub told: Option<Reason>,
    pub told_at: Option<u64>,
}

impl Line {
    pub fn head(&self) -> Option<usize> {
        self.members.first().map(|(.., work)| *work)
    }

    /// The one that has waited longest, which a stop can make another than the head.
    pub fn eldest(&self) -> Option<usize> {
        self.by_wait.first().map(|(_, (.., work))| *work)
    }

    /// Since when the eldest has waited, where nothing lengthens or pauses a wait.
    pub fn plainly_waits_since(&self) -> Option<Time> {
        let plain = self.is_plain() && !self.likeness.wary && !self.blocked;
        self.by_wait
            .first()
            .map(|(since, _)| *since)
            .filter(|_| plain)
    }

    pub const fn account(&self) -> usize {
        self.likeness.account
    }

    pub const fn priority(&self) -> i32 {
        self.likeness.priority
    }

    /// Preemptible Jobs that hold nothing, with no reservation or maintenance to heed.
    pub const fn is_plain(&self) -> bool {
        let Likeness {
            preemptible,
            service,
            reservations,
            kept_off,
            alone,
            ..
        } = &self.likeness;
        *preemptible
            && service.is_none()
            && reservations.0.is_empty()
            && kept_off.is_empty()
            && alone.is_none()
    }

    pub const fn is_wary(&self) -> bool {
        self.likeness.wary
    }

    pub const fn is_alone(&self) -> bool {
        self.likeness.alone.is_some()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    all: Slab<Line>,
    by_likeness: BTreeMap<Likeness, usize>,
    live: BTreeSet<usize>,
    by_need: BTreeMap<(u64, Option<usize>), BTreeSet<usize>>,
    with_pod_rules: BTreeSet<usize>,
    /// To be served whatever has changed.
    pub asked: BTreeSet<usize>,
    pub queue: BTreeSet<(Place, usize)>,
    /// Workloads that may not yet agree with their line on whether they are blocked.
    pub unsynced: BTreeSet<usize>,
    /// The mark of the changes when every line was last looked at.
    pub swept: u64,
    /// The line from which the next review goes on, where there are too many to review at once.
    pub cursor: usize,
    /// Counts the plans after which a reason may be different.
    pub epoch: u64,
    pub some_starve_in_vain: bool,
    /// The starving holder as the lines last saw it: who, whether inside its quota, and whether
    /// reserved.
    pub holder: Option<(usize, bool, bool)>,
}

impl Lines {
    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &Line)> {
        self.from(0)
    }

    pub fn from(&self, first: usize) -> impl Iterator<Item = (usize, &Line)> {
        self.live
            .range(first..)
            .map(|index| (*index, &self.all[*index]))
    }

    /// In groups that need the same free room.
    pub fn by_need(&self) -> impl Iterator<Item = &BTreeSet<usize>> {
        self.by_need.values()
    }

    pub fn any_have_pod_rules(&self) -> bool {
        !self.with_pod_rules.is_empty()
    }

    pub fn with_pod_rules(&self) -> impl Iterator<Item = &Line> {
        self.with_pod_rules.iter().map(|line| &self.all[*line])
    }

    pub fn forget_answer(&mut self, line: usize) {
        if let Some(answer) = &mut self.all[line].answer {
            answer.stale = true;
        }
        self.asked.insert(line);
    }

    pub fn serve_again(&mut self, line: Option<(usize, Time)>) {
        self.asked.extend(line.map(|(line, _)| line));
    }
}

impl Index<usize> for Lines {
    type Output = Line;
    fn index(&self, index: usize) -> &Line {
        &self.all[index]
    }
}

impl IndexMut<usize> for Lines {
    fn index_mut(&mut self, index: usize) -> &mut Line {
        &mut self.all[index]
    }
}

fn seniority(work: &Work, index: usize) -> Seniority {
    (
        work.spec.submitted,
        work.spec.sequence,
        work.id().clone(),
        index,
    )
}

impl Engine {
    fn likeness(&self, index: usize, now: Time) -> Likeness {
        let work = &self.works[index];
        let alone =
            work.standing.hold.is_some() || work.standing.avoids.is_some() || work.spec.guest;
        Likeness {
            account: work.account,
            form: work.form.id,
            priority: work.priority(),
            class: work.class_name().into(),
            preemptible: work.preemptible(),
            reclaimed: super::order::was_reclaimed(work),
            wary: self.wary_until(index, now).is_some(),
            service: work
                .spec
                .replica_of
                .as_ref()
                .map(|service| (service.id.clone(), work.standing.starts > 0)),
            reservations: self.standing_with_reservations(work),
            kept_off: work
                .kept_off
                .iter()
                .map(|maintenance| maintenance.spec.name.clone())
                .collect(),
            alone: alone.then_some(index),
        }
    }

    /// Puts a workload in the line where it now belongs, if any.
    pub(crate) fn requeue(&mut self, index: usize, now: Time) {
        let work = &self.works[index];
        if work.run().is_some() || self.ineligible(work).is_some() {
            if work.run().is_none() {
                self.due.reasons.insert(index);
            }
            self.works[index]
                .told
                .take_if(|_| self.entries[index].stay.runs());
            return self.leave_line(index);
        }
        self.due.reasons.insert(index);
        self.lines.unsynced.insert(index);
        let (likeness, since) = (self.likeness(index, now), work.waiting_since());
        if let Some((line, _)) = work
            .line
            .filter(|(line, known)| *known == since && self.lines[*line].likeness == likeness)
        {
            if self.lines[line].is_alone() {
                self.lines.forget_answer(line);
            }
            return;
        }
        self.leave_line(index);
        let (work, lines) = (&mut self.works[index], &mut self.lines);
        let line = lines
            .by_likeness
            .get(&likeness)
            .copied()
            .unwrap_or_else(|| {
                let line = lines.all.insert(Line {
                    likeness: likeness.clone(),
                    form: work.form.clone(),
                    ..Line::default()
                });
                lines
                    .by_need
                    .entry((likeness.form, likeness.alone))
                    .or_default()
                    .insert(line);
                lines.by_likeness.insert(likeness, line);
                lines.live.insert(line);
                lines
                    .with_pod_rules
                    .extend(work.form.has_pod_rules.then_some(line));
                self.accounts[work.account].lines.insert(line);
                line
            });
        work.line = Some((line, since));
        lines[line].members.insert(seniority(work, index));
        lines[line].by_wait.insert((since, seniority(work, index)));
        if lines[line].head() == Some(index) || lines[line].eldest() == Some(index) {
            lines.forget_answer(line);
            if let Some(after) = self.settings.hold_after {
                self.timers.no_later(Timer::Starvation, since + after);
            }
        }
    }

    pub(crate) fn leave_line(&mut self, index: usize) {
        let work = &mut self.works[index];
        let Some((at, since)) = work.line.take() else {
            return;
        };
        let (lines, seniority) = (&mut self.lines, seniority(work, index));
        let led = lines[at].head() == Some(index) || lines[at].eldest() == Some(index);
        lines[at].members.remove(&seniority);
        lines[at].by_wait.remove(&(since, seniority));
        if !lines[at].members.is_empty() {
            if led {
                lines.forget_answer(at);
            }
            return;
        }
        let line = lines.all.remove(at);
        lines.by_likeness.remove(&line.likeness);
        let need = (line.likeness.form, line.likeness.alone);
        if lines
            .by_need
            .get_mut(&need)
            .is_some_and(|alike| alike.remove(&at) && alike.is_empty())
        {
            lines.by_need.remove(&need);
        }
        lines.live.remove(&at);
        lines.asked.remove(&at);
        lines.with_pod_rules.remove(&at);
        if let Some(place) = line.queued {
            lines.queue.remove(&(place, at));
        }
        self.accounts[line.likeness.account].lines.remove(&at);
        self.timers.set(Timer::Line(at), None);
    }
}

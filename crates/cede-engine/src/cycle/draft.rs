//! A ruling before it takes effect, and the steps that several kinds of ruling share.

use std::sync::Arc;

use crate::ledger::{Seat, View};
use crate::model::*;
use crate::rules::victims::Chosen;
use crate::rules::{holds, idle};
use crate::world::{AccountKey, IdleTimer, Work, WorkKey, exact};

#[derive(Debug)]
pub struct Draft {
    pub kind: RulingKind,
    pub now: Time,
    pub standings: Vec<(WorkKey, Arc<Standing>)>,
    pub findings: Vec<Finding>,
    pub timeline: Vec<Entry>,
    pub notices: Vec<Notice>,
    /// Only those that the plan's final standings bear out are issued.
    pub actions: Vec<Action>,
    pub withdrawn: Vec<WithdrawnRun>,
    pub remarks: Vec<Remark>,
}

/// What a ruling changes in the world beside standings.
#[derive(Debug)]
pub enum Finding {
    Timer(WorkKey, IdleTimer),
    /// The readings of a run's cards say nothing of its next run.
    WatchEnded(WorkKey),
    WithdrawalHeard(WorkKey),
    FatesHeard(WorkKey),
    /// The meter if it is to be stored, and whether the budget is spent.
    Meter(AccountKey, Option<MeterV2>, bool),
    Booking(String, Result<Booking, Conflict>),
}

impl Draft {
    pub const fn new(view: &View, kind: RulingKind) -> Self {
        Self {
            kind,
            now: view.now,
            standings: Vec::new(),
            findings: Vec::new(),
            timeline: Vec::new(),
            notices: Vec::new(),
            actions: Vec::new(),
            withdrawn: Vec::new(),
            remarks: Vec::new(),
        }
    }

    /// A ruling that makes this change to one workload's standing.
    pub fn edit(
        view: &View,
        kind: RulingKind,
        work: &Work,
        change: impl FnOnce(&mut Standing),
    ) -> Self {
        let mut draft = Self::new(view, kind);
        change(draft.standing(work));
        draft
    }

    pub fn edit_run(
        view: &View,
        kind: RulingKind,
        work: &Work,
        change: impl FnOnce(&mut Run),
    ) -> Self {
        Self::edit(view, kind, work, |standing| {
            _ = standing.run.as_mut().map(change)
        })
    }

    pub fn finding(view: &View, kind: RulingKind, finding: Finding) -> Self {
        Self {
            findings: vec![finding],
            ..Self::new(view, kind)
        }
    }

    /// The workload's standing as this ruling leaves it.
    pub fn standing(&mut self, work: &Work) -> &mut Standing {
        let known = self.standings.iter().rposition(|(key, _)| *key == work.key);
        let at = known.unwrap_or(self.standings.len());
        if known.is_none() {
            self.standings.push((work.key, work.standing.clone()));
        }
        Arc::make_mut(&mut self.standings[at].1)
    }

    /// Whether it decides a preemption.
    pub fn has_victims(&self) -> bool {
        self.timeline
            .iter()
            .any(|one| matches!(one.step, Step::Decided(_)))
    }

    pub fn record(&mut self, preemption: &PreemptionId, step: Step) {
        let (preemption, at) = (preemption.clone(), self.now);
        self.timeline.push(Entry {
            preemption,
            at,
            step,
        });
    }

    /// Records a step on the preemption behind a stop, if there is one.
    pub fn record_for(&mut self, why: &StopCause, step: Step) {
        if let Some(preemption) = why.preemption() {
            self.record(&preemption, step);
        }
    }

    /// Puts a victim's fate on the record of the preemption behind its stop, if there is one.
    pub fn remark(&mut self, work: &Work, why: &StopCause, fate: Fate) {
        if let Some(preemption) = why.preemption() {
            let remark = Remark::new(preemption, self.now, work.id().clone(), fate);
            self.remarks.push(remark);
        }
    }

    /// Ends a waiter's preemption, which spares the victims that are not yet stopping.
    pub fn end_preemption(&mut self, view: &View, work: &Work, outcome: Outcome) {
        let Some(Preemption { id, .. }) = self.standing(work).preemption.take() else {
            return;
        };
        for victim in holds::remaining_victims(view, work) {
            if victim.stop().is_none() {
                let victim = victim.id().clone();
                self.record(&id, Step::Spared { victim });
            }
        }
        self.record(&id, Step::Ended { outcome });
    }

    pub fn drop_hold(&mut self, view: &View, work: &Work, outcome: Outcome) {
        self.end_preemption(view, work, outcome);
        self.standing(work).hold = None;
    }

    pub fn end_watch(&mut self, view: &View, work: &Work) {
        self.notices
            .extend(work.idle_spell().map(|spell| idle::ended(view, spell)));
        self.findings.push(Finding::WatchEnded(work.key));
    }

    pub fn begin_run(&mut self, work: &Work, slots: Vec<Slot>, admitted: Time) {
        let standing = self.standing(work);
        standing.run = Some(Run {
            slots,
            admitted,
            started: None,
            class: work.class_name().into(),
            priority: work.priority(),
            preemptible: work.preemptible(),
            min_members: work.declared.min_members,
            leave: None,
            save: None,
            stop: None,
            restored: false,
        });
        standing.starts = standing.starts.saturating_add(1);
        (
            standing.hold,
            standing.waiting_since,
            standing.blocked_since,
        ) = (None, None, None);
    }

    pub fn start(view: &View, work: &Work, seats: &[Seat]) -> Self {
        let (mut draft, slots) = (Self::new(view, RulingKind::Start), view.slots(seats));
        let is_as_held = work
            .standing
            .hold
            .as_ref()
            .is_some_and(|hold| hold.slots == slots);
        if !is_as_held || !holds::remaining_victims(view, work).is_empty() {
            draft.end_preemption(view, work, Outcome::PlacedElsewhere);
        }
        draft.begin_run(work, slots.clone(), view.now);
        draft.end_watch(view, work);
        let (workload, resumed) = (work.id().clone(), work.standing.last_stop.is_some());
        draft.actions.push(Action::Start {
            workload,
            slots,
            resumed,
        });
        draft
    }
}

/// FNV-1a, in Crockford's base 32.
pub fn preemption_id(view: &View, subject: &Work, count: i64) -> PreemptionId {
    let numbers = [subject.spec.submitted.0, count, view.now.0];
    let bytes = subject
        .id()
        .as_str()
        .bytes()
        .chain(numbers.into_iter().flat_map(i64::to_le_bytes));
    let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = bytes.fold(0xcbf2_9ce4_8422_2325, mix);
    let digit =
        |place| b"0123456789abcdefghjkmnpqrstvwxyz"[(hash >> (4 + 5 * place)) as usize % 32];
    PreemptionId((0..12).map(digit).map(char::from).collect())
}

/// A victim, as a decision records it.
pub fn victim(view: &View, work: &Work, chosen: Chosen) -> Victim {
    Victim {
        workload: work.id().clone(),
        project: work.spec.project.clone(),
        owner: work.declared.owner.clone(),
        class: work.class_name().into(),
        gpus: exact(chosen.posting.share.gpus()).rounded_up(),
        cause: chosen.cause,
        predicted: match chosen.cause {
            Cause::Idle => Cost::ZERO,
            _ => chosen.posting.cost(view.now),
        },
        overridden: chosen.breaches,
    }
}

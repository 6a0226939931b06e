//! Ways to start without stopping the victims now.

use std::ops::Bound;

use crate::engine::Engine;
use crate::model::{Alternative, Cause, Cost, Span, Time};
use crate::patience::Wait;
use crate::placement::room::{Horizon, Outlook, Want};
use crate::victims::Choice;

/// How many of the next expected finishes are tried.
const ENDINGS_TRIED: usize = 256;

impl Engine {
    /// All that are known, for the record.
    pub(crate) fn alternatives(&self, want: &Want, choice: &Choice) -> Vec<Alternative> {
        let chosen = |model: &usize| {
            choice
                .seats
                .iter()
                .any(|seat| self.preference(want, seat.node) == Some(*model))
        };
        let others = (0..want.form.models.len()).filter(|model| !chosen(model));
        let models: Vec<_> = others
            .map(|model| want.form.models[model].clone())
            .collect();
        let models = (!models.is_empty()).then_some(Alternative::OtherModels { models });
        let timed = [
            self.finish(want, Time(i64::MAX)),
            self.next_checkpoint(choice, want.now),
        ];
        models
            .into_iter()
            .chain(
                timed
                    .into_iter()
                    .flatten()
                    .map(|(alternative, ..)| alternative),
            )
            .collect()
    }

    /// Of those that come before the max wait, the one that saves most for its delay: with its time
    /// and its saving.
    pub(crate) fn best_alternative(
        &self,
        want: &Want,
        wait: Wait,
        choice: &Choice,
    ) -> Option<(Alternative, Time, Cost)> {
        let finish = self
            .finish(want, wait.deadline)
            .map(|(alternative, at, _)| (alternative, at, choice.cost()));
        let in_time = [finish, self.next_checkpoint(choice, want.now)]
            .into_iter()
            .flatten()
            .filter(|(_, at, _)| *at <= wait.deadline);
        let rate = wait.rate(self.weight(want.form, &choice.seats));
        in_time.max_by_key(|(_, at, saving)| {
            i128::from(saving.0) - i128::from(Cost::of(rate, *at - want.now).0)
        })
    }

    /// The first time by which expected finishes leave room.
    fn finish(&self, want: &Want, by: Time) -> Option<(Alternative, Time, Cost)> {
        let coming = self
            .endings
            .range((Bound::Excluded((want.now, usize::MAX)), Bound::Unbounded));
        let mut endings: Vec<_> = coming
            .take_while(|(at, _)| *at <= by)
            .take(ENDINGS_TRIED)
            .copied()
            .collect();
        endings.sort_by_key(|(at, work)| (*at, self.works[*work].id()));
        if endings.is_empty() || want.claim.bound.is_some() {
            return None;
        }
        let room_after = |count: usize| {
            let mut gone: Vec<_> = endings[..count].iter().map(|(_, work)| *work).collect();
            gone.sort_unstable();
            let mut nodes: Vec<_> = gone
                .iter()
                .flat_map(|work| &self.entries[*work].seats)
                .map(|seat| seat.node)
                .collect();
            nodes.sort_unstable();
            nodes.dedup();
            let within = (want.form.pods() == 1).then_some(&nodes[..]);
            self.place(
                want,
                &Outlook {
                    gone: &gone,
                    within,
                    ..Outlook::at(Horizon::Later)
                },
            )
        };
        room_after(endings.len())?;
        let count = 1
            + (1..=endings.len())
                .collect::<Vec<_>>()
                .partition_point(|count| room_after(*count).is_none());
        let seats = room_after(count.min(endings.len()))?;
        let in_the_way = |work: &usize| {
            self.entries[*work]
                .seats
                .iter()
                .any(|own| seats.iter().any(|seat| seat.node == own.node))
        };
        let needed: Vec<_> = endings
            .iter()
            .take(count)
            .filter(|(_, work)| in_the_way(work))
            .collect();
        let (at, _) = **needed.last()?;
        let workloads = needed
            .into_iter()
            .map(|(_, work)| self.works[*work].id().clone())
            .collect();
        Some((Alternative::Finish { workloads, at }, at, Cost::ZERO))
    }

    /// The next checkpoint that the dearest victim takes by itself, and what waiting for it saves.
    fn next_checkpoint(&self, choice: &Choice, now: Time) -> Option<(Alternative, Time, Cost)> {
        let busy = || {
            choice
                .victims()
                .filter(|victim| victim.cause != Some(Cause::Idle))
        };
        let dearest = busy().max_by_key(|victim| victim.cost)?;
        let (work, entry) = (&self.works[dearest.work], &self.entries[dearest.work]);
        let interval = work
            .declared
            .checkpoint_interval
            .or(work.standing.saved.interval)
            .filter(|span| *span > Span::ZERO)?;
        let at = entry.clock.unsaved_since? + interval;
        let others = busy()
            .filter(|victim| victim.work != dearest.work)
            .map(|victim| self.entries[victim.work].cost(at));
        let cost_then = others.sum::<Cost>() + Cost::of(entry.weight, entry.clock.restore);
        let saving = Cost(
            choice
                .cost()
                .0
                .checked_sub(cost_then.0)
                .filter(|saving| *saving > 0)?,
        );
        let alternative = Alternative::NextCheckpoint {
            workload: work.id().clone(),
            at,
            cost_then,
        };
        (at > now && !work.standing.saved.distrusted).then_some((alternative, at, saving))
    }
}

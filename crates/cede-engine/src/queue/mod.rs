//! Serves the lines in order, looking only at those that something has changed for.

pub mod answer;
mod changes;
pub mod fuse;
pub mod lines;
pub mod order;
pub mod verdict;

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::model::{Span, Time};
use crate::state::entry::Stay;
use crate::state::timers::Timer;

/// With more lines than this, those that wait for victims take turns to be looked at again.
const REVIEWED_AT_ONCE: usize = 400;
/// The lines in one such turn, and the pause between turns.
const TURN: (usize, Span) = (200, Span::secs(1));

impl Engine {
    pub(crate) fn serve_lines(&mut self, now: Time) {
        while self.may_go_on(now) {
            self.hold_for_starving(now);
            self.gather(now);
            if self.lines.queue.is_empty() && !self.sync_blocked(now) && !self.due.starvation {
                return;
            }
            while let Some((place, line)) = self.lines.queue.pop_first() {
                self.lines[line].queued = None;
                // Work that has started since may have taken it out of its quota.
                if self
                    .place_of_line(line, now)
                    .is_some_and(|current| current > place)
                {
                    self.enqueue(line, now);
                } else if self.answer(line, now) {
                    self.advance(now);
                    if !self.lines_take_turns() {
                        self.hold_for_starving(now);
                    }
                    self.gather(now);
                    if !self.may_go_on(now) {
                        return;
                    }
                }
            }
        }
    }

    pub(crate) fn lines_take_turns(&self) -> bool {
        self.lines.len() > REVIEWED_AT_ONCE
    }

    fn place_of_line(&self, line: usize, now: Time) -> Option<order::Place> {
        let head = self.lines[line].head()?;
        Some(self.place_in_line(head, &self.claim_in_line(head, now).unwrap_or_default()))
    }

    fn enqueue(&mut self, line: usize, now: Time) {
        let Some(place) = self.place_of_line(line, now) else {
            return;
        };
        if self.lines[line].queued.as_ref() == Some(&place) {
            return;
        }
        if let Some(old) = self.lines[line].queued.replace(place.clone()) {
            self.lines.queue.remove(&(old, line));
        }
        self.lines.queue.insert((place, line));
    }

    /// Queues every line whose answer may have changed.
    fn gather(&mut self, now: Time) {
        self.note_holders_place(now);
        let freed = std::mem::take(&mut self.changes.freed);
        let mark = self.changes.mark();
        let mut asked = std::mem::take(&mut self.lines.asked);
        self.lines.epoch += u64::from(freed || !self.due.accounts.is_empty());
        self.due.growth |= freed && !self.due.growing.is_empty();
        for account in std::mem::take(&mut self.due.accounts) {
            asked.extend(
                self.accounts[account]
                    .lines
                    .iter()
                    .filter(|line| self.stands_differently(**line, now)),
            );
        }
        if freed {
            let may_fit = |lines: &&BTreeSet<usize>| {
                lines
                    .first()
                    .is_some_and(|one| self.may_fit_now(&self.lines[*one]))
            };
            let fitting = self.lines.by_need().filter(may_fit).flatten();
            asked.extend(fitting.filter(|line| self.lines[**line].queued.is_none()));
        }
        if !self.lines_take_turns() {
            if freed || self.lines.swept != mark {
                let resting = self
                    .lines
                    .iter()
                    .filter(|(index, line)| line.queued.is_none() && !asked.contains(index));
                for (line, touched) in
                    Vec::from_iter(resting.map(|(index, line)| (index, self.is_touched(line))))
                {
                    match touched {
                        true => _ = asked.insert(line),
                        false => self.lines[line].seen = mark,
                    }
                }
            }
            self.lines.swept = mark;
        } else if self.lines.swept != mark && self.timers.get(&Timer::Review).is_none() {
            asked.extend(self.next_turn(now));
        }
        asked.into_iter().for_each(|line| self.enqueue(line, now));
    }

    fn next_turn(&mut self, now: Time) -> Vec<usize> {
        let cursor = self.lines.cursor;
        let round = self
            .lines
            .from(cursor)
            .chain(self.lines.iter().take_while(|(index, _)| *index < cursor));
        let turn: Vec<_> = round
            .filter(|(_, line)| self.is_touched(line))
            .map(|(index, _)| index)
            .take(TURN.0)
            .collect();
        match turn.last() {
            Some(last) => self.lines.cursor = last + 1,
            None => self.lines.swept = self.changes.mark(),
        }
        self.timers
            .set(Timer::Review, (!turn.is_empty()).then_some(now + TURN.1));
        turn
    }

    fn may_fit_now(&self, line: &lines::Line) -> bool {
        let holds = || {
            line.head()
                .is_some_and(|head| self.entries[head].stay == Stay::Freeing)
        };
        let counts: crate::placement::Counts = line
            .form
            .sets
            .iter()
            .map(|set| {
                if holds() {
                    set.fewest.min(1)
                } else {
                    set.fewest
                }
            })
            .collect();
        self.has_free_gpus_for(&line.form, &counts) || holds() && !self.lines_take_turns()
    }

    /// Time blocked by a limit is not time waited. Returns whether any workload's wait changed.
    fn sync_blocked(&mut self, now: Time) -> bool {
        let mut changed = false;
        while let Some(index) = self.lines.unsynced.pop_first() {
            let work = &self.works[index];
            let Some((line, _)) = work.line else { continue };
            let since = now - self.waited(index, now);
            match (self.lines[line].blocked, work.standing.blocked_since) {
                (true, None) => {
                    self.edit(index, now, |standing| standing.blocked_since = Some(now))
                }
                (false, Some(_)) => self.edit(index, now, |standing| {
                    (standing.waiting_since, standing.blocked_since) = (Some(since), None)
                }),
                _ => continue,
            }
            // The edit may have put it in a new line, which has no answer yet.
            self.lines.unsynced.remove(&index);
            changed = true;
        }
        self.advance(now);
        changed
    }
}

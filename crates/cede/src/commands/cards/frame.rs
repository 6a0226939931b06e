//! One screen of `cede top`, as lines that fit its window.

use cede_engine::Time;
use cede_local::cards::{CardState, CardStatus};
use cede_web::wire::{Page, WorkloadRowV2};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

use super::words;
use crate::commands::jobs::words::{grouped, in_seconds};
use crate::output::{or_dash, plain};

/// The lines that the waiters keep in a window that is too low for everything.
const LEAST_FOR_WAITERS: usize = 5;
/// In a window that is too narrow, no column but the last is wider than this.
const WIDEST_CELL: usize = 32;
const GAP: &str = "  ";

pub struct Frame {
    pub at: Time,
    pub cards: Vec<CardStatus>,
    /// The head of the line.
    pub waiters: Page<WorkloadRowV2>,
}

#[derive(Clone, Copy)]
pub struct Window {
    pub width: usize,
    pub height: usize,
}

impl Window {
    pub const BOUNDLESS: Self = Self {
        width: usize::MAX,
        height: usize::MAX,
    };
}

impl Frame {
    pub fn lines(&self, window: Window) -> Vec<String> {
        let waiters = self.waiter_lines(window.width);
        // Two lines are the totals and the gap between the tables.
        let room = window.height.saturating_sub(2);
        let for_cards = room - waiters.len().min(LEAST_FOR_WAITERS).min(room / 2);
        let cards = self.card_lines(window.width, for_cards);
        let waiters = shortened(waiters, room - cards.len());
        let all = [
            vec![words::totals(&self.cards)],
            cards,
            vec![String::new()],
            waiters,
        ];
        let lines = all.into_iter().flatten().take(window.height);
        lines.map(|line| cut(&line, window.width)).collect()
    }

    fn card_lines(&self, width: usize, height: usize) -> Vec<String> {
        let mut cards = Vec::from_iter(&self.cards);
        if cards.len() >= height {
            cards.sort_by_key(|card| card.state == CardState::Free);
        }
        let columns = words::columns(&self.cards);
        let rows = Vec::from_iter(cards.into_iter().map(words::cells));
        let without = |dropped: &[&str]| {
            let is_shown = |at: &usize| columns[*at].1 && !dropped.contains(&columns[*at].0);
            let shown = Vec::from_iter((0..columns.len()).filter(is_shown));
            let header = shown.iter().map(|at| columns[*at].0.into()).collect();
            let rows = rows
                .iter()
                .map(|row| shown.iter().map(|at| row[*at].clone()).collect());
            Vec::from_iter([header].into_iter().chain(rows))
        };
        let mut lines = aligned(&without(&[]), usize::MAX);
        // The model is the longest cell, and the one that never changes.
        if lines.iter().any(|line| line.width() > width) {
            lines = aligned(&without(&["MODEL"]), width);
        }
        shortened(lines, height)
    }

    fn waiter_lines(&self, width: usize) -> Vec<String> {
        let (waiters, has_more) = (&self.waiters.items, self.waiters.next.is_some());
        if waiters.is_empty() {
            return vec!["Nothing waits.".into()];
        }
        let header = ["PLACE", "WAITING", "USER", "GPUS", "AGE", "REASON"];
        let ids = Vec::from_iter(waiters.iter().map(|row| row.view.workload.as_str()));
        let rows = fold(&ids, has_more).into_iter().map(|(first, name)| {
            let row = &waiters[first];
            let reason = row.reason.iter().chain(&row.message).map(String::as_str);
            vec![
                or_dash(row.place_in_line),
                name,
                row.submitter.clone(),
                row.exact_gpus.to_string(),
                in_seconds(self.at - row.view.submitted),
                Vec::from_iter(reason).join(": "),
            ]
        });
        let table = Vec::from_iter([header.map(Into::into).into()].into_iter().chain(rows));
        let mut lines = aligned(&table, width);
        if has_more {
            lines.push("More wait behind these; `cede queue` lists them.".into());
        }
        lines
    }
}

/// Makes one row of the elements of each array, which share the part of their ids before `:`.
/// Returns where each row's first waiter is, and the row's name.
fn fold(ids: &[&str], has_more: bool) -> Vec<(usize, String)> {
    let whole = |at: usize| ids[at].split(':').next().unwrap_or_default();
    let more = if has_more { "+" } else { "" };
    let row = |group: Vec<&usize>| match (*group[0], group.len()) {
        (first, 1) => (first, ids[first].into()),
        (first, count) => (first, format!("{} ×{count}{more}", whole(first))),
    };
    let places = Vec::from_iter(0..ids.len());
    grouped(&places, |at| Some(whole(*at)))
        .into_iter()
        .map(row)
        .collect()
}

/// One line for each row. The caller cuts what still passes `width`.
fn aligned(rows: &[Vec<String>], width: usize) -> Vec<String> {
    let plain_row = |row: &Vec<String>| Vec::from_iter(row.iter().map(|cell| plain(cell)));
    let rows = Vec::from_iter(rows.iter().map(plain_row));
    let widest = |column: usize| {
        rows.iter()
            .map(|row| row[column].width())
            .max()
            .unwrap_or(0)
    };
    let mut widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(widest));
    let needed: usize = widths.iter().map(|width| width + GAP.len()).sum();
    if let Some((_, but_last)) = widths.split_last_mut().filter(|_| needed > width) {
        let most = WIDEST_CELL.max(width / 3);
        but_last.iter_mut().for_each(|one| *one = most.min(*one));
    }
    let padded = |(cell, width): (&String, &usize)| {
        let cell = cut(cell, *width);
        let padding = " ".repeat(width.saturating_sub(cell.width()));
        cell + &padding + GAP
    };
    let line = |row: &Vec<String>| String::from_iter(row.iter().zip(&widths).map(padded));
    rows.iter().map(|row| line(row).trim_end().into()).collect()
}

fn shortened(mut lines: Vec<String>, height: usize) -> Vec<String> {
    if lines.len() > height {
        let hidden = lines.len() - height + 1;
        lines.truncate(height);
        if let Some(last) = lines.last_mut() {
            *last = format!("… {hidden} more lines");
        }
    }
    lines
}

pub fn cut(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let mut used = 1;
    let fitting = text.chars().take_while(|c| {
        used += c.width().unwrap_or(0);
        used <= width
    });
    fitting.chain((width > 0).then_some('…')).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_is_one_row_at_the_place_of_its_first_element() {
        let ids = ["a/job/s:1", "a/job/t", "a/job/s:2", "b/job/s:7"];
        let rows = [(0, "a/job/s ×2"), (1, "a/job/t"), (3, "b/job/s:7")];
        assert_eq!(
            fold(&ids, false),
            rows.map(|(at, name)| (at, name.to_owned()))
        );
        assert_eq!(fold(&ids, true)[0].1, "a/job/s ×2+");
    }

    #[test]
    fn a_frame_fits_any_window_and_keeps_users_text_from_steering_it() {
        let card = |index: usize| {
            let mut card = CardStatus::default();
            card.card = index.to_string();
            card.fault = Some("風扇が壊れた\x1b[2J\n".repeat(9));
            card
        };
        let (items, next) = (Vec::new(), None);
        let frame = Frame {
            at: Time(0),
            cards: (0..12).map(card).collect(),
            waiters: Page { items, next },
        };
        for (width, height) in [(0, 0), (1, 1), (2, 3), (31, 4), (80, 9), (80, 24)] {
            let lines = frame.lines(Window { width, height });
            assert_eq!(lines.len(), height.min(16), "{lines:?}");
            let fits = |line: &String| line.width() <= width && !line.contains(char::is_control);
            assert!(lines.iter().all(fits), "{lines:?}");
        }
    }
}

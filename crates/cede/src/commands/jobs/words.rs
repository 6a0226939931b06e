//! Puts jobs on this machine into words, one by one and as arrays.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Span, listed};
use cede_local::{JobRecord, Particulars, Restart, State};

use crate::output::{or_dash, plain};

/// Of a command in a table that is not wide.
const MOST_LETTERS: usize = 32;

pub fn in_seconds(span: Span) -> String {
    Span::secs(span.0.max(0) / 1000).to_string()
}

/// As it would be typed.
fn command(particulars: &Particulars) -> String {
    shell_words::join(&particulars.command)
}

/// A job's cells in a table. Those that the caller may not read are dashes.
pub struct Cells {
    pub ran: Option<String>,
    pub cards: String,
    pub command: String,
    pub directory: String,
    pub log: String,
}

impl Cells {
    pub fn of(job: Option<&JobRecord>, wide: bool) -> Self {
        let particulars = job.and_then(|job| job.particulars.as_ref());
        let shortened = |text: String| match text.char_indices().nth(MOST_LETTERS) {
            Some((end, _)) if !wide => format!("{}…", &text[..end]),
            _ => text,
        };
        Self {
            ran: job.and_then(|job| job.ran).map(in_seconds),
            cards: or_dash(job.and_then(|job| cards([job]))),
            command: or_dash(particulars.map(command).map(shortened)),
            directory: or_dash(particulars.map(|one| one.directory.display())),
            log: or_dash(particulars.and_then(|one| Some(one.log.as_ref()?.display()))),
        }
    }

    /// Each of an array's jobs has a run time and a log of its own.
    pub fn of_array(jobs: &[&JobRecord], wide: bool) -> Self {
        Self {
            ran: None,
            cards: or_dash(cards(jobs.iter().copied())),
            log: "-".into(),
            ..Self::of(jobs.first().copied(), wide)
        }
    }
}

/// Those that the jobs hold, or that they ended on.
fn cards<'a>(jobs: impl IntoIterator<Item = &'a JobRecord>) -> Option<String> {
    let holding = jobs
        .into_iter()
        .filter(|job| job.ending.is_some() || !job.cards.is_empty());
    let all = BTreeSet::from_iter(
        holding
            .flat_map(|job| &job.last_cards)
            .map(|card| (card.len(), card.as_str())),
    );
    let names = Vec::from_iter(all.into_iter().map(|(_, card)| card));
    (!names.is_empty()).then(|| names.join(","))
}

/// The labels and values that `cede why` adds for a job.
pub fn fields(job: &JobRecord) -> Vec<(&'static str, String)> {
    let mut known = vec![("Cards", cards([job])), ("Ran", job.ran.map(in_seconds))];
    if let Some(particulars @ Particulars { terms, after, .. }) = &job.particulars {
        let retries = match terms.restart {
            Some(Restart::Always) => Some(format!("{}, after any exit", job.restarts)),
            Some(_) => Some(format!("{}, after any failure", job.restarts)),
            None => (terms.retries > 0).then(|| format!("{} of {}", job.restarts, terms.retries)),
        };
        known.extend([
            (
                "Time limit",
                terms.time_limit.map(|limit| limit.to_string()),
            ),
            ("Retries", retries),
            ("After", (!after.is_empty()).then(|| listed(after))),
            ("Command", Some(command(particulars))),
            (
                "Directory",
                Some(particulars.directory.display().to_string()),
            ),
            (
                "Log",
                particulars
                    .log
                    .as_ref()
                    .map(|log| log.display().to_string()),
            ),
        ]);
    }
    known
        .into_iter()
        .filter_map(|(label, value)| Some((label, value?)))
        .collect()
}

/// Its outcome, or else what it is doing.
pub fn state(job: &JobRecord) -> String {
    match (&job.outcome, job.state) {
        (Some(outcome), _) => outcome.in_short(),
        (None, Some(State::Running)) => "running",
        (None, Some(State::Suspended)) => "suspended",
        (None, _) => "waiting",
    }
    .into()
}

/// Such as `2 running, 98 waiting`.
pub fn counted(words: impl Iterator<Item = String>) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    words.for_each(|word| *counts.entry(word).or_default() += 1);
    Vec::from_iter(counts.iter().map(|(word, count)| format!("{count} {word}"))).join(", ")
}

pub fn tally(jobs: &[JobRecord]) -> String {
    counted(jobs.iter().map(state))
}

/// A line for each job, in the words of `alone`. Several of one array share a line, which counts the
/// words of `among_many`.
pub fn by_array(
    jobs: &[JobRecord],
    alone: impl Fn(&JobRecord) -> String,
    among_many: impl Fn(&JobRecord) -> String,
) -> Vec<String> {
    let array_of = |job: &JobRecord| Some(job.element.as_ref()?.array.clone());
    let line = |group: Vec<&JobRecord>| match array_of(group[0]).filter(|_| group.len() > 1) {
        Some(array) => format!("{array}: {}", counted(group.into_iter().map(&among_many))),
        None => format!("{} {}", group[0].workload, alone(group[0])),
    };
    grouped(jobs, array_of)
        .into_iter()
        .map(|group| plain(&line(group)))
        .collect()
}

/// Those of one key together, in the place of the first. One that has no key stays alone.
pub fn grouped<'a, T, K: Ord>(all: &'a [T], key: impl Fn(&'a T) -> Option<K>) -> Vec<Vec<&'a T>> {
    let (mut groups, mut places) = (Vec::<Vec<_>>::new(), BTreeMap::new());
    for one in all {
        let next = groups.len();
        match key(one).map(|key| *places.entry(key).or_insert(next)) {
            Some(place) if place < next => groups[place].push(one),
            _ => groups.push(vec![one]),
        }
    }
    groups
}

//! A card as a row of a table, for `cede cards` and `cede top`.

use std::collections::BTreeMap;

use cede_local::cards::{CardHolder, CardState, CardStatus, OutsideUse};

use crate::output::or_dash;

/// A row names this many of a card's outside users, and counts the rest.
const MOST_NAMED: usize = 3;

/// Each heading, and whether any of the cards has something under it.
pub fn columns(cards: &[CardStatus]) -> [(&'static str, bool); 8] {
    let any = |has: fn(&CardStatus) -> bool| cards.iter().any(has);
    [
        ("CARD", true),
        ("MODEL", true),
        ("STATE", true),
        ("HOLDER", true),
        ("ACTIVITY", any(|card| card.activity.is_some())),
        ("MEMORY", any(|card| card.memory_total.is_some())),
        ("OUTSIDE USE", any(|card| !card.outside.is_empty())),
        ("NOTE", any(|card| !note(card).is_empty())),
    ]
}

pub fn cells(card: &CardStatus) -> [String; 8] {
    let holder = |holder: &CardHolder| match &holder.submitter {
        Some(submitter) => format!("{} ({submitter})", job(holder)),
        None => job(holder),
    };
    let memory = |total| {
        format!(
            "{}/{}Gi",
            or_dash(card.memory_used.map(gibibytes)),
            gibibytes(total)
        )
    };
    let mut outside = Vec::from_iter(card.outside.iter().take(MOST_NAMED).map(outside_use));
    if card.outside.len() > MOST_NAMED {
        outside.push(format!("{} more", card.outside.len() - MOST_NAMED));
    }
    [
        card.card.clone(),
        card.model.clone(),
        format!("{:?}", card.state),
        or_dash(card.holder.as_ref().map(holder)),
        or_dash(card.activity.map(|percent| format!("{percent}%"))),
        or_dash(card.memory_total.map(memory)),
        outside.join("; "),
        note(card),
    ]
}

pub fn job(job: &CardHolder) -> String {
    (job.workload.as_ref()).map_or_else(|| "another project's job".into(), ToString::to_string)
}

fn gibibytes(bytes: u64) -> String {
    let figure = format!("{:.1}", bytes as f64 / f64::from(1 << 30));
    figure.trim_end_matches(".0").into()
}

fn outside_use(one: &OutsideUse) -> String {
    let who = match (&one.user, &one.program, one.pid) {
        (Some(user), Some(program), Some(pid)) => format!("{user}: {program}, pid {pid}"),
        _ => "unknown process".into(),
    };
    let of_job = one.job.as_ref().map(|one| format!("of {}", job(one)));
    let memory = one.memory_bytes.map(|bytes| gibibytes(bytes) + "Gi");
    Vec::from_iter([who].into_iter().chain(of_job).chain(memory)).join(", ")
}

fn note(card: &CardStatus) -> String {
    let disabled = card
        .out_of_service
        .as_ref()
        .map(|record| match &record.reason {
            Some(reason) => format!("{reason} ({})", record.by),
            None => format!("disabled by {}", record.by),
        });
    Vec::from_iter(disabled.into_iter().chain(card.fault.clone())).join("; ")
}

/// Such as `8 GPUs: 5 held, 1 in outside use, 2 free`. Each is counted once.
pub fn totals(cards: &[CardStatus]) -> String {
    let mut counts = BTreeMap::from([(CardState::Free, 0)]);
    for card in cards {
        *counts.entry(card.state).or_default() += 1;
    }
    let count = |(state, count): (CardState, usize)| match state {
        CardState::Outside => format!("{count} in outside use"),
        state => format!("{count} {state:?}").to_lowercase(),
    };
    let plural = if cards.len() == 1 { "" } else { "s" };
    let counts = Vec::from_iter(counts.into_iter().map(count)).join(", ");
    format!("{} GPU{plural}: {counts}", cards.len())
}

//! Recent borrowing, and which of two borrowers it puts first.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use cede_engine::{MeterV2, Span, Time};

use crate::accounts::Account;
use crate::state::State;

/// A plan may go by a reading that is as old as this part of a half-life.
const READINGS_PER_HALF_LIFE: i64 = 2048;
/// What is borrowed now counts as if it went on for this part of a half-life.
const LOOK_AHEAD: i64 = 128;

/// GPU-milliseconds above quota, each counting for half after every half-life.
pub fn recent_borrowing(meter: &MeterV2, half_life: Span, at: Time) -> f64 {
    let half_life = half_life.0.max(1) as f64;
    let left = 0.5_f64.powf((at - meter.as_of).0.max(0) as f64 / half_life);
    let since = meter.borrowed_gpus.as_f64() * half_life / LN_2 * (1.0 - left);
    meter.recent_borrowing.0 as f64 * left + since
}

/// How far whole numbers may be from so many GPU-milliseconds.
pub fn rounding(amount: f64, meter: &MeterV2, half_life: Span) -> f64 {
    3.0 + (amount + meter.borrowed_gpus.as_f64() * half_life.0 as f64) * 1e-9
}

/// The least and the most that an account's recent borrowing for its weight may be taken to be.
fn debt(state: &State, account: &Account, half_life: Span) -> (f64, f64) {
    let meter = state.cluster.meters.get(&account.id);
    let meter = meter.copied().unwrap_or_default();
    let part = |parts: i64| Span((half_life.0 / parts).max(1000));
    let ahead = meter.borrowed_gpus.as_f64() * part(LOOK_AHEAD).0 as f64;
    let [then, now] = [state.now - part(READINGS_PER_HALF_LIFE), state.now]
        .map(|at| recent_borrowing(&meter, half_life, at) + ahead);
    if then == 0.0 && now == 0.0 {
        return (0.0, 0.0);
    }
    let (slack, weight) = (rounding(now, &meter, half_life), account.weight as f64);
    let for_weight = |amount: f64| amount * 1000.0 / weight;
    (
        for_weight(then.min(now) - slack) - 1.0,
        for_weight(then.max(now) + slack),
    )
}

/// Which of two projects' borrowers goes first, level by level from the top. `None` where that is
/// too close to tell.
pub fn compare(state: &State, projects: [&str; 2]) -> Option<Ordering> {
    let Some(half_life) = state.cluster.half_life else {
        return Some(Ordering::Equal);
    };
    let mut paths = projects.map(|project| Vec::from_iter(state.cluster.accounts.path(project)));
    loop {
        let accounts = paths.each_mut().map(Vec::pop);
        match accounts {
            [None, None] => return Some(Ordering::Equal),
            [Some(one), Some(other)] if one.id == other.id => continue,
            _ => {}
        }
        let [one, other] =
            accounts.map(|it| it.map_or((0.0, 0.0), |it| debt(state, it, half_life)));
        if one.1 < other.0 {
            return Some(Ordering::Less);
        } else if other.1 < one.0 {
            return Some(Ordering::Greater);
        } else if one != (0.0, 0.0) || other != (0.0, 0.0) {
            return None;
        }
    }
}

//! Which of the borrowers of equal priority goes first. This only orders the line.

use std::sync::Arc;

use super::quota;
use crate::ledger::View;
use crate::model::{Cost, Gpus, MeterV2, Span, Time};
use crate::world::{AccountKey, exact};

/// Recent borrowing is read anew this often in one half-life, so that the order of the line does
/// not change with every moment.
const READINGS_PER_HALF_LIFE: i64 = 2048;
/// What is borrowed now counts as if it went on for this part of a half-life.
const LOOK_AHEAD: i64 = 128;

/// The 1 of fixed-point fractions.
const ONE: u128 = 1 << 60;
const LN_2: u128 = 799_144_290_325_165_978;

/// 2 to the powers of -1/2, -1/4, -1/8 and so on.
const ROOTS_OF_A_HALF: [u128; 40] = {
    let (mut roots, mut root, mut at) = ([0; 40], ONE / 2, 0);
    while at < roots.len() {
        root = (root * ONE).isqrt();
        (roots[at], at) = (root, at + 1);
    }
    roots
};

/// The fraction of any borrowing that still counts after `elapsed`.
fn remaining(elapsed: Span, half_life: Span) -> u128 {
    let [elapsed, half_life] = [elapsed.0, half_life.0.max(1)].map(|ms| ms.max(0) as u128);
    let places = ROOTS_OF_A_HALF.len();
    let fraction = ((elapsed % half_life) << places) / half_life;
    let roots = ROOTS_OF_A_HALF.iter().zip((0..places).rev());
    let roots = roots.filter(|(_, place)| fraction >> place & 1 == 1);
    let within = roots.fold(ONE, |left, (root, _)| left * root / ONE);
    within >> (elapsed / half_life).min(127)
}

/// A meter's recent borrowing at a later time.
pub fn recent_at(view: &View, meter: &MeterV2, at: Time) -> Cost {
    let Some(half_life) = view.half_life() else {
        return Cost::ZERO;
    };
    let left = remaining(at - meter.as_of, half_life);
    // What borrowing as much as now would come to if it went on for ever.
    let for_ever = u128::from(meter.borrowed_gpus.during(half_life).0) * ONE / LN_2;
    let recent = (u128::from(meter.recent_borrowing.0) * left + for_ever * (ONE - left)) / ONE;
    Cost(u64::try_from(recent).unwrap_or(u64::MAX))
}

/// What an account's meter counts as borrowed from now on.
pub fn borrowed_now(view: &View, account: AccountKey) -> Gpus {
    let is_on = view.half_life().is_some();
    exact(if is_on {
        quota::gpus_above(view, account, |usage| usage.running_gpus)
    } else {
        0
    })
}

/// An account's recent borrowing, counting what runs now.
pub fn recent_borrowing(view: &View, account: AccountKey) -> Option<Cost> {
    let (half_life, meter) = (view.half_life()?, &view.metered_account(account).meter);
    let every = (half_life.0 / READINGS_PER_HALF_LIFE).max(1000);
    let read_at = Time(view.now.0 - view.now.0.rem_euclid(every));
    let ahead = meter
        .borrowed_gpus
        .during(Span((half_life.0 / LOOK_AHEAD).max(1000)));
    let recent = recent_at(view, meter, read_at) + ahead;
    if recent > Cost::ZERO {
        view.reached(read_at + Span(every));
    }
    Some(recent)
}

/// The recent borrowing of a project's accounts for their weights, from the top down. The least goes
/// first.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Debts(Option<Arc<[u64]>>);

pub fn debts(view: &View, project: AccountKey) -> Debts {
    let debt = |key: &AccountKey| {
        let recent = recent_borrowing(view, *key)?;
        let weight = view.account(*key).stated()?.sharing.weight.max(1);
        Some(u64::try_from(u128::from(recent.0) * 1000 / u128::from(weight)).unwrap_or(u64::MAX))
    };
    let mut debts = Vec::from_iter(view.path(project).iter().rev().filter_map(debt));
    // A project is not behind another only for having more tenants above it.
    while debts.pop_if(|debt| *debt == 0).is_some() {}
    Debts((!debts.is_empty()).then(|| debts.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn borrowing_counts_for_half_after_each_half_life() {
        let millionths = |hours| remaining(Span::hours(hours), Span::hours(6)) * 1_000_000 / ONE;
        assert_eq!(
            [0, 2, 3, 6, 15, 6000].map(millionths),
            [1_000_000, 793_700, 707_106, 500_000, 176_776, 0]
        );
    }
}

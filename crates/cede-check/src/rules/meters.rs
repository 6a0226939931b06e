//! Each account's meter says what runs beneath it, and what it has borrowed of late.

use cede_engine::{AccountId, Dimension, MeterV2};

use crate::accounts::Account;
use crate::cards::units;
use crate::fair_share::{recent_borrowing, rounding};
use crate::share::Load;
use crate::state::State;
use crate::violation::{Findings, Rule};

/// A new reading carries on the borrowing of the last.
pub fn reading(state: &State, id: &AccountId, new: &MeterV2, found: &mut Findings) {
    let (Some(half_life), Some(old)) = (state.cluster.half_life, state.cluster.meters.get(id))
    else {
        return;
    };
    let (due, said) = (
        recent_borrowing(old, half_life, new.as_of),
        new.recent_borrowing.0,
    );
    // A reading is rounded once more for each start or end that the meter hears of late.
    if (said as f64 - due).abs() > 100.0 * rounding(due, old, half_life) {
        let fault = format!("gives {id} {said} GPU-ms of recent borrowing, and not {due:.0}");
        found.add_for_plan(Rule::Consistent, fault);
    }
}

/// The GPUs above an account's quota: in all, or else model by model.
fn above_quota(account: &Account, running: &Load) -> u128 {
    let models = running.by_model(account).into_iter();
    let of_models = models.map(|(model, gpus)| gpus.saturating_sub(account.quota_of(model)));
    let in_all = running
        .gpus()
        .saturating_sub(account.quota[&Dimension::Gpus]);
    in_all.max(of_models.sum())
}

pub fn are_current(state: &State, found: &mut Findings) {
    let cluster = state.cluster;
    let is_fair = cluster.half_life.is_some();
    for account in cluster.accounts.iter() {
        if !is_fair && account.budget.is_none() {
            continue;
        }
        let id = &account.id;
        let meter = cluster.meters.get(id).copied().unwrap_or_default();
        let running = state.used_by_workloads(account, |work| work.run().is_some());
        if units(meter.gpus) != running.gpus() {
            let fault = format!(
                "meters {} GPUs for {id}, which is not what runs",
                meter.gpus
            );
            found.add_for_plan(Rule::Budget, fault);
        }
        if is_fair && units(meter.borrowed_gpus) != above_quota(account, &running) {
            let borrowed = meter.borrowed_gpus;
            let fault = format!("meters {borrowed} GPUs as borrowed by {id}, which is not so");
            found.add_for_plan(Rule::Consistent, fault);
        }
    }
}

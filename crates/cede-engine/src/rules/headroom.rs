//! Keeps work that cannot save from borrowing what is likely to be taken back again.
//!
//! Each stop throws away all of such a workload's run, and the last free GPUs of a busy cluster are
//! the first that their owners will want. So once it has been stopped, it borrows again only while
//! there is headroom.

use super::claims::Claim;
use super::{patience, policy};
use crate::ledger::{Headroom, View};
use crate::model::Time;
use crate::world::{Amount, CARD, Work};

/// Headroom is rounded down to whole nodes of this many GPUs.
const STEP: Amount = 8 * CARD;
/// Less headroom than this is not kept.
const LEAST: Amount = 16 * CARD;

pub fn of_cluster(view: &View) -> Headroom {
    let percent = Amount::from(view.settings.headroom_percent);
    let gpus = view.allocatable_gpus() * percent / 100 / STEP * STEP;
    (gpus >= LEAST && policy(view).patient).then(|| (gpus, view.free_gpus() >= gpus))
}

/// For a Job below `medium` that has been stopped, and has shown no way to save.
pub fn needed_until(view: &View, work: &Work) -> Option<Time> {
    let (declared, most) = (&work.declared, view.settings.headroom_max_wait);
    let saves = declared.checkpoint_time.is_some()
        || declared.checkpoint_interval.is_some()
        || work.spec.declared.last_checkpoint.is_some()
        || work.standing.saved.last.is_some()
        || work.ways.on_stop.is_some();
    let is_at_risk =
        work.standing.interruptions > 0 && work.priority() < 0 && work.service().is_none();
    let needs = is_at_risk && !saves && !patience::has_waited(view, work, most);
    needs.then(|| view.now + (most - patience::waited(view, work)))
}

/// The headroom that a waiter must keep to, if any.
pub fn for_waiter(view: &View, work: &Work, claim: &Claim) -> Headroom {
    let borrows = !claim.entitled && !claim.reserved && claim.bound.is_none();
    if borrows && claim.share.gpus() > 0 && needed_until(view, work).is_some() {
        return view.headroom();
    }
    None
}

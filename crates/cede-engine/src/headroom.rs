//! Keeps work that cannot save from borrowing what is likely to be taken back again.
//!
//! Each stop throws away all of such a workload's run, and the last free GPUs of a busy cluster are
//! the first that their owners will want. So once it has been stopped, it borrows again only while
//! there is headroom.

use crate::engine::Engine;
use crate::model::{Span, Time, VictimRule};
use crate::placement::room::Want;
use crate::quota::Claim;
use crate::state::amounts::{Amount, narrow};

/// Headroom is rounded down to whole nodes of this many GPUs.
const STEP: Amount = 8;
/// A cluster too small for this much keeps none.
const LEAST: Amount = 16;

impl Engine {
    /// Until when it is wary: it is below `medium`, has been stopped, and has shown no way to save.
    pub(crate) fn wary_until(&self, index: usize, now: Time) -> Option<Time> {
        let work = &self.works[index];
        (work.standing.interruptions > 0 && work.priority() < 0 && work.spec.replica_of.is_none())
            .then_some(())?;
        let declared = &work.declared;
        let saves = declared
            .checkpoint_time
            .or(declared.checkpoint_interval)
            .is_some()
            || work.spec.declared.last_checkpoint.is_some()
            || work.standing.saved.last.is_some();
        let left = self.settings.headroom_max_wait - self.waited(index, now);
        (!saves && left > Span::ZERO).then_some(now + left)
    }

    /// How many GPUs must be free for it to start, if that is any.
    pub(crate) fn headroom_for(&self, index: usize, claim: &Claim, now: Time) -> Option<Amount> {
        let borrows =
            !claim.inside && !claim.reserved && claim.bound.is_none() && claim.share.gpus() > 0;
        self.wary_until(index, now)
            .filter(|_| borrows && self.settings.victims == VictimRule::LeastCost)?;
        Some(self.nodes.gpus * Amount::from(self.settings.headroom_percent) / 100 / STEP * STEP)
            .filter(|gpus| *gpus >= LEAST)
    }

    /// [`Self::headroom_for`], while fewer are free.
    pub(crate) fn lacks_headroom(&self, want: &Want) -> Option<u64> {
        let free = || {
            self.nodes
                .free_gpus
                .values()
                .map(|free| free.total)
                .sum::<Amount>()
        };
        self.headroom_for(want.index, &want.claim, want.now)
            .filter(|headroom| free() < *headroom)
            .map(narrow)
    }
}

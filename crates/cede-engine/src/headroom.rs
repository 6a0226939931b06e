//! Keeps work that cannot save from borrowing what is likely to be taken back again.
//!
//! Each stop throws away all of such a workload's run, and the last free GPUs of a busy cluster are the first that
//! their owners will want. So once it has been stopped, it borrows again only while there is headroom.

use crate::engine::Engine;
use crate::model::{Time, VictimRule};
use crate::quota::Claim;
use crate::state::amounts::{Amount, narrow};
use crate::state::work::Work;

/// Headroom is rounded down to whole nodes of this many GPUs.
const STEP: Amount = 8;
/// A cluster too small for this much keeps none.
const LEAST: Amount = 16;

impl Engine {
    /// It is below `medium`, has been stopped, and has shown no way to save.
    pub(crate) fn is_wary(&self, work: &Work) -> bool {
        let declared = &work.declared;
        let saves = declared.checkpoint_time.or(declared.checkpoint_interval).is_some()
            || work.spec.declared.last_checkpoint.is_some()
            || work.standing.saved.last.is_some();
        work.standing.interruptions > 0 && work.priority() < 0 && !saves && work.spec.replica_of.is_none()
    }

    /// How many GPUs must be free for it to start before its deadline, if that is any.
    pub(crate) fn headroom_for(&self, work: &Work, claim: &Claim) -> Option<Amount> {
        let borrows = !claim.inside && !claim.reserved && claim.bound.is_none() && claim.share.gpus() > 0;
        (borrows && self.settings.victims == VictimRule::LeastCost && self.is_wary(work)).then_some(())?;
        Some(self.nodes.gpus * Amount::from(self.settings.headroom_percent) / 100 / STEP * STEP)
            .filter(|gpus| *gpus >= LEAST)
    }

    pub(crate) fn headroom_deadline(&self, index: usize, now: Time) -> Time {
        now + (self.settings.headroom_max_wait - self.waited(index, now))
    }

    /// [`Self::headroom_for`], while fewer are free.
    pub(crate) fn lacks_headroom(&self, work: &Work, claim: &Claim) -> Option<u64> {
        let free: Amount = self.nodes.free_gpus.values().map(|free| free.total).sum();
        self.headroom_for(work, claim).filter(|headroom| free < *headroom).map(narrow)
    }
}

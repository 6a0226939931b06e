//! Who is inside a quota, and who borrows.

use cede_engine::Dimension;

use crate::accounts::{Account, HEIGHTS};
use crate::assured::Assured;
use crate::share::{Load, Share};
use crate::state::State;

/// Whether a workload is inside quota at its project, and at each tenant above that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inside(pub [bool; HEIGHTS]);

impl Inside {
    pub const fn project(self) -> bool {
        self.0[0]
    }

    /// What comes before the workload at an account, beside higher ranks, where this says so far only
    /// where it is inside at the nearer ones.
    pub fn assured_ahead(self, state: &State, account: &Account, rank: i64) -> Assured {
        if self.0.contains(&true) {
            return Assured::default();
        }
        state.assured_below(account, rank)
    }

    /// The height of the nearest such account, or one above them all.
    pub fn nearest(self) -> usize {
        self.0.iter().position(|is| *is).unwrap_or(HEIGHTS)
    }
}

/// One workload's usage against the quota of one of its accounts.
pub struct Usage<'a> {
    account: &'a Account,
    own: Share,
    /// What fills the quota before the workload does.
    others: Share,
    /// It passes the quota of a model that it has.
    exceeds_model: bool,
    /// It does so by more than names that match no card excuse.
    borrows_model: bool,
    /// The others have all of that quota even without it.
    is_model_used_up: bool,
}

impl<'a> Usage<'a> {
    pub fn new(account: &'a Account, own: &Load, others: &Load, assured: &Assured) -> Self {
        let mut usage = Self {
            account,
            own: own.share,
            others: others.share + assured.share,
            exceeds_model: false,
            borrows_model: false,
            is_model_used_up: false,
        };
        let filled = others.by_model(account);
        for (model, gpus) in own.by_model(account) {
            let filled = filled.get(&model).unwrap_or(&0) + assured.of_model(model);
            let quota = account.quota_of(model);
            usage.exceeds_model |= filled + gpus > quota;
            let excused = quota + model.map_or(account.unmatched_quota, |_| 0);
            usage.borrows_model |= filled + gpus > excused;
            usage.is_model_used_up |= filled >= excused;
        }
        usage
    }

    fn quota(&self, dimension: Dimension) -> Option<u128> {
        self.account.quota.get(&dimension).copied()
    }

    fn exceeds(&self, dimension: Dimension) -> bool {
        self.quota(dimension)
            .is_some_and(|quota| self.own.get(dimension) + self.others.get(dimension) > quota)
    }

    pub fn inside_quota(&self) -> bool {
        !self.exceeds_model
            && self
                .own
                .dimensions()
                .all(|dimension| !self.exceeds(dimension))
            && self
                .own
                .dimensions()
                .any(|dimension| self.quota(dimension).is_some_and(|quota| quota > 0))
    }

    /// Whether the workload borrows a resource of this dimension, or of none. With `wholly`, the
    /// account must have all of its quota even without the workload.
    pub fn borrows(&self, dimension: Option<Dimension>, wholly: bool) -> bool {
        if self.inside_quota() {
            return false;
        }
        let is_taken = |dimension| {
            let reaches = |quota| self.others.get(dimension) >= quota;
            self.exceeds(dimension) && (!wholly || self.quota(dimension).is_some_and(reaches))
        };
        let model_is_taken = self.borrows_model && (!wholly || self.is_model_used_up);
        match dimension {
            Some(Dimension::Gpus) => {
                is_taken(Dimension::Gpus) || is_taken(Dimension::GpuMemory) || model_is_taken
            }
            Some(rationed) if self.quota(rationed).is_some() => is_taken(rationed),
            _ => {
                !self.exceeds_model && !self.own.dimensions().any(|one| self.exceeds(one))
                    || self.own.dimensions().any(is_taken)
                    || model_is_taken
            }
        }
    }
}

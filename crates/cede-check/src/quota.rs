//! Who is inside a quota, and who borrows.

use cede_engine::{Dimension, Project};

use crate::share::Share;

/// One workload's usage against its project's quota.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub project: &'a Project,
    pub own: Share,
    /// What fills the quota before the workload does.
    pub others: Share,
}

impl Usage<'_> {
    pub fn quota(&self, dimension: Dimension) -> Option<u128> {
        match (dimension, self.project.quota.get(&dimension)) {
            (Dimension::Workloads, _) => None,
            (Dimension::Gpus, None) => Some(0),
            (_, quota) => quota.copied().map(u128::from),
        }
    }

    fn exceeds(&self, dimension: Dimension) -> bool {
        self.quota(dimension)
            .is_some_and(|quota| self.own.get(dimension) + self.others.get(dimension) > quota)
    }

    pub fn inside_quota(&self) -> bool {
        self.own
            .dimensions()
            .all(|dimension| !self.exceeds(dimension))
            && self
                .own
                .dimensions()
                .any(|dimension| self.quota(dimension).is_some_and(|quota| quota > 0))
    }

    /// Whether the workload borrows a resource of this dimension, or of none. With `wholly`, the
    /// project must have all of its quota even without the workload.
    pub fn borrows(&self, dimension: Option<Dimension>, wholly: bool) -> bool {
        if self.inside_quota() {
            return false;
        }
        let is_taken = |dimension| {
            let reaches = |quota| self.others.get(dimension) >= quota;
            self.exceeds(dimension) && (!wholly || self.quota(dimension).is_some_and(reaches))
        };
        match dimension {
            Some(Dimension::Gpus) => is_taken(Dimension::Gpus) || is_taken(Dimension::GpuMemory),
            Some(rationed) if self.quota(rationed).is_some() => is_taken(rationed),
            _ => {
                !self.own.dimensions().any(|one| self.exceeds(one))
                    || self.own.dimensions().any(is_taken)
            }
        }
    }
}

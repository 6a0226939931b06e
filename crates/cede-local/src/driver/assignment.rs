//! Chooses which cards each run gets. The engine only counts them.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::WorkloadId;

use super::{LiveJob, LocalDriver};
use crate::cards::Gpu;

impl LocalDriver {
    /// Gives cards to runs that have none, and takes back those of runs that are over.
    pub(super) fn assign_cards(&mut self) {
        for job in self.jobs.values_mut() {
            if job.row.standing.run.is_none() {
                job.row.cards.clear();
                job.launched = false;
            }
        }
        let lacks_cards =
            |job: &LiveJob| job.row.cards.is_empty() && !job.row.standing.slots().is_empty();
        let ids = self.unstored.jobs.iter();
        let ids = ids.filter(|id| self.jobs.get(*id).is_some_and(lacks_cards));
        // Frozen jobs go first, since they want the cards that they had.
        let (thawing, fresh): (Vec<WorkloadId>, Vec<_>) = ids
            .cloned()
            .partition(|id| self.jobs[id].frozen().is_some());
        for id in thawing.iter().chain(&fresh) {
            let cards = self.choose_cards(&self.jobs[id]);
            if let Some(job) = self.jobs.get_mut(id) {
                job.row.cards = cards;
            }
        }
    }

    /// These may be fewer than the job needs, and its start then fails.
    fn choose_cards(&self, job: &LiveJob) -> Vec<String> {
        let taken = BTreeSet::from_iter(self.jobs.values().flat_map(|job| &job.row.cards));
        let slots = job.row.standing.slots();
        let own = job.frozen().map_or(&[][..], |freeze| &freeze.cards);
        let needs_own = (job.frozen()).is_some_and(|freeze| !self.can_thaw_elsewhere(freeze));
        // Frozen jobs' cards go last, and last of all those of one for which room is held.
        let mut wanted = BTreeMap::<_, bool>::new();
        for other in self.jobs.values() {
            for card in other.frozen().iter().flat_map(|freeze| &freeze.cards) {
                *wanted.entry(card).or_default() |= other.row.standing.hold.is_some();
            }
        }
        let avoidance = |gpu: &Gpu| {
            let (is_own, node) = (own.contains(&gpu.name), self.cards.node_of(gpu));
            let is_free = !taken.contains(&gpu.name) && self.sensing.may_hand_out(gpu);
            let fits = slots.iter().any(|slot| slot.node == node) && (is_own || !needs_own);
            (is_free && fits).then(|| (!is_own, wanted.get(&gpu.name).copied()))
        };
        (self.cards).choose(job.row.job.submission.gpus as usize, avoidance)
    }
}

//! Chooses which cards each run gets. The engine only counts them.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::WorkloadId;

use super::{LiveJob, LocalDriver};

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
        let slots = job.row.standing.slots().iter();
        let mut free = Vec::from_iter(
            slots
                .flat_map(|slot| self.cards.on(&slot.node))
                .filter(|gpu| !taken.contains(&gpu.name) && self.sensing.is_healthy(gpu))
                .map(|gpu| gpu.name.clone()),
        );
        let own = job.frozen().map_or(&[][..], |freeze| &freeze.cards);
        if job
            .frozen()
            .is_some_and(|freeze| !self.can_thaw_elsewhere(freeze))
        {
            free.retain(|card| own.contains(card));
        }
        // Frozen jobs' cards go last, and last of all those of one for which room is held.
        let mut wanted = BTreeMap::<_, bool>::new();
        for other in self.jobs.values() {
            for card in other.frozen().iter().flat_map(|freeze| &freeze.cards) {
                *wanted.entry(card).or_default() |= other.row.standing.hold.is_some();
            }
        }
        free.sort_by_key(|card| (!own.contains(card), wanted.get(card).copied()));
        free.truncate(job.row.job.submission.gpus as usize);
        free
    }
}

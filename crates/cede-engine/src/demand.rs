//! Which waiters more nodes would start.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{Dimension, HoldKind, Time, WorkloadId};
use crate::state::amounts::{Amount, Share};

impl Engine {
    /// The first `most` of each project's waiters that lack nothing but room, in the order in which
    /// they are served. A project's are counted together against its limits, so that all of
    /// them could run at once.
    pub fn waiting_for_room(&self, most: usize, now: Time) -> Vec<WorkloadId> {
        let mut waiters = Vec::new();
        for (_, line) in self.lines.iter() {
            let members = line.members.iter().map(|(.., index)| *index);
            for index in members
                .filter(|index| self.could_use_new_nodes(*index))
                .take(most)
            {
                let claim = self.claim(&self.works[index], now);
                // The members of a line are alike, so what keeps one back keeps them all.
                if claim.bound.is_some() {
                    break;
                }
                waiters.push((self.place_in_line(index, &claim), index));
            }
        }
        waiters.sort_unstable();

        let mut asked_by_account: BTreeMap<usize, Share> = BTreeMap::new();
        let mut chosen = Vec::new();
        for (_, index) in waiters {
            let work = &self.works[index];
            let (account, asked) = (
                &self.accounts[work.account],
                asked_by_account.entry(work.account).or_default(),
            );
            let claim = self.claim_for(work, *asked + work.form.share, now);
            let workloads = asked[Dimension::Workloads] + claim.share[Dimension::Workloads];
            let too_many = account.limit[Dimension::Workloads as usize]
                .is_some_and(|limit| account.staying()[Dimension::Workloads] + workloads > limit);
            if claim.bound.is_some() || too_many || workloads > most as Amount {
                continue;
            }
            *asked += work.form.share;
            asked[Dimension::Workloads] = workloads;
            chosen.push(work.id().clone());
        }
        chosen
    }

    /// How many pods of each set a workload starts with, and the GPU models that it accepts, by its
    /// own word or its project's defaults.
    pub fn needs_to_start(&self, id: &WorkloadId) -> Option<(Vec<u32>, &[String])> {
        let form = &self.work(id)?.form;
        Some((
            form.sets.iter().map(|set| set.fewest).collect(),
            &form.models,
        ))
    }

    /// Not one whose room is being freed already, nor one that is kept off every node after a
    /// failed start.
    fn could_use_new_nodes(&self, index: usize) -> bool {
        let work = &self.works[index];
        let avoids_every_node = work
            .standing
            .avoids
            .as_ref()
            .is_some_and(|avoided| avoided.nodes.is_empty());
        !work.spec.guest && work.hold(HoldKind::Freeing).is_none() && !avoids_every_node
    }
}

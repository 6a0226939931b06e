//! Brings the ledger and the crowds into step with the world, and wakes the readers of what that
//! changes.

use std::collections::BTreeSet;

use super::{State, Task};
use crate::ledger::{Allowance, Posting, Query, Reads, View};
use crate::model::{MOST_TENANT_LEVELS, Time};
use crate::rules::{allowance, charges, headroom, health, order, posting, room, turns};
use crate::world::{AccountKey, Change, WorkKey};

impl State {
    pub(super) fn post_changes(&mut self, now: Time) {
        let mut pending = BTreeSet::new();
        loop {
            pending.extend(self.world.changes.drain(..));
            let Some(change) = pending.pop_first() else {
                break;
            };
            let reads = Reads::unrecorded();
            self.post(&change, &reads, now);
            if !matches!(
                change,
                Change::Readings(_) | Change::Meter(_) | Change::Group(_)
            ) {
                self.expiries.sleep(change, &reads);
            }
        }
        let headroom = headroom::of_cluster(&self.view(&Reads::unrecorded(), now));
        self.ledger.post_headroom(headroom);
        self.wake_readers();
    }

    /// Changes that follow from this one are added to the world's.
    fn post(&mut self, change: &Change, reads: &Reads, now: Time) {
        let (world, view) = (
            &self.world,
            &View::new(&self.world, &self.ledger, reads, now),
        );
        match change {
            Change::Everything => {
                let works = Vec::from_iter(world.works.keys().map(Change::Work));
                self.world.changes.extend(works);
                self.wake_everything();
            }
            Change::Account(key) => self.post_account(*key, reads, now),
            Change::Node(key) => {
                let condition = health::condition(view, &world.nodes[*key], world.lost_after);
                let cards_have_changed =
                    self.ledger
                        .post_node(world, *key, condition, room::may_enter_once_open);
                // What is on a node counts by the node's size and its cards' memory.
                let view = View::new(world, &self.ledger, reads, now);
                let node = view.node(*key);
                let holders = view.holders(node).map(|one| Change::Work(one.work));
                let outside = node
                    .outside
                    .iter()
                    .map(|one| Change::Outside(one.of.pod.key.clone()));
                let mut changes = Vec::from_iter(holders.chain(outside));
                if cards_have_changed && world.cards.has_parts() {
                    // These may be the first parts that some workload could get.
                    changes.push(Change::Everything);
                }
                if cards_have_changed {
                    // A name of `quota.models` may now match other cards.
                    let names_models = |key: &AccountKey| {
                        view.allowance(*key)
                            .is_some_and(Allowance::has_quota_by_model)
                    };
                    changes.extend(
                        world
                            .accounts
                            .keys()
                            .filter(names_models)
                            .map(Change::Account),
                    );
                }
                self.world.changes.extend(changes);
            }
            Change::Bookings => {
                let windows = world.reservations.iter().map(|one| &one.spec);
                let edges = windows.flat_map(|spec| [Some(spec.start), spec.end]);
                edges.flatten().for_each(|edge| _ = view.reached(edge));
                self.ledger.post_bookings(world, now);
            }
            Change::Outside(key) => {
                let posting = world
                    .outside
                    .get(key)
                    .map(|one| posting::of_outsider(view, one));
                self.ledger.post_outside(world, key, posting);
            }
            Change::Work(key) => self.post_work(*key, reads, now),
            Change::Readings(work) => {
                self.ledger.changed.push(Query::Readings(*work));
                self.wake(Task::Tend(*work));
            }
            Change::Meter(account) => self.ledger.changed.push(Query::Meter(*account)),
            Change::Group(name) => self.ledger.changed.push(Query::group(name)),
        }
    }

    fn post_account(&mut self, key: AccountKey, reads: &Reads, now: Time) {
        let new = allowance::of(&self.view(reads, now), key);
        let old = self.ledger.post_account(&self.world, key, new.clone());
        if old.as_ref().is_some_and(|old| old.layout != new.layout) {
            self.world.note_all_beneath(key);
        }
        // A tenant's quota follows from those in it.
        let parent = self.world.accounts[key].parent();
        self.world.changes.extend(parent.map(Change::Account));
        self.wake(Task::Meter(key));
    }

    fn post_work(&mut self, key: WorkKey, reads: &Reads, now: Time) {
        let (view, work) = (&self.view(reads, now), self.world.works.get(key));
        let new = work.and_then(|work| posting::of(view, work));
        let likeness = work.and_then(|work| order::likeness(view, work));
        let entrant = work
            .filter(|_| likeness.is_some())
            .and_then(|work| turns::entrant(view, work));
        let tasks = work.map(Task::of_work);
        let claimant = work.filter(|work| charges::depend_on_cards(view, work));

        // A preemptor's posting and its victims' each depend on the other's standing.
        let old = view.posting(key);
        let mut linked =
            Vec::from_iter(old.into_iter().chain(&new).filter_map(|one| one.preemptor));
        let [before, after] = [old, new.as_ref()].map(victims_of);
        if before != after {
            linked.extend(
                before
                    .iter()
                    .chain(after)
                    .filter_map(|(id, _)| self.world.by_id.get(id)),
            );
        }
        self.world
            .changes
            .extend(linked.into_iter().map(Change::Work));
        if let Some(work) = claimant {
            self.ledger.post_form(&work.form, room::may_enter_once_open);
        }
        self.ledger.post(&self.world, key, new);
        self.ledger.post_entrant(key, entrant);
        self.requeue(key, likeness);

        crate::world::mark(&mut self.touched, key, tasks.is_some());
        match tasks {
            Some(tasks) => self.wake_all(tasks),
            None => {
                for task in [Task::Tend, Task::KeepHold, Task::StopVictims] {
                    self.memo.forget(&task(key));
                }
                // The memo drops its record of a query only when that changes.
                let heights = 1..=1 + MOST_TENANT_LEVELS as u8;
                let borrows = heights.map(|accounts| Query::Borrows(key, accounts));
                (self.ledger.changed).extend(borrows.chain([Query::Readings(key)]));
            }
        }
    }

    pub(super) fn wake_readers(&mut self) {
        let (mut last, mut woken) = (None, Vec::new());
        while let Some(changed) = self.ledger.changed.pop() {
            if last.replace(changed) == Some(changed) {
                continue;
            }
            for query in std::iter::successors(Some(changed), |query| query.wider()) {
                match query {
                    Query::Node(node) => self.epoch += u64::from(self.changed_nodes.insert(node)),
                    Query::Usage(account) => {
                        self.moved_accounts.insert(account);
                        self.ledger.pass_up_assured(account);
                        self.ledger.note_sizes_crossed(account);
                    }
                    _ => {}
                }
                self.memo.wake(query, &mut woken);
            }
        }
        self.wake_all(woken);
    }

    pub(super) fn wake_by_clock(&mut self, now: Time) {
        self.world
            .changes
            .extend(std::iter::from_fn(|| self.expiries.wake_by(now)));

        if !self.world.changes.is_empty() {
            self.post_changes(now);
        }
        while let Some(task) = self.memo.wake_by(now) {
            self.wake(task);
        }
    }

    /// Has the whole ledger worked out afresh, so that an engine without the memo shows any sum
    /// that has drifted.
    pub(super) fn rebuild_ledger(&mut self) {
        self.ledger = self.ledger.emptied();
        let world = &mut self.world;
        world.changes.extend([Change::Everything, Change::Bookings]);
        world
            .changes
            .extend(world.accounts.keys().map(Change::Account));
        world.changes.extend(world.nodes.keys().map(Change::Node));
        world
            .changes
            .extend(world.outside.keys().cloned().map(Change::Outside));
    }
}

fn victims_of(posting: Option<&Posting>) -> &[(crate::model::WorkloadId, Time)] {
    posting.map_or(&[], |one| &one.listed.victims)
}

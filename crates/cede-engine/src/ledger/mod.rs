//! Sums and indexes over the world, and the [`View`] through which everything else reads both.
//!
//! The rules say what each workload and node counts for. The ledger only adds that up, and notes
//! each [`Query`] whose answer has changed.

mod accounts;
mod books;
mod nodes;
mod posting;
mod reach;
mod reads;
mod usage;
mod view;
mod view_of_accounts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotmap::SecondaryMap;

use crate::model::{Time, WorkloadId};
use crate::world::*;
pub use accounts::*;
pub use books::*;
pub use nodes::*;
pub use posting::*;
use reach::{MayEnter, Reach};
pub use reads::*;
pub use usage::*;
pub use view::*;

/// How many GPUs must be free for work that cannot save to borrow again, and whether they are.
pub type Headroom = Option<(Amount, bool)>;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    nodes: Nodes,
    accounts: SecondaryMap<AccountKey, Books>,
    postings: SecondaryMap<WorkKey, Arc<Posting>>,
    outside: BTreeMap<String, Arc<OutsidePosting>>,
    entrants: SecondaryMap<WorkKey, Entrant>,
    /// By the id of each form whose claims depend on its cards.
    reach: BTreeMap<u64, Reach>,
    /// With the books in which each counts as a workload.
    services: BTreeMap<WorkloadId, (Replicas, Vec<Book>)>,
    /// Running pods that are staying, by disruption budget.
    covered: BTreeMap<String, u32>,
    /// The preemptor of each run that a preemption in flight names, by its id and admission.
    preemptors: BTreeMap<(WorkloadId, Time), BTreeSet<WorkKey>>,
    savers: BTreeSet<WorkKey>,
    /// Runs that wait for their turn to save, by when they were chosen.
    to_ask: BTreeSet<(Time, WorkloadId, WorkKey)>,
    endings: BTreeSet<(Time, WorkloadId, WorkKey)>,
    growing: BTreeSet<WorkKey>,
    idlers: BTreeSet<WorkKey>,
    guarded: BTreeSet<WorkKey>,
    starving: BTreeSet<WorkKey>,
    /// The nodes where a reservation has room, with repeats.
    booked: Vec<NodeKey>,
    headroom: Headroom,
    /// Since the memo last heard. Each stands for the [wider](Query::wider) queries too.
    pub changed: Vec<Query>,
}

impl Ledger {
    /// An empty ledger, but for what cannot be worked out again from the world.
    pub fn emptied(&self) -> Self {
        let mut empty = Self::default();
        for (id, (replicas, _)) in &self.services {
            empty.services.entry(id.clone()).or_default().0.highest = replicas.highest;
        }
        empty
    }

    /// Replaces what a workload counts for.
    pub fn post(&mut self, world: &World, key: WorkKey, new: Option<Posting>) {
        self.changed.push(Query::Work(key));
        let (old, new) = (self.postings.remove(key), new.map(Arc::new));
        let both = old.as_ref().zip(new.as_ref());
        let moves = both.is_none_or(|(old, new)| !old.takes_the_same_as(new));
        let is_listed_alike = both
            .is_some_and(|(old, new)| old.listed == new.listed && old.stoppable == new.stoppable);
        let relists = moves || !is_listed_alike;
        for (posting, adds) in [(&old, false), (&new, true)] {
            let Some(posting) = posting else { continue };
            if moves {
                self.post_room(world, posting, adds);
            }
            if relists {
                self.list(posting, adds);
            }
        }
        if let Some(new) = &new {
            let query = if relists { Query::Room } else { Query::Node };
            for seat in &new.seats {
                self.nodes.renew_holder(seat.node, new);
                self.changed.push(query(seat.node));
            }
            if new.stay == Stay::Starving {
                self.changed.push(Query::Starving);
            }
            self.postings.insert(key, new.clone());
        }
        for posting in old.iter().chain(&new) {
            for account in posting.charge().accounts() {
                self.count_reserved(world, account);
            }
        }
    }

    /// Adds a posting to its nodes and its accounts, or takes it back.
    fn post_room(&mut self, world: &World, posting: &Arc<Posting>, adds: bool) {
        let borrowings = self.post_to_books(posting, adds);
        for posting in std::iter::once(posting).chain(&posting.arrival) {
            for seat in &posting.seats {
                (self.nodes).post(&world.catalogue, posting, *seat, borrowings, adds);
                self.changed.push(Query::Room(seat.node));
            }
        }

        if posting.lasts() || !posting.preemptible {
            self.changed.push(Query::Fixtures);
        }
    }

    /// Puts a posting in the indexes, or takes it out.
    fn list(&mut self, posting: &Posting, adds: bool) {
        let (work, id, listed) = (posting.work, &posting.id, &posting.listed);
        let count =
            |count: &mut u32, by: u32| *count = if adds { *count + by } else { *count - by };
        if let Some(service) = &posting.service {
            let (replicas, _) = self.services.entry(service.clone()).or_default();
            count(&mut replicas.ready, listed.ready.into());
            self.changed.push(Query::group(service.as_str()));
        }
        for (name, pods) in &listed.covered {
            count(self.covered.entry(name.clone()).or_default(), *pods);
            if self.covered[name] == 0 {
                self.covered.remove(name);
            }
            self.changed.push(Query::group(name));
        }
        for victim in &listed.victims {
            mark_in(&mut self.preemptors, victim.clone(), work, adds);
        }
        let by_time = [
            (listed.to_ask, &mut self.to_ask, Query::Saves),
            (listed.ends, &mut self.endings, Query::Endings),
        ];
        for (at, index, query) in by_time {
            if let Some(at) = at {
                mark(index, (at, id.clone(), work), adds);
                self.changed.push(query);
            }
        }
        let is_starving = posting.stay == Stay::Starving;
        let sets = [
            (listed.saving, &mut self.savers, Some(Query::Saves)),
            (listed.growing, &mut self.growing, Some(Query::Growing)),
            (is_starving, &mut self.starving, Some(Query::Starving)),
            (listed.idle != Idleness::Busy, &mut self.idlers, None),
            (listed.guarded, &mut self.guarded, None),
        ];
        for (_, set, query) in sets.into_iter().filter(|(is_in, ..)| *is_in) {
            mark(set, work, adds);
            self.changed.extend(query);
        }
    }

    /// Forgets a service that has no replicas left.
    pub fn close_service(&mut self, service: &WorkloadId) {
        let is_empty = |(replicas, _): &(Replicas, _)| replicas.staying + replicas.running == 0;
        if self.services.get(service).is_some_and(is_empty) {
            self.services.remove(service);
        }
    }

    pub fn post_outside(&mut self, world: &World, key: &str, new: Option<OutsidePosting>) {
        let (old, new) = (self.outside.remove(key), new.map(Arc::new));
        for (posting, adds) in [(&old, false), (&new, true)] {
            let Some(posting) = posting else { continue };
            self.nodes.post_outside(&world.catalogue, posting, adds);
            self.changed.push(Query::Room(posting.of.node));
            self.changed.push(Query::Fixtures);
            for (book, share) in posting.charge().entries() {
                self.usage_mut(book).add(FIRST, share.times(sign(adds)));
                self.changed.push(Query::Usage(book.account));
            }
        }
        self.outside.extend(new.map(|new| (key.into(), new)));
    }

    /// Returns whether the sizes or the outfits of the cluster's cards have changed.
    pub fn post_node(
        &mut self,
        world: &World,
        key: NodeKey,
        condition: Condition,
        may_enter: MayEnter,
    ) -> bool {
        let old = self.nodes.all.get(key).and_then(NodeState::as_host);
        let cards_have_changed = self.nodes.describe(world, key, condition);
        self.replace_host([old, self.nodes.all[key].as_host()], may_enter);
        self.changed
            .extend(cards_have_changed.then_some(Query::CardSizes));
        self.changed
            .extend([Query::Room(key), Query::Condition(key), Query::Fixtures]);
        cards_have_changed
    }

    /// Tells nodes and accounts of the bookings as they stand.
    pub fn post_bookings(&mut self, world: &World, now: Time) {
        for node in self.booked.drain(..) {
            self.nodes.all[node].booked.clear();
            self.changed.push(Query::Room(node));
        }
        let all = &world.reservations;
        self.nodes.open = all.iter().map(|one| one.is_open(now)).collect();
        for (at, reserved) in all.iter().enumerate().filter(|(_, one)| one.stands(now)) {
            for (name, gpus) in &reserved.booking.room {
                let Some(node) = world.nodes.find(name) else {
                    continue;
                };
                self.nodes.all[node]
                    .booked
                    .push((at, Amount::from(*gpus) * CARD));
                self.booked.push(node);
                self.changed.push(Query::Room(node));
            }
        }
        for account in Vec::from_iter(self.accounts.keys()) {
            self.count_reserved(world, account);
        }
        self.changed.push(Query::Bookings);
    }

    pub fn post_headroom(&mut self, headroom: Headroom) {
        if std::mem::replace(&mut self.headroom, headroom) != headroom {
            self.changed.push(Query::Headroom);
        }
    }
}

const fn sign(adds: bool) -> Amount {
    if adds { 1 } else { -1 }
}

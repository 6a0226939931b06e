//! Sums and indexes over the world, and the [`View`] through which everything else reads both.
//!
//! The rules say what each workload and node counts for. The ledger only adds that up, and notes
//! each [`Query`] whose answer has changed.

mod nodes;
mod posting;
mod reads;
mod usage;
mod view;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use slotmap::SecondaryMap;
use smallvec::SmallVec;

use crate::model::{Time, WorkloadId};
use crate::world::*;
pub use nodes::*;
pub use posting::*;
pub use reads::*;
pub use usage::*;
pub use view::*;

/// A move of more GPUs than this in a project's usage is news to all its waiters.
const MOST_CROSSED: u128 = 64;

/// How many GPUs must be free for work that cannot save to borrow again, and whether they are.
pub type Headroom = Option<(Amount, bool)>;

#[derive(Clone, Debug, Default)]
pub struct Ledger {
    nodes: Nodes,
    accounts: SecondaryMap<AccountKey, Books>,
    postings: SecondaryMap<WorkKey, Arc<Posting>>,
    outside: BTreeMap<String, Arc<OutsidePosting>>,
    services: BTreeMap<WorkloadId, Replicas>,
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
        for (id, replicas) in &self.services {
            empty.services.entry(id.clone()).or_default().highest = replicas.highest;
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
            self.count_reserved(world, posting.account);
        }
    }

    /// Adds a posting to its nodes and its project, or takes it back.
    fn post_room(&mut self, world: &World, posting: &Arc<Posting>, adds: bool) {
        let books = &mut self.accounts[posting.account];
        let service = posting.service.clone();
        let replicas = service.map(|id| self.services.entry(id).or_default());
        books.usage.post(posting, replicas, adds);
        let borrowing = books.list(posting, adds);
        if let Some(arrival) = &posting.arrival {
            books.usage.post(arrival, None, adds);
        }
        for posting in std::iter::once(posting).chain(&posting.arrival) {
            for seat in &posting.seats {
                (self.nodes).post(&world.catalogue, posting, *seat, borrowing, adds);
                self.changed.push(Query::Room(seat.node));
            }
        }
        self.changed.push(Query::Usage(posting.account));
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
            let replicas = self.services.entry(service.clone()).or_default();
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
        let is_empty = |replicas: &Replicas| replicas.staying + replicas.running == 0;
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
            if let Some(account) = posting.of.account {
                let share = posting.share.times(sign(adds));
                self.accounts[account].usage.add(FIRST, share);
                self.changed.push(Query::Usage(account));
            }
        }
        self.outside.extend(new.map(|new| (key.into(), new)));
    }

    pub fn post_node(&mut self, world: &World, key: NodeKey, condition: Condition) {
        if self.nodes.describe(world, key, condition) {
            self.changed.push(Query::CardSizes);
        }
        self.changed
            .extend([Query::Room(key), Query::Condition(key), Query::Fixtures]);
    }

    pub fn post_project(&mut self, world: &World, key: AccountKey) {
        if let Some(books) = self.accounts.entry(key) {
            let project = world.accounts[key].project.as_ref();
            books.or_default().usage.set_ceilings(project);
        }
        self.changed.extend([Query::Usage(key), Query::Fixtures]);
        self.count_reserved(world, key);
    }

    /// Tells nodes and projects of the bookings as they stand.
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
                self.nodes.all[node].booked.push((at, (*gpus).into()));
                self.booked.push(node);
                self.changed.push(Query::Room(node));
            }
        }
        for account in Vec::from_iter(self.accounts.keys()) {
            self.count_reserved(world, account);
        }
        self.changed.push(Query::Bookings);
    }

    fn count_reserved(&mut self, world: &World, account: AccountKey) {
        if world.reservations.is_empty() && self.accounts[account].usage.reserved_unused == 0 {
            return;
        }
        let reads = Reads::unrecorded();
        let unused = View::new(world, self, &reads, Time::default()).reserved_unused_of(account);
        let usage = &mut self.accounts[account].usage;
        if std::mem::replace(&mut usage.reserved_unused, unused) != unused {
            self.changed.push(Query::Usage(account));
        }
    }

    /// Brings up to date what each of a project's holders borrows, as `judge` says of a holder's
    /// priority and share. A node changes only where that is new, so a search that read the node
    /// need not be woken by every move in the projects on it.
    pub fn post_borrowing(
        &mut self,
        key: AccountKey,
        judge: impl Fn(&Usage, i32, &Share) -> Borrowing,
    ) {
        let Books { usage, groups, .. } = &mut self.accounts[key];
        for ((priority, share), (known, works)) in groups {
            let borrowing = judge(usage, *priority, share);
            let old = std::mem::replace(known, borrowing);
            if old == borrowing {
                continue;
            }
            let is_new = (old.partly, old.wholly) != (borrowing.partly, borrowing.wholly);
            // A smaller excess only makes room dearer, which is no news to a bound.
            let has_more = borrowing.excess.unwrap_or(u8::MAX) > old.excess.unwrap_or(u8::MAX);
            for work in works.iter() {
                self.changed.extend(is_new.then_some(Query::Borrows(*work)));
                for seat in &self.postings[*work].seats {
                    let holders = self.nodes.all[seat.node].holders.iter_mut();
                    let own = holders.filter(|holder| holder.work == *work);
                    own.for_each(|holder| holder.borrowing = borrowing);
                    if is_new || has_more {
                        self.changed.push(Query::Node(seat.node));
                    }
                }
            }
        }
    }

    /// Notes each size of waiter that a move in a project's usage has taken across its quota.
    pub fn note_sizes_crossed(&mut self, account: AccountKey) {
        let books = &mut self.accounts[account];
        let new = SmallVec::from_iter(books.usage.spare_gpus());
        let old = std::mem::replace(&mut books.spare_gpus, new.clone());
        let moves = || old.iter().zip(&new);
        if old.len() != new.len() || moves().any(|(old, new)| old.abs_diff(*new) > MOST_CROSSED) {
            return self.changed.push(Query::Ranks(account));
        }
        for ((old, new), ranks) in moves().zip(0..) {
            let crossed =
                (*old.min(new) + 1..=*old.max(new)).filter_map(|gpus| gpus.try_into().ok());
            self.changed.extend(crossed.map(|gpus| Query::Fits {
                account,
                ranks,
                gpus,
            }));
        }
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

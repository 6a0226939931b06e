//! Posts what each workload and outside pod takes to the nodes, accounts and budgets that it touches.
//!
//! An entry is all that was posted for a workload, so taking it back never depends on the workload's present state.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::accounts::FIRST;
use super::amounts::{Amount, Share, narrow, times};
use super::changes::Change;
use super::forms::{Form, SetForm};
use super::nodes::{Cell, Tenant};
use super::timers::Timer;
use crate::cost::Clock;
use crate::engine::Engine;
use crate::model::{Dimension, HoldKind, OutsidePod, SYSTEM_PRIORITY, Slot, Time, WorkloadId};

/// Room for pods of one set on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub set: usize,
    pub node: usize,
    pub pods: u32,
}

pub type Seats = SmallVec<[Seat; 1]>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stay {
    #[default]
    Nowhere,
    Staying,
    Leaving,
    /// It should have left by now.
    Stuck,
    Freeing,
    Starving,
}

impl Stay {
    pub const fn runs(self) -> bool {
        matches!(self, Self::Staying | Self::Leaving | Self::Stuck)
    }

    /// Whether it fills its project's quota.
    pub const fn counts(self) -> bool {
        matches!(self, Self::Staying | Self::Freeing)
    }

    fn post(self, cell: &mut Cell, amount: Amount, lasting: bool) {
        match self {
            Self::Nowhere => {}
            Self::Staying | Self::Stuck => cell.used += amount,
            Self::Leaving => (cell.used, cell.leaving) = (cell.used + amount, cell.leaving + amount),
            Self::Freeing => cell.held += amount,
            Self::Starving => cell.starving += amount,
        }
        if self == Self::Stuck || lasting && self.counts() {
            cell.lasting += amount;
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub stay: Stay,
    pub account: usize,
    pub priority: i32,
    /// Its priority, or [`FIRST`].
    pub rank: i64,
    /// It may be a victim of priority or quota.
    pub stoppable: bool,
    /// It is open to idle preemption, be that only on paper.
    pub idle: bool,
    /// A protection may apply to it.
    pub guarded: bool,
    pub saving: bool,
    /// Thousandths of a GPU.
    pub weight: u64,
    pub clock: Clock,
    pub share: Share,
    pub form: Arc<Form>,
    pub seats: Seats,
    pub service: Option<WorkloadId>,
    pub ready: bool,
    /// Its running pods under each disruption budget, while it is staying.
    pub covered: Vec<(String, u32)>,
    /// When it is expected to finish.
    pub ends: Option<Time>,
}

#[derive(Clone, Debug)]
pub struct Outsider {
    pub pod: OutsidePod,
    pub node: usize,
    pub set: Arc<SetForm>,
    pub share: Share,
    pub stay: Stay,
}

impl Engine {
    /// Brings the ledger and the lines into step with a workload.
    pub(crate) fn refresh(&mut self, work: usize, now: Time) {
        // Work can come to be in a reservation's way with no change of usage, as when its pods appear.
        self.due.clearing |= !self.reservations.is_empty();
        let new = self.entry_for(work, now);
        self.replace_entry(work, new);
        self.requeue(work);
    }

    pub(crate) fn replace_entry(&mut self, work: usize, new: Entry) {
        let old = &self.entries[work];
        let moved = (old.stay, &old.seats, old.rank, old.account, old.share, old.form.id)
            != (new.stay, &new.seats, new.rank, new.account, new.share, new.form.id);
        let readied = (old.ready, &old.covered, &old.service) != (new.ready, &new.covered, &new.service);
        let opened = new.stoppable && !old.stoppable || new.idle && !old.idle;
        let saved = new.clock.unsaved_since > old.clock.unsaved_since && old.clock.started.is_some();
        if old.stay == Stay::Nowhere && new.stay == Stay::Nowhere {
            self.entries[work] = new;
            return;
        }
        if moved || readied || (old.saving, old.ends, old.idle) != (new.saving, new.ends, new.idle) {
            self.post(work, -1);
            let old = std::mem::replace(&mut self.entries[work], new);
            self.post(work, 1);
            if moved {
                self.note_move(work, &old);
            }
        } else {
            self.entries[work] = new;
        }
        let entry = &self.entries[work];
        if readied && (entry.ready || !entry.covered.is_empty()) && entry.guarded {
            self.note_readiness(work);
        } else if opened {
            entry.seats.iter().for_each(|seat| self.changes.push(Change::Node(seat.node)));
        } else if saved && entry.stoppable {
            self.changes.push(Change::Saved(work));
        }
    }

    /// One more ready pod may let another of its service or its budget go.
    fn note_readiness(&mut self, work: usize) {
        let placed = self.accounts[self.entries[work].account].placed.iter().map(|other| &self.entries[*other]);
        for entry in placed.filter(|entry| entry.service.is_some() || !entry.covered.is_empty()) {
            entry.seats.iter().for_each(|seat| self.changes.push(Change::Node(seat.node)));
        }
    }

    fn note_move(&mut self, work: usize, old: &Entry) {
        let new = &self.entries[work];
        let (stay, account, rank, share) = (new.stay, new.account, new.rank, new.share);
        self.changes.moves += 1;
        // Bookings keep clear of work that cannot be stopped.
        self.due.bookings |= (rank == FIRST || old.rank == FIRST) && !self.reservations.is_empty();
        let only_chosen = (old.stay, stay) == (Stay::Staying, Stay::Leaving);
        // Under rules between pods, taking room can make room for another.
        let pod_rules = self.lines.any_have_pod_rules();
        self.changes.freed |= old.stay != Stay::Nowhere && !only_chosen || pod_rules;
        let lasted = old.service.is_some() || old.stay == Stay::Stuck;
        self.due.starvation |= self.lines.some_starve_in_vain && (lasted || pod_rules);
        let nodes: SmallVec<[usize; 4]> = old.seats.iter().chain(&new.seats).map(|seat| seat.node).collect();
        for (at, node) in nodes.into_iter().enumerate() {
            if at < old.seats.len() || stay == Stay::Freeing || pod_rules {
                self.changes.push(Change::Node(node));
            }
            self.wake_holders_on(node);
        }
        if old.stay != Stay::Nowhere {
            self.note_usage(old.account);
        }
        self.note_usage(account);
        if self.accounts[account].limit.iter().any(Option::is_some)
            && (stay == Stay::Stuck || old.stay.runs() && !stay.runs())
        {
            let placed = self.accounts[account].placed.iter();
            self.due.works.extend(placed.filter(|other| self.entries[**other].stay == Stay::Freeing));
        }
        let before = if old.stay.counts() && old.rank >= rank { old.share } else { Share::default() };
        if stay.counts() && !(share - before).is_empty() {
            self.note_borrowing(account, rank, share - before);
        }
    }

    pub(crate) fn wake_holders_on(&mut self, node: usize) {
        let tenants = self.nodes[node].tenants.iter().map(|tenant| tenant.work);
        self.due.works.extend(tenants.filter(|work| !self.entries[*work].stay.runs()));
    }

    fn note_usage(&mut self, account: usize) {
        self.due.accounts.insert(account);
        self.due.meters.insert(account);
        self.count_reserved(account);
        self.due.clearing |= !self.reservations.is_empty();
    }

    /// Work of this rank and below may be borrowed now that the project uses `more`.
    fn note_borrowing(&mut self, index: usize, rank: i64, more: Share) {
        let account = &self.accounts[index];
        for priority in account.ranks().filter(|one| *one <= rank && *one != FIRST) {
            let usage = account.usage(priority);
            let over = more.dimensions().filter_map(|dimension| {
                let excess = usage[dimension] - account.quota[dimension as usize]?;
                (excess > 0).then(|| if dimension == Dimension::Gpus { excess - more.gpus() } else { Amount::MIN })
            });
            if let Some(excess) = over.min() {
                let largest = account.placed.iter().map(|work| self.entries[*work].share.gpus()).max().unwrap_or(0);
                self.changes.push(Change::Borrowing { account: index, priority, excess, largest });
            }
        }
    }

    /// Adds a workload's entry to everything that it touches, or with a `sign` of -1 takes it back.
    pub(crate) fn post(&mut self, work: usize, sign: Amount) {
        let entry = &self.entries[work];
        if entry.stay == Stay::Nowhere {
            return;
        }
        let adds = sign > 0;
        let count = |count: &mut u32, by: u32| *count = if adds { *count + by } else { *count - by };
        for seat in &entry.seats {
            for (res, each) in &entry.form.sets[seat.set].requests {
                let (amount, lasting) = (each * Amount::from(seat.pods) * sign, entry.service.is_some());
                self.nodes.adjust(seat.node, *res, &self.catalogue, |cell| entry.stay.post(cell, amount, lasting));
            }
            let tenants = &mut self.nodes[seat.node].tenants;
            if adds {
                let (Seat { set, pods, .. }, Entry { account, idle, .. }) = (*seat, entry);
                let gpus = narrow(times(entry.form.sets[set].share.gpus(), pods.into()));
                let rank = if entry.stay.counts() { entry.rank } else { FIRST };
                tenants.push(Tenant { work, set, pods, account: *account, rank, idle: *idle, gpus });
            } else {
                tenants.retain(|tenant| tenant.work != work);
            }
        }
        let account = &mut self.accounts[entry.account];
        let share = entry.share.times(sign);
        match entry.stay {
            Stay::Staying | Stay::Freeing => account.add(entry.rank, share),
            Stay::Leaving | Stay::Stuck => account.going += share,
            Stay::Nowhere | Stay::Starving => {}
        }
        match entry.stay {
            Stay::Freeing => account.held += share,
            Stay::Stuck => account.stuck += share,
            _ => {}
        }
        if entry.stay.runs() {
            account.metered_gpus += share.gpus();
        }
        if let Some(service) = entry.service.as_ref().filter(|_| entry.stay.counts()) {
            let replicas = self.services.entry(service.clone()).or_default();
            count(&mut replicas.staying, 1);
            count(&mut replicas.ready, entry.ready.into());
            replicas.most = replicas.most.max(replicas.staying);
            if replicas.staying == u32::from(adds) {
                account.add(FIRST, Share::only(Dimension::Workloads, sign));
            }
        }
        for (name, pods) in &entry.covered {
            count(self.covered.entry(name.clone()).or_default(), *pods);
        }
        count(&mut self.savers, entry.saving.into());
        count(&mut self.leavers, (entry.stay == Stay::Leaving).into());
        mark(&mut account.placed, work, adds);
        if entry.idle {
            mark(&mut self.idlers, work, adds);
        }
        if let Some(at) = entry.ends {
            mark(&mut self.endings, (at, work), adds);
        }
        if entry.stay == Stay::Starving {
            self.starving = if adds { Some(work) } else { self.starving.filter(|holder| *holder != work) };
        }
    }

    fn entry_for(&mut self, index: usize, now: Time) -> Entry {
        let seats = self.seats_of(index);
        let work = &self.works[index];
        let stay = match (work.run(), &work.standing.hold) {
            (Some(run), _) if run.stop.as_ref().is_some_and(|stop| stop.deadline <= now) => Stay::Stuck,
            (Some(_), _) if work.is_going() => Stay::Leaving,
            (Some(_), _) => Stay::Staying,
            (None, Some(hold)) if hold.kind == HoldKind::Freeing => Stay::Freeing,
            (None, Some(_)) => Stay::Starving,
            (None, None) => return Entry { form: work.form.clone(), ..self.entries[index].emptied() },
        };
        let service = work.spec.replica_of.as_ref().map(|service| service.id.clone());
        let shares = seats.iter().map(|seat| self.nodes[seat.node].share(&work.form.sets[seat.set], seat.pods));
        let share = shares.fold(Share::only(Dimension::Workloads, service.is_none().into()), |sum, one| sum + one);
        let mut covered: BTreeMap<&String, u32> = BTreeMap::new();
        for (set, pods) in work.spec.pod_sets.iter().enumerate().filter(|_| stay == Stay::Staying) {
            pods.budgets.iter().for_each(|name| *covered.entry(name).or_default() += work.ready_pods(Some(set)));
        }
        covered.retain(|_, pods| *pods > 0);
        let project = self.accounts[work.account].spec.as_ref();
        // A driver must have seen a start before it can be told of a stop.
        let unseen = work.run().is_some_and(|run| run.admitted >= now) && work.presence.pods.is_empty();
        let touchable = project.is_some() && work.spec.fault.is_none() && work.priority() < SYSTEM_PRIORITY && !unseen;
        let started = work.run().and_then(|run| run.started);
        let progress = work.standing.last_stop.as_ref().map(|stop| stop.progress).unwrap_or_default();
        Entry {
            stay,
            account: work.account,
            priority: work.priority(),
            rank: if work.preemptible() { work.priority().into() } else { FIRST },
            stoppable: touchable && stay.counts() && work.preemptible() && !work.spec.guest,
            idle: touchable && stay == Stay::Staying && work.watch.as_ref().is_some_and(|watch| watch.is_idle()),
            guarded: service.is_some()
                || !covered.is_empty()
                || work.standing.interruptions > 0
                || project.is_some_and(|project| project.protection != Default::default()),
            saving: work.run().is_some_and(|run| run.save.is_some() && run.stop.is_none()),
            weight: self.weight(&work.form, &seats),
            clock: self.clock(work, now),
            share,
            form: work.form.clone(),
            ready: service.is_some() && stay == Stay::Staying && work.ready_pods(None) > 0,
            covered: covered.into_iter().map(|(name, pods)| (name.clone(), pods)).collect(),
            ends: started
                .zip(work.declared.expected_runtime)
                .filter(|_| stay == Stay::Staying && service.is_none())
                .map(|(started, expected)| started + (expected - progress)),
            service,
            seats,
        }
    }

    /// Its run's slots and any pods seen beyond them, or else its hold.
    fn seats_of(&mut self, index: usize) -> Seats {
        let work = &self.works[index];
        let slots = work.run().map(|run| &run.slots).or(work.standing.hold.as_ref().map(|hold| &hold.slots));
        let mut seat = |set, node: &str, pods| Seat { set, node: self.nodes.intern(node), pods };
        let mut seats = merged(slots.into_iter().flatten().map(|slot| seat(slot.set, &slot.node, slot.pods)));
        if work.run().is_some() {
            for seen in merged(work.presence.pods.iter().map(|pod| seat(pod.set, &pod.node, 1))) {
                match seats.binary_search_by_key(&(seen.set, seen.node), |seat| (seat.set, seat.node)) {
                    Ok(at) => seats[at].pods = seats[at].pods.max(seen.pods),
                    Err(at) => seats.insert(at, seen),
                }
            }
        }
        seats.retain(|seat| seat.set < work.form.sets.len() && seat.pods > 0);
        seats
    }

    pub(crate) fn slots(&self, seats: &[Seat]) -> Vec<Slot> {
        let slot = |seat: &Seat| Slot { set: seat.set, node: self.nodes[seat.node].spec.name.clone(), pods: seat.pods };
        let mut slots: Vec<_> = merged(seats.iter().copied()).iter().map(slot).collect();
        slots.sort();
        slots
    }

    /// Replaces what is known of an outside pod.
    pub(crate) fn set_outside(&mut self, key: &str, pod: Option<OutsidePod>, now: Time) {
        if let Some(old) = self.outside.remove(key) {
            self.post_outside(&old, -1);
            self.forms.remove_repelling(&old.pod.shape);
            self.nodes[old.node].outside.remove(key);
            self.changes.push(Change::Node(old.node));
            self.changes.freed = true;
        }
        let gone_by = pod.as_ref().and_then(|pod| pod.gone_by).filter(|at| *at > now);
        self.timers.set(Timer::Outside(key.into()), gone_by);
        let Some(pod) = pod else { return };
        let node = self.nodes.intern(&pod.node);
        let set = Arc::new(super::forms::set_form(1, &pod.shape, &mut self.catalogue));
        let stay = if gone_by.is_some() { Stay::Leaving } else { Stay::Staying };
        let new = Outsider { node, share: self.nodes[node].share(&set, 1), set, stay, pod };
        self.post_outside(&new, 1);
        self.nodes[node].outside.insert(key.into());
        self.changes.push(Change::Node(node));
        self.changes.freed |= self.lines.any_have_pod_rules();
        let terms = self.forms.add_repelling(&new.pod.shape);
        self.outside.insert(key.into(), new);
        self.reform_selected(&terms, now);
    }

    fn post_outside(&mut self, outsider: &Outsider, sign: Amount) {
        for (res, amount) in &outsider.set.requests {
            self.nodes
                .adjust(outsider.node, *res, &self.catalogue, |cell| outsider.stay.post(cell, amount * sign, true));
        }
        self.wake_holders_on(outsider.node);
        self.due.bookings |= outsider.share.gpus() > 0;
        self.due.starvation |= self.lines.some_starve_in_vain;
        if outsider.stay == Stay::Leaving {
            self.leavers = self.leavers.saturating_add_signed(sign as i32);
        }
        if let Some(project) = &outsider.pod.project {
            let account = self.accounts.intern(project);
            self.accounts[account].add(FIRST, outsider.share.times(sign));
            self.note_usage(account);
            if sign > 0 {
                self.note_borrowing(account, FIRST, outsider.share);
            }
        }
    }
}

impl Entry {
    /// One that takes nothing.
    pub fn emptied(&self) -> Self {
        Self { account: self.account, form: self.form.clone(), ..Self::default() }
    }

    pub fn gpus_on(&self, node: usize) -> Amount {
        let here = self.seats.iter().filter(|seat| seat.node == node);
        here.map(|seat| self.form.sets[seat.set].share.gpus() * Amount::from(seat.pods)).sum()
    }
}

/// In order, with one seat for each set and node.
pub fn merged(seats: impl Iterator<Item = Seat>) -> Seats {
    let mut seats: Seats = seats.collect();
    seats.sort_unstable();
    seats.dedup_by(|later, earlier| {
        let same = (later.set, later.node) == (earlier.set, earlier.node);
        earlier.pods = earlier.pods.saturating_add(if same { later.pods } else { 0 });
        same
    });
    seats
}

fn mark<T: Ord>(set: &mut std::collections::BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

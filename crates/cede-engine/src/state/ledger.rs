//! Posts what each workload takes to the nodes, accounts and budgets that it touches, and notes
//! what that changes.

use smallvec::SmallVec;

use super::accounts::FIRST;
use super::amounts::{Amount, Share, narrow, times};
use super::changes::Change;
use super::entry::{Entry, Seat, Stay};
use super::nodes::Tenant;
use crate::engine::Engine;
use crate::model::{Dimension, Time};
use crate::queue::lines::Line;

impl Engine {
    /// Brings the ledger and the lines into step with a workload.
    pub(crate) fn refresh(&mut self, work: usize, now: Time) {
        // Work can come to be in a reservation's way with no change of usage, as when its pods
        // appear.
        self.due.clearing |= !self.reservations.is_empty();
        let new = self.entry_for(work, now);
        self.replace_entry(work, new);
        self.requeue(work, now);
    }

    pub(crate) fn replace_entry(&mut self, work: usize, new: Entry) {
        let old = &self.entries[work];
        let moved = (
            old.stay,
            &old.seats,
            old.rank,
            old.account,
            old.share,
            old.form.id,
        ) != (
            new.stay,
            &new.seats,
            new.rank,
            new.account,
            new.share,
            new.form.id,
        );
        let readied =
            (old.ready, &old.covered, &old.service) != (new.ready, &new.covered, &new.service);
        let opened = new.stoppable && !old.stoppable || new.idle && !old.idle;
        let saved =
            new.clock.unsaved_since > old.clock.unsaved_since && old.clock.started.is_some();
        if old.stay == Stay::Nowhere && new.stay == Stay::Nowhere {
            self.entries[work] = new;
            return;
        }
        if moved || readied || (old.saving, old.ends, old.idle) != (new.saving, new.ends, new.idle)
        {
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
            entry
                .seats
                .iter()
                .for_each(|seat| self.changes.push(Change::Node(seat.node)));
        } else if saved && entry.stoppable {
            self.changes.push(Change::Saved(work));
        }
    }

    /// One more ready pod may let another of its service or its budget go.
    fn note_readiness(&mut self, work: usize) {
        let placed = self.accounts[self.entries[work].account]
            .placed
            .iter()
            .map(|other| &self.entries[*other]);
        for entry in placed.filter(|entry| entry.service.is_some() || !entry.covered.is_empty()) {
            entry
                .seats
                .iter()
                .for_each(|seat| self.changes.push(Change::Node(seat.node)));
        }
    }

    fn note_move(&mut self, work: usize, old: &Entry) {
        let new = &self.entries[work];
        let (stay, account, rank, share) = (new.stay, new.account, new.rank, new.share);
        self.changes.moves += 1;
        // Bookings keep clear of work that cannot be stopped.
        self.due.bookings |= (rank == FIRST || old.rank == FIRST) && !self.reservations.is_empty();
        // They keep room on a closed node only while their work is in it.
        let is_booked_and_closed = |node: usize| {
            !self.nodes[node].booked.is_empty() && !self.nodes[node].closures.is_empty()
        };
        self.due.bookings |= old.seats.iter().any(|seat| is_booked_and_closed(seat.node));
        let only_chosen = (old.stay, stay) == (Stay::Staying, Stay::Leaving);
        // Under rules between pods, taking room can make room for another.
        let pod_rules = self.lines.any_have_pod_rules();
        self.changes.freed |= old.stay != Stay::Nowhere && !only_chosen || pod_rules;
        let lasted = old.service.is_some() || old.stay == Stay::Stuck;
        let rations_cards = self.accounts[account].rations(Dimension::GpuMemory);
        self.due.starvation |=
            self.lines.some_starve_in_vain && (lasted || pod_rules || rations_cards);
        let nodes: SmallVec<[usize; 4]> = old
            .seats
            .iter()
            .chain(&new.seats)
            .map(|seat| seat.node)
            .collect();
        for (at, node) in nodes.into_iter().enumerate() {
            let may_open = at < old.seats.len() || stay == Stay::Freeing || pod_rules;
            self.changes.push(if may_open {
                Change::Node(node)
            } else {
                Change::Taken(node)
            });
            self.wake_holders_on(node);
        }
        if old.stay.runs() || stay.runs() {
            self.wake_holders_with_pod_rules();
        }
        if old.stay != Stay::Nowhere {
            self.note_usage(old.account);
        }
        self.note_usage(account);
        let limit = &self.accounts[account].limit;
        if limit.iter().any(Option::is_some) && old.stay.runs() && !only_chosen {
            let placed = self.accounts[account].placed.iter();
            self.due
                .works
                .extend(placed.filter(|other| self.entries[**other].stay == Stay::Freeing));
        }
        let before = if old.stay.counts() && old.rank >= rank {
            old.share
        } else {
            Share::default()
        };
        if stay.counts() && !(share - before).is_empty() {
            self.note_borrowing(account, rank, share - before);
        }
    }

    pub(crate) fn wake_holders_on(&mut self, node: usize) {
        let tenants = self.nodes[node].tenants.iter().map(|tenant| tenant.work);
        self.due
            .works
            .extend(tenants.filter(|work| !self.entries[*work].stay.runs()));
    }

    /// Their holds may lean on a pod that is on another node.
    pub(super) fn wake_holders_with_pod_rules(&mut self) {
        let ruled = self.lines.with_pod_rules().filter_map(Line::head);
        self.due
            .works
            .extend(ruled.filter(|head| self.entries[*head].stay == Stay::Freeing));
    }

    pub(super) fn note_usage(&mut self, account: usize) {
        self.due.accounts.insert(account);
        self.due.meters.insert(account);
        self.due.works.extend(
            self.starving
                .filter(|holder| self.entries[*holder].account == account),
        );
        self.count_reserved(account);
        self.due.clearing |= !self.reservations.is_empty();
    }

    /// Work of this rank and below may be borrowed now that the project uses `more`.
    pub(super) fn note_borrowing(&mut self, index: usize, rank: i64, more: Share) {
        let account = &self.accounts[index];
        for priority in account.ranks().filter(|one| *one <= rank && *one != FIRST) {
            let usage = account.usage(priority);
            let over = more.dimensions().filter_map(|dimension| {
                let excess = usage[dimension] - account.quota[dimension as usize]?;
                (excess > 0).then(|| {
                    if dimension == Dimension::Gpus {
                        excess - more.gpus()
                    } else {
                        Amount::MIN
                    }
                })
            });
            if let Some(excess) = over.min() {
                let largest = account
                    .placed
                    .iter()
                    .map(|work| self.entries[*work].share.gpus())
                    .max()
                    .unwrap_or(0);
                self.changes.push(Change::Borrowing {
                    account: index,
                    priority,
                    excess,
                    largest,
                });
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
        let count =
            |count: &mut u32, by: u32| *count = if adds { *count + by } else { *count - by };
        for seat in &entry.seats {
            for (res, each) in &entry.form.sets[seat.set].requests {
                let (amount, lasting) = (
                    each * Amount::from(seat.pods) * sign,
                    entry.service.is_some(),
                );
                self.nodes.adjust(seat.node, *res, &self.catalogue, |cell| {
                    entry.stay.post(cell, amount, lasting)
                });
            }
            let tenants = &mut self.nodes[seat.node].tenants;
            if adds {
                let (Seat { set, pods, .. }, Entry { account, idle, .. }) = (*seat, entry);
                let gpus = narrow(times(entry.form.sets[set].share.gpus(), pods.into()));
                let rank = if entry.stay.counts() {
                    entry.rank
                } else {
                    FIRST
                };
                tenants.push(Tenant {
                    work,
                    set,
                    pods,
                    account: *account,
                    rank,
                    idle: *idle,
                    gpus,
                });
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
        if let Some(service) = &entry.service {
            let replicas = self.services.entry(service.clone()).or_default();
            let before = replicas.workloads();
            count(&mut replicas.staying, entry.stay.counts().into());
            count(&mut replicas.ready, entry.ready.into());
            count(&mut replicas.running, entry.stay.runs().into());
            count(&mut replicas.stuck, (entry.stay == Stay::Stuck).into());
            replicas.most = replicas.most.max(replicas.staying);
            let [staying, going, stuck] = replicas.workloads();
            account.add(FIRST, staying - before[0]);
            account.going += going - before[1];
            account.stuck += stuck - before[2];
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
            self.starving = if adds {
                Some(work)
            } else {
                self.starving.filter(|holder| *holder != work)
            };
        }
    }
}

fn mark<T: Ord>(set: &mut std::collections::BTreeSet<T>, item: T, present: bool) {
    if present {
        set.insert(item);
    } else {
        set.remove(&item);
    }
}

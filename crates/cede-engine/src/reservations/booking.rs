//! Whether a reservation is accepted, and which GPUs it gets.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{Reserved, admits, is_for};
use crate::engine::Engine;
use crate::maintenance::Maintenance;
use crate::model::{
    Booking, Conflict, Dimension, Reservation, SYSTEM_PRIORITY, Time, model_matches,
};
use crate::state::amounts::{Amount, narrow};
use crate::state::entry::Stay;
use crate::state::work::Work;

/// A reservation among those whose windows overlap its own.
struct Request<'a> {
    engine: &'a Engine,
    spec: &'a Reservation,
    /// The start of what is left of its window.
    from: Time,
    rivals: Vec<&'a Reserved>,
    /// The times in its window at which what is reserved grows.
    instants: BTreeSet<Time>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Heeding {
    Health,
    /// Other reservations, and maintenance that is under way as its window opens.
    Rivals,
    UnstoppableWork,
    /// Maintenance that starts later in its window.
    LaterMaintenance,
}

impl<'a> Request<'a> {
    fn new(engine: &'a Engine, spec: &'a Reservation, among: &'a [Reserved], now: Time) -> Self {
        let from = spec.start.max(now);
        let overlaps = |other: &&Reserved| {
            other.stands(from) && spec.end.is_none_or(|end| other.spec.start < end)
        };
        let rivals: Vec<_> = among
            .iter()
            .filter(|other| other.spec.name != spec.name)
            .filter(overlaps)
            .collect();
        let instants = rivals
            .iter()
            .map(|other| other.spec.start.max(from))
            .chain([from])
            .collect();
        Self {
            engine,
            spec,
            from,
            rivals,
            instants,
        }
    }

    fn at(&self, instant: Time, amount: impl Fn(&Reserved) -> u64) -> Amount {
        self.rivals
            .iter()
            .filter(|other| other.is_open(instant))
            .map(|other| Amount::from(amount(other)))
            .sum()
    }

    fn peak(&self, amount: impl Fn(&Reserved) -> u64) -> Amount {
        self.instants
            .iter()
            .map(|instant| self.at(*instant, &amount))
            .max()
            .unwrap_or(0)
    }

    /// How many of a node's GPUs it could have.
    fn bookable(&self, index: usize, heeding: Heeding) -> Amount {
        self.bookable_of(self.engine.nodes[index].usable_gpus(), index, heeding)
    }

    /// How many of a node's GPUs it can keep. On a closed node those are the ones that its work
    /// still uses, so that a cordon stops nobody for room that would stand empty.
    fn keepable(&self, index: usize, heeding: Heeding) -> Amount {
        let node = &self.engine.nodes[index];
        if node.closures.is_empty() || !node.exists {
            return self.bookable(index, heeding);
        }
        let in_use = self.engine.gpus_taken(index, |work, stay| {
            stay == Stay::Staying && is_for(self.spec, work)
        });
        self.bookable_of(node.gpus, index, heeding).min(in_use)
    }

    fn bookable_of(&self, mut gpus: Amount, index: usize, heeding: Heeding) -> Amount {
        let node = &self.engine.nodes[index];
        let product = node.spec.gpu_model.as_deref().unwrap_or_default();
        if self
            .spec
            .gpu_model
            .as_ref()
            .is_some_and(|model| !model_matches(model, product))
        {
            return 0;
        }
        for maintenance in self.engine.maintenance_during(self.spec, index, self.from) {
            let counts_from = if maintenance.is_open(self.from) {
                Heeding::Rivals
            } else {
                Heeding::LaterMaintenance
            };
            if heeding >= counts_from {
                return 0;
            }
        }
        if heeding >= Heeding::Rivals {
            gpus -= self.peak(|other| {
                other
                    .booking
                    .room
                    .get(&node.spec.name)
                    .copied()
                    .unwrap_or(0)
            });
        }
        if heeding >= Heeding::UnstoppableWork {
            gpus -= self.engine.unstoppable_gpus(index, self.spec);
        }
        gpus.max(0)
    }

    /// What it takes of a node's `gpus` while `missing` are still to be found.
    fn takes(&self, gpus: Amount, missing: Amount) -> Amount {
        match self
            .spec
            .gpus_per_node
            .map(|each| Amount::from(each).min(missing))
        {
            Some(each) => {
                if gpus >= each {
                    each
                } else {
                    0
                }
            }
            None => gpus.min(missing),
        }
    }

    /// Adds nodes to `room` until it is whole: those with the least to clear first, and as few as
    /// it can.
    fn top_up(
        &self,
        mut room: BTreeMap<String, u64>,
        heeding: Heeding,
        now: Time,
    ) -> BTreeMap<String, u64> {
        let engine = self.engine;
        let missing = |room: &BTreeMap<String, u64>| {
            Amount::from(self.spec.gpus)
                - room
                    .values()
                    .map(|gpus| Amount::from(*gpus))
                    .sum::<Amount>()
        };
        let mut left = missing(&room);
        if left <= 0 {
            return room;
        }
        let offer = |(index, node): (usize, &'a crate::state::nodes::NodeState)| {
            let has = room.get(&node.spec.name).copied().map_or(0, Amount::from);
            let gpus = self.bookable(index, heeding) - has;
            (gpus > 0 && (has == 0 || self.spec.gpus_per_node.is_none())).then_some(())?;
            let strangers = node
                .tenants
                .iter()
                .filter(|one| !admits(self.spec, &engine.works[one.work]));
            let cost: u128 = strangers
                .map(|one| u128::from(engine.entries[one.work].cost(now).0))
                .sum();
            let busy = engine.gpus_taken(index, |work, stay| {
                stay.counts() && !admits(self.spec, work)
            });
            let takes = self.takes(gpus, left);
            let to_clear = (takes - (gpus - busy).max(0)).max(0);
            Some((
                (
                    to_clear * 1000 / takes.max(1),
                    if to_clear > 0 { cost } else { 0 },
                    Reverse(takes),
                ),
                &node.spec.name,
                gpus,
            ))
        };
        let mut offers: Vec<_> = engine.nodes.existing().filter_map(offer).collect();
        offers.sort();
        for (_, name, gpus) in offers {
            let takes = self.takes(gpus, left);
            if takes > 0 {
                *room.entry(name.clone()).or_default() += narrow(takes);
                left -= takes;
            }
        }
        room
    }

    fn accept(&self, now: Time) -> Result<BTreeMap<String, u64>, Conflict> {
        let (engine, spec) = (self.engine, self.spec);
        let account = engine
            .accounts
            .find(&spec.project)
            .map(|index| &engine.accounts[index])
            .filter(|one| one.spec.is_some());
        let account = account.ok_or_else(|| Conflict::NoProject(spec.project.clone()))?;
        let of = |project: &'a str| {
            move |other: &Reserved| {
                if other.spec.project == project {
                    other.spec.gpus
                } else {
                    0
                }
            }
        };
        let wanted = self.peak(of(&spec.project)) + Amount::from(spec.gpus);
        if let Some(limit) = account.limit[Dimension::Gpus as usize].filter(|limit| wanted > *limit)
        {
            return Err(Conflict::Limit {
                project: spec.project.clone(),
                wanted: narrow(wanted),
                limit: narrow(limit),
            });
        }
        let book = |heeding| {
            let room = self.top_up(BTreeMap::new(), heeding, now);
            let available = room.values().sum();
            if available < spec.gpus {
                Err(available)
            } else {
                Ok(room)
            }
        };
        book(Heeding::Health).map_err(|available| Conflict::TooFewGpus { available })?;
        let promised_twice = |available| Conflict::Reservations {
            reservations: self.rival_names(),
            available,
        };
        book(Heeding::Rivals).map_err(promised_twice)?;

        let healthy: Amount = engine
            .nodes
            .existing()
            .map(|(_, node)| node.usable_gpus())
            .sum();
        let quota = |account: &crate::state::accounts::Account| {
            account.quota[Dimension::Gpus as usize].unwrap_or(0)
        };
        for instant in &self.instants {
            let others = engine
                .accounts
                .iter()
                .map(|(_, other)| other)
                .filter(|other| other.name != spec.project);
            let promised = others.map(|other| {
                (
                    &other.name,
                    quota(other).max(self.at(*instant, of(&other.name))),
                )
            });
            let promised: Vec<_> = promised.filter(|(_, gpus)| *gpus > 0).collect();
            let above =
                self.at(*instant, of(&spec.project)) + Amount::from(spec.gpus) - quota(account);
            let spare =
                healthy - quota(account) - promised.iter().map(|(_, gpus)| gpus).sum::<Amount>();
            if above > spare.max(0) {
                let projects = promised.into_iter().map(|(name, _)| name.clone()).collect();
                return Err(Conflict::Quotas {
                    projects,
                    above: narrow(above),
                    spare: narrow(spare),
                });
            }
        }
        let room = book(Heeding::UnstoppableWork).map_err(|available| Conflict::Unstoppable {
            work: self.unstoppable_work(),
            available,
        })?;
        match book(Heeding::LaterMaintenance) {
            // Standing headroom outlasts all maintenance, and is worth having until then.
            Err(_) if spec.end.is_none() => Ok(room),
            clear_of_maintenance => clear_of_maintenance.map_err(promised_twice),
        }
    }

    /// Of the reservations and the maintenance whose windows overlap its own.
    fn rival_names(&self) -> Vec<String> {
        let maintenance = self
            .engine
            .maintenance
            .values()
            .filter(|one| one.overlaps(self.spec, self.from));
        let specs = self
            .rivals
            .iter()
            .map(|other| &other.spec)
            .chain(maintenance.map(|one| &one.spec));
        specs.map(|spec| spec.name.clone()).collect()
    }

    /// An accepted reservation's room as it stands now. `among_earlier` is the same request beside
    /// only the reservations made before it, since where room has shrunk the earlier
    /// reservation keeps it.
    fn renew(
        &self,
        among_earlier: &Self,
        room: &BTreeMap<String, u64>,
        now: Time,
    ) -> BTreeMap<String, u64> {
        let engine = self.engine;
        // Once its window is open its work may be in the room, so it moves only when that work has
        // to.
        let moves_for = |maintenance: &Maintenance| {
            now < self.spec.start || now >= maintenance.spec.start - engine.longest_exit()
        };
        let mut nodes = room.keys().filter_map(|name| engine.nodes.find(name));
        if nodes.any(|node| {
            engine
                .maintenance_during(self.spec, node, now)
                .any(moves_for)
        }) {
            let kept = among_earlier.trim(room, Heeding::LaterMaintenance);
            let moved = self.top_up(kept, Heeding::LaterMaintenance, now);
            if moved.values().sum::<u64>() == self.spec.gpus {
                return moved;
            }
        }
        let kept = among_earlier.trim(room, Heeding::UnstoppableWork);
        self.top_up(
            self.top_up(kept, Heeding::LaterMaintenance, now),
            Heeding::UnstoppableWork,
            now,
        )
    }

    fn unstoppable_work(&self) -> Vec<String> {
        let engine = self.engine;
        let mut names = BTreeSet::new();
        for (index, node) in engine
            .nodes
            .existing()
            .filter(|(index, _)| self.bookable(*index, Heeding::Rivals) > 0)
        {
            let tenants = node
                .tenants
                .iter()
                .filter(|one| engine.entries[one.work].gpus_on(index) > 0);
            let fixed = tenants.filter(|one| {
                engine.is_fixed(
                    &engine.works[one.work],
                    engine.entries[one.work].stay,
                    self.spec,
                )
            });
            names.extend(fixed.map(|one| engine.works[one.work].id().to_string()));
            names.extend(
                node.outside
                    .iter()
                    .filter(|key| engine.outside_gpus(key) > 0)
                    .cloned(),
            );
        }
        names.into_iter().collect()
    }

    /// The part of an accepted reservation's room that still stands.
    fn trim(&self, room: &BTreeMap<String, u64>, heeding: Heeding) -> BTreeMap<String, u64> {
        let mut left = Amount::from(self.spec.gpus);
        let keeps = |(name, gpus): (&String, &u64)| {
            let keepable = self.keepable(self.engine.nodes.find(name)?, heeding);
            let is_remainder = self
                .spec
                .gpus_per_node
                .is_some_and(|each| self.spec.gpus.checked_rem(each) == Some(*gpus));
            let most = if is_remainder || self.spec.gpus_per_node.is_none() {
                left.min((*gpus).into())
            } else {
                left
            };
            let keeps = self.takes(keepable, most);
            left -= keeps;
            (keeps > 0).then(|| (name.clone(), narrow(keeps)))
        };
        room.iter().filter_map(keeps).collect()
    }
}

impl Engine {
    /// Whether a new or edited reservation would be accepted. Maintenance always is, and others
    /// make way for it.
    pub fn check_reservation(&self, now: Time, reservation: &Reservation) -> Result<(), Conflict> {
        if reservation.maintained_nodes().is_some() {
            return Ok(());
        }
        let terms = |spec: &Reservation| {
            (
                spec.project.clone(),
                spec.gpus,
                spec.gpus_per_node,
                spec.gpu_model.clone(),
                spec.start,
                spec.end,
            )
        };
        let as_accepted = |known: &Reserved| {
            known.booking.accepted
                && known.spec.name == reservation.name
                && terms(&known.spec) == terms(reservation)
        };
        if self.reservations.iter().any(as_accepted)
            || reservation.end.is_some_and(|end| end <= now)
        {
            return Ok(());
        }
        Request::new(self, reservation, &self.reservations, now)
            .accept(now)
            .map(drop)
    }

    pub(super) fn book_all(&mut self, now: Time) {
        for at in 0..self.reservations.len() {
            let Reserved { spec, booking, .. } = &self.reservations[at];
            let request = Request::new(self, spec, &self.reservations, now);
            let outcome = if spec.end.is_some_and(|end| end <= now) {
                Ok(Booking {
                    accepted: booking.accepted,
                    room: BTreeMap::new(),
                })
            } else if booking.accepted {
                let among_earlier = Request::new(self, spec, &self.reservations[..at], now);
                Ok(Booking {
                    accepted: true,
                    room: request.renew(&among_earlier, &booking.room, now),
                })
            } else {
                request.accept(now).map(|room| Booking {
                    accepted: true,
                    room,
                })
            };
            let reserved = &mut self.reservations[at];
            reserved.refusal = outcome.as_ref().err().cloned();
            if let Some(booking) = outcome.ok().filter(|booking| *booking != reserved.booking) {
                self.out
                    .plan
                    .bookings
                    .push((reserved.spec.name.clone(), booking.clone()));
                reserved.booking = booking;
            }
        }
    }

    /// Whether it is work that a reservation or maintenance may stop.
    pub(crate) fn may_be_cleared(&self, work: &Work) -> bool {
        work.preemptible()
            && work.priority() < SYSTEM_PRIORITY
            && work.spec.fault.is_none()
            && self.accounts[work.account].spec.is_some()
    }

    /// Whether it would stay in a reservation's room that it has no right to.
    fn is_fixed(&self, work: &Work, stay: Stay, reservation: &Reservation) -> bool {
        stay.counts() && !self.may_be_cleared(work) && !admits(reservation, work)
    }

    pub(super) fn unstoppable_gpus(&self, node: usize, reservation: &Reservation) -> Amount {
        let outside: Amount = self.nodes[node]
            .outside
            .iter()
            .map(|key| self.outside_gpus(key))
            .sum();
        outside + self.gpus_taken(node, |work, stay| self.is_fixed(work, stay, reservation))
    }

    pub(crate) fn outside_gpus(&self, key: &str) -> Amount {
        self.outside
            .get(key)
            .filter(|outsider| outsider.stay == Stay::Staying)
            .map_or(0, |outsider| outsider.share.gpus())
    }
}

//! Whether a reservation is accepted, and which GPUs it gets.

mod promises;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::reservations::{admits, is_fixed, staying_outside, unstoppable_gpus};
use super::{cost, maintenance};
use crate::ledger::{Holder, NodeState, Stay, View};
use crate::model::*;
use crate::world::*;

/// GPUs by node.
type Room = BTreeMap<String, u64>;

/// The booking that a reservation should have now, or why it is refused. `at` is its place among
/// the reservations.
pub fn book(view: &View, at: usize) -> Result<Booking, Conflict> {
    let all = view.reservations();
    let Reserved { spec, booking, .. } = &all[at];
    let request = Request::new(view, spec, all);
    let is_over = spec.is_over(view.now);
    let room = if is_over {
        Room::new()
    } else if booking.accepted {
        request.renew(&Request::new(view, spec, &all[..at]), &booking.room)
    } else {
        request.accept()?
    };
    let accepted = booking.accepted || !is_over;
    Ok(Booking { accepted, room })
}

/// Whether a new or edited reservation would be accepted. Maintenance always is, and others make
/// way for it. So is an edit of `overrides` alone, which must be possible during a shortfall.
pub fn check(view: &View, spec: &Reservation) -> Result<(), Conflict> {
    let is_as_accepted = |reserved: &Reserved| {
        let known = &reserved.spec;
        reserved.booking.accepted
            && (&known.name, &known.project) == (&spec.name, &spec.project)
            && known.selector == spec.selector
            && (known.gpus, known.gpus_per_node) == (spec.gpus, spec.gpus_per_node)
            && (&known.gpu_model, known.start, known.end) == (&spec.gpu_model, spec.start, spec.end)
    };
    let all = view.reservations();
    if spec.maintained_nodes().is_some() || spec.is_over(view.now) || all.iter().any(is_as_accepted)
    {
        return Ok(());
    }
    Request::new(view, spec, all).accept().map(drop)
}

/// A reservation among those whose windows overlap its own.
struct Request<'a> {
    view: &'a View<'a>,
    spec: &'a Reservation,
    /// The start of what is left of its window.
    from: Time,
    rivals: Vec<&'a Reserved>,
    /// The times in its window at which what is reserved grows.
    instants: BTreeSet<Time>,
}

/// How much a booking makes way for. Each includes those before it.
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
    fn new(view: &'a View<'a>, spec: &'a Reservation, among: &'a [Reserved]) -> Self {
        let from = spec.start.max(view.now);
        let is_rival = |one: &&Reserved| {
            one.booking.accepted && one.spec.name != spec.name && one.spec.overlaps(spec, from)
        };
        let rivals = Vec::from_iter(among.iter().filter(is_rival));
        let starts = rivals.iter().map(|one| one.spec.start.max(from));
        let instants = starts.chain([from]).collect();
        Self {
            view,
            spec,
            from,
            rivals,
            instants,
        }
    }

    /// The sum of `amount` over the rivals that are open at an instant.
    fn at(&self, instant: Time, amount: impl Fn(&Reserved) -> u64) -> Amount {
        let open = self.rivals.iter().filter(|one| one.is_open(instant));
        open.map(|one| Amount::from(amount(one))).sum()
    }

    /// The highest that [`Self::at`] gets in its window.
    fn peak(&self, amount: impl Fn(&Reserved) -> u64) -> Amount {
        let sums = self.instants.iter().map(|at| self.at(*at, &amount));
        sums.max().unwrap_or(0)
    }

    /// How many whole cards it could have of a node's `gpus`.
    fn bookable(&self, mut gpus: Amount, node: &NodeState, heeding: Heeding) -> Amount {
        let wanted = self.spec.gpu_model.as_deref();
        let is_other_model = wanted.is_some_and(|model| !has_model(self.view, node, model));
        let counts_from = |one: &Maintenance| {
            if one.spec.is_open(self.from) {
                Heeding::Rivals
            } else {
                Heeding::LaterMaintenance
            }
        };
        let mut maintenance = maintenance::during(self.view, self.spec, node);
        if is_other_model || maintenance.any(|one| heeding >= counts_from(one)) {
            return 0;
        }
        if heeding >= Heeding::Rivals {
            gpus -= CARD * self.peak(|one| one.booking.room.get(&*node.name).copied().unwrap_or(0));
        }
        if heeding >= Heeding::UnstoppableWork {
            gpus -= unstoppable_gpus(self.view, node, self.spec);
        }
        gpus.max(0) / CARD
    }

    /// How many of a node's GPUs it can keep. On a closed node those are the ones that its work
    /// still uses, so that a cordon stops nobody for room that would stand empty.
    fn keepable(&self, node: &NodeState, heeding: Heeding) -> Amount {
        if node.condition.closures.is_empty() || !node.exists {
            return self.bookable(node.usable_gpus(), node, heeding);
        }
        let in_use = self.view.gpus_taken(node, |work, stay| {
            stay == Stay::Staying && self.spec.is_for(work)
        });
        self.bookable(node.gpus, node, heeding)
            .min(cards_for(in_use))
    }

    /// What it takes of a node's `gpus` while `missing` are still to be found.
    fn takes(&self, gpus: Amount, missing: Amount) -> Amount {
        let per_node = self.spec.gpus_per_node.map(Amount::from);
        match per_node.map(|each| each.min(missing)) {
            Some(each) if gpus >= each => each,
            Some(_) => 0,
            None => gpus.min(missing),
        }
    }

    /// Adds nodes to `room` until it is whole: those with the least to clear first, and as few as
    /// it can.
    fn top_up(&self, mut room: Room, heeding: Heeding) -> Room {
        let (view, spec) = (self.view, self.spec);
        let mut missing =
            Amount::from(spec.gpus) - room.values().copied().map(Amount::from).sum::<Amount>();
        if missing <= 0 {
            return room;
        }
        let mut offers = Vec::new();
        for node in view.nodes() {
            let has = room.get(&*node.name).copied().map_or(0, Amount::from);
            let gpus = self.bookable(node.usable_gpus(), node, heeding) - has;
            if gpus <= 0 || has > 0 && spec.gpus_per_node.is_some() {
                continue;
            }
            let busy =
                view.gpus_taken(node, |work, stay| stay.fills_quota() && !admits(spec, work));
            let takes = self.takes(gpus, missing);
            let to_clear = (takes - (gpus - cards_for(busy)).max(0)).max(0);
            let must_leave = |one: &&Holder| to_clear > 0 && !admits(spec, view.work(one.work));
            let strangers = view.holders(node).filter(must_leave);
            let cost: Cost = strangers.map(|one| one.cost(view.now)).sum();
            let part_to_clear = to_clear * 1000 / takes.max(1);
            offers.push((part_to_clear, cost, Reverse(takes), &node.spec.name, gpus));
        }
        offers.sort_unstable();
        for (.., name, gpus) in offers {
            let takes = self.takes(gpus, missing);
            if takes > 0 {
                *room.entry(name.clone()).or_default() += narrow(takes);
                missing -= takes;
            }
        }
        room
    }

    fn accept(&self) -> Result<Room, Conflict> {
        let (view, spec) = (self.view, self.spec);
        let own = view.find_account(AccountKind::Project, &spec.project);
        let Some(own) = own.filter(|key| view.account(*key).project.is_some()) else {
            return Err(Conflict::NoProject(spec.project.clone()));
        };
        for account in view.path(own) {
            self.fits_limits(*account)?;
        }
        let book = |heeding| {
            let room = self.top_up(Room::new(), heeding);
            let available = room.values().sum();
            if available < spec.gpus {
                return Err(available);
            }
            Ok(room)
        };
        book(Heeding::Health).map_err(|available| Conflict::TooFewGpus { available })?;
        let promised_twice = |available| Conflict::Reservations {
            reservations: self.rival_names(),
            available,
        };
        book(Heeding::Rivals).map_err(promised_twice)?;
        for instant in &self.instants {
            self.leaves_quotas(own, *instant)?;
        }
        let unstoppable = |available| Conflict::Unstoppable {
            work: self.unstoppable_work(),
            available,
        };
        let room = book(Heeding::UnstoppableWork).map_err(unstoppable)?;
        match book(Heeding::LaterMaintenance) {
            // Standing headroom outlasts all maintenance, and is worth having until then.
            Err(_) if spec.end.is_none() => Ok(room),
            clear_of_maintenance => clear_of_maintenance.map_err(promised_twice),
        }
    }

    /// Of the reservations and the maintenance whose windows overlap its own.
    fn rival_names(&self) -> Vec<String> {
        let maintenance = self.view.maintenance().map(|one| &one.spec);
        let maintenance = maintenance.filter(|one| one.overlaps(self.spec, self.from));
        let specs = self.rivals.iter().map(|one| &one.spec).chain(maintenance);
        specs.map(|spec| spec.name.clone()).collect()
    }

    fn unstoppable_work(&self) -> Vec<String> {
        let (view, mut names) = (self.view, BTreeSet::new());
        let has_room =
            |node: &&NodeState| self.bookable(node.usable_gpus(), node, Heeding::Rivals) > 0;
        for node in view.nodes().filter(has_room) {
            let fixed = view.holders(node).filter(|one| {
                one.gpus() > 0 && is_fixed(view, view.work(one.work), one.stay, self.spec)
            });
            names.extend(fixed.map(|one| one.id.to_string()));
            names.extend(staying_outside(node).map(|(key, _)| key.clone()));
        }
        names.into_iter().collect()
    }

    /// An accepted reservation's room as it stands now. `among_earlier` is the same request beside
    /// only the reservations made before it, since where room has shrunk the earlier keeps it.
    fn renew(&self, among_earlier: &Self, room: &Room) -> Room {
        let (view, spec) = (self.view, self.spec);
        // Once its window is open its work may be in the room, so it moves only when that work has
        // to.
        let moves_for = |one: &Maintenance| {
            view.now < spec.start || view.reached(one.spec.start - cost::longest_exit(view))
        };
        let mut nodes = room.keys().filter_map(|name| view.find_node(name));
        if nodes.any(|node| maintenance::during(view, spec, node).any(moves_for)) {
            let kept = among_earlier.trim(room, Heeding::LaterMaintenance);
            let moved = self.top_up(kept, Heeding::LaterMaintenance);
            if moved.values().sum::<u64>() == spec.gpus {
                return moved;
            }
        }
        let kept = among_earlier.trim(room, Heeding::UnstoppableWork);
        let clear_of_maintenance = self.top_up(kept, Heeding::LaterMaintenance);
        self.top_up(clear_of_maintenance, Heeding::UnstoppableWork)
    }

    /// The part of an accepted reservation's room that still stands.
    fn trim(&self, room: &Room, heeding: Heeding) -> Room {
        let (spec, mut left) = (self.spec, Amount::from(self.spec.gpus));
        let keeps = |(name, gpus): (&String, &u64)| {
            let keepable = self.keepable(self.view.find_node(name)?, heeding);
            // A node with `gpusPerNode` follows an edit of that, unless it has the remainder.
            let most = match spec.gpus_per_node {
                Some(each) if spec.gpus.checked_rem(each) != Some(*gpus) => left,
                _ => left.min((*gpus).into()),
            };
            let keeps = self.takes(keepable, most);
            left -= keeps;
            (keeps > 0).then(|| (name.clone(), narrow(keeps)))
        };
        room.iter().filter_map(keeps).collect()
    }
}

fn has_model(view: &View, node: &NodeState, name: &str) -> bool {
    let outfit = node.outfit.map(|one| &view.cards.outfits[one as usize]);
    outfit.is_some_and(|one| is_among(name, &one.models))
}

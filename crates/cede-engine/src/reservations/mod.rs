//! Reservations: who is kept out of their room, and what they count for.

mod booking;
mod clearing;

use crate::engine::Engine;
use crate::model::{
    Booking, Conflict, HoldKind, Labels, Reservation, ReservationPhase, ReservationView, Span,
    Time, listed, name_closed_node,
};
use crate::placement::room::{Horizon, Want};
use crate::state::amounts::{Amount, narrow};
use crate::state::entry::Stay;
use crate::state::timers::{Timer, soonest};
use crate::state::work::Work;

#[derive(Clone, Debug, Default)]
pub struct Reserved {
    pub spec: Reservation,
    pub booking: Booking,
    pub refusal: Option<Conflict>,
    /// Its window was open as of the last plan.
    pub open: bool,
}

impl Reserved {
    /// Accepted, and not over.
    pub fn stands(&self, at: Time) -> bool {
        self.booking.accepted && self.spec.end.is_none_or(|end| at < end)
    }

    pub fn is_open(&self, at: Time) -> bool {
        self.stands(at) && self.spec.start <= at
    }

    pub fn admits(&self, work: &Work) -> bool {
        admits(&self.spec, work)
    }
}

fn is_for(reservation: &Reservation, work: &Work) -> bool {
    let picks = |labels: &Labels| {
        reservation.selector.iter().all(|needed| {
            needed
                .test
                .passes(labels.get(&needed.key).map(String::as_str))
        })
    };
    work.spec.project == reservation.project
        && (picks(&work.spec.labels)
            || work
                .spec
                .pod_sets
                .iter()
                .any(|set| picks(&set.shape.labels)))
}

fn admits(reservation: &Reservation, work: &Work) -> bool {
    is_for(reservation, work) || reservation.lets_in(work.id())
}

impl Engine {
    pub(crate) fn set_reservation(&mut self, spec: Reservation, now: Time) {
        match self
            .reservations
            .iter_mut()
            .find(|known| known.spec.name == spec.name)
        {
            Some(known) if known.spec == spec => return,
            Some(known) => known.spec = spec,
            None => self.reservations.push(Reserved {
                spec,
                ..Reserved::default()
            }),
        }
        self.reservations.sort_by(|one, other| {
            (one.spec.created, &one.spec.name).cmp(&(other.spec.created, &other.spec.name))
        });
        self.post_bookings(now);
        self.reform_where(now, |work| work.run().is_none_or(|run| run.leave.is_some()));
    }

    pub(crate) fn restore_booking(&mut self, name: &str, booking: Booking) {
        if let Some(known) = self
            .reservations
            .iter_mut()
            .find(|known| known.spec.name == name)
        {
            known.booking = booking;
            self.due.bookings = true;
        }
    }

    pub(crate) fn remove_reservation(&mut self, name: &str, now: Time) {
        let Some(at) = self
            .reservations
            .iter()
            .position(|known| known.spec.name == name)
        else {
            return;
        };
        self.reservations.remove(at);
        self.post_bookings(now);
        self.reform_where(now, |work| work.run().is_none_or(|run| run.leave.is_some()));
    }

    pub(crate) fn keep_reservations(&mut self, now: Time) {
        let has_windows = !self.reservations.is_empty() || !self.maintenance.is_empty();
        if std::mem::take(&mut self.due.bookings) && has_windows {
            self.book_all(now);
            self.post_bookings(now);
            self.due.clearing = true;
        }
        if std::mem::take(&mut self.due.clearing) {
            let clears = self.clear_all(now);
            let edges = self
                .reservations
                .iter()
                .flat_map(|reserved| [Some(reserved.spec.start), reserved.spec.end]);
            let maintenance = self.maintenance.values().flat_map(|maintenance| {
                let Reservation { start, end, .. } = maintenance.spec;
                [Some(start - self.longest_exit()), Some(start), end]
            });
            let next = soonest(now, edges.chain(maintenance).chain([clears]));
            self.timers.set(Timer::Reservations, next);
        }
    }

    /// Tells nodes and accounts of the bookings as they stand.
    fn post_bookings(&mut self, now: Time) {
        let mut booked = vec![Vec::new(); self.nodes.span()];
        let mut changed = false;
        for (at, reserved) in self.reservations.iter_mut().enumerate() {
            changed |= reserved.open != reserved.is_open(now);
            reserved.open = reserved.is_open(now);
            for (name, gpus) in reserved
                .booking
                .room
                .iter()
                .filter(|_| reserved.stands(now))
            {
                self.nodes
                    .find(name)
                    .into_iter()
                    .for_each(|node| booked[node].push((at, Amount::from(*gpus))));
            }
        }
        for (node, booked) in booked.into_iter().enumerate() {
            let moved = self.nodes[node].booked != booked;
            if moved || changed && !booked.is_empty() {
                self.due
                    .works
                    .extend(self.nodes[node].tenants.iter().map(|tenant| tenant.work));
            }
            changed |= moved;
            self.nodes[node].booked = booked;
        }
        for account in self
            .accounts
            .iter()
            .map(|(account, _)| account)
            .collect::<Vec<_>>()
        {
            self.count_reserved(account);
        }
        if changed {
            self.changes.everything();
            self.due.starvation = true;
        }
    }

    /// The GPUs that some of a node's work takes there.
    fn gpus_taken(&self, node: usize, counts: impl Fn(&Work, Stay) -> bool) -> Amount {
        let counted = self.nodes[node]
            .tenants
            .iter()
            .filter(|one| counts(&self.works[one.work], self.entries[one.work].stay));
        counted
            .map(|one| {
                self.entries[one.work].form.sets[one.set].share.gpus() * Amount::from(one.pods)
            })
            .sum()
    }

    /// How much of its room the work that it is for is using or about to.
    fn used(&self, reserved: &Reserved) -> Amount {
        let on = |(name, room): (&String, &u64)| {
            let taken = self.gpus_taken(self.nodes.find(name)?, |work, stay| {
                stay.counts() && is_for(&reserved.spec, work)
            });
            Some(taken.min((*room).into()))
        };
        reserved.booking.room.iter().filter_map(on).sum()
    }

    fn unused(&self, which: impl Fn(&Reserved) -> bool) -> Amount {
        let open = self
            .reservations
            .iter()
            .filter(|reserved| reserved.open && which(reserved));
        open.map(|reserved| (Amount::from(reserved.spec.gpus) - self.used(reserved)).max(0))
            .sum()
    }

    pub(crate) fn count_reserved(&mut self, account: usize) {
        let unused = self.unused(|reserved| reserved.spec.project == self.accounts[account].name);
        self.accounts[account].set_reserved_unused(unused);
    }

    /// The unused GPUs of the open reservations that are for this workload.
    pub(crate) fn reserved_for(&self, work: &Work) -> Amount {
        self.unused(|reserved| is_for(&reserved.spec, work))
    }

    /// Whether it holds room on a node of its own open reservation, or that has room to spare.
    pub(crate) fn holds_reserved_room(&self, index: usize) -> bool {
        let work = &self.works[index];
        let mut booked = self.entries[index]
            .seats
            .iter()
            .flat_map(|seat| &self.nodes[seat.node].booked);
        self.reserved_for(work) > 0
            || booked.any(|(at, _)| {
                self.reservations[*at].open && is_for(&self.reservations[*at].spec, work)
            })
    }

    /// How each reservation treats a workload, and how long before a window it is kept out.
    pub(crate) fn standing_with_reservations(&self, work: &Work) -> (Vec<(bool, bool)>, Span) {
        let treatment = self
            .reservations
            .iter()
            .map(|reserved| (is_for(&reserved.spec, work), reserved.admits(work)));
        (
            treatment.collect(),
            if self.reservations.is_empty() {
                Span::ZERO
            } else {
                self.exit_allowance(work)
            },
        )
    }

    /// From then on it would have to be stopped as soon as it started.
    pub(crate) fn keeps_out_from(&self, reserved: &Reserved, work: &Work) -> Time {
        reserved.spec.start - self.exit_allowance(work)
    }

    /// Nobody new comes in beside work for which it is too late to be cleared, since that might
    /// have to give way.
    fn keeps_out(&self, reserved: &Reserved, want: &Want, node: usize, horizon: Horizon) -> bool {
        let is_due =
            |work: &Work| want.now >= self.keeps_out_from(reserved, work) && !reserved.admits(work);
        let is_new = !matches!(horizon, Horizon::JobsEnded | Horizon::Empty)
            && !reserved.admits(want.work)
            && want.work.hold(HoldKind::Freeing).is_none();
        let mut beside = self.nodes[node]
            .tenants
            .iter()
            .filter(|one| one.gpus > 0 && self.entries[one.work].stay.counts());
        is_due(want.work) || is_new && beside.any(|one| is_due(&self.works[one.work]))
    }

    /// How many of a node's `free` GPUs reservations leave to a waiter.
    pub(crate) fn beside_reservations(
        &self,
        want: &Want,
        node: usize,
        free: Amount,
        horizon: Horizon,
    ) -> Amount {
        let booked = || {
            self.nodes[node]
                .booked
                .iter()
                .map(|(at, room)| (&self.reservations[*at], *room))
        };
        let unused = |(reserved, room): (&Reserved, Amount)| {
            let there = |stay: Stay| match horizon {
                Horizon::Now => stay.counts() || stay.runs(),
                Horizon::Present => stay.runs(),
                Horizon::Later => stay.counts(),
                Horizon::Unheld | Horizon::JobsEnded | Horizon::Empty => false,
            };
            (room - self.gpus_taken(node, |work, stay| there(stay) && reserved.admits(work))).max(0)
        };
        let free = free
            - booked()
                .filter(|(reserved, _)| self.keeps_out(reserved, want, node, horizon))
                .map(unused)
                .sum::<Amount>();
        self.gpu_ceiling(want, node)
            .map_or(free, |ceiling| free.min(ceiling))
    }

    /// Work that could not be stopped for a reservation may have no more of a node's GPUs, whoever
    /// leaves.
    pub(crate) fn gpu_ceiling(&self, want: &Want, node: usize) -> Option<Amount> {
        (!want.work.preemptible() || want.work.spec.guest).then_some(())?;
        let booked = self.nodes[node]
            .booked
            .iter()
            .map(|(at, room)| (&self.reservations[*at], *room));
        let others = booked.filter(|(reserved, _)| !reserved.admits(want.work));
        let fixed = others
            .clone()
            .map(|(reserved, _)| self.unstoppable_gpus(node, &reserved.spec))
            .max()?;
        Some(self.nodes[node].gpus - fixed - others.map(|(_, room)| room).sum::<Amount>())
    }

    /// Whether stopping a tenant would only hand its room back to a reservation that keeps the
    /// waiter out.
    pub(crate) fn is_sheltered(&self, want: &Want, tenant: usize, node: usize) -> bool {
        let mut booked = self.nodes[node]
            .booked
            .iter()
            .map(|(at, _)| &self.reservations[*at]);
        booked.any(|reserved| {
            reserved.admits(&self.works[tenant])
                && self.keeps_out(reserved, want, node, Horizon::Later)
        })
    }

    pub(crate) fn reservation_rank(&self, want: &Want, node: usize) -> u8 {
        let booked = || {
            self.nodes[node]
                .booked
                .iter()
                .map(|(at, room)| (&self.reservations[*at], *room))
        };
        let own = |(reserved, room): (&Reserved, Amount)| {
            is_for(&reserved.spec, want.work)
                && reserved.open
                && self.gpus_taken(node, |work, stay| stay.counts() && reserved.admits(work)) < room
        };
        if booked().any(own) {
            return 0;
        }
        let is_for_others = booked().any(|(reserved, _)| !reserved.admits(want.work));
        1 + u8::from(is_for_others || self.maintenance_on(node, want.now).next().is_some())
    }

    /// The first reservation on these nodes that does not admit the workload.
    pub(crate) fn reservation_against(
        &self,
        work: &Work,
        nodes: impl Iterator<Item = usize>,
    ) -> Option<&Reservation> {
        let booked = nodes
            .flat_map(|node| &self.nodes[node].booked)
            .map(|(at, _)| &self.reservations[*at]);
        booked
            .filter(|reserved| !reserved.admits(work))
            .map(|reserved| &reserved.spec)
            .min_by_key(|spec| spec.start)
    }

    /// The GPUs on a node that open reservations have, and how many of those nobody is using.
    pub(crate) fn reserved_on(&self, node: usize, project: Option<&str>) -> (Amount, Amount) {
        let booked = self.nodes[node]
            .booked
            .iter()
            .map(|(at, room)| (&self.reservations[*at], *room));
        let open = booked.filter(|(reserved, _)| {
            reserved.open && project.is_none_or(|name| reserved.spec.project == name)
        });
        open.fold((0, 0), |(all, unused), (reserved, room)| {
            (
                all + room,
                unused
                    + (room
                        - self.gpus_taken(node, |work, stay| stay.runs() && reserved.admits(work)))
                    .max(0),
            )
        })
    }

    /// Those of GPUs, the earliest made first, and then booked maintenance by name.
    pub fn reservations(&self, now: Time) -> Vec<ReservationView> {
        let of_gpus = self
            .reservations
            .iter()
            .map(|reserved| self.reservation_view(reserved, now));
        of_gpus
            .chain(
                self.maintenance
                    .values()
                    .map(|maintenance| self.maintenance_view(maintenance, now)),
            )
            .collect()
    }

    /// Why some of an accepted reservation's GPUs are missing, or will be.
    fn shortfall_message(&self, reserved: &Reserved, shortfall: u64, now: Time) -> Option<String> {
        let Reserved { spec, booking, .. } = reserved;
        if shortfall == 0 {
            let mut nodes = booking
                .room
                .keys()
                .filter_map(|name| Some((name, self.nodes.find(name)?)));
            let (node, maintenance) = nodes.find_map(|(name, node)| {
                Some((name, self.maintenance_during(spec, node, now).next()?))
            })?;
            let Reservation { name, start, .. } = &maintenance.spec;
            return Some(format!(
                "maintenance {name} takes {node} from {start}, and its GPUs there move then if they can"
            ));
        }
        let (mut sick, mut closed) = (Vec::new(), Vec::new());
        for (index, node) in self
            .nodes
            .existing()
            .filter(|(_, node)| node.installed_gpus() > 0)
        {
            let closures = self.closures_of(index, spec.start.max(now));
            if !closures.is_empty() {
                closed.push(name_closed_node(&node.spec.name, &closures));
            } else if node.has_unhealthy_cards() {
                sick.push(&node.spec.name);
            }
        }
        let mut message = format!(
            "{shortfall} of its {} GPUs have no healthy card that can be cleared",
            spec.gpus
        );
        if !sick.is_empty() {
            message += &format!("; cards are unhealthy on {}", listed(&sick));
        }
        if !closed.is_empty() {
            message += &format!("; it cannot count on {}", listed(&closed));
        }
        Some(message)
    }

    fn reservation_view(&self, reserved: &Reserved, now: Time) -> ReservationView {
        let Reserved {
            spec,
            booking,
            refusal,
            ..
        } = reserved;
        let phase = if spec.end.is_some_and(|end| end <= now) {
            ReservationPhase::Ended
        } else if !booking.accepted {
            ReservationPhase::Refused
        } else if reserved.is_open(now) {
            ReservationPhase::Active
        } else if self.is_being_cleared(reserved) {
            ReservationPhase::Clearing
        } else {
            ReservationPhase::Upcoming
        };
        let shortfall = if reserved.stands(now) {
            spec.gpus.saturating_sub(booking.room.values().sum())
        } else {
            0
        };
        ReservationView {
            name: spec.name.clone(),
            project: spec.project.clone(),
            phase,
            gpus: spec.gpus,
            start: spec.start,
            end: spec.end,
            room: booking.room.clone(),
            used: if reserved.is_open(now) {
                narrow(self.used(reserved))
            } else {
                0
            },
            shortfall,
            message: refusal
                .as_ref()
                .filter(|_| !booking.accepted)
                .map(Conflict::to_string)
                .or_else(|| self.shortfall_message(reserved, shortfall, now)),
        }
    }
}

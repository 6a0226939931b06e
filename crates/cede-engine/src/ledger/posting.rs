//! All that the ledger holds for one workload, so that taking it back never depends on the
//! workload's present state.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Charge, Debits, NodeState};
use crate::model::{Gpus, Span, Time, WorkloadId};
use crate::world::*;

/// Room for pods of one set on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Seat {
    pub set: usize,
    pub node: NodeKey,
    pub pods: u32,
}

pub type Seats = SmallVec<[Seat; 1]>;

/// How many pods of a set these seats are for.
pub fn pods_of(seats: &[Seat], set: usize) -> u64 {
    let of_set = seats.iter().filter(|seat| seat.set == set);
    of_set.map(|seat| u64::from(seat.pods)).sum()
}

/// In order, with one seat for each set and node.
pub fn merged(seats: impl Iterator<Item = Seat>) -> Seats {
    let mut seats: Seats = seats.collect();
    seats.sort_unstable();
    seats.dedup_by(|later, earlier| {
        let same = (later.set, later.node) == (earlier.set, earlier.node);
        if same {
            earlier.pods = earlier.pods.saturating_add(later.pods);
        }
        same
    });
    seats
}

/// In what way a holder has its room.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    Staying,
    /// Stopping, or chosen to stop.
    Leaving,
    /// It should have left by now.
    Stuck,
    /// It waits for the room to be freed.
    Freeing,
    /// It has waited too long, and later work may no longer pass it there.
    Starving,
}

impl Stay {
    pub const fn runs(self) -> bool {
        matches!(self, Self::Staying | Self::Leaving | Self::Stuck)
    }

    pub const fn fills_quota(self) -> bool {
        matches!(self, Self::Staying | Self::Freeing)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Idleness {
    #[default]
    Busy,
    /// Its timer has run out, but it is not to be stopped.
    Exempt,
    /// It would be stopped, did its project not only report.
    OnPaper,
    Stoppable,
}

/// The times that a run's cost is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    pub started: Option<Time>,
    /// The later of its start and its last checkpoint that counts. `None` while it has nothing to
    /// lose.
    pub unsaved_since: Option<Time>,
    /// How long it takes to keep its work when it has to go, if its word on that counts.
    pub save: Option<Span>,
    pub restore: Span,
    /// What counts on top of its loss in the choice of victims, for having been stopped so often.
    pub wear: Span,
}

/// A workload that runs or holds room.
#[derive(Clone, Debug)]
pub struct Posting {
    pub work: WorkKey,
    pub id: WorkloadId,
    pub account: AccountKey,
    pub service: Option<WorkloadId>,
    pub stay: Stay,
    /// The waiter whose preemption has chosen this run.
    pub preemptor: Option<WorkKey>,
    pub priority: i32,
    /// Its priority, or [`super::FIRST`].
    pub rank: i64,
    /// Priority, quota and reservations may stop it.
    pub preemptible: bool,
    /// That, and nothing forbids it at this moment.
    pub stoppable: bool,
    /// What it counts as in a cost.
    pub weight: Gpus,
    pub clock: Clock,
    pub share: Share,
    pub debits: Debits,
    pub form: Arc<Form>,
    pub seats: Seats,
    pub listed: Listed,
    /// The room that a run is being moved to. It fills the quota meanwhile, and nobody may take it.
    pub arrival: Option<Arc<Posting>>,
}

/// What puts a posting in the ledger's indexes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Listed {
    /// It is a replica that is staying and has a running pod.
    pub ready: bool,
    /// Its running pods under each disruption budget, while it is staying.
    pub covered: Vec<(String, u32)>,
    /// The runs that its preemption names, by id and admission.
    pub victims: Vec<(WorkloadId, Time)>,
    /// Since when it has waited for its turn to save.
    pub to_ask: Option<Time>,
    pub saving: bool,
    /// When it is expected to finish.
    pub ends: Option<Time>,
    /// It has fewer pods than it could use.
    pub growing: bool,
    pub idle: Idleness,
    /// A protection applies to it, or it shares a minimum with others.
    pub guarded: bool,
}

/// What decides whether a waiter may stop the work that is in its way, borrowing aside.
#[derive(Clone, Copy, Debug)]
pub struct Rival {
    pub project: AccountKey,
    pub priority: i32,
    pub stoppable: bool,
    pub idle: Idleness,
}

impl Posting {
    pub fn charge(&self) -> Charge<'_> {
        let (share, debits) = (&self.share, &self.debits);
        Charge { share, debits }
    }

    pub const fn rival(&self) -> Rival {
        Rival {
            project: self.account,
            priority: self.priority,
            stoppable: self.stoppable,
            idle: self.listed.idle,
        }
    }

    pub(super) fn takes_the_same_as(&self, other: &Self) -> bool {
        self.stay == other.stay
            && self.account == other.account
            && (self.rank, self.priority) == (other.rank, other.priority)
            && self.preemptible == other.preemptible
            && (self.share, self.form.id) == (other.share, other.form.id)
            && self.debits == other.debits
            && (&self.seats, &self.service) == (&other.seats, &other.service)
            && match (&self.arrival, &other.arrival) {
                (Some(own), Some(others)) => own.takes_the_same_as(others),
                (own, others) => own.is_none() && others.is_none(),
            }
    }

    /// Whether its room is still taken once every Job has ended.
    pub fn lasts(&self) -> bool {
        self.stay == Stay::Stuck || self.service.is_some() && self.stay.fills_quota()
    }

    pub fn amount_on(&self, node: NodeKey, res: Res) -> Amount {
        let amount =
            |seat: &Seat| self.form.sets[seat.set].requested(res) * Amount::from(seat.pods);
        let here = self.seats.iter().filter(|seat| seat.node == node);
        here.map(amount).sum()
    }

    /// How many GPU devices one of its seats has.
    pub fn devices(&self, seat: &Seat) -> Amount {
        self.form.sets[seat.set].device_count() * Amount::from(seat.pods)
    }

    pub fn gpus_on(&self, node: &NodeState) -> Amount {
        let gpus = |seat: &Seat| node.gpus_of(&self.form.sets[seat.set], seat.pods);
        let here = self.seats.iter().filter(|seat| seat.node == node.key);
        here.map(gpus).sum()
    }
}

#[derive(Debug)]
pub struct OutsidePosting {
    pub of: Arc<Outsider>,
    pub stay: Stay,
    pub share: Share,
    pub debits: Debits,
}

impl OutsidePosting {
    pub fn charge(&self) -> Charge<'_> {
        let (share, debits) = (&self.share, &self.debits);
        Charge { share, debits }
    }
}

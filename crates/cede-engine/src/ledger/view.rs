//! The one way to read the world and the ledger. It records each read, so that nobody has to say
//! by hand when a rule is due again.

use std::collections::BTreeSet;

use super::*;
use crate::model::*;

pub struct View<'a> {
    pub(super) world: &'a World,
    pub(super) ledger: &'a Ledger,
    pub reads: &'a Reads,
    /// For stamps and costs. A rule that compares it with a deadline calls [`Self::reached`].
    pub now: Time,
    // These only gain entries, or else make every rule due, so reading them needs no record.
    pub settings: &'a Settings,
    pub classes: &'a Classes,
    pub catalogue: &'a Catalogue,
    pub forms: &'a Forms,
    pub cards: &'a Cards,
    pub names: &'a Names,
    pub(super) without: Option<Box<Without<'a>>>,
    /// Its time has yet to come: see [`Self::foreseen_at`].
    is_foreseen: bool,
}

/// A hold that a view leaves out, and the sums that are different for that.
pub(super) struct Without<'a> {
    hold: &'a Posting,
    pub usages: Vec<(Book, Usage)>,
    replicas: Option<Replicas>,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, ledger: &'a Ledger, reads: &'a Reads, now: Time) -> Self {
        Self {
            world,
            ledger,
            reads,
            now,
            settings: &world.settings,
            classes: &world.classes,
            catalogue: &world.catalogue,
            forms: &world.forms,
            cards: &world.cards,
            names: &world.names,
            without: None,
            is_foreseen: false,
        }
    }

    /// The cluster at a later time, with the same work on it, and less what is over by then.
    pub fn foreseen_at(&self, at: Time) -> Self {
        Self {
            is_foreseen: true,
            ..Self::new(self.world, self.ledger, self.reads, at)
        }
    }

    /// Whether something that lasts until a plan takes it away will have gone. In the present it
    /// never has.
    pub fn foresees_gone(&self, end: Time) -> bool {
        self.is_foreseen && end <= self.now
    }

    /// The whole cluster, with the reads recorded elsewhere.
    pub fn reading_into<'b>(&'b self, reads: &'b Reads) -> View<'b> {
        View::new(self.world, self.ledger, reads, self.now)
    }

    /// The cluster as it would be without a workload's hold. What is assured stays as it is with the
    /// hold, which may have pushed work out of a nearer quota.
    pub fn without(&self, hold: &'a Posting) -> Self {
        let before = hold.service.as_ref().map(|id| self.replicas(id));
        let mut replicas = before;
        replicas.iter_mut().for_each(|all| all.post(hold, false));
        let mut view = Self::new(self.world, self.ledger, self.reads, self.now);
        view.without = Some(Box::new(Without {
            hold,
            usages: Vec::new(),
            replicas,
        }));
        let usage_without = |(book, share): (Book, Share)| {
            let mut usage = self.usage_behind_holder(book).clone();
            usage.post(hold, share, false);
            if let Some((before, after)) = before.zip(replicas)
                && book.heading.counts_everything()
            {
                usage.post_service(before.as_workloads(), false);
                usage.post_service(after.as_workloads(), true);
            }
            if book.heading == Heading::All {
                usage.reserved_unused = view.reserved_unused_of(book.account);
            }
            (book, usage)
        };
        let usages = hold.charge().entries().map(usage_without).collect();
        if let Some(without) = &mut view.without {
            without.usages = usages;
        }
        view
    }

    pub const fn leaves_out_a_hold(&self) -> bool {
        self.without.is_some()
    }

    /// Of recent borrowing, while fair share is on. A change of it makes every rule due.
    pub const fn half_life(&self) -> Option<Span> {
        self.world.half_life
    }

    /// For words. No rule reads it.
    pub const fn is_one_machine(&self) -> bool {
        self.world.is_one_machine
    }

    pub const fn looks_for_moves(&self) -> bool {
        !self.world.moves_are_off
    }

    /// A change of it makes every rule due.
    pub fn move_max_loss(&self) -> Span {
        self.world.move_max_loss()
    }

    /// Whether a time has come. If not, the reader is due again when it does.
    pub fn reached(&self, at: Time) -> bool {
        if self.now < at {
            self.reads.expire_at(at);
        }
        self.now >= at
    }

    pub(super) fn read<T>(&self, query: Query, value: T) -> T {
        self.reads.note(query);
        value
    }

    pub fn work(&self, key: WorkKey) -> &'a Work {
        self.read(Query::Work(key), &self.world.works[key])
    }

    pub fn find_work(&self, id: &WorkloadId) -> Option<&'a Work> {
        self.world.by_id.get(id).map(|key| self.work(*key))
    }

    /// `None` unless it runs or holds room.
    pub fn posting(&self, key: WorkKey) -> Option<&'a Posting> {
        let posting = self.ledger.postings.get(key).map(|one| &**one);
        self.read(Query::Work(key), posting)
    }

    pub fn watch(&self, work: &'a Work) -> Option<&'a IdleWatch> {
        self.read(Query::Readings(work.key), work.watch.as_deref())
    }

    /// The workloads with a preemption in flight that names this one's run.
    pub fn preemptors(&self, work: &Work) -> impl Iterator<Item = &'a Work> + use<'a, '_> {
        let run = work.run().map(|run| (work.id().clone(), run.admitted));
        let named = run.and_then(|run| self.ledger.preemptors.get(&run));
        let keys = named.into_iter().flatten().copied();
        let exists = |key: &WorkKey| self.world.works.contains_key(*key);
        keys.filter(exists).map(|key| self.work(key))
    }

    /// Reading the workload has recorded this too.
    pub fn project(&self, work: &Work) -> Option<&'a Project> {
        self.account(work.account).project.as_ref()
    }

    pub fn replicas(&self, service: &WorkloadId) -> Replicas {
        self.reads.note(Query::group(service.as_str()));
        let replicas = match &self.without {
            Some(without) if without.hold.service.as_ref() == Some(service) => without.replicas,
            _ => self.ledger.services.get(service).map(|(all, _)| *all),
        };
        replicas.unwrap_or_default()
    }

    /// The other replicas of a workload's service.
    pub fn siblings(&self, work: &'a Work) -> impl Iterator<Item = &'a Work> + use<'a, '_> {
        let of =
            |id: &WorkloadId| self.read(Query::group(id.as_str()), self.world.services.get(id));
        let all = work.service().and_then(|service| of(&service.id));
        let others = all.into_iter().flatten().filter(|key| **key != work.key);
        others.map(|key| self.work(*key))
    }

    /// With how many of the running pods that it covers are staying.
    pub fn disruption_budget(&self, name: &str) -> Option<(&'a DisruptionBudget, u32)> {
        let budget = self.read(Query::group(name), self.world.budgets.get(name))?;
        let staying = self.ledger.covered.get(name).map_or(0, |pods| *pods);
        Some((budget, staying))
    }

    pub fn node(&self, key: NodeKey) -> &'a NodeState {
        self.reads.spend(1);
        self.read(Query::Node(key), &self.ledger.nodes.all[key])
    }

    /// For a reader of nothing but the node's description and condition.
    pub fn condition_of(&self, key: NodeKey) -> &'a NodeState {
        self.read(Query::Condition(key), &self.ledger.nodes.all[key])
    }

    /// For an answer that stands only while the room under these seats stays as it is.
    pub fn read_room_of(&self, seats: &[Seat]) {
        for seat in seats {
            self.reads.note(Query::Room(seat.node));
        }
    }

    /// The node of each seat.
    pub fn nodes_of<'s>(
        &'s self,
        seats: &'s [Seat],
    ) -> impl Iterator<Item = &'a NodeState> + use<'a, 's> {
        seats.iter().map(|seat| self.node(seat.node))
    }

    /// `None` unless it runs.
    pub fn run_of(&self, work: &Work) -> Option<&'a Posting> {
        self.posting(work.key).filter(|one| one.stay.runs())
    }

    pub fn find_node(&self, name: &str) -> Option<&'a NodeState> {
        self.world.nodes.find(name).map(|key| self.node(key))
    }

    /// All that exist, by name.
    pub fn nodes(&self) -> impl Iterator<Item = &'a NodeState> + use<'a> {
        self.nodes_or_unfilled(false)
    }

    /// With `unfilled`, only those that have a GPU which no run is staying on.
    pub fn nodes_or_unfilled(
        &self,
        unfilled: bool,
    ) -> impl Iterator<Item = &'a NodeState> + use<'a> {
        let (nodes, reads) = (self.read(Query::AnyNode, &self.ledger.nodes), self.reads);
        let keys = if unfilled {
            &nodes.unfilled
        } else {
            &nodes.existing
        };
        keys.values()
            .inspect(move |_| reads.spend(1))
            .map(move |key| &nodes.all[*key])
    }

    /// Those that are closed, set aside or short of healthy cards.
    pub fn impaired_nodes(&self) -> impl Iterator<Item = &'a NodeState> + use<'a, '_> {
        let keys = self.read(Query::Fixtures, &self.ledger.nodes.impaired);
        keys.iter().map(|key| self.node(*key))
    }

    pub fn cell(&self, node: &NodeState, res: Res) -> Cell {
        let mut cell = node.cell(res, self.catalogue);
        if let Some(without) = &self.without {
            let holders = node.holders.iter();
            for holder in holders.filter(|one| one.work == without.hold.work) {
                cell.post(holder.stay, -holder.amount(res), holder.lasts());
            }
        }
        cell
    }

    pub fn holders<'n>(
        &self,
        node: &'n NodeState,
    ) -> impl Iterator<Item = &'n Holder> + Clone + use<'n> {
        let left_out = self.without.as_ref().map(|one| one.hold.work);
        let holders = node.holders.iter();
        holders.filter(move |one| left_out.is_none_or(|work| one.work != work))
    }

    /// The nodes that may have at least so many of a GPU resource free now, the tightest first.
    pub fn with_free_gpus(
        &self,
        res: Res,
        least: Amount,
    ) -> impl Iterator<Item = &'a NodeState> + use<'a> {
        let nodes = self.read(Query::AnyNode, &self.ledger.nodes);
        let held = self.without.iter().flat_map(|one| &one.hold.seats);
        let held = BTreeSet::from_iter(held.map(|seat| seat.node));
        let from = (least, Arc::default(), NodeKey::default());
        let free = nodes.free_devices.get(&res);
        let free = free.map(|free| free.nodes.range(from..));
        let first = held.clone().into_iter();
        let others = free.into_iter().flatten().map(|(.., key)| *key);
        let keys = first.chain(others.filter(move |key| !held.contains(key)));
        keys.map(move |key| &nodes.all[key])
    }

    /// No more devices than this are free now, of the GPU resources that `which` accepts.
    pub fn free_devices(&self, which: impl Fn(Res) -> bool) -> Amount {
        let free = self.read(Query::AnyNode, &self.ledger.nodes.free_devices);
        let totals = free.iter().filter(|(res, _)| which(**res));
        let held = self
            .without
            .as_deref()
            .into_iter()
            .flat_map(|Without { hold, .. }| hold.seats.iter().map(|seat| hold.devices(seat)));
        held.chain(totals.map(|(_, free)| free.total)).sum()
    }

    /// What all the devices that are free now count for.
    pub fn free_gpus(&self) -> Amount {
        self.read(Query::AnyNode, self.ledger.nodes.free_gpus)
    }

    /// Those of the nodes that have GPUs.
    pub fn outfits(&self) -> impl Iterator<Item = OutfitKey> + Clone + use<'a> {
        self.read(
            Query::CardSizes,
            self.ledger.nodes.by_outfit.keys().copied(),
        )
    }

    /// Those of the cards that are installed.
    pub fn models(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        let cards = self.cards;
        let outfits = self.outfits().map(|key| &cards.outfits[key as usize]);
        outfits.flat_map(|one| &one.models).map(String::as_str)
    }

    /// Those of [`Self::models`] that a name matches.
    pub fn models_matching(&self, name: &str) -> BTreeSet<&'a str> {
        self.models()
            .filter(|model| model_matches(name, model))
            .collect()
    }

    pub fn allocatable_gpus(&self) -> Amount {
        self.read(Query::Fixtures, self.ledger.nodes.gpus)
    }

    pub fn card_sizes(&self) -> impl Iterator<Item = &'a CardSize> + Clone + use<'a> {
        self.read(Query::CardSizes, self.ledger.nodes.card_sizes.keys())
    }

    pub fn headroom(&self) -> Headroom {
        self.read(Query::Headroom, self.ledger.headroom)
    }

    /// Those that hold nodes against starvation. Only a restart finds more than one.
    pub fn starving_holders(&self) -> impl Iterator<Item = &'a Work> + use<'a, '_> {
        let keys = self.read(Query::Starving, &self.ledger.starving);
        keys.iter().map(|key| self.work(*key))
    }

    /// How many runs are saving, and those that wait for their turn, in order.
    pub fn saves(&self) -> (usize, impl Iterator<Item = WorkKey> + use<'a>) {
        let next = self.ledger.to_ask.iter().map(|(.., work)| *work);
        self.read(Query::Saves, (self.ledger.savers.len(), next))
    }

    /// The expected finishes that are still to come, in order.
    pub fn endings(&self) -> impl Iterator<Item = (Time, WorkKey)> + use<'a> {
        let soonest = self.now + Span(1);
        let from = (soonest, WorkloadId::default(), WorkKey::default());
        let coming = self.read(Query::Endings, self.ledger.endings.range(from..));
        coming.map(|(at, _, work)| (*at, *work))
    }

    pub fn growing(&self) -> &'a BTreeSet<WorkKey> {
        self.read(Query::Growing, &self.ledger.growing)
    }

    /// The runs whose idle timers have run out.
    pub fn idlers(&self) -> &'a BTreeSet<WorkKey> {
        self.read(Query::AnyNode, &self.ledger.idlers)
    }

    /// Whether a protection applies to any run.
    pub fn any_guarded(&self) -> bool {
        self.read(Query::AnyNode, !self.ledger.guarded.is_empty())
    }

    /// The earliest made first.
    pub fn reservations(&self) -> &'a [Reserved] {
        // The first to be made changes everything, so where there is none, nothing is recorded.
        if !self.world.reservations.is_empty() {
            self.reads.note(Query::Bookings);
        }
        &self.world.reservations
    }

    /// The reservations with room on a node, and how many GPUs each has there.
    pub fn booked<'n>(
        &self,
        node: &'n NodeState,
    ) -> impl Iterator<Item = (&'a Reserved, Amount)> + Clone + use<'a, 'n> {
        let all = &self.world.reservations;
        let later = self.is_foreseen.then_some(self.now);
        let booked = node.booked.iter().map(move |(at, room)| (&all[*at], *room));
        booked.filter(move |(one, _)| later.is_none_or(|at| !one.spec.is_over(at)))
    }

    /// By name.
    pub fn maintenance(&self) -> impl Iterator<Item = &'a Maintenance> + use<'a> {
        self.world.maintenance.values()
    }

    /// The GPUs that some of a node's holders take there.
    pub fn gpus_taken(&self, node: &NodeState, counts: impl Fn(&Work, Stay) -> bool) -> Amount {
        let counts = |one: &&Holder| {
            let work = self.world.works.get(one.work);
            work.is_some_and(|work| counts(work, one.stay))
        };
        self.holders(node).filter(counts).map(Holder::gpus).sum()
    }

    /// How much of a reservation's room the work that it is for is using or about to.
    pub fn reserved_used(&self, reserved: &Reserved) -> Amount {
        let counts = |work: &Work, stay: Stay| stay.fills_quota() && reserved.spec.is_for(work);
        let on = |(name, room): (&String, &u64)| {
            let node = self.ledger.nodes.all.get(self.world.nodes.find(name)?)?;
            Some(
                self.gpus_taken(node, counts)
                    .min(Amount::from(*room) * CARD),
            )
        };
        reserved.booking.room.iter().filter_map(on).sum()
    }

    /// The unused GPUs of some of one account's open reservations. Its usage covers this read.
    pub fn reserved_unused(&self, which: impl Fn(&Reserved) -> bool) -> Amount {
        let all = self.reservations().iter().zip(&self.ledger.nodes.open);
        let open = all.filter(|(one, is_open)| **is_open && which(one));
        let unused =
            |one: &Reserved| (Amount::from(one.spec.gpus) * CARD - self.reserved_used(one)).max(0);
        open.map(|(one, _)| unused(one)).sum()
    }

    pub(super) fn reserved_unused_of(&self, account: AccountKey) -> Amount {
        self.reserved_unused(|one| self.is_beneath(&one.spec.project, account))
    }

    /// Seats as they are stored, by the names of their nodes.
    pub fn slots(&self, seats: &[Seat]) -> Vec<Slot> {
        let slot = |seat: &Seat| Slot {
            set: seat.set,
            node: self.node(seat.node).spec.name.clone(),
            pods: seat.pods,
        };
        let mut slots: Vec<_> = merged(seats.iter().copied()).iter().map(slot).collect();
        slots.sort();
        slots
    }

    /// Each once, in order.
    pub fn node_names(&self, seats: &[Seat]) -> Vec<String> {
        let names = BTreeSet::from_iter(self.nodes_of(seats).map(|node| &node.spec.name));
        names.into_iter().cloned().collect()
    }
}

//! The answer for one line: start, stop others, or wait, and what to wait for.

use slotmap::Key;

use super::draft::{Draft, Finding};
use super::holds::{self, Reasoning};
use crate::ledger::{Idleness, NodeState, Query, Reads, Seats, Stay, View};
use crate::memo::Lookout;
use crate::model::*;
use crate::rules::candidates::Terms;
use crate::rules::patience::{self, Judgement, Wait};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::victims::{self, Choice, Level, Rights, Tier};
use crate::rules::{headroom, policy, stance};
use crate::search::{self, Bound, Found, Indexes, Ranking, Seeker};
use crate::world::{Work, WorkKey, narrow};

/// A waiter that is closer than twice this to affording the floor is given a whole search.
const SHORTEST_NAP: Span = Span::secs(1);

pub enum Answer {
    Go(Draft),
    Wait {
        why: Why,
        /// A limit is what keeps it back.
        is_limited: bool,
        /// It stands in for the reads of nodes, which have been taken back.
        lookout: Option<Lookout>,
    },
}

pub enum Why {
    NoRoom,
    /// The search ended at `searchSteps` with nothing found.
    Undecided,
    /// The plan has no steps left for a search.
    Unsearched,
    Protected(Shielded),
    Patient(Vec<WorkloadId>, Awaited),
}

impl Why {
    pub const fn protection(&self) -> Option<&Shielded> {
        match self {
            Self::Protected(shielded) | Self::Patient(_, Awaited::Protection { shielded }) => {
                Some(shielded)
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Manner {
    pub may_search: bool,
    pub may_search_if_overdue: bool,
    /// Find the cheapest victims even where the floor shows that they are too dear.
    pub must_name_victims: bool,
}

impl Manner {
    pub const THOROUGH: Self = Self {
        may_search: true,
        may_search_if_overdue: true,
        must_name_victims: true,
    };
}

/// For a line with this first member, and this one that has waited longest.
pub fn answer(
    view: &View,
    leaders: [WorkKey; 2],
    indexes: &mut impl Indexes,
    manner: Manner,
) -> Answer {
    let leaders = leaders.map(|work| view.work(work));
    let head = leaders[0];
    // A waiter whose room is being freed starts elsewhere if other room appears first.
    if let Some(hold) = view
        .posting(head.key)
        .filter(|one| one.stay == Stay::Freeing)
    {
        if let Some(seats) = room_now(&Waiter::new(&view.without(hold), head))
            && !head.spec.guest
        {
            return Answer::Go(Draft::start(view, head, &seats));
        }
        hold.seats
            .iter()
            .for_each(|seat| view.reads.note(Query::Room(seat.node)));
        let (why, lookout) = (Why::NoRoom, Some(for_free_room(head, 1)));
        return Answer::Wait {
            why,
            is_limited: false,
            lookout,
        };
    }
    // The line is due whenever its stance is new, so what that reads needs no record here.
    let mark = view.reads.mark();
    let stance = stance::of(view, head);
    view.reads.forget(mark, |_| true);
    let waiter = &Waiter::claiming(view, head, stance.claim);
    if waiter.claim.hopeless {
        return wait(waiter, Why::NoRoom, None);
    }
    if let Some((gpus, false)) = headroom::for_waiter(view, head, &waiter.claim) {
        let gpus = narrow(gpus);
        return wait(
            waiter,
            Why::Patient(Vec::new(), Awaited::Headroom { gpus }),
            None,
        );
    }
    if let Some(seats) = room_now(waiter) {
        return start(waiter, &seats);
    }
    let terms = terms(waiter, stance.rights, leaders[1]);
    let indexes = &mut Seeking {
        indexes,
        own_from: stance.own_from,
    };
    if !(manner.may_search || terms.is_overdue && manner.may_search_if_overdue) {
        view.reached(view.now + Span(1));
        return wait(
            waiter,
            Why::Unsearched,
            Some(for_free_room(head, head.form.pods())),
        );
    }
    match waiter.claim.largest_inside {
        Some(card) => on_either_cards(waiter, card, leaders, indexes),
        None => with_victims(waiter, terms, leaders, indexes, manner),
    }
}

fn wait(waiter: &Waiter, why: Why, lookout: Option<Lookout>) -> Answer {
    let is_limited = waiter.claim.bound.is_some() && !matches!(why, Why::Patient(..));
    Answer::Wait {
        why,
        is_limited,
        lookout,
    }
}

/// A guest is started by its own scheduler, and may need victims again if that is too slow.
fn start(waiter: &Waiter, seats: &Seats) -> Answer {
    if waiter.work.spec.guest {
        waiter.view.reads.note(Query::AnyNode);
        return wait(waiter, Why::NoRoom, None);
    }
    Answer::Go(Draft::start(waiter.view, waiter.work, seats))
}

/// Whether only more room on some node can turn a placement that fails into one that works.
fn needs_only_room(work: &Work) -> bool {
    !work.form.has_pod_rules && work.form.sets.len() == 1
}

/// A caller that finds none must leave a lookout for free room.
fn room_now(waiter: &Waiter) -> Option<Seats> {
    if waiter.claim.bound.is_some() || waiter.claim.over_limit_now {
        return None;
    }
    let (reads, mark) = (waiter.view.reads, waiter.view.reads.mark());
    let seats = search::place(waiter, &Outlook::at(Horizon::Now));
    if needs_only_room(waiter.work) {
        reads.forget(mark, |query| {
            matches!(query, Query::Node(_) | Query::AnyNode)
        });
    }
    seats
}

fn forget_nodes(reads: &Reads, mark: usize) {
    reads.forget(mark, |query| matches!(query, Query::Node(_)));
}

fn for_free_room(work: &Work, slots: u64) -> Lookout {
    let seeker = Seeker::new(&work.form, Rights::default(), Default::default(), None);
    Lookout {
        seeker,
        up_to: Bound::last_of(Tier::Nobody),
        slots,
    }
}

pub fn terms(waiter: &Waiter, rights: Rights, eldest: &Work) -> Terms {
    let is_overdue = patience::wait(waiter.view, eldest, waiter.claim.inside).is_overdue;
    Terms {
        rights,
        is_overdue,
        priced_at: waiter.view.now,
    }
}

/// What the searches for one line share.
struct Seeking<'i> {
    indexes: &'i mut dyn Indexes,
    own_from: Option<Level>,
}

impl Seeking<'_> {
    fn seeker(&self, waiter: &Waiter, rights: Rights) -> Seeker {
        Seeker::new(&waiter.work.form, rights, waiter.claim.share, self.own_from)
    }

    /// Lends `search` the nodes in the order of their bounds for a waiter with these rights.
    fn ranked<'a, T>(
        &mut self,
        waiter: &'a Waiter,
        rights: Rights,
        search: impl FnOnce(&mut Ranking<'a, '_>) -> T,
    ) -> T {
        let (view, seeker) = (waiter.view, self.seeker(waiter, rights));
        let mut ranking = Ranking::new(view, &seeker, self.indexes.index(view, &seeker));
        let (found, risen) = (search(&mut ranking), ranking.risen);
        self.indexes.raise(view, &seeker, &risen);
        found
    }

    fn cheapest<'a>(&mut self, waiter: &'a Waiter, terms: Terms) -> Found<'a> {
        self.ranked(waiter, terms.rights, |ranking| {
            search::cheapest(waiter, terms, ranking)
        })
    }
}

/// The waiter is inside its quota only on cards up to this size. On the larger, it has no more than
/// a borrower's rights.
fn on_either_cards(
    waiter: &Waiter,
    card: i128,
    leaders: [&Work; 2],
    seeking: &mut Seeking,
) -> Answer {
    // Its place in line is the same on either.
    waiter.yields();
    let (mut inside, mut borrower) = (waiter.clone(), waiter.clone());
    (inside.claim.largest_card, borrower.claim.inside) = (Some(card), false);
    let [inside, borrower] = [&inside, &borrower].map(|waiter| {
        let terms = terms(
            waiter,
            victims::rights(waiter.view, waiter.work, &waiter.claim),
            leaders[1],
        );
        (
            waiter,
            terms,
            seeking.cheapest(waiter, terms).choice.map(|one| one.level),
        )
    });
    let is_inside = inside
        .2
        .is_some_and(|level| borrower.2.is_none_or(|other| level <= other));
    let (waiter, terms, _) = if is_inside { inside } else { borrower };
    // No one lookout covers both.
    waiter.view.reads.note(Query::AnyNode);
    with_victims(waiter, terms, leaders, seeking, Manner::THOROUGH)
}

fn with_victims(
    waiter: &Waiter,
    terms: Terms,
    leaders: [&Work; 2],
    seeking: &mut Seeking,
    manner: Manner,
) -> Answer {
    let (view, mark) = (waiter.view, waiter.view.reads.mark());
    let waits = leaders.map(|work| patience::wait(view, work, waiter.claim.inside));
    let seeker = seeking.seeker(waiter, terms.rights);
    let lookout = |up_to, slots| {
        Some(Lookout {
            seeker,
            up_to,
            slots,
        })
    };
    let searched = seeking.ranked(waiter, terms.rights, |ranking| {
        if let Some(draft) = rehearse(waiter, terms, ranking) {
            return Err(Ok(draft));
        } else if !manner.must_name_victims
            && let Some(up_to) = too_dear(waiter, terms, waits[1], ranking, mark)
        {
            return Err(Err(up_to));
        }
        Ok((search::cheapest(waiter, terms, ranking), ranking.own_slots))
    });
    let (found, own_slots) = match searched {
        Ok(searched) => searched,
        Err(Ok(draft)) => return Answer::Go(draft),
        Err(Err(up_to)) => {
            return wait(
                waiter,
                Why::Patient(Vec::new(), Awaited::CheaperRoom),
                lookout(up_to, 0),
            );
        }
    };
    let choice = match found.choice {
        Some(choice) if choice.level.tier < Tier::Protected => choice,
        protected => {
            forget_nodes(view.reads, mark);
            if let Some(shielded) = protected.and_then(|choice| choice.first_breach()) {
                return wait(
                    waiter,
                    Why::Protected(shielded),
                    lookout(Bound::last_of(Tier::Lapsing), 0),
                );
            }
            let why = if found.ran_out {
                Why::Undecided
            } else {
                Why::NoRoom
            };
            let slots = waiter.form.pods().saturating_sub(own_slots);
            return wait(waiter, why, lookout(Bound::last_of(Tier::Protected), slots));
        }
    };
    let is_free = || {
        !waiter.claim.over_limit_now
            && !waiter.form.has_pod_rules
            && waiter.has_room(&choice.seats, Horizon::Now)
    };
    if choice.chosen.is_empty() && (waiter.work.spec.guest || is_free()) {
        return start(waiter, &choice.seats);
    }
    let (mut awaited, mut until) = (None, Time(i64::MAX));
    for (work, wait) in leaders.into_iter().zip(waits) {
        let prospects = || {
            let finish = search::next_finish(waiter, wait.deadline)
                .map(|(finish, at)| (finish, at, choice.cost()));
            finish
                .into_iter()
                .chain(patience::next_checkpoint(view, &choice))
                .collect()
        };
        match patience::judge(waiter, wait, &choice, prospects) {
            Judgement::Go(grounds) => {
                let (alternatives, respected) = (
                    alternatives(waiter, &choice),
                    respected(waiter, terms, &choice, seeking),
                );
                let reasoning = Reasoning {
                    waited: wait.waited,
                    grounds,
                    alternatives,
                    respected,
                };
                return Answer::Go(holds::take(view, work, &choice, reasoning));
            }
            Judgement::Wait(what, at) => (awaited, until) = (awaited.or(Some(what)), until.min(at)),
        }
    }
    let until = stays_cheapest(waiter, terms, &choice, until, seeking);
    view.reached(until);
    let victims = choice.victims().map(|one| one.posting.id.clone()).collect();
    let up_to = Bound {
        level: choice.level,
        cost: choice.cost_at(until).0,
    };
    wait(
        waiter,
        Why::Patient(victims, awaited.unwrap_or(Awaited::CheaperRoom)),
        lookout(up_to, 0),
    )
}

/// Shows without a whole search that a patient waiter can afford no set for some time. Returns the
/// bound that a node must come down to for that to change.
///
/// Two things prove it. The floor says that no set opens below its level, or costs less there. And
/// one set at that level, however dear, says that no higher level will be opened. Each line takes
/// another such set, so that few are woken when one is stopped.
fn too_dear<'a>(
    waiter: &'a Waiter,
    terms: Terms,
    wait: Wait,
    ranking: &mut Ranking<'a, '_>,
    mark: usize,
) -> Option<Bound> {
    let (view, pods, now) = (waiter.view, waiter.form.pods(), waiter.view.now);
    if terms.is_overdue || !policy(view).patient || waiter.form.has_pod_rules {
        return None;
    }
    let floor = ranking
        .floor(pods)
        .filter(|one| matches!(one.level.tier, Tier::Borrowed | Tier::Own))?;
    let (level, least) = (floor.level, ranking.least_cost(pods, floor.level));
    let weight = narrow(waiter.form.share.gpus().saturating_mul(1000));
    let worth = |at: Time| wait.worth(weight, at - now).0;
    let mut until = wait.deadline;
    if worth(until) >= least {
        // Halfway there, since the further it looks ahead, the more nodes wake it in vain.
        until = Time(
            now.0
                .midpoint(patience::first_time(now, until, |at| worth(at) >= least).0),
        );
    }
    if weight == 0 || until - now < SHORTEST_NAP {
        return None;
    }
    let (salt, count) = (waiter.work.key.data().as_ffi() as u8, pods as usize);
    let witness_on = |nodes: Vec<&'a NodeState>| {
        search::cheapest_on(waiter, terms, &nodes)
            .choice
            .filter(|one| one.level <= level)
    };
    let witness = witness_on(ranking.some_dear(level, count, salt))
        .or_else(|| witness_on(ranking.first(count).0))?;
    forget_nodes(view.reads, mark);
    witness
        .seats
        .iter()
        .for_each(|seat| view.reads.note(Query::Room(seat.node)));
    witness
        .chosen
        .iter()
        .for_each(|one| _ = view.work(one.posting.work));
    view.reached(until);
    // An affordable set needs some pod's room to be cheaper by that pod's part of the gap.
    let cost = floor.cost.saturating_sub((least - worth(until)) / pods);
    Some(Bound { level, cost })
}

/// Costs rise at different rates, so another set may become the cheapest with no event to tell of
/// it. Returns the first time, up to `until`, at which one may.
fn stays_cheapest(
    waiter: &Waiter,
    terms: Terms,
    choice: &Choice,
    until: Time,
    seeking: &mut Seeking,
) -> Time {
    let now = waiter.view.now;
    // While this set's cost rises evenly, a set that is no cheaper at either end is none between.
    let bends = choice
        .busy()
        .filter_map(|one| one.posting.clock.levels_off());
    let mut until = bends.filter(|at| *at > now).fold(until, Time::min);
    while choice.cost_at(until) > choice.cost() && until - now > Span(1) {
        let priced_at = until - Span(1);
        let Some(other) = seeking
            .cheapest(waiter, Terms { priced_at, ..terms })
            .choice
        else {
            break;
        };
        let against = |at| other.cost_at(at).cmp(&choice.cost_at(at));
        let overtakes = |at| against(at) < against(now) && against(now).is_ge();
        if !overtakes(priced_at) {
            break;
        }
        until = patience::first_time(now, priced_at, overtakes);
    }
    until
}

/// Notes who would be stopped for this waiter, where their project only reports idleness.
fn rehearse<'a>(waiter: &'a Waiter, terms: Terms, ranking: &mut Ranking<'a, '_>) -> Option<Draft> {
    let (view, reads) = (waiter.view, Reads::unrecorded());
    ranking
        .floor(waiter.form.pods())
        .filter(|floor| floor.level.tier <= Tier::Idle)?;
    // The floor counts such work as idle, so the waiter's lookout covers this read.
    let unrecorded = view.reading_into(&reads);
    let mut idlers = unrecorded
        .idlers()
        .iter()
        .filter_map(|work| unrecorded.posting(*work));
    idlers.find(|one| one.listed.idle == Idleness::OnPaper)?;
    let rights = Rights {
        below: None,
        reclaims: false,
        on_paper: true,
        ..terms.rights
    };
    let choice = search::cheapest(waiter, Terms { rights, ..terms }, ranking).choice?;
    let mut draft = Draft::new(view, RulingKind::Note);
    for victim in choice
        .chosen
        .iter()
        .filter(|one| one.posting.listed.idle == Idleness::OnPaper)
    {
        let mut timer = view.work(victim.posting.work).watch.as_ref()?.timer.clone();
        if let Some(IdleSpell {
            would_stop: would_stop @ None,
            ..
        }) = &mut timer.spell
        {
            *would_stop = Some(view.now);
            draft
                .findings
                .push(Finding::Timer(victim.posting.work, timer));
        }
    }
    (!draft.findings.is_empty()).then_some(draft)
}

/// All the ways to start without these victims that are known, for the record.
fn alternatives(waiter: &Waiter, choice: &Choice) -> Vec<Alternative> {
    let is_chosen = |model| {
        choice
            .seats
            .iter()
            .any(|seat| waiter.preference(waiter.view.node(seat.node)) == Some(model))
    };
    let others = waiter
        .form
        .models
        .iter()
        .zip(0..)
        .filter(|(_, at)| !is_chosen(*at));
    let models = Vec::from_iter(others.map(|(model, _)| model.clone()));
    let mut all = Vec::new();
    if !models.is_empty() {
        all.push(Alternative::OtherModels { models });
    }
    all.extend(search::next_finish(waiter, Time(i64::MAX)).map(|(finish, _)| finish));
    all.extend(patience::next_checkpoint(waiter.view, choice).map(|(checkpoint, ..)| checkpoint));
    all
}

/// The protections of those who would have been stopped instead, were there none.
fn respected(
    waiter: &Waiter,
    mut terms: Terms,
    choice: &Choice,
    seeking: &mut Seeking,
) -> Vec<Shielded> {
    if choice.busy().next().is_none()
        || terms.rights.ignores_protections
        || !waiter.view.any_guarded()
    {
        return Vec::new();
    }
    terms.rights.ignores_protections = true;
    let is_better = |other: &Choice| {
        other.level.tier < choice.level.tier
            || other.level.priority < choice.level.priority
            || other.cost() < choice.cost()
    };
    let better = seeking.cheapest(waiter, terms).choice.filter(is_better);
    let spared = better
        .iter()
        .flat_map(|other| &other.chosen)
        .filter(|one| !choice.has(one.posting));
    spared.flat_map(|one| one.shielded()).collect()
}

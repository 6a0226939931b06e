//! The answer for the first waiter of a crowd: start, stop others, or wait, and what to wait for.

use std::ops::ControlFlow::{Break, Continue};

use smallvec::SmallVec;

use super::draft::Draft;
use crate::ledger::{Query, Seats, Stay, View};
use crate::memo::Lookout;
use crate::model::{Awaited, Shielded, Time, WorkloadId};
use crate::rules::candidates::Terms;
use crate::rules::claims::Claim;
use crate::rules::patience::{self, Judgement, Wait};
use crate::rules::room::{Horizon, Outlook, Waiter};
use crate::rules::victims::{self, Choice, Level, Rights, Tier};
use crate::rules::{headroom, holds, moves};
use crate::search::{self, Found, Indexes, Ranking, Seeker};
use crate::world::{Amount, Work, exact};

pub enum Answer {
    Go(Draft),
    /// Lookouts stand in for reads of nodes, which have been taken back.
    Wait(Why, Vec<Lookout>),
}

pub enum Why {
    NoRoom,
    /// The search ended at `searchSteps` with nothing found.
    Undecided,
    /// The plan has no steps left for a search. It says whether the waiter is overdue.
    Unsearched(bool),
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

/// How far to go in search of victims, from the least to the most.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    NoSearch,
    OnlyIfOverdue,
    /// No further than it takes to show that the victims are too dear.
    UntilTooDear,
    Whole,
}

/// `claims` are those of its stance. A crowd is served again whenever they are new, so what they have
/// read needs no record here.
pub fn answer<'a>(
    view: &View<'a>,
    work: &'a Work,
    claims: &[(Claim, Rights)],
    indexes: &mut dyn Indexes,
    depth: Depth,
) -> Answer {
    if let Some(hold) = view.posting(work.key)
        && hold.stay == Stay::Freeing
    {
        // A waiter whose room is being freed starts elsewhere if other room appears first.
        let seats = Waiter::all(&view.without(hold), work)
            .iter()
            .find_map(room_now);
        if let Some(seats) = seats
            && !work.spec.guest
        {
            return Answer::Go(Draft::start(view, work, &seats));
        }
        view.read_room_of(&hold.seats);
        return Answer::Wait(Why::NoRoom, for_free_room(view, work, 1));
    }
    let mut claims = as_waiters(view, work, claims);
    let mut why = Why::NoRoom;
    claims.retain(
        |(waiter, _)| match headroom::for_waiter(view, work, &waiter.claim) {
            Some((gpus, false)) if !waiter.claim.hopeless => {
                let gpus = exact(gpus).rounded_up();
                why = Why::Patient(Vec::new(), Awaited::Headroom { gpus });
                false
            }
            _ => !waiter.claim.hopeless,
        },
    );
    let with_room = |(waiter, _): &(Waiter, _)| Some(start(waiter, &room_now(waiter)?));
    if claims.is_empty() {
        return Answer::Wait(why, Vec::new());
    } else if let Some(answer) = claims.iter().find_map(with_room) {
        return answer;
    }
    let is_entitled = claims.iter().any(|(waiter, _)| waiter.claim.entitled);
    let is_overdue = patience::wait(view, work, is_entitled).is_overdue;
    if depth == Depth::NoSearch || depth == Depth::OnlyIfOverdue && !is_overdue {
        let lookout = for_free_room(view, work, work.form.pods() as usize);
        return Answer::Wait(Why::Unsearched(is_overdue), lookout);
    }
    let answers = claims.iter().map(|(waiter, rights)| {
        let mut case = Case::new(waiter, *rights, indexes);
        match waiter.claim.largest_inside {
            Some(card) => case.on_either_cards(card),
            None => case.decide(depth),
        }
    });
    best_of(answers, why)
}

/// The waiter under each of its claims.
fn as_waiters<'a>(
    view: &'a View<'a>,
    work: &'a Work,
    claims: &[(Claim, Rights)],
) -> SmallVec<[(Waiter<'a>, Rights); 1]> {
    let (mark, claims) = (view.reads.mark(), claims.iter().cloned());
    let waiters = claims.map(|(claim, rights)| (Waiter::claiming(view, work, claim), rights));
    let waiters = waiters.collect();
    // A crowd is served again when maintenance begins to keep it off, since its likeness changes.
    view.reads.forget(mark, |_| true);
    waiters
}

/// Of the answers under a waiter's claims, the first that stops nobody, or else the first that gets
/// it room. If it must wait under all, the first that says more than that there is none, or else
/// `otherwise`.
fn best_of(answers: impl Iterator<Item = Answer>, otherwise: Why) -> Answer {
    let (mut with_victims, mut why, mut lookouts) = (None, None, Vec::new());
    for answer in answers {
        match answer {
            Answer::Go(draft) if draft.has_victims() => _ = with_victims.get_or_insert(draft),
            Answer::Go(draft) => return Answer::Go(draft),
            Answer::Wait(its_why, its_lookouts) => {
                why = why.or(Some(its_why).filter(|why| !matches!(why, Why::NoRoom)));
                lookouts.extend(its_lookouts);
            }
        }
    }
    with_victims.map_or_else(
        || Answer::Wait(why.unwrap_or(otherwise), lookouts),
        Answer::Go,
    )
}

/// For a waiter that [`answer`] has left waiting: whether moves let it start. It is patient if the
/// time may change that.
pub fn with_moves<'a>(
    view: &View<'a>,
    work: &'a Work,
    claims: &[(Claim, Rights)],
    indexes: &mut dyn Indexes,
) -> Answer {
    let claims = as_waiters(view, work, claims);
    let asking = claims
        .iter()
        .filter(|(waiter, rights)| moves::could_help(view, work, &waiter.claim, rights));
    let answers = asking.map(|(waiter, rights)| Case::new(waiter, *rights, indexes).with_moves());
    best_of(answers, Why::NoRoom)
}

/// A guest is started by its own scheduler, and may need victims again if that is too slow.
fn start(waiter: &Waiter, seats: &Seats) -> Answer {
    if waiter.work.spec.guest {
        waiter.view.reads.note(Query::AnyNode);
        return Answer::Wait(Why::NoRoom, Vec::new());
    }
    Answer::Go(Draft::start(waiter.view, waiter.work, seats))
}

/// A caller that finds none must leave a lookout for free room.
fn room_now(waiter: &Waiter) -> Option<Seats> {
    if waiter.claim.bound.is_some() || waiter.claim.over_limit_now {
        return None;
    }
    let (reads, mark) = (waiter.view.reads, waiter.view.reads.mark());
    let seats = search::place(waiter, &Outlook::at(Horizon::Now));
    if waiter.form.needs_only_room() {
        reads.forget(mark, Query::is_of_nodes);
    }
    seats
}

fn for_free_room(view: &View, work: &Work, pods: usize) -> Vec<Lookout> {
    vec![Lookout {
        seeker: Seeker::of_free_room(view, &work.form),
        level: Level::first_of(Tier::Nobody),
        cost: u64::MAX,
        pods,
        own_costs: Box::default(),
    }]
}

/// The case for victims of a waiter that has no free room.
pub struct Case<'a, 'i> {
    pub waiter: &'a Waiter<'a>,
    pub terms: Terms,
    pub wait: Wait,
    indexes: &'i mut dyn Indexes,
}

impl<'a, 'i> Case<'a, 'i> {
    fn new(waiter: &'a Waiter, rights: Rights, indexes: &'i mut dyn Indexes) -> Self {
        let wait = patience::wait(waiter.view, waiter.work, waiter.claim.entitled);
        let terms = Terms::new(waiter.view, rights, wait.is_overdue);
        Self {
            waiter,
            terms,
            wait,
            indexes,
        }
    }

    /// Whether the memo keeps the answer. One for a reader needs no lookout and no alarm.
    const fn is_kept(&self) -> bool {
        self.waiter.view.reads.are_recorded()
    }

    fn seeker(&self, rights: Rights) -> Seeker {
        Seeker::new(
            self.waiter.view,
            &self.waiter.work.form,
            rights,
            &self.waiter.claim,
        )
    }

    /// Lends `search` the nodes in the order of their bounds for a waiter with these rights.
    fn ranked<T>(&mut self, rights: Rights, search: impl FnOnce(&mut Ranking<'a, '_>) -> T) -> T {
        let (view, seeker) = (self.waiter.view, self.seeker(rights));
        let mut ranking = Ranking::new(view, &seeker, self.indexes.index(view, &seeker));
        let (found, risen) = (search(&mut ranking), ranking.into_risen());
        self.indexes.raise(view, &seeker, &risen);
        found
    }

    /// The cheapest victims, with the terms changed like this.
    pub fn cheapest(&mut self, change: impl FnOnce(&mut Terms)) -> Option<Choice<'a>> {
        let (waiter, mut terms) = (self.waiter, self.terms);
        change(&mut terms);
        let found = self.ranked(terms.rights, |nodes| search::cheapest(waiter, terms, nodes));
        found.choice
    }

    /// The waiter is inside its quota only on cards up to this size. On the larger, it has no more
    /// than a borrower's rights.
    fn on_either_cards(self, card: Amount) -> Answer {
        // Its place in line is the same on either, so both copies take over whether it yields.
        self.waiter.yields();
        // No one lookout covers both.
        self.waiter.view.reads.note(Query::AnyNode);
        let (mut inside, mut borrower) = (self.waiter.clone(), self.waiter.clone());
        inside.claim.largest_card = Some(card);
        let claim = &mut borrower.claim;
        claim.inside = claim.inside.outside_project();
        claim.entitled = claim.inside.entitles(borrower.view, borrower.work.account);
        let rights = |one: &Waiter| victims::rights(one.view, one.work, &one.claim);
        let mut level = |one| {
            let choice = Case::new(one, rights(one), self.indexes).cheapest(|_| ());
            (choice.is_none(), choice.map(|choice| choice.level))
        };
        let (better, other) = if level(&inside) <= level(&borrower) {
            (&inside, &borrower)
        } else {
            (&borrower, &inside)
        };
        let mut decide = |one| Case::new(one, rights(one), self.indexes).decide(Depth::Whole);
        let answer = decide(better);
        // A borrower may be patient for longer than the max wait of work that is inside its quota.
        if matches!(answer, Answer::Wait(..))
            && self.wait.is_overdue
            && let overdue @ Answer::Go(_) = decide(other)
        {
            return overdue;
        }
        answer
    }

    fn decide(&mut self, depth: Depth) -> Answer {
        let (waiter, terms, wait) = (self.waiter, self.terms, self.wait);
        let (reads, mark) = (waiter.view.reads, waiter.view.reads.mark());
        if let Some(draft) = self.rehearse() {
            return Answer::Go(draft);
        }
        let searched = self.ranked(terms.rights, |nodes| {
            if depth < Depth::Whole
                && let Some(sleep) = super::waiting::too_dear(waiter, terms, wait, nodes, mark)
            {
                return Break(sleep);
            }
            Continue(search::cheapest(waiter, terms, nodes))
        });
        let Found { choice, ran_out } = match searched {
            Continue(found) => found,
            Break((level, until)) => {
                let why = Why::Patient(Vec::new(), Awaited::CheaperRoom);
                return self.wait_for(why, level, Some(until));
            }
        };
        if let Some(choice) = &choice
            && choice.level.tier < Tier::Protected
        {
            return self.weigh(choice);
        }
        // The lookout covers the nodes, and with no room the level of its own work does not matter.
        reads.forget(mark, |query| match query {
            Query::Fits { account, .. } => *account == waiter.work.account,
            other => matches!(other, Query::Node(_)),
        });
        match choice.and_then(|choice| choice.first_breach()) {
            Some(by) => self.wait_for(
                Why::Protected(by),
                Level::last_of(Tier::Lapsing, i32::MAX),
                None,
            ),
            None if ran_out => self.wait_for(Why::Undecided, Level::LAST, None),
            // Any victims restart the clock of a waiter that a limit keeps back.
            None if waiter.claim.bound.is_some() => self.wait_for(Why::NoRoom, Level::LAST, None),
            None => self.wait_for(Why::NoRoom, Level::LAST, Some(wait.deadline)),
        }
    }

    /// Waits until there may be room with victims up to a level. A waiter that is patient `until`
    /// some time heeds only room that it could afford by then.
    fn wait_for(&mut self, why: Why, level: Level, until: Option<Time>) -> Answer {
        if !self.is_kept() {
            return Answer::Wait(why, Vec::new());
        }
        let cost = until.and_then(|until| patience::most_worth(self.waiter, self.wait, until));
        let (rights, reads) = (self.terms.rights, self.waiter.view.reads);
        let (pods, mark) = (self.waiter.form.pods() as usize, reads.mark());
        let own_costs = match pods {
            1 => Box::default(),
            _ => self.ranked(rights, |nodes| nodes.own_costs(pods, level)),
        };
        reads.forget(mark, |_| true);
        let lookout = Lookout {
            seeker: self.seeker(rights),
            level,
            cost: cost.map_or(u64::MAX, |cost| cost.0),
            pods,
            own_costs,
        };
        Answer::Wait(why, vec![lookout])
    }

    fn with_moves(&mut self) -> Answer {
        let (waiter, victims) = (self.waiter, self.cheapest(|_| ()));
        let victims = victims.filter(|choice| choice.level.tier < Tier::Protected);
        let moved = self.moves_instead_of(victims.as_ref());
        if let Some(choice) = &moved {
            let prospects = || search::prospects(waiter, choice, self.wait.deadline);
            if let Judgement::Go(grounds) = patience::judge(waiter, self.wait, choice, prospects) {
                return Answer::Go(self.take(choice, grounds));
            }
        }
        let why = match moved.or(victims) {
            Some(_) => Why::Patient(Vec::new(), Awaited::CheaperRoom),
            None => Why::NoRoom,
        };
        Answer::Wait(why, Vec::new())
    }

    /// Room with moves, where there are no victims or it spares enough of what they would lose.
    fn moves_instead_of(&self, victims: Option<&Choice<'a>>) -> Option<Choice<'a>> {
        let waiter = self.waiter;
        if !moves::may_ask(waiter.view, &waiter.claim, &self.terms.rights)
            || victims.is_some_and(|victims| !moves::is_dear(waiter, victims))
        {
            return None;
        }
        let moved = search::with_moves(waiter, self.terms, victims)?;
        let stands =
            !holds::would_undo_itself(waiter, &moved) && moves::leave_gpu_memory(waiter, &moved);
        stands.then_some(moved)
    }

    /// Takes the cheapest victims, or waits for a cheaper start.
    fn weigh(&mut self, choice: &Choice<'a>) -> Answer {
        let (waiter, wait) = (self.waiter, self.wait);
        let may_start = !waiter.claim.over_limit_now && !waiter.form.has_pod_rules;
        let is_free = || may_start && waiter.has_room(&choice.seats, Horizon::Now);
        if choice.chosen.is_empty() && (waiter.work.spec.guest || is_free()) {
            return start(waiter, &choice.seats);
        }
        let prospects = || search::prospects(waiter, choice, wait.deadline);
        let (awaited, until) = match patience::judge(waiter, wait, choice, prospects) {
            Judgement::Go(_) if holds::would_undo_itself(waiter, choice) => {
                // Rules between pods read every node, so this needs no lookout.
                return Answer::Wait(Why::NoRoom, Vec::new());
            }
            Judgement::Go(grounds) => {
                if let Some(moved) = self.moves_instead_of(Some(choice))
                    && let Judgement::Go(grounds) = patience::judge(waiter, wait, &moved, Vec::new)
                {
                    return Answer::Go(self.take(&moved, grounds));
                }
                return Answer::Go(self.take(choice, grounds));
            }
            Judgement::Wait(awaited, until) if self.is_kept() => {
                (awaited, self.stays_cheapest(choice, until))
            }
            Judgement::Wait(awaited, until) => (awaited, until),
        };
        waiter.view.reached(until);

        let victims = choice.victims().map(|one| one.posting.id.clone());
        self.wait_for(
            Why::Patient(victims.collect(), awaited),
            choice.level,
            Some(until),
        )
    }
}

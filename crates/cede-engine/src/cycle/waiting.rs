//! How long a patient waiter may sleep. Between events costs only rise, so the least cost now
//! bounds when its patience can run out.

use slotmap::Key;

use super::answer::Case;
use crate::ledger::{NodeState, Query};
use crate::model::{Cost, Span, Time};
use crate::rules::candidates::{Score, Terms};
use crate::rules::patience::{self, Wait, first_time};
use crate::rules::room::Waiter;
use crate::rules::victims::{self, Choice, Level};
use crate::search::{self, Ranking};

/// A shorter sleep than this is not worth a witness, and the waiter gets a whole search.
const SHORTEST_NAP: Span = Span::secs(1);

/// Shows without a whole search that a waiter can afford no set for some time. Returns the level and
/// the time up to which that is so. A lookout must stand in for the reads of nodes since `mark`.
///
/// Two things prove it. The floor says that no set opens below its level, or costs less there. And
/// a *witness*, one set at that level however dear, says that no higher level will be opened. Each
/// crowd takes another witness, so that few are woken when one is stopped.
pub fn too_dear<'a>(
    waiter: &'a Waiter,
    terms: Terms,
    wait: Wait,
    ranking: &mut Ranking<'a, '_>,
    mark: usize,
) -> Option<(Level, Time)> {
    let (view, pods) = (waiter.view, waiter.form.pods() as usize);
    if patience::most_worth(waiter, wait, view.now).is_none() || waiter.form.has_pod_rules {
        return None;
    }
    let lowest = ranking.lowest_level(pods)?;
    let until = sleeps_until(waiter, wait, ranking, lowest)?;
    let witness = find_witness(waiter, terms, ranking, lowest)?;
    let until = if witness.level == lowest {
        until
    } else {
        sleeps_until(waiter, wait, ranking, witness.level)?
    };
    view.reads.forget(mark, |one| matches!(one, Query::Node(_)));
    view.read_room_of(&witness.seats);
    // What the victims cost is beside the point, so their checkpoints wake nobody. Of a guarded one,
    // the search has read the workload itself.
    for victim in &witness.chosen {
        let accounts = victims::standard(view, &terms.rights, victim.posting.account).accounts;
        view.reads
            .note(Query::Borrows(victim.posting.work, accounts as u8));
    }
    view.reached(until);
    Some((witness.level, until))
}

/// A time before which the waiter can afford no set at this level, unless that is very soon.
fn sleeps_until(waiter: &Waiter, wait: Wait, ranking: &mut Ranking, level: Level) -> Option<Time> {
    let (now, pods) = (waiter.view.now, waiter.form.pods() as usize);
    let least = Cost(ranking.scores(pods, level).sum::<Score>().cost);
    let affords = |at| patience::most_worth(waiter, wait, at) >= Some(least);
    let mut until = wait.deadline;
    if affords(until) {
        // Halfway there, since the further it looks ahead, the more nodes wake it in vain.
        until = Time(first_time(now, until, affords).0.midpoint(now.0));
    }
    (level.tier.is_plain() && until - now >= SHORTEST_NAP).then_some(until)
}

/// A set on nodes that should stay as they are, if one opens at `lowest`, or else on the cheapest.
fn find_witness<'a>(
    waiter: &'a Waiter,
    terms: Terms,
    ranking: &mut Ranking<'a, '_>,
    lowest: Level,
) -> Option<Choice<'a>> {
    let pods = waiter.form.pods() as usize;
    let on = |nodes: &[&'a NodeState]| search::witness_on(waiter, terms, nodes);
    let salt = waiter.work.key.data().as_ffi() as u32 as usize;
    match on(&ranking.lasting(lowest, pods, salt)) {
        Some(witness) if witness.level <= lowest => Some(witness),
        _ => on(&ranking.first(pods).0).or_else(|| on(&nodes_of_cheapest(waiter, terms, ranking)?)),
    }
}

/// Where accounts have borrowed little, only a whole search finds nodes that can be cleared together.
/// What it reads of other accounts is taken back, since a witness need not stay the cheapest.
fn nodes_of_cheapest<'a>(
    waiter: &'a Waiter,
    terms: Terms,
    ranking: &mut Ranking<'a, '_>,
) -> Option<Vec<&'a NodeState>> {
    let (view, mark) = (waiter.view, waiter.view.reads.mark());
    let choice = search::cheapest(waiter, terms, ranking).choice?;
    view.reads.forget(mark, |query| {
        query
            .account()
            .is_some_and(|one| one != waiter.work.account)
    });
    let mut nodes = Vec::from_iter(view.nodes_of(&choice.seats));
    nodes.sort_unstable_by_key(|node| node.key);
    nodes.dedup_by_key(|node| node.key);
    Some(nodes)
}

impl Case<'_, '_> {
    /// Costs rise at different rates, so another set may become the cheapest with no event to tell
    /// of it. Returns the first time, up to `until`, at which one may.
    pub fn stays_cheapest(&mut self, choice: &Choice, until: Time) -> Time {
        let now = self.waiter.view.now;
        // While this set's cost rises evenly, a set that is no cheaper at either end is none
        // between.
        let bends = choice.busy().flat_map(|one| one.posting.clock.levels_off());
        let mut until = bends.filter(|at| *at > now).fold(until, Time::min);
        while choice.cost_at(until) > choice.cost()
            && until - now > Span(1)
            && let Some(other) = self.cheapest(|terms| terms.priced_at = until - Span(1))
        {
            let against = |at| other.cost_at(at).cmp(&choice.cost_at(at));
            let overtakes = |at| against(at) < against(now) && against(now).is_ge();
            if !overtakes(until - Span(1)) {
                break;
            }
            until = first_time(now, until - Span(1), overtakes);
        }
        until
    }
}

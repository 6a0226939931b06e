//! Room that is kept for a waiter: how long it is kept, and who may take it.

use super::ascent::Ascent;
use super::charges::Outfits;
use super::claims::{self, Claim};
use super::quota::Fit;
use super::room::{Horizon, Outlook, Waiter};
use super::victims::{self, Choice, Standard};
use super::{cost, headroom, limits, order, patience, pod_rules, policy, protections};
use crate::ledger::{Book, Charge, Idleness, Layer, Posting, Rival, Seat, Stay, View};
use crate::model::*;
use crate::world::{OutfitKey, Share, Work};

/// Whether a victim still has the run for which a preemption chose it.
fn remains(victim: &Work, target: &Target, preemption: &Preemption) -> bool {
    victim.run().map(|run| run.admitted) == Some(target.admitted)
        && victim
            .last_preemption()
            .is_none_or(|id| id != preemption.id)
}

/// The victims of a waiter's preemption that have not yet left.
pub fn remaining_victims<'a>(view: &View<'a>, work: &Work) -> Vec<&'a Work> {
    let Some(preemption) = &work.standing.preemption else {
        return Vec::new();
    };
    let victim = |target: &Target| {
        view.find_work(&target.workload)
            .filter(|one| remains(one, target, preemption))
    };
    preemption.victims.iter().filter_map(victim).collect()
}

/// The waiter that has chosen a run. A victim's own standing does not say that it was chosen.
pub fn preemptor_of<'a>(view: &View<'a>, victim: &Work) -> Option<(&'a Work, &'a Target)> {
    let chooses = |preemptor: &'a Work| {
        let preemption = preemptor.standing.preemption.as_ref()?;
        let target = preemptor
            .targets()
            .find(|one| one.workload == *victim.id())?;
        remains(victim, target, preemption).then_some((preemptor, target))
    };
    let choosers = view.preemptors(victim).filter_map(chooses);
    choosers.min_by_key(|(preemptor, _)| preemptor.id())
}

/// Whether the room that is being freed for a holder could go to another. A plan does not undo its
/// own decisions, and victims that have not stopped would be spared, and the room with them.
pub fn is_settled(view: &View, holder: &Work) -> bool {
    let preemption = holder.standing.preemption.as_ref();
    preemption.is_none_or(|one| view.reached(one.decided + Span(1)))
        && remaining_victims(view, holder)
            .iter()
            .all(|victim| victim.stop().is_some())
}

/// Whether a waiter that could stop the holder, were it running, may take its room instead. The
/// holder's own victims may not.
pub fn may_outrank(waiter: &Waiter, holder: &Work) -> bool {
    let preemption = holder.standing.preemption.as_ref();
    let ids = waiter.work.last_preemption().zip(preemption);
    ids.is_none_or(|(id, preemption)| id != preemption.id)
        && order::place(waiter.view, waiter.work, &waiter.claim)
            < order::place(
                waiter.view,
                holder,
                &order::claim_in_line(waiter.view, holder),
            )
}

/// The leaving runs that a hold on these seats may count on, for their room or under a limit.
fn leaving_beside<'a>(view: &View<'a>, charge: Charge, seats: &[Seat]) -> Vec<&'a Posting> {
    let holders = view.nodes_of(seats).flat_map(|node| view.holders(node));
    let mut others = Vec::from_iter(holders.map(|one| &*one.posting));
    if let Some(account) = limits::highest_account(view, charge) {
        others.extend(view.placed(account));
    }
    others.retain(|one| one.stay == Stay::Leaving);
    others
}

/// Whether stopping these victims would cost another waiter its hold, by its rules between pods,
/// and so spare runs that this waiter counts on too. Each would then undo the other for ever.
pub fn would_undo_itself(waiter: &Waiter, choice: &Choice) -> bool {
    let view = waiter.view;
    let mut gone = Vec::from_iter(choice.victims().map(|one| one.posting.work));
    gone.sort_unstable();
    let outlook = Outlook::at(Horizon::LaterIgnoringHolds).with(|one| one.gone = &gone);
    let loses = |hold: &Posting| {
        let (without, holder) = (view.without(hold), view.work(hold.work));
        !pod_rules::allow(
            &Waiter::holding(&without, holder, &hold.seats),
            &hold.seats,
            &outlook,
        )
    };
    let leaving = leaving_beside(view, waiter.claim.charge(), &choice.seats).into_iter();
    let could_be_spared = leaving.filter(|one| view.work(one.work).stop().is_none());
    let mut holds = could_be_spared.filter_map(|one| view.posting(one.preemptor?));
    holds.any(|hold| hold.stay == Stay::Freeing && hold.form.has_pod_rules && loses(hold))
}

/// When all that a holder waits for should have left. `None` if nothing is leaving.
pub fn deadline(view: &View, waiter: &Waiter, seats: &[Seat], victims: &[&Work]) -> Option<Time> {
    let leaving = leaving_beside(view, waiter.claim.charge(), seats).into_iter();
    let gone_by = |other: &Work| {
        let run = other.run()?;
        Some(match (&run.stop, &run.save) {
            (Some(stop), _) => stop.deadline,
            (None, Some(save)) => save.deadline + cost::stop_allowance(view, other),
            (None, None) => view.now + cost::exit_allowance(view, other),
        })
    };
    let runs = leaving.map(|one| view.work(one.work));
    let of_runs = runs.chain(victims.iter().copied()).filter_map(gone_by);
    let outside = view.nodes_of(seats).flat_map(|node| &node.outside);
    let of_outside = outside.filter_map(|one| one.of.pod.gone_by);
    let last = of_runs
        .chain(of_outside)
        .max()
        .filter(|at| *at > view.now)?;
    // A guest's own scheduler has yet to bind it.
    Some(last + view.settings.bind_deadline * waiter.work.spec.guest.into())
}

/// Whether a waiter has waited long enough to hold nodes, and nothing but room keeps it back.
pub fn is_starved(view: &View, work: &Work, claim: &Claim) -> bool {
    let after = view.settings.hold_after;
    !work.spec.guest
        && work.hold(HoldKind::Freeing).is_none()
        && claim.bound.is_none()
        && headroom::for_waiter(view, work, claim).is_none()
        && after.is_some_and(|after| patience::has_waited(view, work, after))
}

pub fn starving_holder<'a>(view: &View<'a>) -> Option<&'a Work> {
    view.starving_holders().min_by_key(|holder| holder.id())
}

/// The outfits on which a waiter must leave the starving holder's room alone. Whether it would borrow
/// wholly may differ between outfits that are otherwise alike to it.
pub fn yielded_outfits(view: &View, work: &Work, claim: &Claim) -> Outfits {
    let is_of_several = claim.outfits.listed().nth(1).is_some();
    let may_be_spread = work.form.pods() > 1;
    if (!is_of_several || may_be_spread) && yields_to_starving(view, work, claim) {
        return Outfits::ANY;
    }
    let yields_on = |outfit: &OutfitKey| {
        is_of_several
            && yields_to_starving(view, work, &claims::narrowed(view, work, claim, *outfit))
    };
    claim.outfits.listed().filter(yields_on).collect()
}

/// Only work ahead of the starving holder in line, or a Job that it may stop, starts in its room.
fn yields_to_starving(view: &View, work: &Work, claim: &Claim) -> bool {
    let Some(holder) = starving_holder(view).filter(|holder| holder.key != work.key) else {
        return false;
    };
    let in_line = claims::best(view, holder);
    if order::place(view, work, claim) < order::place(view, holder, &in_line) {
        return false;
    }
    let held = match view
        .posting(holder.key)
        .filter(|_| !in_line.outfits.is_any())
    {
        Some(hold) => claims::on_seats(view, holder, &hold.seats),
        None => in_line,
    };
    // A holder that a limit keeps back would lose its hold.
    let crowds_out = limits::limited(view, claim.charge()).any(|(book, usage, own)| {
        let its = held.charge().in_book(book);
        !its.is_empty() && limits::passes_any(usage, usage.total() + its + own)
    });
    let rival = Rival {
        project: work.account,
        priority: work.priority(),
        // A service does not end, so the hold would be given up as hopeless.
        stoppable: victims::is_preemptible(view, work)
            && work.service().is_none()
            && !protections::has_any(view, work),
        idle: Idleness::Busy,
    };
    let borrows = |standard| would_borrow_gpus(view, work, claim, standard);
    let rights = victims::rights(view, holder, &held);
    !policy(view).patient
        || crowds_out
        || victims::may_stop(view, &rights, rival, borrows).is_none()
}

/// Whether a waiter would borrow GPUs by some standard, were it running.
fn would_borrow_gpus(view: &View, work: &Work, claim: &Claim, standard: Standard) -> bool {
    let layer = Layer::of_borrower(work.priority().into());
    let mut ascent = Ascent::new(view, 0);
    let mut accounts = claim.charge().accounts().take(standard.accounts).zip(0..);
    accounts.all(|(account, height)| {
        let fill = |book: Book, own: Share| {
            // Whether it borrows wholly depends on whether any of the quota is left without it.
            let asked = if standard.wholly {
                Share::only(Dimension::Gpus, 1)
            } else {
                own
            };
            let (usage, filled) = ascent.fill(book, asked, layer);
            (usage, filled - asked + own)
        };
        let borrowing = || Fit::at(account, claim.charge(), fill).borrowing();
        let borrows =
            !claim.inside.at(height) && borrowing().of(Some(Dimension::Gpus), standard.wholly);
        ascent.leave(account, claim.charge());
        borrows
    })
}

//! Decides a preemption, with all that goes on its record.

use super::answer::Case;
use super::draft::{self, Draft, Finding};
use crate::ledger::{Idleness, Reads, Seat};
use crate::model::*;
use crate::rules::quota::Inside;
use crate::rules::victims::{Choice, Chosen};
use crate::rules::{checkpoints, holds};
use crate::search;
use crate::world::exact;

impl Case<'_, '_> {
    /// Holds the chosen room for the waiter, and sets its victims going.
    pub fn take(&mut self, choice: &Choice, grounds: Grounds) -> Draft {
        let (view, work) = (self.waiter.view, self.waiter.work);
        let victims = Vec::from_iter(choice.victims().map(|one| view.work(one.posting.work)));
        let deadline = holds::deadline(view, self.waiter, &choice.seats, &victims);
        let mut draft = Draft::new(view, RulingKind::Take);
        let hold = |seats: &[Seat]| Hold {
            slots: view.slots(seats),
            kind: HoldKind::Freeing,
            deadline: deadline.unwrap_or(view.now + view.settings.stop_margin),
        };
        draft.standing(work).hold = Some(hold(&choice.seats));
        for outranked in choice.chosen.iter().filter(|one| !one.posting.stay.runs()) {
            draft.drop_hold(view, view.work(outranked.posting.work), Outcome::Outranked);
        }
        if victims.is_empty() {
            return draft;
        }
        let id = draft::preemption_id(view, work, work.standing.preemptions.into());
        let (mut targets, mut records) = (Vec::new(), Vec::new());
        for (one, victim) in choice.victims().zip(victims) {
            targets.push(Target {
                workload: victim.id().clone(),
                admitted: victim.run().map_or(view.now, |run| run.admitted),
                cause: one.cause,
                ask: checkpoints::asks_victim(view, victim),
            });
            records.push(draft::victim(view, victim, one.clone()));
            if let Some(seat) = one.moves_to {
                draft.standing(victim).hold = Some(hold(&[seat]));
                let [from, to] = [&one.posting.seats[..], &[seat]].map(|at| view.node_names(at));
                let fate = Fate::Moved { from, to };
                (draft.remarks).push(Remark::new(id.clone(), view.now, victim.id().clone(), fate));
            }
        }
        let decision = Decision {
            preemptor: work.id().clone(),
            project: work.spec.project.clone(),
            class: work.class_name().into(),
            gpus: exact(self.waiter.claim.share.gpus()).rounded_up(),
            nodes: view.node_names(&choice.seats),
            waited: self.wait.waited,
            victims: records,
            grounds,
            alternatives: self.alternatives(choice),
            respected: self.respected(choice),
            exact: choice.exact,
        };

        draft.record(&id, Step::Decided(Box::new(decision)));
        let standing = draft.standing(work);
        standing.preemptions = standing.preemptions.saturating_add(1);
        standing.preemption = Some(Preemption {
            id,
            decided: view.now,
            victims: targets,
        });
        draft
    }

    /// All the ways to start without these victims that are known.
    fn alternatives(&self, choice: &Choice) -> Vec<Alternative> {
        let (waiter, mut all) = (self.waiter, Vec::new());
        let model_of = |seat: &Seat| waiter.preference(waiter.view.node(seat.node));
        let is_chosen = |at| choice.seats.iter().any(|seat| model_of(seat) == Some(at));
        let others = (0..waiter.form.models.len()).filter(|at| !is_chosen(*at));
        let models = Vec::from_iter(others.map(|at| waiter.form.models[at].clone()));
        if !models.is_empty() {
            all.push(Alternative::OtherModels { models });
        }
        let prospects = search::prospects(waiter, choice, Time(i64::MAX));
        all.extend(prospects.into_iter().map(|(alternative, ..)| alternative));
        all
    }

    /// The protections of those who would have been stopped instead, were there none.
    fn respected(&mut self, choice: &Choice) -> Vec<Shielded> {
        let any_apply = self.waiter.view.any_guarded() && !self.terms.rights.ignores_protections;
        if !any_apply || choice.busy().next().is_none() {
            return Vec::new();
        }
        let unheeded = self.cheapest(|terms| terms.rights.ignores_protections = true);
        let better = unheeded.filter(|other| {
            other.level.tier < choice.level.tier
                || other.level.priority < choice.level.priority
                || other.cost() < choice.cost()
        });
        let others = better.iter().flat_map(|other| &other.chosen);
        let spared = others.filter(|one| !choice.has(one.posting));
        spared.flat_map(Chosen::shielded).collect()
    }

    /// Notes who would be stopped for the waiter, where their project only reports idleness.
    pub fn rehearse(&mut self) -> Option<Draft> {
        // The floors count such work as idle, so the waiter's lookout covers these reads.
        let reads = Reads::unrecorded();
        let view = &self.waiter.view.reading_into(&reads);
        let is_on_paper = |work| {
            view.posting(work)
                .is_some_and(|one| one.listed.idle == Idleness::OnPaper)
        };
        view.idlers().iter().find(|work| is_on_paper(**work))?;
        let choice = self.cheapest(|terms| {
            let rights = &mut terms.rights;
            (rights.below, rights.reclaims, rights.on_paper) = (None, Inside::NOWHERE, true);
        })?;
        let mut draft = Draft::new(view, RulingKind::Note);
        for key in choice.victims().map(|one| one.posting.work) {
            let mut timer = view.work(key).watch.as_ref()?.timer.clone();
            if let Some(spell) = &mut timer.spell
                && spell.would_stop.is_none()
                && is_on_paper(key)
            {
                spell.would_stop = Some(view.now);
                draft.findings.push(Finding::Timer(key, timer));
            }
        }
        (!draft.findings.is_empty()).then_some(draft)
    }
}

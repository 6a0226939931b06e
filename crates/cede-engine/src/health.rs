//! Which nodes take GPU work, and whose run cannot go on where it is.

use crate::engine::Engine;
use crate::model::{PodState, Time, gpus_in, listed};
use crate::state::timers::Timer;
use crate::state::work::{Withdrawal, Work};

impl Engine {
    pub(crate) fn judge_health(&mut self, index: usize, now: Time) {
        let node = &mut self.nodes[index];
        node.rejected.take_if(|(until, _)| *until <= now);
        let bad = node.bad_cards();
        let set_aside = if bad.len() as u64 > gpus_in(&node.spec.unhealthy) {
            let cards: Vec<_> = bad
                .iter()
                .map(|card| format!("card {} ({})", card.id, card.why))
                .collect();
            Some(format!("{} could still be handed out", listed(&cards)))
        } else {
            node.rejected
                .as_ref()
                .map(|(_, why)| format!("its kubelet rejected a GPU pod: {why}"))
        };
        self.timers.set(
            Timer::Node(index),
            node.rejected.as_ref().map(|(until, _)| *until),
        );
        self.due
            .works
            .extend(node.tenants.iter().map(|tenant| tenant.work));
        if std::mem::replace(&mut node.set_aside, set_aside).is_some() != node.set_aside.is_some() {
            self.reconsider_everything();
        }
    }

    /// Why a run must be stopped and placed again, if it must.
    pub(crate) fn grounds_to_withdraw(&self, index: usize, now: Time) -> Option<Withdrawal> {
        let work = &self.works[index];
        let withdrawal = |nodes, why| {
            Some(Withdrawal {
                nodes,
                why,
                may_save: false,
            })
        };
        for node in self.entries[index]
            .seats
            .iter()
            .map(|seat| &self.nodes[seat.node])
        {
            let name = &node.spec.name;
            if !node.exists && work.standing.slots().iter().any(|slot| slot.node == *name) {
                return withdrawal(None, format!("node {name} is gone"));
            }
            let mut cards = node.spec.bad_cards.iter().chain(&node.sensed_bad);
            if let Some(card) =
                cards.find(|card| card.failed && card.holder.as_ref() == Some(work.id()))
            {
                return withdrawal(
                    Some(vec![name.clone()]),
                    format!("card {} of {name} failed: {}", card.id, card.why),
                );
            }
        }
        self.bind_deadline(work)
            .filter(|deadline| *deadline <= now)?;
        let within = self.settings.bind_deadline;
        let late = work
            .presence
            .pods
            .iter()
            .filter(|pod| pod.state == PodState::Pinned && pod.since + within <= now);
        let mut nodes: Vec<_> = late.map(|pod| pod.node.clone()).collect();
        nodes.sort();
        nodes.dedup();
        let why = match nodes.is_empty() {
            true => format!("its pods were not all created within {within}"),
            false => format!("its pod did not bind to {} within {within}", listed(&nodes)),
        };
        withdrawal(Some(nodes), why)
    }

    pub(crate) fn bind_deadline(&self, work: &Work) -> Option<Time> {
        let run = work.run()?;
        let pinned = work
            .presence
            .pods
            .iter()
            .filter(|pod| pod.state == PodState::Pinned)
            .map(|pod| pod.since);
        let podless =
            (run.started.is_none() && work.presence.pods.is_empty()).then_some(run.admitted);
        pinned
            .chain(podless)
            .min()
            .map(|since| since + self.settings.bind_deadline)
    }
}

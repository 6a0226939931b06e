//! Tells the engine of stopped runs that have saved on SIGTERM.

use cede_engine::{Fact, Fate};

use super::tickets::Ticket;
use crate::doubt::Doubt;
use crate::translate::Tracked;

impl Ticket {
    /// `was_live` says that the engine knows the workload already.
    pub(super) fn tell_of_sigterm(
        &mut self,
        Tracked { unit, handling }: &Tracked,
        was_live: bool,
        facts: &mut Vec<Fact>,
    ) {
        let stopping = self.standing.run.as_ref().filter(|run| run.stop.is_some());
        let Some(run) = stopping.filter(|_| handling.on_stop.is_some()) else {
            return;
        };
        // cede removes a marked pod only after this has seen how it ended.
        let clean = handling
            .doubts
            .iter()
            .filter(|(_, doubt)| **doubt == Doubt::Stopped(0));
        self.saved_on_sigterm
            .extend(clean.map(|(uid, _)| uid.clone()));
        // A pod that went unseen, as on a lost node or before a restart, leaves the count short.
        let pods: usize = run.slots.iter().map(|slot| slot.pods as usize).sum();
        if was_live && self.saved_on_sigterm.len() >= pods.max(1) {
            let (workload, fate) = (unit.workload.id.clone(), Fate::SavedOnSigterm);
            facts.push(Fact::Stopped { workload, fate });
        }
    }
}

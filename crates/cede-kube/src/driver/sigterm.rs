//! Tells the engine which workloads save on SIGTERM, and which stopped runs did.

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
        let (workload, keeps) = (|| unit.workload.id.clone(), handling.on_stop);
        let told = std::mem::replace(&mut self.told_on_stop, keeps);
        if keeps != told.filter(|_| was_live) {
            let workload = workload();
            facts.push(Fact::OnStop { workload, keeps });
        }
        let stopping = self.standing.run.as_ref().filter(|run| run.stop.is_some());
        let Some(run) = stopping.filter(|_| keeps.is_some()) else {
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
            let (workload, fate) = (workload(), Fate::SavedOnSigterm);
            facts.push(Fact::Stopped { workload, fate });
        }
    }
}

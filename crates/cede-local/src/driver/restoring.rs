//! Takes over from the database all that an earlier server left.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cede_engine::Event;
use cede_runtime::DriverError;

use super::LocalDriver;
use crate::Change;
use crate::cancellations::Cancellations;

impl LocalDriver {
    pub(super) async fn begin(&mut self) -> Result<(), DriverError> {
        let (facts, stored) = self.machine.stored().await?;
        let mut rows = self.machine.database.live_jobs().await?;
        let mut shells = BTreeMap::new();
        for row in &rows {
            if let Entry::Vacant(place) = shells.entry(row.shell) {
                let shell = self.machine.database.shell(row.shell).await?;
                place.insert(Arc::new(shell.unwrap_or_default()));
            }
        }
        self.kept_memos = self.stored_memos().await?;
        let kept_aside = self.cancellations_kept_aside().await;
        self.facts.push(cede_engine::Fact::OneMachine);
        self.facts.extend(facts);
        self.facts.extend(self.cards.parts());
        self.events.extend(self.sensing.begin(&rows).await?);
        self.events.extend(stored);
        self.begun = true;
        for row in &mut rows {
            row.cancelled |= kept_aside.contains(&row.number);
            if let Some(run) = &mut row.standing.run {
                self.cards.follow(&row.cards, &mut run.slots);
            }
        }
        let shells = Vec::from_iter(rows.iter().map(|row| shells[&row.shell].clone()));
        for id in self.add(rows.into_iter().zip(shells)) {
            let row = &self.jobs[&id].row;
            let is_cancelled = row.cancelled;
            self.events
                .push(Event::Restore(id.clone(), row.standing.clone()));
            self.pick_up(&id);
            if is_cancelled {
                self.cancel(&id);
            }
        }
        Ok(())
    }

    /// The jobs that were cancelled while the disk was full. The database takes them over if it can.
    async fn cancellations_kept_aside(&self) -> BTreeSet<i64> {
        let file = Cancellations::of(&self.machine.directory);
        let numbers = file.numbers();
        if self
            .machine
            .store_change(&numbers, &Change::Cancel, None)
            .await
            .is_ok()
            && let Err(error) = file.clear()
        {
            tracing::warn!(%error, "cannot set room aside for cancellations on a full disk");
        }
        numbers.into_iter().collect()
    }
}

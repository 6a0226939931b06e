//! How many GPUs could be freed on each node, found once for all waiters with one reach, and then
//! from each change.

use super::reach::Reach;
use crate::engine::Engine;
use crate::model::{Span, Time};
use crate::state::amounts::{Amount, Res};
use crate::state::changes::Change;

/// Costs drift past one another and protections lapse, with no change to tell of it.
const LASTS: Span = Span::minutes(1);

#[derive(Clone, Debug)]
pub struct Survey {
    reach: Reach,
    /// `None` for waiters that need no GPUs.
    res: Option<Res>,
    made: Time,
    /// The changes up to this mark are in it.
    mark: u64,
    /// Nodes that may be of use, with the most GPUs to be had. One comes again whenever it may
    /// have got better.
    pub findings: Vec<(usize, Amount)>,
}

impl Survey {
    pub fn new(engine: &Engine, reach: Reach, res: Option<Res>, now: Time) -> Self {
        let mut survey = Self {
            reach,
            res,
            made: now,
            mark: engine.changes.mark(),
            findings: Vec::new(),
        };
        survey.look_at(engine, &engine.nodes.in_order);
        survey
    }

    pub fn is_current(&self, now: Time) -> bool {
        now - self.made < LASTS
    }

    /// Returns false if it is too late for that.
    pub fn catch_up(&mut self, engine: &Engine, now: Time) -> bool {
        let Some(changes) = engine
            .changes
            .since(self.mark)
            .filter(|_| self.is_current(now))
        else {
            return false;
        };
        let mut nodes = Vec::new();
        let nodes_of = |work: usize| engine.entries[work].seats.iter().map(|seat| seat.node);
        for change in changes {
            match *change {
                Change::Node(node) => nodes.push(node),
                Change::Taken(_) => {}
                Change::Saved(work) => nodes.extend(nodes_of(work)),
                Change::Borrowing {
                    account,
                    priority,
                    excess,
                    largest,
                } => {
                    // A reclaim takes what is at all above the quota, and a borrower only what is
                    // wholly so.
                    let was_open =
                        |gpus: Amount| excess >= if self.reach.reclaims() { 1 } else { gpus };
                    if priority < self.reach.others_below && !was_open(largest) {
                        let placed = engine.accounts[account]
                            .placed
                            .iter()
                            .map(|work| (*work, &engine.entries[*work]));
                        let opened = placed
                            .filter(|(_, one)| one.rank == priority && !was_open(one.share.gpus()));
                        nodes.extend(opened.flat_map(|(work, _)| nodes_of(work)));
                    }
                }
            }
        }
        nodes.sort_unstable();
        nodes.dedup();
        self.look_at(engine, &nodes);
        self.mark = engine.changes.mark();
        true
    }

    fn look_at(&mut self, engine: &Engine, nodes: &[usize]) {
        let (reach, res) = (self.reach, self.res);
        let found = nodes.iter().map(|node| {
            (
                *node,
                res.map_or(0, |res| reach.could_free(engine, *node, res)),
            )
        });
        self.findings
            .extend(found.filter(|(_, gpus)| *gpus > 0 || res.is_none()));
    }
}

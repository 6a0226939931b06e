//! Waiters that are alike stand in one line and share one answer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slotmap::{SecondaryMap, SlotMap};

use crate::model::{Time, WorkloadId};
use crate::rules::order::{Likeness, Place};
use crate::rules::stance::Stance;
use crate::world::{Work, WorkKey};

slotmap::new_key_type! {
    pub struct LineKey;
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    submitted: (Time, u64),
    id: WorkloadId,
    work: WorkKey,
    waiting_since: Time,
}

#[derive(Clone, Debug)]
pub struct Line {
    likeness: Arc<Likeness>,
    /// Both are kept sorted. Most lines are short, and a tree's first node alone would be larger.
    members: VecDeque<Member>,
    by_wait: VecDeque<(Time, Member)>,
    /// Where it was last found to stand, in the queue and with its project.
    pub place: Option<Place>,
    pub stance: Option<Stance>,
    /// It is to be served.
    pub is_due: bool,
    /// The member that has waited long enough to hold nodes, and its place.
    pub starved: Option<(Place, WorkKey)>,
    /// The protection that was last found in its way.
    pub protection: Option<&'static str>,
}

impl Line {
    /// The first submitted first.
    pub fn members(&self) -> impl Iterator<Item = WorkKey> {
        self.members.iter().map(|member| member.work)
    }

    /// Its first member, and the one that has waited longest, which a stop can make another. Where
    /// neither can go, none of the rest can.
    pub fn leaders(&self) -> [WorkKey; 2] {
        [self.members[0].work, self.by_wait[0].1.work]
    }
}

#[derive(Clone, Debug, Default)]
pub struct Lines {
    /// None is empty.
    pub all: SlotMap<LineKey, Line>,
    by_likeness: BTreeMap<Arc<Likeness>, LineKey>,
    of_work: SecondaryMap<WorkKey, (LineKey, Member)>,
}

impl Lines {
    pub fn of(&self, work: WorkKey) -> Option<LineKey> {
        self.of_work.get(work).map(|(line, _)| *line)
    }

    /// Whether the workload already stands where [`Self::join`] would put it.
    pub fn has(&self, work: &Work, likeness: &Likeness) -> bool {
        let known = self.of_work.get(work.key);
        known.is_some_and(|(line, known)| {
            *self.all[*line].likeness == *likeness && *known == member(work)
        })
    }

    pub fn join(&mut self, work: &Work, likeness: Likeness) -> LineKey {
        let key = self.by_likeness.get(&likeness).copied().unwrap_or_else(|| {
            let likeness = Arc::new(likeness);
            let key = self.all.insert(Line {
                likeness: likeness.clone(),
                members: VecDeque::with_capacity(1),
                by_wait: VecDeque::with_capacity(1),
                place: None,
                stance: None,
                is_due: true,
                starved: None,
                protection: None,
            });
            self.by_likeness.insert(likeness, key);
            key
        });
        let (line, member) = (&mut self.all[key], member(work));
        toggle(&mut line.members, member.clone());
        toggle(&mut line.by_wait, (member.waiting_since, member.clone()));
        self.of_work.insert(work.key, (key, member));
        key
    }

    /// Returns the line itself if the workload was its last member.
    pub fn leave(&mut self, work: WorkKey) -> Option<Line> {
        let (key, member) = self.of_work.remove(work)?;
        let line = &mut self.all[key];
        toggle(&mut line.by_wait, (member.waiting_since, member.clone()));
        toggle(&mut line.members, member);
        if !line.members.is_empty() {
            return None;
        }
        self.by_likeness.remove(&line.likeness);
        self.all.remove(key)
    }
}

fn member(work: &Work) -> Member {
    Member {
        submitted: (work.spec.submitted, work.spec.sequence),
        id: work.id().clone(),
        work: work.key,
        waiting_since: work.waiting_since(),
    }
}

/// Inserts an item that is not there, or removes one that is.
fn toggle<T: Ord>(sorted: &mut VecDeque<T>, item: T) {
    match sorted.binary_search(&item) {
        Ok(at) => drop(sorted.remove(at)),
        Err(at) => sorted.insert(at, item),
    }
}

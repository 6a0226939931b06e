//! Waiters that are alike stand in one line and share one answer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slotmap::{SecondaryMap, SlotMap};

use crate::model::{Time, WorkloadId};
use crate::rules::order::{Likeness, Stance};
use crate::world::{Work, WorkKey};

slotmap::new_key_type! {
    pub struct LineKey;
}

/// When it was submitted, its sequence and its id, which give its order in the line.
type Member = (Time, u64, WorkloadId, WorkKey);

#[derive(Clone, Debug, Default)]
pub struct Line {
    likeness: Arc<Likeness>,
    /// Kept sorted. Most lines are short, and a tree's first node alone would be larger.
    members: VecDeque<Member>,
    /// As last worked out.
    pub stance: Option<Arc<Stance>>,
    /// The stance in which it got its answer, or `None` while it has no answer that stands.
    pub answered_in: Option<Arc<Stance>>,
    /// The protection that was last found in its way.
    pub protection: Option<&'static str>,
}

impl Line {
    pub fn members(&self) -> impl Iterator<Item = WorkKey> {
        self.members.iter().map(|(.., work)| *work)
    }

    /// The first submitted. Where it must wait, so must the rest.
    pub fn head(&self) -> WorkKey {
        self.members[0].3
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

    /// Whether a member already stands where [`Self::join`] would put it.
    pub fn has(&self, work: &Work, likeness: &Likeness) -> bool {
        let (line, known) = &self.of_work[work.key];
        *self.all[*line].likeness == *likeness && *known == member(work)
    }

    pub fn join(&mut self, work: &Work, likeness: Likeness) -> LineKey {
        let likeness = Arc::new(likeness);
        let key = *self.by_likeness.entry(likeness.clone()).or_insert_with(|| {
            self.all.insert(Line {
                likeness,
                ..Line::default()
            })
        });
        let (members, member) = (&mut self.all[key].members, member(work));
        members.reserve_exact(members.is_empty().into());
        members.insert(members.partition_point(|one| *one < member), member.clone());
        self.of_work.insert(work.key, (key, member));
        key
    }

    /// Returns the line itself if the workload was its last member.
    pub fn leave(&mut self, work: WorkKey) -> Option<Line> {
        let (key, member) = self.of_work.remove(work)?;
        let line = &mut self.all[key];
        line.members
            .remove(line.members.binary_search(&member).ok()?);
        if !line.members.is_empty() {
            return None;
        }
        self.by_likeness.remove(&line.likeness);
        self.all.remove(key)
    }
}

fn member(Work { spec, key, .. }: &Work) -> Member {
    (spec.submitted, spec.sequence, spec.id.clone(), *key)
}

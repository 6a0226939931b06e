//! Waiters that are alike form one crowd and share one answer.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use slotmap::{SecondaryMap, SlotMap};

use crate::model::{Time, WorkloadId};
use crate::rules::order::{Likeness, Stance};
use crate::world::{Work, WorkKey};

slotmap::new_key_type! {
    pub struct CrowdKey;
}

/// When it was submitted, its sequence and its id, which give its order in the crowd.
type Member = (Time, u64, WorkloadId, WorkKey);

#[derive(Clone, Debug, Default)]
pub struct Crowd {
    likeness: Arc<Likeness>,
    /// Kept sorted. Most crowds are short, and a tree's first node alone would be larger.
    members: VecDeque<Member>,
    /// As last worked out.
    pub stance: Option<Arc<Stance>>,
    /// The stance in which it got its answer, or `None` while it has no answer that stands.
    pub answered_in: Option<Arc<Stance>>,
    /// The protection that was last found in its way.
    pub protection: Option<&'static str>,
}

impl Crowd {
    pub fn members(&self) -> impl Iterator<Item = WorkKey> {
        self.members.iter().map(|(.., work)| *work)
    }

    /// The first submitted. Where it must wait, so must the rest.
    pub fn head(&self) -> WorkKey {
        self.members[0].3
    }
}

#[derive(Clone, Debug, Default)]
pub struct Crowds {
    /// None is empty.
    pub all: SlotMap<CrowdKey, Crowd>,
    by_likeness: BTreeMap<Arc<Likeness>, CrowdKey>,
    of_work: SecondaryMap<WorkKey, (CrowdKey, Member)>,
}

impl Crowds {
    pub fn of(&self, work: WorkKey) -> Option<CrowdKey> {
        self.of_work.get(work).map(|(crowd, _)| *crowd)
    }

    /// Whether a member already stands where [`Self::join`] would put it.
    pub fn has(&self, work: &Work, likeness: &Likeness) -> bool {
        let (crowd, known) = &self.of_work[work.key];
        *self.all[*crowd].likeness == *likeness && *known == member(work)
    }

    pub fn join(&mut self, work: &Work, likeness: Likeness) -> CrowdKey {
        let likeness = Arc::new(likeness);
        let key = *self.by_likeness.entry(likeness.clone()).or_insert_with(|| {
            self.all.insert(Crowd {
                likeness,
                ..Crowd::default()
            })
        });
        let (members, member) = (&mut self.all[key].members, member(work));
        members.reserve_exact(members.is_empty().into());
        members.insert(members.partition_point(|one| *one < member), member.clone());
        self.of_work.insert(work.key, (key, member));
        key
    }

    /// Returns the crowd itself if the workload was its last member.
    pub fn leave(&mut self, work: WorkKey) -> Option<Crowd> {
        let (key, member) = self.of_work.remove(work)?;
        let crowd = &mut self.all[key];
        crowd
            .members
            .remove(crowd.members.binary_search(&member).ok()?);
        if !crowd.members.is_empty() {
            return None;
        }
        self.by_likeness.remove(&crowd.likeness);
        self.all.remove(key)
    }
}

fn member(Work { spec, key, .. }: &Work) -> Member {
    (spec.submitted, spec.sequence, spec.id.clone(), *key)
}

//! Released types and methods that have a successor.

use cede_engine::{Entry, Gpus, IdleSpell, PreemptionId, Time};

use crate::{
    AuditEntry, Cursor, EndedJob, Error, Filter, Found, History, IdleReport, JobEnding, Memo,
    PastJob, Record, Scope,
};

/// Something to remember. Storing one twice changes nothing. [`Memo`] has these and more.
#[derive(Clone, Debug)]
pub enum Fact {
    Step(Entry),
    /// From `since` on, the project uses `gpus`.
    Usage {
        project: String,
        since: Time,
        gpus: u64,
    },
    Idle(IdleSpell),
    Job(PastJob),
    Audit(AuditEntry),
}

impl From<Fact> for Memo {
    fn from(fact: Fact) -> Self {
        match fact {
            Fact::Step(entry) => Self::Step(entry),
            Fact::Usage {
                project,
                since,
                gpus,
            } => Self::Usage {
                project,
                since,
                gpus,
            },
            Fact::Idle(spell) => {
                let gpus = Gpus::whole(spell.gpus);
                Self::Idle(spell, gpus)
            }
            Fact::Job(job) => Self::Job(EndedJob::new(job, JobEnding::Unknown)),
            Fact::Audit(entry) => Self::Audit(entry),
        }
    }
}

impl History {
    /// Stores all of `facts` or none.
    pub async fn append(&self, facts: &[Fact]) -> Result<(), Error> {
        self.store(&facts.iter().cloned().map(Memo::from).collect::<Vec<_>>())
            .await
    }

    /// [`Self::idle_report`], where the spells that go on are of whole cards.
    pub async fn idle(
        &self,
        since: Time,
        until: Time,
        ongoing: Vec<IdleSpell>,
        scope: &Scope,
    ) -> Result<IdleReport, Error> {
        let with_gpus = |spell: IdleSpell| (Gpus::whole(spell.gpus), spell);
        let ongoing = ongoing.into_iter().map(with_gpus).collect();
        self.idle_report(since, until, ongoing, scope).await
    }

    /// [`Self::full_record`], without the victims' fates.
    pub async fn preemption(
        &self,
        id: &PreemptionId,
        scope: &Scope,
    ) -> Result<Option<Record>, Error> {
        Ok(self.full_record(id, scope).await?.map(|full| full.record))
    }

    /// [`Self::full_records`], without the victims' fates.
    pub async fn preemptions(
        &self,
        filter: &Filter,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<Record>, Error> {
        let Found { items, next } = self.full_records(filter, scope, limit).await?;
        let items = items.into_iter().map(|full| full.record).collect();
        Ok(Found { items, next })
    }

    /// Those of a page of [`Self::ended_jobs`] that ran on GPUs, without how they ended.
    pub async fn jobs(
        &self,
        period: (Time, Time),
        after: Option<&Cursor>,
        scope: &Scope,
        limit: usize,
    ) -> Result<Found<PastJob>, Error> {
        let Found { items, next } = self.ended_jobs(period, after, scope, limit).await?;
        let jobs = items.into_iter().map(|ended| ended.job);
        Ok(Found {
            items: jobs
                .filter(|job| job.gpus > 0 && job.duration > 0.0)
                .collect(),
            next,
        })
    }
}

//! One run as it was last recorded, and the sources that it and its idle spell are.

use cede_engine::{Gpus, Holding, Time, WorkloadId};

use crate::hours::levels::units;
use crate::hours::pass::{Change, Measure, Party, Stream, UNKNOWN_MODEL};
use crate::store::text;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OfModel {
    pub model: String,
    pub gpus: Gpus,
    pub borrowed: Gpus,
}

#[derive(Clone, Debug)]
pub struct Run {
    workload: WorkloadId,
    pub admitted: Time,
    pub party: Party,
    pub models: Vec<OfModel>,
    /// From when it is counted.
    pub began: Time,
    /// From when its idle spell is counted, while it has one.
    pub idle_since: Option<Time>,
    /// A spell is known only once it has lasted, and is counted back no further than this.
    pub settled_until: Time,
}

impl Run {
    /// `holdings` are all of one run's, and not empty.
    pub fn new(holdings: &[Holding], project: &str, tenants: &[String], now: Time) -> Self {
        let of_model = |holding: &Holding| OfModel {
            model: holding.model.clone(),
            gpus: holding.gpus,
            borrowed: holding.borrowed,
        };
        Self {
            workload: holdings[0].workload.clone(),
            admitted: holdings[0].admitted,
            party: Party::new(project, tenants, &holdings[0].submitter),
            models: holdings.iter().map(of_model).collect(),
            began: now,
            idle_since: None,
            settled_until: now,
        }
    }

    pub fn gpus(&self) -> Gpus {
        self.models.iter().map(|one| one.gpus).sum()
    }

    pub fn has_unknown_model(&self) -> bool {
        self.models.iter().any(|one| one.model == UNKNOWN_MODEL)
    }

    /// Whether these holdings of its project, beneath these tenants, would be no news of it.
    pub fn is_as(&self, holdings: &[Holding], tenants: &[String]) -> bool {
        let recorded = (self.models.iter()).map(|one| (&one.model, one.gpus, one.borrowed));
        let held = holdings
            .iter()
            .map(|one| (&one.model, one.gpus, one.borrowed));
        self.party.tenants == tenants
            && self.party.user == holdings[0].submitter
            && recorded.eq(held)
    }

    /// Takes over what the run holds now, and says whether that is news.
    pub fn update(&mut self, mut latest: Self, now: Time) -> bool {
        // The engine forgets the model of a node that is gone, though pods may remain there.
        if let [only] = &self.models[..] {
            let unknown = latest.models.iter_mut();
            for one in unknown.filter(|one| one.model == UNKNOWN_MODEL) {
                one.model.clone_from(&only.model);
            }
            latest.models.dedup_by(|later, earlier| {
                let is_same = later.model == earlier.model;
                if is_same {
                    earlier.gpus += later.gpus;
                    earlier.borrowed += later.borrowed;
                }
                is_same
            });
        }
        let is_news = (&self.party, &self.models) != (&latest.party, &latest.models);
        if self.party != latest.party {
            self.settled_until = now;
        }
        (self.party, self.models) = (latest.party, latest.models);
        is_news
    }

    fn adds(&self, measure: Measure, of: fn(&OfModel) -> Gpus) -> Vec<(Stream, i64)> {
        let models = self.models.iter().filter(|one| of(one) > Gpus::ZERO);
        let add = |one: &OfModel| (self.party.stream(measure, &one.model), units(of(one)));
        models.map(add).collect()
    }

    fn change(
        &self,
        kind: &str,
        adds: Vec<(Stream, i64)>,
        began: Time,
        ended: Option<Time>,
    ) -> Change {
        Change {
            source: text(&format!("{kind} {} {}", self.workload, self.admitted.0)),
            adds,
            began,
            ended,
            ends_by: None,
        }
    }

    pub fn idle_change(&self, ended: Option<Time>) -> Option<Change> {
        let (since, adds) = (self.idle_since?, self.adds(Measure::Idle, |one| one.gpus));
        Some(self.change("idle", adds, since, ended))
    }

    /// Of the run, and of its idle spell if it has one.
    pub fn changes(&self, ended: Option<Time>) -> impl Iterator<Item = Change> + use<> {
        let mut adds = self.adds(Measure::Held, |one| one.gpus);
        adds.extend(self.adds(Measure::Borrowed, |one| one.borrowed));
        let run = self.change("run", adds, self.began, ended);
        std::iter::once(run).chain(self.idle_change(ended))
    }
}

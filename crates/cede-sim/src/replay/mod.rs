//! Runs a trace under one policy, and keeps what happened to each job.

mod carry_out;
mod ledger;
mod partitioned;
mod pooled;
mod progress;
mod scheduler;
#[cfg(test)]
mod tests;
mod translate;

use cede_engine::{AccountKind, Conflict, Patience, Settings, Span, Time};

pub(crate) use ledger::{Blame, Decided, Loss, Stay};

use crate::{OutcomeV2, PolicyV2, Pool, Trace};

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For [`PolicyV2::Cede`]. The baselines keep their own.
    pub settings: Settings,
    /// Test every plan with the independent checker.
    pub check: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReplayError {
    #[error("reservation {name:?} is refused: {conflict}")]
    Reservation { name: String, conflict: Conflict },
    /// A fault of the scheduler's, never of the trace.
    #[error("at {:.3} s, {fault}", .at.0 as f64 / 1000.0)]
    Scheduler { at: Time, fault: String },
}

/// What happened, to be summed up by [`crate::Summary`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replay {
    /// In the order of [`Trace::jobs`].
    pub(crate) fates: Vec<Fate>,
    pub(crate) stays: Vec<Stay>,
    pub(crate) preemptions: Vec<Decided>,
    pub(crate) losses: Vec<Loss>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Fate {
    pub first_start: Option<Time>,
    pub finished: Option<Time>,
    /// How long it held its GPUs, in all its runs.
    pub held: Span,
    /// The work that it has to show for that: all of it, if it finished.
    pub done: Span,
    /// The part of `held` that was its own idle periods.
    pub idle: Span,
    /// How many times it was stopped, and how many of those were for a fault.
    pub interruptions: u32,
    pub faults: u32,
}

impl Replay {
    fn of(trace: &Trace) -> Self {
        Self {
            fates: vec![Fate::default(); trace.jobs.len()],
            ..Self::default()
        }
    }

    fn record_stay(&mut self, stay: Stay) {
        let fate = &mut self.fates[stay.job];
        fate.first_start.get_or_insert(stay.from);
        fate.held = fate.held + (stay.until - stay.from);
        self.stays.push(stay);
    }
}

impl PolicyV2 {
    /// `pool` is one made for `trace`. `on_finish` is called as each job finishes.
    pub fn replay(
        self,
        trace: &Trace,
        pool: &Pool,
        options: &Options,
        on_finish: &mut dyn FnMut(),
    ) -> Result<OutcomeV2, ReplayError> {
        let settings = match self {
            Self::Cede => Some(options.settings.clone()),
            Self::NewestFirst => Some(Settings::newest_first()),
            Self::LeastCost => Some(least_cost()),
            Self::NoPreemption => Some(Settings::no_preemption()),
            Self::PartitionedFifo => None,
        };
        let replay = match settings {
            Some(settings) => {
                let check = options.check;
                pooled::replay(trace, pool, self, &Options { settings, check }, on_finish)?
            }
            None => partitioned::replay(trace, pool, on_finish),
        };
        Ok(OutcomeV2::of(trace, self, replay))
    }
}

/// cede's choice of victims in strict order of priority, with none of its other rules.
fn least_cost() -> Settings {
    let defaults = Settings::default();
    let at_once = Patience {
        max_wait: Span::ZERO,
        ..defaults.high
    };
    Settings {
        hold_after: None,
        low: at_once,
        medium: at_once,
        high: at_once,
        spare_above: None,
        headroom_percent: 0,
        min_runtime_cap: Span::ZERO,
        concurrent_saves: u32::MAX,
        ..defaults
    }
}

/// What an administrator would be told of the trace's tenants and models on this pool.
pub(crate) fn warnings(trace: &Trace, pool: &Pool) -> Vec<String> {
    let (mut engine, now) = (trace.accounts(), trace.start());
    for fact in translate::facts(trace, pool) {
        engine.observe(now, fact);
    }
    for event in translate::cluster(trace, pool, PolicyV2::Cede, &Settings::default()) {
        engine.apply(now, event);
    }
    let of_cluster = engine.warnings(now);
    let mut warnings = Vec::new();
    for kind in [AccountKind::Tenant, AccountKind::Project] {
        for account in engine.accounts(kind, now) {
            let own = account
                .warnings
                .iter()
                .filter(|one| !of_cluster.contains(one));
            warnings.extend(own.map(|one| format!("{} {}: {one}", kind.name(), account.name)));
        }
    }
    warnings
}

//! Idle runs and coming reservations. The engine does not store that it has warned of these, so
//! what was announced is kept in the vault.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{Engine, IdlePolicy, ReservationPhase, Span, Time, WorkloadId};
use cede_runtime::Work;
use serde::{Deserialize, Serialize};

use crate::news::News;

const NOTICE_OF_RESERVATION: Span = Span::hours(1);
/// The engine looks at every reservation's nodes to list them.
const BETWEEN_LISTS_OF_RESERVATIONS: Span = Span::secs(3);
/// What the vault has room for. Any beyond these may be announced again after a restart.
const MOST_BYTES_OF_EACH_KIND: usize = 100 << 10;
/// What an entry takes beside its name.
const BYTES_OF_ENTRY: usize = 80;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Warned {
    /// It tells the run from the workload's others.
    admitted: Time,
    /// Since the warning.
    was_busy: bool,
}

/// A stored format.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Announced {
    idle: BTreeMap<WorkloadId, Warned>,
    /// By name, the start that was announced.
    reservations: BTreeMap<String, Time>,
}

impl Announced {
    pub fn within_bounds(&self) -> Self {
        Self {
            idle: first_of(&self.idle, |id| id.as_str().len()),
            reservations: first_of(&self.reservations, String::len),
        }
    }
}

fn first_of<K: Clone + Ord, V: Copy>(
    all: &BTreeMap<K, V>,
    length: impl Fn(&K) -> usize,
) -> BTreeMap<K, V> {
    let mut bytes = 0;
    let fitting = all.iter().take_while(|(key, _)| {
        bytes += length(key) + BYTES_OF_ENTRY;
        bytes <= MOST_BYTES_OF_EACH_KIND
    });
    fitting.map(|(key, value)| (key.clone(), *value)).collect()
}

pub struct Lookout {
    pub announced: Announced,
    /// Those whose timers have started, and that are not yet warned of that.
    quiet: BTreeSet<WorkloadId>,
    next_list: Time,
}

impl Lookout {
    pub fn new(announced: Announced) -> Self {
        Self {
            announced,
            quiet: BTreeSet::new(),
            next_list: Time(0),
        }
    }

    pub fn timer_started(&mut self, id: WorkloadId) {
        self.quiet.insert(id);
    }

    pub fn look(&mut self, engine: &Engine, now: Time) -> Vec<News> {
        self.follow_warned(engine, now);
        let quiet = std::mem::take(&mut self.quiet).into_iter();
        let mut news = Vec::from_iter(quiet.filter_map(|id| self.warn(id, engine, now)));
        if now >= self.next_list {
            self.next_list = now + BETWEEN_LISTS_OF_RESERVATIONS;
            news.extend(self.coming_reservations(engine, now));
        }
        news
    }

    fn follow_warned(&mut self, engine: &Engine, now: Time) {
        self.announced.idle.retain(|id, warned| {
            let is_busy = || {
                let idle = engine.view_v2(id, now)?.rounded.idle?;
                Some(idle.activity? >= idle.threshold)
            };
            warned.was_busy = warned.was_busy || is_busy() == Some(true);
            admitted(engine, id) == Some(warned.admitted)
        });
    }

    /// A run that was warned and has been busy since is warned again only once half of its timer
    /// has passed, so that work which pauses often is not warned at every pause.
    fn warn(&mut self, id: WorkloadId, engine: &Engine, now: Time) -> Option<News> {
        let (work, admitted) = (Work::of(engine, &id)?, admitted(engine, &id)?);
        let rule = engine.project(&work.project)?.idle.as_ref()?;
        let deadline = engine.view_v2(&id, now)?.rounded.idle?.deadline?;
        match self.announced.idle.get(&id) {
            Some(warned) if !warned.was_busy => return None,
            Some(_) if deadline - now > Span(rule.timer.0 / 2) => {
                self.quiet.insert(id);
                return None;
            }
            _ => {}
        }
        let was_busy = false;
        (self.announced.idle).insert(id, Warned { admitted, was_busy });
        let on_pressure = rule.policy == IdlePolicy::OnPressure;
        Some(News::idle(now, work, rule.threshold, deadline, on_pressure))
    }

    fn coming_reservations(&mut self, engine: &Engine, now: Time) -> Vec<News> {
        let announced = &mut self.announced.reservations;
        announced.retain(|_, start| *start > now);
        let mut news = Vec::new();
        for view in engine.reservations(now) {
            if [ReservationPhase::Upcoming, ReservationPhase::Clearing].contains(&view.phase)
                && view.start - now <= NOTICE_OF_RESERVATION
                && announced.insert(view.name.clone(), view.start) != Some(view.start)
            {
                news.push(News::reservation(now, &view));
            }
        }
        news
    }
}

/// When its run was admitted, unless that is stopping.
fn admitted(engine: &Engine, id: &WorkloadId) -> Option<Time> {
    let run = engine.standing(id)?.run.as_ref()?;
    run.stop.is_none().then_some(run.admitted)
}

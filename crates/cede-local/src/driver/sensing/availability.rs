//! Tells the engine and the socket which cards cannot be handed out.
//!
//! The engine only counts cards, so each must be counted once. A card that a job holds counts as
//! that job's, whatever else is true of it. Once it is free, it counts as unhealthy if it is out of
//! service, and as an outside pod's if it is in outside use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use cede_engine::{Event, Fact, OutsidePod, PodShape, Resources};

use super::Sensing;
use super::occupancy::Occupant;
use crate::cards::desk::{Seen, Use};
use crate::cards::service::Disabled;
use crate::cards::{CardHolder, CardState, Gpu};
use crate::database::JobRow;
use crate::driver::{LiveJob, LocalDriver, Processes};

const UNREAD: &str = "its driver has not said who uses it";

/// What the engine has heard of the cards. Devices go by their names.
#[derive(Default)]
pub struct Told {
    /// The devices that no run may be given.
    pub barred: BTreeSet<String>,
    /// Those that their nodes leave out. `None` until the nodes are told of.
    left_out: Option<BTreeSet<String>>,
    outside: BTreeMap<String, OutsidePod>,
    /// The numbers of the jobs whose present runs must leave their cards.
    leaving: BTreeSet<i64>,
}

pub fn occupant(row: &JobRow, is_frozen: bool) -> (i64, Occupant) {
    let job = CardHolder {
        workload: Some(row.job.submission.id()),
        submitter: Some(row.job.submitter.clone()),
    };
    let cards = if is_frozen { &[][..] } else { &row.cards };
    let occupant = Occupant {
        job,
        cards: cards.to_vec(),
        is_frozen,
    };
    (row.number, occupant)
}

impl LocalDriver {
    /// Call it before each plan, so that the engine hears that a card is barred together with the
    /// end of the run that held it.
    pub(in crate::driver) fn tell_cards(&mut self) {
        let sensing = &mut self.sensing;
        let has_processes = |job: &&LiveJob| !matches!(job.processes, Processes::None);
        let occupants = self.jobs.values().filter(has_processes);
        let occupants = occupants.map(|job| occupant(&job.row, job.frozen().is_some()));
        let changed = sensing
            .occupancy
            .follow(occupants.collect(), Instant::now());
        let has_news = std::mem::take(&mut sensing.has_news);
        if !has_news && changed.is_empty() && !sensing.disabled.has_changed().unwrap_or(false) {
            return;
        }
        let disabled = sensing.disabled.borrow_and_update().clone();
        sensing.told.leaving.retain(|job| !changed.contains(job));
        // The engine hears facts first, and would not know a run that these events restore.
        if (self.events.iter()).any(|event| matches!(event, Event::Restore(..))) {
            sensing.has_news = true;
        } else {
            self.facts.extend(sensing.ask_to_leave(&disabled));
        }
        self.events.extend(sensing.survey(&disabled));
    }
}

impl Sensing {
    /// Publishes what goes on on each device, and returns what is new to the engine in that.
    pub(super) fn survey(&mut self, disabled: &Disabled) -> Vec<Event> {
        let (cards, uses) = (self.cards.clone(), self.uses());
        let (mut barred, mut left_out) = (BTreeSet::new(), BTreeSet::new());
        let mut outside = BTreeMap::new();
        for gpu in cards.all() {
            let Some(used) = uses.get(&gpu.name) else {
                continue;
            };
            let is_disabled = disabled.of(gpu).is_some();
            let state = used.state(is_disabled);
            if is_disabled || used.fault.is_some() || !used.outside.is_empty() {
                barred.insert(gpu.name.clone());
            }
            if !self.is_healthy(gpu) || matches!(state, CardState::Disabled | CardState::Unhealthy)
            {
                left_out.insert(gpu.name.clone());
            }
            outside.extend(
                self.outside_pod(gpu, state)
                    .map(|pod| (pod.key.clone(), pod)),
            );
        }
        let (told, mut events) = (&mut self.told, Vec::new());
        if told.left_out.as_ref() != Some(&left_out) || told.barred != barred {
            events.extend(cards.nodes(&left_out, &barred).into_iter().map(Event::Node));
        }
        let gone = told
            .outside
            .keys()
            .filter(|key| !outside.contains_key(*key));
        events.extend(gone.cloned().map(Event::OutsideGone));
        let new = outside
            .values()
            .filter(|pod| told.outside.get(&pod.key) != Some(pod));
        events.extend(new.cloned().map(Event::Outside));
        (told.barred, told.left_out, told.outside) = (barred, Some(left_out), outside);
        let monitor = self.monitor.clone();
        let seen = Seen {
            cards,
            monitor,
            uses,
        };
        (self.machine.card_desk.seen).send_replace(Some(Arc::new(seen)));
        events
    }

    fn uses(&self) -> BTreeMap<String, Use> {
        let mut holders = BTreeMap::new();
        for (_, one) in self.occupancy.occupants() {
            holders.extend(one.cards.iter().map(|card| (card, &one.job)));
        }
        let of_device = |gpu: &Gpu| {
            let (holder, usage) = (holders.get(&gpu.name), self.occupancy.usage(&gpu.name));
            let unread = (gpu.vendor.is_some() && usage.is_none()).then_some(UNREAD);
            let used = Use {
                holder: holder.copied().cloned(),
                outside: self.occupancy.outside(&gpu.name, holder.is_some()),
                activity: usage.and_then(|usage| usage.activity),
                memory_used: usage.and_then(|usage| usage.bytes),
                fault: self.fault(gpu).or(unread).map(Into::into),
            };
            (gpu.name.clone(), used)
        };
        self.cards.all().iter().map(of_device).collect()
    }

    fn outside_pod(&self, gpu: &Gpu, state: CardState) -> Option<OutsidePod> {
        let mut requests = Resources::new();
        match state {
            CardState::Outside => requests.insert(self.cards.resource(), 1),
            CardState::Disabled => None,
            _ => return None,
        };
        // A frozen job that needs this very card waits for it. No job on a part is frozen.
        if !gpu.is_part() {
            requests.insert(gpu.resource(), 1);
        }
        (!requests.is_empty()).then(|| OutsidePod {
            key: format!("card {}", gpu.name),
            node: self.cards.node_of(gpu),
            shape: PodShape {
                requests,
                ..PodShape::default()
            },
            project: None,
            gone_by: None,
        })
    }

    /// Passes on, once for each run, that an administrator wants it off its card.
    fn ask_to_leave(&mut self, disabled: &Disabled) -> Vec<Fact> {
        let must_be_left = |gpu: &&Gpu| disabled.of(gpu).is_some_and(|record| record.stop);
        let mut facts = Vec::new();
        for gpu in self.cards.all().iter().filter(must_be_left) {
            let mut occupants = self.occupancy.occupants();
            if let Some((number, holder)) = occupants.find(|(_, one)| one.cards.contains(&gpu.name))
                && let Some(workload) = holder.job.workload.clone()
                && self.told.leaving.insert(number)
            {
                let why = format!("card {} was taken out of service", self.cards.label(gpu));
                facts.push(Fact::MustLeave { workload, why });
            }
        }
        facts
    }
}

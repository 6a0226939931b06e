//! The driver of an observation: it reads the real cluster, and carries plans out in the shadow.

use std::time::Duration;

use cede_engine::{Engine, Event, Fact, listed};
use cede_runtime::{Decided, Driver, DriverError, Handle};
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::time::{Interval, MissedTickBehavior};

use super::activity::Readings;
use super::owners::Controllers;
use super::saves::Saves;
use super::shadow::Shadow;
use super::{Policy, journal, policy, rights};
use crate::translate::Unit;
use crate::watch::Sighting;
use crate::{Connection, Index, Watches};

/// How often what cannot be seen is worked out again.
const REVIEW_EVERY: Duration = Duration::from_secs(2);

/// It sends the cluster nothing but reads. A fault that ends it is an [`super::ObserveError`].
pub struct ShadowDriver {
    watches: Watches,
    index: Index,
    runtime: Handle,
    /// The priority classes of the policy's files.
    classes: Vec<Value>,
    controllers: Controllers,
    shadow: Shadow,
    saves: Saves,
    readings: Readings,
    telemetry: mpsc::Receiver<Vec<Event>>,
    unseen: watch::Sender<Vec<String>>,
    reviews: Interval,
    /// What has followed in the shadow from the last plan, which the engine has yet to hear.
    consequences: Vec<Event>,
    facts: Vec<Fact>,
    /// The engine has been told the whole state.
    begun: bool,
}

impl ShadowDriver {
    pub(super) fn new(
        connection: &Connection,
        policy: Policy,
        index: Index,
        runtime: Handle,
        telemetry: mpsc::Receiver<Vec<Event>>,
        unseen: watch::Sender<Vec<String>>,
    ) -> Self {
        let watches = Watches::of(connection, rights::watcher(&policy), &policy.cluster);
        *index.lock() = policy.cluster;
        let mut reviews = tokio::time::interval(REVIEW_EVERY);
        reviews.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            watches,
            index,
            saves: Saves::new(runtime.clone()),
            runtime,
            classes: policy.classes,
            controllers: Controllers::default(),
            shadow: Shadow::default(),
            readings: Readings::default(),
            telemetry,
            unseen,
            reviews,
            consequences: Vec::new(),
            facts: Vec::new(),
            begun: false,
        }
    }

    fn absorb(&mut self, sightings: Vec<Sighting>) {
        let mut cluster = self.index.lock();
        let ends_a_listing = sightings
            .iter()
            .any(|sighting| matches!(sighting, Sighting::Listed(_)));
        for sighting in &sightings {
            self.controllers.note(sighting);
        }
        self.watches.absorb(&mut cluster, sightings);
        policy::keep_classes(&self.classes, &mut cluster);
        if ends_a_listing {
            self.controllers.tidy(&cluster);
        }
    }

    /// Tells the engine what has changed in the real cluster.
    fn mirror(&mut self) -> Vec<Event> {
        let mut cluster = self.index.lock();
        cluster.set_time(self.runtime.now());
        let changes = cluster.take_changes();
        // A rejection sets its node aside in the shadow too, but lost nodes are not played out.
        let facts = cluster.take_facts().into_iter();
        self.facts.extend(facts.filter(|fact| {
            !matches!(
                fact,
                Fact::Silent { .. } | Fact::LostAfter(_) | Fact::ForceAfter(_)
            )
        }));
        let lacks_owner = |unit: &Unit| {
            self.controllers
                .is_awaited_by(&unit.root.key, &cluster, &self.watches)
        };
        let mut events = self.shadow.mirror(changes, &cluster, lacks_owner);
        self.facts.append(&mut self.shadow.facts);
        if !self.begun {
            events.extend(cluster.configuration.stored_bookings());
        }
        for event in &events {
            if let Event::WorkloadGone(id) | Event::Finished(id, _) = event {
                self.saves.forget(id);
                self.readings.forget(id);
            }
        }
        events
    }

    /// Telemetry's events about the real cards, as they bear on the shadow.
    fn sense(&mut self, real: Vec<Event>) -> Vec<Event> {
        let (cluster, now) = (self.index.lock(), self.runtime.now());
        let mut events = Vec::new();
        for event in real {
            match event {
                Event::Activity(sample) => {
                    events.extend(
                        self.readings
                            .carry_over(sample, &cluster, &self.shadow, now),
                    )
                }
                event => events.push(event),
            }
        }
        events
    }

    /// Publishes what cannot be seen, and logs each sentence that is new.
    fn review(&self) {
        let cluster = self.index.lock();
        let mut sentences = Vec::from_iter(rights::unreadable(&self.watches.forbidden()));
        let projects = cluster.configuration.projects.keys();
        let homeless: Vec<_> = projects
            .filter(|name| cluster.project_label(name).is_none())
            .collect();
        if !homeless.is_empty() && self.watches.reads("", "Namespace") {
            let names = listed(&homeless);
            sentences
                .push(format!("A Project's work is that of the namespace of its name, and there is none for {names}."));
        }
        sentences.extend(cluster.unseen_admission());
        let before = self.unseen.send_replace(sentences.clone());
        for sentence in sentences
            .iter()
            .filter(|sentence| !before.contains(sentence))
        {
            tracing::warn!("not seen: {}", cede_api::text::plain(sentence));
        }
    }
}

impl Driver for ShadowDriver {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        if !self.consequences.is_empty() {
            return Ok(std::mem::take(&mut self.consequences));
        }
        loop {
            let mut events = Vec::new();
            tokio::select! {
                sightings = self.watches.next() => self.absorb(sightings),
                Some(real) = self.telemetry.recv(), if self.begun => events = self.sense(real),
                _ = self.reviews.tick(), if self.begun => self.review(),
            }
            if self.watches.are_synced() {
                rights::check_essentials(&self.watches.forbidden())?;
                events.extend(self.mirror());
                if !std::mem::replace(&mut self.begun, true) {
                    self.review();
                    return Ok(events);
                }
            }
            if !events.is_empty() || !self.facts.is_empty() {
                return Ok(events);
            }
        }
    }

    fn take_facts(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.facts)
    }

    async fn carry_out(&mut self, engine: &Engine, decided: &Decided) -> Result<(), DriverError> {
        journal::log(decided, engine.remarks());
        self.consequences
            .extend(self.shadow.follow(engine, &decided.plan.changed));
        self.facts.append(&mut self.shadow.facts);
        self.saves.follow(engine, &decided.plan.actions);
        self.readings.follow(engine, &decided.plan.changed);
        Ok(())
    }
}

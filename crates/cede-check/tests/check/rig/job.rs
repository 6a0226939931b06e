//! How a workload's pods behave: starting, saving, stopping, finishing, and showing activity.

use std::collections::BTreeMap;

use cede_engine::{
    Activity, Checkpoint, Event, Pod, PodState, Presence, Span, Standing, Time, Workload, gpus_in,
};

const SAMPLE_EVERY: Span = Span::minutes(1);

/// What the engine is not told about a workload.
#[derive(Clone, Debug, Default)]
pub struct Conduct {
    /// How much work the workload has. `None` runs for ever.
    pub runs: Option<Span>,
    pub stops_in: Span,
    pub never_stops: bool,
    /// The workload ignores requests to save.
    pub deaf: bool,
    /// The node on which the pods never bind.
    pub fails_on: Option<String>,
    /// What the exporter says of the cards, and how many on each node it says nothing of.
    pub busy: Option<u8>,
    pub silent_cards: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub spec: Workload,
    pub conduct: Conduct,
    pub presence: Presence,
    /// A plan has seen the workload, so its standing says what its pods should do.
    pub planned: bool,
    /// Work that a checkpoint has made safe, and since when it has worked beyond that.
    done: Span,
    working_since: Option<Time>,
    leaving_since: Option<Time>,
    pods_before_stop: Vec<Pod>,
    /// The request to save that the workload has heard, and when it will have answered it.
    asked: Option<Time>,
    saved_by: Option<Time>,
    sampled: Option<Time>,
}

pub enum Report {
    Event(Box<Event>),
    Saved(Checkpoint),
    Finished,
}

impl Job {
    pub fn new(spec: Workload, conduct: Conduct, pods: Vec<Pod>) -> Self {
        Self {
            spec,
            conduct,
            presence: Presence {
                active: !pods.is_empty(),
                pods,
            },
            ..Self::default()
        }
    }

    /// Those of its pods, or of its run's slots if that is more: a run that grows and is stopped
    /// at once holds room which it never gets pods for.
    pub fn gpus(&self, standing: Option<&Standing>) -> u64 {
        let of_pods = self.presence.pods.iter().map(|pod| self.gpus_of(pod.set));
        let run = standing.and_then(|standing| standing.run.as_ref());
        let slots = run.iter().flat_map(|run| &run.slots);
        let of_slots = slots.map(|slot| self.gpus_of(slot.set) * u64::from(slot.pods));
        u64::max(of_pods.sum(), of_slots.sum())
    }

    fn gpus_of(&self, set: usize) -> u64 {
        gpus_in(&self.spec.pod_sets[set].shape.requests)
    }

    pub fn finishes(&self) -> Option<Time> {
        Some(self.working_since? + (self.conduct.runs? - self.done))
    }

    fn gone(&self) -> Option<Time> {
        if self.conduct.never_stops {
            return None;
        }
        Some(self.leaving_since? + self.conduct.stops_in)
    }

    pub fn next_act(&self, now: Time) -> Option<Time> {
        let mut sample = None;
        if self.conduct.busy.is_some() && self.working_since.is_some() {
            sample = Some(now + Span(SAMPLE_EVERY.0 - now.0 % SAMPLE_EVERY.0));
        }
        [self.finishes(), self.gone(), self.saved_by, sample]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn act(&mut self, now: Time, standing: &Standing) -> Vec<Report> {
        if self.finishes().is_some_and(|at| at <= now) {
            return vec![Report::Finished];
        }
        let before = self.presence.clone();
        if standing.slots().is_empty() {
            self.leave(now);
        } else {
            self.fill(now, standing);
        }
        let mut events = Vec::new();
        if self.presence != before {
            events.push(Event::Presence(self.spec.id.clone(), self.presence.clone()));
        }
        events.extend(self.samples(now));
        let reports = events.into_iter().map(Box::new).map(Report::Event);
        reports
            .chain(self.save(now, standing).map(Report::Saved))
            .collect()
    }

    fn leave(&mut self, now: Time) {
        if !self.presence.active {
            return;
        }
        (self.working_since, self.saved_by) = (None, None);
        if self.leaving_since.is_none() {
            self.leaving_since = Some(now);
            self.pods_before_stop.clone_from(&self.presence.pods);
        }
        self.presence
            .pods
            .iter_mut()
            .for_each(|pod| pod.state = PodState::Leaving);
        if self.gone().is_some_and(|at| at <= now) {
            (self.presence, self.leaving_since) = Default::default();
        }
    }

    fn fill(&mut self, now: Time, standing: &Standing) {
        // Its stop was taken back.
        if self.leaving_since.take().is_some() {
            self.presence.pods.clone_from(&self.pods_before_stop);
        }
        let mut wanted: BTreeMap<_, usize> = BTreeMap::new();
        for slot in standing.slots() {
            *wanted.entry((slot.set, &slot.node)).or_default() += slot.pods as usize;
        }
        for ((set, node), pods) in wanted {
            let there = self
                .presence
                .pods
                .iter()
                .filter(|pod| pod.set == set && pod.node == *node)
                .count();
            let state = if self.conduct.fails_on.as_ref() == Some(node) {
                PodState::Pinned
            } else {
                PodState::Running
            };
            self.presence.pods.extend((there..pods).map(|_| Pod {
                set,
                node: node.clone(),
                state,
                since: now,
            }));
        }
        self.presence.active = true;
        if self
            .presence
            .pods
            .iter()
            .all(|pod| pod.state == PodState::Running)
        {
            self.working_since.get_or_insert(now);
        }
    }

    fn save(&mut self, now: Time, standing: &Standing) -> Option<Checkpoint> {
        let asked = standing
            .run
            .as_ref()
            .and_then(|run| Some(run.save.as_ref()?.asked));
        if asked != self.asked {
            (self.asked, self.saved_by) = (asked, None);
            if let (Some(asked), Some(takes)) = (asked, self.spec.declared.checkpoint_time)
                && self.working_since.is_some()
                && !self.conduct.deaf
            {
                self.saved_by = Some(asked + takes);
            }
        }
        self.saved_by.take_if(|at| *at <= now)?;
        self.done = self.done + (now - self.working_since.replace(now)?);
        Some(Checkpoint {
            at: now,
            step: self.done.0.unsigned_abs(),
            contents: Vec::new(),
            finished: true,
        })
    }

    fn samples(&mut self, now: Time) -> Vec<Event> {
        let due = now.0 % SAMPLE_EVERY.0 == 0
            && self.working_since.is_some()
            && self.sampled.replace(now) != Some(now);
        let (true, Some(busiest)) = (due, self.conduct.busy) else {
            return Vec::new();
        };
        self.activity(busiest, now + SAMPLE_EVERY + Span::secs(30))
            .into_iter()
            .map(Event::Activity)
            .collect()
    }

    /// One sample for each of the workload's nodes.
    pub fn activity(&self, busiest: u8, fresh_until: Time) -> Vec<Activity> {
        let mut held: BTreeMap<&String, u32> = BTreeMap::new();
        for pod in &self.presence.pods {
            *held.entry(&pod.node).or_default() += self.gpus_of(pod.set) as u32;
        }
        let sample = |(node, cards): (&String, u32)| Activity {
            workload: self.spec.id.clone(),
            node: node.clone(),
            cards: cards.saturating_sub(self.conduct.silent_cards),
            busiest,
            fresh_until,
        };
        held.into_iter().map(sample).collect()
    }
}

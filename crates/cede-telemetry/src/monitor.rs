//! From readings to the engine's events, and the latest of them for display.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cede_engine::{Activity, BadCard, Event, Span, Time, Vendor, WorkloadId};
use serde::Serialize;

use crate::{Card, CardId, Readings};

/// A card, a source or a workload that goes unseen for this long is forgotten. Until then a bad
/// card stays bad.
const REMEMBERED: Span = Span::hours(1);
const TIDY_EVERY: Span = Span::minutes(1);
const MOST_CARDS_ON_A_NODE: usize = 1024;

/// Where each card is and who holds it, which only the driver knows.
pub trait Tenancy {
    /// The node that the card is in, by the engine's name for it. A card with none is left out.
    fn node(&self, card: &Card) -> Option<String>;

    /// The workloads that hold the card now. Of [`Card::pods`], count only a pod that runs on
    /// `node`, requests a GPU, and has the uid if one is given.
    fn holders(&self, node: &str, card: &Card) -> Vec<Holder>;

    /// Whether what was read is more than its holders have to themselves, as a whole card is for
    /// the holder of a slice. Its faults are still theirs, but its activity is not.
    fn is_shared(&self, _node: &str, _card: &Card) -> bool {
        false
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub workload: WorkloadId,
    /// When its pod or process started. It tells this run from an earlier one of the same name.
    pub since: Time,
}

#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize, schemars::JsonSchema)]
pub struct CardView {
    pub node: String,
    /// As in [`BadCard::id`].
    pub id: String,
    #[schemars(with = "String")]
    pub vendor: Vendor,
    pub model: Option<String>,
    pub holders: Vec<WorkloadId>,
    /// Percent. `None` while it is unknown.
    pub activity: Option<u8>,
    pub watts: Option<f64>,
    pub celsius: Option<f64>,
    pub memory_used: Option<u64>,
    pub memory_total: Option<u64>,
    /// Why it is degraded or failed.
    pub fault: Option<String>,
    pub failed: bool,
    pub read_at: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct SourceView {
    pub source: String,
    pub looked_at: Time,
    pub cards: usize,
    /// Why the last look gave nothing.
    pub problem: Option<String>,
}

/// The latest readings. Cheap to clone, and clones share them.
#[derive(Clone, Default)]
pub struct Monitor(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    nodes: BTreeMap<String, BTreeMap<CardId, Seen>>,
    /// Each source, with the nodes in its last readings.
    sources: BTreeMap<String, (SourceView, BTreeSet<String>)>,
    tidied: Time,
}

struct Seen {
    card: Card,
    source: String,
    at: Time,
    fresh_until: Time,
    /// Each holder, with whether the reading is of that holder's work.
    holders: Vec<(Holder, bool)>,
}

impl Seen {
    fn view(&self, node: &str, now: Time) -> CardView {
        CardView {
            node: node.into(),
            id: self.card.id.to_string(),
            vendor: self.card.id.vendor,
            model: self.card.model.clone(),
            holders: self
                .holders
                .iter()
                .map(|(holder, _)| holder.workload.clone())
                .collect(),
            activity: self.activity(now),
            watts: self.card.watts,
            celsius: self.card.celsius,
            memory_used: self.card.memory_used,
            memory_total: self.card.memory_total,
            fault: self.card.fault.as_ref().map(|fault| fault.why.clone()),
            failed: self.card.fault.as_ref().is_some_and(|fault| fault.failed),
            read_at: self.at,
        }
    }

    fn activity(&self, now: Time) -> Option<u8> {
        if now >= self.fresh_until {
            return None;
        }
        self.card.believed_activity()
    }
}

impl Monitor {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the health of each node that the source tells of or last told of, and the activity
    /// of the work there.
    pub fn absorb(&self, now: Time, readings: Readings, tenancy: &impl Tenancy) -> Vec<Event> {
        let Readings {
            source,
            at,
            fresh_for,
            cards,
        } = readings;
        let mut problem = cards.as_ref().err().cloned();
        let mut by_node = BTreeMap::<String, Vec<Seen>>::new();
        for card in cards.unwrap_or_default() {
            let Some(node) = tenancy.node(&card) else {
                continue;
            };
            let at = card.measured.map_or(at, |measured| measured.min(at));
            let is_own = !tenancy.is_shared(&node, &card);
            let holders = tenancy
                .holders(&node, &card)
                .into_iter()
                .map(|holder| (holder, is_own))
                .collect();
            let seen = Seen {
                card,
                source: source.clone(),
                at,
                fresh_until: at + fresh_for,
                holders,
            };
            by_node.entry(node).or_default().push(seen);
        }
        if by_node.is_empty() {
            problem.get_or_insert_with(|| "none of its cards is on a known node".into());
        }
        let view = SourceView {
            source,
            looked_at: at,
            cards: by_node.values().map(Vec::len).sum(),
            problem,
        };

        let mut state = self.state();
        let mut events = state.tidy(now);
        let source = view.source.clone();
        for node in state.replace_source(view, by_node.keys().cloned().collect()) {
            by_node.entry(node).or_default();
        }
        for (node, cards) in by_node {
            events.extend(state.update(now, &node, &source, cards));
        }
        events
    }

    /// By node, and then by index.
    pub fn cards(&self, now: Time) -> Vec<CardView> {
        let state = self.state();
        let nodes = state.nodes.iter();
        nodes
            .flat_map(|(node, cards)| cards.values().map(|seen| seen.view(node, now)))
            .collect()
    }

    /// Those of [`Self::cards`] that one node has.
    pub fn cards_on(&self, node: &str, now: Time) -> Vec<CardView> {
        let state = self.state();
        let cards = state.nodes.get(node).into_iter().flat_map(BTreeMap::values);
        cards.map(|seen| seen.view(node, now)).collect()
    }

    pub fn sources(&self) -> Vec<SourceView> {
        self.state()
            .sources
            .values()
            .map(|(view, _)| view.clone())
            .collect()
    }
}

impl State {
    /// Returns the nodes that the source told of before.
    fn replace_source(&mut self, view: SourceView, nodes: BTreeSet<String>) -> BTreeSet<String> {
        let before = self.sources.remove(&view.source);
        match (
            before
                .as_ref()
                .and_then(|(before, _)| before.problem.as_ref()),
            &view.problem,
        ) {
            (old, Some(new)) if old != Some(new) => {
                tracing::warn!("no GPU readings from {}: {new}", view.source)
            }
            (Some(_), None) => tracing::info!("GPU readings from {} are back", view.source),
            _ => {}
        }
        self.sources.insert(view.source.clone(), (view, nodes));
        before.map(|(_, nodes)| nodes).unwrap_or_default()
    }

    fn update(&mut self, now: Time, node: &str, source: &str, read: Vec<Seen>) -> Vec<Event> {
        let cards = self.nodes.entry(node.to_owned()).or_default();
        // A holder that this source no longer reports has unknown activity at once.
        let earlier: Vec<Holder> = (cards.values_mut().filter(|seen| seen.source == source))
            .flat_map(|seen| {
                seen.fresh_until = seen.at;
                std::mem::take(&mut seen.holders)
                    .into_iter()
                    .map(|(holder, _)| holder)
            })
            .collect();
        if !read.is_empty() {
            // A card that has failed may drop out of the readings, and must stay bad.
            cards.retain(|_, seen| seen.source != source || seen.card.fault.is_some());
        }
        for mut seen in read {
            if cards.len() >= MOST_CARDS_ON_A_NODE && !cards.contains_key(&seen.card.id) {
                continue;
            }
            for (holder, own) in &mut seen.holders {
                let mut same_workload = earlier
                    .iter()
                    .filter(|old| old.workload == holder.workload)
                    .peekable();
                let replaced = same_workload.peek().is_some()
                    && same_workload.all(|old| old.since != holder.since);
                *own &= holder.since <= seen.at && !replaced;
            }
            cards.insert(seen.card.id.clone(), seen);
        }

        let mut events = vec![health(node, cards)];
        events.extend(
            activities(now, node, cards, earlier)
                .into_iter()
                .map(Event::Activity),
        );
        events
    }

    fn tidy(&mut self, now: Time) -> Vec<Event> {
        let mut events = Vec::new();
        if now < self.tidied + TIDY_EVERY {
            return events;
        }
        self.tidied = now;
        let oldest = now - REMEMBERED;
        self.sources.retain(|_, (view, _)| view.looked_at >= oldest);
        self.nodes.retain(|node, cards| {
            let forgotten = cards.extract_if(.., |_, seen| seen.at < oldest).count();
            if forgotten > 0 {
                events.push(health(node, cards));
            }
            !cards.is_empty()
        });
        events
    }
}

/// A bad card that several workloads share is listed once for each.
fn health(node: &str, cards: &BTreeMap<CardId, Seen>) -> Event {
    let mut bad = Vec::new();
    for (id, seen) in cards {
        let Some(fault) = &seen.card.fault else {
            continue;
        };
        let mut holders: Vec<_> = seen
            .holders
            .iter()
            .map(|(holder, _)| Some(holder.workload.clone()))
            .collect();
        if holders.is_empty() {
            holders.push(None);
        }
        for holder in holders {
            bad.push(BadCard {
                id: id.to_string(),
                failed: fault.failed,
                why: fault.why.clone(),
                holder,
            });
        }
    }
    Event::Health {
        node: node.to_owned(),
        bad,
    }
}

/// One sample for each workload that holds any of the cards, or did so `earlier`.
fn activities(
    now: Time,
    node: &str,
    cards: &BTreeMap<CardId, Seen>,
    earlier: Vec<Holder>,
) -> Vec<Activity> {
    let mut samples: BTreeMap<WorkloadId, Vec<(Option<u8>, Time)>> = earlier
        .into_iter()
        .map(|holder| (holder.workload, Vec::new()))
        .collect();
    for seen in cards.values() {
        for (holder, own) in &seen.holders {
            let percent = if *own { seen.activity(now) } else { None };
            samples
                .entry(holder.workload.clone())
                .or_default()
                .push((percent, seen.fresh_until));
        }
    }
    let activity = |(workload, samples): (WorkloadId, Vec<(Option<u8>, Time)>)| {
        // A label left over from an earlier pod must not make up the count for a card that is
        // unknown.
        let complete = samples.iter().all(|(percent, _)| percent.is_some());
        Activity {
            workload,
            node: node.to_owned(),
            cards: if complete {
                u32::try_from(samples.len()).unwrap_or(u32::MAX)
            } else {
                0
            },
            busiest: samples
                .iter()
                .filter_map(|(percent, _)| *percent)
                .max()
                .unwrap_or(0),
            fresh_until: samples
                .iter()
                .map(|(_, until)| *until)
                .min()
                .unwrap_or(now)
                .max(now),
        }
    };
    samples.into_iter().map(activity).collect()
}

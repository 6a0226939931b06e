//! Describes jobs to the engine: their requests, their processes, and how they keep their work.
//!
//! The engine takes a frozen job for any other waiter. It learns what is special about one from
//! requests: for its node, for its very cards where no others will do, and for no memory, since an
//! outside pod stands for all that frozen jobs keep.

use std::collections::BTreeSet;

use cede_engine::{
    Deferral, Event, Fact, MEMORY, NodeRule, OnStop, OutsidePod, Pod, PodShape, PodState, Presence,
    Requirement, Span, Test, WorkloadId,
};
use cede_runtime::grace_to_save;

use super::{LiveJob, LocalDriver, Processes};
use crate::cards::{NODE_LABEL, OPEN_CARD};
use crate::machine::now;
use crate::supervisor::Birth;
use crate::{FreezeNote, FrozenJob, Submission};

/// What the engine has heard of a job, of all that can change.
#[derive(Clone, Default, PartialEq)]
pub struct Told {
    /// These two are the submission's, and are kept here so that it is read only once.
    saves_on_sigterm: Option<Span>,
    is_freezable: bool,
    grace: Span,
    keeps: Option<OnStop>,
    /// Those that it waits for, or else those of its own that a frozen job waits for.
    cards: Vec<String>,
    /// What it requests of [`OPEN_CARD`].
    open_cards: u64,
    is_frozen: bool,
    is_thawed: bool,
    /// A user has suspended it or paused its `cede run`; or it is frozen and cancelled, and must
    /// not be given room while its processes end.
    is_suspended: bool,
    suspension: Option<cede_engine::Suspension>,
    deferral: Option<Deferral>,
}

impl Told {
    pub fn new(submission: &Submission) -> Self {
        Self {
            saves_on_sigterm: submission.saves_on_sigterm(),
            is_freezable: submission.is_freezable(),
            grace: submission.grace,
            ..Self::default()
        }
    }
}

impl LocalDriver {
    /// A job's grace, raised to fit its save on SIGTERM.
    pub(super) fn grace(&self, declared: Span, saves_on_sigterm: Option<Span>) -> Span {
        let to_save = saves_on_sigterm.map(|takes| grace_to_save(takes, &self.settings));
        to_save.map_or(declared, |to_save| to_save.max(declared))
    }

    /// Tells of jobs that the engine has not heard of.
    pub(super) fn introduce(&mut self, ids: &[WorkloadId]) {
        let mut deferrals = self.deferrals(now());
        for id in ids {
            if let Some(job) = self.jobs.get_mut(id) {
                job.told.is_suspended = job.row.suspended;
                job.told.suspension.clone_from(&job.row.suspension);
                job.told.deferral = deferrals.remove(&job.row.number);
            }
            self.tell_of(id);
        }
    }

    pub(super) fn tell_of(&mut self, id: &WorkloadId) {
        let Some(job @ LiveJob { row, told, .. }) = self.jobs.get(id) else {
            return;
        };
        let mut workload = (row.job).workload(row.number, row.submitted, &self.cards.resource());
        workload.grace = told.grace;
        workload.suspended_by_owner = told.is_suspended || told.deferral.is_some();
        let unfit = match row.job.submission.gpus {
            0 | 1 => BTreeSet::new(),
            _ => self.cards.unfit_for_several(&workload.declared.gpu_models),
        };
        for shape in workload.pod_sets.iter_mut().map(|set| &mut set.shape) {
            shape.node_rules.extend(off_slices(&unfit));
            let cards = told.cards.iter().filter_map(|card| self.cards.named(card));
            shape.requests.extend(cards.map(|gpu| (gpu.resource(), 1)));
            if told.open_cards > 0 {
                shape.requests.insert(OPEN_CARD.into(), told.open_cards);
            }
            if let Some(freeze) = job.frozen() {
                shape.requests.remove(MEMORY);
                let gpu = freeze.cards.first().and_then(|card| self.cards.named(card));
                shape
                    .node_rules
                    .extend(gpu.map(|gpu| only_on(self.cards.node_of(gpu))));
            }
        }
        self.events.push(Event::Workload(workload));
        let (workload, keeps) = (id.clone(), told.keeps);
        self.facts.push(Fact::OnStop { workload, keeps });
        let (workload, is_thawed) = (id.clone(), told.is_thawed);
        self.facts.push(Fact::Thawed {
            workload,
            is_thawed,
        });
        let (workload, by) = (id.clone(), told.deferral.clone());
        self.facts.push(Fact::Deferred { workload, by });
        if told.is_suspended || told.suspension.is_some() {
            let (workload, by) = (id.clone(), told.suspension.clone());
            self.facts.push(Fact::Suspended { workload, by });
        }
        if row.job.terms.is_foreground {
            let (workload, is_lost) = (id.clone(), true);
            self.facts.push(Fact::LostWhenStopped { workload, is_lost });
        }
    }

    pub(super) fn tell_presence(&mut self, id: &WorkloadId) {
        let job = self.jobs.get(id).filter(|job| job.holds_cards());
        let run = job.and_then(|job| job.row.standing.run.as_ref());
        let pods = run.into_iter().flat_map(|run| {
            run.slots.iter().map(|slot| Pod {
                set: 0,
                node: slot.node.clone(),
                state: PodState::Running,
                since: run.started.unwrap_or_else(now),
            })
        });
        let presence = Presence {
            pods: pods.collect(),
            active: false,
        };
        self.events.push(Event::Presence(id.clone(), presence));
    }

    /// Tells of all that has changed with the time, the settings, the readings and the other jobs.
    pub(super) fn tell_changes(&mut self) {
        self.tell_cards();
        let frozen = Vec::from_iter(self.jobs.iter().filter_map(|(id, job)| {
            job.frozen().map(|freeze| FrozenJob {
                workload: id.clone(),
                since: freeze.at,
                memory_bytes: job.kept_bytes(),
                needs_cards: self.needed_cards(freeze).to_vec(),
            })
        }));
        let needed = BTreeSet::from_iter(frozen.iter().flat_map(|job| &job.needs_cards));
        let mut deferrals = self.deferrals(now());
        let is_any_barred = self.jobs.values().any(|job| self.barred_cards(job) > 0);
        let changed = Vec::from_iter(self.jobs.iter().filter_map(|(id, job)| {
            let told = Told {
                deferral: deferrals.remove(&job.row.number),
                open_cards: if is_any_barred {
                    self.open_cards(job)
                } else {
                    0
                },
                ..self.to_tell(job, &needed)
            };
            (told != job.told).then(|| (id.clone(), told))
        }));
        for (id, told) in changed {
            if let Some(job) = self.jobs.get_mut(&id) {
                job.told = told;
            }
            self.tell_of(&id);
        }
        self.machine.freeze_notes.send_replace(self.freeze_notes());
        self.machine.frozen.send_replace(frozen);
        self.tell_kept_memory();
    }

    /// How many of the cards that a job's processes hold would not be handed out again.
    fn barred_cards(&self, job: &LiveJob) -> u64 {
        let held = job.row.cards.iter().filter(|_| job.holds_cards());
        let gpus = held.filter_map(|card| self.cards.named(card));
        gpus.filter(|gpu| !self.sensing.may_hand_out(gpu)).count() as u64
    }

    fn open_cards(&self, job: &LiveJob) -> u64 {
        u64::from(job.row.job.submission.gpus).saturating_sub(self.barred_cards(job))
    }

    fn freeze_notes(&self) -> Vec<FreezeNote> {
        let notes = self.jobs.iter().filter_map(|(id, job)| {
            let lost = job.row.course.lost_freeze.clone();
            let held_up = self.held_up.get(id).cloned();
            (lost.is_some() || held_up.is_some()).then(|| FreezeNote {
                workload: id.clone(),
                held_up,
                lost,
            })
        });
        notes.collect()
    }

    fn to_tell(&self, job: &LiveJob, needed: &BTreeSet<&String>) -> Told {
        let saves = job.told.saves_on_sigterm;
        let freezes = match &job.processes {
            Processes::Freezing(freeze) | Processes::Frozen(freeze) => Some(freeze.copy_time()),
            // The engine asks a job to save unless it hears that the job will be frozen.
            Processes::Running if job.told.is_freezable && !job.is_stopping() => {
                self.foresee_freeze(job).map(|freeze| freeze.copy_time())
            }
            Processes::Running | Processes::None => None,
        };
        let own = job.row.cards.iter().filter(|card| needed.contains(card));
        let is_held_back = job.waiting_client().is_some_and(Birth::is_paused)
            || job.frozen().is_some() && job.row.cancelled;
        Told {
            grace: self.grace(job.row.job.submission.grace, saves),
            keeps: freezes.map(OnStop::Freezes).or(saves.map(OnStop::Saves)),
            cards: match job.frozen() {
                Some(freeze) => self.needed_cards(freeze).to_vec(),
                None => own.cloned().collect(),
            },
            is_frozen: job.frozen().is_some(),
            is_thawed: job.is_thawed,
            is_suspended: job.row.suspended || is_held_back,
            // Whoever suspended it earlier is not behind what holds it back now.
            suspension: (job.row.suspension.clone()).filter(|_| job.row.suspended || !is_held_back),
            deferral: None,
            ..job.told
        }
    }

    fn tell_kept_memory(&mut self) {
        let kept = self.jobs.values().map(LiveJob::kept_bytes);
        let kept = kept.fold(0, u64::saturating_add);
        if std::mem::replace(&mut self.told_kept_bytes, kept) != kept {
            let events = self.kept_memory(kept);
            self.events.extend(events);
        }
    }

    /// The events which say that frozen jobs keep this many bytes.
    pub(super) fn kept_memory(&self, kept: u64) -> Vec<Event> {
        // Every node stands for the same host memory.
        let on_node = |node| {
            let key = format!("frozen jobs on {node}");
            let shape = PodShape {
                requests: [(MEMORY.into(), kept)].into(),
                ..PodShape::default()
            };
            match kept {
                0 => Event::OutsideGone(key),
                _ => Event::Outside(OutsidePod {
                    key,
                    node,
                    shape,
                    project: None,
                    gone_by: None,
                }),
            }
        };
        self.cards.node_names().into_iter().map(on_node).collect()
    }
}

fn only_on(node: String) -> NodeRule {
    let (key, test) = (NODE_LABEL.into(), Test::In(vec![node]));
    NodeRule {
        source: "the cards that it was frozen on".into(),
        terms: vec![vec![Requirement { key, test }]],
    }
}

fn off_slices(nodes: &BTreeSet<String>) -> Option<NodeRule> {
    (!nodes.is_empty()).then(|| NodeRule {
        source: "a job of several GPUs takes MIG slices only if --gpu-models names their profile"
            .into(),
        terms: vec![vec![Requirement {
            key: NODE_LABEL.into(),
            test: Test::NotIn(nodes.iter().cloned().collect()),
        }]],
    })
}

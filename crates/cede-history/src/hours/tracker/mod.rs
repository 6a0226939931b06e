//! Follows an engine, and says what each of its plans changes in usage.
//!
//! Runs begin and end at the times that the engine's monthly meters take, so that the two agree.

mod news;
mod run;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;

use cede_engine::{
    AccountId, AccountKind, Engine, Entry, Event, Fact, Gpus, Holding, Notice, Plan, Span, Step,
    Time, WorkloadId,
};

use self::news::{News, Nodes};
use self::run::Run;
use super::levels::units;
use super::pass::{Census, Change, Measure, Party, Reading};
use super::{UsagePass, VictimGpus};
use crate::Memo;
use crate::store::text;

/// After a crash, an idle spell ends at the last pass that was stored. While there are spells, one
/// is stored at least this often.
const HEARTBEAT: Span = Span::minutes(1);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    /// The next pass states everything.
    #[default]
    Counting,
    Following,
    /// A pass was lost, so later ones would make no sense.
    Behind,
}

#[derive(Debug, Default)]
struct Project {
    /// From the top down.
    tenants: Vec<String>,
    /// Those that hold GPUs.
    runs: BTreeSet<WorkloadId>,
    /// When its meter last changed. The meter takes no word of an earlier time.
    metered: Time,
}

/// Follows one engine from its first event. Show it each fact and event before the engine, and each
/// plan after, and store its memos in their order.
#[derive(Debug, Default)]
pub struct UsageTracker {
    state: State,
    /// The times of its first and its latest pass, and the number of that.
    passes: Option<(Time, Time, i64)>,
    projects: BTreeMap<String, Project>,
    runs: BTreeMap<WorkloadId, Run>,
    /// By source.
    reservations: BTreeMap<String, Change>,
    nodes: Nodes,
    /// Like the next three, since the last plan.
    news: News,
    /// The workloads whose runs are from before a restart.
    restored: BTreeSet<WorkloadId>,
    /// The runs that have ended, each with the time that its driver gives.
    ended: Vec<(WorkloadId, Run, Time)>,
    changes: Vec<Change>,
}

fn tenants_of(project: &str, engine: &Engine) -> Vec<String> {
    let mut tenants = engine.tenants_above(&AccountId::project(project));
    tenants.reverse();
    tenants
}

/// A project's holdings, run by run.
fn by_run(holdings: &[Holding]) -> BTreeMap<&WorkloadId, &[Holding]> {
    let runs = holdings.chunk_by(|one, other| one.workload == other.workload);
    runs.map(|its| (&its[0].workload, its)).collect()
}

impl UsageTracker {
    pub fn before_fact(&mut self, fact: &Fact) {
        match fact {
            Fact::Sharing { project, .. } => self.news.add(project),
            Fact::Tenant(_) | Fact::TenantGone(_) => self.news.of_tenants = true,
            Fact::CardParts { node, parts } => {
                self.nodes.hear_of_parts(node, parts, &mut self.news)
            }
            Fact::RestoreMeter(account, meter) if account.kind == AccountKind::Project => {
                self.project(&account.name).metered = meter.as_of;
            }
            _ => {}
        }
    }

    pub fn before_event(&mut self, event: &Event, engine: &Engine, now: Time) {
        match event {
            Event::Project(project) => self.news.add(&project.name),
            Event::ProjectGone(project) => self.news.add(project),
            Event::RestoreMeter(project, meter) => self.project(project).metered = meter.as_of,
            Event::Node(node) => self.nodes.hear_of(node, &mut self.news),
            Event::NodeGone(node) => self.nodes.forget(node),
            Event::Workload(workload) if self.runs.contains_key(&workload.id) => {
                self.news.add(&workload.project);
            }
            Event::Restore(id, standing) if standing.run.is_some() => {
                if let Some(workload) = engine.workload(id) {
                    self.news.add(&workload.project);
                    self.restored.insert(id.clone());
                }
            }
            Event::Finished(id, at) => self.hear_of_end(id, now.min(*at), engine, now),
            Event::WorkloadGone(id) => self.hear_of_end(id, now, engine, now),
            _ => {}
        }
    }

    /// Say so if any memo of [`Self::after_plan`] will never be stored.
    pub const fn note_loss(&mut self) {
        self.state = State::Behind;
    }

    /// Whether it records no usage, from [`Self::note_loss`] until [`Self::catch_up`].
    pub const fn is_behind(&self) -> bool {
        matches!(self.state, State::Behind)
    }

    /// If it is behind, its next pass states all that there is, and mends the gap.
    pub const fn catch_up(&mut self) {
        if self.is_behind() {
            self.state = State::Counting;
        }
    }

    pub fn after_plan(&mut self, plan: &Plan, engine: &Engine, now: Time) -> Vec<Memo> {
        for project in self.projects_to_look_at(plan, engine) {
            self.look_at(&project, engine, now);
        }
        let ended = self.end_runs(now);
        let mut memos = self.end_idle_spells(plan, &ended, now);
        let is_any_idle = self.begin_idle_spells(engine, now);
        self.look_at_reservations(engine, now);
        let stops = plan.timeline.iter();
        memos.extend(stops.filter_map(|entry| self.victim_gpus(entry, &ended)));
        memos.extend(self.pass(is_any_idle, engine, now).map(Memo::Pass));

        self.restored.clear();
        for (account, meter) in engine.changed_meters() {
            if account.kind == AccountKind::Project {
                self.project(&account.name).metered = meter.as_of;
            }
        }
        memos
    }

    fn project(&mut self, name: &str) -> &mut Project {
        self.projects.entry(name.into()).or_default()
    }

    fn hear_of_end(&mut self, id: &WorkloadId, at: Time, engine: &Engine, now: Time) {
        let Some(project) = engine.workload(id).map(|workload| &workload.project) else {
            return;
        };
        let was_restored = self.restored.remove(id);
        let restored = || {
            let holdings = engine.holdings(project, now);
            let tenants = tenants_of(project, engine);
            let mut run = Run::new(by_run(&holdings).get(id)?, project, &tenants, now);
            run.began = run.admitted;
            Some(run)
        };
        if let Some(run) = (self.runs.remove(id)).or_else(|| was_restored.then(restored)?) {
            self.project(project).runs.remove(id);
            self.news.add(project);
            self.ended.push((id.clone(), run, at));
        }
    }

    fn projects_to_look_at(&mut self, plan: &Plan, engine: &Engine) -> BTreeSet<String> {
        let mut news = take(&mut self.news);
        for (account, _) in engine.changed_meters() {
            if account.kind == AccountKind::Project {
                news.add(&account.name);
            }
        }
        // One run can take another's place in a plan, or move, and leave the meter as it was.
        for id in &plan.changed {
            let run = engine
                .standing(id)
                .and_then(|standing| standing.run.as_ref());
            let recorded = self.runs.get(id).map(|run| run.admitted);
            if run.map(|run| run.admitted) != recorded
                && let Some(workload) = engine.workload(id)
            {
                news.add(&workload.project);
            }
        }
        if news.of_all || news.of_tenants || news.of_new_nodes {
            for (name, project) in &self.projects {
                let is_unknown = |id| self.runs.get(id).is_some_and(Run::has_unknown_model);
                if news.of_all
                    || news.of_tenants && project.tenants != tenants_of(name, engine)
                    || news.of_new_nodes && project.runs.iter().any(is_unknown)
                {
                    news.add(name);
                }
            }
        }
        news.projects
    }

    /// One run's start or end can change which of the others borrow, so all are compared.
    fn look_at(&mut self, name: &str, engine: &Engine, now: Time) {
        let holdings = engine.holdings(name, now);
        let by_run = by_run(&holdings);
        let project = self.projects.entry(name.into()).or_default();
        project.tenants = tenants_of(name, engine);
        project.runs.retain(|id| {
            let admitted = by_run.get(id).map(|its| its[0].admitted);
            if self.runs.get(id).map(|run| run.admitted) != admitted
                && let Some(run) = self.runs.remove(id)
            {
                self.ended.push((id.clone(), run, now));
            }
            admitted.is_some()
        });
        for (id, its) in by_run {
            if (self.runs.get(id)).is_some_and(|run| run.is_as(its, &project.tenants)) {
                continue;
            }
            let mut latest = Run::new(its, name, &project.tenants, now);
            project.runs.insert(id.clone());
            if let Some(run) = self.runs.get_mut(id) {
                if run.update(latest, now) {
                    self.changes.extend(run.changes(None));
                }
                continue;
            }
            // In a first pass the history knows better how far back it has gaps.
            let is_unmetered = self.passes.is_none() || latest.admitted > project.metered;
            if self.restored.contains(id) && is_unmetered {
                latest.began = latest.admitted.min(now);
            }
            self.changes.extend(latest.changes(None));
            self.runs.insert(id.clone(), latest);
        }
    }

    fn end_runs(&mut self, now: Time) -> BTreeMap<WorkloadId, Run> {
        // Ends go first, since pods that are adopted again make a run of the same name.
        let (mut runs, others) = (BTreeMap::new(), take(&mut self.changes));
        for (id, mut run, mut at) in take(&mut self.ended) {
            let metered = self.project(&run.party.project).metered;
            if self.passes.is_some() {
                at = if at > metered { at } else { now };
                run.began = if run.began > metered { run.began } else { now };
            }
            self.changes.extend(run.changes(Some(at)));
            runs.insert(id, run);
        }
        self.changes.extend(others);
        runs
    }

    fn end_idle_spells(
        &mut self,
        plan: &Plan,
        ended: &BTreeMap<WorkloadId, Run>,
        now: Time,
    ) -> Vec<Memo> {
        let mut memos = Vec::new();
        for notice in &plan.notices {
            let Notice::IdleEnded(spell) = notice else {
                continue;
            };
            let id = &spell.workload;
            let run = ended.get(id).or_else(|| self.runs.get(id));
            let gpus = run.map_or(Gpus::whole(spell.gpus), Run::gpus);
            memos.push(Memo::Idle(spell.clone(), gpus));
            if let Some(run) = self.runs.get_mut(id) {
                self.changes.extend(run.idle_change(Some(now)));
                (run.idle_since, run.settled_until) = (None, now);
            }
        }
        memos
    }

    /// Returns whether any goes on.
    fn begin_idle_spells(&mut self, engine: &Engine, now: Time) -> bool {
        let spells = engine.idle_spells(now);
        for spell in &spells {
            if let Some(run) = self.runs.get_mut(&spell.workload)
                && run.idle_since.is_none()
            {
                run.idle_since = Some(spell.since.max(run.settled_until));
                self.changes.extend(run.idle_change(None));
            }
        }
        !spells.is_empty()
    }

    fn look_at_reservations(&mut self, engine: &Engine, now: Time) {
        let mut before = take(&mut self.reservations);
        for room in engine.unused_room(now) {
            let party = Party::new(&room.project, &tenants_of(&room.project, engine), "");
            let add = |(model, gpus): (&String, &Gpus)| {
                (party.stream(Measure::Reserved, model), units(*gpus))
            };
            let latest = Change {
                source: text(&format!("reservation {}", room.reservation)),
                adds: room.gpus.iter().map(add).collect(),
                began: room.opened,
                ended: None,
                ends_by: room.end,
            };
            if before.remove(&latest.source).as_ref() != Some(&latest) {
                let began = now;
                self.changes.push(Change {
                    began,
                    ..latest.clone()
                });
            }
            self.reservations.insert(latest.source.clone(), latest);
        }
        self.changes.extend(before.into_values().map(|gone| Change {
            began: now,
            ended: Some(gone.ends_by.unwrap_or(now).min(now)),
            ..gone
        }));
    }

    fn victim_gpus(&self, entry: &Entry, ended: &BTreeMap<WorkloadId, Run>) -> Option<Memo> {
        let Step::Stopping { victim } = &entry.step else {
            return None;
        };
        let run = ended.get(victim).or_else(|| self.runs.get(victim));
        let models = run.into_iter().flat_map(|run| &run.models);
        Some(Memo::VictimGpus(VictimGpus {
            preemption: entry.preemption.clone(),
            victim: victim.clone(),
            party: run.map(|run| run.party.clone()).unwrap_or_default(),
            gpus: models.map(|one| (one.model.clone(), one.gpus)).collect(),
        }))
    }

    fn pass(&mut self, is_any_idle: bool, engine: &Engine, now: Time) -> Option<UsagePass> {
        let (term, latest, number) = self.passes.unwrap_or((now, now, 0));
        let (mut changes, mut census) = (take(&mut self.changes), None);
        let is_due = !changes.is_empty() || is_any_idle && now >= latest + HEARTBEAT;
        match self.state {
            State::Following if is_due => {}
            State::Following | State::Behind => return None,
            State::Counting => {
                changes.retain(|change| change.ended.is_some());
                changes.extend(self.runs.values().flat_map(|run| run.changes(None)));
                changes.extend(self.reservations.values().cloned());
                census = Some(self.census(engine, now));
            }
        }
        let number = number + 1;
        (self.state, self.passes) = (State::Following, Some((term, now, number)));
        Some(UsagePass {
            term,
            number,
            at: now,
            changes,
            census,
        })
    }

    fn census(&self, engine: &Engine, now: Time) -> Census {
        let projects = engine.accounts(AccountKind::Project, now);
        let readings = projects.iter().map(|view| Reading {
            party: Party::new(&view.name, &tenants_of(&view.name, engine), ""),
            used: view.month_used,
            changed: (self.projects.get(&view.name)).map_or(now, |project| project.metered),
        });
        Census {
            month_start: engine.settings().month_of(now).0,
            readings: readings.collect(),
        }
    }
}

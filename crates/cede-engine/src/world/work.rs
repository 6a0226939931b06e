//! One workload: what it asks for, where it stands, and what is seen of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{AccountKey, Change, Class, Form, Name, NodeKey, WorkKey, World, mark, mark_in};
use crate::model::*;

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub key: WorkKey,
    pub spec: Workload,
    /// With its project's defaults filled in, and always a class and an owner. Its last checkpoint
    /// is only in `spec`.
    pub declared: Arc<Declarations>,
    /// `None` while no class has that name.
    pub class: Option<Class>,
    pub form: Arc<Form>,
    /// Its project.
    pub account: AccountKey,
    pub submitter: Name,
    pub standing: Arc<Standing>,
    pub presence: Presence,
    pub has_gated_pods: bool,
    pub ways: Ways,
    /// What its driver has said of the stop that is under way.
    pub fates: Vec<Fate>,
    pub withdrawal: Option<Box<Withdrawal>>,
    /// `None` until its cards are first sampled.
    pub watch: Option<Box<IdleWatch>>,
}

/// What facts say of the way in which a workload stops and comes back.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ways {
    pub on_stop: Option<OnStop>,
    pub is_lost_when_stopped: bool,
    pub is_immovable: bool,
    pub is_thawed: bool,
    pub deferral: Option<Box<Deferral>>,
    pub suspension: Option<Box<Suspension>>,
}

/// Word that a run cannot go on where it is.
#[derive(Clone, Debug)]
pub struct Withdrawal {
    /// The nodes to avoid afterwards. An empty list stands for all.
    pub nodes: Option<Vec<String>>,
    pub why: String,
    pub may_save: bool,
}

/// What is known of the activity of a run's cards.
#[derive(Clone, Debug, Default)]
pub struct IdleWatch {
    pub readings: BTreeMap<NodeKey, Readings>,
    pub timer: IdleTimer,
}

/// The samples of a run's cards on one node, since the last gap in them.
#[derive(Clone, Debug)]
pub struct Readings {
    pub known_since: Time,
    pub fresh_until: Time,
    /// Each sample that no later one has reached, with the time of the one after it. So a new
    /// threshold applies to the past as well.
    pub peaks: Vec<(u8, Option<Time>)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdleTimer {
    /// Since when a rule has covered the run. Enabling a rule starts the timer, so that the owner
    /// is warned in time.
    pub covered_since: Option<Time>,
    /// The owner has been warned of the timer that is running.
    pub warned: bool,
    /// Open once the timer has run out.
    pub spell: Option<IdleSpell>,
    /// The run is idle, and among the replicas that its Deployment keeps.
    pub kept: bool,
}

impl Work {
    pub const fn id(&self) -> &WorkloadId {
        &self.spec.id
    }

    pub fn run(&self) -> Option<&Run> {
        self.standing.run.as_ref()
    }

    pub fn stop(&self) -> Option<&Stop> {
        self.run()?.stop.as_ref()
    }

    pub fn hold(&self, kind: HoldKind) -> Option<&Hold> {
        self.standing.hold.as_ref().filter(|hold| hold.kind == kind)
    }

    /// The victims of the preemption in flight for it.
    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        self.standing.preemption.iter().flat_map(|one| &one.victims)
    }

    /// The nodes where its pods should be right now, with repeats.
    pub fn slot_nodes(&self) -> impl Iterator<Item = &String> {
        self.standing.slots().iter().map(|slot| &slot.node)
    }

    pub fn class_name(&self) -> &str {
        let of_run = self.run().map(|run| run.class.as_str());
        of_run.or(self.declared.class.as_deref()).unwrap_or("")
    }

    pub fn priority(&self) -> i32 {
        let declared = self.class.map_or(0, |class| class.value);
        self.run().map_or(declared, |run| run.priority)
    }

    pub fn preemptible(&self) -> bool {
        let declared = self.declared.preemptible != Some(false);
        self.run().map_or(declared, |run| run.preemptible)
    }

    pub const fn service(&self) -> Option<&Service> {
        self.spec.replica_of.as_ref()
    }

    pub fn is_stateless(&self) -> bool {
        self.service().is_some_and(|service| service.stateless)
    }

    /// Whether it is a replica of a Deployment.
    pub fn is_scalable(&self) -> bool {
        self.service().is_some_and(|service| service.scalable)
    }

    pub fn shapes(&self) -> impl Iterator<Item = &PodShape> {
        self.spec.pod_sets.iter().map(|set| &set.shape)
    }

    pub fn pods(&self, state: PodState) -> impl Iterator<Item = &Pod> {
        let pods = self.presence.pods.iter();
        pods.filter(move |pod| pod.state == state)
    }

    pub fn waiting_since(&self) -> Time {
        self.standing.waiting_since.unwrap_or(self.spec.submitted)
    }

    /// The preemption that ended its last run, if one did.
    pub fn last_preemption(&self) -> Option<PreemptionId> {
        self.last_stop()?.preemption()
    }

    /// When its run last let the deadline pass for the save before a move.
    pub fn missed_save(&self) -> Option<Time> {
        self.run().and(self.standing.blocked_since)
    }

    /// Why its last run ended.
    pub fn last_stop(&self) -> Option<&StopCause> {
        self.standing.last_stop.as_ref().map(|stop| &stop.why)
    }

    /// Whether a user has suspended it, and not the terms of its submission.
    pub const fn is_suspended_by_user(&self) -> bool {
        self.spec.suspended_by_owner && self.ways.deferral.is_none()
    }

    pub fn needs_resuming(&self) -> bool {
        self.standing.parked || self.is_suspended_by_user()
    }

    pub fn idle_spell(&self) -> Option<&IdleSpell> {
        self.watch.as_ref()?.timer.spell.as_ref()
    }
}

impl StopCause {
    /// `None` unless it was preempted, and not moved.
    pub(crate) const fn cause(&self) -> Option<Cause> {
        match self {
            Self::Preempted { cause, .. } => Some(*cause),
            Self::Owner | Self::Withdrawn { .. } => None,
        }
    }
}

impl World {
    /// All but guests, by id.
    pub fn managed(&self) -> impl Iterator<Item = &Work> {
        let works = self.by_id.values().map(|key| &self.works[*key]);
        works.filter(|work| !work.spec.guest)
    }

    /// The workload with this id, or the replicas of the service with it, in order.
    pub fn members(&self, id: &WorkloadId) -> Vec<WorkKey> {
        if let Some(work) = self.by_id.get(id) {
            return vec![*work];
        }
        let mut members = Vec::from_iter(self.services.get(id).into_iter().flatten().copied());
        let id = |work: &WorkKey| self.works[*work].id();
        members.sort_by_cached_key(|work| (id(work).replica_index(), id(work)));
        members
    }

    pub fn set_workload(&mut self, spec: Workload) {
        let known = self.by_id.get(&spec.id).copied();
        if known.is_some_and(|key| self.works[key].spec == spec) {
            return;
        }
        // The new terms are counted in first, so that one which stays is not taken to have changed.
        let mut terms = self.count_repelling(&spec, true);
        let key = known.unwrap_or_else(|| self.works.insert(Work::default()));
        if known.is_some() {
            self.list(key, false);
        } else {
            self.by_id.insert(spec.id.clone(), key);
            self.works[key].standing = self.first_standing.clone();
            self.works[key].ways = self.announced.get(&spec.id).cloned().unwrap_or_default();
        }
        let account = self.project_key(&spec.project);
        let submitter = self.names.learn(&spec.submitter);
        let work = &mut self.works[key];
        (work.key, work.account, work.submitter) = (key, account, submitter);
        let old = std::mem::replace(&mut work.spec, spec);
        terms.extend(self.count_repelling(&old, false));
        self.list(key, true);
        self.describe(key);
        self.describe_selected(&terms);
    }

    pub fn remove_workload(&mut self, key: WorkKey) {
        self.list(key, false);
        self.changes.push(Change::Work(key));
        if let Some(work) = self.works.remove(key) {
            self.by_id.remove(work.id());
            let terms = self.count_repelling(&work.spec, false);
            self.describe_selected(&terms);
        }
    }

    pub fn set_standing(&mut self, key: WorkKey, standing: Arc<Standing>) {
        let of_run = standing.run.iter().flat_map(|run| &run.slots);
        for slot in of_run.chain(standing.hold.iter().flat_map(|hold| &hold.slots)) {
            self.node_key(&slot.node);
        }
        self.edit_work(key).standing = standing;
    }

    pub fn edit_ways(&mut self, id: WorkloadId, edit: impl Fn(&mut Ways)) {
        if let Some(key) = self.by_id.get(&id).copied() {
            let mut ways = self.works[key].ways.clone();
            edit(&mut ways);
            if ways != self.works[key].ways {
                self.edit_work(key).ways = ways;
            }
        }
        edit(self.announced.entry(id).or_default());
    }

    pub fn set_presence(&mut self, key: WorkKey, presence: Presence) {
        if self.works[key].presence != presence {
            for pod in &presence.pods {
                self.node_key(&pod.node);
            }
            self.edit_work(key).presence = presence;
        }
    }

    pub fn edit_work(&mut self, key: WorkKey) -> &mut Work {
        self.changes.push(Change::Work(key));
        &mut self.works[key]
    }

    /// A sample that leaves out any of the run's cards on the node is a gap in its readings.
    pub fn add_sample(
        &mut self,
        key: WorkKey,
        node: NodeKey,
        sample: Option<&Activity>,
        now: Time,
    ) {
        self.changes.push(Change::Readings(key));
        let all = &mut self.works[key].watch.get_or_insert_default().readings;
        let earlier = all.remove(&node).filter(|known| now <= known.fresh_until);
        let Some(sample) = sample else { return };
        let (known_since, mut peaks) =
            earlier.map_or((now, Vec::new()), |known| (known.known_since, known.peaks));
        peaks.retain(|(busiest, _)| *busiest > sample.busiest);
        for (_, next) in &mut peaks {
            next.get_or_insert(now);
        }
        peaks.push((sample.busiest, None));
        let readings = Readings {
            known_since,
            fresh_until: sample.fresh_until,
            peaks,
        };
        all.insert(node, readings);
    }

    /// Puts a workload on the lists that its description calls for, or takes it off them.
    fn list(&mut self, key: WorkKey, listed: bool) {
        let work = &self.works[key];
        mark(&mut self.accounts[work.account].works, key, listed);
        for shape in work.shapes() {
            mark_in(&mut self.by_namespace, shape.namespace.clone(), key, listed);
        }
        if let Some(service) = work.service() {
            mark_in(&mut self.services, service.id.clone(), key, listed);
            self.changes.push(Change::Group(service.id.to_string()));
        }
    }

    fn count_repelling(&mut self, spec: &Workload, adds: bool) -> Vec<PodTerm> {
        let count = |set: &PodSet| self.forms.count_repelling(&set.shape, adds);
        spec.pod_sets.iter().flat_map(count).collect()
    }

    /// Works out again all that follows from a workload's description, its project and its class.
    pub(super) fn describe(&mut self, key: WorkKey) {
        let work = &mut self.works[key];
        let no_defaults = Submission::default();
        let project = self.accounts[work.account].project.as_ref();
        let submission = project.map_or(&no_defaults, |project| &project.submission);
        let default_class = self.classes.default_name();
        work.declared = self.declared.of(&work.spec, submission, default_class);
        let class = work.declared.class.as_deref();
        work.class = class.and_then(|name| self.classes.get(name));
        work.form = (self.forms).of(&work.spec, &work.declared, &mut self.catalogue);
        self.changes.push(Change::Work(key));
    }

    /// A pod's labels matter only while a repelling term selects it. These terms have come or gone.
    pub(super) fn describe_selected(&mut self, terms: &[PodTerm]) {
        for term in terms {
            let in_namespace = |name| self.by_namespace.get(name).into_iter().flatten().copied();
            let mut works: Vec<_> = match &term.namespaces {
                Some(names) => names.iter().flat_map(in_namespace).collect(),
                None => self.works.keys().collect(),
            };
            works.retain(|key| self.works[*key].shapes().any(|shape| term.picks(shape)));
            works.into_iter().for_each(|key| self.describe(key));
        }
    }
}

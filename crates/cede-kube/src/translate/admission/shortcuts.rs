//! Which new Jobs the webhook need not suspend.
//!
//! Suspending a Job and resuming it at once costs the API server three or four writes. So in a
//! burst of like Jobs, while the engine has room for more, a Job gets a *shortcut*: its controller
//! may make its pods right away. That is a forecast and no decision. The pods wait at the gate as
//! ever, and the driver suspends a Job that the engine does not start.

use cede_api::{Declared, keys};
use cede_engine::{Span, Time, WorkloadId};
use serde_json::Value;

use crate::translate::Cluster;
use crate::translate::blueprint::Blueprint;
use crate::translate::meta::in_namespace;
use crate::translate::operators::has_usual_controller;
use crate::translate::owners::{Owner, is_job};

/// So many like Jobs must have started before any gets a shortcut. Fewer save next to nothing.
const LEAST_STARTED: u32 = 8;
/// The most Jobs of a burst that have a shortcut and are yet to be started.
const MOST_AHEAD: u32 = 256;
const MOST_BURSTS: usize = 16;
const ASK_FOR_ROOM_EVERY: Span = Span(250);
/// A burst is over once none of its Jobs has started for this long.
const OVER_AFTER: Span = Span::secs(2);

/// All of a Job that bears on whether it finds room.
struct Likeness {
    namespace: String,
    submitter: Option<String>,
    declared: Declared,
    pods: u32,
    template: Blueprint,
}

impl Likeness {
    /// `None` for what never gets a shortcut. A controller above a Job may read its `suspend`.
    fn of(owner: &Owner, namespace: &str) -> Option<Self> {
        let (meta, set) = (&owner.meta, owner.gang()?.sets.first()?);
        let layers = [meta.layer(), set.template.meta.layer()];
        (is_job(meta.key()) && meta.controller.is_none()).then(|| Self {
            namespace: namespace.into(),
            submitter: meta.annotation(keys::SUBMITTED_BY).map(Into::into),
            declared: Declared::read(&layers, Declared::ANY_TIME),
            pods: set.count,
            template: set.template.clone(),
        })
    }

    fn is(&self, other: &Self) -> bool {
        (&self.namespace, &self.submitter, self.pods)
            == (&other.namespace, &other.submitter, other.pods)
            && self.declared == other.declared
            && self.template.is_like(&other.template)
    }
}

pub(in crate::translate) struct Burst {
    likeness: Likeness,
    started: u32,
    /// The Jobs that have passed the webhook and have not started. They come first for the room.
    on_their_way: u32,
    /// For how many more the engine has room.
    room: u32,
    room_asked: Time,
    ends: Time,
}

impl Cluster {
    /// Counts a new Job, as it is about to be stored, and says whether it gets a shortcut.
    pub(crate) fn gives_shortcut(&mut self, job: &Value, namespace: &str, now: Time) -> bool {
        // A ResourceQuota would count the pods before the engine has said who comes first.
        let is_rationed = in_namespace(&self.objects.admission.quotas, namespace)
            .next()
            .is_some();
        // A Job's deadline runs from when it is not suspended.
        let has_deadline = !job["spec"]["activeDeadlineSeconds"].is_null();
        let is_suspended = job["metadata"]["annotations"][keys::OWNER_SUSPENDED] == "true";
        if is_rationed || has_deadline || is_suspended || !has_usual_controller(job) {
            return false;
        }
        let owner = Owner::read(job, &self.kinds).ok();
        let Some(likeness) = owner.and_then(|owner| Likeness::of(&owner, namespace)) else {
            return false;
        };
        self.bursts.retain(|burst| now < burst.ends);
        if let Some(burst) = self.burst_of(&likeness) {
            burst.on_their_way += 1;
            return burst.on_their_way <= burst.room;
        }
        if self.bursts.len() < MOST_BURSTS {
            self.bursts.push(Burst {
                likeness,
                started: 0,
                on_their_way: 1,
                room: 0,
                room_asked: Time::default(),
                ends: now + OVER_AFTER,
            });
        }
        false
    }

    /// The engine has started a workload for the first time. `room` asks it for how many more like
    /// that it has room, up to the number given.
    pub(crate) fn note_first_start(
        &mut self,
        id: &WorkloadId,
        now: Time,
        room: impl FnOnce(u32) -> u32,
    ) {
        self.bursts.retain(|burst| now < burst.ends);
        let Some(root) = self
            .unit(id)
            .map(|unit| &unit.root.key)
            .filter(|_| !self.bursts.is_empty())
        else {
            return;
        };
        let is_admitted = self.tried_pod(root).is_some();
        let owner = self.objects.owners.get(root);
        let likeness = owner.and_then(|owner| Likeness::of(owner, &root.namespace));
        let Some(burst) = likeness.and_then(|likeness| self.burst_of(&likeness)) else {
            return;
        };
        burst.ends = now + OVER_AFTER;
        burst.on_their_way = burst.on_their_way.saturating_sub(1);
        burst.started = if is_admitted { burst.started + 1 } else { 0 };
        if burst.started < LEAST_STARTED {
            burst.room = 0;
        } else if now - burst.room_asked < ASK_FOR_ROOM_EVERY {
            burst.room = burst.room.saturating_sub(1);
        } else {
            (burst.room, burst.room_asked) = (room(MOST_AHEAD), now);
        }
    }

    fn burst_of(&mut self, likeness: &Likeness) -> Option<&mut Burst> {
        self.bursts.iter_mut().find(|one| one.likeness.is(likeness))
    }
}

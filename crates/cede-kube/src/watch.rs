//! Follows every kind that cede needs, and keeps a [`Cluster`] in step with them.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use crate::Connection;
use crate::api::Api;
use crate::kinds::Kind;
use crate::received::Received;
use crate::translate::{Cluster, DEVICES_GROUP, Key};

/// Small, because a page is held whole as JSON.
const PAGE: u32 = 200;
pub(crate) const WAITING: usize = 64;
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Also how soon a kind is noticed once its definition is installed.
const SLOWEST_RETRY: Duration = Duration::from_secs(3);
/// An observer may lack a right for good, and each refusal is a line in the cluster's audit log.
const SLOWEST_RETRY_OF_AN_OBSERVER: Duration = Duration::from_secs(30);

/// Who watches, which decides the kinds that are followed and those that can be done without.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Watcher {
    Scheduler,
    /// `reads_projects` says that its Projects, Reservations and Settings are the cluster's.
    Observer {
        reads_projects: bool,
    },
}

impl Watcher {
    pub fn kinds(self, cluster: &Cluster) -> BTreeSet<Kind> {
        let mut kinds = Kind::watched(cluster.kinds());
        if let Self::Observer { reads_projects } = self {
            kinds.retain(|kind| {
                kind.group() != cede_api::GROUP || reads_projects && kind.name != "Ticket"
            });
        }
        kinds
    }

    /// Whether it goes on as if there were none of a kind that the cluster does not serve, or keeps
    /// from it.
    fn does_without(self, kind: &Kind) -> bool {
        self != Self::Scheduler || kind.is_optional() || is_beyond_earlier_roles(kind)
    }
}

/// Tenants, devices and their claims, the kinds that foretell what admission will make of a pod, and
/// the one by which nodes are asked for. A server that is upgraded before its role and its
/// definitions may not read them, and must still schedule.
fn is_beyond_earlier_roles(kind: &Kind) -> bool {
    match kind.group() {
        "admissionregistration.k8s.io" | "node.k8s.io" | DEVICES_GROUP => true,
        cede_api::GROUP => kind.name == "Tenant",
        "" => ["ResourceQuota", "LimitRange", "PodTemplate"].contains(&kind.name.as_str()),
        _ => false,
    }
}

/// The kinds that the cluster serves and refuses to show, of those that can be done without.
#[derive(Clone, Default)]
struct Forbidden(Arc<Mutex<BTreeSet<Kind>>>);

impl Forbidden {
    fn kinds(&self) -> MutexGuard<'_, BTreeSet<Kind>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub enum Sighting {
    /// A whole listing of the kind follows.
    Listing(Kind),
    Listed(Kind),
    Seen(Value),
    Deleted(Value),
}

pub struct Watches {
    api: Api,
    watcher: Watcher,
    forbidden: Forbidden,
    /// The log has said that the scheduler's role is out of date.
    warned_of_role: bool,
    tasks: JoinSet<()>,
    followed: BTreeMap<Kind, AbortHandle>,
    /// The kinds that have yet to be listed whole.
    awaited: BTreeSet<Kind>,
    /// For each listing in progress, by group and kind, the known objects that it has yet to show.
    unseen: BTreeMap<(String, String), BTreeSet<Key>>,
    sender: mpsc::Sender<Sighting>,
    sightings: mpsc::Receiver<Sighting>,
}

impl Watches {
    pub fn new(connection: &Connection) -> Self {
        Self::of(connection, Watcher::Scheduler, &Cluster::default())
    }

    /// `cluster` gives the Settings that are known before anything is listed.
    pub(crate) fn of(connection: &Connection, watcher: Watcher, cluster: &Cluster) -> Self {
        let (sender, sightings) = mpsc::channel(WAITING);
        let (forbidden, tasks, followed, awaited, unseen) = Default::default();
        let (api, warned_of_role) = (Api::new(connection.api.client.clone()), false);
        let mut watches = Self {
            api,
            watcher,
            forbidden,
            warned_of_role,
            tasks,
            followed,
            awaited,
            unseen,
            sender,
            sightings,
        };
        watches.follow(cluster);
        watches
    }

    /// Follows the kinds that the cluster's Settings describe as well. A change to them lists
    /// everything again.
    fn follow(&mut self, cluster: &Cluster) {
        let kinds = self.watcher.kinds(cluster);
        self.followed
            .extract_if(.., |kind, _| kind.is_optional() || !kinds.contains(kind))
            .for_each(|(_, task)| task.abort());
        self.awaited.retain(|kind| kinds.contains(kind));
        self.forbidden.kinds().retain(|kind| kinds.contains(kind));
        for kind in kinds {
            self.followed.entry(kind).or_insert_with_key(|kind| {
                self.awaited.insert(kind.clone());
                let follower = Follower {
                    api: self.api.clone(),
                    kind: kind.clone(),
                    watcher: self.watcher,
                    forbidden: self.forbidden.clone(),
                    sightings: self.sender.clone(),
                };
                self.tasks.spawn(follower.run())
            });
        }
    }

    pub fn are_synced(&self) -> bool {
        self.awaited.is_empty()
    }

    /// The kinds that the cluster has and does not let cede read, which are taken to be empty.
    pub(crate) fn forbidden(&self) -> BTreeSet<Kind> {
        self.forbidden.kinds().clone()
    }

    /// Whether any object of this kind that exists will be seen.
    pub(crate) fn reads(&self, group: &str, name: &str) -> bool {
        let followed = self
            .followed
            .keys()
            .find(|kind| kind.group() == group && kind.name == name);
        followed.is_some_and(|kind| !self.forbidden.kinds().contains(kind))
    }

    /// One warning for all the kinds that a newer role would grant.
    fn warn_of_role(&mut self) {
        if self.watcher != Watcher::Scheduler || self.warned_of_role || !self.are_synced() {
            return;
        }
        let lacking: BTreeSet<Kind> = self
            .forbidden
            .kinds()
            .iter()
            .filter(|kind| is_beyond_earlier_roles(kind))
            .cloned()
            .collect();
        if !lacking.is_empty() {
            self.warned_of_role = true;
            let names = resource_names(&lacking);
            tracing::warn!(
                "cede may not read {names}, and schedules without them; run `cede install` again"
            );
        }
    }

    /// Waits for news, and returns all that there is. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Vec<Sighting> {
        let mut all = Vec::new();
        self.sightings.recv_many(&mut all, WAITING).await;
        all
    }

    /// Takes news into the cluster. Returns the Tickets among it, and whether each still exists.
    pub fn absorb(
        &mut self,
        cluster: &mut Cluster,
        sightings: Vec<Sighting>,
    ) -> Vec<(Value, bool)> {
        let mut tickets = Vec::new();
        let is_settings = |sighting: &Sighting| match sighting {
            Sighting::Seen(object) | Sighting::Deleted(object) => object["kind"] == "Settings",
            Sighting::Listing(kind) | Sighting::Listed(kind) => kind.name == "Settings",
        };
        let kinds = sightings
            .iter()
            .any(is_settings)
            .then(|| cluster.kinds().to_vec());
        for sighting in sightings {
            match sighting {
                Sighting::Listing(kind) => {
                    self.unseen.insert(
                        (kind.group().into(), kind.name.clone()),
                        cluster.keys_of(kind.group(), &kind.name),
                    );
                }
                Sighting::Listed(kind) => {
                    let gone = self
                        .unseen
                        .remove(&(kind.group().into(), kind.name.clone()));
                    gone.into_iter()
                        .flatten()
                        .for_each(|key| cluster.delete(&key));
                    self.awaited.remove(&kind);
                }
                Sighting::Seen(object) if object["kind"] == "Ticket" => {
                    tickets.push((object, true))
                }
                Sighting::Deleted(object) if object["kind"] == "Ticket" => {
                    tickets.push((object, false))
                }
                Sighting::Seen(object) => {
                    let key = Key::of(&object);
                    if let Some(unseen) =
                        self.unseen.get_mut(&(key.group.clone(), key.kind.clone()))
                    {
                        unseen.remove(&key);
                    }
                    if let Err(fault) = cluster.apply(&object) {
                        tracing::warn!(object = %key, %fault, "cannot read it; everything else goes on");
                    }
                }
                Sighting::Deleted(object) => cluster.delete(&Key::of(&object)),
            }
        }
        if kinds.is_some_and(|kinds| cluster.kinds() != kinds) {
            self.follow(cluster);
        }
        self.warn_of_role();
        tickets
    }
}

/// As RBAC and kubectl name them, such as `pods, jobs.batch`.
pub(crate) fn resource_names(kinds: &BTreeSet<Kind>) -> String {
    let name = |kind: &Kind| match kind.group() {
        "" => kind.plural.clone(),
        group => format!("{}.{group}", kind.plural),
    };
    kinds.iter().map(name).collect::<Vec<_>>().join(", ")
}

/// Whether the cluster has the kind at all. A refusal does not tell, since rights are checked
/// first.
pub(crate) async fn is_served(api: &Api, kind: &Kind) -> bool {
    let root = if kind.group().is_empty() {
        "api"
    } else {
        "apis"
    };
    match api.get(&format!("/{root}/{}", kind.api_version)).await {
        Ok(listing) => {
            let mut resources = listing["resources"].as_array().into_iter().flatten();
            resources.any(|resource| resource["name"] == *kind.plural)
        }
        Err(failure) => failure.code() != 404,
    }
}

/// The task that follows one kind.
struct Follower {
    api: Api,
    kind: Kind,
    watcher: Watcher,
    forbidden: Forbidden,
    sightings: mpsc::Sender<Sighting>,
}

impl Follower {
    async fn run(self) {
        let kind = &self.kind;
        let (mut pause, mut last_fault) = (FIRST_RETRY, None);
        loop {
            let api = kube::Api::<Received>::all_with(self.api.client.clone(), &kind.resource());
            let mut events = pin!(watcher(api, watcher::Config::default().page_size(PAGE)));
            while let Some(event) = events.next().await {
                let sighting = match event {
                    Ok(Event::Init) => Sighting::Listing(kind.clone()),
                    Ok(Event::Apply(object) | Event::InitApply(object)) => {
                        Sighting::Seen(object.of_kind(kind))
                    }
                    Ok(Event::Delete(object)) => Sighting::Deleted(object.of_kind(kind)),
                    Ok(Event::InitDone) => Sighting::Listed(kind.clone()),
                    Err(error) => {
                        let code = refusal(&error);
                        let is_news = last_fault.replace(code) != Some(code);
                        self.take_fault(&error, is_news).await;
                        tokio::time::sleep(pause).await;
                        let is_refused_observer =
                            code == Some(403) && self.watcher != Watcher::Scheduler;
                        let slowest = if is_refused_observer {
                            SLOWEST_RETRY_OF_AN_OBSERVER
                        } else {
                            SLOWEST_RETRY
                        };
                        pause = slowest.min(pause * 2);
                        if code == Some(404) {
                            break;
                        }
                        continue;
                    }
                };
                // A listing is announced before it is asked for, so that alone is no sign of
                // success.
                if !matches!(sighting, Sighting::Listing(_)) {
                    (pause, last_fault) = (FIRST_RETRY, None);
                    self.forbidden.kinds().remove(kind);
                }
                if self.sightings.send(sighting).await.is_err() {
                    return;
                }
            }
        }
    }

    /// Logs a fault that is worth it, and has a kind that can be done without count as empty.
    async fn take_fault(&self, error: &watcher::Error, is_news: bool) {
        let (kind, code) = (&self.kind, refusal(error));
        let goes_without = matches!(code, Some(403 | 404)) && self.watcher.does_without(kind);
        let is_forbidden = goes_without && code == Some(403) && is_served(&self.api, kind).await;
        if is_forbidden {
            self.forbidden.kinds().insert(kind.clone());
        } else if goes_without {
            self.forbidden.kinds().remove(kind);
        }
        // An observer's missing rights, and those that a newer role would grant, are each told in
        // one line for all.
        let is_told_apart =
            is_forbidden && self.watcher == Watcher::Scheduler && !is_beyond_earlier_roles(kind);
        if is_news && code != Some(410) && (!goes_without || is_told_apart) {
            tracing::warn!(kind = %kind.name, %error, "cannot watch; trying again");
        }
        if goes_without && matches!(error, watcher::Error::InitialListFailed(_)) {
            // It fails only once nobody watches, and then this task is ended too.
            let _ = self.sightings.send(Sighting::Listed(kind.clone())).await;
        }
    }
}

fn refusal(error: &watcher::Error) -> Option<u16> {
    use watcher::Error::{InitialListFailed, WatchError, WatchStartFailed};
    match error {
        InitialListFailed(kube::Error::Api(status))
        | WatchStartFailed(kube::Error::Api(status)) => Some(status.code),
        WatchError(status) => Some(status.code),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_scheduler_does_without_operators_kinds_and_those_that_an_earlier_role_lacks() {
        let spared = [
            ("jobset.x-k8s.io/v1alpha2", "JobSet"),
            ("kueue.x-k8s.io/v1beta1", "Workload"),
            ("autoscaling.x-k8s.io/v1", "ProvisioningRequest"),
            (
                "admissionregistration.k8s.io/v1",
                "ValidatingAdmissionPolicy",
            ),
            ("node.k8s.io/v1", "RuntimeClass"),
            ("v1", "ResourceQuota"),
            ("v1", "LimitRange"),
            ("v1", "PodTemplate"),
        ];
        let needed = [
            ("v1", "Pod"),
            ("batch/v1", "Job"),
            ("storage.k8s.io/v1", "StorageClass"),
            (cede_api::API_VERSION, "Ticket"),
        ];
        let does_without =
            |(api_version, name)| Watcher::Scheduler.does_without(&Kind::of(api_version, name));
        assert_eq!(spared.map(does_without), [true; 8]);
        assert_eq!(needed.map(does_without), [false; 4]);
    }
}

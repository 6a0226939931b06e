//! The threads that join the stand-in kubelets to the API server. They last as long as the link
//! does.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::Duration;

use serde_json::json;

use super::super::api::{Api, ApiError, elements, text};
use super::lifecycle::{Change, Fleet, Report};

const BOUND_PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName!%3D";
const TICK: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);
/// Real kubelets report side by side, and a burst of pods should not queue behind one connection.
const WRITERS: usize = 4;

pub struct Link {
    fleet: Mutex<Fleet>,
    writers: Vec<Sender<Report>>,
}

type Task = Box<dyn FnOnce(&Api, &Weak<Link>) + Send>;

impl Link {
    pub fn open(api: &Api) -> Arc<Self> {
        let (writers, queues): (Vec<_>, Vec<_>) = (0..WRITERS).map(|_| mpsc::channel()).unzip();
        let link = Arc::new(Self {
            fleet: Mutex::default(),
            writers,
        });
        let spawn = |work: Task| {
            let (api, link) = (api.clone(), Arc::downgrade(&link));
            thread::spawn(move || work(&api, &link));
        };
        for queue in queues {
            spawn(Box::new(move |api, link| write_reports(api, link, &queue)));
        }
        spawn(Box::new(|_, link| keep_time(link)));
        spawn(Box::new(|api, link| {
            while link.strong_count() > 0 {
                follow_pods(api, link);
                thread::sleep(RETRY);
            }
        }));
        link
    }

    pub fn fleet(&self) -> MutexGuard<'_, Fleet> {
        self.fleet.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues reports under the lock that produced them, and each pod's on one queue, so that they
    /// stay in order.
    fn update<R: IntoIterator<Item = Report>>(&self, change: impl FnOnce(&mut Fleet) -> R) {
        let mut fleet = self.fleet();
        for report in change(&mut fleet) {
            let mut hasher = DefaultHasher::new();
            report.uid.hash(&mut hasher);
            self.writers[hasher.finish() as usize % WRITERS]
                .send(report)
                .ok();
        }
    }
}

fn keep_time(link: &Weak<Link>) {
    while link
        .upgrade()
        .map(|link| link.update(Fleet::advance_all))
        .is_some()
    {
        thread::sleep(TICK);
    }
}

/// Lists and then watches, until the watch or the link ends.
fn follow_pods(api: &Api, link: &Weak<Link>) -> Option<()> {
    let list = api.get(BOUND_PODS).ok()?;
    let pods = elements(&list["items"]);
    let uids: BTreeSet<&str> = pods
        .iter()
        .map(|pod| text(&pod["metadata"]["uid"]))
        .collect();
    link.upgrade()?.update(|fleet| {
        fleet.retain(|uid| uids.contains(uid));
        pods.iter()
            .filter_map(|pod| fleet.observe(pod.clone()))
            .collect::<Vec<_>>()
    });
    for mut event in api
        .watch(BOUND_PODS, text(&list["metadata"]["resourceVersion"]))
        .ok()?
    {
        let pod = event["object"].take();
        match text(&event["type"]) {
            "ADDED" | "MODIFIED" => link.upgrade()?.update(|fleet| fleet.observe(pod)),
            "DELETED" => link
                .upgrade()?
                .fleet()
                .retain(|uid| pod["metadata"]["uid"] != uid),
            _ => break,
        }
    }
    Some(())
}

fn write_reports(api: &Api, link: &Weak<Link>, queue: &Receiver<Report>) {
    for report in queue {
        while link.strong_count() > 0 {
            match write(api, &report) {
                // An ending is reported again by itself, and must not hold up other pods' reports.
                Err(ApiError::Refused { message, .. })
                    if message.contains("need-cede-running") && report.is_of_an_ending() =>
                {
                    break;
                }
                Err(error) if error.is_temporary() => thread::sleep(RETRY),
                Err(error) if !error.is_not_found() => {
                    eprintln!("stand-in kubelet, {}: {error:?}", report.path);
                    break;
                }
                _ => break,
            }
        }
    }
}

/// The UID keeps a late report from reaching a new pod of the same name.
fn write(api: &Api, Report { path, uid, change }: &Report) -> Result<(), ApiError> {
    match change {
        Change::Status(status) => api.strategic_patch(
            &format!("{path}/status"),
            &json!({"metadata": {"uid": uid}, "status": status}),
        ),
        Change::Remove => api.delete(
            path,
            &json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}),
        ),
    }
    .map(drop)
}

//! Asks the API server, by dry runs, what it would make of each gang's pods.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{FuturesOrdered, FuturesUnordered};
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use crate::api::{Api, Failure};
use crate::json::{forget, text};
use crate::kinds::Kind;
use crate::translate::{Admitted, Answer, Cluster, Key, StaleTrials, Trial};

const MOST_FIRST_IN_FLIGHT: usize = 16;
const MOST_REPEATS_IN_FLIGHT: usize = 2;
/// Later gangs wait for an answer, so a slow one is given up, and the estimate is used until it is
/// repeated.
const DEADLINE: Duration = Duration::from_secs(3);
const FIRST_RETRY: Duration = Duration::from_secs(1);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);
/// Webhooks change their minds without any object that cede watches changing.
const REPEAT_EVERY: Duration = Duration::from_secs(600);
/// An admitted pod stands for those of like gangs for this long, so that a burst costs few
/// requests.
const SHARED_FOR: Duration = Duration::from_secs(5);
/// The API server takes a moment to act on a changed rule.
const RULES_SETTLE: Duration = Duration::from_secs(2);
const LONGEST_REFUSAL: usize = 600;

pub struct Answered {
    root: Key,
    fingerprint: u64,
    answers: Vec<Answer>,
    /// The API server gave no verdict on one of its pods.
    is_incomplete: bool,
}

/// Recently admitted pods, by [`likeness`].
struct Shared {
    pods: HashMap<String, (Instant, Admitted)>,
    /// An answer that was asked for before then may go by earlier rules.
    settled: Instant,
}

pub struct Trials {
    api: Api,
    /// Answers to first trials are taken in the order of asking, so that no gang gets to the
    /// engine before an older one.
    first: VecDeque<Key>,
    first_in_flight: FuturesOrdered<JoinHandle<Answered>>,
    repeats: VecDeque<Key>,
    repeats_in_flight: FuturesUnordered<JoinHandle<Answered>>,
    /// The gangs whose trial is queued or in flight.
    under_way: BTreeSet<Key>,
    /// When each gang's trial is to be repeated.
    due: BTreeMap<Key, Instant>,
    /// The last pause before a repeat, for each gang that keeps being refused.
    pauses: BTreeMap<Key, Duration>,
    all_due: Instant,
    shared: Arc<Mutex<Shared>>,
}

impl Trials {
    pub fn new(api: &Api) -> Self {
        Self {
            api: api.dry_run(true).with_whole_answers(),
            first: VecDeque::new(),
            first_in_flight: FuturesOrdered::new(),
            repeats: VecDeque::new(),
            repeats_in_flight: FuturesUnordered::new(),
            under_way: BTreeSet::new(),
            due: BTreeMap::new(),
            pauses: BTreeMap::new(),
            all_due: Instant::now() + REPEAT_EVERY,
            shared: Arc::new(Mutex::new(Shared {
                pods: HashMap::new(),
                settled: Instant::now(),
            })),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_empty()
    }

    /// Queues the trials that the cluster's changes call for. Call it before they are taken.
    pub fn notice(&mut self, cluster: &mut Cluster) {
        let StaleTrials {
            everywhere,
            namespaces,
            roots,
        } = std::mem::take(&mut cluster.stale_trials);
        if everywhere || !namespaces.is_empty() {
            *lock(&self.shared) = Shared {
                pods: HashMap::new(),
                settled: Instant::now() + RULES_SETTLE,
            };
            let is_stale = |root: &&Key| everywhere || namespaces.contains(&root.namespace);
            let under_way: Vec<_> = self.under_way.iter().filter(is_stale).cloned().collect();
            cluster
                .tried_waiters()
                .filter(is_stale)
                .chain(&under_way)
                .for_each(|root| self.repeat_soon(root));
        }
        for root in roots.into_iter().chain(cluster.untried_gangs()) {
            if self.under_way.insert(root.clone()) {
                self.first.push_back(root);
            }
        }
    }

    pub fn repeat_soon(&mut self, root: &Key) {
        self.due.insert(root.clone(), Instant::now() + RULES_SETTLE);
    }

    /// Queues the repeats whose time has come.
    pub fn keep_time(&mut self, cluster: &Cluster) {
        let now = Instant::now();
        lock(&self.shared)
            .pods
            .retain(|_, (asked, _)| now < *asked + SHARED_FOR);
        if now >= self.all_due {
            self.all_due = now + REPEAT_EVERY;
            self.due
                .extend(cluster.tried_waiters().map(|root| (root.clone(), now)));
        }
        let ready = self.due.extract_if(.., |root, due| {
            *due <= now && !self.under_way.contains(root)
        });
        for (root, _) in ready.collect::<Vec<_>>() {
            self.under_way.insert(root.clone());
            self.repeats.push_back(root);
        }
    }

    /// Starts queued trials, up to the limits on those in flight.
    pub fn start(&mut self, cluster: &Cluster) {
        while self.first_in_flight.len() < MOST_FIRST_IN_FLIGHT
            && let Some(root) = self.first.pop_front()
        {
            if let Some(trial) = self.spawn(cluster, &root) {
                self.first_in_flight.push_back(trial);
            }
        }
        while self.repeats_in_flight.len() < MOST_REPEATS_IN_FLIGHT
            && let Some(root) = self.repeats.pop_front()
        {
            if let Some(trial) = self.spawn(cluster, &root) {
                self.repeats_in_flight.push(trial);
            }
        }
    }

    fn spawn(&mut self, cluster: &Cluster, root: &Key) -> Option<JoinHandle<Answered>> {
        let Some(trial) = cluster.trial(root) else {
            self.under_way.remove(root);
            self.pauses.remove(root);
            return None;
        };
        Some(tokio::spawn(run(
            self.api.clone(),
            self.shared.clone(),
            trial,
        )))
    }

    /// Waits for a trial to end. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Answered {
        tokio::select! {
            Some(Ok(answered)) = self.first_in_flight.next() => answered,
            Some(Ok(answered)) = self.repeats_in_flight.next() => answered,
            else => std::future::pending().await,
        }
    }

    pub fn settle(
        &mut self,
        cluster: &mut Cluster,
        Answered {
            root,
            fingerprint,
            answers,
            is_incomplete,
        }: Answered,
    ) {
        self.under_way.remove(&root);
        cluster.take_answers(&root, fingerprint, answers);
        let last_pause = self.pauses.remove(&root);
        if is_incomplete || cluster.is_refused(&root) {
            let pause = last_pause.map_or(FIRST_RETRY, |pause| SLOWEST_RETRY.min(pause * 2));
            self.pauses.insert(root.clone(), pause);
            self.due.entry(root).or_insert(Instant::now() + pause);
        }
    }
}

fn lock(shared: &Mutex<Shared>) -> MutexGuard<'_, Shared> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

async fn run(
    api: Api,
    shared: Arc<Mutex<Shared>>,
    Trial {
        root,
        fingerprint,
        pods,
        is_literal,
    }: Trial,
) -> Answered {
    let (path, deadline) = (
        Kind::pod().path(&root.namespace, ""),
        Instant::now() + DEADLINE,
    );
    let mut answered = Answered {
        root,
        fingerprint,
        answers: Vec::new(),
        is_incomplete: false,
    };
    for pod in pods {
        let (likeness, asked) = (likeness(&pod), Instant::now());
        if let Some((_, admitted)) = lock(&shared).pods.get(&likeness) {
            answered.answers.push(Answer::Admitted(admitted.clone()));
            continue;
        }
        let answer = match tokio::time::timeout_at(deadline, api.create(&path, &pod)).await {
            Ok(Ok(admitted)) => Admitted::read(&admitted).map(Answer::Admitted),
            Ok(Err(failure)) => refusal(&failure, text(&pod["metadata"]["name"]), is_literal),
            Err(_) => None,
        };
        if let Some(Answer::Admitted(admitted)) = &answer {
            let mut shared = lock(&shared);
            if asked >= shared.settled {
                shared.pods.insert(likeness, (asked, admitted.clone()));
            }
        }
        answered.is_incomplete |= answer.is_none();
        answered.answers.push(answer.unwrap_or(Answer::Unknown));
    }
    answered
}

/// The pod, less what only names its Job.
fn likeness(pod: &Value) -> String {
    let whole = pod.to_string();
    // The API server writes the values of the labels that these fields name into the pod's rules.
    if whole.contains("atchLabelKeys") {
        return whole;
    }
    let mut pod = pod.clone();
    forget(&mut pod["metadata"], &["name", "ownerReferences"]);
    let of_job = [
        "job-name",
        "controller-uid",
        "batch.kubernetes.io/job-name",
        "batch.kubernetes.io/controller-uid",
    ];
    forget(&mut pod["metadata"]["labels"], &of_job);
    pod.to_string()
}

/// What a failure says of the gang's real pods. `None` if it says nothing, and the trial should be
/// repeated.
fn refusal(failure: &Failure, name: &str, is_literal: bool) -> Option<Answer> {
    let message = failure.to_string();
    let is_about_cede = message.contains("cannot create resource")
        || message.contains("need-cede-running.cede.dev\": failed");
    let is_verdict = matches!(failure.code(), 400 | 403 | 422) || message.contains("webhook \"");
    if is_about_cede || !is_verdict {
        return None;
    }
    let invalid = message.strip_prefix(&format!("Pod \"{name}\" is invalid: "));
    if invalid.is_some() && !is_literal {
        return Some(Answer::Unknown);
    }
    let why = invalid
        .or(message.strip_prefix(&format!("pods \"{name}\" is forbidden: ")))
        .unwrap_or(&message);
    Some(Answer::Refused(why.chars().take(LONGEST_REFUSAL).collect()))
}

/// Why the API server refuses to create a stopped bare Pod again, if that is what the failure says.
pub(super) fn refusal_of_saved_pod(failure: &Failure) -> Option<String> {
    match refusal(failure, "", true)? {
        Answer::Refused(why) => Some(why),
        Answer::Admitted(_) | Answer::Unknown => None,
    }
}

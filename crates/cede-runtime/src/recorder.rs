//! Writes the history in the background, so that its outage stops no scheduling.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use cede_history::{History, Memo};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::metrics::Metrics;

/// Memos kept through an outage: about 6,000 preemptions of one victim.
const BACKLOG: usize = 1 << 16;
/// The end of the backlog, which only the audit log may fill.
const KEPT_FOR_AUDIT: usize = 1 << 12;
const BATCH: usize = 512;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// A server that has vanished without closing its connections never answers.
const SLOWEST_WRITE: Duration = Duration::from_secs(60);

#[expect(clippy::large_enum_variant, reason = "nearly every errand is a memo")]
enum Errand {
    Store(Memo),
    /// Answered once all before it is stored.
    Confirm(oneshot::Sender<()>),
}

#[derive(Clone)]
pub struct Recorder {
    queue: mpsc::Sender<Errand>,
    metrics: Arc<Metrics>,
    /// How many memos have been taken and are not stored yet.
    unstored: Arc<AtomicUsize>,
    /// A set of one, since dropping a set ends its tasks.
    _writer: Arc<JoinSet<()>>,
}

impl Recorder {
    pub fn start(history: History, metrics: Arc<Metrics>) -> Self {
        let (queue, errands) = mpsc::channel(BACKLOG);
        let mut writer = JoinSet::new();
        let unstored = Arc::<AtomicUsize>::default();
        writer.spawn(write(
            history,
            errands,
            Arc::clone(&metrics),
            Arc::clone(&unstored),
        ));
        Self {
            queue,
            metrics,
            unstored,
            _writer: Arc::new(writer),
        }
    }

    /// For memos other than the audit log's.
    pub fn has_room(&self) -> bool {
        self.queue.capacity() > KEPT_FOR_AUDIT
    }

    /// Whether all that was recorded so far is stored.
    pub fn is_caught_up(&self) -> bool {
        self.unstored.load(Ordering::SeqCst) == 0
    }

    /// Whether the backlog took them all.
    pub fn record(&self, memos: impl IntoIterator<Item = Memo>) -> bool {
        let mut dropped = 0;
        for memo in memos {
            let has_room = matches!(memo, Memo::Audit(_)) || self.has_room();
            match self.queue.try_reserve() {
                Ok(place) if has_room => {
                    self.unstored.fetch_add(1, Ordering::SeqCst);
                    place.send(Errand::Store(memo));
                }
                _ => dropped += 1,
            }
        }
        if dropped > 0 {
            self.metrics.history_dropped.inc_by(dropped);
            tracing::error!(
                dropped,
                "the history's backlog is full, so records are lost"
            );
        }
        dropped == 0
    }

    /// Whether all that was recorded so far is stored within `deadline`.
    pub async fn flush(&self, deadline: Duration) -> bool {
        let (reply, stored) = oneshot::channel();
        self.queue.try_send(Errand::Confirm(reply)).is_ok()
            && matches!(timeout(deadline, stored).await, Ok(Ok(())))
    }
}

async fn write(
    history: History,
    mut errands: mpsc::Receiver<Errand>,
    metrics: Arc<Metrics>,
    unstored: Arc<AtomicUsize>,
) {
    let mut batch = Vec::new();
    while errands.recv_many(&mut batch, BATCH).await > 0 {
        let (mut memos, mut replies) = (Vec::new(), Vec::new());
        for errand in batch.drain(..) {
            match errand {
                Errand::Store(memo) => memos.push(memo),
                Errand::Confirm(reply) => replies.push(reply),
            }
        }
        if !memos.is_empty() {
            append_until_stored(&history, &memos, &metrics).await;
            unstored.fetch_sub(memos.len(), Ordering::SeqCst);
        }
        // Whoever asked may have stopped waiting.
        for reply in replies {
            _ = reply.send(());
        }
    }
}

async fn append_until_stored(history: &History, memos: &[Memo], metrics: &Metrics) {
    let append = async || match timeout(SLOWEST_WRITE, history.store(memos)).await {
        Ok(stored) => stored.map_err(|fault| fault.to_string()),
        Err(_) => Err(format!("no answer in {SLOWEST_WRITE:?}")),
    };
    let Err(fault) = append().await else { return };
    tracing::warn!(%fault, "cannot write the history; scheduling goes on, and the history is caught up later");
    metrics.history_failing.set(1);
    let mut pause = FIRST_RETRY;
    loop {
        tokio::time::sleep(pause).await;
        if append().await.is_ok() {
            metrics.history_failing.set(0);
            return tracing::info!("the history is being written again");
        }
        pause = (pause * 2).min(SLOWEST_RETRY);
    }
}

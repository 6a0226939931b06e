//! The database's table of sessions, behind a memory that stands in for it during an outage.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use cede_history::{History, StoredSession};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::now;
use crate::Problem;

const MOST_REMEMBERED: usize = 10_000;
/// How long the memory is believed, since another replica may have led meanwhile.
const BELIEVED: Duration = Duration::from_secs(5);
/// How long a request waits for the database when the memory will do.
const SHORT_WAIT: Duration = Duration::from_secs(2);
const LONG_WAIT: Duration = Duration::from_secs(10);
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// Held while a session's credentials are changed. It has the time of a renewal that has failed.
pub type Turn = Arc<tokio::sync::Mutex<Option<Instant>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Write {
    Add,
    Reseal,
    Remove,
}

struct Entry {
    row: StoredSession,
    /// An ended session is remembered, so that a read that was under way cannot bring it back.
    has_ended: bool,
    /// What the database has yet to be told.
    owed: Option<Write>,
    checked: Instant,
    turn: Turn,
}

impl Entry {
    fn is_live(&self) -> bool {
        !self.has_ended && self.row.expires > now()
    }

    fn is_ahead_of_database(&self) -> bool {
        self.has_ended || self.owed.is_some()
    }
}

#[derive(Default)]
struct Memory(HashMap<String, Entry>);

impl Memory {
    fn entry(&mut self, row: &StoredSession) -> &mut Entry {
        if self.0.len() >= MOST_REMEMBERED && !self.0.contains_key(&row.id) {
            let worth = |entry: &&Entry| (entry.owed.is_some(), entry.is_live(), entry.checked);
            if let Some(least) = self.0.values().min_by_key(worth) {
                self.0.remove(&least.row.id.clone());
            }
        }
        self.0.entry(row.id.clone()).or_insert_with(|| Entry {
            row: row.clone(),
            has_ended: false,
            owed: None,
            checked: Instant::now(),
            turn: Turn::default(),
        })
    }
}

#[derive(Clone)]
pub struct Table {
    history: History,
    memory: Arc<Mutex<Memory>>,
    /// One task does all the writing, so that writes arrive in order.
    is_writing: watch::Sender<bool>,
}

fn unreadable() -> Problem {
    Problem::unavailable("the database that keeps sessions does not answer; try again shortly")
}

impl Table {
    pub fn new(history: History) -> Self {
        Self {
            history,
            memory: Arc::default(),
            is_writing: watch::Sender::new(false),
        }
    }

    fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it has ended or expired.
    pub async fn get(&self, id: &str) -> Result<Option<StoredSession>, Problem> {
        let (is_due, before) = match self.memory().0.get_mut(id) {
            None => (true, None),
            Some(entry) if entry.is_ahead_of_database() || entry.checked.elapsed() < BELIEVED => {
                (false, None)
            }
            Some(entry) => {
                entry.checked = Instant::now();
                (true, Some(entry.row.sealed.clone()))
            }
        };
        if is_due {
            self.catch_up(id, before).await?;
        }
        let memory = self.memory();
        let live = memory.0.get(id).filter(|entry| entry.is_live());
        Ok(live.map(|entry| entry.row.clone()))
    }

    /// `before` is what the memory had sealed, if it knew the session.
    async fn catch_up(&self, id: &str, before: Option<String>) -> Result<(), Problem> {
        let wait = before.as_ref().map_or(LONG_WAIT, |_| SHORT_WAIT);
        let Ok(Ok(stored)) = timeout(wait, self.history.session(id)).await else {
            return before.map(drop).ok_or_else(unreadable);
        };
        let mut memory = self.memory();
        match (memory.0.get_mut(id), stored) {
            (Some(entry), _)
                if entry.is_ahead_of_database() || Some(&entry.row.sealed) != before.as_ref() => {}
            (Some(entry), Some(row)) => entry.row = row,
            (Some(entry), None) => entry.has_ended = true,
            (None, Some(row)) => _ = memory.entry(&row),
            (None, None) => {}
        }
        Ok(())
    }

    /// One user's live sessions or everyone's, newest first.
    pub async fn list(&self, user: Option<&str>) -> Result<Vec<StoredSession>, Problem> {
        let stored = timeout(LONG_WAIT, self.history.sessions(user, now())).await;
        let mut rows = stored.map_err(|_| unreadable())??;
        let memory = self.memory();
        let is_ahead = |id: &String| memory.0.get(id).is_some_and(Entry::is_ahead_of_database);
        rows.retain(|row| !is_ahead(&row.id));
        let unwritten = (memory.0.values())
            .filter(|entry| entry.is_live() && entry.owed.is_some())
            .filter(|entry| user.is_none_or(|user| entry.row.user == user));
        rows.extend(unwritten.map(|entry| entry.row.clone()));
        rows.sort_by_cached_key(|row| (Reverse(row.began), row.id.clone()));
        Ok(rows)
    }

    /// Those of a user's live sessions that can be used while the database is away.
    pub fn remembered(&self, user: &str) -> Vec<StoredSession> {
        let memory = self.memory();
        let own = (memory.0.values()).filter(|entry| entry.is_live() && entry.row.user == user);
        own.map(|entry| entry.row.clone()).collect()
    }

    pub fn turn(&self, row: &StoredSession) -> Turn {
        self.memory().entry(row).turn.clone()
    }

    pub async fn add(&self, row: &StoredSession) {
        self.memory().entry(row).owed = Some(Write::Add);
        self.settle().await;
    }

    pub async fn reseal(&self, row: &StoredSession, sealed: String) {
        {
            let mut memory = self.memory();
            let entry = memory.entry(row);
            entry.row.sealed = sealed;
            entry.owed.get_or_insert(Write::Reseal);
        }
        self.settle().await;
    }

    pub async fn end(&self, rows: &[StoredSession]) {
        for row in rows {
            let mut memory = self.memory();
            let entry = memory.entry(row);
            (entry.has_ended, entry.owed) = (true, Some(Write::Remove));
            entry.row.sealed = String::new();
        }
        self.settle().await;
    }

    /// Waits a little for the database to have all that it is owed. The writing goes on regardless.
    async fn settle(&self) {
        if !self.is_writing.send_replace(true) {
            tokio::spawn(self.clone().write_what_is_owed());
        }
        let mut is_writing = self.is_writing.subscribe();
        let _ = timeout(SHORT_WAIT, is_writing.wait_for(|is_writing| !is_writing)).await;
    }

    async fn write_what_is_owed(self) {
        let mut has_warned = false;
        while let Some((write, row)) = self.next_write() {
            let written = match write {
                Write::Add => self.history.add_session(&row).await,
                Write::Reseal => self.history.reseal_session(&row.id, &row.sealed).await,
                Write::Remove => self.history.remove_session(&row.id).await,
            };
            if let Err(fault) = written {
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!(%fault, "sessions are kept in memory until the database is back");
                }
                sleep(BETWEEN_TRIES).await;
            } else if let Some(entry) = self.memory().0.get_mut(&row.id)
                && (entry.owed, &entry.row) == (Some(write), &row)
            {
                entry.owed = None;
            }
        }
    }

    fn next_write(&self) -> Option<(Write, StoredSession)> {
        let memory = self.memory();
        let next = (memory.0.values()).find_map(|entry| Some((entry.owed?, entry.row.clone())));
        // Under the lock, so that a change is either seen here or starts another writer.
        if next.is_none() {
            self.is_writing.send_replace(false);
        }
        next
    }
}

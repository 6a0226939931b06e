//! The data directory, and what the server's parts share.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cede_engine::{Event, Time, WorkloadId};
use cede_runtime::{CheckedV2, StoreError};
use tokio::sync::{Mutex, mpsc, watch};

use crate::database::{self, Database, JobRow};
use crate::shell::Shell;
use crate::{Change, FreezeNote, FrozenJob};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the data directory {}; give --data-dir one that you may write", path.display())]
    Directory { path: PathBuf, source: io::Error },
    #[error("another cede server is using {}; stop it, or give --data-dir another directory", .0.display())]
    InUse(PathBuf),
    #[error("cannot open {}; if a later release of cede wrote it, upgrade cede", path.display())]
    Database {
        path: PathBuf,
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

/// A change that the driver is told of once the change is stored.
pub(crate) enum News {
    /// One job or an array's, with the shell that they share.
    Submitted(Vec<JobRow>, Arc<Shell>),
    /// Each job is given with its number, since its id may have passed to a later one. The
    /// suspension says who is behind a [`Change::Suspend`].
    Changed(
        Vec<(WorkloadId, i64)>,
        Change,
        Option<cede_engine::Suspension>,
    ),
    /// The supervisor of this job's run has gone.
    Unsupervised(WorkloadId),
    Event(Box<Event>),
    /// A project, a tenant, a reservation or the settings have changed.
    Object(Box<CheckedV2>),
}

/// An open data directory. Cheap to clone.
#[derive(Clone)]
pub struct Machine {
    pub(crate) directory: Arc<Path>,
    pub(crate) database: Database,
    pub(crate) news: mpsc::UnboundedSender<News>,
    pub(crate) inbox: Arc<Mutex<mpsc::UnboundedReceiver<News>>>,
    /// Held from a write of jobs until the driver is told, so that it hears in the order of writing.
    pub(crate) turn: Arc<Mutex<()>>,
    /// Changes whenever a job ends. It holds the jobs, by number, whose ends the database has had no
    /// room for.
    pub(crate) endings: watch::Sender<BTreeMap<i64, JobRow>>,
    pub(crate) frozen: watch::Sender<Vec<FrozenJob>>,
    pub(crate) freeze_notes: watch::Sender<Vec<FreezeNote>>,
    pub(crate) card_desk: crate::cards::desk::Desk,
    _lock: Arc<File>,
}

pub(crate) fn now() -> Time {
    jiff::Timestamp::now().into()
}

pub(crate) fn unstored(error: sqlx::Error) -> StoreError {
    StoreError::Unavailable(format!(
        "nothing was changed, because the data directory cannot be written ({error}); check that its disk has room"
    ))
}

pub(crate) fn unreadable(error: sqlx::Error) -> StoreError {
    StoreError::Unavailable(format!("the database cannot be read: {error}"))
}

impl Machine {
    /// Takes a data directory for this process alone, for as long as the file stays open.
    pub fn lock(directory: &Path) -> Result<File, Error> {
        let unusable = |source| Error::Directory {
            path: directory.into(),
            source,
        };
        DirBuilder::new()
            .recursive(true)
            .mode(0o755)
            .create(directory)
            .map_err(unusable)?;
        let lock = private(&directory.join("lock")).map_err(unusable)?;
        match lock.try_lock() {
            Ok(()) => Ok(lock),
            Err(fs::TryLockError::WouldBlock) => Err(Error::InUse(directory.into())),
            Err(fs::TryLockError::Error(error)) => Err(unusable(error)),
        }
    }

    pub async fn open(directory: &Path) -> Result<Self, Error> {
        let lock = Self::lock(directory)?;
        let unusable = |source| Error::Directory {
            path: directory.into(),
            source,
        };
        let directory = directory.canonicalize().map_err(unusable)?;
        // Jobs' environments are in the database, and other users reach the socket through this
        // directory.
        for name in [database::FILE, "history.db"] {
            private(&directory.join(name)).map_err(unusable)?;
        }
        // Users reach their own runs' and logs' files by name, and cannot list the others.
        for name in ["runs", "logs"] {
            let path = directory.join(name);
            fs::create_dir_all(&path)
                .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o711)))
                .map_err(unusable)?;
        }
        let database = Database::open(&directory)
            .await
            .map_err(|source| Error::Database {
                path: directory.join(database::FILE),
                source,
            })?;
        let (news, inbox) = mpsc::unbounded_channel();
        Ok(Self {
            directory: directory.into(),
            database,
            news,
            inbox: Arc::new(Mutex::new(inbox)),
            turn: Arc::default(),
            endings: watch::Sender::default(),
            frozen: watch::Sender::default(),
            freeze_notes: watch::Sender::default(),
            card_desk: Default::default(),
            _lock: Arc::new(lock),
        })
    }

    pub(crate) fn tell(&self, news: News) {
        // The receiver lives as long as any sender does.
        let _ = self.news.send(news);
    }

    /// Shows a job as ended if it is, though the database does not say so yet.
    pub(crate) fn add_unstored_ending(&self, row: &mut JobRow) {
        if let Some(ended) = self.endings.borrow().get(&row.number) {
            row.clone_from(ended);
        }
    }

    pub(crate) fn log_path(&self, number: i64) -> PathBuf {
        self.directory.join(format!("logs/{number}.log"))
    }
}

/// Opens a file to append to, and makes it for the server's user alone if it is missing.
pub(crate) fn private(path: &Path) -> io::Result<File> {
    OpenOptions::new()
        .create(true)
        .append(true)
        .mode(0o600)
        .open(path)
}

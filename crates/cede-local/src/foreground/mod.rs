//! The client's end of a job in the foreground.
//!
//! The job is started by a supervisor like any other, so it is stopped, limited and found again in
//! the same way. The client hands that supervisor its input and output through a socket in the
//! run's directory, and the job ends when that connection does. The server takes no part, and may
//! restart meanwhile.

mod terminal;

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use self::terminal::Terminal;
use crate::Outcome;
use crate::runs::{Cut, Exit, RunDirectory};

/// A way to a run's socket that fits a socket's address, however deep the data directory is.
pub(crate) struct SocketPath(OwnedFd);

impl SocketPath {
    pub fn in_run(run: &RunDirectory) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        Ok(Self(rustix::fs::open(&run.0, flags, Mode::empty())?))
    }

    /// Good for as long as `self` lives.
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}/caller", self.0.as_raw_fd()).into()
    }
}

/// Whether this process was started with the signal ignored, as `nohup` does. Ask before catching it.
pub fn is_ignored(signal: rustix::process::Signal) -> bool {
    crate::supervisor::Process::this().ignores(signal)
}

/// A job that has this process's input and output. Dropping it ends the job.
pub struct Attached {
    lifeline: UnixStream,
    /// What has come of the supervisor's last word.
    heard: Vec<u8>,
    terminal: Option<Terminal>,
}

impl Attached {
    /// `None` while the job with this number has no supervisor that waits for its caller.
    pub fn to(data_dir: &Path, number: i64) -> io::Result<Option<Self>> {
        let socket = SocketPath::in_run(&RunDirectory::of(data_dir, number));
        let Ok(lifeline) =
            socket.and_then(|socket| std::os::unix::net::UnixStream::connect(socket.path()))
        else {
            return Ok(None);
        };
        let terminal = match Terminal::open()? {
            Some((terminal, inner)) => {
                let errors = io::stderr();
                let errors = if rustix::termios::isatty(&errors) {
                    inner.as_fd()
                } else {
                    errors.as_fd()
                };
                send(&lifeline, [inner.as_fd(), inner.as_fd(), errors])?;
                Some(terminal)
            }
            None => {
                let (input, nothing) = (io::stdin(), std::fs::File::open("/dev/null")?);
                // Job control does not reach the job, which would take the keys meant for the shell.
                let input = if terminal::is_in_background() {
                    nothing.as_fd()
                } else {
                    input.as_fd()
                };
                send(
                    &lifeline,
                    [input, io::stdout().as_fd(), io::stderr().as_fd()],
                )?;
                None
            }
        };
        lifeline.set_nonblocking(true)?;
        Ok(Some(Self {
            lifeline: UnixStream::from_std(lifeline)?,
            heard: Vec::new(),
            terminal,
        }))
    }

    /// Whether the job has a terminal of its own. Keys such as Ctrl-C then go to the job, and a
    /// line that this process prints must end with `\r\n`.
    pub const fn has_terminal(&self) -> bool {
        self.terminal.is_some()
    }

    /// Call it when this process's terminal has changed its size.
    pub fn resize(&self) {
        self.terminal.iter().for_each(Terminal::resize);
    }

    /// Has the job stopped, with its grace.
    pub async fn end(&mut self) {
        // The supervisor may have gone already.
        let _ = self.lifeline.shutdown().await;
    }

    /// Waits until the job's processes are gone, and returns how it ended as far as its supervisor
    /// could tell. `None` if this process's terminal goes first. Dropping the future loses nothing.
    pub async fn ending(&mut self) -> Option<Outcome> {
        let lost = async {
            match &self.terminal {
                Some(terminal) => terminal.lost().await,
                None => std::future::pending().await,
            }
        };
        let heard = async {
            while self
                .lifeline
                .read_buf(&mut self.heard)
                .await
                .is_ok_and(|bytes| bytes > 0)
            {}
        };
        tokio::select! {
            () = lost => return None,
            () = heard => {}
        }
        let exit = serde_json::from_slice::<Exit>(&self.heard).ok();
        // Without its supervisor's word, processes may be left that keep the terminal open.
        if let Some(terminal) = self.terminal.as_mut().filter(|_| exit.is_some()) {
            terminal.drain();
        }
        Some(match exit.map(|exit| (exit.cut, exit.stopped, exit.code)) {
            Some((Some(Cut::TimeLimit), ..)) => Outcome::TimedOut,
            Some((Some(Cut::OutOfMemory), ..)) => Outcome::OutOfMemory,
            Some((Some(Cut::Abandoned), ..)) => Outcome::Cancelled,
            Some((None, false, code)) => Outcome::of_exit_code(Some(code)),
            Some((None, true, _)) | None => Outcome::Stopped {
                why: "no server answers to say why".into(),
            },
        })
    }
}

fn send(socket: impl AsFd, files: [BorrowedFd; 3]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    // Files travel only beside some data.
    let sent = rustix::net::sendmsg(
        socket,
        &[IoSlice::new(&[0])],
        &mut control,
        SendFlags::NOSIGNAL,
    );
    match sent {
        // A supervisor that was told to stop at this moment closes the lifeline, which says the rest.
        Ok(_) | Err(rustix::io::Errno::PIPE) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

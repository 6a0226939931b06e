//! A pseudo-terminal for a job in the foreground, relayed to the caller's own terminal.
//!
//! The caller's terminal belongs to the caller's session, so the job could not control it: a shell
//! would have no job control, and Ctrl-C would not reach what it runs.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, Termios};
use tokio::sync::Notify;

/// While it lives, the caller's terminal passes every key on as it is.
pub struct Terminal {
    outer: File,
    /// How the caller's terminal was set.
    before: Termios,
    printer: Option<JoinHandle<()>>,
    lost: Arc<Notify>,
}

impl Terminal {
    /// With the job's end of it. `None` unless this process reads and writes a terminal, in that
    /// terminal's foreground.
    pub fn open() -> io::Result<Option<(Self, OwnedFd)>> {
        let (input, output) = (io::stdin(), io::stdout());
        let is_in_front = termios::tcgetpgrp(&input) == Ok(rustix::process::getpgrp());
        if !is_in_front || !termios::isatty(&output) {
            return Ok(None);
        }
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let outer = File::from(pty::openpt(flags)?);
        pty::unlockpt(&outer)?;
        let (inner, before) = (
            pty::ioctl_tiocgptpeer(&outer, flags)?,
            termios::tcgetattr(&input)?,
        );
        termios::tcsetattr(&inner, OptionalActions::Now, &before)?;
        let (keys, screen) = (
            input.as_fd().try_clone_to_owned()?,
            output.as_fd().try_clone_to_owned()?,
        );
        let (to_job, from_job) = (outer.try_clone()?, outer.try_clone()?);
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(&input, OptionalActions::Drain, &raw)?;
        let lost = Arc::new(Notify::new());
        let notice = lost.clone();
        // A terminal in raw mode has no end of input, so its end means that it has hung up.
        std::thread::spawn(move || {
            if relay(keys.into(), to_job) == Closed::Source {
                notice.notify_one();
            }
        });
        let printer = Some(std::thread::spawn(|| _ = relay(from_job, screen.into())));
        let terminal = Self {
            outer,
            before,
            printer,
            lost,
        };
        terminal.resize();
        Ok(Some((terminal, inner)))
    }

    pub fn resize(&self) {
        // A terminal that has no size leaves the job's as it is.
        let _ = termios::tcgetwinsize(io::stdout())
            .and_then(|size| termios::tcsetwinsize(&self.outer, size));
    }

    /// Waits until the caller's terminal has hung up.
    pub async fn lost(&self) {
        self.lost.notified().await;
    }

    /// Waits until all that the job wrote is shown. Call it once its processes are gone.
    pub fn drain(&mut self) {
        self.printer.take().map(JoinHandle::join);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        // The terminal may have hung up.
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.before);
    }
}

/// Whether this process's input is its terminal, and another process is in that terminal's foreground.
pub fn is_in_background() -> bool {
    termios::tcgetpgrp(io::stdin()).is_ok_and(|front| front != rustix::process::getpgrp())
}

#[derive(PartialEq)]
enum Closed {
    Source,
    Sink,
}

/// Copies until one side closes, and says which.
fn relay(mut source: File, mut sink: File) -> Closed {
    let mut buffer = [0; 16 << 10];
    loop {
        match source.read(&mut buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Ok(0) | Err(_) => return Closed::Source,
            Ok(bytes) if sink.write_all(&buffer[..bytes]).is_err() => return Closed::Sink,
            Ok(_) => {}
        }
    }
}

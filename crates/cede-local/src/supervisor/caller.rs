//! The supervisor's end of its connection to the `cede run` of a job in the foreground.

use std::io::{self, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::POLL_INTERVAL;
use crate::Caller;
use crate::foreground::SocketPath;
use crate::runs::{Exit, RunDirectory};

/// A caller that is alive comes at once, unless it has been paused.
const PATIENCE: Duration = Duration::from_secs(10);

/// It closes when the caller has gone, however that went, or wants the job ended.
pub struct Lifeline(UnixStream);

impl Lifeline {
    /// Waits for the caller's input, output and errors. `None` if they do not come, or if the run is
    /// told to stop first.
    pub fn await_caller(
        run: &RunDirectory,
        caller: &Caller,
    ) -> io::Result<Option<(Self, [OwnedFd; 3])>> {
        let socket = SocketPath::in_run(run)?;
        let listener = UnixListener::bind(socket.path())?;
        std::fs::set_permissions(socket.path(), PermissionsExt::from_mode(0o600))?;
        caller.give(&socket.path())?;
        listener.set_nonblocking(true)?;
        let began = Instant::now();
        while began.elapsed() < PATIENCE && !run.is_asked_to_stop() {
            if let Ok((stream, _)) = listener.accept()
                && rustix::net::sockopt::socket_peercred(&stream)?.uid.as_raw() == caller.uid
                && let Some(streams) = receive(&stream)
            {
                stream.set_nonblocking(true)?;
                return Ok(Some((Self(stream), streams)));
            }
            std::thread::sleep(POLL_INTERVAL);
        }
        Ok(None)
    }

    pub fn is_cut(&self) -> bool {
        let read = (&self.0).read(&mut [0]);
        !read.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }

    /// The caller can then exit as its command did, even while no server runs.
    pub fn tell(&self, exit: Exit) {
        // The caller may have gone.
        let _ = (&self.0).write_all(crate::database::json(&exit).as_bytes());
    }
}

fn receive(stream: &UnixStream) -> Option<[OwnedFd; 3]> {
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let (mut control, mut byte) = (RecvAncillaryBuffer::new(&mut space), [0]);
    let data = &mut [IoSliceMut::new(&mut byte)];
    rustix::net::recvmsg(stream, data, &mut control, RecvFlags::CMSG_CLOEXEC).ok()?;
    let Some(RecvAncillaryMessage::ScmRights(files)) = control.drain().next() else {
        return None;
    };
    Vec::from_iter(files).try_into().ok()
}

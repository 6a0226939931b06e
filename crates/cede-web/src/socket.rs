//! The Unix socket in the data directory, where the kernel says who is calling.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::pin::pin;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::extract::{ConnectInfo, Request};
use axum::middleware::map_request;
use axum::serve::IncomingStream;
use cede_runtime::{Denied, User};
use tokio::net::UnixListener;
use tokio::sync::oneshot;

use crate::server::GRACE;
use crate::{BindError, Problem};

const NAME: &str = "cede.sock";
/// A socket's address holds no longer path on any system.
const LONGEST_PATH: usize = 103;

/// The process at the other end of the socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer {
    pub uid: u32,
    pub gid: u32,
    pub pid: Option<i32>,
}

#[derive(Clone)]
struct Credentials(Option<Peer>);

impl Connected<IncomingStream<'_, UnixListener>> for Credentials {
    fn connect_info(stream: IncomingStream<'_, UnixListener>) -> Self {
        Self(stream.io().peer_cred().ok().map(|peer| Peer {
            uid: peer.uid(),
            gid: peer.gid(),
            pid: peer.pid(),
        }))
    }
}

/// A way to the socket that fits a socket's address, however deep the data directory is.
#[derive(Debug)]
pub struct SocketPath {
    path: PathBuf,
    /// A long path is reached through this open directory.
    _directory: Option<File>,
}

impl SocketPath {
    pub fn new(data_dir: &Path) -> Self {
        let path = data_dir.join(NAME);
        if path.as_os_str().len() > LONGEST_PATH
            && let Ok(open) = File::open(data_dir)
        {
            return Self {
                path: format!("/proc/self/fd/{}/{NAME}", open.as_raw_fd()).into(),
                _directory: Some(open),
            };
        }
        Self {
            path,
            _directory: None,
        }
    }

    /// Good for as long as `self` lives.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

pub struct Socket {
    listener: UnixListener,
    path: SocketPath,
}

impl Socket {
    /// Replaces any socket that is there, so the caller must hold the data directory's lock. Anyone
    /// who can reach the directory may connect, and then has only their own rights.
    pub fn bind(data_dir: &Path) -> Result<Self, BindError> {
        let bind = || {
            let path = SocketPath::new(data_dir);
            fs::remove_file(path.path()).or_else(|fault| match fault.kind() {
                io::ErrorKind::NotFound => Ok(()),
                _ => Err(fault),
            })?;
            let listener = UnixListener::bind(path.path())?;
            fs::set_permissions(path.path(), Permissions::from_mode(0o666))?;
            Ok(Self { listener, path })
        };
        bind().map_err(|source| BindError::Socket {
            path: data_dir.join(NAME),
            source,
        })
    }

    /// Each request carries its [`Peer`], and the [`User`] that `user_of` makes of it, as
    /// extensions.
    pub async fn serve(
        self,
        router: Router,
        user_of: impl Fn(Peer) -> User + Clone + Send + Sync + 'static,
        shutdown: impl Future<Output = ()>,
    ) -> io::Result<()> {
        let sign_in = move |ConnectInfo(Credentials(peer)), mut request: Request| {
            let signed = peer.map(|peer| {
                request.extensions_mut().insert(user_of(peer));
                request.extensions_mut().insert(peer);
                request
            });
            async {
                signed.ok_or_else(|| {
                    Problem::from(Denied::Unknown("the socket names no caller".into()))
                })
            }
        };
        let service = router
            .layer(map_request(sign_in))
            .into_make_service_with_connect_info::<Credentials>();
        let (stop, stopped) = oneshot::channel::<()>();
        let serving =
            axum::serve(self.listener, service).with_graceful_shutdown(async { _ = stopped.await });
        let mut serving = pin!(serving.into_future());
        tokio::select! {
            ended = &mut serving => return ended,
            () = shutdown => drop(stop),
        }
        // The next server replaces one that cannot be removed.
        let _ = fs::remove_file(self.path.path());
        tokio::time::timeout(GRACE, serving).await.unwrap_or(Ok(()))
    }
}

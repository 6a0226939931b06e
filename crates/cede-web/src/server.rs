//! Listening, with or without TLS.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::pin::pin;
use std::time::Duration;

use axum::Router;
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use hyper_util::rt::TokioTimer;

/// How long requests in progress get at shutdown.
pub const GRACE: Duration = Duration::from_secs(3);
const SLOWEST_HEADERS: Duration = Duration::from_secs(30);

/// PEM files.
#[derive(Clone, Debug)]
pub struct Certificate {
    pub chain: PathBuf,
    pub key: PathBuf,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen on {address}; choose another address with --listen")]
    Address {
        address: SocketAddr,
        source: io::Error,
    },
    #[error("cannot listen on {}; choose another directory with --data-dir", path.display())]
    Socket { path: PathBuf, source: io::Error },
    #[error("cannot use the certificate {} with the key {}; both must be PEM files", .files.chain.display(), .files.key.display())]
    Certificate {
        files: Certificate,
        source: io::Error,
    },
}

pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    tls: Option<RustlsConfig>,
}

impl Server {
    /// Plain HTTP unless given a certificate.
    pub async fn bind(
        address: SocketAddr,
        certificate: Option<&Certificate>,
    ) -> Result<Self, BindError> {
        let tls = match certificate {
            Some(files) => Some(
                RustlsConfig::from_pem_file(&files.chain, &files.key)
                    .await
                    .map_err(|source| BindError::Certificate {
                        files: files.clone(),
                        source,
                    })?,
            ),
            None => None,
        };
        let bound = async {
            let listener = tokio::net::TcpListener::bind(address).await?.into_std()?;
            Ok(Self {
                address: listener.local_addr()?,
                listener,
                tls,
            })
        };
        bound
            .await
            .map_err(|source| BindError::Address { address, source })
    }

    /// With the port that the system chose, if asked for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub async fn serve(self, router: Router, shutdown: impl Future<Output = ()>) -> io::Result<()> {
        let handle = axum_server::Handle::new();
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        let mut serving = pin!(async {
            let mut server = axum_server::from_tcp(self.listener)?.handle(handle.clone());
            server
                .http_builder()
                .http1()
                .timer(TokioTimer::new())
                .header_read_timeout(SLOWEST_HEADERS);
            match self.tls {
                Some(tls) => {
                    server
                        .acceptor(RustlsAcceptor::new(tls))
                        .serve(service)
                        .await
                }
                None => server.serve(service).await,
            }
        });
        tokio::select! {
            ended = &mut serving => return ended,
            () = shutdown => handle.graceful_shutdown(Some(GRACE)),
        }
        serving.await
    }
}

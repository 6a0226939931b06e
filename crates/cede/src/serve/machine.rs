//! Wires up the one-machine server.

use std::io;
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use cede_local::{Caller, Cards, LocalDriver, Machine, user_of};
use cede_runtime::{Handle, Runtime};
use cede_telemetry::Monitor;
use cede_web::{Peer, Server, Socket};
use miette::{IntoDiagnostic, Result, ensure, miette};

use super::{Args, Shutdown};

pub struct MachineServer {
    pub machine: Machine,
    pub url: String,
    runtime: Runtime,
    driver: LocalDriver,
    monitor: Monitor,
    server: Server,
    socket: Socket,
}

pub(super) fn caller(peer: Peer) -> Caller {
    Caller::new(peer.uid, peer.gid, peer.pid)
}

/// Serves the command line, whose users the kernel names.
pub(super) async fn serve_socket(
    socket: Socket,
    routes: Router,
    handle: &Handle,
    shutdown: &Shutdown,
) -> io::Result<()> {
    // A command sent just after the server was started waits here for the first plan.
    super::await_first_plan(handle, shutdown).await;
    socket
        .serve(
            routes,
            |peer| user_of(&caller(peer)),
            shutdown.clone().wait(),
        )
        .await
}

impl MachineServer {
    pub async fn open(args: &Args, data_dir: &Path) -> Result<Self> {
        let cards = args
            .virtual_gpus
            .map_or_else(Cards::discover, Cards::pretend);
        ensure!(
            cards.count() > 0,
            help =
                "To try cede without one, pass --virtual-gpus N. For a cluster, pass --kubernetes.",
            "this machine has no AMD or NVIDIA GPU that cede can find"
        );
        let machine = Machine::open(data_dir).await.into_diagnostic()?;
        let (server, monitor) = (args.bind().await?, Monitor::default());
        let url = args.own_url(&server);
        tracing::info!(gpus = cards.count(), data_dir = %data_dir.display(), "serving at {url}; `cede token` issues a token for the console");
        let driver = LocalDriver::new(
            machine.clone(),
            cards,
            args.advertised_url(&server),
            monitor.clone(),
            args.telemetry.scraper(),
            args.telemetry.interval(),
        );
        let runtime = Runtime::new(args.history(data_dir).await?);
        Ok(Self {
            machine,
            url,
            runtime,
            driver,
            monitor,
            server,
            socket: Socket::bind(data_dir).into_diagnostic()?,
        })
    }

    pub fn handle(&self) -> Handle {
        self.runtime.handle()
    }

    /// Jobs go on running when it ends, and the next server picks them up.
    pub async fn serve(self, shutdown: Shutdown) -> Result<()> {
        let Self {
            machine,
            mut runtime,
            driver,
            monitor,
            server,
            socket,
            ..
        } = self;
        let (handle, shared) = (runtime.handle(), Arc::new(machine.clone()));
        let api = cede_web::router_v2(handle.clone(), shared.clone(), shared, monitor);
        let with_caller = async |mut request: Request| {
            request
                .extensions()
                .get::<Peer>()
                .copied()
                .map(|peer| request.extensions_mut().insert(caller(peer)));
            request
        };
        // Only the socket gets the routes that start processes.
        let local = cede_local::routes(machine, handle.clone())
            .layer(axum::middleware::map_request(with_caller))
            .merge(api.clone());
        let scheduling = async {
            let ended = runtime.run(driver, shutdown.clone().wait()).await;
            shutdown.begin();
            ended.map_err(|fault| miette!("cannot go on scheduling: {fault}"))
        };
        let on_socket = serve_socket(socket, local, &handle, &shutdown);
        let (scheduled, over_tcp, on_socket) = tokio::join!(
            scheduling,
            server.serve(api, shutdown.clone().wait()),
            on_socket
        );
        scheduled.and(over_tcp.and(on_socket).into_diagnostic())
    }
}

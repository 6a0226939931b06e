//! Wires up the one-machine server.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use cede_api::Quantity;
use cede_local::{Caller, CallerProcess, Cards, Cgroups, LocalDriver, Machine, user_of};
use cede_notify::Notifier;
use cede_runtime::{Handle, Runtime};
use cede_telemetry::Monitor;
use cede_web::{Peer, Server, Socket};
use miette::{IntoDiagnostic, Result, bail, ensure, miette};

use super::Shutdown;

/// For --cgroup.
const NO_CGROUP: &str = "none";

#[derive(clap::Args)]
#[group(id = "machine", conflicts_with = "kubernetes")]
pub struct Args {
    /// Kill a job that uses more than its --memory. It needs cgroup v2, and root or a --cgroup.
    #[arg(long, help_heading = "One machine")]
    enforce_memory: bool,
    /// The directory in which to make each job's cgroup, or none [default: the server's own, or
    /// /sys/fs/cgroup/cede with --enforce-memory].
    #[arg(long, value_name = "DIR", help_heading = "One machine")]
    cgroup: Option<PathBuf>,
    /// The space for the logs of ended jobs, the oldest of which go first. One log keeps its last tenth of this.
    #[arg(long, value_name = "BYTES", default_value = "10Gi", value_parser = log_space, help_heading = "One machine")]
    log_space: u64,
}

fn log_space(text: &str) -> Result<u64, String> {
    let bytes = text
        .parse::<Quantity>()
        .map_err(|fault| fault.to_string())?
        .units();
    (bytes >= 1 << 20)
        .then_some(bytes)
        .ok_or_else(|| "write 1Mi or more, like 10Gi".into())
}

impl Args {
    /// A server that was not asked for cgroups does without them where it cannot have them.
    fn cgroups(&self) -> Result<Option<Cgroups>> {
        let found = match self.cgroup.as_deref() {
            Some(none) if none == NO_CGROUP && !self.enforce_memory => return Ok(None),
            Some(none) if none == NO_CGROUP => Err("--cgroup is none".into()),
            parent => Cgroups::new(parent, self.enforce_memory),
        };
        match &found {
            Ok(all) => tracing::info!("each job gets a cgroup in {}", all.parent().display()),
            Err(why) if self.enforce_memory || self.cgroup.is_some() => bail!(
                help = "Run as root on a system with cgroup v2, give --cgroup one that is delegated to you and has no processes, or leave out --enforce-memory and --cgroup.",
                "cannot put jobs in cgroups: {why}"
            ),
            Err(why) => tracing::info!("jobs are tracked without cgroups: {why}"),
        }
        Ok(found.ok())
    }
}

pub struct MachineServer {
    pub machine: Machine,
    pub url: String,
    runtime: Runtime,
    driver: LocalDriver,
    notifier: Notifier,
    api: Router,
    server: Server,
    socket: Socket,
    log_space: u64,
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
    pub async fn open(args: &super::Args, data_dir: &Path) -> Result<Self> {
        let cards = args
            .virtual_gpus
            .map_or_else(Cards::discover, Cards::pretend);
        ensure!(
            cards.count() > 0,
            help =
                "To try cede without one, pass --virtual-gpus N. For a cluster, pass --kubernetes.",
            "this machine has no AMD or NVIDIA GPU that cede can find"
        );
        let cgroups = args.machine.cgroups()?;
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
        )
        .with_cgroups(cgroups);
        let runtime = Runtime::new(args.history(data_dir).await?);
        let shared = Arc::new(machine.clone());
        let notifier = Notifier::new(runtime.handle(), shared.clone(), shared.clone());
        let site = cede_web::Site::new(runtime.handle(), shared.clone(), shared, monitor)
            .with_notifier(notifier.clone());
        Ok(Self {
            machine,
            url,
            runtime,
            driver,
            notifier,
            api: args.router(site)?,
            server,
            socket: Socket::bind(data_dir).into_diagnostic()?,
            log_space: args.machine.log_space,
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
            notifier,
            api,
            server,
            socket,
            log_space,
            ..
        } = self;
        let handle = runtime.handle();
        let with_caller = async |mut request: Request| {
            if let Some(peer) = request.extensions().get::<Peer>().copied() {
                request.extensions_mut().insert(caller(peer));
                peer.pid
                    .map(|pid| request.extensions_mut().insert(CallerProcess::from(pid)));
            }
            request
        };
        // Only the socket gets the routes that start processes.
        let local = cede_local::routes(machine.clone(), handle.clone())
            .layer(axum::middleware::map_request(with_caller))
            .merge(api.clone());
        let stopped = Shutdown::new();
        let scheduling = async {
            let ended = tokio::select! {
                ended = runtime.run(driver, shutdown.clone().wait()) => ended,
                never = machine.keep_house(log_space) => match never {},
            };
            shutdown.begin();
            stopped.begin();
            ended.map_err(|fault| miette!("cannot go on scheduling: {fault}"))
        };
        let on_socket = serve_socket(socket, local, &handle, &shutdown);
        let ((), scheduled, over_tcp, on_socket) = tokio::join!(
            notifier.run(stopped.clone().wait()),
            scheduling,
            server.serve(api, shutdown.clone().wait()),
            on_socket
        );
        scheduled.and(over_tcp.and(on_socket).into_diagnostic())
    }
}

//! `cede serve`: its flags, and what its modes share.

mod kubernetes;
pub mod machine;
mod observe;
mod provider;
mod sensing;
mod site;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use cede_history::History;
use cede_kube::webhook::WebhookUrl;
use cede_runtime::Handle;
use cede_web::{Certificate, Server, Site};
use miette::{IntoDiagnostic, Result};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tracing_subscriber::EnvFilter;

use self::provider::Mode;

#[derive(clap::Parser)]
pub struct Args {
    /// Schedule the kubeconfig's cluster, not this machine.
    #[arg(long)]
    kubernetes: bool,
    /// Pretend that this machine has this many GPUs.
    #[arg(long, value_name = "N", conflicts_with = "kubernetes", value_parser = clap::value_parser!(u32).range(1..=4096))]
    virtual_gpus: Option<u32>,
    /// Where to serve the console, the API and the health checks.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7420", value_parser = address)]
    listen: SocketAddr,
    /// Serve --listen over TLS with this certificate, in PEM.
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_certificate: Option<PathBuf>,
    /// That certificate's key.
    #[arg(long, value_name = "FILE", requires = "tls_certificate")]
    tls_key: Option<PathBuf>,
    /// Where workloads reach --listen, to report checkpoints [default: its own address].
    #[arg(long, value_name = "URL")]
    advertise_url: Option<String>,
    /// Keep the history in this PostgreSQL database, which replicas can share [default: SQLite in
    /// the data directory].
    #[arg(
        long,
        value_name = "URL",
        env = "CEDE_DATABASE_URL",
        hide_env_values = true
    )]
    database_url: Option<String>,
    /// How log lines are written. CEDE_LOG sets their level.
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    log_format: String,
    #[command(flatten)]
    machine: machine::Args,
    /// Where to serve the admission webhook.
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8443", value_parser = address, help_heading = "Kubernetes")]
    webhook_listen: SocketAddr,
    /// Where the API server reaches the webhook. https://NAME.NAMESPACE.svc is a Service [default: its own address].
    #[arg(
        long,
        value_name = "URL",
        requires = "kubernetes",
        help_heading = "Kubernetes"
    )]
    webhook_url: Option<WebhookUrl>,
    /// Where other replicas reach this one's --listen [default: its own address].
    #[arg(
        long,
        value_name = "URL",
        requires = "kubernetes",
        help_heading = "Kubernetes"
    )]
    peer_url: Option<String>,
    /// The namespace of cede's Lease and Secret.
    #[arg(long, default_value = cede_kube::NAMESPACE, help_heading = "Kubernetes")]
    namespace: String,
    /// Only show what cede would have done. It needs no installation, and only reads the cluster.
    #[arg(long, requires = "kubernetes", help_heading = "Kubernetes")]
    observe: bool,
    /// Observe with the Projects, Tenants, Reservations and Settings in this file. It may be repeated
    /// [default: the cluster's].
    #[arg(
        short = 'f',
        long,
        value_name = "FILE",
        requires = "observe",
        help_heading = "Kubernetes"
    )]
    projects: Vec<PathBuf>,
    /// Print the ClusterRole that --observe needs, and end. It needs no cluster.
    #[arg(long, requires = "observe", help_heading = "Kubernetes")]
    print_role: bool,
    #[command(flatten)]
    site: site::Args,
    #[command(flatten)]
    telemetry: sensing::Telemetry,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let found = std::net::ToSocketAddrs::to_socket_addrs(text)
        .ok()
        .and_then(Iterator::min);
    found.ok_or_else(|| "write a host and a port, like 127.0.0.1:7420".into())
}

/// The engine plans on one thread at a time, so more than a few would only cost memory.
pub fn runtime() -> Result<tokio::runtime::Runtime> {
    let threads = std::thread::available_parallelism()
        .map_or(2, usize::from)
        .clamp(2, 4);
    tokio::runtime::Builder::new_multi_thread()
        .worker_threads(threads)
        .max_blocking_threads(8)
        .enable_all()
        .build()
        .into_diagnostic()
}

/// Tells every part of a server when to end. Cheap to clone.
#[derive(Clone)]
pub struct Shutdown(watch::Sender<bool>);

impl Shutdown {
    pub fn new() -> Self {
        Self(watch::Sender::new(false))
    }

    /// Shuts down at SIGINT or SIGTERM.
    pub fn on_signal() -> Result<Self> {
        let (mut interrupt, mut terminate) = (
            signal(SignalKind::interrupt()).into_diagnostic()?,
            signal(SignalKind::terminate()).into_diagnostic()?,
        );
        let shutdown = Self::new();
        let trigger = shutdown.clone();
        tokio::spawn(async move {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            trigger.begin();
        });
        Ok(shutdown)
    }

    pub fn begin(&self) {
        self.0.send_replace(true);
    }

    pub fn has_begun(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(self) {
        // The sender is held here, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|begun| *begun).await;
    }
}

impl Args {
    /// The demo keeps to its own directory, whatever the environment names.
    pub fn without_database(self) -> Self {
        Self {
            database_url: None,
            ..self
        }
    }

    fn router(&self, site: Site) -> Result<axum::Router> {
        let mode = match (self.kubernetes, self.observe) {
            (true, true) => Mode::Observe,
            (true, false) => Mode::Kubernetes,
            (false, _) => Mode::Machine,
        };
        self.site.router(site, mode)
    }

    async fn bind(&self) -> Result<Server> {
        let certificate = self
            .tls_certificate
            .clone()
            .zip(self.tls_key.clone())
            .map(|(chain, key)| Certificate { chain, key });
        Server::bind(self.listen, certificate.as_ref())
            .await
            .into_diagnostic()
    }

    fn own_url(&self, server: &Server) -> String {
        format!(
            "http{}://{}",
            if self.tls_key.is_some() { "s" } else { "" },
            reachable(server.address())
        )
    }

    fn advertised_url(&self, server: &Server) -> String {
        self.advertise_url.as_ref().map_or_else(
            || self.own_url(server),
            |url| url.trim_end_matches('/').into(),
        )
    }

    async fn history(&self, data_dir: &Path) -> Result<History> {
        match &self.database_url {
            Some(url) => History::connect(url).await,
            None => History::open(data_dir).await,
        }
        .into_diagnostic()
    }
}

/// Returns early if the server is ending.
async fn await_first_plan(handle: &Handle, shutdown: &Shutdown) {
    while !handle.is_scheduling() && !shutdown.has_begun() {
        tokio::time::sleep(std::time::Duration::from_millis(2)).await;
    }
}

/// Loopback stands in for "every address".
fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
    }
    address
}

pub async fn run(args: &Args, data_dir: Option<PathBuf>) -> Result<()> {
    if args.print_role {
        return observe::print_role(args);
    }
    let filter = EnvFilter::try_from_env("CEDE_LOG")
        .unwrap_or_else(|_| EnvFilter::new("info,kube_client=off,kube_runtime=error,sqlx=error"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(crate::output::Log::writer(args.log_format == "json"))
        .with_ansi(false)
        .log_internal_errors(false);
    match args.log_format.as_str() {
        "json" => logs.json().flatten_event(true).init(),
        _ => logs.with_target(false).init(),
    }
    args.telemetry.check()?;
    let (data_dir, shutdown) = (
        data_dir.unwrap_or_else(crate::client::default_data_dir),
        Shutdown::on_signal()?,
    );
    match (args.kubernetes, args.observe) {
        (true, true) => observe::serve(args, &data_dir, shutdown).await,
        (true, false) => kubernetes::serve(args, &data_dir, shutdown).await,
        (false, _) => {
            machine::MachineServer::open(args, &data_dir)
                .await?
                .serve(shutdown)
                .await
        }
    }
}

//! Which GPU exporters a server reads and with what credentials, and the loop that reads them on
//! Kubernetes.

use std::path::PathBuf;
use std::time::Duration;

use cede_engine::Event;
use cede_kube::Index;
use cede_runtime::Handle;
use cede_telemetry::{Credentials, Endpoint, Monitor, Scraper, Source};
use miette::{IntoDiagnostic, Result, WrapErr};

/// How often exporters' pods are looked for.
const DISCOVER_EVERY: Duration = Duration::from_secs(2);
/// The flags that name a source. Credentials go to no other, so they need one of these.
const NAMED: &str = "named_sources";

#[derive(clap::Args)]
#[command(next_help_heading = "GPU telemetry", group = clap::ArgGroup::new(NAMED).multiple(true))]
pub struct Telemetry {
    /// Scrape this GPU exporter. It may be repeated [default on Kubernetes: every exporter's pod].
    #[arg(long, value_name = "URL", group = NAMED)]
    gpu_metrics_url: Vec<Endpoint>,
    /// Ask this Prometheus for the exporters' samples.
    #[arg(long, value_name = "URL", group = NAMED)]
    prometheus_url: Option<Endpoint>,
    /// How often the GPUs are read.
    #[arg(long, value_name = "DURATION", default_value = "15s")]
    gpu_metrics_interval: cede_api::Duration,
    /// Send those URLs, and no discovered pod, the bearer token in this file. It is read again for
    /// each request.
    #[arg(long, value_name = "FILE", requires = NAMED)]
    gpu_metrics_token_file: Option<PathBuf>,
    /// Check those URLs' certificates against these authorities, in PEM [default: the system's].
    #[arg(long, value_name = "FILE", requires = NAMED)]
    gpu_metrics_ca: Option<PathBuf>,
    /// The name that those URLs' certificates bear [default: each URL's host].
    #[arg(long, value_name = "NAME", requires = NAMED)]
    gpu_metrics_server_name: Option<String>,
    /// Show those URLs this client certificate, in PEM.
    #[arg(long, value_name = "FILE", requires = NAMED, requires = "gpu_metrics_key")]
    gpu_metrics_certificate: Option<PathBuf>,
    /// That certificate's key.
    #[arg(long, value_name = "FILE", requires = "gpu_metrics_certificate")]
    gpu_metrics_key: Option<PathBuf>,
}

impl Telemetry {
    /// Refuses credentials that cannot be read.
    pub fn check(&self) -> Result<()> {
        self.credentials()
            .check()
            .into_diagnostic()
            .wrap_err("cannot use the credentials for GPU telemetry")?;
        if self.gpu_metrics_token_file.is_some() {
            for url in self
                .gpu_metrics_url
                .iter()
                .chain(&self.prometheus_url)
                .filter(|url| !url.is_encrypted())
            {
                tracing::warn!(
                    "the token of --gpu-metrics-token-file goes to {url} unencrypted; prefer https"
                );
            }
        }
        Ok(())
    }

    pub fn interval(&self) -> Duration {
        Duration::from_millis(self.gpu_metrics_interval.0.0.max(10).unsigned_abs())
    }

    fn credentials(&self) -> Credentials {
        let mut credentials = Credentials::default();
        credentials
            .token_file
            .clone_from(&self.gpu_metrics_token_file);
        credentials.authorities.clone_from(&self.gpu_metrics_ca);
        credentials
            .server_name
            .clone_from(&self.gpu_metrics_server_name);
        credentials.certificate_and_key = self
            .gpu_metrics_certificate
            .clone()
            .zip(self.gpu_metrics_key.clone());
        credentials
    }

    fn named_sources(&self) -> Vec<Source> {
        let exporters = self.gpu_metrics_url.iter().map(|url| Source::Exporter {
            url: url.clone(),
            node: None,
        });
        exporters
            .chain(self.prometheus_url.clone().map(Source::Prometheus))
            .collect()
    }

    /// It has begun to look at the sources that the flags name.
    pub fn scraper(&self) -> Scraper {
        let mut scraper = Scraper::new(self.interval());
        scraper.watch_with(self.named_sources(), &self.credentials());
        scraper
    }

    /// Gives `feed` what a cluster's exporters say, as the engine's events. It never returns.
    pub async fn sense(
        &self,
        index: &Index,
        monitor: &Monitor,
        handle: &Handle,
        feed: impl AsyncFn(Vec<Event>),
    ) {
        let (mut scraper, mut looks) = (self.scraper(), tokio::time::interval(DISCOVER_EVERY));
        let discovers = self.named_sources().is_empty();
        loop {
            let readings = tokio::select! {
                _ = looks.tick(), if discovers => {
                    scraper.watch(index.exporters());
                    continue;
                }
                readings = scraper.next() => readings,
            };
            // Readings that come while cede is not scheduling are followed by others.
            if !handle.is_scheduling() {
                continue;
            }
            let absorb = |readings| monitor.absorb(handle.now(), readings, index);
            let events: Vec<Event> = readings.into_iter().flat_map(absorb).collect();
            if !events.is_empty() {
                feed(events).await;
            }
        }
    }
}

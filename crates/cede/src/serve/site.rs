//! The flags of the console, which are the same in every mode.

use std::path::{Path, PathBuf};

use axum::Router;
use cede_engine::Span;
use cede_web::{ClusterAddress, Clusters, Site};
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use reqwest::Certificate;

use super::provider::{self, Mode};

#[derive(clap::Args)]
#[group(id = "site")]
pub struct Args {
    /// Also show the cluster whose cede is at URL. NAME alone names this server's own [default:
    /// local]. It may be repeated.
    #[arg(long = "cluster", value_name = "NAME[=URL]", help_heading = "Console")]
    clusters: Vec<ClusterAddress>,
    /// Trust the authorities in this PEM file too, for other clusters and the provider.
    #[arg(long, value_name = "FILE", help_heading = "Console")]
    trust: Option<PathBuf>,
    /// How long a sign-in to the console lasts.
    #[arg(long, value_name = "DURATION", default_value = "10h", value_parser = lifetime, help_heading = "Console")]
    session_lifetime: Span,
    #[command(flatten)]
    provider: provider::Args,
}

fn lifetime(text: &str) -> Result<Span, String> {
    let span = (text.parse::<cede_api::Duration>()).map_err(|fault| fault.to_string())?;
    Some(span.0)
        .filter(|span| (Span::secs(1)..=Span::hours(90 * 24)).contains(span))
        .ok_or_else(|| "write from 1s to 90d, like 10h".into())
}

impl Args {
    pub fn router(&self, mut site: Site, mode: Mode) -> Result<Router> {
        ensure!(
            mode != Mode::Observe || self.clusters.is_empty(),
            help = "Leave out --cluster.",
            "--observe shows one cluster only, since its pages say that nothing on them is real"
        );
        let trusted = self.trust.as_deref().map(authorities).transpose()?;
        let trusted = trusted.unwrap_or_default();
        if let Some(mut settings) = self.provider.settings(mode)? {
            settings.authorities.clone_from(&trusted);
            site = (site.with_provider(settings))
                .map_err(|fault| miette!("--oidc-issuer-url: {fault}"))?;
        }
        let clusters = Clusters::new(&self.clusters, trusted)
            .map_err(|fault| miette!("--cluster: {fault}"))?;
        let site = site.with_session_lifetime(self.session_lifetime);
        Ok(site.with_clusters(clusters).into_router())
    }
}

/// UTF-8, or whatever a byte-order mark names, as editors and shells on Windows save it.
pub fn read_text(file: &Path) -> Result<String> {
    let bytes = std::fs::read(file).into_diagnostic()?;
    let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_damaged && !text.contains('\0'),
        "it is not text; save it as UTF-8"
    );
    Ok(text.into_owned())
}

fn authorities(file: &Path) -> Result<Vec<Certificate>> {
    let read = || {
        let text = read_text(file)?;
        let found = Certificate::from_pem_bundle(text.as_bytes()).into_diagnostic()?;
        ensure!(!found.is_empty(), "it holds no certificate in PEM");
        Ok(found)
    };
    read().wrap_err_with(|| format!("cannot use {} for --trust", file.display()))
}

//! The flags of the console, which are the same in every mode.

use std::path::{Path, PathBuf};

use axum::Router;
use cede_web::{ClusterAddress, Clusters, Site};
use miette::{IntoDiagnostic, Result, WrapErr, ensure, miette};
use reqwest::Certificate;

#[derive(clap::Args)]
#[group(id = "site")]
pub struct Args {
    /// Also show the cluster whose cede is at URL. NAME alone names this server's own [default:
    /// local]. It may be repeated.
    #[arg(long = "cluster", value_name = "NAME[=URL]", help_heading = "Console")]
    clusters: Vec<ClusterAddress>,
    /// Trust the authorities in this PEM file too, for other clusters.
    #[arg(long, value_name = "FILE", help_heading = "Console")]
    trust: Option<PathBuf>,
}

impl Args {
    pub fn router(&self, site: Site) -> Result<Router> {
        let trusted = self.trust.as_deref().map(authorities).transpose()?;
        let clusters = Clusters::new(&self.clusters, trusted.unwrap_or_default())
            .map_err(|fault| miette!("--cluster: {fault}"))?;
        Ok(site.with_clusters(clusters).into_router())
    }
}

fn authorities(file: &Path) -> Result<Vec<Certificate>> {
    let read = || {
        let text = std::fs::read(file).into_diagnostic()?;
        let found = Certificate::from_pem_bundle(&text).into_diagnostic()?;
        ensure!(!found.is_empty(), "it holds no certificate in PEM");
        Ok(found)
    };
    read().wrap_err_with(|| format!("cannot use {} for --trust", file.display()))
}

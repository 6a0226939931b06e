//! `cede install`, `cede uninstall` and `cede doctor`.

use std::process::ExitCode;

use cede_kube::{NAMESPACE, doctor, install};
use miette::{IntoDiagnostic, Result, ensure};

use crate::client::{connect, of_cluster};
use crate::output::{self, Output, plain};

#[derive(clap::Args)]
pub struct Install {
    /// Print the objects as YAML, or the unit, and change nothing. It needs no cluster.
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    pub service: super::systemd::Args,
}

#[derive(clap::Args)]
pub struct Uninstall {
    /// Also delete cede's definitions, and with them every Project and Reservation.
    #[arg(long)]
    purge: bool,
    /// The namespace of cede's Lease and Secret.
    #[arg(long, default_value = NAMESPACE)]
    namespace: String,
}

#[derive(clap::Args)]
pub struct Doctor {
    /// The namespace of cede's Lease and Secret.
    #[arg(long, default_value = NAMESPACE)]
    namespace: String,
    #[command(flatten)]
    output: Output,
}

pub async fn install(args: &Install) -> Result<()> {
    if args.dry_run {
        let documents: Result<Vec<_>, _> = install::manifests()
            .iter()
            .map(serde_saphyr::to_string)
            .collect();
        return output::print(documents.into_diagnostic()?.join("---\n").trim_end());
    }
    output::print(
        &install::install(&connect().await?)
            .await
            .map_err(of_cluster)?
            .join("\n"),
    )
}

pub async fn uninstall(args: &Uninstall) -> Result<()> {
    let removed = install::remove(&connect().await?, &args.namespace, args.purge)
        .await
        .map_err(of_cluster)?;
    output::print(
        &removed
            .lines
            .iter()
            .map(|line| plain(line))
            .collect::<Vec<_>>()
            .join("\n"),
    )?;
    ensure!(
        removed.is_complete,
        help = "Do as the lines above say, and run this command again.",
        "cede no longer schedules, but a pod that it had stopped is not back"
    );
    Ok(())
}

pub async fn doctor(args: &Doctor) -> Result<ExitCode> {
    let findings = doctor::examine(&connect().await?, &args.namespace).await;
    let line = |one: &doctor::Finding| {
        let fix = one
            .fix
            .iter()
            .map(|fix| format!("      fix: {fix}\n"))
            .collect::<String>();
        format!(
            "{}  {}: {}\n{fix}",
            if one.ok { "ok  " } else { "FAIL" },
            one.check,
            plain(&one.detail)
        )
    };
    args.output
        .show(&findings, |findings| findings.iter().map(line).collect())?;
    Ok(if findings.iter().all(|finding| finding.ok) {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

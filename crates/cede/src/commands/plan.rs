//! `cede plan`.

use std::path::PathBuf;

use cede_api::{manifest, parse_time};
use cede_engine::Time;
use cede_kube::offline::{self, Outlook};
use miette::{IntoDiagnostic, Result, ensure};

use crate::output::{Output, gpu_time, table};

#[derive(clap::Args)]
pub struct Args {
    /// The output of `kubectl get … -o json` or `-o yaml`, or manifests. `-` is standard input.
    #[arg(short, long, value_name = "FILE", required = true)]
    file: Vec<PathBuf>,
    /// The time to plan for, in RFC 3339 [default: now].
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Time>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<()> {
    let mut documents = Vec::new();
    for file in &args.file {
        documents.extend(manifest::read_path(file).into_diagnostic()?);
    }
    ensure!(
        !documents.is_empty(),
        help = "Dump them with `kubectl get nodes,projects,jobs,pods -A -o json`.",
        "{} holds no objects",
        args.file[0].display()
    );
    let outlook =
        offline::plan(&documents, args.at.unwrap_or_else(|| jiff::Timestamp::now().into())).into_diagnostic()?;
    args.output.show(&outlook, in_words)
}

fn in_words(Outlook { start, preempt, wait }: &Outlook) -> String {
    let mut tables = Vec::new();
    if !start.is_empty() {
        tables
            .push(table(&["START", "NODES"], start.iter().map(|one| [one.workload.to_string(), one.nodes.join(",")])));
    }
    if !preempt.is_empty() {
        let rows = preempt.iter().map(|one| {
            [one.workload.to_string(), one.preemptor.to_string(), one.cause.clone(), gpu_time(one.cost_gpu_seconds)]
        });
        tables.push(table(&["PREEMPT", "FOR", "CAUSE", "COST"], rows));
    }
    if !wait.is_empty() {
        tables.push(table(
            &["WAIT", "REASON", "MESSAGE"],
            wait.iter().map(|one| [one.workload.to_string(), one.reason.clone(), one.message.clone()]),
        ));
    }
    if tables.is_empty() { "Nothing waits, so there is nothing to do.".into() } else { tables.join("\n\n") }
}

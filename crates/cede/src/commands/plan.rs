//! `cede plan`.

use std::path::PathBuf;

use cede_api::{manifest, memory, parse_time};
use cede_engine::Time;
use cede_kube::offline::{self, Forecast, Outlook, PassedOver};
use miette::{IntoDiagnostic, Result, ensure};

use crate::memory_guard::guarded;
use crate::output::{Output, gpu_time, plain, table};

/// A table names this many of the objects that are passed over for one reason. The JSON names all.
const NAMES_SHOWN: usize = 10;

/// Asking only for the resources that the cluster serves keeps kubectl from refusing the whole
/// request.
pub const EXAMPLE: &str = r#"Example:
  resources=$(kubectl api-resources -o name | grep -Fx "$(cede plan --resources)" | paste -sd, -)
  kubectl get "$resources" -A -o json | cede plan -f -"#;

#[derive(clap::Args)]
pub struct Args {
    /// The output of `kubectl get … -o json` or `-o yaml`, or manifests. `-` is standard input.
    #[arg(
        short,
        long,
        value_name = "FILE",
        required_unless_present = "resources"
    )]
    file: Vec<PathBuf>,
    /// List the resources that bear on a plan, as `kubectl api-resources -o name` writes them, and
    /// plan nothing.
    #[arg(long, conflicts_with_all = ["file", "at"])]
    resources: bool,
    /// The time to plan for, in RFC 3339 [default: now].
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<Time>,
    #[command(flatten)]
    output: Output,
}

pub fn run(args: &Args) -> Result<()> {
    if args.resources {
        return args
            .output
            .show(&offline::resources(), |resources| resources.join("\n"));
    }
    let mut documents = Vec::new();
    for file in &args.file {
        documents.extend(manifest::read_path(file).into_diagnostic()?);
    }
    ensure!(
        !documents.is_empty(),
        help = "Dump them with `kubectl get`, as `cede plan --help` shows.",
        "{} holds no objects",
        args.file[0].display()
    );
    let now = args.at.unwrap_or_else(|| jiff::Timestamp::now().into());
    let error = "there is no memory to plan all these objects and their replicas";
    guarded(error, memory::FIX, || {
        let forecast = offline::forecast(&documents, now).into_diagnostic()?;
        args.output.show(&forecast, in_words)
    })
}

fn in_words(
    Forecast {
        outlook,
        moves,
        passed_over,
        notes,
        unseen_admission,
        ..
    }: &Forecast,
) -> String {
    let mut parts = vec![decisions(outlook)];
    if !moves.is_empty() {
        let rows = moves.iter().map(|one| {
            [
                one.workload.to_string(),
                one.from.join(","),
                one.to.join(","),
            ]
        });
        parts.push(table(&["MOVE", "FROM", "TO"], rows));
    }
    if !passed_over.is_empty() {
        let rows = passed_over
            .iter()
            .map(|group| [group.kind.clone(), names(group), group.why.clone()]);
        parts.push(table(&["PASSED OVER", "OBJECTS", "WHY"], rows));
    }
    if !notes.is_empty() {
        parts.push(table(
            &["NOTE ON", "MESSAGE"],
            notes
                .iter()
                .map(|note| [note.object.clone(), note.message.clone()]),
        ));
    }
    if !unseen_admission.is_empty() {
        let lines: String = unseen_admission
            .iter()
            .map(|sentence| format!("\n  {}", plain(sentence)))
            .collect();
        parts.push(format!("What this plan cannot see of admission:{lines}"));
    }
    parts.join("\n\n")
}

fn names(PassedOver { objects, .. }: &PassedOver) -> String {
    if objects.len() <= NAMES_SHOWN {
        return objects.join(", ");
    }
    format!(
        "{} and {} more (see -o json)",
        objects[..NAMES_SHOWN].join(", "),
        objects.len() - NAMES_SHOWN
    )
}

fn decisions(
    Outlook {
        start,
        preempt,
        wait,
    }: &Outlook,
) -> String {
    let mut tables = Vec::new();
    if !start.is_empty() {
        tables.push(table(
            &["START", "NODES"],
            start
                .iter()
                .map(|one| [one.workload.to_string(), one.nodes.join(",")]),
        ));
    }
    if !preempt.is_empty() {
        let rows = preempt.iter().map(|one| {
            [
                one.workload.to_string(),
                one.preemptor.to_string(),
                one.cause.clone(),
                gpu_time(one.cost_gpu_seconds),
            ]
        });
        tables.push(table(&["PREEMPT", "FOR", "CAUSE", "COST"], rows));
    }
    if !wait.is_empty() {
        tables.push(table(
            &["WAIT", "REASON", "MESSAGE"],
            wait.iter().map(|one| {
                [
                    one.workload.to_string(),
                    one.reason.clone(),
                    one.message.clone(),
                ]
            }),
        ));
    }
    if tables.is_empty() {
        "Nothing waits, so there is nothing to do.".into()
    } else {
        tables.join("\n\n")
    }
}

//! `cede convert`.

use std::io::{self, Write};
use std::path::PathBuf;

use cede_api::manifest;
use cede_kube::convert::{self, Note};
use miette::{IntoDiagnostic, Result, ensure};

use crate::output::{self, plain};

const EXAMPLE: &str = "Example:
  kubectl get clusterqueues,localqueues,cohorts,resourceflavors,workloadpriorityclasses,namespaces -A -o yaml |
    cede convert kueue - > accounts.yaml";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print Kueue's queues, cohorts and priority classes as Projects, Tenants and PriorityClasses,
    /// and list on standard error what is not carried over.
    #[command(after_help = EXAMPLE)]
    Kueue {
        /// The output of `kubectl get … -o yaml` or `-o json`, or manifests. `-` is standard input.
        #[arg(value_name = "FILE", required = true)]
        files: Vec<PathBuf>,
    },
}

impl Command {
    pub fn run(&self) -> Result<()> {
        let Self::Kueue { files } = self;
        let mut documents = Vec::new();
        for file in files {
            documents.extend(manifest::read_path(file).into_diagnostic()?);
        }
        let conversion = convert::from_kueue(&documents).into_diagnostic()?;
        ensure!(
            !conversion.objects.is_empty(),
            help = "Dump them with `kubectl get`, as `cede convert kueue --help` shows.",
            "the input holds no ClusterQueue, Cohort or WorkloadPriorityClass"
        );
        let objects = conversion.objects.iter().map(serde_saphyr::to_string);
        let objects: Vec<_> = objects.collect::<Result<_, _>>().into_diagnostic()?;
        output::print(objects.join("---\n").trim_end())?;
        // The notes can be many, and their reader, such as `head`, may have gone.
        let _ = io::stderr().write_all(in_words(&conversion.notes).as_bytes());
        Ok(())
    }
}

fn in_words(notes: &[Note]) -> String {
    let mut text = String::new();
    for of_object in notes.chunk_by(|one, next| one.object == next.object) {
        text += &format!("{}\n", plain(&of_object[0].object));
        for Note { field, message, .. } in of_object {
            let colon = if field.is_empty() { "" } else { ": " };
            text += &format!("  {}{colon}{}\n", plain(field), plain(message));
        }
    }
    if text.is_empty() {
        return text;
    }
    format!("Not carried over, or changed:\n{text}")
}

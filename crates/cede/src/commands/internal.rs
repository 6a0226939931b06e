//! The commands that only cede itself and its tests run. They are parsed apart from the others, so
//! that no help, completion or "did you mean" offers one.

use std::path::PathBuf;
use std::process::ExitCode;

use cede_local::supervisor;
use clap::{CommandFactory, Parser, Subcommand};
use miette::{IntoDiagnostic, Result};

use super::reference;
use crate::demo;
use crate::output::print;

#[derive(Parser)]
#[command(name = "cede")]
pub enum Internal {
    /// Print the reference of docs/reference.md.
    Reference,
    #[command(name = supervisor::COMMAND)]
    Supervise { run: PathBuf },
    #[command(name = supervisor::BECOME)]
    Become { run: PathBuf },
    #[command(name = supervisor::COPY)]
    CopyGpuMemory { task: String },
    #[command(name = demo::TRAINER)]
    Train { checkpoint: PathBuf, steps: u64 },
}

impl Internal {
    /// Someone who types `cede train` means something else, and gets the usual error.
    pub fn asked_for() -> Option<Self> {
        let first = std::env::args_os().nth(1)?;
        Self::has_subcommand(first.to_str()?)
            .then(Self::try_parse)?
            .ok()
    }

    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Reference => print(reference::page(crate::Cli::command()).trim_end())?,
            Self::Supervise { run } => supervisor::supervise(&run).into_diagnostic()?,
            Self::Become { run } => {
                let (code, why) = supervisor::become_command(&run);
                eprintln!("{why}");
                return Ok(code.into());
            }
            Self::CopyGpuMemory { task } => print(&supervisor::copy_gpu_memory(&task))?,
            Self::Train { checkpoint, steps } => demo::train(&checkpoint, steps)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

//! One module for each subcommand.

mod simulate;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replay a trace of jobs under cede and other policies, and compare them.
    Simulate(simulate::Args),
}

impl Command {
    pub fn run(self) -> miette::Result<ExitCode> {
        match self {
            Self::Simulate(args) => simulate::run(&args),
        }
    }
}

//! One module for each subcommand.

use std::process::ExitCode;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self) -> miette::Result<ExitCode> {
        match self {}
    }
}

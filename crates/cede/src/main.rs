//! The `cede` command line.

mod client;
mod commands;
mod demo;
mod memory_guard;
mod output;
mod serve;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;

const AFTER_HELP: &str = "\
Try it with `cede demo`.

Client commands talk to the server in $CEDE_DATA_DIR if one runs there, and otherwise to the kubeconfig's cluster.
Exit codes: 0 done, 1 refused or failed, 2 wrong usage. `cede wait` and `cede run` exit as their job did.";

/// A GPU scheduler for teams that share a cluster.
#[derive(Parser)]
#[command(name = "cede", version, after_help = AFTER_HELP)]
struct Cli {
    /// Where the server keeps its state [default: /var/lib/cede for root, else
    /// ~/.local/share/cede].
    #[arg(
        long,
        global = true,
        env = "CEDE_DATA_DIR",
        value_name = "DIR",
        hide_env_values = true,
        display_order = 900
    )]
    data_dir: Option<PathBuf>,
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    // Fails only if a provider is installed already.
    #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let outcome = match commands::Internal::asked_for() {
        Some(internal) => internal.run(),
        None => {
            let Cli { data_dir, command } = Cli::parse();
            command.run(data_dir)
        }
    };
    match outcome {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", output::plain(&error.to_string()));
            for cause in error.chain().skip(1) {
                eprintln!("  because: {}", output::plain(&cause.to_string()));
            }
            if let Some(help) = error.help() {
                eprintln!("help: {}", cede_api::text::plain_lines(&help.to_string()));
            }
            ExitCode::FAILURE
        }
    }
}

//! Replays the Philly trace: `cargo xtask bench philly --data DIR [-- COMMAND]`.
//!
//! `DIR/philly` holds jobs.csv, projects.csv and published-fifo.csv.

mod published;
mod redraw;
mod single;
mod sweep;

use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;

use cede_sim::{Options, Policy, Pool, Projects, Summary, Trace};
use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const GPUS_PER_NODE: u32 = 8;
/// How many servers the record of faults covers.
const FAULT_SERVERS: u32 = 400;

/// With no command, runs `fifo` and then `replay`.
#[derive(Parser)]
struct Cli {
    /// The folder that holds philly/.
    #[arg(long, env = "CEDE_BENCH_DATA")]
    data: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
    /// Add the faults of faults/fault_trace.json, from the same folder.
    #[arg(long, global = true)]
    faults: bool,
    /// The spec of a Settings object in JSON, for cede, such as '{"headroomPercent": 0}'.
    #[arg(long, global = true, default_value = "{}")]
    settings: String,
    /// Cargo passes this.
    #[arg(long, global = true, hide = true)]
    bench: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Compare partitioned-fifo with the published results.
    Fifo,
    /// Replay once under each policy, with the time taken and where the waste came from.
    Replay(single::Args),
    /// Compare cede with newest-first over pool sizes and redraws of the assumed columns.
    Sweep(sweep::Args),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<()> {
    let Some(data) = cli.data else {
        println!("philly: skipped, since there is no --data");
        return Ok(());
    };
    let philly = data.join("philly");
    let mut trace = Trace::read(
        &philly.join("jobs.csv"),
        Projects::read(&philly.join("projects.csv"))?,
    )?;
    if cli.faults {
        trace.read_faults(&data.join("faults/fault_trace.json"), Some(FAULT_SERVERS))?;
    }
    let settings =
        serde_json::from_str::<cede_api::SettingsSpecV2>(&cli.settings)?.to_settings()?;
    let options = Options {
        settings,
        check: false,
    };
    let fifo = || published::compare(&trace, &philly.join("published-fifo.csv"));
    match cli.command {
        None => {
            fifo().and_then(|()| single::run(&trace, &options, &single::Args::parse_from([""; 1])))
        }
        Some(Command::Fifo) => fifo(),
        Some(Command::Replay(args)) => single::run(&trace, &options, &args),
        Some(Command::Sweep(args)) => sweep::run(&trace, &options, &args),
    }
}

/// Replays with the quotas scaled to the pool.
fn summarise(trace: &Trace, nodes: u32, policy: Policy, options: &Options) -> Result<Summary> {
    let pool = Pool::new(trace, nodes, GPUS_PER_NODE).with_scaled_quotas();
    Ok(Summary::of(
        trace,
        &cede_sim::replay(trace, &pool, policy, options, &mut || {})?,
    ))
}

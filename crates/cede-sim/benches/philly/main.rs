//! Replays the Philly trace: `cargo xtask bench philly --data DIR [-- COMMAND]`.
//!
//! `DIR/philly` holds jobs.csv, projects.csv and published-fifo.csv.

mod picture;
mod published;
mod redraw;
mod single;
mod sweep;

use std::error::Error;
use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::str::FromStr;

use cede_sim::{Options, PolicyV2, Pool, Projects, Summary, Trace};
use clap::Parser;
use redraw::Draw;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const GPUS_PER_NODE: u32 = 8;
/// How many servers the record of faults covers.
const FAULT_SERVERS: u32 = 400;

/// With no command, runs `fifo` and then `replay`.
#[derive(Parser)]
struct Cli {
    /// The folder that holds philly/, and for a case with faults, faults/fault_trace.json.
    #[arg(long, env = "CEDE_BENCH_DATA")]
    data: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,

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
    /// Compare cede with the baselines, summed over redraws of the assumed columns.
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
    let settings: cede_api::SettingsSpecV2 = serde_json::from_str(&cli.settings)?;
    trace.facts.extend(settings.facts());
    let inputs = Inputs {
        trace,
        faults: data.join("faults/fault_trace.json"),
        settings: settings.to_settings()?,
    };
    let fifo = || published::compare(&inputs, &philly.join("published-fifo.csv"));
    match cli.command {
        None => fifo().and_then(|()| single::run(&inputs, &single::Args::parse_from([""; 1]))),
        Some(Command::Fifo) => fifo(),
        Some(Command::Replay(args)) => single::run(&inputs, &args),
        Some(Command::Sweep(args)) => sweep::run(&inputs, &args),
    }
}

/// A pool, and what is added to the trace.
#[derive(Clone, Copy)]
struct Case {
    nodes: u32,
    gangs: bool,
    faults: bool,
}

impl FromStr for Case {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let (nodes, added) = text.split_once('+').unwrap_or((text, ""));
        match (nodes.parse(), added) {
            (Ok(nodes), "" | "gangs" | "faults") => Ok(Self {
                nodes,
                gangs: added == "gangs",
                faults: added == "faults",
            }),
            _ => Err("write a number of nodes, like 184, 184+gangs or 184+faults"),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gangs = if self.gangs { ", large gangs" } else { "" };
        let faults = if self.faults { ", with faults" } else { "" };
        write!(f, "{} nodes{gangs}{faults}", self.nodes)
    }
}

struct Inputs {
    trace: Trace,
    faults: PathBuf,
    settings: cede_engine::Settings,
}

impl Inputs {
    /// Replays with the quotas scaled to the pool.
    fn summarise(&self, case: Case, draw: Draw, policy: PolicyV2, check: bool) -> Result<Summary> {
        let mut trace = draw.apply(&self.trace);
        if case.gangs {
            draw.widen_gangs(&mut trace);
        }
        if case.faults {
            trace.read_faults(&self.faults, Some(FAULT_SERVERS))?;
        }
        let pool = Pool::new(&trace, case.nodes, GPUS_PER_NODE).with_scaled_quotas();
        let settings = self.settings.clone();
        let outcome = policy.replay(&trace, &pool, &Options { settings, check }, &mut || {})?;
        Ok(outcome.summary)
    }
}

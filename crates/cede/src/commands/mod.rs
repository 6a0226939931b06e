//! The subcommands.

mod accounts;
mod apply;
mod capacity;
mod cards;
mod cluster;
mod convert;
mod history;
mod internal;
mod jobs;
mod plan;
mod queue;
mod reference;
mod reserve;
mod shown;
mod simulate;
mod systemd;
mod token;
mod why;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::CommandFactory;
use miette::{IntoDiagnostic, Result};

pub use self::internal::Internal;
use crate::client::{Client, Socket};
use crate::output::Output;
use crate::{demo, serve};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Watch borrowing, a reclaim, a checkpoint, a preemption and a resume, on virtual GPUs.
    Demo(demo::Args),
    /// Run the scheduler, on this machine or for a Kubernetes cluster.
    #[command(
        after_help = "Examples:\n  cede serve\n  cede serve --virtual-gpus 4\n  cede serve --kubernetes --webhook-url https://127.0.0.1:8443"
    )]
    Serve(Box<serve::Args>),
    /// Put cede's definitions, roles and priority classes into the kubeconfig's cluster, or set up
    /// this machine's server as a service.
    #[command(
        after_help = "Examples:\n  cede install\n  sudo cede install --systemd -- --enforce-memory"
    )]
    Install(cluster::Install),
    /// Release every gate and suspension that cede made in the cluster, and remove cede.
    Uninstall(cluster::Uninstall),
    /// Check an installation on Kubernetes, and name the fix for each fault.
    Doctor(cluster::Doctor),
    #[command(flatten)]
    Shared(Shared),
    #[command(flatten)]
    Local(jobs::Command),
    #[command(flatten)]
    Cards(cards::Command),
    /// Show what cede would do now, given a dump of a cluster's objects. Nothing is changed.
    #[command(after_help = plan::EXAMPLE)]
    Plan(plan::Args),
    /// Turn another scheduler's queues into Projects and Tenants. Nothing is changed.
    #[command(subcommand)]
    Convert(convert::Command),
    /// Replay a trace of jobs under cede and other policies, and compare them.
    #[command(
        after_help = "Example:\n  cede simulate --jobs jobs.csv --projects projects.csv --nodes 4 --html report.html"
    )]
    Simulate(Box<simulate::Args>),
    /// Print a script that completes cede's commands in a shell.
    #[command(
        after_help = "Example:\n  cede completions bash > ~/.local/share/bash-completion/completions/cede"
    )]
    Completions { shell: clap_complete::Shell },
}

/// The commands that are the same on one machine and on Kubernetes.
#[derive(clap::Subcommand)]
pub enum Shared {
    /// Create or replace Projects, Tenants, Reservations and Settings. If one is refused, none is changed.
    #[command(after_help = "Example:\n  cede apply -f projects.yaml")]
    Apply(apply::Args),
    /// Delete a Project, a Tenant, a Reservation, the Settings or, on one machine, a PriorityClass. No
    /// running work is stopped.
    #[command(after_help = "Example:\n  cede delete reservation launch-run")]
    Delete(apply::Delete),
    /// List the workloads that wait, in their order, and those that run.
    #[command(after_help = "Example:\n  cede queue --project vision --waiting")]
    Queue(queue::Args),
    /// Say why a workload waits, its place in line, what would let it start, and when.
    #[command(after_help = "Example:\n  cede why vision/job/train")]
    Why(why::Args),
    /// Stop workloads, after a checkpoint where they can be asked for one, until they are resumed.
    #[command(
        after_help = "Examples:\n  cede suspend train\n  cede suspend --project vision --state waiting"
    )]
    Suspend(jobs::Which),
    /// Put suspended or parked workloads back in line.
    Resume(jobs::Which),
    /// List projects with their tenants, quotas, use and budgets.
    Projects(Output),
    /// Show the tree of tenants and their projects, with quotas, use, budgets and warnings.
    Tenants(Output),
    /// Show installed, healthy, allocated, reserved, free and deployable GPUs, by model, node,
    /// tenant and project.
    #[command(after_help = "Example:\n  cede capacity --gpus-per-node 8")]
    Capacity(capacity::Args),
    /// Reserve GPUs for a project.
    #[command(
        after_help = "Example:\n  cede reserve --name launch --project vision --gpus 32 --gpus-per-node 8 --start 2027-01-10T20:00:00Z --for 12h"
    )]
    Reserve(Box<reserve::Args>),
    /// List reservations.
    Reservations(Output),
    /// Let one workload into a reservation's room, on the record.
    #[command(
        after_help = "Example:\n  cede override launch --workload speech/job/hotfix --risk 'The launch may start an hour late'"
    )]
    Override(reserve::Override),
    /// List preemptions, or show one with its timeline.
    #[command(
        after_help = "Examples:\n  cede preemptions --project vision --since 7d\n  cede preemptions 4f0q8m2c1xkd"
    )]
    Preemptions(history::Preemptions),
    /// Show, by project, the work lost to preemption, the time to resume, how often it is
    /// interrupted, and what would cut its loss most.
    #[command(
        after_help = "Examples:\n  cede report --since 30d -o csv\n  cede report --project vision --advice"
    )]
    Report(history::Report),
    /// Show GPU-hours and their cost by tenant, project, user or model: this month so far, unless
    /// told otherwise.
    #[command(
        after_help = "Examples:\n  cede usage --month last --by tenant -o csv\n  cede usage --since 2027-01-01 --until 2027-04-01 --project vision --by user"
    )]
    Usage(history::Usage),
    /// List workloads that have been idle, and what stopping them would have returned.
    Idle(history::Period),
    /// List jobs that have ended. `-o csv` is a trace for `cede simulate`.
    History(history::Jobs),
    /// List changes to projects, reservations and settings, with who made them.
    Audit(history::Period),
}

impl Shared {
    async fn run(self, data_dir: Option<PathBuf>) -> Result<()> {
        // A fault in a file is worth saying even where there is no server.
        let manifests = if let Self::Apply(args) = &self {
            args.read()?
        } else {
            Vec::new()
        };
        let client = &Client::open(data_dir).await?;
        match self {
            Self::Apply(args) => apply::run(client, &args, manifests).await,
            Self::Delete(args) => apply::delete(client, &args).await,
            Self::Queue(args) => queue::list(client, &args).await,
            Self::Why(args) => why::run(client, &args).await,
            Self::Suspend(args) => jobs::set_suspended(client, &args, true).await,
            Self::Resume(args) => jobs::set_suspended(client, &args, false).await,
            Self::Projects(output) => accounts::projects(client, &output).await,
            Self::Tenants(output) => accounts::tenants(client, &output).await,
            Self::Capacity(args) => capacity::run(client, &args).await,
            Self::Reserve(args) => reserve::create(client, &args).await,
            Self::Reservations(output) => reserve::list(client, &output).await,
            Self::Override(args) => reserve::add_override(client, &args).await,
            Self::Preemptions(args) => history::preemptions(client, &args).await,
            Self::Report(args) => history::report(client, &args).await,
            Self::Usage(args) => history::usage(client, &args).await,
            Self::Idle(args) => history::idle(client, &args).await,
            Self::History(args) => history::jobs(client, &args).await,
            Self::Audit(args) => history::audit(client, &args).await,
        }
    }
}

fn block_on<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .into_diagnostic()?
        .block_on(command)
}

impl Command {
    pub fn run(self, data_dir: Option<PathBuf>) -> Result<ExitCode> {
        match self {
            Self::Demo(args) => serve::runtime()?.block_on(demo::run(&args))?,
            Self::Serve(args) => serve::runtime()?.block_on(serve::run(&args, data_dir))?,
            Self::Install(args) if args.service.systemd => {
                systemd::install(&args.service, args.dry_run, data_dir)?
            }
            Self::Install(args) => block_on(cluster::install(&args))?,
            Self::Uninstall(args) => block_on(cluster::uninstall(&args))?,
            Self::Doctor(args) => return block_on(cluster::doctor(&args)),
            Self::Shared(command) => block_on(command.run(data_dir))?,
            Self::Local(command) => {
                let socket = Socket::require(data_dir, command.on_kubernetes())?;
                return block_on(command.run(&socket));
            }
            Self::Cards(command) => block_on(command.run(data_dir))?,
            Self::Plan(args) => plan::run(&args)?,
            Self::Convert(command) => command.run()?,
            Self::Simulate(args) => return simulate::run(&args),
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "cede", &mut script);
                crate::output::print(&String::from_utf8_lossy(&script))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

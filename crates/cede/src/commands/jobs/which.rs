//! The flags by which a command is given one job or many, or lists them.

use cede_local::{JobRecord, Selector, State};
use miette::{Result, ensure};
use serde::Serialize;

use crate::client::Client;
use crate::output::Output;

/// The flags that `cede queue` and `cede history` share.
#[derive(clap::Args)]
pub struct Listing {
    /// On one machine, only the jobs that you submitted.
    #[arg(long)]
    pub mine: bool,
    /// On one machine, give each job of an array a row of its own.
    #[arg(long)]
    pub expand: bool,
    /// Show every column, and on one machine each job's whole command, its directory and its log file.
    #[arg(short, long)]
    pub wide: bool,
}

impl Listing {
    pub fn check(&self, client: &Client) -> Result<()> {
        check_mine(self.mine, client)
    }
}

/// The command line is not told who a cluster takes its user for.
pub fn check_mine(mine: bool, client: &Client) -> Result<()> {
    ensure!(
        !mine || matches!(client, Client::Machine(_)),
        help = "On Kubernetes, give names or --project.",
        "--mine is for one machine"
    );
    Ok(())
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum StateFlag {
    /// It starts by itself when it can, even if it has been preempted.
    Waiting,
    Running,
    /// It was suspended or parked, and stays so until it is resumed.
    Suspended,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("which").required(true).multiple(true))]
pub struct Which {
    /// Whole ids, or less of them where that is enough. An array's name stands for all of its jobs.
    #[arg(value_name = "JOB", group = "which")]
    pub names: Vec<String>,
    /// Only this project's. Without names, all of them that you may act on.
    #[arg(short, long, group = "which")]
    pub project: Option<String>,
    /// Only those in this state.
    #[arg(long, group = "which")]
    pub state: Option<StateFlag>,
    /// Only those that you submitted.
    #[arg(long, group = "which")]
    pub mine: bool,
    #[command(flatten)]
    pub output: Output,
}

impl Which {
    pub fn selector(&self) -> Selector {
        let mut selector = Selector::default();
        (selector.names, selector.project) = (self.names.clone(), self.project.clone());
        selector.mine = self.mine;
        selector.state = self.state.map(|state| match state {
            StateFlag::Waiting => State::Waiting,
            StateFlag::Running => State::Running,
            StateFlag::Suspended => State::Suspended,
        });
        selector
    }

    /// Whether the user has named one job, and so cannot get none or several.
    pub fn is_one_job<'a>(&self, found: impl IntoIterator<Item = &'a JobRecord>) -> bool {
        let is_named = |job: &JobRecord| {
            let index = job
                .element
                .as_ref()
                .map(|element| format!(":{}", element.index));
            index.is_none_or(|index| self.names[0].ends_with(&index))
        };
        self.is_one_name() && found.into_iter().all(is_named)
    }

    pub const fn is_one_name(&self) -> bool {
        self.names.len() == 1 && self.state.is_none() && !self.mine
    }

    /// In JSON, one job is an object, and any other selection a list.
    pub fn show<T: Serialize>(&self, is_one: bool, answers: &[T], lines: &[String]) -> Result<()> {
        let in_words = || match lines {
            [] => "No job that waits or runs matches.".into(),
            lines => lines.join("\n"),
        };
        match answers {
            [one] if is_one => self.output.show(one, |_| in_words()),
            all => self.output.show(&all, |_| in_words()),
        }
    }
}

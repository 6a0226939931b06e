//! The commands about this machine's cards.

mod frame;
mod top;
mod words;

use std::path::PathBuf;

use cede_local::cards::{CardState, CardStatus};
use cede_runtime::StoreError;
use miette::{IntoDiagnostic, Result, miette};
use reqwest::Method;
use serde_json::json;

use crate::client::{Socket, escaped};
use crate::output::{Output, plain, table_of};

const ON_KUBERNETES: &str = "`cede capacity` and the console's Nodes page show the cards, `cede queue` shows the line, and `kubectl cordon` takes a node out of service";

#[derive(clap::Subcommand)]
pub enum Command {
    /// List this machine's cards with their holders and outside users, or take one out of service.
    #[command(
        after_help = "Examples:\n  cede cards\n  cede cards disable 3 --reason 'fan is failing'\n  cede cards enable 3"
    )]
    Cards(Args),
    /// Watch this machine's cards, their holders and the head of the line. Press q to leave.
    Top(top::Args),
}

#[derive(clap::Args)]
#[command(mut_arg("output", |output| output.global(true)))]
pub struct Args {
    #[command(subcommand)]
    change: Option<Change>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Change {
    /// Take a card out of service. A job that is on it runs on, and no other gets it.
    Disable {
        /// As `cede cards` lists it, or its UUID or PCI address.
        card: String,
        /// Why, for `cede cards` and the audit log.
        #[arg(long, value_name = "TEXT")]
        reason: Option<String>,
        /// Ask the job that is on it to save, stop it, and put it back in line.
        #[arg(long)]
        stop: bool,
    },
    /// Put a card back in service.
    Enable {
        /// As `cede cards` lists it, or its UUID or PCI address.
        card: String,
    },
}

impl Command {
    pub async fn run(self, data_dir: Option<PathBuf>) -> Result<()> {
        let socket = Socket::require(data_dir, ON_KUBERNETES)?;
        // Every command begins with this, to learn that the server has cards of its own.
        let cards = list(&socket).await.map_err(|error| match error {
            StoreError::NotFound(_) => miette!(
                help = format!(
                    "If it is of an earlier release, restart it. On Kubernetes, {ON_KUBERNETES}."
                ),
                "this server does not list cards"
            ),
            error => miette!("{error}"),
        })?;
        match self {
            Self::Top(args) => top::run(socket, &args).await,
            Self::Cards(Args {
                change: Some(change),
                output,
            }) => change.run(&socket, &output).await,
            Self::Cards(Args { output, .. }) => output.show(&cards, |cards| {
                table_of("", &words::columns(cards), cards.iter().map(words::cells))
            }),
        }
    }
}

async fn list(socket: &Socket) -> Result<Vec<CardStatus>, StoreError> {
    socket.local(Method::GET, "/cards", None).await
}

impl Change {
    async fn run(self, socket: &Socket, output: &Output) -> Result<()> {
        let (method, card, body) = match self {
            Self::Disable { card, reason, stop } => (
                Method::PUT,
                card,
                Some(json!({"reason": reason, "stop": stop})),
            ),
            Self::Enable { card } => (Method::DELETE, card, None),
        };
        // These would make the path another one.
        if card.chars().all(|c| c == '.') {
            return Err(miette!(
                help = "`cede cards` lists them.",
                "{card:?} names no card"
            ));
        }
        let path = format!("/cards/{}/out-of-service", escaped(&card));
        let cards: Vec<CardStatus> = socket.local(method, &path, body).await.into_diagnostic()?;
        output.show(&cards, |cards| {
            cards
                .iter()
                .map(|card| plain(&outcome(card)) + "\n")
                .collect()
        })
    }
}

fn outcome(card: &CardStatus) -> String {
    let label = &card.card;
    let Some(record) = &card.out_of_service else {
        return match card.state {
            CardState::Outside => format!("Card {label} is in service, and in use outside cede."),
            CardState::Unhealthy => format!("Card {label} is in service, and unhealthy."),
            _ => format!("Card {label} is in service."),
        };
    };
    let fate = match card.holder.as_ref().map(words::job) {
        Some(job) if record.stop => format!(" {job} is being stopped, and goes back in line."),
        Some(job) => format!(" {job} runs on; add --stop to stop it."),
        None => String::new(),
    };
    format!("Card {label} is out of service.{fate}")
}

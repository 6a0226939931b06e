//! The commands about this machine's cards.

use miette::Result;

use crate::client::Socket;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self, _socket: &Socket) -> Result<()> {
        match self {}
    }
}

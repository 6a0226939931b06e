//! Shows what cede reads in an exporter's reply: `curl -s URL | cargo run -p cede-telemetry
//! --example read_scrape`.

use std::io::{self, Read};

fn main() -> io::Result<()> {
    let mut reply = Vec::new();
    io::stdin().read_to_end(&mut reply)?;
    for card in cede_telemetry::read_scrape(&String::from_utf8_lossy(&reply)) {
        println!(
            "believed activity {:?} of {card:?}",
            card.believed_activity()
        );
    }
    Ok(())
}

//! What the GPUs are doing, and whether they are well.
//!
//! A [`Scraper`] turns exporters and Prometheus servers into [`Readings`]. A [`Monitor`] turns
//! readings into the engine's events, given a [`Tenancy`] that says who holds each card, and keeps
//! the latest for display.

mod card;
mod credentials;
mod exporters;
mod fetch;
mod monitor;
mod power;
mod prometheus;
mod sample;
mod scraper;
#[cfg(test)]
mod tests;
mod xid;

pub use card::{Card, CardId, Fault, PodName, Readings};
pub use credentials::{BadCredentials, Credentials};
pub use exporters::read_scrape;
pub use fetch::{BadUrl, Endpoint};
pub use monitor::{CardView, Holder, Monitor, SourceView, Tenancy};
pub use scraper::{Scraper, Source};

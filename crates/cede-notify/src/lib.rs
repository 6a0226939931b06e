//! Tells people what happens to their work, by webhook and by mail.
//!
//! What the loop and the `lookout` find is worded as `news`, given its recipients by `routing`,
//! gathered into `digests`, and taken to its destination by the `courier`.

mod courier;
mod digests;
mod dispatch;
mod edits;
mod events;
mod ledger;
mod lookout;
mod mail;
mod news;
mod overview;
mod routing;
mod settings;
mod webhook;

use std::sync::Arc;

use cede_runtime::{Handle, Identity, Vault};

pub use crate::edits::{NO_VERSION, Refusal};
pub use crate::events::{Event, Events};
pub use crate::ledger::{Counts, Destination, Undelivered};
pub use crate::overview::{Destinations, MailView, OwnView, WebhookView};
pub use crate::settings::choices::Choices;
pub use crate::settings::mail::{AddressSource, Addresses, MailSpec, Security};
pub use crate::settings::webhooks::{Format, WebhookSpec};

use crate::ledger::Ledger;
use crate::settings::Keeper;

/// Keeps destinations and choices on any replica, and sends while [`Self::run`] runs. Rights are
/// its caller's business. Cheap to clone.
#[derive(Clone)]
#[non_exhaustive]
pub struct Notifier {
    runtime: Handle,
    identity: Arc<dyn Identity>,
    keeper: Arc<Keeper>,
    ledger: Arc<Ledger>,
}

impl Notifier {
    pub fn new(runtime: Handle, identity: Arc<dyn Identity>, vault: Arc<dyn Vault>) -> Self {
        Self {
            runtime,
            identity,
            keeper: Arc::new(Keeper::new(vault)),
            ledger: Arc::default(),
        }
    }
}

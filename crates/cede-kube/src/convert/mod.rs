//! Turns Kueue's queues into Projects and Tenants. Nothing is written to a cluster.

mod accounts;
mod amounts;
mod classes;
mod flavors;
mod groups;
mod input;
mod manifests;
mod namespaces;
mod notes;
mod policies;
mod specs;

use cede_api::manifest::{Document, ManifestError};
use serde_json::Value;

use self::accounts::Accounts;
use self::flavors::Flavors;
use self::input::Input;
pub use self::notes::Note;
use self::notes::Notes;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conversion {
    /// PriorityClasses, Tenants and Projects, each before those that may refer to it.
    pub objects: Vec<Value>,
    /// All that the objects leave out or change, by object and field.
    pub notes: Vec<Note>,
}

/// cede's counterparts of the objects of Kueue's among `documents`. They have passed the checks
/// that cede makes when they are applied.
pub fn from_kueue(documents: &[Document]) -> Result<Conversion, ManifestError> {
    let mut notes = Notes::default();
    let input = Input::read(documents, &mut notes)?;
    let flavors = Flavors::read(&input, &mut notes);
    let accounts = Accounts::of(&input, &flavors, &mut notes)?;
    policies::note(&input, &mut notes);
    let mut objects = classes::of(&input, &mut notes)?;
    objects.extend(manifests::of(&accounts, &flavors, &mut notes)?);
    Ok(Conversion {
        objects,
        notes: notes.in_order(),
    })
}

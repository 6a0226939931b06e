//! The file that holds the notifications' destinations and users' choices.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use cede_runtime::{Contents, StoreError, Vault};
use futures::future::BoxFuture;
use tokio::task::spawn_blocking;

use crate::Machine;
use crate::machine::private;

const FILE: &str = "notifications.json";
const DRAFT: &str = "notifications.json.new";

/// A crash leaves the old file or the new one, whole.
fn replace(directory: &Path, text: &str) -> io::Result<()> {
    let draft = directory.join(DRAFT);
    let mut file = private(&draft)?;
    file.set_len(0)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(draft, directory.join(FILE))?;
    File::open(directory)?.sync_all()
}

/// The data directory's lock keeps other writers out, so there are no versions.
impl Vault for Machine {
    fn read(&self) -> BoxFuture<'_, Result<Option<Contents>, StoreError>> {
        Box::pin(async move {
            match tokio::fs::read_to_string(self.directory.join(FILE)).await {
                Ok(text) => Ok(Some(Contents::new(text, String::new()))),
                Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
                Err(error) => Err(StoreError::Unavailable(format!(
                    "{FILE} in the data directory cannot be read: {error}"
                ))),
            }
        })
    }

    fn write(&self, text: String, _: Option<String>) -> BoxFuture<'_, Result<(), StoreError>> {
        let directory = self.directory.clone();
        Box::pin(async move {
            let written = spawn_blocking(move || replace(&directory, &text)).await;
            written.unwrap_or_else(|fault| Err(fault.into())).map_err(|error| {
                StoreError::Unavailable(format!(
                    "{FILE} in the data directory cannot be written ({error}); check that its disk has room"
                ))
            })
        })
    }
}

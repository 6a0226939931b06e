//! Where a mode keeps text that holds secrets.

use futures::future::BoxFuture;

use crate::StoreError;

/// What a [`Vault`] holds. It has no `Debug`, so that no log line can show it.
#[non_exhaustive]
pub struct Contents {
    pub text: String,
    /// Opaque. It is handed back with the next write.
    pub version: String,
}

impl Contents {
    pub const fn new(text: String, version: String) -> Self {
        Self { text, version }
    }
}

/// One text that every replica finds, and that only the server may read. No error holds any of it.
pub trait Vault: Send + Sync + 'static {
    /// `None` before the first write.
    fn read(&self) -> BoxFuture<'_, Result<Option<Contents>, StoreError>>;

    /// `version` is that of the last read. A conflict if another process has written since.
    fn write(&self, text: String, version: Option<String>)
    -> BoxFuture<'_, Result<(), StoreError>>;
}

//! Shows the console and the API the objects that an observation decides by, and refuses to change
//! them.

use std::hash::{DefaultHasher, Hash, Hasher};

use cede_engine::WorkloadId;
use cede_runtime::{KindV2, Object, StoreError, StoreV2};
use futures::future::BoxFuture;
use serde_json::Value;

use crate::Index;
use crate::translate::Written;

/// The answer to every request for a change.
pub const REFUSAL: &str = "this server only observes (--observe), and changes nothing; to try other Projects, edit \
                           them where it reads them, and start it again if that is a file";

pub(super) struct ReadOnlyStore(pub Index);

fn object(name: &str, written: &Written) -> Object {
    let mut hasher = DefaultHasher::new();
    written.spec.to_string().hash(&mut hasher);
    Object {
        name: name.into(),
        version: hasher.finish().to_string(),
        spec: written.spec.clone(),
    }
}

fn refused<'a, T: Send + 'a>() -> BoxFuture<'a, Result<T, StoreError>> {
    Box::pin(async { Err(StoreError::Forbidden(REFUSAL.into())) })
}

impl StoreV2 for ReadOnlyStore {
    fn list(&self, kind: KindV2) -> BoxFuture<'_, Result<Vec<Object>, StoreError>> {
        let objects = self.0.read(|cluster| {
            cluster
                .configuration
                .of_v2(kind)
                .iter()
                .map(|(name, one)| object(name, one))
                .collect()
        });
        Box::pin(async { Ok(objects) })
    }

    fn get<'a>(
        &'a self,
        kind: KindV2,
        name: &'a str,
    ) -> BoxFuture<'a, Result<Option<Object>, StoreError>> {
        let found = self.0.read(|cluster| {
            cluster
                .configuration
                .of_v2(kind)
                .get(name)
                .map(|one| object(name, one))
        });
        Box::pin(async { Ok(found) })
    }

    fn create<'a>(
        &'a self,
        _: KindV2,
        _: &'a str,
        _: Value,
    ) -> BoxFuture<'a, Result<Object, StoreError>> {
        refused()
    }

    fn replace(&self, _: KindV2, _: Object) -> BoxFuture<'_, Result<Object, StoreError>> {
        refused()
    }

    fn delete<'a>(
        &'a self,
        _: KindV2,
        _: &'a str,
        _: Option<&'a str>,
    ) -> BoxFuture<'a, Result<(), StoreError>> {
        refused()
    }

    fn suspend<'a>(&'a self, _: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        refused()
    }

    fn resume<'a>(&'a self, _: &'a WorkloadId) -> BoxFuture<'a, Result<(), StoreError>> {
        refused()
    }
}

//! The routes that read a job's log in the data directory. The server never opens a file of a
//! user's choice, since it may be root.

use std::fs::File;
use std::io;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use cede_runtime::{StoreError, User};
use serde::Deserialize;

use super::{Answer, Refused};
use crate::identity::Access;
use crate::{Machine, Selector, logs};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    offset: u64,
    /// How many of the last lines are wanted.
    tail: Option<u64>,
}

async fn must_read(machine: &Machine, user: &User, number: i64) -> Result<(), StoreError> {
    let (rights, numbers) = (machine.rights(user).await?, vec![number]);
    let selector = Selector {
        numbers,
        ..Selector::default()
    };
    match machine.select(&rights, Access::Read, &selector).await?[..] {
        [] => Err(rights.refusal(&format!("job number {number}"))),
        _ => Ok(()),
    }
}

/// A job that has not started has no log yet, which reads as an empty one.
pub fn read<T: Default>(
    machine: &Machine,
    number: i64,
    read: impl FnOnce(&File) -> io::Result<T>,
) -> Result<T, Refused> {
    let outcome = match File::open(machine.log_path(number)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(T::default()),
        log => log.and_then(|log| read(&log)),
    };
    outcome.map_err(|error| StoreError::Invalid(format!("cannot read its log: {error}")).into())
}

pub async fn chunk(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(number): Path<i64>,
    Query(options): Query<Options>,
) -> Result<Vec<u8>, Refused> {
    must_read(&machine, &user, number).await?;
    read(&machine, number, |log| logs::chunk(log, options.offset))
}

/// The offset from which to read.
pub async fn start(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(number): Path<i64>,
    Query(options): Query<Options>,
) -> Answer<u64> {
    must_read(&machine, &user, number).await?;
    read(&machine, number, |log| logs::start(log, options.tail)).map(Json)
}

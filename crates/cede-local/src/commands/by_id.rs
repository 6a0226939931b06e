//! The routes that take one job by its id, for programs that call them. The command line uses those
//! of [`super::jobs`].

use std::time::Duration;

use axum::extract::{Path, Query, State};
use axum::{Extension, Json};
use cede_engine::WorkloadId;
use cede_runtime::{StoreError, User};
use serde::Deserialize;

use super::{Answer, LONGEST_WAIT, Refused, uninterrupted};
use crate::identity::Access;
use crate::machine::unreadable;
use crate::submitting::Sender;
use crate::{JobStatus, Machine, Submission};

type Named = Path<(String, String)>;

impl Machine {
    async fn own_job(
        &self,
        user: &User,
        (project, name): (String, String),
        access: Access,
    ) -> Result<WorkloadId, StoreError> {
        let id = WorkloadId::new(&project, "job", &name);
        if !self.may(user, access, &id).await? {
            return Err(self.rights(user).await?.refusal(id.as_str()));
        }
        Ok(id)
    }
}

pub async fn submit(
    State(machine): State<Machine>,
    sender: Sender,
    Extension(user): Extension<User>,
    Json(submission): Json<Submission>,
) -> Answer<JobStatus> {
    let accept =
        async move { Ok(machine.accept(submission.into(), &sender, &user).await?[0].status()) };
    uninterrupted(accept).await
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Options {
    /// How long to wait for the job to end, in milliseconds.
    wait: u64,
    offset: u64,
}

pub async fn status(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Named,
    Query(options): Query<Options>,
) -> Answer<JobStatus> {
    let id = machine.own_job(&user, name, Access::Read).await?;
    Ok(Json(
        machine
            .status(&id, Duration::from_millis(options.wait).min(LONGEST_WAIT))
            .await?,
    ))
}

pub async fn cancel(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Named,
) -> Answer<JobStatus> {
    let id = machine.own_job(&user, name, Access::Manage).await?;
    uninterrupted(async move {
        let before = machine.status(&id, Duration::ZERO).await?;
        machine.cancel(&id).await.map(|()| before)
    })
    .await
}

pub async fn log(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Named,
    Query(options): Query<Options>,
) -> Result<Vec<u8>, Refused> {
    let id = machine.own_job(&user, name, Access::Read).await?;
    let number = machine.status(&id, Duration::ZERO).await?.number;
    super::logs::read(&machine, number, |log| {
        crate::logs::chunk(log, options.offset)
    })
}

/// The ids of the jobs that have this name in the caller's projects, ended ones too.
pub async fn named(
    State(machine): State<Machine>,
    Extension(user): Extension<User>,
    Path(name): Path<String>,
) -> Answer<Vec<WorkloadId>> {
    let sql = "SELECT DISTINCT id FROM jobs WHERE substr(id, instr(id, '/job/') + 5) = $1";
    let query = sqlx::query_scalar::<_, String>(sql).bind(name);
    let ids = query
        .fetch_all(&machine.database.0)
        .await
        .map_err(unreadable)?;
    let ids = ids.iter().map(|id| id.as_str().into()).collect();
    super::only_listed(&machine, &user, ids, |id| id).await
}

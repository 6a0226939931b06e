//! Wires up `--observe`: a server that reads a cluster, and shows what cede would have done with
//! it.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Json, Router};
use cede_api::manifest;
use cede_engine::Span;
use cede_history::History;
use cede_kube::observe::{self, Observation, ObserveError, Policy};
use cede_local::{LOCAL_API, Machine, TokensOnly, user_of};
use cede_runtime::{DriverError, Runtime, StoreError};
use cede_telemetry::Monitor;
use cede_web::{Disclaimer, Peer, Problem, Socket};
use miette::{IntoDiagnostic, Report, Result, WrapErr, ensure, miette};

use super::machine::{caller, serve_socket};
use super::{Args, Shutdown};
use crate::client::{DISCLAIMER_PATH, OBSERVATION_DIR, of_cluster};
use crate::output::print;

/// How long the printed link signs its user in. `cede token` issues others.
const LINK_LASTS: Span = Span::hours(24);

fn policy(files: &[PathBuf]) -> Result<Policy> {
    let Some(first) = files.first() else {
        return Ok(Policy::of_cluster());
    };
    let mut documents = Vec::new();
    for file in files {
        documents.extend(manifest::read_path(file).into_diagnostic()?);
    }
    ensure!(
        !documents.is_empty(),
        help = "Give a file with Projects.",
        "{} holds no objects",
        first.display()
    );
    Policy::of_documents(&documents, jiff::Timestamp::now().into()).into_diagnostic()
}

pub fn print_role(args: &Args) -> Result<()> {
    let role = observe::cluster_role(&policy(&args.projects)?);
    print(serde_saphyr::to_string(&role).into_diagnostic()?.trim_end())
}

fn with_fix(error: &ObserveError) -> Report {
    miette!(help = error.fix(), "{error}")
}

fn of_driver(fault: DriverError) -> Report {
    match fault.downcast_ref::<ObserveError>() {
        Some(error) => with_fix(error),
        None => miette!("cannot go on observing: {fault}"),
    }
}

/// Each observation begins by adopting what runs, so it would record again what an earlier one had,
/// perhaps under other Projects. The caller holds the directory's lock.
async fn empty_history(directory: &Path) -> Result<History> {
    let empty = || -> io::Result<()> {
        for name in ["history.db-wal", "history.db-shm"] {
            match std::fs::remove_file(directory.join(name)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        // Emptied where it is, so that it stays private to the server's user.
        std::fs::write(directory.join("history.db"), "")
    };
    empty()
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot begin a history in {}", directory.display()))?;
    History::open(directory).await.into_diagnostic()
}

/// Sessions outlast a restart, which the observation's history does not.
async fn session_database(directory: &Path) -> Result<History> {
    let directory = directory.join("sessions");
    let mut private = std::fs::DirBuilder::new();
    (private.recursive(true).mode(0o700).create(&directory))
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot create {}", directory.display()))?;
    History::open(&directory).await.into_diagnostic()
}

pub async fn serve(args: &Args, data_dir: &Path, shutdown: Shutdown) -> Result<()> {
    let policy = policy(&args.projects)?;
    let connection = observe::connect().await.map_err(of_cluster)?;
    let server = args.bind().await?;
    // It keeps to a directory of its own, and to SQLite, so that nothing mixes with a real server's
    // history.
    let directory = data_dir.join(OBSERVATION_DIR);
    if args.database_url.is_some() {
        tracing::info!(
            "the database of --database-url is left alone: an observation keeps a history of its own"
        );
    }
    let machine = Machine::open(&directory).await.into_diagnostic()?;
    let mut runtime = Runtime::new(empty_history(&directory).await?);
    let (handle, monitor) = (runtime.handle(), Monitor::default());
    let (observation, driver) = Observation::begin(&connection, policy, handle.clone())
        .await
        .map_err(|error| with_fix(&error))?;

    let identity = Arc::new(TokensOnly::new(machine.clone(), observation.store()));
    let sessions = session_database(&directory).await?;
    let disclaimer = Disclaimer::new(handle.now(), observation.unseen());
    let site = cede_web::Site::new(
        handle.clone(),
        identity,
        observation.store(),
        monitor.clone(),
    );
    let api = disclaimer.attach(args.router(site.with_sessions_in(sessions))?);
    let local = socket_routes(
        cede_local::routes(machine.clone(), handle.clone()),
        disclaimer,
    )
    .merge(api.clone());
    let socket = Socket::bind(&directory).into_diagnostic()?;

    let own_user = user_of(&caller(own_process()));
    let (token, _) = machine
        .issue_token(&own_user.name, &own_user.groups, true, LINK_LASTS)
        .await
        .into_diagnostic()?;
    tracing::info!(
        cluster = connection.url,
        "observing only: nothing is written"
    );
    let invitation = format!(
        "cede is observing {}, and changes nothing there.\n\n  Console:   {}/login?token={token}\n  Commands:  CEDE_DATA_DIR={} cede report\n",
        connection.url,
        args.own_url(&server),
        directory.display()
    );

    let sensing = async {
        // The cluster may yet turn out to be unreadable, and then there is nothing to invite anyone
        // to.
        super::await_first_plan(&handle, &shutdown).await;
        print(&invitation)?;
        let feed = async |events| observation.feed(events).await;
        args.telemetry
            .sense(observation.index(), &monitor, &handle, feed)
            .await;
        Ok(())
    };
    let observing = async {
        let ended = tokio::select! {
            biased;
            ended = runtime.run(driver, shutdown.clone().wait()) => ended.map_err(of_driver),
            ended = sensing => ended,
        };
        shutdown.begin();
        ended
    };
    let (observed, over_tcp, on_socket) = tokio::join!(
        observing,
        server.serve(api, shutdown.clone().wait()),
        serve_socket(socket, local, &handle, &shutdown)
    );
    observed.and(over_tcp.and(on_socket).into_diagnostic())
}

fn own_process() -> Peer {
    Peer {
        uid: rustix::process::geteuid().as_raw(),
        gid: rustix::process::getegid().as_raw(),
        pid: None,
    }
}

/// Of a one-machine server's own routes, those for tokens. The others would run jobs here.
fn socket_routes(of_machine: Router, disclaimer: Disclaimer) -> Router {
    async fn only_tokens(request: Request, next: Next) -> Response {
        if request
            .uri()
            .path()
            .starts_with(&format!("{LOCAL_API}/tokens"))
        {
            return next.run(request).await;
        }
        Problem::from(StoreError::Forbidden(observe::REFUSAL.into())).into_response()
    }
    let paragraphs =
        async |Extension(disclaimer): Extension<Disclaimer>| Json(disclaimer.paragraphs());
    of_machine
        .route_layer(axum::middleware::from_fn(only_tokens))
        .route(
            &format!("{LOCAL_API}{DISCLAIMER_PATH}"),
            get(paragraphs).layer(Extension(disclaimer)),
        )
}

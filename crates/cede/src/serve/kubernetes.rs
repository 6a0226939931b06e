//! Wires up a replica on Kubernetes. Every replica serves the webhook and the API, and the leader
//! schedules.

use std::path::Path;
use std::sync::Arc;

use cede_kube::webhook::{Keys, Setup, Webhook};
use cede_kube::{
    Connection, Election, Index, KubeDriver, KubeIdentity, KubeStore, KubeVault, install,
};
use cede_notify::Notifier;
use cede_runtime::Runtime;
use cede_telemetry::Monitor;
use miette::{IntoDiagnostic, Result, WrapErr, miette};

use super::{Args, Shutdown, reachable};
use crate::client::{connect, of_cluster};

/// The same across restarts with one data directory, whose lock keeps it to one process.
fn replica_name(data_dir: &Path) -> Result<String> {
    let path = data_dir.join("replica");
    if let Some(name) = std::fs::read_to_string(&path)
        .ok()
        .filter(|name| !name.is_empty())
    {
        return Ok(name);
    }
    let random =
        std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id());
    let name = format!(
        "{}-{random:016x}",
        rustix::system::uname().nodename().to_string_lossy()
    );
    std::fs::write(&path, &name)
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot write {}", path.display()))?;
    Ok(name)
}

pub async fn serve(args: &Args, data_dir: &Path, shutdown: Shutdown) -> Result<()> {
    let connection = connect().await?;
    let native_priority = install::check(&connection).await.map_err(of_cluster)?;
    let _lock = cede_local::Machine::lock(data_dir).into_diagnostic()?;
    let (server, runtime) = (
        args.bind().await?,
        Runtime::new(args.history(data_dir).await?),
    );
    let keys = Keys::obtain(&connection, &args.namespace)
        .await
        .map_err(of_cluster)?;
    let peer_url = args
        .peer_url
        .clone()
        .unwrap_or_else(|| args.own_url(&server));
    let election = Election::new(
        &connection,
        &args.namespace,
        replica_name(data_dir)?,
        peer_url,
    );

    let (index, monitor) = (Index::default(), Monitor::default());
    let identity = Arc::new(KubeIdentity::new(&connection, index.clone()));
    let vault = Arc::new(KubeVault::new(&connection, &args.namespace));
    let notifier = Notifier::new(runtime.handle(), identity.clone(), vault);
    let site = cede_web::Site::new(
        runtime.handle(),
        identity.clone(),
        Arc::new(KubeStore::for_server(&connection)),
        monitor.clone(),
    )
    .with_notifier(notifier.clone());
    let router = args.router(site)?;
    let router = cede_web::forwarding(router, election.other_leader(), keys.peer_secret())
        .into_diagnostic()?;
    let answering = router.clone();
    let setup = Setup {
        listen: args.webhook_listen,
        url: args
            .webhook_url
            .clone()
            .map_or_else(
                || format!("https://{}", reachable(args.webhook_listen)).parse(),
                Ok,
            )
            .map_err(of_cluster)?,
        advertised_url: args.advertised_url(&server),
        native_priority,
        runtime: runtime.handle(),
        identity,
        inquirer: Box::new(move |user, spec| {
            let router = answering.clone();
            Box::pin(async move {
                serde_json::json!(cede_web::inquiry::answer(router, user, &spec).await)
            })
        }),
    };
    let webhook = Webhook::start(&connection, keys, setup)
        .await
        .map_err(of_cluster)?;
    tracing::info!(
        cluster = connection.url,
        user = connection.user,
        "serving at {}",
        args.own_url(&server)
    );
    let replica = Replica {
        args,
        connection,
        election,
        webhook,
        runtime,
        index,
        monitor,
        notifier,
    };
    let leading = async {
        let ended = replica.lead_in_turn(&shutdown).await;
        shutdown.begin();
        ended
    };
    let (led, served) = tokio::join!(leading, server.serve(router, shutdown.clone().wait()));
    led.and(served.into_diagnostic())
}

struct Replica<'a> {
    args: &'a Args,
    connection: Connection,
    election: Election,
    webhook: Webhook,
    runtime: Runtime,
    index: Index,
    monitor: Monitor,
    notifier: Notifier,
}

impl Replica<'_> {
    async fn lead_in_turn(self, shutdown: &Shutdown) -> Result<()> {
        let Self {
            args,
            connection,
            mut election,
            mut webhook,
            mut runtime,
            index,
            monitor,
            notifier,
        } = self;
        let mut has_led = false;
        let ended = loop {
            let term = tokio::select! { term = election.win() => term, () = shutdown.clone().wait() => break Ok(()) };
            tracing::info!("this replica leads");
            let (over, stopped, handle) = (Shutdown::new(), Shutdown::new(), runtime.handle());
            let keeping = async {
                tokio::select! { () = election.keep(&term) => tracing::warn!("this replica no longer leads"), () = shutdown.clone().wait() => {}, () = over.clone().wait() => {} }
                over.begin();
            };
            let scheduling = async {
                let scheduled = async {
                    tokio::select! { registered = webhook.register() => registered.map_err(of_cluster)?, () = over.clone().wait() => return Ok(()) }
                    has_led = true;
                    tokio::select! {
                        ended = runtime.run(KubeDriver::new(&connection, index.clone(), term.clone()).in_namespace(&args.namespace), over.clone().wait()) => ended.map_err(|fault| miette!("cannot go on scheduling: {fault}")),
                        () = webhook.keep_registered(&term) => Ok(()),
                        () = args.telemetry.sense(&index, &monitor, &handle, async |events| _ = handle.feed(events).await) => Ok(()),
                    }
                };
                let ended = scheduled.await;
                over.begin();
                stopped.begin();
                ended
            };
            // A leader that is shut down sends what is left, and one that has lost its Lease does not.
            let deposed = async {
                over.clone().wait().await;
                if shutdown.has_begun() {
                    std::future::pending::<()>().await;
                }
            };
            let notifying = async {
                tokio::select! { biased; () = deposed => {}, () = notifier.run(stopped.clone().wait()) => {} }
            };
            let ((), (), ended) = tokio::join!(notifying, keeping, scheduling);
            election.resign(&term).await;
            match ended {
                // The first time, a fault is likely to be in the flags. Later it is likely to pass.
                Err(error) if has_led && !shutdown.has_begun() => {
                    tracing::error!("{error}; trying again")
                }
                ended if ended.is_err() || shutdown.has_begun() => break ended,
                _ => {}
            }
        };
        webhook.stop().await;
        ended
    }
}

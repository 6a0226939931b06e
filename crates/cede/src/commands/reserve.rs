//! `cede reserve`, `cede reservations` and `cede override`.

use cede_api::{Duration, parse_time};
use cede_engine::{ReservationView, Time, listed};
use cede_runtime::{CheckedV2, KindV2, Object};
use cede_web::wire::OverrideRequest;
use miette::{IntoDiagnostic, Result, ensure, miette};
use serde_json::{Value, json};

use super::jobs::key_and_value;
use crate::client::Client;
use crate::output::{Output, or_dash, table_or};

#[derive(clap::Args)]
pub struct Args {
    /// Its name [default: one made from the project, or `maintenance`, and the start].
    #[arg(long)]
    name: Option<String>,
    /// The project that it is for.
    #[arg(short, long, required_unless_present = "maintenance")]
    project: Option<String>,
    /// How many GPUs.
    #[arg(long, value_name = "N", required_unless_present = "maintenance")]
    gpus: Option<u32>,
    /// Book these whole nodes for maintenance, in place of GPUs for a project.
    #[arg(
        long,
        value_name = "NODE,...",
        value_delimiter = ',',
        conflicts_with_all = ["project", "gpus", "gpus_per_node", "gpu_model", "selector"]
    )]
    maintenance: Vec<String>,
    /// How many on each node [default: wherever they are].
    #[arg(long, value_name = "N")]
    gpus_per_node: Option<u32>,
    /// The model of its GPUs, such as MI300X.
    #[arg(long, value_name = "MODEL")]
    gpu_model: Option<String>,
    /// When its window opens, in RFC 3339 [default: now].
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    start: Option<Time>,
    /// When its window closes. With no end it stands until it is deleted.
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    end: Option<Time>,
    /// How long its window is, such as 12h.
    #[arg(long = "for", value_name = "DURATION", conflicts_with = "end")]
    lasts: Option<Duration>,
    /// Only for the project's workloads with this label.
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    selector: Vec<(String, String)>,
    /// What it is for.
    #[arg(long)]
    purpose: Option<String>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Override {
    reservation: String,
    /// The workload to let in.
    #[arg(long)]
    workload: String,
    /// The risk that you accept, for the audit log.
    #[arg(long, required_unless_present = "withdraw")]
    risk: Option<String>,
    /// End the workload's override, in place of giving it one.
    #[arg(long, conflicts_with = "risk")]
    withdraw: bool,
    #[command(flatten)]
    output: Output,
}

pub async fn create(client: &Client, args: &Args) -> Result<()> {
    let now: Time = jiff::Timestamp::now().into();
    let start = args.start.unwrap_or(now);
    let subject = args.project.as_deref().unwrap_or("maintenance");
    let name = args
        .name
        .clone()
        .unwrap_or_else(|| format!("{subject}-{}", start.timestamp().strftime("%Y%m%d-%H%M%S")));
    let labels: serde_json::Map<_, _> = args
        .selector
        .iter()
        .map(|(key, value)| (key.clone(), json!(value)))
        .collect();
    let mut spec = json!({
        "project": args.project, "gpus": args.gpus, "gpusPerNode": args.gpus_per_node, "gpuModel": args.gpu_model, "purpose": args.purpose,
        "start": start, "end": args.end.or(args.lasts.map(|lasts| start + lasts.0)),
        "selector": (!labels.is_empty()).then(|| json!({"matchLabels": labels})),
        "nodes": (!args.maintenance.is_empty()).then_some(&args.maintenance),
    });
    if let Some(fields) = spec.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    CheckedV2::new(KindV2::Reservation, &name, &spec, now).into_diagnostic()?;
    let stored = client
        .store()
        .create(KindV2::Reservation, &name, spec)
        .await
        .into_diagnostic()?;
    args.output
        .show(&json!({"name": name, "spec": stored.spec}), |_| {
            format!("reservation/{name} created")
        })
}

pub async fn list(client: &Client, output: &Output) -> Result<()> {
    let reservations: Vec<Value> = client.all("/reservations", json!({}), usize::MAX).await?;
    let cells = |view: ReservationView| {
        let figures = [view.gpus, view.used, view.shortfall].map(|figure| figure.to_string());
        let subject = if !view.is_maintenance() {
            view.project
        } else if view.room.is_empty() {
            "(maintenance)".into()
        } else {
            format!(
                "(maintenance of {})",
                listed(&Vec::from_iter(view.room.keys()))
            )
        };
        [view.name, subject, format!("{:?}", view.phase)]
            .into_iter()
            .chain(figures)
            .chain([
                view.start.to_string(),
                or_dash(view.end),
                view.message.unwrap_or_default(),
            ])
    };
    let header = [
        "RESERVATION",
        "PROJECT",
        "PHASE",
        "GPUS",
        "USED",
        "SHORTFALL",
        "START",
        "END",
        "MESSAGE",
    ];
    output.show(&reservations, |all| {
        table_or(
            "There are no reservations.",
            &header,
            all.iter()
                .filter_map(|one| serde_json::from_value(one["status"].clone()).ok())
                .map(cells),
        )
    })
}

pub async fn add_override(client: &Client, args: &Override) -> Result<()> {
    let (store, name) = (client.store(), &args.reservation);
    let request = OverrideRequest {
        workload: client.workload(&args.workload).await?,
        risk: args.risk.clone().unwrap_or_default(),
    };
    let found = store
        .get(KindV2::Reservation, name)
        .await
        .into_diagnostic()?;
    let Object {
        mut spec, version, ..
    } = found.ok_or_else(|| {
        miette!(
            help = "`cede reservations` lists them.",
            "there is no reservation {name}"
        )
    })?;
    let workload = &request.workload;
    if args.withdraw {
        ensure!(
            OverrideRequest::withdraw(workload, &mut spec),
            "reservation {name} has no override for {workload}"
        );
    } else {
        request.add_to(&mut spec);
    }
    CheckedV2::new(KindV2::Reservation, name, &spec, Time::default()).into_diagnostic()?;
    store
        .replace(
            KindV2::Reservation,
            Object {
                name: name.clone(),
                version,
                spec,
            },
        )
        .await
        .into_diagnostic()?;
    if args.withdraw {
        return args.output.show(&json!({"workload": workload}), |_| {
            format!("the override for {workload} in reservation {name} is withdrawn")
        });
    }
    let finds_none = async |filter: &str| {
        let found = client
            .all::<Value>("/workloads", json!({filter: request.workload}), 1)
            .await;
        found.is_ok_and(|found| found.is_empty())
    };
    if finds_none("name").await && finds_none("array").await {
        eprintln!(
            "warning: no workload {} waits or runs now; the override holds once one does",
            crate::output::plain(request.workload.as_str())
        );
    }
    args.output.show(&request, |request| {
        format!("{} may use reservation {name}", request.workload)
    })
}

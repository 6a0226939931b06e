//! Checks an installation, and names the fix for each fault.

mod neighbours;

use std::time::Duration;

use cede_api::keys;
use cede_engine::{Event, Gpus, gpus_in};
use serde::Serialize;

use crate::election::LEASE;
use crate::json::text;
use crate::kinds::Kind;
use crate::translate::Cluster;
use crate::{Connection, Error, install, webhook};

/// How a Project's warning begins when the quotas exceed the GPUs that there are.
const OVERSUBSCRIBED: &str = "Quotas add up to";

#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub check: String,
    pub ok: bool,
    pub detail: String,
    pub fix: Option<String>,
}

fn finding(check: &str, outcome: Result<String, (String, String)>) -> Finding {
    let (ok, (detail, fix)) = (
        outcome.is_ok(),
        outcome.map_or_else(|(detail, fix)| (detail, Some(fix)), |detail| (detail, None)),
    );
    Finding {
        check: check.into(),
        ok,
        detail,
        fix,
    }
}

fn fault(error: Error) -> (String, String) {
    (error.to_string(), error.fix())
}

/// Whether a leader is renewing the Lease.
pub(crate) async fn is_scheduling(connection: &Connection, namespace: &str) -> Result<bool, Error> {
    let path = Kind::of("coordination.k8s.io/v1", "Lease").path(namespace, LEASE);
    let look = async || {
        connection
            .api
            .find(&path)
            .await
            .map_err(|failure| Error::request("read cede's Lease", failure))
    };
    let first = look()
        .await?
        .filter(|lease| !text(&lease["spec"]["holderIdentity"]).is_empty());
    if first.is_none() {
        return Ok(false);
    }
    for _ in 0..25 {
        tokio::time::sleep(Duration::from_millis(200)).await;
        if let Some(lease) = look().await?.filter(|lease| Some(lease) != first.as_ref()) {
            return Ok(!text(&lease["spec"]["holderIdentity"]).is_empty());
        }
    }
    Ok(false)
}

pub async fn examine(connection: &Connection, namespace: &str) -> Vec<Finding> {
    let mut findings = vec![finding(
        "cluster",
        Ok(format!("{} as {}", connection.url, connection.user)),
    )];
    let installed = install::check_whole(connection)
        .await
        .map(|()| "definitions and classes are there".into());
    findings.push(finding("installation", installed.map_err(fault)));
    if findings.iter().any(|finding| !finding.ok) {
        return findings;
    }
    let start =
        || "Start `cede serve --kubernetes`, or check the pods of its Deployment.".to_owned();
    let leads = is_scheduling(connection, namespace)
        .await
        .map_err(fault)
        .and_then(|leads| {
            if leads {
                Ok("a replica is renewing the Lease".into())
            } else {
                Err((format!("nobody renews the Lease in {namespace}"), start()))
            }
        });
    findings.push(finding("leader", leads));
    let reached = webhook::probe(&connection.api)
        .await
        .map(|()| "the API server reaches it".into());
    findings.push(finding(
        "webhook",
        reached.map_err(|why| {
            (
                why,
                format!(
                    "{} Its --webhook-url must lead to its --webhook-listen.",
                    start()
                ),
            )
        }),
    ));
    match objects(connection).await {
        Ok(more) => findings.extend(more),
        Err(error) => findings.push(finding("objects", Err(fault(error)))),
    }
    match neighbours::examine(&connection.api).await {
        Ok(more) => findings.extend(more),
        Err(failure) => findings.push(finding(
            "other controllers",
            Err(fault(Error::request("look for them", failure))),
        )),
    }
    findings
}

/// Where nodes are added on demand, it is no fault that there are few GPUs, or none, just now.
fn asks_for_nodes(cluster: &Cluster) -> bool {
    cluster
        .configuration
        .in_force
        .autoscaler
        .as_ref()
        .is_some_and(|autoscaler| autoscaler.enabled == Some(true))
}

async fn objects(connection: &Connection) -> Result<Vec<Finding>, Error> {
    let (mut cluster, mut findings) = (Cluster::default(), Vec::new());
    // These come first, so that each node is told of once. A cluster need not serve them.
    let slices = Kind::of("resource.k8s.io/v1", "ResourceSlice");
    let listed = connection.api.list(&slices.path("", "")).await;
    for mut slice in listed.unwrap_or_default() {
        (slice["apiVersion"], slice["kind"]) = (
            slices.api_version.as_str().into(),
            slices.name.as_str().into(),
        );
        // One that cannot be read gives no GPUs, which is found below.
        let _ = cluster.apply(&slice);
    }
    for kind in [
        Kind::of("v1", "Node"),
        Kind::of("v1", "Namespace"),
        Kind::own("Settings"),
        Kind::own("Project"),
        Kind::own("Tenant"),
        Kind::own("Reservation"),
    ] {
        let listed = connection.api.list(&kind.path("", "")).await;
        for mut object in
            listed.map_err(|failure| Error::request(format!("list {}", kind.plural), failure))?
        {
            (object["apiVersion"], object["kind"]) =
                (kind.api_version.as_str().into(), kind.name.as_str().into());
            let check = format!(
                "{}/{}",
                kind.name.to_lowercase(),
                text(&object["metadata"]["name"])
            );
            let warnings = object["status"]["warnings"]
                .as_array()
                .into_iter()
                .flatten()
                .chain([&object["status"]["message"]]);
            let mut faults: Vec<_> = warnings
                .map(text)
                .filter(|warning| !warning.is_empty())
                .map(String::from)
                .collect();
            faults = cluster
                .apply(&object)
                .map_or_else(|error| vec![error.to_string()], |()| faults);
            if asks_for_nodes(&cluster) {
                faults.retain(|fault| !fault.starts_with(OVERSUBSCRIBED));
            }
            findings.extend(faults.into_iter().map(|detail| {
                finding(
                    &check,
                    Err((detail, format!("See `kubectl describe {check}`."))),
                )
            }));
        }
    }
    for name in cluster
        .configuration
        .projects
        .keys()
        .filter(|name| cluster.project_label(name).flatten().is_none())
    {
        let detail = format!(
            "namespace {name} lacks the label {}, so its pods pass cede by",
            keys::PROJECT
        );
        findings.push(finding(
            &format!("project/{name}"),
            Err((detail, "A running leader adds it; see its log.".into())),
        ));
    }
    let events = cluster.take_changes().events;
    let nodes = events.iter().filter_map(|event| match event {
        Event::Node(node) => Some(node),
        _ => None,
    });
    let cards: Gpus = nodes.clone().map(|node| cluster.cards_of(node)).sum();
    let devices: u64 = nodes.map(|node| gpus_in(&node.allocatable)).sum();
    let outcome = if cards != Gpus::whole(devices) {
        Ok(format!("{cards} are allocatable, as {devices} devices"))
    } else if devices > 0 || asks_for_nodes(&cluster) {
        Ok(format!("{cards} are allocatable"))
    } else {
        Err((
            "no node advertises amd.com/gpu or nvidia.com/gpu".into(),
            "Install the maker's device plugin or DRA driver.".into(),
        ))
    };
    findings.push(finding("gpus", outcome));
    Ok(findings)
}

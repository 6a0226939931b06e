//! `cede apply` and `cede delete`.

use std::collections::{HashSet, VecDeque};
use std::path::PathBuf;

use cede_api::API_VERSION;
use cede_api::manifest::{self, Document};
use cede_runtime::{CheckedV2, KindV2, Object, StoreError, StoreV2};
use miette::{IntoDiagnostic, Result, bail, miette};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, escaped};
use crate::output::{Output, plain};

const CLASS: &str = "PriorityClass";

#[derive(clap::Args)]
pub struct Args {
    /// YAML or JSON, with one object or several. `-` is standard input.
    #[arg(short, long, value_name = "FILE", required = true)]
    file: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct Delete {
    #[arg(value_parser = ["project", "tenant", "reservation", "settings", "priorityclass"], ignore_case = true)]
    kind: String,
    name: String,
}

fn spec(document: &Document) -> Value {
    match &document.value["spec"] {
        Value::Null => json!({}),
        spec => spec.clone(),
    }
}

impl Args {
    /// Every object, checked, with each before those that may refer to it.
    pub fn read(&self) -> Result<Vec<Document>> {
        let mut documents: Vec<Document> = Vec::new();
        for file in &self.file {
            documents.extend(manifest::read_path(file).into_diagnostic()?);
        }
        let mut given = HashSet::new();
        for document in &documents {
            let fault = match KindV2::named(document.kind()) {
                _ if !given.insert((document.kind(), document.name())) => Some("it is given twice; remove one".into()),
                Some(_) if document.api_version() != API_VERSION => Some(format!("apiVersion: write {API_VERSION}")),
                Some(kind) => CheckedV2::new(kind, document.name(), &spec(document), jiff::Timestamp::now().into()).err().map(|fault| fault.to_string()),
                None if document.kind() == CLASS => document.field::<i32>("value").err().map(|_| "value: write a whole number, like 100".into()),
                None => Some("cede applies Projects, Tenants, Reservations, Settings and PriorityClasses; for workloads use `cede submit` or kubectl".into()),
            };
            fault
                .map_or(Ok(()), |fault| Err(document.error(fault)))
                .into_diagnostic()?;
        }
        if documents.is_empty() {
            bail!(
                help = "Give a file with a Project, a Tenant, a Reservation or Settings.",
                "there is nothing to apply"
            );
        }
        documents
            .sort_by_key(|document| (document.kind() == CLASS, KindV2::named(document.kind())));
        Ok(documents)
    }
}

/// Returns what there was before, unless nothing changed.
async fn put(
    store: &dyn StoreV2,
    kind: KindV2,
    name: &str,
    mut spec: Value,
) -> Result<Option<Option<Object>>, StoreError> {
    let Some(before) = store.get(kind, name).await? else {
        return store.create(kind, name, spec).await.map(|_| Some(None));
    };
    // Overrides are granted apart from the file, and applying it again takes none back.
    if let Some((fields, overrides)) = spec.as_object_mut().zip(before.spec.get("overrides")) {
        fields
            .entry("overrides")
            .or_insert_with(|| overrides.clone());
    }
    if before.spec == spec {
        return Ok(None);
    }
    store
        .replace(
            kind,
            Object {
                spec,
                ..before.clone()
            },
        )
        .await
        .map(|_| Some(Some(before)))
}

fn is_tenant(document: &Document) -> bool {
    document.kind() == KindV2::Tenant.name()
}

/// What the server makes of the tenants, and of the projects that name models. A misspelt name in
/// those is not refused, since the thing that it names may be yet to come.
async fn warnings(client: &Client, documents: &[Document]) -> Result<Vec<String>> {
    let names_models = |spec: &Value| {
        ["quota", "limit"]
            .iter()
            .any(|it| spec[it]["models"].is_object())
    };
    let mut asked = Vec::from_iter(documents);
    asked.retain(|one| is_tenant(one) || names_models(&one.value["spec"]));
    let mut warnings = Vec::new();
    for kind in [KindV2::Project, KindV2::Tenant] {
        let is_of_kind = |one: &&Document| one.kind() == kind.name();
        let Some(last) = documents
            .iter()
            .rfind(is_of_kind)
            .filter(|_| !asked.is_empty())
        else {
            continue;
        };
        // This is answered once the scheduler has heard of it, and so of those before it.
        let path = format!("/{}", kind.plural());
        let _: Value = client
            .get(&format!("{path}/{}", escaped(last.name())))
            .await?;
        let objects: Vec<Value> = client.all(&path, json!({}), usize::MAX).await?;
        for name in asked.iter().copied().filter(is_of_kind).map(Document::name) {
            let object = objects.iter().find(|one| one["metadata"]["name"] == name);
            let said = object.and_then(|one| one["status"]["warnings"].as_array());
            let said = said.into_iter().flatten().filter_map(Value::as_str);
            warnings.extend(said.map(|warning| format!("{kind} {name}: {warning}")));
        }
    }
    Ok(warnings)
}

pub async fn run(client: &Client, args: &Args, documents: Vec<Document>) -> Result<()> {
    if let (Client::Cluster(..), Some(class)) = (
        client,
        documents.iter().find(|document| document.kind() == CLASS),
    ) {
        return Err(class.error("on Kubernetes, apply priority classes with kubectl"))
            .into_diagnostic();
    }
    let (store, mut undo, mut done) = (client.store(), Vec::new(), Vec::new());
    let (mut pending, mut put_off) = (VecDeque::from_iter(&documents), 0);
    while let Some(document) = pending.pop_front() {
        let (kind, name) = (KindV2::named(document.kind()), document.name());
        let outcome = match (kind, client) {
            (Some(kind), _) => put(store, kind, name, spec(document)).await.map(|change| {
                undo.extend(change.clone().map(|before| (kind, name, before)));
                change
                    .map_or("unchanged", |before| {
                        if before.is_some() {
                            "configured"
                        } else {
                            "created"
                        }
                    })
                    .to_owned()
            }),
            (None, Client::Machine(socket) | Client::Observer(socket)) => {
                socket
                    .local::<String>(
                        Method::PUT,
                        &format!("/classes/{}", escaped(name)),
                        Some(document.value.clone()),
                    )
                    .await
            }
            (None, Client::Cluster(..)) => continue,
        };
        let later_tenants = || pending.iter().take_while(|one| is_tenant(one)).count();
        match outcome {
            // A project or a tenant that moves can join its new tenant only once the old one has
            // let it go, whichever comes first in the file.
            Err(StoreError::Invalid(_)) if is_tenant(document) && put_off < later_tenants() => {
                pending.insert(later_tenants(), document);
                put_off += 1;
            }
            Ok(outcome) => {
                put_off = 0;
                done.push(json!({"kind": document.kind(), "name": name, "outcome": outcome}))
            }
            Err(refusal) => {
                let mut left = Vec::new();
                for (kind, name, before) in undo.into_iter().rev() {
                    let undone = match before {
                        Some(before) => put(store, kind, name, before.spec).await.map(drop),
                        None => store.delete(kind, name, None).await,
                    };
                    if undone.is_err() {
                        left.push(format!("{kind} {name}"));
                    }
                }
                let help = if left.is_empty() {
                    "Nothing was changed.".into()
                } else {
                    format!(
                        "These were changed, and could not be put back: {}.",
                        left.join(", ")
                    )
                };
                return Err(miette!(help = help, "{}", document.error(refusal)));
            }
        }
    }
    // What has been applied stays so, whether or not a server can be asked about it.
    for warning in warnings(client, &documents).await.unwrap_or_default() {
        eprintln!("Warning: {}", plain(&warning));
    }
    let line = |one: &Value| {
        ["kind", "name", "outcome"].map(|field| plain(one[field].as_str().unwrap_or_default()))
    };
    args.output.show(&done, |done| {
        done.iter()
            .map(line)
            .map(|[kind, name, outcome]| format!("{}/{name} {outcome}\n", kind.to_lowercase()))
            .collect()
    })
}

pub async fn delete(client: &Client, args: &Delete) -> Result<()> {
    match (
        KindV2::ALL
            .iter()
            .copied()
            .find(|kind| kind.name().eq_ignore_ascii_case(&args.kind)),
        client,
    ) {
        (Some(kind), _) => client.store().delete(kind, &args.name, None).await,
        (None, Client::Machine(socket) | Client::Observer(socket)) => socket
            .local::<String>(
                Method::DELETE,
                &format!("/classes/{}", escaped(&args.name)),
                None,
            )
            .await
            .map(drop),
        (None, Client::Cluster(..)) => {
            return Err(miette!(
                "on Kubernetes, delete priority classes with kubectl"
            ));
        }
    }
    .into_diagnostic()?;
    crate::output::print(&format!(
        "{}/{} deleted",
        args.kind.to_lowercase(),
        plain(&args.name)
    ))
}

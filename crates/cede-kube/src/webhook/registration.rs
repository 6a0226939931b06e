//! Tells the API server which requests to send to the webhook.

use std::str::FromStr;
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use cede_api::{GROUP, WorkloadKind, keys};
use serde_json::{Value, json};

use super::certificate::Authority;
use crate::Error;
use crate::api::{Api, FIELD_MANAGER};
use crate::kinds::Kind;

pub(super) const OWNERS: &str = "owners";
pub(super) const SUBMITTERS: &str = "submitters";
pub(super) const SUSPENDERS: &str = "suspenders";
pub(super) const PODS: &str = "pods";
pub(super) const POD_EDITS: &str = "pod-edits";
pub(super) const REJECTIONS: &str = "rejections";
pub(super) const ENDINGS: &str = "endings";
pub(super) const EVICTIONS: &str = "evictions";
pub(super) const DELETIONS: &str = "deletions";
pub(super) const OVERRIDES: &str = "overrides";
pub(super) const CONFIGURATION: &str = "configuration";
pub(super) const INQUIRIES: &str = "inquiries";
/// The webhook's answer to a probe.
pub(super) const REACHED: &str = "cede's webhook was reached";

const PROBE_LABEL: &str = "cede.dev/webhook-probe";
const PROBE_PATIENCE: Duration = Duration::from_secs(20);

/// Where the API server reaches the webhook.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WebhookUrl {
    origin: String,
    pub(super) host: String,
    port: u16,
}

impl FromStr for WebhookUrl {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self, Error> {
        let bad = |fault| Error::WebhookUrl {
            url: url.into(),
            fault,
        };
        let parsed: http::Uri = url.parse().map_err(|_| bad("is not a URL"))?;
        if parsed.scheme_str() != Some("https") {
            return Err(bad("must begin with https://"));
        }
        if parsed.path() != "/" || parsed.query().is_some() || url.contains(['@', '#']) {
            return Err(bad("must have only a host and a port"));
        }
        let host = parsed
            .host()
            .filter(|host| !host.is_empty())
            .ok_or_else(|| bad("has no host"))?;
        let port = parsed.port_u16().unwrap_or(443);
        Ok(Self {
            origin: url.trim_end_matches('/').into(),
            host: host.trim_matches(['[', ']']).into(),
            port,
        })
    }
}

pub(crate) fn registration_paths() -> [String; 2] {
    [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ]
    .map(|kind| Kind::of("admissionregistration.k8s.io/v1", kind).path("", "cede"))
}

/// The dry run of a namespace that only the probe's rule matches shows whether the API server has
/// taken up the registration, and can connect.
pub(crate) async fn probe(api: &Api) -> Result<(), String> {
    let probe = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"generateName": "cede-probe-", "labels": {PROBE_LABEL: ""}}});
    match api
        .dry_run(true)
        .create("/api/v1/namespaces", &probe)
        .await
        .map_err(|failure| failure.to_string())
    {
        Err(message) if message.contains(REACHED) => Ok(()),
        Err(message) => Err(message.rsplit("\": ").next().unwrap_or_default().to_owned()),
        Ok(_) => Err("the API server calls no webhook of cede's".into()),
    }
}

pub(super) struct Registration {
    pub url: WebhookUrl,
    pub authority: Authority,
    /// Who cede signs in as.
    pub user: String,
}

impl Registration {
    /// Returns once the API server calls the webhook. If it cannot, the earlier registration is put
    /// back.
    pub async fn establish(&self, api: &Api, kinds: &[WorkloadKind]) -> Result<(), Error> {
        let failed = |failure| Error::request("register cede's webhook", failure);
        let mut earlier = Vec::new();
        for path in registration_paths() {
            earlier.push((api.find(&path).await.map_err(failed)?, path));
        }
        self.apply(api, kinds).await?;
        let started = Instant::now();
        let why = loop {
            match probe(api).await {
                Ok(()) => return Ok(()),
                Err(why) if started.elapsed() > PROBE_PATIENCE => break why,
                Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
            }
        };
        for (before, path) in earlier {
            match before {
                Some(before) => api
                    .merge(&path, &json!({"webhooks": before["webhooks"]}))
                    .await
                    .map(drop),
                None => api.delete(&path, Value::Null).await,
            }
            .map_err(failed)?;
        }
        Err(Error::WebhookUnreachable {
            url: self.url.origin.clone(),
            why,
        })
    }

    pub async fn apply(&self, api: &Api, kinds: &[WorkloadKind]) -> Result<(), Error> {
        let [mutating, validating] = registration_paths();
        // The probe is among the mutating hooks, so those go last.
        for (path, kind, hooks) in [
            (validating, "Validating", self.validating()),
            (mutating, "Mutating", self.mutating(kinds)),
        ] {
            let manifest = json!({
                "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
                "metadata": {"name": "cede", "labels": {"app.kubernetes.io/part-of": "cede"}}, "webhooks": hooks,
            });
            api.apply(&path, &manifest)
                .await
                .map_err(|failure| Error::request("register cede's webhook", failure))?;
        }
        Ok(())
    }

    fn hook(&self, name: &str, path: &str, rules: Vec<Value>, on_failure: &str) -> Value {
        let path = format!("/{}/{path}", self.authority.secret("webhook"));
        let mut client = match self
            .url
            .host
            .strip_suffix(".svc")
            .and_then(|name| name.split_once('.'))
        {
            Some((name, namespace)) => {
                json!({"service": {"name": name, "namespace": namespace, "port": self.url.port, "path": path}})
            }
            None => json!({"url": format!("{}{path}", self.url.origin)}),
        };
        client["caBundle"] = json!(STANDARD.encode(&self.authority.certificate));
        json!({
            "name": format!("{name}.cede.dev"), "clientConfig": client, "rules": rules, "failurePolicy": on_failure,
            "admissionReviewVersions": ["v1"], "sideEffects": "NoneOnDryRun", "timeoutSeconds": 10,
        })
    }

    /// All that a user learns when the webhook is down is its name, so the name says what is wrong.
    fn in_projects(&self, what: &str, path: &str, rules: Vec<Value>, conditions: &[&str]) -> Value {
        let mut hook = self.hook(
            &format!("{what}-in-projects-need-cede-running"),
            path,
            rules,
            "Fail",
        );
        hook["namespaceSelector"] =
            json!({"matchExpressions": [{"key": keys::PROJECT, "operator": "Exists"}]});
        hook["matchConditions"] = conditions
            .iter()
            .zip(0..)
            .map(|(expression, at)| json!({"name": format!("c{at}"), "expression": expression}))
            .collect();
        hook
    }

    /// A JSON string is also a CEL string.
    fn not_own_write(&self) -> String {
        format!(
            "!(request.operation == 'UPDATE' && request.userInfo.username == {} && has(request.options.fieldManager) \
             && request.options.fieldManager == '{FIELD_MANAGER}')",
            Value::from(self.user.as_str())
        )
    }

    fn mutating(&self, kinds: &[WorkloadKind]) -> Vec<Value> {
        let owners = Kind::owners()
            .into_iter()
            .chain(kinds.iter().map(Kind::described));
        let written = |kind: Kind| {
            rule(
                kind.group(),
                kind.version(),
                &[&kind.plural],
                &["CREATE", "UPDATE"],
            )
        };
        // Nothing that is being deleted depends on cede, unless its submitter or its suspension is
        // edited, nor does what a Deployment does to its ReplicaSets.
        let is_edited = super::submitters::is_edited();
        let edits_suspension = super::suspenders::is_edited();
        let alive =
            format!("!has(object.metadata.deletionTimestamp) || {is_edited} || {edits_suspension}");
        let not_managed = "request.kind.kind != 'ReplicaSet' \
                           || request.operation == 'CREATE' && !has(object.metadata.ownerReferences) \
                           || !authorizer.group('').resource('pods').check('update').allowed()";
        let owners = self.in_projects(
            "workloads",
            OWNERS,
            owners.map(written).collect(),
            &[&self.not_own_write(), &alive, not_managed],
        );
        let bears_on_submitter = format!(
            "request.operation == 'CREATE' || {is_edited} || has(object.metadata.ownerReferences) \
             && object.metadata.ownerReferences != oldObject.metadata.?ownerReferences.orValue([])"
        );
        let submitters = self.in_projects(
            "owners-of-workloads",
            SUBMITTERS,
            Kind::only_stamped(kinds).into_iter().map(written).collect(),
            &[&bears_on_submitter],
        );
        let mut pods = self.in_projects(
            "pods",
            PODS,
            vec![rule("", "v1", &["pods"], &["CREATE"])],
            &[],
        );
        // Containers that later webhooks add get their variables too.
        pods["reinvocationPolicy"] = json!("IfNeeded");
        let suspenders = self.in_projects(
            "suspensions-of-pods",
            SUSPENDERS,
            vec![rule("", "v1", &["pods"], &["UPDATE"])],
            &[&self.not_own_write(), &edits_suspension],
        );
        let statuses = vec![rule("", "v1", &["pods/status"], &["UPDATE"])];
        let rejections = self.in_projects(
            "rejected-pods",
            REJECTIONS,
            statuses.clone(),
            &[&super::rejections::condition()],
        );
        let endings = self.in_projects(
            "stopping-pods",
            ENDINGS,
            statuses,
            &[&super::endings::condition()],
        );
        let own = |plural, operations| vec![rule(GROUP, "*", &[plural], operations)];
        let overrides = self.hook(
            "reservations-need-cede-running",
            OVERRIDES,
            own("reservations", &["CREATE", "UPDATE"]),
            "Fail",
        );
        let inquiries = self.hook(
            "inquiries-need-cede-running",
            INQUIRIES,
            own("inquiries", &["CREATE"]),
            "Fail",
        );
        let mut probe = self.hook(
            "probe",
            "probe",
            vec![rule("", "v1", &["namespaces"], &["CREATE"])],
            "Fail",
        );
        probe["objectSelector"] =
            json!({"matchExpressions": [{"key": PROBE_LABEL, "operator": "Exists"}]});
        vec![
            owners, submitters, pods, suspenders, rejections, endings, overrides, inquiries, probe,
        ]
    }

    fn validating(&self) -> Vec<Value> {
        let same = |field: &str| {
            format!("object.{field}.orValue(dyn(null)) == oldObject.{field}.orValue(dyn(null))")
        };
        let fields = [
            "spec.?schedulingGates",
            "metadata.?annotations",
            "metadata.?ownerReferences",
        ]
        .map(String::from);
        let labels =
            crate::translate::membership_labels().map(|key| format!("metadata.?labels[?'{key}']"));
        let untouched = fields
            .into_iter()
            .chain(labels)
            .map(|field| same(&field))
            .collect::<Vec<_>>()
            .join(" && ");
        let touched = format!(
            "has(request.subResource) && request.subResource == 'resize' || !({untouched})"
        );
        let conditions = [
            &*self.not_own_write(),
            "!has(object.metadata.deletionTimestamp)",
            &touched,
        ];
        let edits = self.in_projects(
            "pod-edits",
            POD_EDITS,
            vec![rule("", "v1", &["pods", "pods/resize"], &["UPDATE"])],
            &conditions,
        );
        let not_own = format!(
            "!(request.userInfo.username == {} && object.metadata.?annotations[?'{}'].hasValue())",
            Value::from(self.user.as_str()),
            keys::WORKLOAD
        );
        let mut evictions = self.in_projects(
            "evictions",
            EVICTIONS,
            vec![rule("", "v1", &["pods/eviction"], &["CREATE"])],
            &[&not_own],
        );
        evictions["failurePolicy"] = json!("Ignore");
        let deleted = vec![rule("", "v1", &["pods"], &["DELETE"])];
        let mut deletions = self.in_projects(
            "slow-deletions",
            DELETIONS,
            deleted,
            &[super::grace::CONDITION],
        );
        deletions["failurePolicy"] = json!("Ignore");
        // An administrator may edit these while cede is down. What does not parse is flagged
        // afterwards.
        let written = rule(
            GROUP,
            "*",
            &["projects", "tenants", "reservations", "settings"],
            &["CREATE", "UPDATE", "DELETE"],
        );
        vec![
            edits,
            evictions,
            deletions,
            self.hook("configuration", CONFIGURATION, vec![written], "Ignore"),
        ]
    }
}

fn rule(group: &str, version: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({"apiGroups": [group], "apiVersions": [version], "resources": resources, "operations": operations})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_is_an_https_origin() {
        let url: WebhookUrl = "https://[::1]:8443/".parse().unwrap();
        assert_eq!(
            (url.origin.as_str(), url.host.as_str()),
            ("https://[::1]:8443", "::1")
        );
        for bad in [
            "",
            "127.0.0.1:8443",
            "http://localhost",
            "https://localhost/hook",
            "https://a@localhost",
        ] {
            assert!(bad.parse::<WebhookUrl>().is_err(), "{bad}");
        }
    }
}

//! The ClusterRoles of cede and of the people who use it.

use cede_api::GROUP;
use serde_json::{Value, json};

use crate::translate::DEVICES_GROUP;

const READ: &[&str] = &["get", "list", "watch"];
const CHANGE: &[&str] = &[
    "get",
    "list",
    "watch",
    "create",
    "update",
    "patch",
    "delete",
    "deletecollection",
];
const APPS: &[&str] = &["deployments", "replicasets", "statefulsets", "daemonsets"];
const CLAIMS: &[&str] = &["resourceclaims", "resourceclaimtemplates"];
/// The kinds of other projects that cede knows without being told.
const CUSTOM: [(&str, &[&str]); 6] = [
    ("kaiwo.silogen.ai", &["kaiwojobs", "kaiwoservices"]),
    ("jobset.x-k8s.io", &["jobsets"]),
    ("leaderworkerset.x-k8s.io", &["leaderworkersets"]),
    (
        "kubeflow.org",
        &["pytorchjobs", "tfjobs", "jaxjobs", "mpijobs", "notebooks"],
    ),
    ("trainer.kubeflow.org", &["trainjobs"]),
    ("ray.io", &["rayjobs", "rayclusters"]),
];

/// Bound to a project's members, in its namespace.
pub const MEMBER: &str = "cede-member";

/// Bound to a tenant's viewers, in the namespace of each project beneath it.
pub const VIEWER: &str = "cede-viewer";
/// The names of those bindings.
pub const MEMBERS_BINDING: &str = "cede-members";
pub const VIEWERS_BINDING: &str = "cede-viewers";

pub(super) fn all() -> [Value; 7] {
    let everyone = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRoleBinding", "metadata": super::metadata("cede-inquirer"),
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cede-inquirer"},
        "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "system:authenticated"}],
    });
    // Anyone may ask, and is told only what their other rights allow.
    let inquirer = role(
        "cede-inquirer",
        vec![rule(GROUP, &["inquiries"], &["create"])],
    );
    [
        scheduler(),
        administrator(),
        member(),
        viewer(),
        ticket_reader(),
        inquirer,
        everyone,
    ]
}

/// All that `cede serve` needs outside its own namespace.
fn scheduler() -> Value {
    let named = |mut rule: Value, names: &[&str]| {
        rule["resourceNames"] = json!(names);
        rule
    };
    let registrations = [
        "mutatingwebhookconfigurations",
        "validatingwebhookconfigurations",
    ];
    let rules = [
        rule(
            "",
            &[
                "nodes",
                "pods",
                "namespaces",
                "persistentvolumes",
                "persistentvolumeclaims",
            ],
            READ,
        ),
        rule("", &["pods"], &["create", "patch", "delete"]),
        rule("", &["pods/eviction", "events"], &["create"]),
        rule("", &["namespaces"], &["create", "patch"]),
        rule("batch", &["jobs"], &["get", "list", "watch", "patch"]),
        rule("batch", &["cronjobs"], READ),
        rule("apps", APPS, &["get", "list", "watch", "patch"]),
        rule("policy", &["poddisruptionbudgets"], READ),
        rule("storage.k8s.io", &["storageclasses"], READ),
        rule("scheduling.k8s.io", &["priorityclasses"], READ),
        rule(DEVICES_GROUP, &["deviceclasses", "resourceslices"], READ),
        rule(DEVICES_GROUP, CLAIMS, READ),
        // What bears on the admission of pods.
        rule("", &["limitranges", "resourcequotas"], READ),
        rule("node.k8s.io", &["runtimeclasses"], READ),
        rule("admissionregistration.k8s.io", &registrations, READ),
        rule(
            "admissionregistration.k8s.io",
            &[
                "validatingadmissionpolicies",
                "validatingadmissionpolicybindings",
            ],
            READ,
        ),
        // For the address of cede's own Service, which pods on the host's network need.
        rule("", &["services"], &["get"]),
        // For Kaiwo.
        rule("kueue.x-k8s.io", &["workloads", "localqueues"], &["create"]),
        rule("kueue.x-k8s.io", &["workloads/status"], &["patch"]),
        rule("config.kaiwo.silogen.ai", &["kaiwoconfigs"], &["list"]),
        rule("ray.io", &["rayservices"], READ),
        rule("workload.codeflare.dev", &["appwrappers"], READ),
        // For the submitter of a step.
        rule("argoproj.io", &["workflows", "cronworkflows"], &["get"]),
        // For autoscalers.
        rule("", &["nodes"], &["patch"]),
        rule(
            "",
            &["podtemplates"],
            &["get", "list", "watch", "create", "delete"],
        ),
        rule(
            "autoscaling.x-k8s.io",
            &["provisioningrequests"],
            &["get", "list", "watch", "create", "delete"],
        ),
        rule("authentication.k8s.io", &["tokenreviews"], &["create"]),
        rule(
            "authorization.k8s.io",
            &["subjectaccessreviews"],
            &["create"],
        ),
        rule("rbac.authorization.k8s.io", &["rolebindings"], &["create"]),
        named(
            rule(
                "rbac.authorization.k8s.io",
                &["rolebindings"],
                &["patch", "delete"],
            ),
            &[MEMBERS_BINDING, VIEWERS_BINDING],
        ),
        named(
            rule("rbac.authorization.k8s.io", &["clusterroles"], &["bind"]),
            &[MEMBER, VIEWER],
        ),
        named(
            rule(
                "admissionregistration.k8s.io",
                &registrations,
                &["get", "create", "patch", "delete"],
            ),
            &["cede"],
        ),
        rule(
            GROUP,
            &["projects", "tenants", "reservations", "settings", "tickets"],
            &["get", "list", "watch", "create", "update", "delete"],
        ),
        rule(
            GROUP,
            &[
                "projects/status",
                "tenants/status",
                "reservations/status",
                "settings/status",
            ],
            &["patch"],
        ),
    ];
    let custom =
        CUSTOM.map(|(group, resources)| rule(group, resources, &["get", "list", "watch", "patch"]));
    role("cede-scheduler", rules.into_iter().chain(custom).collect())
}

fn administrator() -> Value {
    let rules = vec![
        rule(GROUP, &["tickets"], READ),
        rule(
            GROUP,
            &["projects", "tenants", "reservations", "settings"],
            CHANGE,
        ),
        // To suspend and resume workloads.
        rule("", &["pods"], &["get", "list", "patch"]),
        rule("batch", &["jobs"], &["get", "patch"]),
        rule("apps", APPS, &["get", "patch"]),
        json!({"nonResourceURLs": ["/metrics"], "verbs": ["get"]}),
    ];
    role(
        "cede-admin",
        rules
            .into_iter()
            .chain(CUSTOM.map(|(group, resources)| rule(group, resources, &["get", "patch"])))
            .collect(),
    )
}

/// No member may bind a pod, write its status, or edit a Ticket or the namespace.
fn member() -> Value {
    let rules = [
        rule(
            "",
            &[
                "pods",
                "services",
                "configmaps",
                "secrets",
                "persistentvolumeclaims",
            ],
            CHANGE,
        ),
        rule(
            "",
            &[
                "pods/log",
                "events",
                "serviceaccounts",
                "resourcequotas",
                "limitranges",
            ],
            READ,
        ),
        rule(
            "",
            &["pods/exec", "pods/attach", "pods/portforward"],
            &["get", "create"],
        ),
        rule("", &["pods/resize"], &["get", "patch", "update"]),
        rule("events.k8s.io", &["events"], READ),
        rule("batch", &["jobs", "cronjobs"], CHANGE),
        rule("apps", APPS, CHANGE),
        rule(
            "apps",
            &[
                "deployments/scale",
                "replicasets/scale",
                "statefulsets/scale",
            ],
            &["get", "patch", "update"],
        ),
        rule("policy", &["poddisruptionbudgets"], CHANGE),
        rule(DEVICES_GROUP, CLAIMS, CHANGE),
        rule(GROUP, &["tickets"], READ),
    ];
    role(
        MEMBER,
        rules
            .into_iter()
            .chain(CUSTOM.map(|(group, resources)| rule(group, resources, CHANGE)))
            .collect(),
    )
}

/// A viewer sees the work and its logs, and not its Secrets or ConfigMaps.
fn viewer() -> Value {
    let core = [
        "pods",
        "pods/log",
        "events",
        "services",
        "persistentvolumeclaims",
        "resourcequotas",
        "limitranges",
    ];
    let rules = [
        rule("", &core, READ),
        rule("events.k8s.io", &["events"], READ),
        rule("batch", &["jobs", "cronjobs"], READ),
        rule("apps", APPS, READ),
        rule("policy", &["poddisruptionbudgets"], READ),
        rule(GROUP, &["tickets"], READ),
    ];
    let custom = CUSTOM.map(|(group, resources)| rule(group, resources, READ));
    role(VIEWER, rules.into_iter().chain(custom).collect())
}

/// Joins Kubernetes' `view` role, and so `edit` and `admin`.
fn ticket_reader() -> Value {
    let mut role = role("cede-ticket-reader", vec![rule(GROUP, &["tickets"], READ)]);
    role["metadata"]["labels"]["rbac.authorization.k8s.io/aggregate-to-view"] = json!("true");
    role
}

fn role(name: &str, rules: Vec<Value>) -> Value {
    json!({
        "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole",
        "metadata": super::metadata(name), "rules": rules,
    })
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

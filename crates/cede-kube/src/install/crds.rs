//! The CustomResourceDefinitions of cede's kinds.

use cede_api::{
    AccountStatus, AnyReservationSpec, GROUP, ProjectSpecV2, ReservationStatus, SettingsSpecV2,
    SettingsStatus, TenantSpec, TicketSpec, TicketStatusV2, VERSION, structural_schema,
};
use serde_json::{Value, json};

use crate::kinds::Kind;

pub(super) fn all() -> [Value; 6] {
    let question = json!({
        "type": "object", "required": ["path"], "properties": {"path": {"type": "string", "maxLength": 4096}},
        "description": "A question to cede. Create it as a dry run, and read the answer from what comes back.",
    });
    let answer = json!({"type": "object", "properties": {"status": {"type": "integer"}, "body": {"type": "string"}}});
    [
        definition(
            "Project",
            structural_schema::<ProjectSpecV2>(),
            ("status", structural_schema::<AccountStatus>()),
            project_columns(),
        ),
        definition(
            "Tenant",
            structural_schema::<TenantSpec>(),
            ("status", structural_schema::<AccountStatus>()),
            tenant_columns(),
        ),
        definition(
            "Reservation",
            structural_schema::<AnyReservationSpec>(),
            ("status", structural_schema::<ReservationStatus>()),
            reservation_columns(),
        ),
        definition(
            "Settings",
            structural_schema::<SettingsSpecV2>(),
            ("status", structural_schema::<SettingsStatus>()),
            vec![warning_column()],
        ),
        definition(
            "Ticket",
            structural_schema::<TicketSpec>(),
            ("status", structural_schema::<TicketStatusV2>()),
            ticket_columns(),
        ),
        definition("Inquiry", question, ("answer", answer), Vec::new()),
    ]
}

fn definition(
    name: &str,
    spec: Value,
    (field, reply): (&str, Value),
    mut columns: Vec<Value>,
) -> Value {
    let kind = Kind::own(name);
    columns.push(column("Age", "date", ".metadata.creationTimestamp"));
    let mut version = json!({
        "name": VERSION, "served": true, "storage": true,
        "additionalPrinterColumns": columns,
        "schema": {"openAPIV3Schema": {
            "type": "object", "description": spec["description"], "properties": {"spec": spec, field: reply},
        }},
    });
    join_lines(&mut version);
    // Only cede writes a Ticket, and without the subresource one request creates it with its
    // status.
    if field == "status" && name != "Ticket" {
        version["subresources"] = json!({"status": {}});
    }
    let categories: &[&str] = if name == "Inquiry" { &[] } else { &["cede"] };
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": super::metadata(&format!("{}.{GROUP}", kind.plural)),
        "spec": {
            "group": GROUP,
            "scope": if name == "Ticket" { "Namespaced" } else { "Cluster" },
            "names": {"kind": name, "plural": kind.plural, "categories": categories},
            "versions": [version],
        },
    })
}

/// Descriptions come from wrapped doc comments, and `kubectl explain` would keep their line breaks.
fn join_lines(schema: &mut Value) {
    for (name, value) in schema.as_object_mut().into_iter().flatten() {
        match value {
            Value::String(text) if name == "description" => {
                let paragraphs = text.split("\n\n").map(|lines| lines.replace('\n', " "));
                *text = Vec::from_iter(paragraphs).join("\n\n");
            }
            _ => join_lines(value),
        }
    }
}

fn reservation_columns() -> Vec<Value> {
    vec![
        column("Project", "string", ".spec.project"),
        column("GPUs", "integer", ".spec.gpus"),
        column("Start", "string", ".spec.start"),
        column("End", "string", ".spec.end"),
        column("Phase", "string", ".status.phase"),
        column("Shortfall", "integer", ".status.shortfall"),
        column("Maintenance", "string", ".spec.nodes"),
    ]
}

fn project_columns() -> Vec<Value> {
    let mut columns = account_columns(".spec.quota['gpus','models']");
    columns.push(wide(column("Tenant", "string", ".status.tenants[0]")));
    columns
}

fn tenant_columns() -> Vec<Value> {
    let mut columns = vec![column("Parent", "string", ".spec.parent")];
    columns.extend(account_columns(".status.quotaGpus"));
    columns.push(wide(column("Projects", "string", ".spec.projects")));
    columns
}

/// A path that names two fields shows the first that is there.
fn account_columns(quota: &str) -> Vec<Value> {
    vec![
        column("Quota", "string", quota),
        column("Limit", "string", ".spec.limit['gpus','models']"),
        column("Used", "string", ".status.used.shownGpus"),
        column("Borrowed", "string", ".status.borrowed.shownGpus"),
        column("Running", "integer", ".status.running"),
        column("Waiting", "integer", ".status.waiting"),
        warning_column(),
    ]
}

fn ticket_columns() -> Vec<Value> {
    vec![
        column("Owner", "string", ".status.owner"),
        column("Priority", "string", ".status.priority"),
        column("GPUs", "string", ".status.shownGpus"),
        column("Phase", "string", ".status.phase"),
        column("Reason", "string", ".status.reason"),
        column("Place", "integer", ".status.placeInLine"),
        wide(column("Message", "string", ".status.message")),
    ]
}

/// Shown only with `-o wide`.
fn wide(mut column: Value) -> Value {
    column["priority"] = json!(1);
    column
}

fn warning_column() -> Value {
    column("Warning", "string", ".status.warnings[0]")
}

fn column(name: &str, type_name: &str, path: &str) -> Value {
    json!({"name": name, "type": type_name, "jsonPath": path})
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_description_breaks_a_line() {
        for manifest in crate::install::manifests() {
            if manifest["kind"] == "CustomResourceDefinition" {
                let json = manifest.to_string().replace(r"\n\n", " ");
                assert!(!json.contains(r"\n"), "{json}");
            }
        }
    }
}

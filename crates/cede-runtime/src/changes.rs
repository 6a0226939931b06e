//! Changes to projects, tenants, reservations and settings: checked before they are stored, and
//! recorded after.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use cede_engine::{Engine, Event, Reservation, WorkloadId};
use cede_history::{AuditAction, AuditEntry, FieldChange, Memo};
use serde_json::Value;

use crate::{CheckedV2, Handle, KindV2, StoreError, StoreV2, tenants};

/// How long a reservation waits for the engine to see a project or a node that was written just
/// before it.
const PROJECT_LAG: Duration = Duration::from_secs(2);

const OVERRIDES: &str = "overrides";
const AUTHORISED_BY: &str = "authorisedBy";

fn overrides(spec: Option<&Value>) -> &[Value] {
    spec.and_then(|spec| spec[OVERRIDES].as_array())
        .map_or(&[], Vec::as_slice)
}

fn is_same_override(a: &Value, b: &Value) -> bool {
    a["workload"] == b["workload"] && a["risk"] == b["risk"]
}

/// Names `user` as the authoriser of each override that a reservation's spec gains, whoever it
/// claims, and keeps the authorisers of the rest.
pub fn sign_overrides(before: Option<&Value>, after: &mut Value, user: &str) {
    for entry in after
        .get_mut(OVERRIDES)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        let earlier = overrides(before)
            .iter()
            .find(|earlier| is_same_override(earlier, entry));
        let authoriser = earlier
            .and_then(|earlier| earlier[AUTHORISED_BY].as_str())
            .unwrap_or(user);
        if let Some(fields) = entry.as_object_mut() {
            fields.insert(AUTHORISED_BY.into(), authoriser.into());
        }
    }
}

/// The workload whose override an update takes away, if there is just one.
fn withdrawn(before: Option<&Value>, after: Option<&Value>) -> Option<WorkloadId> {
    let kept = overrides(Some(after?));
    let workloads = overrides(before).iter().map(|entry| &entry["workload"]);
    let gone = workloads.filter(|workload| !kept.iter().any(|one| one["workload"] == **workload));
    match Vec::from_iter(gone)[..] {
        [workload] => workload.as_str().map(WorkloadId::from),
        _ => None,
    }
}

const fn action_between(before: Option<&Value>, after: Option<&Value>) -> AuditAction {
    match (before, after) {
        (None, _) => AuditAction::Create,
        (_, None) => AuditAction::Delete,
        _ => AuditAction::Update,
    }
}

/// Rises within this process, and differs from every other's.
fn next_id() -> String {
    static PROCESS: LazyLock<u64> =
        LazyLock::new(|| RandomState::new().hash_one(std::process::id()));
    static COUNT: AtomicU64 = AtomicU64::new(0);
    format!(
        "{:016x}{:08x}",
        *PROCESS,
        COUNT.fetch_add(1, Ordering::Relaxed)
    )
}

impl Handle {
    /// Whether `after` may be put in `store`: it is valid, a reservation promises no GPU twice, and
    /// tenants still form a tree.
    pub async fn admit_v2(
        &self,
        store: &dyn StoreV2,
        kind: KindV2,
        name: &str,
        before: Option<&Value>,
        after: &Value,
    ) -> Result<(), StoreError> {
        self.admit_alone(kind, name, before, after).await?;
        // The store is asked, since the engine may not have heard of a tenant that was written just
        // before, and only the leader has one.
        if kind == KindV2::Tenant && tenants::is_relinked(before, after) {
            let stored = store.list(kind).await?;
            tenants::check_tree(name, after, stored.iter().map(|one| (&one.name, &one.spec)))
                .map_err(|fault| StoreError::Invalid(fault.to_string()))?;
        }
        Ok(())
    }

    /// The checks that need no other object of the kind.
    pub(crate) async fn admit_alone(
        &self,
        kind: KindV2,
        name: &str,
        before: Option<&Value>,
        after: &Value,
    ) -> Result<(), StoreError> {
        let now = self.now();
        let check = |spec| CheckedV2::new(kind, name, spec, now);
        let checked = check(after).map_err(|fault| StoreError::Invalid(fault.to_string()))?;
        cede_api::text::check_spec(before, after)
            .map_err(|it| StoreError::Invalid(it.to_string()))?;
        let Some(Event::Reservation(asked)) = checked.event else {
            return Ok(());
        };
        if let Some(end) = asked.end.filter(|end| before.is_none() && *end <= now) {
            return Err(StoreError::Invalid(format!(
                "spec.end: {end} has passed, so nothing would be reserved; check the date"
            )));
        }
        let earlier = match before.and_then(|spec| check(spec).ok()?.event) {
            Some(Event::Reservation(earlier)) => Some(earlier),
            _ => None,
        };
        if let Some(nodes) = asked.maintained_nodes() {
            let booked = earlier
                .as_ref()
                .and_then(Reservation::maintained_nodes)
                .unwrap_or_default();
            return self.admit_nodes(nodes, booked).await;
        }
        // A reservation that has since lost cards can still be overridden or described anew.
        if let Some(earlier) = earlier
            && asked
                == (Reservation {
                    overrides: asked.overrides.clone(),
                    ..earlier
                })
        {
            return Ok(());
        }
        self.wait_until(PROJECT_LAG, |engine, _| {
            engine.project(&asked.project).is_some()
        })
        .await;
        let verdict = self
            .read(|engine, now| engine.check_reservation(now, &asked))
            .await?;
        verdict.map_err(|conflict| {
            StoreError::Invalid(format!("reservation {name} is refused: {conflict}"))
        })
    }

    /// A misspelt node would leave the real one uncleared. A `booked` node may be away for repair.
    async fn admit_nodes(&self, nodes: &[String], booked: &[String]) -> Result<(), StoreError> {
        let first_unknown = |engine: &Engine| {
            nodes
                .iter()
                .position(|node| !engine.has_node(node) && !booked.contains(node))
        };
        self.wait_until(PROJECT_LAG, |engine, _| first_unknown(engine).is_none())
            .await;
        match self.read(|engine, _| first_unknown(engine)).await? {
            Some(index) => Err(StoreError::Invalid(format!(
                "spec.nodes[{index}]: there is no node {}; write a name that `cede capacity` or `kubectl get nodes` lists",
                nodes[index]
            ))),
            None => Ok(()),
        }
    }

    /// Adds a change of spec to the audit log. `None` is an object that does not exist.
    pub fn record_change_v2(
        &self,
        user: &str,
        kind: KindV2,
        name: &str,
        before: Option<&Value>,
        after: Option<&Value>,
    ) {
        let project = after
            .or(before)
            .and_then(|spec| kind.project_of(name, spec));
        let entry = |action| self.audit_entry(user, action, kind.name(), name, project);
        let (kept, gained): (Vec<Value>, Vec<Value>) = (overrides(after).iter().cloned())
            .partition(|entry| {
                overrides(before)
                    .iter()
                    .any(|earlier| is_same_override(earlier, entry))
            });
        let mut changes = FieldChange::between(
            "spec",
            before.unwrap_or(&Value::Null),
            after.unwrap_or(&Value::Null),
        );
        // Overrides that are only added get entries of their own.
        changes.retain(|change| {
            change.field != format!("spec.{OVERRIDES}") || kept != overrides(before)
        });
        let action = action_between(before, after);
        if action != AuditAction::Update || !changes.is_empty() {
            self.audit([AuditEntry {
                changes,
                workload: withdrawn(before, after),
                ..entry(action)
            }]);
        }
        let overridden = gained.iter().map(|added| AuditEntry {
            workload: added["workload"].as_str().map(WorkloadId::from),
            risk: added["risk"].as_str().map(str::to_owned),
            ..entry(AuditAction::Override)
        });
        self.audit(overridden);
    }

    /// [`Self::record_change_v2`], for a kind that is not cede's own.
    pub fn record_other(
        &self,
        user: &str,
        kind: &str,
        name: &str,
        before: Option<Value>,
        after: Option<Value>,
    ) {
        let action = action_between(before.as_ref(), after.as_ref());
        let changes = FieldChange::between(
            "spec",
            &before.unwrap_or_default(),
            &after.unwrap_or_default(),
        );
        self.audit([AuditEntry {
            changes,
            ..self.audit_entry(user, action, kind, name, None)
        }]);
    }

    /// Adds to the audit log that `user` suspended or resumed a workload.
    pub fn record_suspension(&self, user: &str, workload: &WorkloadId, suspended: bool) {
        let action = if suspended {
            AuditAction::Suspend
        } else {
            AuditAction::Resume
        };
        let project = workload.parts().map(|(project, ..)| project);
        self.audit([self.audit_entry(user, action, "Workload", workload.as_str(), project)]);
    }

    fn audit_entry(
        &self,
        user: &str,
        action: AuditAction,
        kind: &str,
        name: &str,
        project: Option<&str>,
    ) -> AuditEntry {
        AuditEntry {
            id: next_id(),
            at: self.now(),
            user: user.into(),
            action,
            kind: kind.into(),
            name: name.into(),
            project: project.map(str::to_owned),
            changes: Vec::new(),
            workload: None,
            risk: None,
        }
    }

    /// The server's log gets each entry too, so that one outlives an outage of the database.
    fn audit(&self, entries: impl IntoIterator<Item = AuditEntry>) {
        self.recorder.record(entries.into_iter().map(|entry| {
            let AuditEntry {
                user,
                action,
                kind,
                name,
                ..
            } = &entry;
            tracing::info!(target: "audit", ?user, %action, kind, ?name, detail = ?entry.detail());
            Memo::Audit(entry)
        }));
    }
}

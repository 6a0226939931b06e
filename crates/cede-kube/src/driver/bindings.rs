//! The RoleBindings in a project's namespace.

use cede_api::Member;
use serde_json::{Value, json};

use super::errands::{Attempt, Outcome};
use crate::api::{Api, Failure};
use crate::install::roles::{MEMBER, MEMBERS_BINDING, VIEWER, VIEWERS_BINDING};
use crate::kinds::Kind;

const RBAC: &str = "rbac.authorization.k8s.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Audience {
    Members,
    /// Those of every tenant above the project.
    Viewers,
}

/// Who should have a role in a project. With nobody, there is no such object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Binding {
    pub project: String,
    pub audience: Audience,
    pub subjects: Vec<Member>,
}

impl Binding {
    pub async fn write(self, api: &Api) -> (Attempt, Result<Outcome, Failure>) {
        let (name, role, attempt) = match self.audience {
            Audience::Members => (MEMBERS_BINDING, MEMBER, "bind its members"),
            Audience::Viewers => (VIEWERS_BINDING, VIEWER, "bind its viewers"),
        };
        let kind = Kind::of(&format!("{RBAC}/v1"), "RoleBinding");
        let path = kind.path(&self.project, name);
        let done = if self.subjects.is_empty() {
            match api.delete(&path, Value::Null).await {
                // A role from before there were tenants could not have made this one either.
                Err(failure) if failure.code() == 403 && role == VIEWER => Ok(()),
                deleted => deleted,
            }
        } else {
            let manifest = json!({
                "apiVersion": kind.api_version, "kind": kind.name, "metadata": {"name": name},
                "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": role},
                "subjects": Vec::from_iter(self.subjects.iter().map(subject)),
            });
            api.apply(&path, &manifest).await.map(drop)
        };
        (Attempt::Other(attempt), done.map(|()| Outcome::Bound(self)))
    }
}

fn subject(member: &Member) -> Value {
    match (&member.user, &member.group) {
        (Some(user), _) => json!({"apiGroup": RBAC, "kind": "User", "name": user}),
        (None, group) => json!({"apiGroup": RBAC, "kind": "Group", "name": group}),
    }
}

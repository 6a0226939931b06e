//! Sign-in by TokenReview, and rights by the cluster's RBAC, so that the console and kubectl agree.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use cede_api::GROUP;
use cede_engine::WorkloadId;
use cede_runtime::{Denied, Identity, KindV2, Purpose, Right, Scope, User, Verb};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::api::Api;
use crate::json::text;
use crate::kinds::Kind;
use crate::store::{controlling_kinds, described_kinds};
use crate::webhook::TOKEN_AUDIENCE;
use crate::{Connection, Index};

/// How long an answer that only lets someone read is believed.
const REMEMBERED: Duration = Duration::from_secs(5);
const MOST_REMEMBERED: usize = 50_000;

struct Recent<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    async fn or<E>(&self, key: K, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = lock().get(&key).filter(|(at, _)| at.elapsed() < REMEMBERED) {
            return Ok(known.clone());
        }
        let answer = ask.await?;
        let mut known = lock();
        if known.len() >= MOST_REMEMBERED
            || known
                .values()
                .next()
                .is_some_and(|(at, _)| at.elapsed() > REMEMBERED * 12)
        {
            known.clear();
        }
        known.insert(key, (Instant::now(), answer.clone()));
        Ok(answer)
    }
}

pub struct KubeIdentity {
    api: Api,
    index: Index,
    users: Recent<(String, bool), User>,
    rights: Recent<(User, String), bool>,
}

pub(crate) fn user_of(info: &Value) -> User {
    User {
        name: text(&info["username"]).into(),
        uid: info["uid"].as_str().map(Into::into),
        groups: serde_json::from_value(info["groups"].clone()).unwrap_or_default(),
        extra: serde_json::from_value(info["extra"].clone()).unwrap_or_default(),
    }
}

fn resource(verb: &str, group: &str, resource: &str, namespace: &str, name: &str) -> Value {
    json!({"resourceAttributes": {"verb": verb, "group": group, "resource": resource, "namespace": namespace, "name": name}})
}

fn unavailable(failure: crate::api::Failure) -> Denied {
    Denied::Unavailable(format!(
        "the cluster cannot check who you are just now: {failure}"
    ))
}

impl KubeIdentity {
    /// The user whom an OpenID Connect provider gives this name and these groups, as the API server
    /// would see them. Kubernetes keeps `system:` for itself, so such a name is refused and such a
    /// group left out.
    pub fn user_from_provider(name: String, mut groups: Vec<String>) -> Result<User, Denied> {
        const RESERVED: &str = "system:";
        if name.starts_with(RESERVED) {
            return Err(Denied::Unknown(format!(
                "the provider names you {name}, but Kubernetes keeps such names for itself; ask an administrator to set --oidc-username-prefix"
            )));
        }
        groups.retain(|group| !group.starts_with(RESERVED));
        groups.push("system:authenticated".into());
        Ok(User {
            name,
            groups,
            ..User::default()
        })
    }

    pub fn new(connection: &Connection, index: Index) -> Self {
        Self {
            api: connection.api.clone(),
            index,
            users: Recent(Mutex::default()),
            rights: Recent(Mutex::default()),
        }
    }

    pub(crate) const fn index(&self) -> &Index {
        &self.index
    }

    async fn review(&self, token: &str, for_cede: bool) -> Result<User, Denied> {
        let kind = Kind::of("authentication.k8s.io/v1", "TokenReview");
        let audiences = for_cede.then_some([TOKEN_AUDIENCE]);
        let review = json!({"apiVersion": kind.api_version, "kind": kind.name, "spec": {"token": token, "audiences": audiences}});
        let status = self
            .api
            .create(&kind.path("", ""), &review)
            .await
            .map_err(unavailable)?["status"]
            .take();
        if status["authenticated"] != true {
            return Err(Denied::Unknown(
                "the cluster does not accept this token; it may have expired".into(),
            ));
        }
        Ok(user_of(&status["user"]))
    }

    /// A pod may show the token that cede mounts for it, or its ordinary service-account token.
    async fn review_pod(&self, token: &str) -> Result<User, Denied> {
        match self.review(token, true).await {
            Err(Denied::Unknown(_)) => self.review(token, false).await,
            reviewed => reviewed,
        }
    }

    async fn ask(&self, user: &User, mut spec: Value) -> Result<bool, Denied> {
        let kind = Kind::of("authorization.k8s.io/v1", "SubjectAccessReview");
        json_patch::merge(
            &mut spec,
            &json!({"user": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra}),
        );
        let review = json!({"apiVersion": kind.api_version, "kind": kind.name, "spec": spec});
        Ok(self
            .api
            .create(&kind.path("", ""), &review)
            .await
            .map_err(unavailable)?["status"]["allowed"]
            == true)
    }

    async fn asked_lately(&self, user: &User, spec: Value) -> Result<bool, Denied> {
        self.rights
            .or((user.clone(), spec.to_string()), self.ask(user, spec))
            .await
    }

    /// Whether the user may make pods in every namespace, as controllers and cluster administrators
    /// may.
    pub(crate) async fn is_trusted(&self, user: &User) -> Result<bool, Denied> {
        self.asked_lately(user, resource("create", "", "pods", "", ""))
            .await
    }

    /// Whether the user has rights over a kind in a namespace that its controller needs, and that
    /// those who submit it lack.
    pub(crate) async fn controls(
        &self,
        user: &User,
        kind: &Kind,
        namespace: &str,
    ) -> Result<bool, Denied> {
        if self.is_trusted(user).await? {
            return Ok(true);
        }
        for (verb, part) in [
            ("update", "status"),
            ("patch", "status"),
            ("update", "finalizers"),
        ] {
            let mut right = resource(verb, kind.group(), &kind.plural, namespace, "");
            right["resourceAttributes"]["subresource"] = json!(part);
            if self.asked_lately(user, right).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn may_suspend(&self, user: &User, id: &WorkloadId) -> Result<bool, Denied> {
        let (namespace, _, name) = id.parts().unwrap_or_default();
        let kind = controlling_kinds(id, &described_kinds(&self.api).await.map_err(unavailable)?)
            .pop()
            .unwrap_or_else(Kind::pod);
        self.ask(
            user,
            resource("patch", kind.group(), &kind.plural, namespace, name),
        )
        .await
    }
}

impl Identity for KubeIdentity {
    fn workload<'a>(
        &'a self,
        token: &'a str,
        purpose: Purpose,
    ) -> BoxFuture<'a, Result<WorkloadId, Denied>> {
        Box::pin(async move {
            let user = match purpose {
                Purpose::Poll => {
                    self.users
                        .or((token.into(), true), self.review_pod(token))
                        .await?
                }
                Purpose::Report => self.review_pod(token).await?,
            };
            let extra = |key: &str| {
                user.extra
                    .get(&format!("authentication.kubernetes.io/{key}"))?
                    .first()
            };
            let namespace = user
                .name
                .strip_prefix("system:serviceaccount:")
                .and_then(|rest| rest.split(':').next());
            let Some(((namespace, name), uid)) =
                namespace.zip(extra("pod-name")).zip(extra("pod-uid"))
            else {
                return Err(Denied::Forbidden(
                    "this token is not a pod's; send the one in $CEDE_TOKEN_FILE".into(),
                ));
            };
            let pod = self
                .index
                .read(|cluster| cluster.pod(namespace, name))
                .filter(|pod| pod.uid == *uid && pod.node.is_some());
            pod.and_then(|pod| pod.workload).ok_or_else(|| {
                Denied::Forbidden(format!(
                    "pod {namespace}/{name} runs for no workload of cede's"
                ))
            })
        })
    }

    fn user<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<User, Denied>> {
        Box::pin(
            self.users
                .or((token.into(), false), self.review(token, false)),
        )
    }

    fn readable<'a>(
        &'a self,
        user: &'a User,
        projects: BTreeSet<String>,
    ) -> BoxFuture<'a, Result<Scope, Denied>> {
        Box::pin(async move {
            let reads = |namespace: String| async move {
                let allowed = self
                    .asked_lately(user, resource("list", GROUP, "tickets", &namespace, ""))
                    .await?;
                Ok::<_, Denied>(allowed.then_some(namespace))
            };
            if reads(String::new()).await?.is_some() {
                return Ok(Scope::All);
            }
            let answers: Vec<_> = futures::stream::iter(projects)
                .map(reads)
                .buffer_unordered(16)
                .try_collect()
                .await?;
            Ok(Scope::Projects(answers.into_iter().flatten().collect()))
        })
    }

    fn allows<'a>(
        &'a self,
        user: &'a User,
        right: &'a Right,
    ) -> BoxFuture<'a, Result<bool, Denied>> {
        Box::pin(async move {
            match right {
                Right::Administer => {
                    self.asked_lately(user, resource("update", GROUP, "projects", "", ""))
                        .await
                }
                Right::ReadMetrics => {
                    self.asked_lately(
                        user,
                        json!({"nonResourceAttributes": {"verb": "get", "path": "/metrics"}}),
                    )
                    .await
                }
                Right::Change { verb, kind, name } => {
                    self.may_change(user, *verb, kind.to_v2(), name).await
                }
                Right::Suspend(id) => self.may_suspend(user, id).await,
            }
        })
    }

    fn may_change<'a>(
        &'a self,
        user: &'a User,
        verb: Verb,
        kind: KindV2,
        name: &'a str,
    ) -> BoxFuture<'a, Result<bool, Denied>> {
        Box::pin(self.ask(user, resource(verb.name(), GROUP, kind.plural(), "", name)))
    }
}

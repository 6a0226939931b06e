//! Gives a new pod the termination grace that its workload needs to save on SIGTERM. A controller
//! deletes a pod with the grace in its spec, and that cannot be changed later.

use cede_api::{Declared, Layer};
use cede_engine::Labels;
use cede_runtime::grace_to_save;
use serde_json::{Value, json};

use super::Judge;
use super::review::Refusal;
use crate::kinds::Kind;
use crate::translate::{Handle, LONGEST_CHAIN, Link};

impl Judge {
    /// A longer grace that the pod's author wrote stays.
    pub(super) async fn give_grace_to_save(
        &self,
        pod: &mut Value,
        namespace: &str,
    ) -> Result<(), Refusal> {
        let chain = self.annotations_down_to(pod, namespace).await?;
        let layer = |annotations| Layer {
            labels: None,
            annotations: Some(annotations),
        };
        let layers: Vec<_> = chain.iter().map(layer).collect();
        let Some(takes) = Declared::saves_on_sigterm(&layers) else {
            return Ok(());
        };
        let needed = grace_to_save(takes, &self.rules().settings);
        let seconds = needed.0.saturating_add(999) / 1000;
        let grace = &mut pod["spec"]["terminationGracePeriodSeconds"];
        *grace = json!(grace.as_i64().max(Some(seconds)));
        Ok(())
    }

    /// The annotations of a pod's owners, the top-most first, and then its own.
    async fn annotations_down_to(
        &self,
        pod: &Value,
        namespace: &str,
    ) -> Result<Vec<Labels>, Refusal> {
        let (mut chain, mut next) = (Vec::new(), Link::of(pod));
        while let Some(Link {
            annotations,
            controller,
        }) = next.take()
        {
            chain.push(annotations);
            if let Some(mut owner) = controller.filter(|_| chain.len() <= LONGEST_CHAIN) {
                owner.key.namespace = namespace.into();
                next = self.link_of(&owner).await?;
            }
        }
        chain.reverse();
        Ok(chain)
    }

    /// Only the leader watches the cluster, and a pod can come before the news of its owner. `None`
    /// for an owner that is gone, or that cede does not read.
    async fn link_of(&self, owner: &Handle) -> Result<Option<Link>, Refusal> {
        let index = self.identity.index();
        if let Some(link) = index.read(|cluster| cluster.link_of(owner)) {
            return Ok(Some(link));
        }
        let is_its = |kind: &Kind| kind.group() == owner.key.group && kind.name == owner.key.kind;
        let Some(kind) = Kind::watched(&self.rules().kinds).into_iter().find(is_its) else {
            return Ok(None);
        };
        let path = kind.path(&owner.key.namespace, &owner.key.name);
        // A reference may name anything, and the path must stay that of one object.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        if !owner.key.name.chars().all(is_plain) {
            return Ok(None);
        }
        match self.api.get(&path).await {
            Ok(object) => Ok(Link::of(&object).filter(|_| object["metadata"]["uid"] == owner.uid)),
            Err(failure) if (400..429).contains(&failure.code()) => Ok(None),
            Err(failure) => Err(Refusal {
                code: 503,
                message: format!(
                    "cede cannot read {} just now; try again: {failure}",
                    owner.key
                ),
            }),
        }
    }
}

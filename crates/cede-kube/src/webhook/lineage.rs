//! The owners of an object that is being admitted.

use cede_engine::Labels;

use super::Judge;
use super::review::{Refusal, Request};
use crate::kinds::Kind;
use crate::translate::{Handle, LONGEST_CHAIN, Link};

impl Judge {
    /// Their annotations, the top-most first.
    pub(super) async fn owners_of(&self, request: &Request) -> Result<Vec<Labels>, Refusal> {
        let mut owners = Vec::new();
        let mut next = Link::of(&request.object).and_then(|link| link.controller);
        while let Some(mut owner) = next.take().filter(|_| owners.len() < LONGEST_CHAIN) {
            owner.key.namespace.clone_from(&request.namespace);
            if let Some(link) = self.link_of(&owner).await? {
                owners.push(link.annotations);
                next = link.controller;
            }
        }
        owners.reverse();
        Ok(owners)
    }

    /// Its kind, if cede reads that.
    pub(super) fn kind_of(&self, owner: &Handle) -> Option<Kind> {
        let is_its = |kind: &Kind| kind.group() == owner.key.group && kind.name == owner.key.kind;
        let watched = Kind::watched(&self.rules().kinds).into_iter();
        watched.chain(Kind::of_argo()).find(is_its)
    }

    /// Only the leader watches the cluster, and a pod can come before the news of its owner. `None`
    /// for an owner that is gone, or that cede does not read.
    async fn link_of(&self, owner: &Handle) -> Result<Option<Link>, Refusal> {
        let index = self.identity.index();
        if let Some(link) = index.read(|cluster| cluster.link_of(owner)) {
            return Ok(Some(link));
        }
        let Some(kind) = self.kind_of(owner) else {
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

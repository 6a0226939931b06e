//! The pods to try in a dry run for each gang, and what the API server said of them.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::json::place;
use crate::translate::blueprint::Blueprint;
use crate::translate::owners::{Gang, Owner, is_job};
use crate::translate::{Cluster, Key};

/// A pod's name may be 63 characters long where it is also its host name.
const LONGEST_STEM: usize = 50;

/// One pod for each pod set of a gang.
pub(crate) struct Trial {
    pub root: Key,
    /// A hash of the templates, which tells an answer about earlier ones apart.
    pub fingerprint: u64,
    pub pods: Vec<Value>,
    /// Its controller creates the template as it stands. An operator may complete one that is not
    /// valid by itself.
    pub is_literal: bool,
}

/// Where something has changed that a dry run's answer may depend on.
#[derive(Default)]
pub(crate) struct StaleTrials {
    pub everywhere: bool,
    pub namespaces: std::collections::BTreeSet<String>,
    /// Gangs that were refused, and for which a ResourceQuota now has room.
    pub roots: Vec<Key>,
}

/// A pod as a dry run returned it.
#[derive(Clone, PartialEq)]
pub(crate) struct Admitted(Arc<Blueprint>);

impl Admitted {
    pub fn read(pod: &Value) -> Option<Self> {
        Blueprint::read(pod).ok().map(|pod| Self(Arc::new(pod)))
    }

    /// Whether the same nodes would do for this pod.
    pub fn is_like(&self, pod: &Value) -> bool {
        Blueprint::read(pod).is_ok_and(|pod| self.0.is_like(&pod))
    }
}

#[derive(Clone, PartialEq)]
pub(crate) enum Answer {
    Admitted(Admitted),
    /// In the API server's words.
    Refused(String),
    Unknown,
}

/// The answers for a gang's pod sets.
#[derive(Clone, Default, PartialEq)]
pub(in crate::translate) struct Verdict {
    fingerprint: u64,
    /// A refusal does not say how the pod would be changed, so the last admitted one is kept.
    admitted: Vec<Option<Admitted>>,
    pub refusal: Option<String>,
}

impl Verdict {
    /// The admitted pod of a set. It may be one that was tried for a like gang, so the labels are
    /// the template's.
    pub fn pod(&self, gang: &Gang, set: usize) -> Option<Blueprint> {
        if self.fingerprint != gang.fingerprint {
            return None;
        }
        let Admitted(pod) = self.admitted.get(set)?.as_ref()?;
        let mut pod = Blueprint::clone(pod);
        pod.meta
            .labels
            .extend(gang.sets[set].template.meta.labels.clone());
        Some(pod)
    }

    /// A ResourceQuota is the last to judge a pod, so nothing else is wrong with one that it
    /// refuses.
    pub fn is_refused_by_other_than_quota(&self) -> bool {
        self.refusal
            .as_ref()
            .is_some_and(|refusal| !refusal.starts_with("exceeded quota"))
    }
}

impl Cluster {
    /// The gang with this root, if cede is to start it.
    pub(in crate::translate) fn gang_to_start(&self, root: &Key) -> Option<(&Owner, &Gang)> {
        let owner = self.objects.owners.get(root)?;
        let gang = owner
            .templates()
            .filter(|gang| !gang.finished && owner.meta.deleted.is_none())?;
        (self.is_in_project(&root.namespace) && self.objects.root(root) == *root)
            .then_some((owner, gang))
    }

    /// Whether a gang's templates await a dry run. Those of a dump never do.
    pub(in crate::translate) fn is_untried(&self, root: &Key, gang: &Gang) -> bool {
        self.complete
            && self
                .verdicts
                .get(root)
                .is_none_or(|verdict| verdict.fingerprint != gang.fingerprint)
    }

    /// Of the gangs that have been touched, those whose templates have not been tried. The oldest
    /// come first.
    pub(crate) fn untried_gangs(&self) -> Vec<Key> {
        let mut untried = Vec::new();
        for root in self.dirty.iter().chain(self.touched.keys()) {
            if let Some((owner, gang)) = self.gang_to_start(root)
                && self.is_untried(root, gang)
            {
                untried.push((owner.meta.submitted(), root));
            }
        }
        untried.sort();
        untried.dedup();
        untried.into_iter().map(|(_, root)| root.clone()).collect()
    }

    /// The gangs that have been tried and are suspended.
    pub(crate) fn tried_waiters(&self) -> impl Iterator<Item = &Key> {
        self.verdicts.keys().filter(|root| {
            self.gang_to_start(root)
                .is_some_and(|(_, gang)| gang.suspended)
        })
    }

    /// The pod of a gang's first set, as a dry run has shown it.
    pub(crate) fn tried_pod(&self, root: &Key) -> Option<Admitted> {
        self.verdicts.get(root)?.admitted.first()?.clone()
    }

    /// Whether the last dry run refused it, and another could change its fate.
    pub(crate) fn is_refused(&self, root: &Key) -> bool {
        self.verdicts
            .get(root)
            .is_some_and(|verdict| verdict.refusal.is_some())
            && !self.is_over_quota(root)
    }

    pub(crate) fn trial(&self, root: &Key) -> Option<Trial> {
        let (owner, gang) = self.gang_to_start(root)?;
        let handle = &owner.meta.handle;
        let stem: String = root.name.chars().take(LONGEST_STEM).collect();
        let reference = json!({"apiVersion": handle.api_version, "kind": root.kind, "name": root.name, "uid": handle.uid, "controller": true});
        let pod = |template: &Blueprint| {
            let mut pod = template.template().unwrap_or_default();
            (*place(&mut pod, "/apiVersion"), *place(&mut pod, "/kind")) =
                (json!("v1"), json!("Pod"));
            *place(&mut pod, "/metadata/namespace") = json!(root.namespace);
            pod["metadata"]["name"] =
                json!(format!("{}-cede-trial", stem.trim_end_matches(['.', '-'])));
            pod["metadata"]["ownerReferences"] = json!([reference]);
            pod
        };
        let pods = gang.sets.iter().map(|set| pod(&set.template)).collect();
        Some(Trial {
            root: root.clone(),
            fingerprint: gang.fingerprint,
            pods,
            is_literal: is_job(root),
        })
    }

    pub(crate) fn take_answers(&mut self, root: &Key, fingerprint: u64, answers: Vec<Answer>) {
        let Some((_, gang)) = self.gang_to_start(root) else {
            return;
        };
        let earlier = self
            .verdicts
            .get(root)
            .filter(|verdict| verdict.fingerprint == fingerprint);
        // A gang's own pods may be what has filled a ResourceQuota, and then a refusal says nothing.
        let has_no_pods =
            gang.suspended || gang.has_shortcut && self.objects.pods_of(root).is_empty();
        let mut verdict = Verdict {
            fingerprint,
            ..Verdict::default()
        };
        for (set, answer) in answers.into_iter().enumerate() {
            let mut admitted = earlier.and_then(|earlier| earlier.admitted.get(set)?.clone());
            match answer {
                Answer::Admitted(pod) => admitted = Some(pod),
                Answer::Refused(why)
                    if has_no_pods && gang.sets.get(set).is_some_and(|set| set.count > 0) =>
                {
                    verdict.refusal.get_or_insert(why);
                }
                Answer::Refused(_) | Answer::Unknown => {}
            }
            verdict.admitted.push(admitted);
        }
        if self.verdicts.get(root) != Some(&verdict) || fingerprint != gang.fingerprint {
            self.verdicts.insert(root.clone(), verdict);
            self.dirty.insert(root.clone());
        }
    }
}

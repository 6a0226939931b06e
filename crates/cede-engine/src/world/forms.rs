//! All that decides where a workload may run, shared by the workloads that are alike in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Amount, CARD, Catalogue, Outfit, OutfitKey, Res, Share, times};
use crate::model::*;

#[derive(Clone, Debug, Default)]
pub struct Form {
    pub id: u64,
    pub sets: Vec<SetForm>,
    /// What it needs in order to start on whole cards, GPU memory aside.
    pub share: Share,
    pub models: Vec<String>,
    pub topology: Option<String>,
    /// Where its pods may go depends on the other pods there.
    pub has_pod_rules: bool,
    /// A form of one set whose pod fits wherever any of this one's does. Many forms have the same
    /// outline, and share one ranking of the nodes. An outline has none itself.
    pub outline: Option<Arc<Form>>,
}

/// One pod set of a [`Form`].
#[derive(Clone, Debug, Default)]
pub struct SetForm {
    /// How many pods it needs in order to start.
    pub fewest: u32,
    /// With no labels, unless the form has pod rules.
    pub shape: PodShape,
    pub requests: Vec<(Res, Amount)>,
    /// Of one pod on whole cards, GPU memory aside.
    pub share: Share,
    /// The first GPU resource that it requests, and how many.
    pub gpu: Option<(Res, Amount)>,
    /// Every GPU resource that it requests, and how many.
    pub devices: SmallVec<[(Res, Amount); 1]>,
}

impl SetForm {
    pub fn new(fewest: u32, shape: &PodShape, catalogue: &mut Catalogue) -> Self {
        catalogue.learn(&shape.requests);
        let requests = catalogue.amounts(&shape.requests);
        let mut share = Share::default();
        for (res, amount) in &requests {
            if let Some(dimension) = catalogue[*res].dimension {
                share[dimension] += amount;
            }
        }
        share[Dimension::Gpus] = times(share.gpus(), CARD);
        let devices = requests
            .iter()
            .copied()
            .filter(|one| catalogue.is_gpu(one.0));
        let devices = SmallVec::from_iter(devices);
        Self {
            fewest,
            shape: shape.clone(),
            gpu: devices.first().copied(),
            devices,
            requests,
            share,
        }
    }

    /// How many GPU devices one pod requests.
    pub fn device_count(&self) -> Amount {
        self.devices.iter().map(|(_, count)| count).sum()
    }

    pub fn requested(&self, res: Res) -> Amount {
        let request = self.requests.iter().find(|(one, _)| *one == res);
        request.map_or(0, |(_, amount)| *amount)
    }
}

impl Form {
    pub fn pods(&self) -> u64 {
        self.sets.iter().map(|set| u64::from(set.fewest)).sum()
    }

    /// How many pods of each set it needs in order to start.
    pub fn fewest(&self) -> SmallVec<[u32; 2]> {
        self.sets.iter().map(|set| set.fewest).collect()
    }

    /// How many GPU devices so many pods of each set request.
    pub fn device_count(&self, pods: &[u32]) -> Amount {
        let of_set = |(set, pods): (&SetForm, &u32)| times(set.device_count(), (*pods).into());
        self.sets.iter().zip(pods).map(of_set).sum()
    }

    /// Whether only more room on some node can turn a placement that fails into one that works.
    pub fn needs_only_room(&self) -> bool {
        !self.has_pod_rules && self.sets.len() == 1
    }

    /// The sets that it needs any pods of in order to start.
    pub fn needed_sets(&self) -> impl Iterator<Item = &SetForm> + Clone {
        self.sets.iter().filter(|set| set.fewest > 0)
    }
}

impl PodTerm {
    pub(crate) fn picks(&self, pod: &PodShape) -> bool {
        self.selects(&pod.namespace, &pod.labels)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Description {
    sets: Vec<(u32, PodShape)>,
    models: Vec<String>,
    topology: Option<String>,
    has_pod_rules: bool,
    is_outline: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Forms {
    known: BTreeMap<Description, Arc<Form>>,
    made: u64,
    /// The size of `known` at which the forms that nobody uses are next dropped.
    purge_at: usize,
    /// Every term by which any pod may keep others away, and how many pods' owners have it.
    repelling: BTreeMap<PodTerm, usize>,
    /// The [`Outfit::models`] of each outfit.
    models_of_outfits: Vec<Vec<String>>,
    /// For each model that a workload names, which outfits it accepts.
    accepted: BTreeMap<String, Vec<bool>>,
}

impl Forms {
    pub fn of(
        &mut self,
        spec: &Workload,
        declared: &Declarations,
        all: &mut Catalogue,
    ) -> Arc<Form> {
        let has_pod_rules = spec.pod_sets.iter().any(|set| self.are_ruled(&set.shape));
        let is_elastic = spec.replica_of.is_none() && spec.pod_sets.len() == 1;
        let set = |set: &PodSet| {
            let fewest = match declared.min_members {
                Some(least) if is_elastic => least.max(1).min(set.count),
                _ => set.count,
            };
            // Kubernetes gives each Job's pods labels of their own, which would keep Jobs from
            // ever being alike.
            if has_pod_rules {
                (fewest, set.shape.clone())
            } else {
                (fewest, without_labels(&set.shape))
            }
        };
        let description = Description {
            sets: spec.pod_sets.iter().map(set).collect(),
            models: declared.gpu_models.clone(),
            topology: declared.topology.clone(),
            has_pod_rules,
            is_outline: false,
        };
        self.intern(description, all)
    }

    fn intern(&mut self, description: Description, catalogue: &mut Catalogue) -> Arc<Form> {
        if let Some(form) = self.known.get(&description) {
            return form.clone();
        }
        if self.known.len() >= self.purge_at {
            self.known.retain(|_, form| Arc::strong_count(form) > 1);
            let is_named =
                |model: &String| self.known.values().any(|one| one.models.contains(model));
            self.accepted.retain(|model, _| is_named(model));
            self.purge_at = 2 * self.known.len() + 64;
        }
        let mut form = Form::default();
        if !description.is_outline {
            form.outline = Some(self.intern(outline(&description), catalogue));
        }
        for model in &description.models {
            let outfits = self
                .models_of_outfits
                .iter()
                .map(|all| is_among(model, all));
            self.accepted.insert(model.clone(), outfits.collect());
        }
        for (fewest, shape) in &description.sets {
            let set = SetForm::new(*fewest, shape, catalogue);
            form.share += set.share.times(set.fewest.into());
            form.sets.push(set);
        }
        self.made += 1;
        (form.id, form.has_pod_rules) = (self.made, description.has_pod_rules);
        (form.models, form.topology) = (description.models.clone(), description.topology.clone());
        let form = Arc::new(form);
        self.known.insert(description, form.clone());
        form
    }

    /// Whether these pods have affinity or spread rules, or another pod's rule keeps them away.
    fn are_ruled(&self, pods: &PodShape) -> bool {
        !(pods.affinity.is_empty() && pods.anti_affinity.is_empty() && pods.spread.is_empty())
            || self.repelling.keys().any(|term| term.picks(pods))
    }

    /// Counts a pod's repelling terms in or out, and returns those that have come or gone with
    /// that. A spread repels too, while its pod holds room.
    pub fn count_repelling(&mut self, shape: &PodShape, adds: bool) -> Vec<PodTerm> {
        let spreads = shape.spread.iter().map(|spread| &spread.term);
        let mut changed = Vec::new();
        for term in shape.anti_affinity.iter().chain(spreads) {
            let before = self.repelling.remove(term).unwrap_or(0);
            let after = before.saturating_add_signed(if adds { 1 } else { -1 });
            if after > 0 {
                self.repelling.insert(term.clone(), after);
            }
            if before == 0 || after == 0 {
                changed.push(term.clone());
            }
        }
        changed
    }

    pub fn learn_outfits(&mut self, all: &[Outfit]) {
        for new in &all[self.models_of_outfits.len()..] {
            self.models_of_outfits.push(new.models.clone());
            for (model, outfits) in &mut self.accepted {
                outfits.push(is_among(model, &new.models));
            }
        }
    }

    /// Where an outfit comes among a form's models. `None` if the form accepts none of its cards.
    pub fn preference(&self, form: &Form, outfit: Option<OutfitKey>) -> Option<usize> {
        if form.models.is_empty() {
            return Some(0);
        }
        let outfit = outfit? as usize;
        let accepts = |model| self.accepted.get(model).is_some_and(|all| all[outfit]);
        form.models.iter().position(accepts)
    }
}

pub fn is_among(wanted: &str, models: &[String]) -> bool {
    models.iter().any(|model| model_matches(wanted, model))
}

fn without_labels(shape: &PodShape) -> PodShape {
    PodShape {
        requests: shape.requests.clone(),
        node_rules: shape.node_rules.clone(),
        tolerations: shape.tolerations.clone(),
        ..PodShape::default()
    }
}

/// Describes a [`Form::outline`]. It keeps what all the sets have in common, with the pods rounded
/// up and all but GPUs rounded down. Models are left to the shelves of an index.
fn outline(of: &Description) -> Description {
    let mut sets = of.sets.iter().filter(|(fewest, _)| *fewest > 0);
    let (mut pods, first) = sets.next().cloned().unwrap_or_default();
    let mut shape = without_labels(&first);
    for (fewest, other) in sets {
        pods = pods.saturating_add(*fewest);
        for (name, amount) in &mut shape.requests {
            *amount = other.requests.get(name).map_or(0, |its| *its.min(amount));
        }
        let rules = &mut shape.node_rules;
        rules.retain(|one| other.node_rules.contains(one));
        if shape.tolerations != other.tolerations {
            shape.tolerations = vec![Toleration::default()];
        }
    }
    // Beside GPUs, the other resources seldom decide.
    let bits_kept = if gpus_in(&shape.requests) > 0 { 1 } else { 3 };
    for (_, amount) in shape.requests.iter_mut().filter(|(name, _)| !is_gpu(name)) {
        // Keeps only the highest bits, so that amounts which are close become equal.
        let dropped = (u64::BITS - amount.leading_zeros()).saturating_sub(bits_kept);
        *amount = *amount >> dropped << dropped;
    }
    Description {
        sets: vec![(pods.checked_next_power_of_two().unwrap_or(u32::MAX), shape)],
        is_outline: true,
        ..Description::default()
    }
}

//! All that decides where a workload may run, shared by the workloads that are alike in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::amounts::{Amount, Catalogue, Res, Share};
use crate::model::{
    CLOSING_TAINTS, Declarations, Dimension, PodShape, PodTerm, Toleration, Workload, model_matches,
};

#[derive(Clone, Debug, Default)]
pub struct Form {
    pub id: u64,
    pub sets: Vec<SetForm>,
    /// What it needs in order to start, GPU memory aside.
    pub share: Share,
    pub models: Vec<String>,
    pub topology: Option<String>,
    /// Where its pods may go depends on the other pods there.
    pub has_pod_rules: bool,
}

#[derive(Clone, Debug, Default)]
pub struct SetForm {
    /// How many it needs in order to start.
    pub fewest: u32,
    /// With no labels, unless the form has pod rules.
    pub shape: PodShape,
    pub requests: Vec<(Res, Amount)>,
    /// Of one pod, GPU memory aside.
    pub share: Share,
    /// The first GPU resource that it requests, and how many.
    pub gpu: Option<(Res, Amount)>,
}

impl SetForm {
    pub fn requested(&self, res: Res) -> Amount {
        self.requests
            .iter()
            .find(|(one, _)| *one == res)
            .map_or(0, |(_, amount)| *amount)
    }
}

impl Form {
    pub fn pods(&self) -> u64 {
        self.sets.iter().map(|set| u64::from(set.fewest)).sum()
    }

    /// As it would be placed if no node were cordoned or down.
    pub fn tolerating_closures(&self) -> Self {
        let mut form = self.clone();
        for set in &mut form.sets {
            let tolerations = CLOSING_TAINTS.map(|(key, _)| Toleration {
                key: Some(key.into()),
                ..Toleration::default()
            });
            set.shape.tolerations.extend(tolerations);
        }
        form
    }
}

type Key = (Vec<(u32, PodShape)>, Vec<String>, Option<String>, bool);

#[derive(Clone, Debug, Default)]
pub struct Forms {
    known: BTreeMap<Key, Arc<Form>>,
    made: u64,
    purge_at: usize,
    /// Every term by which any pod may keep others away, and how many pods' owners have it.
    repelling: BTreeMap<PodTerm, usize>,
    /// The product names of nodes.
    pub products: Vec<String>,
    /// For each model that a workload names, which products it accepts.
    accepted: BTreeMap<String, Vec<bool>>,
}

impl Forms {
    pub fn of(
        &mut self,
        spec: &Workload,
        declared: &Declarations,
        catalogue: &mut Catalogue,
    ) -> Arc<Form> {
        let has_pod_rules = spec
            .pod_sets
            .iter()
            .any(|set| self.has_pod_rules(&set.shape));
        let elastic = declared
            .min_members
            .filter(|_| spec.replica_of.is_none() && spec.pod_sets.len() == 1);
        let sets = spec.pod_sets.iter().map(|set| {
            let shape = if has_pod_rules {
                set.shape.clone()
            } else {
                anonymous(&set.shape)
            };
            (
                elastic.map_or(set.count, |least| least.max(1).min(set.count)),
                shape,
            )
        });
        let key = (
            sets.collect(),
            declared.gpu_models.clone(),
            declared.topology.clone(),
            has_pod_rules,
        );
        if let Some(form) = self.known.get(&key) {
            return form.clone();
        }
        if self.known.len() >= self.purge_at {
            self.known.retain(|_, form| Arc::strong_count(form) > 1);
            self.accepted
                .retain(|model, _| self.known.values().any(|form| form.models.contains(model)));
            self.purge_at = 2 * self.known.len() + 64;
        }
        for model in &key.1 {
            let products = self
                .products
                .iter()
                .map(|product| model_matches(model, product));
            self.accepted.insert(model.clone(), products.collect());
        }
        self.made += 1;
        let sets = Vec::from_iter(
            key.0
                .iter()
                .map(|(fewest, shape)| set_form(*fewest, shape, catalogue)),
        );
        let share = sets.iter().fold(Share::default(), |sum, set| {
            sum + set.share.times(set.fewest.into())
        });
        let (models, topology) = (key.1.clone(), key.2.clone());
        let form = Arc::new(Form {
            id: self.made,
            sets,
            share,
            models,
            topology,
            has_pod_rules,
        });
        self.known.insert(key, form.clone());
        form
    }

    fn has_pod_rules(&self, shape: &PodShape) -> bool {
        !(shape.affinity.is_empty() && shape.anti_affinity.is_empty() && shape.spread.is_empty())
            || self
                .repelling
                .keys()
                .any(|term| term.selects(&shape.namespace, &shape.labels))
    }

    /// Counts a pod's repelling terms in, and returns those that are new.
    pub fn add_repelling(&mut self, shape: &PodShape) -> Vec<PodTerm> {
        let mut new = Vec::new();
        for term in repelling(shape) {
            let count = self.repelling.entry(term.clone()).or_default();
            *count += 1;
            new.extend((*count == 1).then(|| term.clone()));
        }
        new
    }

    pub fn remove_repelling(&mut self, shape: &PodShape) {
        for term in repelling(shape) {
            match self.repelling.get_mut(term) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(self.repelling.remove(term)),
            }
        }
    }

    pub fn product(&mut self, name: &str) -> usize {
        self.products
            .iter()
            .position(|product| product == name)
            .unwrap_or_else(|| {
                self.products.push(name.into());
                self.accepted
                    .iter_mut()
                    .for_each(|(model, products)| products.push(model_matches(model, name)));
                self.products.len() - 1
            })
    }

    /// For each product, the place among the form's models of the first that accepts it. Empty if
    /// it names none.
    pub fn preferences(&self, form: &Form) -> Vec<Option<usize>> {
        if form.models.is_empty() {
            return Vec::new();
        }
        let accepts = |model: &String, product: usize| {
            self.accepted.get(model).is_some_and(|all| all[product])
        };
        (0..self.products.len())
            .map(|product| form.models.iter().position(|model| accepts(model, product)))
            .collect()
    }
}

/// A spread repels only while its pod holds room.
fn repelling(shape: &PodShape) -> impl Iterator<Item = &PodTerm> {
    shape
        .anti_affinity
        .iter()
        .chain(shape.spread.iter().map(|spread| &spread.term))
}

/// Kubernetes gives each Job's pods labels of their own, which would keep Jobs from ever being
/// alike.
fn anonymous(shape: &PodShape) -> PodShape {
    PodShape {
        requests: shape.requests.clone(),
        node_rules: shape.node_rules.clone(),
        tolerations: shape.tolerations.clone(),
        ..PodShape::default()
    }
}

pub fn set_form(fewest: u32, shape: &PodShape, catalogue: &mut Catalogue) -> SetForm {
    let requests = catalogue.amounts(&shape.requests);
    let mut share = Share::default();
    for (res, amount) in &requests {
        if let Some(dimension) = catalogue[*res].dimension {
            share[dimension] += amount;
        }
    }
    let gpu = requests
        .iter()
        .copied()
        .find(|(res, _)| catalogue[*res].dimension == Some(Dimension::Gpus));
    SetForm {
        fewest,
        shape: shape.clone(),
        requests,
        share,
        gpu,
    }
}

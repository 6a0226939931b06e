//! The cluster that a trace is replayed on.

use std::str::FromStr;

use cede_engine::{AccountKind, Gpus, model_matches};

use crate::Trace;

pub const MAX_NODES: u32 = 100_000;
pub const MAX_GPUS_PER_NODE: u32 = 1024;
/// Of one card.
pub const MAX_PARTS: u32 = 64;
/// No pool is larger.
const MAX_QUOTA: u64 = MAX_NODES as u64 * MAX_GPUS_PER_NODE as u64;

/// Nodes of equal size, and each project's share of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pool {
    nodes: u32,
    gpus_per_node: u32,
    /// Of its first nodes, in order. The rest name no model.
    models: Vec<ModelNodes>,
    quotas: Vec<u64>,
    /// The quotas of the accounts that are in no tenant.
    top_quotas: Vec<u64>,
    /// What all quotas have been multiplied by, and divided by.
    scale: (u64, u64),
}

/// So many nodes of one model, written like `MI300X=4`, or like `H100=2/7` where each card is in
/// seven parts.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ModelNodes {
    pub model: String,
    pub nodes: u32,
    /// `None` for whole cards.
    pub parts: Option<u32>,
}

impl FromStr for ModelNodes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let (model, count) = text.split_once('=')?;
            let (nodes, parts) = count.split_once('/').unwrap_or((count, "1"));
            let (nodes, parts) = (nodes.trim().parse().ok()?, parts.trim().parse().ok()?);
            let is_valid = model_matches(model, model) && (1..=MAX_PARTS).contains(&parts);
            is_valid.then(|| Self {
                model: model.trim().into(),
                nodes,
                parts: Some(parts).filter(|parts| *parts > 1),
            })
        };
        read().ok_or_else(|| {
            format!(
                "write a model and its nodes like MI300X=4, or like H100=2/7 for cards in up to {MAX_PARTS} parts"
            )
        })
    }
}

impl Pool {
    /// Counts outside 1 to [`MAX_NODES`] and [`MAX_GPUS_PER_NODE`] are brought inside.
    pub fn new(trace: &Trace, nodes: u32, gpus_per_node: u32) -> Self {
        // It is the engine that adds up a project's models, and the quotas beneath a tenant.
        let (engine, now) = (trace.accounts(), trace.start());
        let (mut quotas, mut top_quotas) = (Vec::new(), Vec::new());
        for kind in [AccountKind::Project, AccountKind::Tenant] {
            for account in engine.accounts(kind, now) {
                let quota = account.exact_quota.gpus.unwrap_or_default();
                let quota = quota.rounded_up().min(MAX_QUOTA);
                quotas.extend((kind == AccountKind::Project).then_some(quota));
                top_quotas.extend(account.tenants.is_empty().then_some(quota));
            }
        }
        Self {
            nodes: nodes.clamp(1, MAX_NODES),
            gpus_per_node: gpus_per_node.clamp(1, MAX_GPUS_PER_NODE),
            models: Vec::new(),
            quotas,
            top_quotas,
            scale: (1, 1),
        }
    }

    /// Gives its first nodes these models. Any that it has no nodes left for are left out.
    #[must_use]
    pub fn with_models(self, models: Vec<ModelNodes>) -> Self {
        Self { models, ..self }
    }

    /// Shrinks the quotas in proportion, rounding down, if they add up to more than the pool.
    #[must_use]
    pub fn with_scaled_quotas(mut self) -> Self {
        let (gpus, promised) = (self.gpus(), self.promised());
        if promised > gpus {
            for quota in self.quotas.iter_mut().chain(&mut self.top_quotas) {
                *quota = *quota * gpus / promised;
            }
            self.scale = (gpus, promised);
        }
        self
    }

    /// A quota as [`Self::with_scaled_quotas`] has left it. One of whole cards stays so.
    pub(crate) fn scaled(&self, quota: Gpus) -> Gpus {
        let (times, divisor) = self.scale;
        if quota.is_whole() {
            Gpus::whole(quota.rounded_up().min(MAX_QUOTA) * times / divisor)
        } else {
            (quota * times).divided_by(divisor)
        }
    }

    pub(crate) fn models(&self) -> &[ModelNodes] {
        &self.models
    }

    pub(crate) fn model_of(&self, node: u32) -> Option<&ModelNodes> {
        let mut end = 0_u32;
        self.models.iter().find(|model| {
            end = end.saturating_add(model.nodes);
            node < end
        })
    }

    pub fn nodes(&self) -> u32 {
        self.nodes
    }

    pub fn gpus_per_node(&self) -> u32 {
        self.gpus_per_node
    }

    pub fn gpus(&self) -> u64 {
        u64::from(self.nodes) * u64::from(self.gpus_per_node)
    }

    /// In the order of [`Trace::projects`].
    pub fn quotas(&self) -> &[u64] {
        &self.quotas
    }

    /// All quotas together.
    pub fn promised(&self) -> u64 {
        self.top_quotas.iter().sum()
    }
}

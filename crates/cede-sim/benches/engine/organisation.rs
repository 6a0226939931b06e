//! The tenants and the GPU models that the scale benchmark can give its cluster.
//!
//! Ten projects make a group, five groups a department and five departments a division. No tenant
//! states a quota, so each has the sum of those beneath it. Nodes take the four models in turn, every
//! project has a quarter of its quota in each, and every fourth waiter accepts only one.

use cede_engine::{Fact, Gpus, Sharing, Tenant};

const MODELS: [&str; 4] = ["MI300X", "MI250", "H100", "A100"];
/// The name of each level of tenants from the bottom, and how many accounts each tenant has.
const LEVELS: [(&str, usize); 3] = [("group", 10), ("department", 5), ("division", 5)];

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Organisation {
    /// For scale: put the projects beneath three levels of tenants
    #[arg(long)]
    tenants: bool,
    /// For scale: give the nodes four GPU models, and the projects a quota of each
    #[arg(long)]
    models: bool,
}

impl Organisation {
    /// Both layouts of holders get every model.
    pub fn model_of_node(self, index: usize) -> Option<String> {
        self.models.then(|| MODELS[index / 2 % MODELS.len()].into())
    }

    pub fn models_of_waiter(self, number: usize) -> Vec<String> {
        let is_particular = self.models && number.is_multiple_of(4);
        Vec::from_iter(is_particular.then(|| MODELS[number / 4 % MODELS.len()].into()))
    }

    /// For projects `p0`, `p1` and so on with this quota each. They are dealt round the groups, so
    /// that the spare ones at the end are not all in one.
    pub fn facts(self, projects: usize, quota: u64) -> Vec<Fact> {
        let mut facts = Vec::new();
        let names = Vec::from_iter((0..projects).map(|index| format!("p{index}")));
        if self.models {
            let (mut terms, each) = (Sharing::default(), Gpus::whole(quota / MODELS.len() as u64));
            terms.quota.models = MODELS.map(|model| (model.into(), each)).into();
            facts.extend(names.iter().cloned().map(|project| Fact::Sharing {
                project,
                terms: terms.clone(),
            }));
        }
        let mut counts = LEVELS.map(|_| 0);
        let mut beneath = projects;
        for (count, (_, each)) in counts.iter_mut().zip(LEVELS) {
            // With only one tenant at the top there would be nobody to reclaim from there.
            *count = (beneath / each).max(2);
            beneath = *count;
        }
        for (level, (name, _)) in LEVELS.into_iter().enumerate().filter(|_| self.tenants) {
            for index in 0..counts[level] {
                let mut tenant = Tenant::default();
                tenant.name = format!("{name}-{index}");
                let above = LEVELS.get(level + 1).zip(counts.get(level + 1));
                tenant.parent = above.map(|((name, _), count)| format!("{name}-{}", index % count));
                if level == 0 {
                    tenant.projects = names
                        .iter()
                        .skip(index)
                        .step_by(counts[0])
                        .cloned()
                        .collect();
                }
                facts.push(Fact::Tenant(Box::new(tenant)));
            }
        }
        facts
    }
}

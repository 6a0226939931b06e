//! Quick tests, from a node's own list of tenants, of what a waiter cannot stop. They never rule
//! out a candidate.

use super::Terms;
use crate::engine::Engine;
use crate::model::VictimRule;
use crate::state::accounts::FIRST;
use crate::state::amounts::{Amount, Res};
use crate::state::forms::Form;
use crate::state::nodes::Tenant;
use crate::state::work::Work;

#[derive(Clone, Copy, Debug)]
pub struct Reach {
    /// The waiter's project. `None` takes every tenant to be of another.
    pub account: Option<usize>,
    /// The priorities below which it may stop its own project's work, and other projects'.
    own_below: i64,
    pub others_below: i64,
    idle: bool,
    heeds_quotas: bool,
}

impl Reach {
    pub fn new(engine: &Engine, waiter: &Work, terms: Terms) -> Self {
        let own_below = if terms.armed {
            waiter.priority().into()
        } else {
            i64::MIN
        };
        Self {
            account: Some(waiter.account),
            own_below,
            others_below: if terms.armed && terms.reclaims {
                FIRST
            } else {
                own_below
            },
            idle: terms.takes_idle,
            heeds_quotas: engine.settings.victims != VictimRule::NewestFirst,
        }
    }

    /// What holds for a waiter like this one in any project.
    pub const fn of_any_project(self) -> Self {
        Self {
            account: None,
            ..self
        }
    }

    pub const fn reclaims(&self) -> bool {
        self.others_below == FIRST
    }

    pub fn covers(&self, engine: &Engine, tenant: &Tenant) -> bool {
        let may_borrow =
            || tenant.gpus == 0 || tenant.rank <= engine.accounts[tenant.account].over_quota_at;
        tenant.idle && self.idle
            || match self.account == Some(tenant.account) {
                true => tenant.rank < self.own_below,
                false => tenant.rank < self.others_below && (!self.heeds_quotas || may_borrow()),
            }
    }

    /// By GPUs alone, whether any pod of the form could be given room on a node.
    pub fn could_host(&self, engine: &Engine, form: &Form, node: usize) -> bool {
        form.sets.iter().any(|set| {
            set.gpu
                .is_none_or(|(res, each)| self.could_free(engine, node, res) >= each)
        })
    }

    /// The most GPUs that stopping all that it covers could leave on a node.
    pub fn could_free(&self, engine: &Engine, node: usize, res: Res) -> Amount {
        let node = &engine.nodes[node];
        let covered = node
            .tenants
            .iter()
            .filter(|tenant| self.covers(engine, tenant));
        let held: Amount = covered.map(|tenant| Amount::from(tenant.gpus)).sum();
        held + node.cell(res, &engine.catalogue).free_later()
    }
}

//! How much room a node has for one waiter, under one set of assumptions.

use crate::engine::Engine;
use crate::model::{NODE_NAME, Node, PodShape, Requirement, Time};
use crate::quota::Claim;
use crate::state::amounts::{Amount, Res, holds};
use crate::state::forms::{Form, SetForm};
use crate::state::work::Work;

/// A waiter, with what has been worked out about it.
pub struct Want<'a> {
    pub index: usize,
    pub work: &'a Work,
    pub form: &'a Form,
    pub claim: Claim,
    pub now: Time,
    /// By product. See [`crate::state::forms::Forms::preferences`].
    pub preferences: Vec<Option<usize>>,
    /// It may not start in room that is held against starvation.
    pub yields: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Horizon {
    Now,
    /// That, were nothing held for anyone.
    Present,
    /// Once all that is leaving has left.
    Later,
    /// That, were nothing held for anyone.
    Unheld,
    /// Once every Job has ended.
    JobsEnded,
    Empty,
}

/// What a placement heeds. Reasons come from asking what would fit if one thing were different.
#[derive(Clone, Copy, Debug)]
pub struct Outlook<'a> {
    pub horizon: Horizon,
    /// Workloads taken to have left, in order.
    pub gone: &'a [usize],
    /// The only nodes to use.
    pub within: Option<&'a [usize]>,
    /// The only resources that count.
    pub only: Option<&'a [Res]>,
    pub reservations: bool,
    pub health: bool,
    pub failed_starts: bool,
    pub models: bool,
    pub topology: bool,
}

impl Outlook<'_> {
    pub const fn at(horizon: Horizon) -> Self {
        Self {
            horizon,
            gone: &[],
            within: None,
            only: None,
            reservations: true,
            health: true,
            failed_starts: true,
            models: true,
            topology: true,
        }
    }
}

/// The source of the first of a pod's node rules that the node fails.
pub fn failed_rule<'a>(shape: &'a PodShape, node: &Node) -> Option<&'a str> {
    let meets = |needed: &Requirement| {
        let value = if needed.key == NODE_NAME {
            Some(&node.name)
        } else {
            node.labels.get(&needed.key)
        };
        needed.test.passes(value.map(String::as_str))
    };
    let failed = shape
        .node_rules
        .iter()
        .find(|rule| !rule.terms.iter().any(|term| term.iter().all(meets)));
    failed.map(|rule| rule.source.as_str())
}

/// The key of the first taint that keeps a pod off the node.
pub fn barring_taint<'a>(shape: &PodShape, node: &'a Node) -> Option<&'a str> {
    let barring = node
        .taints
        .iter()
        .find(|taint| !shape.tolerations.iter().any(|one| one.tolerates(taint)));
    barring.map(|taint| taint.key.as_str())
}

impl Engine {
    pub(crate) fn want(&self, index: usize, claim: Claim, now: Time) -> Want<'_> {
        let work = &self.works[index];
        let yields = self.yields_to_starving(index, &claim, now);
        Want {
            index,
            work,
            form: &work.form,
            claim,
            now,
            preferences: self.forms.preferences(&work.form),
            yields,
        }
    }

    /// Where the node's product comes among the waiter's models. `None` if it accepts none of them.
    pub(crate) fn preference(&self, want: &Want, node: usize) -> Option<usize> {
        if want.form.models.is_empty() {
            return Some(0);
        }
        want.preferences[self.nodes[node].product?]
    }

    /// Whether a pod may be sent to the node, whatever runs there.
    pub(crate) fn allows(
        &self,
        want: &Want,
        set: &SetForm,
        index: usize,
        outlook: &Outlook,
    ) -> bool {
        let node = &self.nodes[index];
        let cards_suit = |(res, _)| {
            (!outlook.health || node.set_aside.is_none())
                && (!outlook.models || self.preference(want, index).is_some())
                && want
                    .claim
                    .largest_card
                    .is_none_or(|most| outlook.horizon == Horizon::Empty || node.card(res) <= most)
        };
        node.exists
            && set.gpu.is_none_or(cards_suit)
            && barring_taint(&set.shape, &node.spec).is_none()
            && failed_rule(&set.shape, &node.spec).is_none()
            && !(outlook.failed_starts && want.work.avoids(&node.spec.name))
    }

    pub(crate) fn free(&self, want: &Want, index: usize, res: Res, outlook: &Outlook) -> Amount {
        let node = &self.nodes[index];
        let cell = node.cell(res, &self.catalogue);
        let kept = if want.yields { cell.starving } else { 0 };
        let mut free = match outlook.horizon {
            Horizon::Now => cell.free_now() - kept,
            Horizon::Present => cell.free_now() + cell.held,
            Horizon::Later => cell.free_later() - kept,
            Horizon::Unheld => cell.free_later() + cell.held,
            Horizon::JobsEnded => cell.capacity - cell.lasting,
            Horizon::Empty => cell.capacity,
        };
        if !outlook.health {
            free += cell.unhealthy;
        }
        if !outlook.gone.is_empty() {
            for tenant in node
                .tenants
                .iter()
                .filter(|tenant| outlook.gone.binary_search(&tenant.work).is_ok())
            {
                free += self.entries[tenant.work].form.sets[tenant.set].requested(res)
                    * Amount::from(tenant.pods);
            }
        }
        if outlook.reservations && !node.booked.is_empty() && self.catalogue.is_gpu(res) {
            free = self.beside_reservations(want, index, free, outlook.horizon);
        }
        free
    }

    /// How many pods of a set the node has room for, up to `most`, beside what `taken` says of each
    /// resource.
    pub(crate) fn hosts(
        &self,
        want: &Want,
        set: &SetForm,
        node: usize,
        outlook: &Outlook,
        most: u32,
        taken: impl Fn(Res) -> Amount,
    ) -> u32 {
        let mut pods = most;
        for (res, each) in set
            .requests
            .iter()
            .filter(|(res, _)| outlook.only.is_none_or(|only| only.contains(res)))
        {
            pods = holds(
                self.free(want, node, *res, outlook) - taken(*res),
                *each,
                pods,
            );
            if pods == 0 {
                return 0;
            }
        }
        if self.allows(want, set, node, outlook) {
            pods
        } else {
            0
        }
    }
}

//! Pods that belong to no workload. They take room, and are never stopped.

use std::sync::Arc;

use super::accounts::FIRST;
use super::amounts::{Amount, Share};
use super::changes::Change;
use super::entry::Stay;
use super::forms::SetForm;
use super::timers::Timer;
use crate::engine::Engine;
use crate::model::{OutsidePod, Time};

#[derive(Clone, Debug)]
pub struct Outsider {
    pub pod: OutsidePod,
    pub node: usize,
    pub set: Arc<SetForm>,
    pub share: Share,
    pub stay: Stay,
}

impl Engine {
    /// Replaces what is known of an outside pod.
    pub(crate) fn set_outside(&mut self, key: &str, pod: Option<OutsidePod>, now: Time) {
        if let Some(old) = self.outside.remove(key) {
            self.post_outside(&old, -1);
            self.forms.remove_repelling(&old.pod.shape);
            self.nodes[old.node].outside.remove(key);
            self.changes.push(Change::Node(old.node));
            self.changes.freed = true;
        }
        self.wake_holders_with_pod_rules();
        let gone_by = pod
            .as_ref()
            .and_then(|pod| pod.gone_by)
            .filter(|at| *at > now);
        self.timers.set(Timer::Outside(key.into()), gone_by);
        let Some(pod) = pod else { return };
        let node = self.nodes.intern(&pod.node);
        let set = Arc::new(super::forms::set_form(1, &pod.shape, &mut self.catalogue));
        let stay = if gone_by.is_some() {
            Stay::Leaving
        } else {
            Stay::Staying
        };
        let new = Outsider {
            node,
            share: self.nodes[node].share(&set, 1),
            set,
            stay,
            pod,
        };
        self.post_outside(&new, 1);
        self.nodes[node].outside.insert(key.into());
        self.changes.push(Change::Node(node));
        self.changes.freed |= self.lines.any_have_pod_rules();
        let terms = self.forms.add_repelling(&new.pod.shape);
        self.outside.insert(key.into(), new);
        self.reform_selected(&terms, now);
    }

    fn post_outside(&mut self, outsider: &Outsider, sign: Amount) {
        for (res, amount) in &outsider.set.requests {
            self.nodes
                .adjust(outsider.node, *res, &self.catalogue, |cell| {
                    outsider.stay.post(cell, amount * sign, true)
                });
        }
        self.wake_holders_on(outsider.node);
        self.due.bookings |= outsider.share.gpus() > 0;
        self.due.starvation |= self.lines.some_starve_in_vain;
        if outsider.stay == Stay::Leaving {
            self.leavers = self.leavers.saturating_add_signed(sign as i32);
        }
        if let Some(project) = &outsider.pod.project {
            let account = self.accounts.intern(project);
            self.accounts[account].add(FIRST, outsider.share.times(sign));
            self.note_usage(account);
            if sign > 0 {
                self.note_borrowing(account, FIRST, outsider.share);
            }
        }
    }
}

//! What nearer quotas cover of a tenant's work. That fills the tenant's quota before any borrower.

use std::collections::BTreeMap;

use cede_engine::Dimension;

use crate::accounts::Account;
use crate::share::{Load, Share};
use crate::state::State;

/// Of the work below some rank.
#[derive(Clone, Debug, Default)]
pub struct Assured {
    pub share: Share,
    /// By the names of the account's `quota.models`.
    by_model: BTreeMap<String, u128>,
}

impl Assured {
    /// Never below nothing.
    pub fn less(mut self, other: &Self) -> Self {
        self.share = self.share - other.share;
        for (name, gpus) in &mut self.by_model {
            *gpus = gpus.saturating_sub(other.of_model(Some(name)));
        }
        self
    }

    pub fn of_model(&self, name: Option<&str>) -> u128 {
        let gpus = name.and_then(|name| self.by_model.get(name));
        gpus.copied().unwrap_or(0)
    }
}

fn gpus_under(load: &Load, account: &Account, name: &str) -> u128 {
    load.by_model(account).remove(&Some(name)).unwrap_or(0)
}

impl State<'_> {
    /// A waiter's own hold counts here, since it may have pushed work out of a nearer quota.
    pub fn assured_below(&self, account: &Account, rank: i64) -> Assured {
        if account.children.is_empty() {
            return Assured::default();
        }
        let key = (account.id.clone(), rank);
        if let Some(known) = self.assured.borrow().get(&key) {
            return known.clone();
        }
        let assured = self.with_every_hold(|state| state.sum_of_covered(account, rank));
        self.assured.borrow_mut().insert(key, assured.clone());
        assured
    }

    /// What a waiter that borrows at an account would push out of its quotas and the nearer ones, as
    /// the tenant above counts that. `below` is the same for the account beneath.
    pub fn displaced_at(
        &self,
        [account, tenant]: [&Account; 2],
        rank: i64,
        own: &Load,
        covered: u128,
        below: &Assured,
    ) -> Assured {
        let mut displaced = Assured::default();
        if self.leaves_out_a_hold() {
            return displaced;
        }
        let [total, above] = [i64::MIN, rank].map(|rank| self.filled_or_reserved(account, rank));
        let (assured, before) = (
            self.assured_below(account, rank),
            self.covered_below(account, rank),
        );
        let pushed = |[before, assured, below, quota, total, above, own]: [u128; 7]| {
            let inside = (total + own).min(quota) as i128 - (above + own) as i128;
            (before as i128 - inside.max(assured as i128 - below as i128)).max(0) as u128
        };
        let share = own.share - Share::only(Dimension::Gpus, covered);
        for one in Dimension::ALL {
            let quota = Share::only(one, *account.quota.get(&one).unwrap_or(&0));
            let shares = [
                before.share,
                assured.share,
                below.share,
                quota,
                total.share,
                above.share,
                share,
            ];
            displaced
                .share
                .set(one, pushed(shares.map(|share| share.get(one))));
        }
        for (name, quota) in &account.quota_by_model {
            let [before, assured, below] =
                [&before, &assured, below].map(|one| one.of_model(Some(name)));
            let [total, above, own] =
                [&total, &above, own].map(|load| gpus_under(load, account, name));
            let sum = displaced.by_model.entry(tenant.summed_under[name].clone());
            if own > 0 {
                *sum.or_default() += pushed([before, assured, below, *quota, total, above, own]);
            }
        }
        displaced
    }

    fn sum_of_covered(&self, tenant: &Account, rank: i64) -> Assured {
        let mut sum = Assured::default();
        for child in self.cluster.accounts.children(tenant) {
            let covered = self.covered_below(child, rank);
            sum.share = sum.share + covered.share;
            for (name, gpus) in covered.by_model {
                *sum.by_model
                    .entry(tenant.summed_under[&name].clone())
                    .or_default() += gpus;
            }
        }
        let mut lower = self.filled(tenant, i64::MIN);
        lower.remove(&self.filled(tenant, rank));
        for (name, gpus) in &mut sum.by_model {
            *gpus = gpus_under(&lower, tenant, name).min(*gpus);
        }
        sum
    }

    /// What an account's own quota covers below a rank, or a nearer one does.
    fn covered_below(&self, account: &Account, rank: i64) -> Assured {
        let [total, above] = [i64::MIN, rank].map(|rank| self.filled_or_reserved(account, rank));
        let mut covered = self.assured_below(account, rank);
        for one in Dimension::ALL {
            let inside = total
                .share
                .get(one)
                .min(*account.quota.get(&one).unwrap_or(&0));
            let below = inside.saturating_sub(above.share.get(one));
            covered.share.set(one, below.max(covered.share.get(one)));
        }
        for (name, quota) in &account.quota_by_model {
            let inside = gpus_under(&total, account, name).min(*quota);
            let gpus = covered.by_model.entry(name.clone()).or_default();
            *gpus = inside
                .saturating_sub(gpus_under(&above, account, name))
                .max(*gpus);
        }
        covered
    }
}

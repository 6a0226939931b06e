//! Who is inside a quota, who borrows, and what a limit keeps back.

use crate::engine::Engine;
use crate::model::{Bound, Dimension, HoldKind, Time};
use crate::state::accounts::{Account, FIRST};
use crate::state::amounts::{Amount, Share, narrow, times};
use crate::state::work::{Replicas, Work};

/// One workload's usage against its project's quota.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub account: &'a Account,
    pub own: &'a Share,
    /// With `own` in it.
    pub total: Share,
}

impl Usage<'_> {
    fn quota(&self, dimension: Dimension) -> Option<Amount> {
        self.account.quota[dimension as usize]
    }

    fn exceeds(&self, dimension: Dimension) -> bool {
        self.quota(dimension)
            .is_some_and(|quota| self.total[dimension] > quota)
    }

    pub fn inside(&self) -> bool {
        self.own
            .dimensions()
            .all(|dimension| !self.exceeds(dimension))
            && self
                .own
                .dimensions()
                .any(|dimension| self.quota(dimension).is_some_and(|quota| quota > 0))
    }

    /// For work that is not inside its quota: whether it borrows a resource of this dimension, or
    /// of none. With `wholly`, its project must have all of its quota without it.
    pub fn borrows(&self, dimension: Option<Dimension>, wholly: bool) -> bool {
        let reaches = |one| {
            !wholly
                || self
                    .quota(one)
                    .is_some_and(|quota| self.total[one] - self.own[one] >= quota)
        };
        let by_memory = !self.exceeds(Dimension::Gpus) && self.exceeds(Dimension::GpuMemory);
        let dimension = dimension.map(|one| {
            if one == Dimension::Gpus && by_memory {
                Dimension::GpuMemory
            } else {
                one
            }
        });
        match dimension.filter(|one| self.quota(*one).is_some()) {
            Some(rationed) => self.exceeds(rationed) && reaches(rationed),
            None => {
                let over = || self.own.dimensions().filter(|one| self.exceeds(*one));
                over().next().is_none() || over().any(reaches)
            }
        }
    }
}

/// Where a waiter stands with its project.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Claim {
    pub share: Share,
    pub inside: bool,
    /// The highest priority of its project's work that it would leave borrowing, which it then
    /// stops first.
    pub displaces: Option<i32>,
    /// An open reservation of its own has room for it.
    pub reserved: bool,
    /// By how much it would pass its limits once all that is going has gone.
    pub over_limit: Share,
    /// It would pass a limit while that work is still there.
    pub over_limit_now: bool,
    /// The bytes on the largest cards that keep it within `gpuMemory`.
    pub largest_card: Option<Amount>,
    /// Those on the largest that keep it inside its quota, where it could get larger.
    pub largest_inside: Option<Amount>,
    /// What keeps it back, unless stopping its project's own work helps.
    pub bound: Option<Bound>,
    /// Nothing that it could stop would help.
    pub hopeless: bool,
}

impl Engine {
    /// For a waiter that is not in the ledger, or holds only against starvation.
    pub(crate) fn claim(&self, work: &Work, now: Time) -> Claim {
        self.claim_for(work, work.form.share, now)
    }

    /// For `share` more.
    pub(crate) fn claim_for(&self, work: &Work, mut share: Share, now: Time) -> Claim {
        let account = &self.accounts[work.account];
        let (smallest_card, largest_card) = self.card_sizes(work);
        share[Dimension::GpuMemory] = times(share.gpus(), smallest_card);
        let counted = work.run().is_some()
            || self
                .replicas_of(work)
                .is_some_and(|replicas| replicas.staying > 0);
        share[Dimension::Workloads] = (!counted).into();

        let covered = self
            .reserved_for(work)
            .min(account.reserved_unused())
            .min(share.gpus());
        let reserved = covered > 0 && covered == share.gpus();
        let added = share - Share::only(Dimension::Gpus, covered);
        // Once room is being freed for it, work that cannot be stopped fills the quota first, as it
        // will when it runs.
        let is_settled = !work.preemptible() && work.hold(HoldKind::Freeing).is_some();
        let rank = if is_settled {
            FIRST
        } else {
            work.priority().into()
        };
        let usage = Usage {
            account,
            own: &share,
            total: account.usage(rank) + added,
        };
        let displaces = account.displaced_by(share, work.priority());
        let mut claim = Claim {
            share,
            inside: usage.inside(),
            displaces,
            reserved,
            ..Claim::default()
        };

        // What the rest of its reservation may come to use does not keep it out of that
        // reservation.
        let total = if reserved {
            account.staying() + share
        } else {
            account.usage(i64::MIN) + added
        };
        let [going, stuck] = self.going_beside(work);
        for (dimension, limit) in self.limits_on(work, &share) {
            claim.over_limit[dimension] = (total[dimension] + stuck[dimension] - limit).max(0);
            claim.over_limit_now |= total[dimension] + going[dimension] > limit;
            if claim.over_limit[dimension] > 0 && claim.bound.is_none() {
                let (wanted, limit) = (narrow(share[dimension].max(1)), narrow(limit));
                let rolls = counted
                    && dimension != Dimension::Workloads
                    && work
                        .spec
                        .replica_of
                        .as_ref()
                        .is_some_and(|service| service.scalable);
                claim.bound = Some(match rolls {
                    true => Bound::Rollout {
                        dimension,
                        wanted,
                        limit,
                    },
                    false => Bound::Limit {
                        dimension,
                        wanted,
                        limit,
                    },
                });
            }
        }
        if claim.bound.is_some() {
            let lower = account.staying() - account.staying_from(work.priority().into());
            claim.hopeless = claim
                .over_limit
                .dimensions()
                .any(|one| claim.over_limit[one] > lower[one]);
        }

        let must_be_inside = !work.preemptible() && !reserved && !work.spec.guest;
        let spare =
            |ceiling: Option<Amount>, used: Share| Some(ceiling? - used[Dimension::GpuMemory]);
        let memory = Dimension::GpuMemory as usize;
        let card =
            |spare: Option<Amount>| Some(smallest_card + spare?.max(0).checked_div(share.gpus())?);
        let inside = card(spare(account.quota[memory], usage.total));
        let allowed = [
            card(spare(account.limit[memory], total + account.going)),
            inside.filter(|_| must_be_inside),
        ];
        claim.largest_card = allowed.into_iter().flatten().min();
        let could_get = claim
            .largest_card
            .map_or(largest_card, |allowed| allowed.min(largest_card));
        claim.largest_inside = inside.filter(|inside| claim.inside && *inside < could_get);

        if must_be_inside && !claim.inside && !claim.hopeless {
            let over = share
                .dimensions()
                .find(|dimension| usage.exceeds(*dimension));
            let dimension = over.or(share.dimensions().next()).unwrap_or(Dimension::Cpu);
            let quota = narrow(usage.quota(dimension).unwrap_or(0));
            claim.bound = Some(Bound::Quota {
                dimension,
                wanted: narrow(share[dimension]),
                quota,
            });
            claim.hopeless = true;
        }
        if let Some(bound) = self.spent_budget(work, now).filter(|_| share.gpus() > 0) {
            (claim.bound, claim.hopeless) = (Some(bound), true);
        }
        claim
    }

    pub(crate) fn replicas_of(&self, work: &Work) -> Option<&Replicas> {
        self.services.get(&work.spec.replica_of.as_ref()?.id)
    }

    /// Its project's limits that taking `share` could pass. A service that only holds room has yet
    /// to start.
    pub(crate) fn limits_on(
        &self,
        work: &Work,
        share: &Share,
    ) -> impl Iterator<Item = (Dimension, Amount)> + use<> {
        let (limit, mut share) = (self.accounts[work.account].limit, *share);
        share[Dimension::Workloads] +=
            Amount::from(self.replicas_of(work).is_some_and(|all| all.running == 0));
        let asked = Dimension::ALL
            .into_iter()
            .filter(move |dimension| share[*dimension] > 0);
        asked.filter_map(move |dimension| Some((dimension, limit[dimension as usize]?)))
    }

    /// What is going in its project, and what is stuck, less its own service's place among the
    /// workloads.
    pub(crate) fn going_beside(&self, work: &Work) -> [Share; 2] {
        let account = &self.accounts[work.account];
        let [_, going, stuck] = self
            .replicas_of(work)
            .map(Replicas::workloads)
            .unwrap_or_default();
        [account.going - going, account.stuck - stuck]
    }

    /// The bytes on the smallest and the largest card that it could get, where its project counts
    /// them.
    fn card_sizes(&self, work: &Work) -> (Amount, Amount) {
        if !self.accounts[work.account].rations(Dimension::GpuMemory) {
            return (0, 0);
        }
        let preferences = self.forms.preferences(&work.form);
        let usable = self.nodes.card_sizes.iter().filter(|(res, product, _)| {
            work.form.sets.iter().any(|set| set.requested(*res) > 0)
                && (work.form.models.is_empty()
                    || product.is_some_and(|product| preferences[product].is_some()))
        });
        let sizes = usable.map(|(.., bytes)| *bytes);
        (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0))
    }

    /// Whether it is inside its quota where it stands, or would be if it started.
    pub(crate) fn is_inside_quota(&self, index: usize, now: Time) -> bool {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        if !entry.stay.runs() && !entry.stay.counts() {
            return self.claim(work, now).inside;
        }
        let account = &self.accounts[work.account];
        let missing = if entry.stay.counts() {
            Share::default()
        } else {
            entry.share
        };
        Usage {
            account,
            own: &entry.share,
            total: account.usage(entry.rank) + missing,
        }
        .inside()
    }
}

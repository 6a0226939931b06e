//! A waiter in line: on each kind of node that it could get, in its place, and beside a starving one.

use cede_engine::{Dimension, HoldKind, PodSet, PodShape, Protection, Slot, Taint, VictimRule};

use crate::assured::Assured;
use crate::cards::{Host, Outfit, devices};
use crate::cluster::Cluster;
use crate::place::{Footing, Place};
use crate::placement::{accepts_model, failed_rule};
use crate::quota::{Inside, Usage};
use crate::reserved::Reserved;
use crate::share::{Load, Share};
use crate::state::State;
use crate::tracked::Tracked;
use crate::waiter::Waiter;
use crate::{health, limits};

impl Cluster {
    /// Whether what a workload counts for depends on the models or the parts of cards that it gets.
    pub fn cards_matter_to(&self, work: &Tracked) -> bool {
        let is_divided = |resource| self.divided_resources.contains(resource);
        let mut path = self.accounts.path(&work.spec.project);
        work.gpu_resources().next().is_some() && path.any(|account| account.names_models())
            || work.gpu_resources().any(is_divided)
    }

    /// Those of the nodes where the slots have GPUs, or none if that makes no difference.
    pub fn outfits_under(&self, work: &Tracked, slots: &[Slot]) -> Vec<&Outfit> {
        if !self.cards_matter_to(work) {
            return Vec::new();
        }
        let with_gpus = work
            .shaped(slots)
            .filter(|(_, shape)| devices(shape).count() > 0);
        let hosts = with_gpus.filter_map(|(slot, _)| self.nodes.get(&slot.node));
        let mut outfits = Vec::from_iter(hosts.map(|host| &host.outfit));
        outfits.sort_unstable();
        outfits.dedup();
        outfits
    }

    /// Whether a node of this outfit has a pod's GPUs and would let it in, were that node open.
    fn could_host(&self, outfit: &Outfit, shape: &PodShape) -> bool {
        let is_passable = |taint: &Taint| {
            health::closes(taint) || shape.tolerations.iter().any(|one| one.tolerates(taint))
        };
        let lets_in =
            |host: &Host| host.taints.iter().all(is_passable) && failed_rule(shape, host).is_none();
        devices(shape).all(|(resource, _)| outfit.has(resource))
            && self
                .nodes
                .values()
                .any(|host| host.outfit == *outfit && lets_in(host))
    }

    pub fn rations_card_memory(&self, work: &Tracked) -> bool {
        let mut path = self.accounts.path(&work.spec.project);
        path.any(|account| account.rations(Dimension::GpuMemory))
    }
}

/// Those of which it needs any pods in order to start.
fn sets_with_gpus(work: &Tracked) -> impl Iterator<Item = &PodSet> + Clone {
    let sets = work.spec.pod_sets.iter();
    sets.filter(|set| devices(&set.shape).count() > 0 && work.fewest(set) > 0)
}

/// Whether a workload starts with several pods that have GPUs.
fn is_gang(work: &Tracked) -> bool {
    let pods = sets_with_gpus(work).map(|set| u64::from(work.fewest(set)));
    pods.sum::<u64>() > 1
}

impl<'a> Waiter<'a> {
    /// The workload on each kind of node that it could get, and a gang on a mixture of them.
    pub fn all(state: &State<'a>, work: &'a Tracked) -> Vec<Self> {
        state.without_hold(work, |state| {
            let mut all = Self::on_each_outfit(state, work);
            all.iter_mut().for_each(|one| one.meet_the_starving(state));
            // A gang may come to lie on any of its outfits, so what keeps it off one may keep it off all.
            let any_may_yield = is_gang(work) && all.iter().any(|one| one.may_yield);
            all.iter_mut()
                .for_each(|one| one.may_yield |= any_may_yield);
            all
        })
    }

    /// Each way in which the workload may be counted when it is given these slots: for their kinds
    /// of node, and a gang also for any mixture with those.
    pub fn given(state: &State<'a>, work: &'a Tracked, slots: &[Slot]) -> Vec<Self> {
        let outfits = state.cluster.outfits_under(work, slots);
        let mut all = Self::all(state, work);
        let footing_in_line = all[0].footing_in_line;
        all.retain(|one| outfits.iter().all(|outfit| one.outfits.contains(outfit)));
        if all
            .first()
            .is_none_or(|one| one.outfits.len() != outfits.len())
        {
            state.without_hold(work, |state| {
                let mut waiter = Self::on_outfits(state, work, outfits);
                waiter.footing_in_line = footing_in_line;
                waiter.meet_the_starving(state);
                all.insert(0, waiter);
            });
        }
        all
    }

    /// The workload on the kinds of node that it holds.
    pub fn holding(state: &State<'a>, work: &'a Tracked) -> Self {
        let outfits = state.cluster.outfits_under(work, work.held());
        state.without_hold(work, |state| Self::on_outfits(state, work, outfits))
    }

    fn on_each_outfit(state: &State<'a>, work: &'a Tracked) -> Vec<Self> {
        let (cluster, mut all) = (state.cluster, Vec::new());
        let on = |outfits| Self::on_outfits(state, work, outfits);
        if !cluster.cards_matter_to(work) {
            return vec![on(Vec::new())];
        }
        let mut mixture = Vec::new();
        for outfit in cluster
            .outfits
            .iter()
            .filter(|one| accepts_model(work, one))
        {
            let mut sets = sets_with_gpus(work);
            let is_hosted = |set: &PodSet| cluster.could_host(outfit, &set.shape);
            if sets.clone().all(is_hosted) {
                let waiter = on(vec![outfit]);
                let is_bound = waiter.is_bound(state);
                mixture.extend((!is_bound).then_some(outfit));
                all.push((waiter, is_bound));
            } else if sets.any(is_hosted) {
                mixture.push(outfit);
            }
        }
        if all.is_empty() || is_gang(work) && mixture.len() > 1 {
            let waiter = on(mixture);
            let is_bound = waiter.is_bound(state);
            all.push((waiter, is_bound));
        }
        // Its place is that of the best cards that are open to it. With none, the policy is silent.
        let footings = || all.iter().map(|(one, is_bound)| (*is_bound, one.footing()));
        let footing = match (footings().min(), footings().max()) {
            (Some((true, best)), Some((_, worst))) => [best, worst],
            (best, _) => [best.unwrap_or_default().1; 2],
        };
        let mut all = Vec::from_iter(all.into_iter().map(|(one, _)| one));
        all.iter_mut().for_each(|one| one.footing_in_line = footing);
        all
    }

    /// It counts for the most that any of the outfits would make of it. Of GPU memory, its project
    /// counts the smallest cards that it could get, and its tenants the largest.
    fn on_outfits(state: &State<'a>, work: &'a Tracked, outfits: Vec<&'a Outfit>) -> Self {
        let cluster = state.cluster;
        let (mut load, mut most_memory) = (Load::default(), 0);
        let sizes = |resource: &str| {
            let usable = cluster.nodes.values().filter(|host| {
                host.allocatable.get(resource) > Some(&0)
                    && accepts_model(work, &host.outfit)
                    && (outfits.is_empty() || outfits.contains(&&host.outfit))
            });
            let sizes = usable.map(|host| host.gpu_memory.get(resource).copied().unwrap_or(0));
            Vec::from_iter(sizes.map(u128::from))
        };
        let mut least_memory = 0;
        for set in &work.spec.pod_sets {
            let pods = work.fewest(set);
            let has_cards = |one: &&&Outfit| devices(&set.shape).all(|(name, _)| one.has(name));
            let loads = outfits.iter().filter(has_cards);
            let loads = loads.map(|outfit| Load::of(&set.shape, pods, Some(outfit), |_| 0));
            let most = loads.reduce(Load::or);
            load.add(&most.unwrap_or_else(|| Load::of(&set.shape, pods, None, |_| 0)));
            for (resource, count) in devices(&set.shape) {
                if cluster.rations_card_memory(work) {
                    let (count, sizes) = (count.unsigned_abs() * u128::from(pods), sizes(resource));
                    least_memory += count.saturating_mul(*sizes.iter().min().unwrap_or(&0));
                    most_memory += count.saturating_mul(*sizes.iter().max().unwrap_or(&0));
                }
            }
        }
        load.share.set(Dimension::GpuMemory, least_memory);
        Self::with_load(state, work, outfits, load, most_memory)
    }

    pub fn place(&self, state: &State<'a>) -> Place<'a> {
        let work = self.work;
        let footing = match work.hold(HoldKind::Freeing) {
            Some(hold) if state.stay(work).counts() => [footing_on(state, work, &hold.slots); 2],
            _ => self.footing_in_line,
        };
        Place { work, footing }
    }

    /// The waiter, kept out of held room wherever it may have to be. Only so is room plainly its.
    pub const fn wary(mut self) -> Self {
        self.yields = self.may_yield;
        self
    }

    fn meet_the_starving(&mut self, state: &State<'a>) {
        let Some(holder) = state.starving().filter(|one| one.id() != self.work.id()) else {
            return;
        };
        let (own, its) = (
            self.place(state),
            Self::on_each_outfit(state, holder)[0].place(state),
        );
        self.may_yield =
            !own.is_ahead_of(&its, state) && !Self::holding(state, holder).could_stop(state, self);
        self.yields = self.may_yield && its.is_ahead_of(&own, state);
    }

    /// Whether this starving waiter could stop `other` again, if that started in its room.
    fn could_stop(&self, state: &State<'a>, other: &Self) -> bool {
        let (cluster, project) = (state.cluster, &other.work.spec.project);
        let known = cluster.projects.get(project);
        if cluster.settings.victims != VictimRule::LeastCost
            || self.disarmed(state).is_some()
            || !other.work.preemptible()
            || other.work.spec.replica_of.is_some()
            || known.is_none_or(|known| known.protection != Protection::default())
            || self.is_crowded_out_by(state, other)
        {
            return false;
        }
        let (lower, reclaims) = (
            self.has_priority_over(state, other.work),
            self.reclaims(state, project).is_some(),
        );
        if *project == self.work.spec.project {
            return lower;
        }
        let mut accounts = self.accounts_apart(state, project).enumerate();
        let mut displaced = Assured::default();
        (lower || reclaims)
            && accounts.all(|(height, account)| {
                let rank = cluster.priority(other.work).into();
                let others = state.filled_or_reserved(account, rank);
                let assured = state.assured_below(account, rank).less(&displaced);
                let usage = Usage::new(account, &other.load, &others, &assured);
                if let Some(tenant) = cluster.accounts.path(project).nth(height + 1) {
                    displaced =
                        state.displaced_at([account, tenant], rank, &other.load, 0, &displaced);
                }
                !other.inside.0[height] && usage.borrows(Some(Dimension::Gpus), !reclaims)
            })
    }

    /// Whether the two together would pass a limit, and this holder so lose its hold.
    fn is_crowded_out_by(&self, state: &State<'a>, other: &Self) -> bool {
        let counts = |work: &Tracked| state.stay(work).counts();
        limits::of(state.cluster, other.work).any(|limit| {
            let [own, its] = [self, other].map(|one| limit.share(one.work, &one.load));
            if own == Share::default() || its == Share::default() {
                return false;
            }
            let mut both = limit.used(state, counts) + own + its;
            if limit.counts_reservations() {
                both = both + Share::only(Dimension::Gpus, state.unused_gpus_of(limit.account));
            }
            if limit.most.contains_key(&Dimension::Workloads) {
                let workloads = limit.workloads_beside(state, self.work, counts);
                both.set(Dimension::Workloads, workloads + 2);
            }
            limit.most.keys().any(|one| limit.is_passed_by(both, *one))
        })
    }
}

/// A hold does not cost the holder its place, whether it is in its reservation or beside it.
fn footing_on(state: &State, work: &Tracked, held: &[Slot]) -> Footing {
    let cluster = state.cluster;
    let unused = state.reserved_for(work, &cluster.outfits_under(work, held));
    let is_held_in = |one: &Reserved| {
        one.is_open(state.now)
            && one.is_for(work)
            && held.iter().any(|slot| one.room_on(&slot.node) > 0)
    };
    let counted = work.load.clone().with_gpus(unused.min(work.load.gpus()));
    let mut inside = Inside::default();
    for (height, account) in cluster.accounts.path(&work.spec.project).enumerate() {
        let mut others = state.filled_or_reserved(account, state.rank(work));
        others.remove(&counted);
        let assured = inside.assured_ahead(state, account, state.rank(work));
        inside.0[height] = Usage::new(account, &work.load, &others, &assured).inside_quota();
    }
    Footing {
        is_unreserved: unused == 0 && !cluster.reservations.values().any(is_held_in),
        nearest_quota: inside.nearest(),
    }
}

//! Turns the devices that a workload's pods claim into its requests, and its rules about nodes.

use std::collections::BTreeSet;

use cede_api::label_is;
use cede_engine::{
    Gpus, NODE_NAME, NodeRule, PodSet, PodShape, PodTerm, Requirement, Resources, Test, is_gpu,
    listed,
};

use super::Grouping;
use super::assembly::Part;
use super::unlike::{self, Holdings};
use crate::translate::blueprint::Blueprint;
use crate::translate::devices::{Asked, Claim, Claiming, HOSTNAME, Outcome, Request, Way, plus};
use crate::translate::meta::Key;
use crate::translate::pod::Pod;
use crate::translate::requests::raise;
use crate::translate::unit::{Handling, Member, Unit};

/// With a claim's name after it, a label that no real pod has.
const SHARES_CLAIM: &str = "cede.dev/shares-claim.";

/// One claim that is counted in a pod's requests.
#[derive(Clone)]
struct Want {
    /// As a reason should name it.
    name: String,
    source: Source,
    /// Empty if they cannot be evaluated. It then counts only once it is allocated.
    requests: Vec<Request>,
}

#[derive(Clone)]
enum Source {
    /// Each pod has its own, for the entry of its `resourceClaims` with this name.
    Template(String),
    Shared(Key),
    ExtendedResource,
}

impl Source {
    fn claim_of(&self, pod: &Pod) -> Option<Key> {
        let name = match self {
            Self::Shared(key) => return Some(key.clone()),
            Self::Template(name) => pod.made_claims.from_templates.get(name),
            Self::ExtendedResource => pod.made_claims.for_extended_resources.as_ref(),
        };
        Some(Claim::key(&pod.meta().key().namespace, name?))
    }

    const fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }
}

/// The work on one workload.
struct Shaper<'a, 'u> {
    grouping: &'u Grouping<'a>,
    unit: &'u mut Unit,
    claiming: Claiming,
    obstacle: Option<String>,
    /// The sets whose pods have different devices, which their requests leave out.
    unlike: Vec<(usize, Holdings<'a>)>,
}

impl Grouping<'_> {
    /// Whether such a pod claims GPUs, as far as that can be told.
    pub(super) fn claims_gpus(&self, namespace: &str, pod: &Blueprint) -> bool {
        let devices = &self.cluster.devices;
        let claims = pod.spec.resource_claims.iter();
        let mut claims = claims.filter_map(|one| devices.claims.get(&one.source(namespace)));
        claims.any(|claim| devices.takes_gpus(&claim.requests) == Ok(true))
    }

    /// The workload has one pod set for each part. Returns why its claims keep it from starting.
    pub(super) fn add_claims(
        &self,
        unit: &mut Unit,
        handling: &mut Handling,
        parts: &[Part],
    ) -> Option<String> {
        let mut shaper = Shaper {
            grouping: self,
            claiming: Claiming {
                is_blocked: unit.workload.fault.is_some(),
                ..Claiming::default()
            },
            unit,
            obstacle: None,
            unlike: Vec::new(),
        };
        let sets = parts.iter().enumerate();
        let wants = Vec::from_iter(sets.map(|(set, part)| shaper.wants(set, &part.pod)));
        shaper.keep_sharers_together(parts);
        for (set, wants) in wants.into_iter().enumerate() {
            if wants.iter().any(|want| want.source.is_shared())
                && let Some(rest) = shaper.split_off_all_but_one(set)
            {
                handling.starts_with.push(handling.starts_with[set]);
                handling.split_from.insert(rest, set);
                let own = wants.iter().filter(|want| !want.source.is_shared());
                shaper.request(rest, &Vec::from_iter(own.cloned()));
            }
            shaper.request(set, &wants);
        }
        let mut claiming = shaper.claiming;
        for (set, holdings) in shaper.unlike {
            unlike::count_apart(shaper.unit, &mut claiming, set, holdings);
        }
        // A move would stop the others that share its claim, which its cost leaves out.
        let mut shared = claiming.shared.keys();
        handling.is_immovable = shared.any(|key| self.cluster.devices.holders.contains_key(key));
        let claims_any = !claiming.read.is_empty() || !claiming.chosen.is_empty();
        handling.claiming = claims_any.then(|| Box::new(claiming));
        shaper.obstacle
    }
}

impl<'a> Shaper<'a, '_> {
    fn pods_of(&self, set: usize) -> Vec<&'a Pod> {
        let (namespace, pods) = (&self.unit.root.key.namespace, &self.grouping.objects.pods);
        let members = self.unit.pods.iter().filter(|member| member.set == set);
        let pods = members.filter_map(|member| pods.get(&Key::pod(namespace, &member.name)));
        pods.map(Box::as_ref).collect()
    }

    fn shape(&mut self, set: usize) -> &mut PodShape {
        &mut self.unit.workload.pod_sets[set].shape
    }

    /// The claims that one set's requests are to count.
    fn wants(&mut self, set: usize, pod: &Blueprint) -> Vec<Want> {
        let devices = &self.grouping.cluster.devices;
        let mut wants = Vec::new();
        for (resource, count) in &pod.requests.amounts {
            if let Some(request) = devices.request_for(resource, *count) {
                self.shape(set).requests.remove(resource);
                wants.push(Want {
                    name: format!("its request for {resource}"),
                    source: Source::ExtendedResource,
                    requests: vec![request],
                });
            }
        }
        if wants.is_empty() && pod.spec.resource_claims.is_empty() {
            return wants;
        }
        let pods = self.pods_of(set);
        let made_for =
            |source: &Source| Vec::from_iter(pods.iter().filter_map(|pod| source.claim_of(pod)));
        self.claiming
            .read
            .extend(made_for(&Source::ExtendedResource));
        for claim in &pod.spec.resource_claims {
            let key = claim.source(&self.unit.root.key.namespace);
            let source = if claim.is_shared() {
                Source::Shared(key.clone())
            } else {
                Source::Template(claim.name.0.clone())
            };
            // A template may have been replaced since a pod's claim was made from it. What a pod at
            // the gate would get comes first, since it may be more than there is room for.
            let gated = pods.iter().filter(|pod| pod.gated);
            let of_gated = gated.map(|pod| source.claim_of(pod).unwrap_or_else(|| key.clone()));
            let known = Vec::from_iter(of_gated.chain(made_for(&source)).chain([key.clone()]));
            let mut found = known.iter().find_map(|key| devices.claims.get(key));
            let evaluate = |claim: Option<&'a Claim>| -> Result<_, String> {
                let claim = claim.ok_or("it was not found in resource.k8s.io/v1")?;
                Ok((devices.takes_gpus(&claim.requests)?, &claim.requests))
            };
            // A workload that runs has no fault, so each pod at the gate answers for its own claim.
            let checked = |pod: &&&Pod| pod.gated && !devices.lets_uncounted_pass;
            for pod in pods.iter().filter(checked) {
                let own = source
                    .claim_of(pod)
                    .and_then(|own| devices.claims.get(&own));
                let own = own.or_else(|| devices.claims.get(&key));
                if let Err(why) = evaluate(own) {
                    let why = cannot_evaluate(&key, &why);
                    self.claiming.kept_at_gate.insert(pod.name().into(), why);
                    found = own;
                }
            }
            self.claiming.read.extend(known);
            let requests = match evaluate(found) {
                Ok((false, _)) => continue,
                Ok((true, requests)) => requests.clone(),
                Err(why) if devices.lets_uncounted_pass => {
                    let warning = format!(
                        "cede cannot evaluate {key}, so no quota or limit counts its devices: {why}"
                    );
                    self.claiming.warning.get_or_insert(warning);
                    continue;
                }
                Err(why) => {
                    self.obstacle.get_or_insert(cannot_evaluate(&key, &why));
                    self.claiming.is_blocked = true;
                    Vec::new()
                }
            };
            if !source.is_shared() || self.holds(set, &key) {
                let name = key.to_string();
                wants.push(Want {
                    name,
                    source,
                    requests,
                });
            }
        }
        wants
    }

    /// Whether this set is the one to count a shared claim. If another workload is, the set goes to
    /// that one's node.
    fn holds(&mut self, set: usize, claim: &Key) -> bool {
        let workload = &self.unit.workload;
        if workload.pod_sets[set].count == 0 {
            return false;
        }
        let is_first = !self.claiming.shared.contains_key(claim);
        self.claiming.shared.entry(claim.clone()).or_insert(set);
        let holder = self.grouping.cluster.devices.holders.get(claim);
        let other = holder.filter(|holder| holder.workload.as_ref() != Some(&workload.id));
        let Some(other) = other else {
            return is_first;
        };
        if let Some(holder) = &other.workload
            && other.outranked_by.contains(&workload.id)
        {
            self.obstacle.get_or_insert(format!(
                "it shares {claim} with {holder}, which is less protected, and would be stopped \
                 with it. It waits until that has ended; or give both the same priority and \
                 preemptibility."
            ));
        }
        if let Some(node) = &other.node {
            let rule = by_name(claim.to_string(), Test::In(vec![node.clone()]));
            self.shape(set).node_rules.push(rule);
        } else if let Some(holder) = &other.workload {
            self.obstacle.get_or_insert(format!(
                "it shares {claim} with {holder}, and follows once that has started."
            ));
        }
        false
    }

    fn keep_sharers_together(&mut self, parts: &[Part]) {
        let namespace = self.unit.root.key.namespace.clone();
        let workload = &mut self.unit.workload;
        for claim in self.claiming.shared.keys() {
            let names_it = |part: &Part| {
                let mut claims = part.pod.spec.resource_claims.iter();
                claims.any(|one| one.source(&namespace) == *claim)
            };
            let sets = workload.pod_sets.iter_mut().zip(parts);
            let sets = Vec::from_iter(sets.filter(|(_, part)| names_it(part)));
            let pods = sets.iter().map(|(set, _)| u64::from(set.count));
            if pods.sum::<u64>() < 2 {
                continue;
            } else if sets.len() == parts.len() {
                workload.declared.topology = Some(HOSTNAME.into());
                continue;
            }
            let (label, value) = (
                format!("{SHARES_CLAIM}{}", claim.name),
                workload.id.as_str(),
            );
            for (PodSet { shape, .. }, _) in sets {
                shape.labels.insert(label.clone(), value.into());
                shape.affinity.push(PodTerm {
                    topology_key: HOSTNAME.into(),
                    namespaces: Some(vec![namespace.clone()]),
                    selector: vec![label_is(&label, value)],
                });
            }
        }
    }

    /// Leaves a set one pod, to count a shared claim, and returns the new set of the rest. They are
    /// all on one node, so any pod will do.
    fn split_off_all_but_one(&mut self, set: usize) -> Option<usize> {
        let Unit {
            workload,
            pods,
            presence,
            ..
        } = &mut *self.unit;
        let (whole, rest) = (workload.pod_sets[set].clone(), workload.pod_sets.len());
        let mut members = Vec::from_iter(pods.iter_mut().filter(|pod| pod.set == set));
        if whole.count < 2 && members.iter().filter(|pod| pod.node.is_some()).count() < 2 {
            return None;
        }
        workload.pod_sets[set].count = 1;
        let count = whole.count.saturating_sub(1);
        workload.pod_sets.push(PodSet { count, ..whole });
        members.sort_by_key(|pod| pod.node.is_none());
        members.into_iter().skip(1).for_each(|pod| pod.set = rest);
        let present = presence.pods.iter_mut().filter(|pod| pod.set == set);
        present.skip(1).for_each(|pod| pod.set = rest);
        Some(rest)
    }

    /// Adds to a set's requests what its pods have been allocated or, until then, what they will be.
    fn request(&mut self, set: usize, wants: &[Want]) {
        if wants.is_empty() {
            return;
        }
        let devices = &self.grouping.cluster.devices;
        let requests = wants.iter().flat_map(|want| &want.requests);
        let requests = Vec::from_iter(requests.cloned());
        let ways = devices.ways(&requests);
        let holdings = self.allocated(set, wants);
        let mut allocated: Option<Resources> = None;
        for (_, held) in &holdings {
            raise(allocated.get_or_insert_default(), held);
        }
        let workload = &self.unit.workload;
        let PodSet { count, shape, .. } = &workload.pod_sets[set];
        let fewest = workload.declared.min_members.unwrap_or(*count).min(*count);
        let is_gated = |pod: &Member| pod.set == set && pod.gated;
        let has_gated = self.unit.pods.iter().any(is_gated);
        let real_size = devices.real_size(&self.unit.root.key, &requests);
        let real_way = real_size.map(|size| devices.way_of(&ways, size));
        let pods = self.unit.presence.pods.iter().filter(|pod| pod.set == set);
        let given = devices
            .slots_given(&workload.id, set)
            .map(|slot| &slot.node);
        let nodes = BTreeSet::from_iter(pods.map(|pod| &pod.node).chain(given));
        let last = devices.last_chosen(&workload.id, set);
        let way = if let Some(allocated) = &allocated {
            ways.iter().find(|way| way.requests == *allocated)
        } else if real_way.is_some() {
            real_way.as_ref()
        } else if nodes.is_empty() {
            devices.best_way(&ways, shape, fewest.max(1))
        } else {
            let is_there = |way: &&Way| nodes.iter().all(|node| way.nodes.contains(*node));
            let there = ways.iter().filter(is_there);
            there.min_by_key(|way| Some(&way.requests) != last)
        };
        let (chosen, test) = match way {
            Some(way) => (way.requests.clone(), way.test.clone()),
            None => {
                if let Some((allocated, new)) = allocated.as_mut().zip(ways.first())
                    && has_gated
                {
                    raise(allocated, &new.requests);
                }
                let kept = last.filter(|_| !nodes.is_empty()).cloned();
                let only_there = Test::In(nodes.into_iter().cloned().collect());
                (allocated.or(kept).unwrap_or_default(), Some(only_there))
            }
        };
        let claims = Vec::from_iter(wants.iter().map(|want| want.name.clone()));
        if let Some(admitted) = devices.admitted(&workload.id, set, &claims) {
            // A gang that got parts of several sizes could never start again if it asked for the
            // largest for each pod, and the cluster had too few of those.
            let can_ask_for = |held: &Resources| {
                devices.holds_all(&devices.way_of(&ways, held), shape, fewest.max(1), false)
            };
            let overruns = holdings.iter().filter(|(pod, held)| {
                self.gpus_of(pod, held) > self.gpus_of(pod, admitted)
                    && (device_count(held) > device_count(admitted) || can_ask_for(held))
                    && devices.knows_devices_of(pod.meta().key())
            });
            if let Some((_, held)) = overruns.max_by_key(|(pod, held)| self.gpus_of(pod, held)) {
                let (requests, devices) = (requests.clone(), held.clone());
                self.claiming.overrun = Some(Outcome { requests, devices });
            }
        }
        let source = listed(&claims);
        if !requests.is_empty() && (holdings.is_empty() || has_gated) {
            let devices = chosen.clone();
            self.claiming.asked.push(Asked {
                set,
                claims,
                devices,
            });
        }
        if unlike::are_to_count_apart(devices, self.unit, set, &holdings) {
            self.unlike.push((set, holdings));
        } else {
            let shape = self.shape(set);
            shape.requests = plus(&shape.requests, &chosen);
        }
        (self.shape(set).node_rules).extend(test.map(|test| by_name(source, test)));
        self.claiming.has_choices |= ways.len() > 1;
        self.claiming.chosen.insert(set, chosen);
    }

    /// What these devices count for on a pod's node.
    fn gpus_of(&self, pod: &Pod, devices: &Resources) -> Gpus {
        let parts = pod
            .node()
            .and_then(|node| self.grouping.cluster.parts.get(node));
        let of = |(resource, count): (&String, &u64)| {
            let part = parts.and_then(|parts| parts.get(resource));
            part.map_or(Gpus::ONE, |part| part.share) * *count
        };
        devices.iter().filter(|(one, _)| is_gpu(one)).map(of).sum()
    }

    /// Each pod of the set whose claims are all allocated, with its devices. Also notes the claims
    /// of its placed pods as counted.
    fn allocated(&mut self, set: usize, wants: &[Want]) -> Holdings<'a> {
        let (devices, mut holdings) = (&self.grouping.cluster.devices, Vec::new());
        let pods = self.pods_of(set).into_iter();
        for pod in pods.filter(|pod| pod.node().is_some()) {
            let claims = BTreeSet::from_iter(wants.iter().map(|want| want.source.claim_of(pod)));
            let held = claims.iter().try_fold(Resources::new(), |sum, claim| {
                let (node, held) = devices.allocated(claim.as_ref()?)?;
                // A shared claim may not have been deallocated yet on the node that it is leaving.
                (held.is_empty() || pod.node() == Some(node)).then(|| plus(&sum, &held))
            });
            holdings.extend(held.map(|held| (pod, held)));
            let is_here =
                |claim: &Key| devices.allocated(claim).map(|(node, _)| node) == pod.node();
            (self.claiming.counted).extend(claims.into_iter().flatten().filter(is_here));
        }
        holdings
    }
}

fn cannot_evaluate(claim: &Key, why: &str) -> String {
    format!(
        "cede cannot evaluate {claim}: {why}. Correct that, or have an administrator set \
         allowResourceClaims."
    )
}

fn device_count(devices: &Resources) -> u64 {
    devices.values().copied().fold(0, u64::saturating_add)
}

fn by_name(source: String, test: Test) -> NodeRule {
    let key = NODE_NAME.into();
    let terms = vec![vec![Requirement { key, test }]];
    NodeRule { source, terms }
}

//! The ways in which a pod's requests for devices can be met, as resources on nodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cede_engine::{NODE_NAME, Node, PodShape, Requirement, Resources, Test};

use super::Devices;
use super::claims::{Ask, Request};
use super::inventory::{Device, GPU_DRIVERS, Stock, is_claimed};
use super::selector::Selector;

/// With a class's name after it, an extended resource that every class has.
const CLASS_AS_RESOURCE: &str = "deviceclass.resource.kubernetes.io/";

/// Requests multiply each other's alternatives. Those beyond this many on a node are left out.
const MOST_WAYS: usize = 16;

/// What one pod would take, and the nodes on which it would be that.
#[derive(Debug)]
pub(in crate::translate) struct Way {
    pub requests: Resources,
    pub nodes: BTreeSet<String>,
    /// The test of a node's name that, with the requests, leaves only those nodes.
    pub test: Option<Test>,
}

/// What one ask would take on each node that can meet it. `None` if it takes no GPU.
pub(super) type Offers = Option<BTreeMap<String, Vec<Resources>>>;

impl Devices {
    /// Whether any of a claim's requests may take a GPU, or why cede cannot tell what they take.
    pub fn takes_gpus(&self, requests: &[Request]) -> Result<bool, String> {
        let mut takes_gpus = false;
        for request in requests {
            if request.asks.is_empty() {
                return Err("a request has neither `exactly` nor `firstAvailable`".into());
            }
            let mut for_gpus = 0;
            for ask in &request.asks {
                for_gpus += usize::from(self.offers(ask).as_ref().as_ref()?.is_some());
            }
            // cede does not know where other devices are, so it cannot tell which would be taken.
            if for_gpus > 0 && for_gpus < request.asks.len() {
                return Err("its `firstAvailable` mixes GPUs with other devices".into());
            }
            takes_gpus |= for_gpus > 0;
        }
        Ok(takes_gpus)
    }

    /// The request that stands for an extended resource, if a class serves that anywhere.
    pub fn request_for(&self, resource: &str, count: u64) -> Option<Request> {
        let class = match resource.strip_prefix(CLASS_AS_RESOURCE) {
            Some(class) => class,
            None => self.extended.get(resource)?,
        };
        let ask = Ask {
            device_class_name: class.into(),
            count: Some(count),
            ..Ask::default()
        };
        let is_served = match self.offers(&ask).as_ref().as_ref().ok()? {
            Some(offers) => !offers.is_empty(),
            None => self
                .nodes
                .values()
                .all(|node| advertised(node, resource) == 0),
        };
        is_served.then(|| Request {
            asks: vec![ask],
            extended: Some(resource.into()),
        })
    }

    pub fn may_serve(&self, resource: &str) -> bool {
        resource.starts_with(CLASS_AS_RESOURCE) || self.extended.contains_key(resource)
    }

    /// The best first. Each request must be one that [`Self::takes_gpus`] can answer for.
    pub fn ways(&self, requests: &Vec<Request>) -> Arc<Vec<Way>> {
        self.ways.get(requests, || {
            let of_request = |request: &Request| -> Vec<_> {
                request.asks.iter().map(|ask| self.offers(ask)).collect()
            };
            let offers = Vec::from_iter(requests.iter().map(of_request));
            let mut found: BTreeMap<Resources, (usize, BTreeSet<String>)> = BTreeMap::new();
            for node in self.nodes.values() {
                let mut sums = vec![(0, Resources::new())];
                for (request, offers) in requests.iter().zip(&offers) {
                    let choices = choices(request, offers, node);
                    let with = |(rank, sum): &(usize, Resources)| -> Vec<_> {
                        let add = |(at, more): &(usize, Resources)| (rank + at, plus(sum, more));
                        choices.iter().map(add).collect()
                    };
                    sums = sums.iter().flat_map(with).take(MOST_WAYS).collect();
                }
                for (rank, sum) in sums {
                    let (best, nodes) = found.entry(sum).or_insert((rank, BTreeSet::new()));
                    *best = rank.min(*best);
                    nodes.insert(node.name.clone());
                }
            }
            let mut found = Vec::from_iter(found);
            found.sort_by_key(|(_, (rank, _))| *rank);
            let way = |(requests, (_, nodes))| self.way(requests, nodes);
            found.into_iter().map(way).collect()
        })
    }

    /// Names the nodes that are left out where those are fewer, since the engine reads the list for
    /// each node. Mostly there are none.
    fn way(&self, requests: Resources, nodes: BTreeSet<String>) -> Way {
        let has_some = |node: &Node| requests.keys().all(|one| self.usable(node, one) > 0);
        let others = self.nodes.values();
        let others = others.filter(|node| !nodes.contains(&node.name) && has_some(node));
        let others = Vec::from_iter(others.map(|node| node.name.clone()));
        let test = match others.len() {
            0 => None,
            count if count < nodes.len() => Some(Test::NotIn(others)),
            _ => Some(Test::In(nodes.iter().cloned().collect())),
        };
        Way {
            requests,
            nodes,
            test,
        }
    }

    fn usable(&self, node: &Node, resource: &str) -> u64 {
        match self.inventory.stocks.get(&node.name) {
            Some(stock) if is_claimed(resource) => stock.usable(resource),
            _ => advertised(node, resource),
        }
    }

    /// The first way whose devices are free for so many pods, or else the first that has enough.
    pub fn best_way<'w>(&self, ways: &'w [Way], pod: &PodShape, pods: u32) -> Option<&'w Way> {
        let holds_all = |way: &Way, heeds_others| self.holds_all(way, pod, pods, heeds_others);
        if ways.len() == 1 {
            return ways.first();
        }
        (ways.iter().find(|way| holds_all(way, true)))
            .or_else(|| ways.iter().find(|way| holds_all(way, false)))
            .or(ways.first())
    }

    /// Whether the cluster has devices for so many pods: free ones, if it `heeds_others`.
    pub fn holds_all(&self, way: &Way, pod: &PodShape, pods: u32, heeds_others: bool) -> bool {
        let room = |node: &Node| {
            let taken = self.taken.get(&node.name).filter(|_| heeds_others);
            let of = |(resource, count): (&String, &u64)| {
                let taken = taken.and_then(|taken| taken.get(resource));
                let usable = self.usable(node, resource);
                usable.saturating_sub(taken.copied().unwrap_or(0)) / count.max(&1)
            };
            way.requests.iter().map(of).min().unwrap_or(pods.into())
        };
        let nodes = way.nodes.iter().filter_map(|name| self.nodes.get(name));
        let rooms = nodes.filter(|node| may_enter(pod, node)).map(room);
        rooms.fold(0, u64::saturating_add) >= pods.into()
    }

    /// The way of a pod that is known to take these devices. It need not be one of `ways`.
    pub fn way_of(&self, ways: &[Way], devices: &Resources) -> Way {
        let nodes = match ways.iter().find(|way| way.requests == *devices) {
            Some(way) => way.nodes.clone(),
            None => ways.iter().flat_map(|way| &way.nodes).cloned().collect(),
        };
        self.way(devices.clone(), nodes)
    }

    fn offers(&self, ask: &Ask) -> Arc<Result<Offers, String>> {
        self.offers.get(ask, || self.look_for(ask))
    }

    fn look_for(&self, ask: &Ask) -> Result<Offers, String> {
        if ask.admin_access {
            return Ok(None);
        }
        let name = &ask.device_class_name;
        let class = (self.classes.get(name)).ok_or(format!("DeviceClass {name} was not found"))?;
        let selectors = class.selectors.iter().chain(&ask.selectors);
        let expressions = Vec::from_iter(selectors.map(|selector| &selector.cel.expression));
        // A claim for GPUs that no node has just now must wait for them.
        let mut is_for_gpus = (expressions.iter())
            .any(|expression| GPU_DRIVERS.iter().any(|driver| expression.contains(driver)));
        let (mut offers, mut fault) = (BTreeMap::new(), None);
        for (node, stock) in &self.inventory.stocks {
            // kube-scheduler gives up on a node where an expression fails for any device.
            let selected = self.selected(stock, &expressions).unwrap_or_else(|why| {
                fault.get_or_insert(why);
                Vec::new()
            });
            is_for_gpus |= !selected.is_empty();
            let mut counts = Resources::new();
            for device in selected.iter().filter(|device| !device.is_tainted) {
                match &device.sort {
                    Ok(sort) => *counts.entry(sort.resource.clone()).or_default() += 1,
                    Err(what) => _ = fault.get_or_insert_with(|| format!("it selects {what}")),
                }
            }
            let takes = match ask.allocation_mode.as_str() {
                "All" if selected.iter().any(|device| device.is_tainted) => Vec::new(),
                "All" => Vec::from_iter((!counts.is_empty()).then_some(counts)),
                _ => so_many_of(&counts, ask.count.unwrap_or(1).max(1)),
            };
            if !takes.is_empty() {
                offers.insert(node.clone(), takes);
            }
        }
        match (fault, ask.allocation_mode.as_str()) {
            (Some(fault), _) if offers.is_empty() => Err(fault),
            _ if !is_for_gpus => Ok(None),
            _ if ask.capacity.is_some() => Err("it asks for a share of a device's capacity".into()),
            (_, "" | "ExactCount" | "All") => Ok(Some(offers)),
            (_, mode) => Err(format!("its allocationMode is {mode}")),
        }
    }

    /// An expression is asked only about the devices that pass those before it.
    fn selected<'s>(
        &self,
        stock: &'s Stock,
        expressions: &[&String],
    ) -> Result<Vec<&'s Device>, String> {
        let mut left = Vec::from_iter(0..stock.devices.len());
        for expression in expressions {
            if left.is_empty() {
                break;
            }
            let verdicts = stock.verdicts.get(expression, || {
                let selector = (self.selectors).get(expression, || Selector::parse(expression));
                let devices = Vec::from_iter(stock.devices.iter().map(|device| &device.subject));
                match selector.as_ref() {
                    Ok(selector) => selector.verdicts(&devices),
                    Err(why) => vec![Err(why.clone()); devices.len()],
                }
            });
            if let Some(why) = left.iter().find_map(|at| verdicts[*at].as_ref().err()) {
                return Err(format!(
                    "the selector `{}` fails ({why})",
                    start_of(expression)
                ));
            }
            left.retain(|at| verdicts[*at] == Ok(true));
        }
        Ok(left.into_iter().map(|at| &stock.devices[at]).collect())
    }
}

fn start_of(expression: &str) -> String {
    const LONGEST: usize = 100;
    let line = Vec::from_iter(expression.split_whitespace()).join(" ");
    match line.char_indices().nth(LONGEST) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line,
    }
}

fn advertised(node: &Node, resource: &str) -> u64 {
    node.allocatable.get(resource).copied().unwrap_or(0)
}

/// All of one resource where there are enough of it, or else some of each.
fn so_many_of(counts: &Resources, wanted: u64) -> Vec<Resources> {
    let enough = counts.iter().filter(|(_, count)| **count >= wanted);
    let mut takes = Vec::from_iter(enough.map(|(name, _)| [(name.clone(), wanted)].into()));
    if takes.is_empty() && counts.values().sum::<u64>() >= wanted {
        let mut left = wanted;
        let some = counts.iter().map(|(name, count)| {
            let taken = left.min(*count);
            left -= taken;
            (name.clone(), taken)
        });
        takes.push(some.filter(|(_, taken)| *taken > 0).collect());
    }
    takes
}

/// What a request could take on a node, each with the place of its ask.
fn choices(
    request: &Request,
    offers: &[Arc<Result<Offers, String>>],
    node: &Node,
) -> Vec<(usize, Resources)> {
    if let Some(resource) = &request.extended
        && advertised(node, resource) > 0
    {
        let count = request.asks.first().and_then(|ask| ask.count);
        return vec![(0, [(resource.clone(), count.unwrap_or(1))].into())];
    }
    let mut choices = Vec::new();
    for (at, offers) in offers.iter().enumerate() {
        match offers.as_ref() {
            Ok(Some(offers)) => {
                let here = offers.get(&node.name).into_iter().flatten();
                choices.extend(here.map(|takes| (at, takes.clone())));
            }
            Ok(None) => choices.push((at, Resources::new())),
            Err(_) => {}
        }
    }
    choices
}

pub(in crate::translate) fn plus(some: &Resources, more: &Resources) -> Resources {
    let mut sum = some.clone();
    for (resource, count) in more {
        let total = sum.entry(resource.clone()).or_default();
        *total = total.saturating_add(*count);
    }
    sum
}

fn may_enter(pod: &PodShape, node: &Node) -> bool {
    let meets = |Requirement { key, test }: &Requirement| {
        let name = (key == NODE_NAME).then_some(&node.name);
        test.passes(name.or(node.labels.get(key)).map(String::as_str))
    };
    let is_tolerated = |taint| pod.tolerations.iter().any(|one| one.tolerates(taint));
    let mut rules = pod.node_rules.iter();
    node.taints.iter().all(is_tolerated)
        && rules.all(|rule| rule.terms.iter().any(|term| term.iter().all(meets)))
}

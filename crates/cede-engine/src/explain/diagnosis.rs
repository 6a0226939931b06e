//! Why there is no room, found by asking what would fit if one thing were different.

use std::collections::BTreeSet;

use super::{obstacle, opening};
use crate::cycle::answer::Why;
use crate::ledger::{NodeState, Seats, Stay, View};
use crate::model::*;
use crate::rules::reservations;
use crate::rules::room::{Horizon, Outlook, Waiter, barring_taint, failed_rule};
use crate::search;
use crate::world::{Amount, Form, Res, SetForm, narrow};

/// An empty, healthy cluster with every node open, whatever the GPU model.
const IDEAL: Outlook = Outlook {
    reservations: false,
    health: false,
    avoided: false,
    models: false,
    ..Outlook::at(Horizon::Empty)
};
const IDEAL_OF_ITS_MODELS: Outlook = Outlook {
    models: true,
    ..IDEAL
};
const NOW: Outlook = Outlook::at(Horizon::Now);

pub struct Diagnosis<'a> {
    view: &'a View<'a>,
    waiter: &'a Waiter<'a>,
    why: &'a Why,
    /// The waiter's form, were no node cordoned or down.
    tolerant: Form,
    fits_now: bool,
}

impl<'a> Diagnosis<'a> {
    pub fn new(waiter: &'a Waiter<'a>, why: &'a Why) -> Self {
        let mut tolerant = waiter.form.clone();
        for set in &mut tolerant.sets {
            let toleration = |(key, _): (&str, _)| Toleration {
                key: Some(key.into()),
                ..Toleration::default()
            };
            set.shape.tolerations.extend(CLOSING_TAINTS.map(toleration));
        }
        let fits_now = search::place(waiter, &NOW).is_some();
        Self {
            view: waiter.view,
            waiter,
            why,
            tolerant,
            fits_now,
        }
    }

    /// An outlook that takes every card to be healthy also takes every node to be open.
    fn waiter_in(&self, outlook: &Outlook) -> Waiter<'_> {
        let mut waiter = self.waiter.clone();
        if !outlook.health {
            waiter.form = &self.tolerant;
        }
        waiter
    }

    fn fits(&self, outlook: Outlook) -> Option<Seats> {
        search::place(&self.waiter_in(&outlook), &outlook)
    }

    /// It does not fit now, and would with this change.
    fn would_fit(&self, change: impl FnOnce(&mut Outlook)) -> Option<Seats> {
        if self.fits_now {
            return None;
        }
        self.fits(NOW.with(change))
    }

    /// It would never fit an empty cluster of its models while that heeds one thing, and would
    /// otherwise. `heed` turns that thing on or off.
    fn would_ever_fit(&self, heed: impl Fn(&mut Outlook, bool)) -> Option<Seats> {
        let fits = |heeds| self.fits(IDEAL_OF_ITS_MODELS.with(|one| heed(one, heeds)));
        if fits(true).is_some() {
            return None;
        }
        fits(false)
    }

    fn name(&self, res: Res) -> String {
        self.view.catalogue[res].name.clone()
    }

    /// A GPU resource that it asks for and no node has, while some have another.
    fn missing_gpu(&self) -> Option<Res> {
        let view = self.view;
        let exists = |res| {
            let mut cells = view.nodes().map(|node| view.cell(node, res));
            cells.any(|cell| cell.capacity + cell.unhealthy > 0)
        };
        let mut wanted = self.waiter.form.needed_sets().filter_map(|set| set.gpu);
        let (missing, _) = wanted.find(|(res, _)| !exists(*res))?;
        let has_gpus = view.nodes().any(|node| node.installed_gpus() > 0);
        has_gpus.then_some(missing)
    }

    pub fn never_fits(&self) -> Option<Reason> {
        let never = self.fits(IDEAL).is_none() && self.missing_gpu().is_none();
        never.then(|| Reason::NeverFits {
            misfit: self.misfit(),
        })
    }

    /// Why the cards that it accepts would be too few even if all were free.
    pub fn lacks_cards(&self) -> Option<Reason> {
        let is_short = self.missing_gpu().is_some() || self.fits(IDEAL_OF_ITS_MODELS).is_none();
        self.other_gpus().filter(|_| is_short)
    }

    fn misfit(&self) -> Misfit {
        let (view, waiter) = (self.view, self.waiter);
        if view.nodes().next().is_none() {
            return Misfit::NoNodes;
        }
        for set in self.tolerant.needed_sets() {
            let allowed =
                Vec::from_iter(view.nodes().filter(|node| waiter.allows(set, node, &IDEAL)));
            if allowed.is_empty() {
                let rule = |node: &NodeState| {
                    let taint =
                        barring_taint(&set.shape, &node.spec).map(|key| format!("taint {key}"));
                    taint.or(failed_rule(&set.shape, &node.spec).map(String::from))
                };
                let rules = Vec::from_iter(BTreeSet::from_iter(view.nodes().filter_map(rule)));
                return Misfit::NoNodeAllowed { rules };
            }
            for (res, wanted) in &set.requests {
                let sizes = allowed.iter().map(|node| waiter.free(node, *res, &IDEAL));
                let (wanted, largest) = (narrow(*wanted), narrow(sizes.max().unwrap_or(0)));
                if largest < wanted {
                    return Misfit::PodTooLarge {
                        resource: self.name(*res),
                        wanted,
                        largest,
                    };
                }
            }
        }
        let members = u32::try_from(waiter.form.pods()).unwrap_or(u32::MAX);
        let scattered = self.fits(IDEAL.with(|one| one.topology = false));
        let topology = scattered.and(waiter.form.topology.clone());
        Misfit::TooFewNodes { members, topology }
    }

    /// The reasons that are about room, in order of precedence. Each is worked out only when it is
    /// asked for.
    pub fn about_room(&self) -> impl Iterator<Item = ReasonV2> {
        let questions = [
            Self::held_for_another,
            Self::start_failed,
            Self::reserved,
            Self::maintenance,
            Self::unhealthy,
            Self::other_gpus,
            Self::no_room,
        ];
        let reasons = questions.into_iter().filter_map(|question| question(self));
        reasons.map(|reason| ReasonV2 {
            opening: self.opening(&reason),
            ..reason.into()
        })
    }

    /// When all that is booked leaves it room, unless that is at the end which the reason gives.
    fn opening(&self, reason: &Reason) -> Option<Opening> {
        let Reason::ReservedForOthers { end, .. } = reason else {
            return None;
        };
        // What else the reason passes over, such as the cordon of a node under maintenance, is
        // passed over here too.
        let heed_bookings =
            |one: &mut Outlook, heeds| (one.reservations, one.avoided) = (heeds, heeds);
        let outlooks = [NOW, NOW.with(|one| one.health = false), IDEAL_OF_ITS_MODELS];
        let is_enough = |one: &Outlook| {
            self.fits(one.with(|one| heed_bookings(one, false)))
                .is_some()
        };
        let outlook = outlooks.into_iter().find(is_enough)?;
        let outlook = outlook.with(|one| heed_bookings(one, true));
        let at = opening::first(&self.waiter_in(&outlook), &outlook);
        (at != *end).then(|| at.map_or(Opening::Unknown, |at| Opening::Known { at }))
    }

    fn held_for_another(&self) -> Option<Reason> {
        let seats = self.would_fit(|one| one.horizon = Horizon::LaterIgnoringHolds)?;
        let nodes = self.view.nodes_of(&seats);
        let holds = nodes.flat_map(|node| {
            let yields = || self.waiter.yields().has(node.outfit);
            let holders = self.view.holders(node);
            holders.filter(move |one| {
                one.stay == Stay::Freeing || one.stay == Stay::Starving && yields()
            })
        });
        let ahead = holds.map(|one| &one.id).min()?.clone();
        Some(Reason::HigherPriorityAhead { ahead })
    }

    fn start_failed(&self) -> Option<Reason> {
        let Avoidance { why, until, .. } = self.waiter.work.standing.avoids.clone()?;
        // Health counts here, so that a node that is also cordoned or down is named for that
        // instead.
        let ever = || self.would_ever_fit(|one, heeds| (one.avoided, one.health) = (heeds, true));
        let seats = self.would_fit(|one| one.avoided = false).or_else(ever)?;
        let nodes = Vec::from_iter(self.view.nodes_of(&seats));
        let is_booked = |node: &NodeState| self.waiter.maintenance_at(&node.name).is_some();
        (!nodes.into_iter().any(is_booked)).then_some(Reason::StartFailed { why, retry: until })
    }

    fn reserved(&self) -> Option<Reason> {
        self.view.reservations().first()?;
        let seats = self.would_fit(|one| one.reservations = false)?;
        let nodes = self.view.nodes_of(&seats);
        let first = nodes
            .flat_map(|node| self.view.booked(node))
            .map(|(one, _)| &one.spec)
            .filter(|one| !reservations::admits(one, self.waiter.work))
            .min_by_key(|one| one.start)?;
        Some(Reason::ReservedForOthers {
            reservation: first.name.clone(),
            end: first.end,
        })
    }

    /// Nodes under maintenance are often cordoned or down as well, and the booking explains that.
    fn maintenance(&self) -> Option<Reason> {
        self.waiter.kept_off.first()?;
        let seats = (self.would_fit(|one| one.avoided = false))
            .or_else(|| self.would_fit(|one| (one.avoided, one.health) = (false, false)))
            .or_else(|| self.would_ever_fit(|one, heeds| one.avoided = heeds))
            .or_else(|| self.would_fit(|one| (one.avoided, one.reservations) = (false, false)))?;
        let mut nodes = self.view.node_names(&seats);
        let first = nodes
            .iter()
            .filter_map(|node| self.waiter.maintenance_at(node))
            .min_by_key(|one| one.spec.start)?;
        nodes.retain(|node| first.nodes.contains(node));
        let reservation = format!("{} (maintenance of {})", first.spec.name, listed(&nodes));
        let end = first.spec.end;
        Some(Reason::ReservedForOthers { reservation, end })
    }

    /// Unhealthy cards, and nodes that are cordoned or down.
    fn unhealthy(&self) -> Option<Reason> {
        self.view.impaired_nodes().next()?;
        let ever = || self.would_ever_fit(|one, heeds| one.health = heeds);
        let mut nodes = BTreeSet::new();
        let now = self.would_fit(|one| (one.health, one.avoided) = (false, false));
        for seat in now.or_else(ever)? {
            let node = self.view.node(seat.node);
            let shape = &self.waiter.form.sets[seat.set].shape;
            if node.condition.is_lost || barring_taint(shape, &node.spec).is_some() {
                nodes.insert(name_closed_node(&node.name, &node.condition.closures));
            } else if node.has_unhealthy_cards() {
                nodes.insert(node.spec.name.clone());
            }
        }
        let nodes = Vec::from_iter(nodes);
        (!nodes.is_empty()).then_some(Reason::HealthyCapacityInsufficient { nodes })
    }

    fn other_gpus(&self) -> Option<Reason> {
        let unavailable = |wanted, exists| Some(Reason::GpuTypeUnavailable { wanted, exists });
        if let Some(res) = self.missing_gpu() {
            return unavailable(vec![self.name(res)], false);
        }
        let (view, form) = (self.view, self.waiter.form);
        let (res, _) = form.needed_sets().find_map(|set| set.gpu)?;
        if !form.models.is_empty() {
            let is_accepted = |node| self.waiter.preference(node).is_some();
            let exists = view
                .nodes()
                .any(|node| node.installed_gpus() > 0 && is_accepted(node));
            let are_too_few = || self.fits(IDEAL_OF_ITS_MODELS).is_none();
            if !exists || are_too_few() || self.would_fit(|one| one.models = false).is_some() {
                return unavailable(form.models.clone(), exists);
            }
        }
        let wanted = form.device_count(&form.fewest());
        if view.free_devices(|one| one == res) < wanted
            && view.free_devices(|one| one != res) >= wanted
        {
            return unavailable(vec![self.name(res)], true);
        }
        None
    }

    /// The first resource that is short by itself, GPUs before the rest, and how much is wanted.
    fn scarce(&self) -> Option<(Res, Amount)> {
        let resources = self.waiter.resources();
        let fits_in = |only| self.fits(NOW.with(|one| one.only = Some(only))).is_some();
        let res = resources[(0..resources.len()).find(|last| !fits_in(&resources[..=*last]))?];
        let wanted = |set: &SetForm| set.requested(res) * Amount::from(set.fewest);
        Some((res, self.waiter.form.sets.iter().map(wanted).sum()))
    }

    fn no_room(&self) -> Option<Reason> {
        // Room that is only reserved is not held by work that it could not stop.
        if self.fits_now || self.reserved().is_some() || self.maintenance().is_some() {
            return None;
        }
        let (view, waiter, scarce) = (self.view, self.waiter, self.scarce());
        let obstacle = obstacle::of(waiter, self.why, scarce);
        let wanted = scarce.map_or(0, |(_, wanted)| narrow(wanted));
        if let Some((res, _)) = scarce
            && view.catalogue.is_gpu(res)
        {
            let only = [res];
            let anywhere = NOW.with(|one| (one.only, one.topology) = (Some(&only[..]), false));
            if let Some(key) = waiter.form.topology.clone()
                && self.fits(anywhere).is_some()
            {
                return Some(Reason::TopologyUnavailable {
                    key,
                    gpus: wanted,
                    obstacle,
                });
            }
            let sets = waiter.form.needed_sets().filter(|set| set.gpu.is_some());
            let usable = view
                .with_free_gpus(res, 1)
                .filter(|node| sets.clone().any(|set| waiter.allows(set, node, &NOW)));
            if narrow(usable.map(|node| waiter.free(node, res, &NOW).max(0)).sum()) >= wanted {
                return Some(Reason::Fragmented {
                    resource: self.name(res),
                    per_pod: sets.map(|set| narrow(set.requested(res))).max()?,
                    obstacle,
                });
            }
        }
        Some(Reason::ClusterFull {
            resource: scarce.map(|(res, _)| self.name(res)),
            wanted,
            obstacle,
        })
    }
}

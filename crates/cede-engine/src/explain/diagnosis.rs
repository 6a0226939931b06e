//! Why there is no room, found by asking what would fit if one thing were different.

use std::collections::BTreeSet;

use crate::engine::Engine;
use crate::model::{Misfit, Obstacle, Reason, VictimRule, listed, name_closed_node};
use crate::placement::room::{Horizon, Outlook, Want, barring_taint, failed_rule};
use crate::queue::answer::Answer;
use crate::queue::verdict::Verdict;
use crate::state::amounts::{Amount, Res, narrow};
use crate::state::entry::{Seat, Seats, Stay};
use crate::state::forms::{Form, SetForm};
use crate::victims::problem::Problem;

/// An empty, healthy cluster with every node open, whatever the GPU model.
const IDEAL: Outlook = Outlook {
    reservations: false,
    health: false,
    failed_starts: false,
    models: false,
    ..Outlook::at(Horizon::Empty)
};
const NOW: Outlook = Outlook::at(Horizon::Now);

pub struct Diagnosis<'a> {
    pub engine: &'a Engine,
    pub want: Want<'a>,
    /// The same waiter, were no node cordoned or down. `None` while none is.
    tolerant: Option<Want<'a>>,
    pub answer: &'a Answer,
}

impl<'a> Diagnosis<'a> {
    pub fn new(
        engine: &'a Engine,
        want: Want<'a>,
        tolerant: Option<&'a Form>,
        answer: &'a Answer,
    ) -> Self {
        let tolerant = tolerant.map(|form| Want {
            form,
            ..engine.want(want.index, want.claim.clone(), want.now)
        });
        Self {
            engine,
            want,
            tolerant,
            answer,
        }
    }

    /// An outlook that takes every card to be healthy also takes every node to be open.
    fn want_under(&self, outlook: &Outlook) -> &Want<'a> {
        match &self.tolerant {
            Some(tolerant) if !outlook.health => tolerant,
            _ => &self.want,
        }
    }

    fn fits(&self, outlook: Outlook) -> Option<Seats> {
        self.engine.place(self.want_under(&outlook), &outlook)
    }

    fn sets(&self) -> impl Iterator<Item = &SetForm> {
        self.want.form.sets.iter().filter(|set| set.fewest > 0)
    }

    fn name(&self, res: Res) -> String {
        self.engine.catalogue[res].name.clone()
    }

    /// A GPU resource that it asks for and no node has, while some have another.
    fn missing_gpu(&self) -> Option<Res> {
        let engine = self.engine;
        let exists = |res: Res| {
            engine
                .nodes
                .existing()
                .map(|(_, node)| node.cell(res, &engine.catalogue))
                .any(|cell| cell.capacity + cell.unhealthy > 0)
        };
        let missing = self
            .sets()
            .filter_map(|set| set.gpu)
            .map(|(res, _)| res)
            .find(|res| !exists(*res))?;
        engine
            .nodes
            .existing()
            .any(|(_, node)| node.installed_gpus() > 0)
            .then_some(missing)
    }

    pub fn never_fits(&self) -> Option<Reason> {
        (self.fits(IDEAL).is_none() && self.missing_gpu().is_none()).then(|| Reason::NeverFits {
            misfit: self.misfit(),
        })
    }

    fn misfit(&self) -> Misfit {
        let engine = self.engine;
        if engine.nodes.existing().next().is_none() {
            return Misfit::NoNodes;
        }
        for set in self
            .want_under(&IDEAL)
            .form
            .sets
            .iter()
            .filter(|set| set.fewest > 0)
        {
            let allowed: Vec<_> = engine
                .nodes
                .existing()
                .filter(|(node, _)| engine.allows(&self.want, set, *node, &IDEAL))
                .collect();
            if allowed.is_empty() {
                let rule = |node| {
                    barring_taint(&set.shape, node)
                        .map(|key| format!("taint {key}"))
                        .or(failed_rule(&set.shape, node).map(String::from))
                };
                let rules: BTreeSet<_> = engine
                    .nodes
                    .existing()
                    .filter_map(|(_, node)| rule(&node.spec))
                    .collect();
                return Misfit::NoNodeAllowed {
                    rules: rules.into_iter().collect(),
                };
            }
            for (res, wanted) in &set.requests {
                let largest = allowed
                    .iter()
                    .map(|(node, _)| engine.free(&self.want, *node, *res, &IDEAL))
                    .max()
                    .unwrap_or(0);
                if largest < *wanted {
                    return Misfit::PodTooLarge {
                        resource: self.name(*res),
                        wanted: narrow(*wanted),
                        largest: narrow(largest),
                    };
                }
            }
        }
        let members = u32::try_from(self.want.form.pods()).unwrap_or(u32::MAX);
        let topology = self.want.form.topology.clone().filter(|_| {
            self.fits(Outlook {
                topology: false,
                ..IDEAL
            })
            .is_some()
        });
        Misfit::TooFewNodes { members, topology }
    }

    /// The reasons that are about room, in order of precedence. Each is worked out only when it is
    /// asked for.
    pub fn about_room(&self) -> impl Iterator<Item = Reason> {
        let questions: [fn(&Self) -> Option<Reason>; 7] = [
            Self::held_for_another,
            Self::start_failed,
            Self::reserved,
            Self::maintenance,
            Self::unhealthy,
            Self::other_gpus,
            Self::no_room,
        ];
        questions.into_iter().filter_map(|question| question(self))
    }

    fn held_for_another(&self) -> Option<Reason> {
        let engine = self.engine;
        let seats = self.fits(Outlook::at(Horizon::Unheld))?;
        let tenants = seats
            .iter()
            .flat_map(|seat| &engine.nodes[seat.node].tenants)
            .map(|tenant| tenant.work);
        let holds = |work: &usize| {
            engine.entries[*work].stay == Stay::Freeing
                || self.want.yields && engine.starving == Some(*work)
        };
        let ahead = tenants
            .filter(holds)
            .map(|work| engine.works[work].id())
            .min()?;
        self.fits(NOW)
            .is_none()
            .then(|| Reason::HigherPriorityAhead {
                ahead: ahead.clone(),
            })
    }

    /// It does not fit now, and would under this outlook.
    fn would_fit(&self, outlook: Outlook) -> Option<Seats> {
        self.fits(outlook).filter(|_| self.fits(NOW).is_none())
    }

    fn start_failed(&self) -> Option<Reason> {
        let avoided = self.want.work.standing.avoids.as_ref()?;
        // Health counts here, so that a node that is also cordoned or down is named for that
        // instead.
        let empty = |failed_starts| {
            self.fits(Outlook {
                failed_starts,
                health: true,
                models: true,
                ..IDEAL
            })
        };
        let seats = self
            .would_fit(Outlook {
                failed_starts: false,
                ..NOW
            })
            .or_else(|| empty(false).filter(|_| empty(true).is_none()))?;
        let is_booked = |seat: &Seat| {
            self.want
                .work
                .maintenance_at(&self.engine.nodes[seat.node].spec.name)
                .is_some()
        };
        if seats.iter().any(is_booked) {
            return None;
        }
        Some(Reason::StartFailed {
            why: avoided.why.clone(),
            retry: avoided.until,
        })
    }

    fn reserved(&self) -> Option<Reason> {
        (!self.engine.reservations.is_empty()).then_some(())?;
        let seats = self.would_fit(Outlook {
            reservations: false,
            ..NOW
        })?;
        let spec = self
            .engine
            .reservation_against(self.want.work, seats.iter().map(|seat| seat.node))?;
        Some(Reason::ReservedForOthers {
            reservation: spec.name.clone(),
            end: spec.end,
        })
    }

    /// Nodes under maintenance are often cordoned or down as well, and the booking is what explains
    /// that.
    fn maintenance(&self) -> Option<Reason> {
        let work = self.want.work;
        if work.kept_off.is_empty() {
            return None;
        }
        let empty = |failed_starts| {
            self.fits(Outlook {
                failed_starts,
                models: true,
                ..IDEAL
            })
        };
        let seats = self
            .would_fit(Outlook {
                failed_starts: false,
                ..NOW
            })
            .or_else(|| {
                self.would_fit(Outlook {
                    failed_starts: false,
                    health: false,
                    ..NOW
                })
            })
            .or_else(|| empty(false).filter(|_| empty(true).is_none()))?;
        let nodes: BTreeSet<_> = seats
            .iter()
            .map(|seat| &self.engine.nodes[seat.node].spec.name)
            .collect();
        let first = nodes
            .iter()
            .filter_map(|node| work.maintenance_at(node))
            .min_by_key(|one| one.spec.start)?;
        let booked: Vec<_> = nodes
            .into_iter()
            .filter(|node| first.nodes.contains(*node))
            .collect();
        let reservation = format!("{} (maintenance of {})", first.spec.name, listed(&booked));
        Some(Reason::ReservedForOthers {
            reservation,
            end: first.spec.end,
        })
    }

    /// Unhealthy cards, and nodes that are cordoned or down.
    fn unhealthy(&self) -> Option<Reason> {
        let all = &self.engine.nodes;
        if !all.any_closed && !all.existing().any(|(_, node)| node.has_unhealthy_cards()) {
            return None;
        }
        let empty = |health| {
            self.fits(Outlook {
                health,
                models: true,
                ..IDEAL
            })
        };
        let seats = self
            .would_fit(Outlook {
                health: false,
                failed_starts: false,
                ..NOW
            })
            .or_else(|| empty(false).filter(|_| empty(true).is_none()))?;
        let mut nodes = BTreeSet::new();
        for seat in &seats {
            let node = &all[seat.node];
            if barring_taint(&self.want.form.sets[seat.set].shape, &node.spec).is_some() {
                nodes.insert(name_closed_node(&node.spec.name, &node.closures));
            } else if node.has_unhealthy_cards() {
                nodes.insert(node.spec.name.clone());
            }
        }
        (!nodes.is_empty()).then(|| Reason::HealthyCapacityInsufficient {
            nodes: nodes.into_iter().collect(),
        })
    }

    fn other_gpus(&self) -> Option<Reason> {
        if let Some(res) = self.missing_gpu() {
            return Some(Reason::GpuTypeUnavailable {
                wanted: vec![self.name(res)],
                exists: false,
            });
        }
        let (engine, form) = (self.engine, self.want.form);
        let (res, _) = self.sets().find_map(|set| set.gpu)?;
        if !form.models.is_empty() {
            let exists = engine.nodes.existing().any(|(index, node)| {
                node.installed_gpus() > 0 && engine.preference(&self.want, index).is_some()
            });
            let too_few = || {
                self.fits(Outlook {
                    models: true,
                    ..IDEAL
                })
                .is_none()
            };
            if !exists
                || too_few()
                || self
                    .would_fit(Outlook {
                        models: false,
                        ..NOW
                    })
                    .is_some()
            {
                return Some(Reason::GpuTypeUnavailable {
                    wanted: form.models.clone(),
                    exists,
                });
            }
        }
        let wanted = form.share.gpus();
        let free = |own: bool| {
            engine
                .nodes
                .free_gpus
                .iter()
                .filter(|(one, _)| (**one == res) == own)
                .map(|(_, free)| free.total)
                .sum::<Amount>()
        };
        (free(true) < wanted && free(false) >= wanted).then(|| Reason::GpuTypeUnavailable {
            wanted: vec![self.name(res)],
            exists: true,
        })
    }

    /// The first resource that is short by itself, GPUs before the rest, and how much of it is
    /// wanted.
    fn scarce(&self) -> Option<(Res, Amount)> {
        let mut resources: Vec<Res> = self
            .sets()
            .flat_map(|set| &set.requests)
            .map(|(res, _)| *res)
            .collect();
        resources.sort_by_key(|res| {
            (
                !self.engine.catalogue.is_gpu(*res),
                &self.engine.catalogue[*res].name,
            )
        });
        resources.dedup();
        let short = |count: &usize| {
            self.fits(Outlook {
                only: Some(&resources[..=*count]),
                ..NOW
            })
            .is_none()
        };
        let res = resources[(0..resources.len()).find(short)?];
        Some((
            res,
            self.sets()
                .map(|set| set.requested(res) * Amount::from(set.fewest))
                .sum(),
        ))
    }

    fn no_room(&self) -> Option<Reason> {
        let engine = self.engine;
        // Room that is only reserved is not held by work that it could not stop.
        if self.fits(NOW).is_some() || self.reserved().is_some() || self.maintenance().is_some() {
            return None;
        }
        let scarce = self.scarce();
        let obstacle = self.obstacle(scarce);
        if let Some((res, wanted)) = scarce.filter(|(res, _)| engine.catalogue.is_gpu(*res)) {
            let usable = |node: &&usize| {
                self.sets()
                    .any(|set| set.gpu.is_some() && engine.allows(&self.want, set, **node, &NOW))
            };
            let nodes = engine
                .nodes
                .free_gpus
                .get(&res)
                .into_iter()
                .flat_map(|free| &free.nodes)
                .map(|(.., node)| node);
            let free: Amount = nodes
                .filter(usable)
                .map(|node| engine.free(&self.want, *node, res, &NOW).max(0))
                .sum();
            let anywhere = || {
                self.fits(Outlook {
                    only: Some(&[res]),
                    topology: false,
                    ..NOW
                })
                .is_some()
            };
            match &self.want.form.topology {
                Some(key) if anywhere() => {
                    return Some(Reason::TopologyUnavailable {
                        key: key.clone(),
                        gpus: narrow(wanted),
                        obstacle,
                    });
                }
                _ if free >= wanted => {
                    let per_pod = self.sets().map(|set| set.requested(res)).max().unwrap_or(0);
                    return Some(Reason::Fragmented {
                        resource: self.name(res),
                        per_pod: narrow(per_pod),
                        obstacle,
                    });
                }
                _ => {}
            }
        }
        Some(Reason::ClusterFull {
            resource: scarce.map(|(res, _)| self.name(res)),
            wanted: scarce.map_or(0, |(_, wanted)| narrow(wanted)),
            obstacle,
        })
    }

    /// Why preemption does not help.
    fn obstacle(&self, scarce: Option<(Res, Amount)>) -> Obstacle {
        let (engine, want) = (self.engine, &self.want);
        let class = want.work.class_name().to_owned();
        match &self.answer.verdict {
            Verdict::Protected(shielded) => {
                return Obstacle::Protected {
                    shielded: shielded.clone(),
                };
            }
            Verdict::Undecided => return Obstacle::SearchBound,
            _ if engine.settings.victims == VictimRule::Nobody => return Obstacle::PreemptionOff,
            _ if want.work.class.is_some_and(|class| !class.preempts) => {
                return Obstacle::NeverPreempts { class };
            }
            _ if !engine.is_armed(want.index, &want.claim) => return Obstacle::Reclaimed,
            _ => {}
        }
        let terms = engine.terms(
            want,
            engine.wait_of(want.index, want.claim.inside, want.now),
        );
        let problem = Problem::new(engine, want, terms, &engine.nodes.in_order);
        let at = scarce.and_then(|(res, _)| problem.resources.iter().position(|one| *one == res));
        let Some((at, (res, wanted))) = at.zip(scarce).filter(|(at, _)| problem.freeable[*at] > 0)
        else {
            return if scarce.is_none() && problem.any_candidate {
                Obstacle::NoNodeClearable
            } else {
                Obstacle::NoCandidates { class }
            };
        };
        let later = Outlook::at(Horizon::Later);
        let usable = engine.nodes.in_order.iter().filter(|node| {
            self.sets()
                .any(|set| engine.allows(want, set, **node, &later))
        });
        let free: Amount = usable
            .map(|node| engine.free(want, *node, res, &later).max(0))
            .sum();
        let freeable = problem.within_quotas(at);
        if free + freeable < wanted {
            Obstacle::TooLittle {
                resource: self.name(res),
                freeable: narrow(freeable),
            }
        } else {
            Obstacle::NoNodeClearable
        }
    }
}

//! Whether a workload's GPUs are idle, and what follows from that.

use std::collections::BTreeMap;

use crate::engine::Engine;
use crate::model::{
    Activity, Cause, IdlePolicy, IdleRule, IdleSpell, IdleView, Notice, Span, Time, Vendor,
    WorkloadId,
};
use crate::state::amounts::narrow;
use crate::state::entry::Stay;
use crate::state::timers::soonest;
use crate::state::work::Work;

/// The samples of a workload's cards on one node, since the last gap in them.
#[derive(Clone, Debug)]
struct Readings {
    known_since: Time,
    fresh_until: Time,
    /// Each sample that no later one has reached, with the time of the one after it. So a new
    /// threshold applies to the past as well.
    peaks: Vec<(u8, Option<Time>)>,
}

impl Readings {
    /// `None` while it is busy.
    fn quiet_since(&self, threshold: u8) -> Option<Time> {
        self.peaks
            .iter()
            .rfind(|(busiest, _)| *busiest >= threshold)
            .map_or(Some(self.known_since), |(_, next)| *next)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Watch {
    readings: BTreeMap<usize, Readings>,
    /// Since when a rule has covered it. Enabling one starts the timer, so that its owner is
    /// warned in time.
    covered_since: Option<Time>,
    /// Its owner has been warned of the timer that is running.
    warned: bool,
    /// Open once the timer has run out.
    pub spell: Option<IdleSpell>,
    /// When it is next looked at, if no sample comes first.
    pub due: Option<Time>,
}

impl Watch {
    pub const fn is_idle(&self) -> bool {
        self.spell.is_some()
    }
}

impl Engine {
    pub(crate) fn take_sample(&mut self, sample: &Activity, now: Time) {
        let Some((&index, node)) = self
            .by_id
            .get(&sample.workload)
            .zip(self.nodes.find(&sample.node))
        else {
            return;
        };
        let held = self.entries[index].gpus_on(node);
        if held == 0 || !self.entries[index].stay.runs() {
            return;
        }
        let watch = self.works[index].watch.get_or_insert_default();
        let earlier = watch
            .readings
            .remove(&node)
            .filter(|readings| now <= readings.fresh_until);
        if i128::from(sample.cards) >= held {
            let mut readings = earlier.unwrap_or(Readings {
                known_since: now,
                fresh_until: now,
                peaks: Vec::new(),
            });
            readings
                .peaks
                .retain(|(busiest, _)| *busiest > sample.busiest);
            readings
                .peaks
                .iter_mut()
                .for_each(|(_, next)| *next = next.or(Some(now)));
            readings.peaks.push((sample.busiest, None));
            watch.readings.insert(
                node,
                Readings {
                    fresh_until: sample.fresh_until,
                    ..readings
                },
            );
        }
        let work = &self.works[index];
        let Some(rule) = self.idle_rule_of_project(work) else {
            return;
        };
        let service = work
            .spec
            .replica_of
            .as_ref()
            .filter(|service| service.scalable && sample.busiest >= rule.threshold);
        for sibling in service
            .map(|service| self.member_indexes(&service.id))
            .unwrap_or_default()
        {
            self.unpark(sibling, now);
        }
        self.due.works.insert(index);
    }

    pub(crate) fn unpark(&mut self, index: usize, now: Time) {
        if self.works[index].standing.parked {
            self.restart_wait(index, now);
        }
    }

    fn idle_rule_of_project(&self, work: &Work) -> Option<&IdleRule> {
        self.accounts[work.account].spec.as_ref()?.idle.as_ref()
    }

    /// The rule under which a running workload is watched.
    pub(crate) fn idle_rule(&self, index: usize) -> Option<&IdleRule> {
        let work = &self.works[index];
        let (project, run) = (self.accounts[work.account].spec.as_ref()?, work.run()?);
        let rule = project
            .idle
            .as_ref()
            .filter(|_| !project.protection.protected_classes.contains(&run.class))?;
        let mut gpus = work
            .form
            .sets
            .iter()
            .flat_map(|set| &set.requests)
            .filter(|(res, _)| self.catalogue.is_gpu(*res));
        let watched = |res: usize| {
            Vendor::of(&self.catalogue[res].name)
                .is_none_or(|vendor| rule.vendors.contains(&vendor))
        };
        (self.entries[index].share.gpus() > 0 && gpus.all(|(res, _)| watched(*res))).then_some(rule)
    }

    /// The readings of every node where it holds GPUs, if all are fresh.
    fn fresh_readings(&self, index: usize, now: Time) -> Option<Vec<&Readings>> {
        let (watch, entry) = (self.works[index].watch.as_ref()?, &self.entries[index]);
        let seats = entry
            .seats
            .iter()
            .filter(|seat| entry.form.sets[seat.set].gpu.is_some());
        seats
            .map(|seat| {
                watch
                    .readings
                    .get(&seat.node)
                    .filter(|readings| now <= readings.fresh_until)
            })
            .collect()
    }

    /// When its timer starts or started, and until when that is known to hold.
    fn idle_timer(&self, index: usize, rule: &IdleRule, now: Time) -> Option<(Time, Time)> {
        let work = &self.works[index];
        let newest_pod = work
            .presence
            .pods
            .iter()
            .map(|pod| pod.since)
            .chain([work.run()?.started?])
            .max()?;
        let earliest = (newest_pod + rule.startup_grace)
            .max(work.watch.as_ref()?.covered_since.unwrap_or(now));
        self.fresh_readings(index, now)?.into_iter().try_fold(
            (earliest, Time(i64::MAX)),
            |known, readings| {
                Some((
                    known.0.max(readings.quiet_since(rule.threshold)?),
                    known.1.min(readings.fresh_until),
                ))
            },
        )
    }

    pub(crate) fn watch(&mut self, index: usize, now: Time) {
        if self.works[index].watch.is_none() || self.entries[index].stay != Stay::Staying {
            return;
        }
        let rule = self.idle_rule(index).cloned();
        if let Some(watch) = &mut self.works[index].watch {
            watch.covered_since = rule.as_ref().and(watch.covered_since.or(Some(now)));
        }
        let timer = rule
            .as_ref()
            .and_then(|rule| self.idle_timer(index, rule, now));
        let Some((rule, (since, known_until))) = rule.zip(timer) else {
            return self.stop_timer(index, now);
        };
        let deadline = since + rule.timer;
        if now < deadline && self.entries[index].idle || now < since {
            self.stop_timer(index, now);
        }
        let (work, gpus) = (&self.works[index], narrow(self.entries[index].share.gpus()));
        let (workload, project) = (work.id().clone(), work.spec.project.clone());
        let acts = !rule.report_only && !self.is_kept(index, &rule, true, now);
        let watch = self.works[index].watch.get_or_insert_default();
        watch.due = soonest(
            now,
            [Some(since), Some(deadline), Some(known_until + Span(1))],
        );
        let begins = now >= deadline && watch.spell.is_none();
        if begins {
            watch.spell = Some(IdleSpell {
                workload: workload.clone(),
                project: project.clone(),
                gpus,
                since,
                until: now,
                would_stop: None,
            });
        }
        if acts && now >= since && !std::mem::replace(&mut watch.warned, true) {
            let only_on_pressure = rule.policy == IdlePolicy::OnPressure;
            self.notify(Notice::IdleWarning {
                workload,
                threshold: rule.threshold,
                deadline,
                only_on_pressure,
            });
        }
        if begins {
            self.refresh(index, now);
        }
        if self.entries[index].idle
            && rule.policy == IdlePolicy::Always
            && self.may_stop_idle(index, true, now)
        {
            match rule.report_only {
                true => self.note_would_stop(index, deadline),
                false => self.order_out(
                    index,
                    WorkloadId::new(&project, "project", &project),
                    Cause::Idle,
                    now,
                ),
            }
        }
    }

    fn stop_timer(&mut self, index: usize, now: Time) {
        let Some(watch) = self.works[index].watch.as_mut() else {
            return;
        };
        (watch.warned, watch.due) = (false, None);
        if let Some(spell) = watch.spell.take() {
            self.notify(Notice::IdleEnded(IdleSpell {
                until: now,
                ..spell
            }));
            self.refresh(index, now);
        }
        if let Some(service) = self.works[index].spec.replica_of.clone() {
            self.wake_idle_siblings(&service.id);
        }
    }

    pub(crate) fn end_watch(&mut self, index: usize, now: Time) {
        if let Some(spell) = self.works[index].watch.take().and_then(|watch| watch.spell) {
            self.notify(Notice::IdleEnded(IdleSpell {
                until: now,
                ..spell
            }));
        }
    }

    /// Which replicas are kept depends on the others.
    pub(crate) fn wake_idle_siblings(&mut self, service: &WorkloadId) {
        let members = self
            .services
            .get(service)
            .into_iter()
            .flat_map(|replicas| &replicas.members);
        self.due
            .works
            .extend(members.filter(|work| self.entries[**work].idle));
    }

    pub(crate) fn note_would_stop(&mut self, index: usize, at: Time) {
        if let Some(spell) = self.works[index]
            .watch
            .as_mut()
            .and_then(|watch| watch.spell.as_mut())
        {
            spell.would_stop.get_or_insert(at);
        }
    }

    /// For one whose timer has run out. With `on_paper`, also where its project only reports.
    pub(crate) fn may_stop_idle(&self, index: usize, on_paper: bool, now: Time) -> bool {
        let rule = self.idle_rule_of_project(&self.works[index]);
        self.settings.victims != crate::model::VictimRule::Nobody
            && rule.is_some_and(|rule| {
                (on_paper || !rule.report_only) && !self.is_kept(index, rule, false, now)
            })
    }

    /// Whether it is among the replicas that its Deployment keeps: first those that are not idle,
    /// then the oldest. With `soon`, those whose timer is running are taken to be idle.
    fn is_kept(&self, index: usize, rule: &IdleRule, soon: bool, now: Time) -> bool {
        let work = &self.works[index];
        let Some(service) = work
            .spec
            .replica_of
            .as_ref()
            .filter(|service| service.scalable)
        else {
            return false;
        };
        let others = self
            .services
            .get(&service.id)
            .into_iter()
            .flat_map(|replicas| &replicas.members);
        let goes = |other: usize| {
            self.idle_timer(other, rule, now)
                .is_some_and(|(since, _)| soon || now >= since + rule.timer)
        };
        let kept_first = |other: &&usize| {
            let earlier = self.works[**other].id().replica_index() < work.id().replica_index();
            **other != index
                && self.entries[**other].stay == Stay::Staying
                && (earlier || !goes(**other))
        };
        others.filter(kept_first).count() < rule.keep_replicas as usize
    }

    pub(crate) fn idle_view(&self, index: usize, now: Time) -> Option<IdleView> {
        let rule = self.idle_rule(index)?;
        let latest = |readings: &&Readings| readings.peaks.last().map(|(busiest, _)| *busiest);
        Some(IdleView {
            threshold: rule.threshold,
            activity: self
                .fresh_readings(index, now)
                .and_then(|all| all.iter().filter_map(latest).max()),
            deadline: self
                .idle_timer(index, rule, now)
                .map(|(since, _)| since + rule.timer),
        })
    }

    /// The spells that go on. Those that have ended were in [`crate::Plan::notices`].
    pub fn idle_spells(&self, now: Time) -> Vec<IdleSpell> {
        let spells = self
            .idlers
            .iter()
            .filter_map(|work| self.works[*work].watch.as_ref()?.spell.clone());
        let mut spells: Vec<_> = spells
            .map(|spell| IdleSpell {
                until: now,
                ..spell
            })
            .collect();
        spells.sort_by(|one, other| one.workload.cmp(&other.workload));
        spells
    }

    /// Whether telemetry has a fresh reading of any of these workloads.
    pub(crate) fn has_readings(&self, mut works: impl Iterator<Item = usize>, now: Time) -> bool {
        works.any(|work| self.fresh_readings(work, now).is_some())
    }
}

//! Each waiter's reasons, and which of them have changed.

use std::sync::Arc;

use super::diagnosis::Diagnosis;
use crate::engine::Engine;
use crate::model::{Awaited, Dimension, Explanation, HoldKind, Reason, Time, WorkloadId, listed};
use crate::queue::answer::Answer;
use crate::queue::verdict::Verdict;
use crate::state::amounts::narrow;

/// How many nodes one call of `new_reasons` may visit in all, counting each once for each line.
const NODES_PER_CALL: usize = 200_000;

impl Engine {
    /// In order of precedence, and no more than `most`.
    fn reasons_of(&self, index: usize, most: usize, now: Time) -> Vec<Reason> {
        let work = &self.works[index];
        if work.run().is_some() {
            return Vec::new();
        } else if let Some(reason) = self.ineligible(work) {
            return vec![reason];
        } else if let Some(hold) = work.hold(HoldKind::Freeing) {
            let targets = work
                .standing
                .preemption
                .iter()
                .flat_map(|preemption| &preemption.victims);
            let victims = targets.map(|target| target.workload.clone()).collect();
            return vec![Reason::VictimsStopping {
                victims,
                deadline: hold.deadline,
            }];
        }
        let unanswered = Answer::default();
        let answer = work
            .line
            .and_then(|(line, _)| self.lines[line].answer.as_ref())
            .unwrap_or(&unanswered);
        let tolerant = self
            .nodes
            .any_closed
            .then(|| work.form.tolerating_closures());
        let diagnosis = Diagnosis::new(
            self,
            self.want(index, self.claim(work, now), now),
            tolerant.as_ref(),
            answer,
        );
        let claim = &diagnosis.want.claim;
        let exhausted = claim.bound.clone().map(|bound| Reason::QuotaExhausted {
            project: work.spec.project.clone(),
            bound,
        });
        let mut reasons = Vec::new();
        if let Verdict::Patient {
            victims, awaited, ..
        } = &answer.verdict
        {
            let deadline = self.deadline(index, awaited, claim.inside, now);
            reasons.push(Reason::WaitingForCheaperStart {
                victims: victims.clone(),
                waits_for: awaited.clone(),
                deadline,
            });
            reasons.extend(exhausted);
        } else if let Some(never) = diagnosis.never_fits() {
            return [never].into_iter().chain(exhausted).take(most).collect();
        } else {
            reasons.extend(exhausted);
            // What the obstacle says holds only where no victims would do.
            reasons.extend(
                diagnosis
                    .about_room()
                    .take(most.saturating_sub(reasons.len())),
            );
        }
        if reasons.is_empty() {
            reasons.push(self.last_resort(index, claim, now));
        }
        reasons.truncate(most);
        reasons
    }

    /// There is room, so it is kept back by work of its own project that is stuck, or no plan has
    /// seen it yet.
    fn last_resort(&self, index: usize, claim: &crate::quota::Claim, now: Time) -> Reason {
        let (work, account) = (
            &self.works[index],
            &self.accounts[self.works[index].account],
        );
        let total = account.staying() + account.going + claim.share;
        let passed = claim.share.dimensions().find_map(|one| {
            Some((
                one,
                account.limit[one as usize].filter(|limit| total[one] > *limit)?,
            ))
        });
        match passed {
            Some((dimension, limit)) => Reason::QuotaExhausted {
                project: work.spec.project.clone(),
                bound: crate::model::Bound::Limit {
                    dimension,
                    wanted: narrow(claim.share[dimension]),
                    limit: narrow(limit),
                },
            },
            None => Reason::VictimsStopping {
                victims: Vec::new(),
                deadline: now,
            },
        }
    }

    /// Its main reason, while it waits.
    pub fn reason(&self, id: &WorkloadId, now: Time) -> Option<Reason> {
        self.reasons_of(*self.by_id.get(id)?, 1, now).pop()
    }

    /// Its main reason as `new_reasons` last gave it, which costs nothing to look up.
    pub fn last_reason(&self, id: &WorkloadId) -> Option<&Reason> {
        self.work(id)?.told.as_deref()
    }

    /// Waiting workloads whose main reason has changed since this was last called. Call it after a
    /// plan, and again soon while [`Self::owes_reasons`].
    pub fn new_reasons(&mut self, now: Time) -> Vec<(WorkloadId, Reason)> {
        let epoch = self.lines.epoch;
        let mut stale: Vec<_> = self
            .lines
            .iter()
            .filter(|(_, line)| line.told_at != Some(epoch))
            .map(|(at, line)| (line.told.is_some(), line.told_at, at))
            .collect();
        let most = (NODES_PER_CALL / self.nodes.in_order.len().max(1)).max(16);
        if stale.len() > most {
            stale.select_nth_unstable(most);
            stale.truncate(most);
        }
        for (.., at) in stale {
            let reason = self.lines[at]
                .head()
                .and_then(|head| self.reasons_of(head, 1, now).pop());
            let line = &mut self.lines[at];
            if line.told != reason {
                self.due
                    .reasons
                    .extend(line.members.iter().map(|(.., work)| *work));
            }
            (line.told, line.told_at) = (reason, Some(epoch));
        }
        let mut news = Vec::new();
        let mut shared: Option<Arc<Reason>> = None;
        for index in std::mem::take(&mut self.due.reasons) {
            let work = &self.works[index];
            let reason = match work.line.map(|(line, _)| &self.lines[line]) {
                Some(line) => line
                    .told
                    .clone()
                    .map(|reason| self.own_deadline(index, reason, now)),
                None => self.reasons_of(index, 1, now).pop(),
            };
            let Some(reason) =
                reason.filter(|reason| !work.spec.guest && work.told.as_deref() != Some(reason))
            else {
                continue;
            };
            news.push((work.id().clone(), reason.clone()));
            shared = shared
                .filter(|last| **last == reason)
                .or_else(|| Some(Arc::new(reason)));
            self.works[index].told.clone_from(&shared);
        }
        news.sort_by(|one, other| one.0.cmp(&other.0));
        news
    }

    /// Whether there were too many lines for the last call of [`Self::new_reasons`] to reach them
    /// all.
    pub fn owes_reasons(&self) -> bool {
        self.lines
            .iter()
            .any(|(_, line)| line.told_at != Some(self.lines.epoch))
    }

    fn deadline(&self, index: usize, awaited: &Awaited, inside_quota: bool, now: Time) -> Time {
        match awaited {
            Awaited::Headroom { .. } => self.wary_until(index, now).unwrap_or(now),
            _ => self.wait_of(index, inside_quota, now).deadline,
        }
    }

    fn own_deadline(&self, index: usize, mut reason: Reason, now: Time) -> Reason {
        if let Reason::WaitingForCheaperStart {
            deadline,
            waits_for,
            ..
        } = &mut reason
        {
            *deadline = self.deadline(index, waits_for, self.is_inside_quota(index, now), now);
        }
        reason
    }

    /// For the id of a service, that of its first waiting replica, or else of its first.
    pub fn explain(&self, id: &WorkloadId, now: Time) -> Option<Explanation> {
        let members = self.member_indexes(id);
        let index = *members
            .iter()
            .find(|work| self.works[**work].run().is_none())
            .or(members.first())?;
        let reasons = self.reasons_of(index, usize::MAX, now);
        Some(Explanation {
            view: self.view_of(index, now),
            facts: self.facts(index, now),
            place_in_line: self.position(index, now),
            expected: reasons.first().and_then(Reason::time),
            reasons,
        })
    }

    /// The numbers of the moment.
    fn facts(&self, index: usize, now: Time) -> Vec<(String, String)> {
        let (work, entry) = (&self.works[index], &self.entries[index]);
        let account = &self.accounts[work.account];
        let share = if entry.stay.runs() {
            entry.share
        } else {
            work.form.share
        };
        let asks: Vec<_> = share
            .dimensions()
            .filter(|one| *one != Dimension::Workloads)
            .map(|one| one.show(narrow(share[one])))
            .collect();
        let pods = if entry.stay.runs() {
            entry.seats.iter().map(|seat| u64::from(seat.pods)).sum()
        } else {
            work.form.pods()
        };
        let asks = if asks.is_empty() {
            "nothing".into()
        } else {
            asks.join(", ")
        };
        let mut facts = vec![(
            "Requests".to_owned(),
            format!("{asks} in {pods} pod{}", if pods == 1 { "" } else { "s" }),
        )];
        let used = account.usage(i64::MIN) + account.going;
        for dimension in Dimension::ALL
            .into_iter()
            .filter(|_| account.spec.is_some())
        {
            let ceilings = [("quota", account.quota), ("limit", account.limit)];
            let of = ceilings.iter().filter_map(|(name, all)| {
                Some(format!(
                    "{name} {}",
                    dimension.show(narrow(all[dimension as usize]?))
                ))
            });
            if let Some(of) = Some(of.collect::<Vec<_>>().join(", ")).filter(|of| !of.is_empty()) {
                facts.push((
                    format!("Project {dimension}"),
                    format!("{} in use; {of}", dimension.show(narrow(used[dimension]))),
                ));
            }
        }
        let mut add = |label: &str, value: String| facts.push((label.into(), value));
        if let Some(stop) = &work.standing.last_stop {
            add("Last stop", format!("at {}, {}", stop.at, stop.why));
        }
        if entry.stay.runs() {
            let shields = self.shields(index, now);
            (!shields.is_empty()).then(|| add("Protected by", listed(&shields)));
            work.run()
                .and_then(|run| run.stop.as_ref())
                .into_iter()
                .for_each(|stop| add("Stopping", stop.why.to_string()));
            return facts;
        }
        if let Some((res, _)) = work.form.sets.iter().find_map(|set| set.gpu) {
            let (mut total, mut most) = (0, 0);
            for (free, _, node) in self
                .nodes
                .free_gpus
                .get(&res)
                .into_iter()
                .flat_map(|free| &free.nodes)
            {
                if self.closures_of(*node, now).is_empty() {
                    (total, most) = (total + free, most.max(*free));
                }
            }
            add(
                "Unallocated GPUs",
                format!("{total} in the cluster, at most {most} on one node"),
            );
        }
        let wait = self.wait_of(index, self.is_inside_quota(index, now), now);
        add(
            "Waited",
            format!(
                "{} of a max wait of {}",
                crate::model::Span::secs(wait.waited.0 / 1000),
                wait.patience.max_wait
            ),
        );
        if let Some(Verdict::Patient { victims, .. }) = work
            .line
            .and_then(|(line, _)| Some(&self.lines[line].answer.as_ref()?.verdict))
        {
            let cost: crate::model::Cost = victims
                .iter()
                .filter_map(|id| Some(self.entries[*self.by_id.get(id)?].cost(now)))
                .sum();
            add("Stopping them would cost", cost.to_string());
            (share.gpus() > 0).then(|| {
                add(
                    "Its waiting is worth",
                    wait.worth(narrow(share.gpus().saturating_mul(1000)))
                        .to_string(),
                )
            });
        }
        if work.standing.hold.is_some() {
            add("Holds room on", listed(&self.nodes_of(index)));
        }
        facts
    }
}

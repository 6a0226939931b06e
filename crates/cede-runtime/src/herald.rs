//! Finds the happenings of each pass. All but idleness follow from changes to stored state, so a
//! restart finds none of them again.

use std::collections::{BTreeMap, BTreeSet};

use cede_engine::{
    AccountId, AccountKind, Action, Engine, Event, Fact, Notice, Plan, Span, StopCause, Time,
    WithdrawalCause, WorkloadId,
};
use cede_history::Memo;

use crate::happenings::{Happening, Outbox, Work};
use crate::past_jobs::ended_by;

/// A Job that ended longer ago than this, while cede was down, is old news.
const OLDEST_ENDING: Span = Span::minutes(15);

/// Follows one engine from its first event.
#[derive(Default)]
pub struct Herald {
    has_listener: bool,
    found: Vec<(Time, Happening)>,
    lost_when_stopped: BTreeSet<WorkloadId>,
    /// The tenants whose meters say that they were warned, each with the time of that reading. No
    /// notice can name a tenant.
    warned_tenants: BTreeMap<String, Time>,
}

impl Herald {
    pub fn before_pass(&mut self, outbox: &Outbox) {
        self.has_listener = outbox.has_listener();
    }

    pub fn before_fact(&mut self, fact: &Fact) {
        match fact {
            Fact::LostWhenStopped { workload, is_lost } if *is_lost => {
                self.lost_when_stopped.insert(workload.clone());
            }
            Fact::LostWhenStopped { workload, .. } => _ = self.lost_when_stopped.remove(workload),
            Fact::RestoreMeter(account, meter)
                if account.kind == AccountKind::Tenant && meter.warned =>
            {
                self.warned_tenants
                    .insert(account.name.clone(), meter.as_of);
            }
            Fact::TenantGone(name) => _ = self.warned_tenants.remove(name),
            _ => {}
        }
    }

    /// Call it before the engine takes the event. `memos` are what the history keeps of that.
    pub fn before_event(&mut self, event: &Event, memos: &[Memo], engine: &Engine, now: Time) {
        let Some(id) = ended_by(event) else { return };
        self.lost_when_stopped.remove(id);
        for memo in memos {
            if let Memo::Job(ended) = memo
                && self.has_listener
                && now - ended.job.ended <= OLDEST_ENDING
                && let Some(work) = Work::of(engine, id)
            {
                let ending = ended.ending;
                self.found
                    .push((ended.job.ended, Happening::Ended { work, ending }));
            }
        }
    }

    /// Call it once the driver has the plan.
    pub fn after_plan(&mut self, plan: &Plan, engine: &Engine, now: Time, outbox: &Outbox) {
        let of_tenants = self.tenants_with_low_budgets(engine);
        if !self.has_listener {
            return;
        }
        let mut found = std::mem::take(&mut self.found);
        let of_actions = (plan.actions.iter()).filter_map(|action| self.of_action(action, engine));
        let of_notices = plan.notices.iter().filter_map(of_notice);
        let all = of_actions.chain(of_notices).chain(of_tenants);
        found.extend(all.map(|happening| (now, happening)));
        outbox.add(found);
    }

    fn of_action(&self, action: &Action, engine: &Engine) -> Option<Happening> {
        let id = action.workload();
        match action {
            Action::Stop { why, .. } if is_interruption(why) => Some(Happening::Stopped {
                work: Work::of(engine, id)?,
                why: why.clone(),
                comes_back: !self.lost_when_stopped.contains(id),
            }),
            Action::Start { slots, .. } => {
                // A retry after an exit, or after a start that failed, resumes nothing.
                let why = &engine.standing(id)?.last_stop.as_ref()?.why;
                let is_resumed = is_interruption(why) || *why == StopCause::Owner;
                let nodes = BTreeSet::from_iter(slots.iter().map(|slot| slot.node.clone()));
                Some(Happening::Resumed {
                    work: Work::of(engine, id).filter(|_| is_resumed)?,
                    nodes: Vec::from_iter(nodes),
                })
            }
            _ => None,
        }
    }

    fn tenants_with_low_budgets(&mut self, engine: &Engine) -> Vec<Happening> {
        let month = |at| engine.settings().month_of(at);
        let mut low = Vec::new();
        for (account, meter) in engine.changed_meters() {
            if account.kind != AccountKind::Tenant {
                continue;
            }
            let name = &account.name;
            let before = self.warned_tenants.remove(name);
            if !meter.warned {
                continue;
            }
            self.warned_tenants.insert(name.clone(), meter.as_of);
            if before.is_none_or(|at| month(at) != month(meter.as_of))
                && let Some(tenant) = engine.tenants().find(|tenant| tenant.name == *name)
                && let Some(budget) = tenant.monthly_budget
            {
                let is_beneath = |project: &&str| {
                    let above = engine.tenants_above(&AccountId::project(project));
                    above.contains(name)
                };
                let projects = engine.project_names().filter(is_beneath);
                low.push(Happening::BudgetLow {
                    account: account.clone(),
                    projects: projects.map(String::from).collect(),
                    used: meter.used,
                    budget,
                });
            }
        }
        low
    }
}

/// Whether a run was stopped through no wish or fault of its own.
fn is_interruption(why: &StopCause) -> bool {
    match why {
        StopCause::Preempted { .. } => true,
        StopCause::Owner => false,
        StopCause::Withdrawn { why } => {
            let cause = WithdrawalCause::from_words(why);
            cause.node().is_some() || matches!(cause, WithdrawalCause::Move { .. })
        }
    }
}

fn of_notice(notice: &Notice) -> Option<Happening> {
    match notice {
        Notice::IdleWarning { workload, .. } => Some(Happening::Idle(workload.clone())),
        Notice::BudgetLow {
            project,
            used,
            budget,
        } => Some(Happening::BudgetLow {
            account: AccountId::project(project),
            projects: vec![project.clone()],
            used: *used,
            budget: *budget,
        }),
        Notice::IdleEnded(_) | Notice::Protected { .. } | Notice::CutShort { .. } => None,
    }
}

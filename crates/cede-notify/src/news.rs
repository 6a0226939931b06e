//! The words and figures of one piece of news, for each audience.

use cede_api::text::plain;
use cede_engine::{
    AccountId, AccountKind, Audience, Cause, Cost, Notice, ReservationView, StopCause, Time,
    WithdrawalCause, listed,
};
use cede_history::JobEnding;
use cede_runtime::{Happening, Work};
use serde_json::{Value, json};

use crate::Event;

/// What one audience is told.
#[derive(Clone, Debug)]
pub struct Item {
    /// A few words with no full stop, for a subject.
    pub title: String,
    pub sentence: String,
    /// The cause or the outcome, by which a digest counts its items.
    pub kind: Option<String>,
    /// An item of the JSON format, less its message.
    pub fields: Value,
}

impl Item {
    pub fn new(title: &str, sentence: &str, fields: Value) -> Self {
        Self {
            title: plain(title),
            sentence: plain(sentence),
            kind: None,
            fields,
        }
    }

    fn of_kind(self, kind: impl ToString) -> Self {
        let kind = Some(kind.to_string());
        Self { kind, ..self }
    }
}

pub struct News {
    pub event: Event,
    /// Whose readers may hear it. With none, only administrators do.
    pub projects: Vec<String>,
    /// If it is about a workload.
    pub work: Option<Work>,
    pub for_members: Item,
    pub for_administrators: Item,
}

impl News {
    /// `None` for what the lookout announces.
    pub fn of(at: Time, happening: Happening) -> Option<Self> {
        Some(match happening {
            Happening::Stopped {
                work,
                why,
                comes_back,
            } => Self::of_work(Event::Preempted, at, work, |work, audience| {
                stopped(work, &audience.stop_cause(&why), comes_back)
            }),
            Happening::Resumed { work, nodes } => {
                Self::of_work(Event::Resumed, at, work, |work, _| {
                    let title = format!("{} resumed", work.id);
                    let sentence = format!("{title} on {}.", listed(&nodes));
                    Item::new(&title, &sentence, json!({"nodes": nodes}))
                })
            }
            Happening::Ended { work, ending } => {
                Self::of_work(Event::Ended, at, work, |work, _| ended(work, ending))
            }
            Happening::BudgetLow {
                account,
                projects,
                used,
                budget,
            } => {
                let whole = budget_low(&account, used >= budget, Some((used, budget)));
                // A tenant's figures include those of other projects.
                let for_members = match account.kind {
                    AccountKind::Project => whole.clone(),
                    _ => budget_low(&account, used >= budget, None),
                };
                Self::new(Event::Budget, at, projects, [for_members, whole])
            }
            _ => return None,
        })
    }

    pub fn idle(at: Time, work: Work, threshold: u8, deadline: Time, on_pressure: bool) -> Self {
        Self::of_work(Event::Idle, at, work, |work, _| {
            let warning = Notice::IdleWarning {
                workload: work.id.clone(),
                threshold,
                deadline,
                only_on_pressure: on_pressure,
            };
            let title = format!("{} is idle", work.id);
            let fields = json!({"deadline": deadline, "only_on_pressure": on_pressure});
            Item::new(&title, &format!("{title}. {warning}"), fields)
        })
    }

    pub fn reservation(at: Time, view: &ReservationView) -> Self {
        let (name, project, start) = (&view.name, &view.project, view.start);
        let mut fields = json!({"reservation": name, "start": start, "end": view.end});
        let (what, detail, projects) = if view.is_maintenance() {
            let nodes = Vec::from_iter(view.room.keys());
            fields["nodes"] = json!(nodes);
            ("Maintenance", format!("on {}", listed(&nodes)), Vec::new())
        } else {
            (fields["project"], fields["gpus"]) = (json!(project), json!(view.gpus));
            let gpus = match (view.gpus, view.shortfall) {
                (1, 0) => "1 GPU".into(),
                (gpus, 0) => format!("{gpus} GPUs"),
                (gpus, lacking) => format!("only {} of {gpus} GPUs", gpus.saturating_sub(lacking)),
            };
            let detail = format!("with {gpus} for project {project}");
            ("Reservation", detail, vec![project.clone()])
        };
        let title = format!("{what} {name} begins soon");
        let sentence = format!("{what} {name} begins at {start}, {detail}.");
        let item = Item::new(&title, &sentence, fields);
        Self::new(Event::Reservation, at, projects, [item.clone(), item])
    }

    fn of_work(event: Event, at: Time, work: Work, word: impl Fn(&Work, Audience) -> Item) -> Self {
        let items = [Audience::Project(&work.project), Audience::Administrators].map(|audience| {
            let mut item = word(&work, audience);
            let whose = json!({
                "workload": work.id, "project": work.project,
                "submitter": work.submitter, "owner": work.owner,
            });
            json_patch::merge(&mut item.fields, &whose);
            item
        });
        let projects = vec![work.project.clone()];
        Self {
            work: Some(work),
            ..Self::new(event, at, projects, items)
        }
    }

    fn new(event: Event, at: Time, projects: Vec<String>, items: [Item; 2]) -> Self {
        let [for_members, for_administrators] = items.map(|mut item| {
            item.fields["time"] = json!(at);
            item
        });
        Self {
            event,
            projects,
            work: None,
            for_members,
            for_administrators,
        }
    }
}

/// `why` has only the names that its audience may know.
fn stopped(work: &Work, why: &StopCause, comes_back: bool) -> Item {
    let (verb, cause, by) = match why {
        StopCause::Preempted { cause, .. } if matches!(cause, Cause::Idle | Cause::Budget) => {
            ("stopped", cause.to_string(), None)
        }
        StopCause::Preempted { cause, by, .. } => {
            ("preempted", cause.to_string(), Some(by.whole()))
        }
        StopCause::Withdrawn { why } => match WithdrawalCause::from_words(why) {
            WithdrawalCause::Move { by, .. } => ("moved", "Move".into(), Some(by.whole())),
            other => ("stopped", other.name().into(), None),
        },
        StopCause::Owner => ("suspended", "Owner".into(), None),
    };
    let (id, preemption) = (&work.id, why.preemption());
    let account = if comes_back {
        why.to_string()
    } else {
        why.in_short()
    };
    let mut sentence = format!("{id} was {account}.");
    sentence.extend((preemption.iter()).map(|one| format!(" See `cede preemptions {one}`.")));
    let fields = json!({"cause": cause, "by": by, "preemption": preemption});
    Item::new(&format!("{id} was {verb}"), &sentence, fields).of_kind(cause)
}

fn ended(work: &Work, ending: JobEnding) -> Item {
    let title = match ending {
        JobEnding::Succeeded | JobEnding::Failed | JobEnding::Finished => {
            format!("{} {ending}", work.id)
        }
        JobEnding::NeverRan => format!("{} ended without having run", work.id),
        JobEnding::Unknown => format!("{} ended, and cede was not told how", work.id),
        _ => format!("{} was {ending}", work.id),
    };
    Item::new(&title, &format!("{title}."), json!({"outcome": ending})).of_kind(ending)
}

/// `figures` are what it has used, and its budget.
fn budget_low(account: &AccountId, is_spent: bool, figures: Option<(Cost, Cost)>) -> Item {
    let mut fields = json!({account.kind.name(): account.name});
    let share = match figures {
        Some((used, budget)) => {
            fields["used_gpu_seconds"] = json!(used.gpu_seconds());
            fields["budget_gpu_seconds"] = json!(budget.gpu_seconds());
            format!("{used} of this month's {budget}")
        }
        None if is_spent => "all of this month's GPU-hours".into(),
        None => "80% or more of this month's GPU-hours".into(),
    };
    let title = format!(
        "The budget of {account} is {}spent",
        if is_spent { "" } else { "nearly " }
    );
    Item::new(&title, &format!("{title}: it has used {share}."), fields)
}

#[cfg(test)]
mod tests {
    use cede_engine::{Engine, PreemptionId, Workload};

    use super::*;

    fn told(why: StopCause, comes_back: bool) -> News {
        let (mut engine, id) = (Engine::default(), "a/job/x".into());
        let workload = Workload {
            id: "a/job/x".into(),
            project: "a".into(),
            ..Workload::default()
        };
        engine.apply(Time(0), cede_engine::Event::Workload(workload));
        let work = Work::of(&engine, &id).unwrap();
        let stop = Happening::Stopped {
            work,
            why,
            comes_back,
        };
        News::of(Time(0), stop).unwrap()
    }

    #[test]
    fn each_cause_has_its_own_words_and_members_learn_no_foreign_name() {
        let preemption = || PreemptionId("p1".into());
        let preempted = |cause| StopCause::Preempted {
            preemption: preemption(),
            by: "rival/job/y".into(),
            cause,
        };
        let withdrawn = |cause: WithdrawalCause| StopCause::Withdrawn {
            why: cause.to_string(),
        };
        let moved = withdrawn(WithdrawalCause::Move {
            to: "n2".into(),
            by: "rival/job/y".into(),
            preemption: preemption(),
        });
        let drained = withdrawn(WithdrawalCause::Drain { node: "n1".into() });
        for (why, verb, cause, names_one) in [
            (preempted(Cause::Quota), "preempted", "Quota", true),
            (
                preempted(Cause::Reservation),
                "preempted",
                "Reservation",
                true,
            ),
            (preempted(Cause::Idle), "stopped", "Idle", false),
            (preempted(Cause::Budget), "stopped", "Budget", false),
            (moved, "moved", "Move", true),
            (drained, "stopped", "Drain", false),
        ] {
            let news = told(why, true);
            assert_eq!(news.for_members.title, format!("a/job/x was {verb}"));
            assert_eq!(news.for_members.fields["cause"], cause);
            let names_it = |item: &Item| format!("{item:?}").contains("rival");
            assert!(!names_it(&news.for_members), "{:?}", news.for_members);
            assert_eq!(names_it(&news.for_administrators), names_one, "{cause}");
        }
        let promises = |comes_back| {
            let news = told(preempted(Cause::Priority), comes_back);
            news.for_members.sentence.contains("resumes by itself")
        };
        assert_eq!([true, false].map(promises), [true, false]);
    }
}

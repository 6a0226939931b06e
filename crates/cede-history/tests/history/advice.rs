//! The report's advice, against figures that are worked out in the comments.

use cede_engine::{Cost, Fate, PreemptionId, Span, Step, Time, WorkloadId};
use cede_history::Change::{RestoreFaster, SaveMoreOften, SaveOnRequest};
use cede_history::{Advice, Change, Habits, History, Memo, Scope};

use crate::databases::Database;
use crate::memos::{ALWAYS, decided, remark, step, stopped};

on_both_databases!(
    each_change_is_priced_from_the_projects_own_stops,
    work_that_keeps_its_work_and_restores_fast_gets_no_advice,
    saving_more_often_must_pay_for_its_saves_and_be_more_often,
    a_missed_deadline_and_an_unreported_restore_are_named,
    a_stop_with_no_habits_on_record_counts_only_if_it_could_not_have_been_asked,
    only_the_periods_stops_and_the_readers_projects_count,
);

const HOUR: i64 = 3600;

/// One stop of a project's only job. Lengths of time are in seconds, and the same on each GPU.
#[derive(Clone)]
struct Stop {
    at: i64,
    gpus: u64,
    lost: i64,
    habits: Option<Habits>,
    /// How long before the stop it was asked to save, and whether it did.
    request: Option<(i64, bool)>,
    fate: Option<Fate>,
    restore: i64,
    reports_restore: bool,
}

/// On one GPU, of work that never saves and restores in a minute.
fn stop(lost: i64) -> Stop {
    Stop {
        at: HOUR,
        gpus: 1,
        lost,
        habits: Some(Habits::new(None, None)),
        request: None,
        fate: None,
        restore: 60,
        reports_restore: true,
    }
}

fn saves_on_request(takes: i64) -> Stop {
    Stop {
        habits: Some(Habits::new(Some(Span::secs(takes)), None)),
        request: Some((takes, true)),
        ..stop(takes)
    }
}

impl Stop {
    fn memos(self, id: &str, name: &str) -> Vec<Memo> {
        let (at, victim) = (self.at, || WorkloadId::from(name));
        let cost = |seconds| Cost::of(self.gpus * 1000, Span::secs(seconds));
        let mut decision = decided(id, 0, "other/job/urgent", &[name]);
        if let Memo::Step(entry) = &mut decision
            && let Step::Decided(decision) = &mut entry.step
        {
            decision.victims[0].gpus = self.gpus;
        }
        let mut memos = vec![decision];
        if let Some((before, saved)) = self.request {
            let (deadline, victim) = (Time::from_secs(at), victim());
            let request = Step::CheckpointRequested {
                victim: victim.clone(),
                deadline,
            };
            let answer = if saved {
                Step::Saved { victim }
            } else {
                Step::SaveTimedOut { victim }
            };
            memos.extend([step(id, at - before, request), step(id, at, answer)]);
        }
        memos.extend(stopped(id, at, name, cost(self.lost).gpu_seconds()));
        let restore_cost = cost(self.restore);
        memos.push(step(
            id,
            at + 1,
            Step::VictimResumed {
                victim: victim(),
                restore_cost,
            },
        ));
        if self.reports_restore {
            let restored = Step::VictimRestored {
                victim: victim(),
                step: 1,
                expected: Some(1),
                restore_cost,
                lost: Cost::ZERO,
            };
            memos.push(step(id, at + 2, restored));
        }
        memos.extend(self.fate.map(|fate| remark(id, at, name, fate)));
        memos.extend(self.habits.map(|habits| Memo::Habits {
            preemption: PreemptionId(id.into()),
            victim: victim(),
            habits,
        }));
        memos
    }
}

/// The project uses `gpus` all day.
async fn store(history: &History, project: &str, gpus: u64, stops: &[Stop]) {
    let mut memos = vec![Memo::Usage {
        project: project.into(),
        since: Time(0),
        gpus,
    }];
    for (number, stop) in stops.iter().cloned().enumerate() {
        memos.extend(stop.memos(
            &format!("{project}{number}"),
            &format!("{project}/job/train"),
        ));
    }
    history.store(&memos).await.unwrap();
}

/// At the end of the day. The period goes on into the next, in which nothing has been used yet.
async fn advice(history: &History, scope: &Scope) -> Vec<Advice> {
    let report = history.full_report(ALWAYS.0, ALWAYS.1 + Span::hours(24), ALWAYS.1, scope);
    report.await.unwrap().advice
}

/// Each change, with its stops and its gain in GPU-seconds.
fn gains(advice: &[Advice]) -> Vec<(Change, u64, u64)> {
    advice
        .iter()
        .map(|one| (one.change, one.stops, one.gain_gpu_seconds))
        .collect()
}

async fn each_change_is_priced_from_the_projects_own_stops(database: &Database) {
    let history = database.open().await;
    let stops = [
        Stop {
            gpus: 8,
            restore: 600,
            ..stop(6 * HOUR)
        },
        Stop {
            gpus: 2,
            restore: 90,
            ..stop(3 * HOUR)
        },
        stop(20),
        saves_on_request(20),
        saves_on_request(60),
        saves_on_request(500),
    ];
    store(&history, "speech", 10, &stops).await;
    let advice = advice(&history, &Scope::All).await;
    // The first two stops lost 8 × 6 + 2 × 3 = 54 GPU-hours, or 194,400 GPU-seconds, on 10 GPUs. The
    // third lost less than a save takes, which is 60 s. The project ran for 864,000 GPU-seconds.
    //
    // Every 30m: 194,400 − 10 × 900 − 864,000 / 30 = 156,600
    // Every 1h:  194,400 − 10 × 1800 − 864,000 / 60 = 162,000
    // Every 2h:  194,400 − 10 × 3600 − 864,000 / 120 = 151,200
    let expected = [
        (SaveOnRequest, 2, 194_400 - 10 * 60),
        (SaveMoreOften, 2, 162_000),
        (RestoreFaster, 2, 8 * (600 - 300) + 2 * (90 - 60)),
    ];
    assert_eq!(gains(&advice), expected);
    let lost = Vec::from_iter(advice.iter().map(|one| one.lost_gpu_seconds));
    assert_eq!(lost, [194_400, 194_400, 8 * 600 + 2 * 90]);
    assert_eq!(
        Vec::from_iter(advice.iter().map(|one| one.assumption.as_str())),
        [
            "a save takes 1m (the median of 3 on request)",
            "it saves every 1h, so these stops lose 30m each; a save takes 1m (the median of 3 on request), \
             so saving takes 4.0 GPU-hours of the 240.0 GPU-hours that it ran",
            "a restore takes half as long, but at least 1m",
        ]
    );
}

async fn work_that_keeps_its_work_and_restores_fast_gets_no_advice(database: &Database) {
    let history = database.open().await;
    let stops = [
        saves_on_request(10),
        saves_on_request(10),
        saves_on_request(590),
        // It was not asked, as saving would have taken longer.
        Stop {
            request: None,
            lost: 500,
            ..saves_on_request(590)
        },
        Stop {
            fate: Some(Fate::SavedOnSigterm),
            ..stop(500)
        },
        Stop {
            fate: Some(Fate::Frozen),
            restore: 500,
            ..stop(500)
        },
        // It would gain 59 GPU-seconds.
        stop(590 + 59),
    ];
    store(&history, "speech", 1, &stops[..6]).await;
    store(&history, "text", 1, &stops[2..]).await;
    // Work with no GPUs is weighed by its share of a node, which is not on record.
    let mut no_gpus = Stop { gpus: 0, ..stop(0) }.memos("cpu", "audio/job/prepare");
    no_gpus.splice(1..1, stopped("cpu", HOUR, "audio/job/prepare", 9000));
    history.store(&no_gpus).await.unwrap();
    assert_eq!(advice(&history, &Scope::All).await, []);
}

async fn saving_more_often_must_pay_for_its_saves_and_be_more_often(database: &Database) {
    let history = database.open().await;
    let only_on_request = [(SaveOnRequest, 1, 4 * 3600 - 120)];
    // Even a save every 2h, the longest interval that helps, takes 40 GPU-hours of this one's 2,400.
    store(&history, "large", 100, &[stop(4 * HOUR)]).await;
    assert_eq!(
        gains(&advice(&history, &Scope::only("large")).await),
        only_on_request
    );

    let every = |minutes| Stop {
        habits: Some(Habits::new(None, Some(Span::minutes(minutes)))),
        ..stop(4 * HOUR)
    };
    store(&history, "often", 1, &[every(5)]).await;
    assert_eq!(
        gains(&advice(&history, &Scope::only("often")).await),
        only_on_request
    );

    // Every 1h would gain most, but it does that already. Every 30m: 14,400 − 900 − 86,400 / 15.
    store(&history, "hourly", 1, &[every(60)]).await;
    let hourly = advice(&history, &Scope::only("hourly")).await;
    assert_eq!(gains(&hourly)[1], (SaveMoreOften, 1, 7740));
}

async fn a_missed_deadline_and_an_unreported_restore_are_named(database: &Database) {
    let history = database.open().await;
    let late = Stop {
        request: Some((130, false)),
        lost: 400,
        restore: 1200,
        reports_restore: false,
        ..saves_on_request(60)
    };
    store(&history, "speech", 1, &[late]).await;
    let advice = advice(&history, &Scope::All).await;
    assert_eq!(
        gains(&advice),
        [(RestoreFaster, 1, 600), (SaveOnRequest, 1, 400 - 120)]
    );
    assert_eq!(
        Vec::from_iter(advice.iter().map(|one| one.assumption.as_str())),
        [
            "a restore takes half as long, but at least 1m; 1 of these went unreported, and count as predicted",
            "a save takes 2m (a guess, as none was measured), and meets the deadline that 1 of these missed",
        ]
    );
}

async fn a_stop_with_no_habits_on_record_counts_only_if_it_could_not_have_been_asked(
    database: &Database,
) {
    let history = database.open().await;
    let stops = [600, 601].map(|lost| Stop {
        habits: None,
        gpus: 2,
        ..stop(lost)
    });
    store(&history, "speech", 4, &stops).await;
    assert_eq!(
        gains(&advice(&history, &Scope::All).await),
        [(SaveOnRequest, 1, 2 * (601 - 120))]
    );
}

async fn only_the_periods_stops_and_the_readers_projects_count(database: &Database) {
    let history = database.open().await;
    let stops = [-1, 0, 48 * HOUR].map(|at| Stop { at, ..stop(300) });
    store(&history, "speech", 1, &stops).await;
    store(&history, "text", 1, &[]).await;
    // One preemption, with victims of two projects, one of which is stopped after the period.
    let victims = [
        ("speech/job/a", 10),
        ("speech/job/b", 48 * HOUR),
        ("text/job/c", 10),
    ];
    let mut memos = vec![decided(
        "p",
        0,
        "other/job/urgent",
        &victims.map(|(name, _)| name),
    )];
    memos.extend(
        victims
            .iter()
            .flat_map(|(name, at)| stopped("p", *at, name, 700)),
    );
    history.store(&memos).await.unwrap();

    let own = advice(&history, &Scope::only("speech")).await;
    assert_eq!(gains(&own), [(SaveOnRequest, 2, 300 + 700 - 2 * 120)]);
    let all = advice(&history, &Scope::All).await;
    assert_eq!(
        Vec::from_iter(all.iter().map(|one| one.project.as_str())),
        ["speech", "text"]
    );
    assert_eq!(advice(&history, &Scope::Projects([].into())).await, []);
}

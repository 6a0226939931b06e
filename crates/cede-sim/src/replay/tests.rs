//! Who gets GPUs when, which a summary does not show.

use std::fmt::Write;

use cede_engine::{Cost, Fact, Sharing, Span, Time};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::{Options, Replay};
use crate::{PolicyV2, Pool, Projects, Trace};

fn trace(quotas: &str, jobs: &str, facts: Vec<Fact>) -> Trace {
    let folder = tempfile::tempdir().unwrap();
    let file = |name: &str, text: String| {
        std::fs::write(folder.path().join(name), text).unwrap();
        folder.path().join(name)
    };
    let projects = Projects::read(&file("projects", format!("name,gpus\n{quotas}"))).unwrap();
    let jobs = file(
        "jobs",
        format!("name,project,submit_time,duration,gpus,user\n{jobs}"),
    );
    let mut trace = Trace::read(&jobs, projects).unwrap();
    trace.facts = facts;
    trace
}

fn sharing(project: &str, edit: impl FnOnce(&mut Sharing)) -> Fact {
    let (project, mut terms) = (project.into(), Sharing::default());
    edit(&mut terms);
    Fact::Sharing { project, terms }
}

fn replay(trace: &Trace, nodes: u32) -> Replay {
    let pool = Pool::new(trace, nodes, 8);
    let outcome = PolicyV2::Cede.replay(trace, &pool, &Options::default(), &mut || {});
    outcome.unwrap().replay
}

/// The spare GPU time of `b` over that of `a`, for as long as both have work waiting. Each has a
/// quota of 8 of the 64 GPUs, and `a` submits all of its jobs first.
fn ratio_of_spare_gpus(seed: u64, half_life: Option<Span>) -> f64 {
    let (mut random, mut jobs) = (ChaCha8Rng::seed_from_u64(seed), String::new());
    for (project, count) in [("a", 500), ("b", 1000)] {
        for job in 0..count {
            let (seconds, gpus) = (
                random.random_range(600..30_000),
                1 << random.random_range(0..3),
            );
            writeln!(jobs, "{project}{job},{project},0,{seconds},{gpus},").unwrap();
        }
    }
    let facts = vec![
        Fact::FairShare(half_life),
        sharing("b", |terms| terms.weight = 3000),
    ];
    let trace = trace("a,8\nb,8", &jobs, facts);
    let replay = replay(&trace, 8);
    let stays_of = |project| {
        let stays = replay
            .stays
            .iter()
            .map(|stay| (stay, &trace.jobs[stay.job]));
        stays.filter(move |(_, job)| job.project == project)
    };
    let last_start = |project| stays_of(project).map(|(stay, _)| stay.from).max().unwrap();
    let end = last_start(0).min(last_start(1));
    let spare = |project| {
        let held =
            stays_of(project).map(|(stay, job)| trace.cost(job, stay.until.min(end) - stay.from));
        held.sum::<Cost>().0 as f64 - Cost::of(8000, end - Time(0)).0 as f64
    };
    spare(1) / spare(0)
}

#[test]
fn two_hungry_projects_get_the_spare_gpus_by_their_weights() {
    for seed in 0..3 {
        let ratio = ratio_of_spare_gpus(seed, Some(Fact::DEFAULT_HALF_LIFE));
        println!("seed {seed}: {ratio:.3}");
        assert!((ratio / 3.0 - 1.0).abs() < 0.05, "seed {seed}: {ratio}");
    }
    let first_come = ratio_of_spare_gpus(0, None);
    println!("without fair share: {first_come:.3}");
    assert!(first_come < 1.0, "{first_come}");
}

/// How many of one user's 200 jobs start after a colleague has submitted one, and before that does.
fn jobs_ahead_of_a_colleague(takes_turns: bool) -> usize {
    let mut jobs =
        String::from_iter((0..200).map(|job| format!("j{job},a,0,{},1,one\n", 7200 + job)));
    jobs += "colleague,a,3600,600,1,other";
    let trace = trace(
        "a,16",
        &jobs,
        vec![sharing("a", |terms| terms.takes_turns = takes_turns)],
    );
    let starts = Vec::from_iter(
        replay(&trace, 2)
            .fates
            .iter()
            .map(|fate| fate.first_start.unwrap()),
    );
    let is_ahead = |start: &&Time| (Time::from_secs(3600)..starts[200]).contains(start);
    starts.iter().filter(is_ahead).count()
}

#[test]
fn with_turns_a_colleagues_job_is_the_next_to_start() {
    assert_eq!([false, true].map(jobs_ahead_of_a_colleague), [184, 0]);
}

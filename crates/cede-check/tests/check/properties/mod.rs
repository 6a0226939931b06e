//! What holds of every story. `CEDE_SEEDS=5000` tries more of them, `CEDE_SEEDS=17,40` just those,
//! and `CEDE_SEEDS=9..5000/10` every tenth, which are the middling ones.

mod generate;
mod incidents;
mod large;
mod middling;
mod optimum;
mod scarce;
mod sharing;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use cede_engine::{Cost, Reason, Span, WorkloadId};

use crate::rig::{Job, Mode};
use crate::script::{FAULT, Script};
use generate::Author;

const QUICK_SEEDS: u64 = 100;
const FAILURES_SHOWN: usize = 12;

fn seeds() -> Vec<u64> {
    seeds_from("CEDE_SEEDS", QUICK_SEEDS)
}

fn seeds_from(variable: &str, by_default: u64) -> Vec<u64> {
    let Ok(text) = std::env::var(variable) else {
        return (0..by_default).collect();
    };
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("seeds read like 5000, 100..200, 9..5000/10 or 17,40")
    };
    if text.contains(',') {
        return text.split_terminator(',').map(number).collect();
    }
    let (range, step) = text.split_once('/').unwrap_or((&text, "1"));
    let (first, end) = range.split_once("..").unwrap_or(("0", range));
    let all = number(first)..number(end);
    all.step_by(number(step) as usize).collect()
}

/// The kind of fault, which must stay the same while a story is cut down, and the evidence.
type Failure = (String, String);

/// Runs commands, and adds them and what they print to the transcript.
fn play(
    script: &mut Script,
    lines: &[impl AsRef<str>],
    transcript: &mut String,
) -> Result<(), Failure> {
    for line in lines {
        let printed = script.run(line.as_ref());
        *transcript += &format!("{}\n", line.as_ref());
        for line in printed {
            *transcript += &format!("> {line}\n");
            if let Some(fault) = line.strip_prefix(FAULT) {
                let kind = fault
                    .split(' ')
                    .find(|word| !word.starts_with('['))
                    .unwrap_or_default();
                return Err((kind.to_owned(), transcript.clone()));
            }
        }
    }
    Ok(())
}

fn played(mode: Mode, lines: &[String]) -> Result<(Script, String), Failure> {
    let (mut script, mut transcript) = (Script::new(mode), String::new());
    play(&mut script, lines, &mut transcript)?;
    Ok((script, transcript))
}

/// Maps the items on every core, and keeps their order.
fn on_all_cores<T: Sync, R: Send>(items: &[T], map: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else {
                return done;
            };
            done.push((index, map(item)));
        }
    };
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let mut done: Vec<_> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .flat_map(|one| one.join().unwrap())
            .collect()
    });
    done.sort_by_key(|(index, _)| *index);
    done.into_iter().map(|(_, result)| result).collect()
}

fn for_every_seed(
    write: impl Fn(&mut Author) + Sync,
    test: impl Fn(&[String]) -> Result<(), Failure> + Sync,
) {
    let story = |seed| {
        let mut author = Author::new(seed);
        write(&mut author);
        author.lines
    };
    for_stories(&seeds(), story, test);
}

/// Tests the story of every seed, and reports the shortest form of those that fail.
fn for_stories(
    seeds: &[u64],
    story: impl Fn(u64) -> Vec<String> + Sync,
    test: impl Fn(&[String]) -> Result<(), Failure> + Sync,
) {
    let results = on_all_cores(seeds, |seed| Some((*seed, test(&story(*seed)).err()?)));
    let failures: Vec<(u64, Failure)> = results.into_iter().flatten().collect();
    let kinds: Vec<_> = failures
        .iter()
        .map(|(seed, (kind, _))| format!("{seed} {kind}"))
        .collect();
    let shown = &failures[..failures.len().min(FAILURES_SHOWN)];
    let shown = on_all_cores(shown, |(seed, failure)| {
        let shortest = shrink(story(*seed), failure.clone(), &test);
        format!("=== seed {seed}\n{shortest}")
    });
    assert!(
        kinds.is_empty(),
        "{} seeds fail: {}\n\n{}",
        kinds.len(),
        kinds[..kinds.len().min(30)].join(", "),
        shown.join("\n")
    );
}

/// Drops runs of commands, then single ones, and then words, for as long as the same kind of fault
/// remains.
fn shrink(
    mut lines: Vec<String>,
    mut failure: Failure,
    test: impl Fn(&[String]) -> Result<(), Failure>,
) -> String {
    let mut keep_if_it_fails = |lines: &mut Vec<String>, shorter: Vec<String>| {
        if let Err(again) = test(&shorter)
            && again.0 == failure.0
        {
            (*lines, failure) = (shorter, again);
        }
    };
    for _ in 0..2 {
        for run in [256, 64, 16, 4, 1] {
            for index in (0..lines.len() / run).rev() {
                let mut shorter = lines.clone();
                shorter.drain(index * run..(index + 1) * run);
                keep_if_it_fails(&mut lines, shorter);
            }
        }
        for index in 0..lines.len() {
            if !matches!(
                lines[index].split(' ').next(),
                Some("job" | "service" | "project" | "tenant" | "node")
            ) {
                continue;
            }
            for word in (2..lines[index].split(' ').count()).rev() {
                let mut words: Vec<_> = lines[index].split(' ').collect();
                let dropped = words.remove(word);
                if dropped.starts_with("runs=")
                    || dropped.starts_with("replicas=") && words[0] == "service"
                {
                    continue;
                }
                let mut shorter = lines.clone();
                shorter[index] = words.join(" ");
                keep_if_it_fails(&mut lines, shorter);
            }
        }
    }
    failure.1
}

/// The rig also plans again after each plan that decides anything, and asks for every waiter's
/// reason.
#[test]
fn the_checker_passes_and_planning_again_changes_nothing() {
    for_every_seed(Author::story, |lines| played(Mode::Plain, lines).map(drop));
}

/// A move needs several things to meet, so the other properties could pass without seeing one.
#[test]
fn stories_reach_moves() {
    let has_a_move = |seed: &u64| {
        let mut author = Author::new(*seed);
        author.story();
        played(Mode::Plain, &author.lines).is_ok_and(|(_, told)| told.contains(" is moved from "))
    };
    let found = on_all_cores(&Vec::from_iter(0..QUICK_SEEDS), has_a_move);
    let count = found.into_iter().filter(|has| *has).count();
    println!("{count} stories have a move");
    assert!(count >= 5, "only {count} stories have a move");
}

#[test]
fn the_checker_passes_under_the_baseline_policies() {
    let write = |author: &mut Author| {
        let rule = author.pick(&["newest-first", "nobody"]);
        author.say(format!("settings victims={rule}"));
        (
            author.features.idle,
            author.features.reservations,
            author.features.budgets,
        ) = (false, false, false);
        author.story();
    };
    for_every_seed(write, |lines| played(Mode::Plain, lines).map(drop));
}

#[test]
fn the_check_without_rulings_passes() {
    for_every_seed(Author::story, |lines| {
        played(Mode::WithoutRulings, lines).map(drop)
    });
}

#[test]
fn the_memo_changes_no_ruling() {
    let mode = Mode::Twinned { extra_plans: false };
    for_every_seed(Author::story, |lines| played(mode, lines).map(drop));
}

#[test]
fn no_wake_up_comes_late() {
    let mode = Mode::Twinned { extra_plans: true };
    for_every_seed(Author::story, |lines| played(mode, lines).map(drop));
}

/// The checker, the comparison without the memo and the restarts, in two plays of the story.
fn has_all_properties(lines: &[String]) -> Result<(), Failure> {
    let mode = Mode::Twinned { extra_plans: true };
    // Readings and rejections are not stored, so a restart starts every idle timer again and clears
    // every node of blame.
    let is_unstored = |line: &String| line.contains("busy=") || line.starts_with("rejects ");
    if lines.iter().any(is_unstored) {
        return played(mode, lines).map(drop);
    }
    agree(lines, mode, Mode::Restarting)
}

/// This is the test to run on many thousands of seeds.
#[test]
fn all_properties_of_one_story() {
    for_every_seed(Author::story, has_all_properties);
}

/// The time of parts is rounded to a millisecond of a whole card, and no deadline may depend on
/// when that was done.
#[test]
fn deadlines_of_parts_do_not_depend_on_when_they_are_worked_out() {
    let of_patience = "node n1 slices=1g:4:1/7; project a; project b; project c gpus=0.5; \
        job a/x slices=1g:1; wait 430s; job b/x slices=1g:2; wait 6810s; job c/x slices=1g:2; wait 1h";
    let of_budget = "node n4 gpus=8 replicas=2; node n5 gpus=4 replicas=3; node n6 gpus=2 replicas=3; \
        node n13 gpus=8; node n14 gpus=4 part=half:1/2; project a; project b hours=16 suspend-when-spent; \
        job b/w gpus=4 runs=1h; job b/x gpus=2 on=n4 runs=1h; service b/y replicas=3 gpus=2 on=n4,n5,n6; \
        job b/z gpus=1 on=n13,n14 runs=3h; wait 7m; service a/x replicas=3 gpus=4; \
        wait 35m; wait 35m; wait 35m; wait 1m; wait 1h";
    for story in [of_patience, of_budget] {
        let lines = Vec::from_iter(story.split("; ").map(String::from));
        assert_eq!(has_all_properties(&lines), Ok(()));
    }
}

fn agree(lines: &[String], one: Mode, other: Mode) -> Result<(), Failure> {
    let ((first, told), (second, retold)) = (played(one, lines)?, played(other, lines)?);
    let views = |script: &Script| script.rig.engine.views_v2(script.rig.now);
    if told == retold && first.timeline == second.timeline && views(&first) == views(&second) {
        return Ok(());
    }
    let entry = first
        .timeline
        .iter()
        .zip(&second.timeline)
        .find(|(one, other)| one != other);
    let view = views(&first)
        .into_iter()
        .zip(views(&second))
        .find(|(one, other)| one != other);
    let evidence = if told == retold {
        format!("{entry:?}\n{view:?}")
    } else {
        retold
    };
    Err((
        "differs".into(),
        format!("{told}# and in mode {other:?}:\n{evidence}\n"),
    ))
}

#[test]
fn equal_input_gives_equal_output() {
    for_every_seed(Author::story, |lines| {
        agree(lines, Mode::Plain, Mode::Plain)
    });
}

#[test]
fn a_restart_after_every_plan_changes_nothing() {
    let write = |author: &mut Author| {
        (author.features.idle, author.features.rejections) = (false, false);
        author.story();
    };
    for_every_seed(write, |lines| agree(lines, Mode::Plain, Mode::Restarting));
}

#[test]
fn an_unchanging_set_of_workloads_settles() {
    let story = |seed| {
        let mut author = Author::new(seed);
        let features = &mut author.features;
        (features.endings, features.faults, features.idle) = (false, false, false);
        author.story();
        author.slow_fair_share_down();
        author.lines
    };
    // A month takes seconds to play, so there are fewer stories by default.
    let seeds = seeds_from("CEDE_SEEDS", QUICK_SEEDS / 4);
    for_stories(&seeds, story, |lines| {
        let (mut script, mut transcript) = played(Mode::Plain, lines)?;
        // Each link of a chain of preemptions may take the longest max wait, a day, and a victim
        // may then wait a week for headroom.
        play(&mut script, &["wait 30d", "wait 2d"], &mut transcript)?;
        if transcript.ends_with("wait 2d\n") {
            Ok(())
        } else {
            Err(("loops".into(), transcript))
        }
    });
}

#[test]
fn once_faults_stop_every_feasible_workload_finishes() {
    every_feasible_workload_finishes(Mode::Plain);
}

#[test]
fn with_tiny_step_budgets_the_checker_passes_and_feasible_workloads_finish() {
    for steps in [1, 30, 300] {
        let mode = Mode::Hurried { steps };
        for_every_seed(Author::story, |lines| played(mode, lines).map(drop));
        every_feasible_workload_finishes(mode);
    }
}

fn every_feasible_workload_finishes(mode: Mode) {
    let write = |author: &mut Author| {
        let features = &mut author.features;
        (features.endings, features.faults) = (true, true);
        (features.idle, features.budgets, features.pod_rules) = (false, false, false);
        author.story();
        author.heal();
        author.slow_fair_share_down();
    };
    for_every_seed(write, |lines| {
        let (mut script, mut transcript) = played(mode, lines)?;
        play(&mut script, &["wait 7d"], &mut transcript)?;
        let Some(left) = script
            .rig
            .jobs
            .keys()
            .find(|id| is_feasible(&script, lines, id))
        else {
            return Ok(());
        };
        let reason = script.rig.engine.reason(left, script.rig.now);
        // A story cut down until a fault is never healed shows nothing.
        let kind = reason.as_ref().map_or("running", Reason::name);
        Err((
            kind.into(),
            format!("{transcript}# {left} has not finished: {reason:?}\n"),
        ))
    });
}

/// Whether a new engine starts the workload when it is alone in the story's last cluster.
fn is_feasible(script: &Script, lines: &[String], id: &WorkloadId) -> bool {
    let is_cluster = |line: &&String| {
        [
            "node ",
            "remove node ",
            "project ",
            "tenant ",
            "remove tenant ",
            "class ",
        ]
        .iter()
        .any(|verb| line.starts_with(verb))
    };
    let mut alone = Script::new(Mode::Plain);
    lines
        .iter()
        .filter(is_cluster)
        .for_each(|line| drop(alone.run(line)));
    let job = &script.rig.jobs[id];
    alone
        .rig
        .submit(Job::new(job.spec.clone(), job.conduct.clone(), Vec::new()));
    alone.rig.wait(Span::hours(4));
    alone.rig.jobs.is_empty()
}

#[test]
fn the_month_is_metered_exactly_across_restarts() {
    let write = |author: &mut Author| {
        let features = &mut author.features;
        (features.faults, features.idle, features.rejections) = (false, false, false);
        // The rig counts devices. The checker holds each meter against the parts of cards that run.
        author.sharing.parts = false;
        author.story();
    };
    for_every_seed(write, |lines| {
        let (script, transcript) = played(Mode::Restarting, lines)?;
        for view in script.rig.engine.projects(script.rig.now) {
            let held = script
                .rig
                .gpu_time
                .get(&view.name)
                .copied()
                .unwrap_or(Cost::ZERO);
            if view.month_used != held {
                return Err((
                    "meter".into(),
                    format!(
                        "{transcript}# {} held {held:?}, not {:?}\n",
                        view.name, view.month_used
                    ),
                ));
            }
        }
        Ok(())
    });
}

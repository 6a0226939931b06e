//! What holds of every story. `CEDE_SEEDS=5000` tries more of them, and `CEDE_SEEDS=17,40` just
//! those.

mod generate;
mod optimum;
mod shortlist;

use cede_engine::{Cost, Reason, Span, WorkloadId};

use crate::rig::Job;
use crate::script::{FAULT, Mode, Script};
use generate::Author;

const QUICK_SEEDS: u64 = 100;
const FAILURES_SHOWN: usize = 12;

fn seeds() -> Vec<u64> {
    let Ok(text) = std::env::var("CEDE_SEEDS") else {
        return (0..QUICK_SEEDS).collect();
    };
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("CEDE_SEEDS reads like 5000, 100..200 or 17,40")
    };
    if text.contains(',') {
        return text.split_terminator(',').map(number).collect();
    }
    let (first, end) = text.split_once("..").unwrap_or(("0", &text));
    (number(first)..number(end)).collect()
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

/// Tests the story of every seed, and reports the shortest form of those that fail.
fn for_every_seed(write: impl Fn(&mut Author), test: impl Fn(&[String]) -> Result<(), Failure>) {
    let mut failures = Vec::new();
    for seed in seeds() {
        let mut author = Author::new(seed);
        write(&mut author);
        if let Err(failure) = test(&author.lines) {
            failures.push((seed, failure, author.lines));
        }
    }
    let kinds: Vec<_> = failures
        .iter()
        .map(|(seed, (kind, _), _)| format!("{seed} {kind}"))
        .collect();
    let shown = failures.into_iter().take(FAILURES_SHOWN);
    let shown: Vec<_> = shown
        .map(|(seed, failure, lines)| format!("=== seed {seed}\n{}", shrink(lines, failure, &test)))
        .collect();
    assert!(
        kinds.is_empty(),
        "{} seeds fail: {}\n\n{}",
        kinds.len(),
        kinds[..kinds.len().min(30)].join(", "),
        shown.join("\n")
    );
}

/// Drops commands, and then words, for as long as the same kind of fault remains.
fn shrink(
    mut lines: Vec<String>,
    mut failure: Failure,
    test: impl Fn(&[String]) -> Result<(), Failure>,
) -> String {
    let mut keep_if_it_fails = |lines: &mut Vec<String>, shorter: Vec<String>| {
        if let Some(again) = test(&shorter).err().filter(|again| again.0 == failure.0) {
            (*lines, failure) = (shorter, again);
        }
    };
    for _ in 0..2 {
        for index in (0..lines.len()).rev() {
            let mut shorter = lines.clone();
            shorter.remove(index);
            keep_if_it_fails(&mut lines, shorter);
        }
        for index in 0..lines.len() {
            let is_optional = ["job ", "project ", "node "]
                .iter()
                .any(|verb| lines[index].starts_with(verb));
            for word in (2..lines[index].split(' ').count())
                .rev()
                .filter(|_| is_optional)
            {
                let mut words: Vec<_> = lines[index].split(' ').collect();
                if words.remove(word).starts_with("runs=") {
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

fn agree(lines: &[String], other: Mode) -> Result<(), Failure> {
    let ((first, told), (second, retold)) = (played(Mode::Plain, lines)?, played(other, lines)?);
    let views = |script: &Script| script.rig.engine.views(script.rig.now);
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
    for_every_seed(Author::story, |lines| agree(lines, Mode::Plain));
}

#[test]
fn a_restart_after_every_plan_changes_nothing() {
    let write = |author: &mut Author| {
        author.features.idle = false;
        author.story();
    };
    for_every_seed(write, |lines| agree(lines, Mode::Restarting));
}

#[test]
fn an_unchanging_set_of_workloads_settles() {
    let write = |author: &mut Author| {
        let features = &mut author.features;
        (features.endings, features.faults, features.idle) = (false, false, false);
        author.story();
    };
    for_every_seed(write, |lines| {
        let (mut script, mut transcript) = played(Mode::Plain, lines)?;
        // Each link of a chain of preemptions may take the longest max wait.
        play(&mut script, &["wait 5d", "wait 2d"], &mut transcript)?;
        if transcript.ends_with("wait 2d\n") {
            Ok(())
        } else {
            Err(("loops".into(), transcript))
        }
    });
}

#[test]
fn once_faults_stop_every_feasible_workload_finishes() {
    let write = |author: &mut Author| {
        let features = &mut author.features;
        (features.endings, features.faults) = (true, true);
        (features.idle, features.budgets, features.pod_rules) = (false, false, false);
        author.story();
        author.heal();
    };
    for_every_seed(write, |lines| {
        let (mut script, mut transcript) = played(Mode::Plain, lines)?;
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

/// Whether a new engine starts it when it is alone in the story's last cluster.
fn is_feasible(script: &Script, lines: &[String], id: &WorkloadId) -> bool {
    let is_cluster = |line: &&String| {
        ["node ", "remove node ", "project ", "class "]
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
        (author.features.faults, author.features.idle) = (false, false);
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

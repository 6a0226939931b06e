//! Runs the cases in `scenarios/`. `CEDE_CASE=words` runs only those whose file or title holds the
//! words, and fails if there are none.

use std::fmt::Write;
use std::fs;
use std::path::Path;

use cede_check::Rule;

use crate::rig::Mode;
use crate::script::Script;

struct Case {
    /// File, line and title.
    place: String,
    /// Each command, with the lines that it must print.
    steps: Vec<(String, Vec<String>)>,
}

impl Case {
    fn uses(&self, words: &[&str]) -> bool {
        self.steps
            .iter()
            .any(|(command, _)| words.iter().any(|word| command.contains(word)))
    }

    /// The first step that goes wrong, since those after it say little.
    fn failure(&self, mode: Mode) -> Option<String> {
        let mut script = Script::new(mode);
        for (command, expected) in &self.steps {
            let printed = script.run(command);
            if printed == *expected {
                continue;
            }
            let mut report = format!("{}\n  {command}\n", self.place);
            for (label, lines) in [("expected", expected), (" printed", &printed)] {
                for line in lines {
                    writeln!(report, "    {label} > {line}").unwrap();
                }
            }
            return Some(report);
        }
        None
    }
}

fn cases() -> Vec<Case> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("scenarios");
    let mut files: Vec<_> = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    files.sort();
    let mut cases: Vec<Case> = Vec::new();
    for file in files
        .iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "txt"))
    {
        let (name, text) = (
            file.file_name().unwrap().display(),
            fs::read_to_string(file).unwrap(),
        );
        for (index, line) in text
            .lines()
            .enumerate()
            .filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
        {
            let place = format!("{name}:{}", index + 1);
            if let Some(title) = line.strip_prefix("=== ") {
                cases.push(Case {
                    place: format!("{place}: {title}"),
                    steps: Vec::new(),
                });
                continue;
            }
            let steps = &mut cases.last_mut().expect(&place).steps;
            match line.strip_prefix("> ") {
                Some(expected) => steps.last_mut().expect(&place).1.push(expected.into()),
                None => steps.push((line.into(), Vec::new())),
            }
        }
    }
    cases
}

fn run(mode: Mode, applies: impl Fn(&Case) -> bool) {
    let wanted = std::env::var("CEDE_CASE").unwrap_or_default();
    let mut cases = cases();
    cases.retain(|case| case.place.contains(&wanted));
    assert!(
        !cases.is_empty(),
        "CEDE_CASE={wanted:?} is in no scenario's title or file name"
    );
    // A few chosen cases need not have one for every mode.
    cases.retain(applies);
    assert!(!cases.is_empty() || !wanted.is_empty(), "no case applies");
    let failures: Vec<_> = cases.iter().filter_map(|case| case.failure(mode)).collect();
    assert!(
        failures.is_empty(),
        "{} of {} cases fail\n\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}

#[test]
fn print_what_they_expect() {
    run(Mode::Plain, |_| true);
}

#[test]
fn print_the_same_with_a_restart_after_every_plan() {
    // Readings and a kubelet's refusal are not stored: after a restart idle timers start again, and
    // the node is tried.
    run(Mode::Restarting, |case| {
        !case.uses(&["busy=", "reject ", "rejects ", "catch "])
    });
}

#[test]
fn print_the_same_without_the_memo() {
    run(Mode::Twinned { extra_plans: true }, |case| {
        !case.uses(&["catch "])
    });
}

#[test]
fn the_check_without_rulings_accepts_them_and_catches_what_needs_no_order() {
    let needs_no_order = [
        "tamper no-",
        "catch Release",
        "catch Overbooked",
        "catch NodeRules",
        "catch Topology",
        "catch GangWhole",
        "catch LeftWaiting",
        "catch MaxWait",
        "catch Health",
        "catch Eligible",
    ];
    let needs_rulings = ["tamper swap", "headroom=", "lie lost-after", "lie drain"];
    run(Mode::WithoutRulings, |case| {
        !case.uses(&["catch "]) || case.uses(&needs_no_order) && !case.uses(&needs_rulings)
    });
}

#[test]
fn the_checker_catches_nothing_when_nobody_lies() {
    run(Mode::Honest, |case| case.uses(&["catch "]));
}

#[test]
fn every_rule_of_the_checker_is_seen_to_fail() {
    let cases = cases();
    let unseen = |rule: &&Rule| {
        !cases
            .iter()
            .any(|case| case.uses(&[&format!("catch {rule:?}")]))
    };
    assert_eq!(
        Rule::ALL.iter().filter(unseen).collect::<Vec<_>>(),
        Vec::<&Rule>::new()
    );
}

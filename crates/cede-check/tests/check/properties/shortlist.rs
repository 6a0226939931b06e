//! A long queue makes the engine search a shortlist of a large cluster's nodes, and that should
//! cost nothing.

use cede_engine::{Cost, WorkloadId};
use rand::prelude::*;
use rand_chacha::ChaCha8Rng;

use super::played;
use crate::script::{Mode, decisions};

const NODES: usize = 260;
const PROJECTS: usize = 26;
const KINDS_OF_WAITER: usize = 401;
const CLASSES: [&str; 5] = ["low", "low", "medium", "medium", "high"];

/// A full cluster in which about half of the projects borrow, and then arrivals that have no
/// patience.
fn story(seed: u64, pods: u32) -> Vec<String> {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let mut lines = vec![
        "settings high.max-wait=0s".into(),
        format!("nodes {NODES}x8 cpu=1000"),
    ];
    lines.extend((0..PROJECTS).map(|project| format!("project p{project} gpus=80")));
    lines.push("project closed limit.gpus=0".into());
    for node in 1..=NODES {
        for (at, gpus) in [[4, 2, 1, 1], [2, 2, 2, 2]][node % 2]
            .into_iter()
            .enumerate()
        {
            let (project, class) = (
                random.random_range(0..PROJECTS),
                CLASSES.choose(&mut random).unwrap(),
            );
            let age = random.random_range(600..2_000_000);
            lines.push(format!(
                "job p{project}/r{node}-{at} {class} gpus={gpus} on=n{node} age={age}s"
            ));
        }
    }
    for arrival in 0..40 {
        let (project, gpus) = (
            random.random_range(0..PROJECTS),
            [1, 1, 2, 4].choose(&mut random).unwrap(),
        );
        lines.push(format!(
            "job p{project}/w{arrival} high gpus={gpus} pods={pods}"
        ));
        lines.extend((arrival % 10 == 9).then(|| "wait 1s".into()));
    }
    lines
}

/// Each arrival that stopped anyone, what that cost, and whether it was proven least.
fn outcome(lines: &[String]) -> Vec<(WorkloadId, Cost, bool)> {
    let (script, _) = played(Mode::Plain, lines)
        .unwrap_or_else(|(_, why)| panic!("{}", why.lines().last().unwrap()));
    let arrivals = decisions(&script.timeline)
        .map(|(_, one)| one)
        .filter(|one| one.class == "high");
    arrivals
        .map(|one| (one.preemptor.clone(), one.predicted(), one.exact))
        .collect()
}

#[test]
fn it_finds_victims_about_as_cheap_as_a_search_of_every_node() {
    for (seed, pods) in [(1, 1), (2, 3)] {
        let mut lines = story(seed, pods);
        let whole = outcome(&lines);
        // Their limit keeps them back, so they only lengthen the queue.
        lines.splice(
            PROJECTS + 3..PROJECTS + 3,
            (1..=KINDS_OF_WAITER).map(|cpu| format!("job closed/q{cpu} gpus=1 cpu={cpu}")),
        );
        let short = outcome(&lines);
        assert!(
            whole.len() >= 20
                && whole.iter().any(|(.., exact)| *exact)
                && short.iter().all(|(.., exact)| !exact)
        );
        let [whole, short] =
            [whole, short].map(|all| all.into_iter().map(|(_, cost, _)| cost).sum::<Cost>());
        assert!(
            short.0 <= whole.0 + whole.0 / 20,
            "with {pods} pods it destroys {short}, not {whole}"
        );
    }
}

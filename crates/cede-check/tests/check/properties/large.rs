//! Stories with hundreds of nodes and over a thousand kinds of waiter. `CEDE_LARGE_SEEDS` chooses
//! them as `CEDE_SEEDS` chooses the small ones. The higher the seed's last digit, the larger and
//! longer the story. Seeds from 10 on may have tenants and the rest of sharing.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::generate::{Author, Features};
use super::sharing::Sharing;
use super::{for_stories, has_all_properties, played, seeds_from};
use crate::rig::Mode;

const KINDS_OF_WAITER: u32 = 1001;

const PROJECTS: [&str; 10] = ["p0", "p1", "p2", "p3", "p4", "p5", "p6", "p7", "p8", "p9"];

/// What a project has beside its quota of GPUs.
fn rules_of(project: &str, quota: u32) -> String {
    match project {
        "p0" => " min-runtime=20m".into(),
        "p1" => " max-interruptions=1 protected-classes=low".into(),
        "p2" => " max-checkpoint-age=20m".into(),
        "p3" => format!(" limit.gpus={}", quota * 3 / 2),
        "p4" => format!(" quota.gpu-memory={}", quota * 128),
        "p5" => format!(" hours={}", quota / 12),
        "p6" => " idle=always timer=2m".into(),
        "p7" => " idle=on-pressure timer=2m".into(),
        _ => String::new(),
    }
}

fn add_node(author: &mut Author) {
    let rack = author.nodes.len() as u32 / 16;
    author.node(8, 100_000, rack);
}

/// A full cluster in which about half of the projects borrow. Most work has run for long, so that
/// few waiters can afford to stop it.
fn cluster(author: &mut Author, nodes: u32) {
    author.say("settings hold-after=5m high.max-wait=3m");
    author.setup();
    author.say("class meek value=-100 never");
    let quota = nodes * 8 / PROJECTS.len() as u32;
    for name in PROJECTS {
        let line = format!("project {name} gpus={quota}{}", rules_of(name, quota));
        let line = author.with_terms(line);
        author.say(line);
    }
    author.organisation();
    (0..nodes).for_each(|_| add_node(author));
    let mut ages = vec![100_000; 40];
    ages.extend([300_000; 40]);
    // These pass a minimum runtime during the story.
    ages.push(1000);
    author.fill(&[8, 8, 8, 4, 4, 2], &ages, 20 * author.rarity);
}

/// No two waiters ask for the same CPU, so each is of its own kind.
fn waiter(author: &mut Author, class: &str) {
    let (gpus, cpu) = (author.pick(&[2, 4, 8, 8]), author.workloads.len());
    let mut words = format!("{class} gpus={gpus} cpu={cpu}");
    let replicas = author.is_service().then_some(3);
    if replicas.is_none() {
        words += &author.gang();
    }
    author.submit(replicas, &words);
}

/// Every six turns hold one of each kind, and each turn an incident of the small stories.
fn turn(author: &mut Author, turn: u32, running: &[String]) {
    let work = running.choose(&mut author.rng).unwrap();
    let node = author.rng.random_range(0..author.nodes.len());
    match turn % 6 {
        0 => author.submit(None, "high gpus=8 pods=2"),
        1 => author.say(format!("finish {work}")),
        2 => author.say(format!("checkpoint {work} step={turn}")),
        3 if author.rng.random() => author.say(format!("remove node n{}", node + 1)),
        3 => author.bring_back(node, " cordoned"),
        4 => add_node(author),
        _ => waiter(author, "medium"),
    }
    while !author.incident() {}
    let wait = author.pick(&["wait 40s", "wait 1m", "wait 90s"]);
    author.say(wait);
    author.minutes += 1;
}

fn story(seed: u64) -> Vec<String> {
    let (mut author, size) = (Author::new(seed), (seed % 10) as u32);
    author.features = Features::choose(|_| true);
    if seed < 10 {
        author.sharing = Sharing::default();
    }
    // Only odd seeds have these. A story with idle work or rejections is not compared with its
    // restarts, and after each ruling that an ending brings, the twin answers every line again.
    let on = &mut author.features;
    [on.idle, on.rejections, on.endings] = [seed % 2 == 1; 3];
    (author.projects, author.scale, author.rarity) = (&PROJECTS, 40, 12);
    cluster(&mut author, 200 + 20 * size);
    let running = author.workloads.clone();
    for _ in 0..KINDS_OF_WAITER + 30 * size {
        let mut class = author.pick(&["low", "low", "low", "medium"]);
        // The twin repeats every waiter's search after each ruling, so the shortest story has fewer.
        if size == 0 && author.rng.random_ratio(4, 5) {
            class = "class=meek";
        }
        waiter(&mut author, class);
    }
    author.say("plan");
    for number in 0..6 + 2 * size {
        turn(&mut author, number, &running);
    }
    author.lines
}

#[test]
fn all_properties_of_large_stories() {
    let seeds = seeds_from("CEDE_LARGE_SEEDS", 1);
    for_stories(&seeds, story, has_all_properties);
}

/// A story in which nobody is given room would pass every property.
#[test]
fn a_large_story_preempts_and_starts() {
    let (_, transcript) = played(Mode::Plain, &story(0)).unwrap();
    let preemptions = transcript.lines().filter(|line| line.contains(" preempt "));
    let is_of_a_replica = |line: &&str| line.contains('#');
    let (of_replicas, of_jobs): (Vec<_>, Vec<_>) = preemptions.partition(is_of_a_replica);
    assert!(!of_replicas.is_empty() && !of_jobs.is_empty() && transcript.contains("] start "));
}

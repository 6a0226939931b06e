//! Stories with hundreds of nodes and over a thousand kinds of waiter. `CEDE_LARGE_SEEDS` chooses
//! them as `CEDE_SEEDS` chooses the small ones. The higher the seed's last digit, the larger and
//! longer the story.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{for_stories, has_all_properties, played, seeds_from};
use crate::rig::Mode;

const PROJECTS: u64 = 10;
const KINDS_OF_WAITER: u64 = 1001;

struct Author {
    rng: ChaCha8Rng,
    lines: Vec<String>,
    nodes: u64,
    running: Vec<String>,
    waiters: u64,
}

impl Author {
    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    fn node(&mut self, number: u64, more: &str) {
        let rack = number / 16;
        let line = format!("node n{number} gpus=8 cpu=100000 labels=rack:r{rack}{more}");
        self.lines.push(line);
    }

    /// A full cluster in which about half of the projects borrow. Most work has run for long, so
    /// that few waiters can afford to stop it.
    fn cluster(&mut self) {
        self.lines
            .push("settings hold-after=5m high.max-wait=3m".into());
        for project in 0..PROJECTS {
            let quota = self.nodes * 8 / PROJECTS;
            self.lines.push(format!("project p{project} gpus={quota}"));
        }
        for number in 1..=self.nodes {
            self.node(number, "");
        }
        let mut number = 1;
        while number <= self.nodes {
            let mut on = format!("n{number}");
            if number < self.nodes && self.rng.random_ratio(1, 8) {
                number += 1;
                on += &format!(",n{number}");
            }
            for gpus in self.pick::<&[u32]>(&[&[8], &[8], &[4, 4], &[4, 2, 2]]) {
                let project = self.rng.random_range(0..PROJECTS);
                let name = format!("p{project}/r{}", self.running.len());
                let class = self.pick(&["low", "medium", "medium"]);
                let age = self.rng.random_range(100_000..400_000);
                let mut line = format!("job {name} {class} gpus={gpus} on={on} age={age}s");
                if self.rng.random_ratio(1, 100) {
                    line += " save-time=30s stops-in=20s";
                }
                self.lines.push(line);
                self.running.push(name);
            }
            number += 1;
        }
    }

    /// No two waiters ask for the same CPU, so each is of its own kind.
    fn waiter(&mut self, class: &str) {
        self.waiters += 1;
        let (number, project) = (self.waiters, self.rng.random_range(0..PROJECTS));
        let gpus = self.pick(&[2, 4, 8, 8]);
        let gang = self.pick(&["", "", "", "", " pods=2", " pods=3 topology=rack"]);
        let line = format!("job p{project}/w{number} {class} gpus={gpus} cpu={number}{gang}");
        self.lines.push(line);
    }

    /// Every six incidents hold one of each kind.
    fn incident(&mut self, turn: u64) {
        let running = self.running.choose(&mut self.rng).unwrap().clone();
        let node = self.rng.random_range(1..=self.nodes);
        match turn % 6 {
            0 => self.waiter("high"),
            1 => self.lines.push(format!("finish {running}")),
            2 => self.lines.push(format!("checkpoint {running} step={turn}")),
            3 if self.rng.random() => self.lines.push(format!("remove node n{node}")),
            3 => self.node(node, " cordoned"),
            4 => self.node(self.nodes + turn, ""),
            _ => self.waiter("medium"),
        }
    }
}

fn story(seed: u64) -> Vec<String> {
    let size = seed % 10;
    let mut author = Author {
        rng: ChaCha8Rng::seed_from_u64(seed),
        lines: Vec::new(),
        nodes: 200 + 20 * size,
        running: Vec::new(),
        waiters: 0,
    };
    author.cluster();
    for _ in 0..KINDS_OF_WAITER + 30 * size {
        let class = author.pick(&["low", "low", "low", "medium"]);
        author.waiter(class);
    }
    author.lines.push("plan".into());
    for turn in 0..6 + 2 * size {
        author.incident(turn);
        let wait = author.pick(&["wait 40s", "wait 1m", "wait 90s"]);
        author.lines.push(wait.into());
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
    assert!(transcript.contains("] preempt ") && transcript.contains("] start "));
}

//! Tenants, models, parts of cards, users and fair share in a story.
//!
//! All of it is drawn from dice of its own, and added to the story that the seed has without it.

use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::generate::Author;

const TENANTS: [&str; 6] = ["t1", "t2", "t3", "t4", "t5", "t6"];

/// What a story may use.
#[derive(Clone, Copy, Default)]
pub struct Sharing {
    pub tenants: bool,
    pub models: bool,
    pub parts: bool,
    pub users: bool,
    pub fair_share: bool,
}

impl Sharing {
    pub fn dice(seed: u64) -> ChaCha8Rng {
        let mut dice = ChaCha8Rng::seed_from_u64(seed);
        dice.set_stream(1);
        dice
    }

    /// Half of the stories have none, unless `CEDE_SHARING` is `always` or `never`.
    pub fn choose(dice: &mut ChaCha8Rng) -> Self {
        let by_chance = dice.random();
        let has_any = match std::env::var("CEDE_SHARING").as_deref() {
            Err(_) => by_chance,
            Ok("always") => true,
            Ok("never") => false,
            Ok(other) => panic!("CEDE_SHARING is always or never, and not {other}"),
        };
        let mut is_on = |percent| dice.random_ratio(percent, 100) && has_any;
        Self {
            tenants: is_on(65),
            models: is_on(45),
            parts: is_on(30),
            users: is_on(35),
            fair_share: is_on(35),
        }
    }
}

impl Author {
    /// Has `pick` and `maybe` draw from the dice of sharing.
    fn aside<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.rng, &mut self.sharing_dice);
        let written = write(self);
        std::mem::swap(&mut self.rng, &mut self.sharing_dice);
        written
    }

    /// More words for a node.
    pub fn parts(&mut self) -> String {
        let parts = [
            "part=half:1/2",
            "part=3g:3/7",
            "replicas=2",
            "replicas=3",
            "slices=1g:7:1/7",
            "slices=1g:4:1/7",
        ];
        self.aside(|author| author.maybe(author.sharing.parts, 2, &parts))
    }

    /// The command for a project, with its terms of sharing.
    pub fn with_terms(&mut self, line: String) -> String {
        self.aside(|author| {
            let turns = author.maybe(author.sharing.users, 2, &["take-turns"]);
            author.add_terms(line, 1) + &turns
        })
    }

    /// The terms that projects and tenants both have, for an account of so many times a project.
    fn add_terms(&mut self, line: String, size: u32) -> String {
        let (on, n) = (self.sharing, self.scale * size);
        let mut quotas = vec![
            format!("quota.models=X:{}", 4 * n),
            // A second spelling, which a tenant must add to the first.
            format!("quota.models=y:{}", 2 * n),
            format!("quota.models=X:{},misspelt:{}", 2 * n, 4 * n),
            format!("quota.models=X:{},Y:{}", 2 * n, 4 * n),
        ];
        let mut limits = vec![
            format!("limit.models=X:{}", 4 * n),
            format!("limit.models=X:{},Y:{}", 8 * n, 2 * n),
        ];
        if on.parts {
            quotas.push(format!("quota.models=X:{},half:{n},1g:0.5", 2 * n));
            limits.push(format!("limit.models=Y:{n}.5,1g:3/7"));
        }
        let per_user = [
            format!("per-user.gpus={}", 4 * n),
            format!("per-user.workloads={}", 2 * n),
        ];
        let quota = self.maybe(on.models, 2 * size, &quotas);
        let is_their_sum = !quota.is_empty() && self.rng.random();
        let fraction = if on.parts {
            self.pick(&["", "", ".5"])
        } else {
            ""
        };
        let total = |word: &str| match word.starts_with("gpus=") {
            true if is_their_sum => None,
            true => Some(format!("{word}{fraction}")),
            false => Some(word.to_owned()),
        };
        let words = [
            Vec::from_iter(line.split(' ').filter_map(total)).join(" "),
            quota,
            self.maybe(on.models, 4, &limits),
            self.maybe(on.users, 3, &per_user),
            self.maybe(on.fair_share, 2, &["weight=2", "weight=3"]),
        ];
        words.concat()
    }

    /// A workload's words, with who submits it. One that waits may ask for slices instead of cards.
    pub fn with_submitter(&mut self, words: &str) -> String {
        self.aside(|author| {
            let (on, mut words) = (author.sharing, words.to_owned());
            if on.parts && !words.contains(" on=") && author.rng.random_ratio(1, 5) {
                words = words.replace(" gpus=", " slices=1g:");
            }
            words + &author.maybe(on.users, 1, &["user=u", "user=u", "user=v", "user=w"])
        })
    }

    /// A tree of tenants, which may leave projects out, and fair share.
    pub fn organisation(&mut self) {
        self.aside(|author| {
            if author.sharing.fair_share {
                author.fair_share(&["1d", "7d", "7d"]);
            }
            if !author.sharing.tenants {
                return;
            }
            let parents = author.pick(&[
                &["", ""][..],
                &["t3", "t3", ""],
                &["t3", "", ""],
                &["t3", "t4", "t4", ""],
                &[""],
                // As deep as a tree may be, and one level deeper.
                &["t3", "t4", "t4", "t5", "t6", ""],
                &["t2", "t3", "t4", "t5", "t6", ""],
            ]);
            let mut projects = vec![Vec::new(); parents.len() + 1];
            for project in author.projects.iter().chain(&["roomy"]) {
                let home = author.pick(&[0, 0, 0, 1, 1, 2, 3]).min(parents.len());
                projects[home].push(*project);
            }
            let mut order = Vec::from_iter(0..parents.len());
            order.shuffle(&mut author.rng);
            for at in order {
                author.tenant(TENANTS[at], parents[at], &projects[at].join(","));
            }
        });
    }

    /// For a story that goes on for weeks.
    pub fn slow_fair_share_down(&mut self) {
        if self.sharing.fair_share {
            self.say("fair-share 1000d");
        }
    }

    /// While a borrower waits, the engine plans some two thousand times in each half-life.
    fn fair_share(&mut self, half_lives: &[&str]) {
        let half_life = self.pick(half_lives);
        self.say(format!("fair-share {half_life}"));
    }

    fn tenant(&mut self, name: &str, parent: &str, projects: &str) {
        let (on, scale) = (self.features, self.scale);
        let scaled = |key: &str, amount: u32| format!("{key}={}", amount * scale);
        let mut line = format!("tenant {name}");
        for (key, value) in [("parent", parent), ("projects", projects)] {
            if !value.is_empty() {
                line += &format!(" {key}={value}");
            }
        }
        let quotas = [scaled("quota.cpu", 16), scaled("quota.gpu-memory", 768)];
        let limits = [
            scaled("limit.gpus", 8),
            scaled("limit.gpus", 12),
            scaled("limit.cpu", 24),
            scaled("limit.workloads", 4),
            scaled("limit.gpu-memory", 1152),
        ];
        let budgets = [
            scaled("hours", 6),
            scaled("hours", 6) + " suspend-when-spent",
        ];
        let words = [
            line,
            self.maybe(true, 2, &[4, 8, 12].map(|gpus| scaled("gpus", gpus))),
            self.maybe(on.other_resources, 4, &quotas),
            self.maybe(true, if on.limits { 2 } else { 6 }, &limits),
            self.maybe(on.budgets, 2, &budgets),
        ];
        let line = self.add_terms(words.concat(), 2);
        self.say(line);
    }

    /// Now and then an edit, which may well break the tree.
    pub fn reorganise(&mut self) {
        self.aside(|author| {
            let (on, name) = (author.sharing, author.pick(&TENANTS));
            match author.rng.random_range(0..30) {
                _ if !author.features.edits => {}
                0..=2 if on.tenants => {
                    let parent = author.pick(&["", "", "t1", "t2", "t3"]);
                    let projects = [author.pick(author.projects), author.pick(author.projects)];
                    author.tenant(name, parent, &projects.join(","));
                }
                3 if on.tenants => author.say(format!("remove tenant {name}")),
                5 if on.tenants => author.say(format!("break-tenant {name}")),
                4 if on.fair_share => author.fair_share(&["off", "1d", "7d"]),
                _ => {}
            }
        });
    }
}

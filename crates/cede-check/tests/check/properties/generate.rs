//! Random clusters and workloads, as scenario commands, so that a failure is a case ready to keep.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::sharing::Sharing;

/// What a story may use.
#[derive(Clone, Copy, Default)]
pub struct Features {
    pub other_resources: bool,
    pub node_rules: bool,
    pub pod_rules: bool,
    pub gangs: bool,
    pub elastic: bool,
    pub limits: bool,
    pub fixed_work: bool,
    pub protections: bool,
    pub services: bool,
    pub saving: bool,
    pub faults: bool,
    /// With `faults`, nodes fall silent and stops are refused; with `edits`, pods ask for more.
    pub facts: bool,
    /// Kubelets reject pods.
    pub rejections: bool,
    pub edits: bool,
    pub reservations: bool,
    pub budgets: bool,
    pub idle: bool,
    /// Jobs end by themselves.
    pub endings: bool,
}

impl Features {
    /// `is_on` is given the percentage of small stories that have the feature. They leave most out,
    /// so that the rest meet more often.
    pub fn choose(mut is_on: impl FnMut(u32) -> bool) -> Self {
        Self {
            other_resources: is_on(40),
            node_rules: is_on(30),
            pod_rules: is_on(15),
            gangs: is_on(60),
            elastic: is_on(20),
            limits: is_on(30),
            fixed_work: is_on(30),
            protections: is_on(30),
            services: is_on(30),
            saving: is_on(50),
            faults: is_on(30),
            facts: is_on(50),
            rejections: is_on(8),
            edits: is_on(30),
            reservations: is_on(20),
            budgets: is_on(15),
            idle: is_on(15),
            endings: is_on(60),
        }
    }
}

pub struct Author {
    pub rng: ChaCha8Rng,
    pub features: Features,
    pub sharing: Sharing,
    pub sharing_dice: ChaCha8Rng,
    pub lines: Vec<String>,
    is_middling: bool,
    pub projects: &'static [&'static str],
    /// What quotas, limits and budgets are multiplied by.
    pub scale: u32,
    /// What the odds against each of a workload's traits are multiplied by.
    pub rarity: u32,
    /// The command that made each node, to bring it back.
    pub nodes: Vec<String>,
    /// The GPUs of each node that no work has been put on.
    pub free_gpus: Vec<u32>,
    pub workloads: Vec<String>,
    pub minutes: u32,
}

impl Author {
    /// A seed that ends in 9 gives a middling story.
    pub fn new(seed: u64) -> Self {
        let (mut rng, is_middling) = (ChaCha8Rng::seed_from_u64(seed), seed % 10 == 9);
        let mut features = Features::choose(|mut percent| {
            if is_middling {
                percent += percent / 2;
            }
            rng.random_ratio(percent, 100)
        });
        // These change a node's bound with time and with work elsewhere.
        if is_middling && rng.random() {
            (features.services, features.protections) = (true, true);
        }
        let mut sharing_dice = Sharing::dice(seed);
        Self {
            rng,
            features,
            sharing: Sharing::choose(&mut sharing_dice),
            sharing_dice,
            lines: Vec::new(),
            is_middling,
            projects: &["a", "b", "c"],
            scale: 1,
            rarity: 1,
            nodes: Vec::new(),
            free_gpus: Vec::new(),
            workloads: Vec::new(),
            minutes: 0,
        }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    /// One of the choices with a space before it, in about one call of `odds` where the feature is
    /// on.
    pub fn maybe(&mut self, feature: bool, odds: u32, choices: &[impl AsRef<str>]) -> String {
        if feature && self.rng.random_ratio(1, odds) {
            format!(" {}", choices.choose(&mut self.rng).unwrap().as_ref())
        } else {
            String::new()
        }
    }

    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub fn story(&mut self) {
        if self.is_middling {
            return self.middling_story();
        }
        let nodes = self.rng.random_range(1..=5);
        self.cluster(nodes, 2);
        for _ in 0..self.rng.random_range(8..30) {
            self.turn();
        }
        self.say("wait 1h");
    }

    /// An arrival or an incident, and mostly a wait.
    pub fn turn(&mut self) {
        self.reorganise();
        if self.workloads.is_empty() || self.rng.random_ratio(3, 5) {
            self.workload();
        } else if !self.incident() {
            self.wait();
        }
        if self.rng.random_ratio(2, 3) {
            self.wait();
        }
    }

    pub fn cluster(&mut self, nodes: u32, racks: u32) {
        for number in 1..=nodes {
            let gpus = self.pick(&[2, 4, 4, 8, 8]);
            self.node(gpus, 16, number % racks);
        }
        self.setup();
        for name in self.projects {
            self.project(name);
        }
        self.organisation();
    }

    /// What a cluster has beside its nodes and projects.
    pub fn setup(&mut self) {
        self.say("class polite value=50 never");
        // Few runs can save, so few would lose little enough to be moved by default.
        let most = self.pick(&["0s", "15m", "15m", "2h", "2d", "2d"]);
        self.say(format!("move-max-loss {most}"));
        if self.features.services && self.features.protections {
            self.say("budget pdb must-stay=2");
        }
        if self.features.faults && self.features.facts {
            self.say("lost-after 4m");
        }
    }

    pub fn node(&mut self, gpus: u32, cpu: u32, rack: u32) {
        let model = self.pick(&["X card-memory=192", "Y card-memory=64"]);
        let odds = 5 * self.rarity;
        let taint = self.maybe(self.features.node_rules, odds, &["taint=special"]);
        let number = self.nodes.len() + 1;
        let line = format!(
            "node n{number} gpus={gpus} cpu={cpu} memory=64 model={model} labels=rack:r{rack}{taint}"
        ) + &self.parts();
        self.nodes.push(line.clone());
        self.free_gpus.push(gpus);
        self.say(line);
    }

    pub fn project(&mut self, name: &str) {
        let (on, scale) = (self.features, self.scale);
        let scaled = |key: &str, amount: u32| format!("{key}={}", amount * scale);
        let quotas = [
            scaled("quota.cpu", 8),
            scaled("quota.memory", 32),
            scaled("quota.gpu-memory", 384),
        ];
        let limits = [
            scaled("limit.gpus", 8),
            scaled("limit.cpu", 16),
            scaled("limit.workloads", 3),
            scaled("limit.gpu-memory", 768),
        ];
        let budgets = [
            scaled("hours", 4),
            scaled("hours", 4) + " suspend-when-spent",
        ];
        let protections = [
            "min-runtime=20m",
            "min-runtime=1h",
            "max-interruptions=1",
            "max-checkpoint-age=20m",
            "protected-classes=low",
        ];
        let idle_rules = [
            "idle=always timer=5m",
            "idle=always timer=5m startup-grace=3m keep-replicas=2",
            "idle=on-pressure timer=5m",
            "idle=on-pressure timer=5m report-only",
        ];
        let words = [
            format!("project {name} "),
            scaled("gpus", self.pick(&[0, 0, 2, 4, 5, 8])),
            self.maybe(on.other_resources, 3, &quotas),
            self.maybe(on.limits, 2, &limits),
            self.maybe(on.protections, 2, &protections),
            self.maybe(on.budgets, 2, &budgets),
            self.maybe(on.idle, 2, &idle_rules),
        ];
        let line = self.with_terms(words.concat());
        self.say(line);
        if on.protections && self.rng.random_ratio(1, 6) {
            self.say(format!("refuses-moves {name}"));
        }
    }

    /// Submits a workload that waits.
    pub fn workload(&mut self) {
        let on = self.features;
        let replicas = self.is_service().then_some(3);
        let class = self.class();
        let gpus = if on.other_resources {
            self.pick(&[0, 1, 1, 2, 4])
        } else {
            self.pick(&[1, 1, 2, 3, 4, 8])
        };
        let mut words = if gpus == 0 {
            format!("{class} cpu=6")
        } else {
            let others = ["cpu=2", "cpu=8", "memory=32", "cpu=4 memory=16"];
            let others = self.maybe(on.other_resources, 2, &others);
            format!("{class} gpus={gpus}{others}")
        };
        if replicas.is_none() {
            words += &self.gang();
        }
        if replicas.is_none() && !words.contains("pods=") && !words.contains("also=") {
            words += &self.maybe(on.idle, 8, &["guest"]);
        }
        self.submit(replicas, &words);
    }

    /// Puts running work on nearly all GPUs. Each has run for up to a fifth longer than one of
    /// `ages`, in seconds. The rest of a node is left free at one in `odds` of the runs.
    pub fn fill(&mut self, sizes: &[u32], ages: &[u32], odds: u32) {
        let on = self.features;
        for first in 0..self.nodes.len() {
            while self.free_gpus[first] > 0 && !self.rng.random_ratio(1, odds) {
                let (gpus, is_service) = (
                    self.pick(sizes).min(self.free_gpus[first]),
                    self.is_service(),
                );
                let pods = if is_service {
                    3
                } else if on.gangs && self.rng.random_ratio(1, 6) {
                    2
                } else {
                    1
                };
                let roomy = (first..self.nodes.len()).filter(|at| self.free_gpus[*at] >= gpus);
                let mut nodes = Vec::new();
                for at in Vec::from_iter(roomy.take(pods)) {
                    self.free_gpus[at] -= gpus;
                    nodes.push(format!("n{}", at + 1));
                }
                let (class, age) = (self.class(), self.pick(ages));
                let age = self.rng.random_range(age..=age + age / 5);
                let others = [format!("cpu={}", gpus * 2), format!("memory={}", gpus * 8)];
                let may_grow = on.elastic && !is_service;
                let words = [
                    format!("{class} gpus={gpus} on={} age={age}s", nodes.join(",")),
                    self.maybe(on.other_resources, 2, &others),
                    self.maybe(may_grow, 8 * self.rarity, &["pods=3 min-members=1"]),
                ];
                self.submit(is_service.then_some(nodes.len()), &words.concat());
            }
        }
    }

    pub fn is_service(&mut self) -> bool {
        self.features.services && self.rng.random_ratio(1, 4 * self.rarity)
    }

    fn class(&mut self) -> &'static str {
        match self.rng.random_range(0..9) {
            0..3 => "low",
            3..6 => "medium",
            6..8 => "high",
            _ => "class=polite",
        }
    }

    /// The words, if any, that give a Job more than one pod.
    pub fn gang(&mut self) -> String {
        let elastic = ["pods=4 min-members=2", "pods=3 min-members=1"];
        let elastic = self.maybe(self.features.elastic, 3 * self.rarity, &elastic);
        let gangs = ["pods=2", "pods=3", "pods=2 topology=rack", "also=1x1"];
        let gang = self.maybe(self.features.gangs && elastic.is_empty(), 3, &gangs);
        elastic + &gang
    }

    /// Submits a service of so many replicas, or else a Job, with these words and random traits.
    pub fn submit(&mut self, replicas: Option<usize>, words: &str) {
        let name = format!("{}/w{}", self.pick(self.projects), self.workloads.len());
        let (words, traits) = (self.with_submitter(words), self.traits(replicas.is_some()));
        if let Some(replicas) = replicas {
            self.say(format!(
                "service {name} replicas={replicas} {words}{traits}"
            ));
            let ids = (0..replicas).map(|index| format!("{name}#{index}"));
            self.workloads.extend(ids);
        } else {
            self.say(format!("job {name} {words}{traits}"));
            let on_stop = self.maybe(
                self.features.saving,
                8 * self.rarity,
                &["saves=30s", "freezes=10s"],
            );
            if !on_stop.is_empty() {
                self.say(format!("on-stop {name}{on_stop}"));
            }
            self.workloads.push(name);
        }
    }

    fn traits(&mut self, is_service: bool) -> String {
        let (on, rarity) = (self.features, self.rarity);
        let node_rules = [
            "needs=rack:r1",
            "needs=host:n1",
            "tolerates=special",
            "tolerates=node.kubernetes.io/unreachable",
            "models=X",
            "models=Y,X",
            "port=80",
        ];
        let pod_rules = [
            "labels=app:p",
            "labels=app:p apart=app:p/host",
            "labels=app:p near=app:p/rack",
            "labels=app:p spread=app:p/rack",
            "apart=app:p/host",
        ];
        let saving = [
            "save-time=30s",
            "save-time=2m",
            "save-time=1m deaf",
            "restore-time=5m",
            "expected-runtime=1h",
            "saved=2m checkpoint-interval=10m",
        ];
        let faults = ["stops-in=never", "stops-in=5m", "fails-on=n1"];
        let endings = ["runs=3m", "runs=20m", "runs=1h", "runs=3h"];
        let words = [
            self.maybe(is_service, 2, &["min-members=2", "stateful", "budget=pdb"]),
            self.maybe(on.node_rules, 3 * rarity, &node_rules),
            self.maybe(on.pod_rules, 2 * rarity, &pod_rules),
            self.maybe(on.fixed_work, 4 * rarity, &["preemptible=false"]),
            self.maybe(on.saving, 2 * rarity, &saving),
            self.maybe(on.faults, 4 * rarity, &faults),
            self.maybe(on.idle, 2 * rarity, &["busy=0", "busy=50"]),
            self.maybe(on.endings && !is_service, rarity, &endings),
        ];
        let mut words = words.concat();
        // Reservations select by this label.
        words += &self.maybe(
            on.reservations && !words.contains("labels="),
            3,
            &["labels=app:r"],
        );
        let slow = self.maybe(!words.contains("stops-in="), 2 * rarity, &["stops-in=20s"]);
        words + &slow
    }

    pub fn wait(&mut self) {
        let (text, minutes) =
            self.pick(&[("0s", 0), ("10s", 0), ("1m", 1), ("7m", 7), ("35m", 35)]);
        self.minutes += minutes;
        self.say(format!("wait {text}"));
    }
}

//! Random clusters and stories, as scenario commands, so that a failure is a case ready to keep.

use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

const PROJECTS: [&str; 3] = ["a", "b", "c"];

/// What a story may use. Each seed leaves most of it out, so that the rest meets more often.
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
    pub edits: bool,
    pub reservations: bool,
    pub budgets: bool,
    pub idle: bool,
    /// Jobs end by themselves.
    pub endings: bool,
}

pub struct Author {
    rng: ChaCha8Rng,
    pub features: Features,
    pub lines: Vec<String>,
    /// The command that made each node, to bring it back.
    nodes: Vec<String>,
    workloads: Vec<String>,
    minutes: u32,
}

impl Author {
    pub fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut often = |percent| rng.random_ratio(percent, 100);
        let features = Features {
            other_resources: often(40),
            node_rules: often(30),
            pod_rules: often(15),
            gangs: often(60),
            elastic: often(20),
            limits: often(30),
            fixed_work: often(30),
            protections: often(30),
            services: often(30),
            saving: often(50),
            faults: often(30),
            edits: often(30),
            reservations: often(20),
            budgets: often(15),
            idle: often(15),
            endings: often(60),
        };
        Self {
            rng,
            features,
            lines: Vec::new(),
            nodes: Vec::new(),
            workloads: Vec::new(),
            minutes: 0,
        }
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }

    /// One of the choices with a space before it, in about one call of `odds` where the feature is
    /// on.
    pub fn maybe(&mut self, feature: bool, odds: u32, choices: &[&str]) -> String {
        if feature && self.rng.random_ratio(1, odds) {
            format!(" {}", self.pick(choices))
        } else {
            String::new()
        }
    }

    pub fn say(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub fn cluster(&mut self) {
        for number in 1..=self.rng.random_range(1..=5) {
            let (gpus, model) = (
                self.pick(&[2, 4, 4, 8, 8]),
                self.pick(&["X card-memory=192", "Y card-memory=64"]),
            );
            let taint = self.maybe(self.features.node_rules, 5, &["taint=special"]);
            let rack = number % 2;
            let line = format!(
                "node n{number} gpus={gpus} cpu=16 memory=64 model={model} labels=rack:r{rack}{taint}"
            );
            self.nodes.push(line.clone());
            self.say(line);
        }
        self.say("class polite value=50 never");
        if self.features.services && self.features.protections {
            self.say("budget pdb must-stay=2");
        }
        for name in PROJECTS {
            self.project(name);
        }
    }

    fn project(&mut self, name: &str) {
        let on = self.features;
        let words = [
            format!("project {name} gpus={}", self.pick(&[0, 0, 2, 4, 5, 8])),
            self.maybe(
                on.other_resources,
                3,
                &["quota.cpu=8", "quota.memory=32", "quota.gpu-memory=384"],
            ),
            self.maybe(
                on.limits,
                2,
                &[
                    "limit.gpus=8",
                    "limit.cpu=16",
                    "limit.workloads=3",
                    "limit.gpu-memory=768",
                ],
            ),
            self.maybe(
                on.protections,
                2,
                &[
                    "min-runtime=20m",
                    "max-interruptions=1",
                    "max-checkpoint-age=20m",
                    "protected-classes=low",
                ],
            ),
            self.maybe(on.budgets, 2, &["hours=4", "hours=4 suspend-when-spent"]),
            self.maybe(
                on.idle,
                2,
                &["idle=always timer=5m", "idle=on-pressure timer=5m"],
            ),
        ];
        self.say(words.concat());
    }

    pub fn workload(&mut self) {
        let on = self.features;
        let name = format!("{}/w{}", self.pick(&PROJECTS), self.workloads.len());
        let service = on.services && self.rng.random_ratio(1, 4);
        let gpus = if on.other_resources {
            self.pick(&[0, 1, 1, 2, 4])
        } else {
            self.pick(&[1, 1, 2, 3, 4, 8])
        };
        let words = [
            if service {
                format!("service {name} replicas=3")
            } else {
                format!("job {name}")
            },
            format!(
                " {}",
                self.pick(&[
                    "low",
                    "low",
                    "low",
                    "medium",
                    "medium",
                    "medium",
                    "high",
                    "high",
                    "class=polite"
                ])
            ),
            if gpus == 0 {
                " cpu=6".into()
            } else {
                format!(" gpus={gpus}")
            },
            self.maybe(
                on.other_resources && gpus > 0,
                2,
                &["cpu=2", "cpu=8", "memory=32", "cpu=4 memory=16"],
            ),
            self.maybe(service, 2, &["min-members=2", "stateful", "budget=pdb"]),
            self.maybe(
                !service && on.elastic,
                3,
                &["pods=4 min-members=2", "pods=3 min-members=1"],
            ),
            self.maybe(
                on.node_rules,
                3,
                &[
                    "needs=rack:r1",
                    "needs=host:n1",
                    "tolerates=special",
                    "models=X",
                    "models=Y,X",
                    "port=80",
                ],
            ),
            self.maybe(
                on.pod_rules,
                2,
                &[
                    "labels=app:p",
                    "labels=app:p apart=app:p/host",
                    "labels=app:p near=app:p/rack",
                    "labels=app:p spread=app:p/rack",
                    "apart=app:p/host",
                ],
            ),
            self.maybe(on.fixed_work, 4, &["preemptible=false"]),
            self.maybe(
                on.saving,
                2,
                &[
                    "save-time=30s",
                    "save-time=2m",
                    "save-time=1m deaf",
                    "restore-time=5m",
                    "expected-runtime=1h",
                ],
            ),
            self.maybe(
                on.faults,
                4,
                &["stops-in=never", "stops-in=5m", "fails-on=n1"],
            ),
            self.maybe(on.idle, 2, &["busy=0", "busy=50"]),
            self.maybe(
                on.endings && !service,
                1,
                &["runs=3m", "runs=20m", "runs=1h", "runs=3h"],
            ),
        ];
        let mut line = words.concat();
        if !line.contains("pods=") && !service {
            line += &self.maybe(
                on.gangs,
                3,
                &["pods=2", "pods=3", "pods=2 topology=rack", "also=1x1"],
            );
        }
        if !line.contains("stops-in=") {
            line += &self.maybe(true, 2, &["stops-in=20s"]);
        }
        self.say(line);
        self.workloads.extend(if service {
            (0..3).map(|index| format!("{name}#{index}")).collect()
        } else {
            vec![name]
        });
    }

    pub fn wait(&mut self) {
        let (text, minutes) =
            self.pick(&[("0s", 0), ("10s", 0), ("1m", 1), ("7m", 7), ("35m", 35)]);
        self.minutes += minutes;
        self.say(format!("wait {text}"));
    }

    pub fn story(&mut self) {
        self.cluster();
        for _ in 0..self.rng.random_range(8..30) {
            if self.workloads.is_empty() || self.rng.random_ratio(3, 5) {
                self.workload();
            } else {
                self.incident();
            }
            if self.rng.random_ratio(2, 3) {
                self.wait();
            }
        }
        self.say("wait 1h");
    }

    fn incident(&mut self) {
        let on = self.features;
        let work = self.workloads.choose(&mut self.rng).unwrap().clone();
        let index = self.rng.random_range(0..self.nodes.len());
        let (node, project) = (format!("n{}", index + 1), self.pick(&PROJECTS));
        let line = match self.rng.random_range(0..16) {
            0 if on.edits => {
                format!(
                    "edit {work} {}",
                    self.pick(&["suspended=true", "suspended=false", "high", "low"])
                )
            }
            1 if on.edits => return self.project(project),
            2 if on.saving => format!("checkpoint {work} step={}", self.lines.len()),
            3 if on.faults => format!("remove node {node}"),
            4 if on.faults => self.nodes[index].clone(),
            5 if on.faults => format!("cards {node}{}", self.maybe(true, 2, &["degraded=1"])),
            6 if on.faults => format!("{} {work} node={node}", self.pick(&["withdraw", "drain"])),
            7 if on.faults => format!(
                "outside pod{index} on={node} gpus=1{}",
                self.maybe(true, 2, &["gone-in=30s"])
            ),
            8 if on.faults => format!("remove outside pod{index}"),
            9..=11 if on.reservations => {
                let (from, size) = (
                    self.minutes + self.pick(&[0, 10, 40]),
                    self.pick(&["2", "4", "4 per-node=4", "4 per-node=2"]),
                );
                format!(
                    "reservation r{} project={project} gpus={size} from={from}m until={}m",
                    self.lines.len(),
                    from + 60
                )
            }
            12 if on.idle => format!("resume {work}"),
            13 => format!("delete {work}"),
            14 if on.reservations => {
                let from = self.minutes + self.pick(&[0, 10, 40]);
                format!(
                    "reservation m{} maintenance={node} from={from}m until={}m",
                    self.lines.len(),
                    from + 45
                )
            }
            15 if on.faults && on.reservations => format!("{} cordoned", self.nodes[index]),
            _ => return self.wait(),
        };
        self.say(line);
    }

    /// Ends every fault, and takes away what would never end.
    pub fn heal(&mut self) {
        for (index, node) in self.nodes.clone().into_iter().enumerate() {
            self.lines.extend([
                node,
                format!("cards n{}", index + 1),
                format!("remove outside pod{index}"),
            ]);
        }
        for work in self.workloads.clone() {
            let healed = format!("edit {work} suspended=false stops-in=20s fails-on=none");
            self.say(if work.contains('#') {
                format!("delete {work}")
            } else {
                healed
            });
        }
    }
}

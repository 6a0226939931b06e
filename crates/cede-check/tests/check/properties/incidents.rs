//! What befalls a story's cluster and its workloads, and how the faults end.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::generate::Author;

impl Author {
    /// Returns false if the story lacks the feature of the incident that was drawn.
    pub fn incident(&mut self) -> bool {
        let (on, said) = (self.features, self.lines.len());
        let work = self.workloads.choose(&mut self.rng).unwrap().clone();
        let index = self.rng.random_range(0..self.nodes.len());
        let project = self.pick(self.projects);
        match self.rng.random_range(0..20) {
            0..=1 if on.edits => self.edit(&work),
            2 if on.edits => self.project(project),
            3 if on.saving => self.say(format!("checkpoint {work} step={said}")),
            4..=10 if on.faults => self.fault(&work, index),
            11..=12 if on.faults && on.facts => self.silence(index),
            13..=16 if on.reservations => self.reserve(project, &work, index),
            17 if on.idle => {
                let lines = [format!("resume {work}"), format!("edit {work} busy=0")];
                let line = lines.choose(&mut self.rng).unwrap();
                self.say(line);
            }
            18 => self.say(format!("delete {work}")),
            4..=10 | 19 if on.rejections => self.reject(index),
            _ => {}
        }
        self.lines.len() > said
    }

    fn edit(&mut self, work: &str) {
        let change = if self.features.facts && self.rng.random() {
            self.pick(&["gpus=4 gated", "gpus=1 gated", "cpu=8 gated", "cpu=1"])
        } else {
            self.pick(&["suspended=true", "suspended=false", "high", "low"])
        };
        self.say(format!("edit {work} {change}"));
    }

    fn fault(&mut self, work: &str, index: usize) {
        let (on, node) = (self.features, format!("n{}", index + 1));
        let line = match self.rng.random_range(0..8) {
            0 => format!("remove node {node}"),
            1 => return self.bring_back(index, ""),
            2 if self.has(work, " gpus=") && self.rng.random() => {
                format!("cards {node} failed=1 holder={work}")
            }
            2 => format!("cards {node}{}", self.maybe(true, 2, &["degraded=1"])),
            3 => format!("{} {work} node={node}", self.pick(&["withdraw", "drain"])),
            4 => {
                let leaves = self.maybe(true, 2, &["gone-in=30s"]);
                format!("outside pod{index} on={node} gpus=1{leaves}")
            }
            5 => format!("remove outside pod{index}"),
            6 if on.reservations => return self.bring_back(index, " cordoned"),
            7 if on.facts => return self.refuse_slow_stops(),
            _ => return,
        };
        self.say(line);
    }

    /// Whether the command that submitted a workload holds these words.
    fn has(&self, work: &str, words: &str) -> bool {
        let name = work.split('#').next();
        let submission = self
            .lines
            .iter()
            .find(|line| line.split(' ').nth(1) == name);
        submission.is_some_and(|line| line.contains(words))
    }

    /// Only a stop that is overdue can be taken back.
    fn refuse_slow_stops(&mut self) {
        let is_slow =
            |work: &&String| self.has(work, "stops-in=never") || self.has(work, "stops-in=5m");
        let slow = self.workloads.iter().filter(is_slow);
        let refusals = Vec::from_iter(slow.map(|work| format!("refuse {work}")));
        self.lines.extend(refusals);
    }

    /// A node stops answering, and may answer again before or after it is lost.
    fn silence(&mut self, index: usize) {
        let (node, made) = (format!("n{}", index + 1), self.nodes[index].clone());
        let how = match self.rng.random_range(0..4) {
            0 => format!("fenced {node}"),
            1 => format!("silent {node} for=3m30s"),
            _ => format!("silent {node}"),
        };
        self.lines.extend([how, format!("{made} unreachable")]);
        if self.rng.random() {
            self.wait();
            self.bring_back(index, "");
        }
    }

    /// A driver takes a node's silence from its taint, so the two end together.
    pub fn bring_back(&mut self, index: usize, state: &str) {
        if self.features.facts {
            self.say(format!("answers n{}", index + 1));
        }
        self.say(format!("{}{state}", self.nodes[index]));
    }

    fn reject(&mut self, index: usize) {
        for _ in 0..2 {
            let owner = self.pick(&["x", "y", "z"]);
            let was_running = self.maybe(true, 5, &["running"]);
            self.say(format!("rejects n{} owner={owner}{was_running}", index + 1));
        }
    }

    /// There are few names, so some of these edit an earlier reservation, or remove it.
    fn reserve(&mut self, project: &str, work: &str, index: usize) {
        let (number, from) = (
            self.pick(&[1, 2, 3, 4]),
            self.minutes + self.pick(&[0, 10, 40]),
        );
        if self.features.edits && self.rng.random_ratio(1, 8) {
            return self.say(format!("remove reservation r{number}"));
        }
        let (what, lasts) = if self.rng.random_ratio(1, 4) {
            (format!("m{number} maintenance=n{}", index + 1), 45)
        } else {
            let size = self.pick(&["2", "4", "4 per-node=4", "4 per-node=2"]);
            let narrowed = self.maybe(true, 3, &["selector=app:r", "model=X"]);
            (
                format!("r{number} project={project} gpus={size}{narrowed}"),
                60,
            )
        };
        let (until, let_in) = (
            from + lasts,
            self.maybe(true, 5, &[format!("override={work}")]),
        );
        self.say(format!(
            "reservation {what} from={from}m until={until}m{let_in}"
        ));
    }

    /// Ends every fault, and takes away what would never end.
    pub fn heal(&mut self) {
        for index in 0..self.nodes.len() {
            self.bring_back(index, "");
            self.lines.extend([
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

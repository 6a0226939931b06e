//! What befalls a story's cluster and its workloads, and how the faults end.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::generate::Author;

impl Author {
    /// Returns false if the story lacks the feature of the incident that was drawn.
    pub fn incident(&mut self) -> bool {
        let on = self.features;
        let work = self.workloads.choose(&mut self.rng).unwrap().clone();
        let index = self.rng.random_range(0..self.nodes.len());
        let (node, project) = (format!("n{}", index + 1), self.pick(self.projects));
        let line = match self.rng.random_range(0..16) {
            0 if on.edits => {
                format!(
                    "edit {work} {}",
                    self.pick(&["suspended=true", "suspended=false", "high", "low"])
                )
            }
            1 if on.edits => {
                self.project(project);
                return true;
            }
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
            _ => return false,
        };
        self.say(line);
        true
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

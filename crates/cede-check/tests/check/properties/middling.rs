//! Stories on 6 to 24 nodes. A search looks at its first few nodes and at its own project's work
//! whatever their bounds, so a stale bound shows only among more nodes, filled by other projects.

use rand::Rng;

use super::generate::Author;

impl Author {
    pub fn middling_story(&mut self) {
        let nodes = self.rng.random_range(6..=24);
        (self.projects, self.scale) = (&["a", "b", "c", "d", "e"], nodes / 4);
        self.cluster(nodes, 2 + nodes / 8);
        // Some are about to stop being young, or to pass a protection of 20 minutes.
        let ages = [30, 240, 600, 1000, 5000, 100_000];
        // Many holes leave room for moves.
        let odds = self.pick(&[20, 4]);
        self.fill(&[1, 2, 2, 4, 4, 8], &ages, odds);

        // One kind of Job comes again and again, and so meets the bounds that were worked out for
        // the last. It is mostly in a project with quota to reclaim.
        let (class, gpus) = (self.pick(&["medium", "high"]), self.pick(&[1, 2, 2, 4, 8]));
        let project = self.pick(&["a", "roomy", "roomy"]);
        self.say(format!("project roomy gpus={}", 8 * self.scale));
        for _ in 0..self.rng.random_range(8..30) {
            if self.rng.random_ratio(1, 2) {
                let name = format!("{project}/w{}", self.workloads.len());
                let ends = self.maybe(self.features.endings, 1, &["runs=20m", "runs=1h"]);
                self.say(format!("job {name} {class} gpus={gpus}{ends}"));
                self.workloads.push(name);
                self.wait();
            }
            self.turn();
        }
        self.say("wait 1h");
    }
}

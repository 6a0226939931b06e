//! Commands that give the engine a fact.

use cede_engine::{Fact, OnStop, Suspension};

use super::Script;
use super::words::{Words, id, span};

impl Script {
    /// Returns whether the verb is one of these.
    pub(super) fn observe(&mut self, verb: &str, words: &mut Words) -> bool {
        let (now, rig) = (self.rig.now, &mut self.rig);
        match verb {
            "lost-after" => rig.keep_observing(verb.into(), Fact::LostAfter(span(&words.next()))),
            "silent" | "fenced" | "answers" => {
                let (node, since) = match verb {
                    "silent" => (
                        words.next(),
                        Some(now - words.span("for").unwrap_or_default()),
                    ),
                    "fenced" => (words.next(), Some(Fact::FENCED)),
                    _ => (words.next(), None),
                };
                rig.keep_observing(format!("silent {node}"), Fact::Silent { node, since });
            }
            "rejects" => rig.observe(Fact::PodRejected {
                node: words.next(),
                owner: words.text("owner").expect("owner="),
                at: now,
                was_running: words.flag("running"),
                why: "no healthy device".into(),
            }),
            "move-max-loss" => {
                rig.keep_observing(verb.into(), Fact::MoveMaxLoss(span(&words.next())))
            }
            "refuses-moves" => {
                let (project, refuses) = (words.next(), true);
                rig.keep_observing(
                    format!("{verb} {project}"),
                    Fact::RefusesMoves { project, refuses },
                );
            }
            "on-stop" => {
                let (workload, saves) = (id(&words.next()), words.span("saves"));
                let keeps = saves
                    .map(OnStop::Saves)
                    .or(words.span("freezes").map(OnStop::Freezes));
                rig.keep_observing(
                    format!("{verb} {workload}"),
                    Fact::OnStop { workload, keeps },
                );
            }
            "lost-when-stopped" => {
                let (workload, is_lost) = (id(&words.next()), true);
                rig.keep_observing(
                    format!("{verb} {workload}"),
                    Fact::LostWhenStopped { workload, is_lost },
                );
            }
            "immovable" => {
                let (workload, is_immovable) = (id(&words.next()), true);
                rig.keep_observing(
                    format!("{verb} {workload}"),
                    Fact::Immovable {
                        workload,
                        is_immovable,
                    },
                );
            }
            "suspended-by" => {
                let workload = id(&words.next());
                let by = Some(Suspension::new(&words.next(), now));
                rig.keep_observing(
                    format!("{verb} {workload}"),
                    Fact::Suspended { workload, by },
                );
            }
            "thawed" => {
                let (workload, is_thawed) = (id(&words.next()), true);
                rig.keep_observing(
                    format!("{verb} {workload}"),
                    Fact::Thawed {
                        workload,
                        is_thawed,
                    },
                );
            }
            "refuse" => rig.observe(Fact::StopRefused(id(&words.next()))),
            _ => return false,
        }
        true
    }
}

//! Commands that ask the engine something and change nothing.

use cede_engine::{Cost, Dimension, Entry, Rations, ReasonV2, Span, Step, WorkloadId};
use serde_json::Value;

use super::narration::{counted, decisions, on};
use super::words::{Words, id, short};
use super::{Script, cluster};

impl Script {
    /// `None` if the verb is not a question.
    pub(super) fn answer(&self, verb: &str, words: &mut Words) -> Option<Vec<String>> {
        let (engine, now) = (&self.rig.engine, self.rig.now);
        let mut each = |answer: &dyn Fn(&str) -> String| {
            words
                .rest()
                .iter()
                .map(|name| answer(name))
                .collect::<Vec<_>>()
        };
        let reason = |name: &str, show: fn(ReasonV2) -> String| {
            engine
                .reason_v2(&id(name), now)
                .map_or("does not wait".into(), show)
        };
        let project = |name: &str| {
            engine
                .projects(now)
                .into_iter()
                .find(|view| view.name == name)
                .expect(name)
        };
        Some(match verb {
            "why" => each(&|name| reason(name, outline)),
            "explain" => {
                each(&|name| reason(name, |reason| format!("{}: {reason}", reason.name())))
            }
            "expected" => each(&|name| {
                reason(name, |reason| {
                    reason.time().map_or("unknown".into(), |at| at.to_string())
                })
            }),
            "stopped" => each(&|name| {
                let words = engine.stop_to(cede_engine::Audience::Administrators, &id(name), now);
                words.unwrap_or_else(|| "is not stopped".into())
            }),
            "show" => each(&|name| self.show(name)),
            "booking" => each(&|name| self.booking(name)),
            "message" => each(&|name| {
                let view = engine
                    .reservations(now)
                    .into_iter()
                    .find(|view| view.name == name)
                    .expect(name);
                view.message.unwrap_or_else(|| "none".into())
            }),
            "withdrawals" => self
                .rig
                .withdrawn
                .iter()
                .map(|run| {
                    let (name, node) = (
                        short(&run.workload),
                        run.node.as_deref().unwrap_or("no one node"),
                    );
                    format!(
                        "{name}: {} on {node}, gpus={}, lost {}",
                        run.cause.name(),
                        run.gpus,
                        gpu_time(run.lost)
                    )
                })
                .collect(),
            "demand" => vec![
                engine
                    .waiting_for_room(usize::MAX, now)
                    .iter()
                    .map(short)
                    .collect::<Vec<_>>()
                    .join(" "),
            ],
            "cost" => vec![
                each(&|name| {
                    engine
                        .view(&id(name), now)
                        .and_then(|view| view.cost)
                        .expect(name)
                        .gpu_seconds()
                        .to_string()
                })
                .join(" "),
            ],
            "line" => vec![
                each(&|name| {
                    engine
                        .explain(&id(name), now)
                        .and_then(|why| why.place_in_line)
                        .expect(name)
                        .to_string()
                })
                .join(" "),
            ],
            "usage" => each(&|name| {
                let view = project(name);
                let gpus = |label, of: &Rations| {
                    of.get(&Dimension::Gpus)
                        .filter(|n| **n > 0)
                        .map_or(String::new(), |n| format!("{label}gpus={n}, "))
                };
                let warned = if view.warnings.is_empty() {
                    ""
                } else {
                    ", warned"
                };
                let used = gpus("", &view.used) + &gpus("borrowed ", &view.borrowed);
                format!(
                    "{name}: {used}{} running, {} waiting{warned}",
                    view.running, view.waiting
                )
            }),
            "record" => self.record(&id(&words.next())),
            "alternatives" => {
                let preemptor = id(&words.next());
                let (_, decision) =
                    decisions(&self.timeline).rfind(|(_, one)| one.preemptor == preemptor)?;
                vec![
                    outline_of(
                        serde_json::to_value(&decision.alternatives).unwrap(),
                        &["kind"],
                    )
                    .join(" "),
                ]
            }
            "propose" => {
                let name = words.text("name").unwrap_or("proposed".into());
                let proposal = cluster::reservation(name, now, self.epoch, words);
                vec![
                    engine
                        .check_reservation(now, &proposal)
                        .map_or_else(|why| format!("{why:?}"), |()| "accepted".into()),
                ]
            }
            "capacity" => {
                let total = serde_json::to_value(
                    engine
                        .capacity(now, words.get("per-pod").unwrap_or(1))
                        .total,
                )
                .unwrap();
                let names = [
                    "installed",
                    "healthy",
                    "allocated",
                    "reserved",
                    "reserved_unused",
                    "free",
                    "deployable",
                ];
                let shown = names
                    .iter()
                    .filter(|name| total[name] != 0)
                    .map(|name| format!("{name}={}", total[name]));
                vec![shown.collect::<Vec<_>>().join(" ")]
            }
            "spells" => engine
                .idle_spells(now)
                .iter()
                .map(|spell| {
                    let (idle, returned) = (gpu_time(spell.idle()), gpu_time(spell.would_return()));
                    format!(
                        "{}: idle {idle}, would return {returned}",
                        short(&spell.workload)
                    )
                })
                .collect(),
            _ => return None,
        })
    }

    fn show(&self, name: &str) -> String {
        let view = self.rig.engine.view(&id(name), self.rig.now).expect(name);
        let slots = self
            .rig
            .engine
            .standing(&view.workload)
            .expect(name)
            .slots();
        let quota = if view.inside_quota {
            "inside quota"
        } else {
            "borrowed"
        };
        format!(
            "{name}: {}{}, {}, {quota}",
            view.phase,
            on(slots),
            view.class
        )
    }

    fn booking(&self, name: &str) -> String {
        let view = self
            .rig
            .engine
            .reservations(self.rig.now)
            .into_iter()
            .find(|view| view.name == name)
            .expect(name);
        let room = counted(view.room.iter().map(|(node, gpus)| (node, *gpus)));
        match (room.as_str(), view.shortfall) {
            ("", _) => format!("{:?}", view.phase),
            (room, 0) => format!("{:?}: {room}", view.phase),
            (room, short) => format!("{:?}: {room}, short of {short}", view.phase),
        }
    }

    /// Every step of the last preemption for a workload.
    fn record(&self, preemptor: &WorkloadId) -> Vec<String> {
        let last =
            decisions(&self.timeline).rfind(|(_, decision)| decision.preemptor == *preemptor);
        let steps = self
            .timeline
            .iter()
            .filter(|entry| last.is_some_and(|(last, _)| last.preemption == entry.preemption));
        let show = |Entry { at, step, .. }: &Entry| {
            let more = match step {
                Step::Decided(decision) => {
                    return format!(
                        "[{}] Decided, predicted {}",
                        *at - self.epoch,
                        decision.predicted().gpu_seconds()
                    );
                }
                Step::Released { lost, .. } => format!(", lost {}", lost.gpu_seconds()),
                Step::VictimRestored {
                    step,
                    expected: Some(expected),
                    lost,
                    ..
                } if *lost > Cost::ZERO => {
                    format!(", step {step} and not {expected}, work lost")
                }
                _ => String::new(),
            };
            let outline = outline_of(
                serde_json::to_value(step).unwrap(),
                &["kind", "victim", "outcome"],
            );
            format!("[{}] {}{more}", *at - self.epoch, outline.join(" "))
        };
        steps.map(show).collect()
    }
}

/// A cost as the time that one GPU would take.
fn gpu_time(cost: Cost) -> Span {
    Span(cost.0 as i64)
}

/// The reason's name, its kinds and whom it names, with no figures and no wording.
fn outline(reason: ReasonV2) -> String {
    let fields = [
        "reason",
        "kind",
        "victims",
        "ahead",
        "reservation",
        "nodes",
        "misfit",
        "bound",
        "obstacle",
        "waits_for",
        "alternative",
        "shielded",
        "workload",
        "by",
    ];
    outline_of(serde_json::to_value(reason.reason).unwrap(), &fields).join(" ")
}

fn outline_of(value: Value, fields: &[&str]) -> Vec<String> {
    match value {
        Value::String(text) => vec![short(&text.as_str().into())],
        Value::Array(items) => items
            .into_iter()
            .flat_map(|item| outline_of(item, fields))
            .collect(),
        Value::Object(mut object) => fields
            .iter()
            .filter_map(|field| object.remove(*field))
            .flat_map(|part| outline_of(part, fields))
            .collect(),
        _ => Vec::new(),
    }
}

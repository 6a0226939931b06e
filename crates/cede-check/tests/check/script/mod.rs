//! The language of the scenarios, which `scenarios/README.md` describes. Property tests are written
//! in it too.

mod cluster;
mod facts;
mod narration;
mod questions;
mod sharing;
mod words;
mod workloads;

use std::panic::{AssertUnwindSafe, catch_unwind};

use cede_engine::{
    Checkpoint, DisruptionBudget, Entry, Event, Fact, OutsidePod, Presence, PriorityClass, Refusal,
    Span, Time, WithdrawalCause, WorkloadId,
};

use crate::rig::{Happening, Job, Mode, Rig, Tampering};
pub use narration::decisions;
use words::{Words, expand, halves, id, parse, short, span};

/// Lines that start with this report a fault of the engine's, and no scenario expects one.
pub const FAULT: &str = "!! ";

pub struct Script {
    pub rig: Rig,
    pub timeline: Vec<Entry>,
    epoch: Time,
    nodes: u32,
    workloads: u64,
}

impl Script {
    pub fn new(mode: Mode) -> Self {
        let epoch = instant("2027-01-10T09:00:00Z");
        Self {
            rig: Rig::new(mode, epoch),
            timeline: Vec::new(),
            epoch,
            nodes: 0,
            workloads: 0,
        }
    }

    /// Carries out one command and returns what it printed.
    pub fn run(&mut self, line: &str) -> Vec<String> {
        catch_unwind(AssertUnwindSafe(|| {
            let mut words = Words::new(line);
            let printed = self.command(&mut words);
            words.finish();
            printed
        }))
        .unwrap_or_else(|panic| {
            let text = panic
                .downcast_ref::<String>()
                .map(String::as_str)
                .or(panic.downcast_ref::<&str>().copied());
            vec![format!("{FAULT}panic: {}", text.unwrap_or_default())]
        })
    }

    fn command(&mut self, words: &mut Words) -> Vec<String> {
        let verb = words.next();
        match verb.as_str() {
            "plan" => self.rig.settle(),
            "wait" => self.rig.wait(span(&words.next())),
            "restart" => self.rig.restart_after(Span::ZERO),
            "down" => self.rig.restart_after(span(&words.next())),
            "clock" => {
                self.epoch = instant(&words.next());
                self.rig.now = self.epoch;
            }
            "lie" => {
                self.rig.lying = self.rig.mode != Mode::Honest;
                self.command(words);
                self.rig.lying = false;
                return Vec::new();
            }
            "tamper" => {
                let tampering = Tampering::read(|| words.next());
                if self.rig.mode != Mode::Honest {
                    self.rig.tampering = Some(tampering);
                }
            }
            "catch" => return self.catch(&words.next(), words.span("within").unwrap_or_default()),
            "checkpoint" | "restored" => {
                let Err(refusal) = self.report(&verb, words) else {
                    return Vec::new();
                };
                let refusal = format!("{refusal:?}");
                let name = refusal.split(['(', ' ']).next().unwrap_or_default();
                return vec![format!("refused: {name}")];
            }
            _ if self.change_cluster(&verb, words)
                || self.change_work(&verb, words)
                || self.observe(&verb, words)
                || self.share(&verb, words) => {}
            _ => {
                return self
                    .answer(&verb, words)
                    .or_else(|| self.answer_on_sharing(&verb, words))
                    .unwrap_or_else(|| panic!("no answer to {verb}"));
            }
        }
        self.narrate(verb != "plan")
    }

    fn change_cluster(&mut self, verb: &str, words: &mut Words) -> bool {
        if verb == "nodes" {
            let (count, gpus) = halves(&words.next(), 'x');
            let shared = words.rest().join(" ");
            for _ in 0..parse(&count) {
                let mut words = Words::new(&format!("n{} gpus={gpus} {shared}", self.nodes + 1));
                self.change_cluster("node", &mut words);
                words.finish();
            }
            return true;
        }
        if verb == "settings" {
            self.rig
                .state(verb.into(), Event::Settings(cluster::settings(words)));
            return true;
        }
        if verb == "remove" {
            self.remove(&words.next(), words.next());
            return true;
        }
        if ![
            "node",
            "cards",
            "project",
            "break",
            "class",
            "budget",
            "outside",
            "reservation",
        ]
        .contains(&verb)
        {
            return false;
        }
        let name = words.next();
        // A project that breaks after it was good is seen after it.
        let subject = if verb == "break" {
            format!("project {name} broken")
        } else {
            format!("{verb} {name}")
        };
        let event = self.statement(verb, name, &subject, words);
        self.rig.state(subject, event);
        true
    }

    fn statement(&mut self, verb: &str, name: String, subject: &str, words: &mut Words) -> Event {
        let now = self.rig.now;
        match verb {
            "node" => {
                self.nodes = self.nodes.max(parse(&name[1..]));
                let mut node = cluster::node(&name, words.get("gpus").unwrap_or(0), words);
                let parts = sharing::parts(&mut node, words);
                // A driver still knows these once the node is gone, from its runs' records.
                let subject = format!("parts of {name}");
                self.rig
                    .keep_observing(subject, Fact::CardParts { node: name, parts });
                Event::Node(node)
            }
            "cards" => cluster::bad_cards(name, words),
            "project" => {
                let (project, terms) = (name.clone(), sharing::terms(words));
                self.rig
                    .keep_observing(subject.into(), Fact::Sharing { project, terms });
                Event::Project(cluster::project(name, words))
            }
            "break" => Event::ProjectBroken {
                name,
                fault: "it does not parse".into(),
            },
            "class" => Event::Class(PriorityClass {
                name,
                value: words.get("value").expect("value="),
                preempts: !words.flag("never"),
                global_default: words.flag("default"),
            }),
            "budget" => Event::Budget(DisruptionBudget {
                name,
                must_stay: words.get("must-stay").expect("must-stay="),
                healthy_outside: 0,
            }),
            "outside" => Event::Outside(OutsidePod {
                key: name,
                node: words.text("on").expect("on="),
                project: words.text("project"),
                gone_by: words.span("gone-in").map(|span| now + span),
                shape: workloads::shape("outside", words),
            }),
            _ => {
                let created = if let Some(Event::Reservation(old)) = self.rig.stated(subject) {
                    old.created
                } else {
                    now
                };
                Event::Reservation(cluster::reservation(name, created, self.epoch, words))
            }
        }
    }

    fn remove(&mut self, kind: &str, name: String) {
        let subject = format!("{kind} {name}");
        let event = match kind {
            "tenant" => return self.rig.keep_observing(subject, Fact::TenantGone(name)),
            "node" => Event::NodeGone(name),
            "project" => Event::ProjectGone(name),
            "class" => Event::ClassGone(name),
            "budget" => Event::BudgetGone(name),
            "outside" => Event::OutsideGone(name),
            "reservation" => Event::ReservationGone(name),
            _ => panic!("a {kind} cannot be removed"),
        };
        self.rig.retract(&subject, event);
    }

    fn change_work(&mut self, verb: &str, words: &mut Words) -> bool {
        let now = self.rig.now;
        match verb {
            "job" => {
                let (names, shared) = (expand(&words.next()), words.rest().join(" "));
                for (index, name) in names.iter().enumerate() {
                    let shared = shared.replace("{n}", &(index + 1).to_string());
                    self.submit(&shared, |order, words| {
                        workloads::job(name, now, order, words)
                    });
                }
            }
            "service" => {
                let (name, first) = (words.next(), words.get("first").unwrap_or(0));
                let (replicas, shared) = (
                    words.get::<u32>("replicas").expect("replicas="),
                    words.rest().join(" "),
                );
                for index in first..first + replicas {
                    self.submit(&shared, |order, words| {
                        workloads::replica(&name, index, now, order, words)
                    });
                }
            }
            "reject" => self.rig.send(Event::Rejected {
                node: words.next(),
                why: "no healthy device".into(),
            }),
            "edit" | "finish" | "delete" | "resume" | "withdraw" | "lose" | "drain" | "vanish"
            | "must-leave" | "sample" => {
                // What has ended is passed over, so that a script can be made without running it.
                let workload = id(&words.next());
                if self.rig.jobs.contains_key(&workload) {
                    self.act_on(verb, workload, words);
                } else {
                    words.rest();
                }
            }
            _ => return false,
        }
        true
    }

    fn submit(&mut self, words: &str, make: impl FnOnce(u64, &mut Words) -> Job) {
        let mut words = Words::new(words);
        self.workloads += 1;
        self.rig.submit(make(self.workloads, &mut words));
        words.finish();
    }

    fn act_on(&mut self, verb: &str, workload: WorkloadId, words: &mut Words) {
        let (rig, node) = (&mut self.rig, words.text("node"));
        let now = rig.now;
        match verb {
            "edit" => {
                let any = words.flag("gated");
                rig.observe(Fact::Gated {
                    workload: workload.clone(),
                    any,
                });
                rig.edit(&workload, |spec, conduct| {
                    workloads::resize(spec, words);
                    workloads::edit(spec, conduct, now, words);
                });
            }
            "finish" => rig.end(&workload, Event::Finished(workload.clone(), now)),
            "delete" => rig.end(&workload, Event::WorkloadGone(workload.clone())),
            "vanish" => rig.send(Event::Presence(workload, Presence::default())),
            "resume" => rig.send(Event::Resume(workload)),
            "withdraw" => rig.send(Event::Withdraw {
                workload,
                node,
                why: "its pod was evicted".into(),
            }),
            "lose" => {
                let why = WithdrawalCause::LostNode {
                    node: node.expect("node="),
                }
                .to_string();
                rig.send(Event::Withdraw {
                    workload,
                    node: None,
                    why,
                });
            }
            "must-leave" => rig.observe(Fact::MustLeave {
                workload,
                why: "its claim goes".into(),
            }),
            "drain" => rig.send(Event::Drain {
                workload,
                node: node.expect("node="),
            }),
            _ => {
                let fresh_until = now + words.span("fresh").unwrap_or(Span::secs(90));
                let samples =
                    rig.jobs[&workload].activity(words.get("busy").expect("busy="), fresh_until);
                for sample in samples
                    .into_iter()
                    .filter(|sample| node.as_ref().is_none_or(|node| *node == sample.node))
                {
                    rig.send(Event::Activity(sample));
                }
            }
        }
    }

    fn report(&mut self, verb: &str, words: &mut Words) -> Result<(), Refusal> {
        let (workload, step) = (id(&words.next()), words.get("step").expect("step="));
        if verb == "restored" {
            return self.rig.restored(&workload, step);
        }
        let at = self.rig.now + words.span("ahead").unwrap_or_default();
        let checkpoint = Checkpoint {
            at,
            step,
            contents: words.list("contents"),
            finished: !words.flag("unfinished"),
        };
        self.rig.checkpoint(&workload, checkpoint)
    }

    /// Prints nothing if the checker finds that the rule is broken.
    fn catch(&mut self, rule: &str, within: Span) -> Vec<String> {
        self.rig.wait(within);
        let faults: Vec<_> = self
            .narrate(true)
            .into_iter()
            .filter(|line| line.starts_with(FAULT))
            .collect();
        match self.rig.mode {
            Mode::Honest => faults,
            _ if faults
                .iter()
                .any(|fault| fault.contains(&format!("] {rule}: "))) =>
            {
                Vec::new()
            }
            _ => [format!("{FAULT}{rule} is not caught")]
                .into_iter()
                .chain(faults)
                .collect(),
        }
    }

    fn narrate(&mut self, with_times: bool) -> Vec<String> {
        let mut log = std::mem::take(&mut self.rig.log);
        log.sort_by_key(|(at, _)| *at);
        let mut lines = Vec::new();
        for (at, happening) in log {
            let time = format!("[{}] ", at - self.epoch);
            let lead = if with_times { time.as_str() } else { "" };
            match happening {
                Happening::Plan(plan, remarks) => {
                    self.timeline.extend(plan.timeline.iter().cloned());
                    lines.extend(
                        narration::narrate(&plan, &remarks, &self.timeline)
                            .iter()
                            .map(|line| format!("{lead}{line}")),
                    );
                }
                Happening::Finished(id) => lines.push(format!("{lead}finish {}", short(&id))),
                Happening::Violation(violation) => lines.push(format!("{FAULT}{time}{violation}")),
                Happening::Fault(fault) => lines.push(format!("{FAULT}{time}{fault}")),
            }
        }
        lines
    }
}

fn instant(text: &str) -> Time {
    parse::<jiff::Timestamp>(text).into()
}

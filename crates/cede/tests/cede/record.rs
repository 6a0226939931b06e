//! From a driver's word on its victims to the commands, the console and the metrics. The loop and
//! the API run in the test, under a driver that says what the test tells it to.

use std::future::pending;
use std::sync::Arc;

use cede_engine::{
    Dimension, Engine, Event, Fact, Fate, Node, Pod, PodSet, PodShape, PodState, Presence, Project,
    Settings, Span, Time, Workload,
};
use cede_history::History;
use cede_local::{Caller, Machine, user_of};
use cede_runtime::{Decided, Driver, DriverError, Runtime};
use cede_web::{Socket, SocketPath};
use serde_json::json;
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::assert_has;
use crate::harness::{
    Output, cede_command, elements, http_client, run, scratch_dir, text, wait_until,
};

const GPU: &str = "amd.com/gpu";
const MOVED: &str = "a/job/moved";
const UNFROZEN: &str = "b/job/unfrozen";
const HOSTILE: &str = "<img src=x>";

type News = (Vec<Fact>, Vec<Event>);

struct Told {
    news: mpsc::UnboundedReceiver<News>,
    facts: Vec<Fact>,
}

impl Driver for Told {
    async fn observe(&mut self) -> Result<Vec<Event>, DriverError> {
        let (facts, events) = self.news.recv().await.ok_or("the test is over")?;
        self.facts.extend(facts);
        Ok(events)
    }

    fn take_facts(&mut self) -> Vec<Fact> {
        std::mem::take(&mut self.facts)
    }

    async fn carry_out(&mut self, _: &Engine, _: &Decided) -> Result<(), DriverError> {
        Ok(())
    }
}

struct Server {
    _tasks: tokio::runtime::Runtime,
    news: mpsc::UnboundedSender<News>,
    directory: TempDir,
}

impl Server {
    fn start() -> Self {
        let (tasks, directory) = (tokio::runtime::Runtime::new().unwrap(), scratch_dir());
        let (sender, news) = mpsc::unbounded_channel();
        tasks.block_on(async {
            let machine = Arc::new(Machine::open(directory.path()).await.unwrap());
            let mut runtime = Runtime::new(History::open(directory.path()).await.unwrap());
            let routes = cede_web::router(
                runtime.handle(),
                machine.clone(),
                machine,
                Default::default(),
            );
            let driver = Told {
                news,
                facts: Vec::new(),
            };
            tokio::spawn(async move { runtime.run(driver, pending()).await });
            tokio::spawn(Socket::bind(directory.path()).unwrap().serve(
                routes,
                |peer| user_of(&Caller::new(peer.uid, peer.gid, peer.pid)),
                pending(),
            ));
        });
        Self {
            _tasks: tasks,
            news: sender,
            directory,
        }
    }

    fn tell(&self, facts: Vec<Fact>, events: Vec<Event>) {
        self.news.send((facts, events)).unwrap();
    }

    fn cede(&self, args: &[&str]) -> Output {
        run(
            cede_command()
                .args(args)
                .env("CEDE_DATA_DIR", self.directory.path()),
            "",
        )
    }

    /// Returns all that the command prints.
    #[track_caller]
    fn await_words(&self, args: &[&str], words: &str) -> String {
        wait_until(&format!("it says {words:?}"), || {
            let output = self.cede(args);
            let printed = if output.status.success() {
                output.success()
            } else {
                output.failure()
            };
            if printed.contains(words) {
                Ok(printed)
            } else {
                Err(printed)
            }
        })
    }

    fn page(&self, path: &str) -> String {
        let socket = SocketPath::new(self.directory.path());
        let http = http_client(Vec::new())
            .unix_socket(socket.path())
            .build()
            .unwrap();
        let answer = http.get(format!("http://localhost{path}")).send().unwrap();
        answer.text().unwrap()
    }
}

fn job(id: &str, gpus: u64, submitted: Time) -> Event {
    let shape = PodShape {
        requests: [(GPU.into(), gpus)].into(),
        ..PodShape::default()
    };
    Event::Workload(Workload {
        id: id.into(),
        project: id.split('/').next().unwrap().into(),
        submitted,
        pod_sets: vec![PodSet {
            count: 1,
            shape,
            ..PodSet::default()
        }],
        ..Workload::default()
    })
}

/// Two Jobs that have borrowed a GPU each for 8 minutes, and one that takes both back. Only the
/// work of `b` can be asked to save, which would take it longer than it has run.
fn reclaim(now: Time) -> Vec<Event> {
    let since = now - Span::minutes(8);
    let mut projects = ["a", "b", "c"].map(|name| Project {
        name: name.into(),
        ..Project::default()
    });
    projects[1].submission.defaults.checkpoint_time = Some(Span::minutes(10));
    projects[2].quota.insert(Dimension::Gpus, 2);
    let mut events = Vec::from(projects.map(Event::Project));
    events.push(Event::Settings(Settings {
        reclaim_max_wait: Span::ZERO,
        ..Settings::default()
    }));
    events.push(Event::Node(Node {
        name: "n1".into(),
        allocatable: [(GPU.into(), 2)].into(),
        ..Node::default()
    }));
    for id in [MOVED, UNFROZEN] {
        let pod = Pod {
            set: 0,
            node: "n1".into(),
            state: PodState::Running,
            since,
        };
        let presence = Presence {
            pods: vec![pod],
            active: true,
        };
        events.extend([job(id, 1, since), Event::Presence(id.into(), presence)]);
    }
    events.push(job("c/job/gang", 2, now));
    events
}

/// A server on which both victims of [`reclaim`] have left, and the history has that.
fn after_the_stops() -> Server {
    let server = Server::start();
    server.tell(Vec::new(), reclaim(jiff::Timestamp::now().into()));
    server.await_words(&["why", MOVED], "is stopping");
    let (from, to) = (vec!["n1".into()], vec!["n2".into()]);
    let fates = [
        (MOVED, Fate::Moved { from, to }),
        (
            UNFROZEN,
            Fate::NotFrozen {
                why: HOSTILE.into(),
            },
        ),
    ];
    let facts = fates.map(|(id, fate)| Fact::Stopped {
        workload: id.into(),
        fate,
    });
    let gone = [MOVED, UNFROZEN].map(|id| Event::Presence(id.into(), Presence::default()));
    server.tell(facts.into(), gone.into());
    server.await_words(&["preemptions"], "1 Moved, 1 NotFrozen");
    server
}

#[test]
fn a_victims_owner_sees_its_fate_wherever_the_preemption_is_shown() {
    let server = after_the_stops();
    let moved = "moved from n1 to n2 to make room for c/job/gang";
    let record = server.cede(&["preemptions", "-o", "json"]).json()[0].clone();
    assert_eq!(record["fates"][0]["to"], json!(["n2"]));
    assert_has(&server.cede(&["preemptions"]).success(), "Move,Quota");
    let one = server.cede(&["preemptions", text(&record["id"])]).success();
    assert_has(&one, &format!("{MOVED}: {moved}"));
    assert_has(
        &one,
        &format!("{UNFROZEN} was not frozen, because {HOSTILE}"),
    );

    let why = server.cede(&["why", MOVED]).success();
    assert_has(&why, moved);
    assert_has(&why, "8 GPU-minutes; see `cede preemptions ");
    assert!(!why.contains("preempted by"), "{why}");
    assert_eq!(
        server.cede(&["why", MOVED, "-o", "json"]).json()["stopped"],
        moved
    );
    let why = server.cede(&["why", UNFROZEN]).success();
    assert_has(&why, "preempted by c/job/gang");
    assert_has(&why, "; not frozen, because");

    let page = format!("/preemptions/{}", text(&record["id"]));
    for page in [&page, "/preemptions?cause=move", "/workloads/a/job/moved"] {
        let page = server.page(page);
        assert_has(&page, moved);
        assert_has(&page, "not frozen, because &lt;img src=x&gt;");
    }
    assert_has(
        &server.page("/api/v1/preemptions?cause=mvoe"),
        "`Budget`, `Move`",
    );
    assert_has(
        &server.page("/metrics"),
        r#"cede_victim_fates_total{project="a",fate="Moved"} 1"#,
    );

    server.tell(Vec::new(), vec![Event::WorkloadGone(MOVED.into())]);
    assert_has(&server.await_words(&["history"], MOVED), "1 Moved");
}

#[test]
fn the_report_counts_moves_and_advises_only_the_project_that_cannot_be_asked_to_save() {
    let server = after_the_stops();
    let report = server.cede(&["report", "-o", "json"]).json();
    let lost = report["projects"][0]["lost_gpu_seconds"].as_u64().unwrap();
    assert_eq!(
        report["moves"],
        json!([{"project": "a", "moves": 1, "lost_gpu_seconds": lost}])
    );
    let advice = &report["advice"];
    assert!(
        elements(advice).iter().all(|one| one["project"] == "a"),
        "{advice}"
    );
    assert_eq!(
        server.cede(&["report", "--advice", "-o", "json"]).json(),
        *advice
    );
    assert_has(
        &server.cede(&["report", "--advice", "-o", "csv"]).success(),
        &format!(
            "\na,SaveOnRequest,{},1,{lost},\"a save takes 2m",
            lost - 120
        ),
    );
    assert_has(
        &server
            .cede(&["report", "--advice", "--project", "b"])
            .success(),
        "No project would have lost much less",
    );

    let csv = server.cede(&["report", "-o", "csv"]).success();
    assert_eq!(
        Vec::from_iter(csv.lines().map(|line| line.split(',').count())),
        [9; 4]
    );
    let (table, dashboard) = (server.cede(&["report"]).success(), server.page("/"));
    for shown in [table, dashboard].map(|shown| shown.to_lowercase()) {
        for words in [
            "moved to make room",
            "saving on request",
            "6 gpu-minutes",
            "a save takes 2m",
        ] {
            assert_has(&shown, words);
        }
    }
}
